//! `darter backup` on a running cluster, and `darter store restore`.

use std::fs;

use serde_json::Value;

use super::*;

const FEATURES: &str =
    "[delayed]\n[[stream]]\nname = 'all'\nfilter = 'meters/#'\nkeep = '100y'\n[auth]\ndirectory = true\n";

/// The fixture is one of these backups. `WRITE_FIXTURE` names a folder to copy a new one to.
#[test]
fn a_backup_is_restored_into_an_empty_cluster() {
    let cluster = Cluster::with(FEATURES);
    cluster[0].command(&["users", "add", "ann", "--generate"]);
    // Nothing in the fixture may ever expire.
    let lasting = |id| Connect::new(V5, id).clean_start(false).with(Property::SessionExpiry(u32::MAX));
    let mut device = cluster[1].connect(&lasting("device"));
    device.subscribe("device", 1);
    device.disconnect();
    let (mut worker, mut publisher) = (cluster[2].connect(&lasting("worker")), cluster[0].client(V5, "publisher"));
    worker.subscribe("$share/g/jobs", 2);
    publisher.publish(Publish::new("jobs", "in flight", 2));
    worker.next_publish();
    worker.disconnect();
    publisher.publish_all(["device", "jobs", "meters/1"].into_iter().flat_map(|topic| Publish::numbered(topic, 20, 2)));
    publisher
        .publish_all([Publish::new("state", "on", 1).retained(), Publish::new("$delayed/86400/doors", "close", 1)]);
    assert_holds(&cluster[1].command(&["backup", "copy"]), &["darter store restore"]);
    publisher.publish(Publish::new("device", "too late", 1));
    assert_holds(&cluster[1].complaint(&["store", "restore", "copy"], 1), &["in use"]);
    let backup = fs::read(cluster[1].folder().join("copy/cluster.tar")).unwrap();
    std::env::var_os("WRITE_FIXTURE")
        .inspect(|folder| fs::write(std::path::Path::new(folder).join("cluster.tar"), &backup).unwrap());
    assert_eq!(restore_and_check(&backup)["delayed"]["messages"], 1);
}

#[test]
fn a_backup_in_format_2_is_still_restored() {
    restore_and_check(
        &fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/cluster-v2/cluster.tar")).unwrap(),
    );
}

/// Returns the status of the new cluster.
fn restore_and_check(backup: &[u8]) -> Value {
    let tenancy = Tenancy::new();
    let mut node = Broker::prepare(&(Engine::shared().table(&tenancy.0, "new") + FEATURES));
    node.write("cluster.tar", &backup[..backup.len() / 2]);
    assert_holds(&node.complaint(&["store", "restore", "."], 1), &["not a whole backup"]);
    assert_holds(&node.complaint(&[], 1), &["run `darter store restore` again"]);
    node.write("cluster.tar", backup);
    node.command(&["store", "restore", "."]);
    assert_holds(&node.complaint(&["store", "restore", "."], 1), &["is not empty"]);
    node.run();

    let mut device = node.resume(&Connect::persistent(V5, "device"));
    device.expect_all(Publish::numbered("device", 20, 1));
    device.expect_no_more();
    let mut worker = node.resume(&Connect::persistent(V5, "worker"));
    assert!(worker.expect("jobs", "in flight", 2).dup);
    worker.expect_all(Publish::numbered("jobs", 20, 2));
    node.subscriber(V5, "reader", "$replay/all/earliest/#", 1).expect_all(Publish::numbered("meters/1", 20, 1));
    node.subscriber(V5, "watcher", "state", 1).expect("state", "on", 1);
    assert_eq!(node.json(&["users", "show", "ann"])["has_password"], true);
    node.json(&["status"])
}

#[test]
fn a_backup_under_load_has_each_message_up_to_one_moment_once() {
    let mut cluster = Cluster::with("");
    let witness = Connect::persistent(V5, "witness");
    let mut client = cluster[0].connect(&witness);
    client.subscribe("V5/2", 1);
    client.disconnect();
    traffic::under_load(&mut cluster.nodes, |nodes, traffic| {
        traffic.keeps_up();
        traffic.spread_over(&*nodes);
        nodes[1].command(&["backup", "copy"]);
    });
    let tenancy = Tenancy::new();
    let mut node = Broker::prepare(&Engine::shared().table(&tenancy.0, "new"));
    node.command(&["store", "restore", cluster[1].folder().join("copy").to_str().unwrap()]);
    node.run();
    let mut client = node.resume(&witness);
    let numbers = Vec::from_iter(client.drain().iter().map(|message| message.text().parse::<usize>().unwrap()));
    assert!(!numbers.is_empty() && numbers.iter().copied().eq(0..numbers.len()), "{numbers:?}");
}

//! `darter store migrate`.

use serde_json::json;

use super::*;

#[test]
fn a_single_nodes_store_moves_into_a_running_cluster() {
    let (cluster, mut single) = (Cluster::with(""), Broker::start());
    let [device, worker] = ["device", "worker"].map(|id| Connect::persistent(V5, id).with(ReceiveMaximum(1)));
    let mut member = single.connect(&worker);
    member.subscribe("$share/g/jobs", 1);
    member.disconnect();
    let (mut client, mut publisher) = (single.connect(&device), single.client(V5, "publisher"));
    client.subscribe("down", 2);
    publisher.publish_all(Publish::numbered("down", 20, 2).chain(Publish::numbered("jobs", 5, 1)));
    publisher.publish(Publish::new("state", "on", 1).retained());
    let (unacknowledged, open) = (client.next_publish(), Publish::new("up", "", 2).id(7));
    client.send(&open);
    client.expect_ack(PubRec, 7);
    single.stop(Signal::TERM);

    single.configure(&Engine::shared().table(&cluster.tenancy.0, "n3"));
    assert_holds(&single.complaint(&[], 1), &["holds the store of a single node", "darter store migrate"]);
    assert_eq!(single.json(&["store", "migrate"]), json!({ "sessions": 2, "queued": 25, "retained": 1 }));
    assert_holds(&single.complaint(&["store", "migrate"], 1), &["has been copied into this cluster already"]);
    single.run();

    let mut watcher = single.subscriber(V5, "watcher", "+", 1);
    watcher.expect("state", "on", 1);
    let mut client = cluster[1].resume(&device);
    assert_eq!(client.receive(), unacknowledged.dup());
    client.expect_all(Publish::numbered("down", 20, 2).skip(1));
    client.publish(open.dup());
    watcher.expect_no_more();
    cluster[2].resume(&worker).expect_all(Publish::numbered("jobs", 5, 1));
}

#[test]
fn the_newer_of_two_retained_values_stays() {
    let (tenancy, mut single) = (Tenancy::new(), Broker::start());
    let node = Broker::with(&Engine::shared().table(&tenancy.0, "n0"));
    let retain =
        |broker: &Broker, topic, value| broker.client(V5, "").publish(Publish::new(topic, value, 1).retained());
    retain(&node, "a", "older");
    retain(&single, "b", "older");
    retain(&single, "c", "only");
    // The store's clock and the node's may differ by their rounding, which a restart outlasts.
    single.stop(Signal::TERM);
    single.run();
    retain(&single, "a", "newer");
    single.stop(Signal::TERM);
    retain(&node, "b", "newer");

    single.configure(&Engine::shared().table(&tenancy.0, "n1"));
    assert_eq!(single.json(&["store", "migrate"])["retained"], 2);
    let mut watcher = node.subscriber(V5, "watcher", "+", 1);
    for (topic, value) in [("a", "newer"), ("b", "newer"), ("c", "only")] {
        watcher.expect(topic, value, 1);
    }
}

#[test]
fn a_store_that_is_used_again_no_longer_counts_as_copied() {
    let (tenancy, mut single) = (Tenancy::new(), Broker::start());
    offline_session(&single, "device");
    single.stop(Signal::TERM);
    let as_node = Engine::shared().table(&tenancy.0, "n0");
    single.configure(&as_node);
    single.command(&["store", "migrate"]);

    single.configure("");
    single.run();
    single.log.wait(|line| line.field("message").starts_with("this store has been copied into a cluster"));
    single.stop(Signal::TERM);
    single.configure(&as_node);
    assert_holds(&single.complaint(&[], 1), &["holds the store of a single node"]);
    assert_holds(
        &single.complaint(&["store", "migrate"], 1),
        &["has sessions for 1 of the store's client ids already"],
    );
}

#[test]
fn the_running_nodes_have_the_sessions_when_the_command_ends() {
    let (cluster, mut single) = (Cluster::with(""), Broker::start());
    let device = Connect::persistent(V5, "device");
    let mut client = single.connect(&device);
    client.subscribe("down", 1);
    client.disconnect();
    single.client(V5, "publisher").publish(Publish::new("down", "before", 1));
    single.stop(Signal::TERM);
    let mut publishers = [0, 1, 2].map(|node| cluster[node].client(V5, ""));

    single.configure(&Engine::shared().table(&cluster.tenancy.0, "n3"));
    single.command(&["store", "migrate"]);
    publishers.iter_mut().for_each(|publisher| publisher.publish(Publish::new("down", "after", 1)));
    let mut client = cluster[0].resume(&device);
    for payload in ["before", "after", "after", "after"] {
        client.expect("down", payload, 1);
    }
}

#[test]
fn the_command_does_not_wait_for_nodes_that_were_killed() {
    let (tenancy, mut single) = (Tenancy::new(), Broker::start());
    let config = |node| Engine::shared().table(&tenancy.0, node) + "node_timeout = '3s'\n";
    let mut node = Broker::with(&config("n0"));
    node.stop(Signal::KILL);
    let device = offline_session(&single, "device");
    single.stop(Signal::TERM);

    single.configure(&config("n1"));
    single.command(&["store", "migrate"]);
    node.run();
    node.resume(&device);
}

#[test]
fn the_newer_retained_values_of_two_stores_stay_though_no_node_ran_in_between() {
    let (tenancy, mut singles) = (Tenancy::new(), [Broker::start(), Broker::start()]);
    for (topics, value) in [(["a", "b"], "older"), (["b", "a"], "newer")] {
        for (single, topic) in singles.iter_mut().zip(topics) {
            single.client(V5, "").publish(Publish::new(topic, value, 1).retained());
            // The two clocks may differ by their rounding, which a restart outlasts.
            single.stop(Signal::TERM);
            single.run();
        }
    }
    for (single, node) in singles.iter_mut().zip(["n0", "n1"]) {
        single.stop(Signal::TERM);
        single.configure(&Engine::shared().table(&tenancy.0, node));
        single.command(&["store", "migrate"]);
    }

    singles[0].run();
    let mut watcher = singles[0].subscriber(V5, "watcher", "+", 1);
    watcher.expect("a", "newer", 1);
    watcher.expect("b", "newer", 1);
}

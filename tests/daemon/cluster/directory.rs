//! Users, roles, bans and tokens, which are the same on every node.

use serde_json::{Value, json};

use super::*;
use crate::access::{login, password_file, user};
use crate::fleet::{DIRECTORY, add_token, call, call_as, own, populate, run};

#[test]
fn a_change_is_in_force_on_every_node_when_it_is_answered() {
    let cluster = Cluster::with(DIRECTORY);
    populate(&cluster[0]);
    let (mut meter, mut backend) = (user(&cluster[1], V5, "m1"), user(&cluster[2], V5, "backend"));
    backend.subscribe("up/#", 1);
    run(&cluster[0], "roles set backend --subscribe up/m1/b");
    meter.publish_all(["up/m1/a", "up/m1/b"].map(|topic| Publish::new(topic, "", 1)));
    backend.expect("up/m1/b", "", 1);

    let token = add_token(&cluster[1], "ann", "operator");
    assert_eq!(call_as(&cluster[0], &token, "DELETE", "clients/backend", Value::Null).0, 204);
    backend.expect_disconnect(0x98);
    assert_holds(&run(&cluster[1], "why client backend"), &["kicked", "by ann from 127.0.0.1:"]);
    assert_eq!(call_as(&cluster[2], &token, "POST", "bans", json!({ "user": "m1" })).0, 201);
    meter.expect_disconnect(0x87);
    cluster.iter().for_each(|node| assert_eq!(node.refusal(&own("m1")), 0x8A));

    let mut devices =
        [1, 2].map(|node| cluster[node].connect(&login(Connect::persistent(V5, &format!("d{node}")), "m2")));
    assert_eq!(cluster[0].json(&["users", "delete", "m2", "--end-sessions"])["sessions_ended"], 2);
    devices.iter_mut().for_each(|device| device.expect_disconnect(0x87));
    cluster.iter().for_each(|node| assert_eq!(node.refusal(&own("m2")), 0x86));
    assert_eq!(cluster[1].json(&["sessions"]), json!([]));
}

#[test]
fn changes_at_all_nodes_at_once_are_all_kept_and_only_one_adds_a_name() {
    let cluster = Cluster::with(DIRECTORY);
    each(0..3, |node| {
        for number in 0..10 {
            assert_eq!(call(&cluster[node], "PUT", &format!("users/n{node}-{number}"), json!({})).0, 201);
            let status = call(&cluster[node], "PUT", &format!("users/shared-{number}?new=true"), json!({})).0;
            assert!([201, 409].contains(&status));
        }
    });
    let made = |node: &Broker| node.json_lines(&["audit"]).iter().filter(|entry| entry["outcome"] == "done").count();
    cluster.iter().for_each(|node| assert_eq!(made(node), 40));
    cluster.iter().for_each(|node| assert_eq!(node.json(&["status"])["directory"]["users"], 40));
}

#[test]
fn a_node_that_was_away_catches_up_past_a_snapshot() {
    let (tenancy, link) = (Tenancy::new(), Link::new());
    let table = |node| Engine::shared().table(&tenancy.0, node) + DIRECTORY;
    let (mut near, far) = (Broker::with(&table("near")), behind(&link, &tenancy.0, DIRECTORY));
    populate(&near);
    let mut meter = user(&far, V5, "m1");
    let names = Vec::from_iter((0..3000).map(|number| format!("u{number}")));
    near.write("passwd", password_file(&Vec::from_iter(names.iter().map(String::as_str))));
    run(&near, "users import passwd");
    user(&far, V5, "u2999");

    link.cut();
    run(&near, "users delete m1");
    ["meter", "backend"].iter().for_each(|role| _ = run(&near, &format!("users import passwd --role {role}")));
    let request = json!({ "last_by_subj": format!("{}.data.directory-manifest", tenancy.0) }).to_string();
    while !Engine::shared().ask_with(&format!("STREAM.MSG.GET.{}-data", tenancy.0), &request)["message"].is_object() {}
    run(&near, "users disable m2");
    link.lead_to(Engine::shared().addresses[0]);
    meter.expect_disconnect(0x87);

    near.crash();
    let export = run(&near, "users export");
    assert_eq!(export.matches("backend meter").count(), 3000);
    far.json_when(&["users", "show", "m2"], |user| user["disabled"] == true);
    assert!(run(&far, "users export") == export);
}

#[test]
fn status_warns_while_the_nodes_differ_in_their_files() {
    let tenancy = Tenancy::new();
    let mut nodes = ["n0", "n1", "n2"].map(|name| {
        let node = Broker::prepare(&(Engine::shared().table(&tenancy.0, name) + "[auth]\npassword_file = 'passwd'"));
        node.write("passwd", password_file(&["a", "b"]));
        started(node)
    });
    for (index, expected) in [(0, "n0 against n1, n2"), (2, "n0, n2 against n1")] {
        nodes[index].write("passwd", password_file(&["a"]));
        nodes[index].reload();
        assert_holds(&run(&nodes[1], "status"), &[&format!("the nodes differ in password_file: {expected}")]);
    }
    nodes[1].write("passwd", password_file(&["a"]));
    nodes[1].reload();
    assert_eq!(nodes[0].json(&["status"])["warnings"], json!([]));
}

#[test]
fn a_member_that_gains_a_right_gets_its_groups_messages_although_its_node_reloads_last() {
    let tenancy = Tenancy::new();
    let acl = |readable: &str| format!("topic readwrite $end/#\ntopic write jobs/#\ntopic read jobs/{readable}\n");
    let [mut keeper, mut other] = ["n0", "n1"].map(|name| {
        let node = Broker::prepare(&(Engine::shared().table(&tenancy.0, name) + "[auth]\nacl_file = 'acl'"));
        node.write("acl", acl("old"));
        started(node)
    });
    let (mut member, mut publisher) =
        (other.subscriber(V5, "member", "$share/g/jobs/+", 1), keeper.client(V5, "publisher"));
    keeper.write("acl", acl("+"));
    keeper.reload();
    publisher.publish(Publish::new("jobs/new", "", 1));
    keeper.log.wait_for_discards("$share/g/jobs/+", "denied", 1);

    // This one is set aside for a member that is away.
    let mut absent = keeper.connect(&Connect::persistent(V5, "absent"));
    absent.subscribe("$share/g/jobs/+", 1);
    absent.disconnect();
    keeper.subscriber(V5, "bystander", "$end/all-nodes-know", 0);
    publisher.publish(Publish::new("jobs/new", "kept", 1));
    other.write("acl", acl("+"));
    other.reload();
    member.expect("jobs/new", "kept", 1);
}

#[test]
fn a_single_nodes_directory_moves_in_unless_it_contradicts_the_clusters() {
    let (cluster, mut single) = (Cluster::with(DIRECTORY), Broker::with(DIRECTORY));
    populate(&single);
    single.stop(Signal::TERM);
    single.configure(&(Engine::shared().table(&cluster.tenancy.0, "n3") + DIRECTORY));
    run(&cluster[0], "roles set meter --publish #");
    assert_holds(&single.complaint(&["store", "migrate"], 1), &["has the role \"meter\" already"]);
    run(&cluster[0], "roles delete meter");
    assert_eq!(single.json(&["store", "migrate"])["users"], 3);
    cluster[1].json_when(&["status"], |status| status["directory"]["users"] == 3);
    user(&cluster[1], V5, "m1").publish(Publish::new("up/m1", "", 1));
}

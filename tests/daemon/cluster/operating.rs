//! What an operator sees and does on any node.

use serde_json::json;

use super::*;

#[test]
fn commands_on_one_node_cover_the_others() {
    let cluster = Cluster::with(ADMIN);
    let mut clients =
        Vec::from_iter((0..6).map(|index| cluster[index % 3].connect(&Connect::persistent(V5, &format!("c{index}")))));
    clients[2].subscribe("t/#", 1);
    clients[1].publish(Publish::new("t/1", "value", 1).retained());
    clients[2].expect("t/1", "value", 1);

    let status = cluster[0].json(&["status"]);
    assert_eq!([&status["connections"], &status["sessions"], &status["subscriptions"]], [6, 6, 1]);
    assert_eq!(
        status["cluster"]["nodes"].as_array().unwrap().iter().map(|node| &node["connections"]).collect::<Vec<_>>(),
        [2, 2, 2]
    );
    assert_holds(&cluster[0].command(&["status"]), &["asked at n0", "n2: "]);
    assert_holds(&cluster[0].http("metrics", &[]).1, &["darter_cluster_nodes 3\n", "darter_connections 2\n"]);
    for node in &cluster.nodes {
        node.json_when(&["status"], |_| node.http("metrics", &[]).1.contains("darter_subscriptions 1\n"));
    }
    assert_eq!(cluster[0].json(&["retained"])[0]["payload"], "value");
    assert_eq!(
        cluster[0].json(&["why", "topic", "t/1"])["recipients"],
        json!([{ "client_id": "c2", "filter": "t/#", "shared": false, "qos": 1, "online": true }])
    );
    let (mut listed, mut after) = (Vec::new(), json!(""));
    while let Some(last) = after.as_str() {
        let page: serde_json::Value =
            serde_json::from_str(&cluster[0].http(&format!("api/v1/clients?limit=4&after={last}"), &[]).1).unwrap();
        listed.extend(
            page["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|item| format!("{}@{}", item["client_id"], item["node"]).replace('"', "")),
        );
        after = page["next"].clone();
    }
    assert_eq!(listed, ["c0@n0", "c1@n1", "c2@n2", "c3@n0", "c4@n1", "c5@n2"]);

    cluster[0].command(&["kick", "c1"]);
    clients[1].expect_disconnect(0x98);
    cluster[0].command(&["sessions", "delete", "c5"]);
    assert_holds(&cluster[1].complaint(&["sessions", "c5"], 1), &["there is no session"]);
    let _moved = cluster[1].resume(&Connect::persistent(V5, "c2"));
    let story = cluster[0].json(&["why", "client", "c2"]);
    let kinds = Vec::from_iter(story["timeline"].as_array().unwrap().iter().map(|happening| &happening["kind"]));
    assert_eq!(kinds, ["connected", "displaced", "disconnected", "connected"]);
    assert_eq!(story["session"]["node"], "n1");
    cluster[0].command(&["retained", "delete", "t/#"]);
    cluster[2].subscriber(V5, "late", "t/#", 1).expect_no_more();
}

#[test]
fn unacknowledged_messages_on_all_nodes_count_as_waiting() {
    let cluster = Cluster::with("");
    let mut silent = [1, 2].map(|node| cluster[node].connect(&Connect::persistent(V5, &format!("c{node}"))));
    silent[0].subscribe("t/1", 1);
    silent[1].subscribe("t/+", 1);
    cluster[0].client(V5, "publisher").publish_all(["t/1", "t/2"].map(|topic| Publish::new(topic, "x", 1)));
    let status = cluster[0].json_when(&["status"], |status| {
        status["waiting"]["unacknowledged_messages"] == 3 && status["waiting"]["oldest_seconds"].as_u64() > Some(0)
    });
    assert_eq!([0, 1].map(|index| &status["most_waiting"][index]["name"]), ["c2", "c1"]);
    assert_eq!(cluster[0].json(&["sessions", "c2"])["waiting"]["messages"], 2);
}

#[test]
fn a_node_that_does_not_answer_is_named() {
    let cluster = Cluster::with("node_timeout = '1m'");
    cluster[2].signal(Signal::STOP);
    assert_holds(&cluster[0].command(&["status"]), &["n2: does not answer"]);
    assert_holds(&cluster[0].complaint(&["clients"], 1), &["the node n2 did not answer"]);
}

#[test]
fn one_node_runs_a_bridge_and_another_takes_it_over_with_its_queue() {
    let remote = Broker::start();
    let rule = "topic = [{ filter = 'up/#' }]";
    let mut cluster = Cluster::with(&format!(
        "{IMPATIENT}[[bridge]]\nname = 'up'\nclient_id = 'edge'\nurl = 'mqtt://{}'\n{rule}",
        remote.address()
    ));
    let (mut subscriber, mut publisher) = (remote.subscriber(V5, "cloud", "#", 1), cluster[2].client(V5, "publisher"));
    publisher.publish(Publish::new("up/1", "before", 1));
    subscriber.expect("up/1", "before", 1);
    cluster[2].json_when(&["status"], |status| {
        status["bridges"][0]["state"] == "connected" && status["bridges"][0]["queued_messages"] == 0
    });
    assert_eq!(cluster[2].json(&["sessions", "$bridge/up"])["node"], "n0");

    cluster.nodes[0].stop(Signal::KILL);
    publisher.publish(Publish::new("up/1", "meanwhile", 1));
    while subscriber.receive().text() == "before" {}
    subscriber.expect_no_more();
    let totals = &remote.json(&["status"])["totals"];
    assert_eq!([&totals["connects"], &totals["takeovers"]], [3, 0]);
}

#[test]
fn a_bridge_keeps_its_subscriptions_while_all_nodes_are_stopped() {
    let (remote, tenancy) = (Broker::start(), Tenancy::new());
    let bridge = format!("[[bridge]]\nname = 'up'\nurl = 'mqtt://{}'\ntopic = [{{ filter = '#' }}]", remote.address());
    let mut node = Broker::with(&(Engine::shared().table(&tenancy.0, "n0") + &bridge));
    let mut subscriber = remote.subscriber(V5, "cloud", "#", 1);
    crate::bridges::wait_until_up(&node);
    let _device = node.connect(&Connect::new(V5, "device").will(Publish::new("will", "gone", 1)));
    remote.log.wait(|line| line.field("client") == format!("{}.up", tenancy.0));
    node.stop(Signal::KILL);
    node.run();
    subscriber.expect("will", "gone", 1);
}

#[test]
fn a_copy_of_a_nodes_folder_is_found_out() {
    let mut cluster = Cluster::with("");
    cluster.nodes[1].stop(Signal::TERM);
    cluster[1].write("data/node", std::fs::read(cluster[0].folder().join("data/node")).unwrap());
    cluster.nodes[1].run();
    assert_eq!(cluster.nodes[0].wait_for_exit().code(), Some(1));
    cluster[0].log.wait(|line| line.text.contains("another node has joined with the same identity"));
}

#[test]
fn the_example_is_valid() {
    let broker = Broker::prepare("");
    for node in 1..=3 {
        let example = format!("{}/config/cluster/node-{node}.toml", env!("CARGO_MANIFEST_DIR"));
        broker.write("darter.toml", std::fs::read(example).unwrap());
        broker.command(&["check"]);
    }
}

#[test]
fn the_dashboard_of_one_node_covers_all() {
    let cluster = Cluster::with(&format!("node_timeout = '10m'\n{ADMIN}"));
    cluster[0].browse("cluster", &cluster[1..]);
}

//! Nodes that join, are drained or die, and what the others have to do with it.

use std::thread;

use serde_json::json;

use super::traffic::under_load;
use super::*;

fn devices(node: &Broker, count: usize) -> Vec<Connect> {
    let all = Vec::from_iter((0..count).map(|number| offline_session(node, &format!("d{number}"))));
    node.client(V5, "publisher").publish_all(all.iter().flat_map(|device| Publish::numbered(&device.id, 3, 1)));
    all
}

#[test]
fn a_new_node_takes_its_share_and_a_drained_one_hands_its_over() {
    let tenancy = Tenancy::new();
    let start = |name| Broker::with(&Engine::shared().table(&tenancy.0, name));
    let mut first = start("n0");
    let all = devices(&first, 90);
    let others = ["n1", "n2"].map(start);
    first.json_when(&["status"], |status| sessions_by_node(status).iter().all(|count| (18..=42).contains(count)));
    assert_holds(&first.command(&["status"]), &[" sessions (", " resident"]);

    let mut watcher = others[0].subscriber(V5, "watcher", "wills", 1);
    let mut client = first.connect(&Connect::persistent(V5, "online").will(Publish::new("wills", "", 1)));
    assert_eq!(first.json(&["drain"]), json!({ "draining": true, "clients": 0, "sessions": 0 }));
    client.expect_disconnect(0x9C);
    assert_eq!(sessions_by_node(&others[0].json(&["status"]))[0], 0);
    first.stop(Signal::KILL);
    for device in &all {
        others[1].resume(device).expect_all(Publish::numbered(&device.id, 3, 1));
    }
    watcher.expect_no_more();
}

#[test]
fn nodes_join_and_are_drained_under_load() {
    let mut cluster = Cluster::with("");
    let table = |name| Engine::shared().table(&cluster.tenancy.0, name);
    under_load(&mut cluster.nodes, |nodes, traffic| {
        for name in ["n3", "n4"] {
            nodes.push(Broker::with(&table(name)));
            traffic.spread_over(&*nodes);
            nodes[0].command(&["drain"]);
            assert!(nodes.remove(0).stop(Signal::TERM).success());
            traffic.spread_over(&*nodes);
        }
    });
}

#[test]
fn groups_lose_no_qos_0_while_their_partitions_move() {
    let tenancy = Tenancy::new();
    let start = |name| Broker::with(&Engine::shared().table(&tenancy.0, name));
    let first = start("n0");
    let (mut member, mut publisher) = (first.client(V5, "member"), first.client(V5, "publisher"));
    let topics = Vec::from_iter((0..16).map(|number| format!("t/{number:02}")));
    topics.iter().for_each(|topic| member.subscribe(&format!("$share/g/{topic}"), 0));
    let mut send_to_each_group = || {
        publisher.publish_all(topics.iter().map(|topic| Publish::new(topic, "", 0)));
        let mut received = Vec::from_iter(topics.iter().map(|_| member.receive().topic));
        received.sort();
        assert_eq!(received, topics);
    };
    thread::scope(|scope| {
        let moves = scope.spawn(|| {
            let others = ["n1", "n2"].map(start);
            others.iter().for_each(|node| drop(node.command(&["drain"])));
            others
        });
        while !moves.is_finished() {
            send_to_each_group();
        }
        let _still_running = moves.join().unwrap();
        send_to_each_group();
    });
}

#[test]
fn the_sessions_of_a_dead_node_spread_over_the_others_and_its_store_is_deleted() {
    let mut cluster = Cluster::with(IMPATIENT);
    let all = devices(&cluster[0], 8);
    cluster.nodes[0].stop(Signal::KILL);
    cluster[1].json_when(&["status"], |status| sessions_by_node(status) == [4, 4]);
    let request = json!({ "subjects_filter": format!("{}.shard.4.store.100.>", cluster.tenancy.0) }).to_string();
    let is_deleted = || {
        Engine::shared().ask_with(&format!("STREAM.INFO.{}-shard-4", cluster.tenancy.0), &request)["state"]["subjects"]
            .is_null()
    };
    cluster[1].json_when(&["status"], |_| is_deleted());
    all.iter().for_each(|device| cluster[2].resume(device).expect_all(Publish::numbered(&device.id, 3, 1)));
}

#[test]
fn rebalance_moves_the_surplus_clients_without_their_wills() {
    let cluster = Cluster::with("");
    let mut watcher = cluster[1].subscriber(V5, "watcher", "wills", 1);
    let connect = |number: usize| Connect::persistent(V5, &number.to_string()).will(Publish::new("wills", "", 1));
    let (mut clean, _kept) =
        (cluster[0].client(V5, "clean"), Vec::from_iter((0..10).map(|number| cluster[0].connect(&connect(number)))));
    assert_holds(&cluster[2].command(&["rebalance"]), &["n0: moving 7 of 11 clients", "n1: moving 0 of 1 clients"]);
    cluster[2].json_when(&["status"], |status| status["cluster"]["nodes"][0]["connections"] == 4);
    clean.ping();
    watcher.expect_no_more();
    assert_holds(&Broker::start().complaint(&["rebalance"], 1), &["a single node"]);
}

#[test]
fn the_leaders_of_the_shards_spread_over_the_servers() {
    let engine = Engine::start();
    let node = Broker::with(&engine.table("darter", "n0"));
    let leader = |shard| engine.ask(&format!("STREAM.INFO.darter-shard-{shard}"))["cluster"]["leader"].clone();
    let led_by = |server| (0..6).filter(|&shard| leader(shard) == format!("nats-{server}")).count();
    node.json_when(&["status"], |_| [0, 1, 2].map(led_by) == [2, 2, 2]);
}

//! What a cluster of the first release has left in JetStream.
//!
//! The fixture has each message of its two streams: the sequence number, the subject, and the bytes in Base64. Its two nodes
//! were killed, with a snapshot behind them and the sessions that [`check`] looks for.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::*;

const MESSAGES: &str = include_str!("../../fixtures/cluster-v1/streams.txt");

fn messages() -> impl DoubleEndedIterator<Item = (u64, &'static str, Vec<u8>)> {
    MESSAGES.lines().map(|line| {
        let words = Vec::from_iter(line.split(' '));
        (words[0].parse().unwrap(), words[1], BASE64_STANDARD.decode(words[2]).unwrap())
    })
}

fn of_first_release() -> Engine {
    let engine = Engine::single("", "");
    for role in ["log", "data"] {
        streams::create(&engine, "darter", role, &json!({ "discard": "new", "allow_direct": true }));
        let (gap, mut last) = (format!("darter.{role}.gap"), 0);
        for (sequence, subject, bytes) in messages().filter(|(_, subject, _)| subject.contains(role)) {
            (last + 1..sequence).for_each(|_| _ = engine.publish(&gap, b""));
            last = engine.publish(subject, &bytes)["seq"].as_u64().unwrap();
        }
        engine.ask_with(&format!("STREAM.PURGE.darter-{role}"), &json!({ "filter": gap }).to_string());
    }
    engine
}

fn check(node: &Broker) {
    let mut watcher = node.subscriber(V5, "watcher", "+", 2);
    watcher.expect("state", "on", 1);
    assert_eq!(watcher.receive().text(), "gone", "the Will of a client that was connected");
    let mut device = node.resume(&Connect::persistent(V5, "device"));
    assert!(device.expect("down/1", "0", 2).dup);
    device.expect_all(Publish::numbered("down/1", 20, 2).skip(1));
    device.publish(Publish::new("up", "had already", 2).id(7).dup());
    node.resume(&Connect::persistent(V5, "worker")).expect_all(Publish::numbered("jobs/1", 5, 1));
    watcher.publish(Publish::new("down/1", "new", 1));
    device.expect("down/1", "new", 1);
    [device, watcher].iter_mut().for_each(Client::expect_no_more);
}

#[test]
fn it_opens_whole_on_nodes_that_start_together() {
    let engine = of_first_release();
    let mut nodes = ["n0", "n1"].map(|name| node_on(&engine, name, ""));
    nodes.iter_mut().for_each(|node| node.spawn(&[]));
    nodes.iter_mut().for_each(Broker::wait_until_ready);
    check(&nodes[1]);
    let old = json!({ "subjects_filter": "darter.data.*.*" }).to_string();
    nodes[0]
        .json_when(&["status"], |_| engine.ask_with("STREAM.INFO.darter-data", &old)["state"]["subjects"].is_null());
}

#[test]
fn an_upgrade_that_is_interrupted_is_made_again() {
    each(["upgrading what the first release has stored", "the cluster is upgraded", "joined the cluster"], |step| {
        let engine = of_first_release();
        let mut node = node_on(&engine, "n0", "");
        node.spawn(&[]);
        node.log.wait(|line| line.is(step));
        node.crash();
        check(&node);
    });
}

#[test]
fn a_new_node_refuses_to_start_while_an_old_one_beats() {
    let engine = of_first_release();
    let (_, subject, beat) = messages().rfind(|(_, subject, _)| subject.contains("log")).unwrap();
    let mut node = node_on(&engine, "n0", "");
    let complaint = std::thread::scope(|scope| {
        let start = scope.spawn(|| node.complaint(&[], 1));
        while !start.is_finished() {
            engine.publish(subject, &beat);
        }
        start.join().unwrap()
    });
    assert_holds(&complaint, &["nodes of the first release are running (old0, old1)", "stop them all"]);
    node.run();
    check(&node);
}

//! Servers, accounts and streams with less room than `storage.max_size`.

use std::fs;

use serde_json::json;

use super::*;

const TOO_LITTLE: &str = "NATS has too little room for storage.max_size, so the store is full earlier";

#[test]
fn an_account_that_requires_max_bytes_gets_streams_that_fit_it() {
    let engine = Engine::prepare(3);
    let account = "jetstream { max_file: 300MB, max_bytes_required: true }, users: [{ user: a, password: a }]";
    let sample = include_str!("../../../config/cluster/nats.conf");
    let settings = format!("{sample}accounts {{ A {{ {account} }} }}\nno_auth_user: a");
    fs::write(engine.folder.path().join("nats.conf"), settings).unwrap();
    (0..3).for_each(|index| engine.run(index));
    let node = Broker::with(&engine.table("darter", "n0"));
    let max_bytes = |stream| engine.ask(&format!("STREAM.INFO.{stream}"))["config"]["max_bytes"].as_u64().unwrap();
    let reserved: u64 = engine.streams("darter").into_iter().map(max_bytes).sum();
    assert!((90 << 20..=100 << 20).contains(&reserved), "{reserved} bytes are reserved, three times");
    assert_eq!(node.log.wait(|line| line.is(TOO_LITTLE)).fields["usable"], 75 << 20);
    node.subscriber(V5, "client", "t", 1).publish(Publish::new("t", "", 1));
}

#[test]
fn the_store_is_full_before_jetstream_is_and_recovers_as_its_queues_are_taken() {
    each(["max_size", "max_bytes of a stream", "the account's max_file", "max_file_store of the servers"], |setting| {
        let only_if = |word, text| if setting.contains(word) { text } else { "" };
        let account =
            "accounts { A { jetstream { max_file: 24MB }, users: [{ user: a, password: a }] } }\nno_auth_user: a";
        let engine = Engine::single(only_if("servers", "max_file_store: 24MB"), only_if("account", account));
        if setting.contains("stream") {
            streams::create(&engine, "darter", "shard.0", &json!({ "discard": "new", "max_bytes": 24 << 20 }));
        }
        let config = format!("shards = 1\n{}", only_if("max_size", "[storage]\nmax_size = '18MiB'"));
        let nodes = ["n0", "n1"].map(|name| started(node_on(&engine, name, &config)));
        if setting.contains("max_file") {
            assert_holds(nodes[0].log.wait(|line| line.is(TOO_LITTLE)).field("fix"), &[setting]);
        }
        let (device, mut publisher) = (offline_session(&nodes[1], "device"), nodes[0].client(V5, "publisher"));
        for _ in 0..2 {
            let taken = (0..).take_while(|_| publisher.try_publish(sized("device", 64)) == 0).count();
            assert!((40..300).contains(&taken), "{taken} were taken");
            let mut client = nodes[0].resume(&device);
            client.expect_all((0..taken).map(|_| sized("device", 64)));
            nodes[0].json_when(&["status"], |status| {
                status["store"]["health"] == "ready" && engine.stored("darter") < 4 << 20
            });
            client.expect_no_more();
            client.disconnect();
        }
    });
}

#[test]
fn a_queue_of_several_times_a_lowered_max_size_follows_its_session() {
    let engine = Engine::single("", "");
    let mut first = started(node_on(&engine, "n0", "shards = 1"));
    let device = offline_session(&first, "device");
    let messages = || (0..3000).map(|_| sized("device", 8));
    first.client(V5, "publisher").publish_all(messages());
    first.stop(Signal::TERM);
    let second = started(node_on(&engine, "n1", "[storage]\nmax_size = '16MiB'"));
    second.json_when(&["status"], |status| status["waiting"]["messages"] == 3000);
    second.resume(&device).expect_all(messages());
}

#[test]
fn an_inbox_that_has_filled_the_store_is_read_without_filling_jetstream() {
    let engine = Engine::single("max_file_store: 24MB", "");
    // However long the inbox takes to fill, the frozen node is not given up, and does not take itself for cut off.
    let config = "shards = 1\nnode_timeout = '5m'\npatience = '5m'";
    let nodes = ["n0", "n1"].map(|name| started(node_on(&engine, name, config)));
    let (device, mut publisher) = (offline_session(&nodes[1], "device"), nodes[0].client(V5, "publisher"));
    nodes[1].signal(Signal::STOP);
    for _ in 0..220 {
        if publisher.try_publish(sized("device", 64)) != 0 {
            nodes[0].json_when(&["status"], |_| publisher.try_publish(sized("device", 64)) == 0);
        }
    }
    nodes[1].signal(Signal::CONT);
    nodes[1].resume(&device).expect_all((0..220).map(|_| sized("device", 64)));
}

#[test]
fn a_server_that_others_have_filled_is_named_and_nothing_is_lost() {
    let engine = Engine::single("max_file_store: 8MB", "");
    let node = started(node_on(&engine, "n0", ""));
    assert_eq!(engine.streams("darter").len(), 8);
    let (device, mut publisher) = (offline_session(&node, "device"), node.client(V5, "publisher"));
    streams::create(&engine, "other", "data", &json!({}));
    while engine.publish("other.data.x", &[0; 100_000])["error"].is_null() {}
    (1..=5).for_each(|id| publisher.send(&sized("device", 200).id(id)));
    node.log.wait_for_cause(WAITING, "JetStream is full");

    engine.ask("STREAM.DELETE.other-data");
    (1..=5).for_each(|id| assert_eq!(publisher.expect_ack(PubAck, id), 0));
    let mut client = node.resume(&device);
    client.expect_all((0..5).map(|_| sized("device", 200)));
    client.expect_no_more();
}

//! A `max_payload` that is small, or changes.

use super::*;

fn with_account_limit(max_payload: &str) -> Engine {
    let account =
        format!("jetstream: enabled, limits {{ max_payload: {max_payload} }}, users: [{{ user: a, password: a }}]");
    Engine::single("", &format!("accounts {{ A {{ {account} }} }}\nno_auth_user: a"))
}

#[test]
fn everything_is_cut_to_fit_an_account_of_256_kb() {
    let engine = with_account_limit("256KB");
    let [first, mut second] = ["n0", "n1"].map(|name| started(node_on(&engine, name, "")));
    let (mut subscriber, mut publisher) = (second.subscriber(V5, "subscriber", "#", 1), first.client(V5, "publisher"));
    assert!(publisher.connack.properties.contains(&MaximumPacketSize(128 << 10)));

    // Frames, and then commits, envelopes and the log, which holds retained messages.
    let messages = |qos| (0..8).map(move |index| Publish { qos, ..sized(&format!("t/{index}"), 127) });
    publisher.publish_all(messages(0));
    subscriber.expect_all(messages(0));
    publisher.publish_all(messages(1).map(Publish::retained));
    subscriber.expect_all(messages(1));

    let _clients = Vec::from_iter((0..6).map(|index| second.client(V5, &index.to_string().repeat(60_000))));
    assert_eq!(first.json(&["clients"]).as_array().unwrap().len(), 8);

    // The log is cut behind a snapshot.
    engine.wait_for_state("darter-log", |state| state["bytes"].as_u64() < Some(500_000));
    second.stop(Signal::TERM);
    second.run();
    second.subscriber(V5, "late", "#", 1).expect_all(messages(1).map(Publish::retained));
}

#[test]
fn a_limit_of_64_kb_is_refused_by_name() {
    each(["account", "server"], |whose| {
        let engine =
            if whose == "account" { with_account_limit("64KB") } else { Engine::single("", "max_payload: 64KB") };
        let complaint = node_on(&engine, "n0", "patience = '2s'").complaint(&[], 1);
        assert_holds(complaint.lines().last().unwrap(), &["max_payload is 65536 bytes", "256000 or more"]);
    });
}

#[test]
fn a_server_that_returns_with_less_loses_nothing_that_was_acknowledged() {
    let engine = Engine::single("", "max_payload: 4MB");
    let node = started(node_on(&engine, "n0", ""));
    let [device, heir] = ["device", "heir"].map(|name| offline_session(&node, name));
    let will =
        (0..6).fold(Publish::new("heir", "", 1), |will, _| will.with(UserProperty("k".into(), "v".repeat(60_000))));
    let mut publisher = node.connect(&Connect::new(V5, "publisher").will(will));
    publisher.publish(sized("device", 2048));

    engine.restart("", "max_payload: 64KB");
    node.log.wait_for_cause(WAITING, "max_payload is 65536 bytes");
    engine.restart("", "max_payload: 256KB");
    node.log.wait(|line| line.field("message").starts_with("NATS has a smaller max_payload now"));
    publisher.publish(sized("device", 1));
    assert!(node.client(V5, "new").connack.properties.contains(&MaximumPacketSize(128 << 10)));

    publisher.publish(sized("device", 2048));
    publisher.hang_up();
    node.resume(&device).expect_all([sized("device", 2048), sized("device", 1), sized("device", 2048)]);
    node.resume(&heir).expect("heir", "", 1);
}

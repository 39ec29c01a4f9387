//! A link to the engine that is slow, or loses answers.

use std::thread;
use std::time::Duration;

use super::*;

/// A node on a single server, which it reaches through the link.
fn through(link: &Link, engine: &Engine) -> Broker {
    link.lead_to(engine.addresses[0]);
    Broker::with(&format!("[cluster]\nnats = ['nats://{}']\nreplicas = 1", link.address))
}

#[test]
fn a_large_message_crosses_a_slow_link() {
    let (engine, link) = (Engine::single("", "max_payload: 8MB"), Link::new());
    let mut node = through(&link, &engine);
    let device = offline_session(&node, "device");
    link.limit(3_000_000);
    node.client(V5, "publisher").publish(sized("device", 3 << 10));

    // It forgets what it has written.
    node.stop(Signal::TERM);
    node.run();
    node.resume(&device).expect_all([sized("device", 3 << 10)]);
}

#[test]
fn a_session_that_leaves_a_node_which_is_behind_in_the_log_gets_qos_0_once() {
    let (cluster, link) = (Cluster::with(""), Link::new());
    let far = behind(&link, &cluster.tenancy.0, "");
    let (device, mut publisher) = (offline_session(&far, "device"), cluster[0].client(V5, "publisher"));
    link.delay_first(Duration::from_millis(200));
    let mut client = cluster[1].resume(&device);
    let mut sent = Vec::new();
    thread::scope(|scope| {
        // This is answered once the move has ended.
        let subscribing = scope.spawn(|| client.subscribe("other", 0));
        for message in Publish::numbered("device", usize::MAX, 0).take_while(|_| !subscribing.is_finished()) {
            publisher.publish(message.clone());
            sent.push(message);
            thread::sleep(Duration::from_millis(10));
        }
    });
    client.expect_all(sent);
    client.expect_no_more();
}

#[test]
fn a_write_whose_answer_is_lost_is_stored_once() {
    let (engine, link) = (Engine::single("", ""), Link::new());
    let node = through(&link, &engine);
    let (device, mut publisher) = (offline_session(&node, "device"), node.client(V5, "publisher"));
    link.mute();
    publisher.publish(sized("device", 200));
    let mut client = node.resume(&device);
    client.expect_all([sized("device", 200)]);
    client.expect_no_more();
}

#[test]
fn sessions_that_resume_together_do_not_make_the_node_a_slow_consumer() {
    let (engine, link) = (Engine::single("", "max_payload: 8MB\nmax_pending: 12MB"), Link::new());
    let mut node = through(&link, &engine);
    let names = Vec::from_iter((0..12).map(|index| format!("device{index}")));
    let devices = Vec::from_iter(names.iter().map(|name| offline_session(&node, name)));
    node.client(V5, "publisher").publish_all(names.iter().map(|name| sized(name, 3 << 10)));
    node.stop(Signal::TERM);
    node.run();

    link.limit(20_000_000);
    each(0..names.len(), |index| node.resume(&devices[index]).expect_all([sized(&names[index], 3 << 10)]));
    let lines = node.log.lines();
    assert!(!lines.iter().any(|line| line.is("lost the connection to NATS")));
}

//! Messages to `$delayed/SECONDS/TOPIC`.

use std::time::Instant;

use crate::access::{guarded_with, hook, password_file, user};
use crate::support::*;

const DELAYED: &str = "[delayed]\n";

#[test]
fn a_message_comes_once_when_it_is_due_and_with_all_that_it_had() {
    each_version_with(DELAYED, |broker, version| {
        let (mut subscriber, mut publisher) = (broker.subscriber(V5, "s", "doors/#", 2), broker.client(version, "p"));
        let start = Instant::now();
        publisher.publish(Publish::new("$delayed/2/doors/1", "close", 2).with(MessageExpiry(1)));
        publisher.publish_all((0..3).map(|number| Publish::new("$delayed/1/doors/1", number.to_string(), 1)));
        publisher.publish(Publish::new("$delayed/1000000000/doors/2", "now", 0).retained());
        subscriber.expect("doors/2", "now", 0);
        subscriber.expect_all(Publish::numbered("doors/1", 3, 1));
        assert_elapsed(start, 1.0);
        subscriber.expect("doors/1", "close", 2);
        assert_elapsed(start, 2.0);
        subscriber.expect_no_more();
        assert!(broker.subscriber(V5, "late", "#", 0).expect("doors/2", "now", 0).retain);
    });
}

#[test]
fn without_its_table_the_topic_is_an_ordinary_one() {
    let broker = Broker::start();
    let mut subscriber = broker.subscriber(V5, "s", "$delayed/#", 1);
    broker.command(&["publish", "$delayed/600/doors/1", "open"]);
    subscriber.expect("$delayed/600/doors/1", "open", 0);
    assert_holds(&broker.complaint(&["publish", "t", "x", "--delay", "1s"], 1), &["add a [delayed] table"]);
}

#[test]
fn it_outlasts_a_crash_and_so_do_its_delivery_and_its_cancellation() {
    let mut broker = Broker::with(DELAYED);
    let connect = Connect::persistent(V5, "s");
    broker.connect(&connect).subscribe("#", 2);
    for (topic, delay) in [("soon", "2s"), ("late/1", "1h"), ("late/2", "10m"), ("late/3", "10m"), ("other", "1d")] {
        broker.command(&["publish", topic, "x", "--qos", "2", "--delay", delay]);
    }
    broker.crash();
    assert_eq!(broker.json(&["delayed", "cancel", "4"])["cancelled"], 1);
    assert_holds(&broker.complaint(&["delayed", "cancel", "4"], 1), &["no waiting message"]);
    broker.json_when(&["status"], |status| status["delayed"]["messages"] == 3 && status["waiting"]["messages"] == 1);
    broker.crash();
    let waiting = broker.json(&["delayed", "--topic", "late/#"]);
    assert_eq!([&waiting[0]["topic"], &waiting[1]["topic"], &waiting[1]["client"]], ["late/2", "late/1", "$admin"]);
    assert!((3500..=3600).contains(&waiting[1]["due_in_seconds"].as_u64().unwrap()));
    let mut subscriber = broker.resume(&connect);
    subscriber.expect("soon", "x", 2);
    subscriber.expect_no_more();

    assert_eq!(broker.json(&["delayed", "cancel", "--topic", "#"])["cancelled"], 3);
    broker.crash();
    assert_eq!(broker.json(&["publish", "t", "x", "--delay", "1h"])["delayed_id"], 6);
    assert_eq!(broker.json(&["delayed"]).as_array().unwrap().len(), 1);
}

#[test]
fn a_qos_2_repeat_after_a_crash_is_not_stored_again() {
    let (mut broker, connect) = (Broker::with(DELAYED), Connect::persistent(V5, "p"));
    let message = Publish::new("$delayed/600/t", "x", 2).id(1);
    for message in [message.clone(), message.dup()] {
        let mut publisher = broker.connect(&connect);
        publisher.send(&message);
        assert_eq!(publisher.expect_ack(PubRec, 1), 0);
        broker.crash();
    }
    assert_eq!(broker.json(&["status"])["delayed"]["messages"], 1);
}

#[test]
fn what_is_malformed_invalid_or_over_a_limit_is_refused_at_once() {
    let broker =
        Broker::with("[delayed]\nmax_messages = 2\nmax_size = '4KiB'\nmax_delay = '1h'\n[[schema]]\nfilter = 'json'");
    let mut publisher = broker.client(V5, "p");
    let mut code = |topic: &str, size| publisher.try_publish(Publish::new(topic, "x".repeat(size), 1));
    for rest in ["", "5", "5/", "-5/t", "1.5/t", "3601/t", "5/$SYS/x", "5/$delayed/5/t"] {
        assert_eq!(code(&format!("$delayed/{rest}"), 1), 0x90, "{rest}");
    }
    assert_eq!(code("$delayed/99999999999999999999999/t", 1), 0x90);
    assert_eq!(code("$delayed/9000000000/t", 1), 0x90);
    assert_eq!(code("$delayed/600/json", 1), 0x99);
    assert_eq!([5000, 1, 1, 1].map(|size| code("$delayed/600/t", size)), [0x97, 0, 0, 0x97]);
}

#[test]
fn the_rights_to_the_real_topic_count_on_arrival_and_when_it_is_due() {
    let acl = "user 42\ntopic write doors/#\nuser 43\ntopic write doors/#\nuser backend\ntopic readwrite #";
    let mut broker = guarded_with(acl, "[delayed]\n[dead_letters]");
    assert_eq!(user(&broker, V5, "42").try_publish(Publish::new("$delayed/0/vault", "x", 1)), 0x87);
    for name in ["42", "43", "backend"] {
        user(&broker, V5, name).publish(Publish::new("$delayed/3/doors/1", name, 1).retained());
    }
    broker.stop(Signal::KILL);
    broker.write("acl", acl.replacen("doors", "windows", 1));
    broker.write("passwd", password_file(&["42", "backend"]));
    let moved = std::fs::read_to_string(broker.folder().join("darter.toml")).unwrap();
    broker.write("darter.toml", moved.replace("127.0.0.1:0", &format!("127.0.0.1:{}", free_port())));
    broker.run();
    let mut subscriber = user(&broker, V5, "backend");
    subscriber.subscribe("#", 1);
    subscriber.expect("doors/1", "backend", 1);
    let letters = broker.json_lines(&["dead-letters", "--reason", "revoked"]);
    assert_eq!(Vec::from_iter(letters.iter().map(|letter| &letter["user"])), ["42", "43"]);
}

#[test]
fn the_hook_and_a_mount_point_apply_to_the_real_topic() {
    let listeners = "[[listener]]\nmount_point = 'site/'\n";
    let broker =
        Broker::with(&format!("{listeners}{DELAYED}[auth.http]\n{}cache = '0s'", hook::refusing("site/vault")));
    let mut subscriber = broker.subscriber(V5, "s", "#", 1);
    let mut publisher = broker.connect(&Connect::new(V5, "p").will(Publish::new("$delayed/0/will", "gone", 1)));
    assert_eq!(
        ["vault", "door"].map(|it| publisher.try_publish(Publish::new(&format!("$delayed/0/{it}"), "x", 1))),
        [0x87, 0]
    );
    subscriber.expect("door", "x", 1);
    publisher.hang_up();
    subscriber.expect("will", "gone", 1);
}

#[test]
fn one_that_has_no_room_waits_and_holds_up_only_its_own_topic() {
    let broker = Broker::with(&format!("storage = {{ session_quota = 1000, overflow = 'refuse' }}\n{DELAYED}"));
    let connect = Connect::persistent(V5, "sleeper");
    let mut sleeper = broker.connect(&connect);
    sleeper.subscribe("full", 1);
    sleeper.disconnect();
    let (mut subscriber, mut publisher) = (broker.subscriber(V5, "s", "free", 1), broker.client(V5, "p"));
    let queued = Publish::numbered("full", 100, 1).take_while(|it| publisher.try_publish(it.clone()) == 0).count();
    publisher.publish_all((queued..queued + 3).map(|number| Publish::new("$delayed/0/full", number.to_string(), 1)));
    publisher.publish(Publish::new("$delayed/0/free", "x", 1));
    subscriber.expect("free", "x", 1);
    assert_eq!(broker.json(&["status"])["delayed"]["messages"], 3);
    broker.resume(&connect).expect_all(Publish::numbered("full", queued + 3, 1));
}

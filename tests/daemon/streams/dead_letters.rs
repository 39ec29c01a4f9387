//! Keeping what is discarded, and queuing it again.

use super::*;

const DEAD_LETTERS: &str = "[dead_letters]\n";

#[track_caller]
fn letters_of(broker: &Broker, recipient: &str, reason: &str, count: usize) -> Vec<String> {
    broker.log.wait_for_discards(recipient, reason, count as u64);
    let lines = broker.json_lines(&["dead-letters", "--client", recipient, "--reason", reason]);
    assert!(lines.iter().all(|line| line["recipient"] == recipient && line["reason"] == reason));
    column(&lines, "payload")
}

#[test]
fn each_kind_of_discard_is_kept_with_its_reason_and_recipient() {
    let mut broker = Broker::prepare(&format!("auth.acl_file = 'acl'\nstorage.session_quota = 1000\n{DEAD_LETTERS}"));
    broker.write("acl", "topic readwrite #\nuser narrow\ntopic read meters/0/#");
    broker.run();
    let mut publisher = broker.client(V5, "publisher");
    let mut send = |topic: &str, count, qos| publisher.publish_all(Publish::numbered(topic, count, qos));

    for (id, client, topic) in [("full", "full", "full"), ("$share/g/jobs", "member", "jobs")] {
        sleeper(&broker, client, id);
        send(topic, 100, 1);
        broker.json_when(&["status"], |status| status["most_waiting"][0]["bytes"].as_u64() <= Some(1000));
        let left = broker.json_lines(&["queue", id]).len();
        assert_eq!(letters_of(&broker, id, "over_quota", 100 - left), numbers(0..100 - left));
        broker.command(&["queue", id, "--drop", "2"]);
        assert_eq!(letters_of(&broker, id, "dropped", 2), numbers(100 - left..102 - left));
        broker.command(&["sessions", "delete", client]);
        assert_eq!(letters_of(&broker, id, "session_ended", left - 2), numbers(102 - left..100));
    }
    for connect in [Connect::new(V5, "clean"), Connect::persistent(V5, "stored")] {
        let mut client = broker.connect(&connect.clone().with(MaximumPacketSize(60)));
        client.subscribe(&connect.id, 2);
        broker.command(&["publish", &connect.id, &"x".repeat(100), "--qos", "1"]);
        send(&connect.id, 2, 1);
        send(&connect.id, 1, 0);
        let first = client.next_publish();
        client.send_ack_with(PubAck, first.id, 0x80);
        assert_eq!(letters_of(&broker, &connect.id, "too_large", 1), ["x".repeat(100)]);
        assert_eq!(letters_of(&broker, &connect.id, "rejected", 1), ["0"]);
        broker.client(V5, &connect.id);
        assert_eq!(letters_of(&broker, &connect.id, "session_ended", 1), ["1"]);
    }
    broker.connect(&Connect::persistent(V5, "narrow").user("narrow")).subscribe("meters/#", 1);
    send("meters/1", 1, 2);
    send("meters/1", 1, 0);
    assert_eq!(letters_of(&broker, "narrow", "denied", 2), ["0"]);
}

#[test]
fn what_expires_in_a_queue_on_disk_is_kept_and_can_be_requeued_for_its_recipient_alone() {
    let mut broker = Broker::with(DEAD_LETTERS);
    let connect = sleeper(&broker, "door", "meters/#");
    let expiry =
        |(number, message): (usize, Publish)| message.with(MessageExpiry(if number % 2 == 0 { 2 } else { 600 }));
    broker.client(V5, "publisher").publish_all(readings(0..6, 2).enumerate().map(expiry));
    assert_eq!(letters_of(&broker, "door", "expired", 3), numbers([0, 2, 4]));
    let letter = broker.subscriber(V5, "watcher", "$replay/dead-letters/earliest/#", 0).receive();
    assert_eq!(
        ["darter-reason", "darter-recipient"].map(|name| user_property(&letter, name)),
        [Some("expired"), Some("door")]
    );

    let (mut door, mut other) = (broker.resume(&connect), broker.subscriber(V5, "other", "#", 1));
    door.expect_all(readings([1, 3, 5], 2));
    assert_eq!(broker.command(&["dead-letters", "--requeue", "--topic", "meters/2/#"]), "1 requeued\n");
    door.expect_all(readings([2], 2));
    other.expect_no_more();
    broker.crash();
    assert_eq!(column(&broker.json_lines(&["dead-letters"]), "payload"), numbers([0, 4]));
    broker.command(&["sessions", "delete", "door"]);
    let output = broker.try_command(&["dead-letters", "--requeue"]);
    assert_eq!(output.status.code(), Some(1));
    assert_holds(&String::from_utf8_lossy(&output.stdout), &["0 requeued", "2 left: its recipient has no session"]);
}

#[test]
fn a_long_queue_that_ends_just_before_a_crash_is_kept_whole() {
    let mut broker = Broker::with(DEAD_LETTERS);
    sleeper(&broker, "c", "meters/#");
    broker.client(V5, "publisher").publish_all(readings(0..30_000, 1));
    broker.client(V5, "c");
    broker.crash();
    broker.json_when(&["status"], |status| status["dead_letters"]["pending"] == 0);
    let connect = sleeper(&broker, "c", "nothing");
    broker.command(&["dead-letters", "--requeue", "--reason", "session_ended"]);
    // A crash between some letters and the record that they are done repeats those.
    let (mut client, mut seen) = (broker.resume(&connect), std::collections::HashSet::new());
    let firsts = std::iter::repeat_with(|| client.receive().text().to_owned()).filter(|text| seen.insert(text.clone()));
    assert_eq!(Vec::from_iter(firsts.take(30_000)), numbers(0..30_000));
}

#[test]
fn a_flood_for_one_client_flushes_nobody_elses_letters_before_or_after_a_restart() {
    let mut broker = Broker::with(&format!("{DEAD_LETTERS}max_size = '64KiB'"));
    for (round, id) in ["early", "flooded", "late", "flooded", "last"].into_iter().enumerate() {
        let mut client = broker.connect(&Connect::new(V5, id).with(MaximumPacketSize(60)));
        client.subscribe(id, 1);
        let count = if id == "flooded" { 2000 } else { 3 };
        broker.client(V5, "publisher").publish_all(vec![Publish::new(id, [round as u8 + b'0'; 100], 1); count]);
        broker.command(&["streams"]);
        assert_eq!(broker.json(&["status"])["dead_letters"]["not_kept"].as_u64() > Some(1700), id == "flooded");
        broker.crash();
    }
    let recipients = column(&broker.json_lines(&["dead-letters"]), "recipient");
    let counts = ["early", "late", "last", "flooded"].map(|id| recipients.iter().filter(|other| *other == id).count());
    assert!(counts[..3] == [3; 3] && counts[3] > 100, "{counts:?}");
    assert!(broker.json(&["streams"])[0]["size_bytes"].as_u64() <= Some(64 << 10));
}

#[test]
fn a_duplicate_is_requeued_only_if_its_reason_is_asked_for_and_is_not_retained() {
    let broker = Broker::with(&format!("{DEAD_LETTERS}[[dedup]]\nfilter = '#'\nuser_property = 'id'"));
    let command = |text: &str| Publish::new("door", text, 1).retained().with(UserProperty("id".into(), text.into()));
    broker.client(V5, "publisher").publish_all(["open", "open", "close"].map(command));
    let mut door = broker.subscriber(V5, "door", "door", 1);
    door.expect("door", "close", 1);
    let output = broker.try_command(&["dead-letters", "--requeue"]);
    assert_holds(&String::from_utf8_lossy(&output.stdout), &["0 requeued", "1 left: it repeated a message"]);
    assert_eq!(broker.command(&["dead-letters", "--requeue", "--reason", "duplicate"]), "1 requeued\n");
    door.expect("door", "open", 1);
    broker.subscriber(V5, "later", "door", 1).expect("door", "close", 1);
}

#[test]
fn without_the_table_none_are_kept() {
    assert_holds(&Broker::start().complaint(&["dead-letters"], 1), &["add a [dead_letters] table"]);
}

//! Who may replay what.

use super::*;

#[test]
fn reading_a_stream_is_a_right_of_its_own_and_the_acl_applies_to_each_message() {
    let mut broker = Broker::prepare(&format!("auth.acl_file = 'acl'\n{METERS}"));
    let acl = |stream_right| {
        format!("topic readwrite #\nuser ann\ntopic read meters/1/#\ntopic read meters/2/#\n{stream_right}")
    };
    broker.write("acl", acl("topic read $replay/meters"));
    broker.run();
    let (mut publisher, filter) = (broker.client(V5, "publisher"), "$replay/meters/earliest/#");
    publisher.publish_all(readings(0..20, 1));
    assert_eq!(publisher.subscribe_with(&[(filter, 1), ("$replay/none/1h/#", 1)], &[]), [0x87, 0x87]);
    broker.log.wait_for_cause("subscription refused", "reading $replay/meters is denied");

    assert_holds(&broker.command(&["acl", "subscribe", filter, "--user", "ann"]), &["allowed"]);
    assert_eq!(broker.try_command(&["acl", "subscribe", filter]).status.code(), Some(1));

    let mut ann = broker.connect(&Connect::new(V5, "ann").user("ann"));
    assert_eq!(ann.subscribe_with(&[(filter, 1), ("$replay/meters/1h/meters/3/#", 1)], &[]), [1, 0x87]);
    ann.expect_all(readings([1, 2, 11, 12], 1));
    broker.log.wait_for_discards("ann", "denied", 16);

    // Without the right it waits, and misses nothing.
    broker.write("acl", acl(""));
    broker.reload();
    publisher.publish_all(readings([21], 1));
    ann.expect_stalled();
    assert_holds(&broker.command(&["why", "client", "ann"]), &["reading $replay/meters is denied"]);
    broker.write("acl", acl("topic read $replay/+"));
    broker.reload();
    ann.expect_all(readings([21], 1));
}

#[test]
fn what_is_in_flight_is_not_resent_without_the_right_to_the_stream() {
    let mut broker = Broker::prepare(&format!("auth.acl_file = 'acl'\n{METERS}"));
    broker.write("acl", "topic readwrite #\ntopic read $replay/meters");
    broker.run();
    let connect = sleeper(&broker, "reader", "$replay/meters/@0/#");
    broker.client(V5, "publisher").publish_all(readings([0], 1));
    broker.resume(&connect).next_publish();
    broker.write("acl", "topic readwrite #");
    broker.reload();
    let mut reader = broker.resume(&connect);
    broker.log.wait_for_discards("reader", "denied", 1);
    reader.expect_stalled();
}

#[test]
fn a_client_under_a_mount_point_replays_only_its_own_topics() {
    let broker = Broker::with(&format!("[[listener]]\nmount_point = 'meters/3/'\n{METERS}"));
    ["meters/2/power", "meters/3/power"]
        .iter()
        .for_each(|topic| _ = broker.command(&["publish", topic, topic, "--qos", "1"]));
    let mut client = broker.subscriber(V5, "c", "$replay/meters/earliest/#", 1);
    client.expect("power", "meters/3/power", 1);
    assert_eq!(client.unsubscribe(&["$replay/meters/earliest/#"]), [0]);
}

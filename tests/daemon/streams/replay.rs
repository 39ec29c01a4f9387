//! Subscriptions to `$replay/`.

use std::thread;

use super::*;

#[test]
fn the_past_runs_into_live_traffic_with_no_gap_and_no_repeat() {
    each_version_with(METERS, |broker, version| {
        let mut publisher = broker.client(V5, "publisher");
        publisher.publish_all(readings(0..5000, 0));
        publisher.publish(Publish::new("other", "not kept", 1));
        thread::scope(|scope| {
            scope.spawn(|| publisher.publish_all(readings(5000..15_000, 1)));
            let mut all = broker.subscriber(version, "all", "$replay/meters/earliest/#", 1);
            let mut one = broker.subscriber(version, "one", "$replay/meters/1h/meters/7/+", 0);
            all.expect_all(readings(0..5000, 0).chain(readings(5000..15_000, 1)));
            one.expect_all(readings((7..15_000).step_by(10), 0));
            [all, one].iter_mut().for_each(Client::expect_no_more);
        });
    });
}

#[test]
fn a_message_comes_with_its_own_properties_its_offset_and_a_time_that_finds_it_again() {
    let broker = Broker::with(METERS);
    let mut publisher = broker.client(V5, "publisher");
    publisher.publish(Publish::new("meters/old", "", qos_kept_at_once()));
    let mut now = broker.subscriber(V5, "now", "$replay/meters/now/#", 2 | RETAIN_AS_PUBLISHED);
    let own = [ContentType("text/csv".into()), UserProperty("a".into(), "b".into())];
    publisher.publish(Publish { properties: own.to_vec(), ..Publish::new("meters/new", "1", 2).retained() });
    let got = now.expect("meters/new", "1", 2);
    assert_eq!((&got.properties[..2], got.retain, user_property(&got, "darter-offset")), (&own[..], true, Some("1")));

    let line = &broker.json_lines(&["replay", "meters", "--since", "@1"])[0];
    let received = user_property(&got, "darter-received").unwrap();
    assert_eq!(
        (&line["received"], &line["client"], &line["properties"]["content_type"]),
        (&received.into(), &"publisher".into(), &"text/csv".into())
    );
    for from in [received, "@1"] {
        let again =
            broker.subscriber(V5, "again", &format!("$replay/meters/{from}/+/new"), 0).expect("meters/new", "1", 0);
        assert!(!again.retain);
    }
}

#[test]
fn mosquitto_sub_replays_on_3_1_1() {
    let broker = Broker::with(METERS);
    broker.client(V5, "publisher").publish_all(readings(0..30, 1));
    let mut tool = Tool::run(&broker, "mosquitto_sub", V311, "-q 1 -v -C 3 -t $replay/meters/1h/meters/4/#");
    assert_eq!([(); 3].map(|()| tool.line()), [4, 14, 24].map(|number| format!("meters/4/power {number}")));
    tool.finish();
}

#[test]
fn a_persistent_session_carries_on_after_a_crash_and_its_subscribe_does_not_rewind_it() {
    each([1, 2], |qos| {
        let (mut broker, filter) = (Broker::with(METERS), "$replay/meters/earliest/#");
        broker.client(V5, "publisher").publish_all(readings(0..100, qos));
        let connect = Connect::persistent(V5, "reader").with(ReceiveMaximum(3));
        let mut reader = broker.connect(&connect);
        reader.subscribe(filter, qos);
        reader.expect_all(readings(0..40, qos));
        let unacknowledged = [(); 3].map(|()| reader.next_publish());
        // Its SUBACK waits for the disk.
        reader.subscribe(filter, qos);
        broker.crash();

        let mut reader = broker.resume(&connect);
        reader.subscribe(filter, qos);
        for before in unacknowledged {
            assert_eq!(reader.receive(), before.dup());
        }
        reader.expect_all(readings(43..100, qos));
        reader.disconnect();
        broker.client(V5, "publisher").publish_all(readings(100..110, qos));
        let mut reader = broker.resume(&connect);
        reader.expect_all(readings(100..110, qos));
        reader.unsubscribe(&[filter]);
        reader.subscribe(filter, qos);
        reader.expect_all(readings(0..1, qos));
    });
}

#[test]
fn a_reader_that_takes_nothing_holds_up_neither_publishers_nor_memory() {
    let broker = Broker::with(&format!("limits.memory = '8MiB'\n{METERS}"));
    let mut frozen = broker.subscriber(V5, "frozen", "$replay/meters/now/#", 0);
    let large = || (0..3000).map(|number| Publish::new("meters/1", format!("{number:08}").repeat(1000), 0));
    broker.client(V5, "publisher").publish_all(large());
    let status = broker.json(&["status"]);
    assert!(status["memory"]["used_bytes"].as_u64() < Some(1 << 20), "{status:#}");
    frozen.expect_all(large());
}

#[test]
fn a_bad_replay_is_refused_with_its_reason() {
    let broker = Broker::with(METERS);
    let mut client = broker.client(V5, "c");
    for (filter, code, cause) in [
        ("$replay/metres/1h/#", 0x8F, "there is no stream named metres"),
        ("$replay/meters/yesterday/#", 0x8F, "yesterday is not earliest, now, an age"),
        ("$replay/meters/@1/#", 0x8F, "beyond the stream's end, which is @0"),
        ("$replay/meters/2999-01-01T00:00:00Z/#", 0x8F, "in the future"),
        ("$replay/meters/#", 0x8F, "must read $replay/STREAM/FROM/FILTER"),
        ("$share/g/$replay/meters/1h/#", 0x9E, "cannot be a Shared Subscription"),
    ] {
        assert_eq!(client.subscribe_with(&[(filter, 1)], &[]), [code], "{filter}");
        broker.log.wait_for_cause("subscription refused", cause);
    }
    assert_eq!(broker.client(V311, "old").subscribe_with(&[("$replay/metres/1h/#", 1)], &[]), [0x80]);
}

#[test]
fn without_a_stream_it_is_a_topic_like_any_other() {
    let broker = Broker::start();
    let mut client = broker.subscriber(V5, "c", "$replay/#", 1);
    client.publish(Publish::new("$replay/meters/1h/x", "plain", 1));
    client.expect("$replay/meters/1h/x", "plain", 1);
}

#[test]
fn wills_are_kept_and_duplicates_expired_and_own_messages_are_not_sent() {
    let mut broker = Broker::with(&format!("{METERS}[[dedup]]\nfilter = '#'\nuser_property = 'id'"));
    let mut client = broker.connect(&Connect::new(V5, "meter").will(Publish::new("meters/state", "gone", 1)));
    let request = Publish::new("meters/1", "once", 1).with(UserProperty("id".into(), "7".into()));
    client.publish_all([request.clone(), request, Publish::new("meters/2", "stale", 1).with(MessageExpiry(0))]);
    broker.crash();
    assert_eq!(column(&broker.json_lines(&["replay", "meters"]), "payload"), ["once", "stale", "gone"]);
    let mut reader = broker.subscriber(V5, "reader", "$replay/meters/earliest/#", 1);
    assert_eq!([reader.receive().text(), reader.receive().text()], ["once", "gone"]);
    broker.subscriber(V5, "meter", "$replay/meters/earliest/#", 1 | NO_LOCAL).expect_no_more();
}

//! Deduplication by request id.

use std::thread;

use crate::support::*;

#[test]
fn a_repeat_on_the_same_topic_is_acknowledged_counted_and_not_delivered() {
    let broker = Broker::with(RULES);
    let (mut publisher, mut subscriber) = (broker.client(V5, "app"), broker.subscriber(V5, "lock", "#", 2));
    let passing = [
        command("doors/1", "a", 1).retained(),
        command("doors/2", "a", 1),
        command("doors/1", "b", 1),
        command("elsewhere", "a", 1),
        command("elsewhere", "a", 1),
        command("doors/1", "", 1),
        command("doors/1", "", 1),
        Publish::new("doors/1", "no id", 1),
        Publish::new("doors/1", "no id", 1),
    ];
    publisher.publish_all(passing.clone());
    subscriber.expect_all(passing);
    for qos in 0..=2 {
        assert_eq!(
            publisher.try_publish(Publish { payload: "again".into(), ..command("doors/1", "a", qos).retained() }),
            0
        );
    }
    subscriber.expect_no_more();
    assert_eq!(broker.json(&["retained"])[0]["payload"], "a");
    broker.log.wait_for_discards("app", "duplicate", 3);
    assert_holds(&broker.command(&["why", "client", "app"]), &["a on doors/1", "to no effect, 3 messages"]);
    assert_holds(&broker.command(&["why", "topic", "doors/1"]), &["the user property request_id repeats within 10m"]);
}

#[test]
fn the_id_can_be_in_a_json_payload_and_anything_else_passes() {
    each_version_with(RULES, |broker, version| {
        let deep = format!(r#"{{"id": 1, "x": {}"#, "[".repeat(1_000_000));
        let payloads = [r#"{"id": 1}"#, r#"{"id": 2}"#, "open", "open", &deep, &deep];
        let (mut publisher, mut subscriber) =
            (broker.client(version, "app"), broker.subscriber(version, "lock", "#", 1));
        publisher.publish_all(
            payloads.iter().chain(&[r#"{ "retry": true, "id": 1 }"#]).map(|payload| Publish::new("json", payload, 1)),
        );
        subscriber.expect_all(payloads.map(|payload| Publish::new("json", payload, 1)));
        subscriber.expect_no_more();
    });
}

#[test]
fn ids_outlive_a_kill_with_or_without_a_stored_message() {
    let (mut broker, connect) = (Broker::with(RULES), Connect::persistent(V5, "lock"));
    let mut lock = broker.connect(&connect);
    lock.subscribe("doors/1", 1);
    lock.disconnect();
    for _ in 0..3 {
        broker.client(V5, "app").publish_all([command("doors/1", "a", 1), command("doors/2", "a", 1)]);
        broker.stop(Signal::KILL);
        broker.run();
    }
    let mut lock = broker.resume(&connect);
    lock.expect("doors/1", "a", 1);
    lock.subscribe("doors/2", 1);
    broker.client(V5, "app").publish(command("doors/2", "a", 1));
    lock.expect_no_more();
}

#[test]
fn producers_that_race_get_each_request_through_once() {
    let broker = Broker::with(RULES);
    let mut subscriber = broker.subscriber(V5, "lock", "#", 1);
    let commands = || (0..2000).map(|number| command("doors/1", &number.to_string(), 1));
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| broker.client(V5, "").publish_all(commands())))));
    let mut numbers = Vec::from_iter(commands().map(|_| subscriber.receive().text().parse::<usize>().unwrap()));
    // Producers on different nodes have no order between them.
    is_spread().then(|| numbers.sort_unstable());
    assert_eq!(numbers, Vec::from_iter(0..2000));
    subscriber.expect_no_more();
}

#[test]
fn an_id_is_free_after_its_window_past_the_limit_and_if_its_message_was_refused() {
    let limits = "[limits]\nmax_request_ids = 1\nmax_retained = 1\n";
    let broker = Broker::with(&format!(
        "{limits}{RULES}[[dedup]]\nfilter = 'brief'\nuser_property = 'request_id'\nwindow = '1s'"
    ));
    let (mut publisher, mut subscriber) = (broker.client(V5, "app"), broker.subscriber(V5, "lock", "#", 1));
    publisher.publish(command("brief", "a", 1).retained());
    broker.json_when(&["status"], |status| status["request_ids"] == 0);
    assert_eq!(publisher.try_publish(command("doors/1", "a", 1).retained()), 0x97);
    let passing = [("brief", "a"), ("doors/1", "a"), ("doors/2", "a"), ("doors/3", "a"), ("doors/1", "a")]
        .map(|(topic, id)| command(topic, id, 1));
    publisher.publish_all(passing.clone());
    subscriber.expect("brief", "a", 1);
    subscriber.expect_all(passing);
    broker.log.wait(|line| line.field("message").contains("limits.max_request_ids"));
}

fn command(topic: &str, id: &str, qos: u8) -> Publish {
    Publish::new(topic, id, qos)
        .with(UserProperty("other".into(), "x".into()))
        .with(UserProperty("request_id".into(), id.into()))
}

const RULES: &str =
    "[[dedup]]\nfilter = 'doors/+'\nuser_property = 'request_id'\n[[dedup]]\nfilter = 'json'\njson_pointer = '/id'\n";

//! Schemas and rules. `tests/spread` runs these on a cluster too.

use serde_json::json;

use crate::access::{guarded_with, user};
use crate::support::*;

const SCHEMA: &str = "[[schema]]\nname = 'power'\nfilter = 'meters/+/power'\nfile = 'power.json'\n";
const POWER: &str = r#"{"required": ["watts"], "properties": {"watts": {"type": "number", "minimum": 0}}}"#;
const OVERLOAD: &str = r#"
[[rule]]
name = "overload"
filter = "meters/{meter}/power"
when = "payload.watts > 5000"
topic = "alarms/{meter}"
payload = '{"meter": meter, "kw": payload.watts / 1000}'
"#;

fn with_schema(config: &str) -> Broker {
    let mut broker = Broker::prepare(config);
    broker.write("power.json", POWER);
    broker.run();
    broker
}

fn power(payload: &str, qos: u8) -> Publish {
    Publish::new("meters/7/power", payload, qos)
}

fn rule(name: &str, filter: &str, topic: &str, more: &str) -> String {
    format!("[[rule]]\nname = '{name}'\nfilter = '{filter}'\ntopic = '{topic}'\n{more}\n")
}

#[test]
fn an_invalid_payload_reaches_nobody_and_its_publisher_is_told_where_and_why() {
    let broker = with_schema(&format!("{SCHEMA}{OVERLOAD}"));
    let mut subscribers = ["#", "$share/g/#"].map(|filter| broker.subscriber(V5, filter, filter, 2));
    for version in VERSIONS {
        let mut publisher = broker.client(version, "device");
        for (qos, payload) in [(0, "{"), (1, r#"{"watts": "9000"}"#), (2, r#"{"watts": -1}"#)] {
            publisher.send(&power(payload, qos).id(qos.into()).retained());
        }
        assert_eq!([publisher.expect_ack(PubAck, 1), publisher.expect_ack(PubRec, 2)], [version.pick(0, 0x99); 2]);
        publisher.publish(power(r#"{"watts": 1}"#, 1).id(3));
        subscribers.iter_mut().for_each(|subscriber| _ = subscriber.expect("meters/7/power", r#"{"watts": 1}"#, 1));
    }
    broker.subscriber(V5, "late", "#", 1).expect_no_more();
    broker.log.wait_for_discards("device", "invalid", 9);
    assert_holds(&broker.command(&["why", "client", "device"]), &["at /watts, must be at least 0 (schema power)"]);

    let arguments = "-q 1 -d -t meters/7/power -m {}";
    let mut tool = Tool::run(&broker, "mosquitto_pub", V5, arguments);
    assert!(std::iter::repeat_with(|| tool.line()).take(5).any(|line| line.contains("RC:153")));
    assert_holds(&broker.complaint(&["publish", "meters/7/power", "{}"], 1), &["missing properties 'watts'"]);
}

#[test]
fn the_reason_string_has_the_place_and_the_cause() {
    use std::io::{Read, Write};
    let broker = with_schema(SCHEMA);
    let mut socket = std::net::TcpStream::connect(broker.address()).unwrap();
    let packets = [Connect::new(V5, "c").encode(), power(r#"{"watts": null}"#, 1).id(1).encode(V5)];
    socket.write_all(&packets.concat()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let (mut answers, mut byte) = (Vec::new(), [0]);
    while !answers.ends_with(b"at /watts, want number, but got null (schema power)") {
        socket.read_exact(&mut byte).unwrap();
        answers.extend(byte);
    }
}

#[test]
fn an_invalid_message_is_a_dead_letter_until_the_schema_lets_it_pass_on_a_single_node() {
    let mut broker = with_schema(&format!("[dead_letters]\n[[stream]]\nname = 'all'\nfilter = '#'\n{SCHEMA}"));
    let mut publisher = broker.connect(&Connect::new(V311, "device").will(power("last words", 1)));
    publisher.publish(power("{}", 0));
    publisher.publish(power("[]", 1).retained());
    publisher.publish(power("", 1).retained());
    broker.crash();
    let letters = broker.json_lines(&["dead-letters", "--reason", "invalid"]);
    assert_eq!(Vec::from_iter(letters.iter().map(|letter| &letter["payload"])), ["{}", "last words"]);
    assert_eq!(letters[0]["detail"], "at the top level, missing properties 'watts' (schema power)");
    assert_eq!(broker.json_lines(&["replay", "all"]).len(), 2);

    assert_eq!(broker.try_command(&["dead-letters", "--requeue"]).status.code(), Some(1));
    broker.write("power.json", "true");
    broker.reload();
    let mut subscriber = broker.subscriber(V5, "subscriber", "#", 1);
    broker.try_command(&["dead-letters", "--requeue"]);
    subscriber.expect("meters/7/power", "{}", 0);
    assert_eq!(broker.json_lines(&["dead-letters"]).len(), 1, "the Will is not JSON");
}

#[test]
fn a_schema_that_only_reports_lets_the_message_pass() {
    let broker = with_schema(&format!("{SCHEMA}mode = 'report'"));
    let mut subscriber = broker.subscriber(V5, "subscriber", "#", 1);
    broker.client(V5, "device").publish_all([power("{}", 1), power(r#"{"watts": 1}"#, 1)]);
    subscriber.expect("meters/7/power", "{}", 1);
    let schema = &broker.json(&["rules"])[0];
    assert_eq!([&schema["matched"], &schema["failed"]], [2, 1]);
    assert_holds(&broker.command(&["why", "client", "device"]), &["failed the schema power, which only reports"]);
}

#[test]
fn a_rule_publishes_behind_its_cause_and_a_failure_stops_nothing() {
    let broker = Broker::with(OVERLOAD);
    let (mut subscriber, mut publisher) = (broker.subscriber(V5, "subscriber", "#", 2), broker.client(V5, "device"));
    let traced = UserProperty("trace".into(), "1".into());
    for (qos, watts, kw) in [(0, "6000", "6"), (1, "5000.5", "5.0005"), (2, "6500", "6.5")] {
        let payload = format!(r#"{{"watts": {watts}}}"#);
        publisher.publish(power(&payload, qos).with(ContentType("a/b".into())).with(traced.clone()));
        subscriber.expect("meters/7/power", payload, qos);
        let alarm = subscriber.expect("alarms/7", format!(r#"{{"kw":{kw},"meter":"7"}}"#), qos);
        assert_eq!(alarm.properties, std::slice::from_ref(&traced));
    }
    for payload in [r#"{"watts": 5000}"#, "not JSON", "{}"] {
        publisher.publish(power(payload, 1));
        subscriber.expect("meters/7/power", payload, 1);
    }
    subscriber.expect_no_more();
    let rule = &broker.json(&["rules"])[0];
    assert_eq!([&rule["matched"], &rule["published"], &rule["failed"]], [6, 3, 2]);
    let causes =
        ["the rule overload failed on meters/7/power: in when, there is no field watts", "payload is not JSON"];
    assert_holds(&broker.command(&["why", "client", "device"]), &causes);
}

#[test]
fn a_loop_is_cut_and_so_is_a_long_chain() {
    let chain =
        String::from_iter((0..12).map(|n| rule(&format!("r{n}"), &format!("c/{n}"), &format!("c/{}", n + 1), "")));
    let broker = Broker::with(&[rule("there", "a", "b", ""), rule("back", "b", "a", ""), chain].concat());
    let (mut subscriber, mut publisher) = (broker.subscriber(V5, "subscriber", "#", 1), broker.client(V5, "device"));
    publisher.publish_all([Publish::new("a", "x", 1), Publish::new("c/0", "x", 1)]);
    let topics = ["a", "b", "a"].map(String::from).into_iter().chain((0..=8).map(|n| format!("c/{n}")));
    subscriber.expect_all(topics.map(|topic| Publish::new(&topic, "x", 1)));
    subscriber.expect_no_more();
    assert_holds(&broker.command(&["rules"]), &["follows from its own output", "at most 8 rules"]);
}

#[test]
fn a_value_from_a_client_cannot_choose_more_than_a_level() {
    let broker = Broker::with(&rule("route", "in", "{payload.to}/broker", ""));
    let mut subscriber = broker.subscriber(V5, "subscriber", "+/broker/#", 1);
    for to in ["$SYS", "a/broker", "#", "$delayed", "plain"] {
        broker.command(&["publish", "in", &json!({ "to": to }).to_string(), "--qos", "1"]);
    }
    subscriber.expect("plain/broker", r#"{"to":"plain"}"#, 1);
    assert_eq!(broker.json(&["rules"])[0]["failed"], 4);
}

#[test]
fn an_output_is_held_to_schemas_and_readers_to_their_rights_but_not_to_those_of_its_cause() {
    let rules = rule("copy", "in/{id}", "out/{user}", "") + "[[schema]]\nfilter = 'out/#'";
    let broker = guarded_with("user 42\ntopic write in/#\nuser 43\ntopic read out/42", &rules);
    let (mut reader, mut publisher) = (user(&broker, V5, "43"), user(&broker, V5, "42"));
    reader.subscribe("out/+", 1);
    assert_eq!(publisher.try_publish(Publish::new("out/42", "1", 1)), 0x87);
    assert_eq!(["not JSON", "2"].map(|payload| publisher.try_publish(Publish::new("in/1", payload, 1))), [0, 0]);
    reader.expect("out/42", "2", 1);
    broker.log.wait_for_discards("$rule/copy", "invalid", 1);
}

#[test]
fn a_duplicate_leads_to_no_output_on_a_single_node() {
    let broker =
        Broker::with(&format!("[[dedup]]\nfilter = 'in'\njson_pointer = '/id'\n{}", rule("r", "in", "out", "")));
    let mut subscriber = broker.subscriber(V5, "subscriber", "out", 1);
    let messages =
        |topic, ids: &[u8]| Vec::from_iter(ids.iter().map(|id| Publish::new(topic, format!("{{\"id\":{id}}}"), 1)));
    broker.client(V5, "device").publish_all(messages("in", &[1, 1, 2]));
    subscriber.expect_all(messages("out", &[1, 2]));
}

#[test]
fn a_cause_is_refused_if_its_output_has_no_room_on_a_single_node() {
    let broker = Broker::with(&format!(
        "storage = {{ session_quota = 1000, overflow = 'refuse' }}\n{}",
        rule("r", "in", "out", "")
    ));
    let mut sleeper = broker.connect(&Connect::persistent(V5, "sleeper"));
    sleeper.subscribe("out", 1);
    sleeper.disconnect();
    let (mut subscriber, mut publisher) = (broker.subscriber(V5, "subscriber", "in", 1), broker.client(V5, "device"));
    let accepted = Publish::numbered("in", 100, 1).take_while(|it| publisher.try_publish(it.clone()) == 0).count();
    assert!((1..100).contains(&accepted));
    assert_eq!((subscriber.drain().len(), broker.json_lines(&["queue", "sleeper"]).len()), (accepted, accepted));
}

#[test]
fn rules_see_connects_and_disconnects_in_their_order() {
    let more = "when = 'client.startsWith(\"dev\")'\npayload = 'event'\nqos = 1\nretain = true";
    let broker = Broker::with(&rule("presence", "$SYS/broker/events/{event}", "status/{client}", more));
    let mut subscriber = broker.subscriber(V5, "subscriber", "status/#", 1);
    let device = broker.client(V5, "device");
    subscriber.expect("status/device", "connected", 1);
    device.hang_up();
    subscriber.expect("status/device", "disconnected", 1);
    broker.subscriber(V5, "late", "status/#", 1).expect("status/device", "disconnected", 1);
}

#[test]
fn a_takeover_leaves_the_client_connected_on_a_single_node() {
    let more = "when = 'client == \"device\"'\npayload = 'event'";
    let broker =
        Broker::with(&format!("workers = 2\n{}", rule("presence", "$SYS/broker/events/{event}", "status", more)));
    let mut subscriber = broker.subscriber(V5, "subscriber", "status", 0);
    let _connections = Vec::from_iter((0..50).map(|_| broker.client(V5, "device")));
    let events = ["connected", "disconnected"].into_iter().cycle().take(99);
    subscriber.expect_all(events.map(|event| Publish::new("status", event, 0)));
}

#[test]
fn a_reload_changes_them_and_the_counts_go_on_on_a_single_node() {
    let mut broker = with_schema(&format!("{ADMIN}{OVERLOAD}"));
    let (mut subscriber, mut publisher) = (broker.subscriber(V5, "s", "alarms/#", 1), broker.client(V5, "device"));
    publisher.publish(power(r#"{"watts": 6000}"#, 1));
    subscriber.receive();
    broker.configure(&format!("{ADMIN}[[schema]]\nfilter = 'a\"\\b'\n{SCHEMA}{}", OVERLOAD.replace("5000", "10")));
    broker.reload();
    assert_eq!(["{}", r#"{"watts": 20}"#].map(|payload| publisher.try_publish(power(payload, 1))), [0x99, 0]);
    subscriber.expect("alarms/7", r#"{"kw":0.02,"meter":"7"}"#, 1);
    let metrics = [r#"rule_published_total{rule="overload"} 2"#, r#"schema_failed_total{schema="a\"\\b"} 0"#];
    assert_holds(&broker.http("metrics", &[]).1, &metrics);
    let report = broker.json(&["why", "topic", "meters/1/power"]);
    assert_eq!([&report["schemas"], &report["rules"]], [&json!(["power"]), &json!(["overload"])]);

    broker.configure(ADMIN);
    broker.reload();
    assert_eq!(publisher.try_publish(power("{}", 1)), 0x10);
}

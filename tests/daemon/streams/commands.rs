//! `darter replay`, `darter streams` and `darter publish`, and their routes.

use std::process::Command;

use super::*;

#[test]
fn replay_selects_by_topic_and_by_any_form_of_time() {
    let broker = Broker::with(&format!("{ADMIN}{METERS}"));
    broker.client(V5, "publisher").publish_all(readings(0..30, qos_kept_at_once()));
    let payloads = |options: &[&str]| column(&broker.json_lines(&[&["replay", "meters"], options].concat()), "payload");
    assert_eq!(payloads(&["--since", "1h", "--until", "now"]), numbers(0..30));
    assert_eq!(payloads(&["--topic", "+/3/#", "--since", "@4", "--until", "@23"]), numbers([13]));
    assert_eq!(payloads(&["--until", "2020-01-01"]), numbers([]));
    assert_eq!(
        broker.http("api/v1/streams/meters/messages?since=@29", &[]).1,
        broker.command(&["replay", "meters", "--since", "@29", "--json"])
    );

    // Nine hours east of Greenwich, the clock showed this nine hours before.
    let first = broker.json(&["streams"])[0]["oldest"].as_str().unwrap().replace('T', " ");
    for (zone, option, count) in [("JST-9", "--until", 0), ("JST-9", "--since", 30), ("EST5", "--since", 0)] {
        let mut command = Command::new(darter());
        command.args(["-c", "darter.toml", "replay", "meters", "--json", option, &first[..16]]).env("TZ", zone);
        let output = command.current_dir(broker.folder()).output().unwrap();
        assert!(
            output.status.success() && output.stdout.split(|&byte| byte == b'\n').count() == count + 1,
            "{zone} {option} {output:?}"
        );
    }
    assert_holds(&broker.complaint(&["replay", "meters", "--since", "soon"], 2), &["give an age such as 1h"]);
    assert_holds(&broker.complaint(&["replay", "meters", "--since", "1h", "--until", "2h"], 2), &["is after --until"]);
    // One of these two spans crosses midnight, and each lies in the past.
    for [since, until] in [["23:59:59.999", "00:00"], ["00:00", "23:59:59.999"]] {
        broker.command(&["replay", "meters", "--since", since, "--until", until]);
    }
    assert_holds(&broker.complaint(&["events", "--kind", "disconnect"], 2), &["must be one of connected, "]);
    let mut reader = broker.client(V5, "reader");
    reader.subscribe("$replay/meters/1h/7/#", 0);
    assert_holds(&broker.command(&["why", "client", "reader"]), &["7/# matches none of the topics", "meters/#"]);
    assert_holds(&broker.complaint(&["replay", "meters", "--topic", "a/#/b"], 2), &["# must come last"]);
    assert_holds(&broker.http("metrics", &[]).1, &["darter_stream_messages{stream=\"meters\"} 30"]);
    assert_holds(&broker.command(&["why", "topic", "meters/1"]), &["kept in these streams: meters"]);
}

#[test]
fn replay_follows_what_darter_publish_sends() {
    let broker = Broker::with(METERS);
    assert_eq!(broker.command(&["publish", "meters/1", "-5"]), "published\n");
    let mut follower = broker.watch("replay meters --follow");
    assert_holds(&follower.line(), &["@0 ", " meters/1 qos=0 from=$admin -5"]);
    assert_eq!(broker.command(&["publish", "meters/2", "on", "--qos", "2", "--retain"]), "published and retained\n");
    assert_holds(&follower.line(), &["@1 ", " meters/2 qos=2 retain from=$admin on"]);
    assert_holds(&broker.command(&["publish", "nowhere", ""]), &["nobody subscribes"]);
    assert_holds(&broker.complaint(&["publish", "a/#", ""], 2), &["wildcard"]);
}

#[test]
fn a_payload_stays_text_in_a_spreadsheet_and_on_a_terminal() {
    let broker = Broker::with(METERS);
    let payloads: [&[u8]; 7] = [b"=1+1", b"a;=2,\"b\"\nc", b"\xff\x00", b"\x1b[2J", b" @x", b"-5.2", b"-1+1"];
    broker.client(V5, "+client").publish_all(payloads.map(|payload| Publish::new("meters/1", payload, 1)));
    let text = broker.command(&["replay", "meters", "--csv"]);
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    assert_eq!(
        reader.headers().unwrap(),
        vec!["offset", "received", "topic", "qos", "client", "payload", "payload_base64", "properties", "missed"]
    );
    let rows =
        Vec::from_iter(reader.records().map(|row| [4, 5, 6].map(|column| row.as_ref().unwrap()[column].to_owned())));
    let expected = [
        ("'=1+1", ""),
        ("a;=2,\"b\"\nc", ""),
        ("", "/wA="),
        ("", "G1sySg=="),
        ("' @x", ""),
        ("-5.2", ""),
        ("'-1+1", ""),
    ];
    assert_eq!(rows, expected.map(|(text, base64)| ["'+client", text, base64]));

    let lines = broker.json_lines(&["replay", "meters"]);
    assert_eq!(
        (&lines[0]["payload"], lines[2].get("payload"), &lines[2]["payload_base64"]),
        (&"=1+1".into(), None, &"/wA=".into())
    );
    let text = broker.command(&["replay", "meters"]);
    assert!(text.lines().count() == 7 && !text.contains('\x1b'), "{text}");
}

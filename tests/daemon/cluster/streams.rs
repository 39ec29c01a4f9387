//! Streams that are made by hand.

use serde_json::{Value, json};

use super::*;

/// Creates one stream of a cluster, with the server's defaults where the cluster needs nothing else, and with `settings`.
pub fn create(engine: &Engine, cluster: &str, role: &str, settings: &Value) {
    let (name, subjects) = (format!("{cluster}-{}", role.replace('.', "-")), format!("{cluster}.{role}.>"));
    let mut config = json!({ "name": name, "subjects": [subjects] });
    if role == "log" {
        config["republish"] = json!({ "src": subjects, "dest": format!("{cluster}.news.>") });
    } else if role != "data" {
        config["republish"] =
            json!({ "src": format!("{cluster}.{role}.inbox.>"), "dest": format!("{cluster}.inbox.>") });
    }
    config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    // A stream can only be sealed once it exists.
    let is_sealed = config.as_object_mut().unwrap().remove("sealed").is_some();
    let answer = engine.ask_with(&format!("STREAM.CREATE.{name}"), &config.to_string());
    assert!(answer["config"].is_object(), "{config}: {answer}");
    if is_sealed {
        config["sealed"] = true.into();
        engine.ask_with(&format!("STREAM.UPDATE.{name}"), &config.to_string());
    }
}

#[test]
fn an_unsafe_stream_is_refused_with_the_setting_and_its_fix() {
    let engine = Engine::single("", "");
    let cases = [
        ("data", json!({ "max_bytes": 1 << 20 }), "set discard to new"),
        ("log", json!({ "max_msgs": 1000 }), "set discard to new"),
        ("data", json!({ "max_age": 3_600_000_000_000_u64 }), "set max_age to 0"),
        ("data", json!({ "discard": "new", "max_msgs_per_subject": 9 }), "set max_msgs_per_subject to -1"),
        ("data", json!({ "max_msg_size": 65_536 }), "set max_msg_size to -1"),
        ("data", json!({ "retention": "interest" }), "set retention to limits"),
        ("log", json!({ "storage": "memory" }), "set storage to file"),
        ("log", json!({ "deny_purge": true }), "leave deny_purge off"),
        ("shard.0", json!({ "republish": null }), "set republish from darter.shard.0.inbox.> to darter.inbox.>"),
        ("data", json!({ "sealed": true }), "leave sealed off"),
        ("data", json!({ "no_ack": true }), "turn no_ack off"),
        ("log", json!({ "first_seq": 100 }), "leave first_seq out"),
        ("log", json!({ "republish": null }), "set republish from darter.log.> to darter.news.>"),
        ("log", json!({ "republish": { "dest": "darter.news.>", "headers_only": true } }), "without headers_only"),
        ("data", json!({ "republish": { "src": "darter.data.>", "dest": "darter.news.>" } }), "leave republish out"),
        ("data", json!({ "subjects": ["darter.data.*"] }), "set subjects to darter.data.> alone"),
        ("data", json!({ "subject_transform": { "src": ">", "dest": "x.>" } }), "leave subject_transform out"),
        ("data", json!({ "subjects": [], "mirror": { "name": "other" } }), "leave mirror out"),
        ("data", json!({ "sources": [{ "name": "other" }] }), "leave sources out"),
    ];
    // When its last stream is deleted, the server removes an account's folder behind the back of the next creation.
    create(&engine, "spare", "data", &json!({}));
    let node = node_on(&engine, "n0", "");
    for (role, settings, fix) in cases {
        create(&engine, "darter", role, &settings);
        assert_holds(
            &node.complaint(&[], 1),
            &[&format!("the stream darter-{} is not safe", role.replace('.', "-")), fix],
        );
        engine.streams("darter").iter().for_each(|stream| _ = engine.ask(&format!("STREAM.DELETE.{stream}")));
    }
}

#[test]
fn safe_streams_are_used_as_they_are() {
    let of_first_release = json!({ "storage": "file", "retention": "limits", "discard": "new", "allow_direct": true });
    let limited = json!({ "discard": "new", "max_bytes": 64 << 20, "max_msgs": 100_000, "max_msg_size": 512 << 10 });
    each([of_first_release, json!({}), limited], |settings| {
        let engine = Engine::single("", "");
        for role in ["log", "data", "shard.0", "shard.4", "shard.5"] {
            create(&engine, "darter", role, &settings);
        }
        let [first, second] = ["n0", "n1"].map(|name| started(node_on(&engine, name, "")));
        let (mut subscriber, mut publisher) = (second.subscriber(V5, "subscriber", "t", 1), first.client(V5, "p"));
        assert!(publisher.connack.properties.contains(&MaximumPacketSize((1024 - 128) << 10)));
        publisher.publish(sized("t", 600));
        subscriber.expect_all([sized("t", 600)]);
    });
}

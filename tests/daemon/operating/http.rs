use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn the_token_is_private_lasts_and_can_be_replaced_at_once() {
    let mut broker = Broker::with(ADMIN);
    let token = broker.token();
    assert_eq!(fs::metadata(broker.folder().join("data/admin.token")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(broker.log.lines().iter().all(|line| !line.text.contains(&token)));
    broker.stop(Signal::TERM);
    broker.run();
    assert_eq!(broker.command(&["dashboard"]), format!("{}#token={token}\n", broker.dashboard()));

    broker.write("data/admin.token", "a-token-of-my-own-choosing\r\n");
    assert_eq!(broker.http_without_token("api/v1/status", &["--oauth2-bearer", &token]).0, 401);
    assert_eq!(broker.http("api/v1/status", &[]).0, 200);
    broker.write("data/admin.token", "\n");
    assert_eq!(broker.http_without_token("api/v1/status", &["-H", "Authorization: Bearer  "]).0, 401);
    assert_holds(&broker.complaint(&["check"], 2), &["at least 16"]);
}

#[test]
fn the_port_can_have_tls() {
    let mut broker = Broker::prepare(&format!("{ADMIN}[admin.tls]\ncert = 'pki/server.pem'\nkey = 'pki/server.key'"));
    broker.command(&["init", "pki"]);
    broker.run();
    assert!(broker.dashboard().starts_with("https://"));
    assert_eq!(broker.http("api/v1/status", &["--cacert", "pki/ca.pem"]).0, 200);
}

#[test]
fn a_message_published_over_http_is_kept_like_any_other() {
    let (mut broker, connect) = (Broker::with(ADMIN), Connect::persistent(V5, "lock"));
    let mut lock = broker.connect(&connect);
    lock.subscribe("doors/#", 2);
    lock.disconnect();
    let publish =
        |body: Value| broker.http("api/v1/publish", &["-H", "content-type: application/json", "-d", &body.to_string()]);
    let faults = [
        (json!({ "topic": "a/#" }), 400, "wildcard"),
        (json!({ "topic": "a", "qos": 3 }), 400, "qos"),
        (json!({ "topic": "a".repeat(65_536) }), 400, "65,535"),
        (json!({ "topic": "a", "user_properties": [["a", "\0"]] }), 400, "U+0000"),
        (json!({ "topic": "$SYS/broker/uptime" }), 403, "$SYS"),
        (json!({ "topic": "a", "paylaod": "" }), 422, "paylaod"),
    ];
    for (body, status, cause) in faults {
        let answer = publish(body);
        assert_eq!(answer.0, status, "{answer:?}");
        assert_holds(serde_json::from_str::<Value>(&answer.1).unwrap()["error"].as_str().unwrap(), &[cause]);
    }
    let body = json!({ "topic": "doors/1", "payload_base64": "AP8=", "qos": 1, "user_properties": [["id", "7"]] });
    assert_holds(&publish(body).1, &[r#"{"matched":true,"duplicate":false,"#, r#""offline":1"#]);
    broker.stop(Signal::KILL);
    broker.run();
    assert_eq!(
        broker.resume(&connect).expect("doors/1", [0, 255], 1).properties,
        [UserProperty("id".into(), "7".into())]
    );
}

#[test]
fn metrics_are_well_formed_hold_no_client_text_and_feed_the_alert_rules() {
    let sink = format!("[[sink]]\nname = 'out'\nstream = 'dead-letters'\nurl = 'http://127.0.0.1:{}'", free_port());
    let processing = "[[schema]]\nfilter = 'a'\n[[rule]]\nname = 'r'\nfilter = 'a'\ntopic = 'b'\n[delayed]";
    let broker = Broker::with(&format!("{ADMIN}open_metrics = true\n[dead_letters]\n{processing}\n{sink}"));
    let mut client = broker.connect(&Connect::persistent(V5, "zebra"));
    client.subscribe("zebra", 1);
    client.disconnect();
    broker.json_when(&["sessions", "zebra"], |session| session["online"] == false);
    broker.client(V5, "publisher").publish_all([1, 1, 0].map(|qos| Publish::new("zebra", "", qos)));
    let (_, page) = broker.http_without_token("metrics", &[]);
    assert_holds(&page, &["\ndarter_queued_messages 2\n", "\ndarter_messages_discarded_total{reason=\"offline\"} 1\n"]);
    assert!(!page.contains("zebra") && !page.contains("darter_store_sync_seconds_count 0"), "{page}");

    let rules = include_str!("../../../config/alerts.yml");
    let words = rules.split(|character: char| !character.is_alphanumeric() && character != '_');
    assert_holds(&page, &Vec::from_iter(words.filter(|word| word.starts_with("darter_"))));
    broker.write("page", page);
    broker.write("alerts.yml", rules);
    broker
        .write("lint", format!("'{0}' check metrics <page && '{0}' check rules alerts.yml", Server::path("promtool")));
    Tool::start(&broker, "sh", "lint").finish();
}

#[test]
fn the_admin_token_may_come_from_a_variable() {
    let mut broker = Broker::prepare(&format!("{ADMIN}token_env = 'TOKEN'"));
    broker.spawn(&["env", "TOKEN=sixteen-characters"]);
    broker.wait_until_ready();
    let status =
        |token: &str| broker.http_without_token("api/v1/status", &["-H", &format!("Authorization: Bearer {token}")]).0;
    assert_eq!(["sixteen-characters", "another-sixteen-ch"].map(status), [200, 401]);
}

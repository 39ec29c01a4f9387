//! Named tokens.

use std::io::{Read, Write};
use std::time::Instant;

use super::*;

#[test]
fn a_viewer_sees_no_payload_and_no_secret_on_any_route() {
    let broker = fleet("[dead_letters]\n[[stream]]\nname = 'm1'\nfilter = '#'");
    let (viewer, mut meter) =
        (add_token(&broker, "eyes", "viewer"), broker.connect(&login(Connect::persistent(V5, "m1"), "m1")));
    call(&broker, "GET", "topics", Value::Null);
    meter.subscribe("down/m1/#", 1);
    meter.disconnect();
    (0..2).for_each(|_| _ = run(&broker, "publish down/m1 zebra --qos 1 --retain"));
    run(&broker, "queue m1 --drop 1");
    let mut seen = String::new();
    for (path, operations) in call(&broker, "GET", "openapi.json", Value::Null).1["paths"].as_object().unwrap() {
        if operations["get"].is_object() {
            let path = path[1..].replace("{id}", "m1").replace("{name}", "m1");
            let path = path.replace("why/client", "why/client?id=m1").replace("why/topic", "why/topic?topic=down/m1");
            seen += &broker.http_without_token(&path, &["--oauth2-bearer", &viewer]).1;
        }
    }
    assert_holds(&seen, &["\"payload_bytes\":5", "\"has_password\":true"]);
    for secret in ["zebra", "emVicmE", "$scram", &viewer, &broker.token()] {
        assert!(!seen.contains(secret), "{secret} is in {seen}");
    }
    let operator = add_token(&broker, "hands", "operator");
    assert_eq!(
        call_as(&broker, &operator, "GET", "why/topic?topic=down/m1", Value::Null).1["retained"]["payload"],
        "zebra"
    );
}

#[test]
fn a_token_is_stored_hashed_outlasts_a_crash_and_ends() {
    let mut broker = Broker::with(ADMIN);
    let (lasting, brief) =
        (add_token(&broker, "lasting", "operator"), run(&broker, "tokens add brief --role admin --expires 1s"));
    assert_holds(&broker.complaint(&["tokens", "add", "brief", "--role", "admin"], 1), &["already"]);
    broker.crash();
    let stored = std::fs::read(broker.folder().join("data/directory/changes")).unwrap();
    assert!(memchr::memmem::find(&stored, &lasting.as_bytes()[7..]).is_none());
    broker.json_when(&["tokens", "list"], |tokens| tokens[0]["expired"] == true);
    assert_eq!(call_as(&broker, brief.trim(), "GET", "status", Value::Null).0, 401);
    broker.log.wait_for_cause("request refused", "the token brief has expired");

    let mut trace = TcpStream::connect(broker.dashboard().trim_start_matches("http://").trim_end_matches('/')).unwrap();
    trace.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(trace, "GET /api/v1/trace HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {lasting}\r\n\r\n").unwrap();
    let mut head = [0; 12];
    trace.read_exact(&mut head).unwrap();
    assert_eq!(&head, b"HTTP/1.1 200");
    run(&broker, "tokens delete lasting");
    trace.read_to_end(&mut Vec::new()).expect("the trace is cut off");
    assert_eq!(call_as(&broker, &lasting, "GET", "status", Value::Null).0, 401);
}

#[test]
fn wrong_tokens_are_logged_and_wait_longer_each_time() {
    let (broker, since) = (Broker::with(ADMIN), Instant::now());
    (0..4).for_each(|_| assert_eq!(call_as(&broker, "hunter2", "GET", "status", Value::Null).0, 401));
    assert_elapsed(since, 0.1 + 0.2 + 0.4 + 0.8);
    assert_holds(broker.log.wait_for_cause("request refused", "the token is wrong").field("address"), &["127.0.0.1:"]);
    assert!(broker.log.lines().iter().all(|line| !line.text.contains("hunter2")));
}

//! The audit trail.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use super::*;

/// The `who`, `action` and `outcome` of each entry.
fn summary(broker: &Broker) -> Vec<String> {
    let line = |entry: &Value| ["who", "action", "outcome"].map(|field| entry[field].as_str().unwrap()).join("; ");
    broker.json_lines(&["audit"]).iter().map(line).collect()
}

#[test]
fn changes_refusals_and_reloads_are_recorded_through_a_crash_and_without_secrets() {
    let mut broker = Broker::prepare(&format!("{DIRECTORY}acl_file = 'acl'"));
    broker.write("acl", "topic a");
    broker.run();
    let (operator, admin) = (add_token(&broker, "ann", "operator"), broker.token());
    call(&broker, "PUT", "users/m1", json!({ "password": password("m1") }));
    call(&broker, "PUT", "users/m2?pasword=hunter2", json!({ "pasword": "hunter2", "hunter2": 1 }));
    call(&broker, "PUT", "users/m2", json!({ "password": 31_415_926 }));
    let mut client = user(&broker, V5, "m1");
    call_as(&broker, &operator, "DELETE", "clients/m1", Value::Null);
    client.expect_disconnect(0x98);
    call_as(&broker, &operator, "POST", "publish", json!({ "topic": "doors/1", "payload": "hunter2" }));
    call_as(&broker, &operator, "DELETE", "users/m1", Value::Null);
    call_as(&broker, "hunter2", "DELETE", "users/m1", Value::Null);
    assert_holds(&run(&broker, "why client m1"), &["It was kicked", "by ann from 127.0.0.1:"]);
    broker.write("acl", "topic b");
    broker.reload();
    run(&broker, "reload --dry-run");
    broker.write("acl", "nonsense");
    broker.complaint(&["reload"], 2);
    broker.write("acl", "topic b");
    broker.crash();

    let (entries, text) = (summary(&broker), run(&broker, "audit"));
    let expected = [
        "POST tokens; done",
        "admin token; PUT users/m1; done",
        "admin token; PUT users/m2; failed",
        "admin token; PUT users/m2; failed",
        "ann; DELETE clients/m1; done",
        "ann; POST publish; done",
        "ann; DELETE users/m1; refused",
        "no valid token; DELETE users/m1; refused",
        "signal SIGHUP; reload; done",
        "POST reload; failed",
    ];
    assert!(
        entries.len() == expected.len() && entries.iter().zip(expected).all(|(line, end)| line.ends_with(end)),
        "{text}"
    );
    assert_holds(
        &text,
        &["from control socket", "role=\"operator\"", "password=\"(hidden)\"", "doors/1", "/acl\"]", "acl:1:"],
    );
    for secret in ["hunter2", "31415926", &password("m1"), &operator, &admin] {
        assert!(!text.contains(secret), "{secret} is in {text}");
    }
    assert_eq!(run(&broker, "audit --since now"), "");
}

#[test]
fn a_flood_of_refusals_flushes_only_its_own_kind() {
    let broker = Broker::with("[history]\nmax_size = '16KiB'");
    run(&broker, "bans add --user real");
    let filter = "x".repeat(4000);
    for _ in 0..400 {
        let mut socket = UnixStream::connect(broker.folder().join("data/control.sock")).unwrap();
        write!(socket, "DELETE /api/v1/clients/x?filter={filter} HTTP/1.0\r\n\r\n").unwrap();
        socket.read_to_end(&mut Vec::new()).unwrap();
    }
    let entries = summary(&broker);
    assert!(entries[0].ends_with("POST bans; done") && (150..300).contains(&entries.len()), "{}", entries.len());
}

#[test]
fn a_change_that_a_crash_interrupts_is_recorded_as_unknown() {
    let mut broker = fleet("");
    let mut socket = UnixStream::connect(broker.folder().join("data/control.sock")).unwrap();
    write!(socket, "POST /api/v1/users HTTP/1.1\r\ncontent-length: 100\r\n\r\nname\n").unwrap();
    while call(&broker, "GET", "users-import", Value::Null).1["under_way"] != true {}
    assert_holds(&broker.complaint(&["users", "import", "darter.toml"], 1), &["another import is under way"]);
    broker.crash();
    assert!(summary(&broker).iter().any(|line| line.ends_with("POST users; unknown")));
}

#[test]
fn only_a_dry_run_that_changes_nothing_is_left_out() {
    let broker = fleet("");
    let before = summary(&broker).len();
    assert_eq!(call(&broker, "POST", "reload?dry_run=true", Value::Null).0, 200);
    assert_eq!(summary(&broker).len(), before);
    assert_eq!(call(&broker, "POST", "tokens?dry_run=true", json!({ "name": "x", "role": "admin" })).0, 201);
    assert_eq!(call(&broker, "GET", "users-export?dry_run=true", Value::Null).0, 200);
    assert_eq!(summary(&broker).len(), before + 2);
}

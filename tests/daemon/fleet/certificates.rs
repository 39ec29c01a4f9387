//! `darter certs`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustls::version::{TLS12, TLS13};

use super::*;
use crate::transports::authority::{Authority, open, openssl, settings};

/// Not yet running, with the certificates of `darter init`.
fn prepare(more: &str) -> Broker {
    let tls =
        "[listener.tls]\ncert = 'pki/server.pem'\nkey = 'pki/server.key'\nclient_ca = 'pki/ca.pem'\nidentity = 'cn'";
    let broker = Broker::prepare(
        &DIRECTORY
            .replace("[[listener]]", &format!("{more}\n[[listener]]"))
            .replace("[auth]", &format!("{tls}\n[auth]")),
    );
    run(&broker, "init pki");
    fs::copy(broker.folder().join("pki/ca.pem"), broker.folder().join("ca.pem")).unwrap();
    broker
}

fn connect_with(broker: &Broker, name: &str) -> (Client, u8) {
    let mut client = open(broker, &settings(broker, Some(name), &TLS13));
    let code = client.handshake(&Connect::new(V5, name));
    (client, code)
}

#[test]
fn a_certificate_is_issued_gets_its_users_roles_and_is_revoked_at_once() {
    let mut broker = prepare("");
    run(&broker, "certs issue early --out .");
    broker.run();
    populate(&broker);
    run(&broker, "certs issue m1 --out . --days 10");
    assert_holds(&broker.complaint(&["certs", "issue", "m1", "--out", "."], 1), &["m1.pem exists"]);
    assert_eq!(fs::metadata(broker.folder().join("m1.key")).unwrap().permissions().mode() & 0o777, 0o600);
    openssl(&broker, "verify -x509_strict -purpose sslclient -CAfile ca.pem m1.pem");
    let (mut early, resumable) = (connect_with(&broker, "early").0, settings(&broker, Some("m1"), &TLS12));
    let mut meter = open(&broker, &resumable);
    assert_eq!(meter.handshake(&Connect::new(V5, "m1")), 0);
    meter.publish(Publish::new("up/m1", "", 1));
    assert_eq!(early.try_publish(Publish::new("up/early", "", 1)), 0x87);

    let names = |list: Value| {
        Vec::from_iter(list.as_array().unwrap().iter().map(|one| one["name"].as_str().unwrap().to_owned()))
    };
    assert_eq!(names(broker.json(&["certs", "list", "--expiring", "30d"])), ["m1"]);
    assert_eq!(names(broker.json(&["certs", "list"]))[..3], ["m1", "localhost", "early"]);
    run(&broker, "certs revoke m1");
    meter.expect_disconnect(0x87);
    early.ping();
    run(&broker, "certs add m1.pem");
    broker.crash();
    assert_eq!(open(&broker, &resumable).handshake(&Connect::new(V5, "m1")), 0x87);
    assert_holds(&run(&broker, "why client m1"), &["the certificate of \"m1\" was revoked"]);
    assert_holds(&broker.complaint(&["certs", "revoke", "nobody"], 1), &["no such certificate"]);
}

#[test]
fn a_request_gives_only_its_key_and_deleting_the_user_revokes() {
    let mut broker = prepare("");
    broker.run();
    populate(&broker);
    let new = "req -new -nodes -subj /CN=backend -addext basicConstraints=CA:TRUE -newkey";
    openssl(&broker, &format!("{new} rsa:1024 -keyout weak.key -out weak.csr"));
    assert_holds(&broker.complaint(&["certs", "issue", "m2", "--out", ".", "--csr", "weak.csr"], 1), &["2,048 bits"]);
    openssl(&broker, &format!("{new} ec -pkeyopt ec_paramgen_curve:P-384 -keyout m2.key -out m2.csr"));
    run(&broker, "certs issue m2 --out . --csr m2.csr");
    let mut meter = connect_with(&broker, "m2").0;
    assert_eq!(["up/m2", "down/m1"].map(|topic| meter.try_publish(Publish::new(topic, "", 1))), [0x10, 0x87]);
    assert_eq!(broker.json(&["users", "delete", "m2"])["certificates_revoked"], 1);
    meter.expect_disconnect(0x87);
    assert_eq!(connect_with(&broker, "m2").1, 0x87);
}

#[test]
fn a_certificate_of_another_authority_is_revoked_by_its_file() {
    let (mut broker, other) = (prepare(""), Authority::new("other"));
    broker.write("pki/ca.pem", other.pem());
    other.issue(&broker, "foreign", 10);
    broker.run();
    let mut client = connect_with(&broker, "foreign").0;
    run(&broker, "certs revoke --file foreign.pem");
    client.expect_disconnect(0x87);
    assert_holds(
        &broker.complaint(&["certs", "issue", "x", "--out", "."], 1),
        &["the unencrypted key of one authority"],
    );
}

#[test]
fn the_server_is_renewed_while_it_runs_and_the_api_signs_only_when_told_to() {
    let mut broker = prepare("");
    broker.run();
    assert_eq!(call(&broker, "POST", "certs", json!({ "name": "m1" })).0, 409);
    let serial = |broker: &Broker| broker.json(&["certs", "list", "localhost"])[0]["serial"].clone();
    let before = serial(&broker);
    assert_eq!(
        broker.json(&["certs", "renew", "--host", "New.Example"])[0]["names"],
        json!(["localhost", "127.0.0.1", "::1", "new.example"])
    );
    broker.log.wait(|line| line.is("certificates reloaded"));
    assert_ne!(serial(&broker), before);
    openssl(
        &broker,
        "verify -x509_strict -purpose sslserver -verify_hostname new.example -CAfile ca.pem pki/server.pem",
    );
    assert_holds(&run(&broker, "audit"), &["file watcher", "server.pem"]);

    let mut broker = prepare("ca_dir = 'pki'");
    broker.run();
    let (status, issued) = call(&broker, "POST", "certs", json!({ "name": "m1", "rsa": true }));
    assert_eq!(status, 201);
    broker.write("m1.pem", issued["certificate"].as_str().unwrap());
    broker.write("m1.key", issued["key"].as_str().unwrap());
    assert_eq!(connect_with(&broker, "m1").1, 0);
    assert_eq!(call(&broker, "POST", "certs/renew", json!({})).0, 200);
    assert!(!run(&broker, "audit").contains("PRIVATE"));
}

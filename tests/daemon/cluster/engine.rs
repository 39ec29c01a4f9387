//! Logging in to the engine, and refusing one that will not do.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use nkeys::KeyPair;
use serde_json::{Value, json};

use super::*;
use crate::transports::authority::Authority;

#[test]
fn a_node_logs_in_over_tls_and_follows_its_password_and_certificate_as_they_change() {
    let (engine, authority) = (Engine::prepare(1), Authority::new("nats"));
    let login = "username = 'darter'\npassword_file = 'password'\n";
    let tls = "[cluster.tls]\nca_file = 'ca.pem'\ncert = 'node.pem'\nkey = 'node.key'\nserver_name = 'localhost.test'";
    let mut node = node_on(&engine, "n0", &format!("{login}{tls}"));
    ["localhost", "node"].iter().for_each(|name| authority.issue(&node, name, 30));
    ["ca.pem", "clients.pem"].iter().for_each(|file| node.write(file, authority.pem()));
    let folder = node.folder().display().to_string();
    let settings = |password| {
        format!(
            "authorization {{ user: darter, password: {password} }}\n\
         tls {{ cert_file: '{folder}/localhost.pem', key_file: '{folder}/localhost.key', ca_file: '{folder}/clients.pem', verify: true }}"
        )
    };
    engine.configure("", &settings("secret"));
    engine.run(0);

    node.write("password", "wrong");
    assert_holds(&node.complaint(&[], 1), &["cannot connect to any server of cluster.nats", "authorization violation"]);
    node.write("password", "secret");
    node.run();
    let mut client = node.subscriber(V5, "client", "t", 1);
    let mut exchange = || {
        client.publish(Publish::new("t", "", 1));
        client.expect("t", "", 1);
    };

    engine.restart("", &settings("changed"));
    node.log.wait_for_cause(WAITING, "authorization violation; check username, password_file");
    node.write("password", "changed");
    exchange();

    let successor = Authority::new("successor");
    node.write("clients.pem", successor.pem());
    engine.restart("", &settings("changed"));
    node.log.wait_for_cause(WAITING, "a certificate is refused");
    successor.issue(&node, "node", 30);
    exchange();

    node.stop(Signal::TERM);
    node.configure(&format!("{}patience = '2s'\n{login}{tls}", engine.table("darter", "n0")));
    node.write("ca.pem", Authority::new("stranger").pem());
    assert_holds(&node.complaint(&[], 1), &["cannot connect to any server of cluster.nats", "certificate"]);
}

#[test]
fn a_node_logs_in_with_a_creds_file() {
    let [operator, system, account, user] =
        [KeyPair::new_operator(), KeyPair::new_account(), KeyPair::new_account(), KeyPair::new_user()];
    let issue = |issuer: &KeyPair, subject: &KeyPair, mut nats: Value| {
        nats["version"] = 2.into();
        let claims =
            json!({ "jti": "id", "iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats });
        let signed = [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), claims]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
    };
    let limits = json!({ "subs": -1, "data": -1, "payload": -1, "conn": -1, "disk_storage": -1, "streams": -1 });
    let accounts =
        [(&system, json!({ "type": "account" })), (&account, json!({ "type": "account", "limits": limits }))];
    let preload =
        accounts.map(|(key, nats)| format!("{}: '{}'", key.public_key(), issue(&operator, key, nats))).join("\n");
    let (root, system) = (issue(&operator, &operator, json!({ "type": "operator" })), system.public_key());
    let engine = Engine::single(
        "",
        &format!("operator: '{root}'\nsystem_account: {system}\nresolver: MEMORY\nresolver_preload {{\n{preload}\n}}"),
    );
    let credentials = |key: &KeyPair| {
        let token = issue(&account, &user, json!({ "type": "user", "subs": -1, "data": -1, "payload": -1 }));
        let section = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n");
        section("NATS USER JWT", token) + &section("USER NKEY SEED", key.seed().unwrap())
    };
    let mut node = node_on(&engine, "n0", "credentials_file = 'darter.creds'");
    node.write("darter.creds", credentials(&KeyPair::new_user()));
    assert_holds(&node.complaint(&[], 1), &["authorization violation", "credentials_file"]);
    node.write("darter.creds", credentials(&user));
    node.run();
    let mut client = node.subscriber(V5, "client", "t", 1);
    client.publish(Publish::new("t", "", 1));
    client.expect("t", "", 1);
}

/// A user with the permissions of `docs/cluster.md` less the lines that hold `without`. The test's own requests are another's.
fn with_documented_permissions(without: &str) -> Engine {
    let docs = include_str!("../../../docs/cluster.md");
    let block = docs[docs.find("permissions {").unwrap()..].lines().take_while(|line| *line != "```");
    let permissions = Vec::from_iter(block.filter(|line| !line.contains(without))).join("\n");
    let users = format!("{{ user: test, password: test }}, {{ user: darter, password: secret, {permissions} }}");
    Engine::single("", &format!("authorization {{ users: [{users}] }}\nno_auth_user: test"))
}

fn logging_in(engine: &Engine, name: &str, config: &str) -> Broker {
    let node = node_on(engine, name, &format!("username = 'darter'\npassword_file = 'password'\n{config}"));
    node.write("password", "secret");
    node
}

#[test]
fn the_documented_permissions_are_enough() {
    let engine = with_documented_permissions("nothing");
    let [first, mut second] = ["n0", "n1"].map(|name| started(logging_in(&engine, name, "")));
    let [kept, taken] = ["kept", "taken"].map(|name| offline_session(&second, name));
    let (mut subscriber, mut publisher) = (second.subscriber(V5, "live", "live", 0), first.client(V5, "publisher"));
    publisher.publish(Publish::new("live", "relayed", 0));
    subscriber.expect("live", "relayed", 0);
    assert_eq!(first.json(&["status"])["connections"], 2);

    // The inbox is purged, and so is the log behind a snapshot.
    publisher.publish(sized("kept", 1));
    publisher.publish(sized("taken", 200).retained());
    second.resume(&taken).expect_all([sized("taken", 200)]);
    engine.wait_for_state("darter-log", |state| state["first_seq"].as_u64() > Some(1));
    first.command(&["backup", "copy"]);
    second.stop(Signal::TERM);
    let mut lines = second.log.lines();
    second.run();
    second.resume(&kept).expect_all([sized("kept", 1)]);
    lines.extend([&first, &second].iter().flat_map(|node| node.log.lines()));
    assert!(!lines.iter().any(|line| line.text.contains("Permissions Violation")), "{lines:#?}");
}

#[test]
fn a_missing_permission_is_named() {
    each(["STREAM.INFO.", "darter.log.>", "# Answers to requests"], |line| {
        let engine = with_documented_permissions(line);
        let complaint = logging_in(&engine, "n0", "patience = '2s'").complaint(&[], 1);
        assert_holds(complaint.lines().last().unwrap(), &["NATS denies this node a subject", "Permissions Violation"]);
    });
}

#[test]
fn a_server_older_than_2_11_is_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let node = Broker::prepare(&format!("[cluster]\nnats = ['nats://{}']", listener.local_addr().unwrap()));
    thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        write!(socket, "INFO {{\"version\":\"2.10.27\",\"max_payload\":1048576,\"headers\":true}}\r\n").unwrap();
        for _ in BufReader::new(socket.try_clone().unwrap()).lines().map_while(Result::ok).filter(|line| line == "PING")
        {
            socket.write_all(b"PONG\r\n").ok();
        }
    });
    assert_holds(&node.complaint(&[], 1), &["version 2.10.27", "needs 2.11 or later"]);
}

#[test]
fn a_server_that_is_absent_or_alone_is_refused_with_the_cause() {
    let engine = Engine::prepare(1);
    let node = Broker::prepare(&(engine.table("darter", "n0") + "patience = '2s'"));
    assert_holds(&node.complaint(&[], 1), &["cannot connect to any server of cluster.nats"]);
    engine.configure("", "");
    engine.run(0);
    assert_holds(&node.complaint(&[], 1), &["cluster.replicas", "non-clustered"]);
}

#[test]
fn a_stream_that_has_vanished_is_not_made_anew() {
    let mut cluster = Cluster::with("");
    cluster.nodes[0].stop(Signal::TERM);
    Engine::shared().ask(&format!("STREAM.DELETE.{}-data", cluster.tenancy.0));
    assert_holds(&cluster[0].complaint(&[], 1), &["-data has vanished"]);
}

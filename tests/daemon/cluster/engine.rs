//! Logging in to the engine, and refusing one that will not do.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::{fs, thread};

use super::*;
use crate::transports::authority::Authority;

#[test]
fn a_node_logs_in_over_tls_with_a_password_and_a_certificate() {
    let (engine, authority) = (Engine::prepare(1), Authority::new("nats"));
    let table = engine.table("darter", "n0")
        + "replicas = 1\npatience = '2s'\nusername = 'darter'\npassword_file = 'password'\n";
    let tls = "[cluster.tls]\nca_file = 'ca.pem'\ncert = 'node.pem'\nkey = 'node.key'\nserver_name = 'localhost.test'";
    let mut node = Broker::prepare(&(table + tls));
    ["localhost", "node"].iter().for_each(|name| authority.issue(&node, name, 30));
    node.write("ca.pem", authority.pem());
    let folder = node.folder().display();
    let settings = format!(
        "listen: $NATS_LISTEN\njetstream {{ store_dir: $NATS_DIR }}\nauthorization {{ user: darter, password: secret }}\n\
         tls {{ cert_file: '{folder}/localhost.pem', key_file: '{folder}/localhost.key', ca_file: '{folder}/ca.pem', verify: true }}"
    );
    fs::write(engine.folder.path().join("nats.conf"), settings).unwrap();
    engine.run(0);

    node.write("password", "wrong");
    assert_holds(&node.complaint(&[], 1), &["cannot connect to any server of cluster.nats", "authorization violation"]);
    node.write("password", "secret");
    node.run();
    node.subscriber(V5, "client", "t", 1).expect_no_more();
    node.stop(Signal::TERM);
    node.write("ca.pem", Authority::new("stranger").pem());
    assert_holds(&node.complaint(&[], 1), &["cannot connect to any server of cluster.nats", "certificate"]);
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
    fs::write(engine.folder.path().join("nats.conf"), "listen: $NATS_LISTEN\njetstream { store_dir: $NATS_DIR }")
        .unwrap();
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

//! What operators manage while the broker runs: users, roles, bans, certificates, their own tokens and the audit trail.

mod audit;
mod bans;
mod bulk;
mod certificates;
mod description;
mod operators;
mod roles;
mod storage;
mod users;

use std::net::{SocketAddr, TcpStream};

use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};

use crate::access::{login, password, password_file, user};
use crate::support::*;

/// More keys of `[auth]` may follow.
pub const DIRECTORY: &str =
    "[admin]\nbind = '127.0.0.1:0'\n[[listener]]\nallow_anonymous = false\n[auth]\ndirectory = true\n";

/// A running broker with [`populate`]'s users.
fn fleet(more: &str) -> Broker {
    let broker = Broker::with(&format!("{DIRECTORY}{more}"));
    populate(&broker);
    broker
}

/// The meters `m1` and `m2`, and their `backend`.
pub fn populate(broker: &Broker) {
    let sentinels = "--publish $end/# --subscribe $end/#";
    run(broker, &format!("roles set meter --publish up/%u/# --subscribe down/%c/# {sentinels}"));
    run(broker, &format!("roles set backend --subscribe up/# --publish down/# {sentinels}"));
    for (name, role) in [("m1", "meter"), ("m2", "meter"), ("backend", "backend")] {
        let (status, answer) =
            call(broker, "PUT", &format!("users/{name}"), json!({ "password": password(name), "roles": [role] }));
        assert_eq!(status, 201, "{answer}");
    }
}

/// Runs a command whose words hold no spaces.
#[track_caller]
pub fn run(broker: &Broker, words: &str) -> String {
    broker.command(&Vec::from_iter(words.split(' ')))
}

/// A request with the admin token. A null `body` stands for none.
pub fn call(broker: &Broker, method: &str, route: &str, body: Value) -> (u16, Value) {
    call_as(broker, &broker.token(), method, route, body)
}

pub fn call_as(broker: &Broker, token: &str, method: &str, route: &str, body: Value) -> (u16, Value) {
    let (text, options) = (body.to_string(), ["-X", method, "--oauth2-bearer", token]);
    let with_body = ["-H", "content-type: application/json", "-d", &text];
    let options = [&options[..], if body.is_null() { &[] } else { &with_body }].concat();
    let (status, answer) = broker.http_without_token(&format!("api/v1/{route}"), &options);
    (status, serde_json::from_str(&answer).unwrap_or_default())
}

pub fn add_token(broker: &Broker, name: &str, role: &str) -> String {
    let output = run(broker, &format!("tokens add {name} --role {role}"));
    assert_eq!(output.lines().count(), 1, "{output}");
    output.trim().into()
}

/// A CONNECT with the user's password, and its name as the client id.
pub fn own(name: &str) -> Connect {
    login(Connect::new(V5, name), name)
}

/// A connection from 127.0.0.`host`.
fn dial_from(broker: &Broker, host: u8) -> TcpStream {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, host], 0)).into()).unwrap();
    socket.connect(&broker.address().into()).unwrap();
    socket.into()
}

/// The client, and the code of its CONNACK.
fn connect_from(broker: &Broker, host: u8, connect: &Connect) -> (Client, u8) {
    let socket = dial_from(broker, host);
    let mut client = Client::over(socket.try_clone().unwrap(), socket, connect.version);
    let code = client.handshake(connect);
    (client, code)
}

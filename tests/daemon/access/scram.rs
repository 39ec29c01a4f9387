//! Enhanced authentication with SCRAM-SHA-256, against a client written from RFC 5802.

use std::process::{Command, Stdio};

use aws_lc_rs::digest::SHA256;
use aws_lc_rs::{hmac, pbkdf2};

use super::*;

/// 5.0: MQTT-3.15.2-1 MQTT-4.12.0-2 MQTT-4.12.0-5
#[test]
fn both_sides_prove_that_they_know_the_password() {
    let broker = start();
    let mut client = open(&broker, "42");
    let signature = prove(&mut client, "42", "pencil");
    assert_eq!(client.expect_connack(), 0);
    assert!([method(), signature].iter().all(|property| client.connack.properties.contains(property)));
    client.publish(Publish::new("devices/42/telemetry/t", "", 1));
    assert_eq!(client.try_publish(Publish::new("devices/43/telemetry/t", "", 1)), 0x87);
}

/// 5.0: MQTT-4.12.0-4
#[test]
fn a_wrong_password_and_an_unknown_user_fail_at_the_same_step() {
    let broker = start();
    for (user, cause) in [("42", "password is wrong"), ("44", "not in the password file")] {
        let mut client = open(&broker, user);
        prove(&mut client, user, "crayon");
        assert_eq!(client.expect_connack(), 0x86);
        client.expect_end();
        broker.log.wait_for_cause("connection refused", cause);
    }
}

/// 5.0: MQTT-4.12.1-2
#[test]
fn traffic_flows_during_a_reauthentication_and_a_failed_one_disconnects() {
    let broker = start();
    let mut client = open(&broker, "42");
    prove(&mut client, "42", "pencil");
    assert_eq!(client.expect_connack(), 0);

    client.send_auth(0x19, &[method(), first_message("42")]);
    client.send(&Publish::new("devices/42/telemetry/t", "", 1).id(1));
    let signature = prove(&mut client, "42", "pencil");
    assert!(client.expect_ack(PubAck, 1) < 0x80);
    assert_eq!(client.next_reply(), Packet::Auth(0, vec![method(), signature]));

    client.send_auth(0x19, &[method(), first_message("42")]);
    prove(&mut client, "42", "crayon");
    client.expect_disconnect(0x87);
}

#[test]
fn only_auth_with_the_same_method_may_follow_connect() {
    let broker = start();
    for packet in [spell(V5, "f0 18 (15 'OTHER')"), spell(V5, "f0 19 (15 'SCRAM-SHA-256')"), spell(V5, "30 't' ()")] {
        let mut client = open(&broker, "42");
        assert!(matches!(client.next_packet(), Packet::Auth(0x18, _)));
        client.write(&packet);
        assert_eq!(client.expect_connack(), 0x82, "{packet:02x?}");
        client.expect_end();
    }
}

#[test]
fn the_same_entry_serves_a_plain_login() {
    start().connect(&Connect::new(V311, "c").user("42").password("pencil"));
}

fn start() -> Broker {
    let mut broker = Broker::prepare(GUARDED);
    broker.write("acl", FLEET);
    broker.write("typed", "pencil\n");
    let mut passwd = Command::new(darter());
    passwd.args(["passwd", "passwd", "42", "--stdin"]).current_dir(broker.folder()).stdout(Stdio::null());
    assert!(passwd.stdin(std::fs::File::open(broker.folder().join("typed")).unwrap()).status().unwrap().success());
    broker.run();
    broker
}

pub fn open(broker: &Broker, user: &str) -> Client {
    let mut client = broker.open(V5);
    client.write(&Connect::new(V5, "c").with(method()).with(first_message(user)).encode());
    client
}

fn method() -> Property {
    AuthenticationMethod("SCRAM-SHA-256".into())
}

fn first_message(user: &str) -> Property {
    AuthenticationData(format!("n,,n={user},r=nonce").into())
}

/// Answers the server's challenge, and gives what the server must send to prove itself.
#[track_caller]
pub fn prove(client: &mut Client, user: &str, password: &str) -> Property {
    let Packet::Auth(0x18, properties) = client.next_reply() else { panic!("expected a challenge") };
    let [named, AuthenticationData(challenge)] = &properties[..] else { panic!("{properties:?}") };
    assert_eq!(*named, method());
    let challenge = str::from_utf8(challenge).unwrap();
    let [nonce, salt, rounds] = Vec::from_iter(challenge.split(',').map(|field| &field[2..]))[..] else {
        panic!("{challenge}")
    };
    let (mut salted, salt) = ([0; 32], BASE64_STANDARD.decode(salt).unwrap());
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds.parse().unwrap(), &salt, password.as_bytes(), &mut salted);
    let mac = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes());

    let transcript = format!("n={user},r=nonce,{challenge},c=biws,r={nonce}");
    let key = mac(&salted, "Client Key");
    let signature = mac(digest(&SHA256, key.as_ref()).as_ref(), &transcript);
    let proof = Vec::from_iter(key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b));
    let answer = format!("c=biws,r={nonce},p={}", BASE64_STANDARD.encode(proof));
    client.send_auth(0x18, &[method(), AuthenticationData(answer.into())]);
    let expected = mac(mac(&salted, "Server Key").as_ref(), &transcript);
    AuthenticationData(format!("v={}", BASE64_STANDARD.encode(expected)).into())
}

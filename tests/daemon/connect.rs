//! CONNECT and CONNACK.

use std::collections::HashSet;
use std::time::Instant;

use crate::support::*;

/// 3.1.1: MQTT-3.1.4-4 MQTT-3.2.0-1 MQTT-3.2.2-1 MQTT-3.12.4-1
/// 5.0: MQTT-3.1.4-5 MQTT-3.2.0-1 MQTT-3.2.0-2 MQTT-3.2.2-1 MQTT-3.12.4-1
#[test]
fn packets_pipelined_behind_connect_are_answered_in_order() {
    each_version(|broker, version| {
        let mut client = broker.open(version);
        let requests = ["10 MQTT 02 0000 () 'eager'", "82 0001 () 't' 00", "32 't' 0002 () 78", "c0"];
        client.write(&requests.map(|words| spell(version, words)).concat());
        assert_eq!(client.expect_connack(), 0);
        assert!(!client.connack.session_present);
        client.expect_replies(vec![Packet::SubAck(1, vec![0]), Packet::Ack(PubAck, 2, 0), Packet::PingResp]);
        client.expect("t", "x", 0);
        client.expect_no_more();
    });
}

/// 5.0: MQTT-3.1.2-28 MQTT-4.12.0-6
#[test]
fn connack_states_the_limits_and_withholds_no_feature() {
    let broker = Broker::start();
    for asked in [0, 1] {
        let client = broker.connect(&Connect::new(V5, "c").with(RequestResponseInformation(asked)));
        assert_eq!(
            client.connack.properties,
            [ReceiveMaximum(1024), TopicAliasMaximum(64), MaximumPacketSize(16 << 20)]
        );
    }
    let broker = Broker::with("limits = { receive_maximum = 7, topic_alias_maximum = 3, max_packet_size = '2KiB' }");
    let properties = broker.client(V5, "c").connack.properties;
    assert_eq!(properties, [ReceiveMaximum(7), TopicAliasMaximum(3), MaximumPacketSize(2048)]);
}

/// 3.1.1: MQTT-3.1.3-5
/// 5.0: MQTT-3.1.3-5
#[test]
fn client_ids_of_any_length_and_alphabet_are_accepted_and_distinct() {
    each_version(|broker, version| {
        let longest = "x".repeat(65_535);
        let ids =
            ["a", "A", "0123456789abcdefghijklm", "nopqrstuvwxyzABCDEFGHIJ", "KLMNOPQRSTUVWXYZ", "a b/+#.é", &longest];
        let mut clients = ids.map(|id| broker.client(version, id));
        clients.iter_mut().for_each(Client::ping);
    });
}

/// 3.1.1: MQTT-3.1.3-6
/// 5.0: MQTT-3.1.3-6
#[test]
fn clients_with_empty_ids_get_sessions_of_their_own() {
    let broker = Broker::start();
    for version in [V311, V5] {
        let (mut first, mut second) = (broker.subscriber(version, "", "t", 1), broker.client(version, ""));
        second.publish(Publish::new("t", "x", 1));
        first.expect("t", "x", 1);
        second.expect_no_more();
    }
}

/// 5.0: MQTT-3.1.3-7 MQTT-3.2.2-16
#[test]
fn an_assigned_id_is_new_and_resumes_its_session() {
    let broker = Broker::start();
    let mut ids = HashSet::new();
    for _ in 0..5 {
        let client = broker.connect(&Connect::persistent(V5, ""));
        assert!(!client.connack.session_present);
        let AssignedClientId(id) = client.connack.properties[0].clone() else { panic!("{:?}", client.connack) };
        assert!(!id.is_empty() && ids.insert(id.clone()), "{id:?} is not new");
        client.disconnect();
        broker.resume(&Connect::persistent(V5, &id));
    }
}

/// 3.1.1: MQTT-3.1.3-7 MQTT-3.1.3-8 MQTT-3.1.3-9
#[test]
fn an_empty_id_is_refused_where_it_could_never_be_used_again() {
    let broker = Broker::start();
    assert_eq!(broker.refusal(&Connect::persistent(V311, "")), 2);
    assert_eq!(broker.refusal(&Connect::new(V31, "")), 2);
}

/// 3.1.1: MQTT-3.1.3-1
/// 5.0: MQTT-3.1.3-1
#[test]
fn every_payload_field_is_read_in_order_and_the_password_is_binary() {
    each_version(|broker, version| {
        let mut watcher = broker.subscriber(version, "watcher", "#", 0);
        let connect = Connect::new(version, "full").will(Publish::new("will", b"\0\xFF", 0));
        broker.connect(&connect.user("ann").password(b"\0\xFF\xC0\x80")).hang_up();
        watcher.expect("will", b"\0\xFF", 0);
        broker.log.wait_for("connected", "full");
    });
}

#[test]
fn version_5_allows_a_password_without_a_user_name() {
    Broker::start().connect(&Connect::new(V5, "c").password("token")).ping();
}

/// 3.1.1: MQTT-3.1.2-2
/// 5.0: MQTT-3.1.2-2
#[test]
fn an_unknown_protocol_level_is_refused() {
    let broker = Broker::start();
    each(["'MQTT' 02", "'MQTT' 06", "'MQIsdp' 02"], |protocol| {
        let mut client = broker.open(V311);
        client.write(&spell(V311, &format!("10 {protocol} 02 0000 'c'")));
        assert_eq!(client.expect_connack(), 1);
        client.expect_end();
    });
}

/// 3.1.1: MQTT-3.1.0-1 MQTT-3.1.2-1
/// 5.0: MQTT-3.1.0-1 MQTT-3.1.2-1 MQTT-3.14.0-1
#[test]
fn a_connection_that_does_not_open_with_an_mqtt_connect_is_closed_in_silence() {
    let broker = Broker::start();
    let openings =
        ["c0", "e0", "30 't' () 78", "82 0001 () 't' 00", "10 'MQTX' 04 02 0000 () 'c'", "10 'mqtt' 05 02 0000 () 'c'"];
    for version in [V311, V5] {
        each(openings, |words| {
            let mut client = broker.open(version);
            client.write(&spell(version, words));
            client.expect_end();
        });
    }
    let mut browser = broker.open(V311);
    browser.write(b"GET / HTTP/1.1\r\n\r\n");
    browser.expect_end();
}

/// 3.1.1: MQTT-3.2.2-4 MQTT-3.2.2-5
/// 5.0: MQTT-3.1.4-2 MQTT-3.2.2-6 MQTT-3.2.2-7
#[test]
fn a_closed_listener_refuses_even_a_client_that_has_a_session() {
    each(VERSIONS, |version| {
        let mut broker = Broker::start();
        let connect = Connect::persistent(version, "c");
        broker.connect(&connect).disconnect();
        broker.stop(Signal::TERM);
        broker.configure("[[listener]]\nallow_anonymous = false");
        broker.run();
        assert_eq!(broker.refusal(&connect), version.pick(5, 0x87));
        assert_eq!(broker.refusal(&connect.user("ann").password("guess")), version.pick(5, 0x87));
    });
}

/// 3.1.1: MQTT-3.1.4-5
/// 5.0: MQTT-3.1.4-6 MQTT-4.12.0-1
#[test]
fn nothing_behind_a_refused_connect_takes_effect() {
    let broker = Broker::start();
    let mut watcher = broker.subscriber(V5, "watcher", "#", 0);
    let unknown_method = Connect::new(V5, "watcher").with(AuthenticationMethod("riddle".into()));
    for (connect, code) in [(Connect::persistent(V311, ""), 2), (unknown_method, 0x8C)] {
        let connect = connect.will(Publish::new("will", "x", 0));
        let mut client = broker.open(connect.version);
        client.write(&[connect.encode(), Publish::new("t", "x", 0).encode(connect.version)].concat());
        assert_eq!(client.expect_connack(), code);
        assert_eq!(matches!(client.connack.properties[..], [ReasonString(_)]), connect.version == V5);
        client.expect_end();
    }
    watcher.expect_no_more();
}

#[test]
fn a_connect_that_never_completes_is_timed_out() {
    let broker = Broker::with("limits.connect_timeout = '1s'");
    each([0, 1, 5], |sent| {
        let opened = Instant::now();
        let mut client = broker.open(V311);
        client.write(&Connect::new(V311, "c").encode()[..sent]);
        client.expect_end();
        assert_elapsed(opened, 1.0);
    });
}

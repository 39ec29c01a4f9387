//! The three qualities of service, packet ids and order.

use crate::support::*;

/// 3.1.1: MQTT-2.3.1-5 MQTT-3.3.4-1 MQTT-3.8.4-6 MQTT-4.3.1-1 MQTT-4.5.0-1
/// 5.0: MQTT-2.2.1-2 MQTT-2.2.2-1 MQTT-3.3.4-1 MQTT-3.8.4-8 MQTT-4.3.1-1 MQTT-4.3.2-2 MQTT-4.3.3-2 MQTT-4.5.0-1
#[test]
fn messages_cross_between_all_versions_at_the_lower_qos() {
    each_version(|broker, version| {
        let mut subscribers = Vec::new();
        for (version, granted) in VERSIONS.into_iter().flat_map(|version| [0, 1, 2].map(|qos| (version, qos))) {
            subscribers.push((broker.subscriber(version, &format!("{version:?}-{granted}"), "t", granted), granted));
        }
        let mut publisher = broker.client(version, "publisher");
        for (qos, payload) in [0, 1, 2].into_iter().flat_map(|qos| [(qos, &b""[..]), (qos, b"\0\xFFbinary")]) {
            publisher.publish(Publish::new("t", payload, qos));
            for (subscriber, granted) in &mut subscribers {
                let got = subscriber.receive();
                assert_eq!(got, Publish::new("t", payload, qos.min(*granted)).id(got.id));
            }
        }
        subscribers.iter_mut().for_each(|(subscriber, _)| subscriber.expect_no_more());
    });
}

/// 3.1.1: MQTT-2.3.1-6 MQTT-3.3.1-3 MQTT-4.3.2-2
/// 5.0: MQTT-2.2.1-5 MQTT-3.3.1-3 MQTT-4.3.2-4 MQTT-4.3.2-5
#[test]
fn a_qos_1_id_names_a_new_message_after_puback_and_dup_is_not_passed_on() {
    each_version(|broker, version| {
        let mut subscriber = broker.subscriber(version, "subscriber", "t", 1);
        let mut publisher = broker.client(version, "publisher");
        let message = Publish::new("t", "x", 1).id(0xABCD);
        for message in [message.clone(), message.clone().dup(), message] {
            publisher.send(&message);
            assert_eq!(publisher.expect_ack(PubAck, 0xABCD), 0);
            assert!(!subscriber.expect("t", "x", 1).dup);
        }
    });
}

/// 3.1.1: MQTT-2.3.1-6 MQTT-4.3.3-2
/// 5.0: MQTT-2.2.1-5 MQTT-4.3.3-8 MQTT-4.3.3-10 MQTT-4.3.3-11 MQTT-4.3.3-12
#[test]
fn a_repeated_qos_2_publish_is_delivered_once_and_its_id_is_free_after_pubcomp() {
    each_version(|broker, version| {
        let mut subscriber = broker.subscriber(version, "subscriber", "t", 2);
        let mut publisher = broker.client(version, "publisher");
        for payload in ["first", "second"] {
            let message = Publish::new("t", payload, 2).id(0x1234);
            for message in [message.clone(), message.dup()] {
                publisher.send(&message);
                assert_eq!(publisher.expect_ack(PubRec, 0x1234), 0);
            }
            publisher.send_ack(PubRel, 0x1234);
            assert_eq!(publisher.expect_ack(PubComp, 0x1234), 0);
            subscriber.expect("t", payload, 2);
            subscriber.expect_no_more();
        }
    });
}

#[test]
fn each_direction_has_its_own_ids() {
    each_version(|broker, version| {
        let mut client = broker.subscriber(version, "c", "in", 2);
        let mut peer = broker.subscriber(version, "peer", "out", 2);
        peer.publish(Publish::new("in", "x", 2));
        let held = client.next_publish();
        client.publish(Publish::new("out", "y", 2).id(held.id));
        peer.expect("out", "y", 2);
        client.acknowledge(&held);
        client.expect_no_more();
    });
}

/// The client fails the test on id 0 or on an id that is still in flight.
///
/// 3.1.1: MQTT-2.3.1-4 MQTT-4.3.2-1
/// 5.0: MQTT-2.2.1-4 MQTT-4.3.2-1 MQTT-4.3.3-1
#[test]
fn ids_wrap_past_zero_and_past_those_in_use() {
    let broker = Broker::start();
    each([V311, V5], |version| {
        let topic = format!("{version:?}");
        let mut subscriber = broker.subscriber(version, "", &topic, 2);
        let mut publisher = broker.client(version, "");
        publisher.publish_all([1, 2].map(|qos| Publish::new(&topic, "held", qos)));
        let held = [subscriber.next_publish(), subscriber.next_publish()];
        for _ in 0..66 {
            publisher.publish_all(Publish::numbered(&topic, 1000, 1).chain([Publish::new(&topic, "x", 2)]));
            subscriber.expect_all(Publish::numbered(&topic, 1000, 1).chain([Publish::new(&topic, "x", 2)]));
        }
        held.iter().for_each(|message| subscriber.acknowledge(message));
        subscriber.expect_no_more();
    });
}

/// 3.1.1: MQTT-4.6.0-5 MQTT-4.6.0-6
/// 5.0: MQTT-4.6.0-5 MQTT-4.6.0-6
#[test]
fn each_publishers_messages_keep_their_order() {
    each_version(|broker, version| {
        let mut subscribers = [Connect::new(version, "clean"), Connect::persistent(version, "kept")].map(|connect| {
            let mut client = broker.connect(&connect);
            client.subscribe("+", 2);
            client
        });
        let streams = [("a", 0, 500), ("b", 1, 500), ("c", 1, 500), ("d", 2, 30)];
        each(streams, |(topic, qos, count)| {
            broker.client(version, topic).publish_all(Publish::numbered(topic, count, qos))
        });
        for subscriber in &mut subscribers {
            let received = subscriber.drain();
            for (topic, _, count) in streams {
                let numbers = received.iter().filter(|got| got.topic == topic).map(|got| got.text().parse().unwrap());
                assert_eq!(numbers.collect::<Vec<usize>>(), Vec::from_iter(0..count), "on {topic}");
            }
        }
    });
}

/// Every other message waits for the disk, and the replies behind it wait too.
///
/// 3.1.1: MQTT-4.6.0-2 MQTT-4.6.0-3
/// 5.0: MQTT-4.6.0-2 MQTT-4.6.0-3
#[test]
fn replies_leave_in_the_order_of_their_requests() {
    each_version(|broker, version| {
        let mut sleeper = broker.connect(&Connect::persistent(version, "sleeper"));
        sleeper.subscribe("stored", 2);
        sleeper.disconnect();
        let mut publisher = broker.client(version, "publisher");
        let requests = [("stored", 1), ("unheard", 1), ("stored", 2), ("unheard", 2)].repeat(10);
        let messages: Vec<_> =
            requests.iter().zip(1..).map(|(&(to, qos), n)| Publish::new(to, "x", qos).id(99 - n)).collect();
        let bytes = messages.iter().flat_map(|message| [message.encode(version), frame(0xC0, &[])]);
        publisher.write(&bytes.collect::<Vec<_>>().concat());
        let replies = messages.iter().flat_map(|Publish { topic, qos, id, .. }| {
            let code = if topic == "unheard" { version.pick(0, 0x10) } else { 0 };
            [Packet::Ack(if *qos == 1 { PubAck } else { PubRec }, *id, code), Packet::PingResp]
        });
        publisher.expect_replies(replies.collect());
    });
}

/// 3.1.1: MQTT-4.6.0-4
/// 5.0: MQTT-4.3.3-4 MQTT-4.6.0-4
#[test]
fn pubrels_follow_the_order_of_pubrecs() {
    each_version(|broker, version| {
        let mut subscriber = broker.subscriber(version, "subscriber", "t", 2);
        broker.client(version, "publisher").publish_all(Publish::numbered("t", 3, 2));
        let [first, second, third] = [(); 3].map(|()| subscriber.next_publish().id);
        for id in [second, third, first] {
            subscriber.send_ack(PubRec, id);
        }
        for id in [second, third, first] {
            assert_eq!(subscriber.expect_ack(PubRel, id), 0);
        }
    });
}

/// 5.0: MQTT-3.6.2-1 MQTT-3.7.2-1
#[test]
fn acknowledgements_of_unknown_ids_do_no_harm() {
    each_version(|broker, version| {
        let mut client = broker.client(version, "c");
        for (kind, id) in [(PubAck, 1), (PubComp, 2), (PubRec, 3), (PubRel, 4)] {
            client.send_ack(kind, id);
        }
        assert_eq!(client.expect_ack(PubRel, 3), version.pick(0, 0x92));
        assert_eq!(client.expect_ack(PubComp, 4), version.pick(0, 0x92));
        client.expect_no_more();
    });
}

/// 5.0: MQTT-3.4.2-1 MQTT-3.5.2-1
#[test]
fn the_publisher_learns_when_nobody_is_listening() {
    let broker = Broker::start();
    let mut client = broker.subscriber(V5, "c", "heard", 0);
    for qos in [1, 2] {
        assert_eq!(client.try_publish(Publish::new("unheard", "x", qos)), 0x10);
        assert_eq!(client.try_publish(Publish::new("unheard", "x", qos).retained()), 0);
        assert_eq!(client.try_publish(Publish::new("heard", "x", qos)), 0);
    }
}

/// 3.1.1: MQTT-3.3.5-2
#[test]
fn publishing_under_sys_is_refused() {
    each_version(|broker, version| {
        let mut client = broker.subscriber(version, "c", "$SYS/forged", 2);
        assert_eq!(client.try_publish(Publish::new("$SYS/forged", "x", 0).retained()), 0);
        for qos in [1, 2] {
            assert_eq!(client.try_publish(Publish::new("$SYS/forged", "x", qos).retained()), version.pick(0, 0x87));
        }
        client.subscribe("$SYS/forged", 2);
        client.expect_no_more();
    });
}

/// 5.0: MQTT-4.3.3-9
#[test]
fn the_id_of_a_refused_qos_2_message_is_free_at_once() {
    let broker = Broker::start();
    let mut client = broker.subscriber(V5, "c", "t", 2);
    assert_eq!(client.try_publish(Publish::new("$SYS/x", "refused", 2).id(9)), 0x87);
    client.publish(Publish::new("t", "accepted", 2).id(9));
    client.expect("t", "accepted", 2);
}

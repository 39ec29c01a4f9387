//! SUBSCRIBE, UNSUBSCRIBE and the subscription options.

use crate::support::*;

/// 3.1.1: MQTT-2.3.1-7 MQTT-3.8.4-1 MQTT-3.8.4-2 MQTT-3.10.4-4 MQTT-3.10.4-5
/// 5.0: MQTT-2.2.1-6 MQTT-3.8.4-1 MQTT-3.8.4-2 MQTT-3.10.4-4 MQTT-3.10.4-5
#[test]
fn each_request_is_answered_under_its_own_id() {
    each_version(|broker, version| {
        let mut client = broker.client(version, "c");
        client.write(&spell(version, "82 beef (26 'k' 'v') 't' 01"));
        assert_eq!(client.next_packet(), Packet::SubAck(0xBEEF, vec![1]));
        client.write(&spell(version, "a2 ffff (26 'k' 'v') 'never-subscribed'"));
        assert_eq!(client.next_packet(), Packet::UnsubAck(0xFFFF, version.pick(vec![], vec![0x11])));
    });
}

/// 3.1.1: MQTT-3.8.4-4 MQTT-3.8.4-5 MQTT-3.9.3-1 MQTT-3.9.3-2
/// 5.0: MQTT-3.8.4-5 MQTT-3.8.4-6 MQTT-3.8.4-7 MQTT-3.9.3-1 MQTT-3.9.3-2
#[test]
fn several_filters_are_handled_in_turn_and_answered_together() {
    let broker = Broker::start();
    for version in [V311, V5] {
        let mut client = broker.client(version, "c");
        let (deepest, too_deep) = (["x"; 128].join("/"), ["x"; 129].join("/"));
        let codes = client.subscribe_with(&[("a", 2), (&too_deep, 1), ("b", 0), (&deepest, 2), ("a", 1)], &[]);
        assert_eq!(codes, [2, version.pick(0x80, 0x8F), 0, 2, 1]);
        for (topic, qos) in [("a", 1), ("b", 0), (&deepest, 2)] {
            client.publish(Publish::new(topic, "x", 2));
            client.expect(topic, "x", qos);
        }
        client.expect_no_more();
    }
}

#[test]
fn a_session_at_its_subscription_limit_may_replace_but_not_add() {
    let broker = Broker::with("limits.max_subscriptions = 2");
    for version in [V311, V5] {
        let mut client = broker.client(version, "c");
        let codes = client.subscribe_with(&[("a", 0), ("b", 0), ("c", 0), ("a", 1)], &[]);
        assert_eq!(codes, [0, 0, version.pick(0x80, 0x97), 1]);
        client.unsubscribe(&["b"]);
        client.subscribe("c", 0);
    }
}

/// 3.1.1: MQTT-3.8.4-3
/// 5.0: MQTT-3.8.4-3 MQTT-3.8.4-4
#[test]
fn subscribing_again_replaces_the_subscription_without_a_gap() {
    each_version(|broker, version| {
        let mut subscriber = broker.subscriber(version, "subscriber", "t/#", 2);
        let mut publisher = broker.client(version, "publisher");
        subscriber.subscribe("t/#", 1);
        for message in Publish::numbered("t", 100, 1) {
            publisher.send(&message.id(1));
            subscriber.subscribe("t/#", 1);
            publisher.expect_ack(PubAck, 1);
        }
        subscriber.expect_all(Publish::numbered("t", 100, 1));
        publisher.publish(Publish::new("t/kept", "x", 2).retained());
        assert!(!subscriber.expect("t/kept", "x", 1).retain);
        subscriber.subscribe("t/#", 0);
        assert!(subscriber.expect("t/kept", "x", 0).retain);
        subscriber.expect_no_more();
    });
}

/// 3.1.1: MQTT-3.3.5-1
/// 5.0: MQTT-3.3.4-2
#[test]
fn overlapping_subscriptions_give_one_copy_at_the_highest_qos_with_every_id() {
    each_version(|broker, version| {
        for connect in [Connect::new(version, "clean"), Connect::persistent(version, "kept")] {
            let mut client = broker.connect(&connect);
            for (filter, qos, id) in [("a/b", 0, 1), ("a/+", 2, 268_435_455), ("a/#", 1, 200), ("other", 2, 4)] {
                client.subscribe_with(&[(filter, qos)], &[SubscriptionId(id)]);
            }
            client.subscribe("#", 0);
            for qos in 0..=2 {
                client.publish(Publish::new("a/b", "x", qos));
                let ids = version.pick(vec![], [1, 200, 268_435_455].map(SubscriptionId).to_vec());
                assert_eq!(client.expect("a/b", "x", qos).properties, ids);
            }
            client.expect_no_more();
        }
    });
}

/// Darter departs from MQTT-3.3.4-3 and MQTT-3.3.4-4 here, which ask for every identifier.
#[test]
fn a_delivery_has_every_subscription_id_up_to_64_and_no_more() {
    each([Connect::new(V5, "clean"), Connect::persistent(V5, "kept")], |connect| {
        let broker = Broker::start();
        let mut client = broker.connect(&connect);
        let filter = |id: u32| [0, 1, 2, 3, 4, 5, 6].map(|bit| if id >> bit & 1 == 1 { "+" } else { "t" }).join("/");
        for id in 1..=65 {
            client.subscribe_with(&[(&filter(id), 1)], &[SubscriptionId(id)]);
            client.publish(Publish::new(&filter(0), "x", 1));
            let sent = client.receive().properties;
            let found = (1..=id).filter(|&id| sent.contains(&SubscriptionId(id))).count();
            assert_eq!([sent.len(), found], [id.min(64) as usize; 2]);
        }
        client.expect_no_more();
    });
}

#[test]
fn a_replacement_subscription_brings_its_own_id_or_none() {
    let broker = Broker::start();
    let mut client = broker.client(V5, "c");
    for properties in [&[SubscriptionId(1)][..], &[SubscriptionId(2)], &[]] {
        client.subscribe_with(&[("t", 0)], properties);
        client.publish(Publish::new("t", "x", 0));
        assert_eq!(client.receive().properties, properties);
    }
}

/// 5.0: MQTT-3.8.3-3
#[test]
fn no_local_withholds_a_clients_own_messages_live_and_retained() {
    let broker = Broker::start();
    let mut client = broker.subscriber(V5, "c", "t/+", 2 | NO_LOCAL);
    let mut other = broker.subscriber(V5, "other", "t/own", 2);
    for qos in 0..=2 {
        client.publish(Publish::new("t/own", "x", qos).retained());
        other.expect("t/own", "x", qos);
    }
    other.publish(Publish::new("t/other", "x", 1).retained());
    client.expect("t/other", "x", 1);
    client.disconnect();

    let mut client = broker.subscriber(V5, "c", "t/+", 2 | NO_LOCAL);
    client.expect("t/other", "x", 1);
    client.expect_no_more();
    client.subscribe_with(&[("t/#", RETAINED_NEVER)], &[SubscriptionId(7)]);
    client.publish(Publish::new("t/own", "overlap", 2));
    assert_eq!(client.expect("t/own", "overlap", 0).properties, [SubscriptionId(7)]);
}

/// 3.1.1: MQTT-3.10.4-1 MQTT-3.10.4-2 MQTT-3.10.4-6
/// 5.0: MQTT-3.10.4-1 MQTT-3.10.4-2 MQTT-3.10.4-6 MQTT-3.11.3-1 MQTT-3.11.3-2
#[test]
fn unsubscribe_removes_exactly_the_filters_it_spells() {
    each_version(|broker, version| {
        let mut client = broker.client(version, "c");
        client.subscribe_with(&[("a/+", 1), ("b", 1), ("c/d", 1)], &[]);
        let messages = ["a/x", "b", "c/d"].map(|topic| Publish::new(topic, "x", 1));
        client.publish_all(messages.clone());
        client.expect_all(messages.clone());
        let codes = client.unsubscribe(&["c/+", "a/+", "#", "b", "b"]);
        assert_eq!(codes, version.pick(vec![], vec![0x11, 0, 0x11, 0, 0x11]));
        client.publish_all(messages);
        client.expect("c/d", "x", 1);
        client.expect_no_more();
    });
}

/// 3.1.1: MQTT-3.10.4-3
/// 5.0: MQTT-3.10.4-3
#[test]
fn deliveries_under_way_are_completed_after_unsubscribe() {
    each_version(|broker, version| {
        let connect = Connect::persistent(version, "c");
        let mut client = broker.connect(&connect);
        client.subscribe("t", 2);
        client.publish_all([1, 2].map(|qos| Publish::new("t", "x", qos)));
        let [first, second] = [client.next_publish(), client.next_publish()];
        client.unsubscribe(&["t"]);
        client.acknowledge(&second);
        client.disconnect();
        let mut client = broker.resume(&connect);
        assert_eq!(client.receive(), first.dup());
        client.expect_no_more();
    });
}

#[test]
fn all_sessions_share_one_limit_on_the_size_of_subscriptions_on_a_single_node() {
    let broker = Broker::with("[limits]\nmax_subscriptions_size = '1MiB'");
    let filters = Vec::from_iter((0..9).map(|number| format!("{number:60000}")));
    let mut holders = Vec::from_iter(filters[..8].iter().map(|filter| broker.subscriber(V5, "", filter, 0)));
    let mut late = broker.client(V5, "late");
    assert_eq!(late.subscribe_with(&[(&filters[8], 0)], &[]), [0x97]);
    holders[0].unsubscribe(&[&filters[0]]);
    late.subscribe(&filters[8], 0);
}

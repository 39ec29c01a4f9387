//! Messages for many subscribers are encoded once, and each must still get what is right for it.

use crate::support::*;

#[test]
fn a_crowd_gets_every_message_in_order_and_each_member_on_its_own_terms() {
    let broker = Broker::with("[limits]\noutbound_topic_aliases = 1");
    let mut crowd = Vec::from_iter(
        (0..9).map(|n| (VERSIONS[n % 3], broker.subscriber(VERSIONS[n % 3], &format!("c{n}"), "t/#", 0))),
    );
    let mut tagged = broker.client(V5, "tagged");
    tagged.subscribe_with(&[("t/#", 0)], &[SubscriptionId(7)]);
    let [mut small, mut aliased] =
        [("small", MaximumPacketSize(500)), ("aliased", TopicAliasMaximum(1))].map(|(id, property)| {
            let mut client = broker.connect(&Connect::new(V5, id).with(property));
            client.subscribe("t/#", 0);
            client
        });
    let mut sleeper = broker.connect(&Connect::persistent(V5, "sleeper"));
    sleeper.subscribe("t/#", 0);
    sleeper.disconnect();
    let mut publisher = broker.subscriber(V5, "publisher", "t/#", NO_LOCAL);

    // In a cluster, the order holds only among messages that are published at QoS 0, and among the others.
    // Runs of every length, ended by another topic, a higher QoS, a large payload or the limit on a run's size.
    let messages = Vec::from_iter((0..1000).map(|n| {
        let size = if n % 301 == 7 {
            3000
        } else if n > 800 {
            1000
        } else {
            n % 50
        };
        let message = Publish::new(
            if n % 97 == 3 { "t/b" } else { "t/a" },
            format!("{n:size$}"),
            u8::from(n % 211 == 5 && !is_spread()),
        );
        message.with(MessageExpiry(600)).with(ContentType(n.to_string()))
    }));
    publisher.publish_all(messages.clone());

    for message in &messages {
        let Publish { topic, payload, properties, .. } = message;
        for (version, member) in &mut crowd {
            assert_eq!(member.expect(topic, payload, 0).properties.last(), version.pick(None, properties.last()));
        }
        assert!(tagged.expect(topic, payload, 0).properties.contains(&SubscriptionId(7)));
        let received = aliased.receive();
        assert_eq!((received.properties.contains(&TopicAlias(1)), &received.payload), (topic == "t/a", payload));
        if payload.len() < 500 {
            small.expect(topic, payload, 0);
        }
    }
    publisher.expect_no_more();
    broker.log.wait_for_discards(
        "small",
        "too_large",
        messages.iter().filter(|m| m.payload.len() > 500).count() as u64,
    );
    broker.log.wait_for_discards("sleeper", "offline", 1000);
}

#[test]
fn what_a_publisher_sent_before_a_bad_packet_reaches_the_crowd_before_its_will() {
    let broker = Broker::start();
    let crowd = Vec::from_iter((0..10).map(|n| broker.subscriber(V311, &format!("c{n}"), "t", 0)));
    let mut publisher = broker.connect(&Connect::new(V311, "publisher").will(Publish::new("t", "will", 0)));
    publisher.write(&[Publish::new("t", "last", 0).encode(V311), vec![0, 0]].concat());
    for mut member in crowd {
        member.expect_all(["last", "will"].map(|payload| Publish::new("t", payload, 0)));
    }
}

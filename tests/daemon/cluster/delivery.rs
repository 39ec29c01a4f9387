//! What clients see across nodes while nothing fails.

use std::sync::Barrier;
use std::thread;

use super::*;

#[test]
fn any_topic_reaches_every_node_in_order_at_every_qos_with_its_properties() {
    let cluster = Cluster::with("");
    let mut subscribers =
        Vec::from_iter(cluster.iter().zip(["a", "b", "c"]).map(|(node, id)| node.subscriber(V5, id, "#", 2)));
    let mut publisher = cluster[0].client(V5, "publisher");
    let topics = ["a b/c.d", "*", ">", "a/*/>", "/", "a//b", "\t.", "é/\u{1F600}"];
    for qos in 0..=2 {
        let message = |(number, topic): (usize, &&str)| {
            Publish::new(topic, number.to_string(), qos).with(ContentType("text".into()))
        };
        let messages = Vec::from_iter(topics.iter().cycle().take(200).enumerate().map(message));
        publisher.publish_all(messages.clone());
        for (subscriber, message) in (0..3).flat_map(|index| messages.iter().map(move |message| (index, message))) {
            assert_eq!(
                subscribers[subscriber].expect(&message.topic, &message.payload, qos).properties,
                message.properties
            );
        }
    }
}

#[test]
fn a_publish_on_any_node_matches_as_soon_as_suback_has_come_and_no_longer_after_unsuback() {
    let cluster = Cluster::with("");
    let (mut subscriber, mut publisher) =
        (cluster[1].subscriber(V5, "subscriber", "end", 0), cluster[2].client(V5, "publisher"));
    for round in 0..30 {
        let (topic, qos) = (format!("t/{round}"), round % 3);
        subscriber.subscribe(&topic, qos);
        publisher.publish(Publish::new(&topic, "", qos));
        subscriber.expect(&topic, "", qos);
        subscriber.unsubscribe(&[&topic]);
        assert_eq!(publisher.try_publish(Publish::new(&topic, "", 1)), 0x10, "no subscription matches");
    }
}

#[test]
fn qos_0_reaches_a_group_whose_partition_is_still_being_opened() {
    let cluster = Cluster::with("");
    let mut member = cluster[0].client(V5, "member");
    let mut publishers = Vec::from_iter(cluster.iter().zip(["a", "b", "c"]).map(|(node, id)| node.client(V5, id)));
    // Each partition for groups is made for its first one.
    for round in 0..24 {
        let topic = format!("t/{round}");
        member.subscribe(&format!("$share/g/{topic}"), 0);
        publishers[round % 3].publish_all(Publish::numbered(&topic, 5, 0));
        member.expect_all(Publish::numbered(&topic, 5, 0));
    }
}

#[test]
fn a_subscriber_that_races_a_retaining_publisher_ends_with_the_last_value() {
    let cluster = Cluster::with("");
    let mut publisher = cluster[0].client(V5, "publisher");
    for round in 0..20 {
        let (topic, mut subscriber) = (format!("t/{round}"), cluster[1 + round % 2].client(V5, "subscriber"));
        thread::scope(|scope| {
            scope.spawn(|| {
                (0..50).for_each(|number| publisher.publish(Publish::new(&topic, number.to_string(), 0).retained()))
            });
            subscriber.subscribe(&topic, 0);
        });
        publisher.publish(Publish::new(&topic, "end", 0));
        let number = |message: Publish| Some((message.text().parse::<usize>().ok()?, message.retain));
        let received = Vec::from_iter(std::iter::from_fn(|| number(subscriber.receive())));
        // The retained value can pass live ones that are still on their way, but it never comes behind a newer one.
        for (index, (number, _)) in received.iter().enumerate() {
            let is_newer_and_live = |(earlier, retain): &(usize, bool)| earlier > number && !retain;
            assert!(!received[..index].iter().any(is_newer_and_live), "{received:?}");
        }
        assert!(matches!(received.last(), Some((49, _))), "{received:?}");
        subscriber.expect_no_more();
    }
}

#[test]
fn a_node_is_sent_only_the_messages_that_it_has_subscribers_for() {
    let (cluster, link) = (Cluster::with(""), Link::new());
    let far = behind(&link, &cluster.tenancy.0, "");
    let mut bystander = far.subscriber(V5, "bystander", "small", 1);
    let mut subscriber = cluster[1].connect(&Connect::persistent(V5, "subscriber"));
    subscriber.subscribe("large", 2);
    let (mut publisher, before) = (cluster[0].client(V5, "publisher"), link.carried());
    for qos in (0..=2).cycle().take(30) {
        publisher.publish_all([Publish::new("large", [0; 100_000], qos), Publish::new("small", "", 1)]);
        subscriber.expect("large", [0; 100_000], qos);
        bystander.expect("small", "", 1);
    }
    assert!(link.carried() - before < 100_000, "{} bytes", link.carried() - before);
}

#[test]
fn a_session_moves_with_its_subscriptions_queue_and_open_exchanges() {
    let (cluster, connect) = (Cluster::with(""), Connect::persistent(V5, "rover").with(ReceiveMaximum(2)));
    let (mut rover, mut watcher) = (cluster[0].connect(&connect), cluster[2].subscriber(V5, "watcher", "up", 2));
    rover.subscribe("down", 2);
    watcher.publish_all(Publish::numbered("down", 5, 2));
    let (first, second) = (rover.next_publish(), rover.next_publish());
    rover.send_ack(PubRec, first.id);
    rover.expect_ack(PubRel, first.id);
    let open = Publish::new("up", "once", 2).id(9);
    rover.send(&open);
    rover.expect_ack(PubRec, 9);

    let mut moved = cluster[1].resume(&connect);
    rover.expect_disconnect(0x8E);
    moved.expect_ack(PubRel, first.id);
    moved.send_ack(PubComp, first.id);
    assert_eq!(moved.receive(), second.dup());
    moved.expect_all(Publish::numbered("down", 5, 2).skip(2));
    moved.publish(open.dup());
    watcher.expect("up", "once", 2);
    watcher.expect_no_more();
    watcher.publish(Publish::new("down", "live", 0));
    moved.expect("down", "live", 0);
}

#[test]
fn a_client_id_that_is_raced_on_two_nodes_ends_up_connected_once() {
    let cluster = Cluster::with("");
    for round in 0..15 {
        let (connect, start) = (Connect::persistent(V5, "twin").clean_start(round % 3 == 0), Barrier::new(2));
        let race = |node: &Broker| {
            let mut client = node.open(V5);
            start.wait();
            client.write(&connect.encode());
            client
        };
        let racers = thread::scope(|scope| {
            [&cluster[round % 3], &cluster[(round + 1) % 3]]
                .map(|node| scope.spawn(|| race(node)))
                .map(|racer| racer.join().unwrap())
        });
        // Once both have had an answer, the loser has been told to go.
        let greeted =
            racers.map(|mut client| matches!(client.packet_or_end(), Some(Packet::ConnAck(_))).then_some(client));
        let is_served = |client: &mut Client| {
            std::io::Write::write_all(&mut client.socket, &[0xC0, 0]).is_ok()
                && client.packet_or_end() == Some(Packet::PingResp)
        };
        let winners = Vec::from_iter(
            greeted.into_iter().flatten().filter_map(|mut client| is_served(&mut client).then_some(client)),
        );
        assert_eq!(winners.len(), 1);
        assert_eq!(cluster[0].json(&["clients"]).as_array().unwrap().len(), 1);
    }
}

#[test]
fn a_request_that_two_nodes_take_at_once_is_delivered_once() {
    let cluster = Cluster::with("[[dedup]]\nfilter = '#'\nuser_property = 'id'\n");
    let mut subscribers = [0, 2].map(|node| cluster[node].subscriber(V5, &format!("s{node}"), "door", 1));
    let requests =
        || Publish::numbered("door", 300, 1).map(|one| one.clone().with(UserProperty("id".into(), one.text().into())));
    each([0, 1], |node| cluster[node].client(V5, &format!("p{node}")).publish_all(requests()));
    for subscriber in &mut subscribers {
        // Either publisher may win each request, and there is no order between the two.
        let mut numbers = Vec::from_iter(requests().map(|_| subscriber.receive().text().parse::<usize>().unwrap()));
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..300));
        subscriber.expect_no_more();
    }
}

#[test]
fn the_engine_gets_its_space_back_and_a_node_that_joins_later_finds_all_that_is_left() {
    let mut cluster = Cluster::with("");
    let [absent, busy] = ["absent", "busy"].map(|id| Connect::persistent(V5, id));
    cluster[0].connect(&absent).subscribe("kept", 1);
    cluster[0].json_when(&["sessions", "absent"], |session| session["online"] == false);
    let (mut publisher, mut subscriber) = (cluster[1].client(V5, "publisher"), cluster[2].connect(&busy));
    subscriber.subscribe("passing", 1);
    for message in Publish::numbered("kept", 40, 1) {
        publisher.publish_all([message.retained(), Publish::new("passing", vec![0; 200_000], 1)]);
        subscriber.receive();
    }
    cluster[0].json_when(&["status"], |_| cluster.stored() < 300_000);

    cluster.nodes.iter_mut().for_each(|node| assert!(node.stop(Signal::TERM).success()));
    cluster.nodes[1].run();
    cluster[1].resume(&absent).expect_all(Publish::numbered("kept", 40, 1));
    cluster[1].subscriber(V5, "late", "kept", 1).expect("kept", "39", 1);
}

#[test]
fn a_quota_holds_for_a_queue_on_another_node() {
    for overflow in ["refuse", "drop-oldest"] {
        let cluster = Cluster::with(&format!("[storage]\nsession_quota = '10KiB'\noverflow = '{overflow}'\n"));
        let connect = Connect::persistent(V5, "absent");
        let mut absent = cluster[0].connect(&connect);
        absent.subscribe("t", 1);
        absent.disconnect();
        let mut publisher = cluster[1].client(V5, "publisher");
        let codes = Vec::from_iter((0..30).map(|number| publisher.try_publish(Publish::new("t", [number; 1000], 1))));
        let kept = if overflow == "refuse" {
            // What is on its way when the queue fills is taken too.
            let taken = codes.partition_point(|&code| code == 0);
            assert!((10..25).contains(&taken) && codes[taken..].iter().all(|&code| code == 0x97), "{codes:?}");
            0..taken as u8
        } else {
            cluster[0].log.wait_for_discards("absent", "over_quota", 21);
            21..30
        };
        cluster[2].resume(&connect).expect_all(kept.map(|number| Publish::new("t", [number; 1000], 1)));
    }
}

//! What the cluster holds for its sessions stays within its limits, and is stored once.

use std::time::Instant;

use super::*;

#[test]
fn at_max_queued_the_longest_queue_gives_way_and_the_log_names_it() {
    each(["t", "$share/g/t"], |filter| {
        let cluster = Cluster::with("max_queued = 160\n");
        let (abandoned, other) = (sleeper(&cluster[0], "abandoned", filter), sleeper(&cluster[1], "other", "rare"));
        let mut publisher = cluster[2].client(V5, "publisher");
        publisher.publish_all(Publish::numbered("rare", 10, 1).chain(Publish::numbered("t", 400, 1)));
        let name = if filter == "t" { "abandoned" } else { filter };
        let gives_way =
            |node: &Broker| node.log.lines().iter().any(|line| line.is(GIVES_WAY) && line.field("client") == name);
        let queued = |status: &serde_json::Value| status["queued"]["messages"].as_u64().unwrap();
        let kept =
            queued(&cluster[0].json_when(&["status"], |status| queued(status) < 160 && cluster.iter().any(gives_way)))
                as usize
                - 10;

        cluster[2].resume(&other).expect_all(Publish::numbered("rare", 10, 1));
        cluster[2].resume(&abandoned).expect_all(Publish::numbered("t", 400, 1).skip(400 - kept));
    });
}

#[test]
fn where_nothing_may_be_discarded_only_the_longest_queue_refuses_its_publishers() {
    let cluster = Cluster::with("max_queued = 160\n[storage]\noverflow = 'refuse'\n");
    let (abandoned, _) = (sleeper(&cluster[0], "abandoned", "t"), sleeper(&cluster[1], "other", "rare"));
    let mut publisher = cluster[2].client(V5, "publisher");
    publisher.publish_all(Publish::numbered("t", 140, 1));
    cluster[0].log.wait_for(GIVES_WAY, "abandoned");
    // Its SUBACK comes once the publisher's node has read all that the queue's node has said.
    cluster[0].subscriber(V5, "bystander", "other", 1);
    assert_eq!(publisher.try_publish(Publish::new("t", "", 1)), 0x97);
    publisher.publish(Publish::new("rare", "", 1));

    // Progress does not lift the refusal while the queue stays too long.
    let mut returned = cluster[0].resume(&abandoned.with(ReceiveMaximum(1)));
    returned.receive();
    publisher.publish(Publish::new("rare", "", 1));
    cluster[2].json_when(&["status"], |status| status["waiting"]["messages"] == 141);
    assert_eq!(publisher.try_publish(Publish::new("t", "", 1)), 0x97);
    returned.expect_all(Publish::numbered("t", 140, 1).skip(1));
    let start = Instant::now();
    while publisher.try_publish(Publish::new("t", "", 1)) == 0x97 {
        assert!(start.elapsed() < PATIENCE, "the refusal outlasts the queue");
    }
}

#[test]
fn expired_messages_go_without_their_client() {
    let cluster = Cluster::with("");
    let connects = [("own", "t"), ("member", "$share/g/t")].map(|(id, filter)| sleeper(&cluster[1], id, filter));
    let brief = || Publish::numbered("t", 20, 1).map(|message| message.with(MessageExpiry(1)));
    cluster[2].client(V5, "publisher").publish_all(brief().chain([Publish::new("t", "lasts", 1)]).chain(brief()));
    cluster[1].log.wait_for_discards("own", "expired", 40);
    cluster[0].json_when(&["status"], |status| status["discarded"]["expired"] == 80);
    for mut client in connects.map(|connect| cluster[0].resume(&connect)) {
        client.expect("t", "lasts", 1);
        client.expect_no_more();
    }
}

#[test]
fn a_retained_message_in_flight_is_stored_once_and_resent_by_another_node_after_it_is_replaced() {
    let cluster = Cluster::with("");
    let (image, mut publisher) = (vec![7; 500_000], cluster[0].client(V5, "publisher"));
    publisher.publish(Publish::new("t", &image, 1).retained());
    let connects = Vec::from_iter((0..10).map(|number| Connect::persistent(V5, &number.to_string())));
    for connect in &connects {
        let mut device = cluster[1].connect(connect);
        device.subscribe("t", 1);
        device.next_publish();
        device.disconnect();
    }
    publisher.publish(Publish::new("t", "newer", 1).retained());
    assert!(cluster.stored() < 2_500_000, "the engine holds {} bytes", cluster.stored());
    for mut device in connects.iter().map(|connect| cluster[2].resume(connect)) {
        assert!(device.expect("t", &image, 1).dup);
        device.expect("t", "newer", 1);
    }
}

const GIVES_WAY: &str = "the queues have reached cluster.max_queued, and the longest gives way";

fn sleeper(node: &Broker, id: &str, filter: &str) -> Connect {
    let connect = Connect::persistent(V5, id);
    let mut client = node.connect(&connect);
    client.subscribe(filter, 1);
    client.disconnect();
    connect
}

//! `darter queue`.

use super::*;

#[test]
fn a_queue_is_shown_without_being_taken_and_its_oldest_can_be_dropped() {
    each([("meters/#", "c"), ("$share/g/meters/#", "$share/g/meters/#")], |(filter, id)| {
        let mut broker = Broker::start();
        let connect = sleeper(&broker, "c", filter);
        broker.client(V5, "publisher").publish_all(readings(0..20_000, 1));
        let lines = broker.json_lines(&["queue", id]);
        assert_eq!((column(&lines, "payload"), column(&lines, "offset")), (numbers(0..20_000), numbers(1..=20_000)));
        assert_eq!(broker.json(&["queue", id, "--drop", "12000"])["dropped"], 12_000);
        broker.log.wait_for_discards(id, "dropped", 12_000);
        broker.crash();
        assert_eq!(column(&broker.json_lines(&["queue", id, "--limit", "2"]), "payload"), numbers(12_000..12_002));
        let mut client = broker.resume(&connect);
        client.expect_all(readings(12_000..20_000, 1));
        client.disconnect();

        broker.client(V5, "publisher").publish_all(readings(0..5, 1));
        assert_eq!(broker.command(&["queue", id, "--drop", "all"]), "5 dropped\n");
        broker.resume(&connect).expect_no_more();
        assert_holds(&broker.complaint(&["queue", "nobody"], 1), &["there is no session"]);
        assert_holds(&broker.complaint(&["queue", id, "--drop", "some"], 2), &["a whole number, or all"]);
    });
}

#[test]
fn a_message_that_a_client_never_acknowledges_is_shown_first_and_not_sent_again_once_dropped() {
    each([(1, true), (1, false), (2, true), (2, false)], |(qos, is_online)| {
        let broker = Broker::start();
        let connect = sleeper(&broker, "c", "meters/#").with(ReceiveMaximum(1));
        broker.client(V5, "publisher").publish_all(readings(0..3, qos));
        let mut client = Some(broker.resume(&connect));
        let stuck = client.as_mut().unwrap().next_publish();
        if let Some(client) = client.take_if(|_| !is_online) {
            client.hang_up();
        }
        assert_eq!(column(&broker.json_lines(&["queue", "c"]), "in_flight"), ["true", "false", "false"]);
        broker.command(&["queue", "c", "--drop", "1"]);
        assert_eq!(column(&broker.json_lines(&["queue", "c"]), "payload"), numbers(1..3));
        if let Some(mut client) = client {
            client.expect_stalled();
            client.hang_up();
        }

        let mut client = broker.resume(&connect);
        if qos == 2 {
            client.expect_ack(PubRel, stuck.id);
            client.send_ack(PubComp, stuck.id);
        }
        client.expect_all(readings(1..3, qos));
    });
}

#[test]
fn the_queue_of_a_session_is_shown_and_dropped_in_a_cluster() {
    let tenancy = Tenancy::new();
    let broker = Broker::with(&Engine::shared().table(&tenancy.0, "only"));
    let connect = sleeper(&broker, "c", "meters/#");
    broker.client(V5, "publisher").publish_all(readings(0..10, 1));
    assert_eq!(broker.json(&["queue", "c", "--drop", "4"])["dropped"], 4);
    assert_eq!(column(&broker.json_lines(&["queue", "c"]), "payload"), numbers(4..10));
    assert_eq!(column(&broker.json_lines(&["events", "--client", "c"]), "kind")[..2], ["connected", "disconnected"]);
    broker.resume(&connect).expect_all(readings(4..10, 1));
}

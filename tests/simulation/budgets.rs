//! Costs that are counted rather than timed, so that they cannot creep back.

use std::collections::BTreeMap;

use darter::internals::{FakeDisk, Node, Socket, idle_sizes};

use crate::wire::encode::{subscribe, unsubscribe};
use crate::wire::packet::Property::ReceiveMaximum;
use crate::wire::packet::Version::{V5, V311};
use crate::wire::packet::{Connect, Publish};
use crate::{EPOCH, config};

#[test]
fn a_batch_of_publishes_allocates_a_few_times_and_not_for_each() {
    let cases = [("a/b", 0, 5), ("a/+", 0, 5), ("a/b", 1, 16), ("a/b", 2, 24), ("$share/g/a/b", 0, 3)];
    for (filter, qos, most) in cases {
        let mut node = Node::start(&FakeDisk::default(), &config(""), EPOCH).unwrap();
        let [mut publisher, mut subscriber] = [(0, "unused"), (1, filter)].map(|(id, filter)| {
            let packets = [Connect::new(V311, &id.to_string()).encode(), subscribe(V311, 1, &[(filter, qos)], &[])];
            let (to_broker, from_broker) = (packets.concat(), Vec::with_capacity(1 << 20));
            let mut socket = Socket { to_broker, from_broker, ..Socket::default() };
            node.accept(id);
            while node.serve(id, &mut socket).unwrap() | node.manage() {}
            socket
        });
        let mut allocations = 0;
        for round in 0..2_u16 {
            let publish = |id: u16| Publish::new("a/b", [0; 64], qos).id(round * 500 + id).encode(V311);
            publisher.to_broker = (1..=500).flat_map(publish).collect();
            subscriber.from_broker.clear();
            let counted = allocation_counter::measure(|| {
                node.serve(0, &mut publisher).unwrap();
                node.serve(1, &mut subscriber).unwrap();
            });
            allocations = counted.count_total;
            assert!(subscriber.from_broker.len() > 500 * 64, "the messages were not delivered");
        }
        assert!(allocations <= most, "{allocations} allocations for 500 messages at QoS {qos} to {filter}");
    }
}

#[test]
fn an_idle_connection_is_small() {
    let (task, session) = idle_sizes();
    assert!(task <= 432 && session <= 288, "a task takes {task} bytes and a session {session}");
}

/// Each client sends its opening once and then its packets again and again, and reads or acknowledges nothing.
#[test]
fn what_clients_make_the_broker_hold_stays_near_its_memory_limit() {
    let long = "x".repeat(60_000);
    let (group, connect) =
        (format!("$share/g/{long}"), |id: &str| Connect::new(V5, id).with(ReceiveMaximum(1)).encode());
    let publish = |qos| Publish::new("t", "x", qos).id(1);
    let reader =
        |id: usize, qos| (id, [connect(&id.to_string()), subscribe(V5, 1, &[("t", qos)], &[])].concat(), Vec::new());
    let flood =
        |qos| (0..20).map(move |id| reader(id, qos)).chain([(20, connect("p"), publish(qos).encode(V5).repeat(5000))]);
    let many = Vec::from_iter((0..20_000).map(|_| ("a", 0)));
    let cases: [(&str, Vec<_>); 5] = [
        ("tiny messages at QoS 0", flood(0).collect()),
        ("tiny messages at QoS 1", flood(1).collect()),
        (
            "retained messages under a long client id",
            vec![(0, connect(&long), publish(0).retained().encode(V5).repeat(1000))],
        ),
        ("large requests", (0..20).map(|id| (id, connect(&id.to_string()), subscribe(V5, 1, &many, &[]))).collect()),
        (
            "groups that come and go",
            vec![(
                0,
                [reader(0, 1).1, publish(1).encode(V5)].concat(),
                [subscribe(V5, 1, &[(&group, 1)], &[]), unsubscribe(V5, 1, &[&group])].concat().repeat(20),
            )],
        ),
    ];
    for (case, clients) in cases {
        let is_stored = case.starts_with("retained");
        let tables = format!(
            "[limits]\nmemory = '4MiB'\n[storage]\ndurability = '{}'",
            if is_stored { "fsync" } else { "memory" }
        );
        let mut node = Node::start(&FakeDisk::default(), &config(&tables), EPOCH).unwrap();
        let mut sockets = BTreeMap::new();
        for (id, opening, _) in &clients {
            let socket = sockets.entry(*id).or_insert(Socket { to_broker: opening.clone(), ..Socket::default() });
            node.accept(*id);
            while node.serve(*id, socket).unwrap() | node.manage() {}
            socket.is_full = case.starts_with("tiny") && *id < 20;
        }
        let counted = allocation_counter::measure(|| {
            for _ in 0..if case.starts_with("groups") { 1000 } else { 20 } {
                for (id, _, repeated) in &clients {
                    let Some(socket) = sockets.get_mut(id) else { continue };
                    socket.from_broker.clear();
                    if socket.to_broker.is_empty() {
                        socket.to_broker = repeated.clone();
                    }
                    if node.serve(*id, socket).is_err() {
                        sockets.remove(id);
                    }
                }
                node.manage();
            }
        });
        assert!(counted.bytes_max < 20 << 20, "{case} took {} bytes", counted.bytes_max);
    }
}

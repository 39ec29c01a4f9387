//! A cluster of two nodes, of which one is late with a part of its work.

use std::time::Duration;

use darter::internals::{Node, SimulatedStreams, Socket};

use crate::wire::encode::subscribe;
use crate::wire::packet::Version::V5;
use crate::wire::packet::{Connect, Publish};
use crate::{EPOCH, config};

struct Cluster {
    nodes: Vec<Node>,
    /// Each open connection, with its node.
    connections: Vec<(usize, usize, Socket)>,
    /// The causes for which nodes have closed connections.
    closed: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Lag {
    None,
    InboxOfFirst,
    LogOfFirst,
    /// It only serves its connections.
    AllOfSecond,
}

#[test]
fn an_old_request_for_a_client_id_does_not_displace_a_later_connection() {
    let mut cluster = Cluster::start();
    cluster.connect(0, 0, &Connect::new(V5, "device"));
    cluster.run(Lag::None);

    // The second node asks for the client id, and then finds it free.
    cluster.connect(1, 1, &Connect::new(V5, "device"));
    cluster.run(Lag::InboxOfFirst);
    cluster.hang_up(0);
    cluster.run(Lag::InboxOfFirst);
    cluster.nodes.iter_mut().for_each(|node| node.advance_time(Duration::from_millis(250)));
    cluster.run(Lag::InboxOfFirst);
    assert!(cluster.nodes[1].is_attached(1));
    cluster.hang_up(1);
    cluster.run(Lag::InboxOfFirst);

    cluster.connect(2, 0, &Connect::persistent(V5, "device"));
    cluster.run(Lag::InboxOfFirst);
    assert!(cluster.nodes[0].is_attached(2));
    cluster.run(Lag::None);
    assert_eq!(cluster.closed, [""; 0]);

    cluster.connect(3, 1, &Connect::persistent(V5, "device"));
    cluster.run(Lag::None);
    assert!(cluster.nodes[1].is_attached(3));
    assert_eq!(cluster.closed, ["another connection with the same client id took the session over"]);
}

#[test]
fn a_message_that_is_retained_just_before_a_subscription_reaches_it() {
    let mut cluster = Cluster::start();
    cluster.connect(0, 0, &Connect::new(V5, "subscriber"));
    cluster.connect(1, 1, &Connect::new(V5, "publisher"));
    cluster.run(Lag::None);

    // It is routed before the subscription is known, and reaches the log behind that.
    let message = Publish::new("t", "value", 0).retained().encode(V5);
    cluster.connections[1].2.to_broker = message.clone();
    cluster.connections[0].2.to_broker = subscribe(V5, 1, &[("t", 0)], &[]);
    [Lag::AllOfSecond, Lag::LogOfFirst, Lag::None].into_iter().for_each(|lag| cluster.run(lag));
    assert!(cluster.connections[0].2.from_broker.ends_with(&message));
}

impl Cluster {
    fn start() -> Self {
        let streams = SimulatedStreams::default();
        let nodes = Vec::from_iter((0..2).map(|identity| Node::join(&streams, identity, &config(""), EPOCH)));
        let mut cluster = Self { nodes, connections: Vec::new(), closed: Vec::new() };
        cluster.run(Lag::None);
        cluster
    }

    fn connect(&mut self, id: usize, node: usize, connect: &Connect) {
        self.nodes[node].accept(id);
        self.connections.push((id, node, Socket { to_broker: connect.encode(), ..Socket::default() }));
    }

    fn hang_up(&mut self, id: usize) {
        for (_, node, _) in self.connections.extract_if(.., |(open, ..)| *open == id) {
            self.nodes[node].hang_up(id);
        }
    }

    /// Runs until nothing is left to do.
    fn run(&mut self, lag: Lag) {
        assert!((0..10_000).any(|_| !self.step(lag)), "the cluster never comes to rest");
    }

    fn step(&mut self, lag: Lag) -> bool {
        let mut has_worked = false;
        self.connections.retain_mut(|(id, node, socket)| {
            let outcome = self.nodes[*node].serve(*id, socket);
            has_worked |= outcome != Ok(false);
            outcome.map_err(|cause| self.closed.push(cause)).is_ok()
        });
        for (index, node) in
            self.nodes.iter_mut().enumerate().filter(|(index, _)| (*index, lag) != (1, Lag::AllOfSecond))
        {
            has_worked |= node.manage() | node.write().unwrap() | node.dispatch();
            let member = node.member().unwrap();
            has_worked |= member.send() | member.report();
            has_worked |= (index, lag) != (0, Lag::LogOfFirst) && member.follow();
            has_worked |= (index, lag) != (0, Lag::InboxOfFirst) && member.receive();
        }
        has_worked
    }
}

//! A node of a cluster that follows the control log, but is late to read its inbox.

use std::time::Duration;

use darter::internals::{Node, SimulatedStreams, Socket};

use crate::wire::packet::Connect;
use crate::wire::packet::Version::V5;
use crate::{EPOCH, config};

struct Cluster {
    nodes: Vec<Node>,
    /// Each open connection, with its node.
    connections: Vec<(usize, usize, Socket)>,
    /// The causes for which nodes have closed connections.
    closed: Vec<String>,
}

#[test]
fn an_old_request_for_a_client_id_does_not_displace_a_later_connection() {
    let streams = SimulatedStreams::default();
    let nodes = Vec::from_iter((0..2).map(|identity| Node::join(&streams, identity, &config(""), EPOCH)));
    let mut cluster = Cluster { nodes, connections: Vec::new(), closed: Vec::new() };
    cluster.run(&[0, 1]);
    cluster.connect(0, 0, &Connect::new(V5, "device"));
    cluster.run(&[0, 1]);

    // The second node asks for the client id, and then finds it free.
    cluster.connect(1, 1, &Connect::new(V5, "device"));
    cluster.run(&[1]);
    cluster.hang_up(0);
    cluster.run(&[1]);
    cluster.nodes.iter_mut().for_each(|node| node.advance_time(Duration::from_millis(250)));
    cluster.run(&[1]);
    assert!(cluster.nodes[1].is_attached(1));
    cluster.hang_up(1);
    cluster.run(&[1]);

    cluster.connect(2, 0, &Connect::persistent(V5, "device"));
    cluster.run(&[1]);
    assert!(cluster.nodes[0].is_attached(2));
    cluster.run(&[0, 1]);
    assert_eq!(cluster.closed, [""; 0]);

    cluster.connect(3, 1, &Connect::persistent(V5, "device"));
    cluster.run(&[0, 1]);
    assert!(cluster.nodes[1].is_attached(3));
    assert_eq!(cluster.closed, ["another connection with the same client id took the session over"]);
}

impl Cluster {
    fn connect(&mut self, id: usize, node: usize, connect: &Connect) {
        self.nodes[node].accept(id);
        self.connections.push((id, node, Socket { to_broker: connect.encode(), ..Socket::default() }));
    }

    fn hang_up(&mut self, id: usize) {
        for (_, node, _) in self.connections.extract_if(.., |(open, ..)| *open == id) {
            self.nodes[node].hang_up(id);
        }
    }

    /// Runs until nothing is left to do. Only the `readers` read their inboxes.
    fn run(&mut self, readers: &[usize]) {
        assert!((0..10_000).any(|_| !self.step(readers)), "the cluster never comes to rest");
    }

    fn step(&mut self, readers: &[usize]) -> bool {
        let mut has_worked = false;
        self.connections.retain_mut(|(id, node, socket)| {
            let outcome = self.nodes[*node].serve(*id, socket);
            has_worked |= outcome != Ok(false);
            outcome.map_err(|cause| self.closed.push(cause)).is_ok()
        });
        for (index, node) in self.nodes.iter_mut().enumerate() {
            has_worked |= node.manage() | node.write().unwrap() | node.dispatch();
            let member = node.member().unwrap();
            has_worked |= member.send() | member.follow() | member.report();
            has_worked |= readers.contains(&index) && member.receive();
        }
        has_worked
    }
}

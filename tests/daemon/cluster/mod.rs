//! Several nodes as one broker, on real NATS servers. What a single node promises too is tested by the protocol tests,
//! which `tests/run` runs again with their clients spread over three nodes.

mod accounts;
mod backup;
mod capacity;
mod delivery;
mod directory;
mod engine;
mod failures;
mod features;
mod growth;
mod links;
mod migration;
mod operating;
mod payload;
mod random_faults;
mod restarts;
mod streams;
mod traffic;
mod upgrade;
mod waiting;

use crate::support::*;

/// Dropping it stops the nodes, and then deletes their streams.
struct Cluster {
    nodes: Vec<Broker>,
    tenancy: Tenancy,
}

impl Cluster {
    /// Three nodes on the shared servers. `config` follows the `[cluster]` table's own keys.
    fn with(config: &str) -> Self {
        let mut cluster = Self { nodes: Vec::new(), tenancy: Tenancy::new() };
        cluster.nodes = nodes(Engine::shared(), &cluster.tenancy.0, config);
        cluster
    }

    /// How many bytes the engine holds for it.
    fn stored(&self) -> u64 {
        Engine::shared().stored(&self.tenancy.0)
    }
}

impl std::ops::Deref for Cluster {
    type Target = [Broker];

    fn deref(&self) -> &[Broker] {
        &self.nodes
    }
}

/// They are named `n0`, `n1` and `n2`.
fn nodes(engine: &Engine, cluster: &str, config: &str) -> Vec<Broker> {
    (0..3).map(|index| Broker::with(&(engine.table(cluster, &format!("n{index}")) + config))).collect()
}

/// Starts a node whose only way to the engine is the link.
fn behind(link: &Link, cluster: &str, config: &str) -> Broker {
    link.lead_to(Engine::shared().addresses[0]);
    Broker::with(&format!("[cluster]\nnats = ['nats://{}']\nname = '{cluster}'\nnode = 'far'\n{config}", link.address))
}

/// A node of the cluster `darter` on a single server. It has not been started.
fn node_on(engine: &Engine, name: &str, config: &str) -> Broker {
    Broker::prepare(&format!("{}replicas = 1\n{config}", engine.table("darter", name)))
}

fn started(mut node: Broker) -> Broker {
    node.run();
    node
}

/// Leaves a persistent session that is subscribed to the topic of its own name.
fn offline_session(node: &Broker, name: &str) -> Connect {
    let connect = Connect::persistent(V5, name);
    let mut client = node.connect(&connect);
    client.subscribe(name, 1);
    client.disconnect();
    connect
}

/// How many sessions each node has, in the order of their names.
fn sessions_by_node(status: &serde_json::Value) -> Vec<u64> {
    status["cluster"]["nodes"].as_array().unwrap().iter().map(|node| node["sessions"].as_u64().unwrap_or(0)).collect()
}

/// A message at QoS 1 of so many KiB.
fn sized(topic: &str, kib: usize) -> Publish {
    Publish::new(topic, vec![b'x'; kib << 10], 1)
}

const WAITING: &str = "waiting for the engine";

/// For tests that wait until a node is given up.
const IMPATIENT: &str = "node_timeout = '4s'\n";

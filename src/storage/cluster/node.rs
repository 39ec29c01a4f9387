//! What the tasks of this node share.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::backend::ClusterBackend;
use super::bundle_cache::BundleCache;
use super::connection::Subscription;
use super::error::{ClusterError, Result};
use super::log::Log;
use super::state::ClusterState;
use crate::base::Clock;
use crate::broker::journal::{Commit, Journal, NodeId};
use crate::broker::queue::Backlog;
use crate::broker::state::BrokerState;
use crate::broker::turn::Turn;
use crate::config;
use crate::observe::DiscardCounts;

pub struct Node {
    pub id: NodeId,
    pub settings: config::Cluster,
    pub(super) broker: Arc<BrokerState>,
    pub(super) clock: Clock,
    pub(super) backend: Arc<ClusterBackend>,
    pub(super) log: Log,
    pub(super) state: Arc<Mutex<ClusterState>>,
    pub(super) cache: Mutex<BundleCache>,
    /// The bytes from which the store is full: `storage.max_size`, or what JetStream has room for.
    pub(super) max_size: u64,
    pub(super) confirmations: Mutex<Confirmations>,
    /// QoS 0 messages that were lost on their way to or from this node.
    pub(super) lost: Mutex<Option<Arc<DiscardCounts>>>,
    /// Those of other nodes wait here from the start, until they are answered.
    pub(super) questions: Mutex<Option<Subscription>>,
    pub(super) fail: Box<dyn Fn(ClusterError) + Send + Sync>,
}

pub struct Confirmations {
    /// When an entry of this node's last came back through the log.
    pub heard: Instant,
    /// The commits that have not come back yet, each with when it was taken from the journal.
    pub unconfirmed: VecDeque<(Commit, Instant)>,
}

impl Node {
    /// The nodes that have clients, with their names, the oldest first.
    pub fn members(&self) -> Vec<(NodeId, String)> {
        self.state.lock().serving_members().map(|(node, member)| (node, member.info.name.clone())).collect()
    }

    /// Whether a node of the first release may be a member.
    pub fn has_old_members(&self) -> bool {
        let state = self.state.lock();
        state.is_format_1() && !state.can_upgrade()
    }

    /// The Shared Subscriptions in which messages wait.
    pub fn backlogs(&self) -> Vec<(Arc<str>, Backlog)> {
        self.state.lock().backlogs()
    }

    pub(super) fn journal(&self) -> &Journal {
        self.broker.env.journal().expect("a node has a journal")
    }

    pub(super) fn turn(&self) -> Turn<'_> {
        self.broker.turn(self.clock.now())
    }

    /// Spawns a task that the node cannot do without.
    pub(super) fn spawn(self: &Arc<Self>, task: impl Future<Output = Result> + Send + 'static) {
        let node = self.clone();
        tokio::spawn(async move { task.await.unwrap_or_else(|cause| (node.fail)(cause)) });
    }
}

impl Confirmations {
    pub fn oldest_wait(&self) -> Duration {
        self.unconfirmed.front().map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }
}

//! What the tasks of this node share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::answers::Answers;
use super::disk::Medium;
use super::error::{ClusterError, Result};
use super::follower::Follower;
use super::log::Log;
use super::mirror::Mirror;
use super::nats::JetStream;
use super::running::RunningPartition;
use crate::base::{Budget, Clock};
use crate::broker::cluster::{Cluster, ControlState, LogEntry, NodeId};
use crate::broker::journal::PartitionId;
use crate::config::{self, Config, Storage};
use crate::observe::{DiscardCounts, Observers};

pub struct Node {
    pub id: NodeId,
    /// The partition of its clients.
    pub home: PartitionId,
    pub settings: config::Cluster,
    pub cluster: Arc<Cluster>,
    pub(super) identity: u128,
    pub(super) storage: Storage,
    pub clock: Clock,
    /// What its partitions share.
    pub(super) budget: Budget,
    pub(super) observers: Arc<Observers>,
    pub(super) log: Log,
    pub(super) medium: Arc<Medium>,
    pub(super) follower: Follower,
    pub(super) partitions: Mutex<BTreeMap<PartitionId, Arc<RunningPartition>>>,
    /// When a heartbeat of this node's last came back through the log, and since when its home has waited for a commit.
    pub(super) heard: Mutex<Instant>,
    pub(super) stuck_since: Mutex<Option<Instant>>,
    /// Held while a snapshot of the state is read.
    pub(super) snapshots: tokio::sync::Mutex<()>,
    pub(super) announcing: tokio::sync::Mutex<()>,
    /// QoS 0 messages that were lost on their way to or from this node.
    pub(super) lost: Mutex<Option<Arc<DiscardCounts>>>,
    pub(super) answers: Answers,
    pub(super) mirror: Mirror,
    pub(super) runtime: Handle,
    pub(super) fail: Box<dyn Fn(ClusterError) + Send + Sync>,
}

impl Node {
    /// With their names, the oldest first.
    pub fn members(&self) -> Vec<(NodeId, String)> {
        self.cluster.state().summary.nodes.iter().map(|(&id, node)| (id, node.info.name.clone())).collect()
    }

    /// The node that owns a partition, with its name.
    pub fn owner(&self, partition: PartitionId) -> Option<(NodeId, String)> {
        let state = self.cluster.state();
        state.owner(partition).and_then(|id| Some((id, state.summary.nodes.get(&id)?.info.name.clone())))
    }

    /// The partition of each member's clients.
    pub fn homes(&self) -> Vec<PartitionId> {
        self.cluster.state().summary.nodes.values().map(|node| node.home).collect()
    }

    /// Those that have an owner.
    pub fn partitions(&self) -> Vec<PartitionId> {
        self.cluster.state().summary.partitions.iter().filter(|(_, it)| it.owner.is_some()).map(|(&id, _)| id).collect()
    }

    /// Waits a moment at most, until this node knows all that any other has acted on.
    pub async fn catch_up(&self) {
        let read = async {
            let end = self.jetstream().log.contents().await.map_or(0, |contents| contents.last_seq);
            self.follower.until_position(end).await;
        };
        timeout(Duration::from_millis(500), read).await.ok();
    }

    /// The bytes in JetStream, and those from which the store is full.
    pub fn size(&self) -> (u64, u64) {
        (self.medium.space.stored(), self.medium.space.usable)
    }

    /// Has the node hand its partitions and its offline sessions to the others, or no longer.
    pub fn set_draining(self: &Arc<Self>, is_draining: bool) {
        self.announce(LogEntry::Drain { node: self.id, is_draining });
    }

    /// Waits a moment at most, until the log has given the partitions of this node that is being drained to the others.
    pub async fn until_draining(&self) {
        let is_draining = |state: &ControlState| state.summary.nodes.get(&self.id).is_none_or(|own| own.is_draining);
        timeout(Duration::from_secs(2), self.follower.until(is_draining)).await.ok();
    }

    /// Makes sure that the cluster has the partitions which a configuration needs.
    pub fn create_partitions(self: &Arc<Self>, config: &Config) {
        let of_streams = config.streams.iter().map(|stream| PartitionId::of_stream(&stream.name));
        for id in of_streams.chain(config.delayed.map(|_| PartitionId::DELAYED)) {
            if !self.cluster.state().summary.partitions.contains_key(&id) {
                self.announce(LogEntry::Create(id));
            }
        }
    }

    /// Entries reach the log in the order of the calls.
    pub(super) fn announce(self: &Arc<Self>, entry: LogEntry<'static>) {
        let node = self.clone();
        self.spawn(async move {
            let _in_order = node.announcing.lock().await;
            node.log.append_retrying(&entry).await.map(drop)
        });
    }

    pub(super) fn is_oldest(&self) -> bool {
        self.cluster.state().summary.nodes.keys().next() == Some(&self.id)
    }

    pub(super) fn jetstream(&self) -> &JetStream {
        &self.log.jetstream
    }

    /// Spawns a task that the node cannot do without.
    pub(super) fn spawn(self: &Arc<Self>, task: impl Future<Output = Result> + Send + 'static) {
        let node = self.clone();
        self.runtime.spawn(async move { task.await.unwrap_or_else(|cause| (node.fail)(cause)) });
    }
}

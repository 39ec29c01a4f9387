//! What the state consists of. The files beside this one have the rules by which it changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::entry::{NodeId, NodeInfo};
use crate::broker::cluster::change::{GroupMember, Overload};
use crate::broker::cluster::keys::{ClientKey, Keys};
use crate::broker::cluster::pieces::Assembler;
use crate::broker::cluster::routes::{RouteKey, Routes};
use crate::broker::cluster::snapshot_map::SnapshotMap;
use crate::broker::dedup::Requests;
use crate::broker::journal::{Lsn, PartitionId, SessionId, TransferId};

/// The retained messages are kept beside it.
#[derive(Default)]
pub struct ControlState {
    pub summary: Summary,
    /// The partition that holds each client id.
    pub claims: SnapshotMap<ClientKey, PartitionId>,
    pub routes: Routes,
    pub requests: Requests,
}

/// All that does not grow with the number of sessions. The order of the fields is the format of a snapshot.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Summary {
    /// That of the last entry which was applied.
    pub position: u64,
    /// Counts the entries that have changed anything but heartbeats. A restored backup goes on with it.
    pub version: u64,
    pub keys: Keys,
    /// How many JetStream streams the partitions are spread over.
    pub shards: u32,
    pub nodes: BTreeMap<NodeId, NodeState>,
    pub(super) last_node: u32,
    pub partitions: BTreeMap<PartitionId, PartitionState>,
    pub(super) last_partition: PartitionId,
    pub(super) assembler: Assembler,
    pub groups: BTreeMap<SessionId, GroupState>,
    /// How many groups need each route.
    pub(super) group_routes: BTreeMap<(RouteKey, PartitionId), u32>,
    pub transfers: BTreeMap<TransferId, TransferState>,
    pub overloads: BTreeMap<(RouteKey, PartitionId), Overload>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeState {
    pub info: NodeInfo,
    /// The partition of its clients.
    pub home: PartitionId,
    pub is_draining: bool,
    /// How far it has read the log: the position, and the version there.
    pub seen: u64,
    pub version: u64,
    /// The position of its last heartbeat that counted.
    pub(super) beat: u64,
    /// The heartbeats of each other node since its own last.
    pub(super) missed: BTreeMap<NodeId, u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PartitionState {
    /// `None` while it is imported, or there is no node.
    pub owner: Option<NodeId>,
    /// The versions at which it was created, and at which it last changed its owner.
    pub created: u64,
    pub epoch: u64,
    pub stage: Stage,
    /// The identity of the node whose home it is or was, or the source of its import.
    pub origin: u128,
    /// The name of that node, if it has left.
    pub departed: Option<Box<str>>,
    /// The number of its last change that has been applied.
    pub(super) applied: Lsn,
    /// The numbers of its [`Change::Request`](crate::broker::cluster::Change::Request)s that were not the first with their ids.
    pub duplicates: BTreeSet<Lsn>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// Its store is being written, by something other than an owner.
    Importing,
    /// The log does not have its client ids and routes yet.
    Imported,
    #[default]
    InUse,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct GroupState {
    pub filter: Arc<str>,
    /// By client id, each with the version at which it was last set.
    pub members: BTreeMap<Arc<str>, (GroupMember, u64)>,
    pub(super) online: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TransferState {
    pub to: PartitionId,
    /// The version from which messages are routed there.
    pub switched: Option<u64>,
}

impl ControlState {
    /// The partitions that a node owns, each with its epoch.
    pub fn owned_by(&self, node: NodeId) -> impl Iterator<Item = (PartitionId, u64)> {
        self.summary.partitions.iter().filter(move |(_, it)| it.owner == Some(node)).map(|(&id, it)| (id, it.epoch))
    }

    pub fn owner(&self, partition: PartitionId) -> Option<NodeId> {
        self.summary.partitions.get(&partition)?.owner
    }

    /// The node whose clients it has, unless that has left.
    pub fn node_at_home_in(&self, partition: PartitionId) -> Option<&NodeState> {
        self.summary.nodes.get(&self.owner(partition)?).filter(|node| node.home == partition)
    }

    pub fn takes_sessions(&self, partition: PartitionId) -> bool {
        self.node_at_home_in(partition).is_some_and(|node| !node.is_draining)
    }

    /// Whether the log has had anything from the partition, which therefore has a store.
    pub fn is_used(&self, partition: PartitionId) -> bool {
        self.summary.partitions.get(&partition).is_some_and(|it| it.applied > Lsn(0) || it.stage == Stage::Imported)
    }

    pub fn has_removed(&self, partition: PartitionId) -> bool {
        (PartitionId::FIRST_FOR_SESSIONS..=self.summary.last_partition).contains(&partition)
            && !self.summary.partitions.contains_key(&partition)
    }

    pub fn has_suspect_node(&self) -> bool {
        self.summary.nodes.values().any(NodeState::is_suspect)
    }

    /// The index of the JetStream stream with a partition's store and its inbox.
    pub fn shard(&self, partition: PartitionId) -> u32 {
        partition.0 % self.summary.shards.max(1)
    }
}

impl NodeState {
    /// Whether QoS 0 can be sent to it. It gets partitions as it joins, but subscribes only just before its first heartbeat.
    pub fn is_listening(&self) -> bool {
        self.beat > 0
    }

    /// Whether it has missed so many heartbeats that nothing should be begun which it could hold up.
    pub fn is_suspect(&self) -> bool {
        self.missed.values().any(|&missed| missed > 2)
    }
}

//! Finding out when the other nodes have acted on a partition's changes, and telling them the same. No I/O.
//!
//! A node that does not answer holds nobody up for longer than its lease. That is renewed only by a heartbeat of its own that
//! it has read back, and so with all that came before in the log. Without a lease, it sends each message to all partitions.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::Timestamp;
use crate::broker::cluster::{ControlState, Load, NodeId, Role, Stage, SyncKind, SyncRequest, Update};
use crate::broker::journal::PartitionId;

pub struct Syncs {
    node: NodeId,
    started: Timestamp,
    /// When each node's last heartbeat was applied here.
    heard: BTreeMap<NodeId, Timestamp>,
    /// The version of the last request of any partition, and the last that this node's own have been asked to confirm.
    requested: u64,
    told: u64,
    /// That of the last request for [`SyncKind::Flushed`].
    flushed: u64,
    /// The version that each has confirmed: this node's partitions, all partitions, and the other nodes as a whole.
    own: BTreeMap<PartitionId, u64>,
    partitions: BTreeMap<PartitionId, u64>,
    nodes: BTreeMap<NodeId, u64>,
    /// The nodes that wait for a report, each with the versions that it waits for.
    askers: BTreeSet<(u64, NodeId)>,
    waiting: Vec<WaitingSync>,
    /// The reports of nodes that had read more of the log than this one has.
    early: Vec<Report>,
    updates: Vec<(PartitionId, Update)>,
}

struct WaitingSync {
    request: SyncRequest,
    version: u64,
    /// The other nodes, each with when its lease ends unless it has read the request.
    leases: Vec<(NodeId, Timestamp)>,
}

/// What one node tells another. The order of the fields is a format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub node: NodeId,
    /// No publisher there goes by routes from before this.
    pub version: u64,
    /// Each of its partitions has sent all that it has routed before this version.
    pub partitions: Vec<(PartitionId, u64)>,
    pub loads: Vec<(PartitionId, Load)>,
    /// How far the node has read the log, as a version. What its partitions have put there, such as retained messages, is before that.
    pub applied: u64,
}

impl Syncs {
    pub fn new(node: NodeId, started: Timestamp) -> Self {
        let (heard, own, partitions, nodes, askers, waiting, early, updates) = Default::default();
        Self {
            node,
            started,
            heard,
            requested: 0,
            told: 0,
            flushed: 0,
            own,
            partitions,
            nodes,
            askers,
            waiting,
            early,
            updates,
        }
    }

    pub fn note_beat(&mut self, node: NodeId, now: Timestamp) {
        self.heard.insert(node, now);
    }

    /// For a request in the entry that has just been applied.
    pub fn note_request(&mut self, request: SyncRequest, state: &ControlState) {
        let version = state.summary.version;
        self.requested = version;
        self.flushed = if request.kind == SyncKind::Flushed { version } else { self.flushed };
        match state.owner(request.partition) {
            Some(owner) if owner != self.node => _ = self.askers.insert((version, owner)),
            // The requests of its last owner have other numbers.
            _ if !self.own.contains_key(&request.partition) => {}
            _ => {
                self.heard.retain(|node, _| state.summary.nodes.contains_key(node));
                self.nodes.retain(|node, _| state.summary.nodes.contains_key(node));
                self.partitions.retain(|id, _| state.summary.partitions.contains_key(id));
                let lease = |node: &NodeId| (*node, *self.heard.get(node).unwrap_or(&self.started) + LEASE);
                let leases = state.summary.nodes.keys().filter(|node| **node != self.node).map(lease).collect();
                self.waiting.push(WaitingSync { request, version, leases });
            }
        }
    }

    pub fn add_partition(&mut self, id: PartitionId, state: &ControlState) {
        self.own.insert(id, 0);
        self.updates.push((id, Update::Confirm(state.summary.version)));
    }

    pub fn remove_partition(&mut self, id: PartitionId) {
        self.own.remove(&id);
        self.waiting.retain(|sync| sync.request.partition != id);
    }

    pub fn note_confirmed(&mut self, id: PartitionId, version: u64) {
        if let Some(confirmed) = self.own.get_mut(&id) {
            *confirmed = version.max(*confirmed);
            raise(&mut self.partitions, id, version);
        }
    }

    pub fn note_report(&mut self, report: Report) {
        self.early.extend((self.early.len() < MAX_EARLY).then_some(report));
    }

    fn take_due_reports(&mut self, state: &ControlState) {
        for report in self.early.extract_if(.., |report| report.applied <= state.summary.version) {
            raise(&mut self.nodes, report.node, report.version);
            report.partitions.iter().for_each(|&(id, version)| raise(&mut self.partitions, id, version));
        }
    }

    fn own_version(&self) -> u64 {
        self.own.values().copied().min().unwrap_or(self.requested)
    }

    pub fn report(&self, applied: u64) -> Report {
        Report {
            node: self.node,
            version: self.own_version(),
            partitions: self.own.clone().into_iter().collect(),
            loads: Vec::new(),
            applied,
        }
    }

    pub fn has_due_askers(&self) -> bool {
        self.askers.first().is_some_and(|(version, _)| *version <= self.own_version())
    }

    pub fn take_askers(&mut self) -> Vec<NodeId> {
        let due = self.askers.extract_if(..=(self.own_version(), NodeId(u32::MAX)), |_| true);
        BTreeSet::from_iter(due.map(|(_, node)| node)).into_iter().collect()
    }

    /// What this node's partitions have to be told by now. One that `is_at_rest` is spared a turn of its manager.
    pub fn take_updates(
        &mut self,
        state: &ControlState,
        now: Timestamp,
        is_at_rest: impl Fn(PartitionId) -> bool,
    ) -> Vec<(PartitionId, Update)> {
        self.take_due_reports(state);
        if std::mem::replace(&mut self.told, self.requested) < self.requested {
            for (id, confirmed) in self.own.clone() {
                // A group's members are changed by its manager, and what that routes itself counts for a flush.
                if confirmed > 0 && confirmed >= self.flushed && id.role() != Role::Groups && is_at_rest(id) {
                    self.note_confirmed(id, self.requested);
                } else {
                    self.updates.push((id, Update::Confirm(self.requested)));
                }
            }
        }
        let mut waiting = std::mem::take(&mut self.waiting);
        let done = Vec::from_iter(waiting.extract_if(.., |sync| self.is_done(sync, state, now)));
        for SyncRequest { partition, number, kind } in done.into_iter().map(|sync| sync.request) {
            waiting.retain(|WaitingSync { request, .. }| {
                (request.partition, request.kind) != (partition, kind) || request.number > number
            });
            self.updates.push((partition, Update::Synced { number, kind }));
        }
        self.waiting = waiting;
        std::mem::take(&mut self.updates)
    }

    fn is_done(
        &self,
        WaitingSync { request, version, leases }: &WaitingSync,
        state: &ControlState,
        now: Timestamp,
    ) -> bool {
        let partitions = || state.summary.partitions.iter();
        if request.kind == SyncKind::Flushed {
            let mut senders = partitions().filter(|(_, it)| it.created <= *version && it.stage != Stage::Importing);
            return senders.all(|(id, _)| self.partitions.get(id) >= Some(version));
        }
        // A node without a lease sends only to the partitions that it knows of.
        let concerned = partitions().filter(|(id, _)| **id == request.partition || id.role() == Role::Groups);
        let newest = LazyCell::new(|| concerned.map(|(_, it)| it.created).max().unwrap_or(0));
        let is_routing = |(node, lease): &(NodeId, Timestamp)| {
            self.nodes.get(node) >= Some(version)
                || state.summary.nodes.get(node).is_none_or(|it| *lease < now && it.version >= *newest)
        };
        self.own_version() >= *version && leases.iter().all(is_routing)
    }
}

fn raise<K: Ord>(versions: &mut BTreeMap<K, u64>, key: K, version: u64) {
    let known = versions.entry(key).or_default();
    *known = version.max(*known);
}

/// Further reports are dropped. What they say comes again with each heartbeat.
const MAX_EARLY: usize = 1024;
/// From when a heartbeat is sent.
pub const LEASE: Duration = Duration::from_millis(1500);

//! Putting the control log in force on this node, entry by entry. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tracing::{info, warn};

use super::error::{ClusterError, Result};
use super::format;
use super::syncs::{Report, Syncs};
use crate::base::Timestamp;
use crate::broker::cluster::{Cluster, ControlState, Departure, Effects, LogEntry, NodeId, Update};
use crate::broker::journal::PartitionId;
use crate::broker::state::BrokerState;

pub struct Follower {
    pub cluster: Arc<Cluster>,
    /// The partitions whose managers are running here.
    attached: Mutex<BTreeMap<PartitionId, Arc<BrokerState>>>,
    syncs: Mutex<Syncs>,
    /// How far the managers have been told: the position, and the version there.
    applied: watch::Sender<(u64, u64)>,
    /// The nodes that were given up while this one ran.
    given_up: Mutex<BTreeSet<NodeId>>,
    /// There may be reports to send.
    pub has_reports: Notify,
}

impl Follower {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        let (syncs, state) = (Syncs::new(cluster.node, cluster.now()).into(), cluster.state());
        let applied = watch::Sender::new((state.summary.position, state.summary.version));
        drop(state);
        Self {
            cluster,
            attached: Mutex::default(),
            syncs,
            applied,
            given_up: Mutex::default(),
            has_reports: Notify::new(),
        }
    }

    /// Takes the next entry. It fails if the node cannot go on. Returns whether partitions have changed their owners.
    pub fn follow(&self, position: u64, entry: &[u8]) -> Result<bool> {
        let cluster = &*self.cluster;
        let entry = decode_entry(entry)?;
        let beat = if let Some(LogEntry::Beat(beat)) = &entry { Some(beat.node) } else { None };
        let effects = apply(&mut cluster.state.write(), (position, entry), Some(cluster.node))?;
        self.note_nodes(&effects)?;
        for some in effects.retained.chunks(AT_ONCE) {
            let mut retained = cluster.retained.write();
            some.iter().for_each(|new| new.store_in(&mut retained));
        }
        effects.requests.iter().for_each(|request| cluster.requests.lock().replay(request));
        if effects.has_reassigned {
            let existing = BTreeSet::from_iter(cluster.state().summary.partitions.keys().copied());
            cluster.loads.lock().retain(|id, _| existing.contains(id));
        }
        self.tell(effects.updates);
        self.with_syncs(|syncs, state, now| {
            beat.or(effects.joined).inspect(|&node| syncs.note_beat(node, now));
            effects.syncs.iter().for_each(|&request| syncs.note_request(request, state));
        });
        self.applied.send_replace((position, cluster.state().summary.version));
        Ok(effects.has_reassigned)
    }

    fn note_nodes(&self, effects: &Effects) -> Result {
        for (id, node, why) in &effects.departed {
            match why {
                Departure::Silent if *id == self.cluster.node => return Err(ClusterError::GivenUp),
                Departure::Restarted if *id == self.cluster.node => return Err(ClusterError::Replaced),
                Departure::Left => info!(node, cause = %why, "a node has left the cluster"),
                Departure::Silent | Departure::Restarted => {
                    warn!(node, cause = %why, "a node has left the cluster");
                    self.given_up.lock().insert(*id);
                }
            }
        }
        if let Some(id) = effects.joined.filter(|&id| id != self.cluster.node) {
            let node = self.cluster.state().summary.nodes.get(&id).map(|node| node.info.name.clone());
            info!(node, "a node has joined the cluster");
        }
        Ok(())
    }

    pub fn was_given_up(&self, node: NodeId) -> bool {
        self.given_up.lock().contains(&node)
    }

    /// The position of the last entry that is in force, and the version there.
    pub fn applied(&self) -> (u64, u64) {
        *self.applied.borrow()
    }

    pub async fn until_position(&self, position: u64) {
        self.applied.subscribe().wait_for(|(applied, _)| *applied >= position).await.ok();
    }

    pub async fn until_version(&self, version: u64) {
        self.applied.subscribe().wait_for(|(_, applied)| *applied >= version).await.ok();
    }

    /// Resolves once `is_reached` holds for the state.
    pub async fn until(&self, is_reached: impl Fn(&ControlState) -> bool) {
        let mut applied = self.applied.subscribe();
        while !is_reached(&self.cluster.state()) {
            applied.changed().await.ok();
        }
    }

    pub fn attach(&self, id: PartitionId, broker: Arc<BrokerState>) {
        self.attached.lock().insert(id, broker);
        self.applied.send_modify(|_| {});
    }

    pub async fn until_attached(&self, id: PartitionId) -> Arc<BrokerState> {
        let mut changes = self.applied.subscribe();
        loop {
            if let Some(broker) = self.broker(id) {
                return broker;
            }
            changes.changed().await.ok();
        }
    }

    pub fn detach(&self, id: PartitionId) {
        self.attached.lock().remove(&id);
        self.with_syncs(|syncs, _, _| syncs.remove_partition(id));
    }

    pub fn broker(&self, id: PartitionId) -> Option<Arc<BrokerState>> {
        self.attached.lock().get(&id).cloned()
    }

    pub fn brokers(&self) -> Vec<(PartitionId, Arc<BrokerState>)> {
        self.attached.lock().iter().map(|(&id, broker)| (id, broker.clone())).collect()
    }

    /// For a partition that has sent all that its last owner left, and seen it applied here.
    pub fn note_recovered(&self, id: PartitionId) {
        self.tell(vec![(id, Update::Recovered)]);
        self.with_syncs(|syncs, state, _| syncs.add_partition(id, state));
    }

    pub fn note_confirmed(&self, id: PartitionId, version: u64) {
        self.with_syncs(|syncs, _, _| syncs.note_confirmed(id, version));
    }

    pub fn take_report(&self, mut report: Report) {
        if report.node != self.cluster.node && self.cluster.state().summary.nodes.contains_key(&report.node) {
            self.cluster.loads.lock().extend(std::mem::take(&mut report.loads));
            self.with_syncs(|syncs, _, _| syncs.note_report(report));
        }
    }

    /// To be called several times a second, since a node's lease runs out without a word.
    pub fn tick(&self) {
        self.with_syncs(|_, _, _| {});
    }

    /// This node's report, and the nodes that wait for it.
    pub fn due_report(&self) -> (Report, Vec<NodeId>) {
        let syncs = &mut *self.syncs.lock();
        (syncs.report(self.applied().1), syncs.take_askers())
    }

    /// The report that goes to all nodes with each heartbeat.
    pub fn full_report(&self) -> Report {
        let own = Vec::from_iter(self.attached.lock().keys().copied());
        let loads = own.into_iter().filter_map(|id| Some((id, self.cluster.loads.lock().get(&id)?.clone()))).collect();
        Report { loads, ..self.syncs.lock().report(self.applied().1) }
    }

    fn with_syncs(&self, change: impl FnOnce(&mut Syncs, &ControlState, Timestamp)) {
        let (syncs, now) = (&mut *self.syncs.lock(), self.cluster.now());
        let state = self.cluster.state();
        change(syncs, &state, now);
        let updates = syncs.take_updates(&state, now, |id| self.broker(id).is_some_and(|broker| is_at_rest(&broker)));
        drop(state);
        self.tell(updates);
        if syncs.has_due_askers() {
            self.has_reports.notify_one();
        }
    }

    /// A partition that is not attached yet finds what it has missed in the state.
    fn tell(&self, mut updates: Vec<(PartitionId, Update)>) {
        updates.sort_by_key(|(id, _)| *id);
        for some in updates.chunk_by(|a, b| a.0 == b.0).flat_map(|all| all.chunks(AT_ONCE)) {
            if let Some((broker, some)) = self.broker(some[0].0).map(|broker| (broker, some.to_vec())) {
                broker.run(|manager, cx| some.into_iter().for_each(|(_, update)| manager.update(update, cx)));
            }
        }
    }
}

/// Whether no publisher is routing, and all that any has routed has been sent.
fn is_at_rest(broker: &BrokerState) -> bool {
    let is_unlocked = broker.router.subscriptions.try_write().is_some();
    is_unlocked && broker.env.journal().is_some_and(|journal| journal.last_ordered() <= journal.committed())
}

/// `None` for what a node of the first release has written before it found that it must stop.
pub fn decode_entry(entry: &[u8]) -> Result<Option<LogEntry<'_>>> {
    (!format::is_format_1(entry)).then(|| format::decode(entry)).transpose()
}

pub fn apply(
    state: &mut ControlState,
    (position, entry): (u64, Option<LogEntry<'_>>),
    here: Option<NodeId>,
) -> Result<Effects> {
    state.summary.position = position;
    entry.map_or(Ok(Effects::default()), |entry| state.apply(position, entry, here).map_err(|_| ClusterError::Damaged))
}

/// How many changes are made under one hold of a lock that publishers need.
const AT_ONCE: usize = 256;

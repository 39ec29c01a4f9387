//! Which node owns each partition.

use std::collections::BTreeMap;

use super::effects::Effects;
use super::entry::NodeId;
use super::state::{ControlState, PartitionState, Stage};
use crate::broker::cluster::role::Role;
use crate::broker::journal::PartitionId;

impl ControlState {
    /// Returns its id, which is chosen so that the nodes' partitions spread over the JetStream streams.
    pub(super) fn add_for_sessions(&mut self, origin: u128, stage: Stage) -> PartitionId {
        let first = self.summary.last_partition.0.saturating_add(1).max(PartitionId::FIRST_FOR_SESSIONS.0);
        let neighbours =
            |id: &PartitionId| self.summary.nodes.values().filter(|it| self.shard(it.home) == self.shard(*id)).count();
        let candidates = (first..first.saturating_add(self.summary.shards)).map(PartitionId);
        let id = candidates.min_by_key(neighbours).unwrap_or(PartitionId(first));
        let created = self.summary.version;
        self.summary.partitions.insert(id, PartitionState { created, stage, origin, ..PartitionState::default() });
        self.summary.last_partition = id;
        id
    }

    /// For a partition with a fixed id, which never ends.
    pub(super) fn create(&mut self, id: PartitionId, effects: &mut Effects) {
        if id.role() != Role::Sessions && !self.summary.partitions.contains_key(&id) {
            self.summary
                .partitions
                .insert(id, PartitionState { created: self.summary.version, ..PartitionState::default() });
            self.assign(effects);
        }
    }

    /// Gives each partition that is no node's home to one that is not being drained, so that all have about as many.
    pub(super) fn assign(&mut self, effects: &mut Effects) {
        let nodes = &self.summary.nodes;
        let are_all_draining = nodes.values().all(|node| node.is_draining);
        let takers = nodes.iter().filter(|(_, node)| are_all_draining || !node.is_draining);
        let mut owned = BTreeMap::from_iter(takers.map(|(&id, _)| (id, Vec::new())));
        let mut unowned = Vec::new();
        for (&id, partition) in &self.summary.partitions {
            if partition.stage != Stage::Importing && self.node_at_home_in(id).is_none() {
                partition.owner.and_then(|owner| owned.get_mut(&owner)).unwrap_or(&mut unowned).push(id);
            }
        }
        // The sessions of a node that has left go on to the others by themselves, so those are not worth moving.
        while let Some(id) = unowned.pop().or_else(|| take_surplus(&mut owned)) {
            let emptiest = owned.iter_mut().min_by_key(|(_, partitions)| partitions.len());
            let owner = emptiest.map(|(&node, partitions)| (partitions.push(id), node).1);
            self.set_owner(id, owner, effects);
        }
    }

    pub(super) fn set_owner(&mut self, id: PartitionId, owner: Option<NodeId>, effects: &mut Effects) {
        if let Some(partition) = self.summary.partitions.get_mut(&id).filter(|partition| partition.owner != owner) {
            (partition.owner, partition.epoch, effects.has_reassigned) = (owner, self.summary.version, true);
        }
    }
}

/// A partition of a node that has two more than another.
fn take_surplus(owned: &mut BTreeMap<NodeId, Vec<PartitionId>>) -> Option<PartitionId> {
    let fewest = owned.values().map(Vec::len).min()?;
    owned.values_mut().filter(|partitions| partitions.len() > fewest + 1).find_map(|partitions| {
        let index = partitions.iter().position(|id| id.role() != Role::Sessions)?;
        Some(partitions.remove(index))
    })
}

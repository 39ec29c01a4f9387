//! Which nodes are in the cluster.
//!
//! Silence is counted in the heartbeats of another node that have come back to it. So no node is given up while
//! JetStream as a whole is away, and no clock has to be trusted.

use std::collections::BTreeMap;

use super::effects::{Departure, Effects};
use super::entry::{Beat, NodeId, NodeInfo};
use super::state::{ControlState, NodeState, PartitionState, Stage};
use crate::broker::journal::PartitionId;

impl ControlState {
    /// The id of the next node to join.
    pub fn next_node(&self) -> NodeId {
        NodeId(self.summary.last_node.saturating_add(1))
    }

    /// The node gets the partition that it had back, with whatever sessions that still has.
    pub(super) fn join(&mut self, info: NodeInfo, effects: &mut Effects) {
        let earlier = self.summary.nodes.iter().find(|(_, node)| node.info.identity == info.identity);
        if earlier.is_some_and(|(_, earlier)| earlier.info.run == info.run || earlier.info.seen > info.seen) {
            return;
        } else if let Some((&earlier, _)) = earlier {
            self.remove_node(earlier, Departure::Restarted, effects);
        }
        let is_own = |(_, it): &(&PartitionId, &PartitionState)| it.origin == info.identity && it.stage == Stage::InUse;
        let former = self.summary.partitions.range(PartitionId::FIRST_FOR_SESSIONS..).find(is_own).map(|(&id, _)| id);
        let (id, home) =
            (self.next_node(), former.unwrap_or_else(|| self.add_for_sessions(info.identity, Stage::InUse)));
        let (seen, version, missed) = (info.seen, self.summary.version, BTreeMap::new());
        self.summary.nodes.insert(id, NodeState { info, home, is_draining: false, seen, version, beat: 0, missed });
        (self.summary.last_node, effects.joined) = (id.0, Some(id));
        self.set_owner(home, Some(id), effects);
        self.assign(effects);
    }

    pub(super) fn beat(&mut self, &Beat { node, seen, version, limit }: &Beat, effects: &mut Effects) {
        let Some(own) = self.summary.nodes.get_mut(&node) else { return };
        own.missed.clear();
        (own.seen, own.version) = (own.seen.max(seen), own.version.max(version));
        // Heartbeats that have waited somewhere arrive all at once, and count as one.
        if seen < own.beat {
            return;
        }
        own.beat = self.summary.position;
        let others = self.summary.nodes.iter_mut().filter(|(other, _)| **other != node);
        let silent = Vec::from_iter(others.filter_map(|(&other, state)| {
            let missed = state.missed.entry(node).or_default();
            *missed = missed.saturating_add(1);
            (*missed > limit).then_some(other)
        }));
        if !silent.is_empty() {
            self.summary.version += 1;
            silent.into_iter().for_each(|other| self.remove_node(other, Departure::Silent, effects));
            self.assign(effects);
        }
    }

    /// Its partitions are still to be assigned.
    pub(super) fn remove_node(&mut self, id: NodeId, why: Departure, effects: &mut Effects) {
        let Some(NodeState { info, home, .. }) = self.summary.nodes.remove(&id) else { return };
        self.summary.nodes.values_mut().for_each(|other| _ = other.missed.remove(&id));
        self.summary.partitions.entry(home).and_modify(|home| home.departed = Some(info.name.as_str().into()));
        effects.departed.push((id, info.name, why));
    }
}

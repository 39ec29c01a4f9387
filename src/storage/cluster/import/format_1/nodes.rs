//! Which nodes were members in format 1, and which held each client id. A commit counted only if its node was a member.

use std::collections::BTreeMap;

use super::records::{NodeId, OldNodeInfo};
use super::state::{Claim, OldMember, OldState};

impl OldState {
    pub fn join(&mut self, info: OldNodeInfo) {
        let earlier = self.members.iter().find(|(_, member)| member.info.identity == info.identity);
        if earlier.is_some_and(|(_, earlier)| earlier.info.run == info.run || earlier.info.seen > info.seen) {
            return;
        }
        let earlier = earlier.map(|(&earlier, _)| earlier);
        self.last_node = self.last_node.saturating_add(1);
        let member =
            OldMember { info, _positions: (0, 0), beat: 0, missed: BTreeMap::new(), pieces: 0, partial: Vec::new() };
        self.members.insert(self.last_node, member);
        if let Some(earlier) = earlier { self.depart(earlier) } else { self.reassign_claims() }
    }

    pub fn beat(&mut self, node: NodeId, seen: u64, limit: u32) {
        let Some(member) = self.members.get_mut(&node) else { return };
        member.missed.clear();
        if seen >= member.beat {
            member.beat = self.position;
            let is_silent = |other: &mut OldMember| {
                *other.missed.entry(node).and_modify(|it| *it = it.saturating_add(1)).or_insert(1) > limit
            };
            let others = self.members.iter_mut().filter(|(other, _)| **other != node);
            Vec::from_iter(others.filter_map(|(&id, other)| is_silent(other).then_some(id)))
                .into_iter()
                .for_each(|id| self.depart(id));
        }
    }

    /// Returns the commit that this piece completes.
    pub fn add_piece(&mut self, node: NodeId, (number, is_last): (u64, bool), bytes: &[u8]) -> Option<Vec<u8>> {
        let member = self.members.get_mut(&node).filter(|member| member.pieces == number)?;
        member.missed.clear();
        member.partial.extend_from_slice(bytes);
        member.pieces = number.saturating_add(1);
        is_last.then(|| std::mem::take(&mut member.partial))
    }

    pub fn depart(&mut self, node: NodeId) {
        if self.members.remove(&node).is_some() {
            self.members.values_mut().for_each(|other| _ = other.missed.remove(&node));
            self.reassign_claims();
        }
    }

    pub fn claim(&mut self, node: NodeId, client_id: &str) {
        let claim =
            self.claims.entry(client_id.into()).or_insert(Claim { holder: node, waiting: Vec::new(), session: None });
        claim.waiting.extend((claim.holder != node && !claim.waiting.contains(&node)).then_some(node));
    }

    pub fn release(&mut self, node: NodeId, client_id: &str) {
        if self.claims.get(client_id).is_some_and(|claim| claim.holder == node) {
            self.regrant(client_id, node);
        }
    }

    fn reassign_claims(&mut self) {
        let successors =
            Vec::from_iter(self.members.iter().filter(|(_, member)| member.info.serves_clients).map(|(&node, _)| node));
        self.claims.values_mut().for_each(|claim| claim.waiting.retain(|node| self.members.contains_key(node)));
        let unowned = self.claims.iter().filter(|(_, claim)| !self.members.contains_key(&claim.holder));
        for (client_id, successor) in
            Vec::from_iter(unowned.map(|(client_id, _)| client_id.clone())).iter().zip(successors.into_iter().cycle())
        {
            self.regrant(client_id, successor);
        }
    }

    /// Gives a client id to the first node that waits for it, or else to `node` if it has a session.
    fn regrant(&mut self, client_id: &str, node: NodeId) {
        let Some(claim) = self.claims.get_mut(client_id) else { return };
        let (session, next) = (claim.session, (!claim.waiting.is_empty()).then(|| claim.waiting.remove(0)));
        let Some(holder) = next.or(session.map(|_| node)) else { return drop(self.claims.remove(client_id)) };
        claim.holder = holder;
        if let Some(session) = session {
            self.set_window(session, 0);
            self.take_back(session, false);
        }
    }
}

//! Making the control log agree with a store that has just been opened.
//!
//! Sessions have ended at the start, those that were never stored are gone, and an imported store is not in the log at all.

use tokio::sync::oneshot;

use crate::broker::cluster::{Change, Partition, Role};
use crate::broker::journal::{PartitionId, SessionId, TransferId};
use crate::broker::manager::context::Context;
use crate::broker::manager::registry::Registration;
use crate::broker::manager::state::Manager;
use crate::broker::turn::Turn;
use crate::config::Overflow;

impl Manager {
    /// Answers once the partition can serve clients and read its inbox.
    pub fn until_open(&mut self, reply: oneshot::Sender<()>) {
        if self.cluster.is_open() { _ = reply.send(()) } else { self.cluster.awaiting_open.push(reply) }
    }

    /// All that the partition has sent must be in the control log and in the inboxes.
    pub(super) fn open(&mut self, cx: &mut Context<'_, '_>) {
        self.subscriptions.announcer.is_open = true;
        match cx.turn.own_partition().id.role() {
            Role::Sessions => {
                self.reconcile_claims(cx.turn);
                self.reconcile_routes(cx.turn);
                self.reconcile_members(cx.turn);
                self.cluster.offline_holders.review(cx.turn);
            }
            Role::Groups => self.add_members(cx),
            Role::Streams | Role::Delayed => {}
        }
        cx.turn.announce(&Change::Opened);
        if cx.turn.settings.storage.overflow == Overflow::Refuse {
            let sessions = self.sessions.parts().flatten().map(|registration| &registration.session.client_id);
            self.cluster.crowding.at_quota.extend(sessions.chain(self.subscriptions.groups.keys()).cloned());
        }
        (self.cluster.next_tick, self.cluster.may_advance) = (Some(cx.turn.now), true);
        self.cluster.awaiting_open.drain(..).for_each(|reply| _ = reply.send(()));
    }

    fn reconcile_claims(&mut self, turn: &mut Turn<'_>) {
        let (Partition { id, cluster, .. }, work) = (turn.own_partition(), &mut *self.cluster);
        let is_taken =
            |&session: &SessionId| cluster.state().summary.transfers.contains_key(&TransferId { from: *id, session });
        let untaken = work.leaving.iter().filter(|(session, _)| !is_taken(session));
        work.untaken = untaken.map(|(_, leaving)| leaving.registration.session.client_id.clone()).collect();
        work.claims.forget_unreleased();
        let mut held = cluster.claims_of(*id);
        work.untaken.iter().for_each(|client_id| _ = held.remove(&cluster.keys.client(client_id)));
        for Registration { session, .. } in self.sessions.parts().flatten() {
            if !held.remove(&cluster.keys.client(&session.client_id)) {
                work.claims.claim(&session.client_id, turn);
            }
        }
        held.into_iter().for_each(|client| turn.announce(&Change::Release(client)));
    }

    fn reconcile_routes(&self, turn: &mut Turn<'_>) {
        let Partition { id, cluster, .. } = turn.own_partition();
        let mut routes = cluster.routes_of(*id);
        let missing = self.subscriptions.announcer.routes.keys().filter(|key| !routes.remove(key));
        missing.for_each(|&key| turn.announce(&Change::AddRoute(key)));
        routes.into_iter().for_each(|key| turn.announce(&Change::RemoveRoute(key)));
    }

    /// The members that stay are announced first, so that no group ends in between.
    fn reconcile_members(&self, turn: &mut Turn<'_>) {
        let Partition { id, cluster, .. } = turn.own_partition();
        self.sessions.parts().flatten().for_each(|registration| self.subscriptions.note_presence(registration, turn));
        let mut stale = Vec::new();
        for (&group, state) in &cluster.state().summary.groups {
            for (client_id, (member, _)) in state.members.iter().filter(|(_, (member, _))| member.partition == *id) {
                let is_subscribed = self.sessions.get(client_id).is_some_and(|it| it.filters.contains(&state.filter));
                if !is_subscribed && !self.cluster.leaving.contains_key(&member.session) {
                    stale.push((group, client_id.clone(), member.session));
                }
            }
        }
        for (group, client_id, session) in stale {
            turn.announce(&Change::RemoveMember { group, client_id: &client_id, session });
        }
    }

    fn add_members(&mut self, cx: &mut Context<'_, '_>) {
        let (Partition { id, cluster, .. }, mut members) = (cx.turn.own_partition(), Vec::new());
        for (&group, state) in
            cluster.state().summary.groups.iter().filter(|(group, _)| PartitionId::of_group(**group) == *id)
        {
            members.extend(state.members.keys().map(|client_id| (group, client_id.clone())));
        }
        members.iter().for_each(|(group, client_id)| self.update_member(*group, client_id, cx));
        self.end_empty_groups(cx);
        // No message may be judged before all members are there.
        self.groups().iter().for_each(|group| group.lock().recheck_rights(cx.turn));
    }
}

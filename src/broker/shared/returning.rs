//! Taking back the messages that a member has not acknowledged, or may no longer read.

use std::sync::Arc;

use dashmap::DashMap;

use super::group::{Group, LockedGroup};
use crate::broker::journal::{Recipient, Record, SessionId, Step};
use crate::broker::queue::Persistence;
use crate::broker::session::Session;
use crate::broker::turn::Turn;
use crate::mqtt::{DeliveryOptions, Message, QoS, RoutedMessage};
use crate::observe::Discard;

/// The groups that have not ended, by their ids.
#[derive(Default)]
pub struct Groups(pub DashMap<SessionId, Arc<Group>, foldhash::fast::RandomState>);

impl Groups {
    pub fn get(&self, id: SessionId) -> Option<Arc<Group>> {
        self.0.get(&id).map(|group| group.clone())
    }

    /// Has the group `id` take back what `session` has found that it may no longer read.
    pub fn take_declined(&self, id: SessionId, session: &Arc<Session>, turn: &mut Turn<'_>) {
        if id.is_cluster_group() {
            return session.lock().return_to_remote_group(id, true, turn);
        }
        let group = self.get(id);
        if let Some(mut group) = group.as_ref().map(Group::lock).filter(|group| !group.has_no_members()) {
            return group.take_from(session, true, turn);
        }
        let (mut member, mut index) = (session.lock(), 0);
        while let Some(declined) = member.give_back(id, true, &mut index) {
            member.discard().lost(Discard::Denied, declined.lost(id), turn);
        }
        member.flush(turn);
    }
}

impl LockedGroup<'_> {
    /// Notes that `session`, which is offline, holds unacknowledged messages of this group.
    pub fn add_offline_holder(&mut self, session: &Arc<Session>) {
        self.state.offline_holders.insert(session.id, session.clone());
    }

    /// Takes back what offline sessions hold, if a member is there to be given it. Otherwise they keep it, to be
    /// resent under the same identifiers.
    pub fn reclaim_from_offline(&mut self, turn: &mut Turn<'_>) {
        if !self.state.members.online.is_empty() {
            for holder in std::mem::take(&mut self.state.offline_holders).into_values() {
                if !holder.lock().is_online() {
                    self.take_back(&holder, turn);
                }
            }
        }
    }

    /// Takes back all that `session` has not acknowledged and need not keep.
    pub fn take_back(&mut self, session: &Arc<Session>, turn: &mut Turn<'_>) {
        self.state.offline_holders.remove(&session.id);
        if !self.has_no_members() {
            self.take_from(session, false, turn);
        }
    }

    fn take_from(&mut self, session: &Arc<Session>, only_declined: bool, turn: &mut Turn<'_>) {
        let (group, mut index) = (self.group.id, 0);
        loop {
            let mut member = session.lock();
            let Some(mut returned) = member.give_back(group, only_declined, &mut index) else { break };
            if let Some(lsn) = returned.lsn {
                member.steps().push(&Step::SetAside { group, lsn, metadata: returned.metadata });
                returned.message = None;
            }
            drop(member);
            match &returned.message {
                Some(message) if self.state.members.durable > 0 => self.store_returned(message, turn),
                _ => self.state.waiting.add_set_aside(None, returned, turn),
            }
        }
        // Recorded behind the messages, so that a crash in between repeats them rather than loses them.
        session.lock().flush(turn);
        self.hand_out_waiting(turn);
    }

    /// For a message that the group's queue in the store has never had.
    fn store_returned(&mut self, message: &Message, turn: &mut Turn<'_>) {
        let options = DeliveryOptions { qos: QoS::AtLeastOnce, ..message.view().as_published() };
        self.offer_and_record(&mut RoutedMessage::owned(message), options, turn);
    }

    /// For a message that no other queue gets.
    pub fn offer_and_record(&mut self, routed: &mut RoutedMessage<'_>, options: DeliveryOptions, turn: &mut Turn<'_>) {
        if self.offer(routed, &options, turn) != Persistence::Unneeded {
            let recipients = [Recipient { session: self.group.id, options }].into_iter().collect();
            turn.stage(&Record::Publish { repeat_guard: None, request: None, recipients, message: routed.message });
        }
    }
}

//! A session as a member of a Shared Subscription whose queue another partition has.
//!
//! It tells the group how much room it has, keeps a copy of each message that it is given, and sends back what it cannot
//! deliver.

use std::collections::BTreeSet;

use super::inflight::{Exchange, FromGroup, Phase, Resend, ResendFrom};
use super::outbound::{MessageSource, RESEND_LIMIT};
use super::remote::GroupCredit;
use super::state::LockedSession;
use super::unsent::first_phase;
use crate::auth::StoredPrincipal;
use crate::broker::cluster::{Given, GroupMember, Item};
use crate::broker::journal::{Amount, PartitionId, SessionId, Step};
use crate::broker::turn::Turn;
use crate::mqtt::{DeliveryOptions, Message, MessageRef, Metadata, QoS, RoutedMessage, SubscriptionOptions};

impl LockedSession<'_> {
    /// Describes the session to a group that it joins, or whose member has connected or gone.
    pub fn as_member(&mut self, group: SessionId, options: SubscriptionOptions, turn: &mut Turn<'_>) -> GroupMember {
        // What a member with a clean session holds when its node dies must return to the others.
        if !self.state.stored {
            self.record_description(0, None, None, turn);
        }
        self.leave_remote_group(group);
        let room = self.is_online().then(|| self.room_for_groups());
        if let Some(limit) = room.filter(|room| room.count < self.window_for_groups()) {
            self.pending().credits.push(GroupCredit { group, seen: Given::default(), limit });
        }
        let (partition, principal) = (turn.own_partition().id, StoredPrincipal::of(self.principal()));
        GroupMember {
            partition,
            session: self.session.id,
            options,
            principal,
            room: room.map(|room| room.count as u16),
        }
    }

    pub fn leave_remote_group(&mut self, group: SessionId) {
        if let Some(pending) = &mut self.state.pending {
            pending.credits.retain(|credit| credit.group != group);
        }
    }

    fn window_for_groups(&self) -> u64 {
        self.state.link.as_ref().map_or(0, |link| link.settings.window.min(MAX_WINDOW).into())
    }

    fn room_for_groups(&self) -> Amount {
        if !self.has_room_for_shared(QoS::AtLeastOnce) {
            return Amount::default();
        }
        let count = self.window_for_groups().saturating_sub(self.state.inflight.len() as u64);
        Amount { count, bytes: RESEND_LIMIT.saturating_sub(self.state.inflight.resend_bytes()).into() }
    }

    /// Tells each group of the room that it does not know of.
    #[cold]
    pub(super) fn report_room(&mut self, turn: &mut Turn<'_>) {
        let (room, client_id) = (self.room_for_groups(), &*self.session.client_id);
        for GroupCredit { group, seen, limit } in &mut self.pending().credits {
            let mut new = seen.amount;
            new.add(room);
            if room.count > 0 && (new.count > limit.count || new.bytes > limit.bytes) {
                *limit = new;
                turn.send(PartitionId::of_group(*group), &Item::Room { group: *group, client_id, seen: *seen, room });
            }
        }
    }

    /// Takes a group's message above QoS 0. Returns false if it is to go back.
    pub fn take_from_remote_group(
        &mut self,
        (group, given): (SessionId, Given),
        message: &MessageRef<'_>,
        options: &DeliveryOptions,
        turn: &mut Turn<'_>,
    ) -> bool {
        if self.is_online() {
            self.note_given(group, given);
        }
        let has_other = || turn.own_partition().cluster.state().has_other_member_online(group, &self.session.client_id);
        let can_wait = self.is_online() || (self.session.is_durable() && !self.is_leaving() && !has_other());
        let is_taken = can_wait && self.may_read(message.topic()) && self.state.inflight.len() < u16::MAX.into();
        if is_taken && self.has_room(options.qos) {
            let source = MessageSource::Shared { group, lsn: None, has_durable_members: true };
            self.send(&mut RoutedMessage::borrowed(*message), options, source, turn);
        } else if is_taken {
            self.send_later(group, message, options, turn);
        }
        self.flush(turn);
        is_taken
    }

    fn note_given(&mut self, group: SessionId, seen: Given) {
        let credits = &mut self.pending().credits;
        match credits.iter_mut().find(|credit| credit.group == group) {
            Some(credit) if credit.seen.since == seen.since => credit.seen = seen,
            Some(credit) => *credit = GroupCredit { group, seen, limit: Amount::default() },
            None => credits.push(GroupCredit { group, seen, limit: Amount::default() }),
        }
    }

    /// For a message that was on its way when the room was taken up, or the client left. It waits behind the window.
    fn send_later(
        &mut self,
        group: SessionId,
        message: &MessageRef<'_>,
        options: &DeliveryOptions,
        turn: &mut Turn<'_>,
    ) {
        let (id, Metadata { size, received, expiry }) = (self.state.inflight.allocate_id(), message.metadata());
        let resend = Resend {
            message: Some(Message::new(message, &turn.env.budget)),
            options: options.clone(),
            resend_from: ResendFrom::Shared(FromGroup { group, expiry, is_declined: false }),
            awaited_commit: None,
        };
        let (phase, resend) = (first_phase(options.qos), Some(resend.into()));
        let exchange =
            Exchange { id, phase, on_wire: false, dup: false, is_recorded: true, size, received, lsn: None, resend };
        self.state.inflight.push(exchange);
        self.pending().steps.push(&Step::SentCopy {
            id,
            options: options.clone(),
            group: Some(group),
            message: *message,
        });
        self.wake(turn);
    }

    /// The groups in other partitions that could have something back.
    pub fn remote_source_groups(&self) -> BTreeSet<SessionId> {
        self.state.inflight.iter().filter_map(|exchange| Some(returnable(exchange)?.group)).collect()
    }

    /// Sends a group what the client has not acknowledged and need not keep, or only what it may no longer read.
    pub fn return_to_remote_group(&mut self, group: SessionId, only_declined: bool, turn: &mut Turn<'_>) {
        let mut index = 0;
        while let Some(exchange) = self.state.inflight.get(index) {
            let from = returnable(exchange).filter(|from| from.group == group && (from.is_declined || !only_declined));
            let Some((from, message)) = from.zip(exchange.resend.as_ref().and_then(|resend| resend.message.as_ref()))
            else {
                index += 1;
                continue;
            };
            // This client may have it already.
            let qos = if exchange.dup { QoS::AtLeastOnce } else { message.view().qos };
            let (declined_by, message) =
                (from.is_declined.then_some(&*self.session.client_id), MessageRef { qos, ..message.view() });
            turn.send(PartitionId::of_group(group), &Item::Return { group, declined_by, message });
            self.finish(index);
        }
        // A crash keeps both the messages and the end of their exchanges, or neither.
        let id = self.session.id;
        self.pending().steps.stage(id, turn);
        turn.staged.is_atomic |= !turn.staged.is_empty();
        turn.submit();
        self.flush(turn);
    }
}

/// QoS 2 stays with its member once it has been sent [MQTT-4.8.2-5].
fn returnable(exchange: &Exchange) -> Option<&FromGroup> {
    let may_go = |from: &&FromGroup| exchange.phase == Phase::AwaitingPubAck || !exchange.dup || from.is_declined;
    exchange.shared().filter(|from| from.group.is_cluster_group()).filter(may_go)
}

/// However large its window, a member is given no more than this ahead of its acknowledgements.
const MAX_WINDOW: u16 = 1024;

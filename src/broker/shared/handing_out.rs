//! Giving a group's messages to its members.

use super::choice::{Choice, Ineligible, choose};
use super::group::{GroupState, LockedGroup, WaitingMessages};
use crate::broker::journal::{Lsn, SessionId, Step};
use crate::broker::session::{GroupMessage, LockedSession, MessageSource, Session};
use crate::broker::turn::Turn;
use crate::mqtt::{DeliveryOptions, QoS, RoutedMessage};
use crate::observe::Discard;

impl LockedGroup<'_> {
    /// For a member that has room again.
    pub fn handle_room(&mut self, session: &Session, turn: &mut Turn<'_>) {
        let set_aside = &mut self.state.waiting.set_aside;
        if set_aside.front(Some(session.id)).is_some() {
            set_aside.ready.insert(session.id);
        }
        self.hand_out_waiting(turn);
    }

    /// Hands out waiting messages while any member has room.
    pub(super) fn hand_out_waiting(&mut self, turn: &mut Turn<'_>) {
        for member in std::mem::take(&mut self.state.waiting.set_aside.ready) {
            while self.hand_out_reserved(member, turn) {}
        }
        while self.hand_out_next(turn) {}
        self.maintain(turn);
    }

    /// Returns whether the oldest message that any member may have has left its place.
    fn hand_out_next(&mut self, turn: &mut Turn<'_>) -> bool {
        let (group, WaitingMessages { queue, set_aside, .. }) = (self.group.id, &self.state.waiting);
        if let Some(&GroupMessage { lsn, ref message, .. }) = set_aside.front(None) {
            let Some(message) = message.clone() else { return false };
            let leave = |waiting: &mut WaitingMessages| waiting.pop_set_aside(group, None);
            self.hand_out(&mut RoutedMessage::owned(&message), &message.view().as_published(), lsn, turn, leave)
        } else if let Some(entry) = queue.front() {
            let (delivery, lsn) = (entry.delivery.clone(), entry.lsn);
            let leave = |waiting: &mut WaitingMessages| drop(waiting.queue.pop());
            self.hand_out(&mut RoutedMessage::owned(&delivery.message), &delivery.options, lsn, turn, leave)
        } else {
            false
        }
    }

    /// Returns whether the oldest message that was set aside for the member `id` has left its place.
    fn hand_out_reserved(&mut self, id: SessionId, turn: &mut Turn<'_>) -> bool {
        let GroupState { members, waiting, .. } = &mut *self.state;
        let Some(&GroupMessage { lsn, ref message, .. }) = waiting.set_aside.front(Some(id)) else { return false };
        let Some(member) = members.position(id, turn).map(|index| &members.online[index]) else { return false };
        let (message, mut locked) = (message.clone(), member.session.lock());
        if !locked.has_room_or_calls_back(self.group.id, QoS::AtLeastOnce) {
            return false;
        }
        let Some(message) = message else {
            waiting.set_aside.ready.insert(id);
            return false;
        };
        let mut routed = RoutedMessage::owned(&message);
        if routed.message.is_expired(turn.now) || !locked.may_read(routed.message.topic()) {
            // A member is chosen for it anew, as for a message that has been returned.
            if let Some(aside) = waiting.set_aside.pop(Some(id)) {
                waiting.add_set_aside(None, aside, turn);
            }
        } else {
            waiting.pop_set_aside(self.group.id, Some(id));
            let options = member.options.delivery_options(routed.message.qos, routed.message.retain);
            let source = MessageSource::Shared { group: self.group.id, lsn, has_durable_members: members.durable > 0 };
            give(&mut locked, &mut routed, &options, source, waiting, turn);
        }
        true
    }

    /// Gives a QoS 1 or 2 message to a member, sets it aside or discards it, and calls `leave` to take it from where it
    /// was. Returns false if it is to wait there instead. `lsn` is where the store has it.
    #[inline]
    pub(super) fn hand_out(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        published: &DeliveryOptions,
        lsn: Option<Lsn>,
        turn: &mut Turn<'_>,
        leave: impl FnOnce(&mut WaitingMessages),
    ) -> bool {
        let (group, topic, GroupState { members, waiting, .. }) =
            (self.group, routed.message.topic(), &mut *self.state);
        if routed.message.is_expired(turn.now) {
            leave(waiting);
            self.discard().message(Discard::Expired, &routed.message, published, turn);
            return true;
        }
        let mut all_may_read = true;
        let mut choice = choose(members.rotation(), |index| {
            turn.work += 1;
            let member = &members.online[index];
            let mut locked = member.session.lock();
            // What was set aside for a member comes first.
            let has_room = locked.has_room_or_calls_back(group.id, member.options.qos.min(published.qos))
                && waiting.set_aside.front(Some(member.id)).is_none();
            let may_read = locked.may_read(topic);
            all_may_read &= may_read;
            if has_room && may_read { Ok(locked) } else { Err(Ineligible { has_room, may_read }) }
        });
        let (online_reader, holds_up) = match choice {
            Choice::Give(index, ref mut member) => {
                leave(waiting);
                let options = members.online[index].options.delivery_options(published.qos, published.retain);
                let source = MessageSource::Shared { group: group.id, lsn, has_durable_members: members.durable > 0 };
                give(member, routed, &options, source, waiting, turn);
                drop(choice);
                members.note_given(index, all_may_read, turn.now);
                return true;
            }
            Choice::Wait { reader } => (reader, false),
            Choice::PassOver { reader } => (reader, true),
        };
        drop(choice);
        let reader =
            online_reader.map(|index| members.online[index].id).or_else(|| members.offline_reader(topic, turn));
        match reader {
            None if members.is_empty() => return false,
            None => {
                leave(waiting);
                self.discard().message(Discard::Denied, &routed.message, published, turn);
            }
            Some(_) if !holds_up => return false,
            // It is to be stored first.
            Some(_) if lsn.is_none() && turn.partition.is_some() => return false,
            Some(_) if !waiting.can_set_more_aside(turn) => {
                // Nothing announces that memory is free again, so the next sweep tries.
                waiting.queue.note_expiry(turn.now);
                return false;
            }
            Some(reader) => {
                members.next = online_reader.map_or(members.next, |index| index + 1);
                leave(waiting);
                waiting.set_aside_for(reader, group.id, routed, lsn, turn);
            }
        }
        true
    }

    /// For a message that goes out at QoS 0, and so never waits with the group.
    pub(super) fn hand_out_at_qos_0(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        published: &DeliveryOptions,
        turn: &mut Turn<'_>,
    ) {
        let (topic, members) = (routed.message.topic(), &mut self.state.members);
        let mut all_may_read = true;
        let mut choice = choose(members.rotation(), |index| {
            turn.work += 1;
            let locked = members.online[index].session.lock();
            let (has_room, may_read) = (locked.has_room_for_shared(QoS::AtMostOnce), locked.may_read(topic));
            all_may_read &= may_read;
            if has_room && may_read { Ok(locked) } else { Err(Ineligible { has_room, may_read }) }
        });
        if let Choice::Give(index, ref mut member) = choice {
            let options = members.online[index].options.delivery_options(published.qos, published.retain);
            member.send(routed, &options, MessageSource::Memory, turn);
            drop(choice);
            return members.note_given(index, all_may_read, turn.now);
        }
        drop(choice);
        self.send_to_next_reader(routed, published, turn);
    }

    /// Gives a message at QoS 0 to the next member that is online and may read it, whether that has room or not.
    pub(super) fn send_to_next_reader(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        published: &DeliveryOptions,
        turn: &mut Turn<'_>,
    ) {
        let (topic, members) = (routed.message.topic(), &mut self.state.members);
        let may_read = |index: &usize| members.online[*index].session.may_read(topic);
        if let Some(index) = members.rotation().inspect(|_| turn.work += 1).find(may_read) {
            members.next = index + 1;
            let member = &members.online[index];
            let options = member.options.delivery_options(QoS::AtMostOnce, published.retain);
            member.session.lock().offer(routed, &options, turn);
        } else {
            let reason = if members.offline_reader(topic, turn).is_some() { Discard::Offline } else { Discard::Denied };
            self.discard().count_on(reason, topic.as_bytes(), turn);
        }
    }

    /// Whether any member has room. Those that are looked at and have none will call back.
    pub(super) fn has_room(&self, turn: &mut Turn<'_>) -> bool {
        let mut members = self.state.members.online.iter().inspect(|_| turn.work += 1);
        members.any(|member| member.session.lock().has_room_or_calls_back(self.group.id, QoS::AtLeastOnce))
    }
}

impl WaitingMessages {
    fn can_set_more_aside(&self, turn: &Turn<'_>) -> bool {
        let (overhead, budget) = (self.set_aside.overhead(), &turn.env.budget);
        overhead < LEAST_SET_ASIDE || (overhead < budget.limit() / SET_ASIDE_SHARE && !budget.is_tight())
    }

    fn set_aside_for(
        &mut self,
        reader: SessionId,
        group: SessionId,
        routed: &mut RoutedMessage<'_>,
        lsn: Option<Lsn>,
        turn: &Turn<'_>,
    ) {
        let metadata = routed.message.metadata();
        if let Some(lsn) = lsn {
            self.steps.push(&Step::SetAside { group, lsn, metadata });
        }
        let message = lsn.is_none().then(|| routed.keep(&turn.env.budget));
        self.set_aside.note_topic(reader, routed.message.topic);
        self.add_set_aside(Some(reader), GroupMessage { lsn, metadata, message }, turn);
    }
}

/// Sends a message that has just left `waiting`.
#[inline]
fn give(
    member: &mut LockedSession<'_>,
    routed: &mut RoutedMessage<'_>,
    options: &DeliveryOptions,
    source: MessageSource<'_>,
    waiting: &mut WaitingMessages,
    turn: &mut Turn<'_>,
) {
    let MessageSource::Shared { group, has_durable_members, .. } = source else { return };
    if member.is_remote_member() {
        member.give_remotely(&routed.message, options, turn);
        waiting.queue.add_progress(group, &mut waiting.steps);
        return waiting.steps.stage(group, turn);
    }
    // What a member with a clean session holds at a crash must return to the durable ones.
    if has_durable_members && options.qos == QoS::AtLeastOnce && !member.is_stored() {
        member.record_description(0, None, None, turn);
    }
    member.send(routed, options, source, turn);
    // Leaving the group and entering the member's window are one record, made under the group's lock.
    if member.is_stored() {
        waiting.queue.add_progress(group, &mut waiting.steps);
        if !waiting.steps.is_empty() {
            member.steps().append(&mut waiting.steps);
            member.flush(turn);
        }
    }
}

/// What one group has set aside may take this fraction of `limits.memory`, and these bytes however short memory is. Past
/// that, a message that only some members may read holds up those behind it.
const SET_ASIDE_SHARE: u64 = 8;
const LEAST_SET_ASIDE: u64 = 16 * 1024;

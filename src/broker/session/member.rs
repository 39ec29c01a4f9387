//! A session as a member of Shared Subscriptions. It knows them only by their ids.

use std::collections::BTreeSet;

use super::inflight::Exchange;
use super::state::LockedSession;
use crate::broker::discarding::Lost;
use crate::broker::journal::{Lsn, SessionId};
use crate::broker::queue::Steps;
use crate::mqtt::{Delivery, Message, Metadata, QoS};

/// A message that has left its group's queue and that no member has: it has been given back, or set aside.
pub struct GroupMessage {
    /// Where the group's queue has it in the store, if it does.
    pub lsn: Option<Lsn>,
    pub metadata: Metadata,
    /// Absent if only the store has it.
    pub message: Option<Message>,
}

impl GroupMessage {
    /// Where it can be had if it is discarded.
    pub fn lost(&self, group: SessionId) -> Lost {
        let in_memory = |message: &Message| {
            Lost::InMemory(Delivery { message: message.clone(), options: message.view().as_published() })
        };
        self.lsn
            .map(|lsn| Lost::stored_at(group, lsn))
            .or_else(|| self.message.as_ref().map(in_memory))
            .unwrap_or(Lost::Counted(1))
    }
}

impl LockedSession<'_> {
    /// Whether the client keeps up, and can be sent one more of a group's messages at `qos`.
    #[inline]
    pub fn has_room_for_shared(&self, qos: QoS) -> bool {
        let Some(link) = &self.state.link else {
            return self.remote_member().is_some_and(|member| member.has_room(qos));
        };
        !link.blocked && link.eviction.is_none() && self.has_room(qos) && !self.has_overflow()
    }

    /// Like [`Self::has_room_for_shared`]. If there is no room, the connection calls on `group` once there is.
    #[inline]
    pub fn has_room_or_calls_back(&mut self, group: SessionId, qos: QoS) -> bool {
        let has_room = self.has_room_for_shared(qos);
        if !has_room {
            self.call_back(group);
        }
        has_room
    }

    /// Has the connection call on `group` once it has room.
    pub fn call_back(&mut self, group: SessionId) {
        self.pending().waiting_groups.insert(group);
    }

    /// For a group that the session leaves. A client that never has room could otherwise add ids without limit.
    pub fn cancel_call_back(&mut self, group: SessionId) {
        if let Some(pending) = &mut self.state.pending {
            pending.waiting_groups.remove(&group);
        }
    }

    /// The groups that have asked to be called on, if there is room now.
    pub fn take_waiting_groups(&mut self) -> BTreeSet<SessionId> {
        let has_room = self.has_room_for_shared(QoS::AtLeastOnce);
        let pending = self.state.pending.as_mut().filter(|_| has_room);
        pending.map(|pending| std::mem::take(&mut pending.waiting_groups)).unwrap_or_default()
    }

    /// For a group's steps that must be in one record with the member's own.
    pub fn steps(&mut self) -> &mut Steps {
        &mut self.pending().steps
    }

    /// The groups that may take back messages which are in flight here.
    pub fn source_groups(&self) -> BTreeSet<SessionId> {
        self.state.inflight.iter().filter_map(Exchange::group).collect()
    }

    /// The [`Self::source_groups`], if a message has been found since the last call that the client may not read.
    pub fn take_declined_groups(&mut self) -> BTreeSet<SessionId> {
        let has_declined = self.state.pending.as_mut().is_some_and(|pending| std::mem::take(&mut pending.has_declined));
        if has_declined { &self.source_groups() | &self.remote_source_groups() } else { BTreeSet::new() }
    }

    /// Ends the first exchange from `index` on that `group` may take back, and returns its message.
    pub fn give_back(&mut self, group: SessionId, only_declined: bool, index: &mut usize) -> Option<GroupMessage> {
        let goes = |exchange: &Exchange| {
            exchange.group() == Some(group) && exchange.shared().is_some_and(|it| it.is_declined || !only_declined)
        };
        while !goes(self.state.inflight.get(*index)?) {
            *index += 1;
        }
        let exchange = self.finish(*index)?;
        let metadata = Metadata { size: exchange.size, received: exchange.received, expiry: exchange.shared()?.expiry };
        Some(GroupMessage { lsn: exchange.lsn, metadata, message: exchange.resend?.message })
    }
}

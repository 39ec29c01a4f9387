//! The QoS 1 and 2 messages to a client that have a Packet Identifier and are not yet acknowledged.

use std::collections::VecDeque;

use crate::base::Timestamp;
use crate::broker::discarding::Lost;
use crate::broker::journal::{CommitPoint, Lsn, SessionId, StreamId};

use crate::mqtt::{Delivery, DeliveryOptions, Message, Metadata, PacketId, WeakMessage};

/// In the order of sending. The send quota is derived from this set; nothing else counts it.
pub(super) struct Inflight {
    exchanges: VecDeque<Exchange>,
    next_id: PacketId,
    /// The identifiers have come round to one that is still in use, so each new one must be checked against all.
    has_wrapped: bool,
    /// How many exchanges are not [`Exchange::on_wire`].
    unsent: u16,
    /// The size of the messages that are kept in memory to be resent.
    resend_bytes: u32,
    /// The size of the messages that are kept in memory or in the store, which counts against the session's quota.
    quota_bytes: u32,
}

pub(super) struct Exchange {
    pub id: PacketId,
    pub phase: Phase,
    /// Whether the current connection has been sent the PUBLISH, or the PUBREL once that is due.
    pub on_wire: bool,
    /// Whether any connection may have been sent it.
    pub dup: bool,
    /// Whether the journal has been told of it.
    pub is_recorded: bool,
    /// The message's size, and when it was received.
    pub size: u32,
    pub received: Timestamp,
    /// Where the store keeps the message for this exchange, if it does.
    pub lsn: Option<Lsn>,
    /// Absent if the message will not be sent again, or is an entry of the session's own queue in the store.
    pub resend: Option<Box<Resend>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    AwaitingPubAck,
    AwaitingPubRec,
    /// It awaits PUBACK or PUBREC. Which is not known, as the message has not been fetched since the broker started.
    Restored,
    AwaitingPubComp,
    /// An operator has dropped the message. It keeps its place in the window until its PUBACK, or the connection's end.
    Dropped,
}

/// What it takes to send the message of an exchange again, or later.
pub(super) struct Resend {
    /// Absent while the store or the retained set has it.
    pub message: Option<Message>,
    pub options: DeliveryOptions,
    pub resend_from: ResendFrom,
    /// It may be sent after this commit. `None` until its record is in the journal.
    pub awaited_commit: Option<CommitPoint>,
}

/// What has the message of an exchange.
pub(super) enum ResendFrom {
    /// The session alone.
    Own,
    Shared(FromGroup),
    /// The retained set keeps the message for as long as this refers to it.
    Retained(WeakMessage),
    /// A stream has it at this offset, until it is past the stream's limits.
    Stream(StreamId, u64),
}

/// The Shared Subscription that a message came from, and that takes it back if this client does not.
pub(super) struct FromGroup {
    pub group: SessionId,
    /// The Message Expiry Interval.
    pub expiry: Option<u32>,
    /// The client may no longer read the message.
    pub is_declined: bool,
}

impl Default for Inflight {
    fn default() -> Self {
        Self {
            exchanges: VecDeque::new(),
            next_id: PacketId::FIRST,
            has_wrapped: false,
            unsent: 0,
            resend_bytes: 0,
            quota_bytes: 0,
        }
    }
}

impl Inflight {
    pub fn restored(exchanges: impl IntoIterator<Item = Exchange>) -> Self {
        let mut inflight = Self::default();
        for exchange in exchanges.into_iter().take(u16::MAX.into()) {
            (inflight.next_id, inflight.has_wrapped) = (exchange.id.next(), true);
            inflight.push(exchange);
        }
        inflight
    }

    pub fn len(&self) -> usize {
        self.exchanges.len()
    }

    pub fn unsent(&self) -> usize {
        self.unsent.into()
    }

    pub fn resend_bytes(&self) -> u32 {
        self.resend_bytes
    }

    pub fn quota_bytes(&self) -> u32 {
        self.quota_bytes
    }

    pub fn get(&self, index: usize) -> Option<&Exchange> {
        self.exchanges.get(index)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Exchange> {
        self.exchanges.iter()
    }

    /// An identifier that is not in use [MQTT-2.2.1-4]. There is one, since no window exceeds 65,535.
    #[inline]
    pub fn allocate_id(&mut self) -> PacketId {
        self.has_wrapped |= self.exchanges.front().is_some_and(|oldest| oldest.id == self.next_id);
        loop {
            let id = self.next_id;
            self.next_id = id.next();
            if !self.has_wrapped || self.exchanges.iter().all(|exchange| exchange.id != id) {
                return id;
            }
        }
    }

    #[inline]
    pub fn push(&mut self, exchange: Exchange) {
        self.add(exchange.sums());
        self.exchanges.push_back(exchange);
    }

    #[inline]
    pub fn position(&self, id: PacketId) -> Option<usize> {
        let oldest = self.exchanges.front()?.id;
        // Identifiers are consecutive unless acknowledgements came out of order.
        let guess = usize::from(id.get().wrapping_sub(oldest.get()));
        match self.exchanges.get(guess) {
            Some(exchange) if exchange.id == id => Some(guess),
            _ => self.exchanges.iter().position(|exchange| exchange.id == id),
        }
    }

    /// The one way to change an exchange, which keeps the sums right.
    #[inline(always)]
    pub fn update<T>(&mut self, index: usize, change: impl FnOnce(&mut Exchange) -> T) -> T {
        self.subtract(self.exchanges[index].sums());
        let result = change(&mut self.exchanges[index]);
        self.add(self.exchanges[index].sums());
        result
    }

    /// The sizes may have come from the disk, so the sums must not overflow.
    #[inline]
    fn add(&mut self, (unsent, resend, held): (u16, u32, u32)) {
        self.unsent += unsent;
        self.resend_bytes = self.resend_bytes.wrapping_add(resend);
        self.quota_bytes = self.quota_bytes.wrapping_add(held);
    }

    #[inline]
    fn subtract(&mut self, (unsent, resend, held): (u16, u32, u32)) {
        self.unsent -= unsent;
        self.resend_bytes = self.resend_bytes.wrapping_sub(resend);
        self.quota_bytes = self.quota_bytes.wrapping_sub(held);
    }

    #[inline(always)]
    pub fn remove(&mut self, index: usize) -> Option<Exchange> {
        let exchange = if index == 0 { self.exchanges.pop_front() } else { self.exchanges.remove(index) }?;
        self.subtract(exchange.sums());
        self.has_wrapped &= !self.exchanges.is_empty();
        Some(exchange)
    }

    /// Has the newest exchanges, whose record is in the journal now, wait for `point`. Returns whether there were any.
    pub fn set_awaited_commits(&mut self, point: CommitPoint) -> bool {
        let unsent = self.exchanges.iter_mut().rev().take(self.unsent.into());
        let awaited =
            unsent.filter_map(|exchange| exchange.resend.as_mut()).filter(|resend| resend.awaited_commit.is_none());
        awaited.map(|resend| resend.awaited_commit = Some(point)).count() > 0
    }

    /// Frees the memory of an empty set.
    pub fn shrink(&mut self) {
        if self.exchanges.is_empty() {
            self.exchanges = VecDeque::new();
        }
    }
}

impl Exchange {
    pub fn restored(
        id: PacketId,
        phase: Phase,
        metadata: Metadata,
        lsn: Option<Lsn>,
        resend: Option<Box<Resend>>,
    ) -> Self {
        let Metadata { size, received, .. } = metadata;
        Self { id, phase, on_wire: false, dup: true, is_recorded: true, size, received, lsn, resend }
    }

    pub fn shared(&self) -> Option<&FromGroup> {
        if let ResendFrom::Shared(shared) = &self.resend.as_ref()?.resend_from { Some(shared) } else { None }
    }

    /// The group that may take it back. QoS 2 stays with its member [MQTT-4.8.2-5], unless that has declined it.
    pub fn group(&self) -> Option<SessionId> {
        self.shared()
            .filter(|shared| self.phase == Phase::AwaitingPubAck || shared.is_declined)
            .map(|shared| shared.group)
    }

    /// Whether another member could have it instead: it is QoS 1, or the client cannot have seen it.
    pub fn can_be_declined(&self) -> bool {
        self.phase == Phase::AwaitingPubAck || !self.dup
    }

    pub fn set_declined(&mut self, is_declined: bool) {
        if let Some(Resend { resend_from: ResendFrom::Shared(shared), .. }) = self.resend.as_deref_mut() {
            shared.is_declined = is_declined;
        }
    }

    /// Whether the client has yet to accept the message.
    pub fn is_owed(&self) -> bool {
        !matches!(self.phase, Phase::AwaitingPubComp | Phase::Dropped)
    }

    pub fn stream_entry(&self) -> Option<(StreamId, u64)> {
        if let ResendFrom::Stream(stream, offset) = self.resend.as_ref()?.resend_from {
            Some((stream, offset))
        } else {
            None
        }
    }

    /// Where the message can be had if it is discarded. The exchange is one of the session `owner`.
    pub fn lost(&self, owner: SessionId) -> Lost {
        let resend = self.resend.as_ref().filter(|_| self.stream_entry().is_none());
        let in_memory =
            resend.and_then(|resend| Some(Delivery { message: resend.message()?, options: resend.options.clone() }));
        let queue = self.shared().map_or(owner, |shared| shared.group);
        self.lsn.map(|lsn| Lost::stored_at(queue, lsn)).or(in_memory.map(Lost::InMemory)).unwrap_or(Lost::Counted(1))
    }

    /// Whether the message has to be fetched before it can be sent.
    pub fn is_unloaded(&self) -> bool {
        (self.lsn.is_some() || self.stream_entry().is_some())
            && self.resend.as_ref().is_none_or(|resend| resend.message.is_none())
    }

    /// Gives up the memory of a message that the store has.
    pub fn unload(&mut self) {
        if self.lsn.is_some() || self.stream_entry().is_some() {
            self.resend.take_if(|resend| matches!(resend.resend_from, ResendFrom::Own));
            if let Some(resend) = &mut self.resend {
                resend.message = None;
            }
        }
    }

    /// What it adds to the three sums of [`Inflight`].
    #[inline(always)]
    fn sums(&self) -> (u16, u32, u32) {
        let is_in_memory = self.resend.as_ref().is_some_and(|resend| resend.message.is_some());
        let size_if = |counts| if counts { self.size } else { 0 };
        ((!self.on_wire).into(), size_if(is_in_memory), size_if(is_in_memory || self.lsn.is_some()))
    }
}

impl Resend {
    /// For a message whose identifier is on disk already, or will be before CONNACK.
    pub fn ready(message: Option<Message>, options: DeliveryOptions, resend_from: ResendFrom) -> Box<Self> {
        Box::new(Self { message, options, resend_from, awaited_commit: Some(CommitPoint(0)) })
    }

    pub fn message(&self) -> Option<Message> {
        if let ResendFrom::Retained(message) = &self.resend_from { message.upgrade() } else { self.message.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send(inflight: &mut Inflight) -> u16 {
        let id = inflight.allocate_id();
        inflight.push(Exchange::restored(id, Phase::AwaitingPubAck, Metadata::default(), None, None));
        id.get()
    }

    #[test]
    fn identifiers_wrap_past_zero_and_past_those_in_use() {
        let mut inflight = Inflight::default();
        assert_eq!([send(&mut inflight), send(&mut inflight)], [1, 2]);
        for expected in (3..=u16::MAX).cycle().take(140_000) {
            assert_eq!(send(&mut inflight), expected);
            let index = inflight.position(PacketId::new(expected).unwrap());
            assert_eq!(index, Some(2));
            inflight.remove(2);
        }
    }
}

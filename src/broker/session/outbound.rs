//! The way of a message to a client: offered, queued if it must be, sent, and acknowledged.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Session;
use super::burst::Burst;
use super::inflight::{Exchange, FromGroup, Phase, Resend, ResendFrom};
use super::link::Eviction;
use super::outbox::Outbox;
use super::replay_cursor::ReplayCursor;
use super::state::{Lifetime, LockedSession, SessionState};
use crate::broker::consumer::Consumer;
use crate::broker::journal::{Amount, CommitPoint, Fetched, Lsn, RetainedKey, SessionId, Step, StreamId};
use crate::broker::queue::{Discarded, Persistence, QuotaExceeded, SpaceNeeded};
use crate::broker::turn::Turn;
use crate::config::Overflow;
use crate::mqtt::codec::{PacketType, ReasonCode};
use crate::mqtt::{Delivery, DeliveryOptions, Message, MessageRef, PacketId, QoS, RoutedMessage, WeakMessage};
use crate::observe::Discard;

/// Where a message that is being sent comes from.
#[derive(Clone, Copy)]
pub enum MessageSource<'a> {
    /// Memory: a publisher's turn, or the head of the queue.
    Memory,
    /// The session's own queue in the store.
    Stored(Lsn),
    Retained(&'a Message),
    /// The entry at this offset of a stream.
    Stream(StreamId, u64),
    Shared {
        group: SessionId,
        /// Where the group's queue has it in the store, if it does.
        lsn: Option<Lsn>,
        /// The group has durable members, which are to get it if a crash ends this session.
        has_durable_members: bool,
    },
}

/// What an acknowledgement from the client did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckOutcome {
    Done,
    /// PUBREL is owed.
    Release,
    /// Nothing is in flight under that identifier.
    Unknown,
    /// The exchange under that identifier expects another packet.
    OutOfTurn,
}

/// What a session has for its connection.
#[derive(Default)]
pub struct Output {
    pub outbox: Outbox,
    pub eviction: Option<Eviction>,
    /// More can be sent as soon as the outbox has been.
    pub has_more: bool,
    /// More can be sent after this commit.
    pub awaited_commit: Option<CommitPoint>,
    /// There are retained messages to send, streams to read or groups to call on.
    pub has_other_sources: bool,
}

impl Consumer for Session {
    fn handle_committed(
        self: Arc<Self>,
        lsn: Lsn,
        routed: &mut RoutedMessage<'_>,
        options: &DeliveryOptions,
        turn: &mut Turn<'_>,
    ) {
        let mut session = self.lock();
        let (size, prefetches, has_room) = (routed.message.size(), session.prefetches(), session.has_room(options.qos));
        let queue = &mut session.pending().queue;
        queue.end_transit(size);
        if has_room && queue.is_empty() {
            queue.note_taken(lsn, Amount::one(size));
            session.send_after_wait(routed, options, MessageSource::Stored(lsn), turn);
            // Even a discard is for the connection's next turn to record.
            session.wake(turn);
        } else {
            queue.push_stored(lsn, routed, options, prefetches, turn);
            session.maintain(turn);
        }
    }

    fn handle_fetched(self: Arc<Self>, fetched: Fetched, turn: &mut Turn<'_>) {
        self.lock().handle_fetched(fetched, turn);
    }

    fn sweep(self: Arc<Self>, turn: &mut Turn<'_>) {
        let mut session = self.lock();
        if let Some(pending) = &mut session.state.pending {
            pending.queue.begin_sweep();
            session.maintain(turn);
        }
    }
}

impl LockedSession<'_> {
    /// Hands the connection what is ready to send, unless its socket is `blocked`. The next message wakes it.
    pub fn take_output(&mut self, blocked: bool, turn: &mut Turn<'_>) -> Output {
        let mut output = Output::default();
        if self.state.pending.is_some() || self.state.inflight.unsent() > 0 || self.has_overflow() {
            // The connection is running, so what it sends itself here must not wake it.
            if let Some(link) = &mut self.state.link {
                link.is_asleep = false;
            }
            output.has_more = !blocked && self.fill_outbox(turn);
            self.flush(turn);
            output.awaited_commit = self.awaited_commit(turn);
            output.has_other_sources = self.state.pending.as_ref().is_some_and(|pending| {
                !pending.retained_cursors.is_empty()
                    || !pending.waiting_groups.is_empty()
                    || pending.has_declined
                    || pending.replays.iter().any(ReplayCursor::wants_page)
            });
            self.shrink();
        }
        self.state.inflight.shrink();
        if let Some(link) = &mut self.state.link {
            (link.is_asleep, link.blocked) = (true, blocked);
            output.eviction = link.eviction.clone();
            if !blocked && link.eviction.is_none() {
                output.outbox = link.take_outbox();
            }
        }
        output
    }

    /// Takes a message that matched the session's subscriptions.
    #[inline(always)]
    pub fn offer(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        options: &DeliveryOptions,
        turn: &mut Turn<'_>,
    ) -> Persistence {
        if routed.message.retain
            && let SessionState { pending: Some(pending), link: Some(_), .. } = &mut *self.state
            && !pending.retained_cursors.is_empty()
            && turn.partition.is_some()
        {
            pending.retained_cursors.note_live(routed.message.topic, turn);
        }
        if self.state.remote.is_some() {
            self.offer_remotely(routed, options, turn);
        } else if options.qos == QoS::AtMostOnce {
            self.offer_at_qos_0(routed, options, turn);
        } else if self.can_send_at_once() {
            self.send(routed, options, MessageSource::Memory, turn);
        } else {
            return self.enqueue(routed, options, turn);
        }
        Persistence::Unneeded
    }

    #[inline(always)]
    pub(super) fn offer_at_qos_0(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        options: &DeliveryOptions,
        turn: &mut Turn<'_>,
    ) {
        let link = self.state.link.as_mut().ok_or(Discard::Offline);
        if let Err(reason) = link.and_then(|link| link.offer(routed, options, turn)) {
            self.discard().count_on(reason, routed.message.topic, turn);
        }
    }

    /// Does what [`Self::offer`] would do for each message.
    pub fn offer_burst(&mut self, burst: &mut Burst, options: &DeliveryOptions, turn: &mut Turn<'_>) {
        let SessionState { link, remote, .. } = &mut *self.state;
        if remote.is_some() || !link.as_mut().is_some_and(|link| link.try_send_burst(burst, options, turn)) {
            burst.for_each(|message| _ = self.offer(&mut RoutedMessage::borrowed(message), options, turn));
        }
    }

    /// Whether [`Self::offer`] can take a QoS 1 or 2 message without loss.
    pub fn admits(&mut self, need: SpaceNeeded, turn: &Turn<'_>) -> Result<(), QuotaExceeded> {
        let (at_least, other_bytes) = (self.min_persistence(), self.state.inflight.quota_bytes());
        if self.held_bytes() > turn.settings.storage.session_quota / 2
            && turn.settings.storage.overflow == Overflow::Refuse
        {
            Err(QuotaExceeded::Queue)
        } else if self.can_send_at_once() {
            Ok(())
        } else {
            self.pending().queue.admits(at_least, need, other_bytes.into(), turn)
        }
    }

    fn min_persistence(&self) -> Persistence {
        if self.state.journaled { Persistence::Durable } else { Persistence::Unneeded }
    }

    #[inline]
    fn can_send_at_once(&self) -> bool {
        !self.state.journaled
            && self.has_room(QoS::AtLeastOnce)
            && self.state.pending.as_ref().is_none_or(|pending| pending.queue.can_be_bypassed())
    }

    fn enqueue(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        options: &DeliveryOptions,
        turn: &mut Turn<'_>,
    ) -> Persistence {
        // A bridge has raised its QoS. Its publisher cannot be refused, so it must not take the store past its limit.
        if routed.message.qos == QoS::AtMostOnce
            && let Err(exceeded) = self.admits(SpaceNeeded::of(&routed.message, turn), turn)
        {
            self.discard_over_quota(exceeded, &routed.message, options, turn);
            return Persistence::Unneeded;
        }
        let at_least = self.min_persistence();
        let persistence = self.pending().queue.push(routed, options, at_least, turn);
        match persistence {
            Persistence::Unneeded => self.maintain(turn),
            Persistence::Spilled if !self.state.stored => self.record_description(0, None, None, turn),
            _ => {}
        }
        persistence
    }

    /// Takes the store's answer to a request.
    pub fn handle_fetched(&mut self, mut fetched: Fetched, turn: &mut Turn<'_>) {
        let prefetches = self.prefetches();
        let discarded = self.pending().queue.handle_fetched(&mut fetched, prefetches, turn);
        self.count_discarded(discarded, turn);
        self.handle_fetched_resends(fetched, turn);
        self.maintain(turn);
        self.flush(turn);
        self.wake(turn);
    }

    #[inline]
    pub fn wake(&mut self, turn: &mut Turn<'_>) {
        if let Some(link) = &mut self.state.link {
            link.wake(turn);
        }
    }

    /// Whether the front of its queue is wanted in memory.
    #[inline]
    fn prefetches(&self) -> bool {
        self.is_online() || self.is_leaving()
    }

    /// Discards the oldest entries of the queue until at most `bytes` are left.
    pub fn shorten_to(&mut self, bytes: u64, turn: &mut Turn<'_>) {
        self.pending().queue.shorten_to(bytes);
        self.maintain(turn);
    }

    pub(super) fn maintain(&mut self, turn: &mut Turn<'_>) {
        let (id, prefetches) = (self.session.id, self.prefetches());
        // Messages to resend come before the queue, and the store takes one request at a time.
        self.fetch_resends(turn);
        let other_bytes = self.state.inflight.quota_bytes().into();
        let Some(pending) = &mut self.state.pending else { return };
        let discarded = pending.queue.maintain(id, prefetches, other_bytes, turn);
        if self.count_discarded(discarded, turn) {
            self.flush(turn);
        }
        self.schedule_sweep(turn);
    }

    /// Counts what the queue has discarded. Returns whether there was anything.
    fn count_discarded(&mut self, discarded: Discarded, turn: &mut Turn<'_>) -> bool {
        discarded.into_iter().map(|(reason, lost)| self.discard().lost(reason, lost, turn)).count() > 0
    }

    pub(super) fn schedule_sweep(&mut self, turn: &Turn<'_>) {
        if let Some(due) = self.state.pending.as_mut().and_then(|pending| pending.queue.take_sweep_time()) {
            turn.env.sweeps.schedule(self.session.id, due, self.session.clone());
            self.session.is_swept.store(true, Relaxed);
        }
    }

    /// Whether the connection can be sent one more message at `qos` [MQTT-3.3.4-9].
    #[inline]
    pub(super) fn has_room(&self, qos: QoS) -> bool {
        let inflight = &self.state.inflight;
        self.state.link.as_ref().is_some_and(|link| {
            let window_is_open = || {
                inflight.len() < link.settings.window.into()
                    && inflight.resend_bytes() < RESEND_LIMIT
                    && inflight.quota_bytes() <= link.max_quota_bytes
            };
            link.has_room() && (qos == QoS::AtMostOnce || window_is_open())
        })
    }

    /// Fills the outbox from what waits. Returns whether it stopped only because the outbox is full or the turn is long.
    pub(super) fn fill_outbox(&mut self, turn: &mut Turn<'_>) -> bool {
        self.send_unsent(turn);
        let mut budget = FILL_LIMIT;
        // The queue, the QoS 0 overflow and the streams take turns, so that none starves.
        while budget > 0 && (self.send_from_queue(turn) | self.send_from_overflow(turn) | self.send_from_stream(turn)) {
            budget -= 1;
        }
        self.maintain(turn);
        budget == 0 || self.state.link.as_ref().is_some_and(|link| !link.has_room())
    }

    fn send_from_queue(&mut self, turn: &mut Turn<'_>) -> bool {
        let has_room = self.has_room(QoS::AtLeastOnce);
        let entry = self.state.pending.as_mut().filter(|_| has_room).and_then(|pending| pending.queue.pop());
        entry.map(|entry| self.send_waiting(&entry.delivery, entry.lsn, turn)).is_some()
    }

    fn send_from_overflow(&mut self, turn: &mut Turn<'_>) -> bool {
        let delivery = self.state.link.as_mut().and_then(|link| link.pop_overflow());
        delivery.map(|delivery| self.send_waiting(&delivery, None, turn)).is_some()
    }

    fn send_waiting(&mut self, delivery: &Delivery, lsn: Option<Lsn>, turn: &mut Turn<'_>) {
        let source = lsn.map_or(MessageSource::Memory, MessageSource::Stored);
        self.send_after_wait(&mut RoutedMessage::owned(&delivery.message), &delivery.options, source, turn);
    }

    #[inline(always)]
    fn send_after_wait(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        options: &DeliveryOptions,
        source: MessageSource<'_>,
        turn: &mut Turn<'_>,
    ) {
        if routed.message.is_expired(turn.now) {
            self.discard().message(Discard::Expired, &routed.message, options, turn); // [MQTT-3.3.2-5]
        } else if self.may_read(routed.message.topic()) {
            self.send(routed, options, source, turn);
        } else {
            self.discard_denied(&routed.message, options, turn);
        }
    }

    /// Starts the delivery of a message for which there is room.
    #[inline]
    pub fn send(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        options: &DeliveryOptions,
        source: MessageSource<'_>,
        turn: &mut Turn<'_>,
    ) {
        match (self.try_send(routed, options, source, turn), source) {
            (Ok(()), _) => {}
            (Err(Discard::Offline), _) if self.is_remote_member() => self.give_remotely(&routed.message, options, turn),
            // The message stays where it is.
            (Err(reason), MessageSource::Retained(_) | MessageSource::Stream(..)) => {
                self.discard().count_on(reason, routed.message.topic, turn)
            }
            (Err(reason), _) => self.discard().message(reason, &routed.message, options, turn),
        }
    }

    #[inline]
    fn try_send(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        options: &DeliveryOptions,
        source: MessageSource<'_>,
        turn: &mut Turn<'_>,
    ) -> Result<(), Discard> {
        let (lifetime, state) = (self.session.lifetime, &mut *self.state);
        let link = state.link.as_mut().ok_or(Discard::Offline)?;
        let limited = link.limit(options);
        let options = limited.as_ref().unwrap_or(options);
        let phase = match options.qos {
            QoS::AtMostOnce => return link.write(routed, options, None, false, turn),
            QoS::AtLeastOnce => Phase::AwaitingPubAck,
            QoS::ExactlyOnce => Phase::AwaitingPubRec,
        };
        let id = state.inflight.allocate_id();
        // A QoS 2 identifier must be on disk before the client sees it. Otherwise, after a crash, the message would be
        // sent again under another and be taken for a new one.
        let awaits_commit = state.journaled && options.qos == QoS::ExactlyOnce;
        let on_wire = !awaits_commit && state.inflight.unsent() == 0;
        if on_wire {
            link.write(routed, options, Some(id), false, turn)?;
        } else {
            link.wake(turn);
        }
        let is_returnable = phase == Phase::AwaitingPubAck || !on_wire;
        let (is_recorded, lsn) = match source {
            MessageSource::Shared { lsn, has_durable_members, .. } => {
                (state.journaled || (has_durable_members && phase == Phase::AwaitingPubAck), lsn)
            }
            MessageSource::Stored(lsn) => (state.journaled, Some(lsn)),
            MessageSource::Memory | MessageSource::Retained(_) | MessageSource::Stream(..) => (state.journaled, None),
        };
        // The store keeps an entry that has left its queue only for an exchange that it knows of.
        let lsn = lsn.filter(|_| is_recorded);
        let is_resent = !on_wire || lifetime != Lifetime::Connection;
        // Even a message that is never resent may become a dead letter.
        let is_kept = || is_resent || turn.env.dead_letters.are_on();
        let resend_from = match source {
            MessageSource::Shared { group, .. } if is_returnable || is_recorded => {
                let expiry = routed.message.expiry;
                Some(ResendFrom::Shared(FromGroup { group, expiry, is_declined: false }))
            }
            MessageSource::Retained(message) => is_resent.then(|| ResendFrom::Retained(WeakMessage::of(message))),
            MessageSource::Stream(stream, offset) => is_resent.then_some(ResendFrom::Stream(stream, offset)),
            _ => (!on_wire || (lsn.is_none() && is_kept())).then_some(ResendFrom::Own),
        };
        let resend = resend_from.map(|resend_from| {
            let is_stored = lsn.is_some() || matches!(resend_from, ResendFrom::Stream(..));
            let is_elsewhere = matches!(resend_from, ResendFrom::Retained(_)) || (on_wire && is_stored);
            let message = (!is_elsewhere).then(|| routed.keep(&turn.env.budget));
            let awaited_commit = (!awaits_commit).then_some(CommitPoint(0));
            Box::new(Resend { message, options: options.clone(), resend_from, awaited_commit })
        });
        let (size, received) = (routed.message.size() as u32, routed.message.received);
        state.inflight.push(Exchange { id, phase, on_wire, dup: on_wire, is_recorded, size, received, lsn, resend });
        if is_recorded {
            let step = sent(id, &routed.message, options.clone(), source);
            self.pending().steps.push(&step);
        }
        Ok(())
    }

    /// Takes PUBACK, PUBREC or PUBCOMP.
    #[inline]
    pub fn acknowledge(
        &mut self,
        kind: PacketType,
        id: PacketId,
        reason: ReasonCode,
        turn: &mut Turn<'_>,
    ) -> AckOutcome {
        let inflight = &mut self.state.inflight;
        let found = inflight.position(id);
        turn.work += found.unwrap_or(inflight.len()) / SEARCHED_PER_WORK;
        let Some(index) = found else { return AckOutcome::Unknown };
        match (kind, inflight.get(index).map(|exchange| exchange.phase)) {
            (PacketType::PubRec, Some(Phase::AwaitingPubComp)) => return AckOutcome::Release,
            (PacketType::PubRec, Some(Phase::AwaitingPubRec | Phase::Restored)) if !reason.is_failure() => {
                self.await_pubcomp(index);
                self.state.inflight.update(index, |exchange| (exchange.on_wire, exchange.resend) = (true, None));
                return AckOutcome::Release;
            }
            (PacketType::PubAck, Some(Phase::AwaitingPubAck | Phase::Restored | Phase::Dropped))
            | (PacketType::PubRec, Some(Phase::AwaitingPubRec | Phase::Restored))
            | (PacketType::PubComp, Some(Phase::AwaitingPubComp)) => {}
            _ => return AckOutcome::OutOfTurn,
        }
        if reason.is_failure() {
            self.discard_exchange(index, Discard::Rejected, turn); // [MQTT-4.4.0-2] [MQTT-4.8.2-6]
        }
        self.finish(index);
        AckOutcome::Done
    }

    /// Discards the message of an exchange, if that is still owed. The caller ends the exchange.
    #[cold]
    pub(super) fn discard_exchange(&mut self, index: usize, reason: Discard, turn: &mut Turn<'_>) {
        if let Some(lost) = self.state.inflight.get(index).filter(|it| it.is_owed()).map(|it| it.lost(self.session.id))
        {
            self.discard().lost(reason, lost, turn);
        }
    }

    #[inline(always)]
    pub(super) fn finish(&mut self, index: usize) -> Option<Exchange> {
        let exchange = self.state.inflight.remove(index)?;
        if exchange.is_recorded {
            let steps = &mut self.pending().steps;
            steps.push(&Step::Done { id: exchange.id });
            steps.note_freed(exchange.lsn.map_or(0, |_| exchange.size));
        }
        Some(exchange)
    }

    /// Lets go of the message of a QoS 2 exchange, of which only PUBREL and PUBCOMP are left.
    #[inline(always)]
    pub(super) fn await_pubcomp(&mut self, index: usize) {
        let recorded = self.state.inflight.update(index, |exchange| {
            exchange.phase = Phase::AwaitingPubComp;
            let stored = exchange.lsn.take().map_or(0, |_| exchange.size);
            exchange.is_recorded.then_some((exchange.id, stored))
        });
        if let Some((id, stored)) = recorded {
            let steps = &mut self.pending().steps;
            steps.push(&Step::Released { id });
            steps.note_freed(stored);
        }
    }
}

/// The step for a message that is in flight. It has the message's bytes only if the store has them nowhere else.
#[inline]
fn sent<'a>(id: PacketId, message: &MessageRef<'a>, options: DeliveryOptions, source: MessageSource<'_>) -> Step<'a> {
    let (message, metadata) = (*message, message.metadata());
    match source {
        MessageSource::Stored(lsn) => Step::SentEntry { id, lsn, metadata },
        MessageSource::Shared { group, lsn: Some(lsn), .. } => Step::SentShared { id, options, group, lsn, metadata },
        MessageSource::Shared { group, .. } => Step::SentCopy { id, options, group: Some(group), message },
        MessageSource::Stream(stream, offset) => Step::SentReplayed { id, options, stream, offset, metadata },
        MessageSource::Retained(_) => Step::SentRetained { id, options, key: RetainedKey::of(&message) },
        MessageSource::Memory => Step::SentCopy { id, options, group: None, message },
    }
}

/// While the messages kept for exchanges take this much memory, the window is closed.
pub(super) const RESEND_LIMIT: u32 = 4 * 1024 * 1024;

/// Looking through so many exchanges is the work of a delivery.
const SEARCHED_PER_WORK: usize = 64;

/// The most messages that one filling of the outbox takes from the queue, and from the overflow. Only discards can reach
/// it before the outbox is full.
const FILL_LIMIT: usize = 65_536;

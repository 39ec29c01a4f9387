//! Sessions that another node holds, and entries that a back end puts into queues by itself.
//!
//! Publishers route to a remote session like to any other. QoS 0 is forwarded to its holder, and the rest goes through
//! the journal.

use std::sync::Arc;

use super::Session;
use super::burst::Burst;
use super::inflight::Inflight;
use super::state::LockedSession;
use crate::base::Timestamp;
use crate::broker::backend::Forwarded;
use crate::broker::journal::{Amount, Lsn, NodeId, Readers, Step, StoredRange};
use crate::broker::queue::{Persistence, QuotaExceeded};
use crate::broker::turn::Turn;
use crate::mqtt::{DeliveryOptions, QoS, RoutedMessage};
use crate::observe::Discard;

impl Session {
    pub fn is_remote(self: &Arc<Self>) -> bool {
        self.lock().state.holder.is_some()
    }
}

impl LockedSession<'_> {
    /// Whether its client is connected, to whichever node.
    pub fn is_present(&self) -> bool {
        self.is_online() || self.state.is_online_remotely
    }

    /// Says where a session is that this node does not hold.
    pub fn set_holder(&mut self, holder: NodeId, is_online: bool) {
        (self.state.holder, self.state.is_online_remotely) = (Some(holder), is_online);
    }

    /// Lets go of an offline session, which must have been flushed. `holder` answers for it from now on.
    pub fn hand_over(&mut self, holder: NodeId, turn: &mut Turn<'_>) {
        self.state.pending = None;
        self.state.inflight = Inflight::default();
        self.state.stored = false;
        if let Some(store) = &turn.env.store {
            store.consumers.remove(&self.session.id);
        }
        self.cancel_sweep(turn);
        self.set_holder(holder, false);
    }

    /// Takes entries that the back end has added to the queue. Those from this node `were_in_transit`.
    /// None of them expires before `expires`.
    pub fn take_entries(
        &mut self,
        entries: StoredRange,
        were_in_transit: Amount,
        expires: Timestamp,
        turn: &mut Turn<'_>,
    ) {
        if self.state.holder.is_none() {
            self.pending().queue.extend(entries, were_in_transit, expires);
            self.maintain(turn);
        }
    }

    /// Discards the oldest entries of the queue until at most `bytes` are left.
    pub fn shorten_to(&mut self, bytes: u64, turn: &mut Turn<'_>) {
        if self.state.holder.is_none() {
            self.pending().queue.shorten_to(bytes);
            self.maintain(turn);
        }
    }

    /// Notes which of the entries that have just been fetched were given to the session by groups.
    pub fn note_returnable(&mut self, entries: Vec<(Lsn, Option<Readers>)>) {
        let has_unsent = self.state.inflight.unsent() > 0;
        let pending = self.pending();
        if !has_unsent {
            let first_unsent = pending.queue.front().and_then(|entry| entry.lsn).unwrap_or(Lsn(u64::MAX));
            pending.returnable = pending.returnable.split_off(&first_unsent);
        }
        pending.returnable.extend(entries);
    }

    /// Returns an entry that the client may not read to the back end, if a group gave it.
    pub(super) fn decline(&mut self, lsn: Lsn) -> bool {
        let Some(readers) = self.state.pending.as_mut().and_then(|pending| pending.returnable.remove(&lsn)) else {
            return false;
        };
        // Even a member that is not told of its other progress must say this, or the message would be gone.
        self.pending().steps.push(&Step::Declined { lsn, readers });
        true
    }

    /// Takes a QoS 0 message that another node has routed.
    pub fn take_forwarded(&mut self, routed: &mut RoutedMessage<'_>, options: &DeliveryOptions, turn: &mut Turn<'_>) {
        if options.qos == QoS::AtMostOnce && self.check_may_read(routed.message.topic(), turn) {
            self.offer(routed, options, turn);
        }
    }

    /// Like [`Self::offer`], for a message that must not be sent before the back end has accepted it.
    pub fn offer_after_commit(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        options: &DeliveryOptions,
        turn: &mut Turn<'_>,
    ) -> Persistence {
        // The pipeline checks the room only for messages above QoS 0.
        let is_unchecked = options.qos.min(routed.message.qos) == QoS::AtMostOnce;
        if is_unchecked && !QuotaExceeded::fits_in_backend(&self.session.client_id, &routed.message, turn) {
            self.discard().count_on(Discard::OverQuota, routed.message.topic, turn);
            Persistence::Unneeded
        } else if self.state.holder.is_some() {
            Persistence::Durable
        } else {
            self.pending().queue.push(routed, options, Persistence::Durable, turn)
        }
    }

    #[inline(never)]
    pub(super) fn offer_remotely(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        options: &DeliveryOptions,
        turn: &Turn<'_>,
    ) -> Persistence {
        let RoutedMessage { message, serial, .. } = routed;
        if options.qos == QoS::AtMostOnce {
            self.forward(options, Forwarded { count: 1, each: &|take| take(*message), serial }, turn);
        } else if message.qos == QoS::AtMostOnce
            && !QuotaExceeded::fits_in_backend(&self.session.client_id, message, turn)
        {
            self.discard().count_on(Discard::OverQuota, message.topic, turn);
        } else {
            return Persistence::Durable;
        }
        Persistence::Unneeded
    }

    pub(super) fn forward_burst(&mut self, burst: &mut Burst, options: &DeliveryOptions, turn: &Turn<'_>) {
        let mut serial = burst.serial;
        let messages = Forwarded { count: burst.len(), each: &|take| burst.for_each(take), serial: &mut serial };
        self.forward(options, messages, turn);
        burst.serial = serial;
    }

    fn forward(&mut self, options: &DeliveryOptions, messages: Forwarded<'_>, turn: &Turn<'_>) {
        let count = messages.count as u64;
        if let Some(holder) = self.state.holder
            && let Err(reason) = turn.backend.forward((holder, self.session.id), options, messages)
        {
            self.discard().count(reason, count, turn);
        }
    }
}

//! Sending retained messages to a new subscription from a cursor, as fast as its client takes them.

use std::collections::BTreeSet;

use super::cursor::{RetainedCursor, digest};
use super::outbound::MessageSource;
use super::state::{LockedSession, PeerKind};
use crate::broker::journal::{Record, RetainedKey, Step, Urgency};
use crate::broker::retained::{Retained, RetainedEntry};
use crate::broker::turn::Turn;
use crate::mqtt::{DeliveryOptions, Message, QoS, RoutedMessage, SubscriptionOptions, TopicFilter, WeakMessage};
use crate::observe::{Event, clip};

impl LockedSession<'_> {
    /// Owes the client the retained messages up to `version` that match `filter`, from the topic `from` on.
    pub fn start_retained(&mut self, filter: &str, subscription: SubscriptionOptions, from: Vec<u8>, version: u64) {
        self.step(&Step::SendingRetained { filter, from: &from });
        let cursor = RetainedCursor { subscription, from, version, overtaken: BTreeSet::new(), sent: None };
        self.pending().retained_cursors.0.insert(filter.into(), cursor);
    }

    /// For a subscription that is removed or replaced. Returns where its cursor stood, if it had one.
    pub fn cancel_retained(&mut self, filter: &str) -> Option<(Vec<u8>, u64)> {
        let cursor = self.state.pending.as_mut()?.retained_cursors.0.remove(filter)?;
        self.step(&Step::SentAllRetained { filter });
        Some((cursor.from, cursor.version))
    }

    /// For a subscription that every publisher has come to know. What is retained after `version` reaches it live.
    pub fn limit_retained_to(&mut self, filter: &str, version: u64) {
        if let Some(cursor) = self.state.pending.as_mut().and_then(|pending| pending.retained_cursors.0.get_mut(filter))
        {
            cursor.version = cursor.version.min(version);
        }
    }

    /// A durable session records each retained message that it is sent above QoS 0, and that frees no space.
    pub fn retained_awaits_store(&self, turn: &Turn<'_>) -> bool {
        let next = self.state.pending.as_ref().and_then(|pending| pending.retained_cursors.0.values().next());
        self.state.journaled
            && next.is_some_and(|cursor| {
                cursor.subscription.qos.max(self.session.kind.min_retained_qos()) != QoS::AtMostOnce
            })
            && turn.is_store_overloaded()
    }

    /// Sends what there is room for. The caller's lock on `retained` keeps an old value from following a newer one.
    /// Returns whether it stopped only to keep the turn short.
    pub fn send_retained(&mut self, retained: &Retained, system: &Retained, turn: &mut Turn<'_>) -> bool {
        // A bridge's queue may hold an older value than the retained set, and the remote end keeps whichever comes last.
        if self.session.kind == PeerKind::Bridge && self.state.pending.as_ref().is_some_and(|it| !it.queue.is_empty()) {
            return false;
        }
        for _ in 0..FILTERS_PER_TURN {
            if self.retained_awaits_store(turn) {
                return true;
            }
            let Some((owed, mut cursor)) =
                self.state.pending.as_mut().and_then(|pending| pending.retained_cursors.0.pop_first())
            else {
                return false;
            };
            let (filter, RetainedCursor { subscription, from, version, overtaken, sent: so_far }) =
                (&*owed, &mut cursor);
            let (mut full, mut sent) = (false, false);
            let is_system = TopicFilter::from_validated(filter).is_system();
            let retained = if is_system { system } else { retained };
            let finished = retained.scan(filter, from, STEPS_PER_FILTER, |entry| {
                let message = entry.message.view();
                let own = subscription.no_local && entry.publisher == self.session.client_id; // [MQTT-3.8.3-3]
                if own
                    || entry.version > *version
                    || (!overtaken.is_empty() && overtaken.contains(&digest(message.topic)))
                    || message.is_expired(turn.now)
                    || !self.check_may_read(message.topic(), turn)
                {
                    return true;
                }
                let mut options = DeliveryOptions { retain: true, ..subscription.delivery_options(message.qos, true) };
                options.qos = options.qos.max(self.session.kind.min_retained_qos());
                full = !self.has_room(options.qos);
                if !full {
                    sent = true;
                    let (count, oldest) = so_far.get_or_insert_with(|| (0, entry.clone()));
                    *count += 1;
                    if message.received < oldest.message.view().received {
                        *oldest = entry.clone();
                    }
                    let is_partition = turn.partition.is_some();
                    let copy = (is_partition && !is_system && options.qos != QoS::AtMostOnce && self.state.journaled)
                        .then(|| stored_copy(&entry.message, turn))
                        .flatten();
                    let source = match &copy {
                        Some((copy, _)) => MessageSource::Retained(copy),
                        // The store has no copy of the broker's own.
                        None if is_system || is_partition => MessageSource::Memory,
                        None => MessageSource::Retained(&entry.message),
                    };
                    self.send(&mut RoutedMessage::owned(&entry.message), &options, source, turn);
                }
                !full
            });
            if !finished {
                if sent {
                    self.step(&Step::SendingRetained { filter, from });
                }
                self.pending().retained_cursors.0.insert(owed, cursor);
                return !full;
            }
            self.step(&Step::SentAllRetained { filter });
            if let Some((count, RetainedEntry { message, publisher, .. })) = so_far.take() {
                let (filter, publisher, message) = (clip(filter), clip(publisher), message.view());
                let (topic, published) = (clip(message.topic().text()), message.received);
                let event = Event::SentRetained { filter, count, topic, publisher, published };
                turn.observers.recorder.record(&self.session.client_id, turn.now, event);
            }
        }
        true
    }
}

/// For a partition that is about to send a retained message. Returns the copy that its store has for all its sessions,
/// with a reference that keeps it there. `None` if each session is to store its own.
fn stored_copy(message: &Message, turn: &mut Turn<'_>) -> Option<(Message, WeakMessage)> {
    let view = Some(message.view()).filter(|view| view.size() > SMALL_RETAINED)?;
    let (key, stored) = (RetainedKey::of(&view), &mut *turn.env.store.as_ref()?.retained.write());
    if stored.find(&key).is_none() && stored.has_room_for_superseded(&view, &turn.env.budget) {
        stored.restore_superseded(&view);
    }
    let copy = stored.find(&key)?;
    // A checkpoint leaves out what is not in flight.
    if !copy.has_weak_refs() {
        turn.record(&Record::Superseded(view), Urgency::Lazy);
    }
    Some((copy.clone(), WeakMessage::of(copy)))
}

/// In bytes. Up to this, a copy costs the store little more than a reference.
const SMALL_RETAINED: usize = 512;
const FILTERS_PER_TURN: usize = 32;
const STEPS_PER_FILTER: usize = 2048;

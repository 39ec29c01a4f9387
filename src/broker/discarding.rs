//! The one way by which a session or a group gives a message up. It is counted, its topic is noted, and above QoS 0 it
//! becomes a dead letter.

use std::sync::Arc;

use super::dead_letters::{self, Letter};
use super::journal::{DiscardedEntries, Lsn, Selection, SessionId};
use super::turn::Turn;
use crate::mqtt::{Delivery, DeliveryOptions, MessageRef, QoS};
use crate::observe::{Discard, DiscardCounts};

/// Whoever was to get the messages.
pub struct Addressee<'a> {
    /// A client id, or the filter of a Shared Subscription.
    pub name: &'a Arc<str>,
    pub counts: &'a mut Option<Arc<DiscardCounts>>,
}

/// Messages that are being discarded, and where they can be had.
pub enum Lost {
    InMemory(Delivery),
    /// So many entries of a queue.
    Stored(SessionId, Selection, u64),
    /// So many that are on their way through the journal to a queue that ends.
    InTransit(SessionId, u64),
    /// So many that cannot be had, or that are kept elsewhere.
    Counted(u64),
}

impl Lost {
    pub fn stored_at(queue: SessionId, lsn: Lsn) -> Self {
        Self::Stored(queue, Selection::Positions(vec![lsn]), 1)
    }

    /// Adds to a list, or to the last of it.
    pub fn add_to(self, all: &mut Vec<Self>) {
        if !all.last_mut().is_some_and(|last| last.join(&self)) {
            all.push(self);
        }
    }

    /// Takes in single entries that follow its own in one queue, so that the store is asked for them together. Returns
    /// whether `next` is such.
    pub fn join(&mut self, next: &Self) -> bool {
        let (
            Self::Stored(queue, Selection::Positions(positions), count),
            Self::Stored(same, Selection::Positions(more), added),
        ) = (self, next)
        else {
            return false;
        };
        let follows = queue == same && positions.last() < more.first();
        if follows {
            positions.extend(more);
            *count += added;
        }
        follows
    }
}

impl Addressee<'_> {
    pub fn count(&mut self, reason: Discard, messages: u64, turn: &Turn<'_>) {
        turn.observers.discards.count(self.counts, self.name, reason, messages);
    }

    /// Counts a message that is not to become a dead letter.
    #[inline]
    pub fn count_on(&mut self, reason: Discard, topic: &[u8], turn: &Turn<'_>) {
        self.count(reason, 1, turn);
        if let Some(counts) = self.counts.as_ref().filter(|counts| counts.wants_topics(reason)) {
            counts.add_topic(reason, topic);
        }
    }

    /// For a message that was to be sent with these `options`.
    pub fn message(
        &mut self,
        reason: Discard,
        message: &MessageRef<'_>,
        options: &DeliveryOptions,
        turn: &mut Turn<'_>,
    ) {
        self.count_on(reason, message.topic, turn);
        if options.qos != QoS::AtMostOnce {
            let recipient = Some(&**self.name);
            dead_letters::keep(
                Letter { reason: reason.name(), detail: "", recipient, publisher: "", user: None, message, options },
                turn,
            );
        }
    }

    /// It must come before the record that takes the messages from their queue.
    pub fn lost(&mut self, reason: Discard, lost: Lost, turn: &mut Turn<'_>) {
        match lost {
            Lost::InMemory(Delivery { message, options }) => self.message(reason, &message.view(), &options, turn),
            Lost::Stored(_, _, 0) | Lost::InTransit(_, 0) => {}
            Lost::Stored(queue, selection, count) => {
                let has_topics = self.counts.as_ref().is_some_and(|counts| !counts.wants_topics(reason));
                self.count(reason, count, turn);
                let counts = self.counts.clone().filter(|_| !has_topics && turn.observers.recorder.has_history());
                if counts.is_some() || turn.env.dead_letters.are_on() {
                    let (reason, recipient) = (reason.name().into(), self.name.to_string());
                    dead_letters::add_stored(
                        DiscardedEntries { queue, selection, count, reason, recipient },
                        counts,
                        turn,
                    );
                }
            }
            Lost::InTransit(queue, count) => {
                self.count(reason, count, turn);
                if turn.env.dead_letters.are_on() {
                    turn.env.dead_letters.lock().ended.insert(queue, (self.name.clone(), count));
                }
            }
            Lost::Counted(count) => self.count(reason, count, turn),
        }
    }

    /// Gives the next report an example for `reason`, unless it has one. The discard must have been counted.
    pub fn set_example(&self, reason: Discard, describe: impl FnOnce() -> String) {
        if let Some(counts) = &self.counts {
            counts.set_example(reason, describe);
        }
    }
}

/// For a message that has come through the journal for a queue that has ended, which counted it as it did.
#[cold]
pub fn discard_late(queue: SessionId, message: &MessageRef<'_>, options: &DeliveryOptions, turn: &mut Turn<'_>) {
    let mut state = turn.env.dead_letters.lock();
    if let Some((name, count)) = state.ended.remove(&queue) {
        state.ended.extend((count > 1).then(|| (queue, (name.clone(), count - 1))));
        drop(state);
        let (reason, recipient) = (Discard::SessionEnded.name(), Some(&*name));
        dead_letters::keep(Letter { reason, detail: "", recipient, publisher: "", user: None, message, options }, turn);
    }
    turn.note_freed(message.size() as u64);
}

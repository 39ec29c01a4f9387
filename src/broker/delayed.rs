//! The messages that wait until they are due. They are in memory, and the journal has each of them too.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::journal::{DelayedRef, Record, RepeatGuard};
use super::turn::Turn;
use crate::auth::StoredPrincipal;
use crate::base::{Budget, Timestamp};
use crate::config;
use crate::mqtt::Message;

#[derive(Default)]
pub struct Delayed {
    waiting: Mutex<DelayedSet>,
    /// Tells whoever publishes them that another is now the first to be due.
    pub has_new_first: Notify,
}

#[derive(Default)]
pub struct DelayedSet {
    by_id: BTreeMap<u64, Arc<DelayedMessage>>,
    order: BTreeSet<Place>,
    /// Ids count from 1, and none is used twice.
    last_id: u64,
    bytes: u64,
}

/// When a message is due, and its id. Those that are due together go in the order of their arrival.
pub type Place = (Timestamp, u64);

pub struct DelayedMessage {
    pub due: Timestamp,
    pub publisher: Box<str>,
    pub principal: StoredPrincipal,
    pub message: Message,
}

impl Delayed {
    pub fn restored(waiting: DelayedSet) -> Self {
        Self { waiting: waiting.into(), has_new_first: Notify::new() }
    }

    pub fn lock(&self) -> MutexGuard<'_, DelayedSet> {
        self.waiting.lock()
    }

    /// Keeps a message if `limits` allow, and returns its id.
    pub fn add(
        &self,
        delayed: DelayedRef<'_>,
        repeat_guard: Option<RepeatGuard>,
        limits: config::Delayed,
        turn: &mut Turn<'_>,
    ) -> Option<u64> {
        let (owned, waiting) = (DelayedMessage::new(&delayed), &mut *self.lock());
        if waiting.by_id.len() >= limits.max_messages || waiting.bytes + owned.size() > limits.max_size {
            return None;
        }
        let id = waiting.last_id + 1;
        if waiting.order.first().is_none_or(|&(first, _)| owned.due < first) {
            self.has_new_first.notify_one();
        }
        waiting.insert(id, owned);
        // The journal has it before the lock is let go, and so before the record that ends it.
        turn.stage(&Record::Delayed { repeat_guard, id, delayed: delayed.into() });
        turn.submit();
        Some(id)
    }

    /// Returns the message if it was still waiting.
    pub fn cancel(&self, id: u64, turn: &mut Turn<'_>) -> Option<Arc<DelayedMessage>> {
        let cancelled = Some(self.lock()).filter(|waiting| waiting.by_id.contains_key(&id))?.remove(id)?;
        turn.stage_repeat_guard(Some(RepeatGuard::Delayed { id }));
        turn.require_commit();
        Some(cancelled)
    }
}

impl DelayedSet {
    pub fn insert(&mut self, id: u64, delayed: impl Into<Arc<DelayedMessage>>) {
        let delayed = delayed.into();
        self.remove(id);
        self.bytes += delayed.size();
        self.order.insert((delayed.due, id));
        self.by_id.insert(id, delayed);
    }

    /// The id counts as used from now on, whether the set had it or not.
    pub fn remove(&mut self, id: u64) -> Option<Arc<DelayedMessage>> {
        self.last_id = self.last_id.max(id).min(1 << 53);
        let removed = self.by_id.remove(&id)?;
        self.bytes -= removed.size();
        self.order.remove(&(removed.due, id));
        Some(removed)
    }

    pub fn last_id(&self) -> u64 {
        self.last_id
    }

    /// How many there are, and what they count for against `delayed.max_size`.
    pub fn amount(&self) -> (usize, u64) {
        (self.by_id.len(), self.bytes)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &Arc<DelayedMessage>)> {
        self.after(None)
    }

    /// With their ids, in the order in which they are due.
    pub fn after(&self, place: Option<Place>) -> impl Iterator<Item = (u64, &Arc<DelayedMessage>)> {
        self.order.range((place.map_or(Unbounded, Excluded), Unbounded)).map(|&(_, id)| (id, &self.by_id[&id]))
    }
}

impl DelayedMessage {
    pub fn new(DelayedRef { due, publisher, principal, message }: &DelayedRef<'_>) -> Self {
        let message = Message::new(message, Budget::unlimited());
        Self { due: *due, publisher: (*publisher).into(), principal: principal.clone(), message }
    }

    pub fn view(&self) -> DelayedRef<'_> {
        let Self { due, publisher, principal, message } = self;
        DelayedRef { due: *due, publisher, principal: principal.clone(), message: message.view() }
    }

    pub fn size(&self) -> u64 {
        (self.message.view().size() + self.publisher.len() + self.principal.size() + OVERHEAD) as u64
    }
}

/// What a message takes in memory beside its bytes.
const OVERHEAD: usize = 256;

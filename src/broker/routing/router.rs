//! What publishers and the manager share.

use std::cell::OnceCell;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::subscribers::{Subscribers, Subscriptions};
use super::sys_topics::SysTopics;
use crate::broker::cluster::Change;
use crate::broker::dedup::Requests;
use crate::broker::delayed::Delayed;
use crate::broker::journal::{CommitPoint, Record, Urgency};
use crate::broker::retained::{Retained, RetainedEntry};
use crate::broker::session::Session;
use crate::broker::shared::Groups;
use crate::broker::stream::Streams;
use crate::broker::turn::Turn;
use crate::mqtt::{Message, MessageRef, TopicFilter};
use crate::processing::{Action, Processor, Processors};

#[derive(Default)]
pub struct Router {
    /// A publisher holds this for reading from its first message to the end of one read. Only the manager and
    /// a reload write.
    pub subscriptions: RwLock<Subscriptions>,
    pub groups: Groups,
    pub streams: Streams,
    /// The trie has them too. These two change only while that is held for writing.
    pub processors: ArcSwap<Processors>,
    /// For each of those, the session that a rule's output comes from.
    pub rule_publishers: ArcSwap<Vec<Arc<Session>>>,
    pub delayed: Delayed,
    pub retained: Arc<RwLock<Retained>>,
    pub requests: Arc<Mutex<Requests>>,
    pub sys_topics: SysTopics,
}

/// Takes the read lock on the subscriptions when they are first needed, and keeps it.
pub struct TrieReader<'r> {
    pub router: &'r Router,
    guard: OnceCell<RwLockReadGuard<'r, Subscriptions>>,
}

impl Router {
    pub fn reader(&self) -> TrieReader<'_> {
        TrieReader { router: self, guard: OnceCell::new() }
    }

    /// Replaces the schemas and rules.
    pub fn set_processors(&self, new: &Processors) {
        if new.0.is_empty() && self.processors.load().0.is_empty() {
            return;
        }
        let publisher = |processor: &Arc<Processor>| match &processor.action {
            Action::Derive(_, client_id) => Session::internal(client_id),
            Action::Check { .. } => Session::internal("$schema"),
        };
        let (publishers, trie) = (Vec::from_iter(new.0.iter().map(publisher)), &mut *self.subscriptions.write());
        self.rule_publishers.store(publishers.into());
        for pattern in self.processors.swap(new.clone().into()).0.iter().flat_map(|old| &old.patterns) {
            trie.update(TopicFilter::from_validated(&pattern.filter), Subscribers::remove_processors);
        }
        for (processor, pattern) in new.0.iter().flat_map(|it| it.patterns.iter().map(move |pattern| (it, pattern))) {
            trie.update(TopicFilter::from_validated(&pattern.filter), |slot| slot.insert_processor(processor.clone()));
            if pattern.is_system() {
                self.sys_topics.activate();
            }
        }
    }

    /// The set in which `filter` is to be looked up.
    pub fn retained_for(&self, filter: TopicFilter<'_>) -> &RwLock<Retained> {
        if filter.is_system() { &self.sys_topics.retained } else { &self.retained }
    }

    /// Deletes those of `entries` that have not been replaced meanwhile, and leaves only them in it. Returns the
    /// commit that makes this last.
    pub fn delete_retained(&self, entries: &mut Vec<RetainedEntry>, turn: &mut Turn<'_>) -> CommitPoint {
        let mut retained = self.retained.write();
        entries.retain(|entry| retained.get(entry.message.topic()).is_some_and(|held| held.version == entry.version));
        for RetainedEntry { message, .. } in entries {
            retained.remove(message.topic());
            record_removal(message, turn);
            turn.require_commit();
        }
        turn.take_commit_point()
    }

    /// Frees up to `most` retained messages that have expired, and the superseded ones that are no longer in flight.
    pub fn sweep_retained(&self, most: usize, turn: &mut Turn<'_>) {
        let mut retained = self.retained.write();
        for expired in retained.sweep(turn.now, most) {
            // Each node of a cluster finds out by itself.
            if turn.partition.is_none() {
                record_removal(&expired, turn);
            }
        }
        turn.note_freed(retained.free_superseded(&turn.env.budget));
    }
}

impl TrieReader<'_> {
    #[inline]
    pub fn subscriptions(&self) -> &Subscriptions {
        self.guard.get_or_init(|| self.router.subscriptions.read())
    }
}

/// The caller holds the lock on the retained messages.
fn record_removal(removed: &Message, turn: &mut Turn<'_>) {
    let message = MessageRef { properties: &[], payload: &[], ..removed.view() };
    if turn.partition.is_some() {
        return turn.announce(&Change::Retain { publisher: "", message });
    }
    turn.record(&Record::Retain { publisher: "", message }, Urgency::Lazy);
    turn.note_freed(removed.view().size() as u64);
}

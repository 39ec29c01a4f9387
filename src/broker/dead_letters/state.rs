//! What the broker knows of its dead letters, apart from their stream.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use parking_lot::{Mutex, MutexGuard};

use crate::broker::journal::{DiscardedEntries, OffsetSet, SessionId, StreamEntry, StreamId};
use crate::observe::DiscardCounts;

#[derive(Default)]
pub struct DeadLetters {
    are_on: AtomicBool,
    state: Mutex<DeadLetterState>,
}

#[derive(Default)]
pub struct DeadLetterState {
    /// Their stream and its `max_size`, while they are on.
    pub(super) stream: Option<(StreamId, u64)>,
    pub shares: Shares,
    pub requeued: OffsetSet,
    /// Discarded entries that are to be read from the store, the oldest first.
    pub(super) unread: VecDeque<Unread>,
    pub(super) next_number: u64,
    pub(super) is_fetching: bool,
    /// The queues that have ended while messages were on their way through the journal: their names, and how many.
    pub ended: HashMap<SessionId, (Arc<str>, u64)>,
    /// Since the start: how many have been kept, and how many there was no room for.
    pub kept: u64,
    pub not_kept: u64,
}

pub(super) struct Unread {
    /// That of its record. Without one, only its first message is read, for its topic.
    pub number: Option<u64>,
    pub entries: DiscardedEntries,
    pub counts: Option<Arc<DiscardCounts>>,
}

/// How much of the stream each recipient has.
///
/// A recipient gets no more than it leaves free. So one that floods stops at half, the next at half of the rest, and no
/// letter is ever pushed out by another.
#[derive(Default)]
pub struct Shares {
    /// The offset that the next letter gets.
    pub end: u64,
    total: u64,
    /// By the hash of the recipient's name.
    by_owner: HashMap<u64, u64>,
    /// Consecutive letters of one recipient, the oldest first.
    runs: VecDeque<Run>,
    hasher: RandomState,
}

struct Run {
    owner: u64,
    end: u64,
    bytes: u64,
}

impl DeadLetters {
    pub fn restored(state: DeadLetterState) -> Self {
        Self { are_on: false.into(), state: state.into() }
    }

    #[inline]
    pub fn are_on(&self) -> bool {
        self.are_on.load(Relaxed)
    }

    /// Turns them on, with their stream and its `max_size`, or off.
    pub fn configure(&self, stream: Option<(StreamId, u64)>) {
        self.lock().stream = stream;
        self.are_on.store(stream.is_some(), Relaxed);
    }

    pub fn lock(&self) -> MutexGuard<'_, DeadLetterState> {
        self.state.lock()
    }
}

impl DeadLetterState {
    pub fn restored(discarded: BTreeMap<u64, DiscardedEntries>, requeued: OffsetSet) -> Self {
        let next_number = discarded.last_key_value().map_or(0, |(number, _)| number.saturating_add(1));
        let unread =
            discarded.into_iter().map(|(number, entries)| Unread { number: Some(number), entries, counts: None });
        Self { unread: unread.collect(), next_number, requeued, ..Self::default() }
    }

    /// How many discarded messages are still to be copied.
    pub fn pending(&self) -> u64 {
        self.unread.iter().filter(|unread| unread.number.is_some()).map(|unread| unread.entries.count).sum()
    }

    /// Whether `owner` may add a letter of `size` bytes.
    pub(super) fn has_room(&self, owner: &str, size: u64) -> bool {
        let Shares { total, by_owner, hasher, .. } = &self.shares;
        let own = by_owner.get(&hasher.hash_one(owner)).copied().unwrap_or(0);
        self.stream.is_some_and(|(_, max_size)| own + size <= max_size.saturating_sub(total + size))
    }
}

impl Shares {
    pub fn add(&mut self, offset: u64, entry: &StreamEntry<'_>) {
        let (owner, bytes) = (self.hasher.hash_one(entry.owner()), entry.size());
        self.end = offset + 1;
        self.total += bytes;
        *self.by_owner.entry(owner).or_default() += bytes;
        match self.runs.back_mut() {
            Some(run) if run.owner == owner && run.bytes < LONGEST_RUN => {
                (run.end, run.bytes) = (self.end, run.bytes + bytes)
            }
            _ => self.runs.push_back(Run { owner, end: self.end, bytes }),
        }
    }

    /// For letters that have left the stream.
    pub fn forget_before(&mut self, first: u64) {
        while let Some(Run { owner, bytes, .. }) = self.runs.pop_front_if(|run| run.end <= first) {
            self.total -= bytes;
            if self.by_owner.get_mut(&owner).is_some_and(|own| std::mem::replace(own, *own - bytes) == bytes) {
                self.by_owner.remove(&owner);
            }
        }
    }
}

const LONGEST_RUN: u64 = 4096;

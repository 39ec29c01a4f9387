//! One task's stretch of work on the broker's state.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::Guard;

use super::backend::Backend;
use super::cluster::Partition;
use super::environment::{Environment, Settings};
use super::journal::{Batch, ClusterRecord, CommitPoint, Health, Journal, Record, RepeatGuard, Urgency};
use crate::base::{Timestamp, Wakes};
use crate::config::Limits;
use crate::config::dedup::DedupRule;
use crate::observe::{Observers, Taps, Traffic};

/// One stretch of work at one instant. Its records and wake-ups gather here, and leave together when it is dropped.
pub struct Turn<'a> {
    pub env: &'a Environment,
    pub settings: &'a Settings,
    pub observers: &'a Observers,
    pub backend: &'a dyn Backend,
    /// Present in a cluster.
    pub partition: Option<&'a Partition>,
    /// In a cluster, the version of the routes that brought the message which is being delivered.
    pub routes_version: u64,
    pub limits: Guard<Arc<Limits>>,
    pub dedup: Guard<Arc<Vec<Arc<DedupRule>>>>,
    pub now: Timestamp,
    pub wakes: Wakes,
    /// In deliveries, or steps that cost about as much, so that a caller can bound the turn.
    pub work: usize,
    pub traffic: Traffic,
    /// Present while anybody is watching traffic.
    pub taps: Option<&'a Taps>,
    /// That of the last message which it has taken for later.
    pub delayed_id: Option<u64>,
    /// The urgency of the staged records that somebody waits for.
    pub urgency: Urgency,
    /// Records that go to the journal by the end of the turn.
    pub staged: Batch,
    /// How many of their positions are taken by records that nobody waits for.
    staged_lazily: u64,
    /// The end of what this turn has given the journal.
    written: CommitPoint,
    needs_commit: bool,
}

impl<'a> Turn<'a> {
    pub fn new(env: &'a Environment, now: Timestamp) -> Self {
        let Environment { settings, observers, backend, .. } = env;
        Self {
            env,
            settings,
            observers,
            backend: &**backend,
            partition: env.partition.as_ref(),
            routes_version: 0,
            limits: settings.limits.load(),
            dedup: settings.dedup.load(),
            now,
            wakes: Wakes::default(),
            work: 0,
            traffic: Traffic::default(),
            taps: observers.taps.are_open().then_some(&observers.taps),
            delayed_id: None,
            urgency: Urgency::Now,
            staged: Batch::default(),
            staged_lazily: 0,
            written: CommitPoint(0),
            needs_commit: false,
        }
    }

    pub fn journal(&self) -> Option<&'a Journal> {
        self.env.journal()
    }

    pub fn health(&self) -> Health {
        self.env.health()
    }

    pub fn committed(&self) -> CommitPoint {
        self.journal().map_or(CommitPoint(0), Journal::committed)
    }

    /// Whether the store should be spared what can wait.
    pub fn is_store_overloaded(&self) -> bool {
        self.journal().is_some_and(|journal| {
            let is_short = match journal.health() {
                Health::Ready => false,
                Health::Full => journal.space.is_disk_short(),
                Health::Stalled => true,
            };
            is_short || journal.is_congested()
        })
    }

    /// Whether the store has room for `size` more bytes that a client can be told to send again later.
    #[inline(always)]
    pub fn store_has_room(&self, size: usize) -> bool {
        let staged = self.staged.bytes.len() as u64;
        self.journal()
            .is_none_or(|journal| journal.health() == Health::Ready && journal.space.has_room(staged, size as u64))
    }

    /// Whether it has room for a Will, a session or a subscription, which a full store takes until its reserve is used up.
    pub fn reserve_has_room(&self, size: usize) -> bool {
        let staged = self.staged.bytes.len() as u64;
        let has_reserve = |journal: &Journal| match journal.health() {
            // The records wait in memory until the store is back. A node that is cut off admits nobody who could add to them.
            Health::Stalled => self.env.is_cut_off() || !journal.is_congested(),
            Health::Ready | Health::Full => journal.space.reserve_has_room(staged, size as u64),
        };
        self.store_has_room(size) || self.journal().is_some_and(has_reserve)
    }

    /// Tells the store that it no longer needs `bytes` of messages. The record that says so must have been made.
    pub fn note_freed(&self, bytes: u64) {
        if let Some(journal) = self.journal().filter(|_| bytes > 0) {
            journal.note_freed(bytes);
        }
    }

    /// Whether any cursor waits for the next entry of a stream.
    #[inline]
    pub fn has_followers(&self) -> bool {
        self.journal().is_some_and(|journal| journal.followers.load(Relaxed) > 0)
    }

    /// Adds a record that may reach the journal as late as the end of the turn.
    pub fn stage(&mut self, record: &Record<'_>) {
        if self.staged.bytes.capacity() == 0 {
            // Records are a little larger than the packets that they come from.
            self.staged.bytes.reserve(self.traffic.bytes_received as usize * 5 / 4 + 128);
        }
        self.staged.push(record);
        self.work += record.variable_size() / BYTES_PER_WORK;
    }

    /// Like [`Self::stage`], for a record that is no reason to start a commit.
    pub fn stage_lazily(&mut self, record: &Record<'_>) {
        self.stage(record);
        self.staged_lazily += record.span();
    }

    /// For a message that is not stored, and that must not be routed again all the same.
    #[inline]
    pub fn stage_repeat_guard(&mut self, repeat_guard: Option<RepeatGuard>) {
        if let Some(repeat_guard) = repeat_guard {
            self.stage(&Record::RepeatGuard(repeat_guard));
        }
    }

    /// Appends a record at once, behind what is staged: for one whose order against other threads' records matters.
    pub fn record(&mut self, record: &Record<'_>, urgency: Urgency) -> CommitPoint {
        self.submit();
        if let Some(journal) = self.journal() {
            self.written = journal.append(record, urgency);
            self.work += record.variable_size() / BYTES_PER_WORK;
        }
        self.written
    }

    /// A crash keeps all the records that `work` makes, or none. The caller may hold no lock but that on the subscriptions.
    pub fn atomically<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let Some(journal) = self.journal() else { return work(self) };
        let (_together, written, staged) = (journal.keep_together(), self.written, self.staged.span);
        let outcome = work(self);
        if self.written != written {
            // Some of them are in the journal already.
            self.staged.is_atomic = true;
            self.submit_to(journal);
        } else {
            self.staged.is_atomic |= self.staged.span > staged + 1;
        }
        outcome
    }

    /// Makes the turn's answers wait until everything recorded so far is on disk.
    pub fn require_commit(&mut self) {
        self.needs_commit = true;
    }

    /// Hands the journal what is staged. Returns what must be committed before the work since the last call is acknowledged.
    pub fn take_commit_point(&mut self) -> CommitPoint {
        let needed = std::mem::take(&mut self.needs_commit);
        if needed && self.partition.is_some() && self.staged.is_empty() {
            // A node that has been given up must acknowledge nothing, and finds that out only by a commit.
            self.staged.push(&Record::Cluster(ClusterRecord::Check));
        }
        self.submit();
        self.journal().filter(|_| needed).map_or(CommitPoint(0), |journal| journal.request_commit(self.urgency))
    }

    /// The commit to wait for before adding more, if this turn added to a journal that the disk is not keeping up with.
    pub fn congestion(&self) -> Option<CommitPoint> {
        let journal = self.journal().filter(|journal| self.written > CommitPoint(0) && journal.is_congested())?;
        // What it added may be lazy, and somebody waits for it now.
        journal.commit_now();
        Some(self.written)
    }

    /// Hands the journal what is staged.
    pub fn submit(&mut self) {
        if let Some(journal) = self.journal().filter(|_| !self.staged.is_empty()) {
            self.submit_to(journal);
        }
    }

    fn submit_to(&mut self, journal: &Journal) {
        let is_lazy = std::mem::take(&mut self.staged_lazily) == self.staged.span;
        self.written = journal.submit(&mut self.staged, if is_lazy { Urgency::Lazy } else { self.urgency });
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.submit();
        self.env.observers.meters.add(self.traffic);
        self.wakes.flush(&self.env.wake_queues);
    }
}

/// A small packet can make a large record, so this is what bounds the bytes that one turn gives the journal.
const BYTES_PER_WORK: usize = 32;

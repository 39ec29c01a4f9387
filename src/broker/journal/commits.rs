//! The records that wait for the back end, and the tasks that wait for their commit.

use std::future::poll_fn;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::task::Poll;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, RwLock};

use super::batch::add_counts;
use super::cadence::Cadence;
use super::record::Lsn;
use super::space::SpaceLimits;
use super::{Batch, Record, StreamId};
use crate::base::{Waiter, Wakes};

#[derive(Default)]
pub struct Journal {
    open: Mutex<OpenBatch>,
    /// Held for reading by those whose records must not be parted, and for writing by the writer as it takes a batch.
    between_commits: RwLock<()>,
    /// Tells the writer that there is something to take.
    has_records: Condvar,
    committed: AtomicU64,
    /// Tasks to wake at the next commit, each with the position that it waits for.
    waiters: Mutex<Vec<(CommitPoint, Waiter)>>,
    /// Bytes appended and not yet committed.
    backlog: AtomicU64,
    backlog_limit: u64,
    /// No commit starts before the last is complete. In a cluster each write costs much, so fewer and larger ones pay.
    pub is_serial: bool,
    /// The sum of [`Self::note_freed`].
    freed: AtomicU64,
    /// A [`Health`], which is `Ready` at first.
    health: AtomicU8,
    /// The bytes in the store's files.
    stored: AtomicU64,
    pub space: SpaceLimits,
    /// A [`Health`] that a cluster imposes on the stores of all its partitions.
    imposed_health: AtomicU8,
    /// How many cursors wait for the next entry of a stream. While any does, no entry is written lazily.
    pub followers: AtomicU64,
}

/// The records that the writer takes next.
#[derive(Default)]
struct OpenBatch {
    batch: Batch,
    /// The position of the batch's first record.
    first: Lsn,
    /// The sums of [`Batch::streamed`] over the batches before it.
    streamed: Vec<u64>,
    /// From when the delay of lazy records counts.
    since: Option<Instant>,
    /// The urgency of its most urgent record.
    urgency: Option<Urgency>,
    /// While the writer waits, the least urgency for which it would otherwise wake too late.
    notify_from: Option<Urgency>,
    cadence: Cadence,
    last_ordered: CommitPoint,
    closed: bool,
}

/// How far the journal had been filled at some moment. Whoever waits for a commit waits for one of these. The default
/// has always been reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CommitPoint(pub u64);

/// How soon the commit of a record is to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Nobody waits for it.
    Lazy,
    /// A client waits that has nothing more to send. Under steady load, the commit gathers more such first.
    Soon,
    Now,
}

/// How long records may wait for their commit to start.
#[derive(Clone, Copy)]
pub struct Delays {
    /// From when they were appended.
    pub lazy: Duration,
    /// From the start of the commit before.
    pub soon: Duration,
}

/// What the store can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Ready,
    /// New messages are refused. What space is left serves the records that free more.
    Full,
    /// The disk takes nothing, so nothing commits until space returns.
    Stalled,
}

impl Health {
    const ALL: [Self; 3] = [Self::Ready, Self::Full, Self::Stalled];

    pub fn name(self) -> &'static str {
        ["ready", "full", "stalled"][self as usize]
    }
}

/// What the writer takes in one go.
#[derive(Debug)]
pub struct Commit {
    /// Records with their final positions.
    pub batch: Batch,
    pub first: Lsn,
}

impl Commit {
    pub fn last(&self) -> Lsn {
        Lsn(self.first.0 + self.batch.span - 1)
    }
}

impl Journal {
    /// Continues after `last`. Publishers pause while more than `backlog_limit` bytes wait for the disk.
    pub fn new(last: Lsn, backlog_limit: u64) -> Self {
        let open = OpenBatch { first: Lsn(last.0 + 1), ..OpenBatch::default() };
        Self { open: open.into(), committed: last.0.into(), backlog_limit, ..Self::default() }
    }

    /// Appends one record and returns its last position.
    pub fn append(&self, record: &Record<'_>, urgency: Urgency) -> CommitPoint {
        self.extend(urgency, |batch| batch.push(record))
    }

    /// Empties `staged` into the journal and returns the last position.
    pub fn submit(&self, staged: &mut Batch, urgency: Urgency) -> CommitPoint {
        self.extend(urgency, |batch| batch.append(staged))
    }

    /// Asks for everything appended so far to be committed now, and returns its last position.
    pub fn commit_now(&self) -> CommitPoint {
        self.request_commit(Urgency::Now)
    }

    pub fn request_commit(&self, urgency: Urgency) -> CommitPoint {
        self.extend(urgency, |_| {})
    }

    /// All that is appended until the result is dropped goes into one commit. The caller may hold no lock but that on the
    /// subscriptions.
    pub fn keep_together(&self) -> impl Sized {
        self.between_commits.read()
    }

    fn extend(&self, urgency: Urgency, fill: impl FnOnce(&mut Batch)) -> CommitPoint {
        let mut open = self.open.lock();
        let before = open.batch.bytes.len();
        fill(&mut open.batch);
        let after = open.batch.bytes.len();
        self.backlog.fetch_add((after - before) as u64, Relaxed);
        self.space.add_appended((after - before) as u64);
        let urgency = (after > 0).then_some(if after > MAX_WAITING_BYTES { Urgency::Now } else { urgency });
        open.urgency = open.urgency.max(urgency);
        let must_notify = open.notify_from.take_if(|least| Some(*least) <= urgency).is_some();
        let last = CommitPoint(open.first.0 + open.batch.span - 1);
        if std::mem::take(&mut open.batch.has_ordered) {
            open.last_ordered = last;
        }
        drop(open);
        if must_notify {
            self.has_records.notify_one();
        }
        last
    }

    /// In a cluster, the commit with which all messages that have been appended for other partitions are in their inboxes.
    pub fn last_ordered(&self) -> CommitPoint {
        self.open.lock().last_ordered
    }

    /// How many entries have been appended for a stream since the start, committed or not.
    pub fn streamed(&self, stream: StreamId) -> u64 {
        let open = self.open.lock();
        [&open.streamed, &open.batch.streamed].iter().filter_map(|counts| counts.get(usize::from(stream.0))).sum()
    }

    /// Everything up to here is on disk and has reached its queues.
    pub fn committed(&self) -> CommitPoint {
        CommitPoint(self.committed.load(Acquire))
    }

    /// Wakes `waiter` once `point` is committed or the store stalls. Returns false, and does not, if that is so already.
    pub fn wake_at(&self, point: CommitPoint, waiter: impl FnOnce() -> Waiter) -> bool {
        let mut waiters = self.waiters.lock();
        let waits = self.committed() < point && self.health() != Health::Stalled;
        if waits {
            waiters.push((point, waiter()));
        }
        waits
    }

    /// Resolves once `point` is committed, or the back end has stalled.
    pub async fn until_committed(&self, point: CommitPoint) {
        poll_fn(|cx| if self.wake_at(point, || Waiter::new(cx.waker())) { Poll::Pending } else { Poll::Ready(()) })
            .await
    }

    /// Announces that `commit` is on disk and has reached its queues.
    pub fn complete(&self, commit: &Commit, wakes: &mut Wakes) {
        let last = CommitPoint(commit.last().0);
        self.backlog.fetch_sub(commit.batch.bytes.len() as u64, Relaxed);
        self.committed.store(last.0, Release);
        if self.is_serial && self.open.lock().urgency.is_some() {
            self.has_records.notify_one();
        }
        self.waiters.lock().extract_if(.., |(point, _)| *point <= last).for_each(|(_, waiter)| wakes.push(waiter));
    }

    /// Whether those who add to the journal should pause until their records are committed.
    pub fn is_congested(&self) -> bool {
        self.backlog.load(Relaxed) > self.backlog_limit
    }

    pub fn has_backlog(&self) -> bool {
        self.backlog.load(Relaxed) > 0
    }

    pub fn health(&self) -> Health {
        Health::ALL[usize::from(self.health.load(Relaxed).max(self.imposed_health.load(Relaxed)))]
    }

    /// What its writer has last found.
    pub fn health_of_store(&self) -> Health {
        Health::ALL[usize::from(self.health.load(Relaxed))]
    }

    pub fn set_health(&self, health: Health) {
        self.health.store(health as u8, Relaxed);
        self.wake_if_stalled();
    }

    pub fn impose_health(&self, health: Health) {
        if self.imposed_health.swap(health as u8, Relaxed) != health as u8 {
            self.wake_if_stalled();
        }
    }

    fn wake_if_stalled(&self) {
        if self.health() == Health::Stalled {
            // They stay listed, since the store may have recovered by the time that one of them runs.
            let waiters = Vec::from_iter(self.waiters.lock().iter().map(|(_, waiter)| waiter.clone()));
            waiters.into_iter().for_each(Waiter::wake);
        }
    }

    pub fn stored_bytes(&self) -> u64 {
        self.stored.load(Relaxed)
    }

    pub fn set_stored_bytes(&self, bytes: u64) {
        self.stored.store(bytes, Relaxed);
    }

    /// Notes that `bytes` of messages are no longer needed: a hint that reclaiming space is worth the work. It must follow
    /// the record that says so, or the work may be done too early to gain anything.
    pub fn note_freed(&self, bytes: u64) {
        self.freed.fetch_add(bytes, Relaxed);
    }

    /// The sum of [`Self::note_freed`] since the broker started.
    pub fn freed(&self) -> u64 {
        self.freed.load(Relaxed)
    }

    /// Blocks the writer until a commit is due or for `timeout`, and returns whether one is.
    ///
    /// A notification costs two threads a system call each, so the writer asks for one only where it needs that.
    pub fn wait(&self, timeout: Duration, delays: Delays) -> bool {
        let (mut open, mut now) = (self.open.lock(), Instant::now());
        let (end, mut earliest_record) = (now + timeout, now);
        let gathers_until = open.cadence.gathers_until(delays.soon).unwrap_or(now);
        loop {
            let is_free = !self.is_serial || open.closed || self.committed().0 + 1 == open.first.0;
            let due = open.urgency.filter(|_| is_free).map(|urgency| {
                let lazy = *open.since.get_or_insert(earliest_record) + delays.lazy;
                match urgency {
                    Urgency::Lazy => lazy,
                    Urgency::Soon => lazy.min(gathers_until),
                    Urgency::Now => now,
                }
            });
            let is_due = due.is_some_and(|due| open.closed || due <= now);
            if is_due || open.closed || end <= now {
                return is_due;
            }
            let expected = (open.cadence.was_gathered() && now < gathers_until).then_some(gathers_until);
            let until = due.into_iter().chain(expected).fold(end, Instant::min);
            let hears_of_all = due.is_none() && until > now + delays.lazy;
            open.notify_from = Some(match hears_of_all {
                true => Urgency::Lazy,
                false if until > gathers_until => Urgency::Soon,
                false => Urgency::Now,
            });
            self.has_records.wait_until(&mut open, until);
            open.notify_from = None;
            // A record that the writer was not told of may be as old as its sleep.
            let fell_asleep = std::mem::replace(&mut now, Instant::now());
            earliest_record = if hears_of_all { now } else { fell_asleep };
        }
    }

    /// Takes everything that is pending, if anything is.
    pub fn take(&self) -> Option<Commit> {
        let (between_commits, mut open) = (self.between_commits.write(), self.open.lock());
        if open.batch.is_empty() {
            return None;
        }
        let (mut batch, first) = (std::mem::take(&mut open.batch), open.first);
        open.first.0 += batch.span;
        open.batch.bytes.reserve(batch.bytes.len().min(MAX_RESERVED) * 5 / 4);
        add_counts(&mut open.streamed, batch.streamed.iter().copied().enumerate());
        let urgency = open.urgency.take().unwrap_or(Urgency::Lazy);
        open.cadence.note_commit(Instant::now(), urgency);
        open.since = None;
        drop((open, between_commits));
        batch.add_to_positions(first.0);
        Some(Commit { batch, first })
    }

    /// Lets the writer finish once it has taken what is pending.
    pub fn close(&self) {
        self.open.lock().closed = true;
        self.has_records.notify_one();
    }

    pub fn is_empty(&self) -> bool {
        self.open.lock().batch.is_empty()
    }

    pub fn is_closed(&self) -> bool {
        self.open.lock().closed
    }
}

/// How long lazy records wait in a store that is full, since they may free space.
pub const SHORT_LAZY_DELAY: Duration = Duration::from_millis(100);

/// Up to this size, a batch starts with room for as much as the one before.
const MAX_RESERVED: usize = 1024 * 1024;

/// With more bytes than this, a commit starts at once.
const MAX_WAITING_BYTES: usize = 256 * 1024;

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::task::{Wake, Waker};

    use super::*;
    use crate::broker::journal::SessionId;

    #[derive(Default)]
    struct Count(AtomicU64);

    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    const HOUR: Duration = Duration::from_hours(1);

    fn append(journal: &Journal, urgency: Urgency) {
        journal.append(&Record::End { session: SessionId(1) }, urgency);
    }

    fn make_steady(journal: &Journal, urgency: Urgency) {
        let now = Instant::now();
        (0..100).for_each(|_| journal.open.lock().cadence.note_commit(now, urgency));
    }

    #[test]
    fn records_are_gathered_only_under_steady_load_and_until_one_is_urgent() {
        let journal = Journal::new(Lsn(0), u64::MAX);
        let is_due = |soon| journal.wait(Duration::ZERO, Delays { lazy: HOUR, soon });
        append(&journal, Urgency::Lazy);
        assert!(!is_due(Duration::ZERO));
        append(&journal, Urgency::Soon);
        assert!(is_due(HOUR), "nothing went before");
        make_steady(&journal, Urgency::Soon);
        assert_eq!((is_due(HOUR), is_due(Duration::ZERO)), (false, true));
        journal.commit_now();
        assert!(is_due(HOUR));
    }

    #[test]
    fn the_writer_is_told_of_each_record_that_is_due_before_it_would_wake() {
        use Urgency::{Lazy, Now, Soon};
        let delays = |lazy, soon| Delays { lazy, soon };
        let cases =
            [(Now, delays(HOUR, HOUR)), (Soon, delays(HOUR, Duration::ZERO)), (Lazy, delays(Duration::ZERO, HOUR))];
        for (urgency, delays) in cases {
            for (committed, waiting) in [Lazy, Soon, Now].into_iter().flat_map(|it| [(it, None), (it, Some(Lazy))]) {
                let journal = Journal::new(Lsn(0), u64::MAX);
                make_steady(&journal, committed);
                waiting.filter(|&it| it < urgency).inspect(|&it| append(&journal, it));
                std::thread::scope(|scope| {
                    let writer = scope.spawn(|| journal.wait(2 * HOUR, delays));
                    while journal.open.lock().notify_from.is_none() {
                        std::thread::yield_now();
                    }
                    append(&journal, urgency);
                    assert!(writer.join().unwrap());
                });
            }
        }
    }

    #[test]
    fn a_task_that_sleeps_through_a_stall_is_woken_again_by_its_commit() {
        let (journal, wakes) = (Journal::new(Lsn(0), u64::MAX), Arc::<Count>::default());
        let lsn = journal.append(&Record::End { session: SessionId(1) }, Urgency::Now);
        assert!(journal.wake_at(lsn, || Waiter::new(&Waker::from(wakes.clone()))));
        journal.set_health(Health::Stalled);
        journal.set_health(Health::Ready);
        assert_eq!(wakes.0.load(Relaxed), 1);
        journal.complete(&journal.take().unwrap(), &mut Wakes::default());
        assert_eq!(wakes.0.load(Relaxed), 2);
    }
}

//! One queue's entries.
//!
//! In order, a queue is its head, which is in memory; its tail, which is only in the store; and the entries in transit
//! through the journal. Whatever the backlog, only the head takes memory.

use super::admission::{
    HEAD_FLOOR, HEAD_LIMIT, Persistence, QuotaExceeded, SpaceNeeded, has_room_in_memory, is_short_of_memory,
};
use super::memory::{MemoryQueue, QueueEntry};
use super::steps::Steps;
use crate::base::Timestamp;
use crate::broker::consumer::SweepSchedule;
use crate::broker::discarding::Lost;
use crate::broker::journal::{
    Amount, Fetch, Fetched, Lsn, QueueExpiry, Selection, SessionId, Step, StoredRange, Sweep, Wanted,
};
use crate::broker::turn::Turn;
use crate::config::Overflow;
use crate::mqtt::{Delivery, DeliveryOptions, RoutedMessage};
use crate::observe::Discard;

#[derive(Default)]
pub struct Queue {
    pub(super) head: MemoryQueue,
    pub(super) tail: StoredRange,
    pub(super) in_transit: Amount,
    /// A request is with the store.
    fetching: bool,
    /// Stored entries that have left, and that the journal has not been told of.
    taken: Option<(Lsn, Amount)>,
    /// Present once it has held a message that expires.
    expiring: Option<Box<Expiring>>,
    /// The bytes down to which it is to be shortened, once.
    target: Option<u64>,
}

struct Expiring {
    expiry: QueueExpiry,
    /// The time for which a sweep has been scheduled.
    scheduled: Timestamp,
    task: Option<StoreTask>,
    /// Stored entries that have expired, and that the journal has not been told of.
    unrecorded: Amount,
}

/// What a queue has to ask the store.
#[derive(Clone, Copy, PartialEq, Eq)]
enum StoreTask {
    Sweep,
    /// Which entry is the first after a sweep, for its age.
    FindFirst,
}

/// What waits for a session or a group.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    pub queued: Amount,
    /// When the oldest in the queue was received. For one that is only on disk, it may be that of an earlier entry.
    pub since: Option<Timestamp>,
    /// Exchanges that are not over, with those that await only PUBCOMP.
    pub in_flight: usize,
    /// The messages among them that the client has not accepted, and when the oldest was received.
    pub unacknowledged: Amount,
    pub unacknowledged_since: Option<Timestamp>,
}

/// What a queue has discarded, for its consumer to take before it records anything.
pub type Discarded = Vec<(Discard, Lost)>;

impl Queue {
    pub fn restored(tail: StoredRange, expiry: QueueExpiry) -> Self {
        let expiring = (expiry != QueueExpiry::default()).then(|| Expiring::new(expiry));
        Self { tail, expiring, ..Self::default() }
    }

    /// Whether nothing waits in the head or the tail.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.head.is_empty() && self.tail.is_empty()
    }

    /// Whether the queue can be forgotten.
    pub fn is_idle(&self) -> bool {
        self.is_empty() && self.in_transit.count == 0 && !self.fetching && !self.has_unrecorded()
    }

    pub fn amount(&self) -> Amount {
        let mut amount = Amount { count: self.head.len() as u64, bytes: self.head.bytes() };
        amount.add(self.in_transit);
        if !self.tail.is_empty() {
            amount.add(self.tail.amount);
        }
        amount
    }

    pub fn backlog(&self) -> Backlog {
        let front = self.head.front().map(|entry| entry.delivery.message.view().received);
        Backlog {
            queued: self.amount(),
            since: front.or((!self.tail.is_empty() && self.tail.amount.count > 0).then_some(self.tail.since)),
            ..Backlog::default()
        }
    }

    /// Whether a new message may go straight to the client without overtaking another.
    #[inline]
    pub fn can_be_bypassed(&self) -> bool {
        self.is_empty() && self.in_transit.count == 0
    }

    /// How a message that has to wait would be kept, given that it needs `at_least` that. Once entries go through the journal,
    /// all later ones follow them.
    pub fn persistence(&self, at_least: Persistence, turn: &Turn<'_>) -> Persistence {
        let spilling = self.in_transit.count > 0 || !self.tail.is_empty();
        match turn.env.store {
            None => Persistence::Unneeded,
            Some(_) if spilling || !self.head_has_room(turn) => at_least.max(Persistence::Spilled),
            Some(_) => at_least,
        }
    }

    /// Whether there is room for a message that has to wait. `other_bytes` bytes outside the queue count against its quota.
    pub fn admits(
        &self,
        at_least: Persistence,
        need: SpaceNeeded,
        other_bytes: u64,
        turn: &Turn<'_>,
    ) -> Result<(), QuotaExceeded> {
        let refuses = turn.settings.storage.overflow == Overflow::Refuse;
        if self.persistence(at_least, turn) != Persistence::Unneeded && !need.fits_store {
            Err(QuotaExceeded::Store)
        } else if refuses && self.amount().bytes + other_bytes + need.size as u64 > turn.settings.storage.session_quota
        {
            Err(QuotaExceeded::Queue)
        } else if refuses && is_short_of_memory(self.head.bytes(), turn) {
            Err(QuotaExceeded::Memory)
        } else {
            Ok(())
        }
    }

    /// Queues a message in memory, or reserves its place while the caller sends it through the journal.
    pub fn push(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        options: &DeliveryOptions,
        at_least: Persistence,
        turn: &Turn<'_>,
    ) -> Persistence {
        let persistence = self.persistence(at_least, turn);
        if persistence == Persistence::Unneeded {
            self.push_head(routed, options, None, turn);
        } else {
            self.in_transit.add(Amount::one(routed.message.size()));
        }
        persistence
    }

    /// Notes that an entry has come through the journal. The caller then sends it at once or calls [`Self::push_stored`].
    #[inline]
    pub fn end_transit(&mut self, size: usize) {
        self.in_transit.subtract(Amount::one(size));
    }

    /// Queues an entry that has come through the journal. Its body stays in memory only if the consumer `prefetches`.
    pub fn push_stored(
        &mut self,
        lsn: Lsn,
        routed: &mut RoutedMessage<'_>,
        options: &DeliveryOptions,
        prefetches: bool,
        turn: &Turn<'_>,
    ) {
        if prefetches && self.tail.is_empty() && self.head_has_room(turn) {
            self.push_head(routed, options, Some(lsn), turn);
        } else {
            self.tail.push(lsn, &routed.message);
            self.note_expiry(routed.message.metadata().expires());
        }
    }

    /// Takes out the entries that the store has never had.
    pub fn take_unstored(&mut self) -> Vec<Delivery> {
        self.unload();
        std::iter::from_fn(|| self.head.pop_front())
            .filter(|entry| entry.lsn.is_none())
            .map(|entry| entry.delivery)
            .collect()
    }

    pub fn front(&self) -> Option<&QueueEntry> {
        self.head.front()
    }

    pub fn pop(&mut self) -> Option<QueueEntry> {
        let entry = self.head.pop_front()?;
        if let Some(lsn) = entry.lsn {
            self.note_taken(lsn, Amount::one(entry.delivery.message.view().size()));
        }
        Some(entry)
    }

    #[inline]
    pub fn note_taken(&mut self, through: Lsn, amount: Amount) {
        let taken = self.taken.get_or_insert_default();
        taken.0 = through;
        taken.1.add(amount);
    }

    /// Adds the steps that tell the journal what has left since the last call.
    #[inline]
    pub fn add_progress(&mut self, queue: SessionId, steps: &mut Steps) {
        if let Some(expiring) = self.expiring.as_mut().filter(|expiring| expiring.unrecorded.count > 0) {
            let amount = std::mem::take(&mut expiring.unrecorded);
            steps.push(&Step::Expired { queue, expiry: expiring.expiry, amount });
        }
        if let Some((through, amount)) = self.taken.take() {
            steps.push(&Step::Taken { queue, through, amount });
        }
    }

    fn has_unrecorded(&self) -> bool {
        self.taken.is_some() || self.expiring.as_ref().is_some_and(|expiring| expiring.unrecorded.count > 0)
    }

    /// Notes a message that `expires` then, unless that is never.
    #[inline]
    pub fn note_expiry(&mut self, expires: Timestamp) {
        if expires != Timestamp::NEVER {
            let expiry = &mut self.expiring.get_or_insert_with(|| Expiring::new(QueueExpiry::default())).expiry;
            expiry.next = expiry.next.min(expires);
        }
    }

    /// The time for which a sweep has to be scheduled, unless one is already.
    #[inline]
    pub fn take_sweep_time(&mut self) -> Option<Timestamp> {
        let expiring = self.expiring.as_mut().filter(|expiring| expiring.task != Some(StoreTask::Sweep))?;
        let due = SweepSchedule::time_for(expiring.expiry.next);
        (due < expiring.scheduled).then(|| expiring.scheduled = due).map(|()| due)
    }

    /// Has [`Self::maintain`] remove what has expired.
    pub fn begin_sweep(&mut self) {
        if let Some(expiring) = &mut self.expiring {
            (expiring.scheduled, expiring.task) = (Timestamp::NEVER, Some(StoreTask::Sweep));
            expiring.expiry.next = Timestamp::NEVER;
        }
    }

    /// Sweeps the head, once the store has counted the entries of the tail that `sweep` covers.
    fn end_sweep(&mut self, id: SessionId, sweep: Sweep, of_tail: Amount, next_in_tail: Timestamp) -> Discarded {
        let Some(expiring) = &mut self.expiring else { return Discarded::new() };
        let (after, last, swept) = (self.tail.after, sweep.last, expiring.expiry.swept);
        let stored = Lost::Stored(id, Selection::Range { after, last, swept, expired: Some(sweep.at) }, of_tail.count);
        let expired = self.head.take_expired(sweep.at);
        for entry in expired.iter().filter(|entry| entry.lsn.is_some()) {
            expiring.unrecorded.add(Amount::one(entry.delivery.message.view().size()));
        }
        expiring.unrecorded.add(of_tail);
        self.tail.amount.subtract(of_tail);
        let in_head = self.head.iter().map(|entry| entry.delivery.message.view().metadata().expires());
        let QueueExpiry { swept, next } = &mut expiring.expiry;
        *next = in_head.fold(next_in_tail.min(*next), Timestamp::min);
        *swept = Sweep { at: sweep.at.max(swept.at), last: sweep.last.max(swept.last) };
        expiring.task = (of_tail.count > 0).then_some(StoreTask::FindFirst);
        let lost = expired
            .into_iter()
            .map(|entry| Lost::InMemory(entry.delivery))
            .chain((of_tail.count > 0).then_some(stored));
        lost.map(|lost| (Discard::Expired, lost)).collect()
    }

    /// Has [`Self::maintain`] discard the oldest entries until at most `bytes` are left.
    pub fn shorten_to(&mut self, bytes: u64) {
        self.target = Some(bytes);
    }

    /// Gives up the memory of entries that the store has, for a client that has gone offline.
    pub fn unload(&mut self) {
        while let Some((lsn, delivery)) = self.head.pop_stored() {
            if self.tail.is_empty() {
                self.tail = StoredRange { last: lsn, ..StoredRange::default() };
            }
            (self.tail.after, self.tail.since) = (Lsn(lsn.0.saturating_sub(1)), delivery.message.view().received);
            self.tail.amount.add(Amount::one(delivery.message.view().size()));
        }
    }

    /// Discards the oldest entries of a queue that is over its quota, sweeps it if that is due, and refills the head if
    /// its consumer `prefetches`. Entries of the tail go when the store has counted them.
    /// `other_bytes` is as in [`Self::admits`].
    pub fn maintain(&mut self, id: SessionId, prefetches: bool, other_bytes: u64, turn: &Turn<'_>) -> Discarded {
        let (mut discarded, drops_oldest) =
            (Discarded::default(), turn.settings.storage.overflow == Overflow::DropOldest);
        while drops_oldest
            && (self.excess(other_bytes, turn) > 0 || is_short_of_memory(self.head.bytes(), turn))
            && let Some(entry) = self.pop()
        {
            discarded.push((Discard::OverQuota, Lost::InMemory(entry.delivery)));
        }
        let (StoredRange { after, last, .. }, task) =
            (self.tail, self.expiring.as_ref().and_then(|expiring| expiring.task));
        // A back end may know only to the second when its entries expire.
        let at = Timestamp(turn.now.0 / 1000 * 1000);
        if task == Some(StoreTask::Sweep) && self.tail.is_empty() {
            let last = self.head.iter().filter_map(|entry| entry.lsn).last().unwrap_or_default();
            discarded.extend(self.end_sweep(id, Sweep { at, last }, Amount::default(), Timestamp::NEVER));
        }
        let excess = if drops_oldest { self.excess(other_bytes, turn) } else { 0 };
        self.target.take_if(|_| excess == 0);
        let wanted = match task {
            _ if self.tail.is_empty() => return discarded,
            Some(StoreTask::Sweep) => Wanted::Expired { after, sweep: Sweep { at, last } },
            _ if excess > 0 && turn.env.dead_letters.are_on() => {
                Wanted::Discard { after, last, bytes: excess.min(Self::fetch_size(turn)) }
            }
            _ if excess > 0 => Wanted::Skip { after, last, bytes: excess },
            _ if prefetches && self.head.bytes() <= Self::fetch_size(turn) / 2 => {
                Wanted::Next { after, last, bytes: Self::fetch_size(turn) }
            }
            Some(StoreTask::FindFirst) if !prefetches => Wanted::Next { after, last, bytes: 1 },
            _ => return discarded,
        };
        self.fetch((id, id), wanted, turn);
        discarded
    }

    /// Asks the store, unless a request is out. Whoever takes in the answer asks again if there is still need.
    pub fn fetch(&mut self, (owner, queue): (SessionId, SessionId), wanted: Wanted, turn: &Turn<'_>) {
        if !self.fetching {
            // The store is gone only when the broker is stopping, and then the entries stay on disk.
            self.fetching = turn.backend.fetch(Fetch { owner, queue, swept: self.swept(), wanted });
        }
    }

    fn swept(&self) -> Sweep {
        self.expiring.as_ref().map(|expiring| expiring.expiry.swept).unwrap_or_default()
    }

    pub fn is_fetching(&self) -> bool {
        self.fetching
    }

    pub fn fetch_size(turn: &Turn<'_>) -> u64 {
        if turn.env.budget.is_tight() { HEAD_FLOOR } else { HEAD_LIMIT / 2 }
    }

    /// Takes in the store's answer, unless the queue has moved since it asked. Leaves the entries of a resend.
    pub fn handle_fetched(&mut self, fetched: &mut Fetched, prefetches: bool, turn: &Turn<'_>) -> Discarded {
        self.fetching = false;
        let mut discarded = Discarded::default();
        let (through, amount) = match fetched.fetch.wanted {
            Wanted::Next { after, .. } if after == self.tail.after => {
                self.handle_fetched_next(fetched, prefetches, turn)
            }
            Wanted::Skip { after, .. } if after == self.tail.after && self.head.is_empty() => {
                let (id, count) = (fetched.fetch.queue, fetched.amount.count);
                discarded.push((Discard::OverQuota, Lost::Stored(id, self.tail_up_to(fetched.through), count)));
                self.note_taken(fetched.through, fetched.amount);
                (fetched.through, fetched.amount)
            }
            Wanted::Discard { after, .. } if after == self.tail.after && self.head.is_empty() => {
                discarded.extend(
                    fetched.entries.drain(..).map(|(_, delivery)| (Discard::OverQuota, Lost::InMemory(delivery))),
                );
                self.note_taken(fetched.through, fetched.amount);
                (fetched.through, fetched.amount)
            }
            Wanted::Expired { after, sweep } if after == self.tail.after => {
                return self.end_sweep(fetched.fetch.queue, sweep, fetched.amount, fetched.next_expiry);
            }
            _ => return discarded,
        };
        self.tail.take(through, amount);
        if self.tail.is_empty() {
            let missing = std::mem::take(&mut self.tail.amount).count;
            discarded.extend((missing > 0).then_some((Discard::Missing, Lost::Counted(missing))));
        }
        discarded
    }

    pub(super) fn tail_up_to(&self, last: Lsn) -> Selection {
        Selection::Range { after: self.tail.after, last, swept: self.swept(), expired: None }
    }

    /// Returns how far the tail has moved, and what has left it.
    fn handle_fetched_next(&mut self, fetched: &mut Fetched, prefetches: bool, turn: &Turn<'_>) -> (Lsn, Amount) {
        if let Some(expiring) = &mut self.expiring {
            expiring.task.take_if(|task| *task == StoreTask::FindFirst);
        }
        let bound = if prefetches { fetched.entries.last() } else { fetched.entries.first() };
        self.tail.since = bound.map_or(self.tail.since, |(_, delivery)| delivery.message.view().received);
        let before_first = fetched.entries.first().map_or(fetched.through, |(lsn, _)| Lsn(lsn.0.saturating_sub(1)));
        if self.head.is_empty() && (!prefetches || fetched.entries.is_empty()) {
            self.note_taken(before_first, Amount::default());
        }
        if !prefetches {
            return (before_first, Amount::default());
        }
        fetched.entries.drain(..).for_each(|(lsn, delivery)| self.head.push(delivery, Some(lsn), &turn.env.budget));
        (fetched.through, fetched.amount)
    }

    fn push_head(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        options: &DeliveryOptions,
        lsn: Option<Lsn>,
        turn: &Turn<'_>,
    ) {
        let budget = &turn.env.budget;
        self.head.push(Delivery { message: routed.keep(budget), options: options.clone() }, lsn, budget);
        self.note_expiry(routed.message.metadata().expires());
    }

    fn head_has_room(&self, turn: &Turn<'_>) -> bool {
        has_room_in_memory(self.head.bytes(), turn)
    }

    /// The bytes that wait, apart from those in transit.
    pub fn arrived_bytes(&self) -> u64 {
        self.amount().bytes - self.in_transit.bytes
    }

    fn excess(&self, other_bytes: u64, turn: &Turn<'_>) -> u64 {
        // One large message in flight must not leave the queue without any room.
        let quota = turn.settings.storage.session_quota;
        let room = quota - other_bytes.min(quota / 4 * 3);
        self.arrived_bytes().saturating_sub(self.target.map_or(room, |target| target.min(room)))
    }
}

impl Expiring {
    fn new(expiry: QueueExpiry) -> Box<Self> {
        Box::new(Self { expiry, scheduled: Timestamp::NEVER, task: None, unrecorded: Amount::default() })
    }
}

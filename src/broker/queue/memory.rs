//! Messages that wait in memory for one recipient.

use std::collections::VecDeque;

use crate::base::{Budget, Charge, Timestamp};
use crate::broker::journal::Lsn;
use crate::mqtt::Delivery;

/// A message counts against the budget once, however many wait for it. So this also counts its own entries: with
/// small messages and many slow subscribers, those are nearly all of the memory.
#[derive(Default)]
pub struct MemoryQueue {
    entries: VecDeque<QueueEntry>,
    /// The sum of the messages' sizes.
    bytes: u64,
    /// The bytes that the entries' options have on the heap.
    heap: usize,
    charge: Option<Charge>,
}

pub struct QueueEntry {
    pub delivery: Delivery,
    /// Where the store has it, if it does.
    pub lsn: Option<Lsn>,
}

impl MemoryQueue {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn front(&self) -> Option<&QueueEntry> {
        self.entries.front()
    }

    pub fn push(&mut self, delivery: Delivery, lsn: Option<Lsn>, budget: &Budget) {
        self.bytes += delivery.message.view().size() as u64;
        self.heap += delivery.options.heap_size();
        self.entries.push_back(QueueEntry { delivery, lsn });
        let size = self.size();
        self.charge.get_or_insert_with(|| budget.charge(0)).resize(size);
    }

    pub fn pop_front(&mut self) -> Option<QueueEntry> {
        self.entries.pop_front().inspect(|entry| self.forget(entry))
    }

    /// The last entry, if the store has it.
    pub fn pop_stored(&mut self) -> Option<(Lsn, Delivery)> {
        let entry = self.entries.pop_back_if(|entry| entry.lsn.is_some())?;
        self.forget(&entry);
        Some((entry.lsn?, entry.delivery))
    }

    /// Removes and returns the entries whose messages have expired.
    pub fn take_expired(&mut self, now: Timestamp) -> Vec<QueueEntry> {
        let is_expired = |entry: &QueueEntry| entry.delivery.message.view().is_expired(now);
        let (expired, rest): (Vec<_>, _) = std::mem::take(&mut self.entries).into_iter().partition(is_expired);
        self.entries = rest.into();
        expired.iter().for_each(|entry| self.forget(entry));
        expired
    }

    pub fn iter(&self) -> impl Iterator<Item = &QueueEntry> {
        self.entries.iter()
    }

    fn forget(&mut self, QueueEntry { delivery, .. }: &QueueEntry) {
        self.bytes -= delivery.message.view().size() as u64;
        self.heap -= delivery.options.heap_size();
        if self.entries.len() < self.entries.capacity() / 8 || self.entries.is_empty() {
            self.entries.shrink_to(2 * self.entries.len());
        }
        let size = self.size();
        if let Some(charge) = &mut self.charge {
            charge.resize(size);
        }
    }

    fn size(&self) -> usize {
        self.entries.capacity() * size_of::<QueueEntry>() + self.heap
    }
}

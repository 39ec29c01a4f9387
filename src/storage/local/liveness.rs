//! Which queue entries are still needed.
//!
//! Only a checkpoint's state may judge that. The live sessions are ahead of it, but a crash can take them back.

use foldhash::{HashMap, HashSet};

use super::durable_state::DurableState;
use super::index::{self, IndexEntry, Key};
use super::layout::LsnRange;
use crate::base::Timestamp;
use crate::broker::journal::{Selection, SessionId, Sweep};

#[derive(Default)]
pub struct Liveness {
    queued: HashMap<SessionId, (LsnRange, Sweep)>,
    /// Entries that have left their queues and are in flight or set aside.
    single: HashSet<Key>,
    /// The ranges of each queue in which entries have been discarded and are still to be copied to the dead letters.
    discarded: HashMap<SessionId, Vec<LsnRange>>,
    /// Disjoint ranges, in order, outside which no live entry lies.
    cover: Vec<LsnRange>,
}

impl Liveness {
    pub fn of(durable: &DurableState) -> Self {
        let sessions = durable.sessions.iter().map(|(id, stored)| (*id, stored.queue, stored.queue_expiry));
        let queues = sessions.chain(durable.groups.values().map(|group| (group.id, group.queue, group.queue_expiry)));
        let queued: HashMap<_, _> = queues
            .filter(|(_, queue, _)| !queue.is_empty())
            .map(|(id, queue, expiry)| (id, (LsnRange::above(queue.after, queue.last), expiry.swept)))
            .collect();
        let mut single = HashSet::default();
        for (id, stored) in &durable.sessions {
            single.extend(stored.inflight.values().filter_map(|(_, exchange)| exchange.entry(*id)));
        }
        for group in durable.groups.values() {
            single.extend(group.set_aside.keys().map(|&lsn| (group.id, lsn)));
        }
        let mut discarded = HashMap::<_, Vec<_>>::default();
        for entries in durable.discarded.values() {
            match entries.selection {
                Selection::Range { after, last, .. } => {
                    discarded.entry(entries.queue).or_default().push(LsnRange::above(after, last));
                }
                Selection::Positions(ref positions) => single.extend(positions.iter().map(|&lsn| (entries.queue, lsn))),
            }
        }

        let points = single.iter().map(|&(_, lsn)| LsnRange { first: lsn, last: lsn });
        let mut cover: Vec<_> = queued.values().map(|(range, _)| *range).chain(points).collect();
        cover.extend(discarded.values().flatten());
        cover.sort_unstable();
        cover.dedup_by(|next, kept| {
            let joins = next.first <= kept.next();
            if joins {
                kept.last = kept.last.max(next.last);
            }
            joins
        });
        Self { queued, single, discarded, cover }
    }

    pub fn needs(&self, key @ (queue, lsn): Key, expires: Timestamp) -> bool {
        let is_queued = |(range, swept): &(LsnRange, Sweep)| range.contains(lsn) && !swept.covers(lsn, expires);
        self.queued.get(&queue).is_some_and(is_queued)
            || self.single.contains(&key)
            || self.discarded.get(&queue).is_some_and(|ranges| ranges.iter().any(|range| range.contains(lsn)))
    }

    /// Whether any entry in `range` may be needed. If none is, a file that covers the range can go without being read.
    pub fn may_need(&self, range: LsnRange) -> bool {
        let candidate = self.cover.partition_point(|covered| covered.last < range.first);
        self.cover.get(candidate).is_some_and(|covered| covered.first <= range.last)
    }
}

/// What a file would hold if it were rewritten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub bytes: u64,
    pub entries: u64,
}

impl Usage {
    /// `entries` must be in the order of their positions.
    pub fn of(entries: &[IndexEntry]) -> Self {
        let messages = entries.chunk_by(|a, b| a.location == b.location).map(|run| u64::from(run[0].location.length));
        let index = entries.iter().map(|entry| ENTRY_BYTES + 4 * entry.options.subscription_ids.len() as u64);
        Self { bytes: messages.chain(index).sum(), entries: entries.len() as u64 }
    }

    pub fn weight(self) -> u64 {
        index::weight(self.bytes, self.entries)
    }
}

/// About what an entry takes in an index.
const ENTRY_BYTES: u64 = 24;

//! What the log says of streams, and how they are read. The order of variants and fields is the disk format.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::{Budget, Charge, Timestamp};
use crate::mqtt::{Bound, DeliveryOptions, MessageRef};

/// Streams are numbered from 0. A name keeps its number for ever, so that its offsets are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId(pub u16);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamDefinition {
    pub name: String,
    /// `None` once the stream has left the configuration. It then keeps what it has.
    pub limits: Option<StreamLimits>,
    /// The limits from before they were lowered. Until the time beside them, what they cover stays on disk.
    pub former_limits: Option<(StreamLimits, Timestamp)>,
    /// An operator has deleted the entries before this offset.
    pub deleted_before: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamLimits {
    /// In milliseconds.
    pub keep: u64,
    pub max_size: u64,
}

/// What a stream keeps beyond its `keep`, because a sink has not written it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold {
    /// The offset of the first such entry.
    pub from: u64,
    /// Whether they stay beyond `max_size` too, and publishers are refused instead.
    pub is_firm: bool,
}

/// A message in a stream. Its offset is the number of the stream's entries before it in the log, and is not stored with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamEntry<'a> {
    /// See [`WallOffset`](crate::base::WallOffset).
    pub wall_offset: i64,
    /// The client id. It is empty for a dead letter whose publisher is not known.
    pub publisher: &'a str,
    pub user: Option<&'a str>,
    #[serde(borrow)]
    pub dead_letter: Option<Box<DeadLetter<'a>>>,
    /// A dead letter counts as received when it was discarded.
    #[serde(borrow)]
    pub message: MessageRef<'a>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeadLetter<'a> {
    /// The name of a [`Discard`](crate::observe::Discard).
    pub reason: &'a str,
    /// What more is known of the reason, if anything.
    pub detail: &'a str,
    /// A client id, the filter of a Shared Subscription, or `$sink/NAME`. `None` for a message that was routed to nobody.
    pub recipient: Option<&'a str>,
    pub options: DeliveryOptions,
    /// When the message was received.
    pub received: Timestamp,
}

/// A place in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    Offset(u64),
    /// The first entry that was received at or after this time on the time line.
    Time(Timestamp),
    /// The same on the wall clock.
    WallTime(Timestamp),
}

/// A request for a stream's committed entries.
#[derive(Clone, Debug)]
pub struct StreamQuery {
    pub stream: StreamId,
    pub from: Start,
    /// No entry is read from this offset on.
    pub end: u64,
    /// A valid filter that their topics must match.
    pub pattern: Option<Arc<str>>,
    /// The page ends once it is about so large.
    pub bytes: usize,
}

/// A query, and who gets its answer. A cursor has one out at a time, and so has a session for its resends.
#[derive(Clone, Debug)]
pub struct StreamRead {
    pub reader: StreamReader,
    pub query: StreamQuery,
}

#[derive(Clone, Copy, Debug)]
pub enum StreamReader {
    /// The cursor with this number.
    Cursor(u64),
    /// The session with this id, for messages that it has in flight.
    Resend(u64),
}

/// The answer to a [`StreamQuery`]. It may be empty and yet not be the last.
#[derive(Debug, Default)]
pub struct Page {
    /// Consecutive encoded [`PageItem`]s.
    pub items: Vec<u8>,
    /// The offset that the query's start stands for.
    pub first: u64,
    /// The offset to go on from.
    pub next: u64,
    /// There is nothing more to read for now.
    pub is_last: bool,
    /// For its items, while it is on its way to a cursor.
    pub charge: Option<Charge>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum PageItem<'a> {
    /// With its offset.
    Entry(u64, #[serde(borrow)] StreamEntry<'a>),
    Gap(Gap),
}

/// Entries that a reader has come too late for. Whether they would have matched its filter is not known.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub offsets: Range<u64>,
    /// Their file is damaged. Otherwise they have been removed by age or size.
    pub is_damage: bool,
}

/// Offsets, as the ranges that they form.
#[derive(Clone, Debug, Default)]
pub struct OffsetSet(BTreeMap<u64, u64>);

impl StreamEntry<'_> {
    /// A dead letter as the entry that it was made of.
    pub fn as_first_received(&self) -> Self {
        let received = self.dead_letter.as_ref().map_or(self.message.received, |letter| letter.received);
        Self { dead_letter: None, message: MessageRef { received, ..self.message }, ..*self }
    }

    /// When it joined its stream, on the wall clock.
    pub fn wall_time(&self) -> Timestamp {
        self.message.received.shifted(self.wall_offset)
    }

    /// Whose share of the dead letters it takes.
    pub fn owner(&self) -> &str {
        self.dead_letter.as_ref().and_then(|letter| letter.recipient).unwrap_or(self.publisher)
    }

    /// A little more than it takes in a log.
    pub fn size(&self) -> u64 {
        let of_letter = |letter: &DeadLetter<'_>| {
            let names = letter.reason.len() + letter.detail.len() + letter.recipient.map_or(0, str::len);
            names + 5 * letter.options.subscription_ids.len()
        };
        let names = self.publisher.len() + self.user.map_or(0, str::len);
        (self.message.size() + names + self.dead_letter.as_deref().map_or(0, of_letter) + 32) as u64
    }
}

impl Start {
    /// `end` is the offset that the stream's next entry gets.
    pub fn of(bound: Bound, end: u64, now: Timestamp) -> Self {
        match bound {
            Bound::Earliest => Self::Time(Timestamp(0)),
            Bound::Now => Self::Offset(end),
            Bound::Age(age) => Self::Time(now - age),
            Bound::Time(time) => Self::WallTime(time),
            Bound::Offset(offset) => Self::Offset(offset),
        }
    }
}

impl StreamQuery {
    /// For all entries from `from` on.
    pub fn new(stream: StreamId, from: Start, bytes: usize) -> Self {
        Self { stream, from, end: u64::MAX, pattern: None, bytes }
    }
}

impl Page {
    /// About the bytes that are read at once while memory is short.
    pub const SMALL: usize = 4096;

    /// Whether a cursor may take so many bytes at once. Each has its own copy, so large messages wait while memory is short.
    pub fn fits(bytes: usize, budget: &Budget) -> bool {
        bytes <= 2 * Self::SMALL || !budget.is_tight() || (bytes <= 128 * 1024 && !budget.is_spent())
    }

    pub fn iter(&self) -> impl Iterator<Item = PageItem<'_>> {
        let mut rest = &self.items[..];
        std::iter::from_fn(move || PageItem::take(&mut rest))
    }
}

impl<'a> PageItem<'a> {
    /// What encodes as [`Self::Entry`] does, without owning the entry.
    #[inline]
    pub fn entry(offset: u64, entry: &StreamEntry<'_>) -> impl Serialize {
        (0_u32, offset, entry)
    }

    /// Takes the first of some encoded items.
    #[inline]
    pub fn take(items: &mut &'a [u8]) -> Option<Self> {
        let item;
        (item, *items) = postcard::take_from_bytes(items).ok()?;
        Some(item)
    }
}

impl OffsetSet {
    pub fn insert(&mut self, offsets: Range<u64>) {
        let before = self.0.range(..=offsets.start).next_back().filter(|(_, end)| **end >= offsets.start);
        let start = before.map_or(offsets.start, |(start, _)| *start);
        let joined = self.0.extract_if(start..=offsets.end.max(start), |_, _| true).map(|(_, end)| end);
        let end = joined.fold(offsets.end, u64::max);
        self.0.insert(start, end);
    }

    pub fn contains(&self, offset: u64) -> bool {
        self.0.range(..=offset).next_back().is_some_and(|(_, end)| offset < *end)
    }

    /// May forget the offsets before `first`.
    pub fn forget_before(&mut self, first: u64) {
        self.0.extract_if(..first, |_, end| *end <= first).for_each(drop);
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|(start, end)| *start..*end)
    }
}

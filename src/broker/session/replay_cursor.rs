//! How far one subscription has got in its stream.
//!
//! A cursor that is behind reads pages from the store. One that has caught up follows: the stream hands it each entry
//! that matches as it is committed. Both fill the same buffer, from which the client is sent at its own pace.

use std::sync::Arc;

use crate::base::{Budget, Charge};
use crate::broker::journal::{Page, PageItem, Start, Step, StreamEntry, StreamId, StreamQuery, record};
use crate::broker::queue::Steps;
use crate::mqtt::SubscriptionOptions;

pub(super) struct ReplayCursor {
    /// It is never reused.
    pub number: u64,
    pub stream: StreamId,
    pub filter: Arc<str>,
    /// The parts of the filter. See [`ReplayFilter`](crate::mqtt::ReplayFilter).
    pub stream_topic: Arc<str>,
    pattern: Arc<str>,
    pub subscription: SubscriptionOptions,
    /// All before this has been sent or passed over.
    pub position: Start,
    /// The position that the journal has been told of. A session that is not durable has none.
    recorded: Option<Option<Start>>,
    /// Encoded items, of which the first `taken` bytes have been sent.
    buffer: Vec<u8>,
    taken: usize,
    charge: Option<Charge>,
    /// Where the buffer ends.
    read_to: Start,
    source: Source,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    None,
    /// A request is with the store.
    Store,
    /// The cursor is among its stream's followers.
    Commits,
}

impl ReplayCursor {
    pub fn new(
        (number, stream): (u64, StreamId),
        [filter, stream_topic, pattern]: [&str; 3],
        subscription: SubscriptionOptions,
        position: Start,
        is_durable: bool,
    ) -> Self {
        Self {
            number,
            stream,
            filter: filter.into(),
            stream_topic: stream_topic.into(),
            pattern: pattern.into(),
            subscription,
            position,
            recorded: is_durable.then_some(None),
            buffer: Vec::new(),
            taken: 0,
            charge: None,
            read_to: position,
            source: Source::None,
        }
    }

    /// For a cursor whose position has come from the store.
    pub fn note_recorded(&mut self) {
        self.recorded = self.recorded.map(|_| Some(self.position));
    }

    /// Adds the step that tells the journal of its position, if that has changed.
    #[inline]
    pub fn add_progress(&mut self, steps: &mut Steps) {
        if self.recorded.as_mut().is_some_and(|recorded| recorded.replace(self.position) != Some(self.position)) {
            steps.push(&Step::Replaying { filter: &self.filter, stream: self.stream, from: self.position });
        }
    }

    /// The items that wait to be sent.
    #[inline]
    pub fn items(&self) -> &[u8] {
        &self.buffer[self.taken..]
    }

    /// Notes that only `rest` bytes of the items are left, and that the entry at the offset `next` is the first of them.
    #[inline]
    pub fn advance(&mut self, rest: usize, next: u64) {
        (self.taken, self.position) = (self.buffer.len() - rest, Start::Offset(next));
        if rest == 0 {
            (self.buffer, self.taken, self.charge, self.position) = (Vec::new(), 0, None, self.read_to);
        }
    }

    /// Whether it has caught up with its stream and been sent everything.
    pub fn is_current(&self) -> bool {
        self.source == Source::Commits && self.buffer.is_empty()
    }

    /// The next page is read while the last is being sent.
    pub fn wants_page(&self) -> bool {
        self.source == Source::None && self.items().len() < PAGE
    }

    /// The query for the next page. The caller must make it.
    pub fn query(&mut self) -> StreamQuery {
        self.source = Source::Store;
        StreamQuery { pattern: Some(self.pattern.clone()), ..StreamQuery::new(self.stream, self.read_to, PAGE) }
    }

    /// Takes the answer to `query`, unless the cursor has moved back since. Returns whether it follows from now on, which it
    /// does if it has read up to `end`, where the stream's next commit begins.
    pub fn take_page(&mut self, query: &StreamQuery, page: Page, end: u64, budget: &Budget) -> bool {
        self.source = Source::None;
        if query.from != self.read_to {
            return false;
        }
        // From now on it can be told that it has been overtaken.
        if !matches!(self.position, Start::Offset(_)) {
            self.position = Start::Offset(page.first);
        }
        self.read_to = Start::Offset(page.next);
        if self.buffer.is_empty() {
            (self.buffer, self.charge) = (page.items, page.charge);
        } else {
            self.buffer.drain(..std::mem::take(&mut self.taken));
            self.buffer.extend_from_slice(&page.items);
        }
        self.note_buffer(budget);
        if page.next >= end {
            self.source = Source::Commits;
        }
        page.next >= end
    }

    /// Takes an entry that matches and has just been committed. Returns whether it still follows. If it does not, as its
    /// client is away or slow, it will read the entry from the store.
    pub fn take_entry(&mut self, offset: u64, entry: &StreamEntry<'_>, is_online: bool, budget: &Budget) -> bool {
        if self.source != Source::Commits || matches!(self.read_to, Start::Offset(next) if offset < next) {
            return self.source == Source::Commits;
        }
        let has_room = if self.buffer.is_empty() {
            Page::fits(entry.message.size(), budget)
        } else {
            self.buffer.len() < 4 * PAGE && !budget.is_tight()
        };
        if is_online && has_room {
            record::encode(&PageItem::entry(offset, entry), &mut self.buffer);
            self.read_to = Start::Offset(offset + 1);
        } else {
            (self.source, self.read_to) = (Source::None, Start::Offset(offset));
        }
        self.note_buffer(budget);
        self.source == Source::Commits
    }

    /// No entry before `offset` that it has not been given matches.
    pub fn stop_following(&mut self, offset: u64) {
        if let (Source::Commits, Start::Offset(next)) = (self.source, self.read_to) {
            (self.source, self.read_to) = (Source::None, Start::Offset(next.max(offset)));
        }
    }

    /// For a follower that nothing up to `end` has matched. Without this, its stored position would fall ever further behind.
    pub fn pass_to(&mut self, end: u64) {
        if self.is_current() && matches!(self.read_to, Start::Offset(next) if next < end) {
            (self.read_to, self.position) = (Start::Offset(end), Start::Offset(end));
        }
    }

    /// Gives up the buffer, for a client that has gone offline.
    pub fn unload(&mut self) {
        if !self.buffer.is_empty() {
            (self.buffer, self.taken, self.charge, self.read_to) = (Vec::new(), 0, None, self.position);
            self.source = if self.source == Source::Store { Source::Store } else { Source::None };
        }
    }

    fn note_buffer(&mut self, budget: &Budget) {
        if self.buffer.is_empty() {
            self.position = self.read_to;
        } else {
            self.charge.get_or_insert_with(|| budget.charge(0)).resize(self.buffer.capacity());
        }
    }
}

/// About the bytes that are read at once. A cursor's buffer holds two such pages, and a follower's four.
const PAGE: usize = 64 * 1024;

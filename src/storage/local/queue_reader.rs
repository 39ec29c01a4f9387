//! Answers fetches, from a bounded set of open files and their indexes.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::disk::Access;
use super::error::Result;
use super::folder::{File, Folder};
use super::index::{self, IndexEntry};
use super::layout::{FileName, LsnRange, SealedFile};
use super::log::Cursor;
use super::message_reader::MessageReader;
use super::outline::Outline;
use super::segment::Segment;
use crate::base::{Budget, Timestamp};
use crate::broker::journal::{Amount, Fetch, Fetched, Lsn, SessionId, Sweep, Wanted};

pub struct QueueReader {
    folder: Folder,
    budget: Budget,
    messages: MessageReader,
    /// The open files by their first positions, the most recently used last.
    opened: Vec<(Lsn, Opened)>,
    /// The outline of every segment that a fetch has reached, by its first position.
    outlines: BTreeMap<Lsn, Outline>,
    /// The index of a log had to make way for another. Turning the logs into segments would end that.
    pub has_evicted_index: bool,
}

/// A file to fetch from.
pub enum Source<'a> {
    SealedFile(&'a SealedFile),
    /// The open log, and how far it is written.
    Open(&'a Arc<File>, Cursor),
}

impl Source<'_> {
    fn range(&self) -> LsnRange {
        match self {
            Self::SealedFile(sealed) => sealed.range,
            Self::Open(_, end) => end.range,
        }
    }
}

impl QueueReader {
    pub fn new(folder: Folder, budget: Budget) -> Self {
        Self {
            folder,
            budget,
            messages: MessageReader::default(),
            opened: Vec::new(),
            outlines: BTreeMap::new(),
            has_evicted_index: false,
        }
    }

    /// `sources` gives the files, in order, from the one that holds a position.
    pub fn serve<'a, I>(&mut self, fetch: Fetch, sources: impl FnOnce(Lsn) -> I) -> Result<Fetched>
    where
        I: Iterator<Item = Source<'a>>,
    {
        let (range, bytes, only) = match &fetch.wanted {
            &(Wanted::Next { after, last, bytes }
            | Wanted::Skip { after, last, bytes }
            | Wanted::Discard { after, last, bytes }) => (LsnRange::above(after, last), bytes, None),
            &Wanted::NextExpired { after, sweep, bytes } => (LsnRange::above(after, sweep.last), bytes, None),
            Wanted::Resend { positions, bytes } => {
                let [first, last] = [positions.first(), positions.last()].map(|end| end.copied().unwrap_or_default());
                (LsnRange { first, last }, *bytes, Some(positions))
            }
            &Wanted::Expired { after, sweep } => {
                let range = LsnRange::above(after, sweep.last);
                return self.count_expired(fetch, range, sweep, sources(range.first));
            }
        };
        let counts_only = matches!(fetch.wanted, Wanted::Skip { .. });
        // Queues ask by the memory that was free then, and thousands may have asked at once. Each still gets one entry.
        let bytes = match &self.budget {
            _ if counts_only => bytes,
            budget if budget.is_spent() => 1,
            budget if budget.is_tight() => bytes.min(TIGHT_FETCH),
            _ => bytes,
        };
        let expired = if let Wanted::NextExpired { sweep, .. } = fetch.wanted { Some(sweep) } else { None };
        let is_wanted = |entry: &IndexEntry| match only {
            Some(positions) => positions.binary_search(&entry.lsn).is_ok(),
            None => {
                let is_covered = |sweep: Sweep| sweep.covers(entry.lsn, entry.expires);
                !is_covered(fetch.swept) && expired.is_none_or(is_covered)
            }
        };
        let (mut through, mut amount, mut entries) = (range.last, Amount::default(), Vec::new());
        for source in sources(range.first).take_while(|source| source.range().first <= range.last) {
            let has_none = |outline: &Outline| {
                let first_expiry = || first_unswept_expiry(outline, &source, fetch.swept);
                !outline.may_hold(fetch.queue) || expired.is_some_and(|sweep| first_expiry() >= sweep.at)
            };
            if self.outline(&source)?.is_some_and(has_none) {
                continue;
            }
            let index = self.open(&source, range.last)?;
            let (opened, mut found) = (&self.opened[index].1, Vec::new());
            let flow = opened.visit(fetch.queue, range, |entry| {
                if !is_wanted(entry) {
                    return ControlFlow::Continue(());
                }
                amount.add(Amount::one(entry.size as usize));
                found.extend((!counts_only).then(|| entry.clone()));
                if amount.bytes < bytes {
                    return ControlFlow::Continue(());
                }
                through = entry.lsn;
                ControlFlow::Break(())
            })?;
            self.messages.read(opened.file(), &found, &self.budget, &mut entries)?;
            if flow.is_break() {
                break;
            }
        }
        Ok(Fetched { amount, entries, ..Fetched::nothing(fetch, through) })
    }

    /// Reads no message, and only the indexes of files in which something has expired since the queue's last sweep.
    fn count_expired<'a>(
        &mut self,
        fetch: Fetch,
        range: LsnRange,
        sweep: Sweep,
        sources: impl Iterator<Item = Source<'a>>,
    ) -> Result<Fetched> {
        let (mut amount, mut next_expiry, swept) = (Amount::default(), Timestamp::NEVER, fetch.swept);
        for source in sources.take_while(|source| source.range().first <= range.last) {
            if let Some(outline) = self.outline(&source)? {
                let first = first_unswept_expiry(outline, &source, swept);
                if !outline.may_hold(fetch.queue) {
                    continue;
                } else if first >= sweep.at {
                    next_expiry = next_expiry.min(first);
                    continue;
                }
            }
            let index = self.open(&source, range.last)?;
            _ = self.opened[index].1.visit(fetch.queue, range, |entry| {
                if !sweep.covers(entry.lsn, entry.expires) {
                    next_expiry = next_expiry.min(entry.expires);
                } else if !swept.covers(entry.lsn, entry.expires) {
                    amount.add(Amount::one(entry.size as usize));
                }
                ControlFlow::Continue(())
            })?;
        }
        Ok(Fetched { amount, next_expiry, ..Fetched::nothing(fetch, range.last) })
    }

    /// The outline of a segment. A log has none.
    fn outline(&mut self, source: &Source<'_>) -> Result<Option<&Outline>> {
        let &Source::SealedFile(&SealedFile { name: FileName::Segment(range), .. }) = source else { return Ok(None) };
        if !self.outlines.contains_key(&range.first) {
            let index = self.open(source, range.last)?;
            if let Opened::Segment(segment) = &self.opened[index].1 {
                self.outlines.insert(range.first, segment.outline()?);
            }
        }
        Ok(self.outlines.get(&range.first))
    }

    /// Makes a source ready to answer for its positions up to `last`, and returns its index in `opened`.
    fn open(&mut self, source: &Source<'_>, last: Lsn) -> Result<usize> {
        let range = source.range();
        let mut opened = match (self.opened.iter().rposition(|(first, _)| *first == range.first), source) {
            (Some(known), _) => self.opened.remove(known).1,
            (None, Source::Open(file, _)) => Opened::log(Arc::clone(file), range.first),
            (None, Source::SealedFile(sealed)) => match self.folder.open(sealed.name, Access::Read)? {
                file if sealed.is_log() => Opened::log(Arc::new(file), range.first),
                file => Opened::Segment(Segment::open(file)?),
            },
        };
        if let Opened::Log { file, indexed, index } = &mut opened
            && indexed.range.last < last.min(range.last)
        {
            self.make_room(range.count());
            let end = match source {
                Source::SealedFile(sealed) => sealed.length,
                Source::Open(_, end) => end.offset,
            };
            indexed
                .read(file, range.last, end, |_, record, frame| index::collect(index, record, frame, |_, _| true))?;
            // The stable sort merges the new entries with the old in linear time.
            index.sort_by_key(IndexEntry::key);
        }
        if self.opened.len() >= OPEN_FILES {
            self.opened.remove(0);
        }
        self.opened.push((range.first, opened));
        Ok(self.opened.len() - 1)
    }

    fn make_room(&mut self, entries: u64) {
        let mut total = entries + self.opened.iter().map(|(_, opened)| opened.entries_in_memory()).sum::<u64>();
        self.opened.retain(|(_, opened)| {
            let evicted = if total > INDEXED_ENTRIES { opened.entries_in_memory() } else { 0 };
            total -= evicted;
            self.has_evicted_index |= evicted > 0;
            evicted == 0
        });
    }

    /// Closes the files in `range`, which have been renamed or replaced.
    pub fn forget(&mut self, range: LsnRange) {
        self.opened.retain(|(first, _)| !range.contains(*first));
        self.outlines.extract_if(range.first..=range.last, |_, _| true).for_each(drop);
    }
}

/// No entry of a segment that `swept` does not cover expires before this.
fn first_unswept_expiry(outline: &Outline, source: &Source<'_>, swept: Sweep) -> Timestamp {
    outline.first_expiry_from(if source.range().last <= swept.last { swept.at } else { Timestamp(0) })
}

enum Opened {
    Segment(Segment),
    /// A log has no index on disk. It gets one in memory when a fetch needs it, which most logs never do.
    Log {
        file: Arc<File>,
        indexed: Cursor,
        index: Vec<IndexEntry>,
    },
}

impl Opened {
    fn log(file: Arc<File>, first: Lsn) -> Self {
        Self::Log { file, indexed: Cursor::start(first), index: Vec::new() }
    }

    fn visit(
        &self,
        queue: SessionId,
        range: LsnRange,
        visit: impl FnMut(&IndexEntry) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        match self {
            Self::Segment(segment) => segment.visit(queue, range, visit),
            Self::Log { index, .. } => Ok(index::select(index, queue, range).iter().try_for_each(visit)),
        }
    }

    fn file(&self) -> &File {
        match self {
            Self::Segment(segment) => &segment.file,
            Self::Log { file, .. } => file,
        }
    }

    fn entries_in_memory(&self) -> u64 {
        match self {
            Self::Segment(_) => 0,
            Self::Log { index, .. } => index.len() as u64,
        }
    }
}

/// The most that a fetch reads while memory is tight.
const TIGHT_FETCH: u64 = 16 * 1024;

/// Past either limit, what has been unused for longest is closed. The entries take 27 MiB: three full logs' worth.
const OPEN_FILES: usize = 64;
const INDEXED_ENTRIES: u64 = 3 << 17;

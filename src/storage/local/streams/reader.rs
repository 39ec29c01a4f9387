//! Reading streams, from their files and from the logs.
//!
//! Files are renamed, merged and removed meanwhile. A reader that misses one asks the catalog again.

use std::ops::Range;
use std::sync::Arc;

use super::catalog::{Catalog, Run, Source};
use super::file::{BlockReader, Head, Latest, OpenFile, RequiredLevels};
use crate::base::{Budget, Timestamp};
use crate::broker::journal::{Gap, Page, PageItem, Record, Start, StreamEntry, StreamId, StreamQuery, record};
use crate::mqtt::overlap;
use crate::storage::local::disk::Access;
use crate::storage::local::error::{Result, StoreError};
use crate::storage::local::folder::{File, Folder};
use crate::storage::local::frame::Frames;
use crate::storage::local::layout::{FileName, LsnRange, StreamFile};

/// Its methods block.
pub struct StreamsReader {
    folder: Folder,
    catalog: Arc<Catalog>,
    budget: Budget,
    /// The most recently used last.
    files: Vec<(FileName, Arc<OpenFile>)>,
    /// The last log that was read, by the name that it had while it was open.
    log: Option<(FileName, Arc<File>)>,
    blocks: BlockReader,
    /// The first offset of the last source that was found damaged, so that the log is told of it once.
    reported: Option<u64>,
}

/// What [`StreamsReader::scan`] comes across.
pub(super) enum Found<'a, 'e> {
    Entry(u64, &'a StreamEntry<'e>),
    /// The entries at these offsets cannot be read.
    Damaged(Range<u64>),
}

impl StreamsReader {
    pub(super) fn new(folder: Folder, catalog: Arc<Catalog>, budget: Budget) -> Self {
        Self { folder, catalog, budget, files: Vec::new(), log: None, blocks: BlockReader::default(), reported: None }
    }

    /// Does a bounded amount of work, so that readers can take turns.
    pub fn read(&mut self, query: &StreamQuery) -> Result<Page> {
        let first = self.seek(query.stream, query.from)?;
        let mut page = Page { first, next: first, ..Page::default() };
        // Cursors ask by the memory that was free then, and thousands may have asked at once.
        let bytes = if self.budget.is_tight() { query.bytes.min(Page::SMALL) } else { query.bytes };
        let (levels, pattern) = (RequiredLevels::of(query.pattern.as_deref()), query.pattern.as_deref());
        let (mut work, mut is_full) = (0, false);
        while !is_full && work < WORK_PER_PAGE {
            let offsets = self.catalog.readable(query.stream);
            let (first, end) = (offsets.start.min(query.end), offsets.end.min(query.end));
            if page.next < first {
                // Whoever asked for a time has missed nothing that the stream still had.
                if matches!(query.from, Start::Offset(_)) || work > 0 {
                    record::encode(
                        &PageItem::Gap(Gap { offsets: page.next..first, is_damage: false }),
                        &mut page.items,
                    );
                } else {
                    page.first = first;
                }
                page.next = first;
            }
            if page.next >= end {
                break;
            }
            work += WORK_PER_SOURCE;
            page.next = self.scan(query.stream, page.next..end, &levels, |found| {
                work += 1;
                match found {
                    Found::Entry(offset, entry) => {
                        if pattern.is_none_or(|pattern| {
                            pattern == "#" && !entry.message.topic().is_reserved()
                                || overlap(pattern.as_bytes(), entry.message.topic)
                        }) {
                            record::encode(&PageItem::entry(offset, entry), &mut page.items);
                        }
                    }
                    Found::Damaged(offsets) => {
                        record::encode(&PageItem::Gap(Gap { offsets, is_damage: true }), &mut page.items)
                    }
                }
                is_full = page.items.len() >= bytes;
                !is_full && work < WORK_PER_PAGE
            })?;
        }
        page.is_last = page.next >= self.catalog.offsets(query.stream).end.min(query.end);
        Ok(page)
    }

    /// The offset that `start` stands for. A time after the last entry stands for the stream's end.
    pub fn seek(&mut self, stream: StreamId, start: Start) -> Result<u64> {
        self.seek_from(stream, start, self.catalog.offsets(stream).start)
    }

    /// Like [`Self::seek`], among the entries from the offset `first` on.
    pub(super) fn seek_from(&mut self, stream: StreamId, start: Start, first: u64) -> Result<u64> {
        let end = self.catalog.offsets(stream).end;
        let (mut low, mut high) = (first, end);
        if let Start::Offset(offset) = start {
            return Ok(offset);
        } else if start == Start::Time(Timestamp(0)) {
            return Ok(first);
        }
        // The entry is at `low` or later, and in the source that starts at `high` or earlier.
        while low < high {
            let middle = low + (high - low) / 2;
            let Some(source) = self.catalog.source(stream, middle) else { break };
            if self.latest(stream, &source)?.is_none_or(|latest| latest.reaches(start)) {
                high = source.offsets().start.clamp(low, middle);
            } else {
                low = source.offsets().end;
            }
        }
        if let Some(Source::File(file)) = self.catalog.source(stream, low)
            && let Ok(opened) = self.open(stream, file)
        {
            let block = opened.blocks.iter().find(|block| block.latest.reaches(start));
            low = low.max(block.map_or(low, |block| block.offsets.start));
        }
        let mut found = None;
        while found.is_none() && low < end {
            low = self.scan(stream, low.max(self.catalog.start(stream))..end, &RequiredLevels::of(None), |item| {
                found = match item {
                    Found::Entry(offset, entry) => Latest::of(entry).reaches(start).then_some(offset),
                    Found::Damaged(offsets) => Some(offsets.start),
                };
                found.is_none()
            })?;
        }
        Ok(found.unwrap_or(low))
    }

    /// When the entry at `offset` was received, on the time line and on the wall clock.
    pub fn time_at(&mut self, stream: StreamId, offset: u64) -> Result<Option<(Timestamp, Timestamp)>> {
        let mut time = None;
        self.scan(stream, offset..offset + 1, &RequiredLevels::of(None), |found| {
            if let Found::Entry(_, entry) = found {
                time = Some((entry.message.received, entry.wall_time()));
            }
            false
        })?;
        Ok(time)
    }

    /// Hands `visit` what one source has of `offsets`, until that returns false. Returns the offset to go on from.
    pub(super) fn scan(
        &mut self,
        stream: StreamId,
        offsets: Range<u64>,
        levels: &RequiredLevels,
        mut visit: impl FnMut(Found<'_, '_>) -> bool,
    ) -> Result<u64> {
        let found = self.catalog.source(stream, offsets.start).filter(|source| source.offsets().start <= offsets.start);
        let Some(source) = found else {
            // If its source has been removed since the caller looked, the caller is to look again.
            return Ok(if self.catalog.start(stream) > offsets.start { offsets.start } else { offsets.end });
        };
        let mut rest = offsets.start..offsets.end.min(source.offsets().end);
        let outcome = match &source {
            Source::File(file) => self.scan_file(stream, *file, &mut rest, levels, &mut visit),
            Source::Log(run) => self.scan_log(stream, run, &mut rest, &mut visit),
        };
        match outcome {
            Err(_) if self.catalog.source(stream, offsets.start).is_none_or(|now| !now.is_in_same_file(&source)) => {}
            Err(cause) if cause.is_damage() => {
                self.report(&cause, source.offsets().start);
                visit(Found::Damaged(rest.clone()));
                rest.start = rest.end;
            }
            outcome => outcome?,
        }
        Ok(rest.start)
    }

    fn scan_file(
        &mut self,
        stream: StreamId,
        file: StreamFile,
        rest: &mut Range<u64>,
        levels: &RequiredLevels,
        visit: &mut impl FnMut(Found<'_, '_>) -> bool,
    ) -> Result<()> {
        let (opened, mut goes_on) = (self.open(stream, file)?, true);
        let mut blocks =
            opened.blocks[opened.blocks.partition_point(|block| block.offsets.end <= rest.start)..].iter().peekable();
        while goes_on && !rest.is_empty() {
            let Some(block) = blocks.next_if(|block| block.offsets.start <= rest.start) else {
                // A repair has left this hole.
                let end = blocks.peek().map_or(rest.end, |block| block.offsets.start.min(rest.end));
                goes_on = visit(Found::Damaged(std::mem::replace(&mut rest.start, end)..end));
                continue;
            };
            let end = block.offsets.end.min(rest.end);
            if !levels.may_be_in(block) {
                rest.start = end;
                continue;
            }
            let outcome = opened.with_block(block, |frame| {
                self.blocks.read(frame, |offset, entry| {
                    if offset == rest.start {
                        (goes_on, rest.start) = (visit(Found::Entry(offset, entry)), offset + 1);
                    }
                    goes_on && rest.start < end
                })
            });
            match outcome {
                Err(cause) if cause.is_damage() => {
                    self.report(&cause, file.first);
                    goes_on = visit(Found::Damaged(std::mem::replace(&mut rest.start, end)..end));
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn scan_log(
        &mut self,
        stream: StreamId,
        run: &Run,
        rest: &mut Range<u64>,
        visit: &mut impl FnMut(Found<'_, '_>) -> bool,
    ) -> Result<()> {
        let file = self.open_log(run)?;
        let (mut frames, mut offset) = (Frames::new(&file, run.span.start, run.span.end), run.offsets.start);
        while !rest.is_empty() {
            let frame = frames.next()?.ok_or_else(|| file.damaged())?;
            // A marker has the label 0, and a body that may look like any record's.
            if frame.label != 0
                && Record::concerns_streams(frame.body)
                && let Record::Streamed { streams, entry, .. } = &frame.decode().ok_or_else(|| file.damaged())?
                && streams.contains(&stream)
            {
                offset += 1;
                if offset > rest.start && !visit(Found::Entry(std::mem::replace(&mut rest.start, offset), entry)) {
                    break;
                }
            }
        }
        Ok(())
    }

    /// `None` if the source is gone or damaged.
    fn latest(&self, stream: StreamId, source: &Source) -> Result<Option<Latest>> {
        let head = match source {
            Source::Log(run) => return Ok(Some(run.latest)),
            Source::File(file) => self.folder.open(file.name(stream), Access::Read).and_then(|file| Head::read(&file)),
        };
        match head {
            Err(cause) if cause.is_damage() => Ok(None),
            head => head.map(|(head, _)| Some(head.latest)),
        }
    }

    pub(super) fn open(&mut self, stream: StreamId, file: StreamFile) -> Result<Arc<OpenFile>> {
        let name = file.name(stream);
        let opened = match self.files.iter().rposition(|(known, _)| *known == name) {
            Some(index) => self.files.remove(index).1,
            None => OpenFile::read(self.folder.open(name, Access::Read)?, file)?.into(),
        };
        self.files.drain(..self.files.len().saturating_sub(OPEN_FILES - 1));
        self.files.push((name, opened.clone()));
        Ok(opened)
    }

    fn open_log(&mut self, &Run { log: (first, last), .. }: &Run) -> Result<Arc<File>> {
        let name = FileName::Open(first);
        if let Some((_, file)) = self.log.as_ref().filter(|(known, _)| *known == name) {
            return Ok(file.clone());
        }
        let file = match (self.folder.open(name, Access::Read), last) {
            (Err(StoreError::Missing { .. }), Some(last)) => {
                self.folder.open(FileName::Log(LsnRange { first, last }), Access::Read)
            }
            (file, _) => file,
        };
        Ok(self.log.insert((name, file?.into())).1.clone())
    }

    /// Closes all files, so that those which have been removed give their space back.
    pub fn close_files(&mut self) {
        (self.files, self.log) = (Vec::new(), None);
    }

    fn report(&mut self, cause: &StoreError, first: u64) {
        if self.reported.replace(first) != Some(first) {
            tracing::error!(%cause, "messages of a stream cannot be read, and are passed over");
        }
    }
}

/// In entries that are looked at.
const WORK_PER_PAGE: usize = 8192;
const WORK_PER_SOURCE: usize = 256;
/// Each holds its directory in memory, which is about a thirtieth of its size.
const OPEN_FILES: usize = 16;

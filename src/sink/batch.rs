//! Reading the next entries of a stream, and encoding them.

use std::ops::Range;

use super::encoder::Encoder;
use crate::base::Timestamp;
use crate::broker::journal::{Gap, PageItem, Start, StreamEntry, StreamId, StreamQuery};
use crate::config;
use crate::storage::local::{StoreError, StreamsReader};

/// Consecutive entries of a stream, of which the selected ones are rows.
#[derive(Default)]
pub(super) struct Batch {
    /// Encoded [`PageItem`]s, for the entries that become dead letters.
    items: Vec<u8>,
    /// The rows, one after the other.
    pub bytes: Vec<u8>,
    pub rows: Vec<Row>,
    /// The entries that could not be encoded, each with the cause.
    pub unfit: Vec<(Row, String)>,
    pub gaps: Vec<Gap>,
    /// The offset that follows it.
    pub next: u64,
    /// The stream has no more for now.
    pub is_last: bool,
}

pub(super) struct Row {
    pub offset: u64,
    /// On the wall clock.
    pub received: Timestamp,
    /// Where its entry starts among the items.
    item: usize,
    pub bytes: Range<usize>,
}

/// Some consecutive rows of a batch.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub rows: &'a [Row],
    /// Those of the whole batch.
    pub bytes: &'a [u8],
}

impl Batch {
    /// It blocks, until the entries or the rows have about `size` bytes.
    pub fn read(
        (reader, stream): (&mut StreamsReader, StreamId),
        from: u64,
        size: usize,
        (settings, encoder): (&config::Sink, &Encoder),
    ) -> Result<Self, StoreError> {
        let (mut batch, mut query) =
            (Self { next: from, ..Self::default() }, StreamQuery::new(stream, Start::Offset(from), PAGE));
        if let [only] = &settings.selector.patterns[..] {
            query.pattern = Some(only.filter.as_str().into());
        }
        for _ in 0..MAX_PAGES {
            query.from = Start::Offset(batch.next);
            let page = reader.read(&query)?;
            (batch.next, batch.is_last) = (page.next, page.is_last);
            if !page.is_last && batch.items.capacity() == 0 {
                batch.items.reserve(size + PAGE);
                batch.bytes.reserve(size);
            }
            batch.add(&page.items, settings, encoder);
            if batch.is_last || batch.items.len().max(batch.bytes.len()) >= size {
                break;
            }
        }
        // A file that has been removed keeps its space for as long as it is open.
        if batch.is_last {
            reader.close_files();
        }
        Ok(batch)
    }

    pub fn add(&mut self, items: &[u8], settings: &config::Sink, encoder: &Encoder) {
        let mut rest = items;
        while let (left, Some(item)) = (rest.len(), PageItem::take(&mut rest)) {
            let (offset, entry) = match item {
                PageItem::Entry(offset, entry) => (offset, entry),
                PageItem::Gap(gap) => {
                    self.gaps.push(gap);
                    continue;
                }
            };
            let (start, item) = (self.bytes.len(), self.items.len() + items.len() - left);
            let outcome = encoder.encode(settings, (offset, &entry), &mut self.bytes);
            let row = Row { offset, received: entry.wall_time(), item, bytes: start..self.bytes.len() };
            match outcome {
                Ok(is_selected) => self.rows.extend(is_selected.then_some(row)),
                Err(cause) => {
                    self.bytes.truncate(start);
                    self.unfit.push((row, cause.to_string()));
                }
            }
        }
        self.items.extend_from_slice(items);
    }

    pub fn entry(&self, row: &Row) -> Option<StreamEntry<'_>> {
        let PageItem::Entry(_, entry) = PageItem::take(&mut &self.items[row.item..])? else { return None };
        Some(entry)
    }

    pub fn slice(&self, rows: Range<usize>) -> Rows<'_> {
        Rows { rows: &self.rows[rows], bytes: &self.bytes }
    }
}

impl<'a> Rows<'a> {
    pub fn joined(self) -> &'a [u8] {
        self.rows
            .first()
            .zip(self.rows.last())
            .map_or(&[], |(first, last)| &self.bytes[first.bytes.start..last.bytes.end])
    }
}

/// A page that ends within a block has that decompressed twice, so pages are large.
const PAGE: usize = 512 * 1024;
/// A narrow filter ends a batch after so many, so that the sink's progress is kept.
const MAX_PAGES: usize = 256;

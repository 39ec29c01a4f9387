//! Logs: records at consecutive positions, with a marker before each write.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::error::Result;
use super::folder::{File, Folder, HEADER};
use super::frame::{Frame, Frames};
use super::layout::{FileName, LsnRange};
use crate::base::Timestamp;
use crate::broker::journal::{Lsn, Record};

/// A place in a log, from which reading or writing can go on.
#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    /// The positions that lie behind.
    pub range: LsnRange,
    pub offset: u64,
    /// The last marker that lies behind.
    pub marker: Marker,
}

impl Cursor {
    pub fn start(first: Lsn) -> Self {
        Self { range: LsnRange::until(first, first), offset: HEADER, marker: Marker::default() }
    }

    /// Reads the records up to position `last`, which lie before the offset `end`. They were synced or are committed,
    /// so it is damage if they are not all there.
    pub fn read(&mut self, file: &File, last: Lsn, end: u64, visit: impl Visit) -> Result<()> {
        self.advance(file, last, end, visit)?;
        if self.range.last == last { Ok(()) } else { Err(file.damaged()) }
    }

    /// Reads the open log as far as it is sound. What follows is a torn tail, unless a marker there says otherwise.
    pub fn read_to_tail(&mut self, file: &File, visit: impl Visit) -> Result<()> {
        let end = file.length()?;
        self.advance(file, TO_TAIL, end, visit)?;
        let mut tail = Frames::new(file, self.offset, end);
        while let Some(frame) = tail.search(Marker::is_plausible)? {
            if frame.decode().is_none_or(|marker: Marker| marker.synced > self.range.last) {
                return Err(file.damaged());
            }
        }
        // A log gets its name only once its first marker is synced.
        if self.offset == HEADER { Err(file.damaged()) } else { Ok(()) }
    }

    fn advance(&mut self, file: &File, last: Lsn, end: u64, mut visit: impl Visit) -> Result<()> {
        let mut frames = Frames::new(file, self.offset, end);
        while self.range.last < last
            && let Some(frame) = frames.next()?
        {
            if frame.label == Marker::LABEL {
                if let Some((_, length)) = frame.decode::<(Marker, u64)>().filter(|_| last == TO_TAIL)
                    && !is_whole(file, frame.end..frame.end.saturating_add(length), end)?
                {
                    break;
                }
                self.marker = frame.decode().ok_or_else(|| file.damaged())?;
            } else {
                let (lsn, record) = (self.range.next(), frame.decode::<Record<'_>>());
                let Some(record) = record.as_ref().filter(|_| frame.label == lsn.0) else { return Err(file.damaged()) };
                self.range.last.0 += record.span();
                visit(lsn, record, &frame);
            }
            self.offset = frame.end;
        }
        Ok(())
    }
}

/// Whether sound frames fill `span` of a file that ends at `end`.
fn is_whole(file: &File, span: Range<u64>, end: u64) -> Result<bool> {
    let (mut frames, mut reached) = (Frames::new(file, span.start, span.end.min(end)), span.start);
    while let Some(frame) = frames.next()? {
        reached = frame.end;
    }
    Ok(reached == span.end)
}

const TO_TAIL: Lsn = Lsn(u64::MAX);

/// Takes a record with its position and its frame.
pub trait Visit: FnMut(Lsn, &Record<'_>, &Frame<'_>) {}

impl<F: FnMut(Lsn, &Record<'_>, &Frame<'_>)> Visit for F {}

/// Reads a sealed log and returns where its records end. Anything after them is ignored.
pub fn read_sealed(file: &File, range: LsnRange, visit: impl Visit) -> Result<u64> {
    let mut cursor = Cursor::start(range.first);
    cursor.read(file, range.last, file.length()?, visit)?;
    Ok(cursor.offset)
}

/// Creates an open log that follows the position `last`, which must be synced.
pub fn create(folder: &Folder, last: Lsn, at: Moment) -> Result<(File, Cursor)> {
    let (first, marker) = (Lsn(last.0 + 1), Marker { synced: last, at });
    let mut temporary = folder.create_temporary(FileName::WriterTemp)?;
    temporary.frame(Marker::LABEL, &marker)?;
    let cursor = Cursor { offset: temporary.offset(), marker, ..Cursor::start(first) };
    Ok((folder.install(temporary, FileName::Open(first))?, cursor))
}

/// Tells damage from a torn tail, and carries the broker's time across a restart.
///
/// From format 3 on, its frame may end with the length of the write behind it. That write then counts only if it is whole.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Marker {
    /// Everything up to here had been synced when the marker was written.
    pub synced: Lsn,
    pub at: Moment,
}

impl Marker {
    pub const LABEL: u64 = 0;

    /// Whether a frame may be a marker, whose body is three or four integers of up to ten bytes.
    pub fn is_plausible(label: u64, length: usize) -> bool {
        label == Self::LABEL && (3..=40).contains(&length)
    }
}

/// One instant on the broker's time line and on the wall clock.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Moment {
    pub now: Timestamp,
    pub wall: Timestamp,
}

impl Moment {
    /// The later moment at which the wall clock shows `wall`. The time line never runs backwards.
    pub fn resumed(self, wall: Timestamp) -> Self {
        Self { now: self.now + wall.since(self.wall), wall }
    }
}

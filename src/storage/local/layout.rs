//! File names, and what a folder's names say about the store.
//!
//! Logs and segments are named for the positions that they cover. Their ranges tile everything from position 1 to the
//! open log, so a gap is a missing file, and a file inside a wider one is what a merge left behind. The files of a
//! stream tile its offsets in the same way, from its start on.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use crate::broker::journal::{Lsn, StreamId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileName {
    Checkpoint,
    /// The log that is being written, which starts at this position.
    Open(Lsn),
    /// A sealed log.
    Log(LsnRange),
    /// Messages with an index.
    Segment(LsnRange),
    /// A stream's entries from the first offset up to the second, which is not included.
    Stream(StreamId, u64, u64),
    /// An empty file. The stream's entries before this offset have been removed, and are not missing.
    StreamStart(StreamId, u64),
    /// A file that is not complete yet. Each thread has its own.
    WriterTemp,
    ArchiveTemp,
    /// The changes to the directory, and their next form. These two are in a folder of their own.
    Directory,
    DirectoryTemp,
}

impl FileName {
    /// `None` for a file that is not the store's.
    pub fn parse(text: &str) -> Option<Self> {
        let position = |digits: &str| digits.parse().ok().filter(|number| (1..1 << 63).contains(number)).map(Lsn);
        let range = |stem: &str| {
            let (first, last) = stem.split_once('-')?;
            Some(LsnRange { first: position(first)?, last: position(last)? }).filter(|range| !range.is_empty())
        };
        let of_stream = |stem: &str| {
            let mut numbers =
                stem.split('-').skip(1).map(|digits| digits.parse().ok().filter(|&number| number < 1 << 63));
            let (stream, first) = (StreamId(u16::try_from(numbers.next()??).ok()?), numbers.next()??);
            match numbers.next() {
                None => Some(Self::StreamStart(stream, first)),
                Some(last) => last.filter(|&last| last >= first).map(|last| Self::Stream(stream, first, last + 1)),
            }
        };
        let name = match text.split_once('.') {
            Some((stem, "blocks" | "start")) => of_stream(stem)?,
            None => Self::Checkpoint,
            Some(("writer", _)) => Self::WriterTemp,
            Some(("archive", _)) => Self::ArchiveTemp,
            Some((stem, "log")) => range(stem).map(Self::Log).or(position(stem).map(Self::Open))?,
            Some((stem, _)) => Self::Segment(range(stem)?),
        };
        (name.to_string() == text).then_some(name)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Checkpoint => f.write_str("checkpoint"),
            Self::Open(first) => write!(f, "{:016}.log", first.0),
            Self::Log(range) => write!(f, "{range}.log"),
            Self::Segment(range) => write!(f, "{range}.segment"),
            Self::Stream(stream, first, end) => write!(f, "stream-{}-{first:016}-{:016}.blocks", stream.0, end - 1),
            Self::StreamStart(stream, first) => write!(f, "stream-{}-{first:016}.start", stream.0),
            Self::WriterTemp => f.write_str("writer.tmp"),
            Self::ArchiveTemp => f.write_str("archive.tmp"),
            Self::Directory => f.write_str("changes"),
            Self::DirectoryTemp => f.write_str("changes.tmp"),
        }
    }
}

/// The positions from `first` to `last`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LsnRange {
    pub first: Lsn,
    pub last: Lsn,
}

impl LsnRange {
    /// The positions above `after` and up to `last`.
    pub fn above(after: Lsn, last: Lsn) -> Self {
        Self { first: Lsn(after.0.saturating_add(1)), last }
    }

    /// The positions from `first` that are below `next`.
    pub fn until(first: Lsn, next: Lsn) -> Self {
        Self { first, last: Lsn(next.0.saturating_sub(1)) }
    }

    pub fn next(self) -> Lsn {
        Lsn(self.last.0.saturating_add(1))
    }

    pub fn count(self) -> u64 {
        self.next().0.saturating_sub(self.first.0)
    }

    pub fn is_empty(self) -> bool {
        self.first > self.last
    }

    pub fn contains(self, lsn: Lsn) -> bool {
        self.first <= lsn && lsn <= self.last
    }
}

impl fmt::Display for LsnRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016}-{:016}", self.first.0, self.last.0)
    }
}

/// A sealed log or a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SealedFile {
    /// [`FileName::Open`] if the log could not be renamed when it was sealed.
    pub name: FileName,
    pub range: LsnRange,
    pub length: u64,
}

impl SealedFile {
    pub fn is_log(&self) -> bool {
        !matches!(self.name, FileName::Segment(_))
    }
}

/// A file of one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamFile {
    pub first: u64,
    /// The offset after its last.
    pub end: u64,
    pub length: u64,
}

impl StreamFile {
    pub fn name(self, stream: StreamId) -> FileName {
        FileName::Stream(stream, self.first, self.end)
    }
}

/// The files of one stream.
#[derive(Clone, Debug, Default)]
pub struct StreamLayout {
    /// The offset that its [`FileName::StreamStart`] names, and 0 if it has none.
    pub start: u64,
    /// In order. The first may begin before `start`.
    pub files: Vec<StreamFile>,
}

impl StreamLayout {
    /// The offset from which the stream's entries are in no file of its own.
    pub fn end(&self) -> u64 {
        self.files.last().map_or(self.start, |file| file.end)
    }

    /// The offsets up to `end` that no file covers.
    pub fn gaps(&self, end: u64) -> Vec<StreamFile> {
        let firsts = [self.start].into_iter().chain(self.files.iter().map(|file| file.end));
        let gaps = firsts.zip(self.files.iter().map(|file| file.first).chain([end]));
        gaps.filter(|(first, end)| first < end).map(|(first, end)| StreamFile { first, end, length: 0 }).collect()
    }

    /// Every file with its length.
    pub fn names(&self, stream: StreamId) -> impl Iterator<Item = (FileName, u64)> {
        let start = (self.start > 0).then_some((FileName::StreamStart(stream, self.start), 0));
        self.files.iter().map(move |file| (file.name(stream), file.length)).chain(start)
    }

    /// Moves the files that others supersede to `obsolete`.
    fn sort(&mut self, stream: StreamId, obsolete: &mut Vec<FileName>) {
        let mut files = std::mem::take(&mut self.files);
        files.sort_by_key(|file| (file.first, Reverse(file.end)));
        for file in files {
            if file.end <= self.end() { obsolete.push(file.name(stream)) } else { self.files.push(file) }
        }
    }
}

/// A folder's files, sorted out.
#[derive(Debug, Default)]
pub struct Layout {
    pub has_checkpoint: bool,
    /// In the order of their positions.
    pub sealed_files: Vec<SealedFile>,
    /// Where the open log starts.
    pub open: Option<Lsn>,
    /// Positions below the open log that no file covers.
    pub gaps: Vec<LsnRange>,
    pub streams: BTreeMap<StreamId, StreamLayout>,
    /// Temporary files, and files that others supersede.
    pub obsolete: Vec<FileName>,
}

impl Layout {
    pub fn of(files: &[(FileName, u64)]) -> Self {
        let mut layout = Self::default();
        let start = |name| match name {
            FileName::Open(first)
            | FileName::Log(LsnRange { first, .. })
            | FileName::Segment(LsnRange { first, .. }) => Some(first),
            _ => None,
        };
        let mut sealed_files = Vec::new();
        for &(name, length) in files {
            match name {
                FileName::Checkpoint => layout.has_checkpoint = true,
                FileName::WriterTemp | FileName::ArchiveTemp => layout.obsolete.push(name),
                FileName::Directory | FileName::DirectoryTemp => {}
                FileName::Stream(stream, first, end) => {
                    layout.streams.entry(stream).or_default().files.push(StreamFile { first, end, length })
                }
                FileName::StreamStart(stream, first) => {
                    let start = &mut layout.streams.entry(stream).or_default().start;
                    let earlier = std::mem::replace(start, first.max(*start)).min(first);
                    layout.obsolete.extend((earlier > 0).then_some(FileName::StreamStart(stream, earlier)));
                }
                FileName::Log(range) | FileName::Segment(range) => {
                    sealed_files.push(SealedFile { name, range, length })
                }
                FileName::Open(first) => {
                    match files.iter().filter_map(|file| start(file.0)).filter(|&at| at > first).min() {
                        Some(next) => {
                            sealed_files.push(SealedFile { name, range: LsnRange::until(first, next), length })
                        }
                        None => layout.open = Some(first),
                    }
                }
            }
        }
        layout.streams.iter_mut().for_each(|(&stream, files)| files.sort(stream, &mut layout.obsolete));
        sealed_files.sort_by_key(|sealed| (sealed.range.first, Reverse(sealed.range.last), sealed.is_log()));
        for sealed in sealed_files {
            if sealed.range.last < layout.end() {
                layout.obsolete.push(sealed.name);
            } else {
                layout.note_gap_before(sealed.range.first);
                layout.sealed_files.push(sealed);
            }
        }
        match layout.open {
            Some(first) if first < layout.end() => layout.obsolete.extend(layout.open.take().map(FileName::Open)),
            Some(first) => layout.note_gap_before(first),
            None => {}
        }
        layout
    }

    pub fn note_gap_before(&mut self, next: Lsn) {
        self.gaps.extend(Some(LsnRange::until(self.end(), next)).filter(|gap| !gap.is_empty()));
    }

    /// The position after the last sealed file.
    pub fn end(&self) -> Lsn {
        self.sealed_files.last().map_or(Lsn(1), |sealed| sealed.range.next())
    }

    pub fn is_empty(&self) -> bool {
        !self.has_checkpoint && self.sealed_files.is_empty() && self.open.is_none() && self.streams.is_empty()
    }
}

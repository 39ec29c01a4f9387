//! Segments: messages, then a sorted index in pages, a directory of the pages, and a trailer.
//!
//! A segment is either a sealed log with an index appended, or a new file holding only the messages still needed.

use std::ops::ControlFlow;

use super::disk::Access;
use super::error::Result;
use super::folder::{Appender, File, Folder, HEADER};
use super::frame::Frames;
use super::index::{self, IndexEntry, Key, Location};
use super::layout::{FileName, LsnRange, SealedFile};
use super::outline::Outline;
use crate::base::Timestamp;
use crate::broker::journal::SessionId;

pub struct Segment {
    pub file: File,
    directory: Vec<Page>,
    /// Stored behind the directory. A segment in format 1 has none.
    outline: Option<Outline>,
}

/// A page's last key, and the offsets at which it starts and ends.
type Page = (Key, u64, u64);

impl Segment {
    pub fn open(file: File) -> Result<Self> {
        let trailer = Trailer::read(&file)?;
        let decode = |body: &[u8]| {
            let (directory, rest) = postcard::take_from_bytes(body).ok()?;
            Some((directory, postcard::from_bytes(rest).ok()))
        };
        let (directory, outline) = read_frame(&file, DIRECTORY, trailer.directory, trailer.offset, decode)?;
        Ok(Self { file, directory, outline })
    }

    pub fn outline(&self) -> Result<Outline> {
        self.outline.clone().map_or_else(|| Ok(Outline::of(&self.entries(|_, _| true)?)), Ok)
    }

    /// Hands `visit` the entries of `queue` in `range`, in order, until it breaks.
    pub fn visit(
        &self,
        queue: SessionId,
        range: LsnRange,
        mut visit: impl FnMut(&IndexEntry) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let first = self.directory.partition_point(|(last, ..)| *last < (queue, range.first));
        for page in &self.directory[first..] {
            let flow = index::select(&self.read_page(page)?, queue, range).iter().try_for_each(&mut visit);
            if flow.is_break() || page.0 >= (queue, range.last) {
                return Ok(flow);
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// The entries that are `wanted`, in the order of their positions.
    pub fn entries(&self, wanted: impl Fn(Key, Timestamp) -> bool) -> Result<Vec<IndexEntry>> {
        let mut entries = Vec::new();
        for page in &self.directory {
            entries.extend(self.read_page(page)?.into_iter().filter(|entry| wanted(entry.key(), entry.expires)));
        }
        entries.sort_unstable_by_key(|entry| entry.lsn);
        Ok(entries)
    }

    fn read_page(&self, &(_, start, end): &Page) -> Result<Vec<IndexEntry>> {
        read_frame(&self.file, PAGE, start, end, index::decode_page)
    }
}

/// Checks every byte of a segment.
pub fn check(file: &File) -> Result<()> {
    let trailer = Trailer::read(file)?;
    if checksum(file, trailer.offset + 8)? == trailer.checksum { Ok(()) } else { Err(file.damaged()) }
}

/// Turns a sealed log, whose records end at `end`, into a segment with these entries.
///
/// The new name need not be synced: under its old one the file is still a sound log.
pub fn index_in_place(folder: &Folder, log: SealedFile, end: u64, entries: Vec<IndexEntry>) -> Result<SealedFile> {
    let (name, range) = (FileName::Segment(log.range), log.range);
    let mut out = Appender::at(folder.open(log.name, Access::Write)?, end)?;
    if let Err(error) = append_index(&mut out, entries) {
        out.file.truncate(end)?;
        return Err(error);
    }
    out.file.finish()?;
    folder.rename(log.name, name)?;
    Ok(SealedFile { name, range, length: out.offset() })
}

/// A new segment that is being written.
pub struct SegmentWriter {
    out: Appender,
    entries: Vec<IndexEntry>,
}

impl SegmentWriter {
    pub fn begin(folder: &Folder) -> Result<Self> {
        Ok(Self { out: folder.create_temporary(FileName::ArchiveTemp)?, entries: Vec::new() })
    }

    /// Adds an encoded message with the entries that share it. Their positions follow those added before.
    pub fn add(&mut self, recipients: &[IndexEntry], message: &[u8]) -> Result<()> {
        let offset = self.out.offset();
        let moved =
            |entry: &IndexEntry| IndexEntry { location: Location { offset, ..entry.location }, ..entry.clone() };
        self.entries.extend(recipients.iter().map(moved));
        self.out.bytes(message)
    }

    /// Adds the messages of these entries from a sealed log or a segment.
    pub fn copy(&mut self, file: &File, entries: &[IndexEntry]) -> Result<()> {
        index::read_messages(file, entries, |recipients, bytes| {
            self.add(recipients, bytes.ok_or_else(|| file.damaged())?)
        })
    }

    /// Completes the segment, which supersedes the files in `range`.
    pub fn install(mut self, folder: &Folder, range: LsnRange) -> Result<SealedFile> {
        append_index(&mut self.out, self.entries)?;
        let name = FileName::Segment(range);
        Ok(SealedFile { name, range, length: folder.install(self.out, name)?.length()? })
    }
}

fn append_index(out: &mut Appender, mut entries: Vec<IndexEntry>) -> Result<()> {
    entries.sort_unstable_by_key(IndexEntry::key);
    let mut directory: Vec<Page> = Vec::new();
    for page in entries.chunks(PAGE_ENTRIES) {
        let start = out.offset();
        out.frame(PAGE, &index::encode_page(page))?;
        directory.push((page[page.len() - 1].key(), start, out.offset()));
    }
    let directory_offset = out.offset();
    out.frame(DIRECTORY, &(directory, Outline::of(&entries)))?;
    out.bytes(&directory_offset.to_le_bytes())?;
    out.flush()?;
    out.bytes(&checksum(&out.file, out.offset())?.to_le_bytes())?;
    out.flush()
}

/// The last twelve bytes of a segment.
struct Trailer {
    offset: u64,
    /// Where the directory starts.
    directory: u64,
    /// The checksum of all the bytes before this field.
    checksum: u32,
}

impl Trailer {
    fn read(file: &File) -> Result<Self> {
        let offset = file.length()?.checked_sub(12).filter(|&offset| offset >= HEADER).ok_or_else(|| file.damaged())?;
        let mut bytes = [0; 16];
        file.read(offset, &mut bytes[..12])?;
        let fields = u128::from_le_bytes(bytes);
        Ok(Self { offset, directory: fields as u64, checksum: (fields >> 64) as u32 })
    }
}

fn read_frame<T>(file: &File, label: u64, start: u64, end: u64, decode: impl Fn(&[u8]) -> Option<T>) -> Result<T> {
    let mut frames = Frames::new(file, start, end);
    let frame = frames.next()?.filter(|frame| frame.label == label);
    frame.and_then(|frame| decode(frame.body)).ok_or_else(|| file.damaged())
}

fn checksum(file: &File, length: u64) -> Result<u32> {
    let mut checksum = 0;
    file.read_pieces(length, |_, piece| {
        checksum = crc32c::crc32c_append(checksum, piece);
        Ok(())
    })?;
    Ok(checksum)
}

/// The labels of an index's frames.
pub const PAGE: u64 = u64::MAX;
const DIRECTORY: u64 = u64::MAX - 1;
/// About 5 KiB.
const PAGE_ENTRIES: usize = 256;

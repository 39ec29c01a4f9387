//! A stream's file: a head, a directory, and compressed blocks of consecutive entries.
//!
//! The directory gives each block's offsets, its latest time and a Bloom filter of its topics' levels. So a time is
//! found, and a narrow filter is served, without reading most blocks.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use zstd::bulk::{Compressor, Decompressor};

use crate::base::{Timestamp, bloom};
use crate::broker::journal::{FRAME_HEADER, Start, StreamEntry, StreamId, record};
use crate::storage::local::error::Result;
use crate::storage::local::folder::{File, Folder, HEADER};
use crate::storage::local::frame::{Frame, Frames};
use crate::storage::local::layout::{FileName, StreamFile};

/// The latest time of all entries up to some place. Entries themselves can be a moment out of order, as workers race.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Latest {
    time: Timestamp,
    /// That of the last entry.
    wall_offset: i64,
}

/// The first frame.
#[derive(Serialize, Deserialize)]
pub struct Head {
    /// For a repair that has lost the stream's definition.
    pub stream_name: String,
    pub latest: Latest,
    directory_length: u64,
}

/// What the second frame says of a block. Blocks follow each other in its order.
#[derive(Clone, Serialize, Deserialize)]
pub struct BlockSummary {
    /// Those of two blocks have a gap between them only where entries have been removed or lost.
    pub offsets: Range<u64>,
    pub latest: Latest,
    /// The length of its frame.
    length: u64,
    #[serde(with = "serde_bytes")]
    levels: Vec<u8>,
    #[serde(skip)]
    position: u64,
}

/// The body of a block's frame, whose label is its first offset.
#[derive(Serialize, Deserialize)]
pub struct Block<'a> {
    count: u64,
    raw_length: u32,
    /// Encoded entries, as one Zstandard frame.
    #[serde(with = "serde_bytes")]
    compressed: &'a [u8],
}

/// A file whose directory has been read.
pub struct OpenFile {
    pub file: File,
    pub blocks: Vec<BlockSummary>,
    /// Where the last block ends.
    pub length: u64,
}

/// Decompresses one block at a time.
#[derive(Default)]
pub struct BlockReader {
    decompressor: Decompressor<'static>,
    raw: Vec<u8>,
}

/// The hashes that a block's filter has for any topic that matches a pattern.
pub struct RequiredLevels(Vec<u32>);

/// A file in the making. It is all in memory, and so no larger than what one log gives.
pub struct FileBuilder {
    compressor: Compressor<'static>,
    /// With their encoded bodies.
    blocks: Vec<(BlockSummary, Vec<u8>)>,
    size: u64,
    pub latest: Latest,
    /// The block that is being filled.
    raw: Vec<u8>,
    offsets: Range<u64>,
    levels: Vec<u32>,
    last_topic: Vec<u8>,
}

impl Latest {
    pub fn of(entry: &StreamEntry<'_>) -> Self {
        Self { time: entry.message.received, wall_offset: entry.wall_offset }
    }

    #[inline]
    pub fn add(&mut self, entry: &StreamEntry<'_>) {
        *self = Self { time: self.time.max(entry.message.received), wall_offset: entry.wall_offset };
    }

    /// Whether one of the entries is at or after the time that `start` stands for.
    pub fn reaches(self, start: Start) -> bool {
        match start {
            Start::Offset(_) => true,
            Start::Time(time) => self.time >= time,
            Start::WallTime(time) => self.time.shifted(self.wall_offset) >= time,
        }
    }
}

impl Head {
    /// Also returns where it ends.
    pub fn read(file: &File) -> Result<(Self, u64)> {
        let mut frames = Frames::new(file, HEADER, file.length()?.min(HEADER + LONGEST_HEAD));
        let frame = frames.next()?.filter(|frame| frame.label == HEAD);
        frame.and_then(|frame| Some((frame.decode()?, frame.end))).ok_or_else(|| file.damaged())
    }
}

impl OpenFile {
    pub fn read(file: File, expected: StreamFile) -> Result<Self> {
        let (head, start) = Head::read(&file)?;
        let mut length = start.saturating_add(head.directory_length).min(expected.length);
        let mut frames = Frames::new(&file, start, length);
        let frame = frames.next()?.filter(|frame| frame.label == DIRECTORY);
        let mut blocks: Vec<BlockSummary> = frame.and_then(|frame| frame.decode()).ok_or_else(|| file.damaged())?;
        let mut next = expected.first;
        for block in &mut blocks {
            if block.offsets.start < next || block.offsets.is_empty() || block.offsets.end > expected.end {
                return Err(file.damaged());
            }
            (next, block.position) = (block.offsets.end, length);
            length = length.saturating_add(block.length);
        }
        Ok(Self { file, blocks, length })
    }

    /// Hands `take` the sound frame of one of its blocks.
    pub fn with_block<T>(&self, block: &BlockSummary, take: impl FnOnce(&Frame<'_>) -> Option<T>) -> Result<T> {
        let end = block.position.saturating_add(block.length).min(self.file.length()?);
        let mut frames = Frames::new(&self.file, block.position, end);
        let is_expected = |frame: &Frame<'_>| Block::offsets_of(frame).is_some_and(|offsets| offsets == block.offsets);
        frames.next()?.filter(is_expected).and_then(|frame| take(&frame)).ok_or_else(|| self.file.damaged())
    }
}

impl Block<'_> {
    pub fn offsets_of(frame: &Frame<'_>) -> Option<Range<u64>> {
        Some(frame.label..frame.label.checked_add(frame.decode::<Block<'_>>()?.count)?)
    }
}

impl BlockReader {
    /// Hands `visit` the entries in a block's frame with their offsets, until it returns false. `None` if the block is
    /// not sound.
    #[inline]
    pub fn read(&mut self, frame: &Frame<'_>, mut visit: impl FnMut(u64, &StreamEntry<'_>) -> bool) -> Option<()> {
        let block: Block<'_> = frame.decode().filter(|block: &Block<'_>| block.raw_length <= LONGEST_BLOCK)?;
        self.raw.clear();
        self.raw.shrink_to(4 * BLOCK);
        self.raw.reserve(block.raw_length as usize);
        self.decompressor.decompress_to_buffer(block.compressed, &mut self.raw).ok()?;
        let mut rest = &self.raw[..];
        for offset in Block::offsets_of(frame)? {
            let entry;
            (entry, rest) = postcard::take_from_bytes(rest).ok()?;
            if !visit(offset, &entry) {
                break;
            }
        }
        Some(())
    }
}

impl RequiredLevels {
    pub fn of(pattern: Option<&str>) -> Self {
        let levels = pattern.into_iter().flat_map(|pattern| pattern.split('/')).zip(0..INDEXED_LEVELS);
        let named = levels.filter(|(level, _)| !matches!(*level, "+" | "#"));
        Self(named.map(|(level, depth)| bloom::hash(depth, level.as_bytes())).collect())
    }

    #[inline]
    pub fn may_be_in(&self, block: &BlockSummary) -> bool {
        self.0.iter().all(|&hash| bloom::may_hold(&block.levels, hash))
    }
}

impl FileBuilder {
    /// `latest` is that of the entries before the file.
    pub fn new(latest: Latest) -> Self {
        let compressor = Compressor::new(COMPRESSION_LEVEL).expect("the level is valid");
        let (blocks, raw, levels, last_topic) = Default::default();
        Self { compressor, blocks, size: 0, latest, raw, offsets: 0..0, levels, last_topic }
    }

    /// The bytes of the blocks that are complete.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Offsets must ascend. A block ends once it has `block_size` bytes, or the usual size if that is less.
    #[inline]
    pub fn add(&mut self, offset: u64, entry: &StreamEntry<'_>, block_size: u64) {
        if offset != self.offsets.end {
            self.end_block();
            self.offsets = offset..offset;
        }
        let mut before = self.last_topic.split(|&byte| byte == b'/').take_while(|_| !self.raw.is_empty());
        for (level, depth) in entry.message.topic.split(|&byte| byte == b'/').zip(0..INDEXED_LEVELS) {
            if before.next() != Some(level) {
                self.levels.push(bloom::hash(depth, level));
            }
        }
        entry.message.topic.clone_into(&mut self.last_topic);
        self.offsets.end += 1;
        self.latest.add(entry);
        record::encode(entry, &mut self.raw);
        if self.raw.len() as u64 >= block_size.min(BLOCK as u64) {
            self.end_block();
        }
    }

    /// Adds a block of another file. One that is small is joined with its neighbours, which compresses them better.
    pub fn add_block(&mut self, summary: &BlockSummary, frame: &Frame<'_>, reader: &mut BlockReader) -> Option<()> {
        if (frame.decode::<Block<'_>>()?.raw_length as usize) < BLOCK / 2 {
            return reader.read(frame, |offset, entry| {
                self.add(offset, entry, u64::MAX);
                true
            });
        }
        self.end_block();
        self.latest = summary.latest;
        self.push(summary.clone(), frame.body.to_vec());
        Some(())
    }

    fn end_block(&mut self) {
        if self.raw.is_empty() {
            return;
        }
        let compressed = self.compressor.compress(&self.raw).expect("the output has room for the worst case");
        let offsets = self.offsets.clone();
        let block =
            Block { count: offsets.end - offsets.start, raw_length: self.raw.len() as u32, compressed: &compressed };
        let mut body = Vec::with_capacity(compressed.len() + 20);
        record::encode(&block, &mut body);
        let (length, levels) = ((FRAME_HEADER + body.len()) as u64, bloom::build(std::mem::take(&mut self.levels)));
        self.raw.clear();
        self.offsets.start = offsets.end;
        self.push(BlockSummary { offsets, latest: self.latest, length, levels, position: 0 }, body);
    }

    fn push(&mut self, summary: BlockSummary, body: Vec<u8>) {
        self.size += summary.length + summary.levels.len() as u64;
        self.blocks.push((summary, body));
    }

    /// Writes the file, which answers for all these `offsets`.
    pub fn install(
        mut self,
        folder: &Folder,
        (stream, name): (StreamId, &str),
        offsets: Range<u64>,
    ) -> Result<StreamFile> {
        self.end_block();
        let mut directory = Vec::new();
        record::encode(&Vec::from_iter(self.blocks.iter().map(|(summary, _)| summary)), &mut directory);
        let directory_length = (FRAME_HEADER + directory.len()) as u64;

        let mut out = folder.create_temporary(FileName::ArchiveTemp)?;
        out.frame(HEAD, &Head { stream_name: name.into(), latest: self.latest, directory_length })?;
        out.encoded_frame(DIRECTORY, &directory)?;
        self.blocks.iter().try_for_each(|(summary, body)| out.encoded_frame(summary.offsets.start, body))?;
        let file = StreamFile { first: offsets.start, end: offsets.end, length: out.offset() };
        folder.install(out, file.name(stream)).map(|_| file)
    }
}

const HEAD: u64 = u64::MAX;
const DIRECTORY: u64 = u64::MAX - 1;
const LONGEST_HEAD: u64 = 256;
/// The bytes of a block before compression. Larger ones compress better, and are skipped less often.
const BLOCK: usize = 32 * 1024;
/// More than the largest message and a block beside it.
const LONGEST_BLOCK: u32 = 257 << 20;
const COMPRESSION_LEVEL: i32 = 1;
/// The levels of a topic beyond these are in no filter.
const INDEXED_LEVELS: u32 = 16;

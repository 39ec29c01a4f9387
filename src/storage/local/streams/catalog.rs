//! Where each stream's entries lie: in its files, and then in the logs. It reads no file, so a start costs the same
//! however much the streams hold.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use parking_lot::{Mutex, MutexGuard};

use super::file::Latest;
use crate::broker::journal::{FRAME_HEADER, Hold, Lsn, Record, StreamDefinition, StreamId, parse_header};
use crate::broker::recovered::StoredStream;
use crate::storage::local::layout::{LsnRange, StreamFile, StreamLayout};

#[derive(Default)]
pub struct Catalog(Mutex<BTreeMap<StreamId, Contents>>);

/// One stream.
#[derive(Default)]
pub(super) struct Contents {
    pub definition: StreamDefinition,
    pub layout: StreamLayout,
    /// The entries behind its files. The first run may overlap the last file.
    pub runs: VecDeque<Run>,
    /// The entries before this are past the stream's limits, and are not found by their time.
    pub first: u64,
    /// Those from this on are within the limits from before they were lowered, and can be read by their offsets.
    pub first_kept: u64,
    /// The offset that its next entry gets.
    pub end: u64,
    pub hold: Option<Hold>,
    /// Streams have their share of the disk, and this one can give nothing up.
    pub is_out_of_disk: bool,
    latest: Latest,
}

/// Consecutive entries of a stream that lie close together in a log, perhaps with other records between them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Run {
    /// The log's first position, and its last once it is sealed.
    pub log: (Lsn, Option<Lsn>),
    /// The bytes of the log from the first entry's frame to the last's.
    pub span: Range<u64>,
    pub offsets: Range<u64>,
    /// The bytes of the entries' frames.
    pub size: u64,
    pub latest: Latest,
}

/// What holds an entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Source {
    File(StreamFile),
    Log(Run),
}

impl Catalog {
    /// For the streams as a checkpoint has them. The records after it are still to be added.
    pub fn new(layouts: &BTreeMap<StreamId, StreamLayout>, streams: &BTreeMap<StreamId, StoredStream>) -> Self {
        let mut all = BTreeMap::<StreamId, Contents>::new();
        for (&stream, layout) in layouts {
            all.insert(stream, Contents { first: layout.start, layout: layout.clone(), ..Contents::default() });
        }
        for (&stream, stored) in streams {
            let contents = all.entry(stream).or_default();
            contents.define(&stored.definition);
            contents.end = stored.end;
        }
        Self(all.into())
    }

    pub fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }

    /// The offsets of the entries that are within the stream's limits.
    pub fn offsets(&self, stream: StreamId) -> Range<u64> {
        self.lock().get(&stream).map_or(0..0, |contents| contents.first.min(contents.end)..contents.end)
    }

    /// Like [`Self::offsets`], with those that a lowered limit hides. A reader that is among them loses nothing to a typo.
    pub fn readable(&self, stream: StreamId) -> Range<u64> {
        self.lock().get(&stream).map_or(0..0, |it| {
            it.first_kept.max(it.layout.start).max(it.definition.deleted_before).min(it.first).min(it.end)..it.end
        })
    }

    /// The bytes that count against the stream's `max_size`.
    pub fn size(&self, stream: StreamId) -> u64 {
        self.size_from(stream, 0)
    }

    /// The bytes of the files and runs that have its entries from `offset` on.
    pub fn size_from(&self, stream: StreamId, offset: u64) -> u64 {
        self.lock().get(&stream).map_or(0, |contents| contents.size_from(offset.max(contents.first)))
    }

    pub fn hold(&self, stream: StreamId, hold: Option<Hold>) {
        self.lock().entry(stream).or_default().hold = hold;
    }

    /// Whether it has no room beside the entries that it holds firmly.
    pub fn is_full(&self, stream: StreamId) -> bool {
        self.lock().get(&stream).is_some_and(|contents| {
            let held = contents
                .hold
                .filter(|hold| hold.is_firm)
                .map_or(0, |hold| contents.size_from(hold.from.max(contents.first)));
            held > 0 && (contents.is_out_of_disk || contents.definition.limits.is_some_and(|it| held >= it.max_size))
        })
    }

    /// Takes whole frames that have been written to the log that starts at `log`, and end at its byte `end`.
    pub fn add_frames(&self, log: Lsn, mut frames: &[u8], end: u64) {
        let streams = &mut *self.lock();
        while let Some((header, rest)) = frames.split_first_chunk() {
            let (start, body) = (end - frames.len() as u64, &rest[..parse_header(header).0]);
            frames = &rest[body.len()..];
            if Record::concerns_streams(body) {
                let record = postcard::from_bytes(body).expect("this process encoded the record");
                add(streams, log, &record, start..start + (FRAME_HEADER + body.len()) as u64);
            }
        }
    }

    /// Takes a record whose frame is at `span` of the log that starts at `log`.
    #[inline]
    pub fn add_record(&self, log: Lsn, record: &Record<'_>, span: Range<u64>) {
        if matches!(record, Record::Stream { .. } | Record::Streamed { .. }) {
            add(&mut self.lock(), log, record, span);
        }
    }

    /// To be called before the log is renamed.
    pub fn note_sealed(&self, log: LsnRange) {
        for contents in self.lock().values_mut() {
            let runs = contents.runs.iter_mut().rev().take_while(|run| run.log.0 == log.first);
            runs.for_each(|run| run.log.1 = Some(log.last));
        }
    }

    /// The offset of the first entry that is still on disk.
    pub(super) fn start(&self, stream: StreamId) -> u64 {
        self.lock().get(&stream).map_or(0, |contents| contents.layout.start)
    }

    /// What holds the entry at `offset`, or else the first one after it.
    pub(super) fn source(&self, stream: StreamId, offset: u64) -> Option<Source> {
        let streams = self.lock();
        let Contents { layout: StreamLayout { files, .. }, runs, .. } = streams.get(&stream)?;
        let file = files.get(files.partition_point(|file| file.end <= offset)).copied().map(Source::File);
        file.or_else(|| runs.get(runs.partition_point(|run| run.offsets.end <= offset)).cloned().map(Source::Log))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, BTreeMap<StreamId, Contents>> {
        self.0.lock()
    }
}

#[inline]
fn add(all: &mut BTreeMap<StreamId, Contents>, log: Lsn, record: &Record<'_>, span: Range<u64>) {
    match record {
        Record::Stream { stream, definition } => all.entry(*stream).or_default().define(definition),
        Record::Streamed { streams, entry, .. } => {
            for &stream in streams {
                let contents = all.entry(stream).or_default();
                contents.latest.add(entry);
                contents.push(log, span.clone());
            }
        }
        _ => {}
    }
}

impl Contents {
    fn define(&mut self, definition: &StreamDefinition) {
        self.definition = definition.clone();
        self.first = self.first.max(definition.deleted_before);
    }

    #[inline]
    fn push(&mut self, log: Lsn, span: Range<u64>) {
        let (offset, size, latest) = (self.end, span.end - span.start, self.latest);
        self.end += 1;
        // A small stream loses its entries a run at a time, so its runs are small too.
        let longest = self.definition.limits.map_or(MAX_RUN, |limits| limits.max_size / 8);
        match self.runs.back_mut() {
            _ if offset < self.layout.end() => {}
            Some(run) if run.log.0 == log && span.end - run.span.start <= MAX_RUN && run.size + size <= longest => {
                (run.span.end, run.offsets.end, run.latest) = (span.end, offset + 1, latest);
                run.size += size;
            }
            _ => self.runs.push_back(Run { log: (log, None), span, offsets: offset..offset + 1, size, latest }),
        }
    }

    /// The first offset and the size of each file and run that holds entries from `offset` on.
    pub fn parts_from(&self, offset: u64) -> impl DoubleEndedIterator<Item = (u64, u64)> {
        let files = &self.layout.files[self.layout.files.partition_point(|file| file.end <= offset)..];
        let runs = self.runs.range(self.runs.partition_point(|run| run.offsets.end <= offset)..);
        files.iter().map(|file| (file.first, file.length)).chain(runs.map(|run| (run.offsets.start, run.size)))
    }

    fn size_from(&self, offset: u64) -> u64 {
        self.parts_from(offset).map(|(_, size)| size).sum()
    }

    /// Forgets the runs that files or the start have made needless.
    pub fn drop_copied_runs(&mut self) {
        let end = self.layout.end();
        self.runs.drain(..self.runs.partition_point(|run| run.offsets.end <= end));
    }
}

impl Source {
    /// Whether both are found under the same names.
    pub fn is_in_same_file(&self, other: &Self) -> bool {
        if let (Self::Log(one), Self::Log(other)) = (self, other) { one.log == other.log } else { self == other }
    }

    pub fn offsets(&self) -> Range<u64> {
        match self {
            Self::File(file) => file.first..file.end,
            Self::Log(run) => run.offsets.clone(),
        }
    }
}

/// The most bytes of a log that are read for one run, unless it is a single entry.
const MAX_RUN: u64 = 64 * 1024;

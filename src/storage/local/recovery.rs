//! Reading a folder back: the checkpoint, then every later log.
//!
//! Reading changes nothing, so a folder that is refused stays as it was.

use serde::Serialize;

use super::disk::Access;
use super::durable_state::DurableState;
use super::error::{Result, StoreError};
use super::folder::{File, Folder};
use super::frame::Frame;
use super::layout::{FileName, Layout, SealedFile};
use super::liveness::Liveness;
use super::log::{self, Cursor};
use super::streams::{self, Catalog};
use super::{checkpoint, segment};
use crate::base::Budget;
use crate::broker::journal::{Lsn, Record};
use crate::broker::retained::Retained;

/// What a sound folder holds.
pub struct Recovery {
    pub layout: Layout,
    pub checkpoint: Checkpoint,
    pub durable: DurableState,
    pub retained: Retained,
    pub catalog: Catalog,
    /// Where the sound part of the open log ends.
    pub end: Cursor,
    /// The bytes of the open log beyond `end`.
    pub torn: u64,
    /// The open log's format, which no other file's is newer than.
    pub version: u32,
}

/// What is kept in memory of the checkpoint. A store that has none yet has the default.
#[derive(Default)]
pub struct Checkpoint {
    pub position: Lsn,
    pub length: u64,
    pub liveness: Liveness,
}

impl Recovery {
    /// Of the files that the checkpoint covers, checks the newest, up to about `depth` bytes. The files of streams are read
    /// only if that is all.
    pub fn read(folder: &Folder, budget: &Budget, depth: u64) -> Result<Self> {
        let layout = folder.layout()?;
        if layout.is_empty() {
            return Err(StoreError::NoStore { dir: folder.dir().into() });
        }
        let (mut durable, mut retained) = (DurableState::new(budget), Retained::default());
        let mut checkpoint = Checkpoint::default();
        if layout.has_checkpoint {
            let file = folder.open(FileName::Checkpoint, Access::Read)?;
            let position = checkpoint::load(&file, &mut durable, Some(&mut retained))?;
            checkpoint = Checkpoint { position, length: file.length()?, liveness: Liveness::of(&durable) };
        }
        let first = check_tiling(folder, &layout, checkpoint.position)?;
        let open = folder.open(FileName::Open(first), Access::Read)?;

        let count = layout.sealed_files.partition_point(|sealed| sealed.range.last <= checkpoint.position);
        let (covered, uncovered) = layout.sealed_files.split_at(count);
        let mut left = depth;
        for sealed in covered.iter().rev() {
            if left > 0 {
                check(&folder.open(sealed.name, Access::Read)?, sealed)?;
                left = left.saturating_sub(sealed.length);
            }
        }

        let catalog = Catalog::new(&layout.streams, &durable.streams);
        streams::check_start(folder, &layout, &durable)?;
        let mut replay = |log: Lsn, lsn: Lsn, record: &Record<'_>, frame: &Frame<'_>| {
            catalog.add_record(log, record, frame.span());
            checkpoint::replay(&mut durable, &mut retained, lsn, record);
        };
        for log in uncovered {
            log::read_sealed(&folder.open(log.name, Access::Read)?, log.range, |lsn, record, frame| {
                replay(log.range.first, lsn, record, frame)
            })?;
            catalog.note_sealed(log.range);
        }
        let mut end = Cursor::start(first);
        end.read_to_tail(&open, |lsn, record, frame| replay(first, lsn, record, frame))?;
        streams::check_end(folder, &layout, &durable, depth == u64::MAX)?;
        Ok(Self {
            layout,
            checkpoint,
            durable,
            retained,
            catalog,
            end,
            torn: open.length()? - end.offset,
            version: open.version,
        })
    }

    /// Clears up after a crash, and returns the open log.
    ///
    /// What a killed process wrote may be in the page cache alone. It is synced before anything is built on it.
    pub fn clean_up(&mut self, folder: &Folder) -> Result<File> {
        let name = FileName::Open(self.end.range.first);
        let open = folder.open(name, Access::Write)?;
        if self.torn > 0 {
            let file = folder.path(name);
            tracing::warn!(file = %file.display(), bytes = self.torn, "cutting off an unfinished write");
            open.truncate(self.end.offset)?;
        }
        open.sync()?;
        folder.sync()?;
        self.layout.obsolete.drain(..).try_for_each(|name| folder.remove(name))?;
        Ok(open)
    }

    pub fn summary(&self) -> Summary {
        let sealed_files = &self.layout.sealed_files;
        let of_streams = || self.layout.streams.iter().flat_map(|(&stream, files)| files.names(stream));
        let entries = self.durable.streams.keys().map(|&stream| self.catalog.offsets(stream));
        Summary {
            version: self.version,
            files: sealed_files.len() + of_streams().count() + 1 + usize::from(self.layout.has_checkpoint),
            bytes: sealed_files.iter().map(|sealed| sealed.length).sum::<u64>()
                + of_streams().map(|(_, length)| length).sum::<u64>()
                + self.checkpoint.length
                + self.end.offset,
            sessions: self.durable.sessions.len(),
            queued: self.durable.queued(),
            retained: self.retained.starting_at(b"").count(),
            streamed: entries.map(|offsets| offsets.end.saturating_sub(offsets.start)).sum(),
            users: 0,
            torn_bytes: self.torn,
        }
    }
}

/// A sound store in figures.
#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub version: u32,
    pub files: usize,
    pub bytes: u64,
    pub sessions: usize,
    pub queued: u64,
    pub retained: usize,
    /// The entries that streams have on disk.
    pub streamed: u64,
    /// Those of the directory.
    pub users: usize,
    /// An unfinished write, which the next start cuts off.
    pub torn_bytes: u64,
}

/// Checks that no file is missing, and returns where the open log starts.
fn check_tiling(folder: &Folder, layout: &Layout, checkpoint: Lsn) -> Result<Lsn> {
    let missing = |name: String| Err(StoreError::Missing { path: folder.path(name) });
    if let Some(gap) = layout.gaps.first() {
        return missing(format!("{gap}.*"));
    }
    if layout.sealed_files.iter().any(|sealed| sealed.range.last > checkpoint && !sealed.is_log()) {
        return missing(FileName::Checkpoint.to_string());
    }
    match layout.open {
        Some(first) if first > checkpoint => Ok(first),
        _ => missing(FileName::Open(layout.end().max(Lsn(checkpoint.0.saturating_add(1)))).to_string()),
    }
}

/// Checks everything in a sealed file that matters.
pub fn check(file: &File, sealed: &SealedFile) -> Result<()> {
    if sealed.is_log() { log::read_sealed(file, sealed.range, |_, _, _| {}).map(drop) } else { segment::check(file) }
}

//! The writer: puts commits into the open log, seals it when the time comes, and keeps track of the store's health.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::error::{Result, StoreError};
use super::folder::{File, Folder, VERSION};
use super::layout::{FileName, LsnRange, SealedFile};
use super::log::{self, Cursor, Marker, Moment};
use super::shared_state::SharedState;
use super::space::{DiskSpace, RECLAIM_INTERVAL};
use super::streams::Catalog;
use super::{frame, index};
use crate::base::Timestamp;
use crate::broker::journal::{Commit, FRAME_HEADER, Health, Journal, Lsn, parse_header};
use crate::config::Durability;

pub struct Writer {
    folder: Folder,
    journal: Arc<Journal>,
    shared: Arc<Mutex<SharedState>>,
    catalog: Arc<Catalog>,
    durability: Durability,
    space: DiskSpace,
    log: Arc<File>,
    /// The end of the open log.
    end: Cursor,
    opened_at: Timestamp,
    synced: Lsn,
    synced_at: Timestamp,
    /// A commit that the disk had no room for, and how many of its bytes are written.
    stalled: Option<(Commit, usize)>,
    /// Bytes of messages that the open log's records let go of.
    freed: u64,
    /// The journal's own count of freed bytes, when `freed` was last brought up to date.
    freed_seen: u64,
    /// How many bytes of the journal have been written.
    written: u64,
}

impl Writer {
    /// Continues the open log, which is synced up to `end`.
    pub(super) fn new(
        folder: Folder,
        journal: Arc<Journal>,
        (shared, catalog): (Arc<Mutex<SharedState>>, Arc<Catalog>),
        (durability, space): (Durability, DiskSpace),
        now: Timestamp,
    ) -> Self {
        let SharedState { log, end, freed, .. } = shared.lock().clone();
        Self {
            folder,
            journal,
            shared,
            catalog,
            durability,
            space,
            log,
            end,
            opened_at: now,
            synced: end.range.last,
            synced_at: now,
            stalled: None,
            freed,
            freed_seen: 0,
            written: 0,
        }
    }

    /// Writes what the journal has gathered, and returns it once it is as safe as the durability setting asks.
    /// Returns nothing if there was nothing, or no room for it.
    pub fn commit(&mut self, at: Moment) -> Result<Option<Commit>> {
        // Read first, so that the records behind this count are in the commit.
        let freed = self.journal.freed();
        let fresh = self.stalled.is_none();
        let mut taken = self.stalled.take().or_else(|| Some((self.journal.take()?, 0)));
        if let Some((commit, written)) = &mut taken {
            match self.write(commit, written, at) {
                Err(error) if error.is_out_of_space() => self.stalled = taken.take(),
                result => result?,
            }
        }
        if fresh && self.stalled.is_none() {
            self.freed += freed - std::mem::replace(&mut self.freed_seen, freed);
        }
        self.update_health(at.now)?;
        Ok(taken.map(|(commit, _)| commit))
    }

    /// A commit may be spread over several logs, so that none outgrows the memory that indexing it takes. One that is
    /// atomic is not.
    fn write(&mut self, commit: &mut Commit, written: &mut usize, at: Moment) -> Result<()> {
        let (next, is_atomic) = (Lsn(commit.last().0 + 1), commit.batch.is_atomic);
        while *written < commit.batch.bytes.len() {
            // Records of today's format go into a log that an older release refuses.
            if self.is_full_with(0, self.end.range.next()) || self.log.version < VERSION {
                self.seal(at)?;
            }
            let rest = &mut commit.batch.bytes[*written..];
            let (length, stopped_at) = self.set_checksums(rest, is_atomic);
            let range = LsnRange::until(self.end.range.first, stopped_at.unwrap_or(next));
            self.append(&rest[..length], is_atomic, range, at)?;
            if !commit.batch.streamed.is_empty() {
                // Readers must see nothing that a crash could undo.
                if self.durability == Durability::Fsync {
                    self.sync(at.now)?;
                }
                self.catalog.add_frames(self.end.range.first, &rest[..length], self.end.offset);
            }
            *written += length;
            self.written += length as u64;
        }
        if self.durability == Durability::Fsync {
            self.sync(at.now)?;
        }
        Ok(())
    }

    /// Sets the checksums of as many frames as the open log takes. Returns their length, and the next position.
    fn set_checksums(&self, frames: &mut [u8], is_atomic: bool) -> (usize, Option<Lsn>) {
        let mut done = 0;
        while let Some((length, lsn)) = frames[done..].first_chunk().map(parse_header) {
            if !is_atomic && self.is_full_with(done, lsn) {
                return (done, Some(lsn));
            }
            frame::set_checksum(self.log.salt, &mut frames[done..][..FRAME_HEADER + length]);
            done += FRAME_HEADER + length;
        }
        (done, None)
    }

    /// Whether the open log is due to be sealed once it has `more` bytes and the positions below `next`.
    fn is_full_with(&self, more: usize, next: Lsn) -> bool {
        let positions = LsnRange::until(self.end.range.first, next).count();
        positions > 0 && index::weight(self.end.offset + more as u64, positions) >= self.space.segment
    }

    /// Writes a marker and then `frames`, with which the log covers `range`. Leaves nothing behind if it fails.
    fn append(&mut self, frames: &[u8], is_atomic: bool, range: LsnRange, at: Moment) -> Result<()> {
        let (marker, mut head) = (Marker { synced: self.synced, at }, Vec::with_capacity(64));
        if is_atomic {
            frame::encode(self.log.salt, Marker::LABEL, &(marker, frames.len() as u64), &mut head);
        } else {
            frame::encode(self.log.salt, Marker::LABEL, &marker, &mut head);
        }
        let (copied, frames) = frames.split_at(if frames.len() <= MAX_COPIED { frames.len() } else { 0 });
        head.extend_from_slice(copied);
        let mut offset = self.end.offset;
        for part in [&head, frames].into_iter().filter(|part| !part.is_empty()) {
            if let Err(error) = self.log.write(offset, part) {
                self.log.truncate(self.end.offset)?;
                return Err(error);
            }
            offset += part.len() as u64;
        }
        self.space.spend(offset - self.end.offset);
        self.end = Cursor { range, offset, marker };
        self.shared.lock().end = self.end;
        Ok(())
    }

    fn sync(&mut self, now: Timestamp) -> Result<()> {
        if self.synced < self.end.range.last {
            self.log.sync()?;
            (self.synced, self.synced_at) = (self.end.range.last, now);
        }
        Ok(())
    }

    /// Does what falls due between commits. Returns how long it is until something else may.
    pub fn maintain(&mut self, at: Moment) -> Result<Duration> {
        if at.now.since(self.synced_at) >= BUFFERED_SYNC {
            self.sync(at.now)?;
        }
        let needs_space = self.ask_for_checkpoint(at.now);
        let outcome = if self.should_seal_early(needs_space, at.now) {
            self.seal(at)
        } else if self.needs_marker() && at.now.since(self.end.marker.at.now) >= MARKER_DELAY {
            self.append(&[], false, self.end.range, at)
        } else {
            Ok(())
        };
        match outcome {
            Ok(()) if self.needs_marker() => Ok(MARKER_DELAY),
            Err(error) if !error.is_out_of_space() => Err(error),
            _ => Ok(POLL_INTERVAL),
        }
    }

    /// Until a marker vouches for the last commit, damage to it would pass for a torn tail.
    fn needs_marker(&self) -> bool {
        self.end.marker.synced < self.synced
    }

    /// Tells the archive whether the store is so short of space that it should make a checkpoint early, and returns that.
    fn ask_for_checkpoint(&self, now: Timestamp) -> bool {
        let mut shared = self.shared.lock();
        let (unarchived, mut changes) = (self.unarchived(&shared), shared.since_checkpoint);
        changes.add(unarchived, shared.freed + self.freed);
        shared.is_checkpoint_wanted = match self.journal.health() {
            Health::Ready => false,
            Health::Full => self.space.is_worth_a_checkpoint(shared.archived + unarchived, changes, now),
            Health::Stalled => true,
        };
        shared.is_checkpoint_wanted
    }

    /// The bytes in the logs that the archive has not taken over.
    fn unarchived(&self, shared: &SharedState) -> u64 {
        self.end.offset + shared.sealed.iter().map(|log| log.length).sum::<u64>()
    }

    /// Whether to seal the open log before it is full, so that the archive can reclaim space.
    fn should_seal_early(&self, needs_space: bool, now: Timestamp) -> bool {
        let age = now.since(self.opened_at);
        let worthwhile = self.end.offset.max(self.freed) >= self.space.segment / 16;
        self.has_records()
            && (age >= RECLAIM_INTERVAL
                || (worthwhile && age >= EARLY_SEAL_AGE)
                || (needs_space && age >= EARLY_SEAL_AGE_WHEN_FULL))
    }

    /// The old log is renamed only when the new one is durable, so a folder without an open log has lost it.
    pub(super) fn seal(&mut self, at: Moment) -> Result<()> {
        self.sync(at.now)?;
        let range = self.end.range;
        let sealed = SealedFile { name: FileName::Log(range), range, length: self.end.offset };
        let (log, end) = match log::create(&self.folder, range.last, at) {
            Ok(created) => created,
            Err(error) => return self.folder.remove_temporary(FileName::WriterTemp).and(Err(error)),
        };
        (self.log, self.end, self.opened_at) = (Arc::new(log), end, at.now);
        self.catalog.note_sealed(range);
        // A log without records has just been replaced, as the new one has its name.
        let sealed = match (!range.is_empty()).then(|| self.folder.rename(FileName::Open(range.first), sealed.name)) {
            None => None,
            Some(Ok(())) => Some(sealed),
            Some(Err(error)) if error.is_out_of_space() => {
                Some(SealedFile { name: FileName::Open(range.first), ..sealed })
            }
            Some(Err(error)) => return Err(error),
        };
        let mut shared = self.shared.lock();
        shared.sealed.extend(sealed);
        shared.freed += std::mem::take(&mut self.freed);
        (shared.log, shared.end) = (self.log.clone(), end);
        Ok(())
    }

    /// Works out the store's health and announces any change.
    pub(super) fn update_health(&mut self, now: Timestamp) -> Result<()> {
        let (used, checkpoint) = {
            let mut shared = self.shared.lock();
            shared.segment = self.space.segment;
            (shared.archived + self.unarchived(&shared), shared.next_checkpoint)
        };
        self.journal.set_stored_bytes(used);
        let full = self.space.is_full(&self.folder, used, checkpoint, now)?;
        self.journal.space.set(self.written, self.space.room(used, checkpoint));
        let health = match (&self.stalled, full) {
            (Some(_), _) => Health::Stalled,
            (None, true) => Health::Full,
            (None, false) => Health::Ready,
        };
        if health != self.journal.health_of_store() {
            self.journal.set_health(health);
            let (dir, free) = (self.folder.dir().display(), self.space.free);
            match health {
                Health::Ready => tracing::info!(%dir, used, free, "the store has room again"),
                Health::Full => tracing::warn!(%dir, used, free, "the store is full: refusing messages that need it"),
                Health::Stalled => tracing::error!(%dir, used, free, "the disk is full: nothing can be stored"),
            }
        }
        Ok(())
    }

    pub fn is_stalled(&self) -> bool {
        self.stalled.is_some()
    }

    pub(super) fn has_records(&self) -> bool {
        !self.end.range.is_empty()
    }

    /// Syncs everything, behind a last marker.
    pub fn close(mut self, at: Moment) -> Result<()> {
        self.sync(at.now)?;
        if self.is_stalled() {
            return Err(StoreError::Stalled { dir: self.folder.dir().into() });
        }
        match self.append(&[], false, self.end.range, at) {
            Err(error) if error.is_out_of_space() => Ok(()),
            result => result.and_then(|()| self.log.sync()),
        }
    }
}

/// Up to this size, copying a commit behind its marker costs less than a second write.
const MAX_COPIED: usize = 32 * 1024;
/// How often `buffered` durability syncs, which is about what a power cut can cost.
const BUFFERED_SYNC: Duration = Duration::from_secs(1);
/// How long after the last commit a marker is written for it.
const MARKER_DELAY: Duration = Duration::from_millis(20);
/// How often an idle or stalled writer looks at the free space.
pub const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The age from which a log is sealed early, if that is worthwhile or the store is full.
const EARLY_SEAL_AGE: Duration = Duration::from_secs(10);
const EARLY_SEAL_AGE_WHEN_FULL: Duration = Duration::from_secs(1);

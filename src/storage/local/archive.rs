//! The archive: everything behind the open log. It serves fetches, makes checkpoints and reclaims space.
//!
//! A sealed log first has the entries of streams copied out, and is then replayed into a checkpoint. From then on only
//! its messages matter: it becomes a segment, by having an index appended, or is found to be unused. Files that are mostly
//! unused are merged into new segments. All this is done in steps of about one file, so that fetches are served
//! in between.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use super::backup::Snapshot;
use super::checkpoint::{self, CheckpointWriter};
use super::disk::Access;
use super::durable_state::DurableState;
use super::error::Result;
use super::file_set::{self, FileSet, Run, Slot};
use super::folder::{File, Folder};
use super::index::{self, IndexEntry};
use super::layout::{FileName, SealedFile};
use super::liveness::{Liveness, Usage};
use super::log::{self, Cursor};
use super::queue_reader::{QueueReader, Source};
use super::recovery::Checkpoint;
use super::segment::{self, Segment, SegmentWriter};
use super::shared_state::SharedState;
use super::space::{RECLAIM_INTERVAL, SinceCheckpoint};
use super::streams::Sealer;
use crate::base::{Budget, Timestamp};
use crate::broker::journal::{Fetch, Fetched, Health, Journal, Lsn};
use crate::broker::retained::Retained;

pub struct Archive {
    folder: Folder,
    journal: Arc<Journal>,
    retained: Arc<RwLock<Retained>>,
    shared: Arc<Mutex<SharedState>>,
    reader: QueueReader,
    streams: Sealer,
    files: FileSet,
    /// The open log and its end, as the writer last reported them.
    open: (Arc<File>, Cursor),
    segment: u64,
    checkpoint: Checkpoint,
    checkpoint_at: Timestamp,
    /// The store is short of space, and the writer reckons that a checkpoint would help.
    is_checkpoint_wanted: bool,
    /// Bytes of messages let go of in the logs after the checkpoint.
    freed: u64,
    /// Bytes of messages let go of before the checkpoint, since the last review began.
    unreviewed: u64,
    reviewed_at: Timestamp,
    /// The position that a review of the segments' use has reached.
    review: Option<Lsn>,
    job: Option<Job>,
    /// Maintenance waits until then, as the disk had no room for its last step.
    paused_until: Timestamp,
    /// Each snapshot holds a clone, and no file is changed while one does.
    snapshot_guard: Arc<()>,
}

/// Work that takes several steps.
enum Job {
    /// Applying the logs up to `through` to the previous checkpoint's state, which has reached `reached`.
    Replay { durable: DurableState, reached: Lsn, through: Lsn, freed: u64 },
    /// Adding the retained messages to the new checkpoint.
    Checkpoint { writer: CheckpointWriter, position: Lsn, liveness: Liveness, freed: u64 },
    /// Copying what is needed from a run of slots, of which those before `next` are done.
    Merge { writer: SegmentWriter, run: Run, next: usize, entries: u64 },
}

impl Archive {
    pub(super) fn new(
        folder: Folder,
        (journal, retained): (Arc<Journal>, Arc<RwLock<Retained>>),
        (shared, streams): (Arc<Mutex<SharedState>>, Sealer),
        checkpoint: Checkpoint,
        budget: Budget,
        now: Timestamp,
    ) -> Self {
        let SharedState { log, end, segment, .. } = shared.lock().clone();
        let mut archive = Self {
            reader: QueueReader::new(folder.clone(), budget),
            folder,
            journal,
            retained,
            shared,
            streams,
            files: FileSet { slots: Vec::new(), checkpoint: checkpoint.position },
            open: (log, end),
            segment,
            checkpoint,
            checkpoint_at: now,
            is_checkpoint_wanted: false,
            freed: 0,
            unreviewed: 0,
            reviewed_at: now,
            review: Some(Lsn(1)),
            job: None,
            paused_until: now,
            snapshot_guard: Arc::default(),
        };
        archive.take_sealed_logs(now);
        archive.files.advance(archive.checkpoint.position, &archive.checkpoint.liveness);
        archive.report_size();
        archive
    }

    pub fn serve(&mut self, fetch: Fetch, now: Timestamp) -> Result<Fetched> {
        self.take_sealed_logs(now);
        let (files, (log, end)) = (&self.files, &self.open);
        self.reader.serve(fetch, |first| {
            let sealed = files.starting_at(first).iter().map(|slot| Source::SealedFile(&slot.sealed));
            sealed.chain([Source::Open(log, *end)])
        })
    }

    pub fn snapshot(&mut self, now: Timestamp) -> Snapshot {
        self.take_sealed_logs(now);
        let checkpoint = Some((FileName::Checkpoint, self.checkpoint.length)).filter(|&(_, length)| length > 0);
        let closed = self
            .files
            .slots
            .iter()
            .map(|slot| (slot.sealed.name, slot.sealed.length))
            .chain(checkpoint)
            .chain(self.streams.files())
            .collect();
        let (log, end) = self.open.clone();
        Snapshot {
            folder: self.folder.clone(),
            closed,
            open: (FileName::Open(end.range.first), log, end.offset),
            directory: None,
            _guard: self.snapshot_guard.clone(),
        }
    }

    /// Does one piece of maintenance, and says whether there was any to do.
    pub fn maintain(&mut self, now: Timestamp) -> Result<bool> {
        self.take_sealed_logs(now);
        self.streams.apply_limits(now);
        if now < self.paused_until || Arc::strong_count(&self.snapshot_guard) > 1 {
            return Ok(false);
        }
        let worked = match self.job.take() {
            Some(job) => self.resume(job, now).map(|()| true),
            None => self.begin(now),
        };
        self.report_size();
        match worked {
            Err(error) if error.is_out_of_space() => {
                tracing::debug!(%error, "putting off the store's maintenance");
                self.paused_until = now + PAUSE;
                self.folder.remove_temporary(FileName::ArchiveTemp).map(|()| false)
            }
            worked => worked,
        }
    }

    /// Takes over what the writer has sealed.
    fn take_sealed_logs(&mut self, now: Timestamp) {
        let mut shared = self.shared.lock();
        let logs = std::mem::take(&mut shared.sealed);
        let length = logs.iter().map(|log| log.length).sum::<u64>();
        let freed = std::mem::take(&mut shared.freed);
        shared.archived += length;
        shared.since_checkpoint.add(length, freed);
        self.freed += freed;
        self.is_checkpoint_wanted = shared.is_checkpoint_wanted;
        let open = (shared.log.clone(), shared.end);
        self.segment = shared.segment;
        drop(shared);
        self.open = open;
        for sealed in logs {
            self.reader.forget(sealed.range);
            self.files.slots.push(Slot { sealed, usage: None, shelved_at: now });
        }
    }

    /// Tells the writer how much space the archive takes and needs.
    fn report_size(&self) {
        let archived = self.checkpoint.length + file_set::length(&self.files.slots);
        let (covered, uncovered) = self.files.split();
        let logged = file_set::length(uncovered);
        let growth = logged.min(self.checkpoint.length * 2 + self.segment);
        let mut shared = self.shared.lock();
        shared.is_checkpoint_wanted &= shared.since_checkpoint.since == self.checkpoint_at;
        shared.since_checkpoint = SinceCheckpoint {
            checkpoint: self.checkpoint.length,
            since: self.checkpoint_at,
            logged,
            freed: self.freed,
            waste: file_set::waste(covered),
        };
        (shared.archived, shared.next_checkpoint) = (archived, self.checkpoint.length + growth);
    }

    /// Starts the most urgent job. One that frees space goes before one that takes it.
    fn begin(&mut self, now: Timestamp) -> Result<bool> {
        let needs_space = self.journal.health() != Health::Ready;
        let (covered, uncovered) = self.files.split();
        let sealed_through = self.files.slots.last().map_or(Lsn(0), |slot| slot.sealed.range.last);
        if self.streams.remove_files(sealed_through, self.journal.stored_bytes(), now)? {
            return Ok(true);
        }
        let first_uncopied = self.streams.first_uncopied_log();
        let uncovered = &uncovered[..uncovered.partition_point(|slot| slot.sealed.range.first < first_uncopied)];
        // A busy log's last messages are delivered moments later, and then the log need not be read at all.
        let is_due = |slot: &Slot| needs_space || now.since(slot.shelved_at) >= INDEX_DELAY;
        let unindexed = covered.iter().position(|slot| slot.sealed.is_log() && slot.usage.is_none() && is_due(slot));
        let merge = self.files.plan_merge(self.segment, needs_space);
        let checkpoint = uncovered.last().filter(|_| self.is_checkpoint_due(uncovered, now));
        let short_of_room = needs_space && now.since(self.paused_until) < PAUSE;

        if let Some(run) = merge.clone().filter(|run| self.files.slots[run.clone()].iter().all(Slot::is_unused)) {
            self.begin_merge(run)?;
        } else if let Some(last) = checkpoint.filter(|_| short_of_room) {
            // Copying and indexing may be what found no room, and a checkpoint may make them needless.
            self.begin_checkpoint(last.sealed.range.last)?;
        } else if let Some(run) = merge {
            self.begin_merge(run)?;
        } else if let Some(index) = unindexed {
            self.index_log(index, now)?;
        } else if let Some(last) = checkpoint {
            self.begin_checkpoint(last.sealed.range.last)?;
        } else {
            return Ok(self.streams.write_file(sealed_through)? || self.review(needs_space, now)?);
        }
        Ok(true)
    }

    /// A checkpoint is worth its cost once it saves twice as much, in replay or in space.
    fn is_checkpoint_due(&self, logs: &[Slot], now: Timestamp) -> bool {
        let pause = Duration::from_millis(self.checkpoint.length / URGENT_BYTES_PER_MILLISECOND);
        let age = now.since(self.checkpoint_at);
        let urgent =
            age >= RECLAIM_INTERVAL || ((self.is_checkpoint_wanted || self.reader.has_evicted_index) && age >= pause);
        urgent || file_set::weight(logs) + self.freed >= 2 * self.checkpoint.length
    }

    fn begin_checkpoint(&mut self, through: Lsn) -> Result<()> {
        // This state is short-lived, and its copies must not crowd out the clients' own.
        let mut durable = DurableState::new(Budget::unlimited());
        if self.checkpoint.length > 0 {
            checkpoint::load(&self.folder.open(FileName::Checkpoint, Access::Read)?, &mut durable, None)?;
        }
        self.job = Some(Job::Replay { durable, reached: self.checkpoint.position, through, freed: self.freed });
        Ok(())
    }

    fn begin_merge(&mut self, run: Run) -> Result<()> {
        let writer = SegmentWriter::begin(&self.folder)?;
        self.job = Some(Job::Merge { writer, next: run.start, run, entries: 0 });
        Ok(())
    }

    fn resume(&mut self, job: Job, now: Timestamp) -> Result<()> {
        self.job = match job {
            Job::Replay { mut durable, reached, through, freed } if reached < through => {
                let SealedFile { name, range, .. } = self.files.starting_at(Lsn(reached.0 + 1))[0].sealed;
                let file = self.folder.open(name, Access::Read)?;
                log::read_sealed(&file, range, |lsn, record, _| durable.apply(lsn, record))?;
                Some(Job::Replay { durable, reached: range.last, through, freed })
            }
            Job::Replay { durable, through: position, freed, .. } => {
                let writer = CheckpointWriter::begin(&self.folder, position, &durable)?;
                Some(Job::Checkpoint { writer, position, liveness: Liveness::of(&durable), freed })
            }
            Job::Checkpoint { mut writer, position, liveness, freed } => {
                if writer.copy_retained(&self.retained)? {
                    let length = writer.install(&self.folder)?;
                    self.set_checkpoint(Checkpoint { position, length, liveness }, freed, now);
                    None
                } else {
                    Some(Job::Checkpoint { writer, position, liveness, freed })
                }
            }
            Job::Merge { mut writer, run, next, entries } if next < run.end => {
                let entries = entries + self.copy(next, &mut writer)?;
                Some(Job::Merge { writer, run, next: next + 1, entries })
            }
            Job::Merge { writer, run, entries, .. } => {
                let sealed = writer.install(&self.folder, self.files.range_of(&run))?;
                self.replace(run, sealed, entries, now)?;
                None
            }
        };
        Ok(())
    }

    fn set_checkpoint(&mut self, checkpoint: Checkpoint, freed: u64, now: Timestamp) {
        self.files.advance(checkpoint.position, &checkpoint.liveness);
        (self.checkpoint, self.checkpoint_at) = (checkpoint, now);
        self.freed -= freed;
        // Any checkpoint may have freed something, whatever the count of freed bytes says.
        self.unreviewed += freed.max(1);
        self.reader.has_evicted_index = false;
    }

    /// Gives a log an index of the entries that are needed, if any are. A few are copied out instead, as they would be next.
    fn index_log(&mut self, index: usize, now: Timestamp) -> Result<()> {
        let (slot, liveness) = (&mut self.files.slots[index], &self.checkpoint.liveness);
        let (file, mut entries) = (self.folder.open(slot.sealed.name, Access::Read)?, Vec::new());
        let end = log::read_sealed(&file, slot.sealed.range, |_, record, frame| {
            index::collect(&mut entries, record, frame, |key, expires| liveness.needs(key, expires));
        })?;
        let usage = Usage::of(&entries);
        if !entries.is_empty() && usage.bytes < slot.sealed.length / 4 {
            let mut writer = SegmentWriter::begin(&self.folder)?;
            writer.copy(&file, &entries)?;
            let sealed = writer.install(&self.folder, slot.sealed.range)?;
            return self.replace(index..index + 1, sealed, usage.entries, now);
        } else if !entries.is_empty() {
            slot.sealed = segment::index_in_place(&self.folder, slot.sealed, end, entries)?;
            self.reader.forget(slot.sealed.range);
        }
        slot.usage = Some(usage);
        Ok(())
    }

    /// Judges the use of one more segment. A review reads every index, so one starts only when the bytes let go of
    /// since the last are in proportion to the store.
    fn review(&mut self, needs_space: bool, now: Timestamp) -> Result<bool> {
        let covered = self.files.split().0;
        let threshold = if needs_space || now.since(self.reviewed_at) >= RECLAIM_INTERVAL {
            0
        } else {
            file_set::length(covered) / 2
        };
        if self.review.is_none() && self.unreviewed > threshold {
            (self.review, self.unreviewed, self.reviewed_at) = (Some(Lsn(1)), 0, now);
        }
        let Some(reached) = self.review.take() else { return Ok(false) };
        let is_due = |index: &usize| !covered[*index].sealed.is_log() && !covered[*index].is_unused();
        if let Some(index) = (self.files.index_of(reached)..covered.len()).find(is_due) {
            let (_, entries) = self.needed_in(index)?;
            let slot = &mut self.files.slots[index];
            (slot.usage, self.review) = (Some(Usage::of(&entries)), Some(slot.sealed.range.next()));
        }
        Ok(true)
    }

    /// Copies what is needed of one slot, and returns the number of entries.
    fn copy(&self, index: usize, writer: &mut SegmentWriter) -> Result<u64> {
        if self.files.slots[index].is_unused() {
            return Ok(0);
        }
        let (file, entries) = self.needed_in(index)?;
        writer.copy(&file, &entries).map(|()| entries.len() as u64)
    }

    fn needed_in(&self, index: usize) -> Result<(File, Vec<IndexEntry>)> {
        let segment = Segment::open(self.folder.open(self.files.slots[index].sealed.name, Access::Read)?)?;
        let entries = segment.entries(|key, expires| self.checkpoint.liveness.needs(key, expires))?;
        Ok((segment.file, entries))
    }

    /// Removes the files that a new segment supersedes.
    fn replace(&mut self, run: Run, sealed: SealedFile, entries: u64, now: Timestamp) -> Result<()> {
        self.reader.forget(sealed.range);
        let usage = Some(Usage { bytes: if entries == 0 { 0 } else { sealed.length }, entries });
        let old: Vec<_> = self.files.slots.splice(run, [Slot { sealed, usage, shelved_at: now }]).collect();
        let names = old.iter().map(|slot| slot.sealed.name);
        names.filter(|name| *name != sealed.name).try_for_each(|name| self.folder.remove(name))
    }
}

/// How long a sealed log is left before it is indexed.
const INDEX_DELAY: Duration = Duration::from_secs(1);
/// How long maintenance pauses when the disk has no room for it.
const PAUSE: Duration = Duration::from_secs(1);
/// Checkpoints that are made before they are worth their cost write at most 16 MB a second.
const URGENT_BYTES_PER_MILLISECOND: u64 = 16_000;

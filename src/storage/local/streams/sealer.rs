//! Copying the entries of streams out of sealed logs, merging small files, and keeping streams within their limits.
//! The archive calls this, in steps of about one file.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::catalog::{Catalog, Contents};
use super::file::{BlockReader, FileBuilder, Latest, RequiredLevels};
use super::handle::Streams;
use super::reader::{Found, StreamsReader};
use crate::base::Timestamp;
use crate::broker::journal::{Hold, Lsn, Start, StreamDefinition, StreamId, StreamLimits};
use crate::storage::local::error::{Result, StoreError};
use crate::storage::local::folder::Folder;
use crate::storage::local::layout::{FileName, StreamFile};
use crate::storage::local::space::SEGMENT;

pub struct Sealer {
    folder: Folder,
    catalog: Arc<Catalog>,
    reader: StreamsReader,
    streams: BTreeMap<StreamId, Progress>,
    /// How large the store and the streams together may be, for the sake of the disk, and whether they are held to that.
    ceiling: Option<(u64, bool)>,
    /// Their size when the disk was last looked at, and the time of that.
    measured: (u64, Timestamp),
    /// The bytes of the files that have been removed to make room for a copy, since one last succeeded.
    removed_for_copy: u64,
    warned_at: Option<Timestamp>,
}

#[derive(Default)]
struct Progress {
    /// What the limits were last applied for, and when their time next matters.
    definition: StreamDefinition,
    end: u64,
    hold: Option<Hold>,
    due: Timestamp,
    /// The entries before this offset may leave the disk.
    removable: u64,
    /// That of the files.
    latest: Latest,
    /// The files before this offset are not merged, as one of them is damaged.
    mergeable: u64,
    /// The last search for a time failed, and the log has been told.
    is_unreadable: bool,
}

impl Sealer {
    pub fn new(streams: &Streams) -> Self {
        let (folder, catalog, reader) = (streams.folder.clone(), streams.catalog.clone(), streams.reader());
        Self {
            folder,
            catalog,
            reader,
            streams: BTreeMap::new(),
            ceiling: None,
            measured: (0, Timestamp(0)),
            removed_for_copy: 0,
            warned_at: None,
        }
    }

    /// Every file with its length.
    pub fn files(&self) -> Vec<(FileName, u64)> {
        self.catalog.lock().iter().flat_map(|(&stream, contents)| contents.layout.names(stream)).collect()
    }

    /// The first position of the oldest log that has entries which no file has.
    pub fn first_uncopied_log(&self) -> Lsn {
        let streams = self.catalog.lock();
        streams
            .values()
            .filter_map(|contents| contents.runs.front())
            .map(|run| run.log.0)
            .min()
            .unwrap_or(Lsn(u64::MAX))
    }

    /// Hides from readers what is past a stream's limits, and works out what may leave the disk. It changes no file.
    pub fn apply_limits(&mut self, now: Timestamp) {
        let is_due = |(&stream, contents): (&StreamId, &Contents)| {
            let progress = self.streams.entry(stream).or_default();
            let is_redefined = progress.definition != contents.definition;
            (is_redefined || progress.due <= now || (progress.end, progress.hold) != (contents.end, contents.hold))
                .then(|| {
                    (progress.definition, progress.end, progress.hold) =
                        (contents.definition.clone(), contents.end, contents.hold);
                    (stream, is_redefined || progress.due <= now, is_redefined)
                })
        };
        let due = Vec::from_iter(self.catalog.lock().iter().filter_map(is_due));
        for &(stream, by_age, is_redefined) in &due {
            let mut progress = self.streams.remove(&stream).unwrap_or_default();
            let mut failure = None;
            self.apply_limits_to(stream, &mut progress, (by_age.then_some(now), is_redefined), &mut failure);
            if by_age && !std::mem::replace(&mut progress.is_unreadable, failure.is_some()) {
                failure.inspect(|cause| tracing::error!(%cause, "a stream cannot be read, so only its size limits it"));
            }
            self.streams.insert(stream, progress);
        }
        self.reader.close_files();
    }

    /// Age is looked at only if the time is given, and as far as the files can be read. If not, `failure` is set.
    fn apply_limits_to(
        &mut self,
        stream: StreamId,
        progress: &mut Progress,
        (now, is_redefined): (Option<Timestamp>, bool),
        failure: &mut Option<StoreError>,
    ) {
        let StreamDefinition { limits, mut former_limits, deleted_before, .. } = progress.definition;
        let floor = deleted_before.max(self.catalog.start(stream));
        if is_redefined {
            // Limits that have been raised bring back what is still on disk.
            progress.removable = floor;
        }
        let first = if is_redefined { floor } else { self.catalog.offsets(stream).start };
        let first = limits.map_or(first, |limits| self.first_within(stream, limits, first, now, failure));
        // Without the time, the former limits count until they are next due.
        former_limits.take_if(|(_, until)| *until <= now.unwrap_or(Timestamp(0)));
        progress.removable = match former_limits.filter(|&(_, until)| now.is_some() || progress.due <= until) {
            Some((former, _)) => self.first_within(stream, former, progress.removable, now, failure).min(first),
            None => first,
        };
        self.catalog.lock().entry(stream).and_modify(|contents| {
            (contents.first, contents.first_kept) = (first.max(contents.definition.deleted_before), progress.removable);
        });
        if let Some(now) = now {
            let found = self.reader.time_at(stream, first).map_err(|cause| *failure = Some(cause));
            let oldest = found.map_or(Timestamp(0), |found| found.map_or(now, |(time, _)| time.min(now)));
            // Entries that are on their way were received a moment ago.
            let expires = limits.map_or(Timestamp::NEVER, |limits| oldest + Duration::from_millis(limits.keep));
            let due = expires.min(former_limits.map_or(Timestamp::NEVER, |(_, until)| until));
            progress.due = due.max(now + INTERVAL).min(former_limits.map_or(Timestamp::NEVER, |(_, until)| until));
        }
    }

    /// The first offset from `first` on with which the stream keeps to `limits`, as far as its hold allows. Its last file
    /// or run always stays.
    fn first_within(
        &mut self,
        stream: StreamId,
        limits: StreamLimits,
        first: u64,
        now: Option<Timestamp>,
        failure: &mut Option<StoreError>,
    ) -> u64 {
        let oldest = now.map(|now| Start::Time(Timestamp(now.0.saturating_sub(limits.keep))));
        let found = oldest.map_or(Ok(first), |oldest| self.reader.seek_from(stream, oldest, first));
        let by_age = found.map_err(|cause| *failure = Some(cause)).unwrap_or(first);
        let (streams, mut size, mut later) = (self.catalog.lock(), 0, None);
        let hold = streams[&stream].hold.map(|hold| Hold { from: hold.from.max(first), ..hold });
        let first = hold.map_or(by_age, |hold| hold.from.min(by_age));
        for (offset, length) in streams[&stream].parts_from(first).rev() {
            size += length;
            if let Some(later) = later.filter(|_| size > limits.max_size) {
                return hold.filter(|hold| hold.is_firm).map_or(later, |hold| hold.from.min(later));
            }
            later = Some(offset);
        }
        first
    }

    /// Removes what is past the limits of one stream, or else what the disk has no room for. Returns whether it did.
    /// Logs are sealed up to `sealed_through`, and the rest of the store takes `stored` bytes.
    pub fn remove_files(&mut self, sealed_through: Lsn, stored: u64, now: Timestamp) -> Result<bool> {
        let next_start = |(&stream, contents): (&StreamId, &Contents)| {
            let removable = self.streams.get(&stream)?.removable;
            // A power cut can shorten the open log, and the start must not be beyond what is left.
            let runs = contents.runs.iter().take_while(|run| run.log.0 <= sealed_through).map(|run| run.offsets.end);
            let ends = contents.layout.files.iter().map(|file| file.end).chain(runs);
            Some((stream, ends.take_while(|&end| end <= removable).last()?))
        };
        let expired = self.catalog.lock().iter().find_map(next_start);
        match expired {
            Some((stream, start)) => self.move_start(stream, start).map(|()| true),
            None => {
                let is_over = self.is_over_ceiling(stored, now)?;
                let has_removed = is_over && self.make_room(Some(now))?.is_some();
                self.catalog.lock().values_mut().for_each(|it| it.is_out_of_disk = is_over && !has_removed);
                Ok(has_removed)
            }
        }
    }

    /// Streams leave a part of the disk free for the store. If something else takes that, they lose nothing for it, and
    /// only cease to grow.
    fn is_over_ceiling(&mut self, stored: u64, now: Timestamp) -> Result<bool> {
        let of_streams: u64 =
            self.catalog.lock().values().flat_map(|it| &it.layout.files).map(|file| file.length).sum();
        let total = stored + of_streams;
        if of_streams > 0 && (total != self.measured.0 || now.since(self.measured.1) >= INTERVAL) {
            let room = self.folder.free_space()?.saturating_add(total);
            let ceiling = room - (room / 4).min(LEFT_FREE);
            self.ceiling = Some(match self.ceiling {
                _ if total <= ceiling => (ceiling, false),
                Some((held, true)) => (held.max(ceiling), true),
                Some((_, false)) => (self.measured.0.max(ceiling), true),
                None => (total, true),
            });
            self.measured = (total, now);
        }
        Ok(of_streams > 0 && self.ceiling.is_some_and(|(ceiling, _)| total > ceiling))
    }

    /// Removes the oldest file of the largest stream that is configured, if there is one, and returns its length. A file
    /// that a sink needs goes last, and never if it is held firmly.
    fn make_room(&mut self, now: Option<Timestamp>) -> Result<Option<u64>> {
        let largest = {
            let streams = self.catalog.lock();
            let configured = streams.iter().filter(|(_, contents)| contents.definition.limits.is_some());
            let hold_on_oldest = |it: &Contents| it.hold.filter(|hold| it.layout.files[0].end > hold.from);
            let largest = configured
                .filter(|(_, it)| !it.layout.files.is_empty() && hold_on_oldest(it).is_none_or(|hold| !hold.is_firm))
                .max_by_key(|(_, it)| {
                    (hold_on_oldest(it).is_none(), it.layout.files.iter().map(|file| file.length).sum::<u64>())
                });
            largest.and_then(|(&stream, it)| Some((stream, it.definition.name.clone(), *it.layout.files.first()?)))
        };
        let Some((stream, name, file)) = largest else { return Ok(None) };
        if self.warned_at.zip(now).is_none_or(|(then, now)| now.since(then) >= WARNING_INTERVAL) {
            let advice = "lower its max_size, or free some space on the disk";
            tracing::warn!(stream = name, advice, "the disk is nearly full: a stream loses its oldest messages early");
            self.warned_at = now;
        }
        self.move_start(stream, file.end).map(|()| Some(file.length))
    }

    /// The new start is on disk before any file goes, so that a file which is absent all the same is known to be missing.
    fn move_start(&mut self, stream: StreamId, start: u64) -> Result<()> {
        self.folder.create_empty(FileName::StreamStart(stream, start))?;
        let mut streams = self.catalog.lock();
        let contents = streams.entry(stream).or_default();
        let earlier = std::mem::replace(&mut contents.layout.start, start);
        let files = &mut contents.layout.files;
        let mut removed = Vec::from_iter(
            files.drain(..files.partition_point(|file| file.end <= start)).map(|file| file.name(stream)),
        );
        contents.first = contents.first.max(start);
        contents.drop_copied_runs();
        drop(streams);
        removed.extend((earlier > 0).then_some(FileName::StreamStart(stream, earlier)));
        removed.into_iter().try_for_each(|name| self.folder.remove(name))
    }

    /// Copies entries out of the oldest sealed log that has any, or merges some files. Returns whether it did either.
    pub fn write_file(&mut self, sealed_through: Lsn) -> Result<bool> {
        let (oldest_log, merge) = {
            let streams = self.catalog.lock();
            let logs = streams.iter().filter_map(|(&stream, contents)| Some((contents.runs.front()?.log.0, stream)));
            let plan =
                |(&stream, contents)| Some((stream, plan_merge(contents, self.streams.get(&stream)?.mergeable)?));
            (logs.min().filter(|&(log, _)| log <= sealed_through), streams.iter().find_map(plan))
        };
        let outcome = match (merge, oldest_log) {
            (Some((stream, files)), _) => self.merge(stream, &files),
            (None, Some((log, stream))) => self.copy(stream, log),
            (None, None) => return Ok(false),
        };
        self.reader.close_files();
        match outcome {
            Err(cause) if cause.is_out_of_space() => self.make_room_for_copy()?.then_some(true).ok_or(cause),
            outcome => outcome.map(|()| true),
        }
    }

    /// No checkpoint can pass a log, and so nothing be freed, until its entries have been copied. No more is given up for
    /// that than they take, since something else may be using the space that comes free. Returns whether a file went.
    fn make_room_for_copy(&mut self) -> Result<bool> {
        self.folder.remove_temporary(FileName::ArchiveTemp)?;
        let log = self.first_uncopied_log();
        let in_log = |contents: &Contents| -> u64 {
            contents.runs.iter().take_while(|run| run.log.0 == log).map(|run| run.size).sum()
        };
        if self.removed_for_copy >= self.catalog.lock().values().map(in_log).sum() {
            return Ok(false);
        }
        Ok(self.make_room(None)?.inspect(|length| self.removed_for_copy += length).is_some())
    }

    fn copy(&mut self, stream: StreamId, log: Lsn) -> Result<()> {
        let (name, target, first, end) = {
            let contents = &self.catalog.lock()[&stream];
            let end = contents.runs.iter().take_while(|run| run.log.0 == log).last().map_or(0, |run| run.offsets.end);
            (contents.definition.name.clone(), target_size(contents), contents.layout.end(), end)
        };
        let progress = self.streams.entry(stream).or_default();
        let (mut builder, mut next) = (FileBuilder::new(progress.latest), first);
        while next < end && builder.size() < target {
            next = self.reader.scan(stream, next..end, &RequiredLevels::of(None), |found| {
                if let Found::Entry(offset, entry) = found {
                    builder.add(offset, entry, 2 * target);
                }
                builder.size() < target
            })?;
        }
        progress.latest = builder.latest;
        let file = builder.install(&self.folder, (stream, &name), first..next)?;
        // Its size has changed.
        progress.end = 0;
        self.removed_for_copy = 0;
        self.catalog.lock().entry(stream).and_modify(|contents| {
            contents.layout.files.push(file);
            contents.drop_copied_runs();
        });
        Ok(())
    }

    /// `files` are the stream's last.
    fn merge(&mut self, stream: StreamId, files: &[StreamFile]) -> Result<()> {
        let (mut builder, mut blocks) = (FileBuilder::new(Latest::default()), BlockReader::default());
        let offsets = files[0].first..files[files.len() - 1].end;
        let copied = files.iter().try_for_each(|&file| {
            let opened = self.reader.open(stream, file)?;
            let mut summaries = opened.blocks.iter();
            summaries
                .try_for_each(|block| opened.with_block(block, |frame| builder.add_block(block, frame, &mut blocks)))
        });
        let name = self.catalog.lock()[&stream].definition.name.clone();
        let is_unreadable = copied.is_err();
        let merged = match copied.and_then(|()| builder.install(&self.folder, (stream, &name), offsets.clone())) {
            // The files can stay as they are.
            Err(cause) if is_unreadable || cause.is_out_of_space() => {
                tracing::warn!(stream = name, %cause, "cannot merge the files of a stream");
                self.streams.entry(stream).or_default().mergeable = offsets.end;
                return self.folder.remove_temporary(FileName::ArchiveTemp);
            }
            merged => merged?,
        };
        self.catalog.lock().entry(stream).and_modify(|contents| {
            let all = &mut contents.layout.files;
            all.splice(all.len() - files.len().., [merged]);
        });
        files.iter().try_for_each(|file| self.folder.remove(file.name(stream)))
    }
}

/// The size to aim for in a file. A stream gives space back a file at a time.
fn target_size(contents: &Contents) -> u64 {
    contents.definition.limits.map_or(SEGMENT, |limits| (limits.max_size / 16).min(SEGMENT))
}

/// The last files, if there are several that fit into one. The first of them must be small beside the whole, so that no
/// entry is copied often.
fn plan_merge(contents: &Contents, mergeable: u64) -> Option<Vec<StreamFile>> {
    let (files, mut size, mut count) = (&contents.layout.files, 0, None);
    // A file that has begun to expire is left to do so. Otherwise each merge would prolong its stay.
    let candidates = files.iter().rev().take_while(|file| file.first >= mergeable.max(contents.first));
    for (file, number) in candidates.zip(1..=MOST_MERGED) {
        size += file.length;
        if size > target_size(contents) {
            break;
        } else if number >= FEWEST_MERGED && file.length <= size / 4 {
            count = Some(number);
        }
    }
    Some(files[files.len() - count?..].to_vec())
}

const FEWEST_MERGED: usize = 8;
const MOST_MERGED: usize = 64;
/// How often entries expire, and the disk is looked at.
const INTERVAL: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_mins(10);
/// Streams leave free so much of a disk, or a quarter of a small one.
const LEFT_FREE: u64 = 1 << 30;

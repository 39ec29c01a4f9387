//! Adding to the history, and keeping it within its limits. A failure is logged and noted in the history, and stops nothing.

use std::collections::VecDeque;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::files::{HistoryFile, Summary};
use super::reading::HistoryView;
use crate::base::{Clock, Timestamp, create_folder};
use crate::broker::state::BrokerState;
use crate::config::Retention;
use crate::observe::{Absence, Event, Happening, Unwritten};

/// Its methods block.
pub struct History {
    broker: Arc<BrokerState>,
    clock: Clock,
    writer: Mutex<Writer>,
}

/// Its times are those of the wall clock.
struct Writer {
    retention: Retention,
    sealed: VecDeque<HistoryFile>,
    open: HistoryFile,
    summary: Summary,
    /// The open file may end in part of a line.
    is_torn: bool,
    /// Since when events have not been written, and how many.
    lost: Option<(Timestamp, u64)>,
}

impl History {
    /// Notes how the last run ended.
    pub fn open(storage_dir: &Path, retention: Retention, broker: Arc<BrokerState>, clock: Clock) -> Self {
        let dir = storage_dir.join("history");
        let open = HistoryFile { dir: dir.clone(), number: 1, times: None, length: 0 };
        let mut writer =
            Writer { retention, sealed: VecDeque::new(), open, summary: Summary::default(), is_torn: true, lost: None };
        let started = clock.start().shifted(broker.env.observers.wall_offset.get());
        let last_run =
            writer.resume(dir).inspect_err(|cause| tracing::warn!(%cause, "cannot read the history")).ok().flatten();
        let (since, cause) = last_run.unwrap_or((Timestamp(0), Absence::TooOld));
        writer.write(vec![Happening::of_broker(started, Event::NoHistory { since, cause })], started);
        Self { broker, clock, writer: writer.into() }
    }

    pub fn set_retention(&self, retention: Retention) {
        self.writer.lock().retention = retention;
    }

    /// Writes what has been recorded since the last call, if anything has, and removes what is past the limits.
    pub fn flush(&self) {
        let (observers, writer) = (&self.broker.env.observers, &mut *self.writer.lock());
        let (Unwritten { happenings, lost, .. }, offset) =
            (observers.recorder.take_unwritten(), observers.wall_offset.get());
        let now = self.clock.now().shifted(offset);
        writer.write(happenings.into_iter().map(|happening| happening.shifted(offset)).collect(), now);
        if let Some((since, count)) = lost {
            writer.lost.get_or_insert((since.shifted(offset), 0)).1 += count;
        }
        writer.apply_limits(now).unwrap_or_else(|cause| tracing::debug!(%cause, "cannot shorten the history"));
    }

    /// Ends the run, and syncs.
    pub fn close(&self) {
        self.flush();
        let now = self.clock.now().shifted(self.broker.env.observers.wall_offset.get());
        let writer = &mut *self.writer.lock();
        writer.write(vec![Happening::of_broker(now, Event::Stopped)], now);
        fs::File::open(writer.open.path()).and_then(|file| file.sync_data()).ok();
    }

    /// All that has been recorded until now.
    pub fn view(&self) -> HistoryView {
        self.flush();
        let (writer, wall_offset) = (self.writer.lock(), self.broker.env.observers.wall_offset.get());
        let now = self.clock.now().shifted(wall_offset);
        let first = writer.sealed.front().and_then(|file| file.times).or(writer.summary.times).map(|(first, _)| first);
        HistoryView {
            files: writer.sealed.iter().chain((writer.open.length > 0).then_some(&writer.open)).cloned().collect(),
            earliest: first.unwrap_or(now).max(now - writer.retention.keep),
            lost: writer.lost.map(|(since, count)| {
                Happening::of_broker(now, Event::NoHistory { since, cause: Absence::Lost(count) })
            }),
            wall_offset,
        }
    }
}

impl Writer {
    /// Finds the files. Returns the time of their last event, and what the time since then is to be put down to.
    fn resume(&mut self, dir: PathBuf) -> io::Result<Option<(Timestamp, Absence)>> {
        create_folder(&dir, 0o700)?;
        for file in HistoryFile::list(&dir)? {
            if self.sealed.back().is_some_and(|sealed| sealed.number == file.number) {
                fs::remove_file(file.path())?;
            } else if file.times.is_some() {
                self.open = HistoryFile { number: file.number + 1, times: None, length: 0, dir: dir.clone() };
                self.sealed.push_back(file);
            } else {
                self.open = file;
            }
        }
        let happenings = self.open.read(None)?;
        happenings.iter().for_each(|happening| self.summary.add(happening));
        let last_sealed = self.sealed.back().and_then(|file| file.times).map(|(_, last)| (last, Absence::Crashed));
        let ending = |last: &Happening| {
            (last.at, if last.event == Event::Stopped { Absence::Stopped } else { Absence::Crashed })
        };
        Ok(happenings.last().map(ending).or(last_sealed))
    }

    fn write(&mut self, happenings: Vec<Happening>, now: Timestamp) {
        let gap = self.lost.map(|(since, count)| {
            Happening::of_broker(
                happenings.first().map_or(now, |next| next.at),
                Event::NoHistory { since, cause: Absence::Lost(count) },
            )
        });
        if happenings.is_empty() && gap.is_none() {
            return;
        }
        let mut rest = &happenings[..];
        let outcome = self.append(&mut gap.as_slice()).and_then(|()| {
            self.lost = None;
            self.append(&mut rest)
        });
        if let Err(cause) = outcome {
            if gap.is_none() {
                tracing::warn!(dir = %self.open.dir.display(), %cause, "cannot write the history; events are missing from it");
            }
            // The note of a gap is lost too if the disk is full at a start, and the gap then begins where that did.
            let start_of = |first: &Happening| match first.event {
                Event::NoHistory { since, .. } => since,
                _ => first.at,
            };
            self.lost.get_or_insert((rest.first().map_or(now, start_of), 0)).1 += rest.len() as u64;
        }
    }

    /// Leaves in `rest` what it could not write.
    fn append(&mut self, rest: &mut &[Happening]) -> io::Result<()> {
        while !rest.is_empty() {
            // The last of a disk is for the store.
            let free = self.free_space()?;
            let file_size = (self.retention.max_size / 8).min(free / 64).clamp(MIN_FILE, MAX_FILE);
            if free < 16 * MIN_FILE {
                return Err(io::ErrorKind::StorageFull.into());
            } else if self.open.length >= file_size {
                self.seal(free)?;
            }
            let (mut text, mut count) = (Vec::from_iter((self.is_torn && self.open.length > 0).then_some(b'\n')), 0);
            let room = file_size.saturating_sub(self.open.length).min(MAX_WRITE);
            while count < rest.len() && (count == 0 || (text.len() as u64) < room) {
                serde_json::to_writer(&mut text, &rest[count])?;
                text.push(b'\n');
                count += 1;
            }
            let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(self.open.path())?;
            rest[..count].iter().for_each(|happening| self.summary.add(happening));
            self.open.length += text.len() as u64;
            self.is_torn = true;
            file.write_all(&text)?;
            (self.is_torn, *rest) = (false, &rest[count..]);
        }
        Ok(())
    }

    /// On a disk that is short of room, the new file takes the place of the oldest.
    fn seal(&mut self, free: u64) -> io::Result<()> {
        let before = self.sealed_size();
        match self.open.seal(&self.summary) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            sealed => self.sealed.extend(sealed?),
        }
        (self.open.number, self.open.length, self.summary) = (self.open.number + 1, 0, Summary::default());
        self.shorten_to(self.max_sealed_size().min(before.max(free / 8)))
    }

    fn apply_limits(&mut self, now: Timestamp) -> io::Result<()> {
        let keep = self.retention.keep;
        if self.summary.times.is_some_and(|(since, _)| now.since(since) > keep / 4) {
            self.seal(self.free_space()?)?;
        }
        while self.sealed.front().and_then(|file| file.times).is_some_and(|(_, last)| last < now - keep) {
            self.remove_oldest()?;
        }
        self.shorten_to(self.max_sealed_size())
    }

    fn shorten_to(&mut self, bytes: u64) -> io::Result<()> {
        let mut size = self.sealed_size();
        while size > bytes {
            size -= self.remove_oldest()?;
        }
        Ok(())
    }

    /// Returns its length.
    fn remove_oldest(&mut self) -> io::Result<u64> {
        let Some(oldest) = self.sealed.pop_front() else { return Ok(0) };
        match fs::remove_file(oldest.path()) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause),
            _ => Ok(oldest.length),
        }
    }

    fn sealed_size(&self) -> u64 {
        self.sealed.iter().map(|file| file.length).sum()
    }

    /// The rest is for the open file.
    fn max_sealed_size(&self) -> u64 {
        self.retention.max_size - (self.retention.max_size / 4).min(2 * MAX_FILE)
    }

    fn free_space(&self) -> io::Result<u64> {
        create_folder(&self.open.dir, 0o700)?;
        let status = rustix::fs::statvfs(&self.open.dir)?;
        Ok(status.f_bavail.saturating_mul(status.f_frsize))
    }
}

/// The bytes of an open file at which it is sealed.
const MAX_FILE: u64 = 1 << 20;
const MIN_FILE: u64 = 2048;
/// About the most bytes that are written at once.
const MAX_WRITE: u64 = 30_000;

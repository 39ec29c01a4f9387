//! The files of one kind of entry, which are named `KIND-NUMBER.jsonl`.

use std::collections::VecDeque;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use crate::base::create_folder;
use crate::config::Retention;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Series {
    Changes,
    /// Messages published through the API, of which a program may send thousands a second.
    Publishes,
    /// What the holder of a valid token asked for in vain.
    Refusals,
    /// Requests without a valid token.
    Strangers,
}

/// Its methods block.
pub(super) struct SeriesWriter {
    series: Series,
    dir: PathBuf,
    open: Option<OpenFile>,
    /// The lines that the disk has not taken yet. When they are too many, the oldest go, and only the log has those.
    unwritten: VecDeque<Vec<u8>>,
    unwritten_bytes: usize,
}

struct OpenFile {
    file: Arc<File>,
    length: u64,
    opened: Instant,
}

impl Series {
    pub(super) const ALL: [Self; 4] = [Self::Changes, Self::Publishes, Self::Refusals, Self::Strangers];

    /// Whether an answer waits until its entry is synced. The others are written at once, and synced by the system.
    pub(super) fn is_synced(self) -> bool {
        matches!(self, Self::Changes | Self::Refusals)
    }

    /// With their numbers, the oldest first.
    pub(super) fn files(self, dir: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
        let entries = match fs::read_dir(dir) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut files = Vec::new();
        for entry in entries {
            let path = entry?.path();
            let digits = path.file_stem().and_then(|stem| stem.to_str()?.rsplit('-').next());
            let number = digits.and_then(|digits| digits.parse().ok()).filter(|&number| path == self.path(dir, number));
            files.extend(number.map(|number| (number, path)));
        }
        files.sort();
        Ok(files)
    }

    fn path(self, dir: &Path, number: u64) -> PathBuf {
        let name = ["changes", "publishes", "refusals", "strangers"][self as usize];
        dir.join(format!("{name}-{number:010}.jsonl"))
    }

    fn max_size(self, retention: Retention) -> u64 {
        (retention.max_size / if self == Self::Changes { 4 } else { 16 }).max(MIN_SIZE)
    }
}

impl SeriesWriter {
    pub fn new(series: Series, dir: &Path) -> Self {
        Self { series, dir: dir.into(), open: None, unwritten: VecDeque::new(), unwritten_bytes: 0 }
    }

    pub fn push(&mut self, line: Vec<u8>) {
        self.unwritten_bytes += line.len();
        self.unwritten.push_back(line);
        while self.unwritten_bytes > MAX_UNWRITTEN {
            self.pop();
        }
    }

    fn pop(&mut self) {
        self.unwritten_bytes -= self.unwritten.pop_front().map_or(0, |line| line.len());
    }

    pub fn unwritten(&self) -> usize {
        self.unwritten.len()
    }

    /// Writes what waits, and gives the file that then needs a sync.
    pub fn flush(&mut self, retention: Retention) -> io::Result<Option<Arc<File>>> {
        if self.unwritten.is_empty() {
            return Ok(None);
        }
        self.close_if_full(retention);
        let mut open = match self.open.take() {
            Some(open) => open,
            None => self.create(retention)?,
        };
        let mut outcome = Ok(Some(open.file.clone()));
        while let Some(line) = self.unwritten.front().filter(|_| outcome.is_ok()) {
            match (&*open.file).write_all(line) {
                Ok(()) => {
                    open.length += line.len() as u64;
                    self.pop();
                }
                // Part of the line may be there, and would spoil the next.
                Err(cause) => outcome = Err(open.file.set_len(open.length).err().unwrap_or(cause)),
            }
        }
        self.open = Some(open);
        outcome
    }

    /// Removes the files that are past the limits.
    pub fn shorten(&mut self, retention: Retention) -> io::Result<()> {
        self.close_if_full(retention);
        let (files, mut size) = (self.series.files(&self.dir)?, self.series.max_size(retention) / FILES);
        for (_, path) in files.iter().rev().skip(self.open.is_some().into()) {
            let metadata = path.metadata()?;
            size += metadata.len();
            let is_old = metadata.modified()?.elapsed().is_ok_and(|age| age > retention.keep);
            if is_old || size > self.series.max_size(retention) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    fn close_if_full(&mut self, retention: Retention) {
        let (max_length, max_age) = (self.series.max_size(retention) / FILES, retention.keep / FILES as u32);
        self.open.take_if(|open| open.length >= max_length || open.opened.elapsed() >= max_age);
    }

    /// Each run starts a file of its own, since the last one may end in part of a line.
    fn create(&mut self, retention: Retention) -> io::Result<OpenFile> {
        create_folder(&self.dir, 0o700)?;
        let number = self.series.files(&self.dir)?.last().map_or(1, |(last, _)| last.saturating_add(1));
        self.shorten(retention)?;
        let file =
            OpenOptions::new().append(true).create(true).mode(0o600).open(self.series.path(&self.dir, number))?;
        File::open(&self.dir)?.sync_all()?;
        Ok(OpenFile { file: file.into(), length: 0, opened: Instant::now() })
    }
}

/// About how many a full series has.
const FILES: u64 = 8;
const MIN_SIZE: u64 = 1 << 20;
const MAX_UNWRITTEN: usize = 4 << 20;

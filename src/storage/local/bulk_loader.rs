//! Writing records into a store that no broker is using.

use std::path::Path;
use std::sync::Arc;

use super::disk::{Disk, RealDisk};
use super::error::{Result, StoreError};
use super::log::Moment;
use super::space::SEGMENT;
use super::store;
use super::writer::Writer;
use crate::base::{Budget, Timestamp, Wakes};
use crate::broker::journal::{Journal, Record, Urgency};
use crate::config::Storage;

pub struct BulkLoader {
    journal: Arc<Journal>,
    writer: Writer,
    at: Moment,
    dir: Box<Path>,
}

impl BulkLoader {
    /// Creates the store if need be. The time line of a new one starts at the wall clock.
    pub fn open(dir: &Path) -> Result<Self> {
        Self::open_on(Arc::new(RealDisk::create(dir)?), SEGMENT)
    }

    /// The same on any disk, with files of up to `segment` bytes.
    pub fn open_on(disk: Arc<dyn Disk>, segment: u64) -> Result<Self> {
        let (settings, dir) = (Storage { max_size: bytesize::EIB, ..Storage::default() }, disk.dir().into());
        let (store, recovered) = store::open_on(disk, &settings, &Budget::new(u64::MAX), Timestamp::wall(), segment)?;
        let journal = Arc::new(Journal::new(recovered.last, BATCH));
        let (writer, _) = store.start(journal.clone(), Arc::default(), recovered.now)?;
        Ok(Self { journal, writer, at: Moment { now: recovered.now, wall: Timestamp::wall() }, dir })
    }

    pub fn append(&mut self, record: &Record<'_>) -> Result<()> {
        self.journal.append(record, Urgency::Lazy);
        if self.journal.is_congested() { self.commit() } else { Ok(()) }
    }

    /// Seals the log. A copy of an open log that is cut short would pass for a crash, and lose its end silently.
    pub fn finish(mut self) -> Result<()> {
        self.commit()?;
        if self.writer.has_records() {
            self.writer.seal(self.at)?;
        }
        self.writer.close(self.at)
    }

    fn commit(&mut self) -> Result<()> {
        self.writer.commit(self.at)?.inspect(|commit| self.journal.complete(commit, &mut Wakes::default()));
        if self.writer.is_stalled() { Err(StoreError::Stalled { dir: self.dir.to_path_buf() }) } else { Ok(()) }
    }
}

const BATCH: u64 = 4 << 20;

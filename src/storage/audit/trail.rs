//! Adding to the audit trail. A failure stops no change, since an operator needs changes to get out of a full disk.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, io};

use parking_lot::Mutex;
use tracing::{debug, error};
use uuid::Uuid;

use super::entry::AuditEntry;
use super::reading;
use super::series::{Series, SeriesWriter};
use crate::base::{Timestamp, create_folder};
use crate::config::Retention;

/// Its methods block, apart from [`Self::unwritten`]. It makes no file until there is an entry.
pub struct Audit {
    dir: PathBuf,
    retention: Mutex<Retention>,
    writers: [(Mutex<SeriesWriter>, AtomicUsize); Series::ALL.len()],
}

/// A file with the entry of a change that is under way. If the broker is killed, the next start finds it.
pub struct Begun(PathBuf);

impl Audit {
    pub fn open(storage_dir: &Path, retention: Retention) -> Self {
        let dir = storage_dir.join("audit");
        let writers = Series::ALL.map(|series| (SeriesWriter::new(series, &dir).into(), AtomicUsize::new(0)));
        let audit = Self { dir, retention: retention.into(), writers };
        let files = fs::read_dir(&audit.dir).into_iter().flatten().flatten().map(|entry| entry.path());
        for file in Vec::from_iter(files.filter(|file| file.extension().is_some_and(|extension| extension == BEGUN))) {
            match fs::read(&file).ok().and_then(|text| serde_json::from_slice(&text).ok()) {
                Some(entry) => audit.record(Series::Changes, &entry, Some(Begun(file))),
                None => drop(fs::remove_file(file)),
            }
        }
        audit
    }

    pub fn set_retention(&self, retention: Retention) {
        *self.retention.lock() = retention;
    }

    /// To be called before a change, with what is known of it.
    pub fn begin(&self, entry: &AuditEntry) -> Begun {
        let file = self.dir.join(Uuid::new_v4().to_string()).with_extension(BEGUN);
        let written = create_folder(&self.dir, 0o700).and_then(|()| fs::write(&file, line(entry)));
        written.unwrap_or_else(|cause| debug!(%cause, "cannot note a change in the audit trail before it is made"));
        Begun(file)
    }

    pub fn record(&self, series: Series, entry: &AuditEntry, begun: Option<Begun>) {
        match self.write(series, Some(line(entry))) {
            Err(cause) if series.is_synced() => {
                let entry = String::from_utf8_lossy(&line(entry)).trim_end().to_owned();
                error!(%cause, entry, "cannot write the audit trail; the entry waits in memory");
            }
            _ => {}
        }
        if let Some(Begun(file)) = begun {
            fs::remove_file(file).ok();
        }
    }

    /// How many entries the disk has not taken.
    pub fn unwritten(&self) -> usize {
        self.writers.iter().map(|(_, unwritten)| unwritten.load(Relaxed)).sum()
    }

    /// Writes the entries that wait, if the disk takes them now.
    pub fn flush(&self) {
        Series::ALL.into_iter().for_each(|series| drop(self.write(series, None)));
    }

    /// Removes what is past the limits.
    pub fn shorten(&self) {
        let retention = *self.retention.lock();
        let shortened = self.writers.iter().try_for_each(|(writer, _)| writer.lock().shorten(retention));
        shortened.unwrap_or_else(|cause| debug!(%cause, "cannot shorten the audit trail"));
    }

    /// The entries from `since` on and before `until`, which are on the wall clock.
    pub fn read(
        &self,
        since: Timestamp,
        until: Timestamp,
    ) -> io::Result<impl Iterator<Item = io::Result<AuditEntry>> + Send + use<>> {
        self.flush();
        let span =
            since.max(Timestamp::wall() - self.retention.lock().keep).text().to_string()..until.text().to_string();
        Ok(reading::entries(&self.dir)?
            .filter(move |entry| entry.as_ref().map_or(true, |entry| span.contains(&entry.at))))
    }

    fn write(&self, series: Series, line: Option<Vec<u8>>) -> io::Result<()> {
        let (retention, (writer, unwritten)) = (*self.retention.lock(), &self.writers[series as usize]);
        let mut writer = writer.lock();
        line.into_iter().for_each(|line| writer.push(line));
        let written = writer.flush(retention);
        unwritten.store(writer.unwritten(), Relaxed);
        // Without the lock, entries that come together share a sync.
        drop(writer);
        written?.filter(|_| series.is_synced()).map_or(Ok(()), |file| file.sync_data())
    }
}

fn line(entry: &AuditEntry) -> Vec<u8> {
    let mut line = serde_json::to_vec(entry).expect("its keys are text");
    line.push(b'\n');
    line
}

/// The extension of a [`Begun`].
const BEGUN: &str = "begun";

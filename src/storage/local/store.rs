//! Opening a store, and checking one.

use std::path::Path;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::archive::Archive;
use super::directory::DirectoryFile;
use super::disk::{Disk, RealDisk};
use super::error::Result;
use super::folder::Folder;
use super::layout::FileName;
use super::log::{self, Moment};
use super::recovery::{Checkpoint, Recovery, Summary};
use super::shared_state::SharedState;
use super::space::{self, DiskSpace, SinceCheckpoint};
use super::streams::{Sealer, Streams};
use super::writer::Writer;
use crate::base::{Budget, Timestamp};
use crate::broker::journal::{Journal, Lsn, SessionId};
use crate::broker::recovered::Recovered;
use crate::broker::retained::Retained;
use crate::config::{self, Durability};

/// A folder that has been locked and read, and is ready to be written.
pub struct Store {
    folder: Folder,
    durability: Durability,
    space: DiskSpace,
    budget: Budget,
    checkpoint: Checkpoint,
    shared: SharedState,
    pub streams: Streams,
}

/// Opens the store, creating it if need be. Messages that it reads count against `budget`.
pub fn open(settings: &config::Storage, budget: &Budget) -> Result<(Store, Recovered)> {
    open_on(Arc::new(RealDisk::create(&settings.dir)?), settings, budget, Timestamp::wall(), space::SEGMENT)
}

/// Opens a store on any disk, at a given time on the wall clock, with files of up to `segment` bytes.
pub fn open_on(
    disk: Arc<dyn Disk>,
    settings: &config::Storage,
    budget: &Budget,
    wall: Timestamp,
    segment: u64,
) -> Result<(Store, Recovered)> {
    let folder = Folder(disk);
    if folder.layout()?.is_empty() {
        log::create(&folder, Lsn(0), Moment { now: wall, wall })?;
    }
    // After a failed sync, Linux may keep pages that it never wrote and call them clean. Recovery must not see those.
    if let Some(first) = folder.layout()?.open {
        folder.uncache(FileName::Open(first))?;
    }
    let mut recovery = Recovery::read(&folder, budget, folder.0.start_depth())?;
    let log = Arc::new(recovery.clean_up(&folder)?);
    let Summary { bytes, sessions, queued, retained, .. } = recovery.summary();
    tracing::info!(dir = %folder.dir().display(), bytes, sessions, queued, retained, "opened the store");

    let Recovery { layout, checkpoint, mut durable, retained, end, catalog, .. } = recovery;
    let (sealed, freed) = (layout.sealed_files, durable.freed);
    let shared = SharedState {
        log,
        end,
        sealed,
        freed,
        segment,
        archived: 0,
        next_checkpoint: 0,
        since_checkpoint: SinceCheckpoint::default(),
        is_checkpoint_wanted: false,
    };
    let space = DiskSpace::new(settings.max_size, segment);
    let streams = Streams::new(folder.clone(), catalog, budget);
    let dead_letters = streams.dead_letter_state(&mut durable)?;
    let store =
        Store { folder, streams, durability: settings.durability, space, budget: budget.clone(), checkpoint, shared };

    let (last, now) = (end.range.last, end.marker.at.resumed(wall).now);
    let next_session = SessionId(durable.highest_id.0.saturating_add(1));
    let requests = std::mem::take(&mut durable.requests);
    let streams = std::mem::take(&mut durable.streams);
    let (delayed, sinks) = (std::mem::take(&mut durable.delayed), std::mem::take(&mut durable.sinks));
    let (received, unsent) = (std::mem::take(&mut durable.received), std::mem::take(&mut durable.unsent));
    let (sessions, groups) = durable.into_stored();
    let recovered = Recovered {
        last,
        now,
        wall,
        next_session,
        retained,
        requests,
        sessions,
        groups,
        streams,
        dead_letters,
        delayed,
        sinks,
        received,
        unsent,
    };
    Ok((store, recovered))
}

impl Store {
    /// Splits the store into the two halves that [`Store::spawn`] gives a thread each.
    pub fn start(
        self,
        journal: Arc<Journal>,
        retained: Arc<RwLock<Retained>>,
        now: Timestamp,
    ) -> Result<(Writer, Archive)> {
        let Self { folder, durability, space, budget, checkpoint, shared, streams } = self;
        let shared = Arc::new(Mutex::new(shared));
        let mut writer = Writer::new(
            folder.clone(),
            journal.clone(),
            (shared.clone(), streams.catalog.clone()),
            (durability, space),
            now,
        );
        let archive =
            Archive::new(folder, (journal, retained), (shared, Sealer::new(&streams)), checkpoint, budget, now);
        writer.update_health(now)?;
        Ok((writer, archive))
    }
}

/// Keeps other processes out of a folder, which is created if need be. Also says whether a store is in it.
pub fn lock_folder(dir: &Path) -> Result<(impl Send + use<>, bool)> {
    let folder = Folder(Arc::new(RealDisk::create(dir)?));
    let has_store = !folder.layout()?.is_empty();
    Ok((folder, has_store))
}

/// Checks every file of a store that no broker is using, and changes nothing.
pub fn verify(dir: &Path) -> Result<Summary> {
    let summary = verify_on(Arc::new(RealDisk::inspect(dir, false)?))?;
    Ok(Summary { users: DirectoryFile::read(dir)?.users.count(), ..summary })
}

pub fn verify_on(disk: Arc<dyn Disk>) -> Result<Summary> {
    Ok(Recovery::read(&Folder(disk), Budget::unlimited(), u64::MAX)?.summary())
}

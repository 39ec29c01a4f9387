//! The names of a partition's files, and deleting what has none any more.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::blocks::Blocks;
use super::chain::{CHAIN, Chain, FileId, LISTING};
use super::file::{FileHandle, Location, StoredFile};
use super::opening::Purpose;
use super::site::Site;
use crate::broker::journal::record;
use crate::storage::cluster::error::Result;
use crate::storage::local::{Access, Disk, DiskFile};

/// Clones are the same disk. Its methods for the store block, and must not be called on a runtime's thread.
#[derive(Clone)]
pub struct JetStreamDisk(pub(super) Arc<Folder>);

pub(super) struct Folder {
    pub site: Site,
    /// For the store's messages.
    pub label: PathBuf,
    pub chain: tokio::sync::Mutex<Chain>,
    pub names: Mutex<Names>,
}

#[derive(Default)]
pub(super) struct Names {
    pub files: BTreeMap<String, Arc<StoredFile>>,
    pub last_id: Option<FileId>,
    pub is_unsynced: bool,
    /// The files that have lost their names: since the last sync, and before it.
    removed: Vec<Arc<StoredFile>>,
    unlisted: Vec<Arc<StoredFile>>,
    /// Unless they have been deleted, the links and the listings up to these sequence numbers are no longer needed.
    unneeded: Option<(u64, u64)>,
}

/// What a listing holds. The order of the fields is a format.
pub(super) type Listing = Vec<(String, FileId, Location)>;

impl JetStreamDisk {
    /// Makes the changes to the names last.
    async fn sync_names(&self) -> Result {
        let Folder { site, chain, names, .. } = &*self.0;
        let mut chain = chain.lock().await;
        let (listing, removed) = {
            let names = &mut *names.lock();
            if !std::mem::take(&mut names.is_unsynced) {
                return Ok(());
            }
            let listing = names.files.iter().map(|(name, file)| (name.clone(), file.id, file.location()));
            (Listing::from_iter(listing), std::mem::take(&mut names.removed))
        };
        let mut bytes = Vec::new();
        record::encode(&listing, &mut bytes);
        let read = |offset, block: &mut [u8]| (&bytes[offset as usize..]).read_exact(block);
        let earlier = chain.listing;
        chain.listing = site.medium.jetstream.retry(|| Blocks::store(site, LISTING, bytes.len() as u64, read)).await?.0;
        chain.extend(site, None).await?;
        // A file that has its first link later has it behind this one.
        let firsts =
            listing.iter().filter_map(
                |(.., location)| if let Location::Chain { first_link } = location { *first_link } else { None },
            );
        let names = &mut *names.lock();
        names.unneeded = Some((firsts.fold(chain.last, u64::min) - 1, earlier));
        names.unlisted.extend(removed);
        Ok(())
    }

    /// Syncs the names, and deletes what no name and no reader needs. To be called at intervals.
    pub async fn tidy(&self) -> Result {
        let Folder { site, names, .. } = &*self.0;
        self.sync_names().await?;
        if !site.medium.space.may_delete() {
            return Ok(());
        }
        let unused = Vec::from_iter(names.lock().unlisted.extract_if(.., |file| Arc::strong_count(file) == 1));
        let finished = unused.iter().filter(|file| matches!(file.location(), Location::Blocks { .. }));
        let mut bounds = Vec::from_iter(finished.map(|file| (file.id.subject(), None)));
        bounds.extend(
            names
                .lock()
                .unneeded
                .take()
                .into_iter()
                .flat_map(|(links, listings)| [(CHAIN.into(), Some(links)), (LISTING.into(), Some(listings))]),
        );
        for (subject, last) in bounds {
            let (stream, subject) = (site.stream(), site.subject(&subject));
            let purge = || async {
                if let Some(last) = last {
                    stream.purge(&subject, last).await
                } else {
                    stream.purge_all(&subject).await
                }
            };
            site.medium.jetstream.retry(purge).await?;
            site.medium.space.note_freed();
        }
        Ok(())
    }

    /// For a store that has been imported whole. No import can replace it afterwards.
    pub fn complete(&self) -> io::Result<()> {
        let site = &self.0.site;
        site.wait_for(async {
            self.tidy().await?;
            let mut chain = self.0.chain.lock().await;
            chain.epoch = Purpose::IMPORTED;
            chain.extend(site, None).await
        })
    }
}

impl Names {
    fn set(&mut self, name: &str, file: Arc<StoredFile>) {
        self.removed.extend(self.files.insert(name.into(), file));
        self.is_unsynced = true;
    }
}

impl Disk for JetStreamDisk {
    fn dir(&self) -> &Path {
        &self.0.label
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        Ok(self.0.names.lock().files.iter().map(|(name, file)| (name.clone(), file.length())).collect())
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let names = &mut *self.0.names.lock();
        if access == Access::Create {
            let id = names.last_id.as_mut().ok_or(io::ErrorKind::ReadOnlyFilesystem)?;
            id.1 += 1;
            let file = StoredFile::new(*id, Location::Chain { first_link: None }, &self.0.site.medium)?;
            names.set(name, file);
        }
        let file = names.files.get(name).ok_or(io::ErrorKind::NotFound)?.clone();
        Ok(Box::new(FileHandle { folder: self.0.clone(), file }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let names = &mut *self.0.names.lock();
        let file = names.files.remove(from).ok_or(io::ErrorKind::NotFound)?;
        file.note_renamed();
        names.set(to, file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let names = &mut *self.0.names.lock();
        let file = names.files.remove(name).ok_or(io::ErrorKind::NotFound)?;
        names.removed.push(file);
        names.is_unsynced = true;
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.0.site.wait_for(self.sync_names())
    }

    fn free_space(&self) -> io::Result<u64> {
        Ok(self.0.site.medium.space.free())
    }

    /// JetStream has checksums of its own, and a takeover must not wait for old files to be read.
    fn start_depth(&self) -> u64 {
        0
    }
}

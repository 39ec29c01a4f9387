//! One file of a partition's store.

use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};
use std::{fs, io};

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::blocks::Blocks;
use super::chain::FileId;
use super::folder::{Folder, JetStreamDisk};
use super::site::Medium;
use crate::storage::cluster::error::ClusterError;
use crate::storage::cluster::nats::PIECE;
use crate::storage::local::DiskFile;

pub(super) struct StoredFile {
    pub id: FileId,
    pub contents: RwLock<Contents>,
}

pub(super) enum Contents {
    Open(OpenFile),
    /// With the sequence number of its index, and its length. The index is read when it is first needed.
    Finished(u64, u64, Arc<OnceLock<Blocks>>),
}

/// A file that can be written. Its bytes are on this machine, and those that have been synced are in the chain.
pub(super) struct OpenFile {
    pub copy: Arc<fs::File>,
    pub length: u64,
    /// How much of it the chain has, and whether the chain has more, which has been cut off.
    pub synced: (u64, bool),
    /// None of its links comes before this sequence number. `None` while it has none.
    pub first_link: Option<u64>,
    /// Its blocks and their index, once it is finished. They count from when it is renamed, so that no log is listed with them.
    blocks: Option<(u64, Blocks)>,
}

/// Where JetStream has a file. The order of variants and fields is a format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Location {
    Chain { first_link: Option<u64> },
    Blocks { index: u64, length: u64 },
}

/// A file as the store has opened it.
pub(super) struct FileHandle {
    pub folder: Arc<Folder>,
    pub file: Arc<StoredFile>,
}

impl StoredFile {
    pub fn new(id: FileId, location: Location, medium: &Medium) -> io::Result<Arc<Self>> {
        let contents = match location {
            Location::Chain { first_link } => Contents::Open(OpenFile {
                copy: medium.scratch_file()?.into(),
                length: 0,
                synced: (0, false),
                first_link,
                blocks: None,
            }),
            Location::Blocks { index, length } => Contents::Finished(index, length, Arc::default()),
        };
        Ok(Arc::new(Self { id, contents: contents.into() }))
    }

    pub fn location(&self) -> Location {
        match *self.contents.read() {
            Contents::Open(OpenFile { first_link, .. }) => Location::Chain { first_link },
            Contents::Finished(index, length, _) => Location::Blocks { index, length },
        }
    }

    pub fn length(&self) -> u64 {
        let (Contents::Open(OpenFile { length, .. }) | Contents::Finished(_, length, _)) = *self.contents.read();
        length
    }

    pub fn note_renamed(&self) {
        let contents = &mut *self.contents.write();
        if let Contents::Open(open) = contents
            && let Some((index, blocks)) = open.blocks.take()
        {
            *contents = Contents::Finished(index, blocks.length, Arc::new(blocks.into()));
        }
    }

    /// Changes a file that is not finished.
    pub fn change<T>(&self, change: impl FnOnce(&mut OpenFile) -> io::Result<T>) -> io::Result<T> {
        match &mut *self.contents.write() {
            Contents::Open(open) => change(open),
            Contents::Finished(..) => Err(io::ErrorKind::ReadOnlyFilesystem.into()),
        }
    }
}

impl OpenFile {
    /// Whatever followed `offset` is gone afterwards.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if offset > self.length {
            return Err(io::ErrorKind::InvalidInput.into());
        } else if offset < self.synced.0 {
            self.synced = (offset, true);
        }
        self.length = offset;
        self.copy.write_all_at(bytes, offset).map(|()| self.length += bytes.len() as u64)
    }
}

impl DiskFile for FileHandle {
    fn length(&self) -> io::Result<u64> {
        Ok(self.file.length())
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        if offset.saturating_add(buffer.len() as u64) > self.file.length() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let (index, known) = match &*self.file.contents.read() {
            Contents::Open(open) => return open.copy.read_exact_at(buffer, offset),
            Contents::Finished(index, _, blocks) => (*index, blocks.clone()),
        };
        let site = &self.folder.site;
        site.wait_for(async {
            let blocks = match known.get() {
                Some(blocks) => blocks,
                None => {
                    let found =
                        Some(Blocks::find(site, index).await?).filter(|blocks| blocks.length == self.file.length());
                    let found = found.ok_or(ClusterError::Damaged)?;
                    known.get_or_init(|| found)
                }
            };
            blocks.read(site, offset, buffer).await
        })
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.change(|open| open.write(offset, bytes))
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.write(length, &[])
    }

    fn sync(&self) -> io::Result<()> {
        let (copy, length, (mut offset, mut is_cut)) =
            self.file.change(|open| Ok((open.copy.clone(), open.length, open.synced)))?;
        self.folder.site.wait_for(async {
            let (mut chain, mut piece) = (self.folder.chain.lock().await, Vec::new());
            while offset < length || std::mem::take(&mut is_cut) {
                piece.resize((length - offset).min(PIECE as u64) as usize, 0);
                copy.read_exact_at(&mut piece, offset)?;
                self.file.change(|open| Ok(*open.first_link.get_or_insert(chain.last + 1)))?;
                chain.extend(&self.folder.site, Some((self.file.id, offset, &piece))).await?;
                offset += piece.len() as u64;
            }
            Ok(())
        })?;
        self.file.change(|open| {
            open.synced = (length, false);
            Ok(())
        })
    }

    fn finish(&self) -> io::Result<()> {
        let ((copy, length), site) =
            (self.file.change(|open| Ok((open.copy.clone(), open.length)))?, &self.folder.site);
        let subject = self.file.id.subject();
        let blocks = site.wait_for(async {
            if site.medium.space.is_short() {
                JetStreamDisk(self.folder.clone()).tidy().await?;
            }
            let stored = Blocks::store(site, &subject, length, |offset, block| copy.read_exact_at(block, offset)).await;
            if stored.is_err() {
                site.stream().purge_all(&site.subject(&subject)).await.ok();
            }
            stored
        })?;
        self.file.change(|open| {
            open.blocks = Some(blocks);
            Ok(())
        })
    }
}

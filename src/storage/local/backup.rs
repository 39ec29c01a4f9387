//! A consistent view of a store that is in use.
//!
//! The writer only appends, so the open log up to its present end is a store as a crash would leave it. The archive
//! changes no file while a snapshot lives, though it still serves fetches.

use std::io::{self, Write};
use std::sync::Arc;

use super::directory::DirectoryFile;
use super::disk::Access;
use super::folder::{File, Folder};
use super::layout::FileName;
use crate::storage::tar_writer::TarWriter;

pub struct Snapshot {
    pub(super) folder: Folder,
    /// The files other than the open log, each with its length.
    pub(super) closed: Vec<(FileName, u64)>,
    pub(super) open: (FileName, Arc<File>, u64),
    pub(super) directory: Option<(Arc<File>, u64)>,
    pub(super) _guard: Arc<()>,
}

impl Snapshot {
    pub fn add_directory(&mut self, directory: &DirectoryFile) {
        self.directory = directory.snapshot();
    }

    pub fn length(&self) -> u64 {
        let directory = self.directory.iter().map(|(_, length)| length);
        self.closed.iter().map(|(_, length)| length).chain(directory).sum::<u64>() + self.open.2
    }

    /// Writes the files as a tar archive.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut archive = TarWriter::new(out);
        let mut append = |name: String, file: &File, length: u64| {
            archive.add(&name, length, |offset, buffer| file.read(offset, buffer).map_err(io::Error::other))
        };
        for &(name, length) in &self.closed {
            append(
                name.to_string(),
                &self.folder.open_unchecked(name, Access::Read).map_err(io::Error::other)?.0,
                length,
            )?;
        }
        append(self.open.0.to_string(), &self.open.1, self.open.2)?;
        if let Some((file, length)) = &self.directory {
            append(format!("{}/{}", DirectoryFile::FOLDER, FileName::Directory), file, *length)?;
        }
        archive.finish()
    }
}

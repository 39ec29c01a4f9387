//! A consistent view of a store that is in use.
//!
//! The writer only appends, so the open log up to its present end is a store as a crash would leave it. The archive
//! changes no file while a snapshot lives, though it still serves fetches.

use std::io::{self, Read, Write};
use std::sync::Arc;

use super::directory::DirectoryFile;
use super::disk::Access;
use super::folder::{File, Folder, IO_SIZE};
use super::layout::FileName;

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
        let mut archive = tar::Builder::new(io::BufWriter::with_capacity(IO_SIZE, out));
        let mut append = |name: String, file: &File, length: u64| {
            let mut header = tar::Header::new_gnu();
            header.set_size(length);
            header.set_mode(0o600);
            let contents = io::BufReader::with_capacity(IO_SIZE, Contents { file, offset: 0, length });
            archive.append_data(&mut header, name, contents)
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
        archive.into_inner()?.flush()
    }
}

struct Contents<'a> {
    file: &'a File,
    offset: u64,
    length: u64,
}

impl Read for Contents<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (self.length - self.offset).min(buffer.len() as u64);
        self.file.read(self.offset, &mut buffer[..count as usize]).map_err(io::Error::other)?;
        self.offset += count;
        Ok(count as usize)
    }
}

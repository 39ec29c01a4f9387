//! A consistent view of a store that is in use.
//!
//! The writer only appends, so the open log up to its present end is a store as a crash would leave it. The archive
//! changes no file while a snapshot lives, though it still serves fetches.

use std::io::{self, Read, Write};
use std::sync::Arc;

use super::disk::Access;
use super::folder::{File, Folder, IO_SIZE};
use super::layout::FileName;

pub struct Snapshot {
    pub(super) folder: Folder,
    /// The files other than the open log, each with its length.
    pub(super) closed: Vec<(FileName, u64)>,
    pub(super) open: (FileName, Arc<File>, u64),
    pub(super) _guard: Arc<()>,
}

impl Snapshot {
    pub fn length(&self) -> u64 {
        self.closed.iter().map(|(_, length)| length).sum::<u64>() + self.open.2
    }

    /// Writes the files as a tar archive.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(io::BufWriter::with_capacity(IO_SIZE, out));
        let mut append = |name: FileName, file: &File, length: u64| {
            let mut header = tar::Header::new_gnu();
            header.set_size(length);
            header.set_mode(0o600);
            let contents = io::BufReader::with_capacity(IO_SIZE, Contents { file, offset: 0, length });
            archive.append_data(&mut header, name.to_string(), contents)
        };
        for &(name, length) in &self.closed {
            append(name, &self.folder.open_unchecked(name, Access::Read).map_err(io::Error::other)?.0, length)?;
        }
        append(self.open.0, &self.open.1, self.open.2)?;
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

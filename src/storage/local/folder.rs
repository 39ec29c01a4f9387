//! The store's files: their common header, how they come into being, and errors that name them.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use super::disk::{Access, Disk, DiskFile};
use super::error::{Result, StoreError};
use super::frame;
use super::layout::{FileName, Layout};

#[derive(Clone)]
pub struct Folder(pub Arc<dyn Disk>);

impl Folder {
    pub fn dir(&self) -> &Path {
        self.0.dir()
    }

    pub fn path(&self, name: impl ToString) -> PathBuf {
        self.dir().join(name.to_string())
    }

    pub fn layout(&self) -> Result<Layout> {
        let files = self.0.list().map_err(|cause| StoreError::io("list", self.dir(), cause))?;
        let ours: Vec<_> = files.iter().filter_map(|(name, length)| Some((FileName::parse(name)?, *length))).collect();
        Ok(Layout::of(&ours))
    }

    pub fn open(&self, name: FileName, access: Access) -> Result<File> {
        let (file, header_is_sound) = self.open_unchecked(name, access)?;
        if header_is_sound { Ok(file) } else { Err(file.damaged()) }
    }

    /// Opens a file, and says whether its header is sound. If the header is not, the salt may still be.
    pub fn open_unchecked(&self, name: FileName, access: Access) -> Result<(File, bool)> {
        let mut file = self.file(name, access)?;
        let mut found = [0; HEADER as usize];
        if file.length()? >= HEADER {
            file.read(0, &mut found)?;
        }
        let field = |at: usize| u32::from_le_bytes(std::array::from_fn(|i| found[at + i]));
        let (version, salt) = (field(8), field(12));
        let is_vouched_for = |version| found[16..] == header(version, salt)[16..];
        // If the checksum is the one for a known version, then it is the number that is damaged.
        if found.starts_with(MAGIC) && version > VERSION && !(1..=VERSION).any(is_vouched_for) {
            return Err(StoreError::Newer { path: file.path, version });
        }
        (file.version, file.salt) = (version, salt);
        Ok((file, (1..=VERSION).contains(&version) && header(version, salt) == found))
    }

    pub fn uncache(&self, name: FileName) -> Result<()> {
        let uncache = || self.0.open(&name.to_string(), Access::Read)?.uncache();
        uncache().map_err(|cause| StoreError::io("read", self.path(name), cause))
    }

    /// Starts a file under a temporary name, so that it appears whole or not at all.
    pub fn create_temporary(&self, name: FileName) -> Result<Appender> {
        let mut file = self.file(name, Access::Create)?;
        // The standard library keys this hasher from the system's random source.
        file.salt = RandomState::new().hash_one(()) as u32;
        Ok(Appender { buffer: header(VERSION, file.salt), file, written: 0 })
    }

    /// Gives a temporary file its real name, durably.
    pub fn install(&self, mut temporary: Appender, name: FileName) -> Result<File> {
        temporary.flush()?;
        if let FileName::Open(_) | FileName::Directory = name {
            temporary.file.sync()
        } else {
            temporary.file.finish()
        }?;
        self.rename(temporary.file.name, name)?;
        self.sync()?;
        Ok(File { name, path: self.path(name), ..temporary.file })
    }

    /// Makes a file whose name is all that it says. It needs no room on a full disk.
    pub fn create_empty(&self, name: FileName) -> Result<()> {
        self.file(name, Access::Create)?;
        self.sync()
    }

    /// Removes a temporary file that could not be completed, if it was begun.
    pub fn remove_temporary(&self, temporary: FileName) -> Result<()> {
        match self.remove(temporary) {
            Err(StoreError::Io { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn file(&self, name: FileName, access: Access) -> Result<File> {
        let path = self.path(name);
        match self.0.open(&name.to_string(), access) {
            Ok(handle) => Ok(File { handle, name, path, version: VERSION, salt: 0 }),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(StoreError::Missing { path }),
            Err(cause) => Err(StoreError::io("open", path, cause)),
        }
    }

    pub fn rename(&self, from: FileName, to: FileName) -> Result<()> {
        let renamed = self.0.rename(&from.to_string(), &to.to_string());
        renamed.map_err(|cause| StoreError::io("rename", self.path(from), cause))
    }

    pub fn remove(&self, name: FileName) -> Result<()> {
        self.0.remove(&name.to_string()).map_err(|cause| StoreError::io("remove", self.path(name), cause))
    }

    pub fn sync(&self) -> Result<()> {
        self.0.sync().map_err(|cause| StoreError::Sync { path: self.dir().into(), cause: cause.into() })
    }

    pub fn free_space(&self) -> Result<u64> {
        self.0.free_space().map_err(|cause| StoreError::io("measure the free space in", self.dir(), cause))
    }
}

pub struct File {
    handle: Box<dyn DiskFile>,
    name: FileName,
    path: PathBuf,
    pub version: u32,
    /// Seeds the checksums of this file's frames. No client knows it, so no payload can pass for a frame.
    pub salt: u32,
}

impl File {
    pub fn length(&self) -> Result<u64> {
        self.handle.length().map_err(|cause| StoreError::io("read", &self.path, cause))
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.handle.read(offset, buffer).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => self.damaged(),
            _ => StoreError::io("read", &self.path, cause),
        })
    }

    /// Hands `visit` the first `length` bytes, in pieces.
    pub fn read_pieces(&self, length: u64, mut visit: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let mut buffer = Vec::new();
        (0..length).step_by(IO_SIZE).try_for_each(|offset| {
            buffer.resize((length - offset).min(IO_SIZE as u64) as usize, 0);
            self.read(offset, &mut buffer)?;
            visit(offset, &buffer)
        })
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.handle.write(offset, bytes).map_err(|cause| StoreError::io("write", &self.path, cause))
    }

    pub fn reserve(&self, offset: u64, length: u64) -> Result<()> {
        self.handle.reserve(offset, length).map_err(|cause| StoreError::io("write", &self.path, cause))
    }

    pub fn truncate(&self, length: u64) -> Result<()> {
        self.handle.truncate(length).map_err(|cause| StoreError::io("truncate", &self.path, cause))
    }

    pub fn sync(&self) -> Result<()> {
        self.handle.sync().map_err(|cause| StoreError::Sync { path: self.path.clone(), cause: cause.into() })
    }

    /// Syncs a file that is complete. A medium that stores it only now may have no room.
    pub fn finish(&self) -> Result<()> {
        self.handle.finish().map_err(|cause| match cause.kind() {
            io::ErrorKind::StorageFull if cause.raw_os_error().is_none() => StoreError::io("write", &self.path, cause),
            _ => StoreError::Sync { path: self.path.clone(), cause: cause.into() },
        })
    }

    pub fn damaged(&self) -> StoreError {
        StoreError::Damaged { path: self.path.clone() }
    }

    /// Copies the file, byte for byte, to another folder.
    pub fn copy_to(&self, folder: &Folder) -> Result<()> {
        let copy = folder.file(self.name, Access::Create)?;
        self.read_pieces(self.length()?, |offset, piece| copy.write(offset, piece))?;
        copy.sync()
    }
}

/// Adds to the end of a file, through a buffer.
pub struct Appender {
    pub file: File,
    written: u64,
    buffer: Vec<u8>,
}

impl Appender {
    /// Drops whatever follows `length`.
    pub fn at(file: File, length: u64) -> Result<Self> {
        file.truncate(length)?;
        Ok(Self { file, written: length, buffer: Vec::new() })
    }

    /// Where the next byte goes.
    pub fn offset(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.buffer.extend_from_slice(bytes);
        self.flush_if_full()
    }

    pub fn frame(&mut self, label: u64, body: &impl Serialize) -> Result<()> {
        frame::encode(self.file.salt, label, body, &mut self.buffer);
        self.flush_if_full()
    }

    /// Like [`Self::frame`], for a body that is encoded already.
    pub fn encoded_frame(&mut self, label: u64, body: &[u8]) -> Result<()> {
        frame::enclose(self.file.salt, label, &mut self.buffer, |out| out.extend_from_slice(body));
        self.flush_if_full()
    }

    fn flush_if_full(&mut self) -> Result<()> {
        if self.buffer.len() >= IO_SIZE { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        if !self.buffer.is_empty() {
            self.file.write(self.written, &self.buffer)?;
            self.written = self.offset();
            self.buffer.clear();
        }
        Ok(())
    }
}

fn header(version: u32, salt: u32) -> Vec<u8> {
    let mut header = [&MAGIC[..], &version.to_le_bytes(), &salt.to_le_bytes()].concat();
    header.extend(crc32c::crc32c(&header).to_le_bytes());
    header
}

const MAGIC: &[u8; 8] = b"DARTER\r\n";
/// What new files are written in. Each format adds to the one before, so older files are read as they are.
pub const VERSION: u32 = 3;
/// The length of a file's header: magic, version, salt and their checksum.
pub const HEADER: u64 = 20;
/// How much is read or written at a time. It fits a processor's second-level cache.
pub const IO_SIZE: usize = 256 * 1024;

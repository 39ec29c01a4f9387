//! The little that the store asks of a file system.

use std::fs::{self, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::error::{Result, StoreError};
use crate::base::create_folder;

/// One folder. A change to its names may be lost in a power cut until [`Disk::sync`] returns.
pub trait Disk: Send + Sync {
    fn dir(&self) -> &Path;
    /// The names and lengths of the files.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>>;
    /// Replaces `to`, if it exists, in one step.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    fn free_space(&self) -> io::Result<u64>;

    /// How many bytes behind the checkpoint a start checks. Damage further back is found when it is read, or by `verify`.
    fn start_depth(&self) -> u64 {
        256 << 20
    }
}

/// One file. A change to its contents may be lost or torn in a power cut until [`DiskFile::sync`] returns.
pub trait DiskFile: Send + Sync {
    fn length(&self) -> io::Result<u64>;
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Some of the bytes may have been written when this fails.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&self, length: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Syncs a file that is complete, and is only read from now on.
    fn finish(&self) -> io::Result<()> {
        self.sync()
    }

    /// Sets room aside for later writes, without changing the length.
    fn reserve(&self, _offset: u64, _length: u64) -> io::Result<()> {
        Ok(())
    }
    /// Drops the cached pages that the system takes to be on the medium.
    fn uncache(&self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// Write, starting from an empty file.
    Create,
}

/// A real folder, which no other darter process uses for as long as this exists.
pub struct RealDisk {
    dir: PathBuf,
    handle: fs::File,
    _lock: Option<fs::File>,
}

impl RealDisk {
    /// Creates the folder if need be, for its owner alone.
    pub fn create(dir: &Path) -> Result<Self> {
        create_folder(dir, 0o700).map_err(|cause| StoreError::io("create", dir, cause))?;
        let lock = options(Access::Create).open(dir.join(LOCK));
        Self::locked(dir, Some(lock.map_err(|cause| StoreError::io("open", dir.join(LOCK), cause))?), true)
    }

    /// Opens a folder and creates nothing. A folder without a lock file is a copy that no broker has opened.
    ///
    /// NFS gives an exclusive lock only on a file that is open for writing, so whoever only reads takes a shared one.
    pub fn inspect(dir: &Path, writes: bool) -> Result<Self> {
        match fs::File::options().read(true).write(writes).open(dir.join(LOCK)) {
            Ok(lock) => Self::locked(dir, Some(lock), writes),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Self::locked(dir, None, writes),
            Err(cause) => Err(StoreError::io("open", dir.join(LOCK), cause)),
        }
    }

    fn locked(dir: &Path, lock: Option<fs::File>, writes: bool) -> Result<Self> {
        lock.as_ref().map(if writes { fs::File::try_lock } else { fs::File::try_lock_shared }).transpose().map_err(
            |error| match error {
                TryLockError::WouldBlock => StoreError::InUse { dir: dir.into() },
                TryLockError::Error(cause) => StoreError::io("lock", dir.join(LOCK), cause),
            },
        )?;
        let handle = fs::File::open(dir).map_err(|cause| StoreError::io("open", dir, cause))?;
        Ok(Self { dir: dir.into(), handle, _lock: lock })
    }
}

impl Disk for RealDisk {
    fn dir(&self) -> &Path {
        &self.dir
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: fs::DirEntry| Ok((entry.file_name().to_string_lossy().into(), entry.metadata()?.len()));
        fs::read_dir(&self.dir)?.map(|entry| describe(entry?)).collect()
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(options(access).open(self.dir.join(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.dir.join(from), self.dir.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.dir.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    fn free_space(&self) -> io::Result<u64> {
        let status = rustix::fs::fstatvfs(&self.handle)?;
        Ok(status.f_bavail.saturating_mul(status.f_frsize))
    }
}

impl DiskFile for fs::File {
    fn length(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn reserve(&self, offset: u64, length: u64) -> io::Result<()> {
        Ok(rustix::fs::fallocate(self, rustix::fs::FallocateFlags::KEEP_SIZE, offset, length)?)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn uncache(&self) -> io::Result<()> {
        Ok(rustix::fs::fadvise(self, 0, None, rustix::fs::Advice::DontNeed)?)
    }
}

fn options(access: Access) -> OpenOptions {
    let (mut options, create) = (OpenOptions::new(), access == Access::Create);
    options.read(true).write(access != Access::Read).create(create).truncate(create).mode(0o600);
    options
}

const LOCK: &str = "lock";

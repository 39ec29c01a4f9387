//! What can go wrong with the store, in words that tell an operator what to do.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: Arc<io::Error> },
    /// The system may have dropped the unwritten pages, so a second attempt could succeed and mean nothing.
    #[error("cannot sync {path}, so nothing more can be acknowledged: {cause}")]
    Sync { path: PathBuf, cause: Arc<io::Error> },
    #[error("{dir} is in use by another darter process")]
    InUse { dir: PathBuf },
    #[error("{dir} holds no store")]
    NoStore { dir: PathBuf },
    #[error("{path} has format version {version}, which needs a newer darter; nothing was changed")]
    Newer { path: PathBuf, version: u32 },
    #[error("{path} is damaged; {ADVICE}")]
    Damaged { path: PathBuf },
    #[error("{path} is missing; {ADVICE}")]
    Missing { path: PathBuf },
    #[error("the disk that holds {dir} is full, so the last changes were neither stored nor acknowledged")]
    Stalled { dir: PathBuf },
    #[error("the store's {thread} thread panicked")]
    Panicked { thread: &'static str },
}

impl StoreError {
    pub(super) fn io(action: &'static str, path: impl Into<PathBuf>, cause: io::Error) -> Self {
        Self::Io { action, path: path.into(), cause: Arc::new(cause) }
    }

    /// Whether the same work may succeed once space returns.
    pub fn is_out_of_space(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }

    /// Whether repair is the remedy.
    pub(super) fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. } | Self::Missing { .. })
    }
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

const ADVICE: &str = "run `darter store repair` to save what can be saved";

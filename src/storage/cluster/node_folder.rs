//! A node's folder, which holds what tells the node from others, and nothing that the cluster needs.

use std::path::Path;
use std::{fs, io};

use tracing::warn;
use uuid::Uuid;

use super::error::ClusterError;
use crate::storage::local;

/// No other process can use the folder while this exists. So whoever last had this identity has ended.
pub struct NodeFolder {
    pub identity: u128,
    _lock: Box<dyn Send>,
}

impl NodeFolder {
    pub fn open(dir: &Path) -> Result<Self, ClusterError> {
        let (lock, has_store) = local::lock_folder(dir)?;
        if has_store && !dir.join(MIGRATED).exists() {
            return Err(ClusterError::LocalStore(dir.into()));
        }
        Ok(Self { identity: Self::identity_in(dir)?, _lock: Box::new(lock) })
    }

    pub fn identity_in(dir: &Path) -> Result<u128, ClusterError> {
        let file = dir.join("node");
        identity(&file).map(|identity| identity.as_u128()).map_err(|cause| ClusterError::File(file, cause))
    }
}

/// For a store that a single node is about to use. If a cluster has a copy of it, that no longer covers it.
pub fn forget_migration(dir: &Path) {
    if fs::remove_file(dir.join(MIGRATED)).is_ok() {
        warn!(dir = %dir.display(), "this store has been copied into a cluster, which may deliver its messages too");
    }
}

/// Losing the identity costs only the wait until the node's last run is given up, so a new one will do.
fn identity(file: &Path) -> io::Result<Uuid> {
    if let Some(known) = fs::read_to_string(file).ok().and_then(|text| text.trim().parse().ok()) {
        return Ok(known);
    }
    let new = Uuid::new_v4();
    fs::write(file, format!("{new}\n")).map(|()| new)
}

/// A file that says that the store beside it has been copied into a cluster.
pub const MIGRATED: &str = "migrated";

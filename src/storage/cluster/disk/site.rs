//! Where in JetStream a partition is kept, and how its store's threads get there.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::blocks::BlockCache;
use crate::broker::journal::PartitionId;
use crate::storage::cluster::error::{ClusterError, Result};
use crate::storage::cluster::nats::{JetStream, NatsStream};
use crate::storage::cluster::space::Space;

/// What all disks of one process share.
pub struct Medium {
    pub jetstream: Arc<JetStream>,
    pub space: Space,
    /// The folder for the files without a name.
    dir: PathBuf,
    /// Another thread runs it.
    runtime: Handle,
    pub(super) cache: Mutex<BlockCache>,
}

#[derive(Clone)]
pub struct Site {
    pub medium: Arc<Medium>,
    pub partition: PartitionId,
    is_closed: watch::Sender<bool>,
}

impl Medium {
    pub fn new(jetstream: Arc<JetStream>, usable: u64, dir: &Path) -> Arc<Self> {
        Arc::new(Self {
            space: Space::new(usable, jetstream.room_of_smallest_shard()),
            jetstream,
            dir: dir.into(),
            runtime: Handle::current(),
            cache: Mutex::default(),
        })
    }

    /// To be called now and then, so that a read of long ago costs no memory.
    pub fn clear_cache(&self) {
        *self.cache.lock() = BlockCache::default();
    }

    pub fn scratch_file(&self) -> io::Result<fs::File> {
        tempfile::tempfile_in(&self.dir)
    }
}

impl Site {
    pub fn new(medium: &Arc<Medium>, partition: PartitionId) -> Self {
        Self { medium: medium.clone(), partition, is_closed: watch::Sender::new(false) }
    }

    pub fn stream(&self) -> &NatsStream {
        self.medium.jetstream.shard(self.partition)
    }

    /// One of the store's subjects, within its stream.
    pub fn subject(&self, rest: &str) -> String {
        format!("store.{}.{rest}", self.partition)
    }

    pub fn inbox(&self) -> String {
        Self::inbox_of(self.partition)
    }

    pub fn inbox_of(partition: PartitionId) -> String {
        format!("inbox.{partition}")
    }

    /// Makes all that waits for JetStream fail, now and from now on.
    pub fn close(&self) {
        self.is_closed.send_replace(true);
    }

    pub fn is_closed(&self) -> bool {
        *self.is_closed.borrow()
    }

    /// Blocks until `work` is done.
    pub fn wait_for<T>(&self, work: impl Future<Output = Result<T>>) -> io::Result<T> {
        let mut is_closed = self.is_closed.subscribe();
        let outcome = self.medium.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = is_closed.wait_for(|is_closed| *is_closed) => Err(ClusterError::Closing),
                outcome = work => outcome,
            }
        });
        outcome.map_err(|cause| match cause {
            ClusterError::Resources(cause) => cause,
            ClusterError::Full(_) => io::Error::new(io::ErrorKind::StorageFull, cause),
            cause => {
                // Whatever else this owner tries is in vain too.
                matches!(cause, ClusterError::Superseded(_)).then(|| self.close());
                io::Error::other(cause)
            }
        })
    }

    /// Deletes the store and the inbox.
    pub async fn delete(&self) -> Result {
        self.stream().purge_all(&self.inbox()).await?;
        self.stream().purge_all(&self.subject(">")).await
    }
}

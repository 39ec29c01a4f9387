//! Reading a cluster's state, starting or upgrading the cluster if need be, and becoming a member.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;
use uuid::Uuid;

use super::disk::Medium;
use super::error::{ClusterError, Result};
use super::log::{Log, LogReader};
use super::nats::{ClusterSetup, JetStream};
use super::snapshot::{Manifest, Replica};
use super::{format, import};
use crate::broker::cluster::{Keys, LogEntry, NodeId, NodeInfo};
use crate::config::{self, Storage};

/// A cluster whose log has been read to its end.
pub struct Connected {
    pub log: Log,
    pub medium: Arc<Medium>,
    pub replica: Replica,
    pub reader: LogReader,
    max_wait: Duration,
}

impl Connected {
    /// Servers that have only just been started are waited for, up to `cluster.patience`.
    pub async fn with_retries<T, F: Future<Output = Result<T>>>(
        setup: &ClusterSetup,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let (started, mut has_warned) = (Instant::now(), false);
        loop {
            match attempt().await {
                Err(cause)
                    if (cause.is_transient() || cause.calls_for_rejoining())
                        && started.elapsed() < setup.settings.patience =>
                {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(%cause, "waiting for the engine");
                    }
                }
                outcome => return outcome,
            }
            sleep(Duration::from_millis(500)).await;
        }
    }

    pub async fn open(setup: &ClusterSetup, storage: &Storage) -> Result<Self> {
        let config::Cluster { patience: max_wait, replicas, shards, .. } = setup.settings;
        let log = Log::new(JetStream::open(setup, storage.max_size).await?);
        let jetstream = &log.jetstream;
        if import::is_of_first_release(jetstream).await? {
            import::upgrade(&log, setup, storage).await?;
        }
        let manifest = Manifest::find(jetstream)
            .await?
            .map(|(_, bytes)| format::decode::<Manifest>(&bytes))
            .transpose()?
            .unwrap_or_default();
        if manifest.is_restoring {
            return Err(ClusterError::Restoring);
        }
        let (mut replica, mut reader) = Replica::load(&log, &manifest, max_wait).await?;
        reader.subscribe().await?;
        if replica.state.summary.shards == 0 {
            jetstream.within(max_wait, "it takes no writes", log.append_retrying(&start_entry(shards))).await?;
        }
        while replica.state.summary.shards == 0 {
            let (position, entry) = reader.next_within(max_wait).await?;
            replica.apply(position, &entry)?;
        }
        let summary = &replica.state.summary;
        jetstream.open_shards(summary.shards, !summary.partitions.is_empty(), (replicas, storage.max_size)).await?;
        let medium = Medium::new(jetstream.clone(), jetstream.usable_size(storage.max_size).await, &storage.dir);
        medium.space.measure(jetstream).await?;
        Ok(Self { log, medium, replica, reader, max_wait })
    }

    /// Appends an entry, and reads the log up to it.
    pub async fn append(&mut self, entry: &LogEntry<'_>) -> Result {
        let own =
            self.log.jetstream.within(self.max_wait, "it takes no writes", self.log.append_retrying(entry)).await?;
        while self.replica.state.summary.position < own {
            let (position, entry) = self.reader.next_within(self.max_wait).await?;
            self.replica.apply(position, &entry)?;
        }
        Ok(())
    }

    /// Returns the id that the node has been given.
    pub async fn join(&mut self, name: &str, identity: u128) -> Result<NodeId> {
        let (run, seen) = (Uuid::new_v4().as_u128(), self.replica.state.summary.position);
        self.append(&LogEntry::Join(NodeInfo { name: name.into(), identity, run, seen })).await?;
        let own = self.replica.state.summary.nodes.iter().find(|(_, node)| node.info.run == run);
        own.map(|(&id, _)| id).ok_or(ClusterError::Replaced)
    }
}

pub fn start_entry(shards: u32) -> LogEntry<'static> {
    let (one, other) = Uuid::new_v4().as_u64_pair();
    LogEntry::Start { keys: Keys(one, other), shards }
}

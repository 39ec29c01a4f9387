//! Waiting until the running nodes have the client ids, the routes and the retained messages of an import.

use std::time::Duration;

use tokio::time::timeout;

use crate::broker::cluster::{ControlState, LogEntry, Stage};
use crate::broker::journal::PartitionId;
use crate::config::Storage;
use crate::storage::cluster::error::{ClusterError, Result};
use crate::storage::cluster::joining::Connected;
use crate::storage::cluster::nats::ClusterSetup;

/// Nodes that are not running need no waiting for, since one that starts does not listen until it has all that.
pub(super) async fn until_served(
    mut cluster: Connected,
    partition: PartitionId,
    setup: &ClusterSetup,
    storage: &Storage,
) -> Result {
    loop {
        match follow(&mut cluster, partition, setup.settings.node_timeout).await {
            // The log is cut without regard to a reader that is no node.
            Err(ClusterError::Behind) => {
                cluster = Connected::with_retries(setup, || Connected::open(setup, storage)).await?
            }
            outcome => return outcome,
        }
    }
}

async fn follow(cluster: &mut Connected, partition: PartitionId, node_timeout: Duration) -> Result {
    let mut opened_at = None;
    loop {
        let ControlState { summary, .. } = &cluster.replica.state;
        let (position, stage) = (summary.position, summary.partitions.get(&partition).map(|it| it.stage));
        // The partition ends once it has handed all its sessions on.
        if matches!(stage, Some(Stage::InUse) | None) {
            opened_at.get_or_insert(position);
        }
        // Until the log is read up to the import's end, the state may lack nodes that joined during the copy.
        let has_ended = stage != Some(Stage::Importing);
        if has_ended && summary.nodes.values().all(|node| opened_at.is_some_and(|opened_at| node.seen >= opened_at)) {
            return Ok(());
        }
        if let Ok(next) = timeout(node_timeout, cluster.reader.next()).await {
            let (position, entry) = next?;
            cluster.replica.apply(position, &entry)?;
        } else {
            // If all nodes were killed, they stay members. Repeating an entry is harmless, and shows where the log ends:
            // if nothing came before it, there were no heartbeats, and no node is running.
            cluster.append(&LogEntry::EndImport(partition)).await?;
            if cluster.replica.state.summary.position == position + 1 {
                return Ok(());
            }
        }
    }
}

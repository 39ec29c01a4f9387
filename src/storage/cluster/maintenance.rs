//! What the oldest node does for all: snapshots of the control log, deleting what nobody owns, and spreading leaders.
//!
//! Two nodes may do it at once without harm: what is unused stays unused, and only one of their snapshots counts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::disk::Site;
use super::error::Result;
use super::node::Node;
use super::snapshot::Manifest;
use super::{format, import};
use crate::base::release_memory;
use crate::broker::cluster::StateSnapshot;
use crate::broker::journal::PartitionId;

impl Node {
    pub(super) async fn maintain_cluster(self: Arc<Self>) {
        let mut snapshot_length = 0;
        for round in 0_u64.. {
            let (used, usable) = self.size();
            sleep(if used < usable && round > 0 { INTERVAL } else { INTERVAL / 10 }).await;
            self.close_unread_answers();
            self.medium.clear_cache();
            release_memory();
            if !self.is_oldest() {
                continue;
            }
            let outcome = async {
                snapshot_length = self.compact_if_due(snapshot_length).await?;
                if round % 4 == 0 {
                    self.delete_removed_partitions().await?;
                }
                self.jetstream().even_out_leaders().await
            };
            outcome.await.unwrap_or_else(|cause| self.jetstream().report_failure(&cause));
        }
    }

    /// A snapshot costs its length, so it waits until the log has half of that. Returns the length of the latest.
    async fn compact_if_due(&self, length: u64) -> Result<u64> {
        let jetstream = self.jetstream();
        let (earlier, found) = Manifest::find(jetstream).await?.unzip();
        let has_format_1 =
            found.map(|bytes| format::decode::<Manifest>(&bytes)).transpose()?.is_some_and(|it| it.has_format_1);
        if has_format_1 {
            import::delete_bundles(jetstream).await?;
        } else if jetstream.log.contents().await?.bytes < (length / 2).max(WORTHWHILE) {
            return Ok(length);
        }
        let Ok(_alone) = self.snapshots.try_lock() else { return Ok(length) };
        // A node that wakes up must not replace a snapshot with an older one.
        self.follower.until_position(jetstream.log.contents().await?.last_seq).await;
        let snapshot = StateSnapshot::begin(&self.cluster.state, &self.cluster.retained);
        let position = snapshot.position;
        let length = Manifest::default().save(snapshot, earlier.unwrap_or(0), jetstream).await?;
        let seen = self.cluster.state().summary.nodes.values().map(|node| node.seen).fold(position, u64::min);
        jetstream.log.purge(">", seen).await?;
        self.medium.space.note_freed();
        Ok(length)
    }

    async fn delete_removed_partitions(&self) -> Result {
        for shard in self.jetstream().shards().iter().filter(|_| self.medium.space.may_delete()) {
            let subjects = [shard.subjects_under("store").await?, shard.subjects_under("inbox").await?].concat();
            let ids =
                BTreeSet::from_iter(subjects.iter().filter_map(|subject| subject.split('.').next()?.parse().ok()));
            for id in
                ids.into_iter().map(PartitionId).filter(|&id| self.cluster.state().has_removed(id)).collect::<Vec<_>>()
            {
                Site::new(&self.medium, id).delete().await?;
            }
        }
        Ok(())
    }
}

const INTERVAL: Duration = Duration::from_secs(5);
/// The fewest bytes of the log for which a snapshot is made.
const WORTHWHILE: u64 = 64 * 1024;

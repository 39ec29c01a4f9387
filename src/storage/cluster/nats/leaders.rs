//! Spreading the shards' leaders over the servers. JetStream elects them at random, and a server that returns has none.

use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::json;
use tokio::time::sleep;
use tracing::info;

use super::jetstream::JetStream;
use super::stream::{NatsStream, Placement, Replica};
use crate::storage::cluster::error::Result;

impl JetStream {
    pub async fn even_out_leaders(&self) -> Result {
        for _ in self.shards() {
            if !self.move_leader().await? {
                break;
            }
            sleep(ELECTION).await;
        }
        Ok(())
    }

    /// Moves one shard from a server that leads two more than another. Returns whether there was one.
    async fn move_leader(&self) -> Result<bool> {
        let found = try_join_all(self.shards().iter().map(NatsStream::find)).await?;
        let placed =
            Vec::from_iter(self.shards().iter().zip(found).filter_map(|(shard, found)| Some((shard, found?.cluster?))));
        // One without a leader would be counted wrongly.
        if placed.iter().any(|(_, placement)| placement.leader.is_empty()) {
            return Ok(false);
        }
        let led_by = |server: &str| placed.iter().filter(|(_, placement)| placement.leader == server).count();
        let moves = placed.iter().flat_map(|(shard, Placement { leader, replicas })| {
            let current = replicas.iter().filter(|replica| replica.current);
            current.map(move |Replica { name, .. }| (led_by(leader).saturating_sub(led_by(name)), *shard, name))
        });
        if let Some((_, shard, server)) = moves.filter(|(gain, ..)| *gain > 1).max_by_key(|(gain, ..)| *gain) {
            shard.call("LEADER.STEPDOWN", &json!({ "placement": { "preferred": server } })).await?;
            info!(stream = shard.name, server, "moved the leader of a stream");
            return Ok(true);
        }
        Ok(false)
    }
}

/// About how long a leader takes to hand over.
const ELECTION: Duration = Duration::from_millis(100);

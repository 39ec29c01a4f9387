//! How much the servers can hold, against `storage.max_size`.
//!
//! A JetStream that is full takes no commit, not even one that would free space. So the store has to be full first.

use std::collections::HashMap;
use std::time::Duration;

use bytesize::ByteSize;
use futures_util::future::try_join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::{debug, warn};

use super::jetstream::JetStream;
use super::stream::{NO_STREAM, NatsStream, call, none_if_refused};
use super::stream_config::limit;
use crate::storage::cluster::error::{ClusterError, Result};

/// JetStream's answer to `$JS.API.INFO`, or one tier of it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NatsAccount {
    limits: Limits,
    reserved_storage: u64,
    /// Limits for each number of replicas, in place of the account's own.
    tiers: HashMap<String, NatsAccount>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Limits {
    max_storage: i64,
    storage_max_stream_bytes: i64,
}

impl NatsAccount {
    /// The `max_bytes` of the log or the data, for an account that requires one.
    pub fn max_bytes(&self, replicas: u64, max_size: u64) -> u64 {
        self.within_limits((max_size / 4).saturating_add(MARGIN), 8, replicas)
    }

    /// The same for each of `count` shards. Together they have room above `max_size` for what is on its way, and for
    /// partitions that differ in size.
    pub fn max_bytes_of_shard(&self, count: u32, replicas: u64, max_size: u64) -> u64 {
        self.within_limits(
            (max_size.saturating_mul(2) / u64::from(count)).saturating_add(MARGIN),
            count.into(),
            replicas,
        )
    }

    /// `size`, or else one of so many `parts` of what the account has left.
    fn within_limits(&self, size: u64, parts: u64, replicas: u64) -> u64 {
        let (tier, storage) = self.tier(replicas);
        let free = storage.map_or(u64::MAX, |storage| storage.saturating_sub(tier.reserved_storage));
        size.min(free / parts).min(limit(tier.limits.storage_max_stream_bytes).unwrap_or(u64::MAX)).max(1)
    }

    /// The tier that applies, and its storage for one copy. Only an account without tiers is charged for each replica.
    fn tier(&self, replicas: u64) -> (&Self, Option<u64>) {
        match self.tiers.get(&format!("R{replicas}")) {
            Some(tier) => (tier, limit(tier.limits.max_storage)),
            None => (self, limit(self.limits.max_storage).map(|storage| storage / replicas.max(1))),
        }
    }
}

impl JetStream {
    /// The bytes in all streams. One that is near a `max_bytes` of its own makes them count as near `usable`.
    pub async fn stored(&self, usable: u64) -> Result<u64> {
        let streams = || [&self.log, &self.data].into_iter().chain(self.shards());
        let sizes = try_join_all(streams().map(NatsStream::contents)).await?;
        let scaled = streams().zip(&sizes).filter_map(|(stream, size)| {
            Some(
                (u128::from(size.bytes) * u128::from(usable)
                    / u128::from(usable_part(stream.config.max_bytes()?).max(1))) as u64,
            )
        });
        Ok(scaled.fold(sizes.iter().map(|size| size.bytes).sum(), u64::max))
    }

    /// The bytes from which the shard with the lowest `max_bytes` makes the store full.
    pub fn room_of_smallest_shard(&self) -> Option<u64> {
        self.shards().iter().filter_map(|shard| shard.config.max_bytes()).min().map(usable_part)
    }

    /// The size from which the store is full: `max_size`, or less if the account or the servers have too little room above that.
    pub async fn usable_size(&self, max_size: u64) -> u64 {
        let of_account = self.account().await.tier(self.data.config.num_replicas).1;
        let needed = of_account.unwrap_or(u64::MAX).min((max_size / 3).saturating_mul(4));
        let of_servers = self
            .room_of_servers(needed)
            .await
            .inspect_err(|cause| debug!(%cause, "the room of the NATS servers is unknown"));
        let limits =
            [(of_account, "the account's max_file"), (of_servers.ok().flatten(), "max_file_store of the servers")];
        let Some((room, setting)) = limits.into_iter().filter_map(|(room, setting)| Some((room?, setting))).min()
        else {
            return max_size;
        };
        let usable = max_size.min(usable_part(room));
        if usable < max_size {
            let fix = format!("lower storage.max_size to {}, or raise {setting}", ByteSize(usable));
            warn!(
                max_size,
                room, usable, fix, "NATS has too little room for storage.max_size, so the store is full earlier"
            );
        }
        usable
    }

    /// About how much the roomiest server could hold of the cluster, if that is less than `needed`.
    async fn room_of_servers(&self, needed: u64) -> Result<Option<u64>> {
        // The servers have reserved a stream's `max_bytes` already.
        if self.data.config.max_bytes().is_some() {
            return Ok(None);
        }
        // Only in a cluster of servers does what is stored count against a new stream.
        let has_peers = self.data.connection.client()?.server_info().cluster.is_some();
        let stored = if has_peers { self.stored(0).await? } else { 0 };
        let (mut fits, mut too_much) = (0, needed.saturating_sub(stored));
        if too_much == 0 || self.can_reserve(too_much).await? {
            return Ok(None);
        }
        while too_much - fits > (too_much / 16).max(64 * 1024) {
            let middle = fits.midpoint(too_much);
            *(if self.can_reserve(middle).await? { &mut fits } else { &mut too_much }) = middle;
        }
        Ok(Some(fits + stored).filter(|&room| room > 0))
    }

    /// A server tells its own limit only to the system account. But it refuses a stream whose `max_bytes` it cannot
    /// reserve, so this creates an empty one for a moment.
    async fn can_reserve(&self, bytes: u64) -> Result<bool> {
        let name = format!("{}-room", self.name);
        let delete = || async {
            none_if_refused(NO_STREAM, call(&self.data.connection, "DELETE", &name, &Value::Null, 0).await)
        };
        let config = json!({ "name": name, "subjects": [self.subject("room")], "storage": "file", "max_bytes": bytes });
        let mut attempts = 1..;
        loop {
            // This clears what an interrupted attempt has left, and nothing is created that could not be deleted.
            delete().await?;
            match call(&self.data.connection, "CREATE", &name, &config, 0).await {
                Ok(_) => return delete().await.map(|_| true),
                Err(ClusterError::Full(_)) => return Ok(false),
                // Another node is doing the same.
                Err(ClusterError::Refused(..)) if attempts.next() < Some(5) => {
                    sleep(Duration::from_millis(fastrand::u64(..100))).await
                }
                Err(cause) => return Err(cause),
            }
        }
    }
}

/// The rest of `room` is for what is on its way, and for the writes that free space.
fn usable_part(room: u64) -> u64 {
    room / 4 * 3
}

/// The bytes that even the smallest store needs beyond its size.
const MARGIN: u64 = 64 * 1024 * 1024;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_account_without_tiers_is_charged_for_each_replica() {
        let sizes = |account| {
            let account: NatsAccount = serde_json::from_value(account).unwrap();
            [account.max_bytes(3, 1 << 30), account.max_bytes_of_shard(4, 3, 1 << 30)]
        };
        assert_eq!(sizes(json!({ "limits": { "max_storage": -1 } })), [(1 << 28) + MARGIN, (1 << 29) + MARGIN]);
        assert_eq!(sizes(json!({ "limits": { "max_storage": 3000 }, "reserved_storage": 500 })), [62, 125]);
        assert_eq!(sizes(json!({ "tiers": { "R3": { "limits": { "max_storage": 3000 } } } })), [375, 750]);
        assert_eq!(sizes(json!({ "limits": { "storage_max_stream_bytes": 700 } })), [700, 700]);
    }
}

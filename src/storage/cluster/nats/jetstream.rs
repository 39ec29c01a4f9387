//! A cluster's streams in JetStream: finding or creating them, and trying until they answer.
//!
//! There are no consumers. Leaders republish what the nodes wait for, and what is missed is read by its number.

use std::sync::OnceLock;
use std::time::Duration;

use async_nats::Request;
use bytes::Bytes;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::capacity::NatsAccount;
use super::connection::check_payload;
use super::setup::ClusterSetup;
use super::sizes::HEADERS;
use super::stream::{ApiReply, CALL_TIMEOUT, ID_IN_PROCESS, MAX_BYTES_REQUIRED, NatsStream, none_if_refused};
use super::stream_config::Role;
use crate::base::Throttle;
use crate::broker::journal::PartitionId;
use crate::storage::cluster::error::{ClusterError, Result, no_answer};

pub struct JetStream {
    /// The cluster's name.
    pub name: String,
    /// The log has a connection of its own, so that no flood of messages can make the node look dead.
    pub log: NatsStream,
    /// Snapshots of the log, the directory, and the nodes' histories.
    pub data: NatsStream,
    /// Present once the log has said how many there are.
    shards: OnceLock<Vec<NatsStream>>,
    pub failure_log: Throttle,
    last_failure: Mutex<Option<String>>,
}

impl JetStream {
    /// Creates the streams of a cluster that has never run, for a store of `max_size`, and refuses unsafe ones.
    pub async fn open(setup: &ClusterSetup, max_size: u64) -> Result<Self> {
        let (log, data) = (NatsStream::connect(setup, Role::Log).await?, NatsStream::connect(setup, Role::Data).await?);
        let (name, failure_log) = (setup.settings.name.clone(), Throttle::new("trouble with the engine", 1));
        let mut jetstream = Self { name, log, data, shards: OnceLock::new(), failure_log, last_failure: None.into() };
        let [log, data] = [jetstream.log.find().await?, jetstream.data.find().await?];
        let is_used = [&log, &data].into_iter().flatten().any(|found| found.state.last_seq > 0);
        let replicas = setup.settings.replicas;
        let max_bytes = || async { jetstream.account().await.max_bytes(replicas.into(), max_size) };
        let log = jetstream.establish(&jetstream.log, log, is_used, (replicas, max_bytes)).await?;
        let data = jetstream.establish(&jetstream.data, data, is_used, (replicas, max_bytes)).await?;
        (jetstream.log.config, jetstream.data.config) = (log.config, data.config);
        // An account's own limit has arrived by the time that a request is answered.
        check_payload(jetstream.log.connection.client()?.max_payload())?;
        Ok(jetstream)
    }

    /// Like [`Self::open`], for the shards. `is_used` says whether any partition has been stored.
    pub async fn open_shards(&self, count: u32, is_used: bool, (replicas, max_size): (u8, u64)) -> Result {
        let mut shards = Vec::from_iter((0..count).map(|index| self.data.beside(&self.name, Role::Shard(index))));
        // An account's room is shared out before the first has taken any.
        let max_bytes = &OnceCell::new();
        let open = |shard| async move {
            let size = || async { self.account().await.max_bytes_of_shard(count, replicas.into(), max_size) };
            let found = NatsStream::find(shard).await?;
            self.establish(shard, found, is_used, (replicas, || async { *max_bytes.get_or_init(size).await })).await
        };
        let found = try_join_all(shards.iter().map(open)).await?;
        shards.iter_mut().zip(found).for_each(|(shard, found)| shard.config = found.config);
        self.shards.get_or_init(|| shards);
        Ok(())
    }

    pub fn shards(&self) -> &[NatsStream] {
        self.shards.get().map_or(&[], Vec::as_slice)
    }

    /// The one with a partition's store and its inbox.
    pub fn shard(&self, partition: PartitionId) -> &NatsStream {
        &self.shards()[partition.0 as usize % self.shards().len()]
    }

    /// `is_used` says whether either stream has ever held a message.
    async fn establish<F: Future<Output = u64>>(
        &self,
        stream: &NatsStream,
        found: Option<ApiReply>,
        is_used: bool,
        (replicas, max_bytes): (u8, impl FnOnce() -> F),
    ) -> Result<ApiReply> {
        let name = || stream.name.clone();
        let found = match found {
            Some(found) => found,
            // Another node may have created both since this one looked.
            None if is_used => stream.find().await?.ok_or_else(|| ClusterError::Vanished(name()))?,
            None => self.create(stream, replicas, max_bytes()).await.map_err(|cause| match cause {
                ClusterError::Full(cause) => ClusterError::NoRoom(name(), cause),
                ClusterError::NoAnswer(_) | ClusterError::Refused(..) => ClusterError::Create(name(), cause.into()),
                cause => cause,
            })?,
        };
        let faults = found.config.faults(stream.role, &self.name);
        if !faults.is_empty() {
            return Err(ClusterError::UnsafeStream(name(), faults.join("; ")));
        } else if found.config.num_replicas < replicas.into() {
            let (stream, replicas) = (name(), found.config.num_replicas);
            warn!(stream, replicas, "a stream has fewer replicas than cluster.replicas; raise its num_replicas");
        }
        Ok(found)
    }

    /// The servers reserve a stream's `max_bytes` at once, and it would not follow `storage.max_size`. So a stream has
    /// none unless the account requires it.
    async fn create(
        &self,
        stream: &NatsStream,
        replicas: u8,
        max_bytes: impl Future<Output = u64>,
    ) -> Result<ApiReply> {
        let mut config = stream.role.config(&self.name, replicas);
        if let Some(created) = none_if_refused(MAX_BYTES_REQUIRED, stream.call("CREATE", &config).await)? {
            return Ok(created);
        }
        config["max_bytes"] = max_bytes.await.into();
        stream.call("CREATE", &config).await
    }

    /// The account's limits, or none if they cannot be learnt: the user may lack the permission to ask.
    pub async fn account(&self) -> NatsAccount {
        let answer = self.data.connection.request("$JS.API.INFO".into(), Request::new(), 0, CALL_TIMEOUT).await;
        answer.ok().and_then(|answer| serde_json::from_slice(&answer.payload).ok()).unwrap_or_default()
    }

    /// A subject of the cluster's own that no stream stores.
    pub fn subject(&self, rest: &str) -> String {
        format!("{}.{rest}", self.name)
    }

    /// The most bytes that a frame can have at present. All else is cut into pieces of [`PIECE`].
    pub fn max_payload(&self) -> Result<usize> {
        let of_server = self.data.connection.client()?.max_payload();
        check_payload(of_server)?;
        Ok(of_server - HEADERS)
    }

    /// Appends until the stream has the message, and returns its sequence number.
    ///
    /// The attempts share an id, so that one whose answer is lost leaves no second copy. A copy costs only space,
    /// whereas an id that the server remembers of a write that it has not stored would hold this one up for minutes.
    /// So a refusal changes the id.
    pub async fn store(&self, stream: &NatsStream, subject: &str, payload: Bytes) -> Result<u64> {
        let new_id = || format!("{:032x}", uuid::Uuid::new_v4().as_u128());
        let (mut id, mut in_process, mut pause) = (new_id(), 0, FIRST_PAUSE);
        loop {
            let cause = match stream.append(subject, Some(&id), payload.clone()).await {
                Err(cause) if cause.is_transient() => cause,
                outcome => return outcome,
            };
            match cause {
                ClusterError::Refused(ID_IN_PROCESS, _) if in_process < IN_PROCESS_RETRIES => in_process += 1,
                ClusterError::Refused(..) | ClusterError::Full(_) => (id, in_process) = (new_id(), 0),
                _ => {}
            }
            self.pause_after(&cause, &mut pause).await;
        }
    }

    /// Tries until JetStream gives an answer.
    pub async fn retry<T, F: Future<Output = Result<T>>>(&self, mut attempt: impl FnMut() -> F) -> Result<T> {
        let mut pause = FIRST_PAUSE;
        loop {
            match attempt().await {
                Err(cause) if cause.is_transient() => self.pause_after(&cause, &mut pause).await,
                outcome => return outcome,
            }
        }
    }

    /// A leader that hands over is away only for a moment, which is not worth a line in the log.
    async fn pause_after(&self, cause: &ClusterError, pause: &mut Duration) {
        if *pause == MAX_PAUSE || !matches!(cause, ClusterError::NoAnswer(_) | ClusterError::Refused(..)) {
            self.report_failure(cause);
        }
        sleep(std::mem::replace(pause, MAX_PAUSE.min(*pause * 2))).await;
    }

    /// Gives up on `work` after `max_wait`, with the last cause of a retry, or else with `silence`.
    pub async fn within<T>(
        &self,
        max_wait: Duration,
        silence: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.last_failure.lock().take();
        let cause = || self.last_failure.lock().take().map_or_else(|| no_answer(silence), ClusterError::TimedOut);
        timeout(max_wait, work).await.map_err(|_| cause())?
    }

    /// Returns `None` once JetStream is full, where [`Self::store`] would wait.
    pub async fn store_unless_full(&self, stream: &NatsStream, subject: &str, payload: Bytes) -> Result<Option<u64>> {
        let attempt = || async {
            match stream.append(subject, None, payload.clone()).await {
                Err(ClusterError::Full(_)) => Ok(None),
                outcome => outcome.map(Some),
            }
        };
        self.retry(attempt).await
    }

    pub fn report_failure(&self, cause: &ClusterError) {
        *self.last_failure.lock() = Some(cause.to_string());
        if self.failure_log.admits() {
            warn!(%cause, "waiting for the engine");
        }
    }
}

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(200);
const IN_PROCESS_RETRIES: u32 = 15;

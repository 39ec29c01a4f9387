//! How the sinks are doing.

use std::sync::Arc;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::admin::error::ApiError;
use crate::admin::state::{AdminState, blocking};
use crate::config::Overflow;
use crate::observe::Discard;
use crate::sink::{Sink, State};
use crate::storage::local::Streams;

/// Its counts are since the start.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SinkStatus {
    pub name: String,
    pub stream: String,
    /// Its URL, without the parts that may be secret.
    pub destination: String,
    /// `starting`, `running`, `retrying` while the destination is away, or `stopped` until an operator mends a fault.
    pub state: String,
    /// The offset that it goes on from.
    pub offset: u64,
    /// The messages of the stream that it has yet to get to, whether it selects them or not.
    pub lag_messages: u64,
    /// The age of the oldest of them.
    pub lag_seconds: u64,
    /// What they take of the stream's `max_size`.
    pub lag_bytes: u64,
    pub max_size_bytes: u64,
    pub written: u64,
    /// The messages that it has given up. They are dead letters, if those are on.
    pub rejected: u64,
    /// The messages that left the stream before it got to them.
    pub missed: u64,
    /// The attempts that have failed for another cause than a message.
    pub errors: u64,
    pub last_error: Option<String>,
    pub last_error_at: Option<String>,
    /// Only in a cluster: the node that runs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

impl SinkStatus {
    /// The words of a destination may quote a message, and are given only if the caller `may_read`.
    pub async fn all(admin: &Arc<AdminState>, may_read: bool) -> Result<Vec<Self>, ApiError> {
        let mut all = Vec::new();
        for admin in admin.of_each_partition() {
            for (sink, files) in admin.handles.sinks.all().iter().zip(admin.handles.streams.iter().cycle()) {
                all.push(Self::of(sink, files, may_read, &admin).await?);
            }
        }
        Ok(all)
    }

    async fn of(sink: &Sink, files: &Streams, may_read: bool, admin: &AdminState) -> Result<Self, ApiError> {
        let (Sink { setup, cursor, progress }, clock) = (sink, admin.wall_clock());
        let (progress, stream) = (progress.lock().clone(), cursor.stored().0.stream);
        let (offsets, mut reader) = (files.catalog.offsets(stream), files.reader());
        let first = progress.position.max(offsets.start);
        let oldest = match first < offsets.end {
            true => blocking(move || reader.time_at(stream, first)).await?.ok().flatten(),
            false => None,
        };
        let limits = admin.broker().router.streams.get(stream).and_then(|stream| stream.definition().limits);
        let (at, last_error) = progress.last_failure.unzip();
        Ok(Self {
            name: cursor.name.to_string(),
            stream: setup.settings.stream.clone(),
            destination: setup.url.to_string(),
            state: progress.state.name().into(),
            offset: progress.position,
            lag_messages: offsets.end.saturating_sub(first),
            lag_seconds: oldest.map_or(0, |(received, _)| clock.age(received)),
            lag_bytes: files.catalog.size_from(stream, first),
            max_size_bytes: limits.map_or(0, |limits| limits.max_size),
            written: progress.written,
            rejected: cursor.discarded(Discard::Rejected),
            missed: cursor.discarded(Discard::Overtaken) + cursor.discarded(Discard::Missing),
            errors: progress.errors,
            last_error: last_error.map(|failure| if may_read { failure.to_string() } else { failure.without_quote() }),
            last_error_at: at.map(|at| clock.time(at)),
            node: admin.handles.cluster.as_ref().map(|node| node.settings.node.clone()),
        })
    }

    /// What an operator has to see to, if anything.
    pub fn warning(&self, overflow: Overflow, is_store_full: bool) -> Option<String> {
        let Self { name, stream, lag_bytes, max_size_bytes, .. } = self;
        if lag_bytes.saturating_mul(2) >= *max_size_bytes && *lag_bytes > 0 {
            let outcome = if overflow == Overflow::Refuse { "publishers are refused" } else { "the oldest are lost" };
            let [lag, limit] = [*lag_bytes, *max_size_bytes].map(ByteSize);
            Some(format!(
                "the sink {name} has yet to write {lag} of the {limit} that {stream} holds; when that is full, {outcome}"
            ))
        } else if is_store_full && self.state != State::Running.name() && *lag_bytes > 0 {
            let (lag, state) = (ByteSize(*lag_bytes), &self.state);
            Some(format!("the store is full, and {lag} of it wait for the sink {name}, which is {state}"))
        } else {
            (self.state == State::Stopped.name())
                .then(|| format!("the sink {name} has stopped; `darter sinks` has the cause"))
        }
    }
}

//! Packets as they pass.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_stream::{Stream, StreamExt};
use utoipa::{IntoParams, ToSchema};

use crate::admin::error::{ApiError, Failure};
use crate::admin::state::Admin;
use crate::base::Budget;
use crate::mqtt::TopicFilter;
use crate::observe::{Direction, PacketDetails, TraceFilter, TracedPacket};

/// One line of a trace.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TraceLine {
    pub at: String,
    pub client_id: String,
    pub direction: Direction,
    pub version: String,
    #[serde(flatten)]
    pub details: PacketDetails,
    /// Packets that have been left out since the line before, because the reader was behind.
    pub missed: u64,
    /// Only in a cluster: the node where it happened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    /// Only this client's packets.
    client: Option<String>,
    /// Only messages that match this filter, and their acknowledgements.
    topic: Option<String>,
}

/// Live packets, one JSON object to a line, until the connection is closed.
#[utoipa::path(get, path = "/trace", security(("token" = ["operator"])), params(Selection), responses((status = OK, body = TraceLine, content_type = "application/x-ndjson"), (status = 429, body = Failure)))]
pub async fn trace(State(admin): Admin, Query(wanted): Query<Selection>) -> Result<impl IntoResponse, ApiError> {
    let topic = wanted.topic.as_deref().map(|filter| TopicFilter::new(filter.as_bytes())).transpose()?;
    let filter = TraceFilter { topic: topic.map(|filter| filter.pattern().into()), client: wanted.client };
    let (trace, packets) =
        admin.broker().env.observers.taps.open_trace(filter, admin.now()).ok_or(ApiError::TooManyTraces)?;
    let counter = trace.clone();
    let packets = buffer_by_size(packets, move || _ = counter.missed.fetch_add(1, Relaxed));
    let lines = packets.map(move |TracedPacket { at, client, version, direction, details }| {
        let (at, client_id, version) = (admin.wall_clock().time(at), client.to_string(), version.name().into());
        let line =
            TraceLine { at, client_id, direction, version, details, missed: trace.missed.swap(0, Relaxed), node: None };
        Ok::<_, Infallible>(serde_json::to_string(&line).expect("its keys are text") + "\n")
    });
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)))
}

/// Limits by size what waits for a trace's reader. A count is not enough: each packet keeps its client's id in memory.
fn buffer_by_size(
    mut packets: mpsc::Receiver<TracedPacket>,
    count_missed: impl Fn() + Send + 'static,
) -> impl Stream<Item = TracedPacket> {
    let (budget, (sender, buffered)) = (Budget::new(MAX_BEHIND), mpsc::unbounded_channel());
    tokio::spawn(async move {
        while let Some(packet) = tokio::select! { packet = packets.recv() => packet, () = sender.closed() => None } {
            let texts = [&packet.details.topic, &packet.details.payload].into_iter().flatten().map(String::len);
            let charge = budget.charge(size_of::<TracedPacket>() + packet.client.len() + texts.sum::<usize>());
            if budget.is_spent() || sender.send((packet, charge)).is_err() {
                count_missed();
            }
        }
    });
    UnboundedReceiverStream::new(buffered).map(|(packet, _charge)| packet)
}

/// The bytes that may wait for the reader of one trace. Further packets are left out, and counted.
const MAX_BEHIND: u64 = 2 << 20;

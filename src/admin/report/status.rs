//! The broker as a whole.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{BridgeStatus, DeadLetterCounts, ProcessingCounts, SinkStatus, StreamStatus, Waiting, WaitingFor};
use crate::admin::error::ApiError;
use crate::admin::history::Rates;
use crate::admin::state::AdminState;
use crate::broker::journal::{Health, PartitionId};
use crate::observe::Discard;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub version: String,
    pub uptime_seconds: u64,
    /// Such as `mqtts://0.0.0.0:8883`.
    pub listeners: Vec<String>,
    pub dashboard: Option<String>,
    /// Whether the node that was asked is being drained.
    #[serde(default)]
    pub draining: bool,
    pub connections: u64,
    pub sessions: u64,
    pub subscriptions: u64,
    pub retained: Amount,
    pub waiting: Waiting,
    /// The ten sessions or groups for which the most messages wait.
    pub most_waiting: Vec<WaitingFor>,
    /// Those that wait and have not been sent. `oldest_queued_seconds` and `longest_queues` concern only these.
    pub queued: Amount,
    pub in_flight: u64,
    pub oldest_queued_seconds: u64,
    /// At most ten.
    pub longest_queues: Vec<QueueSummary>,
    /// Over the last five seconds.
    pub rates: Rates,
    pub totals: Totals,
    /// Messages since the start, by reason.
    pub discarded: BTreeMap<String, u64>,
    /// Requests since the start, by kind.
    pub refused: BTreeMap<String, u64>,
    pub memory: Memory,
    pub store: Store,
    pub bridges: Vec<BridgeStatus>,
    #[serde(default)]
    pub streams: Vec<StreamStatus>,
    /// Null unless they are on.
    pub dead_letters: Option<DeadLetterCounts>,
    #[serde(default)]
    pub sinks: Vec<SinkStatus>,
    /// Null unless there are schemas or rules.
    pub processing: Option<ProcessingCounts>,
    /// The messages that wait until they are due. Null unless they are on, or some are left.
    pub delayed: Option<Amount>,
    /// Those that deduplication remembers.
    pub request_ids: u64,
    /// Null on a single node. In a cluster, the counts above are those of all nodes that answer.
    pub cluster: Option<ClusterStatus>,
    /// Null unless a listener uses the directory.
    pub directory: Option<DirectoryCounts>,
    /// A short digest of each kind of file, and of the settings, that the nodes of a cluster should agree on.
    /// A single node has none.
    #[serde(default)]
    pub digests: BTreeMap<String, String>,
    /// What needs an operator's attention, such as nodes that differ in their files.
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct DirectoryCounts {
    pub users: usize,
    pub roles: usize,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ClusterStatus {
    pub name: String,
    /// The one that was asked.
    pub node: String,
    pub nodes: Vec<NodeStatus>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeStatus {
    pub name: String,
    /// If not, the other fields are null.
    pub answers: bool,
    pub version: Option<String>,
    pub uptime_seconds: Option<u64>,
    pub connections: Option<u64>,
    pub sessions: Option<u64>,
    /// The messages that wait in its sessions and its groups.
    #[serde(default)]
    pub waiting_messages: Option<u64>,
    #[serde(default)]
    pub resident_bytes: Option<u64>,
    #[serde(default)]
    pub draining: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Amount {
    pub messages: u64,
    pub bytes: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct QueueSummary {
    /// A client id, or the filter of a Shared Subscription.
    pub name: String,
    pub messages: u64,
    pub bytes: u64,
    pub oldest_seconds: u64,
}

/// Since the start.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Totals {
    pub messages_received: u64,
    pub messages_sent: u64,
    pub bytes_received: u64,
    pub bytes_sent: u64,
    pub connects: u64,
    pub takeovers: u64,
    /// Request ids forgotten before their time, to stay within `limits.max_request_ids`.
    pub displaced_request_ids: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Memory {
    /// What counts against `limits.memory`.
    pub used_bytes: u64,
    pub limit_bytes: u64,
    pub resident_bytes: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Store {
    pub durability: String,
    /// `ready`, `full` (new messages are refused) or `stalled` (nothing can be written); in a cluster, `cut off`.
    pub health: String,
    pub size_bytes: u64,
    pub limit_bytes: u64,
}

impl Status {
    /// For the metrics and `$SYS`, which count the subscriptions of a whole cluster.
    pub async fn for_monitoring(admin: &Arc<AdminState>) -> Result<Self, ApiError> {
        let mut status = Self::of(admin).await?;
        status.subscriptions += admin.handles.cluster.as_ref().map_or(0, |node| node.cluster.subscriptions_elsewhere());
        Ok(status)
    }

    pub async fn of(admin: &Arc<AdminState>) -> Result<Self, ApiError> {
        let bridges = BridgeStatus::all(admin).await?;
        let (stats, clock, broker) = (admin.stats().await?, admin.wall_clock(), admin.broker());
        broker.report_discards(clock.now);
        let (env, meters) = (&broker.env, &broker.env.observers.meters);
        let (retained, retained_bytes) = broker.router.retained.read().size();
        let traffic = meters.traffic();
        let (request_ids, displaced_request_ids) = broker.router.requests.lock().counts();
        let refusals = ["publish", "retain", "will", "subscribe"].into_iter().zip(&meters.refusals);
        let refusals = refusals.chain([("connect", &meters.refused_connections)]);
        let queues = stats.longest.iter().map(|(name, backlog)| QueueSummary {
            name: name.to_string(),
            messages: backlog.queued.count,
            bytes: backlog.queued.bytes,
            oldest_seconds: backlog.since.map_or(0, |since| clock.age(since)),
        });
        let waiting_for = |name: &str, backlog| WaitingFor { name: name.into(), waiting: Waiting::of(backlog, clock) };
        let durability =
            if admin.handles.cluster.is_some() { "cluster" } else { env.settings.storage.durability.name() };
        let in_force = admin.handles.in_force.load();
        let directory = in_force.config.uses_directory().then(|| {
            let contents = admin.directory().read();
            DirectoryCounts { users: contents.users.count(), roles: contents.roles.len() }
        });
        let unwritten = admin.handles.audit.as_ref().map(|audit| audit.unwritten()).filter(|&count| count > 0);
        let warning =
            unwritten.map(|count| format!("the disk does not take the audit trail; entries that wait: {count}"));
        let sinks = SinkStatus::all(admin, false).await?;
        let is_full = env.health() == Health::Full;
        let of_sinks = sinks.iter().filter_map(|sink| sink.warning(env.settings.storage.overflow, is_full));
        let keeper = admin.of_partition(PartitionId::DELAYED).unwrap_or_else(|| admin.clone());
        let (delayed, delayed_bytes) = keeper.broker().router.delayed.lock().amount();
        let stored = env.store.as_ref().map_or(0, |store| store.journal.stored_bytes());
        let delayed = Amount { messages: delayed as u64, bytes: delayed_bytes };
        Ok(Self {
            directory,
            digests: if admin.handles.cluster.is_some() { in_force.digests.clone() } else { BTreeMap::new() },
            warnings: warning.into_iter().chain(of_sinks).collect(),
            sinks,
            processing: ProcessingCounts::of(admin),
            delayed: Some(delayed).filter(|delayed| delayed.messages > 0 || env.settings.delayed().is_some()),
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: clock.age(admin.started),
            listeners: admin.handles.network.urls.lock().clone(),
            dashboard: admin.dashboard.clone(),
            draining: admin.drain.lock().is_some(),
            connections: meters.connections(),
            sessions: stats.sessions,
            subscriptions: stats.subscriptions,
            retained: Amount { messages: retained as u64, bytes: retained_bytes },
            waiting: Waiting::of(&stats.total, clock),
            most_waiting: stats.most_waiting.iter().map(|(name, backlog)| waiting_for(name, backlog)).collect(),
            queued: Amount { messages: stats.total.queued.count, bytes: stats.total.queued.bytes },
            in_flight: stats.total.in_flight as u64,
            oldest_queued_seconds: stats.total.since.map_or(0, |since| clock.age(since)),
            longest_queues: queues.collect(),
            rates: admin.history.lock().rates(Duration::from_secs(5)),
            totals: Totals {
                messages_received: traffic.messages_received,
                messages_sent: traffic.messages_sent,
                bytes_received: traffic.bytes_received,
                bytes_sent: traffic.bytes_sent,
                connects: meters.connects.get(),
                takeovers: meters.takeovers.get(),
                displaced_request_ids,
            },
            bridges,
            streams: StreamStatus::all(admin, 1),
            dead_letters: DeadLetterCounts::of(admin),
            request_ids,
            cluster: None,
            discarded: Discard::all().map(|reason| (reason.name().into(), env.observers.discards.total(reason))).into(),
            refused: refusals.map(|(request, count)| (request.into(), count.get())).collect(),
            memory: Memory {
                used_bytes: env.budget.used(),
                limit_bytes: env.budget.limit(),
                resident_bytes: resident_bytes().unwrap_or(0),
            },
            store: Store {
                durability: durability.into(),
                health: admin.health().into(),
                size_bytes: admin.handles.cluster.as_ref().map_or(stored, |node| node.size().0),
                limit_bytes: env.settings.storage.max_size,
            },
        })
    }
}

fn resident_bytes() -> Option<u64> {
    let pages: u64 = fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

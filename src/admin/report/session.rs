//! One session, online or not.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Waiting;
use crate::admin::error::ApiError;
use crate::admin::state::AdminState;
use crate::broker::manager::SessionInfo;
use crate::broker::session::Session;
use crate::observe::Discard;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SessionSummary {
    pub client_id: String,
    pub online: bool,
    pub user: Option<String>,
    /// Of the last connection; `unknown` if that was before the broker started.
    pub address: String,
    pub listener: String,
    /// When the client connected, or went offline.
    pub since: String,
    pub since_seconds: u64,
    /// Null while offline, as is `keep_alive_seconds`.
    pub version: Option<String>,
    pub keep_alive_seconds: Option<u16>,
    /// How long the session outlasts its connection. Null for ever.
    pub expiry_seconds: Option<u32>,
    pub subscription_count: usize,
    pub waiting: Waiting,
    /// Those that wait and have not been sent.
    pub queued_messages: u64,
    pub queued_bytes: u64,
    /// Null if nothing is queued.
    pub oldest_queued_seconds: Option<u64>,
    pub in_flight: usize,
    /// The node of a cluster that holds it.
    pub node: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SessionDetail {
    #[serde(flatten)]
    pub summary: SessionSummary,
    /// At most 1,000, and fewer if they are very long.
    pub subscriptions: Vec<Subscription>,
    pub will: Option<Will>,
    /// Messages since the broker started, by reason.
    pub discarded: BTreeMap<String, u64>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Subscription {
    pub filter: String,
    pub qos: u8,
    pub no_local: bool,
    pub retain_as_published: bool,
    /// The rule by which it can match nothing that the client may read, if there is one.
    pub denial: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Will {
    pub topic: String,
    pub delay_seconds: u32,
}

impl SessionSummary {
    pub fn of(info: &SessionInfo, admin: &AdminState) -> Self {
        let clock = admin.wall_clock();
        let session = info.session.lock();
        let (principal, connection, backlog) =
            (session.principal().clone(), session.connection_info(), session.backlog());
        drop(session);
        let since = connection.map(|connection| connection.since).or(info.offline_since).unwrap_or(clock.now);
        Self {
            client_id: info.session.client_id.to_string(),
            online: connection.is_some(),
            user: principal.identity.user().map(Into::into),
            address: principal.peer.address.to_string(),
            listener: principal.listener_policy.name.to_string(),
            since: clock.time(since),
            since_seconds: clock.age(since),
            version: connection.map(|connection| connection.version.name().into()),
            keep_alive_seconds: connection.map(|connection| connection.keep_alive),
            expiry_seconds: Some(info.expiry).filter(|&expiry| expiry != u32::MAX),
            subscription_count: info.subscriptions,
            waiting: Waiting::of(&backlog, clock),
            queued_messages: backlog.queued.count,
            queued_bytes: backlog.queued.bytes,
            oldest_queued_seconds: backlog.since.map(|since| clock.age(since)),
            in_flight: backlog.in_flight,
            node: admin.handles.cluster.as_ref().map(|node| node.settings.node.clone()),
        }
    }
}

impl SessionDetail {
    pub async fn find(admin: &AdminState, id: &str) -> Result<Option<(Self, Arc<Session>)>, ApiError> {
        let id = id.to_owned();
        let found = admin
            .inspect(move |manager| Some((manager.session_info(&id)?, manager.subscriptions(&id, MAX_SUBSCRIPTIONS))));
        let Some((info, mut subscriptions)) = found.await? else { return Ok(None) };
        let principal = info.session.principal();
        subscriptions.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let subscriptions = subscriptions.into_iter().map(|(filter, options)| Subscription {
            denial: principal
                .rights
                .check_subscription(&filter, info.session.lock().replays(&filter))
                .err()
                .map(|denial| denial.to_string()),
            filter: filter.into(),
            qos: options.qos as u8,
            no_local: options.no_local,
            retain_as_published: options.retain_as_published,
        });
        let discarded = Discard::all().map(|reason| (reason.name().into(), info.session.lock().discarded(reason)));
        let detail = Self {
            summary: SessionSummary::of(&info, admin),
            subscriptions: admin.capacity.list_space().fill(subscriptions),
            will: info.will.map(|(topic, delay_seconds)| Will { topic, delay_seconds }),
            discarded: discarded.into_iter().filter(|(_, count)| *count > 0).collect(),
        };
        Ok(Some((detail, info.session)))
    }
}

const MAX_SUBSCRIPTIONS: usize = 1000;

//! Moving clients off this broker, before it is stopped.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Query, State};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};
use tracing::info;
use utoipa::{IntoParams, ToSchema};

use crate::admin::error::{Answer, ApiError};
use crate::admin::state::{Admin, AdminState};
use crate::broker::manager::Command;
use crate::broker::session::{Eviction, PeerKind, Session};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// Clients a second; 500 unless given.
    #[param(value_type = Option<u32>, minimum = 1)]
    rate: Option<NonZeroU32>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Drain {
    pub draining: bool,
    /// The clients that are connected to this node.
    pub clients: u64,
    /// In a cluster, the sessions that it has yet to hand to the other nodes.
    #[serde(default)]
    pub sessions: u64,
}

/// Whether this node is being drained.
#[utoipa::path(get, path = "/drain", security(("token" = ["viewer"])), responses((status = OK, body = Drain)))]
pub async fn show_drain(State(admin): Admin) -> Answer<Drain> {
    let draining = admin.drain.lock().is_some();
    Ok(Json(Drain {
        draining,
        clients: clients(&admin).await?.len() as u64,
        sessions: if draining { sessions_left(&admin).await? } else { 0 },
    }))
}

/// Fails `/readyz`, turns new clients away, and begins to disconnect the others, with 0x9C and without their Wills.
#[utoipa::path(post, path = "/drain", security(("token" = ["admin"])), params(Options), responses((status = OK, body = Drain)))]
pub async fn start_drain(State(admin): Admin, Query(options): Query<Options>) -> Answer<Drain> {
    let rate = options.rate();
    info!(rate, "draining");
    set_draining(&admin, true);
    let own = admin.clone();
    let disconnect_all = async move { disconnect(own.clone(), clients(&own).await.unwrap_or_default(), rate).await };
    let task = tokio::spawn(disconnect_all).abort_handle();
    admin.drain.lock().replace(task).inspect(|earlier| earlier.abort());
    if let Some(node) = &admin.handles.cluster {
        node.until_draining().await;
    }
    show_drain(State(admin)).await
}

/// Admits clients again.
#[utoipa::path(delete, path = "/drain", security(("token" = ["admin"])), responses((status = OK, body = Drain)))]
pub async fn cancel_drain(State(admin): Admin) -> Answer<Drain> {
    admin.drain.lock().take().inspect(|task| task.abort()).inspect(|_| info!("no longer draining"));
    set_draining(&admin, false);
    show_drain(State(admin)).await
}

/// The manager takes this before any later question.
fn set_draining(admin: &AdminState, is_draining: bool) {
    drop(admin.broker().commands.send(Command::Run(Box::new(move |manager, _| manager.is_draining = is_draining))));
    admin.handles.cluster.iter().for_each(|node| node.set_draining(is_draining));
}

/// With no other node to take them, they stay.
async fn sessions_left(admin: &AdminState) -> Result<u64, ApiError> {
    let Some(node) = &admin.handles.cluster else { return Ok(0) };
    let own = admin.sessions().await?.iter().filter(|session| session.kind == PeerKind::Client).count();
    let state = node.cluster.state();
    let under_way = state.summary.transfers.keys().filter(|transfer| transfer.from == node.home).count();
    let has_taker = state.summary.nodes.iter().any(|(id, other)| *id != node.id && !other.is_draining);
    Ok(if has_taker { (own + under_way) as u64 } else { 0 })
}

pub(super) async fn disconnect(admin: Arc<AdminState>, clients: Vec<Arc<Session>>, rate: u32) {
    let start = Instant::now();
    for (session, number) in clients.into_iter().zip(0..) {
        sleep_until(start + Duration::from_secs(number) / rate).await;
        session.lock().evict(Eviction::Draining, &mut admin.broker().turn(admin.now()));
    }
}

pub(super) async fn clients(admin: &AdminState) -> Result<Vec<Arc<Session>>, ApiError> {
    let mut sessions = admin.sessions().await?;
    sessions.retain(|session| session.kind == PeerKind::Client && session.lock().is_online());
    Ok(sessions)
}

impl Options {
    pub(super) fn rate(&self) -> u32 {
        self.rate.map_or(DEFAULT_RATE, NonZeroU32::get)
    }
}

const DEFAULT_RATE: u32 = 500;

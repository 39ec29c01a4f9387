//! The routes about the broker as a whole.

use std::time::Duration;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::encoding::prometheus_text;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::admin::error::{Answer, ApiError, Failure};
use crate::admin::history::Rates;
use crate::admin::metrics::Scrape;
use crate::admin::report::{BridgeStatus, RuleStatus, Status};
use crate::admin::state::Admin;
use crate::broker::journal::Health;

/// One second.
#[derive(Serialize, ToSchema)]
pub struct Second {
    at: String,
    connections: u64,
    #[serde(flatten)]
    rates: Rates,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct HistoryQuery {
    /// How far back to go; 300 unless given, and 900 at most.
    seconds: Option<usize>,
}

/// A summary of the broker.
#[utoipa::path(get, path = "/status", security(("token" = ["viewer"])), responses((status = OK, body = Status)))]
pub async fn status(State(admin): Admin) -> Answer<Status> {
    Status::of(&admin).await.map(Json)
}

/// Each bridge that is configured.
#[utoipa::path(get, path = "/bridges", security(("token" = ["viewer"])), responses((status = OK, body = [BridgeStatus])))]
pub async fn bridges(State(admin): Admin) -> Answer<Vec<BridgeStatus>> {
    BridgeStatus::all(&admin).await.map(Json)
}

/// Rates and connections for each recent second, the oldest first.
#[utoipa::path(get, path = "/history", security(("token" = ["viewer"])), params(HistoryQuery), responses((status = OK, body = [Second])))]
pub async fn history(State(admin): Admin, Query(query): Query<HistoryQuery>) -> Json<Vec<Second>> {
    let (history, clock) = (admin.history.lock(), admin.wall_clock());
    let seconds = history.seconds();
    let earlier = seconds.len().saturating_sub(query.seconds.unwrap_or(300));
    let second = |(at, rates, connections)| Second { at: clock.time(at), connections, rates };
    Json(seconds.skip(earlier).map(second).collect())
}

/// Whether the broker is alive: every worker answers.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = OK, body = str), (status = 503, body = Failure)))]
pub async fn healthz(State(admin): Admin) -> Result<&'static str, ApiError> {
    let answered = tokio::time::timeout(Duration::from_secs(5), admin.is_responsive()).await;
    if answered == Ok(true) { Ok("ok\n") } else { Err(ApiError::Unresponsive) }
}

/// Whether clients should be sent here: the broker is alive, its store can write, and it is not being drained.
///
/// A full store is ready, since only its subscribers can empty it.
#[utoipa::path(get, path = "/readyz", security(()), responses((status = OK, body = str), (status = 503, body = Failure)))]
pub async fn readyz(admin: Admin) -> Result<&'static str, ApiError> {
    let env = &admin.broker().env;
    if admin.drain.lock().is_some() {
        return Err(ApiError::Draining);
    }
    if env.is_cut_off() || env.health() == Health::Stalled { Err(admin.commit_error()) } else { healthz(admin).await }
}

/// Metrics in Prometheus's text format.
#[utoipa::path(get, path = "/metrics", security(("token" = ["viewer"])), responses((status = OK, body = str)))]
pub async fn metrics(State(admin): Admin) -> Result<impl IntoResponse, ApiError> {
    let mut status = Status::for_monitoring(&admin).await?;
    // A bridge that another node runs would pass for one that is down.
    status.bridges.retain(|bridge| bridge.state != "standby");
    let cluster_nodes = admin.handles.cluster.as_ref().map(|node| node.members().len());
    let scrape = Scrape {
        rules: RuleStatus::all(&admin),
        status,
        meters: admin.broker().env.observers.meters.clone(),
        cluster_nodes,
    };
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], scrape.into_text()))
}

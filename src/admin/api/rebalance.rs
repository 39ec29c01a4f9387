//! Evening out the connections of a cluster's nodes.

use std::num::NonZeroU32;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::Method;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::drain::{self, Drain, Options};
use crate::admin::error::{Answer, ApiError, Failure};
use crate::admin::nodes::{Question, json_of};
use crate::admin::state::Admin;
use crate::broker::session::Lifetime;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Rebalanced {
    pub node: String,
    pub clients: u64,
    /// How many of those it is disconnecting.
    pub moving: u64,
}

#[derive(Deserialize)]
pub(super) struct Shedding {
    count: usize,
    rate: NonZeroU32,
}

/// The route on which a node is told to disconnect some of its clients.
pub(super) const SHED_ROUTE: &str = "/shed";

/// Has each node of a cluster that has more clients than the average disconnect those, with 0x9C and without their Wills.
///
/// Clients with persistent sessions go first. The load balancer decides where they return.
#[utoipa::path(post, path = "/rebalance", security(("token" = ["admin"])), params(Options),
    responses((status = OK, body = [Rebalanced]), (status = 409, body = Failure)))]
pub async fn rebalance(State(admin): Admin, Query(options): Query<Options>) -> Answer<Vec<Rebalanced>> {
    let (homes, mut nodes) = (admin.handles.cluster.as_ref().ok_or(ApiError::NoCluster)?.homes(), Vec::new());
    for home in homes {
        let Some((node, answer)) = admin.ask(home, &Question::new(&Method::GET, "/api/v1/drain", None)).await else {
            continue;
        };
        let Drain { draining, clients, .. } = json_of(answer).await.ok_or_else(|| ApiError::Silent(node.clone()))?;
        nodes.extend((!draining).then_some((home, Rebalanced { node, clients, moving: 0 })));
    }
    let average = nodes.iter().map(|(_, node)| node.clients).sum::<u64>().div_ceil(nodes.len().max(1) as u64);
    for (home, Rebalanced { node, clients, moving }) in
        nodes.iter_mut().filter(|(_, it)| it.clients > average + average / 20)
    {
        *moving = *clients - average;
        let uri = format!("{SHED_ROUTE}?count={moving}&rate={}", options.rate());
        let answer = admin.ask(*home, &Question::new(&Method::POST, uri, None)).await;
        answer.and_then(|(_, answer)| answer).ok_or_else(|| ApiError::Silent(node.clone()))?;
    }
    nodes.sort_by(|(_, a), (_, b)| a.node.cmp(&b.node));
    Ok(Json(nodes.into_iter().map(|(_, node)| node).collect()))
}

pub(super) async fn shed(
    State(admin): Admin,
    Query(Shedding { count, rate }): Query<Shedding>,
) -> Result<(), ApiError> {
    let mut clients = drain::clients(&admin).await?;
    // A session that ends with its connection would miss messages.
    clients.sort_by_key(|session| session.lifetime == Lifetime::Connection);
    clients.truncate(count);
    tracing::info!(count, rate, "rebalancing");
    tokio::spawn(drain::disconnect(admin, clients, rate.get()));
    Ok(())
}

//! What the sender of a request may use.

use axum::extract::State;
use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;

use crate::admin::caller::Caller;
use crate::admin::state::Admin;
use crate::auth::directory::OperatorRole;

#[derive(Serialize, ToSchema)]
pub struct CallerInfo {
    /// As the audit trail names it.
    who: String,
    role: OperatorRole,
    /// Those that are on, of `directory`, `certificates`, `authority`, `history`, `streams`, `dead_letters`,
    /// `rules`, `sinks` and `delayed`.
    features: Vec<&'static str>,
    /// The node that was asked. Null on a single node.
    node: Option<String>,
    /// Of that node, as `store.health` in the status.
    health: &'static str,
    draining: bool,
}

/// The token's name and role, and what this node offers. It is quick, and asks no other node.
#[utoipa::path(get, path = "/caller", security(("token" = ["viewer"])), responses((status = OK, body = CallerInfo)))]
pub async fn caller(State(admin): Admin, Extension(Caller { who, role, .. }): Extension<Caller>) -> Json<CallerInfo> {
    let (config, router) = (&admin.handles.in_force.load().config, &admin.broker().router);
    let has_authority = config.admin.as_ref().is_some_and(|admin| admin.ca_dir.is_some());
    let features = [
        ("directory", config.uses_directory()),
        ("certificates", config.all_tls().next().is_some() || has_authority),
        ("authority", has_authority),
        ("history", admin.handles.history.is_some()),
        ("streams", router.streams.all().values().any(|stream| *stream.name != *DEAD_LETTERS)),
        ("dead_letters", router.streams.named(DEAD_LETTERS).is_some()),
        ("rules", !router.processors.load().0.is_empty()),
        ("sinks", !config.sinks.is_empty()),
        ("delayed", config.delayed.is_some() || router.delayed.lock().amount().0 > 0),
    ];
    Json(CallerInfo {
        who,
        role,
        features: features.into_iter().filter_map(|(name, is_on)| is_on.then_some(name)).collect(),
        node: admin.handles.cluster.as_ref().map(|node| node.settings.node.clone()),
        health: admin.health(),
        draining: admin.drain.lock().is_some(),
    })
}

const DEAD_LETTERS: &str = crate::config::Stream::DEAD_LETTERS;

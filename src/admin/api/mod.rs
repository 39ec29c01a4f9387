//! The routes. Their doc comments and types are also the OpenAPI description, and what the commands read.

mod audit;
mod backup;
mod bans;
mod caller;
mod certificates;
mod cluster;
mod dead_letters;
mod delayed;
mod description;
mod drain;
mod events;
mod listeners;
mod merge;
mod merged_lines;
mod page;
mod publish;
mod queues;
mod rebalance;
mod reload;
mod retained;
mod roles;
mod rules;
mod sessions;
mod sinks;
mod status;
mod streams;
mod times;
mod tokens;
mod topics;
mod trace;
mod user_import;
mod users;
mod why;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::Value;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::auditing;
use super::capacity::{self, MAX_BODY};
use super::directory::COMMIT_ROUTE;
use super::error::as_failure;
use super::guard::{self, Guard};
use super::state::{Admin, AdminState};
use crate::config;

pub use self::backup::{CLUSTER_HEADER, LENGTH_HEADER};
pub use self::bans::BanInfo;
pub use self::certificates::CertificateInfo;
pub use self::dead_letters::Requeued;
pub use self::delayed::{Cancelled, DelayedInfo};
pub use self::drain::Drain;
pub use self::page::Page;
pub use self::publish::Published;
pub use self::queues::Dropped;
pub use self::rebalance::Rebalanced;
pub use self::retained::Deleted;
pub use self::roles::RoleInfo;
pub use self::rules::TrialRequest;
pub use self::sinks::Rewound;
pub use self::tokens::TokenInfo;
pub use self::trace::TraceLine;
pub use self::user_import::{ImportProgress, Imported};
pub use self::users::{DeletedUser, UserInfo};
pub use super::error::Failure;
pub use super::report::{
    BridgeStatus, ClientReport, ClusterStatus, DeadLetterCounts, EventLine, Finding, MessageLine, MissedLine,
    NodeStatus, Payload, Problem, ProcessingCounts, RetainedMessage, RuleStatus, SessionDetail, SessionSummary,
    SinkStatus, Status, StreamStatus, TopicReport, Trial, Waiting, WaitingFor,
};

/// With `settings` it is for the HTTP port, and otherwise for the control socket. The last layer sees a request first.
pub(super) fn router(admin: Arc<AdminState>, settings: Option<config::Admin>) -> Router {
    let (routes, description) = own_routes();
    let mut routes = routes.with_state(admin.clone());
    if let Some(node) = admin.handles.cluster.clone() {
        routes = routes.layer(from_fn_with_state((admin.clone(), node), cluster::cover_cluster));
    }
    // The questions of other nodes do not pass this limit, or two busy nodes would wait for each other.
    let limits = (admin.capacity.clone(), admin.handles.network.broker.clone());
    routes
        .layer(from_fn_with_state(admin.clone(), auditing::record))
        .layer(from_fn_with_state(limits, capacity::limit))
        .layer(from_fn_with_state(Guard::new(admin, settings, &description), guard::check))
        .layer(map_response(as_failure))
}

/// What one partition of a cluster answers for another. No operator can reach those that are added here.
pub(super) fn routes_for_nodes() -> Router<Arc<AdminState>> {
    let catch_up = async |State(admin): Admin, Path(sequence)| admin.catch_up_with_cluster(sequence).await;
    own_routes()
        .0
        .route(&format!("{COMMIT_ROUTE}/{{sequence}}"), get(catch_up))
        .route(
            &format!("{}/{{name}}", users::SESSIONS_ROUTE),
            get(users::count_own_sessions).delete(users::end_own_sessions),
        )
        .route(why::SUBSCRIBERS_ROUTE, get(why::own_subscribers))
        .route(publish::AUDIENCE_ROUTE, get(publish::own_audience))
        .route(sinks::REREAD_ROUTE, post(sinks::note_reread))
        .route(rebalance::SHED_ROUTE, post(rebalance::shed))
}

fn own_routes() -> (Router<Arc<AdminState>>, Value) {
    let (router, description) = described_routes().split_for_parts();
    // It is made anew for the rare request, so that it takes no memory in between.
    let serve_description = async || Json(description::complete(described_routes().into_openapi()));
    let router = router
        .route("/api/v1/openapi.json", get(serve_description))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .layer(map_response(as_failure));
    (router, serde_json::to_value(description.paths).expect("its keys are text"))
}

fn described_routes() -> OpenApiRouter<Arc<AdminState>> {
    let version_1 = OpenApiRouter::new()
        .routes(routes!(status::status))
        .routes(routes!(caller::caller))
        .routes(routes!(listeners::listeners))
        .routes(routes!(status::history))
        .routes(routes!(status::bridges))
        .routes(routes!(sessions::list_clients))
        .routes(routes!(sessions::show_client, sessions::kick))
        .routes(routes!(sessions::list_sessions))
        .routes(routes!(sessions::show_session, sessions::delete_session))
        .routes(routes!(retained::list_retained, retained::delete_retained))
        .routes(routes!(queues::show_queue, queues::drop_messages))
        .routes(routes!(streams::list_streams))
        .routes(routes!(streams::delete_messages))
        .routes(routes!(streams::replay))
        .routes(routes!(dead_letters::list_dead_letters))
        .routes(routes!(dead_letters::requeue))
        .routes(routes!(rules::list_rules))
        .routes(routes!(rules::try_message))
        .routes(routes!(sinks::list_sinks))
        .routes(routes!(sinks::rewind))
        .routes(routes!(delayed::list_delayed, delayed::cancel_matching))
        .routes(routes!(delayed::cancel_one))
        .routes(routes!(events::events))
        .routes(routes!(why::why_client))
        .routes(routes!(why::why_topic))
        .routes(routes!(why::problems))
        .routes(routes!(trace::trace))
        .routes(routes!(topics::topics))
        .routes(routes!(topics::tree))
        .routes(routes!(topics::latest))
        .routes(routes!(publish::publish))
        .routes(routes!(reload::reload))
        .routes(routes!(drain::show_drain, drain::start_drain, drain::cancel_drain))
        .routes(routes!(rebalance::rebalance))
        .routes(routes!(backup::backup))
        .routes(routes!(users::list_users, user_import::import_users))
        .routes(routes!(users::show_user, users::put_user, users::patch_user, users::delete_user))
        .routes(routes!(user_import::import_progress))
        .routes(routes!(user_import::export_users))
        .routes(routes!(roles::list_roles))
        .routes(routes!(roles::show_role, roles::put_role, roles::delete_role))
        .routes(routes!(bans::list_bans, bans::add_ban, bans::delete_ban))
        .routes(routes!(tokens::list_tokens, tokens::add_token))
        .routes(routes!(tokens::delete_token))
        .routes(routes!(
            certificates::list_certificates,
            certificates::issue,
            certificates::record,
            certificates::revoke
        ))
        .routes(routes!(certificates::renew))
        .routes(routes!(audit::audit));
    OpenApiRouter::with_openapi(description::start())
        .nest("/api/v1", version_1)
        .routes(routes!(status::healthz))
        .routes(routes!(status::readyz))
        .routes(routes!(status::metrics))
}

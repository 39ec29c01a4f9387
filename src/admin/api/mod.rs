//! The routes. Their doc comments and types are also the OpenAPI description, and what the commands read.

mod backup;
mod cluster;
mod dead_letters;
mod drain;
mod events;
mod live;
mod merge;
mod page;
mod publish;
mod queues;
mod reload;
mod retained;
mod sessions;
mod status;
mod streams;
mod why;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::get;
use axum::{Json, Router};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use self::backup::LENGTH_HEADER;
pub use self::dead_letters::Requeued;
pub use self::drain::Drain;
pub use self::live::TraceLine;
pub use self::page::Page;
pub use self::publish::Published;
pub use self::queues::Dropped;
pub use self::retained::Deleted;
use super::capacity::{self, MAX_BODY};
pub use super::error::Failure;
use super::error::as_failure;
use super::lines::Format;
pub use super::report::{
    BridgeStatus, ClientReport, ClusterStatus, DeadLetterCounts, EventLine, Finding, MessageLine, MissedLine, Problem,
    RetainedMessage, SessionDetail, SessionSummary, Status, StreamStatus, TopicReport, Waiting, WaitingFor,
};
use super::state::AdminState;

#[derive(OpenApi)]
#[openapi(
    info(title = "Darter", description = "Times are RFC 3339 in UTC. A refusal has a Failure as its body. \
        A large request or answer is refused with 429 while too many others are in progress."),
    security(("token" = [])),
    components(schemas(Failure, Format))
)]
struct Description;

pub(super) fn router(admin: Arc<AdminState>) -> Router {
    let routes = match admin.handles.cluster.clone() {
        Some(node) => own_routes(admin.clone()).layer(from_fn_with_state(node, cluster::ask_all_nodes)),
        None => own_routes(admin.clone()),
    };
    // The questions of other nodes do not pass this limit, or two busy nodes would wait for each other.
    let limits = (admin.capacity.clone(), admin.handles.network.broker.clone());
    routes.layer(from_fn_with_state(limits, capacity::limit)).layer(map_response(as_failure))
}

/// Serves the other nodes of a cluster, if there is one.
pub(super) async fn answer_nodes(admin: Arc<AdminState>) {
    if let Some(node) = admin.handles.cluster.clone() {
        cluster::answer(node, own_routes(admin)).await;
    }
}

fn own_routes(admin: Arc<AdminState>) -> Router {
    let version_1 = OpenApiRouter::new()
        .routes(routes!(status::status))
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
        .routes(routes!(events::events))
        .routes(routes!(why::why_client))
        .routes(routes!(why::why_topic))
        .routes(routes!(why::problems))
        .routes(routes!(live::trace))
        .routes(routes!(live::topics))
        .routes(routes!(publish::publish))
        .routes(routes!(reload::reload))
        .routes(routes!(drain::show_drain, drain::start_drain, drain::cancel_drain))
        .routes(routes!(backup::backup));
    let (router, mut description) = OpenApiRouter::with_openapi(Description::openapi())
        .nest("/api/v1", version_1)
        .routes(routes!(status::healthz))
        .routes(routes!(status::readyz))
        .routes(routes!(status::metrics))
        .split_for_parts();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("token", bearer);
    let description = Arc::new(description);
    router
        .route("/api/v1/openapi.json", get(async move || Json(description)))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .layer(map_response(as_failure))
        .with_state(admin)
}

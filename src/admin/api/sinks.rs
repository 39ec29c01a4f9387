//! Sinks, and moving one to another place in its stream.

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::admin::caller::Caller;
use crate::admin::error::{Answer, ApiError, Failure};
use crate::admin::report::SinkStatus;
use crate::admin::state::{Admin, blocking};
use crate::auth::directory::OperatorRole;
use crate::broker::journal::Start;
use crate::mqtt::{BadReplay, Bound};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Rewind {
    /// `earliest`; `now`; an age such as `1h`; a time in RFC 3339; or an offset such as `@1500`.
    to: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Rewound {
    /// The offset that the sink had got to, and the one that it goes on from.
    pub from: u64,
    pub to: u64,
}

/// Each sink with its lag and its last error.
///
/// A viewer is not shown the words of a destination, which may quote a message.
#[utoipa::path(get, path = "/sinks", security(("token" = ["viewer"])), responses((status = OK, body = [SinkStatus])))]
pub async fn list_sinks(State(admin): Admin, Extension(caller): Extension<Caller>) -> Answer<Vec<SinkStatus>> {
    if !admin.handles.sinks.all().is_empty() {
        admin.catch_up().await;
    }
    SinkStatus::all(&admin, caller.role != OperatorRole::Viewer).await.map(Json)
}

/// Has a sink write its stream again from an earlier place, or skip to a later one. What it has written stays.
#[utoipa::path(post, path = "/sinks/{name}/rewind", security(("token" = ["admin"])), params(Rewind), responses(
    (status = OK, body = Rewound), (status = 400, body = Failure), (status = 404, body = Failure)))]
pub async fn rewind(
    State(admin): Admin,
    Path(name): Path<String>,
    Query(Rewind { to }): Query<Rewind>,
) -> Answer<Rewound> {
    let (sinks, bound) = (admin.handles.sinks.clone(), to.parse::<Bound>()?);
    let no_sink = || ApiError::NoEntry("sink", name.clone());
    let (sink, files) = sinks.named(&name).zip(admin.handles.streams.clone()).ok_or_else(no_sink)?;
    admin.catch_up().await;
    let stream = sink.cursor.stored().0.stream;
    let offsets = files.catalog.offsets(stream);
    let start = Start::of(bound, offsets.end, admin.now());
    match start {
        Start::Offset(offset) if offset > offsets.end => return Err(BadReplay::BeyondEnd(offsets.end).into()),
        Start::WallTime(time) if time > admin.wall_clock().on_wall(admin.now()) => return Err(BadReplay::Future.into()),
        _ => {}
    }
    let to = blocking(move || files.reader().seek(stream, start)).await??.max(offsets.start);
    let from = sink.progress.lock().position;
    admin.commit(blocking(move || sinks.rewind(&sink.cursor.name, to)).await?.ok_or_else(no_sink)?).await?;
    tracing::info!(sink = name, from, to, "an operator rewound a sink");
    Ok(Json(Rewound { from, to }))
}

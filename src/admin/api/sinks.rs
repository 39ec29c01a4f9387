//! Sinks, and moving one to another place in its stream.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::admin::caller::Caller;
use crate::admin::error::{Answer, ApiError, Failure};
use crate::admin::report::SinkStatus;
use crate::admin::state::{Admin, AdminState, blocking};
use crate::admin::stream_pages::{StreamPages, Wanted};
use crate::auth::directory::OperatorRole;
use crate::broker::dead_letters;
use crate::broker::journal::{Page, PageItem, Start, StoredSink, StreamEntry};
use crate::broker::stream::SinkCursor;
use crate::config;
use crate::mqtt::{BadReplay, Bound};
use crate::storage::local::Streams;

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
///
/// Its dead letters from that place on count as requeued, since it is offered their messages again.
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
    let mut reader = files.reader();
    let to = blocking(move || reader.seek(stream, start)).await??.max(offsets.start);
    let _alone = admin.requeuing.lock().await;
    let (from, cursor) = (sink.progress.lock().position, sink.cursor.clone());
    let rewind = blocking(move || sinks.rewind(&sink.cursor.name, to)).await?;
    let (commit_point, letters_end) = rewind.ok_or_else(no_sink)?;
    admin.commit(commit_point).await?;
    tracing::info!(sink = name, from, to, "an operator rewound a sink");
    note_letters_requeued(&admin, &files, cursor, letters_end).await?;
    Ok(Json(Rewound { from, to }))
}

/// For those before `letters_end` whose messages the sink reads again. Requeuing one would write its message twice.
async fn note_letters_requeued(
    admin: &Arc<AdminState>,
    files: &Streams,
    cursor: Arc<SinkCursor>,
    letters_end: u64,
) -> Result<(), ApiError> {
    let Some(letters) = admin.broker().router.streams.named(config::Stream::DEAD_LETTERS) else { return Ok(()) };
    let wanted = Wanted { topic: None, since: None, until: None, follows: false };
    let (mut pages, StoredSink { stream, first, .. }) =
        (StreamPages::open(admin, &letters, wanted).await?, cursor.stored().0);
    loop {
        let (mut reader, cursor) = (files.reader(), cursor.clone());
        let mut is_read_again = move |entry: &StreamEntry<'_>| {
            let own = SinkCursor::of_letter(entry).filter(|&(name, offset)| name == &*cursor.name && offset >= first);
            // The letter may be from a time when the sink had another stream.
            let time = own.and_then(|(_, offset)| reader.time_at(stream, offset).ok()?);
            time.is_some_and(|(_, on_wall)| on_wall == entry.as_first_received().wall_time())
        };
        let select = move |page: Page| {
            Vec::from_iter(page.iter().filter_map(|item| match item {
                PageItem::Entry(offset, entry) if offset < letters_end && is_read_again(&entry) => Some(offset),
                _ => None,
            }))
        };
        let Some(offsets) = pages.next(select).await? else { return Ok(()) };
        let commit_point = {
            let turn = &mut admin.broker().turn(admin.now());
            for offset in offsets {
                dead_letters::note_requeued(offset, turn.backend.first_offset(letters.id), turn);
            }
            turn.take_commit_point()
        };
        admin.commit(commit_point).await?;
    }
}

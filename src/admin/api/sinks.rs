//! Sinks, and moving one to another place in its stream.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use hyper::Method;
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::admin::caller::Caller;
use crate::admin::error::{Answer, ApiError, Failure};
use crate::admin::nodes::{Question, require_all};
use crate::admin::report::SinkStatus;
use crate::admin::state::{Admin, AdminState, blocking};
use crate::admin::stream_pages::{StreamPages, Wanted};
use crate::auth::directory::OperatorRole;
use crate::base::Timestamp;
use crate::broker::dead_letters;
use crate::broker::journal::{Page, PageItem, PartitionId, Start, StoredSink, StreamEntry};
use crate::broker::stream::SinkCursor;
use crate::config;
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
    for partition in admin.of_each_partition().iter().filter(|it| !it.handles.sinks.all().is_empty()) {
        partition.catch_up().await;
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
    let (rewound_at, alone) = (Timestamp::wall(), admin.requeuing.lock().await);
    let (from, cursor) = (sink.progress.lock().position, sink.cursor.clone());
    let rewind = blocking(move || sinks.rewind(&sink.cursor.name, to)).await?;
    let (commit_point, letters_end) = rewind.ok_or_else(no_sink)?;
    admin.commit(commit_point).await?;
    tracing::info!(sink = name, from, to, "an operator rewound a sink");
    let StoredSink { stream, first, .. } = cursor.stored().0;
    let (mut reader, name) = (files.reader(), cursor.name.to_string());
    if admin.handles.cluster.is_none() {
        // The letter may be from a time when the sink had another stream.
        let is_same = move |offset, received| {
            reader.time_at(stream, offset).ok().flatten().is_some_and(|(_, on_wall)| on_wall == received)
        };
        note_letters_requeued(&admin, (name, first, letters_end), is_same).await?;
    } else if let Some((_, since)) = blocking(move || reader.time_at(stream, first)).await?? {
        let (name, before) = (utf8_percent_encode(&name, NON_ALPHANUMERIC), rewound_at.0);
        let question = Question::new(
            &Method::POST,
            format!("{REREAD_ROUTE}?sink={name}&first={first}&since={}&before={before}", since.0),
            None,
        );
        let letters = [PartitionId::of_stream(config::Stream::DEAD_LETTERS)];
        drop(alone);
        require_all(admin.gather::<()>(&letters, &question).await.1)?;
    }
    Ok(Json(Rewound { from, to }))
}

/// A sink has been rewound at the time `before`, to the offset `first`, whose message was received at `since`.
#[derive(Deserialize)]
pub(super) struct Reread {
    sink: String,
    first: u64,
    since: Timestamp,
    before: Timestamp,
}

/// The route on which the partition with a cluster's dead letters is told of that.
pub(super) const REREAD_ROUTE: &str = "/reread";

pub(super) async fn note_reread(
    State(admin): Admin,
    Query(Reread { sink, first, since, before }): Query<Reread>,
) -> Answer<()> {
    let Some((letters, files)) =
        admin.broker().router.streams.named(config::Stream::DEAD_LETTERS).zip(admin.handles.streams.clone())
    else {
        return Ok(Json(()));
    };
    admin.catch_up().await;
    let _alone = admin.requeuing.lock().await;
    let end = blocking(move || files.reader().seek(letters.id, Start::WallTime(before))).await??;
    note_letters_requeued(&admin, (sink, first, end), move |_, received| received >= since).await.map(Json)
}

/// For a sink's letters before `letters_end` whose messages it reads again, from the offset `first` on. Requeuing one would
/// write its message twice. `is_same` is given a letter's offset in the sink's stream, and when its message was received.
async fn note_letters_requeued(
    admin: &Arc<AdminState>,
    (sink, first, letters_end): (String, u64, u64),
    is_same: impl FnMut(u64, Timestamp) -> bool + Send + 'static,
) -> Result<(), ApiError> {
    let Some(letters) = admin.broker().router.streams.named(config::Stream::DEAD_LETTERS) else { return Ok(()) };
    let wanted = Wanted { topic: None, since: None, until: None, follows: false };
    let (mut pages, is_same) = (StreamPages::open(admin, &letters, wanted).await?, Arc::new(Mutex::new(is_same)));
    loop {
        let (sink, is_same) = (sink.clone(), is_same.clone());
        let is_read_again = move |entry: &StreamEntry<'_>| {
            let own = SinkCursor::of_letter(entry).filter(|&(name, offset)| name == sink && offset >= first);
            own.is_some_and(|(_, offset)| is_same.lock()(offset, entry.as_first_received().wall_time()))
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

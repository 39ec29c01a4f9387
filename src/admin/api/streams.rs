//! Streams and their messages.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::future::join_all;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::admin::error::{Answer, ApiError, Failure};
use crate::admin::lines::{Excerpt, Format, Lines};
use crate::admin::report::{MessageLine, MissedLine, StreamStatus};
use crate::admin::search::Search;
use crate::admin::state::{Admin, AdminState};
use crate::admin::stream_pages::{StreamPages, Wanted};
use crate::broker::journal::{Page, PageItem, StreamEntry};
use crate::broker::stream::Stream;
use crate::config;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Replay {
    /// A filter that the topics must match.
    topic: Option<String>,
    /// `earliest`, which is the default; `now`; an age such as `1h`; a time in RFC 3339; or an offset such as `@1500`.
    since: Option<String>,
    /// In the same forms. What is at or after it is left out.
    until: Option<String>,
    /// Part of the topic or of the publisher's client id, or a filter.
    #[serde(default)]
    #[param(value_type = String, required = false)]
    search: Search,
    /// Only the last so many, and 10,000 at most. `X-Total-Count` then says how many there are.
    last: Option<usize>,
    /// Only so many at most, evenly spaced, in place of `last`.
    sample: Option<usize>,
    /// Go on with new messages until the connection is closed.
    #[serde(default)]
    follow: bool,
    #[serde(default)]
    format: Format,
}

/// Each stream that is configured or holds messages, with its size, its span and its readers.
#[utoipa::path(get, path = "/streams", security(("token" = ["viewer"])), responses((status = OK, body = [StreamStatus])))]
pub async fn list_streams(State(admin): Admin) -> Answer<Vec<StreamStatus>> {
    join_all(admin.of_each_partition().iter().map(|partition| partition.catch_up())).await;
    let mut all = StreamStatus::all(&admin, MAX_READERS);
    for status in &mut all {
        status.add_times(&admin).await?;
    }
    Ok(Json(all))
}

/// Deletes all messages of a stream. If it is configured, it goes on with its next offset.
#[utoipa::path(delete, path = "/streams/{name}", security(("token" = ["admin"])), responses((status = NO_CONTENT), (status = 404, body = Failure)))]
pub async fn delete_messages(State(admin): Admin, Path(name): Path<String>) -> Result<StatusCode, ApiError> {
    let stream = find(&admin, &name)?;
    let commit_point = {
        let turn = &mut admin.broker().turn(admin.now());
        admin.broker().router.streams.clear(&stream, turn);
        turn.take_commit_point()
    };
    tracing::info!(stream = name, "an operator deleted the messages of a stream");
    admin.commit(commit_point).await.map(|()| StatusCode::NO_CONTENT)
}

/// A stream's messages in their order, one to a line.
#[utoipa::path(get, path = "/streams/{name}/messages", security(("token" = ["operator"])), params(Replay), responses(
    (status = OK, content((MessageLine = "application/x-ndjson"), (String = "text/csv"))),
    (status = 400, body = Failure), (status = 404, body = Failure)))]
pub async fn replay(
    State(admin): Admin,
    Path(name): Path<String>,
    Query(replay): Query<Replay>,
) -> Result<Response, ApiError> {
    let (stream, Replay { topic, since, until, search, last, sample, follow, format }) = (find(&admin, &name)?, replay);
    let wanted = Wanted { topic: topic.as_deref(), since: since.as_deref(), until: until.as_deref(), follows: follow };
    let excerpt = Excerpt { last, sample };
    if follow && excerpt != Excerpt::default() {
        return Err(ApiError::Invalid("give only one of last, sample and follow"));
    }
    search.wildcard_filter()?;
    let is_listed =
        move |_, entry: &StreamEntry<'_>| search.matches_topic(entry.message.topic) || search.is_in(entry.publisher);
    list_entries(&admin, &stream, wanted, (format, excerpt), is_listed).await
}

/// Answers with the entries that are `wanted` and that `is_listed` passes, which is given their offsets.
pub(super) async fn list_entries(
    admin: &Arc<AdminState>,
    stream: &Stream,
    wanted: Wanted<'_>,
    (format, excerpt): (Format, Excerpt),
    is_listed: impl Fn(u64, &StreamEntry<'_>) -> bool + Clone + Send + Sync + 'static,
) -> Result<Response, ApiError> {
    let mut pages = StreamPages::open(admin, stream, wanted).await?;
    let has_dead_letters = *stream.name == *config::Stream::DEAD_LETTERS;
    let heading = MessageLine::heading(format, has_dead_letters);
    let render = move |page: Page, mut missed: u64| {
        let mut text = Vec::new();
        for item in page.iter() {
            match item {
                PageItem::Gap(gap) => missed += gap.offsets.end - gap.offsets.start,
                PageItem::Entry(offset, entry) if is_listed(offset, &entry) => {
                    let missed = Some(std::mem::take(&mut missed)).filter(|&missed| missed > 0);
                    MessageLine { missed, ..MessageLine::of_entry(offset, &entry) }.add_to(format, &mut text);
                }
                PageItem::Entry(..) => {}
            }
        }
        if page.is_last && missed > 0 {
            MissedLine { offset: page.next, missed: std::mem::take(&mut missed) }.add_to(
                format,
                has_dead_letters,
                &mut text,
            );
        }
        (text, missed)
    };
    Lines::answer_with(admin, (format, excerpt), async move |lines| {
        let mut next = Some((heading, 0));
        while let Some((text, missed)) = next {
            lines.send(text).await;
            let render = render.clone();
            next = pages.next(move |page| render(page, missed)).await?;
        }
        Ok(())
    })
    .await
}

fn find(admin: &AdminState, name: &str) -> Result<Arc<Stream>, ApiError> {
    let is_listed = |stream: &Arc<Stream>| {
        let has_messages = admin.handles.streams.as_ref().is_some_and(|it| !it.catalog.offsets(stream.id).is_empty());
        has_messages || stream.definition().limits.is_some()
    };
    admin.broker().router.streams.named(name).filter(is_listed).ok_or_else(|| ApiError::NoStream(name.into()))
}

pub(super) const MAX_READERS: usize = 100;

//! The messages that wait until they are due.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::page::{Page, page_size};
use crate::admin::error::{Answer, ApiError, Failure};
use crate::admin::report::Payload;
use crate::admin::search::Search;
use crate::admin::state::{Admin, AdminState, WallClock};
use crate::base::Timestamp;
use crate::broker::delayed::{DelayedMessage, Place};
use crate::mqtt::{TopicFilter, overlap};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct DelayedInfo {
    pub id: u64,
    pub due: String,
    /// 0 if it is overdue, because there is no room for it or the HTTP hook does not answer.
    pub due_in_seconds: u64,
    pub received: String,
    pub topic: String,
    pub qos: u8,
    pub retain: bool,
    pub client: String,
    pub user: Option<String>,
    #[serde(flatten)]
    pub payload: Payload,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Cancelled {
    pub cancelled: u64,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct DelayedListing {
    /// A filter that the topics must match.
    topic: Option<String>,
    /// Part of the topic or of the publisher's client id, or a filter.
    #[serde(default)]
    #[param(value_type = String, required = false)]
    search: Search,
    /// The `next` of the page before.
    after: Option<String>,
    /// 100 unless given, and 1,000 at most.
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Cancellation {
    /// A filter that the topics must match.
    topic: String,
}

/// Delayed messages in the order in which they are due, each with up to 4 KiB of its payload.
#[utoipa::path(get, path = "/delayed", security(("token" = ["operator"])), params(DelayedListing), responses((status = OK, body = Page<DelayedInfo>), (status = 400, body = Failure)))]
pub async fn list_delayed(State(admin): Admin, Query(listing): Query<DelayedListing>) -> Answer<Page<DelayedInfo>> {
    let place = |text: String| {
        text.split_once('-').and_then(|(due, id)| Some((Timestamp(due.parse().ok()?), id.parse().ok()?)))
    };
    let after = listing
        .after
        .map(|text| place(text).ok_or(ApiError::Invalid("after must be the next of a page")))
        .transpose()?;
    let (size, clock) = (page_size(listing.limit), admin.wall_clock());
    let found = find(&admin, listing.topic.as_deref(), &listing.search, after, size + 1).await?;
    let items =
        admin.capacity.list_space().fill(found.iter().take(size).map(|(id, it)| DelayedInfo::of(*id, it, clock)));
    let next = found[..items.len()].last().filter(|_| found.len() > items.len());
    Ok(Json(Page { items, next: next.map(|(id, last)| format!("{}-{id}", last.due.0)) }))
}

/// Cancels the delayed messages whose topics match.
#[utoipa::path(delete, path = "/delayed", security(("token" = ["admin"])), params(Cancellation), responses((status = OK, body = Cancelled), (status = 400, body = Failure)))]
pub async fn cancel_matching(
    State(admin): Admin,
    Query(Cancellation { topic }): Query<Cancellation>,
) -> Answer<Cancelled> {
    let found = find(&admin, Some(&topic), &Search::default(), None, usize::MAX).await?;
    cancel(&admin, found.into_iter().map(|(id, _)| id)).await.map(Json)
}

/// Cancels one delayed message.
#[utoipa::path(delete, path = "/delayed/{id}", security(("token" = ["operator"])), responses((status = OK, body = Cancelled), (status = 404, body = Failure)))]
pub async fn cancel_one(State(admin): Admin, Path(id): Path<u64>) -> Answer<Cancelled> {
    let outcome = Some(cancel(&admin, [id].into_iter()).await?).filter(|outcome| outcome.cancelled > 0);
    outcome.map(Json).ok_or_else(|| ApiError::NoEntry("waiting message with the id", id.to_string()))
}

async fn cancel(admin: &AdminState, ids: impl Iterator<Item = u64>) -> Result<Cancelled, ApiError> {
    let (cancelled, commit_point) = {
        let turn = &mut admin.broker().turn(admin.now());
        let cancelled = ids.filter_map(|id| admin.broker().router.delayed.cancel(id, turn)).count() as u64;
        (cancelled, turn.take_commit_point())
    };
    admin.commit(commit_point).await.map(|()| Cancelled { cancelled })
}

/// The lock is held for a batch at a time, so publishers barely wait.
async fn find(
    admin: &AdminState,
    filter: Option<&str>,
    search: &Search,
    mut place: Option<Place>,
    most: usize,
) -> Result<Vec<(u64, Arc<DelayedMessage>)>, ApiError> {
    let (filter, mut found) = (filter.map(|filter| TopicFilter::new(filter.as_bytes())).transpose()?, Vec::new());
    while found.len() < most {
        let batch = Vec::from_iter(
            admin.broker().router.delayed.lock().after(place).take(BATCH).map(|(id, it)| (id, it.clone())),
        );
        let Some((id, last)) = batch.last() else { break };
        place = Some((last.due, *id));
        let matches = |topic: &[u8]| filter.is_none_or(|filter| overlap(filter.pattern().as_bytes(), topic));
        let is_found = |it: &DelayedMessage| search.matches_topic(it.message.topic()) || search.is_in(&it.publisher);
        found.extend(batch.into_iter().filter(|(_, delayed)| matches(delayed.message.topic()) && is_found(delayed)));
        tokio::task::yield_now().await;
    }
    Ok(found)
}

impl DelayedInfo {
    fn of(id: u64, delayed: &DelayedMessage, clock: WallClock) -> Self {
        let message = delayed.message.view();
        Self {
            id,
            due: clock.on_wall(delayed.due).text().to_string(),
            due_in_seconds: delayed.due.since(clock.now).as_millis().div_ceil(1000) as u64,
            received: clock.time(message.received),
            topic: message.topic().text().into(),
            qos: message.qos as u8,
            retain: message.retain,
            client: delayed.publisher.to_string(),
            user: delayed.principal.user().map(Into::into),
            payload: Payload::start_of(message.payload),
        }
    }
}

const BATCH: usize = 1024;

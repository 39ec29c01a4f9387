//! Retained messages. The lock on them is held for a batch at a time, so publishers barely wait.

use axum::Json;
use axum::extract::{Query, State};
use serde::{Deserialize, Serialize};
use tracing::info;
use utoipa::{IntoParams, ToSchema};

use super::page::{Page, page_size};
use crate::admin::capacity::ListSpace;
use crate::admin::error::{Answer, ApiError, Failure};
use crate::admin::report::RetainedMessage;
use crate::admin::state::{Admin, AdminState};
use crate::broker::retained::RetainedEntry;
use crate::mqtt::TopicFilter;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Deleted {
    /// In a dry run, how many would be.
    pub deleted: u64,
    /// The first 100, or fewer if they are very long.
    pub topics: Vec<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    /// `#` unless given.
    filter: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    /// 100 unless given, and 1,000 at most.
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Deletion {
    filter: String,
    /// Only say what would be deleted.
    #[serde(default)]
    dry_run: bool,
}

/// Retained messages in the order of their topics, each with up to 4 KiB of its payload.
#[utoipa::path(get, path = "/retained", security(("token" = ["operator"])), params(Listing), responses((status = OK, body = Page<RetainedMessage>), (status = 400, body = Failure)))]
pub async fn list_retained(State(admin): Admin, Query(listing): Query<Listing>) -> Answer<Page<RetainedMessage>> {
    // No topic holds U+0000, so this is the first one after.
    let cursor = listing.after.map(|after| after + "\0").unwrap_or_default().into_bytes();
    let mut search = Search::new(listing.filter.as_deref().unwrap_or("#"), cursor)?;
    let (size, mut found) = (page_size(listing.limit), Vec::new());
    while found.len() <= size
        && let Some(batch) = search.next(&admin).await
    {
        found.extend(batch);
    }
    let clock = admin.wall_clock();
    let items =
        admin.capacity.list_space().fill(found.iter().take(size).map(|entry| RetainedMessage::of(entry, clock)));
    let next = items.last().filter(|_| found.len() > items.len()).map(|last| last.topic.clone());
    Ok(Json(Page { items, next }))
}

/// Deletes the retained messages that match a filter. Subscribers are sent nothing.
#[utoipa::path(delete, path = "/retained", security(("token" = ["admin"])), params(Deletion), responses((status = OK, body = Deleted), (status = 400, body = Failure)))]
pub async fn delete_retained(State(admin): Admin, Query(deletion): Query<Deletion>) -> Answer<Deleted> {
    let (mut search, broker) = (Search::new(&deletion.filter, Vec::new())?, admin.broker());
    if search.filter.is_system() {
        return Err(ApiError::Invalid("the topics under $SYS belong to the broker"));
    }
    let (mut outcome, mut space) = (Deleted { deleted: 0, topics: Vec::new() }, ListSpace::WHOLE);
    while let Some(mut batch) = search.next(&admin).await {
        if !deletion.dry_run {
            let commit_point = broker.router.delete_retained(&mut batch, &mut broker.turn(admin.now()));
            admin.commit(commit_point).await?;
        }
        outcome.deleted += batch.len() as u64;
        let topics = batch.iter().map(|entry| entry.message.view().topic().text().into_owned());
        outcome.topics.extend(topics.take(MAX_NAMED - outcome.topics.len()).take_while(|topic| space.take(topic)));
    }
    if !deletion.dry_run {
        info!(filter = deletion.filter, count = outcome.deleted, "an operator deleted retained messages");
    }
    Ok(Json(outcome))
}

struct Search<'a> {
    filter: TopicFilter<'a>,
    /// `None` at the end.
    cursor: Option<Vec<u8>>,
}

impl<'a> Search<'a> {
    fn new(filter: &'a str, cursor: Vec<u8>) -> Result<Self, ApiError> {
        Ok(Self { filter: TopicFilter::new(filter.as_bytes())?, cursor: Some(cursor) })
    }

    async fn next(&mut self, admin: &AdminState) -> Option<Vec<RetainedEntry>> {
        tokio::task::yield_now().await;
        let (cursor, now, mut batch) = (self.cursor.as_mut()?, admin.now(), Vec::new());
        let retained = admin.broker().router.retained_for(self.filter).read();
        let finished = retained.scan(self.filter.as_str(), cursor, SCAN_STEPS, |entry| {
            batch.extend((!entry.message.view().is_expired(now)).then(|| entry.clone()));
            true
        });
        self.cursor.take_if(|_| finished);
        Some(batch)
    }
}

const SCAN_STEPS: usize = 2048;
const MAX_NAMED: usize = 100;

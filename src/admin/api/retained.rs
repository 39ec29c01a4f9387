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
use crate::admin::search::Search;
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
    /// Part of a topic, or a filter.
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
pub struct Deletion {
    /// This or `search` must be given.
    filter: Option<String>,
    /// Part of a topic, or a filter.
    #[serde(default)]
    #[param(value_type = String, required = false)]
    search: Search,
    /// Only say what would be deleted.
    #[serde(default)]
    dry_run: bool,
}

/// Retained messages in the order of their topics, each with up to 4 KiB of its payload.
#[utoipa::path(get, path = "/retained", security(("token" = ["operator"])), params(Listing), responses((status = OK, body = Page<RetainedMessage>), (status = 400, body = Failure)))]
pub async fn list_retained(State(admin): Admin, Query(listing): Query<Listing>) -> Answer<Page<RetainedMessage>> {
    // No topic holds U+0000, so this is the first one after.
    let cursor = listing.after.map(|after| after + "\0").unwrap_or_default().into_bytes();
    let mut scan = Scan::new(listing.filter.as_deref(), &listing.search, cursor)?;
    if scan.filter.is_some_and(TopicFilter::is_system) {
        admin.broker().router.sys_topics.activate();
    }
    let (size, mut found) = (page_size(listing.limit), Vec::new());
    while found.len() <= size
        && let Some(batch) = scan.next(&admin).await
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
    let (mut scan, broker) = (Scan::new(deletion.filter.as_deref(), &deletion.search, Vec::new())?, admin.broker());
    if deletion.filter.is_none() && deletion.search.is_empty() {
        return Err(ApiError::Invalid("give a filter or a search; the filter # stands for all"));
    } else if scan.filter.is_some_and(TopicFilter::is_system) {
        return Err(ApiError::Invalid("the topics under $SYS belong to the broker"));
    }
    let (mut outcome, mut space) = (Deleted { deleted: 0, topics: Vec::new() }, ListSpace::WHOLE);
    while let Some(mut batch) = scan.next(&admin).await {
        if !deletion.dry_run {
            let commit_point = broker.router.delete_retained(&mut batch, &mut broker.turn(admin.now()));
            admin.commit(commit_point).await?;
        }
        outcome.deleted += batch.len() as u64;
        let topics = batch.iter().map(|entry| entry.message.view().topic().text().into_owned());
        outcome.topics.extend(topics.take(MAX_NAMED - outcome.topics.len()).take_while(|topic| space.take(topic)));
    }
    if !deletion.dry_run {
        admin.topic_counts.forget_all();
        info!(
            filter = deletion.filter,
            search = deletion.search.as_typed(),
            count = outcome.deleted,
            "an operator deleted retained messages"
        );
    }
    Ok(Json(outcome))
}

struct Scan<'a> {
    filter: Option<TopicFilter<'a>>,
    search: &'a Search,
    /// `None` at the end.
    cursor: Option<Vec<u8>>,
}

impl<'a> Scan<'a> {
    /// Part of a name is looked for in all topics, also those that start with `$`.
    fn new(filter: Option<&'a str>, search: &'a Search, cursor: Vec<u8>) -> Result<Self, ApiError> {
        let (given, of_search) =
            (filter.map(|it| TopicFilter::new(it.as_bytes())).transpose()?, search.wildcard_filter()?);
        let filter = given.or(of_search).or(search.is_empty().then(|| TopicFilter::from_validated("#")));
        Ok(Self { filter, search, cursor: Some(cursor) })
    }

    async fn next(&mut self, admin: &AdminState) -> Option<Vec<RetainedEntry>> {
        tokio::task::yield_now().await;
        let (cursor, now, mut batch) = (self.cursor.as_mut()?, admin.now(), Vec::new());
        let mut visit = |entry: &RetainedEntry| {
            let message = entry.message.view();
            batch.extend((!message.is_expired(now) && self.search.matches_topic(message.topic)).then(|| entry.clone()));
            true
        };
        let finished = match self.filter {
            Some(filter) => {
                admin.broker().router.retained_for(filter).read().scan(filter.as_str(), cursor, SCAN_STEPS, visit)
            }
            None => {
                let retained = admin.broker().router.retained.read();
                let mut entries = retained.starting_at(cursor);
                entries.by_ref().take(SCAN_STEPS).for_each(|entry| _ = visit(entry));
                entries.next().map(|next| next.message.topic().clone_into(cursor)).is_none()
            }
        };
        self.cursor.take_if(|_| finished);
        Some(batch)
    }
}

const SCAN_STEPS: usize = 2048;
const MAX_NAMED: usize = 100;

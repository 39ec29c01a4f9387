//! Listing dead letters, and giving them to their recipients again.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Query, State};
use axum::response::Response;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use utoipa::{IntoParams, ToSchema};

use super::streams::list_entries;
use crate::admin::error::{Answer, ApiError, Failure};
use crate::admin::lines::{Excerpt, Format};
use crate::admin::report::MessageLine;
use crate::admin::search::Search;
use crate::admin::state::{Admin, AdminState};
use crate::admin::stream_pages::{StreamPages, Wanted};
use crate::broker::dead_letters;
use crate::broker::journal::{CommitPoint, Page, PageItem, StreamEntry, StreamId};
use crate::broker::manager::{Command, Context, Manager, NotRequeued};
use crate::broker::stream::{SinkCursor, Stream};
use crate::config;
use crate::observe::Discard;
use crate::sink::{self, Requeuer};

#[derive(Clone, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    /// The recipient: a client id, the filter of a Shared Subscription, or `$sink/NAME`. For a letter without one, the publisher.
    client: Option<String>,
    /// Such as `expired` or `over_quota`.
    reason: Option<String>,
    /// A filter that the topics must match.
    topic: Option<String>,
    /// When they were discarded, in the forms that a replay takes.
    since: Option<String>,
    until: Option<String>,
    /// Part of the topic, the recipient, the publisher or the reason, or a filter.
    #[serde(default)]
    #[param(value_type = String, required = false)]
    search: Search,
    /// Only for a listing: the last so many, and 10,000 at most. `X-Total-Count` then says how many there are.
    last: Option<usize>,
    /// Only for a listing.
    #[serde(default)]
    format: Format,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Requeued {
    pub requeued: u64,
    /// How many stay dead letters, by the cause.
    pub left: BTreeMap<String, u64>,
}

/// The dead letters that have not been requeued, the oldest first and one to a line.
#[utoipa::path(get, path = "/dead-letters", security(("token" = ["operator"])), params(Selection), responses(
    (status = OK, content((MessageLine = "application/x-ndjson"), (String = "text/csv"))),
    (status = 400, body = Failure), (status = 409, body = Failure)))]
pub async fn list_dead_letters(State(admin): Admin, Query(selection): Query<Selection>) -> Result<Response, ApiError> {
    let stream = selection.prepare(&admin).await?;
    let (broker, wanted) = (admin.handles.network.broker.clone(), selection.clone());
    let is_listed = move |offset, entry: &StreamEntry<'_>| {
        wanted.matches(entry) && !broker.env.dead_letters.lock().requeued.contains(offset)
    };
    let excerpt = Excerpt { last: selection.last, sample: None };
    list_entries(&admin, &stream, selection.wanted(), (selection.format, excerpt), is_listed).await
}

/// Queues each dead letter for its recipient again, and for nobody else. It is then no longer listed.
#[utoipa::path(post, path = "/dead-letters/requeue", security(("token" = ["admin"])), params(Selection), responses(
    (status = OK, body = Requeued), (status = 400, body = Failure), (status = 409, body = Failure)))]
pub async fn requeue(State(admin): Admin, Query(selection): Query<Selection>) -> Answer<Requeued> {
    if selection.last.is_some() {
        return Err(ApiError::Invalid("last is only for a listing; give since and until"));
    }
    let stream = selection.prepare(&admin).await?;
    let (mut pages, mut outcome) = (StreamPages::open(&admin, &stream, selection.wanted()).await?, Requeued::default());
    let mut requeuers = BTreeMap::new();
    while let Some(page) = pages.next(|page| page).await? {
        selection.write_to_sinks(&page, stream.id, &mut requeuers, &mut outcome, &admin).await?;
        let (selection, id, (reply, answer)) = (selection.clone(), stream.id, oneshot::channel());
        let task = move |manager: &mut Manager, cx: &mut Context<'_, '_>| {
            let first = cx.turn.backend.first_offset(id);
            drop(reply.send((selection.requeue(&page, first, &mut outcome, manager, cx), outcome)));
        };
        admin.broker().commands.send(Command::Run(Box::new(task))).map_err(|_| admin.manager_error())?;
        let commit_point;
        (commit_point, outcome) = answer.await.map_err(|_| admin.manager_error())?;
        admin.commit(commit_point).await?;
    }
    let (client, reason) = (selection.client.as_deref(), selection.reason.as_deref());
    tracing::info!(client, reason, count = outcome.requeued, "an operator requeued dead letters");
    Ok(Json(outcome))
}

impl Selection {
    /// Checks it, and waits a little for the letters that are still being copied from their queues.
    async fn prepare(&self, admin: &AdminState) -> Result<Arc<Stream>, ApiError> {
        let broker = admin.broker();
        let stream = broker.router.streams.named(config::Stream::DEAD_LETTERS).ok_or(ApiError::NoDeadLetters)?;
        if self.reason.as_deref().is_some_and(|reason| Discard::named(reason).is_none()) {
            return Err(ApiError::NotOneOf("reason", Discard::all().map(Discard::name).join(", ")));
        }
        let deadline = admin.now() + MAX_WAIT;
        while broker.env.dead_letters.lock().pending() > 0 && admin.now() < deadline {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(stream)
    }

    fn wanted(&self) -> Wanted<'_> {
        Wanted {
            topic: self.topic.as_deref(),
            since: self.since.as_deref(),
            until: self.until.as_deref(),
            follows: false,
        }
    }

    fn matches(&self, entry: &StreamEntry<'_>) -> bool {
        let has_reason = |reason: &str| entry.dead_letter.as_ref().is_some_and(|letter| letter.reason == reason);
        let reason = entry.dead_letter.as_ref().map_or("", |letter| letter.reason);
        let names = [entry.owner(), entry.publisher, reason, &reason.replace('_', " ")];
        self.client.as_deref().is_none_or(|client| client == entry.owner())
            && self.reason.as_deref().is_none_or(has_reason)
            && (self.search.matches_topic(entry.message.topic) || names.into_iter().any(|it| self.search.is_in(it)))
    }

    /// A sink whose destination has failed is not tried again.
    async fn write_to_sinks(
        &self,
        page: &Page,
        stream: StreamId,
        requeuers: &mut BTreeMap<String, Result<Requeuer, String>>,
        outcome: &mut Requeued,
        admin: &AdminState,
    ) -> Result<(), ApiError> {
        let (broker, _alone, mut commit_point) = (admin.broker(), admin.requeuing.lock().await, CommitPoint(0));
        for item in page.iter() {
            let PageItem::Entry(offset, entry) = item else { continue };
            let is_wanted = || self.matches(&entry) && !broker.env.dead_letters.lock().requeued.contains(offset);
            let Some((name, own_offset)) = SinkCursor::of_letter(&entry).filter(|_| is_wanted()) else { continue };
            let describe = |failure: &sink::Failure| format!("the sink {name} does not take it: {failure}");
            let requeuer = match (requeuers.entry(name.into()), admin.handles.sinks.setup_of(name)) {
                (Entry::Occupied(known), _) => known.into_mut(),
                (Entry::Vacant(new), Some(sink)) => new.insert(Requeuer::open(sink).await.map_err(|it| describe(&it))),
                (Entry::Vacant(new), None) => new.insert(Err(format!("there is no sink {name} any more"))),
            };
            let cause = match requeuer {
                Err(cause) => cause.clone(),
                Ok(open) => match open.write(own_offset, &entry).await {
                    Ok(is_written) => {
                        admin
                            .handles
                            .sinks
                            .named(name)
                            .inspect(|sink| sink.progress.lock().written += u64::from(is_written));
                        let turn = &mut broker.turn(admin.now());
                        dead_letters::note_requeued(offset, turn.backend.first_offset(stream), turn);
                        (commit_point, outcome.requeued) = (turn.take_commit_point(), outcome.requeued + 1);
                        continue;
                    }
                    Err(failure @ sink::Failure::Refused(_)) => describe(&failure),
                    Err(failure) => {
                        *requeuer = Err(describe(&failure));
                        describe(&failure)
                    }
                },
            };
            outcome.leave(cause);
        }
        admin.commit(commit_point).await
    }

    fn requeue(
        &self,
        page: &Page,
        first: u64,
        outcome: &mut Requeued,
        manager: &Manager,
        cx: &mut Context<'_, '_>,
    ) -> CommitPoint {
        for item in page.iter() {
            let PageItem::Entry(offset, entry) = item else { continue };
            let is_duplicate = entry.dead_letter.as_ref().is_some_and(|it| it.reason == Discard::Duplicate.name());
            let requeue = || match self.reason {
                None if is_duplicate && !cx.turn.env.dead_letters.lock().requeued.contains(offset) => {
                    Err(NotRequeued::Duplicate)
                }
                _ => manager.requeue((offset, first), &entry, cx),
            };
            match (self.matches(&entry) && SinkCursor::of_letter(&entry).is_none()).then(requeue) {
                Some(Ok(())) => outcome.requeued += 1,
                None | Some(Err(NotRequeued::Repeat)) => {}
                Some(Err(cause)) => outcome.leave(cause.to_string()),
            }
        }
        cx.end_turn();
        cx.turn.take_commit_point()
    }
}

impl Requeued {
    fn leave(&mut self, cause: String) {
        let is_listed = self.left.len() < MAX_CAUSES || self.left.contains_key(&cause);
        *self.left.entry(if is_listed { cause } else { "other causes".into() }).or_default() += 1;
    }
}

/// The words of a schema or a database may differ for each letter.
const MAX_CAUSES: usize = 20;
const MAX_WAIT: Duration = Duration::from_secs(3);

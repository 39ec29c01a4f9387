//! The messages that a session or a group holds.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::Response;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use utoipa::{IntoParams, ToSchema};

use crate::admin::error::{Answer, ApiError, Failure};
use crate::admin::lines::{Format, Lines};
use crate::admin::report::MessageLine;
use crate::admin::search::Search;
use crate::admin::state::{Admin, AdminState, blocking};
use crate::broker::consumer::Consumer;
use crate::broker::discarding::Lost;
use crate::broker::journal::{Amount, Fetched, Page, PageItem, Selection, SessionId, Start, StreamId, StreamQuery};
use crate::broker::manager::{Command, Context, Manager};
use crate::broker::queue::{Held, Place, TailCut};
use crate::broker::session::Session;
use crate::broker::shared::Group;
use crate::broker::turn::Turn;
use crate::mqtt::{Delivery, MessageRef};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    /// Part of a topic, or a filter.
    #[serde(default)]
    #[param(value_type = String, required = false)]
    search: Search,
    /// How many to show at most; all by default.
    limit: Option<u64>,
    #[serde(default)]
    format: Format,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Dropping {
    /// How many of the oldest to drop, or `all`.
    count: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Dropped {
    pub dropped: u64,
}

/// The messages that a session or a Shared Subscription holds, the oldest first and one to a line. None is taken.
///
/// `id` is a client id, or the whole filter of a Shared Subscription. A message that is acknowledged meanwhile may be left out.
#[utoipa::path(get, path = "/queues/{id}", security(("token" = ["operator"])), params(Listing), responses(
    (status = OK, content((MessageLine = "application/x-ndjson"), (String = "text/csv"))), (status = 404, body = Failure)))]
pub async fn show_queue(
    State(admin): Admin,
    Path(id): Path<String>,
    Query(listing): Query<Listing>,
) -> Result<Response, ApiError> {
    let held = Holder::find(&admin, id).await?.held();
    let (search, format, mut left) = (listing.search, listing.format, listing.limit.unwrap_or(u64::MAX));
    search.wildcard_filter()?;
    Lines::answer(&admin.clone(), format, async move |lines| {
        let (mut store, mut place, mut text) = (QueueReader::new(&admin), 0, MessageLine::heading(format, false));
        for Held { is_in_flight, place: source } in held {
            let mut add = |message: &MessageRef<'_>, text: &mut Vec<u8>| {
                place += 1;
                if left > 0 && search.matches_topic(message.topic) {
                    left -= 1;
                    let line = MessageLine::of(place, admin.wall_clock().time(message.received), message);
                    MessageLine { in_flight: Some(is_in_flight), ..line }.add_to(format, text);
                }
                left > 0
            };
            let mut goes_on = true;
            match source {
                Place::Queued(Lost::InMemory(delivery)) => goes_on = add(&as_delivered(&delivery), &mut text),
                Place::Queued(Lost::Stored(queue, mut rest, _)) => loop {
                    let fetched = store.fetch(queue, &rest).await?;
                    fetched.entries.iter().for_each(|(_, delivery)| goes_on = add(&as_delivered(delivery), &mut text));
                    lines.send(std::mem::take(&mut text)).await;
                    if !(goes_on && rest.advance(fetched.through)) {
                        break;
                    }
                },
                Place::Stream(stream, offset) => {
                    for item in read_entry(&admin, stream, offset).await?.iter() {
                        if let PageItem::Entry(_, entry) = item {
                            goes_on = add(&entry.message, &mut text);
                        }
                    }
                }
                Place::Queued(Lost::InTransit(..) | Lost::Counted(_)) => {}
            }
            lines.send(std::mem::take(&mut text)).await;
            if !goes_on {
                break;
            }
        }
        lines.send(text).await;
        Ok(())
    })
}

/// Discards the oldest messages that a session or a Shared Subscription holds. They become dead letters, if those are on.
#[utoipa::path(delete, path = "/queues/{id}", security(("token" = ["admin"])), params(Dropping), responses(
    (status = OK, body = Dropped), (status = 400, body = Failure), (status = 404, body = Failure)))]
pub async fn drop_messages(
    State(admin): Admin,
    Path(id): Path<String>,
    Query(dropping): Query<Dropping>,
) -> Answer<Dropped> {
    let wanted = if dropping.count == "all" { Ok(u64::MAX) } else { dropping.count.parse() };
    let wanted = wanted.map_err(|_| ApiError::Invalid("the count must be a whole number, or all"))?;
    let (holder, mut store) = (Holder::find(&admin, id.clone()).await?, QueueReader::new(&admin));
    let (mut left, mut cut) = (wanted, None);
    loop {
        left = holder.drop_oldest(&admin, left, cut).await?;
        // What is left to drop is the start of a longer tail. Only the store knows where that part ends.
        let tail = holder.held().pop().filter(|_| left > 0 && wanted != u64::MAX).map(|held| held.place);
        let Some(Place::Queued(Lost::Stored(queue, tail @ Selection::Range { after, .. }, _))) = tail else { break };
        let fetched = store.fetch(queue, &tail).await?;
        let entries = &fetched.entries[..fetched.entries.len().min(left as usize)];
        let Some(&(through, _)) = entries.last() else { break };
        let mut amount = Amount::default();
        entries.iter().for_each(|(_, delivery)| amount.add(Amount::one(delivery.message.view().size())));
        cut = Some(TailCut { after, through, amount });
    }
    tracing::info!(client = id, count = wanted - left, "an operator dropped messages");
    Ok(Json(Dropped { dropped: wanted - left }))
}

#[derive(Clone)]
enum Holder {
    Session(Arc<Session>),
    Group(Arc<Group>),
}

impl Holder {
    async fn find(admin: &AdminState, id: String) -> Result<Self, ApiError> {
        admin.catch_up().await;
        let find = move |manager: &Manager| match (manager.group(&id), manager.session_info(&id)) {
            (Some(group), _) => Ok(Self::Group(group)),
            (None, Some(info)) => Ok(Self::Session(info.session)),
            (None, None) => Err(ApiError::NoQueue(id)),
        };
        admin.inspect(find).await?
    }

    /// Single entries of one queue are joined, so that the store is asked for them together.
    fn held(&self) -> Vec<Held> {
        let mut all = match self {
            Self::Session(session) => session.lock().held(),
            Self::Group(group) => group.lock().held(),
        };
        all.dedup_by(|next, last| match (&mut last.place, &next.place) {
            (Place::Queued(lost), Place::Queued(more)) => next.is_in_flight == last.is_in_flight && lost.join(more),
            _ => false,
        });
        all
    }

    /// Returns how many of `most` are left to drop. It runs on the manager, so that the holder does not end or move meanwhile.
    async fn drop_oldest(&self, admin: &AdminState, mut most: u64, cut: Option<TailCut>) -> Result<u64, ApiError> {
        let (holder, (reply, answer)) = (self.clone(), oneshot::channel());
        let task = move |_: &mut Manager, cx: &mut Context<'_, '_>| {
            match holder {
                Self::Session(session) => session.lock().drop_oldest(&mut most, cut, cx.turn),
                Self::Group(group) => group.lock().drop_oldest(&mut most, cut, cx.turn),
            }
            cx.turn.require_commit();
            reply.send((most, cx.turn.take_commit_point())).ok();
        };
        admin.broker().commands.send(Command::Run(Box::new(task))).map_err(|_| admin.manager_error())?;
        let (left, commit_point) = answer.await.map_err(|_| admin.manager_error())?;
        admin.commit(commit_point).await.map(|()| left)
    }
}

/// Asks the store for entries of queues, as a consumer of none.
struct QueueReader {
    admin: Arc<AdminState>,
    id: SessionId,
    answers: mpsc::UnboundedReceiver<Fetched>,
}

/// It has one request out at a time.
struct Answers(mpsc::UnboundedSender<Fetched>);

impl QueueReader {
    fn new(admin: &Arc<AdminState>) -> Self {
        /// Far above the ids of sessions.
        static NEXT_ID: AtomicU64 = AtomicU64::new(u64::MAX - 1);
        let (id, (sender, answers)) = (SessionId(NEXT_ID.fetch_sub(1, Relaxed)), mpsc::unbounded_channel());
        if let Some(store) = &admin.broker().env.store {
            store.consumers.insert(id, Arc::new(Answers(sender)));
        }
        Self { admin: admin.clone(), id, answers }
    }

    async fn fetch(&mut self, queue: SessionId, selection: &Selection) -> Result<Fetched, ApiError> {
        let is_asked = self.admin.broker().env.backend.fetch(selection.fetch(self.id, queue, FETCH_SIZE));
        if is_asked { self.answers.recv().await } else { None }.ok_or(ApiError::Stopping)
    }
}

impl Drop for QueueReader {
    fn drop(&mut self) {
        if let Some(store) = &self.admin.broker().env.store {
            store.consumers.remove(&self.id);
        }
    }
}

impl Consumer for Answers {
    fn handle_fetched(self: Arc<Self>, fetched: Fetched, _: &mut Turn<'_>) {
        self.0.send(fetched).ok();
    }
}

fn as_delivered(Delivery { message, options }: &Delivery) -> MessageRef<'_> {
    MessageRef { qos: options.qos, retain: options.retain, ..message.view() }
}

async fn read_entry(admin: &AdminState, stream: StreamId, offset: u64) -> Result<Page, ApiError> {
    let mut reader = admin.handles.streams.as_ref().ok_or(ApiError::NoStore)?.reader();
    let query = StreamQuery { end: offset.saturating_add(1), ..StreamQuery::new(stream, Start::Offset(offset), 1) };
    Ok(blocking(move || reader.read(&query)).await??)
}

const FETCH_SIZE: u64 = 256 * 1024;

//! Clients and sessions. A client is a session that is online.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Deserialize;
use tokio::sync::oneshot;
use tracing::info;
use utoipa::IntoParams;

use super::page::{Page, page_size};
use crate::admin::caller::Caller;
use crate::admin::error::{Answer, ApiError, Failure};
use crate::admin::report::{SessionDetail, SessionSummary};
use crate::admin::search::Search;
use crate::admin::state::{Admin, AdminState};
use crate::broker::manager::{Command, Manager};
use crate::broker::session::{Eviction, Session};
use crate::observe::{Event, clip};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    /// Part of the client id, the user name or the address, or a filter that one of those matches.
    #[serde(default)]
    #[param(value_type = String, required = false)]
    search: Search,
    /// A search that is a topic or a filter also finds the clients whose subscriptions overlap it.
    #[serde(default)]
    subscriptions: bool,
    /// The `next` of the page before.
    after: Option<String>,
    /// 100 unless given, and 1,000 at most.
    limit: Option<usize>,
}

/// The clients that are connected, in the order of their ids.
#[utoipa::path(get, path = "/clients", security(("token" = ["viewer"])), params(Listing), responses((status = OK, body = Page<SessionSummary>)))]
pub async fn list_clients(State(admin): Admin, Query(listing): Query<Listing>) -> Answer<Page<SessionSummary>> {
    listing.page(&admin, true).await.map(Json)
}

/// All sessions, in the order of their client ids.
#[utoipa::path(get, path = "/sessions", security(("token" = ["viewer"])), params(Listing), responses((status = OK, body = Page<SessionSummary>)))]
pub async fn list_sessions(State(admin): Admin, Query(listing): Query<Listing>) -> Answer<Page<SessionSummary>> {
    listing.page(&admin, false).await.map(Json)
}

/// One client that is connected.
#[utoipa::path(get, path = "/clients/{id}", security(("token" = ["viewer"])), responses((status = OK, body = SessionDetail), (status = 404, body = Failure)))]
pub async fn show_client(State(admin): Admin, Path(id): Path<String>) -> Answer<SessionDetail> {
    let detail = SessionDetail::find(&admin, &id).await?.filter(|(detail, _)| detail.summary.online);
    Ok(Json(detail.ok_or(ApiError::NotConnected(id))?.0))
}

/// One session.
#[utoipa::path(get, path = "/sessions/{id}", security(("token" = ["viewer"])), responses((status = OK, body = SessionDetail), (status = 404, body = Failure)))]
pub async fn show_session(State(admin): Admin, Path(id): Path<String>) -> Answer<SessionDetail> {
    Ok(Json(SessionDetail::find(&admin, &id).await?.ok_or(ApiError::NoSession(id))?.0))
}

/// Disconnects a client. Its session stays, its Will is published, and it may connect again.
#[utoipa::path(delete, path = "/clients/{id}", security(("token" = ["operator"])), responses((status = NO_CONTENT), (status = 404, body = Failure)))]
pub async fn kick(
    State(admin): Admin,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Result<StatusCode, ApiError> {
    let wanted = id.clone();
    let info = admin.inspect(move |manager| manager.session_info(&wanted)).await?;
    let online = info.filter(|info| info.offline_since.is_none()).ok_or(ApiError::NotConnected(id))?;
    note_kick(&admin, &online.session.client_id, &caller, false);
    let turn = &mut admin.broker().turn(admin.now());
    online.session.lock().evict(Eviction::Kicked, turn);
    Ok(StatusCode::NO_CONTENT)
}

/// Ends a session, with its subscriptions and its queue, and disconnects its client.
#[utoipa::path(delete, path = "/sessions/{id}", security(("token" = ["admin"])), responses((status = NO_CONTENT), (status = 404, body = Failure)))]
pub async fn delete_session(
    State(admin): Admin,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Result<StatusCode, ApiError> {
    if !end_session(&admin, &id.as_str().into(), &caller).await? {
        return Err(ApiError::NoSession(id));
    }
    info!(client = id, by = %caller, "an operator deleted the session");
    Ok(StatusCode::NO_CONTENT)
}

/// Says whether this node had the session.
pub(super) async fn end_session(admin: &AdminState, id: &Arc<str>, caller: &Caller) -> Result<bool, ApiError> {
    let (reply, ended) = oneshot::channel();
    admin.broker().commands.send(Command::Delete(id.clone(), reply)).map_err(|_| admin.manager_error())?;
    let Ok(commit_point) = ended.await else { return Ok(false) };
    note_kick(admin, id, caller, true);
    admin.commit(commit_point).await.map(|()| true)
}

fn note_kick(admin: &AdminState, id: &Arc<str>, caller: &Caller, ends_session: bool) {
    admin.broker().env.observers.recorder.record(id, admin.now(), Event::Kicked { by: clip(caller), ends_session });
}

impl Listing {
    async fn page(&self, admin: &AdminState, only_online: bool) -> Result<Page<SessionSummary>, ApiError> {
        let (sorted, size) = (admin.sorted_sessions(self.after.is_some()).await?, page_size(self.limit));
        let start = sorted.partition_point(|session| Some(&*session.client_id) <= self.after.as_deref());
        let mut ids = Vec::new();
        for sessions in sorted[start..].chunks(SEARCHED_AT_ONCE) {
            if ids.len() <= size {
                let listed = sessions.iter().filter(|session| !only_online || session.lock().is_online());
                ids.extend(self.matching(listed.cloned().collect(), admin).await?);
            }
        }
        let next = (ids.len() > size).then(|| ids[size - 1].to_string());
        let infos = admin
            .inspect(move |manager| Vec::from_iter(ids.iter().take(size).filter_map(|id| manager.session_info(id))));
        let summaries = infos.await?.into_iter().map(|info| SessionSummary::of(&info, admin));
        let mut summaries = summaries.filter(|item| item.online || !only_online).peekable();
        let mut space = admin.capacity.list_space();
        let items = Vec::from_iter(std::iter::from_fn(|| summaries.next_if(|item| space.take(item))));
        let cut = summaries.peek().and(items.last()).map(|last| last.client_id.clone());
        Ok(Page { items, next: cut.or(next) })
    }

    async fn matching(&self, sessions: Vec<Arc<Session>>, admin: &AdminState) -> Result<Vec<Arc<str>>, ApiError> {
        let search = self.search.clone();
        let select = move |manager: Option<&Manager>| {
            let matches = |session: &&Arc<Session>| {
                let (id, principal) = (&*session.client_id, session.principal());
                search.matches_any([Some(id), principal.identity.user()])
                    || search.is_in(&principal.peer.address.to_string())
                    || manager.is_some_and(|manager| manager.filters(id).any(|filter| search.overlaps(filter)))
            };
            Vec::from_iter(sessions.iter().filter(matches).map(|session| session.client_id.clone()))
        };
        if self.subscriptions { admin.inspect(move |manager| select(Some(manager))).await } else { Ok(select(None)) }
    }
}

/// The manager looks at their subscriptions, and clients wait for it meanwhile.
const SEARCHED_AT_ONCE: usize = 1000;

//! Bans.

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::page::{Page, page_size};
use super::times;
use crate::admin::caller::Caller;
use crate::admin::error::{Answer, ApiError, Failure};
use crate::admin::search::Search;
use crate::admin::state::Admin;
use crate::auth::directory::{Ban, BanTarget, Change, Directory};
use crate::base::Timestamp;

/// One of `address`, `user` and `client_id` is not null.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct BanInfo {
    /// A range, such as `203.0.113.7/32`.
    pub address: Option<String>,
    pub user: Option<String>,
    pub client_id: Option<String>,
    pub since: String,
    /// Null for ever.
    pub until: Option<String>,
    pub reason: Option<String>,
    /// Null for an automatic ban, which only the node that was asked has.
    pub by: Option<String>,
}

/// Give one of `address`, `user` and `client_id`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewBan {
    /// An IP address or a range.
    address: Option<String>,
    user: Option<String>,
    client_id: Option<String>,
    /// A length of time such as `24h`, or the time at which it ends. For ever unless given.
    #[serde(rename = "for", alias = "until")]
    end: Option<String>,
    reason: Option<String>,
}

/// Give one of these.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Target {
    /// An IP address or a range, as it was banned.
    address: Option<String>,
    user: Option<String>,
    client_id: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    /// Part of the address, the user, the client id or the reason, or a filter that one of those matches.
    #[serde(default)]
    #[param(value_type = String, required = false)]
    search: Search,
    /// The `next` of the page before.
    after: Option<String>,
    /// 100 unless given, and 1,000 at most.
    limit: Option<usize>,
}

/// The bans that are in force: of addresses, then of users, then of client ids.
#[utoipa::path(get, path = "/bans", security(("token" = ["viewer"])), params(Listing), responses((status = OK, body = Page<BanInfo>)))]
pub async fn list_bans(State(admin): Admin, Query(listing): Query<Listing>) -> Answer<Page<BanInfo>> {
    let Listing { search, after, limit } = listing;
    let after = after.map(|text| serde_json::from_str::<BanTarget>(&text)).transpose();
    let after = after.map_err(|_| ApiError::Invalid("after must be the next of an earlier page"))?;
    let (size, now, mut bans) = (page_size(limit), Timestamp::wall(), admin.handles.network.automatic_bans.all());
    let matches = |Ban { target, reason, .. }: &Ban| {
        let name = match target {
            BanTarget::Address(range) => &range.to_string(),
            BanTarget::User(name) | BanTarget::ClientId(name) => name,
        };
        search.matches(name) || reason.as_ref().is_some_and(|reason| search.is_in(reason))
    };
    bans.retain(|ban| Some(&ban.target) > after.as_ref() && matches(ban));
    // Logins wait for the directory behind a change that waits for this, so it is read a batch at a time.
    let (mut place, enough) = (after, bans.len() + size + 1);
    while bans.len() < enough {
        let batch = Vec::from_iter(admin.directory().read().bans.after(place.as_ref()).take(size + 1).cloned());
        let Some(last) = batch.last() else { break };
        place = Some(last.target.clone());
        bans.extend(batch.into_iter().filter(|ban| ban.is_in_force(now) && matches(ban)));
        tokio::task::yield_now().await;
    }
    bans.sort_by(|a, b| a.target.cmp(&b.target));
    let Page { items, next } = Page::cut(bans, size, |ban| serde_json::json!(ban.target).to_string());
    Ok(Json(Page { items: items.into_iter().map(BanInfo::of).collect(), next }))
}

/// Bans an address range, a user or a client id, and disconnects whom that concerns. It replaces a ban of the same.
#[utoipa::path(post, path = "/bans", security(("token" = ["operator"])), responses(
    (status = CREATED, body = BanInfo), (status = 400, body = Failure)))]
pub async fn add_ban(
    State(admin): Admin,
    Extension(caller): Extension<Caller>,
    Json(NewBan { address, user, client_id, end, reason }): Json<NewBan>,
) -> Result<(StatusCode, Json<BanInfo>), ApiError> {
    let (target, since) = (Target { address, user, client_id }.parse()?, Timestamp::wall());
    let until = end.map(|text| times::parse_end("for", &text)).transpose()?;
    if until.is_some_and(|until| until <= since) {
        return Err(ApiError::Invalid("the ban would have ended already"));
    } else if reason.as_ref().is_some_and(|reason| reason.len() > MAX_REASON) {
        return Err(ApiError::Invalid("a reason may have 1,024 bytes at most"));
    }
    let ban = Ban { target, since, until, reason, by: Some(caller.who) };
    let add = move |directory: &Directory| {
        let bans = &directory.read().bans;
        // Each new ban clears some that have ended, so those do not pile up.
        let neighbours = bans.after(Some(&ban.target)).chain(bans.after(None)).take(bans.count().min(SWEPT));
        let ended = neighbours.filter(|other| !other.is_in_force(since));
        let mut changes = Vec::from_iter(ended.map(|other| Change::DeleteBan(other.target.clone().into())));
        if bans.count() - changes.len() >= MAX_BANS && bans.get(&ban.target, since).is_none() {
            return Err(ApiError::TooManyEntries("bans", MAX_BANS));
        }
        changes.push(Change::Ban(ban.clone().into()));
        Ok((changes, (StatusCode::CREATED, Json(BanInfo::of(ban.clone())))))
    };
    admin.change_directory(add).await
}

/// Lifts a ban, and this node's automatic ones of the same address or client id.
#[utoipa::path(delete, path = "/bans", security(("token" = ["operator"])), params(Target), responses(
    (status = NO_CONTENT), (status = 400, body = Failure), (status = 404, body = Failure)))]
pub async fn delete_ban(State(admin): Admin, Query(target): Query<Target>) -> Result<StatusCode, ApiError> {
    let target = target.parse()?;
    let was_automatic = admin.handles.network.automatic_bans.lift(&target);
    let delete = move |directory: &Directory| match directory.read().bans.get(&target, Timestamp::wall()) {
        Some(_) => Ok((vec![Change::DeleteBan(target.clone().into())], StatusCode::NO_CONTENT)),
        None if was_automatic => Ok((Vec::new(), StatusCode::NO_CONTENT)),
        None => Err(ApiError::NotBanned(target.clone())),
    };
    admin.change_directory(delete).await
}

impl Target {
    fn parse(self) -> Result<BanTarget, ApiError> {
        let name = |text: String| {
            let fits = (1..=u16::MAX.into()).contains(&text.len());
            fits.then_some(text).ok_or(ApiError::Invalid("a user or a client id must have 1 to 65,535 bytes"))
        };
        match (self.address, self.user, self.client_id) {
            (Some(text), None, None) => BanTarget::address(text.trim())
                .ok_or(ApiError::Invalid("the address must be an IP address, or a range such as 203.0.113.0/24")),
            (None, Some(user), None) => name(user).map(BanTarget::User),
            (None, None, Some(id)) => name(id).map(BanTarget::ClientId),
            _ => Err(ApiError::Invalid("give one of address, user and client_id")),
        }
    }
}

impl BanInfo {
    fn of(Ban { target, since, until, reason, by }: Ban) -> Self {
        let (address, user, client_id) = match target {
            BanTarget::Address(range) => (Some(range.to_string()), None, None),
            BanTarget::User(user) => (None, Some(user), None),
            BanTarget::ClientId(id) => (None, None, Some(id)),
        };
        Self { address, user, client_id, since: times::text(since), until: until.map(times::text), reason, by }
    }
}

const MAX_BANS: usize = 1_000_000;
const MAX_REASON: usize = 1024;
const SWEPT: usize = 256;

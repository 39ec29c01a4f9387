//! The users of the directory, one at a time.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use futures_util::StreamExt;
use futures_util::future::join_all;
use hyper::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use super::page::{Page, page_size};
use super::sessions::end_session;
use super::times;
use crate::admin::auditing::AuditDetails;
use crate::admin::caller::Caller;
use crate::admin::error::{Answer, ApiError, Failure};
use crate::admin::nodes::{Question, require_all};
use crate::admin::search::Search;
use crate::admin::state::{Admin, AdminState, blocking};
use crate::auth::directory::{Change, Directory, Scope, User};
use crate::auth::{Hash, MAX_PASSWORD, hash_passwords, new_password};
use crate::base::Timestamp;
use crate::broker::session::{Lifetime, Session};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct UserInfo {
    pub name: String,
    pub roles: Vec<String>,
    pub has_password: bool,
    /// Whether the password also serves SCRAM logins. An imported hash of Mosquitto's does not.
    pub serves_scram: bool,
    pub disabled: bool,
    pub expires: Option<String>,
    pub expired: bool,
    /// The user's own pattern for client ids, in place of the listener's.
    pub client_id: Option<String>,
    /// Only in the answer to the request that had it generated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<String>,
    /// Only in the answer to the request that added it: the password file has the name too, and no longer admits it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replaces_password_file: bool,
}

/// At most one of `password`, `hash` and `generate` may be given. Without any, the password stays as it is.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UserFields {
    /// Null removes the password.
    #[serde(default, deserialize_with = "given")]
    password: Option<Option<String>>,
    /// As in a password file.
    hash: Option<String>,
    /// Make up a password, which the answer shows once.
    #[serde(default)]
    generate: bool,
    /// Each must exist.
    roles: Option<Vec<String>>,
    /// A time, a date, or a length of time such as `90d`. Null for never.
    #[serde(default, deserialize_with = "given")]
    expires: Option<Option<String>>,
    disabled: Option<bool>,
    /// Such as `%u-*`, or `*` for any. Null for the listener's.
    #[serde(default, deserialize_with = "given")]
    client_id: Option<Option<String>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DeletedUser {
    pub sessions_ended: usize,
    /// Those that outlast their connections, and so go on queueing.
    pub sessions_kept: usize,
    pub certificates_revoked: usize,
    /// The password file has the name too, and goes on admitting it.
    pub in_password_file: bool,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    /// Part of the name, or a filter that it matches.
    #[serde(default)]
    #[param(value_type = String, required = false)]
    search: Search,
    /// Only users with this role.
    role: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    /// 100 unless given, and 1,000 at most.
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Putting {
    /// Refuse if the user exists.
    #[serde(default)]
    new: bool,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Deletion {
    /// Also end the user's sessions, with their queues. This works for a name that the directory lacks too.
    #[serde(default)]
    end_sessions: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Create,
    Replace,
    Update,
}

/// The route on which a partition is asked about a user's sessions, or told to end them.
pub(super) const SESSIONS_ROUTE: &str = "/sessions-of";

/// The users in the order of their names.
#[utoipa::path(get, path = "/users", security(("token" = ["viewer"])), params(Listing), responses(
    (status = OK, body = Page<UserInfo>), (status = 409, body = Failure)))]
pub async fn list_users(State(admin): Admin, Query(listing): Query<Listing>) -> Answer<Page<UserInfo>> {
    admin.require_directory()?;
    blocking(move || Json(listing.page(admin.directory()))).await
}

/// One user.
#[utoipa::path(get, path = "/users/{name}", security(("token" = ["viewer"])), responses(
    (status = OK, body = UserInfo), (status = 404, body = Failure), (status = 409, body = Failure)))]
pub async fn show_user(State(admin): Admin, Path(name): Path<String>) -> Answer<UserInfo> {
    admin.require_directory()?;
    Ok(Json(UserInfo::of(admin.directory().user(&name).ok_or(ApiError::NoEntry("user", name))?)))
}

/// Adds a user, or replaces one. Fields that are left out get their defaults, apart from the password.
#[utoipa::path(put, path = "/users/{name}", security(("token" = ["admin"])), params(Putting), responses(
    (status = OK, body = UserInfo), (status = CREATED, body = UserInfo), (status = 400, body = Failure), (status = 409, body = Failure)))]
pub async fn put_user(
    State(admin): Admin,
    Path(name): Path<String>,
    Query(Putting { new }): Query<Putting>,
    Json(fields): Json<UserFields>,
) -> Result<(StatusCode, Json<UserInfo>), ApiError> {
    save(&admin, name, fields, if new { Mode::Create } else { Mode::Replace }).await
}

/// Changes the fields that are given.
#[utoipa::path(patch, path = "/users/{name}", security(("token" = ["admin"])), responses(
    (status = OK, body = UserInfo), (status = 400, body = Failure), (status = 404, body = Failure), (status = 409, body = Failure)))]
pub async fn patch_user(
    State(admin): Admin,
    Path(name): Path<String>,
    Json(fields): Json<UserFields>,
) -> Result<(StatusCode, Json<UserInfo>), ApiError> {
    save(&admin, name, fields, Mode::Update).await
}

/// Deletes a user, disconnects its clients, and revokes the certificates that are recorded under its name.
#[utoipa::path(delete, path = "/users/{name}", security(("token" = ["admin"])), params(Deletion), responses(
    (status = OK, body = DeletedUser), (status = 404, body = Failure), (status = 409, body = Failure)))]
pub async fn delete_user(
    State(admin): Admin,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Query(Deletion { end_sessions }): Query<Deletion>,
) -> Result<(Extension<AuditDetails>, Json<DeletedUser>), ApiError> {
    admin.require_directory()?;
    let (deleted, now) = (name.clone(), Timestamp::wall());
    let revoked = admin.change_directory(move |directory: &Directory| {
        let contents = directory.read();
        if contents.users.get(&deleted).is_none() {
            return Ok((Vec::new(), None));
        }
        let valid = contents.certificates.named(&deleted).filter(|(_, state)| state.revoked.is_none());
        let revocations = valid.map(|(id, state)| Change::Certificate(id.clone().into(), state.revoked_at(now)));
        let changes = Vec::from_iter(revocations.chain([Change::DeleteUser(deleted.clone())]));
        let revoked = changes.len() - 1;
        Ok((changes, Some(revoked)))
    });
    let revoked = revoked.await?;
    // Its sessions have recorded the roles that they keep.
    admin.catch_up().await;
    let (sessions_ended, sessions_kept) = if end_sessions {
        (end_all_sessions(&admin, &name, caller).await?, 0)
    } else {
        let Json(own) = count_own_sessions(State(admin.clone()), Path(name.clone())).await?;
        (0, own + ask_about_sessions(&admin, &Method::GET, &name, &caller).await.0)
    };
    if revoked.is_none() && sessions_ended == 0 {
        return Err(ApiError::NoEntry("user", name));
    }
    let policies = admin.broker().env.settings.listener_policies.load();
    let in_password_file = policies.0.iter().any(|policy| policy.auth.lists(&name));
    let outcome =
        DeletedUser { sessions_ended, sessions_kept, certificates_revoked: revoked.unwrap_or(0), in_password_file };
    Ok((Extension(AuditDetails(json!(outcome))), Json(outcome)))
}

/// How many of a user's sessions in this partition outlast their connections.
pub(super) async fn count_own_sessions(State(admin): Admin, Path(name): Path<String>) -> Answer<usize> {
    Ok(Json(
        sessions_of(&admin, &name).await?.iter().filter(|session| session.lifetime != Lifetime::Connection).count(),
    ))
}

/// Ends those of a user's sessions that this partition holds, and says how many.
pub(super) async fn end_own_sessions(
    State(admin): Admin,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
) -> Answer<usize> {
    let (sessions, mut count) = (sessions_of(&admin, &name).await?, 0);
    for sessions in sessions.chunks(ENDED_AT_ONCE) {
        for outcome in join_all(sessions.iter().map(|session| end_session(&admin, &session.client_id, &caller))).await {
            count += usize::from(outcome?);
        }
    }
    Ok(Json(count))
}

async fn end_all_sessions(admin: &Arc<AdminState>, name: &str, caller: Caller) -> Result<usize, ApiError> {
    let Json(own) = end_own_sessions(State(admin.clone()), Extension(caller.clone()), Path(name.into())).await?;
    let (others, silent) = ask_about_sessions(admin, &Method::DELETE, name, &caller).await;
    require_all(silent).map(|()| own + others)
}

/// Returns the sum of what a cluster's other partitions say, and the nodes that say nothing.
async fn ask_about_sessions(
    admin: &Arc<AdminState>,
    method: &Method,
    name: &str,
    caller: &Caller,
) -> (usize, Vec<String>) {
    let uri = format!("{SESSIONS_ROUTE}/{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
    let others = admin.other_partitions(&[crate::broker::cluster::Role::Sessions]);
    let (counts, silent) = admin.gather::<usize>(&others, &Question::new(method, uri, Some(caller))).await;
    (counts.iter().sum(), silent)
}

async fn sessions_of(admin: &Arc<AdminState>, name: &str) -> Result<Vec<Arc<Session>>, ApiError> {
    let (admin, name) = (admin.clone(), name.to_owned());
    blocking(move || {
        let mut sessions = admin.broker().sessions_in(Scope { users: vec![name.clone()], ..Scope::default() });
        sessions.retain(|session| session.principal().identity.owner() == Some(&name));
        sessions
    })
    .await
}

async fn save(
    admin: &Arc<AdminState>,
    name: String,
    fields: UserFields,
    mode: Mode,
) -> Result<(StatusCode, Json<UserInfo>), ApiError> {
    admin.require_directory()?;
    let blank = User::named(&name)?;
    let UserFields { password, hash, generate, roles, expires, disabled, client_id } = fields;
    let expires = expires.map(|end| end.map(|text| times::parse_end("expires", &text)).transpose()).transpose()?;
    let client_id = client_id.map(|pattern| pattern.map(|text| text.parse()).transpose()).transpose()?;
    let generated = generate.then(new_password);
    let hash = match (password, hash, &generated) {
        (None, None, None) => None,
        (Some(None), None, None) => Some(None),
        (None, Some(text), None) => Some(Some(Hash::parse(&text)?)),
        (Some(Some(password)), None, None) => Some(Some(hash_of(password, admin.directory().user(&name)).await?)),
        (None, None, Some(password)) => Some(Some(hash_of(password.clone(), None).await?)),
        _ => return Err(ApiError::Invalid("give only one of password, hash and generate")),
    };
    let saved = admin.change_directory(move |directory: &Directory| {
        let contents = directory.read();
        let earlier = contents.users.get(&name);
        let base = match (earlier.map(|earlier| earlier.decode()), mode) {
            (Some(_), Mode::Create) => return Err(ApiError::EntryExists("user", name.clone())),
            (None, Mode::Update) => return Err(ApiError::NoUserToChange(name.clone())),
            (None, _) if contents.users.count() >= MAX_USERS => {
                return Err(ApiError::TooManyEntries("users", MAX_USERS));
            }
            (None, _) => blank.clone(),
            (Some(earlier), Mode::Replace) => User { hash: earlier.hash, ..blank.clone() },
            (Some(earlier), Mode::Update) => earlier,
        };
        if let Some(unknown) = roles.iter().flatten().find(|&role| !contents.roles.contains_key(role)) {
            return Err(ApiError::UnknownRole(unknown.clone()));
        }
        let user = User {
            hash: hash.clone().unwrap_or(base.hash),
            roles: roles.clone().unwrap_or(base.roles),
            expires: expires.unwrap_or(base.expires),
            is_disabled: disabled.unwrap_or(base.is_disabled),
            client_id: client_id.clone().unwrap_or(base.client_id),
            ..base
        };
        let (user, status) = (user.encode()?, if earlier.is_some() { StatusCode::OK } else { StatusCode::CREATED });
        let change = earlier.is_none_or(|earlier| !earlier.is_same(&user)).then(|| Change::User(user.clone()));
        Ok((Vec::from_iter(change), (status, user)))
    });
    let (status, user) = saved.await?;
    let user = user.decode();
    let replaces_password_file = status == StatusCode::CREATED && replaces_password_file(admin, &user);
    Ok((status, Json(UserInfo { password: generated, replaces_password_file, ..UserInfo::of(user) })))
}

pub(super) fn replaces_password_file(admin: &AdminState, user: &User) -> bool {
    admin.broker().env.settings.listener_policies.load().0.iter().any(|it| it.auth.has_other_password_for(user))
}

async fn hash_of(password: String, earlier: Option<User>) -> Result<Hash, ApiError> {
    if !(1..=MAX_PASSWORD).contains(&password.len()) {
        return Err(ApiError::Invalid("a password must be from 1 to 65,535 bytes long"));
    }
    let mut hashes = hash_passwords([(password, earlier.and_then(|user| user.hash))].into_iter());
    hashes.next().await.and_then(Result::ok).ok_or(ApiError::HashingBusy)
}

impl UserInfo {
    fn of(User { name, hash, roles, expires, is_disabled, client_id }: User) -> Self {
        Self {
            name,
            roles,
            has_password: hash.is_some(),
            serves_scram: hash.is_some_and(|hash| hash.serves_scram()),
            disabled: is_disabled,
            expires: expires.map(times::text),
            expired: expires.is_some_and(|expires| expires <= Timestamp::wall()),
            client_id: client_id.map(|pattern| pattern.to_string()),
            password: None,
            replaces_password_file: false,
        }
    }
}

impl Listing {
    /// It may look at every user, so it blocks.
    fn page(&self, directory: &Directory) -> Page<UserInfo> {
        let size = page_size(self.limit);
        let users = directory.users_after(self.after.as_deref().unwrap_or_default());
        let found = users.filter(|user| self.search.matches(user.name()));
        let found = found
            .map(|user| user.decode())
            .filter(|user| self.role.as_ref().is_none_or(|role| user.roles.contains(role)));
        Page::cut(found.take(size + 1).map(UserInfo::of).collect(), size, |user| user.name.clone())
    }
}

/// Tells a null, which is `Some(None)`, from a field that is left out.
fn given<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

pub(super) const MAX_USERS: usize = 10_000_000;

/// Their endings share a commit.
const ENDED_AT_ONCE: usize = 1000;

//! The roles of the directory.

use std::ops::Bound;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::page::{Page, page_size};
use crate::admin::error::{Answer, ApiError, Failure};
use crate::admin::search::Search;
use crate::admin::state::Admin;
use crate::auth::directory::{Change, Contents, Directory, Role, RoleDefinition};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct RoleInfo {
    pub name: String,
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
    pub deny: Vec<String>,
    pub deny_publish: Vec<String>,
    pub deny_subscribe: Vec<String>,
    pub priority: i32,
    /// How many users of the directory name it.
    pub users: u64,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    /// Part of the name or of one of its filters, or a filter that overlaps one.
    #[serde(default)]
    #[param(value_type = String, required = false)]
    search: Search,
    /// The `next` of the page before.
    after: Option<String>,
    /// 100 unless given, and 1,000 at most.
    limit: Option<usize>,
}

/// The roles in the order of their names.
#[utoipa::path(get, path = "/roles", security(("token" = ["viewer"])), params(Listing), responses(
    (status = OK, body = Page<RoleInfo>), (status = 409, body = Failure)))]
pub async fn list_roles(
    State(admin): Admin,
    Query(Listing { search, after, limit }): Query<Listing>,
) -> Answer<Page<RoleInfo>> {
    admin.require_directory()?;
    let (directory, size) = (admin.directory(), page_size(limit));
    let range = (Bound::Excluded(after.unwrap_or_default()), Bound::Unbounded);
    let all = Vec::from_iter(directory.read().roles.range(range).map(|(_, role)| role.clone()));
    let roles = Vec::from_iter(all.into_iter().filter(|role| matches(role, &search)).take(size + 1));
    let items =
        admin.capacity.list_space().fill(roles.iter().take(size).map(|role| RoleInfo::of(role, &directory.read())));
    Ok(Json(Page { next: items.last().filter(|_| roles.len() > items.len()).map(|last| last.name.clone()), items }))
}

/// One role.
#[utoipa::path(get, path = "/roles/{name}", security(("token" = ["viewer"])), responses(
    (status = OK, body = RoleInfo), (status = 404, body = Failure), (status = 409, body = Failure)))]
pub async fn show_role(State(admin): Admin, Path(name): Path<String>) -> Answer<RoleInfo> {
    admin.require_directory()?;
    find(&admin.directory().read(), &name).map(Json)
}

/// Adds a role, or replaces one. Its users' connections and sessions get the new rights at once.
#[utoipa::path(put, path = "/roles/{name}", security(("token" = ["admin"])), responses(
    (status = OK, body = RoleInfo), (status = CREATED, body = RoleInfo), (status = 400, body = Failure), (status = 409, body = Failure)))]
pub async fn put_role(
    State(admin): Admin,
    Path(name): Path<String>,
    Json(definition): Json<RoleDefinition>,
) -> Result<(StatusCode, Json<RoleInfo>), ApiError> {
    admin.require_directory()?;
    let role = Arc::new(Role::new(&name, definition)?);
    let put = move |directory: &Directory| {
        let contents = directory.read();
        let (status, is_changed) = match contents.roles.get(&name) {
            Some(earlier) => (StatusCode::OK, earlier.definition != role.definition),
            None if contents.roles.len() >= MAX_ROLES => return Err(ApiError::TooManyEntries("roles", MAX_ROLES)),
            None => (StatusCode::CREATED, true),
        };
        let change = is_changed.then(|| Change::Role(role.clone()));
        Ok((Vec::from_iter(change), (status, Json(RoleInfo::of(&role, &contents)))))
    };
    admin.change_directory(put).await
}

/// Deletes a role, and shows what it was. Its users keep its name, which grants and denies nothing until it is set again.
#[utoipa::path(delete, path = "/roles/{name}", security(("token" = ["admin"])), responses(
    (status = OK, body = RoleInfo), (status = 404, body = Failure), (status = 409, body = Failure)))]
pub async fn delete_role(State(admin): Admin, Path(name): Path<String>) -> Answer<RoleInfo> {
    admin.require_directory()?;
    let delete =
        move |directory: &Directory| Ok((vec![Change::DeleteRole(name.clone())], find(&directory.read(), &name)?));
    admin.change_directory(delete).await.map(Json)
}

fn matches(role: &Role, search: &Search) -> bool {
    let RoleDefinition { publish, subscribe, deny, deny_publish, deny_subscribe, .. } = &role.definition;
    let mut filters = [publish, subscribe, deny, deny_publish, deny_subscribe].into_iter().flatten();
    search.is_in(&role.name) || filters.any(|filter| search.matches(filter))
}

fn find(contents: &Contents, name: &str) -> Result<RoleInfo, ApiError> {
    contents
        .roles
        .get(name)
        .map(|role| RoleInfo::of(role, contents))
        .ok_or_else(|| ApiError::NoEntry("role", name.into()))
}

impl RoleInfo {
    fn of(role: &Role, contents: &Contents) -> Self {
        let RoleDefinition { publish, subscribe, deny, deny_publish, deny_subscribe, priority } =
            role.definition.clone();
        let (name, users) = (role.name.clone(), contents.users.count_with_role(&role.name));
        Self { name, publish, subscribe, deny, deny_publish, deny_subscribe, priority, users }
    }

    pub fn into_definition(self) -> RoleDefinition {
        let Self { publish, subscribe, deny, deny_publish, deny_subscribe, priority, .. } = self;
        RoleDefinition { publish, subscribe, deny, deny_publish, deny_subscribe, priority }
    }
}

const MAX_ROLES: usize = 100_000;

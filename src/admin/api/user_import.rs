//! The users of the directory, in bulk.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::response::Response;
use axum::{Extension, Json};
use bytesize::ByteSize;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::timeout;
use utoipa::{IntoParams, ToSchema};

use super::users::{MAX_USERS, replaces_password_file};
use crate::admin::auditing::{AuditDetails, Requester};
use crate::admin::capacity::READ_TIMEOUT;
use crate::admin::error::{ApiError, Failure};
use crate::admin::lines::{Format, Lines};
use crate::admin::state::{Admin, AdminState, blocking};
use crate::auth::directory::user_file::{self, Row, Secret};
use crate::auth::directory::{Change, Directory, StoredUser, User};
use crate::auth::{hash_passwords, new_password};
use crate::base::release_memory;

#[derive(Clone, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// Check every row, and change nothing.
    #[serde(default)]
    dry_run: bool,
    /// Make up a password for each new user who would have none. The answer shows them once.
    #[serde(default)]
    generate: bool,
    /// Roles that every user gets beside those of its row, parted by commas.
    roles: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Imported {
    pub added: usize,
    /// A dry run checks no password against its hash, so it counts every row that has one here.
    pub changed: usize,
    pub unchanged: usize,
    pub ignored_columns: Vec<String>,
    /// Up to 100 of the new users whose names the password file has too, with passwords that no longer count.
    pub replacing_password_file: Vec<String>,
    /// Each user whose password was generated, with that password.
    #[schema(value_type = Vec<Vec<String>>)]
    pub passwords: Vec<[String; 2]>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ImportProgress {
    pub under_way: bool,
    pub hashed: usize,
    /// How many passwords there are to hash. It is 0 until all rows have been checked.
    pub passwords: usize,
}

/// What one row makes of its user.
struct Planned {
    line: u64,
    user: StoredUser,
    earlier: Option<StoredUser>,
    /// It is still to be hashed, and perhaps it was generated.
    password: Option<Box<(String, bool)>>,
}

/// Lets the next import begin when it is dropped.
struct UnderWay<'a>(&'a AdminState);

/// Adds and changes users, all or none.
///
/// The body is CSV with the columns `name`, `password` or `hash`, `roles`, `expires`, `disabled` and `client_id`, or a
/// password file. What a user has stays where the file has no column for it, and so does a password where its cell is empty.
#[utoipa::path(post, path = "/users", security(("token" = ["admin"])), params(Options),
    request_body(content = String, content_type = "text/csv"), responses(
    (status = OK, body = Imported), (status = 409, body = Failure), (status = 422, body = Failure), (status = 429, body = Failure)))]
pub async fn import_users(
    State(admin): Admin,
    Extension(requester): Extension<Requester>,
    Query(options): Query<Options>,
    body: Body,
) -> Result<(Extension<AuditDetails>, Json<Imported>), ApiError> {
    let under_way = admin.require_directory().and_then(|()| UnderWay::begin(&admin));
    // A sender whose connection is reset may never see a refusal, so the body is read all the same.
    let file = receive(body, under_way.is_ok()).await?;
    let (_under_way, dry_run, planning) = (under_way?, options.dry_run, admin.clone());
    let (mut plan, ignored_columns) = blocking(move || plan(&file, &options, planning.directory())).await??;
    let mut outcome = Imported { ignored_columns, ..Imported::default() };
    if !dry_run {
        outcome.passwords = hash_all(&mut plan, &admin, &requester).await?;
    }
    outcome.unchanged = plan.len();
    plan.retain(|one| one.password.is_some() || one.earlier.as_ref().is_none_or(|earlier| !earlier.is_same(&one.user)));
    outcome.added = plan.iter().filter(|one| one.earlier.is_none()).count();
    (outcome.changed, outcome.unchanged) = (plan.len() - outcome.added, outcome.unchanged - plan.len());
    if admin.directory().read().users.count() + outcome.added > MAX_USERS {
        return Err(ApiError::TooManyEntries("users", MAX_USERS));
    }
    if admin.handles.in_force.load().config.listeners.iter().any(|listener| listener.auth.password_file.is_some()) {
        let new = plan.iter().filter(|one| one.earlier.is_none()).map(|one| one.user.decode());
        let replacing = new.filter(|user| replaces_password_file(&admin, user));
        outcome.replacing_password_file = replacing.take(MAX_AUDITED).map(|user| user.name).collect();
    }
    let names = Vec::from_iter(plan.iter().take(MAX_AUDITED).map(|one| one.user.name()));
    let details = json!({ "added": outcome.added, "changed": outcome.changed, "first_names": names });
    if !dry_run {
        admin.change_directory(move |directory: &Directory| Ok((changes(&plan, directory)?, ()))).await?;
    }
    Ok((Extension(AuditDetails(details)), Json(outcome)))
}

/// How far the import on this node has come.
#[utoipa::path(get, path = "/users-import", security(("token" = ["viewer"])), responses((status = OK, body = ImportProgress)))]
pub async fn import_progress(State(admin): Admin) -> Json<ImportProgress> {
    let progress = *admin.import.lock();
    let (hashed, passwords) = progress.unwrap_or_default();
    Json(ImportProgress { under_way: progress.is_some(), hashed, passwords })
}

/// All users with their hashes, as CSV that can be imported again, and in which no cell runs as a formula.
#[utoipa::path(get, path = "/users-export", security(("token" = ["admin"])), responses(
    (status = OK, body = String, content_type = "text/csv"), (status = 409, body = Failure)))]
pub async fn export_users(State(admin): Admin) -> Result<Response, ApiError> {
    admin.require_directory()?;
    let directory = admin.handles.directory.clone();
    Lines::answer(&admin, Format::Csv, async move |lines| {
        let mut text = Vec::new();
        user_file::write_header(&mut text);
        for user in directory.users_after("") {
            user_file::write_row(&user.decode(), &mut text);
            if text.len() >= PIECE {
                lines.send(std::mem::take(&mut text)).await;
            }
        }
        lines.send(text).await;
        Ok(())
    })
}

async fn receive(body: Body, is_wanted: bool) -> Result<Vec<u8>, ApiError> {
    let (mut pieces, mut file, mut length) = (body.into_data_stream(), Vec::new(), 0);
    while let Some(piece) = timeout(READ_TIMEOUT, pieces.next()).await.map_err(|_| ApiError::Unfinished)? {
        let piece = piece.map_err(|_| ApiError::Unfinished)?;
        length += piece.len() as u64;
        if length > MAX_FILE {
            return Err(ApiError::FileTooLarge(ByteSize(MAX_FILE)));
        } else if is_wanted {
            file.extend_from_slice(&piece);
        }
    }
    Ok(file)
}

/// Gives the users in the order of their names, and the headings that were ignored. It blocks.
fn plan(file: &[u8], options: &Options, directory: &Directory) -> Result<(Vec<Planned>, Vec<String>), ApiError> {
    let for_all = Vec::from_iter(options.roles.iter().flat_map(|roles| roles.split(',')).map(String::from));
    if let Some(unknown) = for_all.iter().find(|&role| !directory.read().roles.contains_key(role)) {
        return Err(ApiError::UnknownRole(unknown.clone()));
    }
    let (mut plan, mut faults, mut count) = (Vec::new(), Vec::new(), 0);
    let mut report = |line: u64, fault: String| {
        count += 1;
        faults.extend((count <= MAX_NAMED).then_some((line, fault)));
    };
    let ignored = user_file::read(file, |line, row| {
        let planned = row.map_err(|fault| fault.to_string()).and_then(|row| {
            let name = row.name.clone();
            Planned::of(line, row, (&for_all, options.generate), directory).map_err(|fault| format!("{name}: {fault}"))
        });
        match planned {
            Ok(_) if plan.len() >= MAX_USERS => report(line, ApiError::TooManyEntries("users", MAX_USERS).to_string()),
            Ok(planned) => plan.push(planned),
            Err(fault) => report(line, fault),
        }
    })?;
    plan.sort_unstable_by(|a, b| (&a.user, a.line).cmp(&(&b.user, b.line)));
    for same in plan.chunk_by(|a, b| a.user == b.user) {
        let fault = || format!("{}: this user is on line {} already", same[0].user.name(), same[0].line);
        same[1..].iter().for_each(|repeat| report(repeat.line, fault()));
    }
    faults.sort();
    let lines = Vec::from_iter(faults.iter().map(|(line, fault)| format!("line {line}: {fault}")));
    if count == 0 { Ok((plan, ignored)) } else { Err(ApiError::BadRows(count, lines.join("\n"))) }
}

impl Planned {
    fn of(
        line: u64,
        row: Row,
        (for_all, generates): (&[String], bool),
        directory: &Directory,
    ) -> Result<Self, ApiError> {
        let Row { name, secret, roles, expires, is_disabled, client_id } = row;
        let contents = directory.read();
        let earlier = contents.users.get(&name).cloned();
        let base = earlier.as_ref().map_or_else(|| User { name, ..User::default() }, StoredUser::decode);
        let is_unknown = |&role: &&String| !contents.roles.contains_key(role) && !base.roles.contains(role);
        if let Some(unknown) = roles.iter().flatten().find(is_unknown) {
            return Err(ApiError::UnknownRole(format!("{unknown:.128}")));
        }
        drop(contents);
        let (hash, password) = match secret {
            Secret::Blank if generates && earlier.is_none() => (None, Some((new_password(), true))),
            Secret::Blank if earlier.is_none() => return Err(ApiError::Invalid(NO_PASSWORD)),
            Secret::Blank => (base.hash, None),
            Secret::None => (None, None),
            Secret::Hash(hash) => (Some(hash), None),
            Secret::Password(password) => (base.hash, Some((password, false))),
        };
        let user = User {
            hash,
            roles: [&roles.unwrap_or(base.roles), for_all].concat(),
            expires: expires.unwrap_or(base.expires),
            is_disabled: is_disabled.unwrap_or(base.is_disabled),
            client_id: client_id.unwrap_or(base.client_id),
            ..base
        };
        Ok(Self { line, user: user.encode()?, earlier, password: password.map(Box::new) })
    }
}

/// Gives the passwords that were generated. They would be lost on a sender that has left, so that ends the import.
async fn hash_all(
    plan: &mut [Planned],
    admin: &AdminState,
    requester: &Requester,
) -> Result<Vec<[String; 2]>, ApiError> {
    let mut unhashed = Vec::from_iter(plan.iter_mut().filter(|one| one.password.is_some()));
    let (count, mut generated, mut hashed) = (unhashed.len(), Vec::new(), 0);
    for batch in unhashed.chunks_mut(BATCH) {
        let mut passwords = Vec::new();
        for one in &mut *batch {
            let (password, is_generated) = *one.password.take().unwrap_or_default();
            generated.extend(is_generated.then(|| [one.user.name().into(), password.clone()]));
            passwords.push((password, one.user.decode().hash));
        }
        let hashes = hash_passwords(passwords.into_iter()).collect::<Vec<_>>().await;
        for (one, hash) in batch.iter_mut().zip(hashes) {
            one.user = User { hash: Some(hash.map_err(|_| ApiError::HashingBusy)?), ..one.user.decode() }.encode()?;
        }
        hashed += batch.len();
        *admin.import.lock() = Some((hashed, count));
        if requester.has_left() {
            return Err(ApiError::ImportAbandoned("its sender has left".into()));
        }
    }
    Ok(generated)
}

/// It blocks.
fn changes(plan: &[Planned], directory: &Directory) -> Result<Vec<Change>, ApiError> {
    let change = |Planned { user, earlier, .. }: &Planned| match (directory.read().users.get(user.name()), earlier) {
        (None, None) => Ok(Change::User(user.clone())),
        (Some(present), Some(earlier)) if present.is_same(earlier) => Ok(Change::User(user.clone())),
        _ => Err(ApiError::ImportAbandoned(format!("the user {:?} was changed meanwhile", user.name()))),
    };
    plan.iter().map(change).collect()
}

impl<'a> UnderWay<'a> {
    fn begin(admin: &'a Arc<AdminState>) -> Result<Self, ApiError> {
        match &mut *admin.import.lock() {
            Some(_) => return Err(ApiError::ImportUnderWay),
            progress => *progress = Some((0, 0)),
        }
        Ok(Self(admin))
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        *self.0.import.lock() = None;
        release_memory();
    }
}

const NO_PASSWORD: &str = "a new user needs a password or a hash; have one generated, or write none in the column hash for a user of a certificate";

const MAX_FILE: u64 = 1 << 30;

/// Of bad rows in the answer, and of users in the audit trail.
const MAX_NAMED: usize = 100_000;
const MAX_AUDITED: usize = 100;

/// The passwords that are hashed between two reports of progress.
const BATCH: usize = 128;
const PIECE: usize = 64 * 1024;

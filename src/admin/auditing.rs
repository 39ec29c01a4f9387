//! Putting requests into the audit trail.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{Query, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use tokio::sync::watch;

use super::caller::Caller;
use super::capacity::reads_own_body;
use super::error::{ApiError, AuditedError};
use super::state::{Admin, AdminState, blocking};
use crate::base::Timestamp;
use crate::observe::clip;
use crate::storage::audit::{AuditEntry, Outcome, Series};

/// What a route adds to its entry, as an extension of its answer. It must be an object, and hold no secret.
#[derive(Clone)]
pub struct AuditDetails(pub Value);

/// Each request for a change has one among its extensions. The change goes on if its sender leaves, unless it asks this.
#[derive(Clone)]
pub struct Requester(watch::Receiver<()>);

impl Requester {
    pub fn has_left(&self) -> bool {
        self.0.has_changed().is_err()
    }
}

/// Runs a change to its end, and answers only once that is recorded.
pub(super) async fn record(State(admin): Admin, mut request: Request, next: Next) -> Result<Response, ApiError> {
    let path = request.uri().path();
    let (is_publish, gives_secrets) =
        (path == "/api/v1/publish", matches!(path, "/api/v1/backup" | "/api/v1/users-export"));
    let is_harmless = request.method().is_safe() || path == "/api/v1/rules/try";
    let caller = request.extensions().get::<Caller>().filter(|_| gives_secrets || !is_harmless);
    let Some(caller) = caller else { return Ok(next.run(request).await) };
    // Other routes ignore the parameter, and make their change.
    let has_dry_run = matches!(path, "/api/v1/users" | "/api/v1/reload");
    let (mut entry, (_is_waiting, requester)) = (entry_for(&request, &caller.who, &caller.from), watch::channel(()));
    request.extensions_mut().insert(Requester(requester));
    let is_dry_run = has_dry_run && entry.details.get("dry_run").is_some_and(|value| value == "true");
    let audit = admin.handles.audit.clone().filter(|_| !is_dry_run);

    let change = async move {
        let Some(audit) = audit else { return Ok(next.run(request).await) };
        let request = add_body(request, &mut entry).await;
        let (noting, noted) = (audit.clone(), entry.clone());
        let begun = if is_publish { None } else { Some(blocking(move || noting.begin(&noted)).await?) };
        let response = next.run(request).await;
        add_outcome(&response, &mut entry);
        let series = match entry.outcome {
            _ if is_publish => Series::Publishes,
            // A change that failed for the broker's own reasons may have been made in part.
            Outcome::Failed if response.status().is_client_error() => Series::Refusals,
            _ => Series::Changes,
        };
        blocking(move || audit.record(series, &entry, begun)).await.map(|()| response)
    };
    tokio::spawn(change).await.map_err(|_| ApiError::Stopping)?
}

pub(super) async fn record_refusal(
    admin: &AdminState,
    series: Series,
    entry: AuditEntry,
    cause: &(impl Display + Sync),
) {
    if let Some(audit) = admin.handles.audit.clone() {
        let entry = AuditEntry { outcome: Outcome::Refused, error: Some(cause.to_string()), ..entry };
        blocking(move || audit.record(series, &entry, None)).await.ok();
    }
}

pub(super) fn entry_for(request: &Request, who: &str, from: &str) -> AuditEntry {
    let path = request.uri().path();
    let route = percent_decode_str(path.strip_prefix("/api/v1/").unwrap_or(path)).decode_utf8_lossy();
    let mut entry = AuditEntry::new(who, from, clip(format_args!("{} {route}", request.method())).into());
    let query = Query::<BTreeMap<String, String>>::try_from_uri(request.uri()).map(|query| query.0).unwrap_or_default();
    add_fields(query.into_iter().map(|(name, text)| (name, text.into())), &mut entry);
    entry
}

/// Tries again to write what a full disk has refused, and removes what is too old.
pub(super) async fn maintain(admin: Arc<AdminState>) {
    let Some(audit) = &admin.handles.audit else { return };
    for round in 1_u64.. {
        tokio::time::sleep(Duration::from_secs(5)).await;
        let (audit, shortens) = (audit.clone(), round % 120 == 0);
        if audit.unwritten() > 0 || shortens {
            blocking(move || if shortens { audit.shorten() } else { audit.flush() }).await.ok();
        }
    }
}

async fn add_body(request: Request, entry: &mut AuditEntry) -> Request {
    if reads_own_body(&request) || request.body().size_hint().exact().is_none_or(|size| size > MAX_READ) {
        return request;
    }
    let (head, body) = request.into_parts();
    // It is in memory already.
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    add_fields(serde_json::from_slice::<Map<_, _>>(&body).unwrap_or_default(), entry);
    Request::from_parts(head, Body::from(body))
}

/// Whatever is not known to be harmless is hidden, so a secret under a misspelt name stays out too.
fn add_fields(fields: impl IntoIterator<Item = (String, Value)>, entry: &mut AuditEntry) {
    for (name, value) in fields {
        if SHOWN.split(' ').any(|shown| shown == name) {
            entry.details.insert(name, shortened(value));
        } else if HIDDEN.split(' ').any(|hidden| hidden == name) {
            entry.details.insert(name, if value.is_null() { value } else { "(hidden)".into() });
        } else {
            entry.details.insert("(unknown fields)".into(), "(hidden)".into());
        }
    }
}

fn add_outcome(response: &Response, entry: &mut AuditEntry) {
    let (status, extensions) = (response.status(), response.extensions());
    let details = extensions.get::<AuditDetails>().and_then(|details| details.0.as_object());
    entry.details.extend(details.into_iter().flatten().map(|(name, value)| (name.clone(), shortened(value.clone()))));
    entry.at = Timestamp::wall().text().to_string();
    entry.outcome = if status.is_success() { Outcome::Done } else { Outcome::Failed };
    // The words of a body's parser are left out, since they quote the body.
    let error = || extensions.get::<AuditedError>().map_or(status.to_string(), |error| error.0.to_string());
    entry.error = (!status.is_success()).then(error);
}

fn shortened(value: Value) -> Value {
    let text = value.to_string();
    if text.len() > MAX_VALUE { format!("{}…", &text[..text.floor_char_boundary(MAX_VALUE)]).into() } else { value }
}

const SHOWN: &str = "address client client_id count days delay_seconds deny deny_publish deny_subscribe disabled dry_run end_sessions \
    expires filter for generate hosts name new priority publish qos rate reason retain revoked role roles rsa search serial \
    signed_elsewhere since subscribe to topic until user";
const HIDDEN: &str =
    "certificate content_type expiry_seconds hash password payload payload_base64 request user_properties";

/// The fields of a longer body are not recorded.
const MAX_READ: u64 = 1 << 20;
const MAX_VALUE: usize = 4096;

//! The audit trail.

use axum::extract::{Query, State};
use axum::response::Response;
use serde::Deserialize;
use serde_json::Value;
use utoipa::IntoParams;

use crate::admin::error::{ApiError, Failure};
use crate::admin::lines::{Excerpt, Format, Lines, add_json};
use crate::admin::search::Search;
use crate::admin::state::{Admin, blocking};
use crate::base::Timestamp;
use crate::storage::audit::AuditEntry;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    /// An age such as `1h`, or a time in RFC 3339. `earliest` by default.
    since: Option<String>,
    /// In the same forms; `now` by default.
    until: Option<String>,
    /// Part of who, from where, the action or a detail, or a filter that a detail matches.
    #[serde(default)]
    #[param(value_type = String, required = false)]
    search: Search,
    /// Only the last so many, and 10,000 at most. `X-Total-Count` then says how many there are.
    last: Option<usize>,
}

/// Who has changed what, and who has tried to: the oldest entry first, and one to a line.
#[utoipa::path(get, path = "/audit", security(("token" = ["admin"])), params(Selection), responses(
    (status = OK, body = AuditEntry, content_type = "application/x-ndjson"), (status = 400, body = Failure), (status = 409, body = Failure)))]
pub async fn audit(
    State(admin): Admin,
    Query(Selection { since, until, search, last }): Query<Selection>,
) -> Result<Response, ApiError> {
    let (audit, clock) = (admin.handles.audit.clone().ok_or(ApiError::NoHistory)?, admin.wall_clock());
    let on_wall = |bound: String| clock.resolve(bound.parse()?).map(|time| clock.on_wall(time));
    let (since, until) = (since.map(on_wall).transpose()?, until.map(on_wall).transpose()?);
    let mut entries =
        blocking(move || audit.read(since.unwrap_or_default(), until.unwrap_or(Timestamp::NEVER))).await??;
    Lines::answer_with(&admin, (Format::Json, Excerpt { last, sample: None }), async move |lines| {
        loop {
            let search = search.clone();
            let read = move || {
                let (mut text, batch) = (Vec::new(), entries.by_ref().take(BATCH).collect::<Result<Vec<_>, _>>()?);
                batch.iter().filter(|entry| matches(entry, &search)).for_each(|entry| add_json(entry, &mut text));
                Ok::<_, ApiError>((!batch.is_empty()).then_some((text, entries)))
            };
            let Some((text, rest)) = blocking(read).await?? else { return Ok(()) };
            entries = rest;
            lines.send(text).await;
        }
    })
    .await
}

fn matches(AuditEntry { who, from, action, details, .. }: &AuditEntry, search: &Search) -> bool {
    [who, from, action].into_iter().any(|text| search.is_in(text))
        || search.matches_any(details.values().map(Value::as_str))
}

const BATCH: usize = 100;

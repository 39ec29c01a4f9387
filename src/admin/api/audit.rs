//! The audit trail.

use axum::extract::{Query, State};
use axum::response::Response;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::admin::error::{ApiError, Failure};
use crate::admin::lines::{Format, Lines, add_json};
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
}

/// Who has changed what on this node, and who has tried to: the oldest entry first, and one to a line.
#[utoipa::path(get, path = "/audit", security(("token" = ["admin"])), params(Selection), responses(
    (status = OK, body = AuditEntry, content_type = "application/x-ndjson"), (status = 400, body = Failure), (status = 409, body = Failure)))]
pub async fn audit(
    State(admin): Admin,
    Query(Selection { since, until }): Query<Selection>,
) -> Result<Response, ApiError> {
    let (audit, clock) = (admin.handles.audit.clone().ok_or(ApiError::NoHistory)?, admin.wall_clock());
    let on_wall = |bound: String| clock.resolve(bound.parse()?).map(|time| clock.on_wall(time));
    let (since, until) = (since.map(on_wall).transpose()?, until.map(on_wall).transpose()?);
    let mut entries =
        blocking(move || audit.read(since.unwrap_or_default(), until.unwrap_or(Timestamp::NEVER))).await??;
    Lines::answer(&admin, Format::Json, async move |lines| {
        loop {
            let read = move || {
                let mut text = Vec::new();
                let outcome =
                    entries.by_ref().take(BATCH).try_for_each(|entry| entry.map(|entry| add_json(&entry, &mut text)));
                outcome.map(|()| (text, entries))
            };
            let text;
            (text, entries) = blocking(read).await??;
            if text.is_empty() {
                return Ok(());
            }
            lines.send(text).await;
        }
    })
}

const BATCH: usize = 100;

//! Applying the configuration, or saying what that would do.

use axum::extract::{Query, State};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::json;
use tokio::task::spawn_blocking;
use utoipa::IntoParams;

use crate::admin::auditing::AuditDetails;
use crate::admin::error::{ApiError, Failure};
use crate::admin::reload::ReloadReport;
use crate::admin::state::Admin;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// Change nothing.
    #[serde(default)]
    dry_run: bool,
}

/// Applies the configuration file, all or nothing.
#[utoipa::path(post, path = "/reload", security(("token" = ["admin"])), params(Options), responses((status = OK, body = ReloadReport), (status = 409, body = Failure), (status = 422, body = Failure)))]
pub async fn reload(
    State(admin): Admin,
    Query(options): Query<Options>,
) -> Result<(Extension<AuditDetails>, Json<ReloadReport>), ApiError> {
    let reloader = admin.handles.reloader.clone();
    let outcome = spawn_blocking(move || if options.dry_run { reloader.dry_run() } else { reloader.reload() });
    let report = outcome.await.map_err(|_| ApiError::Stopping)??;
    let details = json!({ "changed": report.changed, "disconnected": report.disconnected.len() });
    Ok((Extension(AuditDetails(details)), Json(report)))
}

//! Certificates: those of devices, which the directory records, and the broker's own.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use super::page::{Page, page_size};
use super::times;
use crate::admin::auditing::AuditDetails;
use crate::admin::error::{Answer, ApiError, Failure};
use crate::admin::search::Search;
use crate::admin::state::{Admin, AdminState, blocking};
use crate::auth::authority::{self, Authority, DeviceKey, Issued, Renewed};
use crate::auth::directory::{CertificateId, CertificateState, Change, Directory};
use crate::base::Timestamp;
use crate::config::Config;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct CertificateInfo {
    /// `device`, `server`, or `authority` for one in `client_ca`.
    pub kind: String,
    /// The common name.
    pub name: String,
    /// In hexadecimal digits.
    pub serial: String,
    pub expires: String,
    pub revoked: Option<String>,
    /// Null for a device's.
    pub file: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct IssuedCertificate {
    #[serde(flatten)]
    info: CertificateInfo,
    /// PEM, as is `key`.
    certificate: String,
    /// Null if a request was signed. The broker keeps no copy.
    key: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Order {
    name: String,
    /// 3,650 unless given.
    #[schema(minimum = 2, maximum = 36500)]
    days: Option<u32>,
    /// A certificate signing request in PEM, of which only the key is used. Without it, a key is made.
    request: Option<String>,
    /// Make an RSA key, and not one on P-256.
    #[serde(default)]
    rsa: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Recording {
    /// PEM. Only its first certificate counts.
    certificate: String,
    /// Revoke it at once.
    #[serde(default)]
    revoked: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Renewal {
    /// DNS names and IP addresses to add to those that the certificates have.
    #[serde(default)]
    hosts: Vec<String>,
    /// The sender has renewed the files itself, as the command does, and this only tells the audit trail.
    #[serde(default)]
    signed_elsewhere: bool,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Revocation {
    name: String,
    /// Only this one of the name's certificates.
    serial: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    /// Only those with this name.
    name: Option<String>,
    /// Part of the name or the serial number, or a filter that the name matches.
    #[serde(default)]
    #[param(value_type = String, required = false)]
    search: Search,
    /// Only those that end before this time, or within a length of time such as `30d`, and are not revoked.
    expiring: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    /// 100 unless given, and 1,000 at most.
    limit: Option<usize>,
}

type Audited<T> = Result<(Extension<AuditDetails>, Json<T>), ApiError>;

/// The certificates of devices in the order of their names. The first page starts with this node's own.
#[utoipa::path(get, path = "/certs", security(("token" = ["viewer"])), params(Listing), responses(
    (status = OK, body = Page<CertificateInfo>), (status = 400, body = Failure)))]
pub async fn list_certificates(State(admin): Admin, Query(listing): Query<Listing>) -> Answer<Page<CertificateInfo>> {
    let Listing { name, search, expiring, after, limit } = listing;
    let (size, before) = (page_size(limit), expiring.map(|text| times::parse_end("expiring", &text)).transpose()?);
    let after = after.map(|text| serde_json::from_str::<CertificateId>(&text)).transpose();
    let after = after.map_err(|_| ApiError::Invalid("after must be the next of an earlier page"))?;
    let list = move || {
        let is_wanted = |(id, state): &(CertificateId, CertificateState)| {
            name.as_ref().is_none_or(|name| *name == id.name)
                && (search.matches(&id.name) || search.is_in(&id.serial))
                && before.is_none_or(|before| state.expires < before && state.revoked.is_none())
        };
        let mut own =
            if after.is_none() { own_certificates(&admin.handles.in_force.load().config) } else { Vec::new() };
        own.retain(|(_, _, certificate)| is_wanted(certificate));
        let own = own.into_iter().map(|(kind, file, it)| CertificateInfo {
            kind: kind.into(),
            file: Some(file),
            ..CertificateInfo::of(it)
        });
        let found = admin.directory().certificates_after(after.unwrap_or_default()).filter(is_wanted).take(size + 1);
        let Page { items, next } = Page::cut(found.collect(), size, |(id, _)| json!(id).to_string());
        Json(Page { items: own.chain(items.into_iter().map(CertificateInfo::of)).collect(), next })
    };
    blocking(list).await
}

/// Issues a device's certificate from the authority in `admin.ca_dir`, and records it.
#[utoipa::path(post, path = "/certs", security(("token" = ["admin"])), responses(
    (status = CREATED, body = IssuedCertificate), (status = 400, body = Failure), (status = 409, body = Failure)))]
pub async fn issue(
    State(admin): Admin,
    Json(Order { name, days, request, rsa }): Json<Order>,
) -> Result<(StatusCode, Extension<AuditDetails>, Json<IssuedCertificate>), ApiError> {
    let days = Some(days.unwrap_or(Authority::DEVICE_DAYS)).filter(|days| Authority::DAYS.contains(days));
    let days = days.ok_or(ApiError::Invalid("days must be from 2 to 36,500"))?;
    let sign = move |authority: Authority, _: &Config| {
        Ok(authority.issue(&name, days, &DeviceKey::of(request.as_deref(), rsa))?)
    };
    let Issued { certificate, key } = with_authority(&admin, sign).await?;
    let (details, Json(info)) =
        record(State(admin), Json(Recording { certificate: certificate.clone(), revoked: false })).await?;
    Ok((StatusCode::CREATED, details, Json(IssuedCertificate { info, certificate, key })))
}

/// Records a certificate that was issued elsewhere, so that it is listed and can be revoked. A revoked one stays so.
#[utoipa::path(put, path = "/certs", security(("token" = ["admin"])), responses(
    (status = OK, body = CertificateInfo), (status = 400, body = Failure)))]
pub async fn record(
    State(admin): Admin,
    Json(Recording { certificate, revoked }): Json<Recording>,
) -> Audited<CertificateInfo> {
    let read = authority::certificates(&certificate).next().and_then(|der| CertificateId::read(&der));
    let ((id, state), now) = (read.ok_or(ApiError::Invalid("this is not a certificate in PEM"))?, Timestamp::wall());
    let add = move |directory: &Directory| {
        let all = &directory.read().certificates;
        if all.count() >= MAX_CERTIFICATES && all.get(&id).is_none() {
            return Err(ApiError::TooManyEntries("certificates", MAX_CERTIFICATES));
        }
        let state =
            CertificateState { revoked: all.get(&id).and_then(|it| it.revoked).or(revoked.then_some(now)), ..state };
        let replaced = all.named(&id.name).filter(|(_, old)| old.expires + KEPT_AFTER_EXPIRY < now);
        let changes = replaced.map(|(old, _)| Change::DeleteCertificate(old.clone().into()));
        Ok((changes.chain([Change::Certificate(id.clone().into(), state)]).collect(), (id.clone(), state)))
    };
    let info = CertificateInfo::of(admin.change_directory(add).await?);
    let details = json!({ "name": info.name, "serial": info.serial, "expires": info.expires });
    Ok((Extension(AuditDetails(details)), Json(info)))
}

/// Revokes the certificates that are recorded under a name, and disconnects their clients on every node.
#[utoipa::path(delete, path = "/certs", security(("token" = ["admin"])), params(Revocation), responses(
    (status = OK, body = [CertificateInfo]), (status = 404, body = Failure)))]
pub async fn revoke(
    State(admin): Admin,
    Query(Revocation { name, serial }): Query<Revocation>,
) -> Audited<Vec<CertificateInfo>> {
    let serial = serial.map(|text| text.replace(':', "").trim_start_matches('0').to_lowercase());
    let revoke = move |directory: &Directory| {
        let (all, now) = (&directory.read().certificates, Timestamp::wall());
        let chosen =
            all.named(&name).filter(|(id, _)| serial.as_ref().is_none_or(|it| it == id.serial.trim_start_matches('0')));
        let revoked = Vec::from_iter(chosen.map(|(id, state)| (id.clone(), state.revoked_at(now))));
        if revoked.is_empty() {
            return Err(ApiError::NoCertificate(name.clone()));
        }
        Ok((revoked.iter().map(|(id, state)| Change::Certificate(id.clone().into(), *state)).collect(), revoked))
    };
    let revoked = Vec::from_iter(admin.change_directory(revoke).await?.into_iter().map(CertificateInfo::of));
    let details = json!({ "serials": Vec::from_iter(revoked.iter().map(|info| &info.serial)) });
    Ok((Extension(AuditDetails(details)), Json(revoked)))
}

/// Renews this node's certificates that the authority in `admin.ca_dir` has signed. They are in use within seconds.
#[utoipa::path(post, path = "/certs/renew", security(("token" = ["admin"])), responses(
    (status = OK, body = [Renewed]), (status = 409, body = Failure)))]
pub async fn renew(State(admin): Admin, Json(renewal): Json<Renewal>) -> Answer<Vec<Renewed>> {
    let Renewal { hosts, signed_elsewhere: false } = renewal else { return Ok(Json(Vec::new())) };
    let hosts =
        hosts.iter().map(|text| authority::host(text)).collect::<Result<Vec<_>, _>>().map_err(ApiError::Invalid)?;
    with_authority(&admin, move |authority, config| Ok(authority.renew(config, &hosts)?)).await.map(Json)
}

async fn with_authority<T: Send + 'static>(
    admin: &Arc<AdminState>,
    work: impl FnOnce(Authority, &Config) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let in_force = admin.handles.in_force.load_full();
    let dir = in_force.config.admin.as_ref().and_then(|admin| admin.ca_dir.clone()).ok_or(ApiError::NoAuthority)?;
    blocking(move || work(Authority::load(&dir)?, &in_force.config)).await?
}

/// The first certificate of each of the broker's files, with its kind and the file. It blocks.
fn own_certificates(config: &Config) -> Vec<(&'static str, String, (CertificateId, CertificateState))> {
    let servers = config.all_tls().flat_map(|tls| &tls.certificates).map(|(file, _)| ("server", file));
    let mut files =
        Vec::from_iter(servers.chain(config.all_tls().flat_map(|tls| &tls.client_ca).map(|file| ("authority", file))));
    files.sort();
    files.dedup();
    let read = |file| CertificateId::read(&authority::certificates(&fs::read_to_string(file).ok()?).next()?);
    files.into_iter().filter_map(|(kind, file)| Some((kind, file.display().to_string(), read(file)?))).collect()
}

impl CertificateInfo {
    fn of((CertificateId { name, serial, .. }, state): (CertificateId, CertificateState)) -> Self {
        let (expires, revoked) = (times::text(state.expires), state.revoked.map(times::text));
        Self { kind: "device".into(), name, serial, expires, revoked, file: None }
    }
}

const MAX_CERTIFICATES: usize = 10_000_000;

/// Then the record of a certificate goes, when the next one of its name is recorded.
const KEPT_AFTER_EXPIRY: Duration = Duration::from_hours(30 * 24);

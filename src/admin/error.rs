//! Why a request is refused.

use axum::body::to_bytes;
use axum::http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::reload::ReloadError;
use crate::auth::authority::AuthorityError;
use crate::auth::directory::user_file::BadFile;
use crate::auth::directory::{BadRole, BadUser, BanTarget, OperatorRole};
use crate::auth::{Denial, HashError};
use crate::broker::publish::Refusal;
use crate::broker::queue::QuotaExceeded;
use crate::config::BadPattern;
use crate::mqtt::{BadReplay, TopicError};
use crate::observe::clip;
use crate::storage::cluster::ClusterError;
use crate::storage::local::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("send a valid token, such as the contents of admin.token_file, as \"Authorization: Bearer TOKEN\"")]
    Token,
    #[error("this needs the role {needed}, and the token has the role {has}")]
    Role { has: OperatorRole, needed: OperatorRole },
    #[error("the broker keeps no users or roles; set directory = true in [auth], and run `darter reload`")]
    NoDirectory,
    /// The kind of entry, and its name.
    #[error("there is no {0} {1:?}")]
    NoEntry(&'static str, String),
    #[error("there is no user {0:?} in the directory; `darter bans add --user` shuts out a user of any other kind")]
    NoUserToChange(String),
    #[error("there is no ban of exactly {0}; `darter bans list` shows all but the automatic ones of other nodes")]
    NotBanned(BanTarget),
    #[error("no such certificate of {0:?} is recorded; one that was issued elsewhere is revoked by its file")]
    NoCertificate(String),
    #[error("there is a {0} {1:?} already")]
    EntryExists(&'static str, String),
    #[error("the directory holds as many {0} as it can, which is {1}")]
    TooManyEntries(&'static str, usize),
    #[error("there is no role {0:?}; make it first, with `darter roles set`")]
    UnknownRole(String),
    #[error(transparent)]
    BadUser(#[from] BadUser),
    #[error(transparent)]
    BadHash(#[from] HashError),
    #[error("client_id {0}")]
    BadPattern(#[from] BadPattern),
    #[error(transparent)]
    BadRole(#[from] BadRole),
    #[error("nothing was imported: {0}")]
    BadFile(#[from] BadFile),
    /// How many there are, and a line for each.
    #[error("nothing was imported; bad rows: {0}\n{1}")]
    BadRows(usize, String),
    #[error("another import is under way")]
    ImportUnderWay,
    #[error("nothing was imported, since {0}")]
    ImportAbandoned(String),
    #[error("the file is larger than {0}; import it in parts")]
    FileTooLarge(ByteSize),
    #[error("{0} must be a time such as 2030-01-31T12:00:00Z, a date, or a length of time such as 90d")]
    BadTime(&'static str),
    #[error("the API signs certificates only if admin.ca_dir is set; `darter certs` needs no such setting")]
    NoAuthority,
    #[error(transparent)]
    Authority(#[from] AuthorityError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error("the cluster has not confirmed the change, which may have been made all the same: {0}")]
    Unconfirmed(ClusterError),
    #[error("too many passwords are waiting to be hashed; try again")]
    HashingBusy,
    #[error("no client with the id {0:?} is connected")]
    NotConnected(String),
    #[error("there is no session with the client id {0:?}")]
    NoSession(String),
    #[error(transparent)]
    Topic(#[from] TopicError),
    #[error("there is no session or Shared Subscription named {0:?}")]
    NoQueue(String),
    #[error("there is no stream named {0:?}")]
    NoStream(String),
    #[error("the broker keeps no dead letters; add a [dead_letters] table to its configuration")]
    NoDeadLetters,
    #[error("the broker delays no messages; add a [delayed] table to its configuration")]
    NoDelayed,
    #[error(transparent)]
    Unpublishable(Refusal),
    #[error("the broker keeps no history and no audit trail; see [history] in its configuration")]
    NoHistory,
    #[error("the {0} must be one of {1}")]
    NotOneOf(&'static str, String),
    #[error("this broker is a single node; only a cluster has connections to even out")]
    NoCluster,
    #[error(transparent)]
    Bound(#[from] BadReplay),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot read the history or the audit trail: {0}")]
    History(#[from] std::io::Error),
    #[error("too many listings of messages or events are under way; end one")]
    TooManyExports,
    #[error("{0}")]
    Invalid(&'static str),
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error("the message is larger than limits.max_packet_size")]
    TooLarge,
    #[error(transparent)]
    QuotaExceeded(#[from] QuotaExceeded),
    #[error("{0}\nthe old configuration stays in force")]
    Reload(#[from] ReloadError),
    #[error("there is no store to copy, since storage.durability is \"memory\"")]
    NoStore,
    #[error("too many traces are open; end one")]
    TooManyTraces,
    #[error("two backups are under way already")]
    TooManyBackups,
    #[error("large requests and answers in progress hold too much of the {0} for them; try again, or ask for less")]
    Busy(ByteSize),
    #[error("the rest of the request did not come")]
    Unfinished,
    #[error("the store cannot write; free some space on its disk")]
    Stalled,
    #[error("this node is cut off from the cluster's engine")]
    CutOff,
    #[error("the node {0} did not answer; try again once it is back, or has been given up")]
    Silent(String),
    #[error("a worker has stopped answering")]
    Unresponsive,
    #[error("the broker is shutting down")]
    Stopping,
    #[error("what was asked for has just moved to another node; ask again")]
    Moved,
    #[error("the broker is being drained; `darter drain --cancel` ends that")]
    Draining,
}

pub type Answer<T> = Result<Json<T>, ApiError>;

/// The body of every refusal.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    pub error: String,
}

/// What the audit trail may say of a refusal. It is among the extensions of the answer.
#[derive(Clone)]
pub(super) struct AuditedError(pub Box<str>);

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Token => StatusCode::UNAUTHORIZED,
            Self::NotConnected(_) | Self::NoSession(_) | Self::NoQueue(_) | Self::NoStream(_) => StatusCode::NOT_FOUND,
            Self::NoEntry(..) | Self::NoUserToChange(_) | Self::NotBanned(_) | Self::NoCertificate(_) => {
                StatusCode::NOT_FOUND
            }
            Self::Store(ref cause) if cause.is_out_of_space() => StatusCode::INSUFFICIENT_STORAGE,
            Self::Cluster(ClusterError::Full(_)) | Self::TooManyEntries(..) => StatusCode::INSUFFICIENT_STORAGE,
            Self::Cluster(_) | Self::Unconfirmed(_) | Self::HashingBusy => StatusCode::SERVICE_UNAVAILABLE,
            Self::Authority(AuthorityError::Name | AuthorityError::Request | AuthorityError::WeakKey) => {
                StatusCode::BAD_REQUEST
            }
            Self::BadUser(_) | Self::BadHash(_) | Self::BadPattern(_) | Self::BadRole(_) | Self::BadTime(_) => {
                StatusCode::BAD_REQUEST
            }
            Self::BadFile(_) | Self::BadRows(..) | Self::Unpublishable(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Self::NoDirectory | Self::EntryExists(..) | Self::UnknownRole(_) | Self::ImportAbandoned(_) => {
                StatusCode::CONFLICT
            }
            Self::NoAuthority | Self::Authority(_) => StatusCode::CONFLICT,
            Self::ImportUnderWay => StatusCode::TOO_MANY_REQUESTS,
            Self::Store(_) | Self::History(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Topic(_) | Self::Bound(_) | Self::NotOneOf(..) | Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Denied(_) | Self::Role { .. } => StatusCode::FORBIDDEN,
            Self::TooLarge | Self::FileTooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Reload(ReloadError::Setup(_)) => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Reload(_)
            | Self::NoStore
            | Self::NoDeadLetters
            | Self::NoDelayed
            | Self::NoHistory
            | Self::NoCluster => StatusCode::CONFLICT,
            Self::TooManyTraces | Self::TooManyBackups | Self::TooManyExports | Self::Busy(_) => {
                StatusCode::TOO_MANY_REQUESTS
            }
            Self::Unfinished => StatusCode::REQUEST_TIMEOUT,
            Self::QuotaExceeded(_) => StatusCode::INSUFFICIENT_STORAGE,
            Self::Stalled
            | Self::CutOff
            | Self::Silent(_)
            | Self::Unresponsive
            | Self::Stopping
            | Self::Moved
            | Self::Draining => StatusCode::SERVICE_UNAVAILABLE,
        };
        let challenge = matches!(self, Self::Token).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        let error = self.to_string();
        // The lines about bad rows quote their file.
        let audited = if let Self::BadRows(..) = self { error.lines().next().unwrap_or_default() } else { &error };
        (status, challenge, Extension(AuditedError(clip(audited))), Json(Failure { error })).into_response()
    }
}

/// Gives axum's own refusals, which are plain text, the form of ours. No answer may be cached or taken for a page.
pub(super) async fn as_failure(mut response: Response) -> Response {
    let status = response.status();
    if status.is_client_error() && response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != "application/json") {
        let allowed = response.headers().get(ALLOW).map(|methods| [(ALLOW, methods.clone())]);
        let text = to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
        let error = if text.is_empty() { status.to_string() } else { String::from_utf8_lossy(&text).into() };
        response = (status, allowed, Json(Failure { error })).into_response();
    }
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

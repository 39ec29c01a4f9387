//! Why a request is refused.

use axum::Json;
use axum::body::to_bytes;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::reload::ReloadError;
use crate::auth::Denial;
use crate::broker::queue::QuotaExceeded;
use crate::mqtt::{BadReplay, TopicError};
use crate::storage::local::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("send the contents of admin.token_file as \"Authorization: Bearer TOKEN\"")]
    Token,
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
    #[error("the broker keeps no history; see [history] in its configuration")]
    NoHistory,
    #[error("the {0} must be one of {1}")]
    NotOneOf(&'static str, String),
    /// What cannot be done on this node of a cluster.
    #[error("{0}")]
    NotHere(&'static str),
    #[error(transparent)]
    Bound(#[from] BadReplay),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot read the history: {0}")]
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
    #[error("there is no store to copy, since storage.durability is \"memory\" or this is a node of a cluster")]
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
    #[error("the broker is being drained; `darter drain --cancel` ends that")]
    Draining,
}

pub type Answer<T> = Result<Json<T>, ApiError>;

/// The body of every refusal.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    pub error: String,
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Token => StatusCode::UNAUTHORIZED,
            Self::NotConnected(_) | Self::NoSession(_) | Self::NoQueue(_) | Self::NoStream(_) => StatusCode::NOT_FOUND,
            Self::Store(_) | Self::History(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Topic(_) | Self::Bound(_) | Self::NotOneOf(..) | Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Denied(_) => StatusCode::FORBIDDEN,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Reload(ReloadError::Setup(_)) => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Reload(_) | Self::NoStore | Self::NoDeadLetters | Self::NoHistory | Self::NotHere(_) => {
                StatusCode::CONFLICT
            }
            Self::TooManyTraces | Self::TooManyBackups | Self::TooManyExports | Self::Busy(_) => {
                StatusCode::TOO_MANY_REQUESTS
            }
            Self::Unfinished => StatusCode::REQUEST_TIMEOUT,
            Self::QuotaExceeded(_) => StatusCode::INSUFFICIENT_STORAGE,
            Self::Stalled | Self::CutOff | Self::Silent(_) | Self::Unresponsive | Self::Stopping | Self::Draining => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        let challenge = matches!(self, Self::Token).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, Json(Failure { error: self.to_string() })).into_response()
    }
}

/// Gives axum's own refusals, which are plain text, the form of ours. No answer may be cached or taken for a page.
pub(super) async fn as_failure(mut response: Response) -> Response {
    let status = response.status();
    if status.is_client_error() && response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != "application/json") {
        let text = to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
        let error = if text.is_empty() { status.to_string() } else { String::from_utf8_lossy(&text).into() };
        response = (status, Json(Failure { error })).into_response();
    }
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

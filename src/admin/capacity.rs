//! Limits on the memory that requests and answers hold, however many there are and however slowly they travel.
//!
//! Traces and backups are streamed, and have limits of their own.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::http::Method;
use axum::http::header::CONTENT_LENGTH;
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use bytesize::ByteSize;
use serde::Serialize;
use tokio::sync::mpsc::error::SendTimeoutError;
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tracing::warn;

use super::error::ApiError;
use crate::base::{Budget, Charge};
use crate::broker::state::BrokerState;

/// Shared by the control socket and the HTTP port.
pub(super) struct Capacity {
    /// The large bodies that are being received or sent.
    bodies: Budget,
    /// Preparing an answer takes memory too, such as a list of all sessions. Further requests wait.
    queries: Semaphore,
    /// Apart from the queries, because a change may wait long for the disk.
    bulk_changes: Semaphore,
}

/// Each request has one among its extensions. Notifying it closes the request's connection.
#[derive(Clone, Default)]
pub(super) struct CloseSignal(pub Arc<Notify>);

/// What is left of the size that one list in an answer may have.
pub(super) struct ListSpace(usize);

type Limits = State<(Arc<Capacity>, Arc<BrokerState>)>;

pub(super) async fn limit(
    State((capacity, broker)): Limits,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    if reads_own_body(&request) {
        return Ok(next.run(request).await);
    }
    let path = request.uri().path().to_owned();
    let close = request.extensions().get::<CloseSignal>().cloned().unwrap_or_default();
    let is_query = matches!(*request.method(), Method::GET | Method::HEAD);
    let (request, _received) = capacity.receive(request).await?;
    let _permit = match &*path {
        "/healthz" | "/readyz" | "/api/v1/caller" => None,
        _ if is_query => capacity.queries.acquire().await.ok(),
        // These two name all that they have changed. A refusal would hide that, so it has to come first.
        "/api/v1/reload" | "/api/v1/retained" => {
            let permit = capacity.bulk_changes.acquire().await.ok();
            if capacity.bodies.is_spent() {
                return Err(BUSY);
            }
            permit
        }
        _ => None,
    };
    let response = next.run(request).await;
    let Some(size) = response.body().size_hint().exact().filter(|&size| size > SMALL as u64) else {
        return Ok(response);
    };
    if is_query && capacity.bodies.is_tight() {
        return Err(BUSY);
    }
    let (charge, (mut head, body)) = (capacity.bodies.charge(size as usize), response.into_parts());
    let answer = to_bytes(body, usize::MAX).await.unwrap_or_default();
    head.headers.insert(CONTENT_LENGTH, answer.len().into());
    Ok(Response::from_parts(head, send(answer, charge, broker.env.settings.limits.load().write_timeout, close)))
}

/// An import of users has a limit of its own, and only one runs at a time.
pub(super) fn reads_own_body(request: &Request) -> bool {
    request.method() == Method::POST && request.uri().path() == "/api/v1/users"
}

/// The connection is given copies of a piece at a time, so the answer's memory is free when its charge is.
fn send(answer: Bytes, charge: Charge, write_timeout: Duration, close: CloseSignal) -> Body {
    let (sender, pieces) = mpsc::channel::<Result<_, Infallible>>(1);
    tokio::spawn(async move {
        let _charge = charge;
        for piece in answer.chunks(PIECE) {
            match sender.send_timeout(Ok(Bytes::copy_from_slice(piece)), write_timeout).await {
                Ok(()) => {}
                Err(SendTimeoutError::Closed(_)) => return,
                Err(SendTimeoutError::Timeout(_)) => {
                    close.0.notify_one();
                    return warn!(
                        bytes = answer.len(),
                        "an answer of the API was not read within limits.write_timeout"
                    );
                }
            }
        }
    });
    Body::from_stream(ReceiverStream::new(pieces))
}

impl Capacity {
    /// Reads the body, and counts it as it comes: a chunked one states no length.
    async fn receive(&self, request: Request) -> Result<(Request, Charge), ApiError> {
        let (head, body) = request.into_parts();
        let (mut pieces, mut length) = (body.into_data_stream(), 0);
        let mut kept = Some((Vec::new(), self.bodies.charge(0)));
        // The route refuses a body that is longer than MAX_BODY.
        while length <= MAX_BODY
            && let Some(piece) = timeout(READ_TIMEOUT, pieces.next()).await.map_err(|_| ApiError::Unfinished)?
        {
            let piece = piece.map_err(|_| ApiError::Invalid("the request's body is malformed"))?;
            length += piece.len();
            if let Some((bytes, charge)) = &mut kept {
                bytes.extend_from_slice(&piece);
                charge.resize(if length > SMALL { length } else { 0 });
            }
            // The rest is still read, since a sender whose connection is reset may never see the refusal.
            kept.take_if(|_| length > SMALL && self.bodies.is_spent());
        }
        let (bytes, charge) = kept.ok_or(BUSY)?;
        Ok((Request::from_parts(head, bytes.into()), charge))
    }

    /// While large answers are refused, a list ends as soon as it is large, so that a refusal costs little.
    pub(super) fn list_space(&self) -> ListSpace {
        if self.bodies.is_tight() { ListSpace(SMALL) } else { ListSpace::WHOLE }
    }
}

impl Default for Capacity {
    fn default() -> Self {
        Self { bodies: Budget::new(MAX_HELD), queries: Semaphore::new(8), bulk_changes: Semaphore::new(2) }
    }
}

impl ListSpace {
    pub const WHOLE: Self = Self(MAX_LIST);

    /// As many of the first items as fit in one list.
    pub fn fill<T: Serialize>(mut self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        items.into_iter().take_while(|item| self.take(item)).collect()
    }

    /// Whether the list may have this item. The one that uses up the space still fits, so no page is empty.
    pub fn take(&mut self, item: &impl Serialize) -> bool {
        let fits = !self.is_spent();
        if fits {
            self.0 = self.0.saturating_sub(serde_json::to_vec(item).map_or(0, |json| json.len()));
        }
        fits
    }

    pub fn is_spent(&self) -> bool {
        self.0 == 0
    }
}

/// Of all large bodies together. Large answers are refused past three quarters of it, and large requests past all.
const MAX_HELD: u64 = 64 << 20;
const BUSY: ApiError = ApiError::Busy(ByteSize(MAX_HELD));

/// Of one request.
pub(super) const MAX_BODY: usize = 32 << 20;

/// A body up to this size is never refused. The limit on connections bounds how many there are.
const SMALL: usize = 128 << 10;

/// Enough for a full page of retained messages in Base64. Clients choose names of up to 64 KiB, so a count is no bound.
const MAX_LIST: usize = 6 << 20;

const PIECE: usize = 32 << 10;

/// For each piece of a request's body.
pub(super) const READ_TIMEOUT: Duration = Duration::from_mins(1);

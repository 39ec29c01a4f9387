//! Answers of any length, which are sent a few lines at a time and as fast as their reader takes them.

use std::io;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use utoipa::ToSchema;

use super::error::ApiError;
use super::state::AdminState;

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// One object a line.
    #[default]
    Json,
    Csv,
}

/// Where the lines of an answer go.
pub(super) struct Lines(mpsc::Sender<io::Result<Bytes>>);

impl Lines {
    /// Runs `write` until it ends or its reader leaves. An error breaks the answer off, so that it cannot pass for a whole one.
    pub fn answer<F>(admin: &AdminState, format: Format, write: impl FnOnce(Self) -> F) -> Result<Response, ApiError>
    where
        F: Future<Output = Result<(), ApiError>> + Send + 'static,
    {
        let permit = admin.exports.clone().try_acquire_owned().map_err(|_| ApiError::TooManyExports)?;
        let (sender, pieces) = mpsc::channel(1);
        let writing = write(Self(sender.clone()));
        tokio::spawn(async move {
            let outcome = tokio::select! { outcome = writing => outcome, () = sender.closed() => Ok(()) };
            if let Err(cause) = outcome {
                tracing::warn!(%cause, "a listing was broken off");
                sender.send(Err(io::Error::other(cause.to_string()))).await.ok();
            }
            drop(permit);
        });
        let kind = if format == Format::Csv { "text/csv; charset=utf-8" } else { "application/x-ndjson" };
        Ok(([(CONTENT_TYPE, kind)], Body::from_stream(ReceiverStream::new(pieces))).into_response())
    }

    pub async fn send(&self, text: Vec<u8>) {
        if !text.is_empty() {
            self.0.send(Ok(text.into())).await.ok();
        }
    }
}

pub(super) fn add_json(value: &impl Serialize, out: &mut Vec<u8>) {
    serde_json::to_writer(&mut *out, value).expect("its keys are text");
    out.push(b'\n');
}

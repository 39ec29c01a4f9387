//! Answers of any length, which are sent a few lines at a time and as fast as their reader takes them.

use std::collections::VecDeque;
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

/// Which lines of a long answer are wanted. An answer with fewer than all says in `X-Total-Count` how many there are.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Excerpt {
    pub last: Option<usize>,
    /// At most so many, evenly spaced.
    pub sample: Option<usize>,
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
        let kind = if format == Format::Csv { "text/csv; charset=utf-8" } else { NDJSON };
        Ok(([(CONTENT_TYPE, kind)], Body::from_stream(ReceiverStream::new(pieces))).into_response())
    }

    /// Like [`Self::answer`], for an answer that ends, with only the lines of an `excerpt` if that asks for one.
    pub async fn answer_with<F>(
        admin: &AdminState,
        (format, excerpt): (Format, Excerpt),
        write: impl FnOnce(Self) -> F,
    ) -> Result<Response, ApiError>
    where
        F: Future<Output = Result<(), ApiError>> + Send + 'static,
    {
        let (most, is_sample) = match (excerpt.last, excerpt.sample, format) {
            (None, None, _) => return Self::answer(admin, format, write),
            (Some(most), None, Format::Json) => (most, false),
            (None, Some(most), Format::Json) => (most, true),
            _ => return Err(ApiError::Invalid("give only one of last, sample and format=csv")),
        };
        let (sender, mut pieces) = mpsc::channel(1);
        let mut kept = KeptLines::new(most.clamp(1, MAX_KEPT), is_sample);
        let keep = async {
            while let Some(Ok::<Bytes, _>(piece)) = pieces.recv().await {
                piece.split_inclusive(|&byte| byte == b'\n').for_each(|line| kept.add(line));
            }
        };
        tokio::join!(write(Self(sender)), keep).0?;
        let headers = [("content-type", NDJSON.into()), ("x-total-count", kept.seen.to_string())];
        Ok((headers, Vec::from_iter(kept.lines.into_iter().flatten())).into_response())
    }

    pub async fn send(&self, text: Vec<u8>) {
        if !text.is_empty() {
            self.0.send(Ok(text.into())).await.ok();
        }
    }
}

/// The lines of an excerpt so far.
struct KeptLines {
    lines: VecDeque<Vec<u8>>,
    bytes: usize,
    most: usize,
    /// For a sample, one line in so many is kept.
    step: Option<u64>,
    seen: u64,
}

impl KeptLines {
    fn new(most: usize, is_sample: bool) -> Self {
        Self { lines: VecDeque::new(), bytes: 0, most, step: is_sample.then_some(1), seen: 0 }
    }

    fn add(&mut self, line: &[u8]) {
        if self.step.is_none_or(|step| self.seen.is_multiple_of(step)) {
            self.bytes += line.len();
            self.lines.push_back(line.into());
        }
        self.seen += 1;
        while self.lines.len() > self.most || (self.bytes > MAX_KEPT_BYTES && self.lines.len() > 1) {
            if let Some(step) = &mut self.step {
                *step *= 2;
                self.lines = self.lines.drain(..).step_by(2).collect();
                self.bytes = self.lines.iter().map(Vec::len).sum();
            } else {
                self.bytes -= self.lines.pop_front().map_or(0, |line| line.len());
            }
        }
    }
}

pub(super) fn add_json(value: &impl Serialize, out: &mut Vec<u8>) {
    serde_json::to_writer(&mut *out, value).expect("its keys are text");
    out.push(b'\n');
}

const NDJSON: &str = "application/x-ndjson";

/// An excerpt has fewer lines than were asked for if it would exceed either.
const MAX_KEPT: usize = 10_000;
const MAX_KEPT_BYTES: usize = 6 << 20;

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(count: u8, is_sample: bool) -> Vec<u8> {
        let mut kept = KeptLines::new(4, is_sample);
        (0..count).for_each(|number| kept.add(&[number]));
        assert_eq!((kept.seen, kept.bytes), (count.into(), kept.lines.len()));
        kept.lines.into_iter().flatten().collect()
    }

    #[test]
    fn an_excerpt_is_the_last_lines_or_evenly_spaced_ones() {
        assert_eq!([kept(3, false), kept(100, false)], [vec![0, 1, 2], vec![96, 97, 98, 99]]);
        assert_eq!([kept(4, true), kept(100, true)], [vec![0, 1, 2, 3], vec![0, 32, 64, 96]]);
    }
}

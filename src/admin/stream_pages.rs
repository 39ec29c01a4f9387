//! Reading a part of a stream for an operator, a page at a time.

use std::sync::Arc;
use std::time::Duration;

use super::error::ApiError;
use super::state::{AdminState, blocking};
use crate::base::Timestamp;
use crate::broker::journal::{Page, Start, StreamQuery};
use crate::broker::stream::Stream;
use crate::mqtt::{BadReplay, Bound, TopicFilter};
use crate::storage::local::{StoreError, StreamsReader};

/// Which messages are wanted, as a request has it.
pub(super) struct Wanted<'a> {
    pub topic: Option<&'a str>,
    pub since: Option<&'a str>,
    pub until: Option<&'a str>,
    pub follows: bool,
}

pub(super) struct StreamPages {
    admin: Arc<AdminState>,
    /// It is away while a thread that may block uses it.
    reader: Option<StreamsReader>,
    query: StreamQuery,
    until: Option<Start>,
    follows: bool,
    is_at_end: bool,
}

impl StreamPages {
    /// It covers all that has been published by now.
    pub async fn open(admin: &Arc<AdminState>, stream: &Stream, wanted: Wanted<'_>) -> Result<Self, ApiError> {
        let streams = admin.handles.streams.as_ref().ok_or_else(|| ApiError::NoStream(stream.name.to_string()))?;
        let pattern =
            wanted.topic.map(|topic| TopicFilter::new(topic.as_bytes())).transpose()?.map(|it| it.pattern().into());
        let [since, until] = [wanted.since, wanted.until].map(|bound| bound.map(str::parse::<Bound>).transpose());
        admin.catch_up().await;
        let (end, now) = (streams.catalog.offsets(stream.id).end, admin.now());
        let from = Start::of(since?.unwrap_or(Bound::Earliest), end, now);
        if matches!(from, Start::Offset(offset) if offset > end) {
            return Err(BadReplay::BeyondEnd(end).into());
        }
        let query = StreamQuery { pattern, ..StreamQuery::new(stream.id, from, PAGE) };
        let until = until?.map(|until| Start::of(until, end, now));
        let mut pages =
            Self { admin: admin.clone(), reader: None, query, until, follows: wanted.follows, is_at_end: false };
        pages.find_end().await?;
        Ok(pages)
    }

    /// Hands `take` the next page, on a thread that may block. `None` after the last.
    pub async fn next<T: Send + 'static>(
        &mut self,
        take: impl FnOnce(Page) -> T + Send + 'static,
    ) -> Result<Option<T>, ApiError> {
        if self.is_at_end && !self.follows {
            return Ok(None);
        } else if self.is_at_end {
            // A file that has been removed keeps its space for as long as it is open.
            self.reader = None;
            tokio::time::sleep(FOLLOW_INTERVAL).await;
            self.admin.catch_up().await;
            if self.admin.broker().commands.is_closed() {
                return Err(self.admin.manager_error());
            }
            self.find_end().await?;
        }
        let query = self.query.clone();
        let read =
            move |reader: &mut StreamsReader| reader.read(&query).map(|page| (page.next, page.is_last, take(page)));
        let (next, is_last, taken) = self.with_reader(read).await?;
        // A time that no message has reached yet is looked for again.
        if !(is_last
            && next == self.query.end
            && matches!(self.query.from, Start::WallTime(time) if time > self.wall_time()))
        {
            self.query.from = Start::Offset(next);
        }
        self.is_at_end = is_last;
        Ok(Some(taken))
    }

    /// Sets how far to read, and ends the following if that is as far as was asked.
    async fn find_end(&mut self) -> Result<(), ApiError> {
        let (stream, until) = (self.query.stream, self.until);
        let end = self.admin.handles.streams.as_ref().map_or(0, |streams| streams.catalog.offsets(stream).end);
        let bound = self.with_reader(move |reader| until.map(|until| reader.seek(stream, until)).transpose()).await?;
        self.query.end = bound.map_or(end, |bound| bound.min(end));
        self.follows &= match until {
            None => true,
            Some(Start::Offset(offset)) => offset > end,
            Some(Start::Time(_)) => false,
            Some(Start::WallTime(time)) => time + FOLLOW_INTERVAL > self.wall_time(),
        };
        Ok(())
    }

    fn wall_time(&self) -> Timestamp {
        self.admin.now().shifted(self.admin.broker().env.observers.wall_offset.get())
    }

    async fn with_reader<T: Send + 'static>(
        &mut self,
        read: impl FnOnce(&mut StreamsReader) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let new = || self.admin.handles.streams.as_ref().map(|streams| streams.reader());
        let mut reader = self.reader.take().or_else(new).ok_or(ApiError::NoStore)?;
        let (outcome, reader) = blocking(move || (read(&mut reader), reader)).await?;
        self.reader = Some(reader);
        Ok(outcome?)
    }
}

const PAGE: usize = 128 * 1024;
/// How often a listing that follows its stream looks for more.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

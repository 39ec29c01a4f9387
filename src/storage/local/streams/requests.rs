//! Answering the reads of cursors and sessions, so that one that has to wait holds up no other.

use std::collections::VecDeque;
use std::time::Duration;

use super::handle::Streams;
use super::reader::StreamsReader;
use crate::base::Timestamp;
use crate::broker::journal::{Page, StreamRead, StreamReader};

/// Each reader has one request out at a time, which bounds the lists here.
pub struct ReadRequests {
    streams: Streams,
    reader: StreamsReader,
    /// Those whose page did not fit into memory, with its size.
    postponed: VecDeque<(StreamRead, usize)>,
    /// Those that have failed, with the time to try again. A lack of descriptors, for one, passes.
    failed: VecDeque<(StreamRead, Timestamp)>,
}

impl ReadRequests {
    pub fn new(streams: Streams) -> Self {
        Self { reader: streams.reader(), streams, postponed: VecDeque::new(), failed: VecDeque::new() }
    }

    /// A request that has had to wait, and is to be tried again.
    pub fn take_ready(&mut self, now: Timestamp) -> Option<StreamRead> {
        let failed = self.failed.pop_front_if(|(_, due)| *due <= now).map(|(read, _)| read);
        let fits = |(_, size): &mut (StreamRead, usize)| Page::fits(*size, &self.streams.budget);
        failed.or_else(|| self.postponed.pop_front_if(fits).map(|(read, _)| read))
    }

    /// `None` if it has to wait. It blocks.
    pub fn answer(&mut self, read: StreamRead, now: Timestamp) -> Option<(StreamRead, Page)> {
        // A session's cursors give their memory back only once it has been resent what is in flight.
        let (budget, is_resend) = (&self.streams.budget, matches!(read.reader, StreamReader::Resend(_)));
        match self.reader.read(&read.query) {
            Ok(page) if is_resend || Page::fits(page.items.len(), budget) => {
                return Some((read, Page { charge: Some(budget.charge(page.items.capacity())), ..page }));
            }
            Ok(page) => self.postponed.push_back((read, page.items.len())),
            Err(cause) => {
                if self.failed.is_empty() {
                    tracing::error!(%cause, "cannot read a stream; trying again");
                }
                self.failed.push_back((read, now + RETRY_INTERVAL));
            }
        }
        None
    }

    /// A file that has been removed keeps its space for as long as it is open.
    pub fn close_files(&mut self) {
        self.reader = self.streams.reader();
    }
}

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

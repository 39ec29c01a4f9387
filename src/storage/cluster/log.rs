//! Writing to the control log, and reading it in order with nothing left out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_nats::Message;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;

use super::error::{ClusterError, Result, no_answer};
use super::format;
use super::nats::{JetStream, PIECE, Subscription, republish_subject, sequence_of};
use crate::broker::cluster::LogEntry;

#[derive(Clone)]
pub struct Log {
    pub jetstream: Arc<JetStream>,
    /// The latest entry that this node has written, so that its reader has it even if the republished copy is lost.
    written: watch::Sender<(u64, Bytes)>,
}

pub struct LogReader {
    jetstream: Arc<JetStream>,
    republished: Option<Subscription>,
    written: watch::Receiver<(u64, Bytes)>,
    /// The position of the entry last returned, and of the last that is known to exist.
    position: u64,
    end: u64,
    early: BTreeMap<u64, Bytes>,
}

impl Log {
    pub fn new(jetstream: JetStream) -> Self {
        Self { jetstream: jetstream.into(), written: watch::Sender::default() }
    }

    /// Makes one attempt to append an entry, and returns its position.
    pub async fn append(&self, entry: Bytes) -> Result<u64> {
        self.write(entry.clone(), self.jetstream.log.append("entry", None, entry)).await
    }

    pub async fn append_retrying(&self, entry: &LogEntry<'_>) -> Result<u64> {
        self.append_all(vec![format::encode(entry)]).await
    }

    /// A retry can be answered with the position of the first attempt, so only what was written before that must precede it.
    async fn write(&self, entry: Bytes, attempts: impl Future<Output = Result<u64>>) -> Result<u64> {
        let before = self.written.borrow().0;
        let position = attempts.await?;
        if position <= before {
            return Err(ClusterError::Vanished(self.jetstream.log.name.clone()));
        }
        self.written.send_if_modified(|latest| {
            let is_later = position > latest.0;
            if is_later {
                *latest = (position, entry);
            }
            is_later
        });
        Ok(position)
    }

    /// Returns the position of the last.
    pub async fn append_all(&self, entries: Vec<Bytes>) -> Result<u64> {
        let mut position = 0;
        for entry in entries {
            position = self.write(entry.clone(), self.jetstream.store(&self.jetstream.log, "entry", entry)).await?;
        }
        Ok(position)
    }

    /// Reads what follows `position`.
    pub async fn reader(&self, position: u64) -> Result<LogReader> {
        let (jetstream, end) = (self.jetstream.clone(), self.jetstream.log.contents().await?.last_seq);
        Ok(LogReader {
            jetstream,
            republished: None,
            written: self.written.subscribe(),
            position,
            end,
            early: BTreeMap::new(),
        })
    }
}

impl LogReader {
    /// Goes on past the present end of the log.
    pub async fn subscribe(&mut self) -> Result {
        let subject = republish_subject(&self.jetstream.name);
        self.republished = Some(self.jetstream.log.connection.subscribe(subject).await?);
        Ok(())
    }

    pub fn is_at_end(&self) -> bool {
        self.position >= self.end
    }

    /// The next entry and its position.
    pub async fn next(&mut self) -> Result<(u64, Bytes)> {
        loop {
            if let Some(entry) = self.early.remove(&(self.position + 1)) {
                self.position += 1;
                return Ok((self.position, entry));
            } else if self.early.len() < AHEAD
                && let Some(message) = self.republished.as_mut().and_then(|all| all.next().now_or_never()?)
            {
                self.receive(message);
            } else if self.is_at_end() {
                self.wait().await?;
            } else {
                self.catch_up().await?;
            }
        }
    }

    pub async fn next_within(&mut self, max_wait: Duration) -> Result<(u64, Bytes)> {
        self.jetstream.clone().within(max_wait, "the log cannot be read", self.next()).await
    }

    async fn wait(&mut self) -> Result {
        let Some(republished) = &mut self.republished else { return Err(no_answer("the log has ended")) };
        tokio::select! {
            biased;
            message = republished.next() => self.receive(message.ok_or_else(|| no_answer("the connection is closed"))?),
            Ok(()) = self.written.changed() => {
                let (position, entry) = self.written.borrow_and_update().clone();
                self.keep(position, entry);
            }
        }
        Ok(())
    }

    fn receive(&mut self, message: Message) {
        if let Some(position) = sequence_of(&message) {
            self.keep(position, message.payload);
        }
    }

    fn keep(&mut self, position: u64, entry: Bytes) {
        self.end = self.end.max(position);
        if position > self.position {
            self.early.insert(position, entry);
        }
    }

    async fn catch_up(&mut self) -> Result {
        let jetstream = &self.jetstream;
        let mut found = jetstream.retry(|| jetstream.log.following("entry", self.position)).await?;
        if found.first().is_none_or(|(first, _)| *first != self.position + 1) {
            let next = jetstream.retry(|| jetstream.log.get(self.position + 1, PIECE)).await?;
            found = vec![(self.position + 1, next.ok_or(ClusterError::Behind)?)];
        }
        self.early.extend(found);
        Ok(())
    }
}

/// How many entries are taken from the subscription while an earlier one is missing.
const AHEAD: usize = 32;

//! Reading a partition's inbox in order, with nothing left out, and deleting what has been acted on for good.

use std::collections::VecDeque;
use std::time::Duration;

use async_nats::Message;
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use tracing::error;

use super::disk::Site;
use super::error::{Result, no_answer};
use super::follower::Follower;
use super::format;
use super::nats::{inbox_subject, number_in, sequence_of};
use crate::broker::cluster::{Assembler, OpenEnvelope, Piece};
use crate::broker::journal::{CommitPoint, Health, Journal, Urgency};
use crate::broker::state::BrokerState;

pub struct Inbox {
    site: Site,
    republished: mpsc::Receiver<Message>,
    /// The sequence number of the last message that has been read.
    position: u64,
    /// Whether JetStream may have messages that the subscription will not bring.
    is_behind: bool,
    assembler: Assembler,
}

impl Inbox {
    pub async fn open(site: &Site) -> Result<Self> {
        let jetstream = &site.medium.jetstream;
        let subscribe = || jetstream.data.connection.subscribe(inbox_subject(&jetstream.name, site.partition));
        let (mut subscription, (sender, republished)) = (jetstream.retry(subscribe).await?, mpsc::channel(MAX_WAITING));
        tokio::spawn(async move {
            while let Some(message) =
                tokio::select! { message = subscription.next() => message, () = sender.closed() => None }
            {
                sender.try_send(message).ok();
            }
        });
        Ok(Self { site: site.clone(), republished, position: 0, is_behind: true, assembler: Assembler::default() })
    }

    /// Hands the manager each envelope, once the control log has been read as far as its sender had.
    pub async fn run(mut self, broker: &BrokerState, follower: &Follower, done: watch::Sender<u64>) -> Result {
        let journal = broker.env.journal().expect("a partition has a journal");
        let mut uncleared = 0;
        loop {
            let messages = self.read().await?;
            uncleared += messages.iter().map(|(_, bytes)| bytes.len() as u64).sum::<u64>();
            let mut envelopes = VecDeque::from_iter(
                messages.into_iter().filter_map(|(at, bytes)| open(&mut self.assembler, at, &bytes)),
            );
            follower.until_version(envelopes.iter().map(|envelope| envelope.version).max().unwrap_or(0)).await;
            while !envelopes.is_empty() {
                while journal.is_congested() {
                    journal.until_committed(journal.commit_now()).await;
                    // A store that is stalled answers at once.
                    if journal.health() == Health::Stalled {
                        sleep(POLL_INTERVAL / 10).await;
                    }
                }
                // A manager that has stopped leaves the rest to the next owner, and its store still has to be closed.
                let Ok(rest) = deliver(envelopes, broker).await else { return std::future::pending().await };
                envelopes = rest;
            }
            let (position, space) =
                (self.assembler.first_needed().map_or(self.position, |first| first - 1), &self.site.medium.space);
            done.send_replace(position);
            if space.is_short() && uncleared > space.step() {
                let point = journal.commit_now();
                journal.until_committed(point).await;
                clear_through(&self.site, position, (journal, point)).await?;
                uncleared = 0;
            }
        }
    }

    /// The next messages, if any come within a second.
    async fn read(&mut self) -> Result<Vec<(u64, Bytes)>> {
        let (site, subject, mut messages) = (&self.site, self.site.inbox(), Vec::new());
        let (jetstream, position) = (&site.medium.jetstream, self.position);
        if self.is_behind {
            // It is all read from the stream, so the subscription need not keep it.
            while self.republished.try_recv().is_ok() {}
            messages = jetstream.retry(|| site.stream().following(&subject, position)).await?;
            self.is_behind = !messages.is_empty();
        } else if let Ok(first) = timeout(POLL_INTERVAL, self.republished.recv()).await {
            let mut next = Some(first.ok_or_else(|| no_answer("the connection is closed"))?);
            let is_overrun = self.republished.len() >= MAX_WAITING - 1;
            while let Some(message) = next {
                let last = messages.last().map_or(position, |(last, _)| *last);
                self.is_behind |= number_in(&message, "Nats-Last-Sequence").is_none_or(|before| before > last);
                messages.extend(
                    sequence_of(&message)
                        .filter(|&own| own > last && !self.is_behind)
                        .map(|own| (own, message.payload)),
                );
                next = self.republished.try_recv().ok();
            }
            self.is_behind |= is_overrun;
        } else {
            // The last message may have been missed.
            messages.extend(site.stream().next(&subject, position).await.ok().flatten());
            self.is_behind = !messages.is_empty();
        }
        self.position = messages.last().map_or(position, |(last, _)| *last);
        Ok(messages)
    }
}

/// Returns the envelope that a message of an inbox completes.
pub fn open(assembler: &mut Assembler, position: u64, message: &[u8]) -> Option<OpenEnvelope> {
    let piece: Piece<'_> =
        format::decode(message).inspect_err(|cause| error!(%cause, "passing over a message in an inbox")).ok()?;
    OpenEnvelope::new(piece.from, &assembler.add(position, &piece)?)
}

/// Has the manager spend one turn on the envelopes. It answers with what is left.
pub fn deliver(
    mut envelopes: VecDeque<OpenEnvelope>,
    broker: &BrokerState,
) -> oneshot::Receiver<VecDeque<OpenEnvelope>> {
    let (reply, rest) = oneshot::channel();
    broker.run(move |manager, cx| {
        while envelopes.pop_front_if(|first| cx.has_time() && manager.receive(first, cx)).is_some() {}
        reply.send(envelopes).ok();
    });
    rest
}

/// Deletes the messages up to `done`, each time that the store has the note of that.
pub async fn clear(site: &Site, journal: &Journal, mut done: watch::Receiver<u64>) -> Result {
    let mut cleared = 0;
    while let Ok(position) = done.wait_for(|done| *done > cleared).await.map(|done| *done) {
        let point = journal.request_commit(Urgency::Lazy);
        sleep(CLEARING_INTERVAL).await;
        if clear_through(site, position, (journal, point)).await? {
            cleared = position;
        }
    }
    Ok(())
}

/// It does nothing unless the journal has committed up to `point`, and no backup is being made. Returns whether it has.
async fn clear_through(site: &Site, position: u64, (journal, point): (&Journal, CommitPoint)) -> Result<bool> {
    let (subject, may_clear) = (site.inbox(), journal.committed() >= point && site.medium.space.may_delete());
    if may_clear {
        site.medium.jetstream.retry(|| site.stream().purge(&subject, position)).await?;
        site.medium.space.note_freed();
    }
    Ok(may_clear)
}

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const CLEARING_INTERVAL: Duration = Duration::from_secs(1);
/// So many messages wait in memory while the partition is slow. Further ones are read from JetStream.
const MAX_WAITING: usize = 64;

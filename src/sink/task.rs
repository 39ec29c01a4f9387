//! A sink at work: reading, writing, and trying again.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tracing::{error, info, warn};

use super::batch::{Batch, Row};
use super::destination::Destination;
use super::failure::{Failure, WriteError, quoting};
use super::progress::{Sink, State};
use crate::broker::journal::{ClusterRecord, CommitPoint, Gap, Record, Urgency};
use crate::broker::stream::Stream;
use crate::broker::turn::Turn;
use crate::net::Network;
use crate::storage::local::{Streams, StreamsReader};

/// It may be dropped at any `await`, which is no worse than a crash.
pub(super) struct Task {
    sink: Sink,
    stream: Arc<Stream>,
    files: Streams,
    network: Arc<Network>,
    /// The most rows in the next write. A failure halves it, and a success doubles it.
    rows_per_write: usize,
    /// The unfit and the missing entries before these offsets have been counted, however often they are read.
    unfit_until: u64,
    missing_until: u64,
    backoff: Duration,
}

impl Task {
    pub fn new(sink: Sink, stream: Arc<Stream>, files: Streams, network: Arc<Network>) -> Self {
        Self {
            sink,
            stream,
            files,
            network,
            rows_per_write: usize::MAX,
            unfit_until: 0,
            missing_until: 0,
            backoff: MIN_BACKOFF,
        }
    }

    pub async fn run(mut self) {
        let destination = format!("{} {:?}", self.sink.setup.url, self.sink.setup.settings.table);
        self.sink.cursor.set_destination(crc32c::crc32c(destination.as_bytes()), &mut self.turn());
        loop {
            let Err(failure) = self.work().await;
            let asked = if let Failure::Outage(_, Some(wait)) = failure { wait } else { Duration::ZERO };
            self.note_failure(failure);
            // A loss must show while the outage lasts.
            let position = self.sink.progress.lock().position;
            self.count_gap(&Gap {
                offsets: position..self.files.catalog.readable(self.stream.id).start,
                is_damage: false,
            });
            sleep(self.backoff.mul_f64(0.5 + fastrand::f64() / 2.0).max(asked)).await;
            self.backoff = (self.backoff * 2).min(MAX_BACKOFF);
        }
    }

    async fn work(&mut self) -> Result<Infallible, Failure> {
        let (stored, recorded) = self.sink.cursor.stored();
        // A database must not know the sink by an id that a crash could undo.
        self.until_committed(recorded).await;
        let mut destination = Destination::open(&self.sink.setup).await?;
        let has_resumed = self.sink.progress.lock().has_resumed;
        let next = destination.resume(&stored, has_resumed, self.until_known_to_own()).await?;
        self.sink.progress.lock().has_resumed = true;
        self.advance(next, 0);

        let (mut batch, mut reader) = self.read(self.files.reader(), next, &destination).await?;
        // When the destination is to be told of entries that were not selected, at the latest.
        let mut offset_due: Option<Instant> = None;
        loop {
            let (started, next) = (Instant::now(), batch.next);
            let must_write = self.give_up_unfit(&batch).await? || !batch.rows.is_empty();
            let must_write = must_write || offset_due.is_some_and(|due| due <= started);
            let following = self.read(reader, next, &destination);
            let is_untold = !must_write && next != self.sink.cursor.stored().0.next;
            offset_due = is_untold.then(|| offset_due.unwrap_or(started + OFFSET_INTERVAL));
            let is_last = batch.is_last;
            let finished = self.finish(batch, must_write.then_some(&mut destination));
            (batch, reader) = if is_last {
                finished.await?;
                let until_more = self.stream.until_committed(next);
                timeout_at(offset_due.unwrap_or(started + Duration::from_hours(24)), until_more).await.ok();
                sleep_until(started + LINGER).await;
                following.await?
            } else {
                let (finished, following) = tokio::join!(finished, following);
                finished.and(following)?
            };
        }
    }

    /// Without a `destination`, the batch is only passed over.
    async fn finish(&mut self, batch: Batch, destination: Option<&mut Destination>) -> Result<(), Failure> {
        if let Some(destination) = destination {
            self.write(&batch, destination).await?;
        }
        self.note_progress(batch.next);
        Ok(())
    }

    /// Once it is polled, it goes on beside the caller, on a thread that may block.
    fn read(
        &self,
        mut reader: StreamsReader,
        from: u64,
        destination: &Destination,
    ) -> impl Future<Output = Result<(Batch, StreamsReader), Failure>> + use<> {
        let (setup, stream) = (self.sink.setup.clone(), self.stream.id);
        let (encoder, size) = (destination.encoder.clone(), destination.batch_bytes);
        let read =
            move || Batch::read((&mut reader, stream), from, size, (&setup.settings, &encoder)).map(|it| (it, reader));
        async {
            let batch = spawn_blocking(read).await.map_err(Failure::outage)?;
            batch.map_err(|cause| Failure::outage(format!("cannot read the stream: {cause}")))
        }
    }

    /// A row that the destination refuses is found by halving, and the rest go on in their order.
    async fn write(&mut self, batch: &Batch, destination: &mut Destination) -> Result<(), Failure> {
        let (mut done, total) = (0, batch.rows.len());
        let offset_at = |index: usize| batch.rows.get(index).map_or(batch.next, |row| row.offset);
        loop {
            let count = self.rows_per_write.min(destination.max_rows).min(total - done);
            match destination.write(batch.slice(done..done + count), offset_at(done + count)).await {
                Ok(()) => {
                    done += count;
                    self.rows_per_write = self.rows_per_write.max(2 * count);
                    self.advance(offset_at(done), count);
                }
                Err(WriteError(Failure::Refused(cause), _)) if count == 1 => {
                    self.reject(batch, &batch.rows[done], cause)?;
                    self.until_letters_are_kept().await;
                    done += 1;
                    let passed = destination.write(batch.slice(done..done), offset_at(done)).await;
                    passed.map_err(|WriteError(failure, _)| failure.not_of_messages())?;
                    self.advance(offset_at(done), 0);
                }
                Err(WriteError(failure, written)) => {
                    done += written;
                    self.rows_per_write = (count / 2).max(1);
                    if written > 0 {
                        self.advance(offset_at(done), written);
                    }
                    if count == 0 || !matches!(failure, Failure::Refused(_)) {
                        return Err(failure.not_of_messages());
                    }
                    continue;
                }
            }
            self.note_progress(offset_at(done));
            if done == total {
                return Ok(());
            }
        }
    }

    /// Counts what a batch lacks, and keeps what could not be encoded. Returns whether there was any of either.
    async fn give_up_unfit(&mut self, batch: &Batch) -> Result<bool, Failure> {
        batch.gaps.iter().for_each(|gap| self.count_gap(gap));
        for (row, cause) in &batch.unfit {
            if row.offset >= self.unfit_until {
                self.reject(batch, row, cause.clone())?;
                self.unfit_until = row.offset + 1;
            }
        }
        if !batch.unfit.is_empty() {
            self.until_letters_are_kept().await;
        }
        Ok(!(batch.gaps.is_empty() && batch.unfit.is_empty()))
    }

    fn count_gap(&mut self, gap: &Gap) {
        let offsets = gap.offsets.start.max(self.missing_until)..gap.offsets.end;
        if !offsets.is_empty() {
            self.missing_until = offsets.end;
            self.sink.cursor.miss(&Gap { offsets, ..*gap }, &self.turn());
        }
    }

    fn reject(&self, batch: &Batch, row: &Row, cause: String) -> Result<(), Failure> {
        let turn = &mut self.turn();
        if batch.entry(row).is_some_and(|entry| !self.sink.cursor.reject(row.offset, &entry, &cause, turn)) {
            let words =
                format!("the dead letters have no room for @{}; see dead_letters.max_size. It is rejected", row.offset);
            return Err(Failure::Fault(quoting(&words, &cause)));
        }
        if turn.observers.processing_log.admits() {
            warn!(sink = &*self.sink.cursor.name, offset = row.offset, cause, "a sink gives a message up");
        }
        let failure = Failure::Refused(quoting(&format!("the message at @{} was rejected", row.offset), &cause));
        self.sink.progress.lock().last_failure = Some((turn.now, failure));
        Ok(())
    }

    /// The sink's offset must not pass a message before its dead letter is on disk.
    async fn until_letters_are_kept(&self) {
        let env = &self.network.broker.env;
        if let Some(journal) = env.journal().filter(|_| env.dead_letters.are_on()) {
            self.until_committed(journal.commit_now()).await;
        }
    }

    /// In a cluster, resolves only if no other node has taken the sink over.
    async fn until_known_to_own(&self) {
        if self.network.broker.env.partition.is_some() {
            let point = self.turn().record(&Record::Cluster(ClusterRecord::Check), Urgency::Now);
            self.until_committed(point).await;
        }
    }

    async fn until_committed(&self, point: CommitPoint) {
        let Some(journal) = self.network.broker.env.journal() else { return };
        while journal.committed() < point {
            journal.commit_now();
            journal.until_committed(point).await;
            if journal.committed() < point {
                // The disk is full.
                sleep(MIN_BACKOFF).await;
            }
        }
    }

    fn advance(&self, next: u64, written: usize) {
        self.sink.cursor.advance(next, &mut self.turn());
        let progress = &mut *self.sink.progress.lock();
        (progress.position, progress.written) = (next, progress.written + written as u64);
    }

    fn note_progress(&mut self, position: u64) {
        let progress = &mut *self.sink.progress.lock();
        (progress.position, self.backoff) = (position, MIN_BACKOFF);
        if std::mem::replace(&mut progress.state, State::Running) != State::Running {
            info!(sink = &*self.sink.cursor.name, to = %self.sink.setup.url, offset = position, "sink running");
        }
    }

    /// The log is told when the cause changes.
    fn note_failure(&self, failure: Failure) {
        let (progress, cause) = (&mut *self.sink.progress.lock(), failure.to_string());
        let state = if matches!(failure, Failure::Outage(..)) { State::Retrying } else { State::Stopped };
        let is_same =
            progress.state == state && progress.last_failure.as_ref().is_some_and(|(_, it)| it.to_string() == cause);
        let (sink, to) = (&*self.sink.cursor.name, &self.sink.setup.url);
        match state {
            _ if is_same => {}
            State::Retrying => {
                warn!(sink, %to, cause, "sink cannot write, and tries again; its stream keeps the messages")
            }
            _ => error!(sink, %to, cause, "sink stopped until this is mended; its stream keeps the messages"),
        }
        (progress.state, progress.errors) = (state, progress.errors + 1);
        progress.last_failure = Some((self.network.clock.now(), failure));
    }

    fn turn(&self) -> Turn<'_> {
        self.network.broker.turn(self.network.clock.now())
    }
}

/// A sink that has caught up starts a batch no more often than this.
const LINGER: Duration = Duration::from_millis(50);
/// How long an offset may go unwritten while no entry is selected.
const OFFSET_INTERVAL: Duration = Duration::from_secs(1);
const MIN_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

//! The threads that drive the writer and the archive, and the one that reads streams if there are any.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::archive::Archive;
use super::backend::Requests;
use super::backup::Snapshot;
use super::error::{Result, StoreError};
use super::log::Moment;
use super::store::Store;
use super::streams::ReadRequests;
use super::writer::{POLL_INTERVAL, Writer};
use crate::base::{Clock, Timestamp, critical, lower_thread_priority};
use crate::broker::dispatch::{Dispatch, deliver_fetched};
use crate::broker::journal::{Commit, Delays, Fetch, Fetched, Health, Journal, Page, SHORT_LAZY_DELAY, StreamRead};
use crate::broker::retained::Retained;
use crate::broker::state::BrokerState;
use crate::observe::Meters;

/// What the store tells the broker. The journal's backlog limit, and one fetch to a queue, bound how many can wait.
#[derive(Debug)]
pub enum Event {
    /// Commits come in order.
    Committed(Commit),
    Fetched(Fetched),
    Read(StreamRead, Page),
    /// The broker must stop.
    Failed(StoreError),
}

pub struct Threads {
    writer: JoinHandle<Result<()>>,
    archive: JoinHandle<Result<()>>,
    stopping: Arc<AtomicBool>,
    pub snapshots: Snapshots,
}

/// Asks the archive for a snapshot.
pub type Snapshots = Sender<oneshot::Sender<Snapshot>>;

impl Store {
    pub fn spawn(
        self,
        (journal, sync_interval): (Arc<Journal>, Duration),
        retained: Arc<RwLock<Retained>>,
        (clock, meters): (Clock, Arc<Meters>),
        Requests { fetches, reads }: Requests,
        events: Events,
    ) -> io::Result<Threads> {
        let streams = self.streams.clone();
        let (writer, archive) = self.start(journal.clone(), retained, clock.now()).map_err(io::Error::other)?;
        let stopping = Arc::new(AtomicBool::new(false));
        let (stop, (snapshots, requests)) = (stopping.clone(), mpsc::channel());
        let writer = spawn("writer", events.clone(), move |events| {
            run_writer(writer, (&journal, sync_interval), &meters, clock, events)
        })?;
        let archive = spawn("archive", events, move |events| {
            let (mut reads, mut reader) = (Some(reads), None);
            let start_reader = || {
                if let Some(reads) = reads.take_if(|_| !streams.catalog.is_empty()) {
                    let (requests, stop) = (ReadRequests::new(streams.clone()), stop.clone());
                    let spawned = spawn("reader", events.clone(), move |events| {
                        run_reader(requests, &reads, &stop, clock, events);
                        Ok(())
                    });
                    reader = Some(spawned.map_err(|cause| StoreError::io("start a thread for", streams.dir(), cause))?);
                }
                Ok(())
            };
            run_archive(archive, (&fetches, &requests), start_reader, &stop, clock, events)?;
            reader.map_or(Ok(()), |reader| reader.join().expect("panics are caught"))
        })?;
        Ok(Threads { writer, archive, stopping, snapshots })
    }
}

impl Event {
    /// Hands the broker what the store says. Returns the commit, if it is one, which is then to be announced.
    pub async fn dispatch(self, broker: &BrokerState, clock: Clock) -> Result<Option<Arc<Commit>>> {
        match self {
            Self::Committed(commit) => {
                let commit = Arc::new(commit);
                let mut dispatch = Dispatch::new(commit.clone());
                while !critical(|| dispatch.advance(&broker.router.streams, &mut broker.turn(clock.now()))) {
                    tokio::task::yield_now().await;
                }
                return Ok(Some(commit));
            }
            Self::Fetched(fetched) => critical(|| deliver_fetched(fetched, &mut broker.turn(clock.now()))),
            Self::Read(read, page) => {
                critical(|| broker.router.streams.handle_page(&read, page, &mut broker.turn(clock.now())))
            }
            Self::Failed(error) => return Err(error),
        }
        Ok(None)
    }
}

impl Threads {
    /// Returns once everything is synced. The journal must have been closed.
    pub fn join(self) -> Result<()> {
        self.stopping.store(true, Relaxed);
        let [writer, archive] = [self.writer, self.archive].map(|thread| thread.join().expect("panics are caught"));
        writer.and(archive)
    }
}

fn run_writer(
    mut writer: Writer,
    (journal, sync_interval): (&Journal, Duration),
    meters: &Meters,
    clock: Clock,
    events: &Events,
) -> Result<()> {
    let moment = || Moment { now: clock.now(), wall: Timestamp::wall() };
    let mut is_due = true;
    loop {
        let (closing, start) = (journal.is_closed(), Instant::now());
        if !(is_due || closing || journal.is_empty()) {
            writer.update_health(clock.now())?;
        } else if let Some(commit) = writer.commit(moment())? {
            meters.record_commit(start.elapsed());
            _ = events.send(Event::Committed(commit));
        } else if closing {
            return writer.close(moment());
        }
        let timeout = writer.maintain(moment())?;
        if writer.is_stalled() {
            thread::sleep(POLL_INTERVAL);
            is_due = true;
        } else {
            let is_ready = journal.health() == Health::Ready;
            let lazy = if is_ready { sync_interval } else { sync_interval.min(SHORT_LAZY_DELAY) };
            is_due = journal.wait(timeout, Delays { lazy, soon: GATHERING });
        }
    }
}

fn run_archive(
    mut archive: Archive,
    (fetches, snapshot_requests): (&Receiver<Fetch>, &Receiver<oneshot::Sender<Snapshot>>),
    mut start_reader: impl FnMut() -> Result<()>,
    stopping: &AtomicBool,
    clock: Clock,
    events: &Events,
) -> Result<()> {
    while !stopping.load(Relaxed) {
        start_reader()?;
        snapshot_requests.try_iter().for_each(|reply| drop(reply.send(archive.snapshot(clock.now()))));
        let busy = archive.maintain(clock.now())?;
        let (timeout, turn_ends) = (if busy { Duration::ZERO } else { IDLE }, clock.now() + FETCH_TURN);
        loop {
            match fetches.recv_timeout(timeout) {
                Ok(fetch) => _ = events.send(Event::Fetched(archive.serve(fetch, clock.now())?)),
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => break thread::sleep(timeout),
            }
            if clock.now() >= turn_ends {
                break;
            }
        }
    }
    Ok(())
}

fn run_reader(
    mut requests: ReadRequests,
    reads: &Receiver<StreamRead>,
    stopping: &AtomicBool,
    clock: Clock,
    events: &Events,
) {
    // Readers of old data take all the time that they are given, and live traffic must not wait behind them.
    lower_thread_priority();
    while !stopping.load(Relaxed) {
        match requests.take_ready(clock.now()).map_or_else(|| reads.recv_timeout(IDLE), Ok) {
            Ok(read) => {
                if let Some((read, page)) = requests.answer(read, clock.now()) {
                    _ = events.send(Event::Read(read, page));
                    // On a shared core, pages would otherwise pile up before the worker, and live traffic wait behind them.
                    thread::yield_now();
                }
            }
            Err(RecvTimeoutError::Timeout) => requests.close_files(),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
}

fn spawn(
    name: &'static str,
    events: Events,
    run: impl FnOnce(&Events) -> Result<()> + Send + 'static,
) -> io::Result<JoinHandle<Result<()>>> {
    thread::Builder::new().name(format!("darter-{name}")).spawn(move || {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| run(&events)));
        let outcome = outcome.unwrap_or(Err(StoreError::Panicked { thread: name }));
        outcome.inspect_err(|error| _ = events.send(Event::Failed(error.clone())))
    })
}

/// A failed send is no fault: the broker is stopping then, and what it has appended must still reach the disk.
type Events = UnboundedSender<Event>;

/// How long a commit gathers the messages of devices that publish now and then. Each commit costs a sync and two changes of
/// thread, and a subscriber gets all its messages of one commit in one write.
const GATHERING: Duration = Duration::from_millis(5);

/// How long an archive with nothing to do waits before it looks again.
const IDLE: Duration = Duration::from_millis(100);
/// How long fetches are served before maintenance gets a step.
const FETCH_TURN: Duration = Duration::from_millis(10);

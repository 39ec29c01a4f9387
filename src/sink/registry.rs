//! The sinks that are configured, and starting and stopping their tasks.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::runtime::Builder;
use tokio::task::JoinHandle;

use super::progress::{Sink, State};
use super::setup::SinkSetup;
use super::task::Task;
use crate::base::{RuntimeThread, lower_thread_priority};
use crate::broker::journal::CommitPoint;
use crate::net::Network;
use crate::storage::local::Streams;

/// All methods but [`Self::all`] block.
pub struct Sinks {
    network: Arc<Network>,
    /// Absent without a store. There are no sinks then.
    files: Option<Streams>,
    /// In a cluster, only those whose streams this partition keeps are among `all`.
    setups: ArcSwap<Vec<Arc<SinkSetup>>>,
    all: ArcSwap<Vec<Sink>>,
    tasks: Mutex<Tasks>,
}

#[derive(Default)]
struct Tasks {
    running: Vec<(Arc<SinkSetup>, JoinHandle<()>)>,
    /// It is started with the first sink.
    thread: Option<RuntimeThread>,
}

impl Sinks {
    pub fn new(network: Arc<Network>, files: Option<Streams>) -> Self {
        Self { network, files, setups: ArcSwap::default(), all: ArcSwap::default(), tasks: Mutex::default() }
    }

    /// In the order of the configuration.
    pub fn all(&self) -> Arc<Vec<Sink>> {
        self.all.load_full()
    }

    pub fn setup_of(&self, name: &str) -> Option<Arc<SinkSetup>> {
        self.setups.load().iter().find(|setup| setup.settings.name == name).cloned()
    }

    pub fn named(&self, name: &str) -> Option<Sink> {
        self.all().iter().find(|sink| *sink.cursor.name == *name).cloned()
    }

    /// Stops the sinks that `setups` lack or change, calls `configure` to bring the cursors in line, and starts the rest.
    pub fn apply(&self, setups: &[Arc<SinkSetup>], configure: impl FnOnce()) {
        let tasks = &mut *self.tasks.lock();
        tasks.stop(|setup| !setups.iter().any(|new| **new == *setup));
        configure();
        self.setups.store(setups.to_vec().into());
        let sink = |setup: &Arc<SinkSetup>| {
            let (name, setup) = (&setup.settings.name, setup.clone());
            let progress = self.named(name).map(|earlier| earlier.progress).unwrap_or_default();
            Some(Sink {
                cursor: self.network.broker.router.streams.sink(name).filter(|it| it.is_configured())?,
                setup,
                progress,
            })
        };
        self.all.store(Vec::from_iter(setups.iter().filter_map(sink)).into());
        self.start_missing(tasks);
    }

    /// Has a sink go on from the offset `next`. Unless there is no such sink, returns the commit that makes this last,
    /// and the offset that follows the dead letters from before.
    pub fn rewind(&self, name: &str, next: u64) -> Option<(CommitPoint, u64)> {
        let (tasks, Network { broker, clock, .. }) = (&mut *self.tasks.lock(), &*self.network);
        let sink = self.named(name)?;
        tasks.stop(|setup| setup.settings.name == name);
        let turn = &mut broker.turn(clock.now());
        broker.router.streams.rewind(&sink.cursor, next, turn);
        let letters_end = broker.env.dead_letters.lock().shares.end;
        self.start_missing(tasks);
        Some((turn.take_commit_point(), letters_end))
    }

    pub fn stop(&self) {
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.stop(|_| true);
    }

    fn start_missing(&self, tasks: &mut Tasks) {
        for sink in self.all().iter() {
            let stored = sink.cursor.stored().0;
            let parts = self.network.broker.router.streams.get(stored.stream).zip(self.files.clone());
            let Some((stream, files)) = parts.filter(|_| tasks.running.iter().all(|(setup, _)| **setup != *sink.setup))
            else {
                continue;
            };
            let mut progress = sink.progress.lock();
            (progress.state, progress.position) = (State::Starting, stored.next);
            match tasks.thread() {
                Ok(thread) => {
                    let task = thread.handle.spawn(Task::new(sink.clone(), stream, files, self.network.clone()).run());
                    tasks.running.push((sink.setup.clone(), task));
                }
                Err(cause) => {
                    progress.state = State::Stopped;
                    tracing::error!(sink = &*sink.cursor.name, %cause, "the system refused a thread; reload to try again");
                }
            }
        }
    }
}

impl Tasks {
    /// Sinks yield to publishers when the cores are busy, and catch up afterwards.
    fn thread(&mut self) -> io::Result<&RuntimeThread> {
        let thread = match self.thread.take() {
            Some(thread) => thread,
            None => RuntimeThread::start(
                "sinks".into(),
                Builder::new_current_thread().thread_name("sink reader").max_blocking_threads(BLOCKING_THREADS),
                // The threads that it starts inherit this.
                lower_thread_priority,
                |runtime| runtime.shutdown_timeout(SHUTDOWN_TIMEOUT),
            )?,
        };
        Ok(self.thread.insert(thread))
    }

    /// Returns once they have ended.
    fn stop(&mut self, is_stopped: impl Fn(&SinkSetup) -> bool) {
        let Some(thread) = &self.thread else { return };
        for (_, task) in self.running.extract_if(.., |(setup, _)| is_stopped(setup)) {
            task.abort();
            thread.wait_for(task).ok();
        }
    }
}

/// They read streams and look up names. More of that waits its turn.
const BLOCKING_THREADS: usize = 16;
/// A name that is being looked up is not waited for any longer.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(4);

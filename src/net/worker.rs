//! One thread for each core, each with a runtime of its own.
//!
//! A connection stays on the worker that it was given to. A single-threaded runtime runs its tasks first in, first out,
//! so a subscriber that is woken queues behind the publishers that are already ready, and its batches grow with load.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::runtime::{Builder, Handle, Runtime};

use crate::base::wake;
use crate::base::{RuntimeThread, WakeQueue};

/// Dropping this stops the threads and drops their tasks.
pub struct Workers {
    pool: Arc<WorkerPool>,
    _threads: Vec<RuntimeThread>,
}

/// Where tasks can be started.
pub struct WorkerPool {
    runtimes: Vec<Handle>,
    next: AtomicUsize,
}

impl Workers {
    /// Starts a worker for each wake queue.
    pub fn start(wake_queues: &[Arc<WakeQueue>]) -> io::Result<Self> {
        let mut threads = Vec::new();
        for (index, wake_queue) in wake_queues.iter().cloned().enumerate() {
            let (name, mut builder) = (format!("worker-{index}"), Builder::new_current_thread());
            // Dropping a runtime would wait for a name lookup, however long the resolver takes.
            let (prepare, finish) = (move || wake::become_worker(index), Runtime::shutdown_background);
            builder.event_interval(EVENT_INTERVAL).max_io_events_per_tick(SOCKETS_PER_LOOK);
            let thread = RuntimeThread::start(name, &mut builder, prepare, finish)?;
            thread.handle.spawn(async move { wake_queue.run().await });
            threads.push(thread);
        }
        let runtimes = threads.iter().map(|thread| thread.handle.clone()).collect();
        Ok(Self { pool: Arc::new(WorkerPool { runtimes, next: AtomicUsize::new(0) }), _threads: threads })
    }

    pub fn pool(&self) -> Arc<WorkerPool> {
        self.pool.clone()
    }
}

impl WorkerPool {
    /// The worker that also runs the manager and the dispatcher.
    pub fn first(&self) -> &Handle {
        &self.runtimes[0]
    }

    /// The worker that also accepts connections.
    pub fn last(&self) -> &Handle {
        &self.runtimes[self.runtimes.len() - 1]
    }

    /// Waits until each worker has run a task. False if one has stopped.
    pub async fn is_responsive(&self) -> bool {
        for runtime in &self.runtimes {
            if runtime.spawn(async {}).await.is_err() {
                return false;
            }
        }
        true
    }

    /// Each worker in turn.
    pub fn next(&self) -> &Handle {
        &self.runtimes[self.next.fetch_add(1, Relaxed) % self.runtimes.len()]
    }
}

/// How many tasks run between two looks at the sockets when there is no pause.
const EVENT_INTERVAL: u32 = 256;

/// How many ready sockets one look takes. It is so few that all that they cause is done before the next, and a backlog waits
/// in the kernel. An acknowledgement then follows its message while the socket is in the processor's cache, and before TCP
/// sends a packet of its own.
const SOCKETS_PER_LOOK: usize = 64;

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::task::Poll;

    use tokio::net::UnixStream;

    use super::*;
    use crate::base::reschedule;

    #[tokio::test]
    async fn a_task_with_long_turns_waits_for_more_sockets_than_one_look_takes() {
        const SOCKETS: usize = 4 * SOCKETS_PER_LOOK;
        let workers = Workers::start(&[Arc::default()]).unwrap();
        let long_turns = workers.pool().first().spawn(async {
            let (served, mut writers) = (Arc::new(AtomicUsize::new(0)), Vec::new());
            for _ in 0..SOCKETS {
                let ((reader, writer), served) = (UnixStream::pair().unwrap(), served.clone());
                tokio::spawn(async move { reader.readable().await.map(|()| served.fetch_add(1, Relaxed)) });
                writers.push(writer.into_std().unwrap());
            }
            let mut writers = Some(writers);
            poll_fn(|cx| match writers.take() {
                Some(closed) => {
                    drop(closed);
                    reschedule(cx);
                    Poll::Pending
                }
                None => Poll::Ready(served.load(Relaxed)),
            })
            .await
        });
        assert_eq!(long_turns.await.unwrap(), SOCKETS);
    }
}

//! The threads that hash passwords and check signatures, so that a storm of logins never holds up a message.

use std::num::NonZero;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, LazyLock};
use std::thread;

use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tracing::warn;

use super::denial::Denial;
use super::hash::{DEFAULT_ROUNDS, Hash};
use crate::base::lower_thread_priority;

pub(super) static POOL: LazyLock<Pool> = LazyLock::new(|| Pool::start(thread_count(), MAX_WAITING));

/// A hash for each password, in order. The hash that comes with a password is kept if it is of that password and serves
/// SCRAM, so that setting a password again disconnects nobody. Logins take turns with these.
pub(crate) fn hash_passwords(
    passwords: impl Iterator<Item = (String, Option<Hash>)>,
) -> impl Stream<Item = Result<Hash, Denial>> {
    let hash = |(password, earlier): (String, Option<Hash>)| {
        POOL.run(|| {
            move || {
                let kept = earlier.filter(|hash| hash.serves_scram() && hash.matches(password.as_bytes()));
                kept.unwrap_or_else(|| Hash::new(password.as_bytes(), DEFAULT_ROUNDS))
            }
        })
    };
    stream::iter(passwords).map(hash).buffered(2 * thread_count())
}

pub(super) struct Pool {
    /// Bounded by `prepared`.
    jobs: Sender<Job>,
    /// A permit for each login that is waiting or running. With none left, a login is refused as busy.
    waiting: Semaphore,
    /// A permit for each prepared job, handed out in order of arrival.
    prepared: Arc<Semaphore>,
}

type Job = Box<dyn FnOnce() + Send>;

impl Pool {
    fn start(threads: usize, max_waiting: usize) -> Self {
        let (jobs, queue) = mpsc::channel();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..threads {
            let queue = Arc::clone(&queue);
            if let Err(error) = thread::Builder::new().name("darter-login".into()).spawn(move || work(&queue)) {
                warn!(%error, "cannot start a thread to check passwords");
            }
        }
        Self { jobs, waiting: Semaphore::new(max_waiting), prepared: Arc::new(Semaphore::new(MAX_PREPARED)) }
    }

    /// Runs the job that `prepare` makes. That is called only when the job is nearly due, so that a login which is
    /// waiting holds no copy of its password.
    pub async fn run<T, F>(&self, prepare: impl FnOnce() -> F) -> Result<T, Denial>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let _waiting = self.waiting.try_acquire().map_err(|_| Denial::Busy)?;
        let prepared = Arc::clone(&self.prepared).acquire_owned().await.map_err(|_| Denial::NoThread)?;
        let (reply, answer) = oneshot::channel();
        let job = prepare();
        let job = Box::new(move || {
            if !reply.is_closed() {
                // The requester may still leave while the job runs, and then nobody wants the result.
                let _ = reply.send(job());
            }
            drop(prepared);
        });
        self.jobs.send(job).map_err(|_| Denial::NoThread)?;
        answer.await.map_err(|_| Denial::NoThread)
    }
}

fn thread_count() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS)
}

fn work(queue: &Mutex<Receiver<Job>>) {
    lower_thread_priority();
    loop {
        let Ok(job) = queue.lock().recv() else { return };
        job();
    }
}

/// Also bounds the memory of Argon2, which each thread needs for one hash at a time.
const MAX_THREADS: usize = 4;

const MAX_WAITING: usize = 65_536;

/// Enough to keep the threads fed while the network threads are busy. A password is at most 64 KiB.
const MAX_PREPARED: usize = 64;

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::task::{Context, Waker};

    use super::*;

    #[tokio::test]
    async fn a_full_pool_refuses_and_abandoned_work_is_skipped() {
        static RAN: AtomicBool = AtomicBool::new(false);
        let pool = Pool::start(1, 2);
        let (release, held) = mpsc::channel();
        let mut first = Box::pin(pool.run(|| move || held.recv().unwrap()));
        let mut abandoned = Box::pin(pool.run(|| || RAN.store(true, Ordering::SeqCst)));
        let mut context = Context::from_waker(Waker::noop());
        assert!(first.as_mut().poll(&mut context).is_pending());
        assert!(abandoned.as_mut().poll(&mut context).is_pending());
        assert_eq!(pool.run(|| || ()).await.unwrap_err().reason_code(), 0x89);

        drop(abandoned);
        release.send(7).unwrap();
        assert_eq!(first.await.unwrap(), 7);
        assert_eq!(pool.run(|| || 8).await.unwrap(), 8);
        assert!(!RAN.load(Ordering::SeqCst));
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn only_the_pool_runs_at_low_priority() {
        let niceness = || rustix::process::getpriority_process(None).unwrap();
        let before = niceness();
        assert_eq!(Pool::start(1, 1).run(|| niceness).await.unwrap(), (before + 10).min(19));
        assert_eq!(niceness(), before);
    }
}

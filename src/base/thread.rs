//! Threads that end when their owner is dropped, and their priority.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;

/// A thread that runs one single-threaded runtime.
pub struct RuntimeThread {
    pub handle: Handle,
    _thread: StopOnDrop<oneshot::Sender<()>>,
}

impl RuntimeThread {
    /// The thread calls `prepare` first, and gives its runtime to `finish` in the end.
    pub fn start(
        name: String,
        builder: &mut Builder,
        prepare: impl FnOnce() + Send + 'static,
        finish: fn(Runtime),
    ) -> io::Result<Self> {
        let (runtime, (stop, stopped)) = (builder.enable_all().build()?, oneshot::channel());
        let handle = runtime.handle().clone();
        let thread = thread::Builder::new().name(name).spawn(move || {
            prepare();
            runtime.block_on(stopped).ok();
            finish(runtime);
        })?;
        Ok(Self { handle, _thread: StopOnDrop(Some((stop, thread))) })
    }

    /// Runs a task on the thread, and blocks until it has ended. The caller may be in a runtime of its own.
    pub fn wait_for<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> T {
        let (finish, outcome) = mpsc::channel();
        self.handle.spawn(async move { finish.send(task.await).ok() });
        outcome.recv().expect("the thread outlives this borrow, and the task does not panic")
    }
}

/// A thread for a job that blocks and is due at intervals. Dropping it waits for the run under way.
pub struct Ticker {
    _thread: StopOnDrop<mpsc::Sender<()>>,
}

impl Ticker {
    pub fn start(name: &str, interval: Duration, mut job: impl FnMut() + Send + 'static) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                job();
            }
        })?;
        Ok(Self { _thread: StopOnDrop(Some((stop, thread))) })
    }
}

/// Drops the sender, which tells the thread to end, and waits until it has.
struct StopOnDrop<S>(Option<(S, JoinHandle<()>)>);

impl<S> Drop for StopOnDrop<S> {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            // A panic has been reported where it happened.
            thread.join().ok();
        }
    }
}

/// Leaves the calling thread about a tenth of a core that messages could fill.
pub fn lower_thread_priority() {
    // Only on Linux is a priority the thread's own; elsewhere this would slow the whole broker.
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::process::nice(10) {
        tracing::warn!(%error, thread = thread::current().name(), "cannot lower a thread's priority");
    }
}

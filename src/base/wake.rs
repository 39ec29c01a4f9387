//! Waking tasks in batches.
//!
//! Waking a task from another thread costs a system call each time. So wakers are collected, and those for another
//! worker go to it as one list, with one notification.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::yield_now;

/// A task's waker and the worker that runs it.
#[derive(Clone, Debug)]
pub struct Waiter {
    waker: Waker,
    worker: usize,
}

impl Waiter {
    /// For a task that runs on this thread.
    pub fn new(waker: &Waker) -> Self {
        Self { waker: waker.clone(), worker: THIS_WORKER.get() }
    }

    pub fn wake(self) {
        self.waker.wake();
    }
}

/// Tasks to wake once no lock is held. Dropping it wakes them too, so that none is forgotten.
#[derive(Default)]
pub struct Wakes(Vec<Waiter>);

impl Wakes {
    pub fn push(&mut self, waiter: Waiter) {
        self.0.push(waiter);
    }

    /// Wakes all its tasks. `wake_queues` has one queue for each worker.
    pub fn flush(&mut self, wake_queues: &[Arc<WakeQueue>]) {
        if self.0.is_empty() {
            return;
        }
        let here = THIS_WORKER.get();
        if wake_queues.len() > 1 {
            self.0.sort_by_key(|waiter| waiter.worker);
        }
        let mut waiters = self.0.drain(..).peekable();
        while let Some(first) = waiters.next() {
            let worker = first.worker;
            let Some(wake_queue) = wake_queues.get(worker).filter(|_| worker != here) else {
                first.wake();
                continue;
            };
            let others = std::iter::from_fn(|| waiters.next_if(|waiter| waiter.worker == worker));
            wake_queue.wakers.lock().extend([first].into_iter().chain(others).map(|waiter| waiter.waker));
            wake_queue.filled.notify_one();
        }
    }
}

impl Drop for Wakes {
    fn drop(&mut self) {
        self.0.drain(..).for_each(Waiter::wake);
    }
}

/// Where other threads leave wakers for one worker.
#[derive(Default)]
pub struct WakeQueue {
    wakers: Mutex<Vec<Waker>>,
    filled: Notify,
}

impl WakeQueue {
    /// Wakes the tasks that are queued here. It runs on the worker's thread for as long as the worker does.
    pub async fn run(&self) {
        loop {
            self.filled.notified().await;
            let wakers = std::mem::take(&mut *self.wakers.lock());
            wakers.into_iter().for_each(Waker::wake);
        }
    }
}

/// Has a task that cut its turn short run again, but only once its worker has served the sockets that are waiting. A plain
/// wake-up would let it take hundreds of turns first.
pub fn reschedule(cx: &mut Context<'_>) {
    if this_worker() == usize::MAX {
        _ = pin!(yield_now()).poll(cx);
        return;
    }
    if RESCHEDULED.with_borrow(Vec::is_empty) {
        tokio::spawn(async {
            for _ in 0..LOOKS_BETWEEN_LONG_TURNS {
                yield_now().await;
            }
            RESCHEDULED.take().into_iter().for_each(Waker::wake);
        });
    }
    RESCHEDULED.with_borrow_mut(|wakers| wakers.push(cx.waker().clone()));
}

/// A look at the sockets takes only a few of those that are ready, and costs a microsecond if none is.
const LOOKS_BETWEEN_LONG_TURNS: usize = 16;

/// Declares this thread to be the worker with this index.
pub fn become_worker(index: usize) {
    THIS_WORKER.set(index);
}

/// The index of this thread, if it is a worker, and otherwise `usize::MAX`.
#[inline]
pub fn this_worker() -> usize {
    THIS_WORKER.get()
}

thread_local! {
    static THIS_WORKER: Cell<usize> = const { Cell::new(usize::MAX) };
    static RESCHEDULED: RefCell<Vec<Waker>> = const { RefCell::new(Vec::new()) };
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::task::Poll;

    /// Tokio does not promise that a `yield_now` which is dropped unfinished still wakes its task.
    #[tokio::test]
    async fn a_rescheduled_task_runs_again_after_those_that_are_ready() {
        let (other, mut has_yielded) = (tokio::spawn(tokio::task::consume_budget()), false);
        let task = poll_fn(move |cx| {
            super::reschedule(cx);
            if std::mem::replace(&mut has_yielded, true) { Poll::Ready(other.is_finished()) } else { Poll::Pending }
        });
        let outcome = tokio::time::timeout(std::time::Duration::from_secs(20), tokio::spawn(task)).await;
        assert!(outcome.unwrap().unwrap());
    }
}

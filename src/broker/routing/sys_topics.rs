//! The broker's own messages, under `$SYS`.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::broker::retained::Retained;

/// Nothing is worked out for `$SYS` until somebody first subscribes to it, or a rule looks at it.
#[derive(Default)]
pub struct SysTopics {
    /// They are kept apart from the clients' retained messages, so that they are neither stored nor counted.
    pub retained: RwLock<Retained>,
    is_active: AtomicBool,
    /// Topics and payloads that wait to be announced. Past the limit they are left out, and counted.
    events: Mutex<Vec<(&'static str, String)>>,
    left_out: AtomicU64,
    stale_figures: Notify,
    new_events: Notify,
}

impl SysTopics {
    pub fn activate(&self) {
        if !self.is_active.swap(true, Relaxed) {
            self.refresh();
        }
    }

    /// Has the figures brought up to date ahead of their interval.
    pub fn refresh(&self) {
        if self.is_active() {
            self.stale_figures.notify_one();
        }
    }

    pub async fn until_stale(&self) {
        self.stale_figures.notified().await;
    }

    fn is_active(&self) -> bool {
        self.is_active.load(Relaxed)
    }

    /// For those who hold locks, and so cannot announce anything themselves.
    pub fn queue_event(&self, topic: &'static str, payload: impl FnOnce() -> serde_json::Value) {
        match self.is_active().then(|| self.events.lock()) {
            Some(mut events) if events.len() < MAX_EVENTS => {
                events.push((topic, payload().to_string()));
                self.new_events.notify_one();
            }
            Some(_) => _ = self.left_out.fetch_add(1, Relaxed),
            None => {}
        }
    }

    pub async fn take_events(&self) -> Vec<(&'static str, String)> {
        self.new_events.notified().await;
        if let count @ 1.. = self.left_out.swap(0, Relaxed) {
            tracing::warn!(count, "events came too fast, and reach neither subscribers to $SYS nor rules");
        }
        std::mem::take(&mut *self.events.lock())
    }
}

const MAX_EVENTS: usize = 20_000;

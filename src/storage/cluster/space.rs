//! How full JetStream is, and what may be deleted from it.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{timeout, timeout_at};

use super::error::Result;
use super::nats::JetStream;

pub struct Space {
    /// The bytes from which the store is full: `storage.max_size`, or what JetStream has room for.
    pub usable: u64,
    /// The same, or less if one shard is full earlier. So many bytes can make the store full.
    room: u64,
    /// The bytes in all streams as last measured, and those that this node has written since it asked.
    measured: AtomicU64,
    written: AtomicU64,
    /// The least that has been measured. It is above `usable` if the limit has been lowered.
    least: AtomicU64,
    /// Tells whoever measures that much has been written.
    is_stale: Notify,
    /// Each backup that is being made has nothing deleted until then.
    kept_until: Mutex<BTreeMap<u128, Instant>>,
    /// A backup has the stores wait with their writes until then.
    paused_until: watch::Sender<Option<Instant>>,
}

impl Space {
    pub fn new(usable: u64, of_smallest_shard: Option<u64>) -> Self {
        let room = of_smallest_shard.unwrap_or(usable).min(usable);
        let (measured, written, is_stale, kept_until, paused_until) = Default::default();
        Self { usable, room, measured, written, least: u64::MAX.into(), is_stale, kept_until, paused_until }
    }

    pub fn stored(&self) -> u64 {
        self.measured.load(Relaxed) + self.written.load(Relaxed)
    }

    /// The size of a partition's files. Each has a few of them beside what it needs.
    pub fn segment(&self) -> u64 {
        (self.room / 128).clamp(64 << 10, 16 << 20)
    }

    /// What a partition takes for the free space of its disk. A store keeps three files' worth of that free.
    pub fn free(&self) -> u64 {
        self.usable.saturating_add(4 * self.segment()).saturating_sub(self.stored())
    }

    /// So many bytes make little difference.
    pub fn step(&self) -> u64 {
        self.room / 64
    }

    /// How many bytes of its queues a partition may move to others at a time. They are stored three times for a moment.
    pub fn movable(&self) -> u64 {
        match self.stored().saturating_sub(self.usable.max(self.least.load(Relaxed))) {
            excess if excess > self.usable / 16 || (self.is_short() && !self.may_delete()) => 1,
            _ if self.is_short() => self.step(),
            _ => 4 * self.step(),
        }
    }

    pub fn count(&self, bytes: usize) {
        if self.written.fetch_add(bytes as u64, Relaxed) + bytes as u64 > self.step() {
            self.is_stale.notify_one();
        }
    }

    /// Whether each copy should be deleted as soon as the next is made. Those of a burst could fill JetStream otherwise.
    pub fn is_short(&self) -> bool {
        self.stored() > self.usable / 2
    }

    /// To be called after a deletion.
    pub fn note_freed(&self) {
        if self.is_short() {
            self.is_stale.notify_one();
        }
    }

    pub async fn measure(&self, jetstream: &JetStream) -> Result {
        let written = self.written.load(Relaxed);
        let measured = jetstream.stored(self.usable).await?;
        self.measured.store(measured, Relaxed);
        self.least.fetch_min(measured, Relaxed);
        self.written.fetch_sub(written, Relaxed);
        Ok(())
    }

    pub async fn keep_measuring(&self, jetstream: &JetStream) {
        loop {
            let interval = if self.is_short() { INTERVAL / 8 } else { INTERVAL };
            timeout(interval, self.is_stale.notified()).await.ok();
            self.measure(jetstream).await.unwrap_or_else(|cause| jetstream.report_failure(&cause));
        }
    }

    /// Has nothing deleted for the time `keep`, and nothing committed for the time `pause`. Each call for a backup replaces the last.
    pub fn hold(&self, backup: u128, keep: Duration, pause: Duration) {
        self.kept_until.lock().insert(backup, Instant::now() + keep);
        self.paused_until.send_replace(Some(Instant::now() + pause).filter(|_| !pause.is_zero()));
    }

    pub fn may_delete(&self) -> bool {
        let mut kept_until = self.kept_until.lock();
        kept_until.retain(|_, until| *until > Instant::now());
        kept_until.is_empty()
    }

    pub async fn until_resumed(&self) {
        let Some(until) = self.paused_until.borrow().filter(|until| *until > Instant::now()) else { return };
        timeout_at(until.into(), self.paused_until.subscribe().wait_for(Option::is_none)).await.ok();
    }
}

const INTERVAL: Duration = Duration::from_secs(4);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_deleted_until_each_backup_is_over() {
        let space = Space::new(1 << 30, None);
        [1, 2].into_iter().for_each(|backup| space.hold(backup, Duration::from_hours(1), Duration::ZERO));
        space.hold(1, Duration::ZERO, Duration::ZERO);
        assert!(!space.may_delete());
        space.hold(2, Duration::ZERO, Duration::ZERO);
        assert!(space.may_delete());
    }
}

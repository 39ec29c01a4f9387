//! Whoever takes messages from a queue, as the back end and the clock see it.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dashmap::DashMap;
use parking_lot::Mutex;

use super::journal::{Fetched, Lsn, SessionId};
use super::turn::Turn;
use crate::base::Timestamp;
use crate::mqtt::{DeliveryOptions, RoutedMessage};

/// A session, a Shared Subscription, or whoever only reads the queue of one.
pub trait Consumer: Any + Send + Sync {
    /// Takes an entry that has just been committed.
    fn handle_committed(self: Arc<Self>, _: Lsn, _: &mut RoutedMessage<'_>, _: &DeliveryOptions, _: &mut Turn<'_>) {}

    /// Takes the answer to its request for entries.
    fn handle_fetched(self: Arc<Self>, fetched: Fetched, turn: &mut Turn<'_>);

    /// Discards the queued messages that have expired [MQTT-3.3.2-5].
    fn sweep(self: Arc<Self>, _: &mut Turn<'_>) {}
}

/// The consumers of stored queues, by the ids of their queues.
pub type Consumers = DashMap<SessionId, Arc<dyn Consumer>, foldhash::fast::RandomState>;

/// When to look at which queue for expired messages, so that they go without their client. It has at most one entry
/// for each session and group, and none for those whose messages do not expire.
#[derive(Default)]
pub struct SweepSchedule(Mutex<Schedule>);

#[derive(Default)]
struct Schedule {
    due: BTreeSet<(Timestamp, SessionId)>,
    consumers: BTreeMap<SessionId, (Timestamp, Arc<dyn Consumer>)>,
}

impl SweepSchedule {
    /// The time for a sweep that is to find a message which `expires` then. A queue is swept at most once in an interval.
    pub fn time_for(expires: Timestamp) -> Timestamp {
        Timestamp((expires.0 / INTERVAL + 1).saturating_mul(INTERVAL))
    }

    /// Has `consumer` swept at `due`, unless it is to be before.
    pub fn schedule(&self, id: SessionId, due: Timestamp, consumer: Arc<dyn Consumer>) {
        let schedule = &mut *self.0.lock();
        let (time, _) = schedule.consumers.entry(id).or_insert((Timestamp::NEVER, consumer));
        if due < *time {
            schedule.due.remove(&(std::mem::replace(time, due), id));
            schedule.due.insert((due, id));
        }
    }

    pub fn cancel(&self, id: SessionId) {
        let schedule = &mut *self.0.lock();
        if let Some((due, _)) = schedule.consumers.remove(&id) {
            schedule.due.remove(&(due, id));
        }
    }

    /// Sweeps up to `most` queues whose time has come.
    pub fn run(&self, most: usize, turn: &mut Turn<'_>) {
        for _ in 0..most {
            let Some(consumer) = self.pop_due(turn.now) else { break };
            consumer.sweep(turn);
        }
    }

    fn pop_due(&self, now: Timestamp) -> Option<Arc<dyn Consumer>> {
        let schedule = &mut *self.0.lock();
        let first = *schedule.due.first().filter(|(due, _)| *due <= now)?;
        schedule.due.remove(&first);
        schedule.consumers.remove(&first.1).map(|(_, consumer)| consumer)
    }
}

/// The least time between two sweeps of a queue, in milliseconds.
const INTERVAL: u64 = 10_000;

//! What all sessions share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::RwLock;

use super::backend::Backend;
use super::cluster::{Contact, Partition};
use super::consumer::{Consumer, Consumers, SweepSchedule};
use super::dead_letters::DeadLetters;
use super::journal::{Health, Journal, SessionId};
use super::retained::Retained;
use crate::auth::ListenerPolicies;
use crate::base::{Budget, WakeQueue};
use crate::config::dedup::DedupRule;
use crate::config::{Delayed, Limits, Sessions, Storage};
use crate::observe::Observers;

pub struct Environment {
    pub settings: Settings,
    pub budget: Budget,
    pub backend: Arc<dyn Backend>,
    /// Absent if nothing is to outlast the process.
    pub store: Option<Store>,
    /// Present in a cluster, of which this broker is then one partition.
    pub partition: Option<Partition>,
    pub sweeps: SweepSchedule,
    pub dead_letters: DeadLetters,
    /// The partitions of a node share them.
    pub observers: Arc<Observers>,
    /// One for each worker.
    pub wake_queues: Vec<Arc<WakeQueue>>,
}

/// The configuration as the broker's logic needs it. A reload replaces what can be swapped.
pub struct Settings {
    pub limits: ArcSwap<Limits>,
    pub listener_policies: ArcSwap<ListenerPolicies>,
    pub dedup: ArcSwap<Vec<Arc<DedupRule>>>,
    /// Whether any stream is configured. If none is, `$replay/` is a topic like any other.
    pub has_streams: AtomicBool,
    /// Without these, `$delayed/` is a topic like any other.
    pub delayed: ArcSwapOption<Delayed>,
    pub sessions: Sessions,
    pub storage: Storage,
}

/// The ways to and from what the back end has stored.
pub struct Store {
    pub journal: Arc<Journal>,
    pub consumers: Consumers,
    /// The retained messages that it has. A partition of a cluster has only copies of the large ones that are in flight.
    pub retained: Arc<RwLock<Retained>>,
}

impl Settings {
    pub fn delayed(&self) -> Option<Delayed> {
        self.delayed.load().as_deref().copied()
    }

    pub fn has_streams(&self) -> bool {
        self.has_streams.load(Relaxed)
    }
}

impl Environment {
    /// Whether no clients are admitted, because the cluster's engine is out of reach.
    pub fn is_cut_off(&self) -> bool {
        self.contact() >= Contact::Lost
    }

    pub fn contact(&self) -> Contact {
        self.partition.as_ref().map_or(Contact::Good, |partition| partition.cluster.contact())
    }

    pub fn journal(&self) -> Option<&Journal> {
        self.store.as_ref().map(|store| &*store.journal)
    }

    pub fn health(&self) -> Health {
        self.journal().map_or(Health::Ready, Journal::health)
    }

    /// Who takes from the stored queue with this id.
    pub fn consumer(&self, id: SessionId) -> Option<Arc<dyn Consumer>> {
        Some(self.store.as_ref()?.consumers.get(&id)?.clone())
    }
}

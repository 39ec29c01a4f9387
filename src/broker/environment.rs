//! What all sessions share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::{ArcSwap, ArcSwapOption};

use super::backend::{Backend, Contact};
use super::consumer::{Consumer, Consumers, SweepSchedule};
use super::dead_letters::DeadLetters;
use super::journal::{Health, Journal, SessionId};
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
    pub sweeps: SweepSchedule,
    pub dead_letters: DeadLetters,
    pub observers: Observers,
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
    /// Whether no clients are admitted, because the back end is out of reach.
    pub fn is_cut_off(&self) -> bool {
        self.backend.contact() >= Contact::Lost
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

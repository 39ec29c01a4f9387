//! The running broker as the routes see it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use axum::extract::State;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;
use tokio::time::MissedTickBehavior;

use super::capacity::Capacity;
use super::error::ApiError;
use super::history::History;
use super::hosted::HostedPartitions;
use super::reload::{InForce, Reload};
use super::topic_tree::RecentCounts;
use crate::auth::directory::Directory;
use crate::base::Timestamp;
use crate::bridge::BridgeMonitors;
use crate::broker::journal::CommitPoint;
use crate::broker::manager::{Manager, SessionList};
use crate::broker::queue::Backlog;
use crate::broker::session::Session;
use crate::broker::state::BrokerState;
use crate::mqtt::Bound;
use crate::net::{Network, WorkerPool};
use crate::sink::Sinks;
use crate::storage::audit::Audit;
use crate::storage::cluster::{DirectoryLog, Node};
use crate::storage::history;
use crate::storage::local::{DirectoryFile, Snapshots, Streams};

pub struct AdminState {
    pub(super) handles: BrokerHandles,
    pub(super) started: Timestamp,
    pub(super) dashboard: Option<String>,
    pub(super) history: Mutex<History>,
    pub(super) backups: Arc<Semaphore>,
    /// For the answers that are sent a line at a time.
    pub(super) exports: Arc<Semaphore>,
    pub(super) capacity: Arc<Capacity>,
    /// Whoever changes the directory holds this until the change is in force on this node.
    pub(super) directory_store: Arc<tokio::sync::Mutex<DirectoryStore>>,
    /// One permit, for the snapshot of a cluster's directory.
    pub(super) compaction: Semaphore,
    /// Held while dead letters are written to sinks, so that none is written twice.
    pub(super) requeuing: Arc<tokio::sync::Mutex<()>>,
    /// Present if it stands for a node that has gone: the copy of its folder, and how long that is kept.
    pub(super) departed: Option<(PathBuf, Duration)>,
    /// Present while users are being imported: how many passwords have been hashed, and how many are to be.
    pub(super) import: Mutex<Option<(usize, usize)>>,
    /// Present from the start of a drain until it is cancelled.
    pub(super) drain: Mutex<Option<AbortHandle>>,
    pub(super) topic_counts: RecentCounts,
    /// Every session in the order of client ids, kept so that each further page of a listing costs only its own size.
    sorted: Mutex<Option<(Timestamp, SortedSessions)>>,
    stats: Mutex<Option<(Timestamp, SessionStats)>>,
}

/// How a route is handed the state.
pub(super) type Admin = State<Arc<AdminState>>;

type SortedSessions = Arc<[Arc<Session>]>;

#[derive(Clone)]
pub struct BrokerHandles {
    pub network: Arc<Network>,
    pub workers: Arc<WorkerPool>,
    pub reloader: Arc<dyn Reload>,
    pub bridges: Arc<BridgeMonitors>,
    pub sinks: Arc<Sinks>,
    pub snapshots: Option<Snapshots>,
    pub streams: Option<Streams>,
    pub history: Option<Arc<history::History>>,
    pub cluster: Option<Arc<Node>>,
    pub hosted: Arc<HostedPartitions>,
    pub directory: Arc<Directory>,
    pub audit: Option<Arc<Audit>>,
    pub in_force: Arc<ArcSwap<InForce>>,
}

pub enum DirectoryStore {
    Local(DirectoryFile),
    Cluster(DirectoryLog),
}

/// The figures for which every session must be looked at.
#[derive(Clone, Default)]
pub(super) struct SessionStats {
    pub sessions: u64,
    pub subscriptions: u64,
    /// Of all sessions and groups together.
    pub total: Backlog,
    /// The longest queues first.
    pub longest: Vec<(Arc<str>, Backlog)>,
    /// Like `longest`, with unacknowledged messages counted too.
    pub most_waiting: Vec<(Arc<str>, Backlog)>,
}

/// Puts the broker's time line in terms of the wall clock, which may have been set since.
#[derive(Clone, Copy)]
pub struct WallClock {
    pub now: Timestamp,
    wall_offset: i64,
}

impl AdminState {
    pub(super) fn new(
        handles: BrokerHandles,
        directory_store: Arc<tokio::sync::Mutex<DirectoryStore>>,
        dashboard: Option<String>,
    ) -> Self {
        Self {
            started: handles.network.clock.now(),
            handles,
            dashboard,
            history: Mutex::default(),
            backups: Arc::new(Semaphore::new(2)),
            exports: Arc::new(Semaphore::new(MAX_EXPORTS)),
            capacity: Arc::default(),
            directory_store,
            compaction: Semaphore::new(1),
            requeuing: Arc::default(),
            departed: None,
            import: Mutex::default(),
            drain: Mutex::default(),
            topic_counts: RecentCounts::default(),
            sorted: Mutex::default(),
            stats: Mutex::default(),
        }
    }

    /// For one request. It shares this one's limits.
    pub(super) fn with_handles(&self, handles: BrokerHandles) -> Self {
        let (exports, capacity, requeuing) = (self.exports.clone(), self.capacity.clone(), self.requeuing.clone());
        Self { exports, capacity, requeuing, ..Self::new(handles, self.directory_store.clone(), None) }
    }

    /// Resolves once the manager and every worker have answered.
    pub async fn is_responsive(&self) -> bool {
        self.handles.workers.is_responsive().await && self.inspect(|_| ()).await.is_ok()
    }

    pub(super) fn broker(&self) -> &BrokerState {
        &self.handles.network.broker
    }

    pub(super) fn directory(&self) -> &Directory {
        &self.handles.directory
    }

    pub(super) fn health(&self) -> &'static str {
        if self.broker().env.is_cut_off() { "cut off" } else { self.broker().env.health().name() }
    }

    /// For the routes of users and roles.
    pub(super) fn require_directory(&self) -> Result<(), ApiError> {
        self.handles.in_force.load().config.uses_directory().then_some(()).ok_or(ApiError::NoDirectory)
    }

    pub(super) fn now(&self) -> Timestamp {
        self.handles.network.clock.now()
    }

    pub(super) fn wall_clock(&self) -> WallClock {
        WallClock { now: self.now(), wall_offset: self.broker().env.observers.wall_offset.get() }
    }

    pub(super) async fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Manager) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        self.broker().inspect(look).await.map_err(|_| self.manager_error())
    }

    pub(super) async fn commit(&self, point: CommitPoint) -> Result<(), ApiError> {
        let Some(journal) = self.broker().env.journal() else { return Ok(()) };
        journal.until_committed(point).await;
        if journal.committed() < point { Err(self.commit_error()) } else { Ok(()) }
    }

    /// Waits until all that has been published can be read. A store that is stalled is read as it is.
    pub(super) async fn catch_up(&self) {
        self.broker().catch_up().await;
    }

    /// Why nothing can be committed.
    pub(super) fn commit_error(&self) -> ApiError {
        match self.handles.cluster {
            Some(_) if self.broker().commands.is_closed() => self.manager_error(),
            Some(_) => ApiError::CutOff,
            None => ApiError::Stalled,
        }
    }

    /// Why the manager has stopped.
    pub(super) fn manager_error(&self) -> ApiError {
        match self.handles.cluster.as_ref().zip(self.broker().env.partition.as_ref()) {
            Some((node, partition)) if partition.id != node.home => ApiError::Moved,
            _ => ApiError::Stopping,
        }
    }

    pub(super) async fn sessions(&self) -> Result<Vec<Arc<Session>>, ApiError> {
        let mut list = SessionList::EMPTY;
        while !list.is_complete() {
            list = self.inspect(|manager| manager.list_more(list)).await?;
        }
        Ok(list.into_sessions())
    }

    pub(super) async fn sorted_sessions(&self, continues: bool) -> Result<SortedSessions, ApiError> {
        if let Some((_, sorted)) = self.sorted.lock().as_ref().filter(|_| continues) {
            return Ok(sorted.clone());
        }
        let mut sessions = self.sessions().await?;
        sessions.sort_unstable_by(|a, b| a.client_id.cmp(&b.client_id));
        Ok(self.sorted.lock().insert((self.now(), sessions.into())).1.clone())
    }

    pub(super) async fn stats(self: &Arc<Self>) -> Result<SessionStats, ApiError> {
        let is_worth_keeping =
            |(at, stats): &(_, SessionStats)| stats.sessions > MANY_SESSIONS && self.now().since(*at) < MAX_STATS_AGE;
        if let Some((_, stats)) = self.stats.lock().clone().filter(is_worth_keeping) {
            return Ok(stats);
        }
        let mut stats = SessionStats::default();
        self.add_stats(&mut stats).await?;
        for other in &self.of_each_partition()[1..] {
            // One that is closing has gone to another node.
            other.add_stats(&mut stats).await.ok();
        }
        Ok(self.stats.lock().insert((self.now(), stats)).1.clone())
    }

    async fn add_stats(&self, stats: &mut SessionStats) -> Result<(), ApiError> {
        let all = |manager: &Manager| (manager.groups(), manager.leaving_sessions(), manager.subscription_count());
        let (sessions, (groups, leaving, subscriptions)) = (self.sessions().await?, self.inspect(all).await?);
        (stats.sessions, stats.subscriptions) =
            (stats.sessions + sessions.len() as u64, stats.subscriptions + subscriptions);
        sessions.iter().chain(&leaving).for_each(|session| stats.add(&session.client_id, session.lock().backlog()));
        groups.iter().for_each(|group| stats.add(&group.filter, group.lock().backlog()));
        Ok(())
    }

    pub(super) async fn keep_history(self: Arc<Self>) {
        let mut seconds = tokio::time::interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            seconds.tick().await;
            self.history.lock().sample(&self.broker().env, self.now());
            self.sorted.lock().take_if(|(taken, _)| self.now().since(*taken) > MAX_SORTED_AGE);
            self.topic_counts.forget_old(self.now());
        }
    }
}

impl SessionStats {
    fn add(&mut self, name: &Arc<str>, backlog: Backlog) {
        let total = &mut self.total;
        total.queued.add(backlog.queued);
        total.unacknowledged.add(backlog.unacknowledged);
        total.in_flight += backlog.in_flight;
        total.since = total.since.into_iter().chain(backlog.since).min();
        total.unacknowledged_since = total.unacknowledged_since.into_iter().chain(backlog.unacknowledged_since).min();
        let rank = |list: &mut Vec<(Arc<str>, Backlog)>, length: fn(&Backlog) -> u64| {
            let place = list.partition_point(|(_, other)| length(other) >= length(&backlog));
            if length(&backlog) > 0 && place < MAX_RANKED {
                list.insert(place, (name.clone(), backlog));
                list.truncate(MAX_RANKED);
            }
        };
        rank(&mut self.longest, |backlog| backlog.queued.count);
        rank(&mut self.most_waiting, |backlog| backlog.queued.count.saturating_add(backlog.unacknowledged.count));
    }
}

impl WallClock {
    /// RFC 3339, in UTC.
    pub fn time(self, at: Timestamp) -> String {
        self.on_wall(at.min(self.now)).text().to_string()
    }

    pub fn on_wall(self, at: Timestamp) -> Timestamp {
        at.shifted(self.wall_offset)
    }

    /// The time on the time line that a bound stands for.
    pub fn resolve(self, bound: Bound) -> Result<Timestamp, ApiError> {
        match bound {
            Bound::Earliest => Ok(Timestamp(0)),
            Bound::Now => Ok(self.now.shifted(1)),
            Bound::Age(age) => Ok(self.now - age),
            Bound::Time(time) => Ok(time.shifted(-self.wall_offset)),
            Bound::Offset(_) => Err(ApiError::Invalid("only a stream has offsets; give a time or an age")),
        }
    }

    pub fn age(self, at: Timestamp) -> u64 {
        self.now.since(at).as_secs()
    }
}

/// Runs work that reads files on a thread that may wait for them.
pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(|_| ApiError::Stopping)
}

/// The stats of more sessions than this are used again for a while.
const MANY_SESSIONS: u64 = 10_000;
const MAX_STATS_AGE: Duration = Duration::from_secs(5);

const MAX_SORTED_AGE: Duration = Duration::from_secs(30);
const MAX_RANKED: usize = 10;
const MAX_EXPORTS: usize = 32;

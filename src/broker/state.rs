//! What every connection of one broker shares.

use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

use super::backend::Backend;
use super::cluster::{Partition, Role};
use super::consumer::{Consumers, SweepSchedule};
use super::dead_letters::{self, DeadLetters};
use super::delayed::Delayed;
use super::environment::{Environment, Settings, Store};
use super::journal::Journal;
use super::manager::{Command, Context, Manager, SessionList};
use super::recovered::Recovered;
use super::routing::Router;
use super::session::Session;
use super::stream::Streams;
use super::turn::Turn;
use crate::auth::directory::Scope;
use crate::auth::{Denial, ListenerPolicies};
use crate::base::{Budget, Clock, Throttle, Timestamp, WakeQueue, critical};
use crate::config::{Config, Limits};
use crate::observe::{Event, Examples, Observers, clip, short};
use crate::processing::Processors;

pub struct BrokerState {
    pub env: Environment,
    pub router: Router,
    /// The way to the manager. A connection has at most one request out, and then its detachment.
    pub commands: UnboundedSender<Command>,
}

/// A broker's logic, wired up and waiting to be driven.
pub struct Core {
    pub broker: Arc<BrokerState>,
    pub manager: Manager,
    pub commands: UnboundedReceiver<Command>,
}

/// What a broker is built on.
pub struct Resources {
    pub budget: Budget,
    pub observers: Arc<Observers>,
    /// One for each worker.
    pub wake_queues: Vec<Arc<WakeQueue>>,
    pub backend: Arc<dyn Backend>,
    /// Without it there is no journal, and nothing outlasts the process.
    pub recovered: Option<Recovered>,
    pub partition: Option<Partition>,
}

impl Core {
    pub fn new(
        config: &Config,
        (listener_policies, processors): (ListenerPolicies, &Processors),
        Resources { budget, observers, wake_queues, backend, mut recovered, partition }: Resources,
    ) -> Self {
        let (mut router, (command_sender, commands)) = (Router::default(), unbounded_channel());
        let mut dead_letters = DeadLetters::default();
        let store = recovered.as_mut().map(|recovered| {
            router.streams =
                Streams::restored(std::mem::take(&mut recovered.streams), std::mem::take(&mut recovered.sinks));
            router.delayed = Delayed::restored(std::mem::take(&mut recovered.delayed));
            dead_letters = DeadLetters::restored(std::mem::take(&mut recovered.dead_letters));
            router.retained = Arc::new(std::mem::take(&mut recovered.retained).into());
            router.requests = Arc::new(std::mem::take(&mut recovered.requests).into());
            let mut journal = Journal::new(recovered.last, MAX_JOURNAL_BACKLOG.min(config.limits.memory / 8));
            journal.is_serial = partition.is_some();
            Store {
                journal: journal.into(),
                // A worker waits while a shard doubles, and by default there are only four for each core.
                consumers: Consumers::with_hasher_and_shard_amount(Default::default(), 256),
                retained: router.retained.clone(),
            }
        });
        if let Some(Partition { cluster, .. }) = &partition {
            (router.retained, router.requests) = (cluster.retained.clone(), cluster.requests.clone());
        }
        let settings = Settings {
            limits: ArcSwap::from_pointee(limits_of(config, partition.as_ref())),
            listener_policies: ArcSwap::from_pointee(listener_policies),
            dedup: ArcSwap::from_pointee(config.dedup.clone()),
            has_streams: false.into(),
            delayed: ArcSwapOption::from_pointee(config.delayed),
            sessions: config.sessions,
            storage: config.storage.clone(),
        };
        let sweeps = SweepSchedule::default();
        let env =
            Environment { settings, budget, backend, store, partition, sweeps, dead_letters, observers, wake_queues };
        router.set_processors(processors);
        let broker = Arc::new(BrokerState { env, router, commands: command_sender });
        let mut manager = Manager::default();
        if config.uses_directory() {
            manager.index_users();
        }
        if let Some(recovered) = recovered {
            let now = recovered.now;
            broker.env.observers.wall_offset.update(now, recovered.wall);
            broker.router.streams.note_start(&mut broker.turn(now));
            // The Wills of the last run are the first messages that streams get.
            broker.configure_streams(config, now);
            manager.restore(recovered, &broker.router, &mut broker.turn(now));
        }
        Self { broker, manager, commands }
    }
}

impl BrokerState {
    pub fn turn(&self, now: Timestamp) -> Turn<'_> {
        Turn::new(&self.env, now)
    }

    /// Puts what a reload can change in force. A connection keeps the limits that its CONNACK stated.
    pub fn reconfigure(
        &self,
        config: &Config,
        (listener_policies, processors): (ListenerPolicies, &Processors),
        now: Timestamp,
    ) {
        let Environment { settings, budget, partition, .. } = &self.env;
        budget.set_limit(config.limits.memory);
        settings.limits.store(limits_of(config, partition.as_ref()).into());
        settings.listener_policies.store(listener_policies.into());
        settings.dedup.store(config.dedup.clone().into());
        settings.delayed.store(config.delayed.map(Arc::new));
        self.configure_streams(config, now);
        self.router.set_processors(processors);
        if config.uses_directory() {
            drop(self.commands.send(Command::Run(Box::new(|manager, _| manager.index_users()))));
        }
    }

    /// A configuration that has streams has a store too, unless that is a change which awaits a restart.
    fn configure_streams(&self, config: &Config, now: Timestamp) {
        if self.env.store.is_some() && !(config.streams.is_empty() && self.router.streams.all().is_empty()) {
            self.router.streams.configure(&config.streams, &mut self.router.subscriptions.write(), &mut self.turn(now));
            self.router.streams.configure_sinks(&config.sinks, &mut self.turn(now));
        }
    }

    /// Checks sessions against the listeners' policies in force, and returns those that it disconnects. It is too slow to
    /// run on a worker.
    pub fn renew_sessions(&self, sessions: &[Arc<Session>], clock: Clock) -> Vec<(Arc<Session>, Arc<Denial>)> {
        let (listener_policies, mut evicted) = (self.env.settings.listener_policies.load_full(), Vec::new());
        for sessions in sessions.chunks(RENEWALS_PER_TURN) {
            let turn = &mut self.turn(clock.now());
            evicted.extend(
                sessions.iter().filter_map(|session| Some((session.clone(), session.renew(&listener_policies, turn)?))),
            );
        }
        evicted
    }

    /// Has groups and streams look again at who may read what, after sessions have been renewed. It blocks.
    pub fn recheck_readers(&self, clock: Clock) {
        for group in self.inspect(Manager::groups).blocking_recv().unwrap_or_default() {
            critical(|| group.lock().recheck_rights(&mut self.turn(clock.now())));
        }
        self.run(|manager, cx| manager.report_changed_rights(cx.turn));
        self.router.streams.wake_readers(&mut self.turn(clock.now()));
    }

    /// Holds sessions to changes that have been applied to the directory. It blocks.
    pub fn enforce_directory(&self, scope: Scope, clock: Clock) {
        let sessions = if scope.is_empty() { Vec::new() } else { self.sessions_in(scope) };
        let has_remote_members =
            self.env.partition.as_ref().is_some_and(|partition| partition.id.role() == Role::Groups);
        if !sessions.is_empty() || has_remote_members {
            self.renew_sessions(&sessions, clock);
            self.recheck_readers(clock);
        }
    }

    /// At least the sessions that `scope` names. It blocks.
    pub fn sessions_in(&self, scope: Scope) -> Vec<Arc<Session>> {
        let named = self.inspect(move |manager| manager.sessions_in(&scope)).blocking_recv();
        named.ok().flatten().unwrap_or_else(|| self.sessions())
    }

    /// All sessions, or none once the manager has stopped. It blocks.
    pub fn sessions(&self) -> Vec<Arc<Session>> {
        let mut list = SessionList::EMPTY;
        while !list.is_complete() {
            let Ok(longer) = self.inspect(|manager| manager.list_more(list)).blocking_recv() else { return Vec::new() };
            list = longer;
        }
        list.into_sessions()
    }

    /// Has the manager run a task, unless it has stopped.
    pub fn run(&self, task: impl FnOnce(&mut Manager, &mut Context<'_, '_>) + Send + 'static) {
        drop(self.commands.send(Command::Run(Box::new(task))));
    }

    /// Resolves once all that has been published can be read, or the store has stalled.
    pub async fn catch_up(&self) {
        let Some(journal) = self.env.journal() else { return };
        if self.env.partition.is_some() && !self.env.is_cut_off() {
            let (reply, has_read_inbox) = oneshot::channel();
            self.run(|manager, cx| manager.catch_up(reply, cx.turn));
            has_read_inbox.await.ok();
        }
        journal.until_committed(journal.commit_now()).await;
    }

    /// Runs `look` on the manager. No answer comes once it has stopped.
    pub fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Manager) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (reply, answer) = oneshot::channel();
        drop(self.commands.send(Command::Run(Box::new(|manager, cx| {
            // Whoever asked may have the next question ready at once.
            cx.end_turn();
            drop(reply.send(look(manager)));
        }))));
        answer
    }

    /// Logs, records and announces what has been discarded since the last call.
    pub fn report_discards(&self, now: Timestamp) {
        self.env.observers.discards.report(|client, reason, count, Examples { example, topics }| {
            let event = Event::Discarded { reason, count, example: example.map(clip), topics };
            self.env.observers.recorder.record(client, now, event);
            let payload = || json!({ "client": short(client), "reason": reason.name(), "count": count });
            self.router.sys_topics.queue_event("$SYS/broker/events/discarded", payload);
        });
    }

    /// To be called each second.
    pub fn run_maintenance(&self, now: Timestamp) {
        self.report_discards(now);
        let Observers { fault_log, connection_log, delay_log, dead_letter_log, processing_log, taps, .. } =
            &*self.env.observers;
        [connection_log, fault_log, delay_log, dead_letter_log, processing_log].into_iter().for_each(Throttle::report);
        taps.close_unread(now);
        self.router.sweep_retained(SWEEP_LIMIT, &mut self.turn(now));
        self.router.requests.lock().forget(now, SWEEP_LIMIT);
        self.maintain_queues(now);
    }

    /// The part of that which each partition of a cluster needs for itself.
    pub fn maintain_queues(&self, now: Timestamp) {
        if let Some(store) = self.env.store.as_ref().filter(|_| self.env.partition.is_some()) {
            store.retained.write().free_superseded(&self.env.budget);
        }
        self.env.sweeps.run(SWEEP_LIMIT, &mut self.turn(now));
        self.router.streams.run_maintenance(&mut self.turn(now));
        dead_letters::resume(&self.turn(now));
    }
}

/// In a cluster, a packet's message has to fit into one of NATS.
fn limits_of(config: &Config, partition: Option<&Partition>) -> Limits {
    let most = partition.map_or(u32::MAX, |partition| partition.cluster.max_packet_size());
    Limits { max_packet_size: config.limits.max_packet_size.min(most), ..config.limits.clone() }
}

/// Publishers whose messages need the disk pause while it is this many bytes behind, or an eighth of `limits.memory`.
const MAX_JOURNAL_BACKLOG: u64 = 8 * 1024 * 1024;

const RENEWALS_PER_TURN: usize = 256;
const SWEEP_LIMIT: usize = 20_000;

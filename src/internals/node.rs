//! The real broker, less its sockets, threads and clock. Each method is one step that a task or a thread would take,
//! and returns whether it found anything to do.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::sync::oneshot;

use super::socket::Socket;
use super::{FakeDisk, StoreError};
use crate::auth::{Address, Identity, Peer, Principal};
use crate::base::{Budget, Timestamp};
use crate::broker::connection::{Close, ConnectRequest, Handshake};
use crate::broker::dispatch::{Dispatch, deliver_fetched};
use crate::broker::journal::{PageItem, Start, StreamQuery};
use crate::broker::manager::{AttachError, Attached, Command, SessionList};
use crate::broker::recovered::Recovered;
use crate::broker::session::Session;
use crate::broker::state::{BrokerState, Core};
use crate::config::{Config, Durability};
use crate::daemon::setup::Setup;
use crate::net::Driver;
use crate::observe::Discard;
use crate::storage::cluster::simulated::{SimulatedNode, SimulatedStreams};
use crate::storage::local::{self, Archive, Event, LocalBackend, Moment, Requests, StreamsReader, Writer};

pub struct Node {
    core: Core,
    requests: Requests,
    reader: Option<StreamsReader>,
    store: Option<(Writer, Archive)>,
    /// In a cluster, in place of the store.
    member: Option<SimulatedNode>,
    events: VecDeque<Event>,
    /// The discards that have not been reported: whose, for which reason, and how many.
    discards: Vec<(Arc<str>, Discard, u64)>,
    connections: BTreeMap<usize, (ConnectionPhase, Arc<WakeFlag>)>,
    at: Moment,
}

enum ConnectionPhase {
    Connecting(Handshake),
    Attaching(Handshake, Box<ConnectRequest>, oneshot::Receiver<Result<Attached, AttachError>>),
    /// A connection that has its session, with its deadline.
    Open(Box<Driver>, Timestamp),
}

/// Whether a connection's task has been woken.
#[derive(Default)]
struct WakeFlag(AtomicBool);

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl Node {
    /// `wall` is in milliseconds. The store's files are tiny, so that a short run seals, files and merges some.
    pub fn start(disk: &FakeDisk, config: &Config, wall: u64) -> Result<Self, StoreError> {
        Self::start_with_files_of(1024, disk, config, wall)
    }

    pub fn start_with_files_of(bytes: u64, disk: &FakeDisk, config: &Config, wall: u64) -> Result<Self, StoreError> {
        let (storage, wall) = (&config.storage, Timestamp(wall));
        let (budget, is_stored) = (Budget::new(config.limits.memory), storage.durability != Durability::Memory);
        let open = || local::open_on(Arc::new(disk.clone()), storage, &budget, wall, bytes);
        let (store, recovered) = is_stored.then(open).transpose()?.unzip();
        let at = Moment { now: recovered.as_ref().map_or(wall, |recovered| recovered.now), wall };
        let streams = store.as_ref().map(|store| store.streams.clone());
        let (backend, requests) = LocalBackend::new(streams.as_ref().map(|it| it.catalog.clone()).unwrap_or_default());
        let backend = (backend as _, recovered);
        let core = Core::new(config, load(config).policies(), budget, Vec::new(), backend);
        let halves = store.zip(core.broker.env.store.as_ref());
        let store = halves.map(|(store, broker_side)| {
            store.start(broker_side.journal.clone(), core.broker.router.retained.clone(), at.now)
        });
        Ok(Self { store: store.transpose()?, reader: streams.map(|it| it.reader()), ..Self::new(core, requests, at) })
    }

    /// A node of the cluster that `streams` hold. It can serve once it has followed the log to its end.
    pub fn join(streams: &SimulatedStreams, identity: usize, config: &Config, wall: u64) -> Self {
        let (now, budget, setup) = (Timestamp(wall), Budget::new(config.limits.memory), load(config));
        let start = |backend| {
            Core::new(
                config,
                setup.policies(),
                budget,
                Vec::new(),
                (backend, Some(Recovered { now, ..Recovered::default() })),
            )
        };
        let (member, core) = SimulatedNode::join(streams, identity, now, start);
        Self { member: Some(member), ..Self::new(core, LocalBackend::new(Arc::default()).1, Moment { now, wall: now }) }
    }

    fn new(core: Core, requests: Requests, at: Moment) -> Self {
        let (events, discards, connections) = (VecDeque::new(), Vec::new(), BTreeMap::new());
        Self { core, requests, reader: None, store: None, member: None, events, discards, connections, at }
    }

    /// What only the node of a cluster does.
    pub fn member(&mut self) -> Option<&mut SimulatedNode> {
        self.member.as_mut()
    }

    pub fn reload(&mut self, config: &Config) {
        let (broker, setup) = (&self.core.broker, load(config));
        let listener_policies = setup.listener_policies();
        broker.reconfigure(config, setup.policies(), self.at.now);
        self.sessions().iter().for_each(|session| _ = session.renew(&listener_policies, &mut broker.turn(self.at.now)));
        self.core.manager.groups().iter().for_each(|group| group.lock().recheck_rights(&mut broker.turn(self.at.now)));
        broker.router.streams.wake_readers(&mut broker.turn(self.at.now));
    }

    /// Asks every connection to close.
    pub fn shut_down(&mut self) {
        drop(self.core.broker.commands.send(Command::Shutdown(oneshot::channel().0)));
    }

    pub fn accept(&mut self, id: usize) {
        self.connections.insert(id, (ConnectionPhase::Connecting(Handshake::default()), Arc::default()));
    }

    pub fn renumber(&mut self, id: usize, new_id: usize) {
        let connection = self.connections.remove(&id);
        self.connections.extend(connection.map(|connection| (new_id, connection)));
    }

    pub fn hang_up(&mut self, id: usize) {
        if let Some((ConnectionPhase::Open(driver, _), _)) = self.connections.remove(&id) {
            driver.close(&Close::Hangup, &mut self.core.broker.turn(self.at.now));
        }
    }

    /// Whether the connection's next turn is sure to read its socket.
    pub fn is_listening(&self, id: usize) -> bool {
        match &self.connections[&id].0 {
            ConnectionPhase::Connecting(_) => true,
            ConnectionPhase::Attaching(..) => false,
            ConnectionPhase::Open(driver, _) => driver.connection.wants_input(),
        }
    }

    /// Whether the manager has given the connection its session.
    pub fn is_attached(&self, id: usize) -> bool {
        matches!(self.connections[&id].0, ConnectionPhase::Open(..))
    }

    /// As when a full socket has room again.
    pub fn wake(&self, id: usize) {
        self.connections[&id].1.wake_by_ref();
    }

    /// Gives a connection a turn, but only if it has been woken or has input, so that a lost wake-up shows.
    ///
    /// # Errors
    ///
    /// The cause for which the broker has closed it.
    pub fn serve(&mut self, id: usize, socket: &mut Socket) -> Result<bool, String> {
        let is_readable = self.is_listening(id) && socket.is_readable();
        if !self.connections[&id].1.0.swap(false, Relaxed) && !is_readable {
            return Ok(false);
        }
        let (phase, woken) = self.connections.remove(&id).expect("the connection is open");
        let (broker, waker) = (&*self.core.broker, Waker::from(woken.clone()));
        let phase = phase
            .advance(socket, &mut Context::from_waker(&waker), broker, self.at.now)
            .map_err(|close| close.to_string())?;
        self.connections.insert(id, (phase, woken));
        Ok(true)
    }

    pub fn manage(&mut self) -> bool {
        let Core { broker, manager, commands } = &mut self.core;
        let is_due = !commands.is_empty() || manager.next_deadline() <= self.at.now;
        manager.handle(|| commands.try_recv().ok(), &broker.router, &mut broker.turn(self.at.now));
        is_due
    }

    pub fn write(&mut self) -> Result<bool, StoreError> {
        let Some((writer, _)) = &mut self.store else { return Ok(self.member().is_some_and(SimulatedNode::write)) };
        let commit = writer.commit(self.at)?;
        let wrote = commit.is_some();
        self.events.extend(commit.map(Event::Committed));
        writer.maintain(self.at).map(|_| wrote)
    }

    pub fn fetch(&mut self) -> Result<bool, StoreError> {
        let (Some((_, archive)), Ok(fetch)) = (&mut self.store, self.requests.fetches.try_recv()) else {
            return Ok(self.member().is_some_and(SimulatedNode::fetch));
        };
        self.events.push_back(Event::Fetched(archive.serve(fetch, self.at.now)?));
        Ok(true)
    }

    pub fn read_stream(&mut self) -> Result<bool, StoreError> {
        let (Some(reader), Ok(read)) = (&mut self.reader, self.requests.reads.try_recv()) else { return Ok(false) };
        let page = reader.read(&read.query)?;
        self.events.push_back(Event::Read(read, page));
        Ok(true)
    }

    /// The offsets of a stream that can be read, and the payloads from `from` on.
    pub fn stream(&mut self, name: &str, from: u64) -> (Range<u64>, Vec<(u64, Vec<u8>)>) {
        let Some((stream, reader)) = self.core.broker.router.streams.named(name).zip(self.reader.as_mut()) else {
            return (0..0, Vec::new());
        };
        let (mut query, mut entries) = (StreamQuery::new(stream.id, Start::Offset(from), usize::MAX), Vec::new());
        loop {
            let page = reader.read(&query).expect("the stream can be read");
            for item in page.iter() {
                match item {
                    PageItem::Entry(offset, entry) => entries.push((offset, entry.message.payload.to_vec())),
                    PageItem::Gap(gap) => assert!(!gap.is_damage, "{gap:?}"),
                }
            }
            query.from = Start::Offset(page.next);
            if page.is_last {
                return (self.core.broker.env.backend.first_offset(stream.id)..page.next, entries);
            }
        }
    }

    pub fn maintain(&mut self) -> Result<bool, StoreError> {
        self.store.as_mut().map_or(Ok(false), |(_, archive)| archive.maintain(self.at.now))
    }

    pub fn dispatch(&mut self) -> bool {
        let turn = || self.core.broker.turn(self.at.now);
        match self.events.pop_front() {
            Some(Event::Committed(commit)) => {
                let mut dispatch = Dispatch::new(commit);
                while !dispatch.advance(&self.core.broker.router.streams, &mut turn()) {}
            }
            Some(Event::Fetched(fetched)) => deliver_fetched(fetched, &mut turn()),
            Some(Event::Read(read, page)) => self.core.broker.router.streams.handle_page(&read, page, &mut turn()),
            Some(Event::Failed(_)) => return false,
            None => return self.member().is_some_and(SimulatedNode::dispatch),
        }
        true
    }

    /// Moves the clock, fires the connections' timers, and runs each second's maintenance once.
    pub fn advance_time(&mut self, time: Duration) {
        self.at = self.at.resumed(self.at.wall + time);
        if let Some(member) = &mut self.member {
            member.set_time(self.at.now);
        }
        for (phase, woken) in self.connections.values() {
            if matches!(phase, ConnectionPhase::Open(_, deadline) if *deadline <= self.at.now) {
                woken.wake_by_ref();
            }
        }
        self.collect_discards();
        let broker = &self.core.broker;
        let totals = Discard::all().map(|reason| (reason, broker.env.observers.discards.total(reason)));
        broker.run_maintenance(self.at.now);
        // Of what maintenance both discards and reports, only the totals can be learnt.
        let differences = totals.map(|(reason, total)| {
            ("(the chores)".into(), reason, broker.env.observers.discards.total(reason) - total)
        });
        self.discards.extend(differences.into_iter().filter(|(.., count)| *count > 0));
    }

    /// Tells `note` of the discards since the last call: whose, for which reason, and how many.
    /// An owner in brackets stands for sessions that are not known.
    pub fn report_discards(&mut self, mut note: impl FnMut(&str, &'static str, u64)) {
        self.collect_discards();
        self.discards.drain(..).for_each(|(owner, reason, count)| note(&owner, reason.name(), count));
    }

    fn collect_discards(&mut self) {
        let discards = &self.core.broker.env.observers.discards;
        discards.report(|owner, reason, count, _| self.discards.push((owner.clone(), reason, count)));
    }

    /// The first few thousand sessions.
    fn sessions(&self) -> Vec<Arc<Session>> {
        self.core.manager.list_more(SessionList::EMPTY).into_sessions()
    }

    /// All that the broker holds for its clients.
    pub fn holdings(&self) -> [(&'static str, u64); 8] {
        let Core { broker, manager, .. } = &self.core;
        [
            ("bytes of messages", broker.env.budget.used()),
            ("bytes of retained messages", broker.router.retained.read().size().1),
            ("sessions", self.sessions().len() as u64),
            ("subscriptions", manager.subscription_count()),
            ("traces in the manager", manager.remaining_state()),
            ("groups", manager.groups().len() as u64),
            ("stored queues", broker.env.store.as_ref().map_or(0, |store| store.consumers.len() as u64)),
            ("messages in the cluster's queues", self.member.as_ref().map_or(0, SimulatedNode::queued)),
        ]
    }
}

impl ConnectionPhase {
    fn advance(
        self,
        socket: &mut Socket,
        cx: &mut Context<'_>,
        broker: &BrokerState,
        now: Timestamp,
    ) -> Result<Self, Close> {
        let (handshake, close) = match self {
            Self::Connecting(mut handshake) => {
                match handshake.receive(&std::mem::take(&mut socket.to_broker), broker, now) {
                    Ok(Some(request)) => {
                        let answer = request.attach(log_in(&request, broker), broker);
                        return Self::Attaching(handshake, request.into(), answer).advance(socket, cx, broker, now);
                    }
                    Ok(None) => return Ok(Self::Connecting(handshake)),
                    Err(close) => (handshake, close),
                }
            }
            Self::Attaching(handshake, request, mut answer) => match Pin::new(&mut answer).poll(cx) {
                Poll::Ready(answer) => match answer.expect("the manager answers") {
                    Ok(attached) => {
                        let mut driver = Driver::new(handshake.complete(*request, attached, now));
                        driver.begin(cx.waker());
                        return Self::Open(driver.into(), now).advance(socket, cx, broker, now);
                    }
                    Err(refusal) => (handshake, refusal.into()),
                },
                Poll::Pending => return Ok(Self::Attaching(handshake, request, answer)),
            },
            Self::Open(mut driver, _) => match driver.take_turn(socket, cx, broker, now) {
                Ok(deadline) => {
                    // The runtime catches up with a connection that waits for its last input.
                    socket.is_unannounced &= !driver.connection.is_draining();
                    return Ok(Self::Open(driver, deadline));
                }
                Err(close) => {
                    let turn = &mut broker.turn(now);
                    let (blocked, last) = driver.close(&close, turn);
                    for outbox in
                        blocked.map(|blocked| blocked.outbox).into_iter().chain([last.finish(turn.committed())])
                    {
                        outbox.slices(0).for_each(|slice| socket.from_broker.extend_from_slice(&slice));
                    }
                    return Err(close);
                }
            },
        };
        socket.from_broker.extend(handshake.refusal(&close));
        Err(close)
    }
}

/// Everybody is admitted: a client with a token as what that says, and any other as anonymous.
fn log_in(request: &ConnectRequest, broker: &BrokerState) -> Arc<Principal> {
    let (listener_policy, peer) = (broker.env.settings.listener_policies.load().0[0].clone(), Peer::at(Address::Unix));
    // Tokens are checked on other threads. No step is taken meanwhile, so the schedule does not depend on them.
    let runtime = Builder::new_current_thread().build().expect("a runtime without drivers needs nothing that can fail");
    let proven = runtime.block_on(listener_policy.auth.authenticate(request.login(&peer))).ok();
    let identity = proven.filter(|identity| identity.expires().is_some()).unwrap_or(Identity::ANONYMOUS);
    Principal::new(identity, &request.client_id, listener_policy, peer)
}

fn load(config: &Config) -> Setup {
    Setup::of(config.clone()).unwrap_or_else(|error| panic!("{error}"))
}

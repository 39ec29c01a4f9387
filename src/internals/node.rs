//! The real broker, less its sockets, threads and clock. Each method is one step that a task or a thread would take,
//! and returns whether it found anything to do.

use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::sync::oneshot;

use super::member::SimulatedNode;
use super::socket::Socket;
use super::stepped::{Shared, SteppedBroker};
use super::streams::SimulatedStreams;
use super::{FakeDisk, StoreError};
use crate::auth::{Address, Identity, Peer, Principal};
use crate::base::Timestamp;
use crate::broker::connection::{Close, ConnectRequest, Handshake};
use crate::broker::journal::{PageItem, Start, StreamQuery};
use crate::broker::manager::{AttachError, Attached, Command};
use crate::broker::state::BrokerState;
use crate::config::Config;
use crate::daemon::setup::Setup;
use crate::net::Driver;
use crate::observe::Discard;
use crate::storage::local::Moment;

pub struct Node {
    brokers: Brokers,
    /// The discards that have not been reported: whose, for which reason, and how many.
    discards: Vec<(Arc<str>, Discard, u64)>,
    connections: BTreeMap<usize, (ConnectionPhase, Arc<WakeFlag>)>,
    at: Moment,
}

enum Brokers {
    Single(Box<SteppedBroker>),
    Member(Box<SimulatedNode>),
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
        let wall = Timestamp(wall);
        let (broker, now) = SteppedBroker::start((disk, bytes), (&load(config), Shared::new(config)), None, wall)?;
        Ok(Self::new(Brokers::Single(broker.into()), Moment { now, wall }))
    }

    /// A node of the cluster that `streams` hold. It can serve once its partition is open.
    pub fn join(streams: &SimulatedStreams, identity: usize, config: &Config, wall: u64) -> Self {
        let now = Timestamp(wall);
        Self::new(
            Brokers::Member(SimulatedNode::join(streams, identity, load(config), now).into()),
            Moment { now, wall: now },
        )
    }

    fn new(brokers: Brokers, at: Moment) -> Self {
        Self { brokers, discards: Vec::new(), connections: BTreeMap::new(), at }
    }

    /// What only the node of a cluster does.
    pub fn member(&mut self) -> Option<&mut SimulatedNode> {
        if let Brokers::Member(member) = &mut self.brokers { Some(member) } else { None }
    }

    /// The one that serves the connections.
    fn broker(&self) -> &Arc<BrokerState> {
        match &self.brokers {
            Brokers::Single(only) => &only.core.broker,
            Brokers::Member(member) => &member.partitions[&member.home].broker.core.broker,
        }
    }

    fn all(&self) -> Vec<&SteppedBroker> {
        match &self.brokers {
            Brokers::Single(only) => vec![only],
            Brokers::Member(member) => member.partitions.values().map(|partition| &partition.broker).collect(),
        }
    }

    fn step(
        &mut self,
        step: impl Fn(&mut SteppedBroker, Moment) -> Result<bool, StoreError>,
    ) -> Result<bool, StoreError> {
        let at = self.at;
        match &mut self.brokers {
            Brokers::Single(only) => step(only, at),
            Brokers::Member(member) => member.step(|broker| step(broker, at)),
        }
    }

    pub fn reload(&mut self, config: &Config) {
        let setup = load(config);
        self.all().iter().for_each(|broker| broker.reload(&setup, self.at.now));
        if let Some(member) = self.member() {
            member.setup = setup;
        }
    }

    /// Asks every connection to close.
    pub fn shut_down(&mut self) {
        drop(self.broker().commands.send(Command::Shutdown(oneshot::channel().0)));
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
            driver.close(&Close::Hangup, &mut self.broker().turn(self.at.now));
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
        let (broker, waker) = (&*self.broker().clone(), Waker::from(woken.clone()));
        let phase = phase
            .advance(socket, &mut Context::from_waker(&waker), broker, self.at.now)
            .map_err(|close| close.to_string())?;
        self.connections.insert(id, (phase, woken));
        Ok(true)
    }

    pub fn manage(&mut self) -> bool {
        self.step(|broker, at| Ok(broker.manage(at.now))).unwrap_or_default()
    }

    pub fn write(&mut self) -> Result<bool, StoreError> {
        self.step(SteppedBroker::write)
    }

    pub fn fetch(&mut self) -> Result<bool, StoreError> {
        self.step(|broker, at| broker.fetch(at.now))
    }

    pub fn read_stream(&mut self) -> Result<bool, StoreError> {
        self.step(|broker, _| broker.read_stream())
    }

    /// The offsets of a stream that can be read, and the payloads from `from` on.
    pub fn stream(&mut self, name: &str, from: u64) -> (Range<u64>, Vec<(u64, Vec<u8>)>) {
        let (broker, Brokers::Single(only)) = (self.broker().clone(), &mut self.brokers) else {
            panic!("only a single node reads its streams")
        };
        let Some((stream, reader)) = broker.router.streams.named(name).zip(only.reader.as_mut()) else {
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
                return (broker.env.backend.first_offset(stream.id)..page.next, entries);
            }
        }
    }

    pub fn maintain(&mut self) -> Result<bool, StoreError> {
        self.step(|broker, at| broker.maintain(at.now))
    }

    pub fn dispatch(&mut self) -> bool {
        self.step(|broker, at| Ok(broker.dispatch(at.now))).unwrap_or_default()
    }

    /// Moves the clock, fires the connections' timers, and runs each second's maintenance once.
    pub fn advance_time(&mut self, time: Duration) {
        self.at = self.at.resumed(self.at.wall + time);
        if let Brokers::Member(member) = &mut self.brokers {
            member.set_time(self.at.now);
        }
        for (phase, woken) in self.connections.values() {
            if matches!(phase, ConnectionPhase::Open(_, deadline) if *deadline <= self.at.now) {
                woken.wake_by_ref();
            }
        }
        self.collect_discards();
        let broker = self.broker().clone();
        let totals = Discard::all().map(|reason| (reason, broker.env.observers.discards.total(reason)));
        let others =
            self.all().into_iter().map(|other| &other.core.broker).filter(|other| !Arc::ptr_eq(other, &broker));
        others.for_each(|other| other.maintain_queues(self.at.now));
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
        let observers = self.broker().env.observers.clone();
        observers.discards.report(|owner, reason, count, _| self.discards.push((owner.clone(), reason, count)));
    }

    /// All that the broker holds for its clients.
    pub fn holdings(&self) -> [(&'static str, u64); 8] {
        let (broker, sum) = (self.broker(), |count: fn(&SteppedBroker) -> u64| self.all().into_iter().map(count).sum());
        [
            ("bytes of messages", broker.env.budget.used()),
            ("bytes of retained messages", broker.router.retained.read().size().1),
            ("sessions", sum(|it| it.sessions().len() as u64)),
            ("subscriptions", sum(|it| it.core.manager.subscription_count())),
            ("traces in the manager", sum(|it| it.core.manager.remaining_state())),
            ("groups", sum(|it| it.core.manager.groups().len() as u64)),
            (
                "stored queues",
                sum(|it| it.core.broker.env.store.as_ref().map_or(0, |store| store.consumers.len() as u64)),
            ),
            (
                "entries in the control log",
                if let Brokers::Member(member) = &self.brokers { member.entries() } else { 0 },
            ),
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

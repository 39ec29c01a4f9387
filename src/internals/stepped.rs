//! One broker with its store, less their threads. Each method is one step, and returns whether it found anything to do.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{FakeDisk, StoreError};
use crate::base::{Budget, Timestamp};
use crate::broker::cluster::Partition;
use crate::broker::dispatch::{Dispatch, deliver_fetched};
use crate::broker::journal::{Commit, Unsent};
use crate::broker::manager::SessionList;
use crate::broker::session::Session;
use crate::broker::state::{Core, Resources};
use crate::config::{Config, Durability};
use crate::daemon::setup::Setup;
use crate::observe::Observers;
use crate::storage::local::{self, Archive, Event, LocalBackend, Moment, Requests, StreamsReader, Writer};

pub struct SteppedBroker {
    pub core: Core,
    requests: Requests,
    pub reader: Option<StreamsReader>,
    store: Option<(Writer, Archive)>,
    events: VecDeque<Event>,
    /// Only in a partition of a cluster: what its last owner may not have sent, and the commits that are to be sent.
    pub unsent: Unsent,
    pub commits: Vec<Arc<Commit>>,
}

/// What the brokers of one process share.
#[derive(Clone)]
pub struct Shared {
    pub budget: Budget,
    pub observers: Arc<Observers>,
}

impl Shared {
    pub fn new(config: &Config) -> Self {
        Self { budget: Budget::new(config.limits.memory), observers: Observers::new(config.history.is_some()).into() }
    }
}

impl SteppedBroker {
    /// The store's files have about `bytes` each. Returns the time at which the broker goes on, too.
    pub fn start(
        (disk, bytes): (&FakeDisk, u64),
        (setup, Shared { budget, observers }): (&Setup, Shared),
        partition: Option<Partition>,
        wall: Timestamp,
    ) -> Result<(Self, Timestamp), StoreError> {
        let storage = &setup.config.storage;
        let open = || local::open_on(Arc::new(disk.clone()), storage, &budget, wall, bytes);
        let (store, mut recovered) = (storage.durability != Durability::Memory).then(open).transpose()?.unzip();
        let now = recovered.as_ref().map_or(wall, |recovered| recovered.now);
        let unsent = recovered.as_mut().map(|recovered| std::mem::take(&mut recovered.unsent)).unwrap_or_default();
        let streams = store.as_ref().map(|store| store.streams.clone());
        let (backend, requests) = LocalBackend::new(streams.as_ref().map(|it| it.catalog.clone()).unwrap_or_default());
        let resources = Resources { budget, observers, wake_queues: Vec::new(), backend, recovered, partition };
        let core = Core::new(&setup.config, setup.policies(), resources);
        let halves = store.zip(core.broker.env.store.as_ref());
        let store = halves
            .map(|(store, broker_side)| store.start(broker_side.journal.clone(), broker_side.retained.clone(), now))
            .transpose()?;
        let (reader, events, commits) = (streams.map(|it| it.reader()), VecDeque::new(), Vec::new());
        Ok((Self { core, requests, reader, store, events, unsent, commits }, now))
    }

    pub fn reload(&self, setup: &Setup, now: Timestamp) {
        let (broker, listener_policies) = (&self.core.broker, setup.listener_policies());
        broker.reconfigure(&setup.config, setup.policies(), now);
        self.sessions().iter().for_each(|session| _ = session.renew(&listener_policies, &mut broker.turn(now)));
        self.core.manager.groups().iter().for_each(|group| group.lock().recheck_rights(&mut broker.turn(now)));
        broker.router.streams.wake_readers(&mut broker.turn(now));
    }

    pub fn manage(&mut self, now: Timestamp) -> bool {
        let Core { broker, manager, commands } = &mut self.core;
        let is_due = !commands.is_empty() || manager.next_deadline() <= now;
        manager.handle(|| commands.try_recv().ok(), &broker.router, &mut broker.turn(now));
        is_due
    }

    pub fn write(&mut self, at: Moment) -> Result<bool, StoreError> {
        let Some((writer, _)) = &mut self.store else { return Ok(false) };
        let commit = writer.commit(at)?;
        let wrote = commit.is_some();
        self.events.extend(commit.map(Event::Committed));
        writer.maintain(at).map(|_| wrote)
    }

    pub fn fetch(&mut self, now: Timestamp) -> Result<bool, StoreError> {
        let (Some((_, archive)), Ok(fetch)) = (&mut self.store, self.requests.fetches.try_recv()) else {
            return Ok(false);
        };
        self.events.push_back(Event::Fetched(archive.serve(fetch, now)?));
        Ok(true)
    }

    pub fn read_stream(&mut self) -> Result<bool, StoreError> {
        let (Some(reader), Ok(read)) = (&mut self.reader, self.requests.reads.try_recv()) else { return Ok(false) };
        let page = reader.read(&read.query)?;
        self.events.push_back(Event::Read(read, page));
        Ok(true)
    }

    pub fn maintain(&mut self, now: Timestamp) -> Result<bool, StoreError> {
        self.store.as_mut().map_or(Ok(false), |(_, archive)| archive.maintain(now))
    }

    pub fn dispatch(&mut self, now: Timestamp) -> bool {
        let broker = &self.core.broker;
        let (turn, is_partition) = (|| broker.turn(now), broker.env.partition.is_some());
        match self.events.pop_front() {
            Some(Event::Committed(commit)) => {
                let commit = Arc::new(commit);
                let mut dispatch = Dispatch::new(commit.clone());
                while !dispatch.advance(&broker.router.streams, &mut turn()) {}
                match broker.env.journal().filter(|_| !is_partition) {
                    Some(journal) => journal.complete(&commit, &mut turn().wakes),
                    None => self.commits.push(commit),
                }
            }
            Some(Event::Fetched(fetched)) => {
                deliver_fetched(fetched, &mut turn());
                is_partition.then(|| broker.run(|manager, _| manager.note_progress()));
            }
            Some(Event::Read(read, page)) => broker.router.streams.handle_page(&read, page, &mut turn()),
            Some(Event::Failed(_)) | None => return false,
        }
        true
    }

    /// The first few thousand.
    pub fn sessions(&self) -> Vec<Arc<Session>> {
        self.core.manager.list_more(SessionList::EMPTY).into_sessions()
    }
}

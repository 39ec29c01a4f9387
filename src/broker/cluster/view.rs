//! The cluster as the partitions on one node see it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::change::Overload;
use super::control::{ControlState, NodeId};
use super::keys::{ClientKey, Keys};
use super::load::{Load, QueueLengths};
use super::relay::Relay;
use super::role::Role;
use super::routes::RouteKey;
use crate::base::Timestamp;
use crate::broker::dedup::Requests;
use crate::broker::journal::{PartitionId, Partitions, StreamId, TransferId};
use crate::broker::retained::Retained;
use crate::mqtt::{TopicFilter, TopicName};

pub struct Cluster {
    pub node: NodeId,
    pub keys: Keys,
    /// No other lock is taken while this is held.
    pub state: RwLock<ControlState>,
    /// All partitions share these two, which follow the control log.
    pub retained: Arc<RwLock<Retained>>,
    pub requests: Arc<Mutex<Requests>>,
    pub relay: Relay,
    /// What each partition has last reported.
    pub loads: Mutex<BTreeMap<PartitionId, Load>>,
    /// The bytes that the cluster is taken to store.
    pub stored: AtomicU64,
    /// How many bytes of its queues a partition may move to others in one tick.
    pub movable: AtomicU64,
    pub max_queued: u64,
    /// Until then, no other node assumes that this one knows a route which it does not.
    lease: AtomicU64,
    contact: AtomicU8,
    /// The size of the largest packet whose message can be relayed.
    max_packet_size: AtomicU32,
    clock: Box<dyn Fn() -> Timestamp + Send + Sync>,
    signals: UnboundedSender<Signal>,
}

/// A partition that this node owns.
#[derive(Clone)]
pub struct Partition {
    pub id: PartitionId,
    /// The version at which the node was given it.
    pub epoch: u64,
    pub cluster: Arc<Cluster>,
}

/// What a partition asks of its node. Each has few of them out at a time.
pub enum Signal {
    /// The answer to [`Update::Confirm`](super::Update::Confirm).
    Confirmed(PartitionId, u64),
    /// Asks for the ends of these streams, and to be told with the number once it has read its inbox to the present end.
    FindEnds(PartitionId, Vec<StreamId>, u64),
    /// A stream that another partition keeps has its first follower here.
    Follow(PartitionId, StreamId),
}

/// How long the engine has been out of reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contact {
    Good,
    /// The node's partitions may have been given to others.
    Doubtful,
    /// It admits no clients.
    Lost,
    /// It has disconnected its clients.
    Abandoned,
}

/// The partitions that get one topic.
#[derive(Default)]
pub struct RemoteRoute {
    pub partitions: Partitions,
    /// That of the routes.
    pub version: u64,
    /// One of them has no room for it.
    pub overload: Option<Overload>,
}

impl Cluster {
    pub fn new(
        node: NodeId,
        (state, retained): (ControlState, Retained),
        max_queued: u64,
        clock: Box<dyn Fn() -> Timestamp + Send + Sync>,
    ) -> (Arc<Self>, UnboundedReceiver<Signal>) {
        let ((signals, receiver), mut requests) = (unbounded_channel(), Requests::default());
        state.requests.iter().for_each(|request| requests.replay(&request));
        let cluster = Self {
            node,
            keys: state.summary.keys,
            state: state.into(),
            retained: Arc::new(retained.into()),
            requests: Arc::new(requests.into()),
            relay: Relay::default(),
            loads: Mutex::default(),
            stored: 0.into(),
            movable: u64::MAX.into(),
            max_queued,
            lease: 0.into(),
            contact: AtomicU8::new(Contact::Good as u8),
            max_packet_size: u32::MAX.into(),
            clock,
            signals,
        };
        (cluster.into(), receiver)
    }

    pub fn now(&self) -> Timestamp {
        (self.clock)()
    }

    pub fn state(&self) -> RwLockReadGuard<'_, ControlState> {
        self.state.read()
    }

    /// A node whose lease has run out may lack routes, so it sends each message to all who could want it.
    pub fn find_route(&self, topic: TopicName<'_>, route: &mut RemoteRoute) {
        let (has_lease, state) = (self.has_lease(), self.state());
        *route = RemoteRoute { version: state.summary.version, ..RemoteRoute::default() };
        state.routes.matches(topic, self.keys, |key, partition| {
            route.add(partition);
            route.overload = route.overload.or_else(|| state.summary.overloads.get(&(key, partition)).copied());
        });
        let all = state.summary.partitions.keys().take_while(|_| !has_lease);
        all.filter(|id| matches!(id.role(), Role::Sessions | Role::Groups)).for_each(|&id| route.add(id));
    }

    pub fn has_lease(&self) -> bool {
        self.now().0 < self.lease.load(Acquire)
    }

    pub fn extend_lease(&self, until: Timestamp) {
        self.lease.fetch_max(until.0, Release);
    }

    /// Whether a stream or the delayed messages, by the name under which their partition says so, have no room.
    pub fn is_overloaded(&self, partition: PartitionId, name: impl FnOnce() -> String) -> bool {
        let overloads = &self.state().summary.overloads;
        !overloads.is_empty() && overloads.contains_key(&(self.route_key(&name()), partition))
    }

    pub fn route_key(&self, filter: &str) -> RouteKey {
        RouteKey::of(TopicFilter::from_validated(filter), self.keys)
    }

    pub fn holder(&self, client: ClientKey) -> Option<PartitionId> {
        self.state().claims.entries().get(&client).copied()
    }

    /// The one with the queue of a client id, or of the Shared Subscription with this filter.
    pub fn partition_of(&self, name: &str) -> Option<PartitionId> {
        let group = Some(self.keys.group(name)).filter(|group| self.state().summary.groups.contains_key(group));
        group.map(PartitionId::of_group).or_else(|| self.holder(self.keys.client(name)))
    }

    pub fn claims_of(&self, partition: PartitionId) -> BTreeSet<ClientKey> {
        self.select(|state| state.claims.entries(), |client, holder| (holder == partition).then_some(client))
    }

    pub fn routes_of(&self, partition: PartitionId) -> BTreeSet<RouteKey> {
        self.select(|state| state.routes.all.entries(), |(key, to), ()| (to == partition).then_some(key))
    }

    /// Goes through a large map, and lets the log go on in between.
    fn select<K: Copy + Ord, V: Copy, T: Ord>(
        &self,
        map: impl Fn(&ControlState) -> &BTreeMap<K, V>,
        pick: impl Fn(K, V) -> Option<T>,
    ) -> BTreeSet<T> {
        let (mut selected, mut start) = (BTreeSet::new(), Bound::Unbounded);
        loop {
            let state = self.state();
            let some = map(&state).range((start, Bound::Unbounded)).take(16_384);
            let Some((&last, _)) = some.inspect(|(key, value)| selected.extend(pick(**key, **value))).last() else {
                return selected;
            };
            start = Bound::Excluded(last);
        }
    }

    /// Whether what was routed by this version reaches a moving session at its new partition.
    pub fn is_switched(&self, transfer: TransferId, version: u64) -> bool {
        self.state().summary.transfers.get(&transfer).and_then(|it| it.switched).is_some_and(|at| at <= version)
    }

    /// Those in the other nodes' partitions, as of their last heartbeats.
    pub fn subscriptions_elsewhere(&self) -> u64 {
        let loads = Vec::from_iter(self.loads.lock().iter().map(|(&id, load)| (id, load.subscriptions)));
        let state = self.state();
        loads.iter().filter(|(id, _)| state.owner(*id) != Some(self.node)).map(|(_, count)| count).sum()
    }

    /// The queues of all partitions.
    pub fn queue_lengths(&self) -> QueueLengths {
        let mut lengths = QueueLengths::default();
        self.loads.lock().values().for_each(|load| lengths.merge(&load.queues));
        lengths
    }

    pub fn contact(&self) -> Contact {
        [Contact::Good, Contact::Doubtful, Contact::Lost, Contact::Abandoned][usize::from(self.contact.load(Relaxed))]
    }

    pub fn set_contact(&self, contact: Contact) {
        self.contact.store(contact as u8, Relaxed);
    }

    pub fn max_packet_size(&self) -> u32 {
        self.max_packet_size.load(Relaxed)
    }

    /// Returns whether the limit was larger than `size`.
    pub fn lower_max_packet_size(&self, size: u32) -> bool {
        self.max_packet_size.fetch_min(size, Relaxed) > size
    }

    pub fn signal(&self, signal: Signal) {
        // A node that is stopping has no need to know.
        drop(self.signals.send(signal));
    }
}

impl Partition {
    /// The name of the node that has left it behind, if one has.
    pub fn departed_node(&self) -> Option<Box<str>> {
        self.cluster.state().summary.partitions.get(&self.id)?.departed.clone()
    }

    /// Whether it keeps the entries of the stream with this name.
    pub fn has_stream(&self, name: &str) -> bool {
        PartitionId::of_stream(name) == self.id
    }
}

impl RemoteRoute {
    pub fn add(&mut self, partition: PartitionId) {
        if !self.partitions.contains(&partition) {
            self.partitions.push(partition);
        }
    }
}

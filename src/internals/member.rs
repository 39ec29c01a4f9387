//! A node of a simulated cluster. The control log's state, the follower and the partitions' brokers are the real ones.
//! What stands between them and NATS is done here, in steps that each return whether they found anything to do.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;

use super::StoreError;
use super::partition::SimulatedPartition;
use super::stepped::{Shared, SteppedBroker};
use super::streams::SimulatedStreams;
use crate::base::Timestamp;
use crate::broker::cluster::{Beat, Change, Cluster, Envelope, Keys, LogEntry, NodeInfo, Partition, Piece, Signal};
use crate::broker::journal::{Lsn, PartitionId, record};
use crate::broker::publish::take_relayed;
use crate::daemon::setup::Setup;
use crate::storage::cluster::logic::{Follower, LEASE, Replica, encode};

/// One run of one node.
pub struct SimulatedNode {
    streams: SimulatedStreams,
    follower: Follower,
    signals: UnboundedReceiver<Signal>,
    now: Arc<Mutex<Timestamp>>,
    pub(super) setup: Setup,
    shared: Shared,
    pub(super) home: PartitionId,
    pub(super) partitions: BTreeMap<PartitionId, SimulatedPartition>,
    /// Counts the steps, so that the partitions take turns.
    steps: usize,
    /// The position of its last heartbeat, and the lease that reading it back gives.
    lease: (u64, Timestamp),
}

impl SimulatedNode {
    pub(super) fn join(streams: &SimulatedStreams, identity: usize, setup: Setup, now: Timestamp) -> Self {
        let seen = streams.append(encode(&LogEntry::Start { keys: Keys(1, 2), shards: 2 }));
        let info =
            NodeInfo { name: format!("node-{identity}"), identity: identity as u128 + 1, run: seen.into(), seen };
        streams.append(encode(&LogEntry::Join(info)));
        let Replica { state, retained, .. } = streams.replica();
        let (&id, own) = state.summary.nodes.last_key_value().expect("it has joined");
        let (home, now, shared) = (own.home, Arc::new(Mutex::new(now)), Shared::new(&setup.config));
        let clock = now.clone();
        let (cluster, signals) = Cluster::new(id, (state, retained), u64::MAX, Box::new(move || *clock.lock()));
        for stream in &setup.config.streams {
            streams.append(encode(&LogEntry::Create(PartitionId::of_stream(&stream.name))));
        }
        let (streams, follower, partitions, lease) =
            (streams.clone(), Follower::new(cluster), BTreeMap::new(), (0, Timestamp(0)));
        let mut node = Self { streams, follower, signals, now, setup, shared, home, partitions, steps: 0, lease };
        node.host();
        node.beat(u32::MAX);
        node
    }

    /// A heartbeat, which gives up any node that has missed more than `limit` of this one's.
    pub fn beat(&mut self, limit: u32) {
        let (cluster, (seen, version)) = (self.cluster(), self.follower.applied());
        for &node in cluster.state().summary.nodes.keys() {
            self.streams.contents().reports.entry(node).or_default().push_back(self.follower.full_report());
        }
        let position = self.streams.append(encode(&LogEntry::Beat(Beat { node: cluster.node, seen, version, limit })));
        self.lease = (position, cluster.now() + LEASE);
    }

    /// All that the node has to write must be committed.
    pub fn leave(&self) {
        self.streams.append(encode(&LogEntry::Leave(self.cluster().node)));
    }

    /// Has it hand its partitions and its offline sessions to the others, or no longer.
    pub fn set_draining(&self, is_draining: bool) {
        self.streams.append(encode(&LogEntry::Drain { node: self.cluster().node, is_draining }));
    }

    /// Sends any bytes as an item of another partition: to the home's inbox, or to the log. What cannot be decoded would stop the node there.
    pub(super) fn feed(&self, item: &[u8], number: Lsn, is_for_log: bool) {
        let (mut items, mut bytes, from) = (Vec::new(), Vec::new(), PartitionId::DELAYED);
        Envelope::add_item(&mut items, &mut Lsn(0), Lsn(number.0 << 32), item);
        record::encode(&Envelope { version: 0, settled: Lsn(0), items: &items }, &mut bytes);
        let piece = Piece { from, envelope: (1 << 32, number), offset: 0, is_last: true, bytes: &bytes };
        self.streams.append(encode(&LogEntry::Create(from)));
        if !is_for_log {
            self.streams.contents().inboxes.entry(self.home).or_default().push(encode(&piece));
        } else if postcard::from_bytes::<Change<'_>>(item).is_ok() {
            self.streams.append(encode(&LogEntry::Piece(piece)));
        }
    }

    /// Takes the next entry of the log.
    pub fn follow(&mut self) -> bool {
        let position = self.follower.applied().0 + 1;
        let Some(entry) = self.streams.contents().log.get(position as usize - 1).cloned() else { return false };
        if self.follower.follow(position, &entry).expect("the node stays a member") {
            self.host();
        }
        (position == self.lease.0).then(|| self.cluster().extend_lease(self.lease.1));
        true
    }

    /// Closes the partitions that the log has taken away, and opens those that it has given.
    fn host(&mut self) {
        let cluster = self.follower.cluster.clone();
        let owned = BTreeMap::from_iter(cluster.state().owned_by(cluster.node));
        self.partitions
            .extract_if(.., |id, it| owned.get(id) != Some(&it.epoch))
            .for_each(|(id, _)| self.follower.detach(id));
        for (id, epoch) in owned {
            let is_new = !self.partitions.contains_key(&id);
            let Some(disk) = is_new.then(|| self.streams.take_over(id, epoch)).flatten() else { continue };
            let (partition, shared) =
                (Some(Partition { id, epoch, cluster: cluster.clone() }), (&self.setup, self.shared.clone()));
            let (broker, _) =
                SteppedBroker::start((&disk, 1024), shared, partition, cluster.now()).expect("the store is sound");
            self.follower.attach(id, broker.core.broker.clone());
            self.partitions.insert(id, SimulatedPartition::new((id, epoch), broker, disk));
        }
    }

    /// Passes on what a partition has confirmed, or takes a report of another node.
    pub fn report(&mut self) -> bool {
        let (own, reports) = (self.cluster().node, &mut self.streams.contents().reports);
        let (report, askers) = self.follower.due_report();
        askers.iter().for_each(|&node| reports.entry(node).or_default().push_back(report.clone()));
        if let Ok(signal) = self.signals.try_recv() {
            match signal {
                Signal::Confirmed(id, version) => self.follower.note_confirmed(id, version),
                Signal::FindEnds(id, _, number) => {
                    _ = self.partitions.entry(id).and_modify(|it| it.question = Some(number))
                }
                Signal::Follow(..) => unreachable!("no client reads a stream"),
            }
        } else if let Some(report) = reports.entry(own).or_default().pop_front() {
            self.follower.take_report(report);
        } else {
            return !askers.is_empty();
        }
        true
    }

    pub fn send(&mut self) -> bool {
        self.in_turn()
            .into_iter()
            .any(|id| self.partitions.get_mut(&id).is_some_and(|it| it.send(&self.streams, &self.follower)))
    }

    pub fn receive(&mut self) -> bool {
        self.in_turn()
            .into_iter()
            .any(|id| self.partitions.get_mut(&id).is_some_and(|it| it.receive(&self.streams, &self.follower)))
    }

    /// Has the partitions take a step, until one has found something to do.
    pub(super) fn step(
        &mut self,
        step: impl Fn(&mut SteppedBroker) -> Result<bool, StoreError>,
    ) -> Result<bool, StoreError> {
        for id in self.in_turn() {
            match self
                .partitions
                .get_mut(&id)
                .map(|partition| (step(&mut partition.broker), partition.disk.has_crashed()))
            {
                Some((Ok(false), _) | (Err(_), true)) | None => {}
                Some((outcome, _)) => return outcome,
            }
        }
        Ok(false)
    }

    fn in_turn(&mut self) -> Vec<PartitionId> {
        let mut ids = Vec::from_iter(self.partitions.keys().copied());
        self.steps += 1;
        ids.rotate_left(self.steps / 3 % self.partitions.len());
        ids
    }

    /// Sends the QoS 0 messages that wait for other partitions, and takes one frame.
    pub fn relay(&mut self) -> bool {
        let cluster = self.follower.cluster.clone();
        let (outgoing, version) = (cluster.relay.take(|_| true), self.follower.applied().1);
        let has_sent = !outgoing.is_empty();
        for (to, frames) in outgoing {
            let Some(node) = cluster.state().owner(to) else { continue };
            self.streams
                .contents()
                .frames
                .entry(node)
                .or_default()
                .extend(frames.into_iter().map(|it| (to, version, it.bytes)));
        }
        let Some((to, version, frame)) = self.streams.contents().frames.entry(cluster.node).or_default().pop_front()
        else {
            return has_sent;
        };
        while self.follower.applied().1 < version && self.follow() {}
        if let Some(broker) = self.follower.broker(to) {
            take_relayed(&frame, &broker.router, &mut broker.turn(cluster.now())).expect("the frame is sound");
        }
        true
    }

    pub(super) fn set_time(&mut self, now: Timestamp) {
        *self.now.lock() = now;
        self.follower.tick();
        self.beat(u32::MAX);
    }

    /// All that the control log holds for sessions.
    pub(super) fn entries(&self) -> u64 {
        let state = self.cluster().state();
        let summary = &state.summary;
        let routes: usize = state.summary.partitions.keys().map(|&id| self.cluster().routes_of(id).len()).sum();
        (state.claims.entries().len()
            + routes
            + summary.groups.len()
            + summary.transfers.len()
            + summary.overloads.len()) as u64
    }

    fn cluster(&self) -> &Cluster {
        &self.follower.cluster
    }
}

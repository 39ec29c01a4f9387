//! One partition that this node owns: opening its store, and the tasks that connect it to the others.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::disk::{JetStreamDisk, Site};
use super::error::{ClusterError, Result};
use super::host::Host;
use super::inbox::{self, Inbox};
use super::nats::PIECE;
use super::node::Node;
use super::running::{PartitionBackend, RunningPartition};
use super::sender::{Items, Sender};
use crate::base::{Clock, Timestamp};
use crate::broker::cluster::Partition;
use crate::broker::environment::Store;
use crate::broker::journal::{Commit, Lsn, PartitionId, SHORT_LAZY_DELAY, Sending, StreamRead, Unsent};
use crate::broker::state::{BrokerState, Resources};
use crate::config::{Durability, Storage};
use crate::storage::local::{self, Event, LocalBackend, StoreError};

/// What a partition's tasks start from.
pub(super) struct Inputs {
    disk: JetStreamDisk,
    unsent: Unsent,
    commits: UnboundedReceiver<Arc<Commit>>,
    reads: UnboundedReceiver<StreamRead>,
    failure: oneshot::Receiver<StoreError>,
}

impl Node {
    /// Reads the store, and starts its threads and its manager. It blocks.
    pub(super) fn start_partition(
        &self,
        (site, epoch): (&Site, u64),
        disk: JetStreamDisk,
        host: &dyn Host,
    ) -> Result<(RunningPartition, Inputs)> {
        // All partitions together are held to `storage.max_size`, by the free space of their disks.
        let settings = Storage { durability: Durability::Fsync, max_size: bytesize::EIB, ..self.storage.clone() };
        let (now, segment) = (self.clock.now(), self.medium.space.segment());
        let (store, mut recovered) = local::open_on(Arc::new(disk.clone()), &settings, &self.budget, now, segment)?;
        // All partitions of a node go by its clock.
        (recovered.now, recovered.wall) = (self.clock.now(), Timestamp::wall());
        let (unsent, streams) = (std::mem::take(&mut recovered.unsent), store.streams.clone());
        let ((local, requests), (read_sender, reads)) =
            (LocalBackend::new(streams.catalog.clone()), unbounded_channel());
        let backend = Arc::new(PartitionBackend { local, reads: read_sender, first_offsets: Mutex::default() });
        let broker = host.start(
            site.partition,
            Resources {
                budget: self.budget.clone(),
                observers: self.observers.clone(),
                wake_queues: host.wake_queues(),
                backend: backend.clone(),
                recovered: Some(recovered),
                partition: Some(Partition { id: site.partition, epoch, cluster: self.cluster.clone() }),
            },
            streams.clone(),
        );
        let Store { journal, retained, .. } = broker.env.store.as_ref().expect("a partition has a store");
        let ((event_sender, events), (commit_sender, commits), (fail, failure)) =
            (unbounded_channel(), unbounded_channel(), oneshot::channel());
        let timing = (self.clock, self.observers.meters.clone());
        let threads =
            store.spawn((journal.clone(), SHORT_LAZY_DELAY), retained.clone(), timing, requests, event_sender)?;
        let dispatcher =
            host.worker().spawn(dispatch(events, (broker.clone(), self.clock), commit_sender, fail)).abort_handle();
        let partition = RunningPartition {
            site: site.clone(),
            broker,
            takes_frames: false.into(),
            backend,
            streams,
            readers: Semaphore::new(READERS),
            threads: Some(threads).into(),
            dispatcher,
            following: Mutex::default(),
            wanted_ends: watch::Sender::default(),
        };
        Ok((partition, Inputs { disk, unsent, commits, reads, failure }))
    }

    /// Ends only when the partition cannot go on.
    pub(super) async fn run_partition(
        self: &Arc<Self>,
        partition: &RunningPartition,
        inputs: Inputs,
        on_open: impl Future<Output = ()>,
    ) -> Result {
        let (Inputs { disk, unsent, commits, reads, failure }, RunningPartition { site, broker, .. }) =
            (inputs, partition);
        let ((done, read), journal) = (watch::channel(0), broker.env.journal().expect("a partition has a journal"));
        let receive = async {
            let (reply, is_open) = oneshot::channel();
            broker.run(|manager, _| manager.until_open(reply));
            is_open.await.map_err(|_| ClusterError::Closing)?;
            self.begin_taking_frames(partition);
            on_open.await;
            Inbox::open(site).await?.run(broker, &self.follower, done).await
        };
        let tidy = async {
            loop {
                sleep(TIDYING_INTERVAL).await;
                disk.tidy().await?;
            }
        };
        tokio::select! {
            outcome = self.send(partition, unsent, commits) => outcome,
            outcome = receive => outcome,
            outcome = inbox::clear(site, journal, read.clone()) => outcome,
            outcome = tidy => outcome,
            () = self.serve_reads(partition, reads) => Ok(()),
            () = self.serve_ends(partition, read.clone()) => Ok(()),
            Ok(cause) = failure => Err(cause.into()),
        }
    }

    /// Sends what the last owner may not have, and then the items of each commit, which is complete only then.
    async fn send(
        &self,
        partition: &RunningPartition,
        unsent: Unsent,
        mut commits: UnboundedReceiver<Arc<Commit>>,
    ) -> Result {
        let mut sender = Sender::new(partition.broker.clone(), PIECE);
        let all = Items::from_iter(unsent.iter());
        for items in all.chunks(RESENT_AT_ONCE) {
            self.send_items(&sender, items).await?;
            sender.finish(items, &[]);
        }
        drop(all);
        drop(unsent);
        self.follower.note_recovered(partition.site.partition);
        let mut waiting = Vec::new();
        while commits.recv_many(&mut waiting, usize::MAX).await > 0 {
            let items = sender.items_of(&waiting);
            self.send_items(&sender, &items).await?;
            sender.finish(&items, &waiting);
            drop(items);
            waiting.clear();
        }
        // The store says why it has ended.
        std::future::pending().await
    }

    async fn send_items(&self, sender: &Sender, items: &[(Lsn, Sending<'_>)]) -> Result {
        let entries = sender.for_log(items);
        if !entries.is_empty() {
            self.medium.space.count(entries.iter().map(Bytes::len).sum());
            self.follower.until_position(self.log.append_all(entries).await?).await;
        }
        let append = async |(to, messages): (PartitionId, Vec<Bytes>)| {
            for message in messages {
                self.medium.space.count(message.len());
                self.jetstream().store(self.jetstream().shard(to), &Site::inbox_of(to), message).await?;
            }
            Ok::<_, ClusterError>(())
        };
        try_join_all(sender.for_inboxes(items).into_iter().map(append)).await.map(drop)
    }

    /// `read` says how far the inbox has been acted on.
    async fn serve_ends(self: &Arc<Self>, partition: &RunningPartition, mut read: watch::Receiver<u64>) {
        let mut wanted = partition.wanted_ends.subscribe();
        while wanted.wait_for(|(_, number)| *number > 0).await.is_ok() {
            let (streams, number) = partition.wanted_ends.send_replace(Default::default());
            let read_inbox = async {
                let (end, _) = partition.site.stream().last(&partition.site.inbox()).await.ok()??;
                read.wait_for(|read| *read >= end).await.ok().map(drop)
            };
            timeout(MAX_INBOX_WAIT, read_inbox).await.ok();
            self.find_ends(partition, streams).await;
            partition.broker.run(move |manager, _| manager.handle_ends_found(number));
        }
    }
}

/// Hands the queues what the store has committed or fetched, and passes the commits on to be sent.
async fn dispatch(
    mut events: UnboundedReceiver<Event>,
    (broker, clock): (Arc<BrokerState>, Clock),
    commits: UnboundedSender<Arc<Commit>>,
    fail: oneshot::Sender<StoreError>,
) {
    while let Some(event) = events.recv().await {
        match event.dispatch(&broker, clock).await {
            Ok(Some(commit)) => drop(commits.send(commit)),
            Ok(None) => broker.run(|manager, _| manager.note_progress()),
            Err(cause) => return drop(fail.send(cause)),
        }
    }
}

/// A connection is not read while its SUBSCRIBE waits, so its pings would go unanswered.
const MAX_INBOX_WAIT: Duration = Duration::from_millis(250);
const READERS: usize = 4;
const TIDYING_INTERVAL: Duration = Duration::from_millis(500);
/// In items.
const RESENT_AT_ONCE: usize = 16_384;

//! Opening the partitions that the control log gives this node, and closing those that it takes away.
//!
//! Closing is no more than a crash: the next owner shuts this one out, and finds all that was committed.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{Shared, join_all};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::sleep;
use tracing::{error, info};

use super::disk::{JetStreamDisk, Purpose, Site};
use super::error::{ClusterError, Result};
use super::host::Host;
use super::node::Node;
use crate::broker::cluster::{LogEntry, Signal};
use crate::broker::journal::{Health, PartitionId};

/// The task that keeps a partition open, with the epoch that it is for. Dropping the sender ends it.
type Keeper = (u64, oneshot::Sender<()>, JoinHandle<()>);

impl Node {
    /// Goes on until `is_reassigned` is closed. Returns once all partitions are.
    pub(super) async fn host_partitions(self: Arc<Self>, host: Arc<dyn Host>, mut is_reassigned: watch::Receiver<()>) {
        let mut keepers = BTreeMap::<PartitionId, Keeper>::new();
        loop {
            let owned = BTreeMap::from_iter(self.cluster.state().owned_by(self.id));
            for (id, (_, stop, task)) in
                Vec::from_iter(keepers.extract_if(.., |id, (epoch, ..)| owned.get(id) != Some(epoch)))
            {
                drop(stop);
                task.await.ok();
                info!(partition = id.0, role = id.role().name(), "closed a partition");
            }
            for (id, epoch) in owned {
                keepers.entry(id).or_insert_with(|| {
                    let (stop, stopped) = oneshot::channel();
                    (epoch, stop, tokio::spawn(self.clone().keep((id, epoch), host.clone(), stopped.shared())))
                });
            }
            if is_reassigned.changed().await.is_err() {
                join_all(keepers.into_values().map(|(.., task)| task)).await;
                return;
            }
        }
    }

    /// A partition that cannot be opened stops the node only if it is its home. Otherwise it would stop one after the other.
    async fn keep(
        self: Arc<Self>,
        (id, epoch): (PartitionId, u64),
        host: Arc<dyn Host>,
        stopped: Shared<oneshot::Receiver<()>>,
    ) {
        let Err(cause) = self.open_and_run((id, epoch), &host, stopped.clone()).await else { return };
        let site = Site::new(&self.medium, id);
        let is_superseded = async {
            // If another node has taken it, the log says so too.
            sleep(SUPERSEDED_WAIT).await;
            JetStreamDisk::is_superseded(&site, epoch).await.unwrap_or(false)
        };
        let is_superseded = tokio::select! { is_superseded = is_superseded => is_superseded, _ = stopped => return };
        if id == self.home {
            (self.fail)(if is_superseded { ClusterError::GivenUp } else { cause });
        } else if !is_superseded {
            error!(partition = id.0, role = id.role().name(), %cause, "a partition has failed; opening it again");
            self.announce(LogEntry::Reopen(id, epoch));
        }
    }

    /// Returns once the partition has been closed again.
    async fn open_and_run(
        self: &Arc<Self>,
        (id, epoch): (PartitionId, u64),
        host: &Arc<dyn Host>,
        stopped: Shared<oneshot::Receiver<()>>,
    ) -> Result {
        let (site, started) = (Site::new(&self.medium, id), Instant::now());
        let purpose = Purpose::Own { epoch, is_used: self.cluster.state().is_used(id) };
        let disk = tokio::select! { disk = JetStreamDisk::take_over(&site, purpose) => disk?, _ = stopped.clone() => return Ok(()) };
        let (node, own_site, own_host) = (self.clone(), site.clone(), host.clone());
        let mut starting = spawn_blocking(move || node.start_partition((&own_site, epoch), disk, &*own_host));
        let outcome = tokio::select! {
            outcome = &mut starting => outcome,
            _ = stopped.clone() => {
                site.close();
                starting.await
            }
        };
        let outcome = match outcome.map_err(io::Error::other)? {
            Ok((partition, inputs)) => {
                let (partition, own_host) = (Arc::new(partition), host.clone());
                self.partitions.lock().insert(id, partition.clone());
                self.follower.attach(id, partition.broker.clone());
                let on_open = async {
                    spawn_blocking(move || own_host.open(id)).await.ok();
                    info!(
                        partition = id.0,
                        role = id.role().name(),
                        milliseconds = started.elapsed().as_millis(),
                        "opened a partition"
                    );
                };
                tokio::select! { outcome = self.run_partition(&partition, inputs, on_open) => outcome, _ = stopped => Ok(()) }
            }
            Err(cause) => Err(cause),
        };
        site.close();
        self.follower.detach(id);
        let (partition, host) = (self.partitions.lock().remove(&id), host.clone());
        let close = move || {
            host.stop(id);
            if let Some(partition) = partition {
                partition.stop_store().ok();
                // Whoever still waits for a commit gives up.
                partition.broker.env.journal().inspect(|journal| journal.set_health(Health::Stalled));
            }
        };
        spawn_blocking(close).await.ok();
        outcome
    }

    /// Does what the partitions ask for.
    pub(super) async fn take_signals(self: Arc<Self>, mut signals: UnboundedReceiver<Signal>) {
        while let Some(signal) = signals.recv().await {
            let find = |id| self.partitions.lock().get(&id).cloned();
            match signal {
                Signal::Confirmed(id, version) => self.follower.note_confirmed(id, version),
                Signal::FindEnds(id, streams, number) => {
                    let Some(partition) = find(id) else { continue };
                    partition.wanted_ends.send_modify(|(wanted, last)| (wanted.extend(streams), *last = number).1);
                }
                Signal::Follow(id, stream) => {
                    let Some(partition) = find(id) else { continue };
                    let (node, own) = (self.clone(), partition.clone());
                    let task = tokio::spawn(async move { node.follow_stream(&own, stream).await });
                    partition.following.lock().insert(stream, task.abort_handle()).inspect(|earlier| earlier.abort());
                }
            }
        }
    }
}

const SUPERSEDED_WAIT: Duration = Duration::from_secs(2);

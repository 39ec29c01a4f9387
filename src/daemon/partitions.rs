//! The brokers of the partitions that a cluster gives this node. The one of its home is the broker that all else knows.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::delayed::publish_when_due;
use super::manager::run_manager;
use super::setup::Setup;
use crate::admin::{HostedPartition, HostedPartitions};
use crate::base::{WakeQueue, critical};
use crate::broker::journal::PartitionId;
use crate::broker::state::{BrokerState, Core, Resources};
use crate::net::{Network, WorkerPool};
use crate::sink::Sinks;
use crate::storage::cluster::{Host, Node};
use crate::storage::local::Streams;

pub struct PartitionHost {
    node: Arc<Node>,
    workers: Arc<WorkerPool>,
    wake_queues: Vec<Arc<WakeQueue>>,
    /// It is held while a partition starts or is reconfigured, so that none misses a reload.
    setup: Mutex<Setup>,
    pub hosted: Arc<HostedPartitions>,
    tasks: Mutex<BTreeMap<PartitionId, Vec<AbortHandle>>>,
}

impl PartitionHost {
    pub fn new(node: Arc<Node>, setup: Setup, workers: Arc<WorkerPool>, wake_queues: Vec<Arc<WakeQueue>>) -> Self {
        Self { node, workers, wake_queues, setup: setup.into(), hosted: Arc::default(), tasks: Mutex::default() }
    }

    /// Puts a configuration in force on all but the home. It blocks.
    pub fn reconfigure(&self, new: &Setup) {
        let mut setup = self.setup.lock();
        *setup = new.clone();
        self.node.create_partitions(&setup.config);
        for HostedPartition { network, sinks, is_open, .. } in self.hosted.all_but(self.node.home) {
            let Network { broker, clock, .. } = &*network;
            sinks.apply(if is_open { &setup.sinks } else { &[] }, || {
                broker.reconfigure(&setup.config, setup.policies(), clock.now())
            });
            broker.renew_sessions(&broker.sessions(), *clock);
            broker.recheck_readers(*clock);
        }
    }

    /// To be called each second.
    pub fn run_maintenance(&self) {
        for HostedPartition { network, .. } in self.hosted.all_but(self.node.home) {
            critical(|| network.broker.maintain_queues(network.clock.now()));
        }
    }

    pub fn stop_sinks(&self) {
        self.hosted.all_but(self.node.home).iter().for_each(|partition| partition.sinks.stop());
    }
}

impl Host for PartitionHost {
    fn wake_queues(&self) -> Vec<Arc<WakeQueue>> {
        self.wake_queues.clone()
    }

    fn worker(&self) -> Handle {
        self.workers.first().clone()
    }

    fn start(&self, id: PartitionId, resources: Resources, streams: Streams) -> Arc<BrokerState> {
        let setup = self.setup.lock();
        let Core { broker, manager, commands } = Core::new(&setup.config, setup.policies(), resources);
        let network = Network::new(broker.clone(), self.node.clock);
        let task = self.workers.first().spawn(run_manager(manager, commands, network.clone()));
        // The home's manager has to see its clients off.
        self.tasks.lock().insert(id, Vec::from_iter((id != self.node.home).then(|| task.abort_handle())));
        let sinks = Arc::new(Sinks::new(network.clone(), Some(streams.clone())));
        self.hosted.set(id, Some(HostedPartition { network, streams, sinks, is_open: false }));
        broker
    }

    fn open(&self, id: PartitionId) {
        let setup = self.setup.lock();
        let Some(partition) = self.hosted.get(id) else { return };
        partition.sinks.apply(&setup.sinks, || {});
        if id == PartitionId::DELAYED {
            let task = self.workers.first().spawn(publish_when_due(partition.network.clone()));
            self.tasks.lock().entry(id).or_default().push(task.abort_handle());
        }
        // The directory may have changed while its sessions were read.
        let Network { broker, clock, .. } = &*partition.network;
        if setup.config.uses_directory() {
            broker.renew_sessions(&broker.sessions(), *clock);
        }
        self.hosted.set(id, Some(HostedPartition { is_open: true, ..partition.clone() }));
    }

    fn stop(&self, id: PartitionId) {
        self.tasks.lock().remove(&id).into_iter().flatten().for_each(|task| task.abort());
        let _setup = self.setup.lock();
        self.hosted.get(id).inspect(|partition| partition.sinks.stop());
        self.hosted.set(id, None);
    }
}

//! Starting and stopping a broker.

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use tracing::info;

use super::delayed;
use super::error::{DaemonError, Error};
use super::manager::run_manager;
use super::partitions::PartitionHost;
use super::reload::{Reloader, SetLogLevel};
use super::setup::Setup;
use crate::admin::{AdminServer, BrokerHandles, DirectoryStore, RunningAdmin};
use crate::auth::directory::Scope;
use crate::auth::first_user;
use crate::base::{Budget, Clock, Ticker, Timestamp, WakeQueue, critical};
use crate::bridge::Bridges;
use crate::broker::backend::Backend;
use crate::broker::manager::Command;
use crate::broker::recovered::Recovered;
use crate::broker::state::{BrokerState, Core, Resources};
use crate::config::{Bind, Config, Durability};
use crate::net::{Listeners, Network, WorkerPool, Workers};
use crate::observe::Observers;
use crate::sink::Sinks;
use crate::storage::audit::Audit;
use crate::storage::cluster::{ClusterError, ClusterSetup, JoinedNode, Membership, forget_migration};
use crate::storage::history::History;
use crate::storage::local::{self, DirectoryFile, Event, LocalBackend, Streams};

/// A running broker. Dropping it shuts it down.
pub struct Broker {
    addresses: Vec<SocketAddr>,
    failure: Arc<FatalFault>,
    running: Option<Running>,
}

struct Running {
    network: Arc<Network>,
    workers: Workers,
    reloader: Arc<Mutex<Reloader>>,
    tickers: Vec<Ticker>,
    history: Option<Arc<History>>,
    admin: RunningAdmin,
    sinks: Arc<Sinks>,
    storage: Storage,
}

/// What the journal is written to.
enum Storage {
    Memory,
    Local(local::Threads, Streams),
    Cluster(Membership, Arc<PartitionHost>),
}

/// The first fault that the broker cannot carry on after.
#[derive(Default)]
struct FatalFault {
    fault: Mutex<Option<DaemonError>>,
    happened: watch::Sender<bool>,
}

/// Starts a broker on threads of its own, and returns once it is serving clients.
///
/// # Errors
///
/// If a port cannot be opened or the store cannot be read.
pub fn start(config: Config) -> Result<Broker, Error> {
    Ok(launch(Setup::of(config).map_err(DaemonError::from)?, Arc::new(|_| {}))?)
}

pub(crate) fn launch(setup: Setup, set_log_level: SetLogLevel) -> Result<Broker, DaemonError> {
    let setup = if first_user::create(&setup.config)? { setup.with_files_read_again()? } else { setup };
    let worker_count = setup.config.workers.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from));
    let wake_queues = Vec::from_iter((0..worker_count).map(|_| Arc::default()));
    let workers = Workers::start(&wake_queues).map_err(DaemonError::Resources)?;
    // A taken port is the commonest fault, so it is found before a long recovery.
    let listeners = Listeners::new(workers.pool());
    let (prepared, config) = (listeners.prepare(&setup.listeners)?, setup.config.clone());
    let admin = AdminServer::open(&config)?;

    let failure = Arc::new(FatalFault::default());
    let (network, storage, directory_store) = start_core(&setup, wake_queues, &workers, &failure)?;
    let history = config
        .history
        .map(|limits| Arc::new(History::open(&config.storage.dir, limits, network.broker.clone(), network.clock)));
    let audit = config.history.map(|limits| Arc::new(Audit::open(&config.storage.dir, limits)));

    let (store, cluster) = match &storage {
        Storage::Memory => (None, None),
        Storage::Local(threads, streams) => (Some((threads.snapshots.clone(), streams.clone())), None),
        Storage::Cluster(membership, partitions) => (None, Some((membership.node.clone(), partitions.clone()))),
    };
    let ((snapshots, streams), (cluster, partitions)) = (store.unzip(), cluster.unzip());
    let hosted = partitions.as_ref().map(|it| it.hosted.clone()).unwrap_or_default();
    // The home of a node keeps no entries, and lists its readers all the same.
    let streams = streams.or_else(|| Some(hosted.get(cluster.as_ref()?.home)?.streams));
    let (directory, sinks) = (setup.directory.clone(), Arc::new(Sinks::new(network.clone(), streams.clone())));
    let bridges = Bridges::new(network.clone(), workers.pool());
    let monitors = bridges.monitors.clone();
    let reloader = Reloader::new(
        setup,
        listeners,
        prepared,
        (bridges, sinks.clone(), partitions.clone()),
        network.clone(),
        (set_log_level, history.clone(), audit.clone()),
    );
    let addresses = reloader.listeners().addresses().filter_map(Bind::tcp).collect();
    let in_force = reloader.in_force.clone();
    let reloader = Arc::new(Mutex::new(reloader));
    let watched = reloader.clone();
    let watcher = Ticker::start("file watcher", WATCH_INTERVAL, move || watched.lock().watch_files());
    let (broker, clock) = (network.broker.clone(), network.clock);
    let maintenance = Ticker::start("housekeeper", Duration::from_secs(1), move || {
        broker.env.observers.wall_offset.update(clock.now(), Timestamp::wall());
        critical(|| broker.run_maintenance(clock.now()));
        partitions.iter().for_each(|partitions| partitions.run_maintenance());
    });
    let writer = history.clone().map(|history| Ticker::start("history", HISTORY_INTERVAL, move || history.flush()));
    let tickers =
        [watcher, maintenance].into_iter().chain(writer).collect::<Result<_, _>>().map_err(DaemonError::Resources)?;
    let handles = BrokerHandles {
        network: network.clone(),
        workers: workers.pool(),
        reloader: reloader.clone(),
        bridges: monitors,
        sinks: sinks.clone(),
        snapshots,
        streams,
        history: history.clone(),
        cluster,
        hosted,
        directory,
        audit,
        in_force,
    };
    let admin = admin.serve(&config, handles, directory_store);
    info!(version = env!("CARGO_PKG_VERSION"), workers = worker_count, "ready");
    Ok(Broker {
        addresses,
        failure,
        running: Some(Running { network, workers, reloader, tickers, history, admin, sinks, storage }),
    })
}

/// Opens the store or joins the cluster, and starts the central tasks.
fn start_core(
    setup: &Setup,
    wake_queues: Vec<Arc<WakeQueue>>,
    workers: &Workers,
    failure: &Arc<FatalFault>,
) -> Result<(Arc<Network>, Storage, DirectoryStore), DaemonError> {
    let (config, storage, pool, failure) = (&setup.config, &setup.config.storage, workers.pool(), failure.clone());
    if let Some(plan) = &setup.cluster {
        return join_cluster((setup, plan), wake_queues, pool, &failure);
    }
    let budget = Budget::new(config.limits.memory);
    let start = |backend: Arc<dyn Backend>, recovered: Option<Recovered>, directory| {
        // The rights of stored sessions rest on it.
        setup.directory.replace(directory, &mut Scope::default());
        let now = recovered.as_ref().map_or_else(Timestamp::wall, |recovered| recovered.now);
        let observers = Observers::new(config.history.is_some()).into();
        let resources =
            Resources { budget: budget.clone(), observers, wake_queues, backend, recovered, partition: None };
        let Core { broker, manager, commands } = Core::new(config, setup.policies(), resources);
        let clock = Clock::starting_at(now);
        broker.env.observers.wall_offset.update(now, Timestamp::wall());
        let network = Network::new(broker, clock);
        pool.first().spawn(run_manager(manager, commands, network.clone()));
        pool.first().spawn(delayed::publish_when_due(network.clone()));
        network
    };
    if storage.durability == Durability::Memory {
        let (file, directory) = DirectoryFile::open(&storage.dir)?;
        let network = start(LocalBackend::new(Arc::default()).0, None, directory);
        return Ok((network, Storage::Memory, DirectoryStore::Local(file)));
    }
    let (store, recovered) = local::open(storage, &budget)?;
    forget_migration(&storage.dir);
    let (streams, (event_sender, events)) = (store.streams.clone(), unbounded_channel());
    let (backend, requests) = LocalBackend::new(streams.catalog.clone());
    let (file, directory) = DirectoryFile::open(&storage.dir)?;
    let network = start(backend, Some(recovered), directory);
    let BrokerState { env, router, .. } = &*network.broker;
    let journal = env.store.as_ref().expect("a broker with a disk has a journal").journal.clone();
    let timing = (network.clock, env.observers.meters.clone());
    let threads =
        store.spawn((journal, storage.sync_interval), router.retained.clone(), timing, requests, event_sender);
    pool.first().spawn(dispatch_store_events(events, network.clone(), failure));
    Ok((network, Storage::Local(threads.map_err(DaemonError::Resources)?, streams), DirectoryStore::Local(file)))
}

fn join_cluster(
    (setup, plan): (&Setup, &ClusterSetup),
    wake_queues: Vec<Arc<WakeQueue>>,
    pool: Arc<WorkerPool>,
    failure: &Arc<FatalFault>,
) -> Result<(Arc<Network>, Storage, DirectoryStore), DaemonError> {
    let reporting = failure.clone();
    let joined = JoinedNode::join(plan, &setup.config, move |cause| reporting.report(cause.into()))?;
    let (log, directory) = joined.read_directory()?;
    // The rights of stored sessions rest on it.
    setup.directory.replace(directory, &mut Scope::default());
    let partitions = Arc::new(PartitionHost::new(joined.node.clone(), setup.clone(), pool, wake_queues));
    let (membership, is_open) = joined.open_partitions(partitions.clone());
    let Some(home) = partitions.hosted.get(membership.node.home).filter(|_| is_open) else {
        membership.leave().ok();
        return Err(failure.fault.lock().take().unwrap_or(ClusterError::GivenUp.into()));
    };
    Ok((home.network, Storage::Cluster(membership, partitions), DirectoryStore::Cluster(log)))
}

impl Broker {
    /// The address of each TCP listener, in the order of the configuration.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// Applies the configuration file anew, and blocks meanwhile. The log says how that went.
    pub(crate) fn reload(&self) {
        if let Some(running) = &self.running {
            running.reloader.lock().reload_for_signal();
        }
    }

    /// Whether the broker has failed because its cluster has gone on without it.
    pub(crate) fn must_rejoin(&self) -> bool {
        matches!(&*self.failure.fault.lock(), Some(DaemonError::Cluster(cause)) if cause.calls_for_rejoining())
    }

    /// Stops, and starts again with the configuration that is in force.
    pub(crate) fn rejoin(mut self) -> Result<Self, Error> {
        let Some((running, cause)) = self.running.take().zip(self.failure.fault.lock().take()) else { return Ok(self) };
        tracing::error!(%cause, "disconnecting all clients, to join the cluster again");
        let (setup, set_log_level) = running.reloader.lock().restart_settings();
        // Nothing that this node still had to store would count.
        running.stop().ok();
        Ok(launch(setup, set_log_level)?)
    }

    /// Resolves once the manager and every worker have answered.
    pub(crate) async fn is_responsive(&self) -> bool {
        let Some(running) = &self.running else { return false };
        running.admin.state.is_responsive().await
    }

    /// Resolves if the broker meets a fault that it cannot carry on after. [`Self::shutdown`] then returns the fault.
    pub async fn failed(&self) {
        self.failure.happened.subscribe().wait_for(|happened| *happened).await.ok();
    }

    /// Disconnects every client, puts everything on disk and stops. Blocks until that is done.
    ///
    /// # Errors
    ///
    /// If the broker had failed, or the store could not be written.
    pub fn shutdown(mut self) -> Result<(), Error> {
        let stopped = self.running.take().map_or(Ok(()), Running::stop);
        Ok(self.failure.fault.lock().take().map_or(stopped, Err)?)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Some(Err(cause)) = self.running.take().map(Running::stop) {
            tracing::error!(%cause, "shutdown failed");
        }
    }
}

impl Running {
    fn stop(self) -> Result<(), DaemonError> {
        let Self { network, workers, reloader, tickers, history, admin, sinks, storage } = self;
        drop((admin, tickers, reloader));
        sinks.stop();
        if let Storage::Cluster(_, partitions) = &storage {
            partitions.stop_sinks();
        }
        let (broker, clock, (done, disconnected)) = (network.broker.clone(), network.clock, mpsc::channel::<()>());
        workers.pool().first().spawn(async move {
            let (reply, detached) = oneshot::channel();
            drop(network.broker.commands.send(Command::Shutdown(reply)));
            detached.await.ok();
            timeout(DISCONNECT_TIMEOUT, network.closing.closed()).await.ok();
            drop(done);
        });
        disconnected.recv().ok();
        drop(workers);
        broker.report_discards(clock.now());
        history.inspect(|history| history.close());
        if let Some(store) = &broker.env.store {
            store.journal.close();
        }
        match storage {
            Storage::Memory => Ok(()),
            Storage::Local(threads, _) => Ok(threads.join()?),
            Storage::Cluster(membership, _) => Ok(membership.leave()?),
        }
    }
}

impl FatalFault {
    fn report(&self, fault: DaemonError) {
        self.fault.lock().get_or_insert(fault);
        self.happened.send_replace(true);
    }
}

async fn dispatch_store_events(mut events: UnboundedReceiver<Event>, network: Arc<Network>, failure: Arc<FatalFault>) {
    let Network { broker, clock, .. } = &*network;
    while let Some(event) = events.recv().await {
        match event.dispatch(broker, *clock).await {
            Ok(commit) => {
                if let Some((journal, commit)) = broker.env.journal().zip(commit) {
                    journal.complete(&commit, &mut broker.turn(clock.now()).wakes);
                }
            }
            Err(error) => failure.report(error.into()),
        }
    }
}

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

/// How much of the history a crash can cost.
const HISTORY_INTERVAL: Duration = Duration::from_millis(250);
/// How long a shutdown waits for clients to take their DISCONNECT and close.
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(1);

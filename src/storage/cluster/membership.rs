//! Starting a node's tasks, and stopping them in order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::{OptionFuture, join_all};
use futures_util::stream::select;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{sleep, timeout};
use tracing::info;

use super::answers::Answers;
use super::directory::DirectoryLog;
use super::error::{ClusterError, Result, no_answer};
use super::follower::Follower;
use super::host::Host;
use super::joining::Connected;
use super::mirror::Mirror;
use super::monitor::max_packet_size;
use super::nats::ClusterSetup;
use super::node::Node;
use super::node_folder::NodeFolder;
use super::running::RunningPartition;
use crate::auth::directory::Contents;
use crate::base::{Budget, Clock, RuntimeThread, Timestamp, critical};
use crate::broker::cluster::{Cluster, Contact, ControlState, LogEntry, Stage};
use crate::config::Config;
use crate::observe::Observers;

/// A node that has joined the cluster, and has not opened its partitions.
pub struct JoinedNode {
    pub node: Arc<Node>,
    is_reassigned: watch::Receiver<()>,
    membership: Membership,
}

pub struct Membership {
    pub node: Arc<Node>,
    /// Dropping it closes the partitions, and the task then ends.
    reassignments: Arc<Mutex<Option<watch::Sender<()>>>>,
    hosting: Option<JoinHandle<()>>,
    /// Set once the node has failed.
    has_failed: watch::Sender<bool>,
    relay: (oneshot::Sender<()>, JoinHandle<()>),
    thread: RuntimeThread,
    _folder: NodeFolder,
}

impl JoinedNode {
    /// Blocks until the control log has been read. `fail` is told if the node cannot stay a member.
    pub fn join(
        setup: &ClusterSetup,
        config: &Config,
        fail: impl Fn(ClusterError) + Send + Sync + 'static,
    ) -> Result<Self> {
        let (folder, builder) = (NodeFolder::open(&config.storage.dir)?, &mut Builder::new_current_thread());
        let thread = RuntimeThread::start(
            "cluster".into(),
            builder.thread_name("cluster reader"),
            || {},
            Runtime::shutdown_background,
        )?;
        let ((reassignments, is_reassigned), has_failed) = (watch::channel(()), watch::Sender::new(false));
        let (reassignments, failed) = (Arc::new(Mutex::new(Some(reassignments))), has_failed.clone());
        let fail = Box::new(move |cause| (failed.send_replace(true), fail(cause)).1);
        let (node, relay) =
            thread.wait_for(start(setup.clone(), config.clone(), folder.identity, reassignments.clone(), fail))?;
        let membership =
            Membership { node: node.clone(), reassignments, hosting: None, has_failed, relay, thread, _folder: folder };
        Ok(Self { node, is_reassigned, membership })
    }

    /// Blocks until the directory has been read.
    pub fn read_directory(&self) -> Result<(DirectoryLog, Contents)> {
        let (jetstream, max_wait) = (self.node.log.jetstream.clone(), self.node.settings.patience);
        self.membership.thread.wait_for(async move {
            let mut log = DirectoryLog::new(jetstream.clone());
            let contents = jetstream.within(max_wait, "the directory cannot be read", log.load()).await?;
            Ok((log, contents))
        })
    }

    /// Blocks until the node's home is open, and the control log has the client ids of all that has been imported.
    /// Returns whether it is. If not, the node has failed.
    pub fn open_partitions(self, host: Arc<dyn Host>) -> (Membership, bool) {
        let Self { node, is_reassigned, mut membership } = self;
        membership.hosting = Some(node.runtime.spawn(node.clone().host_partitions(host, is_reassigned)));
        let mut has_failed = membership.has_failed.subscribe();
        let is_open = membership.thread.wait_for(async move {
            let open = async {
                let (reply, is_open) = oneshot::channel();
                node.follower.until_attached(node.home).await.run(|manager, _| manager.until_open(reply));
                is_open.await.ok()?;
                let has_all_claims = |state: &ControlState| state.summary.partitions.values().all(|it| it.stage != Stage::Imported);
                node.follower.until(has_all_claims).await;
                Some(())
            };
            let cut_off = async {
                while node.heard.lock().elapsed() < node.settings.patience {
                    sleep(Duration::from_millis(100)).await;
                }
                (node.fail)(no_answer("it went away while this node read its sessions"));
            };
            tokio::select! { Some(()) = open => true, () = cut_off => false, _ = has_failed.wait_for(|has| *has) => false }
        });
        (membership, is_open)
    }
}

/// Joins, and starts all tasks but those of the partitions. Returns the relay's too, with what stops it.
async fn start(
    setup: ClusterSetup,
    config: Config,
    identity: u128,
    reassignments: Arc<Mutex<Option<watch::Sender<()>>>>,
    fail: Box<dyn Fn(ClusterError) + Send + Sync>,
) -> Result<(Arc<Node>, (oneshot::Sender<()>, JoinHandle<()>))> {
    let attempt = || async {
        let mut connected = Connected::open(&setup, &config.storage).await?;
        connected.join(&setup.settings.node, identity).await.map(|id| (id, connected))
    };
    let (id, Connected { log, medium, replica, mut reader, .. }) = Connected::with_retries(&setup, attempt).await?;
    let (jetstream, settings, clock) = (log.jetstream.clone(), setup.settings, Clock::starting_at(Timestamp::wall()));
    let on_log = |subject: String| jetstream.log.connection.subscribe(jetstream.subject(&subject));
    let on_data = |subject: String| jetstream.data.connection.subscribe(jetstream.subject(&subject));
    let reports = select(on_log(format!("report.{id}")).await?, on_log("report.all".into()).await?).boxed();
    let (frames, pulls) = (on_data(format!("relay.{id}")).await?, on_data(format!("ask.{id}")).await?);
    let (home, nodes) = (replica.state.summary.nodes[&id].home, replica.state.summary.nodes.len());
    let (cluster, signals) =
        Cluster::new(id, (replica.state, replica.retained), settings.max_queued as u64, Box::new(move || clock.now()));
    cluster.lower_max_packet_size(max_packet_size(jetstream.max_payload()?));
    info!(node = settings.node, cluster = settings.name, nodes, "joined the cluster");
    let node = Arc::new(Node {
        id,
        home,
        settings,
        follower: Follower::new(cluster.clone()),
        cluster,
        identity,
        storage: config.storage.clone(),
        clock,
        budget: Budget::new(config.limits.memory),
        observers: Observers::new(config.history.is_some()).into(),
        log,
        medium,
        partitions: Mutex::default(),
        heard: Instant::now().into(),
        stuck_since: Mutex::default(),
        snapshots: Default::default(),
        announcing: Default::default(),
        lost: Mutex::default(),
        answers: Answers::default(),
        mirror: Mirror::default(),
        runtime: Handle::current(),
        fail,
    });
    let (following, measuring) = (node.clone(), node.clone());
    node.spawn(async move {
        loop {
            let (position, entry) = reader.next().await?;
            if critical(|| following.follower.follow(position, &entry))? {
                reassignments.lock().as_ref().inspect(|sender| sender.send_replace(()));
            }
            following.cluster.relay.notify_if_waiting();
        }
    });
    node.spawn(node.clone().beat());
    node.create_partitions(&config);
    tokio::spawn(async move { measuring.medium.space.keep_measuring(measuring.jetstream()).await });
    tokio::spawn(node.clone().report());
    tokio::spawn(node.clone().take_reports(reports));
    tokio::spawn(node.clone().take_signals(signals));
    tokio::spawn(node.clone().take_frames(frames));
    tokio::spawn(node.clone().answer_questions(pulls));
    tokio::spawn(node.clone().monitor());
    tokio::spawn(node.clone().maintain_cluster());
    config.history.inspect(|history| drop(tokio::spawn(node.clone().keep_mirror(history.keep))));
    let (stop, stopped) = oneshot::channel();
    Ok((node.clone(), (stop, tokio::spawn(relay(node, stopped)))))
}

async fn relay(node: Arc<Node>, mut stopped: oneshot::Receiver<()>) {
    let mut sent = BTreeMap::new();
    loop {
        let is_last =
            tokio::select! { biased; _ = &mut stopped => true, () = node.cluster.relay.until_filled() => false };
        node.relay(&mut sent).await;
        if is_last {
            return;
        }
    }
}

impl Membership {
    /// Commits what its partitions have, and hands them to the others. No manager may be running any more.
    pub fn leave(self) -> Result {
        let Self { node, reassignments, hosting, has_failed, relay: (stop_relay, relay), thread, _folder } = self;
        let is_member = !*has_failed.borrow() && node.cluster.contact() < Contact::Lost;
        drop(stop_relay);
        let has_left = thread.wait_for(async move {
            let max_wait = node.settings.patience / 2;
            let stop = |partition: Arc<RunningPartition>| spawn_blocking(move || partition.stop_store().is_ok());
            let stopping = join_all(
                Vec::from_iter(node.partitions.lock().values().cloned()).into_iter().filter(|_| is_member).map(stop),
            );
            let has_written = is_member
                && timeout(max_wait, stopping).await.is_ok_and(|all| all.into_iter().all(|it| it.unwrap_or(false)));
            reassignments.lock().take();
            OptionFuture::from(hosting).await;
            let leaving = async {
                relay.await.ok();
                node.update_mirror().await.ok();
                node.log.append_retrying(&LogEntry::Leave(node.id)).await
            };
            has_written && timeout(max_wait, leaving).await.is_ok_and(|left| left.is_ok())
        });
        if has_left { Ok(()) } else { Err(ClusterError::Unfinished) }
    }
}

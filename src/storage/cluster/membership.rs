//! Starting a node's threads and tasks, and stopping them in order.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::{info, warn};

use super::backend::ClusterBackend;
use super::directory::DirectoryLog;
use super::error::{ClusterError, Result};
use super::follower::Follower;
use super::format::LogEntry;
use super::joining::JoinOutcome;
use super::log_writer::{LogWriter, PendingCommit};
use super::node::{Confirmations, Node};
use super::node_folder::NodeFolder;
use super::replica::{Replica, SnapshotInfo};
use super::setup::ClusterSetup;
use crate::auth::directory::Contents;
use crate::base::{Clock, RuntimeThread};
use crate::broker::journal::{Delays, Fetch, SHORT_LAZY_DELAY};
use crate::broker::state::BrokerState;
use crate::config::{Limits, Storage};

/// A node that has joined the cluster, and awaits the rest of the broker.
pub struct JoinedNode {
    pub backend: Arc<ClusterBackend>,
    fetches: UnboundedReceiver<Fetch>,
    joined: JoinOutcome,
    setup: ClusterSetup,
    thread: RuntimeThread,
    folder: NodeFolder,
}

pub struct Membership {
    pub node: Arc<Node>,
    /// The writer's thread, and the channel on which it says that the journal's last record is in JetStream.
    writer: (JoinHandle<()>, Receiver<()>),
    /// Set once the node has failed, or is to stop without waiting for JetStream.
    is_over: watch::Sender<bool>,
    relay: tokio::task::JoinHandle<()>,
    is_leaving: watch::Sender<bool>,
    thread: RuntimeThread,
    _folder: NodeFolder,
}

impl JoinedNode {
    /// Blocks until the cluster's state has been read.
    pub fn join(setup: &ClusterSetup, storage: &Storage) -> Result<Self> {
        let folder = NodeFolder::open(&storage.dir)?;
        let builder = &mut Builder::new_current_thread();
        let thread = RuntimeThread::start("cluster".into(), builder, || {}, Runtime::shutdown_background)?;
        let joined = thread.wait_for({
            let (setup, max_size, identity) = (setup.clone(), storage.max_size, folder.identity);
            async move { JoinOutcome::join(&setup, max_size, identity, true).await }
        })?;
        let (backend, fetches) =
            ClusterBackend::new(joined.id, max_packet_size(joined.log.jetstream.first_max_payload));
        Ok(Self { backend, fetches, joined, setup: setup.clone(), thread, folder })
    }

    /// Blocks until the directory has been read.
    pub fn read_directory(&self) -> Result<(DirectoryLog, Contents)> {
        let (jetstream, max_wait) = (self.joined.log.jetstream.clone(), self.setup.settings.patience);
        self.thread.wait_for(async move {
            let mut log = DirectoryLog::new(jetstream.clone());
            let contents = jetstream.within(max_wait, "the directory cannot be read", log.load()).await?;
            Ok((log, contents))
        })
    }

    /// Blocks until the manager knows every session. `fail` is told if the node cannot stay a member.
    pub fn start(
        self,
        (broker, clock): (Arc<BrokerState>, Clock),
        fail: impl Fn(ClusterError) + Send + Sync + 'static,
    ) -> Result<Membership> {
        let Self { backend, fetches, joined, setup, thread, folder } = self;
        let (is_over, is_leaving) = (watch::Sender::new(false), watch::Sender::new(false));
        let over = is_over.clone();
        let fail = Box::new(move |cause| {
            over.send_replace(true);
            fail(cause);
        });
        let (node, snapshot) = thread.wait_for(start(joined, setup, (broker, clock, backend), fetches, fail))?;
        let relay = thread.handle.spawn(relay(node.clone(), is_leaving.subscribe()));

        let (writing, (done, is_done)) = ((node.clone(), is_over.subscribe()), mpsc::channel());
        let runtime = Builder::new_current_thread().enable_time().build()?;
        let writer =
            thread::Builder::new().name("darter-writer".into()).spawn(move || write(&runtime, writing, done))?;
        let (compacting, mut over) = (node.clone(), is_over.subscribe());
        let runtime = Builder::new_current_thread().enable_time().build()?;
        thread::Builder::new()
            .name("darter-janitor".into())
            .spawn(move || runtime.block_on(unless_set(&mut over, compacting.compact(snapshot))))?;
        Ok(Membership { node, writer: (writer, is_done), is_over, relay, is_leaving, thread, _folder: folder })
    }
}

async fn start(
    joined: JoinOutcome,
    setup: ClusterSetup,
    (broker, clock, backend): (Arc<BrokerState>, Clock, Arc<ClusterBackend>),
    fetches: UnboundedReceiver<Fetch>,
    fail: Box<dyn Fn(ClusterError) + Send + Sync>,
) -> Result<(Arc<Node>, SnapshotInfo)> {
    let JoinOutcome { id, log, max_size, replica, reader, entry: (position, entry) } = joined;
    let Replica { mut state, retained, snapshot, .. } = replica;
    let frames = log.jetstream.data.connection.subscribe(log.jetstream.subject(&format!("relay.{id}"))).await?;
    let questions = log.jetstream.data.connection.subscribe(log.jetstream.subject(&format!("ask.{id}"))).await?;
    *broker.router.retained.write() = retained;
    state.requests().for_each(|request| broker.router.requests.lock().replay(&request));
    let initial_updates = state.initial_updates(id);
    let effects = state.apply(position, &entry, Some(id))?;
    if let Some(store) = &broker.env.store {
        store.journal.keep_to_format_1(state.is_format_1());
    }
    let nodes = state.serving_members().count();
    info!(node = setup.settings.node, cluster = setup.settings.name, nodes, "joined the cluster");

    let confirmations = Mutex::new(Confirmations { heard: Instant::now(), unconfirmed: Default::default() });
    let node = Arc::new(Node {
        id,
        settings: setup.settings,
        broker,
        clock,
        backend,
        log,
        state: Arc::new(state.into()),
        cache: Mutex::default(),
        max_size,
        confirmations,
        lost: Mutex::default(),
        questions: Some(questions).into(),
        fail,
    });
    node.spawn(node.clone().beat());
    node.spawn(node.clone().upgrade());
    let mut follower = Follower::new(node.clone(), node.broker.clone(), node.backend.clone(), node.state.clone());
    follower.start(initial_updates, position, effects).await?;
    node.confirmations.lock().heard = Instant::now();
    node.spawn(follower.run(reader));
    tokio::spawn(node.clone().monitor());
    tokio::spawn(node.clone().serve_fetches(fetches));
    tokio::spawn(node.clone().take_frames(frames));
    let jetstream = node.log.jetstream.clone();
    tokio::spawn(async move { jetstream.check_servers_room(max_size).await });
    Ok((node, snapshot))
}

async fn relay(node: Arc<Node>, mut is_leaving: watch::Receiver<bool>) {
    let mut sent = HashMap::default();
    while unless_set(&mut is_leaving, node.backend.outgoing.until_outgoing()).await.is_some() {
        node.relay(&mut sent).await;
    }
    node.relay(&mut sent).await;
}

/// Writes one commit at a time, so the next gathers all that comes meanwhile.
fn write(runtime: &Runtime, (node, mut is_over): (Arc<Node>, watch::Receiver<bool>), done: Sender<()>) {
    let (journal, mut log_writer) =
        (node.journal(), LogWriter::new(node.log.clone(), node.id, &node.broker.env.settings.storage));
    let delays = Delays { lazy: SHORT_LAZY_DELAY, soon: Duration::ZERO };
    while journal.wait(Duration::from_secs(1), delays) || !(journal.is_closed() && journal.is_empty()) {
        let Some(commit) = journal.take() else { continue };
        let pending = PendingCommit::of(&commit.batch, &node.state.lock(), node.id);
        node.count_commit(commit.batch.bytes.len() as u64);
        node.confirmations.lock().unconfirmed.push_back((commit, Instant::now()));
        let keep = |sequence, bundle| node.cache.lock().insert(sequence, bundle);
        match runtime.block_on(unless_set(&mut is_over, log_writer.write(pending, keep))) {
            Some(Ok(_)) => {}
            Some(Err(cause)) => return (node.fail)(cause),
            None => return,
        }
    }
    done.send(()).ok();
}

async fn unless_set<T>(flag: &mut watch::Receiver<bool>, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        _ = flag.wait_for(|is_set| *is_set) => None,
        outcome = work => Some(outcome),
    }
}

impl Membership {
    /// Hands the node's sessions to the others. The journal must have been closed.
    pub fn leave(self) -> Result {
        let Self { node, writer: (writer, is_done), is_over, relay, is_leaving, thread, _folder } = self;
        let is_member = !*is_over.borrow() && !node.broker.env.is_cut_off();
        let max_wait = node.settings.patience / 2;
        let has_written = is_member && is_done.recv_timeout(max_wait).is_ok();
        is_leaving.send_replace(true);
        let leaving = async move {
            relay.await.ok();
            node.log.append_retrying(&LogEntry::Leave(node.id)).await
        };
        let has_left = has_written
            && thread.wait_for(async move { timeout(max_wait, leaving).await.is_ok_and(|left| left.is_ok()) });
        is_over.send_replace(true);
        writer.join().ok();
        if has_left { Ok(()) } else { Err(ClusterError::Unfinished) }
    }
}

impl Node {
    /// Lowers the limit on packets to what JetStream takes now. A connection keeps the limit that its CONNACK stated.
    pub(super) fn follow_max_payload(&self) {
        let Ok(size) = self.log.jetstream.max_payload().map(max_packet_size) else { return };
        if self.backend.lower_max_packet_size(size) {
            warn!(max_packet_size = size, "NATS has a smaller max_payload now: lowering the limit on packets");
        }
        let limits = &self.broker.env.settings.limits;
        if limits.load().max_packet_size > size {
            limits.rcu(|old| Limits { max_packet_size: old.max_packet_size.min(size), ..Limits::clone(old) });
        }
    }
}

fn max_packet_size(max_payload: usize) -> u32 {
    max_payload.saturating_sub(ENVELOPE).try_into().unwrap_or(u32::MAX)
}

/// What a NATS message holds beside the largest packet: an aliased topic, and the rest of a frame.
const ENVELOPE: usize = 127 * 1024;

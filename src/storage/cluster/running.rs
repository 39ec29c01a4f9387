//! A partition that is open on this node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{Semaphore, watch};
use tokio::task::AbortHandle;

use super::disk::Site;
use crate::broker::backend::Backend;
use crate::broker::journal::{Fetch, Hold, StreamId, StreamRead};
use crate::broker::state::BrokerState;
use crate::storage::local::{LocalBackend, StoreError, Streams, Threads};

pub(super) struct RunningPartition {
    pub site: Site,
    pub broker: Arc<BrokerState>,
    /// Whether it has all its subscriptions and members, and so can be given QoS 0.
    pub takes_frames: AtomicBool,
    pub backend: Arc<PartitionBackend>,
    pub streams: Streams,
    /// A permit for each read of its streams that may be under way.
    pub readers: Semaphore,
    /// `None` once it is closed.
    pub threads: Mutex<Option<Threads>>,
    pub dispatcher: AbortHandle,
    /// For each stream with followers here, the task that reads for them.
    pub following: Mutex<BTreeMap<StreamId, AbortHandle>>,
    /// The streams whose ends are wanted, with the number of the last question.
    pub wanted_ends: watch::Sender<(BTreeSet<StreamId>, u64)>,
}

impl RunningPartition {
    /// Blocks until all that the journal has is committed, or the site has been closed.
    pub fn stop_store(&self) -> Result<(), StoreError> {
        self.broker.env.journal().inspect(|journal| journal.close());
        let threads = self.threads.lock().take();
        let outcome = threads.map_or(Ok(()), Threads::join);
        self.dispatcher.abort();
        self.following.lock().values().for_each(AbortHandle::abort);
        outcome
    }
}

/// The store of a partition, with the streams of the others.
pub(super) struct PartitionBackend {
    pub local: Arc<LocalBackend>,
    /// A partition for streams has no readers but its sinks, so only one for sessions asks.
    pub reads: UnboundedSender<StreamRead>,
    /// The offset of the oldest entry of the others' streams, as last heard.
    pub first_offsets: Mutex<BTreeMap<StreamId, u64>>,
}

impl Backend for PartitionBackend {
    fn fetch(&self, fetch: Fetch) -> bool {
        self.local.fetch(fetch)
    }

    fn read_stream(&self, read: StreamRead) -> bool {
        self.reads.send(read).is_ok()
    }

    fn first_offset(&self, stream: StreamId) -> u64 {
        self.first_offsets.lock().get(&stream).copied().unwrap_or_else(|| self.local.first_offset(stream))
    }

    fn hold_stream(&self, stream: StreamId, hold: Option<Hold>) {
        self.local.hold_stream(stream, hold);
    }

    fn is_stream_full(&self, stream: StreamId) -> bool {
        self.local.is_stream_full(stream)
    }
}

//! What the rest of the process does for a node.

use std::sync::Arc;

use tokio::runtime::Handle;

use crate::base::WakeQueue;
use crate::broker::journal::PartitionId;
use crate::broker::state::{BrokerState, Resources};
use crate::storage::local::Streams;

/// Its methods may block, and are called where they can.
pub trait Host: Send + Sync + 'static {
    fn wake_queues(&self) -> Vec<Arc<WakeQueue>>;

    /// Where the managers run.
    fn worker(&self) -> Handle;

    /// Builds the broker of a partition, and starts its manager.
    fn start(&self, id: PartitionId, resources: Resources, streams: Streams) -> Arc<BrokerState>;

    /// The partition is open, so its sinks and its delayed messages may go.
    fn open(&self, id: PartitionId);

    fn stop(&self, id: PartitionId);
}

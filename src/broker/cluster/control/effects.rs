//! What one entry of the log means for this node.

use std::sync::Arc;

use super::entry::NodeId;
use crate::broker::cluster::change::{SyncKind, Update};
use crate::broker::journal::{PartitionId, Request};
use crate::broker::retained::Retained;
use crate::mqtt::Message;

#[derive(Default)]
pub struct Effects {
    /// This node, or `None` for a reader that has no partitions.
    pub here: Option<NodeId>,
    /// For the partitions that this node owns.
    pub updates: Vec<(PartitionId, Update)>,
    pub retained: Vec<NewRetained>,
    pub requests: Vec<Request>,
    pub syncs: Vec<SyncRequest>,
    pub joined: Option<NodeId>,
    /// With their names.
    pub departed: Vec<(NodeId, String, Departure)>,
    /// A partition has come, gone or changed its owner.
    pub has_reassigned: bool,
}

pub struct NewRetained {
    pub(super) publisher: Arc<str>,
    pub(super) message: Message,
    pub(super) is_imported: bool,
}

impl NewRetained {
    pub fn store_in(&self, retained: &mut Retained) {
        let message = self.message.view();
        if !(self.is_imported && retained.has_one_as_new_as(&message)) {
            retained.store(&message, &self.publisher);
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SyncRequest {
    pub partition: PartitionId,
    pub number: u64,
    pub kind: SyncKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Departure {
    #[error("it was shut down")]
    Left,
    #[error("it was silent for cluster.node_timeout")]
    Silent,
    #[error("it has started again")]
    Restarted,
}

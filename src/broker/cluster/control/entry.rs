//! The entries of the control log. The order of variants and fields is a format.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::broker::cluster::keys::Keys;
use crate::broker::cluster::pieces::Piece;
use crate::broker::journal::PartitionId;

/// Each does no harm if it is there twice, so one whose fate is unknown is simply sent again.
#[derive(Debug, Serialize, Deserialize)]
pub enum LogEntry<'a> {
    /// The first of these says what the cluster has for good.
    Start {
        keys: Keys,
        shards: u32,
    },
    Join(NodeInfo),
    Beat(Beat),
    Leave(NodeId),
    /// A node that is being drained is given nothing, and hands over what it has.
    Drain {
        node: NodeId,
        is_draining: bool,
    },
    /// Part of a partition's [`Change`](crate::broker::cluster::Change)s.
    Piece(#[serde(borrow)] Piece<'a>),
    /// Adds a partition for streams or delayed messages, unless it exists.
    Create(PartitionId),
    /// Sets an id aside for the sessions that are being imported from `source`, unless one is already.
    BeginImport {
        source: u128,
    },
    /// The partition's store is complete, and it is given to a node.
    EndImport(PartitionId),
    /// Gives a partition that has failed a new epoch, if it still has this one.
    Reopen(PartitionId, u64),
}

/// One run of one node. They count up as nodes join.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u32);

/// What a node says of itself when it joins.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeInfo {
    pub name: String,
    /// The same at each start of one node, so that its last run can be given up at once.
    pub identity: u128,
    /// New at each start.
    pub run: u128,
    /// How far the node has read the log.
    pub seen: u64,
}

/// The node is alive.
#[derive(Debug, Serialize, Deserialize)]
pub struct Beat {
    pub node: NodeId,
    /// How far it has read the log: the position, and the version there.
    pub seen: u64,
    pub version: u64,
    /// It gives up another node that misses so many of these.
    pub limit: u32,
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

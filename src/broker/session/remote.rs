//! What only a session in a cluster can be.

use std::collections::BTreeSet;

use crate::broker::cluster::Given;
use crate::broker::journal::{Amount, PartitionId, SessionId, TransferId};
use crate::broker::queue::MemoryQueue;

pub(super) enum Remote {
    /// It stands for a group's member, in the group's partition.
    Member(RemoteMember),
    /// Its client id has gone to this partition. It forwards its queue there, and what is still routed here.
    Leaving(PartitionId),
    /// It has forwarded everything.
    Left,
    /// What is routed straight to it is held, until its last partition has forwarded all that came before.
    Arriving(TransferId, MemoryQueue),
}

pub(super) struct RemoteMember {
    pub group: SessionId,
    /// Where the real session is.
    pub at: (PartitionId, SessionId),
    pub is_online: bool,
    pub given: Given,
    /// It has room while `given` is below this.
    pub limit: Amount,
    /// The topics that its own node has found it unable to read. Only that knows what the hook has said.
    pub barred: BTreeSet<Box<[u8]>>,
}

/// What a member knows of a group in another partition.
pub(super) struct GroupCredit {
    pub group: SessionId,
    pub seen: Given,
    /// [`RemoteMember::limit`], as far as the group has been told.
    pub limit: Amount,
}

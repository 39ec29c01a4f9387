//! What only the log of a cluster's partition says. The order of variants and fields is the disk format.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::record::{self, Lsn, SessionId};

/// Never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId(pub u32);

pub type Partitions = SmallVec<[PartitionId; 4]>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ClusterRecord<'a> {
    /// An item that is sent once it is committed. The record's position numbers it.
    Send(#[serde(borrow)] Sending<'a>),
    /// The items up to this position have reached their inboxes.
    Sent(Lsn),
    /// A checkpoint's form of an item that has not.
    Unsent(Lsn, #[serde(borrow)] Sending<'a>),
    /// Another partition's items up to this number have been acted on.
    Received { from: PartitionId, through: Lsn },
    /// A session has begun to move, or has arrived.
    Transfer { session: SessionId, transfer: Option<Transfer> },
    /// Changes nothing. Its commit proves that the node still owns the partition.
    Check,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sending<'a> {
    pub to: Partitions,
    #[serde(with = "serde_bytes")]
    pub item: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Transfer {
    /// All but its queue and its subscriptions has gone to this partition.
    Leaving(PartitionId),
    /// The partition that it comes from still forwards messages to it.
    Arriving(TransferId),
}

/// The partition that a session leaves, and its id there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TransferId {
    pub from: PartitionId,
    pub session: SessionId,
}

/// Committed items that may not have reached their inboxes, in order.
#[derive(Default)]
pub struct Unsent(Vec<u8>);

impl Unsent {
    pub fn push(&mut self, number: Lsn, sending: &Sending<'_>) {
        record::encode(&(number, sending), &mut self.0);
    }

    pub fn iter(&self) -> impl Iterator<Item = (Lsn, Sending<'_>)> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || take(&mut rest))
    }

    pub fn forget_through(&mut self, last: Lsn) {
        let (mut rest, mut kept) = (&self.0[..], self.0.len());
        while take(&mut rest).is_some_and(|(number, _)| number <= last) {
            kept = rest.len();
        }
        self.0.drain(..self.0.len() - kept);
    }
}

fn take<'a>(bytes: &mut &'a [u8]) -> Option<(Lsn, Sending<'a>)> {
    let item;
    (item, *bytes) = postcard::take_from_bytes(bytes).ok()?;
    Some(item)
}

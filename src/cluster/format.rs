//! What the engine holds. Each of its messages is a version byte and then postcard, so the order of variants and fields
//! here is the format.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{ClusterError, Result};
use crate::journal::record::{self, Receipt, Recipient, Request};
use crate::journal::{NodeId, Record, Share};
use crate::message::{MessageRef, Terms};
use crate::time::Timestamp;

/// One message of the log. Each does no harm if it is there twice, so one whose fate is unknown is simply sent again.
#[derive(Debug, Serialize, Deserialize)]
pub enum Entry<'a> {
    Join(Applicant),
    /// The node is alive and has read the log up to `seen`. It gives up another that misses `limit` of these.
    Beat {
        node: NodeId,
        seen: u64,
        limit: u32,
    },
    /// A piece of a commit, which takes effect with the last. A node numbers its pieces from 0.
    Piece {
        node: NodeId,
        number: u64,
        is_last: bool,
        #[serde(with = "serde_bytes")]
        bytes: &'a [u8],
    },
    Leave(NodeId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Applicant {
    pub name: String,
    /// The same at each start of one node, so that its last run can be given up at once.
    pub identity: u128,
    /// New at each start.
    pub run: u128,
    /// How far it has read the log.
    pub seen: u64,
    /// False for one that only writes, and has no clients.
    pub serves: bool,
}

/// A commit is this and then its [`Change`]s.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Preface {
    /// The bundles that hold its messages, each by its sequence number and its shelf, which ends its subject.
    pub bundles: Vec<(u64, u64)>,
    /// The bytes beyond which a Shared Subscription's queue loses its oldest.
    pub quota: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Change<'a> {
    /// Any record but [`Record::Publish`].
    Record(#[serde(borrow)] Record<'a>),
    Enqueue(#[serde(borrow)] Enqueue<'a>),
}

/// [`Record::Publish`], with a pointer in place of the message. Only the nodes that deliver it read that.
#[derive(Debug, Serialize, Deserialize)]
pub struct Enqueue<'a> {
    pub receipt: Option<Receipt>,
    pub request: Option<Request>,
    pub recipients: SmallVec<[Recipient; 2]>,
    #[serde(borrow)]
    pub shares: Vec<Share<'a>>,
    /// The message's own QoS and RETAIN, if there are shares.
    pub published: Option<Terms>,
    /// An index into the preface's list, and where the message starts in that bundle.
    pub bundle: u32,
    pub offset: u32,
    pub size: u32,
    pub received: Timestamp,
}

/// Names the latest snapshot.
#[derive(Debug, Serialize, Deserialize)]
pub struct Bookmark {
    /// By their sequence numbers. Together they are the snapshot.
    pub pieces: Vec<u64>,
}

/// Precedes the items of a frame of QoS 0 messages.
#[derive(Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub from: NodeId,
    /// How many deliveries the earlier frames between the two nodes had, and how many this one has.
    pub before: u64,
    pub deliveries: u64,
}

/// The start of any message.
pub fn begin() -> Vec<u8> {
    vec![VERSION]
}

pub fn seal(value: &impl Serialize) -> Bytes {
    let mut bytes = begin();
    record::encode(value, &mut bytes);
    bytes.into()
}

/// What follows the version.
pub fn contents(message: &[u8]) -> Result<&[u8]> {
    match message.split_first() {
        Some((&VERSION, rest)) => Ok(rest),
        Some((&version, _)) => Err(ClusterError::Format(version)),
        None => Err(ClusterError::Damaged),
    }
}

pub fn open<'a, T: Deserialize<'a>>(message: &'a [u8]) -> Result<T> {
    take(&mut contents(message)?)
}

/// Decodes the next value, and moves `bytes` past it.
pub fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(|_| ClusterError::Damaged)?;
    *bytes = rest;
    Ok(value)
}

/// A bundle is messages, one behind the other.
pub fn message_at(bundle: &[u8], offset: u32) -> Option<MessageRef<'_>> {
    contents(bundle).ok()?;
    take(&mut bundle.get(offset as usize..)?).ok()
}

pub const VERSION: u8 = 1;

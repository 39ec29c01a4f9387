//! The messages of format 1. The order of variants and fields is the format.

use std::net::SocketAddr;
use std::sync::Arc;

use serde::Deserialize;

use crate::base::Timestamp;
use crate::broker::journal::{Lsn, Recipient, Record, RepeatGuard, Request, SessionId};
use crate::mqtt::{DeliveryOptions, QoS};
use crate::storage::cluster::error::{ClusterError, Result};
use crate::storage::cluster::format;

pub(super) type NodeId = u32;

#[derive(Deserialize)]
pub(super) enum OldEntry<'a> {
    Join(OldNodeInfo),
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
        bytes: &'a [u8],
    },
    Leave(NodeId),
}

#[derive(Deserialize)]
pub(super) struct OldNodeInfo {
    pub name: String,
    pub identity: u128,
    pub run: u128,
    pub seen: u64,
    pub serves_clients: bool,
}

/// A commit is this, and then its changes.
#[derive(Deserialize)]
pub(super) struct CommitHeader {
    /// Each by its sequence number, and the end of its subject.
    pub bundles: Vec<(u64, u64)>,
    /// The bytes beyond which a group's queue loses its oldest.
    pub quota: u64,
}

pub(super) enum OldChange<'a> {
    Record(Record<'a>),
    Note(Note<'a>),
    Enqueue(Enqueue<'a>),
}

/// It has the place of [`Record::Cluster`].
#[derive(Deserialize)]
#[expect(dead_code, reason = "all of it has to be decoded")]
pub(super) enum Note<'a> {
    Claim {
        client_id: &'a str,
        user: Option<&'a str>,
        address: Option<SocketAddr>,
    },
    Release {
        client_id: &'a str,
    },
    Online {
        session: SessionId,
        window: u16,
    },
    /// No commit has this.
    Shares,
    Sync(u64),
    Synced(u64),
    Check,
}

#[derive(Deserialize)]
pub(super) struct Enqueue<'a> {
    pub repeat_guard: Option<RepeatGuard>,
    pub request: Option<Request>,
    pub recipients: Vec<Recipient>,
    /// The groups that it is for, each with the members that may not read it.
    #[serde(borrow)]
    pub shares: Vec<(&'a str, Vec<SessionId>)>,
    /// The message's own QoS and RETAIN, if there are shares.
    pub published: Option<DeliveryOptions>,
    /// An index into the header's list of bundles, and where the message starts in that bundle.
    pub bundle: u32,
    pub offset: u32,
    pub size: u32,
    pub received: Timestamp,
}

/// One entry of a queue.
#[derive(Clone, Deserialize)]
pub(super) struct Pointer {
    /// Counts the entries of all sessions' queues. 0 until the entry is given to a session.
    pub number: Lsn,
    pub bundle: u64,
    pub offset: u32,
    pub size: u32,
    pub qos: QoS,
    pub retain: bool,
    /// The Subscription Identifiers, and the group that it came from.
    pub extras: Option<Box<(Vec<u32>, Option<GroupSource>)>>,
}

#[derive(Clone, Deserialize)]
pub(super) struct GroupSource {
    pub filter: Arc<str>,
    /// As published.
    pub qos: QoS,
    pub retain: bool,
    _received: Timestamp,
    pub denied: Vec<SessionId>,
}

impl<'a> OldChange<'a> {
    pub fn take(bytes: &mut &'a [u8]) -> Result<Self> {
        match format::take::<u8>(bytes)? {
            0 if Record::concerns_cluster(bytes) => format::take(bytes).map(|(_, note): (u8, _)| Self::Note(note)),
            0 => format::take(bytes).map(Self::Record),
            1 => format::take(bytes).map(Self::Enqueue),
            _ => Err(ClusterError::Damaged),
        }
    }
}

impl GroupSource {
    pub fn new(filter: &str, published: &DeliveryOptions, denied: &[SessionId]) -> Self {
        Self {
            filter: filter.into(),
            qos: published.qos,
            retain: published.retain,
            _received: Timestamp(0),
            denied: denied.into(),
        }
    }
}

impl Pointer {
    pub fn options(&self) -> DeliveryOptions {
        let subscription_ids = self.extras.as_ref().map(|extras| extras.0[..].into()).unwrap_or_default();
        DeliveryOptions { qos: self.qos, retain: self.retain, subscription_ids }
    }

    pub fn with_options(&self, options: &DeliveryOptions, source: Option<GroupSource>) -> Self {
        let extras = (source.is_some() || !options.subscription_ids.is_empty())
            .then(|| (options.subscription_ids.to_vec(), source).into());
        Self { qos: options.qos, retain: options.retain, extras, ..*self }
    }

    pub fn source(&self) -> Option<&GroupSource> {
        self.extras.as_ref()?.1.as_ref()
    }
}

/// What follows the version of a message.
pub(super) fn contents(message: &[u8]) -> Result<&[u8]> {
    message.strip_prefix(&[1]).ok_or(ClusterError::Damaged)
}

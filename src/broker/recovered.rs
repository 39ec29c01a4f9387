//! What a back end gives the broker to start from.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::dead_letters::DeadLetterState;
use super::dedup::Requests;
use super::delayed::DelayedSet;
use super::journal::{
    Lsn, PartitionId, QueueExpiry, RetainedKey, SessionId, Start, StoredRange, StoredSink, StreamDefinition, StreamId,
    Transfer, Unsent,
};
use super::retained::Retained;
use crate::auth::StoredLogin;
use crate::base::Timestamp;
use crate::mqtt::{Delivery, DeliveryOptions, Message, Metadata, PacketId, SubscriptionOptions, WeakMessage};

#[derive(Default)]
pub struct Recovered {
    pub last: Lsn,
    /// Where the broker's time line resumes.
    pub now: Timestamp,
    /// What the wall clock showed then.
    pub wall: Timestamp,
    pub next_session: SessionId,
    pub retained: Retained,
    pub requests: Requests,
    /// Every session that was not ended, whatever its expiry.
    pub sessions: Vec<StoredSession>,
    pub groups: Vec<StoredGroup>,
    pub streams: BTreeMap<StreamId, StoredStream>,
    pub dead_letters: DeadLetterState,
    pub delayed: DelayedSet,
    pub sinks: BTreeMap<String, StoredSink>,
    /// In a cluster: the number of the last item that has been acted on from each partition, and those still to be sent.
    pub received: BTreeMap<PartitionId, Lsn>,
    pub unsent: Unsent,
}

#[derive(Clone, Debug, Default)]
pub struct StoredStream {
    pub definition: StreamDefinition,
    /// The offset that its next entry gets.
    pub end: u64,
}

#[derive(Debug)]
pub struct StoredSession {
    pub id: SessionId,
    pub client_id: Arc<str>,
    pub user: Option<Arc<str>>,
    pub listener: Arc<str>,
    pub expiry: u32,
    pub offline_since: Option<Timestamp>,
    /// The Will Delay Interval and the Will.
    pub will: Option<(u32, Message)>,
    pub login: Option<Box<StoredLogin>>,
    pub subscriptions: Vec<(Box<str>, SubscriptionOptions)>,
    /// Filters whose retained messages are still owed, each with the topic to go on from.
    pub retained_cursors: Vec<(Box<str>, Vec<u8>)>,
    /// The subscriptions that are cursors in streams, in the order of their filters.
    pub replays: Vec<(Box<str>, (StreamId, Start))>,
    /// The client's open QoS 2 exchanges, ascending.
    pub inbound: Vec<PacketId>,
    /// In sending order.
    pub inflight: Vec<(PacketId, StoredExchange)>,
    pub queue: StoredRange,
    pub queue_expiry: QueueExpiry,
    /// Present while it moves between partitions, with the messages that are held for it.
    pub transfer: Option<Box<(Transfer, Vec<Delivery>)>>,
}

/// An outbound exchange that is not over.
#[derive(Clone, Debug)]
pub enum StoredExchange {
    /// The entry at this position of the session's queue. Format 1 has no metadata, which is then the default.
    Sent(Lsn, Metadata),
    Shared(Box<StoredSharedExchange>),
    Retained(Arc<StoredRetainedExchange>),
    Replayed(Box<StoredReplayedExchange>),
    /// A message that the store has nowhere else, with the Shared Subscription that it came from.
    Copy(Delivery, Option<SessionId>),
    /// Only PUBREL is owed.
    Released,
}

impl StoredExchange {
    /// The queue and the position of the entry that it needs, if it belongs to `session`.
    pub fn entry(&self, session: SessionId) -> Option<(SessionId, Lsn)> {
        match self {
            Self::Sent(lsn, _) => Some((session, *lsn)),
            Self::Shared(shared) => Some((shared.group, shared.lsn)),
            Self::Retained(_) | Self::Replayed(_) | Self::Copy(..) | Self::Released => None,
        }
    }
}

/// An entry of a group's queue, with the options of the member that it was sent to.
#[derive(Clone, Debug)]
pub struct StoredSharedExchange {
    pub options: DeliveryOptions,
    pub group: SessionId,
    pub lsn: Lsn,
    pub metadata: Metadata,
}

#[derive(Clone, Debug)]
pub struct StoredReplayedExchange {
    pub options: DeliveryOptions,
    pub stream: StreamId,
    pub offset: u64,
    pub metadata: Metadata,
}

#[derive(Debug)]
pub struct StoredRetainedExchange {
    pub options: DeliveryOptions,
    key: RetainedKey<Box<[u8]>>,
    message: OnceLock<WeakMessage>,
}

impl StoredRetainedExchange {
    pub fn new(options: DeliveryOptions, key: RetainedKey<Box<[u8]>>) -> Self {
        Self { options, key, message: OnceLock::new() }
    }

    pub fn key(&self) -> RetainedKey<&[u8]> {
        RetainedKey { topic: &self.key.topic, metadata: self.key.metadata, checksum: self.key.checksum }
    }

    /// Has `retained` keep the message for as long as it is in flight. Call it before any later record is applied to that.
    pub fn resolve(&self, retained: &Retained) {
        self.message.get_or_init(|| retained.find(&self.key()).map(WeakMessage::of).unwrap_or_default());
    }

    pub fn message(&self) -> WeakMessage {
        self.message.get().cloned().unwrap_or_default()
    }
}

/// The queue of a Shared Subscription.
#[derive(Debug)]
pub struct StoredGroup {
    pub id: SessionId,
    pub filter: Box<str>,
    pub queue: StoredRange,
    pub queue_expiry: QueueExpiry,
    /// Entries that have left the queue and still wait for a member.
    pub set_aside: BTreeMap<Lsn, Metadata>,
}

impl StoredGroup {
    pub fn new(id: SessionId, filter: &str) -> Self {
        let (queue, queue_expiry) = (StoredRange::default(), QueueExpiry::default());
        Self { id, filter: filter.into(), queue, queue_expiry, set_aside: BTreeMap::new() }
    }
}

//! What the log says. Records are encoded with postcard, so the order of variants and fields here is the disk format.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::cluster::ClusterRecord;
use super::{Start, StoredSink, StreamDefinition, StreamEntry, StreamId};
use crate::auth::{StoredLogin, StoredPrincipal};
use crate::base::Timestamp;
use crate::mqtt::{DeliveryOptions, MessageRef, Metadata, PacketId, SubscriptionOptions};

/// A position in the log. A record takes one, except that [`Record::Publish`] takes one for each recipient, so that
/// every entry of every queue has its own. The first is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Lsn(pub u64);

/// Names a session, or the queue of a Shared Subscription. Never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SessionId(pub u64);

impl SessionId {
    /// The id of a cluster's Shared Subscription, which is the same in all partitions.
    pub fn of_cluster_group(hash: u64) -> Self {
        Self(1 << 62 | hash >> 2)
    }

    pub fn is_cluster_group(self) -> bool {
        self.0 >> 62 == 1
    }
}

/// One atomic change. A record that names an unknown session changes nothing for that session: it may have ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record<'a> {
    /// Creates a session if it is new, and replaces its description.
    Session {
        session: SessionId,
        #[serde(borrow)]
        description: Description<'a>,
    },
    /// Creates the queue of a Shared Subscription, if it is new.
    Group { group: SessionId, filter: &'a str },
    /// Ends a session or a group, with all that it holds.
    End { session: SessionId },
    /// Adds or replaces a subscription.
    Subscribe { session: SessionId, filter: &'a str, options: SubscriptionOptions },
    /// Removes a subscription, and its cursor in the retained messages.
    Unsubscribe { session: SessionId, filter: &'a str },
    /// Queues one message for each recipient, at consecutive positions starting with the record's own.
    Publish {
        repeat_guard: Option<RepeatGuard>,
        request: Option<Request>,
        recipients: SmallVec<[Recipient; 2]>,
        #[serde(borrow)]
        message: MessageRef<'a>,
    },
    /// The repeat guard of a message that no stored queue needs.
    RepeatGuard(RepeatGuard),
    /// PUBREL arrived: the client may use this Packet Identifier for a new message.
    InboundFreed { session: SessionId, id: PacketId },
    /// Replaces a topic's retained message, or removes it if the payload is empty.
    Retain {
        publisher: &'a str,
        #[serde(borrow)]
        message: MessageRef<'a>,
    },
    /// What happened to outbound messages, as consecutive encoded [`Step`]s.
    Progress {
        session: SessionId,
        #[serde(with = "serde_bytes")]
        steps: &'a [u8],
    },
    /// The request id of a message that no stored queue needs.
    Request(Request),
    /// Only a cluster's partitions have these.
    Cluster(#[serde(borrow)] ClusterRecord<'a>),

    // Format 2 adds the rest.
    /// Replaces what the session's rights rest on, beside its description.
    Login { session: SessionId, login: StoredLogin },
    /// A retained message that has been replaced or removed while it is in flight. Only checkpoints and snapshots have these.
    Superseded(#[serde(borrow)] MessageRef<'a>),

    // Format 3 adds the rest.
    /// Creates a stream if it is new, and replaces its definition.
    Stream { stream: StreamId, definition: StreamDefinition },
    /// [`Record::Publish`] for a message that is also the next entry of each of these streams.
    Streamed {
        repeat_guard: Option<RepeatGuard>,
        request: Option<Request>,
        recipients: SmallVec<[Recipient; 2]>,
        streams: SmallVec<[StreamId; 4]>,
        #[serde(borrow)]
        entry: StreamEntry<'a>,
    },
    /// Entries that are leaving their queue stay in the store until they have been copied to the dead letters. A later
    /// record with the same number says which are still to be copied, if any.
    Discarded { number: u64, entries: Option<Box<DiscardedEntries>> },
    /// These dead letters have been queued again. Those before `first` are gone.
    Requeued { offsets: Range<u64>, first: u64 },
    /// A message waits until it is due. [`RepeatGuard::Delayed`] with its id ends that.
    Delayed {
        repeat_guard: Option<RepeatGuard>,
        id: u64,
        #[serde(borrow)]
        delayed: Box<DelayedRef<'a>>,
    },
    /// Creates a sink if it is new, and replaces its state.
    Sink { name: &'a str, state: Box<StoredSink> },
    /// Replaces a sink's [`StoredSink::next`].
    SinkProgress { name: &'a str, next: u64 },
}

impl<'a> Record<'a> {
    /// The message that it stores, and the queues that get it.
    #[inline]
    pub fn queued(&self) -> Option<(&[Recipient], &MessageRef<'a>)> {
        match self {
            Self::Publish { recipients, message, .. }
            | Self::Streamed { recipients, entry: StreamEntry { message, .. }, .. } => Some((recipients, message)),
            _ => None,
        }
    }

    /// Whether an encoded record is [`Record::Stream`] or [`Record::Streamed`], whose numbers these are.
    #[inline]
    pub fn concerns_streams(encoded: &[u8]) -> bool {
        matches!(encoded.first(), Some(14 | 15))
    }

    /// Whether an encoded record is [`Record::Cluster`], whose number this is.
    pub fn concerns_cluster(encoded: &[u8]) -> bool {
        encoded.first() == Some(&11)
    }

    /// How many positions the record takes.
    pub fn span(&self) -> u64 {
        match self {
            Self::Publish { recipients, .. } | Self::Streamed { recipients, .. } => recipients.len().max(1) as u64,
            _ => 1,
        }
    }

    /// About the bytes of those parts that a client can make large.
    #[inline]
    pub fn variable_size(&self) -> usize {
        match self {
            Self::Publish { recipients, message, .. } => message.size() + 4 * recipients.len(),
            Self::Streamed { recipients, entry, .. } => entry.size() as usize + 4 * recipients.len(),
            Self::Retain { publisher, message } => message.size() + publisher.len(),
            Self::Delayed { delayed, .. } => delayed.message.size() + delayed.publisher.len(),
            Self::Progress { steps, .. } => steps.len(),
            Self::Cluster(ClusterRecord::Send(sending)) => sending.item.len(),
            Self::Group { filter, .. } | Self::Subscribe { filter, .. } | Self::Unsubscribe { filter, .. } => {
                filter.len()
            }
            _ => 0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description<'a> {
    pub client_id: &'a str,
    pub user: Option<&'a str>,
    /// The listener whose policy admitted the client.
    pub listener: &'a str,
    /// The Session Expiry Interval in seconds. With 0, the session is stored only for its Will or its spilled queue.
    pub expiry: u32,
    /// `None` while a client is connected.
    pub offline_since: Option<Timestamp>,
    #[serde(borrow)]
    pub will: Option<WillRef<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WillRef<'a> {
    /// The Will Delay Interval in seconds.
    pub delay: u32,
    #[serde(borrow)]
    pub message: MessageRef<'a>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DelayedRef<'a> {
    pub due: Timestamp,
    pub publisher: &'a str,
    pub principal: StoredPrincipal,
    /// Under its real topic.
    #[serde(borrow)]
    pub message: MessageRef<'a>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipient {
    pub session: SessionId,
    pub options: DeliveryOptions,
}

/// What keeps a message from being routed a second time. It is stored in one record with the message.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RepeatGuard {
    /// The session's client has an open QoS 2 exchange under this identifier.
    Inbound { session: SessionId, id: PacketId },
    /// The session's Will has been dealt with.
    Will { session: SessionId },
    /// The delayed message has been dealt with. Format 3 adds this.
    Delayed { id: u64 },
}

/// A request id that deduplication has seen.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// The start of the SHA-256 of the topic, a zero byte and the id.
    pub digest: [u8; 16],
    /// The end of its window.
    pub until: Timestamp,
    /// The requests whose windows end before this are no longer needed.
    pub forgets: Timestamp,
}

/// One change within [`Record::Progress`]. It concerns the record's session unless it names another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step<'a> {
    /// [`Step::SentEntry`] in format 1.
    Sent { id: PacketId, lsn: Lsn },
    /// A message that the store has nowhere else is in flight, last in order.
    SentCopy {
        id: PacketId,
        options: DeliveryOptions,
        /// The Shared Subscription that it came from.
        group: Option<SessionId>,
        #[serde(borrow)]
        message: MessageRef<'a>,
    },
    /// PUBREC arrived. The message is no longer needed, and only PUBREL may be resent.
    Released { id: PacketId },
    /// The exchange is over.
    Done { id: PacketId },
    /// Entries up to `through` have left `queue`, which is the session's own or a group's. `amount` counts those that
    /// no earlier step counted.
    Taken { queue: SessionId, through: Lsn, amount: Amount },
    /// The retained messages for `filter` are still owed, from the topic `from` onwards in byte order.
    SendingRetained {
        filter: &'a str,
        #[serde(with = "serde_bytes")]
        from: &'a [u8],
    },
    /// No more retained messages are owed for `filter`.
    SentAllRetained { filter: &'a str },

    // Format 2 adds the rest.
    /// The entry at `lsn` of the session's queue is in flight, last in order.
    SentEntry { id: PacketId, lsn: Lsn, metadata: Metadata },
    /// An entry of a group's queue is in flight, last in order.
    SentShared { id: PacketId, options: DeliveryOptions, group: SessionId, lsn: Lsn, metadata: Metadata },
    /// A retained message is in flight, last in order.
    SentRetained {
        id: PacketId,
        options: DeliveryOptions,
        #[serde(borrow)]
        key: RetainedKey<&'a [u8]>,
    },
    /// An entry that has left a group's queue still waits for one of its members.
    SetAside { group: SessionId, lsn: Lsn, metadata: Metadata },
    /// An entry that was set aside no longer waits.
    Removed { group: SessionId, lsn: Lsn },
    /// The entries that `expiry.swept` covers have left `queue`. `amount` counts those that no earlier step counted.
    Expired { queue: SessionId, expiry: QueueExpiry, amount: Amount },
    /// In a cluster, a message waits until the session has all that its last partition forwards.
    Held {
        options: DeliveryOptions,
        #[serde(borrow)]
        message: MessageRef<'a>,
    },

    // Format 3 adds the rest.
    /// The subscription to `filter` is a cursor in a stream, and has been sent all before `from`.
    Replaying { filter: &'a str, stream: StreamId, from: Start },
    /// An entry of a stream is in flight, last in order.
    SentReplayed { id: PacketId, options: DeliveryOptions, stream: StreamId, offset: u64, metadata: Metadata },
}

/// Discarded entries of one queue that only the store has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiscardedEntries {
    pub queue: SessionId,
    pub selection: Selection,
    pub count: u64,
    /// As in a [`DeadLetter`](super::DeadLetter).
    pub reason: String,
    pub recipient: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Selection {
    /// Those above `after` and up to `last` that `swept` does not cover, and of those only the ones that had `expired`
    /// by a time, if there is one.
    Range { after: Lsn, last: Lsn, swept: Sweep, expired: Option<Timestamp> },
    /// Ascending.
    Positions(Vec<Lsn>),
}

/// Tells a retained message from those that its topic has had before and since.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RetainedKey<Topic> {
    pub topic: Topic,
    pub metadata: Metadata,
    /// The CRC-32C of the start of its payload.
    pub checksum: u32,
}

impl<'a> RetainedKey<&'a [u8]> {
    pub fn of(message: &MessageRef<'a>) -> Self {
        let start = &message.payload[..message.payload.len().min(4096)];
        Self { topic: message.topic, metadata: message.metadata(), checksum: crc32c::crc32c(start) }
    }
}

/// Where the expiry of a queue's messages stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueExpiry {
    pub swept: Sweep,
    /// No entry that is left expires before this.
    pub next: Timestamp,
}

impl Default for QueueExpiry {
    fn default() -> Self {
        Self { swept: Sweep::default(), next: Timestamp::NEVER }
    }
}

/// Stands for the entries of a queue, up to the position `last`, that had expired at the time `at`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sweep {
    pub at: Timestamp,
    pub last: Lsn,
}

impl Sweep {
    #[inline]
    pub fn covers(self, lsn: Lsn, expires: Timestamp) -> bool {
        lsn <= self.last && expires < self.at
    }
}

/// A number of messages and the sum of their [`MessageRef::size`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub count: u64,
    pub bytes: u64,
}

impl Amount {
    pub fn one(size: usize) -> Self {
        Self { count: 1, bytes: size as u64 }
    }

    pub fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }

    pub fn subtract(&mut self, other: Self) {
        self.count = self.count.saturating_sub(other.count);
        self.bytes = self.bytes.saturating_sub(other.bytes);
    }
}

/// A queue's entries in the store: those addressed to it at positions above `after`, up to and including `last`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredRange {
    pub after: Lsn,
    pub last: Lsn,
    pub amount: Amount,
    /// No entry was received before this.
    pub since: Timestamp,
}

impl StoredRange {
    pub fn is_empty(&self) -> bool {
        self.after >= self.last
    }

    pub fn push(&mut self, lsn: Lsn, message: &MessageRef<'_>) {
        self.add(lsn, message.size(), message.received);
    }

    pub fn add(&mut self, lsn: Lsn, size: usize, received: Timestamp) {
        if self.is_empty() {
            *self = Self { after: Lsn(lsn.0.saturating_sub(1)), ..Self::default() };
        }
        if self.amount.count == 0 {
            self.since = received;
        }
        self.last = lsn;
        self.amount.add(Amount::one(size));
    }

    /// Removes the entries up to `through`, which `amount` counts.
    pub fn take(&mut self, through: Lsn, amount: Amount) {
        self.after = self.after.max(through);
        self.amount.subtract(amount);
    }
}

/// Appends the encoding of a record or a step.
pub fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::serialize_with_flavor(value, Append(out)).expect("a Vec takes anything, and all lengths are known");
}

/// Where postcard writes. Its own way of extending a `Vec` is slow for the single bytes that most fields are.
struct Append<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Append<'_> {
    type Output = ();

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes {
            &[byte] => self.0.push(byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

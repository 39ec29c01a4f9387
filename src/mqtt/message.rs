//! Application Messages, borrowed from a packet or owned, and the options with which one is delivered.

use std::num::NonZeroU16;
use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::topic::TopicName;
use crate::base::{Budget, Charge, Timestamp};

/// An Application Message that borrows its bytes. This is also its form in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MessageRef<'a> {
    pub qos: QoS,
    pub retain: bool,
    pub received: Timestamp,
    /// The Message Expiry Interval as received, in seconds.
    pub expiry: Option<u32>,
    #[serde(with = "serde_bytes")]
    pub topic: &'a [u8],
    /// The encoded MQTT 5 properties that every subscriber gets unaltered.
    #[serde(with = "serde_bytes")]
    pub properties: &'a [u8],
    #[serde(with = "serde_bytes")]
    pub payload: &'a [u8],
}

impl<'a> MessageRef<'a> {
    pub fn topic(&self) -> TopicName<'a> {
        TopicName::from_validated(self.topic)
    }

    /// What the message counts for in quotas: its bytes, and a round figure for what describes it.
    pub fn size(&self) -> usize {
        self.topic.len() + self.properties.len() + self.payload.len() + 32
    }

    #[inline]
    pub fn metadata(&self) -> Metadata {
        Metadata { size: self.size() as u32, received: self.received, expiry: self.expiry }
    }

    #[inline]
    pub fn is_expired(&self, now: Timestamp) -> bool {
        now > self.metadata().expires()
    }

    /// The options of a recipient that takes it as it is.
    pub fn as_published(&self) -> DeliveryOptions {
        DeliveryOptions { qos: self.qos, retain: self.retain, ..DeliveryOptions::default() }
    }

    /// The Message Expiry Interval less the time spent waiting [MQTT-3.3.2-6].
    pub fn remaining_expiry(&self, now: Timestamp) -> Option<u32> {
        self.expiry.map(|seconds| u64::from(seconds).saturating_sub(now.since(self.received).as_secs()) as u32)
    }
}

/// What queues need to know of a message whose bytes are only in the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    /// See [`MessageRef::size`].
    pub size: u32,
    pub received: Timestamp,
    pub expiry: Option<u32>,
}

impl Metadata {
    /// The last moment at which the message may be sent.
    #[inline]
    pub fn expires(self) -> Timestamp {
        self.expiry.map_or(Timestamp::NEVER, |seconds| self.received.plus_seconds(seconds))
    }
}

/// An owned Application Message. Clones share its bytes, which count against a budget once.
#[derive(Clone, Debug)]
pub struct Message(Arc<MessageData>);

#[derive(Debug)]
struct MessageData {
    qos: QoS,
    retain: bool,
    received: Timestamp,
    expiry: Option<u32>,
    topic_end: u32,
    payload_start: u32,
    /// Topic, properties, payload.
    bytes: Box<[u8]>,
    _charge: Charge,
}

impl Message {
    pub fn new(message: &MessageRef<'_>, budget: &Budget) -> Self {
        let &MessageRef { qos, retain, received, expiry, topic, properties, payload } = message;
        let bytes = [topic, properties, payload].concat().into_boxed_slice();
        Self(Arc::new(MessageData {
            qos,
            retain,
            received,
            expiry,
            topic_end: topic.len() as u32,
            payload_start: (topic.len() + properties.len()) as u32,
            _charge: budget.charge(bytes.len() + HEAP_OVERHEAD),
            bytes,
        }))
    }

    #[inline]
    pub fn view(&self) -> MessageRef<'_> {
        let &MessageData { qos, retain, received, expiry, topic_end, payload_start, ref bytes, .. } = &*self.0;
        let (head, payload) = bytes.split_at(payload_start as usize);
        let (topic, properties) = head.split_at(topic_end as usize);
        MessageRef { qos, retain, received, expiry, topic, properties, payload }
    }

    pub fn topic(&self) -> &[u8] {
        &self.0.bytes[..self.0.topic_end as usize]
    }

    /// Whether a [`WeakMessage`] refers to it.
    pub fn has_weak_refs(&self) -> bool {
        Arc::weak_count(&self.0) > 0
    }
}

/// Finds a [`Message`] again for as long as somebody else holds it.
#[derive(Clone, Debug, Default)]
pub struct WeakMessage(Weak<MessageData>);

impl WeakMessage {
    pub fn of(message: &Message) -> Self {
        Self(Arc::downgrade(&message.0))
    }

    pub fn upgrade(&self) -> Option<Message> {
        self.0.upgrade().map(Message)
    }
}

/// A message on its way to recipients. It is copied when the first of them has to keep it, and only then.
pub struct RoutedMessage<'a> {
    pub message: MessageRef<'a>,
    owned: Option<Message>,
}

impl<'a> RoutedMessage<'a> {
    pub fn borrowed(message: MessageRef<'a>) -> Self {
        Self { message, owned: None }
    }

    pub fn owned(message: &'a Message) -> Self {
        Self { message: message.view(), owned: Some(message.clone()) }
    }

    pub fn keep(&mut self, budget: &Budget) -> Message {
        self.owned.get_or_insert_with(|| Message::new(&self.message, budget)).clone()
    }
}

/// How one recipient gets a message: what its subscriptions decide.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeliveryOptions {
    pub qos: QoS,
    pub retain: bool,
    pub subscription_ids: SmallVec<[u32; 2]>,
}

impl Clone for DeliveryOptions {
    /// A `SmallVec` clones through an iterator, which is slow even when it is empty, as this one mostly is.
    #[inline]
    fn clone(&self) -> Self {
        let ids = &self.subscription_ids;
        Self { subscription_ids: if ids.is_empty() { SmallVec::new() } else { SmallVec::from_slice(ids) }, ..*self }
    }
}

impl DeliveryOptions {
    /// The bytes that it holds beside its own size.
    pub fn heap_size(&self) -> usize {
        if self.subscription_ids.spilled() { self.subscription_ids.capacity() * size_of::<u32>() } else { 0 }
    }
}

/// A message that waits for one recipient.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub message: Message,
    pub options: DeliveryOptions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[expect(clippy::enum_variant_names, reason = "they are the specification's names")]
pub enum QoS {
    #[default]
    AtMostOnce = 0,
    AtLeastOnce = 1,
    ExactlyOnce = 2,
}

impl QoS {
    pub fn from_bits(bits: u8) -> Option<Self> {
        [Self::AtMostOnce, Self::AtLeastOnce, Self::ExactlyOnce].get(usize::from(bits)).copied()
    }
}

/// A Packet Identifier, which is never 0 [MQTT-2.2.1-3].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PacketId(NonZeroU16);

impl PacketId {
    pub const FIRST: Self = Self(NonZeroU16::MIN);

    pub fn new(value: u16) -> Option<Self> {
        NonZeroU16::new(value).map(Self)
    }

    pub fn get(self) -> u16 {
        self.0.get()
    }

    pub fn next(self) -> Self {
        self.0.checked_add(1).map_or(Self::FIRST, Self)
    }
}

/// What a subscription asks for, apart from its filter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubscriptionOptions {
    pub qos: QoS,
    pub no_local: bool,
    pub retain_as_published: bool,
    /// The Subscription Identifier; 0 for none.
    pub id: u32,
    /// A message published below this QoS is raised to it. Only a bridge asks for that.
    pub min_qos: QoS,
}

impl SubscriptionOptions {
    /// For passing messages on to another broker: as they are, and never back.
    pub fn bridging(qos: QoS) -> Self {
        Self { qos, no_local: true, retain_as_published: true, ..Self::default() }
    }

    /// The options with which this subscription gets a message published with `qos` and `retain`.
    #[inline]
    pub fn delivery_options(&self, qos: QoS, retain: bool) -> DeliveryOptions {
        let mut options = DeliveryOptions::default();
        self.merge_into(&mut options, qos, retain);
        options
    }

    /// Adds this subscription to overlapping ones: the highest QoS [MQTT-3.3.4-2], every identifier [MQTT-3.3.4-4].
    #[inline]
    pub fn merge_into(&self, options: &mut DeliveryOptions, qos: QoS, retain: bool) {
        options.qos = options.qos.max(self.qos.min(qos)).max(self.min_qos);
        options.retain |= retain && self.retain_as_published;
        if self.id != 0 && options.subscription_ids.len() < MAX_SUBSCRIPTION_IDS {
            options.subscription_ids.push(self.id);
        }
    }
}

/// The most Subscription Identifiers of one delivery. They are kept with each queued message, and a client could make
/// them 100,000.
const MAX_SUBSCRIPTION_IDS: usize = 64;

/// The two allocations of a [`Message`], beyond its bytes.
const HEAP_OVERHEAD: usize = 112;

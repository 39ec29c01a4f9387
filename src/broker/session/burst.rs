//! A run of QoS 0 messages on one topic, encoded once for all recipients who take them as they are.
//!
//! Writing each message into outboxes in turn takes their locks and misses the cache every time. A burst takes each
//! recipient's lock once, and their sockets all read from the same bytes.

use std::sync::Arc;

use crate::base::{Budget, Charge, Timestamp};
use crate::mqtt::codec::{DecodeError, Flow, Frame, Framer, Packet, Publish, PublishHeader, Version};
use crate::mqtt::{DeliveryOptions, MessageRef, QoS};

/// It does not outlast the turn in which its messages were received.
pub struct Burst {
    /// The publisher's version of MQTT.
    pub version: Version,
    now: Timestamp,
    count: usize,
    /// What to allocate at the first message.
    initial_capacity: usize,
    /// In the publisher's version, and in the other if a recipient needs that.
    own: Encoding,
    other: Encoding,
}

/// Whole PUBLISH packets, one behind the other.
#[derive(Default)]
pub(super) struct Encoding {
    /// Empty once the packets are shared.
    bytes: Vec<u8>,
    shared: Option<Arc<Packets>>,
    pub largest: usize,
}

#[derive(Debug)]
pub struct Packets {
    pub bytes: Vec<u8>,
    _charge: Charge,
}

impl Burst {
    /// For the messages in `input` bytes from a publisher.
    pub fn new(version: Version, now: Timestamp, input: usize) -> Self {
        let initial_capacity = input.min(MAX_BURST + 2 * MAX_MESSAGE);
        Self { version, now, count: 0, initial_capacity, own: Encoding::default(), other: Encoding::default() }
    }

    /// A large message gains nothing here, since its payload is shared anyway.
    #[inline]
    pub fn suits(message: &MessageRef<'_>) -> bool {
        message.qos == QoS::AtMostOnce && !message.retain && message.size() < MAX_MESSAGE
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn len(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.own.bytes.len() >= MAX_BURST
    }

    #[inline]
    pub fn push(&mut self, message: &MessageRef<'_>) {
        if self.is_empty() {
            self.own.bytes.reserve(self.initial_capacity);
        }
        self.count += 1;
        self.own.push(message, self.version, self.now);
    }

    pub fn clear(&mut self) {
        self.count = 0;
        [&mut self.own, &mut self.other].into_iter().for_each(Encoding::clear);
    }

    pub fn for_each(&self, mut take: impl FnMut(MessageRef<'_>)) {
        let decode = |frame: Frame<'_>| {
            if let Packet::Publish(Publish { topic: Some(topic), qos, retain, expiry, forwarded, payload, .. }) =
                Packet::decode(frame, self.version)?
            {
                let (topic, properties) = (topic.as_bytes(), &*forwarded);
                take(MessageRef { qos, retain, received: self.now, expiry, topic, properties, payload });
            }
            Ok::<_, DecodeError>(Flow::Next)
        };
        Framer::default().feed(self.own.bytes(), u32::MAX, decode).expect("what was decoded and encoded decodes again");
    }

    /// The messages for a client that has no Subscription Identifier for them and is sent no Topic Aliases.
    pub(super) fn encoding(&mut self, version: Version) -> &mut Encoding {
        if version.is_v5() == self.version.is_v5() {
            return &mut self.own;
        } else if self.other.bytes().is_empty() {
            let mut other = std::mem::take(&mut self.other);
            other.bytes.reserve(self.own.bytes().len() + self.count);
            self.for_each(|message| other.push(&message, version, self.now));
            self.other = other;
        }
        &mut self.other
    }
}

impl Encoding {
    pub fn bytes(&self) -> &[u8] {
        self.shared.as_ref().map_or(&self.bytes, |packets| &packets.bytes)
    }

    pub fn share(&mut self, budget: &Budget) -> Arc<Packets> {
        let share = || {
            let mut bytes = std::mem::take(&mut self.bytes);
            bytes.shrink_to(2 * bytes.len());
            Arc::new(Packets { _charge: budget.charge(bytes.capacity()), bytes })
        };
        self.shared.get_or_insert_with(share).clone()
    }

    #[inline]
    fn push(&mut self, message: &MessageRef<'_>, version: Version, now: Timestamp) {
        let start = self.bytes.len();
        PublishHeader::of(message, &DeliveryOptions::default(), version, now).encode(&mut self.bytes);
        self.bytes.extend_from_slice(message.payload);
        self.largest = self.largest.max(self.bytes.len() - start);
    }

    fn clear(&mut self) {
        self.bytes.clear();
        (self.shared, self.largest) = (None, 0);
    }
}

const MAX_MESSAGE: usize = 2048;

/// The encoded size at which a burst is sent on.
const MAX_BURST: usize = 64 * 1024;

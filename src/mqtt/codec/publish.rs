//! PUBLISH (section 3.3).

use std::borrow::Cow;

use bytes::BufMut;

use super::wire::{FieldReader, put_varint, varint_width};
use super::{DecodeError, Frame, PacketType, Properties, Property, Value, Version};
use crate::base::Timestamp;
use crate::mqtt::message::{DeliveryOptions, MessageRef, PacketId, QoS};
use crate::mqtt::topic::{TopicError, TopicName};

/// A PUBLISH from a client.
///
/// In the compiler's own order of fields, one load spans `id` and two bytes that were stored apart, which stalls the processor.
#[derive(Debug, PartialEq)]
#[repr(C)]
pub struct Publish<'a> {
    pub qos: QoS,
    pub retain: bool,
    /// Present unless the QoS is 0.
    pub id: Option<PacketId>,
    /// Absent only if there is an alias.
    pub topic: Option<TopicName<'a>>,
    pub alias: Option<u16>,
    pub expiry: Option<u32>,
    /// The encoded properties that subscribers get unaltered.
    pub forwarded: Cow<'a, [u8]>,
    pub payload: &'a [u8],
}

impl<'a> Publish<'a> {
    /// `frame` must be a PUBLISH.
    #[inline(always)]
    pub fn decode(frame: Frame<'a>, version: Version) -> Result<Self, DecodeError> {
        frame.check(version)?;
        let (first, mut body) = (frame.first, FieldReader::new(frame.body));
        let qos = QoS::from_bits(first >> 1 & 3).ok_or(DecodeError::QoS)?; // [MQTT-3.3.1-4]
        if first & DUP != 0 && qos == QoS::AtMostOnce && version != Version::V31 {
            return Err(DecodeError::DupAtQoS0); // [MQTT-3.3.1-2]
        }
        let topic = body.binary()?;
        let topic = if topic.is_empty() { None } else { Some(TopicName::new(topic)?) };
        let id = if qos == QoS::AtMostOnce { None } else { Some(body.packet_id()?) };
        let properties = Properties::decode(&mut body, version, &PUBLISH_PROPERTIES)?;
        let (forwarded, alias, expiry) = match properties.as_bytes() {
            [] => (Cow::Borrowed(&[][..]), None, None),
            _ => split_properties(properties)?,
        };
        if topic.is_none() && alias.is_none() {
            return Err(TopicError::Empty.into());
        }
        Ok(Self { qos, retain: first & RETAIN != 0, id, topic, alias, expiry, forwarded, payload: body.rest() })
    }
}

/// The forwarded properties, the Topic Alias and the Message Expiry Interval.
type SplitProperties<'a> = (Cow<'a, [u8]>, Option<u16>, Option<u32>);

fn split_properties(properties: Properties<'_>) -> Result<SplitProperties<'_>, DecodeError> {
    let (mut alias, mut expiry, mut has_subscription_id) = (None, None, false);
    let forwarded = forwarded(properties, |property, value| match (property, value) {
        (Property::TopicAlias, Value::Number(number)) => alias = Some(number as u16),
        (Property::MessageExpiryInterval, Value::Number(seconds)) => expiry = Some(seconds),
        _ => has_subscription_id = true,
    });
    if has_subscription_id { Err(DecodeError::SubscriptionIdInPublish) } else { Ok((forwarded, alias, expiry)) } // [MQTT-3.3.4-6]
}

/// The forwarded properties and the Subscription Identifier in a list that another broker has stored, if there is one.
pub fn stored_properties(mut list: FieldReader<'_>) -> Result<(Cow<'_, [u8]>, Option<u32>), DecodeError> {
    let properties = if list.is_empty() {
        Properties::default()
    } else {
        Properties::decode(&mut list, Version::V5, &PUBLISH_PROPERTIES)?
    };
    list.finish().map(|()| (forwarded(properties, |_, _| {}), properties.number(Property::SubscriptionIdentifier)))
}

/// The properties that belong to the Application Message, in their order. Those of this hop alone go to `own`.
/// Copies only if they are interleaved.
pub(super) fn forwarded<'a>(properties: Properties<'a>, mut own: impl FnMut(Property, Value<'a>)) -> Cow<'a, [u8]> {
    use Property::{MessageExpiryInterval, SubscriptionIdentifier, TopicAlias, WillDelayInterval};
    let all = properties.as_bytes();
    let (mut kept, mut start, mut offset) = (Cow::Borrowed(&all[..0]), 0, 0);
    for (property, value, encoded) in properties.iter() {
        let end = offset + encoded.len();
        if matches!(property, MessageExpiryInterval | SubscriptionIdentifier | TopicAlias | WillDelayInterval) {
            own(property, value);
        } else if kept.is_empty() {
            (kept, start) = (Cow::Borrowed(encoded), offset);
        } else if start + kept.len() == offset {
            kept = Cow::Borrowed(&all[start..end]);
        } else {
            kept.to_mut().extend_from_slice(encoded);
        }
        offset = end;
    }
    kept
}

/// Everything in an outgoing PUBLISH that comes before the payload.
pub struct PublishHeader<'a> {
    pub version: Version,
    pub dup: bool,
    pub qos: QoS,
    pub retain: bool,
    pub id: Option<PacketId>,
    /// Empty if the alias stands for it.
    pub topic: &'a [u8],
    pub alias: Option<u16>,
    pub expiry: Option<u32>,
    pub subscription_ids: &'a [u32],
    pub forwarded: &'a [u8],
    pub payload_length: usize,
}

impl<'a> PublishHeader<'a> {
    /// The header for a message, as yet with no Packet Identifier and no Topic Alias.
    #[inline]
    pub fn of(message: &MessageRef<'a>, options: &'a DeliveryOptions, version: Version, now: Timestamp) -> Self {
        Self {
            version,
            dup: false,
            qos: options.qos,
            retain: options.retain,
            id: None,
            topic: message.topic,
            alias: None,
            expiry: message.remaining_expiry(now),
            subscription_ids: &options.subscription_ids,
            forwarded: message.properties,
            payload_length: message.payload.len(),
        }
    }

    /// The size of the whole packet.
    #[inline]
    pub fn packet_size(&self) -> usize {
        let length = self.remaining_length();
        1 + varint_width(length) + length
    }

    #[inline(always)]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let flags = if self.dup { DUP } else { 0 } | (self.qos as u8) << 1 | u8::from(self.retain);
        let (first, length) = (PacketType::Publish.first_byte() | flags, self.remaining_length());
        let [high, low] = (self.topic.len() as u16).to_be_bytes();
        // Most lengths take one byte or two, and one write of a fixed size is quicker than several.
        match length {
            ..0x80 => out.extend_from_slice(&[first, length as u8, high, low]),
            0x80..0x4000 => out.extend_from_slice(&[first, length as u8 | 0x80, (length >> 7) as u8, high, low]),
            _ => {
                out.push(first);
                put_varint(out, length);
                out.extend_from_slice(&[high, low]);
            }
        }
        out.extend_from_slice(self.topic);
        if let Some(id) = self.id {
            out.extend_from_slice(&id.get().to_be_bytes());
        }
        if self.version.is_v5() {
            let length = self.properties_length();
            put_varint(out, length);
            if length > 0 {
                self.encode_properties(out);
            }
        }
    }

    fn encode_properties(&self, out: &mut Vec<u8>) {
        if let Some(seconds) = self.expiry {
            out.push(Property::MessageExpiryInterval as u8);
            out.put_u32(seconds);
        }
        if let Some(alias) = self.alias {
            out.push(Property::TopicAlias as u8);
            out.put_u16(alias);
        }
        for &id in self.subscription_ids {
            out.push(Property::SubscriptionIdentifier as u8);
            put_varint(out, id as usize);
        }
        out.extend_from_slice(self.forwarded);
    }

    #[inline]
    fn remaining_length(&self) -> usize {
        let mut length = 2 + self.topic.len() + self.id.map_or(0, |_| 2) + self.payload_length;
        if self.version.is_v5() {
            let properties = self.properties_length();
            length += varint_width(properties) + properties;
        }
        length
    }

    #[inline]
    fn properties_length(&self) -> usize {
        let ids: usize = self.subscription_ids.iter().map(|&id| 1 + varint_width(id as usize)).sum();
        self.expiry.map_or(0, |_| 5) + self.alias.map_or(0, |_| 3) + ids + self.forwarded.len()
    }
}

const DUP: u8 = 0x08;
const RETAIN: u8 = 0x01;

const PUBLISH_PROPERTIES: [Property; 7] = [
    Property::PayloadFormatIndicator,
    Property::MessageExpiryInterval,
    Property::ContentType,
    Property::ResponseTopic,
    Property::CorrelationData,
    Property::SubscriptionIdentifier,
    Property::TopicAlias,
];

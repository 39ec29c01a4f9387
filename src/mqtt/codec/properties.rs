//! MQTT 5.0 properties (section 2.2.2): checked once, then kept as the bytes that they came in.

use bytes::BufMut;

use super::wire::{FieldReader, put_binary, put_varint};
use super::{DecodeError, Version};
use crate::mqtt::topic::TopicName;

/// A checked list of properties, without its length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Properties<'a>(&'a [u8]);

impl<'a> Properties<'a> {
    /// Reads a list that may hold the properties in `allowed` and User Properties. Before 5.0 there is none.
    #[inline(always)]
    pub(super) fn decode(
        body: &mut FieldReader<'a>,
        version: Version,
        allowed: &[Property],
    ) -> Result<Self, DecodeError> {
        let properties = Self::unchecked(body, version)?;
        if !properties.0.is_empty() {
            properties.check(allowed)?;
        }
        Ok(properties)
    }

    /// Iterating stops at the first property that cannot be read.
    #[inline]
    pub(super) fn unchecked(body: &mut FieldReader<'a>, version: Version) -> Result<Self, DecodeError> {
        let length = if version.is_v5() { body.varint()? } else { 0 };
        body.take(length as usize).map(Self)
    }

    fn check(self, allowed: &[Property]) -> Result<(), DecodeError> {
        let (mut rest, mut seen) = (FieldReader::new(self.0), 0_u64);
        while !rest.is_empty() {
            let (property, value) = read(&mut rest)?;
            if property == Property::UserProperty {
                continue;
            }
            if !allowed.contains(&property) {
                return Err(DecodeError::MisplacedProperty(property));
            }
            if seen & 1 << property as u8 != 0 {
                return Err(DecodeError::RepeatedProperty(property));
            }
            seen |= 1 << property as u8;
            if !property.allows(value) {
                return Err(DecodeError::PropertyValue(property));
            }
        }
        Ok(())
    }

    /// For bytes that came from [`Self::as_bytes`].
    pub fn from_validated(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// Each property, with its value and its encoding.
    pub fn iter(self) -> impl Iterator<Item = (Property, Value<'a>, &'a [u8])> {
        let mut rest = FieldReader::new(self.0);
        std::iter::from_fn(move || {
            let before = rest.rest();
            let (property, value) = read(&mut rest).ok()?;
            Some((property, value, &before[..before.len() - rest.rest().len()]))
        })
    }

    pub fn get(self, wanted: Property) -> Option<Value<'a>> {
        self.iter().find_map(|(property, value, _)| (property == wanted).then_some(value))
    }

    pub fn number(self, wanted: Property) -> Option<u32> {
        if let Value::Number(number) = self.get(wanted)? { Some(number) } else { None }
    }

    /// Empty if the property is absent.
    pub fn binary(self, wanted: Property) -> &'a [u8] {
        if let Some(Value::Binary(bytes)) = self.get(wanted) { bytes } else { &[] }
    }

    pub fn text(self, wanted: Property) -> Option<&'a str> {
        if let Value::Text(text) = self.get(wanted)? { Some(text) } else { None }
    }

    /// Appends the list behind its length. Before 5.0 there is none.
    pub(super) fn encode(self, out: &mut Vec<u8>, version: Version) {
        if version.is_v5() {
            put_varint(out, self.0.len());
            out.extend_from_slice(self.0);
        }
    }
}

/// Builds [`Properties`].
#[derive(Clone, Debug, Default)]
pub struct PropertyList(Vec<u8>);

impl PropertyList {
    /// `value` must be of the property's data type and fit its field.
    pub fn push(&mut self, property: Property, value: Value<'_>) {
        let out = &mut self.0;
        out.push(property as u8);
        match (property.data_type(), value) {
            (DataType::Byte, Value::Number(number)) => out.put_u8(number as u8),
            (DataType::TwoBytes, Value::Number(number)) => out.put_u16(number as u16),
            (DataType::Varint, Value::Number(number)) => put_varint(out, number as usize),
            (_, Value::Number(number)) => out.put_u32(number),
            (_, Value::Text(text)) => put_binary(out, text.as_bytes()),
            (_, Value::Binary(bytes)) => put_binary(out, bytes),
            (_, Value::Pair(name, text)) => [name, text].iter().for_each(|text| put_binary(out, text.as_bytes())),
        }
    }

    pub fn reset_to(&mut self, properties: Properties<'_>) {
        properties.0.clone_into(&mut self.0);
    }

    pub fn properties(&self) -> Properties<'_> {
        Properties(&self.0)
    }
}

impl From<Properties<'_>> for PropertyList {
    fn from(properties: Properties<'_>) -> Self {
        Self(properties.0.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Number(u32),
    Text(&'a str),
    Binary(&'a [u8]),
    Pair(&'a str, &'a str),
}

fn read<'a>(list: &mut FieldReader<'a>) -> Result<(Property, Value<'a>), DecodeError> {
    let id = list.u8()?;
    let property = Property::from_id(id).ok_or(DecodeError::UnknownProperty(id))?;
    let value = match property.data_type() {
        DataType::Byte => Value::Number(list.u8()?.into()),
        DataType::TwoBytes => Value::Number(list.u16()?.into()),
        DataType::FourBytes => Value::Number(list.u32()?),
        DataType::Varint => Value::Number(list.varint()?),
        DataType::Text => Value::Text(list.text()?),
        DataType::Binary => Value::Binary(list.binary()?),
        DataType::Pair => Value::Pair(list.text()?, list.text()?),
    };
    Ok((property, value))
}

#[derive(Clone, Copy, PartialEq)]
enum DataType {
    Byte,
    TwoBytes,
    FourBytes,
    Varint,
    Text,
    Binary,
    Pair,
}

macro_rules! properties {
    ($($id:literal $name:ident: $data_type:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(clippy::enum_variant_names, reason = "User Property is the specification's name")]
        pub enum Property {
            $($name = $id,)*
        }

        impl Property {
            fn from_id(id: u8) -> Option<Self> {
                match id {
                    $($id => Some(Self::$name),)*
                    _ => None,
                }
            }

            fn data_type(self) -> DataType {
                match self {
                    $(Self::$name => DataType::$data_type,)*
                }
            }
        }
    };
}

properties! {
    0x01 PayloadFormatIndicator: Byte,
    0x02 MessageExpiryInterval: FourBytes,
    0x03 ContentType: Text,
    0x08 ResponseTopic: Text,
    0x09 CorrelationData: Binary,
    0x0B SubscriptionIdentifier: Varint,
    0x11 SessionExpiryInterval: FourBytes,
    0x12 AssignedClientIdentifier: Text,
    0x13 ServerKeepAlive: TwoBytes,
    0x15 AuthenticationMethod: Text,
    0x16 AuthenticationData: Binary,
    0x17 RequestProblemInformation: Byte,
    0x18 WillDelayInterval: FourBytes,
    0x19 RequestResponseInformation: Byte,
    0x1A ResponseInformation: Text,
    0x1C ServerReference: Text,
    0x1F ReasonString: Text,
    0x21 ReceiveMaximum: TwoBytes,
    0x22 TopicAliasMaximum: TwoBytes,
    0x23 TopicAlias: TwoBytes,
    0x24 MaximumQoS: Byte,
    0x25 RetainAvailable: Byte,
    0x26 UserProperty: Pair,
    0x27 MaximumPacketSize: FourBytes,
    0x28 WildcardSubscriptionAvailable: Byte,
    0x29 SubscriptionIdentifierAvailable: Byte,
    0x2A SharedSubscriptionAvailable: Byte,
}

impl Property {
    fn allows(self, value: Value<'_>) -> bool {
        match (self, value) {
            (Self::ReceiveMaximum | Self::MaximumPacketSize | Self::SubscriptionIdentifier, Value::Number(0)) => false,
            (Self::ResponseTopic, Value::Text(topic)) => TopicName::new(topic.as_bytes()).is_ok(), // [MQTT-3.3.2-14]
            (_, Value::Number(2..)) => self.data_type() != DataType::Byte,
            _ => true,
        }
    }
}

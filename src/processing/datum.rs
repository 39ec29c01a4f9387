//! The result of an expression, and its forms as JSON and as text.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use cel::common::types::{CelBool, CelBytes, CelDouble, CelDuration, CelInt, CelList, CelMap, CelOptional, CelString};
use cel::common::types::{CelTimestamp, CelUInt};
use cel::common::value::Val;
use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::base::Timestamp;

#[derive(Clone, Copy, Debug)]
pub enum Datum<'a> {
    Null,
    Bool(bool),
    /// Also for a double that is whole, so that `12.0` is written as `12`.
    Integer(i128),
    Float(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    Time(DateTime<Utc>),
    Duration(TimeDelta),
    List(&'a CelList<'a>),
    Map(&'a CelMap<'a>),
}

impl<'a> Datum<'a> {
    pub(super) fn of(value: &'a (dyn Val + 'a)) -> Self {
        if let Some(text) = value.downcast_ref::<CelString>() {
            Self::Text(text.inner())
        } else if let Some(number) = value.downcast_ref::<CelInt>() {
            Self::Integer((*number.inner()).into())
        } else if let Some(&number) = value.downcast_ref::<CelDouble>().map(CelDouble::inner) {
            Self::of_double(number)
        } else if let Some(value) = value.downcast_ref::<CelBool>() {
            Self::Bool(*value.inner())
        } else if let Some(time) = value.downcast_ref::<CelTimestamp>() {
            Self::Time(time.inner().to_utc())
        } else if let Some(map) = value.downcast_ref::<CelMap>() {
            Self::Map(map)
        } else if let Some(list) = value.downcast_ref::<CelList>() {
            Self::List(list)
        } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
            Self::Bytes(bytes.inner())
        } else if let Some(number) = value.downcast_ref::<CelUInt>() {
            Self::Integer((*number.inner()).into())
        } else if let Some(duration) = value.downcast_ref::<CelDuration>() {
            Self::Duration(*duration.inner())
        } else {
            value.downcast_ref::<CelOptional>().and_then(CelOptional::inner).map_or(Self::Null, Self::of)
        }
    }

    /// `None` for an array or an object.
    pub(super) fn of_json(value: &'a Value) -> Option<Self> {
        match value {
            Value::Null => Some(Self::Null),
            Value::Bool(value) => Some(Self::Bool(*value)),
            Value::Number(number) => {
                number.as_i128().map(Self::Integer).or_else(|| number.as_f64().map(Self::of_double))
            }
            Value::String(text) => Some(Self::Text(text)),
            Value::Array(_) | Value::Object(_) => None,
        }
    }

    fn of_double(number: f64) -> Self {
        let whole = number as i64;
        if whole as f64 == number && number.abs() < MAX_EXACT {
            Self::Integer(whole.into())
        } else {
            Self::Float(number)
        }
    }

    /// For a time on the wall clock.
    pub fn time(time: Timestamp) -> Self {
        DateTime::from_timestamp_millis(time.0 as i64).map_or(Self::Null, Self::Time)
    }

    /// Those of a list.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let items = if let Self::List(list) = self { list.inner() } else { &[] };
        items.iter().map(|item| Self::of(&**item))
    }

    /// Appends it as JSON.
    pub fn write_json(self, out: &mut Vec<u8>) {
        serde_json::to_writer(out, &self).expect("a Vec takes anything, and all keys are text");
    }

    /// Appends it as a payload: text and bytes as they are, and all else as JSON.
    pub fn write_payload(self, out: &mut Vec<u8>) {
        match self {
            Self::Text(text) => out.extend_from_slice(text.as_bytes()),
            Self::Bytes(bytes) => out.extend_from_slice(bytes),
            _ => self.write_json(out),
        }
    }
}

/// A map's keys are in order. A number that JSON lacks, such as infinity, is null.
impl Serialize for Datum<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(value) => serializer.serialize_bool(value),
            Self::Integer(number) => match number.try_into() {
                Ok(number) => serializer.serialize_i64(number),
                Err(_) => serializer.serialize_i128(number),
            },
            Self::Float(number) => serializer.serialize_f64(number),
            Self::Text(text) => serializer.serialize_str(text),
            Self::Bytes(_) | Self::Time(_) => serializer.collect_str(self),
            Self::Duration(duration) => serializer.serialize_f64(duration.as_seconds_f64()),
            Self::List(_) => serializer.collect_seq(self.items()),
            Self::Map(map) => {
                let mut entries = Vec::from_iter(map.inner());
                entries.sort_unstable_by_key(|(key, _)| *key);
                serializer
                    .collect_map(entries.iter().map(|(key, value)| (Datum::of(key.inner()), Datum::of(&***value))))
            }
        }
    }
}

/// Like JSON, without the quotes around what is text there.
impl fmt::Display for Datum<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Integer(number) => number.fmt(f),
            Self::Bytes(bytes) => f.write_str(&BASE64_STANDARD.encode(bytes)),
            Self::Time(time) => f.write_str(&time.to_rfc3339_opts(SecondsFormat::AutoSi, true)),
            _ => f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?),
        }
    }
}

/// Up to this, a double has every whole number.
const MAX_EXACT: f64 = (1_u64 << 53) as f64;

//! Each message in NATS is a version byte and then postcard.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::error::{ClusterError, Result};
use crate::broker::journal::record;

pub fn begin() -> Vec<u8> {
    vec![VERSION]
}

pub fn encode(value: &impl Serialize) -> Bytes {
    let mut bytes = begin();
    record::encode(value, &mut bytes);
    bytes.into()
}

/// What follows the version.
pub fn contents(message: &[u8]) -> Result<&[u8]> {
    match message.split_first() {
        Some((&VERSION, rest)) => Ok(rest),
        Some((&version, _)) if version > VERSION => Err(ClusterError::Format(version)),
        _ => Err(ClusterError::Damaged),
    }
}

/// Whether the first release has written it. Only its import reads those.
pub fn is_format_1(message: &[u8]) -> bool {
    message.first() == Some(&1)
}

pub fn decode<'a, T: Deserialize<'a>>(message: &'a [u8]) -> Result<T> {
    take(&mut contents(message)?)
}

/// Decodes the next value, and moves `bytes` past it.
pub fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(|_| ClusterError::Damaged)?;
    *bytes = rest;
    Ok(value)
}

pub const VERSION: u8 = 2;

//! One retained message.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::MessageProperties;
use crate::admin::state::WallClock;
use crate::broker::retained::RetainedEntry;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RetainedMessage {
    pub topic: String,
    pub qos: u8,
    pub publisher: String,
    pub published: String,
    pub age_seconds: u64,
    pub expires_in_seconds: Option<u32>,
    #[serde(flatten)]
    pub payload: Payload,
    /// Only beside the whole payload of one topic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub properties: Option<MessageProperties>,
}

/// A payload, cut off if it is long.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Payload {
    /// The length of the whole.
    pub payload_bytes: usize,
    /// Null unless it is UTF-8.
    pub payload: Option<String>,
    /// Null if it is UTF-8.
    pub payload_base64: Option<String>,
    pub truncated: bool,
}

impl RetainedMessage {
    pub fn of(entry: &RetainedEntry, clock: WallClock) -> Self {
        Self::cut_at(MAX_PAYLOAD, entry, clock)
    }

    /// With at most so many `bytes` of its payload.
    pub fn cut_at(bytes: usize, entry: &RetainedEntry, clock: WallClock) -> Self {
        let message = entry.message.view();
        Self {
            topic: message.topic().text().into(),
            qos: message.qos as u8,
            publisher: entry.publisher.to_string(),
            published: clock.time(message.received),
            age_seconds: clock.age(message.received),
            expires_in_seconds: message.remaining_expiry(clock.now),
            payload: Payload::of(&message.payload[..message.payload.len().min(bytes)], message.payload.len()),
            properties: None,
        }
    }
}

impl Payload {
    /// Leaves only its length.
    pub fn hide(&mut self) {
        (self.payload, self.payload_base64, self.truncated) = (None, None, true);
    }

    pub fn start_of(whole: &[u8]) -> Self {
        Self::of(&whole[..whole.len().min(MAX_PAYLOAD)], whole.len())
    }

    pub fn of(start: &[u8], length: usize) -> Self {
        let truncated = start.len() < length;
        let text = match str::from_utf8(start) {
            // The cut has split a character.
            Err(error) if truncated && error.error_len().is_none() => str::from_utf8(&start[..error.valid_up_to()]),
            text => text,
        };
        let payload_base64 = text.is_err().then(|| BASE64_STANDARD.encode(start));
        Self { payload_bytes: length, payload: text.ok().map(Into::into), payload_base64, truncated }
    }
}

const MAX_PAYLOAD: usize = 4096;

//! One message as schemas and expressions see it.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytesize::ByteSize;
use serde_json::Value;

use super::document::Document;
use crate::base::Timestamp;
use crate::mqtt::MessageRef;

/// Its payload is parsed when that is first needed, and only once.
pub struct Input<'a> {
    pub message: MessageRef<'a>,
    pub topic: &'a str,
    pub client: &'a str,
    pub user: Option<&'a str>,
    /// On the wall clock.
    pub received: Timestamp,
    /// Its place in its stream, for a sink.
    pub offset: u64,
    json: OnceLock<Result<Document, NotJson>>,
    steps: AtomicUsize,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum NotJson {
    #[error("the payload is not JSON: {0}")]
    Syntax(String),
    #[error("the payload is larger than the {} that are read as JSON", ByteSize(MAX_JSON as u64))]
    TooLarge,
}

impl<'a> Input<'a> {
    pub fn new(message: MessageRef<'a>, client: &'a str, user: Option<&'a str>, received: Timestamp) -> Self {
        let topic = str::from_utf8(message.topic).unwrap_or_default();
        Self { message, topic, client, user, received, offset: 0, json: OnceLock::new(), steps: AtomicUsize::new(0) }
    }

    /// The client id and the user name that an event under `$SYS` is about. They take the place of its publisher's.
    pub fn subject_of_event(payload: &[u8]) -> Option<(String, Option<String>)> {
        let event: Value = serde_json::from_slice(payload).ok()?;
        Some((event["client"].as_str()?.into(), event["user"].as_str().map(Into::into)))
    }

    pub fn text(&self) -> Option<&'a str> {
        str::from_utf8(self.message.payload).ok()
    }

    pub fn json(&self) -> Result<&Value, &NotJson> {
        let parse = || match self.message.payload {
            payload if payload.len() > MAX_JSON => Err(NotJson::TooLarge),
            payload => {
                self.add_steps(payload.len() / 8);
                // Checking all of the text at once is quicker than checking each string in it.
                let text = self.text().ok_or_else(|| NotJson::Syntax("it is not UTF-8".into()))?;
                Document::parse(text).map_err(|cause| NotJson::Syntax(cause.to_string()))
            }
        };
        self.json.get_or_init(parse).as_ref().map(|document| &document.value)
    }

    /// The work that has been done on it, in steps that cost about as much as a delivery.
    pub fn steps(&self) -> usize {
        self.steps.load(Relaxed)
    }

    pub(super) fn add_steps(&self, steps: usize) {
        self.steps.store(self.steps() + steps, Relaxed);
    }
}

/// Parsed JSON can take 16 times the memory of its text.
const MAX_JSON: usize = 4 << 20;

//! One message of a stream or a queue, as a line of JSON or CSV.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::admin::lines::{Format, add_json};
use crate::base::spreadsheet;
use crate::broker::journal::StreamEntry;
use crate::mqtt::MessageRef;
use crate::mqtt::codec::{Properties, Property, Value};

/// Fields that a message lacks are left out, apart from `client`.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct MessageLine {
    /// In a queue it is the message's place, from 1.
    pub offset: u64,
    pub received: String,
    pub topic: String,
    pub qos: u8,
    pub retain: bool,
    /// The client id of its publisher. Null in a queue, and for a dead letter that has come from one.
    pub client: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Present if it is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub properties: Option<MessageProperties>,
    /// In a queue, whether it has been sent and not acknowledged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_flight: Option<bool>,
    /// Why a dead letter was discarded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What more is known of that, such as the words of a schema or a database.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// Who was to get a dead letter: a client id, the filter of a Shared Subscription, or `$sink/NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recipient: Option<String>,
    /// When a dead letter was discarded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub discarded: Option<String>,
    /// How many messages before this one have left the stream, or cannot be read. If no message follows such a gap, there is
    /// a line with only this and `offset`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missed: Option<u64>,
}

/// In place of a [`MessageLine`], for messages that were missed if none follows them.
#[derive(Serialize, Deserialize)]
pub struct MissedLine {
    /// They are before this offset.
    pub offset: u64,
    pub missed: u64,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct MessageProperties {
    /// The Message Expiry Interval as it was published.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expiry_seconds: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_format: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_topic: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation_data_base64: Option<String>,
    /// Pairs of a name and a value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub user_properties: Vec<[String; 2]>,
}

impl MessageLine {
    pub fn of(offset: u64, received: String, message: &MessageRef<'_>) -> Self {
        let text = str::from_utf8(message.payload).ok();
        Self {
            offset,
            received,
            topic: message.topic().text().into(),
            qos: message.qos as u8,
            retain: message.retain,
            payload: text.map(Into::into),
            payload_base64: text.is_none().then(|| BASE64_STANDARD.encode(message.payload)),
            properties: MessageProperties::of(message.expiry, message.properties),
            ..Self::default()
        }
    }

    pub fn of_entry(offset: u64, entry: &StreamEntry<'_>) -> Self {
        let letter = entry.dead_letter.as_deref();
        let received = letter.map_or(entry.wall_time(), |letter| letter.received.shifted(entry.wall_offset));
        Self {
            client: Some(entry.publisher).filter(|client| !client.is_empty()).map(Into::into),
            user: entry.user.map(Into::into),
            reason: letter.map(|letter| letter.reason.into()),
            detail: letter.map(|letter| letter.detail).filter(|detail| !detail.is_empty()).map(Into::into),
            recipient: letter.and_then(|letter| letter.recipient).map(Into::into),
            discarded: letter.map(|_| entry.wall_time().text().to_string()),
            ..Self::of(offset, received.text().to_string(), &entry.message)
        }
    }

    /// What an answer starts with.
    pub fn heading(format: Format, has_dead_letters: bool) -> Vec<u8> {
        let mut out = Vec::new();
        if format == Format::Csv {
            spreadsheet::add_row(columns(has_dead_letters), &mut out);
        }
        out
    }

    pub fn add_to(mut self, format: Format, out: &mut Vec<u8>) {
        if format == Format::Json {
            return add_json(&self, out);
        } else if let Some(binary) = self.payload.take_if(|text| !spreadsheet::is_printable(text)) {
            self.payload_base64 = Some(BASE64_STANDARD.encode(binary));
        }
        let properties = self.properties.map(|properties| serde_json::json!(properties).to_string());
        let cells = [Some(self.offset.to_string()), Some(self.received), Some(self.topic), Some(self.qos.to_string())];
        let of_letter =
            self.reason.map(|reason| [Some(reason), self.detail, self.recipient, self.discarded]).into_iter().flatten();
        let cells = cells
            .into_iter()
            .chain([self.client, self.payload, self.payload_base64, properties])
            .chain(of_letter)
            .chain([self.missed.map(|count| count.to_string())]);
        spreadsheet::add_row(Vec::from_iter(cells).iter().map(|cell| cell.as_deref().unwrap_or_default()), out);
    }
}

impl MissedLine {
    pub fn add_to(&self, format: Format, has_dead_letters: bool, out: &mut Vec<u8>) {
        if format == Format::Json {
            return add_json(self, out);
        }
        let (offset, missed) = (self.offset.to_string(), self.missed.to_string());
        let cell = |column| match column {
            "offset" => offset.as_str(),
            "missed" => &missed,
            _ => "",
        };
        spreadsheet::add_row(columns(has_dead_letters).map(cell), out);
    }
}

fn columns(has_dead_letters: bool) -> impl Iterator<Item = &'static str> {
    let of_letters = ["reason", "detail", "recipient", "discarded"].into_iter().filter(move |_| has_dead_letters);
    let names = ["offset", "received", "topic", "qos", "client", "payload", "payload_base64", "properties"];
    names.into_iter().chain(of_letters).chain(["missed"])
}

impl MessageProperties {
    pub fn of(expiry: Option<u32>, encoded: &[u8]) -> Option<Self> {
        let mut all = Self { expiry_seconds: expiry, ..Self::default() };
        for (property, value, _) in Properties::from_validated(encoded).iter() {
            match (property, value) {
                (Property::PayloadFormatIndicator, Value::Number(format)) => all.payload_format = Some(format),
                (Property::ContentType, Value::Text(text)) => all.content_type = Some(text.into()),
                (Property::ResponseTopic, Value::Text(text)) => all.response_topic = Some(text.into()),
                (_, Value::Binary(bytes)) => all.correlation_data_base64 = Some(BASE64_STANDARD.encode(bytes)),
                (_, Value::Pair(name, text)) => all.user_properties.push([name.into(), text.into()]),
                _ => {}
            }
        }
        (expiry.is_some() || !encoded.is_empty()).then_some(all)
    }
}

//! The `[limits]` table.

use std::time::Duration;

use bytesize::{GIB, KIB, MIB};
use toml::de::DeValue;

use super::problem::BadValue;
use super::table::{Table, defaults};
use super::value::{MAX_COUNT, MAX_SIZE, TIMEOUTS, count, duration, size};
use crate::mqtt::MessageRef;
use crate::mqtt::codec::MAX_PACKET_SIZE;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    /// The largest packet accepted, with its fixed header.
    pub max_packet_size: u32,
    /// QoS 1 and 2 messages in flight from one client. Never 0.
    pub receive_maximum: u16,
    /// QoS 1 and 2 messages in flight towards one client, lowered by its Receive Maximum. Never 0.
    pub send_maximum: u16,
    /// Topic Aliases that a client may use.
    pub topic_alias_maximum: u16,
    /// Topic Aliases that the broker may use towards a client.
    pub outbound_topic_aliases: u16,
    /// The Server Keep Alive in seconds. Never 0.
    pub max_keep_alive: Option<u16>,
    /// All queued and buffered message bytes together.
    pub memory: u64,
    pub max_connections: usize,
    pub max_connections_per_address: usize,
    /// Connections that are accepted and have not yet had their CONNACK.
    pub max_handshakes: usize,
    pub connect_timeout: Duration,
    /// How long a connection with bytes to send may make no progress.
    pub write_timeout: Duration,
    pub max_topic_levels: usize,
    /// The most subscriptions of one session.
    pub max_subscriptions: usize,
    /// The memory that the subscriptions of all sessions are reckoned to take.
    pub max_subscriptions_size: u64,
    /// The memory that the sessions which outlast their connections are reckoned to take.
    pub max_sessions_size: u64,
    pub max_retained: usize,
    pub max_retained_size: u64,
    /// The most request ids that deduplication remembers.
    pub max_request_ids: usize,
    /// Publishes a second from one client, beyond which it is slowed. Never 0.
    pub publish_rate: Option<u32>,
}

impl Limits {
    /// The key of a limit that a message from within the broker is over.
    pub fn exceeded_by(&self, message: &MessageRef<'_>) -> Option<&'static str> {
        let is_too_deep = message.topic().is_deeper_than(self.max_topic_levels);
        let is_too_large = message.size() > self.max_packet_size as usize;
        is_too_deep.then_some("max_topic_levels").or(is_too_large.then_some("max_packet_size"))
    }

    pub(super) fn read(table: &mut Table) -> Self {
        Self {
            max_packet_size: table.get("max_packet_size", size(16..=MAX_PACKET_SIZE)).unwrap_or(16 * MIB as u32),
            receive_maximum: table.get("receive_maximum", count(1..=u16::MAX)).unwrap_or(1024),
            send_maximum: table.get("send_maximum", count(1..=u16::MAX)).unwrap_or(4096),
            topic_alias_maximum: table.get("topic_alias_maximum", count(0..=u16::MAX)).unwrap_or(64),
            outbound_topic_aliases: table.get("outbound_topic_aliases", count(0..=u16::MAX)).unwrap_or(0),
            max_keep_alive: table.get("max_keep_alive", keep_alive),
            memory: table.get("memory", size(KIB..=MAX_SIZE)).unwrap_or(512 * MIB),
            max_connections: table.get("max_connections", count(1..=MAX_COUNT)).unwrap_or(1_000_000),
            max_connections_per_address: table
                .get("max_connections_per_address", count(1..=MAX_COUNT))
                .unwrap_or(250_000),
            max_handshakes: table.get("max_handshakes", count(1..=MAX_COUNT)).unwrap_or(16_384),
            connect_timeout: table.get("connect_timeout", duration(TIMEOUTS)).unwrap_or(Duration::from_secs(10)),
            write_timeout: table.get("write_timeout", duration(TIMEOUTS)).unwrap_or(Duration::from_secs(60)),
            max_topic_levels: table.get("max_topic_levels", count(1..=1024)).unwrap_or(128),
            max_subscriptions: table.get("max_subscriptions", count(1..=MAX_COUNT)).unwrap_or(100_000),
            max_subscriptions_size: table.get("max_subscriptions_size", size(1..=MAX_SIZE)).unwrap_or(2 * GIB),
            max_sessions_size: table.get("max_sessions_size", size(1..=MAX_SIZE)).unwrap_or(4 * GIB),
            max_retained: table.get("max_retained", count(1..=MAX_COUNT)).unwrap_or(10_000_000),
            max_retained_size: table.get("max_retained_size", size(1..=MAX_SIZE)).unwrap_or(GIB),
            max_request_ids: table.get("max_request_ids", count(1..=MAX_COUNT)).unwrap_or(1_000_000),
            publish_rate: table.get("publish_rate", count(1..=1_000_000)),
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        defaults(Self::read)
    }
}

pub(super) fn keep_alive(value: &DeValue) -> Result<u16, BadValue> {
    let duration = duration(Duration::from_secs(1)..=Duration::from_secs(u16::MAX.into()))(value)?;
    let seconds = u16::try_from(duration.as_secs()).ok().filter(|_| duration.subsec_nanos() == 0);
    seconds.ok_or(BadValue::Expected("a whole number of seconds"))
}

//! The things that happen to a client, apart from messages that arrive as they should. Their names and fields are
//! the format of the history on disk.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::Discard;
use crate::auth::{Address, Principal};
use crate::base::Timestamp;
use crate::mqtt::codec::Version;

/// All text has been through [`clip`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Connected(UserAndAddress, ConnectionInfo),
    ConnectionRefused(UserAndAddress, Box<str>),
    Disconnected {
        party: UserAndAddress,
        cause: Box<str>,
        listener: Box<str>,
        is_routine: bool,
        /// If Keep Alive ran out: when the last packet came, and the Keep Alive in seconds.
        silence: Option<(Timestamp, u16)>,
    },
    /// A connection takes the client id from one that is still open.
    Displaced {
        holder: UserAndAddress,
        newcomer: UserAndAddress,
    },
    Refused {
        what: Refused,
        topic: Box<str>,
        cause: Box<str>,
    },
    Discarded {
        reason: Discard,
        count: u64,
        example: Option<Box<str>>,
        /// Those of the first few.
        topics: Vec<Box<str>>,
    },
    /// Messages that an earlier connection was sent, and did not acknowledge.
    Resent {
        count: usize,
    },
    /// A subscription was sent retained messages. The other fields describe the oldest.
    SentRetained {
        filter: Box<str>,
        count: u64,
        topic: Box<str>,
        publisher: Box<str>,
        published: Timestamp,
    },
    WillPublished {
        topic: Box<str>,
        delay: u32,
        offline_since: Timestamp,
    },
    SessionEnded {
        cause: Ending,
        subscriptions: usize,
    },
    /// An operator has had the client disconnected, and perhaps its session ended.
    Kicked {
        by: Box<str>,
        ends_session: bool,
    },
    /// The session has come to this node from one that is no longer in the cluster.
    Adopted {
        node: Box<str>,
    },
    BridgeUp {
        url: Box<str>,
    },
    BridgeTrouble {
        cause: Box<str>,
    },
    /// So many entries of a stream, from this offset on, were gone before a subscription had read them.
    Overtaken {
        filter: Box<str>,
        from: u64,
        count: u64,
    },
    /// A rule could not be applied to a message of the client, which went on all the same.
    RuleFailed {
        rule: Box<str>,
        topic: Box<str>,
        cause: Box<str>,
    },
    /// A message of the client failed a schema that only reports.
    SchemaFailed {
        schema: Box<str>,
        topic: Box<str>,
        cause: Box<str>,
    },
    /// The broker has stopped in order. Like the next, this is in the history alone, and belongs to no client.
    Stopped,
    /// Nothing is recorded from `since` until this event.
    NoHistory {
        since: Timestamp,
        cause: Absence,
    },
}

/// Why a time has no history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Absence {
    #[error("the broker was stopped, or kept no history")]
    Stopped,
    #[error("the broker ended without warning during that time, and its last moments may be missing")]
    Crashed,
    #[error("the disk was full or too slow; events that could not be written: {0}")]
    Lost(u64),
    #[error("the history does not go back so far; see history.keep and history.max_size")]
    TooOld,
    #[error("the broker keeps no history across restarts; see [history]")]
    Off,
    #[error("its file cannot be read; the log has the cause")]
    Unreadable,
}

/// Who is behind a connection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UserAndAddress {
    pub user: Option<Box<str>>,
    pub address: Address,
}

/// How a connection began. Its session holds this, and the recorder only once it ends, so an idle fleet costs it nothing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConnectionInfo {
    pub since: Timestamp,
    /// Its place among the recorder's events.
    #[serde(skip)]
    pub serial: u64,
    pub version: Version,
    pub keep_alive: u16,
    pub clean_start: bool,
    pub session_present: bool,
}

/// What a connected client asked for in vain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refused {
    Publish,
    Retention,
    Will,
    Subscription,
}

/// Why a session ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    #[error("its client connected with a clean session")]
    CleanStart,
    #[error("it was not meant to outlast its connection")]
    WithConnection,
    #[error("its Session Expiry Interval of {0} s passed")]
    Expired(u32),
    #[error("an operator deleted it")]
    Deleted,
}

impl Event {
    /// Its name in the API.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Connected(..) => "connected",
            Self::ConnectionRefused(..) => "connection_refused",
            Self::Disconnected { .. } => "disconnected",
            Self::Displaced { .. } => "displaced",
            Self::Refused { what: Refused::Publish, .. } => "publish_refused",
            Self::Refused { what: Refused::Retention, .. } => "not_retained",
            Self::Refused { what: Refused::Will, .. } => "will_refused",
            Self::Refused { what: Refused::Subscription, .. } => "subscription_refused",
            Self::Discarded { .. } => "discarded",
            Self::Resent { .. } => "resent",
            Self::SentRetained { .. } => "sent_retained",
            Self::WillPublished { .. } => "will_published",
            Self::SessionEnded { .. } => "session_ended",
            Self::Kicked { .. } => "kicked",
            Self::Adopted { .. } => "adopted",
            Self::BridgeUp { .. } => "bridge_up",
            Self::BridgeTrouble { .. } => "bridge_trouble",
            Self::Overtaken { .. } => "overtaken",
            Self::RuleFailed { .. } => "rule_failed",
            Self::SchemaFailed { .. } => "schema_failed",
            Self::Stopped => "stopped",
            Self::NoHistory { .. } => "no_history",
        }
    }

    /// All that [`Self::kind`] returns.
    pub const KINDS: [&str; 22] = [
        "connected",
        "connection_refused",
        "disconnected",
        "displaced",
        "publish_refused",
        "not_retained",
        "will_refused",
        "subscription_refused",
        "discarded",
        "resent",
        "sent_retained",
        "will_published",
        "session_ended",
        "kicked",
        "adopted",
        "bridge_up",
        "bridge_trouble",
        "overtaken",
        "rule_failed",
        "schema_failed",
        "stopped",
        "no_history",
    ];

    /// Whether it is something to look into, rather than part of a network's daily life.
    pub fn is_problem(&self) -> bool {
        match self {
            Self::ConnectionRefused(..) | Self::Refused { .. } | Self::BridgeTrouble { .. } => true,
            Self::RuleFailed { .. } | Self::SchemaFailed { .. } => true,
            Self::Disconnected { is_routine, .. } => !is_routine,
            Self::Discarded { reason, .. } => !matches!(reason, Discard::Offline | Discard::Duplicate),
            _ => false,
        }
    }

    /// Who was behind the connection that it concerns.
    pub fn party(&self) -> Option<&UserAndAddress> {
        match self {
            Self::Connected(party, _)
            | Self::ConnectionRefused(party, _)
            | Self::Disconnected { party, .. }
            | Self::Displaced { newcomer: party, .. } => Some(party),
            _ => None,
        }
    }

    /// Moves the times that it holds, as between the time line and the wall clock.
    pub(super) fn shift(&mut self, milliseconds: i64) {
        if let Self::Connected(_, ConnectionInfo { since: time, .. })
        | Self::Disconnected { silence: Some((time, _)), .. }
        | Self::SentRetained { published: time, .. }
        | Self::WillPublished { offline_since: time, .. }
        | Self::NoHistory { since: time, .. } = self
        {
            *time = time.shifted(milliseconds);
        }
    }

    /// The bytes of its texts.
    pub(super) fn text_bytes(&self) -> usize {
        let user = |party: &UserAndAddress| party.user.as_deref().map_or(0, str::len);
        match self {
            Self::Connected(party, _) => user(party),
            Self::ConnectionRefused(party, cause) | Self::Disconnected { party, cause, .. } => {
                user(party) + cause.len()
            }
            Self::Displaced { holder, newcomer } => user(holder) + user(newcomer),
            Self::Refused { topic, cause, .. } => topic.len() + cause.len(),
            Self::Discarded { example, topics, .. } => topics.iter().chain(example).map(|text| text.len() + 16).sum(),
            Self::SentRetained { filter, topic, publisher, .. } => filter.len() + topic.len() + publisher.len(),
            Self::RuleFailed { rule: name, topic, cause } | Self::SchemaFailed { schema: name, topic, cause } => {
                name.len() + topic.len() + cause.len()
            }
            Self::WillPublished { topic: text, .. }
            | Self::Kicked { by: text, .. }
            | Self::Adopted { node: text }
            | Self::BridgeUp { url: text }
            | Self::Overtaken { filter: text, .. }
            | Self::BridgeTrouble { cause: text } => text.len(),
            Self::Resent { .. } | Self::SessionEnded { .. } | Self::Stopped | Self::NoHistory { .. } => 0,
        }
    }
}

impl Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Connected(party, ConnectionInfo { version, keep_alive, clean_start, session_present, .. }) => write!(
                f,
                "connected from {party}: MQTT {}, Keep Alive {keep_alive} s, Clean Start {}, Session Present {}",
                version.name(),
                u8::from(*clean_start),
                u8::from(*session_present)
            ),
            Self::ConnectionRefused(party, cause) => write!(f, "connection from {party} refused: {cause}"),
            Self::Disconnected { cause, .. } => write!(f, "disconnected: {cause}"),
            Self::Displaced { holder, newcomer } => write!(f, "{newcomer} took the client id from {holder}"),
            Self::Refused { what: Refused::Publish, topic, cause } => write!(f, "publish to {topic} refused: {cause}"),
            Self::Refused { what: Refused::Retention, topic, cause } => {
                write!(f, "message on {topic} not retained: {cause}")
            }
            Self::Refused { what: Refused::Will, topic, cause } => write!(f, "Will for {topic} refused: {cause}"),
            Self::Refused { topic, cause, .. } => write!(f, "subscription to {topic} refused: {cause}"),
            Self::Discarded { reason, count, example, topics } => {
                write!(f, "{count} discarded as {}: {}", reason.name(), reason.meaning())?;
                match example {
                    Some(example) => write!(f, " (the first: {example})"),
                    None if topics.is_empty() => Ok(()),
                    None => write!(
                        f,
                        " (on {}{})",
                        topics.join(", "),
                        if *count > topics.len() as u64 { ", …" } else { "" }
                    ),
                }
            }
            Self::Overtaken { filter, from, count } => {
                write!(f, "{filter} passed over {count} messages from @{from} on, which its stream no longer had")
            }
            Self::RuleFailed { rule, topic, cause } => write!(f, "the rule {rule} failed on {topic}: {cause}"),
            Self::SchemaFailed { schema, topic, cause } => {
                write!(f, "a message on {topic} failed the schema {schema}, which only reports: {cause}")
            }
            Self::Stopped => f.write_str("the broker stopped"),
            Self::NoHistory { cause, .. } => write!(f, "nothing is recorded up to here: {cause}"),
            Self::Resent { count } => write!(f, "{count} unacknowledged, to be sent again with DUP"),
            Self::SentRetained { filter, count, .. } => write!(f, "{count} retained sent for {filter}"),
            Self::Kicked { by, ends_session: false } => write!(f, "kicked by {by}"),
            Self::Kicked { by, ends_session: true } => write!(f, "session deleted by {by}"),
            Self::Adopted { node } => write!(f, "its node, {node}, left the cluster, and another took the session"),
            Self::BridgeUp { url } => write!(f, "connected to {url}"),
            Self::BridgeTrouble { cause } => cause.fmt(f),
            Self::WillPublished { topic, .. } => write!(f, "Will published to {topic}"),
            Self::SessionEnded { cause, subscriptions } => {
                write!(f, "session ended, with {subscriptions} subscribed: {cause}")
            }
        }
    }
}

impl UserAndAddress {
    pub fn of(principal: &Principal) -> Self {
        Self { user: principal.identity.user().map(clip), address: principal.peer.address }
    }
}

impl Display for UserAndAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.user {
            Some(user) => write!(f, "{} (user {user})", self.address),
            None => write!(f, "{} (anonymous)", self.address),
        }
    }
}

/// Text that is short enough to keep, whoever chose it.
pub fn clip(text: impl Display) -> Box<str> {
    let mut text = text.to_string();
    if text.len() > MAX_TEXT {
        text.truncate(text.floor_char_boundary(MAX_TEXT));
        text.push('…');
    }
    text.into()
}

/// The start of a client's text, for a log line.
pub fn short(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT)]
}

const MAX_TEXT: usize = 400;

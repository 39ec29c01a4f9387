//! Why a connection ends, and what its client is told.

use std::error::Error;
use std::fmt::Display;
use std::io;
use std::sync::Arc;

use crate::auth::Denial;
use crate::broker::manager::{AttachError, Unavailable};
use crate::broker::queue::QuotaExceeded;
use crate::broker::session::Eviction;
use crate::mqtt::codec::{DecodeError, PacketType, ReasonCode};

#[derive(Debug, thiserror::Error)]
pub enum Close {
    #[error("the client sent DISCONNECT{}", with_reason(*.0))]
    Disconnect(ReasonCode),
    #[error("the client closed the connection without DISCONNECT")]
    Hangup,
    #[error("the connection failed: {0}")]
    Network(#[from] io::Error),
    #[error("no packet came within one and a half times the Keep Alive of {0} s")]
    KeepAlive(u16),
    #[error("another connection with the same client id took the session over")]
    TakenOver,
    #[error("an operator disconnected the client")]
    Kicked,
    #[error("{0}, and some of what the client had sent could not be handled in time")]
    Unfinished(Box<Self>),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),

    #[error("no CONNECT came within limits.connect_timeout")]
    ConnectTimeout,
    /// A layer below MQTT refused the client.
    #[error(transparent)]
    Transport(Box<dyn Error + Send + Sync>),
    #[error(transparent)]
    ConnectionLimit(#[from] ConnectionLimit),
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error(transparent)]
    Revoked(Arc<Denial>),
    #[error("the token has expired")]
    TokenExpired,
    #[error("AUTH names another Authentication Method than CONNECT did")]
    OtherMethod,
    #[error("an empty client id needs a clean session, and MQTT 3.1.1 or later")]
    EmptyClientId,
    #[error("client ids that start with $bridge/ belong to the broker's own bridges")]
    ReservedClientId,
    #[error("the Will's topic is under $SYS, which belongs to the broker")]
    SystemWill,
    #[error("the client's Maximum Packet Size is too small for CONNACK")]
    NoRoomForConnAck,

    #[error("bad packet: {0}")]
    Packet(#[from] DecodeError),
    #[error("{0} does not fit the state of its exchange")]
    OutOfTurn(PacketType),
    #[error("the topic has more levels than limits.max_topic_levels")]
    TooDeep,
    #[error("the topic is longer than 65,535 bytes with the listener's mount_point")]
    TooLongWhenMounted,
    #[error("Topic Alias {0} is 0 or above limits.topic_alias_maximum")]
    AliasOutOfRange(u16),
    #[error("Topic Alias {0} was used before it was set")]
    AliasUnknown(u16),
    #[error("more QoS 1 and 2 messages were open than limits.receive_maximum")]
    ReceiveMaximum,
    #[error("DISCONNECT set a Session Expiry Interval although CONNECT had none")]
    LateExpiry,
    #[error("the client's Maximum Packet Size is too small for the answer to its request")]
    NoRoomForAnswer,

    #[error("a publish was refused, and this version of MQTT has no other way to say so: {0}")]
    Refused(QuotaExceeded),
    #[error("the store cannot write, so nothing can be acknowledged; free some space on its disk")]
    StoreStalled,
    #[error("this node has lost the rest of its cluster")]
    CutOff,
    #[error("there is no memory for a large packet, a long aliased topic or so many filters; see limits.memory")]
    NoMemory,
    #[error("the client keeps sending but does not read its acknowledgements")]
    NotReading,
    #[error("the client read nothing within limits.write_timeout")]
    WriteTimeout,
    #[error("a bug in Darter caused a panic, which standard error describes")]
    Panic,

    #[error("the remote end sent DISCONNECT with {1}")]
    RemoteLeft(ReasonCode, Box<str>),
    #[error("{1}")]
    RemoteRefused(ReasonCode, Box<str>),
    #[error(
        "the remote end left a message or a subscription unanswered for two Keep Alives; if it has no QoS 2, set qos = 1"
    )]
    Unanswered,
}

/// The limit on connections that has been reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConnectionLimit {
    #[error("the broker has as many connections as limits.max_connections allows")]
    Broker,
    #[error("the listener has as many connections as its max_connections allows")]
    Listener,
    #[error("this address has as many connections as limits.max_connections_per_address allows")]
    Address,
    #[error("this address has three quarters of limits.max_handshakes")]
    AddressHandshakes,
    #[error("as many clients are connecting as limits.max_handshakes allows")]
    Handshakes,
    #[error("the broker has as many connections as its open-file limit allows; raise ulimit -Hn or LimitNOFILE")]
    Files,
}

impl Close {
    pub fn transport(cause: impl Error + Send + Sync + 'static) -> Self {
        Self::Transport(Box::new(cause))
    }

    /// The Reason Code for CONNACK or DISCONNECT, if the client is told at all.
    pub fn reason(&self) -> Option<ReasonCode> {
        Some(match self {
            Self::Disconnect(_)
            | Self::RemoteLeft(..)
            | Self::Hangup
            | Self::Network(_)
            | Self::Panic
            | Self::ConnectTimeout
            | Self::Transport(_) => {
                return None;
            }
            Self::Unfinished(cause) => return cause.reason(),
            Self::ConnectionLimit(_) | Self::Unavailable(Unavailable::NoRoom | Unavailable::StoreFull) => {
                ReasonCode::QUOTA_EXCEEDED
            }
            Self::RemoteRefused(..) | Self::Unanswered => ReasonCode::DISCONNECT_WITH_WILL,
            Self::KeepAlive(_) => ReasonCode::KEEP_ALIVE_TIMEOUT,
            Self::Kicked => ReasonCode::ADMINISTRATIVE_ACTION,
            Self::TakenOver => ReasonCode::SESSION_TAKEN_OVER,
            Self::Unavailable(Unavailable::ShuttingDown) => ReasonCode::SERVER_SHUTTING_DOWN,
            Self::CutOff | Self::Unavailable(Unavailable::Draining) => ReasonCode::USE_ANOTHER_SERVER,
            Self::Unavailable(Unavailable::StoreStalled | Unavailable::CutOff) => ReasonCode::SERVER_UNAVAILABLE,
            Self::Denied(denial) => ReasonCode(denial.reason_code()),
            Self::Revoked(_) | Self::SystemWill => ReasonCode::NOT_AUTHORIZED,
            Self::TokenExpired => ReasonCode::MAXIMUM_CONNECT_TIME,
            Self::OtherMethod => ReasonCode::PROTOCOL_ERROR,
            Self::EmptyClientId | Self::ReservedClientId => ReasonCode::CLIENT_IDENTIFIER_NOT_VALID,
            Self::NoRoomForConnAck | Self::NoRoomForAnswer => ReasonCode::PACKET_TOO_LARGE,
            Self::Packet(error) => error.reason(),
            Self::OutOfTurn(_) | Self::AliasUnknown(_) | Self::LateExpiry => ReasonCode::PROTOCOL_ERROR,
            Self::TooDeep | Self::TooLongWhenMounted => ReasonCode::TOPIC_NAME_INVALID,
            Self::AliasOutOfRange(_) => ReasonCode::TOPIC_ALIAS_INVALID,
            Self::ReceiveMaximum => ReasonCode::RECEIVE_MAXIMUM_EXCEEDED,
            Self::Refused(_) | Self::StoreStalled | Self::NoMemory | Self::NotReading | Self::WriteTimeout => {
                ReasonCode::QUOTA_EXCEEDED
            }
        })
    }

    pub(super) fn is_due_to(&self, state: Unavailable) -> bool {
        match self {
            Self::Unfinished(cause) => cause.is_due_to(state),
            _ => matches!(self, Self::Unavailable(its) if *its == state),
        }
    }

    /// The Reason Code for the DISCONNECT of a bridge, which may not send a server's codes [MQTT-3.14.2-1].
    pub fn reason_as_client(&self) -> Option<ReasonCode> {
        let is_common = |reason: &ReasonCode| matches!(reason.0, 0x80..=0x83 | 0x90 | 0x93..=0x99);
        self.reason().map(|reason| if is_common(&reason) { reason } else { ReasonCode::DISCONNECT_WITH_WILL })
    }

    /// Its text, where the peer is a broker.
    pub fn for_bridge(&self) -> String {
        match self {
            Self::Hangup => "the remote end closed the connection".into(),
            Self::WriteTimeout | Self::NotReading => "the remote end stopped reading".into(),
            Self::Refused(exceeded) => format!("a message could not be taken, and will come again: {exceeded}"),
            _ => self.to_string(),
        }
    }

    /// The Reason String. Most denials have none, since their text shows users and rules.
    pub fn explanation(&self) -> Option<&dyn Display> {
        match self {
            Self::Denied(Denial::BadMethod) => Some(self),
            Self::Denied(_) | Self::Revoked(_) => None,
            _ => Some(self),
        }
    }

    /// Whether the client itself has ended the connection, in a way that nobody else could have brought about.
    pub fn is_by_client(&self) -> bool {
        matches!(self, Self::Disconnect(_) | Self::Hangup | Self::Network(_) | Self::Packet(_) | Self::OutOfTurn(_))
    }

    /// Whether this is usual in any network, rather than something to look into.
    pub fn is_routine(&self) -> bool {
        if let Self::Network(error) = self {
            // TLS and WebSocket report a client's faults this way.
            return error.kind() != io::ErrorKind::InvalidData;
        }
        matches!(
            self,
            Self::Disconnect(_)
                | Self::Hangup
                | Self::KeepAlive(_)
                | Self::TakenOver
                | Self::Kicked
                | Self::TokenExpired
                | Self::Unavailable(Unavailable::ShuttingDown | Unavailable::Draining)
        )
    }
}

impl From<Eviction> for Close {
    fn from(eviction: Eviction) -> Self {
        match eviction {
            Eviction::Kicked => Self::Kicked,
            Eviction::CutOff => Self::CutOff,
            Eviction::TakenOver => Self::TakenOver,
            Eviction::ShuttingDown => Unavailable::ShuttingDown.into(),
            Eviction::Draining => Unavailable::Draining.into(),
            Eviction::Revoked(denial) => Self::Revoked(denial),
        }
    }
}

impl From<AttachError> for Close {
    fn from(refusal: AttachError) -> Self {
        match refusal {
            AttachError::Unavailable(cause) => cause.into(),
            AttachError::Denied(denial) => denial.into(),
            AttachError::HookUnasked(..) => Denial::SubscriptionsKeptChanging.into(),
        }
    }
}

fn with_reason(reason: ReasonCode) -> String {
    if reason == ReasonCode::SUCCESS { String::new() } else { format!(" with reason {reason}") }
}

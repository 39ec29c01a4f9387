//! Reason Codes (MQTT 5.0, section 2.4).

use std::fmt;

use super::PacketType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReasonCode(pub u8);

impl ReasonCode {
    pub const SUCCESS: Self = Self(0x00);
    pub const DISCONNECT_WITH_WILL: Self = Self(0x04);
    pub const NO_MATCHING_SUBSCRIBERS: Self = Self(0x10);
    pub const NO_SUBSCRIPTION_EXISTED: Self = Self(0x11);
    pub const CONTINUE_AUTHENTICATION: Self = Self(0x18);
    pub const REAUTHENTICATE: Self = Self(0x19);
    pub const UNSPECIFIED_ERROR: Self = Self(0x80);
    pub const MALFORMED_PACKET: Self = Self(0x81);
    pub const PROTOCOL_ERROR: Self = Self(0x82);
    pub const UNSUPPORTED_PROTOCOL_VERSION: Self = Self(0x84);
    pub const CLIENT_IDENTIFIER_NOT_VALID: Self = Self(0x85);
    pub const BAD_USER_NAME_OR_PASSWORD: Self = Self(0x86);
    pub const NOT_AUTHORIZED: Self = Self(0x87);
    pub const SERVER_UNAVAILABLE: Self = Self(0x88);
    pub const SERVER_BUSY: Self = Self(0x89);
    pub const BANNED: Self = Self(0x8A);
    pub const SERVER_SHUTTING_DOWN: Self = Self(0x8B);
    pub const KEEP_ALIVE_TIMEOUT: Self = Self(0x8D);
    pub const SESSION_TAKEN_OVER: Self = Self(0x8E);
    pub const TOPIC_FILTER_INVALID: Self = Self(0x8F);
    pub const TOPIC_NAME_INVALID: Self = Self(0x90);
    pub const PACKET_IDENTIFIER_NOT_FOUND: Self = Self(0x92);
    pub const RECEIVE_MAXIMUM_EXCEEDED: Self = Self(0x93);
    pub const TOPIC_ALIAS_INVALID: Self = Self(0x94);
    pub const PACKET_TOO_LARGE: Self = Self(0x95);
    pub const QUOTA_EXCEEDED: Self = Self(0x97);
    pub const PAYLOAD_FORMAT_INVALID: Self = Self(0x99);
    pub const ADMINISTRATIVE_ACTION: Self = Self(0x98);
    pub const USE_ANOTHER_SERVER: Self = Self(0x9C);
    pub const SHARED_SUBSCRIPTIONS_NOT_SUPPORTED: Self = Self(0x9E);
    pub const MAXIMUM_CONNECT_TIME: Self = Self(0xA0);

    pub fn is_failure(self) -> bool {
        self.0 >= 0x80
    }

    /// Whether a client may put this code in a packet of type `kind`.
    pub(super) fn is_allowed_in(self, kind: PacketType) -> bool {
        match kind {
            PacketType::PubAck | PacketType::PubRec => {
                matches!(self.0, 0x00 | 0x10 | 0x80 | 0x83 | 0x87 | 0x90 | 0x91 | 0x97 | 0x99)
            }
            PacketType::PubRel | PacketType::PubComp => matches!(self.0, 0x00 | 0x92),
            PacketType::Disconnect => {
                matches!(self.0, 0x00 | 0x04 | 0x80..=0x83 | 0x87 | 0x89 | 0x8B..=0x90 | 0x93..=0xA2)
            }
            PacketType::Auth => matches!(self.0, 0x00 | 0x18 | 0x19),
            _ => false,
        }
    }

    /// What the usual codes of a CONNACK that refuses mean.
    pub fn connack_meaning(self) -> Option<&'static str> {
        RETURN_CODES.iter().find(|(code, _)| *code == self).map(|(_, meaning)| *meaning)
    }

    pub(super) fn of_return_code(code: u8) -> Self {
        RETURN_CODES.get(usize::from(code)).map_or(Self::UNSPECIFIED_ERROR, |(code, _)| *code)
    }

    /// The CONNACK return code of MQTT 3.1 and 3.1.1 that says the same. Without one, no CONNACK is sent.
    pub(super) fn return_code(self) -> Option<u8> {
        let nearest = match self {
            Self::SERVER_BUSY | Self::SERVER_SHUTTING_DOWN | Self::QUOTA_EXCEEDED | Self::USE_ANOTHER_SERVER => {
                Self::SERVER_UNAVAILABLE
            }
            Self::BANNED => Self::NOT_AUTHORIZED,
            _ => self,
        };
        RETURN_CODES.iter().position(|(code, _)| *code == nearest).map(|index| index as u8)
    }
}

impl fmt::Display for ReasonCode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#04X}", self.0)
    }
}

/// The Reason Code and the meaning of each CONNACK return code of MQTT 3.1 and 3.1.1, in order.
const RETURN_CODES: [(ReasonCode, &str); 6] = [
    (ReasonCode::SUCCESS, "accepted"),
    (ReasonCode::UNSUPPORTED_PROTOCOL_VERSION, "unsupported protocol version"),
    (ReasonCode::CLIENT_IDENTIFIER_NOT_VALID, "client id not valid"),
    (ReasonCode::SERVER_UNAVAILABLE, "server unavailable"),
    (ReasonCode::BAD_USER_NAME_OR_PASSWORD, "bad user name or password"),
    (ReasonCode::NOT_AUTHORIZED, "not authorized"),
];

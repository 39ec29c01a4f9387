//! MQTT packets as plain values.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    V31,
    V311,
    V5,
}

impl Version {
    /// Whichever of two expectations applies to this version.
    pub fn pick<T>(self, before_5: T, in_5: T) -> T {
        if self == Self::V5 { in_5 } else { before_5 }
    }
}

/// Everything that a server may send.
#[derive(Debug, PartialEq)]
pub enum Packet {
    ConnAck(ConnAck),
    Publish(Publish),
    /// The kind, Packet Identifier and reason code.
    Ack(AckKind, u16, u8),
    SubAck(u16, Vec<u8>),
    UnsubAck(u16, Vec<u8>),
    PingResp,
    Disconnect(u8, Vec<Property>),
    Auth(u8, Vec<Property>),
}

/// The value is the packet's first byte.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(clippy::enum_variant_names, reason = "these are the names in the specification")]
pub enum AckKind {
    PubAck = 0x40,
    PubRec = 0x50,
    PubRel = 0x62,
    PubComp = 0x70,
}

#[derive(Clone, Debug)]
pub struct Connect {
    pub version: Version,
    pub id: String,
    pub clean_start: bool,
    pub keep_alive: u16,
    pub will: Option<Publish>,
    pub user: Option<String>,
    pub password: Option<Vec<u8>>,
    pub properties: Vec<Property>,
}

impl Connect {
    /// A clean session with no keep-alive.
    pub fn new(version: Version, id: &str) -> Self {
        let (id, properties) = (id.to_owned(), Vec::new());
        Self { version, id, clean_start: true, keep_alive: 0, will: None, user: None, password: None, properties }
    }

    /// Resumes the session if there is one, and keeps it afterwards.
    pub fn persistent(version: Version, id: &str) -> Self {
        Self::new(version, id).clean_start(false).with(Property::SessionExpiry(3600))
    }

    /// The same, whatever the broker's clock says.
    pub fn never_expiring(version: Version, id: &str) -> Self {
        Self::new(version, id).clean_start(false).with(Property::SessionExpiry(u32::MAX))
    }

    pub fn clean_start(self, clean_start: bool) -> Self {
        Self { clean_start, ..self }
    }

    pub fn keep_alive(self, keep_alive: u16) -> Self {
        Self { keep_alive, ..self }
    }

    pub fn will(self, will: Publish) -> Self {
        Self { will: Some(will), ..self }
    }

    pub fn user(self, user: &str) -> Self {
        Self { user: Some(user.to_owned()), ..self }
    }

    pub fn password(self, password: impl AsRef<[u8]>) -> Self {
        Self { password: Some(password.as_ref().to_vec()), ..self }
    }

    /// Adds a property, which is sent in 5.0 only.
    pub fn with(mut self, property: Property) -> Self {
        self.properties.push(property);
        self
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConnAck {
    pub session_present: bool,
    pub code: u8,
    pub properties: Vec<Property>,
}

/// A PUBLISH packet or a Will.
#[derive(Clone, Default, PartialEq)]
pub struct Publish {
    pub topic: String,
    pub payload: Vec<u8>,
    pub qos: u8,
    pub retain: bool,
    pub dup: bool,
    pub id: u16,
    pub properties: Vec<Property>,
}

impl Publish {
    pub fn new(topic: &str, payload: impl AsRef<[u8]>, qos: u8) -> Self {
        Self { topic: topic.to_owned(), payload: payload.as_ref().to_vec(), qos, ..Self::default() }
    }

    /// Messages whose payloads count up from 0.
    pub fn numbered(topic: &str, count: usize, qos: u8) -> impl Iterator<Item = Self> {
        (0..count).map(move |number| Self::new(topic, number.to_string(), qos))
    }

    pub fn retained(self) -> Self {
        Self { retain: true, ..self }
    }

    pub fn dup(self) -> Self {
        Self { dup: true, ..self }
    }

    pub fn id(self, id: u16) -> Self {
        Self { id, ..self }
    }

    /// Adds a property, which is sent in 5.0 only.
    pub fn with(mut self, property: Property) -> Self {
        self.properties.push(property);
        self
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.payload).unwrap()
    }
}

impl fmt::Debug for Publish {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { topic, payload, qos, retain, dup, id, properties } = self;
        let start = payload[..payload.len().min(40)].escape_ascii();
        write!(f, "{topic:.60} \"{start}\" ({} bytes) qos={qos} retain={retain} dup={dup} id={id}", payload.len())?;
        write!(f, " {properties:?}")
    }
}

/// Received properties are sorted into this order. User Properties keep their order among themselves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(clippy::enum_variant_names, reason = "these are the names in the specification")]
pub enum Property {
    PayloadFormat(u8),
    MessageExpiry(u32),
    ContentType(String),
    ResponseTopic(String),
    CorrelationData(Vec<u8>),
    SubscriptionId(u32),
    SessionExpiry(u32),
    AssignedClientId(String),
    ServerKeepAlive(u16),
    AuthenticationMethod(String),
    AuthenticationData(Vec<u8>),
    RequestProblemInformation(u8),
    WillDelay(u32),
    RequestResponseInformation(u8),
    ResponseInformation(String),
    ServerReference(String),
    ReasonString(String),
    ReceiveMaximum(u16),
    TopicAliasMaximum(u16),
    TopicAlias(u16),
    MaximumQos(u8),
    RetainAvailable(u8),
    MaximumPacketSize(u32),
    WildcardsAvailable(u8),
    SubscriptionIdsAvailable(u8),
    SharedAvailable(u8),
    UserProperty(String, String),
}

// Subscription Options, to be joined to a QoS with `|`.
pub const NO_LOCAL: u8 = 0x04;
pub const RETAIN_AS_PUBLISHED: u8 = 0x08;
pub const RETAINED_IF_NEW: u8 = 0x10;
pub const RETAINED_NEVER: u8 = 0x20;

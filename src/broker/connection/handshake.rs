//! From CONNECT to CONNACK (sections 3.1 and 3.2).

use std::sync::Arc;

use tokio::sync::oneshot;

use super::challenge::{AuthProgress, Challenge};
use super::client::ClientState;
use super::close::Close;
use super::input::Input;
use super::publishes::Publishes;
use super::replies::{Capabilities, Replies};
use super::state::{Connection, PeerState};
use crate::auth::{AuthPolicy, Denial, Login, Peer, Principal};
use crate::base::{Budget, Timestamp};
use crate::broker::environment::Settings;
use crate::broker::manager::{Attach, AttachError, Attached, Command, Will};
use crate::broker::session::{LinkSettings, PeerKind};
use crate::broker::state::BrokerState;
use crate::config::Limits;
use crate::mqtt::codec::{
    ConnAck, Connect, DecodeError, Flow, Framer, MAX_PACKET_SIZE, Packet, PacketType, Property, PropertyList,
    ReasonCode, Value, Version,
};
use crate::mqtt::{Message, MessageRef, TopicName, mount_name};

/// A connection that has not yet sent a whole CONNECT.
#[derive(Default)]
pub struct Handshake {
    /// Keeps what is pipelined behind CONNECT, which is looked at only if the client is accepted [MQTT-3.1.4-6].
    framer: Framer,
    /// The first bytes of the stream, which say in which version to refuse it.
    first_bytes: Vec<u8>,
    capabilities: Option<Capabilities>,
}

/// A well-formed CONNECT, with the broker's limits applied.
pub struct ConnectRequest {
    pub client_id: Arc<str>,
    /// The User Name as the client states it.
    pub user: Option<Box<str>>,
    /// When its token expires.
    pub expires: Timestamp,
    /// The password, or the Authentication Data if there is a `challenge`.
    secret: Option<Box<[u8]>>,
    challenge: Option<Box<Challenge>>,
    limits: ReceiveLimits,
    capabilities: Capabilities,
    keep_alive: u16,
    expiry: u32,
    clean_start: bool,
    will: Option<Box<Will>>,
    link: LinkSettings,
    mount_point: Option<Arc<str>>,
    /// The properties of CONNACK.
    properties: PropertyList,
}

/// What CONNACK allows the client to send. A reload does not change it.
#[derive(Clone, Copy)]
struct ReceiveLimits {
    max_packet_size: u32,
    receive_maximum: u16,
    topic_alias_maximum: u16,
}

impl Handshake {
    /// Takes bytes from the network, and returns the CONNECT once it is whole.
    pub fn receive(
        &mut self,
        input: &[u8],
        broker: &BrokerState,
        now: Timestamp,
    ) -> Result<Option<ConnectRequest>, Close> {
        self.first_bytes.extend(input.iter().take(FIRST_BYTES.saturating_sub(self.first_bytes.len())));
        let mut request = None;
        self.framer.feed(input, broker.env.settings.limits.load().max_packet_size.min(MAX_CONNECT_SIZE), |frame| {
            let connect = Connect::decode(frame)?;
            let capabilities = *self.capabilities.insert(Capabilities {
                version: connect.version,
                max_packet_size: connect.properties.number(Property::MaximumPacketSize).unwrap_or(MAX_PACKET_SIZE),
                problem_information: connect.properties.number(Property::RequestProblemInformation) != Some(0),
                has_bridge_flag: connect.bridge,
            });
            request = Some(ConnectRequest::new(&connect, capabilities, broker, now)?);
            Ok::<_, Close>(Flow::Pause)
        })?;
        Ok(request)
    }

    /// Takes bytes from a client that was [`AuthProgress::Asked`], and goes on once its AUTH is whole.
    pub fn receive_answer(
        &mut self,
        input: &[u8],
        request: &mut ConnectRequest,
        policy: &AuthPolicy,
    ) -> Result<Option<AuthProgress>, Close> {
        let mut progress = None;
        self.framer.feed(input, request.limits.max_packet_size.min(MAX_CONNECT_SIZE), |frame| {
            match (Packet::decode(frame, request.capabilities.version)?, &mut request.challenge) {
                (Packet::Auth(auth), Some(challenge)) => {
                    progress = Some(challenge.answer(&auth, None, policy, request.capabilities)?);
                    Ok(Flow::Pause)
                }
                (Packet::Disconnect(fields), _) => Err(Close::Disconnect(fields.reason)),
                // [MQTT-3.1.2-30]
                _ => Err(Close::OutOfTurn(PacketType::of(frame.first).unwrap_or(PacketType::Auth))),
            }
        })?;
        Ok(progress)
    }

    /// Keeps bytes that follow CONNECT. If they are at fault, that is found again when they are read.
    pub fn keep(&mut self, input: &[u8]) {
        self.framer.feed(input, u32::MAX, |_| Ok::<_, DecodeError>(Flow::Hold)).ok();
    }

    /// Whether the peer has sent anything at all.
    pub fn has_begun(&self) -> bool {
        !self.first_bytes.is_empty()
    }

    /// The bytes that it holds.
    pub fn kept(&self) -> usize {
        self.framer.kept().len()
    }

    /// The CONNACK that turns the client away, if its version has one for the cause.
    pub fn refusal(&self, close: &Close) -> Vec<u8> {
        // An unknown level is answered in the form that every version can read [MQTT-3.1.2-2].
        let unknown_level = matches!(close, Close::Packet(DecodeError::ProtocolLevel(_))).then_some(Version::V311);
        let guessed = Connect::version_of(&self.first_bytes).or(unknown_level);
        let guessed = guessed.map(|version| Capabilities::new(version, MAX_PACKET_SIZE));
        let mut out = Vec::new();
        if let (Some(capabilities), Some(mut reason)) = (self.capabilities.or(guessed), close.reason()) {
            if reason == ReasonCode::SERVER_SHUTTING_DOWN {
                reason = ReasonCode::SERVER_UNAVAILABLE; // CONNACK has no 0x8B.
            }
            capabilities.explain(&mut out, close.explanation(), |out, properties| {
                ConnAck { session_present: false, reason, properties }.encode(out, capabilities.version);
            });
        }
        out
    }

    /// Begins the connection proper, with its CONNACK on the way.
    pub fn complete(self, request: ConnectRequest, attached: Attached, now: Timestamp) -> Connection {
        let ConnectRequest { limits, capabilities, keep_alive, expires, expiry, .. } = request;
        Connection {
            input: Input::new(self.framer, attached.commit_point, limits.max_packet_size, keep_alive, now),
            publishes: Publishes::new(limits.receive_maximum, limits.topic_alias_maximum),
            replies: Replies::new(request.connack(attached.session_present), attached.commit_point, capabilities),
            peer: PeerState::Client(ClientState::new(expiry > 0, expires, request.challenge, request.mount_point)),
            attachment: attached.attachment,
            slow_path: None,
        }
    }
}

impl ConnectRequest {
    fn new(
        connect: &Connect<'_>,
        capabilities: Capabilities,
        broker: &BrokerState,
        now: Timestamp,
    ) -> Result<Self, Close> {
        let (limits, version) = (broker.env.settings.limits.load(), connect.version);
        let mut properties = PropertyList::default();
        let mut add_property = |property, value| properties.push(property, value);
        add_property(Property::ReceiveMaximum, Value::Number(limits.receive_maximum.into()));
        add_property(Property::MaximumPacketSize, Value::Number(limits.max_packet_size));
        add_property(Property::TopicAliasMaximum, Value::Number(limits.topic_alias_maximum.into()));

        let mut keep_alive = connect.keep_alive;
        // Only a 5.0 client can be told, so only it can be held to a shorter time [MQTT-3.2.2-21].
        if let Some(most) = limits.max_keep_alive.filter(|&most| version.is_v5() && !(1..=most).contains(&keep_alive)) {
            add_property(Property::ServerKeepAlive, Value::Number(most.into()));
            keep_alive = most;
        }

        let client_id: Arc<str> = match (connect.client_id, version) {
            ("", Version::V31) => return Err(Close::EmptyClientId),
            ("", Version::V311) if !connect.clean_start => return Err(Close::EmptyClientId),
            ("", _) => format!("auto-{}", uuid::Uuid::new_v4().simple()).into(), // [MQTT-3.1.3-6]
            (given, _) if PeerKind::of_stored(given) != PeerKind::Client => return Err(Close::ReservedClientId),
            (given, _) => given.into(),
        };
        if connect.client_id.is_empty() {
            add_property(Property::AssignedClientIdentifier, Value::Text(&client_id)); // [MQTT-3.2.2-16]
        }

        if connect.will.as_ref().is_some_and(|will| will.topic.is_system() && !will.topic.is_bridge_state()) {
            return Err(Close::SystemWill);
        } else if connect.will.as_ref().is_some_and(|will| will.topic.is_deeper_than(limits.max_topic_levels)) {
            return Err(Close::TooDeep);
        }
        let will = connect.will.as_ref().map(|will| {
            let (topic, properties) = (will.topic.as_bytes(), &*will.forwarded);
            let (qos, retain, expiry, payload) = (will.qos, will.retain, will.expiry, will.payload);
            let message = MessageRef { qos, retain, received: now, expiry, topic, properties, payload };
            Box::new(Will { message: Message::new(&message, Budget::unlimited()), delay: will.delay })
        });

        let asked = |property| connect.properties.number(property);
        let asked_u16 = |property| asked(property).map(|most| most as u16);
        // Before 5.0, a session that is not clean never expires.
        let never = !version.is_v5() && !connect.clean_start;
        let link = LinkSettings {
            version,
            window: asked_u16(Property::ReceiveMaximum).unwrap_or(u16::MAX).min(limits.send_maximum),
            max_packet_size: capabilities.max_packet_size.min(MAX_PACKET_SIZE),
            aliases: asked_u16(Property::TopicAliasMaximum).unwrap_or(0).min(limits.outbound_topic_aliases),
        };
        let challenge = connect.properties.text(Property::AuthenticationMethod).map(Challenge::new);
        let data = challenge.as_ref().map(|_| connect.properties.binary(Property::AuthenticationData));
        let Limits { max_packet_size, receive_maximum, topic_alias_maximum, .. } = **limits;
        let request = Self {
            user: connect.user.map(Box::from),
            expires: Timestamp::NEVER,
            secret: data.or(connect.password).map(Box::from),
            challenge,
            limits: ReceiveLimits { max_packet_size, receive_maximum, topic_alias_maximum },
            expiry: if never { u32::MAX } else { asked(Property::SessionExpiryInterval).unwrap_or(0) },
            clean_start: connect.clean_start,
            client_id,
            capabilities,
            keep_alive,
            will,
            link,
            mount_point: None,
            properties,
        };
        request.check_room().map(|()| request)
    }

    pub fn login<'a>(&'a self, peer: &'a Peer) -> Login<'a> {
        Login {
            client_id: &self.client_id,
            user: self.user.as_deref(),
            password: self.secret.as_deref(),
            certificate_user: peer.certificate_user(),
            address: peer.address.ip(),
        }
    }

    /// Begins enhanced authentication, if the client asks for it instead of a [`Self::login`].
    pub fn challenge(&mut self, peer: &Peer, policy: &AuthPolicy) -> Result<Option<AuthProgress>, Close> {
        let (data, capabilities) = (self.secret.as_deref().unwrap_or_default(), self.capabilities);
        self.challenge.as_mut().map(|it| it.begin(data, peer.certificate_user(), policy, capabilities)).transpose()
    }

    /// Has CONNACK carry the end of enhanced authentication.
    pub fn add_auth_properties(&mut self, properties: &PropertyList) -> Result<(), Close> {
        properties.properties().iter().for_each(|(property, value, _)| self.properties.push(property, value));
        self.check_room()
    }

    /// Applies the listener's mount point and its rule for client ids, once the client has logged in as `user`.
    pub fn apply_policy(&mut self, policy: &AuthPolicy, user: Option<&str>, settings: &Settings) -> Result<(), Close> {
        if let (Some(mount_point), Some(will)) = (&policy.mount_point, &mut self.will) {
            let topic = mount_name(mount_point, will.message.view().topic(), settings.delayed().is_some())
                .ok_or(Close::TooLongWhenMounted)?;
            if TopicName::from_validated(&topic).is_deeper_than(settings.limits.load().max_topic_levels) {
                return Err(Close::TooDeep);
            }
            will.message = Message::new(&MessageRef { topic: &topic, ..will.message.view() }, Budget::unlimited());
        }
        if policy.use_username_as_clientid {
            self.replace_client_id(user.ok_or(Denial::NoUserForClientId)?)?;
        } else if let Some(user) = user.filter(|_| !self.has_own_id())
            && let Some(prefix) = policy.client_id_pattern(user).and_then(|pattern| pattern.prefix_for(user))
            && prefix.len() + self.client_id.len() <= u16::MAX.into()
        {
            // An assigned id must be new [MQTT-3.2.2-16], so only a pattern that allows a suffix can give one.
            self.replace_client_id(&(prefix + &self.client_id))?;
        }
        self.mount_point = policy.mount_point.clone();
        Ok(())
    }

    fn replace_client_id(&mut self, client_id: &str) -> Result<(), Close> {
        if PeerKind::of_stored(client_id) != PeerKind::Client {
            return Err(Close::ReservedClientId);
        }
        self.client_id = client_id.into();
        for (property, value, _) in std::mem::take(&mut self.properties).properties().iter() {
            let is_id = property == Property::AssignedClientIdentifier;
            self.properties.push(property, if is_id { Value::Text(client_id) } else { value });
        }
        self.check_room()
    }

    pub fn has_own_id(&self) -> bool {
        self.properties.properties().get(Property::AssignedClientIdentifier).is_none()
    }

    pub fn will_topic(&self) -> Option<TopicName<'_>> {
        self.will.as_ref().map(|will| will.message.view().topic())
    }

    pub fn drop_will(&mut self) {
        self.will = None;
    }

    /// CONNACK must be within the client's Maximum Packet Size [MQTT-3.1.2-24].
    fn check_room(&self) -> Result<(), Close> {
        let fits = self.connack(false).len() <= self.capabilities.max_packet_size as usize;
        if fits { Ok(()) } else { Err(Close::NoRoomForConnAck) }
    }

    /// Asks the manager for the session. Call it once the client has been admitted, as it displaces any other.
    pub fn attach(
        &self,
        principal: Arc<Principal>,
        broker: &BrokerState,
    ) -> oneshot::Receiver<Result<Attached, AttachError>> {
        let (reply, answer) = oneshot::channel();
        let &Self { clean_start, keep_alive, expiry, link, .. } = self;
        let (client_id, will, commands) = (self.client_id.clone(), self.will.clone(), broker.commands.clone());
        let attach = Attach {
            client_id,
            principal,
            clean_start,
            keep_alive,
            expiry,
            will,
            link,
            bridge_output: None,
            reply,
            commands,
        };
        // If the manager is gone, so is `reply`, which tells the caller.
        drop(broker.commands.send(Command::Attach(Box::new(attach))));
        answer
    }

    fn connack(&self, session_present: bool) -> Vec<u8> {
        let (mut out, properties) = (Vec::new(), self.properties.properties());
        ConnAck { session_present, reason: ReasonCode::SUCCESS, properties }
            .encode(&mut out, self.capabilities.version);
        out
    }
}

/// Enough for the fixed header, the protocol name and the level.
const FIRST_BYTES: usize = 16;

/// What a client may send before it is admitted. A CONNECT with every field at its longest takes under half of it.
const MAX_CONNECT_SIZE: u32 = 1024 * 1024;

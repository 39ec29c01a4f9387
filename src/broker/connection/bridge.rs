//! What a bridge adds to a connection, on which the broker is the client.

use std::sync::Arc;
use std::time::Duration;

use super::close::Close;
use super::reconcile::Reconciliation;
use super::replies::Replies;
use crate::base::Timestamp;
use crate::broker::publish::Pipeline;
use crate::broker::queue::QuotaExceeded;
use crate::broker::routing::Router;
use crate::broker::session::{BridgeOutput, Session};
use crate::broker::turn::Turn;
use crate::mqtt::codec::{
    self, Ack, DecodeError, Frame, PINGREQ, PacketType, Property, Publish, ReasonCode, ReasonFields, Version,
};
use crate::mqtt::{TopicMapping, TopicName};
use crate::observe::{Discard, Refused, clip};

/// What a bridge and the remote end have agreed on.
pub struct BridgeSettings {
    pub version: Version,
    /// In seconds. Never 0.
    pub keep_alive: u16,
    pub window: u16,
    pub max_packet_size: u32,
    pub max_rate: Option<u32>,
    pub inward: TopicMapping,
    /// The outward mapping, if a retained message on some topic can cross in both directions.
    pub two_way: Option<TopicMapping>,
    /// The packets to send first, and the filters of each SUBSCRIBE among them.
    pub opening: Vec<u8>,
    pub subscribed: Vec<Vec<Box<str>>>,
    /// The window starts at one message, and widens with each that is accepted.
    pub starts_slowly: bool,
    pub watcher: Arc<dyn Fn(BridgeEvent) + Send + Sync>,
}

/// What an operator should hear of while the connection lasts.
pub enum BridgeEvent {
    /// The remote end has answered the opening, so messages flow.
    Established,
    Trouble(String),
}

pub(super) struct BridgeState {
    settings: BridgeSettings,
    /// No message goes out before the opening is answered, so none can be blamed for a close that the opening caused.
    has_answered_ping: bool,
    reconciliation: Option<Reconciliation>,
    /// A ping is due that only shows whether the remote end has more to send.
    pings_again: bool,
    next_ping: Timestamp,
    accepted: u64,
    /// Pings in a row at which an answer was owed, with none in between.
    pings_while_unanswered: u8,
    /// Since when there has been no room for the remote end's messages. They are left unacknowledged, to come again on
    /// the next connection. This one stays for a while, since the bridge's own queue may be what fills the store.
    exceeded: Option<(Timestamp, QuotaExceeded)>,
    /// The microsecond up to which messages have used the rate.
    paced: u64,
    /// When the rate lets more messages go.
    resumes: Timestamp,
}

/// How a bridge's connection went.
pub struct BridgeOutcome {
    pub was_established: bool,
    pub accepted: u64,
    pub unanswered: usize,
}

impl BridgeState {
    pub fn new(mut settings: BridgeSettings, now: Timestamp) -> Self {
        Self {
            reconciliation: settings.two_way.take().map(|outward| Reconciliation::new(outward, now)),
            pings_again: false,
            settings,
            has_answered_ping: false,
            next_ping: now,
            accepted: 0,
            pings_while_unanswered: 0,
            exceeded: None,
            paced: 0,
            resumes: Timestamp::NEVER,
        }
    }

    pub fn outcome(&self, session: &Arc<Session>) -> BridgeOutcome {
        let unanswered = session.lock().unanswered();
        BridgeOutcome { was_established: self.is_established(), accepted: self.accepted, unanswered }
    }

    /// Takes a packet that only a server sends. Returns false for those that both sides do.
    #[cold]
    pub fn handle_server_packet(&mut self, frame: Frame<'_>, now: Timestamp) -> Result<bool, Close> {
        let was_established = self.is_established();
        let BridgeSettings { version, subscribed, watcher, .. } = &mut self.settings;
        let kind = PacketType::of(frame.first);
        match &mut self.reconciliation {
            // Before SUBACK no ping can show that the retained messages are through.
            Some(it) if kind == Some(PacketType::PingResp) && subscribed.is_empty() => {
                self.pings_again = it.note_ping_answer(now)
            }
            Some(it) => {
                it.note_packet();
                self.pings_again |= kind == Some(PacketType::SubAck) && self.has_answered_ping;
            }
            None => {}
        }
        match kind {
            Some(PacketType::PingResp) => self.has_answered_ping = true,
            Some(PacketType::UnsubAck) => {}
            Some(PacketType::SubAck) if !subscribed.is_empty() => {
                let answers = subscribed.remove(0).into_iter().zip(codec::suback_reasons(frame, *version)?);
                for (filter, code) in answers.filter(|(_, code)| code.is_failure()) {
                    let text = format!("the remote end refused the subscription to {filter} with {code}");
                    watcher(BridgeEvent::Trouble(text));
                }
            }
            Some(kind @ (PacketType::Subscribe | PacketType::Unsubscribe | PacketType::PingReq)) => {
                return Err(DecodeError::Unexpected(kind).into());
            }
            _ => return Ok(false),
        }
        if self.is_established() && !was_established {
            (self.settings.watcher)(BridgeEvent::Established);
        }
        Ok(true)
    }

    /// The topic here of a message from the remote end. `None` if the message is only to be acknowledged.
    pub fn local_topic(
        &self,
        topic: TopicName<'_>,
        &Publish { payload, retain, .. }: &Publish<'_>,
        session: &Arc<Session>,
        router: &Router,
        turn: &mut Turn<'_>,
    ) -> Option<Vec<u8>> {
        let is_superseded = |local: &[u8]| {
            retain && self.reconciliation.as_ref().is_some_and(|it| it.owes_value(local, session, router))
        };
        let local = self.settings.inward.apply(topic.as_bytes());
        let is_echo = || session.lock().bridge_output().is_some_and(|output| output.is_echo(topic.as_bytes(), payload));
        let cause = match &local {
            None => "no rule of the bridge gives it a topic here; the remote session may hold an old subscription",
            Some(local) if TopicName::from_validated(local).is_deeper_than(turn.limits.max_topic_levels) => {
                "it has more levels than limits.max_topic_levels"
            }
            Some(_) if payload.len() > turn.limits.max_packet_size as usize => "it is over limits.max_packet_size",
            Some(_) if is_echo() => return None,
            Some(local) if is_superseded(local) => {
                session.lock().discard().count_on(Discard::Superseded, topic.as_bytes(), turn);
                return None;
            }
            Some(name) => {
                if retain {
                    session.lock().note_remote_value(name, turn);
                }
                return local;
            }
        };
        session.report(Refused::Publish, &topic.text(), &cause, turn);
        None
    }

    /// Pings, and sets how much may be sent. Returns whether messages are still held back.
    pub fn ping_and_pace(
        &mut self,
        session: &Arc<Session>,
        replies: &mut Replies,
        now: Timestamp,
    ) -> Result<bool, Close> {
        let mut session = session.lock();
        // Twice in each Keep Alive, so that an answer is due well before the link counts as dead [MQTT-3.1.2-20].
        if now >= self.next_ping {
            replies.bytes.extend(PINGREQ);
            self.next_ping = now + Duration::from_millis(u64::from(self.settings.keep_alive) * 500);
            self.pings_while_unanswered = if !self.has_answered_opening() || session.unanswered() > 0 {
                self.pings_while_unanswered + 1
            } else {
                0
            };
            if self.has_answered_ping && !self.settings.subscribed.is_empty() {
                (self.settings.watcher)(BridgeEvent::Trouble(SUBSCRIBE_IGNORED.into()));
            }
        } else if std::mem::take(&mut self.pings_again) {
            replies.bytes.extend(PINGREQ);
        }
        match self.exceeded {
            _ if self.pings_while_unanswered > MAX_PINGS_WHILE_UNANSWERED => return Err(Close::Unanswered),
            Some((since, exceeded)) if now >= since + MAX_OVER_QUOTA => return Err(Close::Refused(exceeded)),
            _ => {}
        }
        let more = self.allowed_by_rate(session.bridge_output().map_or(0, BridgeOutput::take_sent), now);
        session.set_window(self.window(), more);
        Ok(!self.is_established())
    }

    fn is_established(&self) -> bool {
        self.has_answered_opening() && !self.reconciliation.as_ref().is_some_and(Reconciliation::is_waiting)
    }

    fn has_answered_opening(&self) -> bool {
        self.has_answered_ping && self.settings.subscribed.is_empty()
    }

    fn window(&self) -> u16 {
        match &self.settings {
            _ if !self.is_established() => 0,
            BridgeSettings { starts_slowly: true, window, .. } => (self.accepted + 1).min((*window).into()) as u16,
            BridgeSettings { window, .. } => *window,
        }
    }

    /// How many more messages the rate lets go now, given that `sent` more have gone.
    fn allowed_by_rate(&mut self, sent: u64, now: Timestamp) -> u16 {
        let Some(each) = self.settings.max_rate.map(|rate| 1_000_000 / u64::from(rate)) else { return u16::MAX };
        let (now, burst) = (now.0.saturating_mul(1000), each.max(RATE_BURST));
        self.paced = self.paced.max(now.saturating_sub(burst)) + sent * each;
        let more = now.saturating_sub(self.paced) / each;
        let is_rested = self.paced + burst <= now;
        self.resumes = if is_rested {
            Timestamp::NEVER
        } else {
            Timestamp((self.paced + each).max(now + RATE_BURST / 10).div_ceil(1000))
        };
        more.min(u16::MAX.into()) as u16
    }

    pub fn is_paced(&self) -> bool {
        self.settings.max_rate.is_some()
    }

    pub fn deadline(&self) -> Timestamp {
        self.next_ping
            .min(self.resumes)
            .min(self.exceeded.map_or(Timestamp::NEVER, |(since, _)| since + MAX_OVER_QUOTA))
    }

    pub fn is_over_quota(&self) -> bool {
        self.exceeded.is_some()
    }

    pub fn note_over_quota(&mut self, exceeded: QuotaExceeded, now: Timestamp) {
        self.exceeded.get_or_insert((now, exceeded));
    }

    /// A refusal that may not be final ends the connection, with the message still in flight.
    #[cold]
    pub fn handle_answer(
        &mut self,
        Ack { id, fields }: &Ack<'_>,
        pipeline: &mut Pipeline<'_, '_>,
        turn: &mut Turn<'_>,
    ) -> Result<(), Close> {
        let sent =
            pipeline.publisher.lock().bridge_output().and_then(|output| output.take_answered(*id)).unwrap_or_default();
        self.pings_while_unanswered = 0;
        let refusal = || {
            let topic = clip(String::from_utf8_lossy(&sent.topic));
            format!("the remote end refused a message to {topic} with {}", explanation(fields))
        };
        match (fields.kind, fields.reason) {
            (PacketType::PubComp, _) => return Ok(()),
            // Unspecified error, Implementation specific error, Packet Identifier in use, and Quota exceeded.
            (_, reason @ ReasonCode(0x80 | 0x83 | 0x91 | 0x97)) => {
                return Err(Close::RemoteRefused(reason, refusal().into()));
            }
            (_, reason) if reason.is_failure() => (self.settings.watcher)(BridgeEvent::Trouble(refusal())),
            _ if sent.deletes_retained => {
                if let Some((reconciliation, topic)) =
                    self.reconciliation.as_ref().zip(self.settings.inward.apply(&sent.topic))
                {
                    reconciliation.repeat_deletion(&topic, pipeline, turn);
                }
            }
            _ => {}
        }
        self.accepted += 1;
        Ok(())
    }
}

/// The Reason Code, with the Reason String if there is one.
pub(super) fn explanation(fields: &ReasonFields<'_>) -> Box<str> {
    match fields.properties.text(Property::ReasonString) {
        Some(text) => clip(format_args!("{} ({text})", fields.reason)),
        None => fields.reason.to_string().into(),
    }
}

const SUBSCRIBE_IGNORED: &str =
    "the remote end has not answered a subscription; one without QoS 2 may ignore it, so set qos = 1";

/// The microseconds' worth of messages that may go at once.
const RATE_BURST: u64 = 100_000;

/// So many pings take two Keep Alives, so that a link which is dead altogether is found to be so first.
const MAX_PINGS_WHILE_UNANSWERED: u8 = 4;

/// How long the connection stays once a message of the remote end has been refused.
const MAX_OVER_QUOTA: Duration = Duration::from_secs(2);

//! The receiver's side of PUBLISH (section 4.3): Topic Aliases, QoS 2 exchanges, and the limits on both and on the rate.

use std::sync::Arc;

use foldhash::HashMap;

use super::close::Close;
use super::replies::Replies;
use crate::base::{Charge, Timestamp};
use crate::broker::journal::{Record, RepeatGuard};
use crate::broker::publish::{Origin, Pipeline, Refusal};
use crate::broker::session::Session;
use crate::broker::turn::Turn;
use crate::mqtt::codec::{PacketType, Publish, ReasonCode};
use crate::mqtt::{MessageRef, PacketId, QoS, TopicName};

pub(super) struct Publishes {
    pub aliases: Option<Box<Aliases>>,
    pub topic_alias_maximum: u16,
    /// The session has been told that its client publishes.
    pub is_known: bool,
    receive_maximum: u16,
    /// QoS 2 exchanges that the peer opened on this connection and has not released.
    open_exchanges: u16,
    /// The microsecond up to which its messages have used `limits.publish_rate`.
    paced: u64,
}

/// The Topic Aliases that the client has set on this connection.
#[derive(Default)]
pub(super) struct Aliases(HashMap<u16, (Box<[u8]>, Charge)>);

impl Publishes {
    pub fn new(receive_maximum: u16, topic_alias_maximum: u16) -> Self {
        Self { aliases: None, topic_alias_maximum, is_known: false, receive_maximum, open_exchanges: 0, paced: 0 }
    }

    pub fn topic_of(&self, alias: u16) -> Option<Box<[u8]>> {
        Some(self.aliases.as_ref()?.0.get(&alias)?.0.clone())
    }

    /// Sends a message down the pipeline and queues its acknowledgement. A refusal is for the caller to answer.
    ///
    /// It returns the refusal, if there is one. In a box, that is not copied through memory for each message that is accepted.
    #[inline(always)]
    pub fn accept(
        &mut self,
        topic: TopicName<'_>,
        publish: &Publish<'_>,
        pipeline: &mut Pipeline<'_, '_>,
        replies: &mut Replies,
        turn: &mut Turn<'_>,
    ) -> Result<Option<Box<Refusal>>, Close> {
        let (&Publish { qos, retain, id, expiry, payload, .. }, session) = (publish, pipeline.publisher);
        let exchange = id.filter(|_| qos == QoS::ExactlyOnce);
        if exchange.is_some_and(|id| !session.lock().inbound().open(id, turn)) {
            // A repeat is answered and not routed again [MQTT-4.3.3-10]. The answer queues behind the original's.
            replies.acknowledge_publish(publish, ReasonCode::SUCCESS);
            return Ok(None);
        }
        // The identifier is free for a new message [MQTT-4.3.3-9].
        let free_id = |turn: &mut Turn<'_>| exchange.map(|id| session.lock().inbound().close(id, turn));
        if id.is_some() && self.open_exchanges >= self.receive_maximum && replies.capabilities.version.is_v5() {
            free_id(turn);
            return Err(Close::ReceiveMaximum); // [MQTT-3.3.4-7]
        }
        let (topic, properties) = (topic.as_bytes(), &*publish.forwarded);
        let message = MessageRef { qos, retain, received: turn.now, expiry, topic, properties, payload };
        let origin = if id.is_some() { Origin::Acknowledged } else { Origin::Unacknowledged };
        let repeat_guard =
            exchange.filter(|_| session.is_durable()).map(|id| RepeatGuard::Inbound { session: session.id, id });
        let published = match pipeline.publish(&message, origin, repeat_guard, turn) {
            Ok(published) => published,
            Err(refusal) => {
                free_id(turn);
                return Ok(Some(refusal.into()));
            }
        };
        if repeat_guard.is_some() {
            turn.require_commit();
        }
        self.open_exchanges = self.open_exchanges.saturating_add(exchange.is_some().into());
        let is_taken = published.matched || retain;
        let reason = if is_taken { ReasonCode::SUCCESS } else { ReasonCode::NO_MATCHING_SUBSCRIBERS };
        replies.acknowledge_publish(publish, reason);
        Ok(None)
    }

    /// Takes PUBREL, and queues PUBCOMP.
    #[inline]
    pub fn complete(&mut self, id: PacketId, session: &Arc<Session>, replies: &mut Replies, turn: &mut Turn<'_>) {
        let was_open = session.lock().inbound().close(id, turn);
        if was_open && session.is_durable() {
            // Were PUBCOMP to go first, a crash would have the next message under this identifier taken for a repeat.
            turn.stage(&Record::InboundFreed { session: session.id, id });
            turn.require_commit();
        }
        self.open_exchanges = self.open_exchanges.saturating_sub(was_open.into());
        let reason = if was_open { ReasonCode::SUCCESS } else { ReasonCode::PACKET_IDENTIFIER_NOT_FOUND };
        replies.acknowledge(PacketType::PubComp, id, reason);
    }

    /// Counts a message. Once the client is a second's worth ahead of `rate`, returns until when it has to wait.
    pub fn pace(&mut self, rate: u32, now: Timestamp) -> Option<Timestamp> {
        self.paced = self.paced.max(now.0.saturating_mul(1000)).saturating_add(1_000_000 / u64::from(rate));
        Some(Timestamp((self.paced / 1000).saturating_sub(1000))).filter(|&until| until > now)
    }
}

impl Aliases {
    /// Sets or looks up a Topic Alias (section 3.3.4).
    pub fn resolve(
        &mut self,
        topic: Option<TopicName<'_>>,
        alias: u16,
        maximum: u16,
        turn: &mut Turn<'_>,
    ) -> Result<TopicName<'_>, Close> {
        if !(1..=maximum).contains(&alias) {
            return Err(Close::AliasOutOfRange(alias));
        } else if let Some(topic) = topic.map(|topic| topic.as_bytes()) {
            if topic.len() > ORDINARY_TOPIC && turn.env.budget.is_tight() {
                return Err(Close::NoMemory);
            }
            self.0.insert(alias, (topic.into(), turn.env.budget.charge(topic.len())));
        }
        let (topic, _) = self.0.get(&alias).ok_or(Close::AliasUnknown(alias))?;
        turn.work += topic.len() / 64;
        Ok(TopicName::from_validated(topic))
    }
}

/// A Topic Alias for a topic of more bytes needs memory to spare.
const ORDINARY_TOPIC: usize = 512;

//! The stages of publishing, in their order.

use std::sync::{Arc, LazyLock};

use super::checks::{authorize, validate};
use super::cluster;
use super::delaying::delay;
use super::delivery::deliver_burst;
use super::origin::{Origin, Publication, Published, Refusal};
use super::processing::process;
use super::stages::distribute;
use crate::auth::{Denial, Principal};
use crate::base::critical;
use crate::broker::journal::RepeatGuard;
use crate::broker::routing::{Route, Router, TrieReader};
use crate::broker::session::{Burst, Session};
use crate::broker::turn::Turn;
use crate::mqtt::codec::Version;
use crate::mqtt::{DelayedTopic, MessageRef, QoS};

/// Takes one publisher's messages for one turn. A run of them on one topic is authorized and matched once.
pub struct Pipeline<'t, 'r> {
    trie: &'t TrieReader<'r>,
    pub publisher: &'t Arc<Session>,
    /// What the HTTP hook has said about the topic of the next message.
    pub hook_answer: Option<Box<Result<(), Denial>>>,
    /// The route of the latest topic.
    route: Route<'t>,
    /// Messages for that route, which go before any later one does.
    burst: Burst,
    /// The publisher's, once a stream or a rule has needed it.
    principal: Option<Arc<Principal>>,
}

impl<'t, 'r> Pipeline<'t, 'r> {
    /// [`Self::finish`] must follow its last message.
    pub fn new(trie: &'t TrieReader<'r>, publisher: &'t Arc<Session>, burst: Burst) -> Self {
        Self { trie, publisher, hook_answer: None, route: Route::default(), burst, principal: None }
    }

    /// If the message is refused, it has reached nobody. If it is accepted, `repeat_guard` is stored with it.
    #[inline(always)]
    pub fn publish(
        &mut self,
        message: &MessageRef<'_>,
        origin: Origin,
        repeat_guard: Option<RepeatGuard>,
        turn: &mut Turn<'_>,
    ) -> Result<Published, Refusal> {
        let publication = Publication { message, publisher: self.publisher, origin, repeat_guard };
        // A QoS 2 exchange is open by now. After a panic in any stage, a repeat would be acknowledged and not routed.
        critical(
            #[inline(always)]
            || {
                let repeats_topic = self.route.is_for_topic(message.topic());
                if !repeats_topic {
                    self.flush(turn);
                    if let Some(delayed) = DelayedTopic::parse(message.topic())
                        && let Some(limits) = turn.settings.delayed()
                    {
                        return delay(publication, (delayed?, limits), self.hook_answer.take(), self.trie, turn);
                    }
                    validate(publication, turn)?;
                    authorize(publication, self.hook_answer.take())?;
                    self.find_route(publication, turn);
                }
                show_to_taps(publication, turn);
                if origin == Origin::Unacknowledged && self.route.takes_bursts(repeats_topic) && Burst::suits(message) {
                    return Ok(self.add_to_burst(message, turn));
                }
                self.flush(turn);
                if self.route.processors().is_empty() {
                    distribute(publication, &self.route, self.trie.router, &mut self.principal, turn)
                } else {
                    process(publication, &self.route, (self.trie, &mut self.principal), turn)
                }
            },
        )
    }

    pub fn router(&self) -> &Router {
        self.trie.router
    }

    /// Sends the burst on, if there is one.
    #[inline]
    pub fn flush(&mut self, turn: &mut Turn<'_>) {
        if !self.burst.is_empty() {
            if turn.partition.is_some() {
                cluster::relay_burst(&self.burst, &self.route, self.publisher, turn);
            }
            deliver_burst(&mut self.burst, &self.route, |session| session.id == self.publisher.id, turn);
        }
    }

    /// It must follow the last message, while the subscriptions are still held.
    #[inline]
    pub fn finish(&mut self, turn: &mut Turn<'_>) {
        self.flush(turn);
        if turn.partition.is_some() {
            // Whoever locks the subscriptions next takes it that the journal has all that went by the earlier routes.
            turn.submit();
        }
    }

    #[inline]
    fn find_route(&mut self, Publication { message, origin, .. }: Publication<'_>, turn: &mut Turn<'_>) {
        let dedup_rules = if origin.is_new() || origin == Origin::Due { &turn.dedup[..] } else { &[] };
        turn.work += self.route.find(message.topic(), self.trie.subscriptions(), dedup_rules);
        self.route.find_remote(turn);
        if origin == Origin::System {
            self.route.keep_connected();
        }
    }

    /// The fast path, for a message that none of the later stages would touch.
    #[inline(always)]
    fn add_to_burst(&mut self, message: &MessageRef<'_>, turn: &mut Turn<'_>) -> Published {
        self.burst.push(message);
        turn.work += self.route.recipient_count();
        if self.burst.is_full() {
            self.flush(turn);
        }
        Published { matched: true, duplicate: false }
    }
}

#[inline]
fn show_to_taps(Publication { message, publisher, origin, .. }: Publication<'_>, turn: &Turn<'_>) {
    if let Some(taps) = turn.taps.filter(|_| origin != Origin::System) {
        taps.record_message(message, &publisher.client_id);
    }
}

/// For a publisher that has no connection. The caller must not hold the lock on the subscriptions.
pub fn publish_one(
    router: &Router,
    publisher: &Arc<Session>,
    message: &MessageRef<'_>,
    (origin, repeat_guard): (Origin, Option<RepeatGuard>),
    turn: &mut Turn<'_>,
) -> Result<Published, Refusal> {
    let trie = router.reader();
    let mut pipeline = Pipeline::new(&trie, publisher, Burst::new(Version::V5, turn.now, 0));
    let outcome = pipeline.publish(message, origin, repeat_guard, turn);
    pipeline.finish(turn);
    outcome
}

/// Publishes one of the broker's own messages. A retained value is sent only if it has changed.
pub fn announce(router: &Router, topic: &str, payload: &str, retain: bool, turn: &mut Turn<'_>) {
    let (topic, payload, received) = (topic.as_bytes(), payload.as_bytes(), turn.now);
    let message = MessageRef { qos: QoS::AtMostOnce, retain, received, expiry: None, topic, properties: &[], payload };
    let is_unchanged =
        || router.sys_topics.retained.read().get(topic).is_some_and(|last| last.message.view().payload == payload);
    if !(retain && is_unchanged()) {
        // No stage refuses it.
        publish_one(router, &SYSTEM, &message, (Origin::System, None), turn).ok();
    }
}

static SYSTEM: LazyLock<Arc<Session>> = LazyLock::new(|| Session::internal("$SYS"));

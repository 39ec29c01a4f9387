//! Matching and delivering the messages that a partition of a cluster has been sent.

use serde::Deserialize;
use smallvec::SmallVec;

use super::delivery::{deliver, deliver_burst};
use super::origin::Origin;
use crate::broker::cluster::{Publish, RelayItem, StreamTargets};
use crate::broker::journal::{Record, SessionId, StreamEntry};
use crate::broker::queue::SpaceNeeded;
use crate::broker::routing::{Route, Router, TrieReader};
use crate::broker::session::{Burst, Session};
use crate::broker::turn::Turn;
use crate::config::Overflow;
use crate::mqtt::codec::Version;
use crate::mqtt::{DeliveryOptions, MessageRef, QoS, RoutedMessage, TopicName};
use crate::observe::Discard;

/// Takes the messages of one turn. A run of them on one topic is matched once.
pub struct Arrivals<'t, 'r> {
    trie: &'t TrieReader<'r>,
    route: Route<'t>,
}

impl<'t, 'r> Arrivals<'t, 'r> {
    pub fn new(trie: &'t TrieReader<'r>) -> Self {
        Self { trie, route: Route::default() }
    }

    fn find_route(&mut self, topic: TopicName<'_>, version: u64, turn: &mut Turn<'_>) {
        turn.routes_version = version;
        if !self.route.is_for_topic(topic) {
            turn.work += self.route.find(topic, self.trie.subscriptions(), &[]);
        }
    }

    /// For a message from the inbox. Its publisher has been answered, so it is taken however full the store is. Returns
    /// its route.
    pub fn deliver(&mut self, publish: &Publish<'_>, turn: &mut Turn<'_>) -> &Route<'t> {
        let &Publish { version, publisher, was_checked, ref streams, ref message } = publish;
        self.find_route(message.topic(), version, turn);
        let is_checked_here = !was_checked && turn.settings.storage.overflow == Overflow::Refuse;
        self.deliver_one(
            message,
            publisher,
            is_checked_here.then(|| SpaceNeeded { size: message.size(), fits_store: true }),
            turn,
        );
        if let Some(&StreamTargets { ref names, user, wall_offset }) = streams.as_ref() {
            let own = names.iter().filter(|name| turn.own_partition().has_stream(name)).collect::<SmallVec<[_; 2]>>();
            let streams: SmallVec<_> =
                own.iter().filter_map(|name| self.trie.router.streams.id_for(name, turn)).collect();
            if !streams.is_empty() {
                let entry = StreamEntry { wall_offset, publisher, user, dead_letter: None, message: *message };
                turn.stage(&Record::Streamed {
                    repeat_guard: None,
                    request: None,
                    recipients: SmallVec::new(),
                    streams,
                    entry,
                });
            }
        }
        &self.route
    }

    fn deliver_one(&self, message: &MessageRef<'_>, publisher: &str, space: Option<SpaceNeeded>, turn: &mut Turn<'_>) {
        let is_publisher = |session: &Session| *session.client_id == *publisher;
        let recipients = deliver((message, Origin::Acknowledged), is_publisher, &self.route, space, turn).stored;
        if !recipients.is_empty() {
            turn.stage(&Record::Publish { repeat_guard: None, request: None, recipients, message: *message });
        }
    }
}

/// Delivers the QoS 0 messages of a frame. `None` if the rest of it cannot be read.
pub fn take_relayed(mut frame: &[u8], router: &Router, turn: &mut Turn<'_>) -> Option<()> {
    let trie = router.reader();
    let mut arrivals = Arrivals::new(&trie);
    while !frame.is_empty() {
        match take(&mut frame)? {
            RelayItem::Run { version, publisher, is_v5, count } => {
                let mut burst = Burst::new(if is_v5 { Version::V5 } else { Version::V311 }, turn.now, frame.len());
                let flush = |burst: &mut Burst, route: &Route<'_>, turn: &mut Turn<'_>| {
                    (!burst.is_empty())
                        .then(|| deliver_burst(burst, route, |session| *session.client_id == *publisher, turn));
                };
                for index in 0..count {
                    let message: MessageRef<'_> = take(&mut frame)?;
                    if index == 0 || !arrivals.route.is_for_topic(message.topic()) {
                        flush(&mut burst, &arrivals.route, turn);
                        arrivals.find_route(TopicName::new(message.topic).ok()?, version, turn);
                    }
                    if Burst::suits(&message) && message.properties.is_empty() && arrivals.route.takes_bursts(count > 1)
                    {
                        burst.push(&message);
                    } else {
                        flush(&mut burst, &arrivals.route, turn);
                        arrivals.deliver_one(&MessageRef { qos: QoS::AtMostOnce, ..message }, publisher, None, turn);
                    }
                }
                flush(&mut burst, &arrivals.route, turn);
            }
            RelayItem::Give { session, options, message } => give(session, &options, message, turn),
        }
    }
    turn.submit();
    Some(())
}

fn give(session: SessionId, options: &DeliveryOptions, message: MessageRef<'_>, turn: &mut Turn<'_>) {
    let options = DeliveryOptions { qos: QoS::AtMostOnce, ..options.clone() };
    match Session::find(session, turn.env) {
        Some(session) => session.lock().take_forwarded(&mut RoutedMessage::borrowed(message), &options, turn),
        None => turn.observers.discards.count(&mut None, &"(between nodes)".into(), Discard::Offline, 1),
    }
}

fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Option<T> {
    let value;
    (value, *bytes) = postcard::take_from_bytes(bytes).ok()?;
    Some(value)
}

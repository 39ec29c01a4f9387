//! Who subscribes to a topic, and what becomes of an operator's message for each.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::state::AdminState;
use crate::broker::session::Session;
use crate::broker::shared::Group;
use crate::mqtt::{QoS, TopicName, topic};
use crate::observe::Discard;

pub(super) struct Subscriber {
    pub session: Arc<Session>,
    pub group: Option<Arc<Group>>,
    pub qos: QoS,
}

/// A Shared Subscription counts as one recipient.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct RecipientCounts {
    /// Those that are connected, and have been handed it.
    pub online: u64,
    /// Those for which it waits until they return.
    pub offline: u64,
    /// Those that do not get it, by reason.
    pub discarded: BTreeMap<String, u64>,
}

/// The recipients of a message that is about to be published.
pub(super) struct Audience {
    counts: RecipientCounts,
    /// The sessions that are online, with how many messages each had lost for the reasons that only sending shows.
    online: Vec<(Arc<Session>, [u64; WHEN_SENDING.len()])>,
}

/// Each session once for itself and once for each group. Members come first, so that many plain subscribers cannot hide them.
pub(super) fn subscribers(admin: &AdminState, topic: TopicName<'_>) -> Vec<Subscriber> {
    let mut all = Vec::new();
    admin.broker().router.subscriptions.read().matches(topic, &mut |found| {
        let (plain, groups) = found.all();
        let of = |session: &Arc<Session>, group, qos| Subscriber { session: session.clone(), group, qos };
        all.extend(plain.iter().map(|subscriber| of(&subscriber.session, None, subscriber.options.qos)));
        for group in groups {
            all.extend(group.lock().members().map(|(session, options)| of(session, Some(group.clone()), options.qos)));
        }
    });
    let key = |one: &Subscriber| {
        (one.group.is_none(), one.group.as_ref().map(|group| group.filter.clone()), one.session.client_id.clone())
    };
    all.sort_by_cached_key(|one| (key(one), std::cmp::Reverse(one.qos)));
    all.dedup_by_key(|one| key(one));
    all
}

/// The names of those that keep a topic's messages.
pub(super) fn streams(admin: &AdminState, topic: TopicName<'_>) -> Vec<String> {
    let matches = |filter: &String| topic::overlap(filter.as_bytes(), topic.as_bytes());
    let all = admin.broker().router.streams.all();
    all.values().filter(|stream| stream.filters().iter().any(matches)).map(|stream| stream.name.to_string()).collect()
}

impl Audience {
    pub fn of(admin: &AdminState, topic: TopicName<'_>, qos: QoS) -> Self {
        let mut audience = Self { counts: RecipientCounts::default(), online: Vec::new() };
        let is_same_group =
            |a: &Subscriber, b: &Subscriber| a.group.as_ref().zip(b.group.as_ref()).is_some_and(|(a, b)| a.id == b.id);
        for members in subscribers(admin, topic).chunk_by(is_same_group) {
            let readers = Vec::from_iter(members.iter().filter(|member| member.session.may_read(topic)));
            match readers.iter().find(|reader| reader.session.lock().is_present()) {
                Some(Subscriber { session, group: None, .. }) => audience.online.push((session.clone(), lost(session))),
                Some(_) => audience.counts.online += 1,
                None if readers.is_empty() => audience.counts.discard(Discard::Denied),
                None if readers.iter().any(|reader| reader.qos.min(qos) > QoS::AtMostOnce) => {
                    audience.counts.offline += 1
                }
                None => audience.counts.discard(Discard::Offline),
            }
        }
        audience
    }

    /// To be called once the message has been published.
    pub fn outcome(self) -> RecipientCounts {
        let Self { mut counts, online } = self;
        for (session, before) in online {
            match lost(&session).into_iter().zip(before).position(|(now, before)| now > before) {
                Some(index) => counts.discard(WHEN_SENDING[index]),
                None => counts.online += 1,
            }
        }
        counts
    }
}

impl RecipientCounts {
    fn discard(&mut self, reason: Discard) {
        *self.discarded.entry(reason.name().into()).or_default() += 1;
    }
}

fn lost(session: &Arc<Session>) -> [u64; WHEN_SENDING.len()] {
    let session = session.lock();
    WHEN_SENDING.map(|reason| session.discarded(reason))
}

const WHEN_SENDING: [Discard; 3] = [Discard::TooLarge, Discard::Slow, Discard::Unmapped];

//! Who subscribes to a topic, and what becomes of an operator's message for each.

use std::collections::BTreeMap;
use std::iter;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::state::AdminState;
use crate::broker::session::Session;
use crate::broker::shared::Group;
use crate::mqtt::{MessageRef, QoS, SubscriptionOptions, TopicName, topic};
use crate::observe::Discard;

pub(super) struct Subscriber {
    pub session: Arc<Session>,
    pub group: Option<Arc<Group>>,
    pub options: SubscriptionOptions,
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
    /// The sessions that are online, each with the QoS that it gets and what it had lost before.
    online: Vec<(Arc<Session>, QoS, [u64; WHEN_SENDING.len()])>,
}

/// Each session once for itself and once for each group. Members come first, so that many plain subscribers cannot hide them.
pub(super) fn subscribers(admin: &AdminState, topic: TopicName<'_>) -> Vec<Subscriber> {
    let mut all = Vec::new();
    admin.broker().router.subscriptions.read().matches(topic, &mut |found| {
        let (plain, groups) = found.all();
        let of = |session: &Arc<Session>, group, options| Subscriber { session: session.clone(), group, options };
        all.extend(plain.iter().map(|subscriber| of(&subscriber.session, None, subscriber.options)));
        for group in groups {
            all.extend(group.lock().members().map(|(session, options)| of(session, Some(group.clone()), options)));
        }
    });
    let key = |one: &Subscriber| {
        (one.group.is_none(), one.group.as_ref().map(|group| group.filter.clone()), one.session.client_id.clone())
    };
    // One that is moving in a cluster counts at its new partition.
    all.retain(|one| !one.session.lock().is_leaving());
    all.sort_by_cached_key(|one| (key(one), std::cmp::Reverse(one.options.qos)));
    all.dedup_by_key(|one| key(one));
    all
}

/// The names of those that keep a topic's messages.
pub(super) fn streams(admin: &AdminState, topic: TopicName<'_>) -> Vec<String> {
    let matches = |filter: &String| topic::overlap(filter.as_bytes(), topic.as_bytes());
    let all = admin.broker().router.streams.all();
    all.values().filter(|stream| stream.filters().iter().any(matches)).map(|stream| stream.name.to_string()).collect()
}

impl Subscriber {
    /// A bridge may raise it, so as to queue what is published at QoS 0.
    pub fn qos_for(&self, published: QoS, retain: bool) -> QoS {
        let least = if retain { self.session.kind.min_retained_qos() } else { QoS::AtMostOnce };
        self.options.delivery_options(published, retain).qos.max(least)
    }
}

impl Audience {
    pub fn of(message: &MessageRef<'_>, admin: &AdminState) -> Self {
        let mut audience = Self { counts: RecipientCounts::default(), online: Vec::new() };
        let is_same_group =
            |a: &Subscriber, b: &Subscriber| a.group.as_ref().zip(b.group.as_ref()).is_some_and(|(a, b)| a.id == b.id);
        let qos = |reader: &Subscriber| reader.qos_for(message.qos, message.retain);
        for members in subscribers(admin, message.topic()).chunk_by(is_same_group) {
            let readers = Vec::from_iter(members.iter().filter(|member| member.session.may_read(message.topic())));
            match readers.iter().find(|reader| reader.session.lock().is_present()) {
                Some(reader @ Subscriber { session, group: None, .. }) => {
                    audience.online.push((session.clone(), qos(reader), lost(session)));
                }
                Some(_) => audience.counts.online += 1,
                None if readers.is_empty() => audience.counts.discard(Discard::Denied),
                None if readers.iter().any(|reader| qos(reader) > QoS::AtMostOnce) => audience.counts.offline += 1,
                None => audience.counts.discard(Discard::Offline),
            }
        }
        audience
    }

    /// To be called as soon as the message has been routed, so that the discards of others are not taken for its own.
    pub fn outcome(self) -> RecipientCounts {
        let Self { mut counts, online } = self;
        for (session, qos, before) in online {
            let grown =
                iter::zip(WHEN_SENDING, iter::zip(lost(&session), before)).filter(|(_, (now, then))| now > then);
            match grown.map(|(reason, _)| reason).find(|&reason| reason != Discard::Slow || qos == QoS::AtMostOnce) {
                Some(reason) => counts.discard(reason),
                None => counts.online += 1,
            }
        }
        counts
    }
}

impl RecipientCounts {
    pub(super) fn add(&mut self, other: Self) {
        (self.online, self.offline) = (self.online + other.online, self.offline + other.offline);
        other.discarded.into_iter().for_each(|(reason, count)| *self.discarded.entry(reason).or_default() += count);
    }

    fn discard(&mut self, reason: Discard) {
        *self.discarded.entry(reason.name().into()).or_default() += 1;
    }
}

fn lost(session: &Arc<Session>) -> [u64; WHEN_SENDING.len()] {
    let session = session.lock();
    WHEN_SENDING.map(|reason| session.discarded(reason))
}

const WHEN_SENDING: [Discard; 3] = [Discard::TooLarge, Discard::Slow, Discard::Unmapped];

//! The stages that give a message to its recipients, and tell the journal of those that need it stored.

use std::sync::Arc;

use smallvec::SmallVec;

use super::origin::{Origin, Publication, Published};
use crate::base::critical;
use crate::broker::dead_letters::{self, Letter};
use crate::broker::dedup::RequestId;
use crate::broker::journal::{Recipient, Record, SessionId, StreamEntry, StreamId};
use crate::broker::queue::{Persistence, SpaceNeeded};
use crate::broker::routing::{Route, Subscriber};
use crate::broker::session::{Burst, Session};
use crate::broker::turn::Turn;
use crate::mqtt::{DeliveryOptions, MessageRef, QoS, RoutedMessage};
use crate::observe::Discard;

#[derive(Default)]
pub(super) struct Recipients {
    /// Whether the message has any recipient.
    matched: bool,
    /// The queues that get the message through the journal.
    pub stored: SmallVec<[Recipient; 2]>,
}

/// Offers the message to each session and group. One that lacks `space_to_check` counts it as discarded.
#[inline(always)]
pub(super) fn deliver(
    (message, origin): (&MessageRef<'_>, Origin),
    is_publisher: impl Fn(&Session) -> bool,
    route: &Route<'_>,
    space_to_check: Option<SpaceNeeded>,
    turn: &mut Turn<'_>,
) -> Recipients {
    let (mut routed, mut recipients) = (RoutedMessage::borrowed(*message), Recipients::default());
    turn.work += route.recipient_count();
    for matched in route.sessions() {
        let mut options = DeliveryOptions::default();
        if !merge_options(&mut options, matched, message.qos, message.retain, &is_publisher) {
            continue;
        } else if origin == Origin::System {
            options.qos = QoS::AtMostOnce;
        }
        let mut session = matched[0].session.lock();
        let need = space_to_check.filter(|_| options.qos != QoS::AtMostOnce);
        let persistence = if let Some(Err(exceeded)) = need.map(|need| session.admits(need, turn)) {
            session.discard_over_quota(exceeded, message, &options, turn);
            Persistence::Unneeded
        } else {
            session.offer(&mut routed, &options, turn)
        };
        drop(session);
        recipients.add(matched[0].session.id, persistence, &options, turn);
    }
    for &group in route.groups() {
        let options = message.as_published();
        let mut locked = group.lock();
        let persistence = if let Some(Err(exceeded)) = space_to_check.map(|need| locked.admits(need, turn)) {
            locked.discard_over_quota(exceeded, message, turn);
            Persistence::Unneeded
        } else {
            locked.offer(&mut routed, &options, turn)
        };
        drop(locked);
        recipients.add(group.id, persistence, &options, turn);
    }
    for Subscriber { session, options } in route.denied() {
        session.lock().deny(message, &options.delivery_options(message.qos, message.retain), turn);
    }
    recipients
}

/// One record has the message, its recipients and streams, its repeat guard and its request id, so that a crash keeps all or none.
#[inline(always)]
pub(super) fn record(
    Publication { message, repeat_guard, .. }: Publication<'_>,
    Recipients { matched, stored }: Recipients,
    streamed: Option<(&[StreamId], StreamEntry<'_>)>,
    mut request_id: RequestId<'_>,
    turn: &mut Turn<'_>,
) -> Published {
    let request = request_id.remember(turn.limits.max_request_ids);
    let matched = matched || streamed.is_some();
    if let Some((streams, entry)) = streamed {
        let is_awaited = message.qos != QoS::AtMostOnce || !stored.is_empty() || turn.has_followers();
        let record = Record::Streamed {
            repeat_guard,
            request,
            recipients: stored,
            streams: SmallVec::from_slice(streams),
            entry,
        };
        if is_awaited {
            turn.stage(&record)
        } else {
            turn.stage_lazily(&record)
        }
        if message.qos != QoS::AtMostOnce {
            turn.require_commit();
        }
    } else if stored.is_empty() {
        if let Some(request) = request {
            turn.stage(&Record::Request(request));
        }
        turn.stage_repeat_guard(repeat_guard);
    } else {
        turn.stage(&Record::Publish { repeat_guard, request, recipients: stored, message: *message });
    }
    if request.is_some() {
        // The journal has it before the lock on the ids is let go, so the answer to a repeat waits for the same commit.
        turn.submit();
        turn.require_commit();
    }
    Published { matched, ..Published::default() }
}

/// For a message that repeats the request `id`. Its answer waits until the first is committed.
#[cold]
pub(super) fn discard_duplicate(publication: Publication<'_>, id: &str, turn: &mut Turn<'_>) -> Published {
    let (Publication { message, publisher, .. }, reason) = (publication, Discard::Duplicate);
    let mut session = publisher.lock();
    session.discard().count(reason, 1, turn);
    session.discard().set_example(reason, || format!("{id:.200} on {:.200}", message.topic().text()));
    drop(session);
    if message.qos != QoS::AtMostOnce {
        let (publisher, options) = (&publisher.client_id, &message.as_published());
        dead_letters::keep(
            Letter { reason: reason.name(), detail: "", recipient: None, publisher, user: None, message, options },
            turn,
        );
    }
    turn.stage_repeat_guard(publication.repeat_guard);
    turn.require_commit();
    Published { matched: true, duplicate: true }
}

/// Discards a message that has reached nobody, against its publisher. It becomes a dead letter at any QoS, and an answer
/// to it waits for that.
#[cold]
pub(super) fn discard_unrouted(
    publisher: &Arc<Session>,
    message: &MessageRef<'_>,
    reason: Discard,
    detail: &str,
    turn: &mut Turn<'_>,
) {
    let mut session = publisher.lock();
    session.discard().count_on(reason, message.topic, turn);
    session.discard().set_example(reason, || format!("on {:.200}, {detail}", message.topic().text()));
    let principal = session.principal().clone();
    drop(session);
    let (publisher, user, options) = (&publisher.client_id, principal.identity.user(), &message.as_published());
    dead_letters::keep(
        Letter { reason: reason.name(), detail, recipient: None, publisher, user, message, options },
        turn,
    );
    if message.qos != QoS::AtMostOnce && turn.env.dead_letters.are_on() {
        turn.require_commit();
    }
}

/// Gives the messages of a burst to the sessions on their `route`, and empties it.
pub(super) fn deliver_burst(
    burst: &mut Burst,
    route: &Route<'_>,
    is_publisher: impl Fn(&Session) -> bool,
    turn: &mut Turn<'_>,
) {
    for matched in route.sessions() {
        let mut options = DeliveryOptions::default();
        if merge_options(&mut options, matched, QoS::AtMostOnce, false, &is_publisher) {
            critical(|| matched[0].session.lock().offer_burst(burst, &options, turn));
        }
    }
    burst.clear();
}

/// Works out the one copy that a session gets for all of its `matched` subscriptions, and says whether it gets any.
#[inline(always)]
pub(super) fn merge_options(
    merged: &mut DeliveryOptions,
    matched: &[&Subscriber],
    qos: QoS,
    retain: bool,
    is_publisher: impl Fn(&Session) -> bool,
) -> bool {
    let mut is_wanted = false;
    for Subscriber { session, options } in matched {
        // [MQTT-3.8.3-3]
        if !(options.no_local && is_publisher(session)) {
            options.merge_into(merged, qos, retain);
            if retain {
                merged.qos = merged.qos.max(session.kind.min_retained_qos());
            }
            is_wanted = true;
        }
    }
    is_wanted
}

impl Recipients {
    #[inline(always)]
    fn add(&mut self, session: SessionId, persistence: Persistence, options: &DeliveryOptions, turn: &mut Turn<'_>) {
        self.matched = true;
        if persistence != Persistence::Unneeded {
            self.stored.push(Recipient { session, options: options.clone() });
        }
        if persistence == Persistence::Durable {
            turn.require_commit();
        }
    }
}

//! How sessions end, and when Wills are published.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::context::Context;
use super::registry::Registration;
use super::state::Manager;
use crate::base::Timestamp;
use crate::broker::cluster::Partition;
use crate::broker::journal::{CommitPoint, RepeatGuard};
use crate::broker::publish::{Origin, publish_one};
use crate::broker::session::{Eviction, Session};
use crate::mqtt::MessageRef;
use crate::observe::{Ending, Event, Refused, clip};

impl Manager {
    /// The one place that decides, for an offline session, whether its Will is due and whether it ends
    /// [MQTT-3.1.2-8] [MQTT-4.1.0-2]. It sets a deadline for what is not due yet.
    pub(super) fn check_deadline(&mut self, client_id: &Arc<str>, cx: &mut Context<'_, '_>) {
        self.sessions.cancel_deadline(client_id);
        let Some(registration) = self.sessions.get_mut(client_id).filter(|_| !self.cluster.is_handing_over(client_id))
        else {
            return;
        };
        if registration.ends_at() <= cx.turn.now {
            let cause =
                if registration.expiry == 0 { Ending::WithConnection } else { Ending::Expired(registration.expiry) };
            return self.end(client_id, cause, cx);
        } else if registration.deadline() <= cx.turn.now {
            publish_will(registration, cx);
        }
        let deadline = registration.deadline();
        if deadline != Timestamp::NEVER {
            let client_id = registration.session.client_id.clone();
            self.sessions.deadlines.insert((deadline, client_id));
        }
    }

    /// Ends the client id's session, if it has one, which must be offline.
    pub(super) fn end(&mut self, client_id: &Arc<str>, cause: Ending, cx: &mut Context<'_, '_>) {
        let Some(mut registration) = self.sessions.remove(client_id) else { return };
        let (session, subscriptions) = (registration.session.clone(), registration.filters.len());
        if subscriptions > 0 || cause != Ending::WithConnection {
            cx.turn.observers.recorder.record(client_id, cx.turn.now, Event::SessionEnded { cause, subscriptions });
        }
        let is_unsubscribed = self.subscriptions.remove_all(&mut registration, cx);
        if is_unsubscribed {
            return_to_groups(&session, cx);
        } else if session.is_durable() {
            // If the broker stops before the rest are removed, the session ends at the next start.
            registration.expiry = 0;
            registration.record_description(cx.turn);
        }
        publish_will(&mut registration, cx);
        if session.is_durable() {
            cx.turn.require_commit();
        }
        if cx.turn.partition.is_some() {
            self.cluster.offline_holders.forget(&session);
            self.cluster.claims.release_later(client_id, cx.turn.until_sent());
        }
        if is_unsubscribed {
            session.lock().end(cx.turn);
        }
    }

    /// Goes on with ending sessions that had too many subscriptions for one turn.
    pub(super) fn finish_endings(&mut self, cx: &mut Context<'_, '_>) {
        while let Some(session) = self.subscriptions.remove_more(cx) {
            return_to_groups(&session, cx);
            session.lock().end(cx.turn);
        }
    }

    /// Ends a session, once its connection has let go if it has one. The reply is dropped if there is no session.
    pub(super) fn delete(
        &mut self,
        client_id: &Arc<str>,
        reply: oneshot::Sender<CommitPoint>,
        cx: &mut Context<'_, '_>,
    ) {
        let Some(registration) = self.sessions.get(client_id) else { return };
        if registration.is_online() {
            registration.session.lock().evict(Eviction::Kicked, cx.turn);
            self.deletions.insert(client_id.clone(), reply);
        } else {
            self.end(client_id, Ending::Deleted, cx);
            // A bridge that is still configured loses only its queue.
            self.update_bridge(client_id, cx);
            reply.send(cx.turn.take_commit_point()).ok();
        }
    }

    /// Tells the groups whose messages an offline session holds, so that they can take them back.
    pub(super) fn report_unacknowledged(&mut self, session: &Arc<Session>, cx: &mut Context<'_, '_>) {
        let groups = Some(session.lock()).filter(|locked| !locked.is_online()).map(|locked| locked.source_groups());
        for group in groups.into_iter().flatten().filter_map(|id| cx.router.groups.get(id)) {
            let mut group = group.lock();
            group.add_offline_holder(session);
            group.reclaim_from_offline(cx.turn);
        }
        if cx.turn.partition.is_some() {
            self.cluster.offline_holders.add(session, cx.turn);
        }
    }
}

/// Publishes the session's Will, if it has one.
fn publish_will(registration: &mut Registration, cx: &mut Context<'_, '_>) {
    let Some(will) = registration.will.take() else { return };
    cx.unlock_trie();
    let (session, turn) = (&registration.session, &mut *cx.turn);
    // Its Message Expiry Interval starts now.
    let message = MessageRef { received: turn.now, ..will.message.view() };
    let repeat_guard = session.lock().is_stored().then_some(RepeatGuard::Will { session: session.id });
    let topic = message.topic().text();
    if let Err(refusal) = publish_one(cx.router, session, &message, (Origin::Will, repeat_guard), turn) {
        turn.stage_repeat_guard(repeat_guard);
        session.report(Refused::Will, &topic, &refusal, turn);
    } else {
        let (delay, offline_since) = (will.delay, registration.offline_since.unwrap_or(turn.now));
        let event = Event::WillPublished { topic: clip(&topic), delay, offline_since };
        turn.observers.recorder.record(&session.client_id, turn.now, event);
    }
}

/// Has its groups take back what a session that ends has not acknowledged.
pub(super) fn return_to_groups(session: &Arc<Session>, cx: &mut Context<'_, '_>) {
    let groups = session.lock().source_groups();
    for group in groups.into_iter().filter_map(|id| cx.router.groups.get(id)) {
        group.lock().take_back(session, cx.turn);
    }
    if let Some(Partition { cluster, .. }) = cx.turn.partition {
        let groups = session.lock().remote_source_groups();
        for group in groups.into_iter().filter(|&group| cluster.state().has_other_member(group, &session.client_id)) {
            session.lock().return_to_remote_group(group, false, cx.turn);
        }
    }
}

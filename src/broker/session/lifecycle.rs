//! A session across connections: attaching, detaching, ending, and coming back from the store.

use std::sync::atomic::Ordering::Relaxed;

use super::bridge_output::BridgeOutput;
use super::inflight::{Exchange, FromGroup, Inflight, Phase, Resend, ResendFrom};
use super::link::{Link, LinkSettings, TopicRewrite};
use super::replay_cursor::ReplayCursor;
use super::state::LockedSession;
use super::unsent::first_phase;
use crate::base::Timestamp;
use crate::broker::discarding::Lost;
use crate::broker::environment::Environment;
use crate::broker::journal::{Description, Record, Urgency, WillRef};
use crate::broker::queue::Queue;
use crate::broker::recovered::{StoredExchange, StoredReplayedExchange, StoredSession, StoredSharedExchange};
use crate::broker::turn::Turn;
use crate::mqtt::{Delivery, Metadata};
use crate::observe::{ConnectionInfo, Discard, Event};

impl LockedSession<'_> {
    pub fn attach(
        &mut self,
        settings: LinkSettings,
        connection_info: ConnectionInfo,
        bridge_output: Option<BridgeOutput>,
        turn: &Turn<'_>,
    ) {
        let mount_point = self.state.principal.listener_policy.auth.mount_point.clone();
        let rewrite = bridge_output.map(TopicRewrite::Bridge).or(mount_point.map(TopicRewrite::Unmount));
        self.state.link = Some(Link::new(settings, connection_info, rewrite, turn.settings.storage.session_quota));
        let count = self.unsent().filter(|exchange| exchange.dup).count();
        if count > 0 {
            turn.observers.recorder.record(&self.session.client_id, turn.now, Event::Resent { count });
        }
    }

    /// Tells the store of the session, or of a change to it.
    pub fn record_description(
        &mut self,
        expiry: u32,
        offline_since: Option<Timestamp>,
        will: Option<WillRef<'_>>,
        turn: &mut Turn<'_>,
    ) {
        self.register(turn.env);
        let (client_id, principal) = (&self.session.client_id, &self.state.principal);
        let (user, listener) = (principal.identity.owner(), &principal.listener_policy.name);
        let description = Description { client_id, user, listener, expiry, offline_since, will };
        turn.record(&Record::Session { session: self.session.id, description }, Urgency::Now);
    }

    /// Tells the store what the session's rights rest on, behind its description.
    pub fn record_login(&mut self, turn: &mut Turn<'_>) {
        let login = self.state.principal.identity.stored_login();
        turn.record(&Record::Login { session: self.session.id, login }, Urgency::Now);
    }

    pub(super) fn register(&mut self, env: &Environment) {
        if let Some(store) = env.store.as_ref().filter(|_| !self.state.stored) {
            store.consumers.insert(self.session.id, self.session.clone());
            self.state.stored = true;
        }
    }

    /// Forgets the connection. What was in flight is resent on the next one [MQTT-4.4.0-1].
    pub fn detach(&mut self, turn: &mut Turn<'_>) {
        let unsent = self.state.link.take().map_or(0, |link| link.overflow_count());
        self.discard().count(Discard::Offline, unsent as u64, turn);
        for index in (0..self.state.inflight.len()).rev() {
            if self.state.inflight.get(index).is_some_and(|exchange| exchange.phase == Phase::Dropped) {
                self.finish(index);
            }
        }
        self.flush(turn);
        for index in 0..self.state.inflight.len() {
            self.state.inflight.update(index, |exchange| {
                exchange.on_wire = false;
                exchange.set_declined(false);
                exchange.unload();
            });
        }
        if let Some(pending) = &mut self.state.pending {
            pending.queue.unload();
            pending.has_declined = false;
            pending.credits.clear();
            pending.replays.iter_mut().for_each(ReplayCursor::unload);
            // A newer value published at QoS 0 while the client is away reaches it by no other way.
            pending.retained_cursors.cover_later_versions();
        }
        self.shrink();
    }

    /// For a session that the process leaves without ending it. Counts what goes with the process.
    pub fn discard_unstored(&mut self, turn: &mut Turn<'_>) {
        let unrecorded = self.state.inflight.iter().filter(|exchange| !exchange.is_recorded && exchange.is_owed());
        let mut all = Vec::from_iter(unrecorded.map(|exchange| exchange.lost(self.session.id)));
        all.extend(self.state.pending.iter_mut().flat_map(|pending| pending.queue.take_unstored()).map(Lost::InMemory));
        all.into_iter().for_each(|lost| self.discard().lost(Discard::SessionEnded, lost, turn));
    }

    /// Discards all that is left. The session must have no subscriptions by now.
    pub fn end(&mut self, turn: &mut Turn<'_>) {
        self.flush(turn);
        let queue = self.state.pending.take().map(|pending| pending.queue).unwrap_or_default();
        let (queued, inflight) = (queue.amount(), std::mem::take(&mut self.state.inflight));
        let mut all = Vec::new();
        inflight.iter().filter(|it| it.is_owed()).for_each(|exchange| exchange.lost(self.session.id).add_to(&mut all));
        all.extend(queue.into_lost(self.session.id).chain(self.take_held().into_iter().map(Lost::InMemory)));
        all.into_iter().for_each(|lost| self.discard().lost(Discard::SessionEnded, lost, turn));
        if let Some(store) = turn.env.store.as_ref().filter(|_| self.state.stored) {
            store.consumers.remove(&self.session.id);
            turn.record(&Record::End { session: self.session.id }, Urgency::Now);
            store.journal.note_freed(queued.bytes + u64::from(inflight.quota_bytes()));
        }
        self.cancel_sweep(turn);
    }

    /// Takes back what the store kept, apart from subscriptions.
    pub fn restore(&mut self, stored: &mut StoredSession, turn: &Turn<'_>) {
        self.register(turn.env);
        let shared = |group, expiry| ResendFrom::Shared(FromGroup { group, expiry, is_declined: false });
        self.state.inflight = Inflight::restored(stored.inflight.drain(..).map(|(id, exchange)| {
            let (metadata, lsn, resend) = match exchange {
                StoredExchange::Sent(lsn, metadata) => {
                    return Exchange::restored(id, Phase::Restored, metadata, Some(lsn), None);
                }
                StoredExchange::Released => {
                    return Exchange::restored(id, Phase::AwaitingPubComp, Metadata::default(), None, None);
                }
                StoredExchange::Shared(exchange) => {
                    let StoredSharedExchange { options, group, lsn, metadata } = *exchange;
                    (metadata, Some(lsn), Resend::ready(None, options, shared(group, metadata.expiry)))
                }
                StoredExchange::Retained(exchange) => {
                    let resend_from = ResendFrom::Retained(exchange.message());
                    (exchange.key().metadata, None, Resend::ready(None, exchange.options.clone(), resend_from))
                }
                StoredExchange::Replayed(exchange) => {
                    let StoredReplayedExchange { options, stream, offset, metadata } = *exchange;
                    (metadata, None, Resend::ready(None, options, ResendFrom::Stream(stream, offset)))
                }
                StoredExchange::Copy(Delivery { message, options }, from) => {
                    let metadata = message.view().metadata();
                    let resend_from = from.map_or(ResendFrom::Own, |group| shared(group, metadata.expiry));
                    (metadata, None, Resend::ready(Some(message), options, resend_from))
                }
            };
            Exchange::restored(id, first_phase(resend.options.qos), metadata, lsn, Some(resend))
        }));
        self.pending().queue = Queue::restored(stored.queue, stored.queue_expiry);
        self.pending().inbound.0 = std::mem::take(&mut stored.inbound).into();
        for (filter, from) in stored.retained_cursors.drain(..) {
            if let Ok(index) = stored.subscriptions.binary_search_by(|(subscribed, _)| subscribed.cmp(&filter)) {
                self.start_retained(&filter, stored.subscriptions[index].1, from, u64::MAX);
            }
        }
        self.schedule_sweep(turn);
        self.shrink();
    }

    pub(super) fn cancel_sweep(&mut self, turn: &Turn<'_>) {
        if self.session.is_swept.swap(false, Relaxed) {
            turn.env.sweeps.cancel(self.session.id);
        }
    }
}

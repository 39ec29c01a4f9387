//! Applying a client's rights to its session.
//!
//! Reading is checked when a message is routed, and again when it is sent after any wait, since a reload or another
//! user's resume may have come in between.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tracing::warn;

use super::Session;
use super::link::Eviction;
use super::state::LockedSession;
use crate::auth::{Access, Denial, ListenerPolicies, Principal, Renewal};
use crate::broker::turn::Turn;
use crate::mqtt::{DeliveryOptions, MessageRef, TopicName};
use crate::observe::{Discard, Event, Refused, clip, short};

impl Session {
    #[inline]
    pub fn is_restricted(&self) -> bool {
        self.restricted.load(Relaxed)
    }

    #[inline]
    pub fn may_read(self: &Arc<Self>, topic: TopicName<'_>) -> bool {
        !self.is_restricted() || self.lock().may_read(topic)
    }

    pub fn principal(self: &Arc<Self>) -> Arc<Principal> {
        self.lock().principal().clone()
    }

    /// Says that something which the client asked for on `topic` was not done.
    #[cold]
    pub fn report(self: &Arc<Self>, what: Refused, topic: &str, cause: &dyn Display, turn: &Turn<'_>) {
        turn.observers.meters.refusals[what as usize].add(1);
        let event = Event::Refused { what, topic: clip(topic), cause: clip(cause) };
        turn.observers.recorder.record(&self.client_id, turn.now, event);
        if turn.observers.fault_log.admits() {
            let (client, principal, topic, cause) =
                (short(&self.client_id), self.principal(), short(topic), clip(cause));
            let (user, address) = (principal.identity.user().map(short), principal.peer.address);
            match what {
                Refused::Publish => warn!(client, user, %address, topic, %cause, "publish refused"),
                Refused::Retention => warn!(client, user, %address, topic, %cause, "message not retained"),
                Refused::Will => warn!(client, user, %address, topic, %cause, "Will refused"),
                Refused::Subscription => warn!(client, user, %address, filter = topic, %cause, "subscription refused"),
            }
        }
    }

    /// Says which of the subscriptions that it has from another policy the hook refuses.
    pub fn report_refused_filters(self: &Arc<Self>, turn: &Turn<'_>) {
        for filter in self.principal().refused_filters() {
            self.report(Refused::Subscription, filter, &Denial::HookRefusedTopic, turn);
        }
    }

    /// Checks the client against `listener_policies`, and disconnects it if they would not admit it, saying why. Checking
    /// a certificate is slow, so it is done without the lock.
    pub fn renew(self: &Arc<Self>, listener_policies: &ListenerPolicies, turn: &mut Turn<'_>) -> Option<Arc<Denial>> {
        while let Some(old) = Some(self.principal()).filter(|principal| !principal.is_current(listener_policies)) {
            let Renewal { principal, revoked } = old.renew(&self.client_id, listener_policies);
            let mut locked = self.lock();
            if Arc::ptr_eq(locked.principal(), &old) {
                locked.set_principal(principal);
                if matches!(revoked, Some(Denial::UserDeleted)) && locked.is_stored() {
                    locked.record_login(turn);
                }
                let denial = Arc::new(revoked.filter(|_| locked.is_online())?);
                locked.evict(Eviction::Revoked(denial.clone()), turn);
                return Some(denial);
            }
        }
        None
    }
}

impl LockedSession<'_> {
    #[inline]
    pub fn principal(&self) -> &Arc<Principal> {
        &self.state.principal
    }

    pub fn set_principal(&mut self, principal: Arc<Principal>) {
        self.session.restricted.store(principal.rights.are_restricted(), Relaxed);
        self.state.principal = principal;
    }

    #[inline]
    pub fn may_read(&self, topic: TopicName<'_>) -> bool {
        self.state.principal.rights.allows(Access::Read, topic.as_bytes())
            && self.remote_member().is_none_or(|member| !member.barred.contains(topic.as_bytes()))
    }

    /// Whether a message may be sent. If not, it is counted as denied, and becomes no dead letter.
    #[inline]
    pub(super) fn check_may_read(&mut self, topic: TopicName<'_>, turn: &Turn<'_>) -> bool {
        let allowed = self.may_read(topic);
        if !allowed {
            self.discard().count_on(Discard::Denied, topic.as_bytes(), turn);
            self.explain_denial(topic);
        }
        allowed
    }

    /// Discards a message that matched a subscription, and that the client may not read.
    #[cold]
    pub fn deny(&mut self, message: &MessageRef<'_>, options: &DeliveryOptions, turn: &mut Turn<'_>) {
        if !self.is_reached_elsewhere(turn) {
            self.discard_denied(message, options, turn);
        }
    }

    #[cold]
    pub(super) fn discard_denied(&mut self, message: &MessageRef<'_>, options: &DeliveryOptions, turn: &mut Turn<'_>) {
        self.discard().message(Discard::Denied, message, options, turn);
        self.explain_denial(message.topic());
    }

    #[cold]
    fn explain_denial(&self, topic: TopicName<'_>) {
        let Principal { identity, rights, peer, .. } = &*self.state.principal;
        let Some(counts) = &self.state.discards else { return };
        counts.set_example(Discard::Denied, || {
            let user = identity.user().unwrap_or("(none)");
            let decision = rights.explain(Access::Read, topic.as_bytes());
            format!("{:.200} for user {user:.200} at {}: {}", topic.text(), peer.address, clip(decision))
        });
    }
}

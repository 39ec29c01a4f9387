//! The sessions of bridges. Each exists from its configuration on, so messages are queued before any connection.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::command::BridgeSubscriptions;
use super::context::Context;
use super::state::Manager;
use super::subscriptions::{SubscriptionChange, SubscriptionRequest};
use crate::auth::Principal;
use crate::broker::session::{Lifetime, PeerKind, Session};
use crate::mqtt::SubscriptionOptions;
use crate::mqtt::codec::RetainHandling;
use crate::observe::{Ending, Refused};

impl Manager {
    pub(super) fn set_bridges(&mut self, bridges: Vec<BridgeSubscriptions>, cx: &mut Context<'_, '_>) {
        let configured = BTreeSet::from_iter(bridges.iter().map(|(client_id, _)| client_id.clone()));
        self.bridges = Some(bridges);
        for client_id in (&self.sessions.bridges - &configured).iter().chain(&configured) {
            self.update_bridge(client_id, cx);
        }
    }

    /// What the bridge with this client id subscribes to.
    pub(super) fn configured_bridge(&self, client_id: &str) -> Option<&[(Box<str>, SubscriptionOptions)]> {
        self.bridges.iter().flatten().find(|(bridge, _)| **bridge == *client_id).map(|(_, filters)| &filters[..])
    }

    /// Brings a bridge's session in line with the configuration. One that is not configured takes no more messages, and
    /// stays only if it holds some. Any other client id is left alone.
    pub(super) fn update_bridge(&mut self, client_id: &Arc<str>, cx: &mut Context<'_, '_>) {
        let is_arriving = self.sessions.get(client_id).is_some_and(|it| it.session.lock().is_arriving());
        if self.bridges.is_none() || is_arriving {
            return;
        } else if !self.owns(client_id, cx.turn) {
            return self.acquire(client_id, cx);
        } else if let Some(filters) = self.configured_bridge(client_id) {
            return drop(self.set_up_bridge(client_id, filters.to_vec(), cx));
        } else if !self.sessions.bridges.contains(client_id) {
            return;
        }
        let session = self.set_up_bridge(client_id, Vec::new(), cx);
        let backlog = session.lock().backlog();
        let messages = backlog.queued.count + backlog.in_flight as u64;
        if messages > 0 {
            let advice = "configure it again to send them, or run `darter sessions delete`";
            tracing::warn!(client = &**client_id, messages, advice, "a bridge that was removed still holds messages");
        } else if !session.lock().is_online() {
            self.end(client_id, Ending::Deleted, cx);
        }
    }

    /// Makes sure that the session exists, with just these subscriptions.
    fn set_up_bridge(
        &mut self,
        client_id: &Arc<str>,
        filters: Vec<(Box<str>, SubscriptionOptions)>,
        cx: &mut Context<'_, '_>,
    ) -> Arc<Session> {
        let size = self.sessions.get(client_id).map(|registration| registration.size);
        let lifetime = if cx.turn.env.store.is_some() { Lifetime::Durable } else { Lifetime::Process };
        let (kind, principal) = (PeerKind::Bridge, Principal::internal("bridge"));
        let new = || Session::new(self.subscriptions.new_id(), client_id.clone(), kind, lifetime, principal.clone());
        let registration = self.sessions.get_or_insert(client_id, &principal, size.unwrap_or(0), new);
        if size.is_none() {
            registration.offline_since = Some(cx.turn.now);
            registration.record_description(cx.turn);
        }
        let existing = registration.filters.iter().map(|(filter, _)| Box::from(filter));
        let stale = existing.filter(|old| filters.iter().all(|(new, _)| new != old)).collect();
        self.subscriptions.change(registration, SubscriptionChange::Unsubscribe(stale), cx);
        let retain_handling = RetainHandling::IfNew;
        let request = |(filter, options)| SubscriptionRequest {
            filter,
            options,
            retain_handling,
            is_replay: false,
            permission: Ok(()),
        };
        let change = SubscriptionChange::Subscribe(filters.into_iter().map(request).collect());
        let outcomes = self.subscriptions.change(registration, change, cx).outcomes;
        for (filter, cause) in outcomes.into_iter().filter_map(Result::err) {
            registration.session.report(Refused::Subscription, &filter, &cause, cx.turn);
        }
        registration.session.clone()
    }
}

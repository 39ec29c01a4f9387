//! Keeping up with the sessions that other nodes hold, so that publishers here reach them. A back end calls these.

use std::sync::Arc;

use super::context::Context;
use super::registry::session_size;
use super::state::Manager;
use crate::auth::Principal;
use crate::broker::backend::RemoteSession;
use crate::broker::recovered::StoredSession;
use crate::broker::session::{Lifetime, PeerKind, Session};
use crate::mqtt::SubscriptionOptions;

impl Manager {
    /// New sessions and groups are numbered from here on.
    pub fn set_last_id(&mut self, id: u64) {
        self.subscriptions.last_id = id;
    }

    pub fn update_remote(&mut self, remote: &RemoteSession, cx: &mut Context<'_, '_>) {
        let &RemoteSession { id, ref client_id, ref identity, ref listener, expiry, holder, is_online } = remote;
        let principal =
            Principal::restored(identity.clone(), client_id, listener, &cx.turn.settings.listener_policies.load());
        let new = || {
            Session::new(id, client_id.clone(), PeerKind::of_stored(client_id), Lifetime::Durable, principal.clone())
        };
        let registration =
            self.sessions.get_or_insert(client_id, &principal, session_size(client_id, &principal, expiry, None), new);
        let mut session = registration.session.lock();
        let has_come_or_gone = session.is_present() != is_online;
        session.set_principal(principal);
        session.set_holder(holder, is_online);
        drop(session);
        if has_come_or_gone {
            self.subscriptions.note_presence(registration, cx.turn);
        }
    }

    /// Removes the subscription if there are no `options`.
    pub fn set_remote_subscription(
        &mut self,
        client_id: &str,
        filter: &str,
        options: Option<SubscriptionOptions>,
        cx: &mut Context<'_, '_>,
    ) {
        match (self.sessions.get_mut(client_id), options) {
            (Some(registration), Some(options)) => drop(self.subscriptions.insert(registration, filter, options, cx)),
            (Some(registration), None) => self.subscriptions.remove(registration, filter, cx),
            (None, _) => {}
        }
    }

    pub fn end_remote(&mut self, client_id: &Arc<str>, cx: &mut Context<'_, '_>) {
        if let Some(mut registration) = self.sessions.remove(client_id) {
            self.subscriptions.remove_all(&mut registration, cx);
        }
    }

    /// Sends the answers that waited for the requests to sync up to `number`.
    pub fn handle_synced(&mut self, number: u64, cx: &Context<'_, '_>) {
        self.confirmations.confirm(number, cx.router);
    }

    /// For a back end that could not store logins until now.
    pub fn record_logins(&self, cx: &mut Context<'_, '_>) {
        let sessions = self.sessions.parts().flatten().map(|registration| &registration.session);
        for session in sessions.filter(|session| !session.is_remote() && session.principal().has_login_to_store()) {
            session.lock().record_login(cx.turn);
        }
    }

    /// Makes a remote session this broker's own. Its subscriptions are here already.
    pub(super) fn adopt(&mut self, mut stored: StoredSession, cx: &mut Context<'_, '_>) {
        let Some(registration) = self.sessions.get_mut(&stored.client_id) else { return };
        registration.restore(&mut stored, cx.turn);
        self.subscriptions.note_presence(registration, cx.turn);
        self.check_deadline(&stored.client_id, cx);
    }
}

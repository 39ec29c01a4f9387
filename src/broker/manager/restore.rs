//! Carrying on from what the store recovered.

use std::sync::Arc;

use super::context::Context;
use super::registry::{Will, session_size};
use super::state::Manager;
use crate::auth::{Identity, Principal};
use crate::broker::cluster::Partition;
use crate::broker::recovered::{Recovered, StoredSession};
use crate::broker::routing::Router;
use crate::broker::session::{Lifetime, PeerKind, Session};
use crate::broker::shared::Group;
use crate::broker::turn::Turn;
use crate::observe::{Ending, Event, clip};

impl Manager {
    /// A client that was connected when the broker stopped counts as having lost its connection now. So its Will is
    /// published, or starts its delay or its grace, before any client can connect.
    pub fn restore(&mut self, recovered: Recovered, router: &Router, turn: &mut Turn<'_>) {
        let Recovered { next_session, mut sessions, groups, received, .. } = recovered;
        (self.subscriptions.last_id, self.cluster.received) = (next_session.0.saturating_sub(1), received);
        let cx = &mut Context::new(router, turn);
        for stored in groups {
            let group = Group::new(stored.id, &stored.filter);
            group.lock().restore(stored, cx.turn);
            // Only a repaired store can hold two groups with one filter.
            self.subscriptions.end_group_if_empty(&group.filter, cx);
            self.subscriptions.add_group(group, cx);
        }
        sessions.sort_unstable_by_key(|stored| stored.id);
        let sessions = Vec::from_iter(sessions.into_iter().map(|stored| self.restore_session(stored, cx)));
        // The members of a cluster's groups are in the control log.
        if cx.turn.partition.is_none() {
            self.end_empty_groups(cx);
        }
        for session in &sessions {
            self.check_deadline(&session.client_id, cx);
            self.report_unacknowledged(session, cx);
        }
    }

    pub(super) fn end_empty_groups(&mut self, cx: &mut Context<'_, '_>) {
        self.groups().iter().for_each(|group| self.subscriptions.end_group_if_empty(&group.filter, cx));
    }

    pub(super) fn restore_session(&mut self, mut stored: StoredSession, cx: &mut Context<'_, '_>) -> Arc<Session> {
        let (id, client_id) = (stored.id, stored.client_id.clone());
        // An earlier session with this client id may not have finished ending.
        self.end(&client_id, Ending::CleanStart, cx);
        let identity = Identity::stored(stored.user.as_deref(), stored.login.as_deref());
        let principal =
            Principal::restored(identity, &client_id, &stored.listener, &cx.turn.settings.listener_policies.load());
        let will = stored.will.clone().map(|(delay, message)| Will { message, delay });
        let size = session_size(&client_id, &principal, stored.expiry, will.as_ref());
        let new = || {
            Session::new(id, client_id.clone(), PeerKind::of_stored(&client_id), Lifetime::Durable, principal.clone())
        };
        let registration = self.sessions.get_or_insert(&client_id, &principal, size, new);
        if let Some(node) =
            cx.turn.partition.filter(|_| stored.offline_since.is_none()).and_then(Partition::departed_node)
        {
            cx.turn.observers.recorder.record(&client_id, cx.turn.now, Event::Adopted { node: clip(node) });
        }
        let transfer = stored.transfer.take();
        registration.restore(&mut stored, cx.turn);
        for (filter, options) in &stored.subscriptions {
            let cursor =
                stored.replays.binary_search_by_key(&filter, |(replayed, _)| replayed).ok().and_then(|index| {
                    let (stream, position) = stored.replays[index].1;
                    Some((cx.router.streams.get(stream)?, position))
                });
            match cursor {
                Some((stream, position)) => {
                    self.subscriptions.insert_replay(registration, (filter, *options), &stream, (position, true))
                }
                None => drop(self.subscriptions.insert(registration, filter, *options, cx)),
            }
        }
        let session = registration.session.clone();
        if let Some((transfer, held)) = transfer.map(|transfer| *transfer) {
            session.lock().resume_transfer(transfer, held, cx.turn);
            self.note_transfer(&session, transfer);
        }
        session
    }
}

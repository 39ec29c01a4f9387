//! Giving a client id up to another partition: its connection goes, and then its session ends or moves.

use std::sync::Arc;

use super::loader::Loader;
use super::state::{Awaited, Handover, PartitionWork};
use crate::auth::{Address, Denial};
use crate::broker::cluster::{Item, SessionRequest, SyncKind};
use crate::broker::journal::{PartitionId, SessionId};
use crate::broker::manager::connecting::note_takeover;
use crate::broker::manager::context::Context;
use crate::broker::manager::registry::Registration;
use crate::broker::manager::state::Manager;
use crate::broker::session::Eviction;
use crate::broker::turn::Turn;
use crate::observe::{Ending, UserAndAddress, clip};

impl Manager {
    /// The partition `from` has a client for an id that it takes this one to hold. It asks again if it gets no answer.
    pub(super) fn handle_request(&mut self, from: PartitionId, request: &SessionRequest<'_>, cx: &mut Context<'_, '_>) {
        let &SessionRequest { epoch, client_id: name, contender, user, address, clean_start, version } = request;
        let (client_id, client) = (Arc::from(name), cx.turn.own_partition().cluster.keys.client(name));
        let work = &self.cluster;
        let is_busy = work.handovers.contains_key(name)
            || work.untaken.contains(name)
            || work.claims.claimed.contains_key(&client);
        let is_stale =
            cx.turn.own_partition().cluster.state().summary.partitions.get(&from).is_none_or(|it| it.epoch != epoch);
        if is_busy || is_stale || self.configured_bridge(name).is_some() {
            return;
        }
        self.check_deadline(&client_id, cx);
        self.note_session_ages(cx.turn);
        // The client id may have left and come back since. Then the connection that asked has long been served.
        let is_later = |it: &Registration| self.cluster.session_ages.has_come_after(it.session.id, version);
        if !self.owns(name, cx.turn) || self.sessions.get(name).is_some_and(is_later) {
            return cx.turn.send(from, &Item::Retry { client_id: name });
        }
        let mut ends = clean_start;
        if let Some(holder) = self.sessions.get(name) {
            match holder.session.principal().yields_to(contender, name) {
                Ok(may_resume) => ends |= !may_resume,
                Err(denial) => {
                    let owner = if let Denial::SessionOwned(owner) = &denial { owner } else { "" };
                    return cx.turn.send(from, &Item::Refuse { client_id: name, contender: contender.owner, owner });
                }
            }
            if holder.is_online() {
                holder.session.lock().evict(Eviction::TakenOver, cx.turn); // [MQTT-3.1.4-3]
                let newcomer =
                    UserAndAddress { user: user.map(clip), address: address.map_or(Address::Unknown, Address::Ip) };
                note_takeover(&holder.session, newcomer, cx.turn);
            }
        }
        self.begin_handover(&client_id, (from, ends), cx);
    }

    pub(super) fn note_session_ages(&mut self, turn: &Turn<'_>) {
        let version = || turn.own_partition().cluster.state().summary.version;
        self.cluster.session_ages.note(SessionId(self.subscriptions.last_id), version);
    }

    pub(super) fn begin_handover(
        &mut self,
        client_id: &Arc<str>,
        (to, ends): (PartitionId, bool),
        cx: &mut Context<'_, '_>,
    ) {
        self.cluster.handovers.insert(client_id.clone(), Handover { to, ends, awaited: None });
        self.advance_handover(client_id, cx);
    }

    /// Does what can be done now for the client id's handover, if there is one. One without a session ends with its release.
    #[inline]
    pub(in crate::broker::manager) fn advance_handover(&mut self, client_id: &Arc<str>, cx: &mut Context<'_, '_>) {
        // A stop leaves the sessions to the partition's next owner.
        let Some(&Handover { to, ends, .. }) = self.cluster.handovers.get(client_id).filter(|_| !self.is_closing)
        else {
            return;
        };
        let Some(registration) = self.sessions.get(client_id).filter(|it| !it.is_online()) else { return };
        if ends {
            self.cancel_will_in_grace(client_id, cx.turn);
            self.end(client_id, Ending::CleanStart, cx); // [MQTT-3.1.2-4]
        } else if !cx.turn.own_partition().cluster.state().takes_sessions(to) {
            self.cluster.handovers.remove(client_id).and_then(|it| it.awaited).map(|it| it.loader.close(cx.turn));
            self.check_deadline(client_id, cx);
            self.serve_waiting(client_id, cx);
        } else if !registration.session.lock().is_arriving() {
            self.move_when_ready(client_id, cx);
        }
    }

    fn move_when_ready(&mut self, client_id: &Arc<str>, cx: &mut Context<'_, '_>) {
        self.sessions.cancel_deadline(client_id);
        let PartitionWork { handovers, syncs, .. } = &mut *self.cluster;
        let Some((handover, registration)) = handovers.get_mut(client_id).zip(self.sessions.get(client_id)) else {
            return;
        };
        let awaited = handover.awaited.get_or_insert_with(|| Awaited {
            commit: cx.turn.until_sent(),
            sync: if registration.filters.has_shared() { syncs.request_with_marker(SyncKind::Routed) } else { 0 },
            loader: Loader::new(self.subscriptions.new_id()),
        });
        let is_ready = awaited.loader.load(&registration.session, cx.turn)
            && awaited.commit <= cx.turn.committed()
            && syncs.has_passed(SyncKind::Routed, awaited.sync);
        if is_ready
            && let Some(Handover { to, awaited: Some(Awaited { loader, .. }), .. }) = handovers.remove(client_id)
        {
            self.export(client_id, to, &loader.close(cx.turn), cx);
        }
    }
}

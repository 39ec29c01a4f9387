//! Getting a client id for a connection that waits, or for a bridge.

use std::sync::Arc;
use std::time::Duration;

use super::state::Handover;
use crate::auth::{Address, Denial, Principal};
use crate::base::Timestamp;
use crate::broker::cluster::{Change, ClientKey, Item, Partition, SessionRequest};
use crate::broker::journal::{CommitPoint, PartitionId};
use crate::broker::manager::command::AttachError;
use crate::broker::manager::context::Context;
use crate::broker::manager::state::Manager;
use crate::broker::session::PeerKind;
use crate::broker::turn::Turn;
use crate::observe::{Ending, short};

impl Manager {
    /// Whether it may give the client id a session, or a connection. A single node always may.
    #[inline]
    pub(in crate::broker::manager) fn owns(&self, client_id: &str, turn: &Turn<'_>) -> bool {
        let is_held = || self.sessions.get(client_id).is_some() || self.cluster.claims.is_unreleased(client_id);
        turn.partition.is_none()
            || (self.cluster.is_open() && is_held() && !self.cluster.handovers.contains_key(client_id))
    }

    /// Claims the client id if it is free, and otherwise asks its holder, unless that has just been asked.
    pub(in crate::broker::manager) fn acquire(&mut self, client_id: &Arc<str>, cx: &mut Context<'_, '_>) {
        let (Partition { id, cluster, .. }, now) = (cx.turn.own_partition(), cx.turn.now);
        let waiting = self.waiting_connections.get(client_id).into_iter().flatten().find(|it| !it.reply.is_closed());
        if waiting.is_none() && self.configured_bridge(client_id).is_none() {
            self.waiting_connections.remove(client_id);
            self.cluster.claims.asked.remove(client_id);
            return;
        } else if self.cluster.handovers.contains_key(client_id) || self.cluster.untaken.contains(client_id) {
            return;
        }
        let Some(holder) = cluster.holder(cluster.keys.client(client_id)).filter(|holder| holder != id) else {
            return self.cluster.claims.claim(client_id, cx.turn);
        };
        // A holder that is busy does not answer. A request to one that has died waits in its inbox.
        let interval = if waiting.is_some() { ASKING_INTERVAL } else { BRIDGE_ASKING_INTERVAL };
        let is_silent = || cluster.state().node_at_home_in(holder).is_some_and(|node| node.is_suspect());
        let has_asked =
            |&(asked, at): &(PartitionId, Timestamp)| asked == holder && (now < at + interval || is_silent());
        if self.cluster.claims.asked.get(client_id).is_some_and(has_asked) {
            return;
        }
        let principal = waiting.map_or_else(|| Principal::internal("bridge"), |attach| attach.principal.clone());
        let request = SessionRequest {
            epoch: cx.turn.own_partition().epoch,
            client_id,
            contender: principal.as_contender(),
            user: principal.identity.user(),
            address: if let Address::Ip(address) = principal.peer.address { Some(address) } else { None },
            clean_start: waiting.is_some_and(|attach| attach.clean_start),
            version: cluster.state().summary.version,
        };
        cx.turn.send(holder, &Item::Request(request));
        self.cluster.claims.asked.insert(client_id.clone(), (holder, now));
    }

    pub(super) fn handle_claimed(&mut self, client: ClientKey, is_granted: bool, cx: &mut Context<'_, '_>) {
        let Some(client_id) = self.cluster.claims.claimed.remove(&client) else { return };
        match self.sessions.get(&client_id).map(|registration| registration.session.lock().is_arriving()) {
            None if is_granted => self.cluster.claims.release_later(&client_id, CommitPoint(0)),
            Some(false) if !is_granted => self.end_contested(&client_id, cx),
            _ => {}
        }
        self.cluster.is_granting = is_granted;
        self.serve_waiting(&client_id, cx);
        self.cluster.is_granting = false;
    }

    /// For an imported session whose client has been quicker, and has connected to another node.
    fn end_contested(&mut self, client_id: &Arc<str>, cx: &mut Context<'_, '_>) {
        tracing::warn!(client = short(client_id), "a stored session ends, since its client id has a later one");
        self.end(client_id, Ending::CleanStart, cx);
        self.cluster.claims.forget(client_id);
    }

    /// The holder has said that `contender` may not have the session, which belongs to `owner`.
    pub(super) fn handle_refusal(&mut self, client_id: &str, (contender, owner): (Option<&str>, &str)) {
        let Some(waiting) = self.waiting_connections.get_mut(client_id) else { return };
        let (refused, rest) = waiting.drain(..).partition(|attach| attach.principal.identity.owner() == contender);
        *waiting = rest;
        for attach in refused {
            drop(attach.reply.send(Err(AttachError::Denied(Denial::SessionOwned(owner.into())))));
        }
    }

    /// For when the client id may have come, or may have to be asked for again.
    pub(super) fn serve_waiting(&mut self, client_id: &Arc<str>, cx: &mut Context<'_, '_>) {
        self.cluster.claims.asked.remove(client_id);
        if PeerKind::of_stored(client_id) == PeerKind::Bridge {
            self.update_bridge(client_id, cx);
        }
        self.attach_waiting(client_id, cx);
    }

    /// Asks again where a holder has changed, or has been silent.
    pub(super) fn repeat_requests(&mut self, cx: &mut Context<'_, '_>) {
        for client_id in Vec::from_iter(self.cluster.claims.asked.keys().cloned()) {
            self.acquire(&client_id, cx);
        }
    }

    /// Releases the client ids that have no session any more.
    pub(super) fn release_due(&mut self, cx: &mut Context<'_, '_>) {
        while let Some(client_id) = self.cluster.claims.pop_due(cx.turn.committed()) {
            if self.sessions.get(&client_id).is_none() {
                cx.turn.announce(&Change::Release(cx.turn.own_partition().cluster.keys.client(&client_id)));
                if let Some(Handover { to, .. }) = self.cluster.handovers.remove(&client_id) {
                    cx.turn.send(to, &Item::Retry { client_id: &client_id });
                    self.serve_waiting(&client_id, cx);
                }
            }
        }
    }
}

const ASKING_INTERVAL: Duration = Duration::from_secs(1);
/// A bridge stays where it runs, until it has left that node's configuration.
const BRIDGE_ASKING_INTERVAL: Duration = Duration::from_secs(10);

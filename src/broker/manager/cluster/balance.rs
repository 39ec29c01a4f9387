//! Moving offline sessions to the nodes that have fewer, and ending a partition that has none left and is no node's home.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::broker::cluster::{Change, Partition, SyncKind};
use crate::broker::journal::PartitionId;
use crate::broker::manager::context::Context;
use crate::broker::manager::registry::Registration;
use crate::broker::manager::state::Manager;
use crate::broker::session::PeerKind;
use crate::broker::turn::Turn;

impl Manager {
    pub(super) fn balance(&mut self, cx: &mut Context<'_, '_>) {
        let Partition { id, cluster, .. } = cx.turn.own_partition();
        let (under_way, now) = (self.cluster.handovers.len() + self.cluster.leaving.len(), cx.turn.now);
        let own = self.sessions.len() as u64;
        if under_way > MAX_TRANSFERS / 2 || own == self.online as u64 || cluster.state().has_suspect_node() {
            return;
        }
        let homes = Vec::from_iter(
            cluster.state().summary.nodes.values().filter(|node| !node.is_draining).map(|node| node.home),
        );
        let load = |home: &PartitionId| Some((cluster.loads.lock().get(home)?.sessions, *home));
        let mut others = BTreeSet::from_iter(homes.iter().filter(|home| *home != id).filter_map(load));
        let (gives_all, room) = (!homes.contains(id), MAX_TRANSFERS - under_way);
        let mut count = room;
        if !gives_all {
            // The others' figures are a moment old, so each round has to end before the next is planned.
            if under_way > 0 {
                self.cluster.next_balancing = now + PAUSE;
            }
            count = if now < self.cluster.next_balancing { 0 } else { room.min(surplus(own, &others) as usize) };
        }
        // A client that has only just gone is likely to return, to whichever node.
        let is_idle = |it: &Registration| {
            it.session.kind == PeerKind::Client && it.offline_since.is_some_and(|since| since + IDLE < now)
        };
        let is_left_behind = cluster.state().node_at_home_in(*id).is_none();
        let may_move = |it: &&Registration| {
            let is_wanted =
                is_left_behind || is_idle(it) || (gives_all && !it.is_online() && it.session.kind == PeerKind::Client);
            // An imported session may turn out not to have its client id.
            let is_claiming = || self.cluster.claims.claimed.contains_key(&cluster.keys.client(&it.session.client_id));
            is_wanted
                && !is_claiming()
                && !self.cluster.handovers.contains_key(&it.session.client_id)
                && !it.session.lock().is_arriving()
        };
        let count = if others.is_empty() { 0 } else { count };
        let chosen = Vec::from_iter(
            self.sessions.parts().flatten().filter(may_move).take(count).map(|it| it.session.client_id.clone()),
        );
        if chosen.len() < count && !gives_all {
            self.cluster.next_balancing = now + IDLE;
        }
        for client_id in chosen {
            let Some((sessions, to)) = others.pop_first() else { break };
            others.insert((sessions + 1, to));
            self.begin_handover(&client_id, (to, false), cx);
        }
    }

    /// It ends once all that was sent to it has been read, and all that it has sent has arrived.
    pub(super) fn remove_if_empty(&mut self, turn: &mut Turn<'_>) {
        let Partition { id, cluster, .. } = turn.own_partition();
        let is_empty = self.cluster.len() + self.subscriptions.ended.len() == 0 && self.sessions.len() == 0;
        let state = cluster.state();
        let is_in_transfer =
            || state.summary.transfers.iter().any(|(transfer, state)| transfer.from == *id || state.to == *id);
        let (is_unused, version) =
            (is_empty && state.node_at_home_in(*id).is_none() && !is_in_transfer(), state.summary.version);
        drop(state);
        match self.cluster.emptied {
            _ if !is_unused || turn.env.dead_letters.lock().pending() > 0 => self.cluster.emptied = None,
            None => self.cluster.emptied = Some((version, self.cluster.syncs.request_with_marker(SyncKind::Flushed))),
            Some((since, sync))
                if self.cluster.syncs.has_passed(SyncKind::Flushed, sync) && turn.until_sent() <= turn.committed() =>
            {
                turn.announce(&Change::Remove { since });
                self.cluster.emptied = None;
            }
            Some(_) => {}
        }
    }
}

/// How many sessions to give away in one round. Other nodes may be giving to the same ones.
fn surplus(own: u64, others: &BTreeSet<(u64, PartitionId)>) -> u64 {
    let counts = || others.iter().map(|(sessions, _)| *sessions);
    let average = counts().fold(own, u64::saturating_add) / (others.len() as u64 + 1);
    let fewest = counts().min().unwrap_or(own);
    let tolerance = average / 10 + TOLERANCE;
    if own > average + tolerance || fewest + tolerance < average { own.saturating_sub(average) } else { 0 }
}

/// The most sessions that a partition moves at once of its own accord.
const MAX_TRANSFERS: usize = 2048;
/// A node may have a tenth and so many sessions more, or fewer, than the average.
const TOLERANCE: u64 = 8;
const IDLE: Duration = Duration::from_secs(5);
/// Longer than the figures take to go round.
const PAUSE: Duration = Duration::from_secs(1);

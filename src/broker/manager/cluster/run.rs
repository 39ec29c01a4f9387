//! Taking what the control log says, and advancing the work that waits.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::broker::cluster::{Load, Partition, Role, Signal, SyncKind, Update};
use crate::broker::manager::context::Context;
use crate::broker::manager::state::Manager;
use crate::broker::turn::Turn;

impl Manager {
    pub fn update(&mut self, update: Update, cx: &mut Context<'_, '_>) {
        cx.turn.work += WORK_PER_UPDATE;
        let is_open = self.cluster.is_open();
        match update {
            Update::Recovered => self.cluster.is_recovered = true,
            Update::Claimed { client, is_granted } => self.handle_claimed(client, is_granted, cx),
            // Opening finds these two in the state.
            Update::Taken(_) | Update::Member { .. } if !is_open => {}
            Update::Taken(session) => {
                self.cluster.may_advance = true;
                self.handle_taken(session, cx);
            }
            Update::Member { group, client_id } => self.update_member(group, &client_id, cx),
            Update::MemberOnline(group) => self.cluster.offline_holders.handle_member_online(group, cx.turn),
            Update::Confirm(version) => {
                // Publishers that go by older routes have given the journal their messages once they let go of the trie.
                cx.trie();
                cx.unlock_trie();
                self.cluster.confirmations.push_back((cx.turn.until_sent(), version));
            }
            Update::Synced { number, kind } => {
                self.cluster.syncs.handle_synced(kind, number, cx.turn);
                if kind == SyncKind::Routed {
                    self.confirmations.confirm(number, cx.router);
                }
            }
        }
    }

    /// To be called when a commit is complete, or the store has answered.
    pub fn note_progress(&mut self) {
        self.cluster.may_advance = true;
    }

    /// Answers once the partition has read all that is in its inbox now.
    pub fn catch_up(&mut self, reply: oneshot::Sender<()>, turn: &mut Turn<'_>) {
        self.cluster.syncs.catch_up(reply, turn);
    }

    /// It ends each turn of the manager.
    pub(in crate::broker::manager) fn advance(&mut self, cx: &mut Context<'_, '_>) {
        if !self.cluster.is_open() && self.cluster.is_recovered && cx.turn.until_sent() <= cx.turn.committed() {
            self.open(cx);
        }
        let Partition { id, cluster, .. } = cx.turn.own_partition();
        while let Some((_, version)) =
            self.cluster.confirmations.pop_front_if(|(point, _)| *point <= cx.turn.committed())
        {
            cluster.signal(Signal::Confirmed(*id, version));
        }
        let Some(next_tick) = self.cluster.next_tick else { return };
        if next_tick <= cx.turn.now {
            self.tick(cx);
        }
        if std::mem::take(&mut self.cluster.may_advance) {
            Vec::from_iter(self.cluster.handovers.keys().cloned())
                .iter()
                .for_each(|client_id| self.advance_handover(client_id, cx));
            self.advance_leaving(cx);
            self.resume_postponed(cx);
            std::mem::take(&mut self.cluster.arrived_bridges)
                .iter()
                .for_each(|client_id| self.update_bridge(client_id, cx));
            self.cluster.may_advance = false;
        }
        self.release_due(cx);
        self.note_session_ages(cx.turn);
        self.cluster.syncs.announce(cx.turn);
    }

    fn tick(&mut self, cx: &mut Context<'_, '_>) {
        (self.cluster.next_tick, self.cluster.may_advance) = (Some(cx.turn.now + TICK), true);
        self.repeat_requests(cx);
        self.limit_queues(cx.turn);
        self.announce_overloads(Some(cx.router), cx.turn);
        let Partition { id, cluster, .. } = cx.turn.own_partition();
        let load = Load {
            sessions: self.sessions.len() as u64,
            subscriptions: self.subscription_count(),
            queues: self.cluster.crowding.lengths.clone(),
        };
        cluster.loads.lock().insert(*id, load);
        self.cluster.movable = cluster.movable.load(Relaxed);
        if id.role() == Role::Sessions && !self.is_closing {
            self.balance(cx);
            self.remove_if_empty(cx.turn);
        }
    }
}

const TICK: Duration = Duration::from_millis(200);
const WORK_PER_UPDATE: usize = 16;

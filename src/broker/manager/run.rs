//! Taking commands, and meeting deadlines.

use tokio::sync::oneshot;

use super::command::{AttachError, Command, Unavailable};
use super::confirmations::Deferred;
use super::context::Context;
use super::registry::Registration;
use super::state::Manager;
use super::subscriptions::ChangeRequest;
use crate::base::Timestamp;
use crate::broker::routing::Router;
use crate::broker::session::Eviction;
use crate::broker::turn::Turn;

impl Manager {
    /// Stops once it has done a turn's work, and leaves the rest for the next.
    pub fn handle(&mut self, mut commands: impl FnMut() -> Option<Command>, router: &Router, turn: &mut Turn<'_>) {
        let cx = &mut Context::new(router, turn);
        while cx.has_time()
            && let Some(client_id) = self.sessions.due(cx.turn.now)
        {
            cx.turn.work += WORK_PER_COMMAND;
            self.check_deadline(&client_id, cx);
        }
        self.finish_endings(cx);
        // However long the deadlines took, the first command is taken.
        cx.turn.work = 0;
        while cx.has_time()
            && let Some(command) = commands()
        {
            cx.turn.work += WORK_PER_COMMAND;
            // What came before is no reason for this command's answer to wait.
            cx.turn.take_commit_point();
            if !matches!(command, Command::ChangeSubscriptions(..) | Command::Detach(..)) {
                cx.unlock_trie();
            }
            self.carry_out(command, cx);
        }
        if cx.turn.partition.is_some() {
            self.advance(cx);
        }
        if let Some(reply) = self.closed.take_if(|_| self.online == 0) {
            cx.turn.take_commit_point();
            reply.send(()).ok();
        }
    }

    /// When [`Self::handle`] must next be called, even with no commands.
    pub fn next_deadline(&self) -> Timestamp {
        if self.subscriptions.ended.is_empty() {
            self.sessions.next_deadline().min(self.cluster.next_tick.unwrap_or(Timestamp::NEVER))
        } else {
            Timestamp(0)
        }
    }

    fn carry_out(&mut self, command: Command, cx: &mut Context<'_, '_>) {
        match command {
            Command::Attach(attach) => self.attach(attach, cx),
            Command::Detach(session, disconnect) => self.detach(&session, disconnect, cx),
            Command::ChangeSubscriptions(session, change, reply) => {
                if let Some(request) = self.postpone_if_needed(ChangeRequest { session, change, reply }, cx) {
                    self.change_subscriptions(request, cx);
                }
            }
            Command::Run(task) => task(self, cx),
            Command::Delete(client_id, reply) => self.delete(&client_id, reply, cx),
            Command::SetBridges(bridges) => self.set_bridges(bridges, cx),
            Command::Shutdown(reply) => {
                (self.is_closing, self.closed) = (true, Some(reply));
                self.disconnect_all(Unavailable::ShuttingDown, &Eviction::ShuttingDown, cx);
            }
        }
    }

    pub(super) fn change_subscriptions(&mut self, request: ChangeRequest, cx: &mut Context<'_, '_>) {
        let ChangeRequest { session, change, reply } = request;
        // The connection of a request that had to wait may have gone.
        let is_attached = |it: &&mut Registration| it.session.id == session.id && it.is_online();
        let Some(registration) = self.sessions.get_mut(&session.client_id).filter(is_attached) else { return };
        let subscribed = cx.turn.partition.map(|_| change.requests().map(|request| request.filter.clone()).collect());
        let mut answer = self.subscriptions.change(registration, change, cx);
        if let Some(filters) = subscribed {
            let (confirm, confirmation) = oneshot::channel();
            answer.confirmation = Some(confirmation);
            self.answer_when_routed(Deferred::Confirmation(confirm, session, filters), cx);
        }
        // A connection that has stopped listening sends `Detach` next.
        drop(reply.send(answer));
    }

    /// Asks every connection to close, and turns away those that wait.
    pub fn disconnect_all(&mut self, cause: Unavailable, eviction: &Eviction, cx: &mut Context<'_, '_>) {
        let waiting_connections =
            std::mem::take(&mut self.waiting_connections).into_values().flatten().map(|attach| attach.reply);
        for reply in waiting_connections.chain(self.confirmations.cancel()) {
            drop(reply.send(Err(AttachError::Unavailable(cause))));
        }
        for registration in self.sessions.parts().flatten().filter(|registration| registration.is_online()) {
            registration.session.lock().evict(eviction.clone(), cx.turn);
        }
    }
}

/// The work of a command or a deadline.
const WORK_PER_COMMAND: usize = 64;

//! What a bridge asks of its session, beyond what a client does.

use super::inflight::{Exchange, ResendFrom};
use super::state::LockedSession;
use crate::base::Timestamp;
use crate::broker::journal::Record;
use crate::broker::turn::Turn;
use crate::observe::Discard;

impl LockedSession<'_> {
    /// Lets up to `more` further messages go out, as long as no more than `window` are in flight.
    pub fn set_window(&mut self, window: u16, more: u16) {
        let on_wire = (self.state.inflight.len() - self.state.inflight.unsent()) as u16;
        if let Some(link) = &mut self.state.link {
            link.settings.window = window.min(on_wire.saturating_add(more));
        }
    }

    /// How many messages this connection has been sent, and has yet to accept.
    pub fn unanswered(&self) -> usize {
        self.state.inflight.iter().filter(|exchange| is_unanswered(exchange)).count()
    }

    /// When the oldest queued message was received that the remote end has yet to accept.
    pub fn owed_since(&self) -> Option<Timestamp> {
        // A value that is sent from the retained set may be of any age, and says nothing about the queue.
        let is_from_queue = |exchange: &&Exchange| {
            let is_retained =
                exchange.resend.as_ref().is_some_and(|it| matches!(it.resend_from, ResendFrom::Retained(_)));
            !is_retained && exchange.is_owed() && exchange.size > 0
        };
        let queued = self.state.pending.as_ref().and_then(|pending| pending.queue.backlog().since);
        self.state.inflight.iter().filter(is_from_queue).map(|exchange| exchange.received).chain(queued).min()
    }

    /// The remote end has a value for `topic`, so it is not to be sent the one that is retained here.
    pub fn note_remote_value(&mut self, topic: &[u8], turn: &mut Turn<'_>) {
        if let Some(pending) = &mut self.state.pending {
            pending.retained_cursors.note_live(topic, turn);
        }
    }

    /// Discards the oldest message that the remote end has been sent and has not accepted.
    pub fn discard_unanswered(&mut self, turn: &mut Turn<'_>) {
        let first = self.state.inflight.iter().position(is_unanswered);
        if let Some(exchange) = first.and_then(|index| self.finish(index)) {
            let lost = exchange.lost(self.session.id);
            self.discard().lost(Discard::Rejected, lost, turn);
        }
    }

    /// For a remote end that has lost its session, and so will use its identifiers for new messages [MQTT-3.2.2-5].
    pub fn forget_inbound(&mut self, turn: &mut Turn<'_>) {
        let session = self.session.id;
        self.pending().inbound.0.drain(..).for_each(|id| turn.stage(&Record::InboundFreed { session, id }));
    }
}

fn is_unanswered(exchange: &Exchange) -> bool {
    exchange.on_wire && exchange.is_owed()
}

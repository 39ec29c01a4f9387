//! What an operator can see of a session's messages, take from them and add to them.

use super::inflight::Phase;
use super::state::LockedSession;
use crate::broker::journal::{Recipient, Record, Step};
use crate::broker::queue::{Held, Persistence, Place, QuotaExceeded, SpaceNeeded, TailCut};
use crate::broker::turn::Turn;
use crate::mqtt::{DeliveryOptions, MessageRef, RoutedMessage};
use crate::observe::Discard;

impl LockedSession<'_> {
    /// The messages in flight and then those in the queue, the oldest first.
    pub fn held(&self) -> Vec<Held> {
        let in_flight = self.state.inflight.iter().filter(|exchange| exchange.is_owed()).map(|exchange| {
            let in_stream = exchange.stream_entry().map(|(stream, offset)| Place::Stream(stream, offset));
            Held {
                is_in_flight: true,
                place: in_stream.unwrap_or_else(|| Place::Queued(exchange.lost(self.session.id))),
            }
        });
        in_flight.chain(self.state.pending.iter().flat_map(|pending| pending.queue.held(self.session.id))).collect()
    }

    /// Discards up to `most` of the first of [`Self::held`], and counts them off it.
    pub fn drop_oldest(&mut self, most: &mut u64, cut: Option<TailCut>, turn: &mut Turn<'_>) {
        let (id, mut dropped) = (self.session.id, Vec::new());
        let owed =
            self.state.inflight.iter().enumerate().filter(|(_, exchange)| exchange.is_owed()).take(*most as usize);
        let indexes = Vec::from_iter(owed.map(|(index, exchange)| (exchange.lost(id).add_to(&mut dropped), index).1));
        *most -= indexes.len() as u64;
        self.pending().queue.drop_oldest(id, most, cut, &mut dropped);
        dropped.into_iter().for_each(|lost| self.discard().lost(Discard::Dropped, lost, turn));
        indexes.into_iter().rev().for_each(|index| self.drop_exchange(index, turn));
        self.maintain(turn);
        self.flush(turn);
        self.wake(turn);
        self.shrink();
    }

    /// A message that the client has been sent cannot be recalled. It is only never sent again.
    fn drop_exchange(&mut self, index: usize, turn: &mut Turn<'_>) {
        match self.state.inflight.get(index).map(|exchange| (exchange.on_wire, exchange.phase)) {
            Some((true, Phase::AwaitingPubAck)) => {
                let recorded = self.state.inflight.update(index, |exchange| {
                    (exchange.phase, exchange.lsn, exchange.resend) = (Phase::Dropped, None, None);
                    std::mem::take(&mut exchange.is_recorded).then_some(exchange.id)
                });
                if let Some(id) = recorded {
                    self.pending().steps.push(&Step::Done { id });
                }
            }
            Some((true, _)) => {
                self.await_pubcomp(index);
                self.state.inflight.update(index, |exchange| exchange.resend = None);
            }
            _ => self.end_unsent(index, turn),
        }
    }

    /// Gives the session a message that it has not subscribed to.
    pub fn requeue(
        &mut self,
        message: &MessageRef<'_>,
        options: &DeliveryOptions,
        turn: &mut Turn<'_>,
    ) -> Result<(), QuotaExceeded> {
        self.admits(SpaceNeeded::of(message, turn), turn)?;
        // It must not push out a message that waits, which would become a dead letter in its place.
        let backlog = self.pending().queue.amount().bytes + u64::from(self.state.inflight.quota_bytes());
        if backlog + message.size() as u64 > turn.settings.storage.session_quota {
            return Err(QuotaExceeded::Queue);
        } else if self.is_arriving() {
            self.take_forwarded(&mut RoutedMessage::borrowed(*message), options, turn);
        } else if self.offer(&mut RoutedMessage::borrowed(*message), options, turn) != Persistence::Unneeded {
            let recipients = [Recipient { session: self.session.id, options: options.clone() }].into_iter().collect();
            turn.stage(&Record::Publish { repeat_guard: None, request: None, recipients, message: *message });
        }
        Ok(())
    }
}

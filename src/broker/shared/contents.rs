//! What an operator can see of a group's messages, take from them and add to them. Those that a member has been sent
//! belong to its session.

use super::group::LockedGroup;
use crate::broker::queue::{Held, Place, QuotaExceeded, SpaceNeeded, TailCut};
use crate::broker::turn::Turn;
use crate::mqtt::{MessageRef, RoutedMessage};
use crate::observe::Discard;

impl LockedGroup<'_> {
    /// The messages that were set aside, and then those in the queue.
    pub fn held(&self) -> Vec<Held> {
        let (id, waiting) = (self.group.id, &self.state.waiting);
        let set_aside =
            waiting.set_aside.iter().map(|aside| Held { is_in_flight: false, place: Place::Queued(aside.lost(id)) });
        set_aside.chain(waiting.queue.held(id)).collect()
    }

    /// Discards up to `most` of the first of [`Self::held`], and counts them off it.
    pub fn drop_oldest(&mut self, most: &mut u64, cut: Option<TailCut>, turn: &mut Turn<'_>) {
        let (id, waiting, mut dropped) = (self.group.id, &mut self.state.waiting, Vec::new());
        while *most > 0
            && let Some(aside) = waiting.set_aside.pop_first()
        {
            *most -= 1;
            aside.lost(id).add_to(&mut dropped);
            waiting.note_removed(id, &aside);
        }
        waiting.queue.drop_oldest(id, most, cut, &mut dropped);
        dropped.into_iter().for_each(|lost| self.discard().lost(Discard::Dropped, lost, turn));
        self.hand_out_waiting(turn);
    }

    /// Gives the group a message again, unless that would push out one that waits.
    pub fn requeue(&mut self, message: &MessageRef<'_>, turn: &mut Turn<'_>) -> Result<(), QuotaExceeded> {
        self.admits(SpaceNeeded::of(message, turn), turn)?;
        if self.backlog().queued.bytes + message.size() as u64 > turn.settings.storage.session_quota {
            return Err(QuotaExceeded::Queue);
        }
        self.offer_and_record(&mut RoutedMessage::borrowed(*message), message.as_published(), turn);
        Ok(())
    }
}

//! Looking into a queue, and emptying it, as an operator or the end of its consumer does.

use super::entries::Queue;
use crate::broker::discarding::Lost;
use crate::broker::journal::{Amount, Lsn, SessionId, StreamId};
use crate::mqtt::Delivery;

/// Some of what a session or a group holds, and where it is to be read.
pub struct Held {
    pub is_in_flight: bool,
    pub place: Place,
}

pub enum Place {
    Queued(Lost),
    Stream(StreamId, u64),
}

/// The first entries of a tail, which have been counted without the queue's lock.
#[derive(Clone, Copy)]
pub struct TailCut {
    /// Where the tail began then.
    pub after: Lsn,
    pub through: Lsn,
    pub amount: Amount,
}

impl Queue {
    /// The head and the tail, the oldest first.
    pub fn held(&self, id: SessionId) -> impl Iterator<Item = Held> {
        let head = self.head.iter().map(|entry| Lost::InMemory(Delivery::clone(&entry.delivery)));
        head.chain(self.whole_tail(id)).map(|lost| Held { is_in_flight: false, place: Place::Queued(lost) })
    }

    /// Takes out up to `most` of the oldest entries, and counts them off it. Less than all of the tail goes only by a `cut`.
    pub fn drop_oldest(&mut self, id: SessionId, most: &mut u64, cut: Option<TailCut>, dropped: &mut Vec<Lost>) {
        while *most > 0
            && let Some(entry) = self.pop()
        {
            *most -= 1;
            entry.lsn.map_or(Lost::InMemory(entry.delivery), |lsn| Lost::stored_at(id, lsn)).add_to(dropped);
        }
        let whole = TailCut { after: self.tail.after, through: self.tail.last, amount: self.tail.amount };
        let fits = |cut: &TailCut| cut.after == self.tail.after && cut.amount.count <= *most;
        if let Some(TailCut { through, amount, .. }) =
            [whole].into_iter().chain(cut).find(fits).filter(|_| *most > 0 && !self.tail.is_empty())
        {
            *most -= amount.count;
            dropped.push(Lost::Stored(id, self.tail_up_to(through), amount.count));
            self.note_taken(through, amount);
            self.tail.take(through, amount);
        }
    }

    /// All that a queue which ends has, or has on its way.
    pub fn into_lost(mut self, id: SessionId) -> impl Iterator<Item = Lost> {
        let rest = self.whole_tail(id).into_iter().chain([Lost::InTransit(id, self.in_transit.count)]);
        std::iter::from_fn(move || self.head.pop_front().map(|entry| Lost::InMemory(entry.delivery))).chain(rest)
    }

    fn whole_tail(&self, id: SessionId) -> Option<Lost> {
        (!self.tail.is_empty()).then(|| Lost::Stored(id, self.tail_up_to(self.tail.last), self.tail.amount.count))
    }
}

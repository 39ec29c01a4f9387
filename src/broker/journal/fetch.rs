//! Asking the store for queue entries that are not in memory.

use super::record::{Amount, Lsn, Selection, SessionId, Sweep};
use crate::base::Timestamp;
use crate::mqtt::Delivery;

/// A request for committed entries of one queue. A session or a group has one request out at a time.
#[derive(Clone, Debug)]
pub struct Fetch {
    /// Who gets the answer.
    pub owner: SessionId,
    /// The owner's own queue, or that of a group whose messages it has in flight.
    pub queue: SessionId,
    /// The entries that have left the queue because they expired. A resend finds them all the same.
    pub swept: Sweep,
    pub wanted: Wanted,
}

#[derive(Clone, Debug)]
pub enum Wanted {
    /// The entries above `after` and up to `last`, in order, until their sizes reach `bytes`.
    Next { after: Lsn, last: Lsn, bytes: u64 },
    /// Like `Next`, but only counted: the entries are about to be discarded.
    Skip { after: Lsn, last: Lsn, bytes: u64 },
    /// Like `Skip`, with the messages, which become dead letters.
    Discard { after: Lsn, last: Lsn, bytes: u64 },
    /// Like `Next`, but only the entries that `sweep` covers.
    NextExpired { after: Lsn, sweep: Sweep, bytes: u64 },
    /// The entries at these ascending positions, until their sizes reach `bytes`.
    Resend { positions: Vec<Lsn>, bytes: u64 },
    /// The count of the entries above `after` that `sweep` covers.
    Expired { after: Lsn, sweep: Sweep },
}

/// The answer to a [`Fetch`].
#[derive(Debug)]
pub struct Fetched {
    pub fetch: Fetch,
    /// How far the request was followed. A wanted entry up to here that is not counted in `amount` does not exist.
    pub through: Lsn,
    pub amount: Amount,
    /// Empty if they were only to be counted.
    pub entries: Vec<(Lsn, Delivery)>,
    /// For [`Wanted::Expired`]: none of the other entries expires before this.
    pub next_expiry: Timestamp,
}

impl Fetch {
    /// For a queue's own entries, none of which have been swept.
    pub fn new(queue: SessionId, wanted: Wanted) -> Self {
        Self { owner: queue, queue, swept: Sweep::default(), wanted }
    }
}

impl Selection {
    /// The request for its first entries.
    pub fn fetch(&self, owner: SessionId, queue: SessionId, bytes: u64) -> Fetch {
        let (swept, wanted) = match *self {
            Self::Range { after, last, swept, expired: None } => (swept, Wanted::Next { after, last, bytes }),
            Self::Range { after, last, swept, expired: Some(at) } => {
                (swept, Wanted::NextExpired { after, sweep: Sweep { at, last }, bytes })
            }
            Self::Positions(ref positions) => {
                (Sweep::default(), Wanted::Resend { positions: positions.clone(), bytes })
            }
        };
        Fetch { owner, queue, swept, wanted }
    }

    /// Leaves out the entries up to `through`. Returns whether any may be left.
    pub fn advance(&mut self, through: Lsn) -> bool {
        match self {
            Self::Range { after, last, .. } => {
                *after = through.max(*after);
                after < last
            }
            Self::Positions(positions) => {
                positions.retain(|&lsn| lsn > through);
                !positions.is_empty()
            }
        }
    }
}

impl Fetched {
    pub fn nothing(fetch: Fetch, through: Lsn) -> Self {
        let (amount, next_expiry) = (Amount::default(), Timestamp::NEVER);
        Self { fetch, through, amount, entries: Vec::new(), next_expiry }
    }
}

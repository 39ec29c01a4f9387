//! Steps that the journal has not been given yet.

use crate::broker::journal::record;
use crate::broker::journal::{CommitPoint, Record, SessionId, Step, Urgency};
use crate::broker::turn::Turn;

#[derive(Default)]
pub struct Steps {
    encoded: Vec<u8>,
    /// The bytes of stored messages that they let go of, less those of messages that only change their place.
    freed: i64,
}

impl Steps {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.encoded.is_empty()
    }

    #[inline]
    pub fn push(&mut self, step: &Step<'_>) {
        self.freed += match step {
            Step::Taken { amount, .. } | Step::Expired { amount, .. } => amount.bytes as i64,
            Step::SentEntry { metadata, .. } | Step::SentShared { metadata, .. } | Step::SetAside { metadata, .. } => {
                -i64::from(metadata.size)
            }
            _ => 0,
        };
        record::encode(step, &mut self.encoded);
    }

    /// For a step that lets go of a stored message without saying how large that is.
    #[inline]
    pub fn note_freed(&mut self, size: u32) {
        self.freed += i64::from(size);
    }

    pub fn append(&mut self, other: &mut Self) {
        self.encoded.append(&mut other.encoded);
        self.freed += std::mem::take(&mut other.freed);
    }

    /// Like [`Self::record`], for steps that must be in one commit with what is staged.
    pub fn stage(&mut self, owner: SessionId, turn: &mut Turn<'_>) {
        if !self.is_empty() {
            turn.stage(&Record::Progress { session: owner, steps: &self.encoded });
            self.encoded.clear();
            turn.note_freed(std::mem::take(&mut self.freed).max(0) as u64);
        }
    }

    /// Gives them to the journal in one record.
    pub fn record(&mut self, owner: SessionId, urgency: Urgency, turn: &mut Turn<'_>) -> CommitPoint {
        let Self { encoded, freed } = std::mem::take(self);
        let point = turn.record(&Record::Progress { session: owner, steps: &encoded }, urgency);
        turn.note_freed(freed.max(0) as u64);
        point
    }
}

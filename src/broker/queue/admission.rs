//! Whether there is room for a message that has to wait, and where.

use crate::broker::cluster::Overload;
use crate::broker::turn::Turn;
use crate::mqtt::MessageRef;

/// Whether a message that was offered to a queue has to go through the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Persistence {
    /// No: it was sent, queued in memory, or discarded and counted.
    Unneeded,
    /// The caller must write it to the journal, since memory is short. Its publisher need not wait.
    Spilled,
    /// The caller must write it to the journal, and its publisher must wait for the commit.
    Durable,
}

/// The room that a message needs if it has to wait.
#[derive(Clone, Copy)]
pub struct SpaceNeeded {
    pub size: usize,
    /// Whether the store would take it. It is stored once, however many queues it joins.
    pub fits_store: bool,
}

/// The limit for which a message is refused before any fan-out, or else discarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuotaExceeded {
    #[error("the store is full; see storage.max_size and the free space on its disk")]
    Store,
    #[error("a subscriber's queue is full; see storage.session_quota")]
    Queue,
    #[error("the memory for queued messages is used up; see limits.memory")]
    Memory,
    #[error("no more retained messages fit; see limits.max_retained and limits.max_retained_size")]
    Retained,
    #[error("a stream is full of messages that its sink has not written; see `darter sinks`")]
    Stream,
    #[error("no more delayed messages fit; see delayed.max_messages and delayed.max_size")]
    Delayed,
}

impl SpaceNeeded {
    /// For a message that gets none of a full store's reserve.
    pub fn of(message: &MessageRef<'_>, turn: &Turn<'_>) -> Self {
        Self { size: message.size(), fits_store: turn.store_has_room(message.size()) }
    }
}

impl QuotaExceeded {
    /// An example for the count of messages that were discarded because of this limit.
    pub fn example(self, message: &MessageRef<'_>) -> String {
        format!("{:.200}, whose publisher could not be told that {self}", message.topic().text())
    }
}

impl From<Overload> for QuotaExceeded {
    fn from(overload: Overload) -> Self {
        match overload {
            Overload::Queue => Self::Queue,
            Overload::Stream => Self::Stream,
            Overload::Delayed => Self::Delayed,
        }
    }
}

/// Whether whoever has `bytes` of messages in memory may add to them.
pub fn has_room_in_memory(bytes: u64, turn: &Turn<'_>) -> bool {
    bytes < HEAD_LIMIT && !turn.env.budget.is_tight()
}

/// With no store to spill to, memory is the quota. Queues that have many `bytes` in it reach that first.
pub fn is_short_of_memory(bytes: u64, turn: &Turn<'_>) -> bool {
    let budget = &turn.env.budget;
    turn.env.store.is_none() && (budget.is_spent() || (bytes > HEAD_FLOOR && budget.is_tight()))
}

/// A head this large takes no more: later entries stay in the store.
pub(super) const HEAD_LIMIT: u64 = 1024 * 1024;

/// What a head may hold even when memory is tight.
pub(super) const HEAD_FLOOR: u64 = 16 * 1024;

//! Where a message comes from, and what becomes of it.

use std::sync::Arc;

use crate::auth::Denial;
use crate::broker::journal::RepeatGuard;
use crate::broker::queue::QuotaExceeded;
use crate::broker::session::Session;
use crate::broker::turn::Turn;
use crate::mqtt::{BadDelay, MessageRef};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A publisher that awaits an answer, and so can be refused.
    Acknowledged,
    /// A client's message at QoS 0.
    Unacknowledged,
    /// Its topic was validated and shown to the hook at CONNECT. It has no request id, and a full store's reserve takes it.
    Will,
    /// A bridge's own message, such as its word on whether it is connected. It is treated as a Will is, on whichever topic is configured.
    BridgeState,
    /// A dead letter that had reached nobody. It is published again, with its request id set aside.
    Requeued,
    /// A delayed message that is due. The hook has been asked about it. If it is refused for lack of room, it waits on.
    Due,
    /// A rule's output.
    Output,
    /// A rule's output that there was found to be room for before its cause was accepted.
    CheckedOutput,
    /// The broker's own, under `$SYS`. It is for those who are connected. That others miss it is no discard, or the
    /// announcements of discards would never end.
    System,
}

/// A message as the stages see it.
#[derive(Clone, Copy)]
pub(super) struct Publication<'a> {
    pub message: &'a MessageRef<'a>,
    pub publisher: &'a Arc<Session>,
    pub origin: Origin,
    /// It is stored in one record with the message.
    pub repeat_guard: Option<RepeatGuard>,
}

/// What became of a message that was accepted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Published {
    pub matched: bool,
    /// It repeats a request, and went nowhere.
    pub duplicate: bool,
}

// A larger result is copied through memory for every message, which slows QoS 0 by a tenth.
const _: () = assert!(size_of::<Published>() <= 2 && size_of::<Result<Published, Refusal>>() <= 16);

/// Why a message has reached nobody.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the topic has more levels than limits.max_topic_levels")]
    TooDeep,
    #[error(transparent)]
    Denied(Box<Denial>),
    /// The publisher is to ask, and to publish again with the answer.
    #[error("the HTTP hook has not been asked about the topic")]
    HookUnasked,
    #[error(transparent)]
    QuotaExceeded(#[from] QuotaExceeded),
    /// It fails a schema, at this place and for this cause.
    #[error("the payload is not valid: {0}")]
    Invalid(Arc<String>),
    #[error(transparent)]
    BadDelay(#[from] BadDelay),
}

impl Origin {
    /// Whether its publisher can be told that there is no room for it.
    #[inline]
    pub(super) fn can_be_refused(self) -> bool {
        matches!(self, Self::Acknowledged | Self::Requeued | Self::Due)
    }

    /// Whether a stream takes it although it is full. These are few, and a refusal would lose them.
    pub(super) fn is_beyond_stream_limits(self) -> bool {
        matches!(self, Self::Will | Self::BridgeState | Self::CheckedOutput)
    }

    /// Whether the message has only just been handed to the broker.
    #[inline]
    pub(super) fn is_new(self) -> bool {
        matches!(self, Self::Acknowledged | Self::Unacknowledged)
    }
}

impl Publication<'_> {
    /// Whether the store has room for `size` more bytes for it.
    #[inline]
    pub fn fits_store(&self, size: usize, turn: &Turn<'_>) -> bool {
        // A device must not look online for ever because the store is full. A delayed message gives its own space back.
        if matches!(self.origin, Origin::Will | Origin::BridgeState | Origin::Due | Origin::CheckedOutput) {
            turn.reserve_has_room(size)
        } else {
            turn.store_has_room(size)
        }
    }
}

//! What the broker asks of its store, beyond the records that reach it through the [journal](super::journal).
//!
//! A store speaks to the broker through the consumers of queues, and through its streams.

use crate::broker::journal::{Fetch, Hold, StreamId, StreamRead};

pub trait Backend: Send + Sync {
    /// Asks for entries of a queue, which go to its consumer later. False if the store has stopped.
    fn fetch(&self, fetch: Fetch) -> bool;

    /// Asks for a page of a stream, which goes to its reader later. False if the store has stopped.
    fn read_stream(&self, read: StreamRead) -> bool;

    /// The offset of the oldest entry that a stream still has.
    fn first_offset(&self, stream: StreamId) -> u64;

    /// Has a stream keep what its sinks have not written.
    fn hold_stream(&self, stream: StreamId, hold: Option<Hold>);

    /// Whether a stream has no room beside the entries that it holds firmly.
    fn is_stream_full(&self, stream: StreamId) -> bool;
}

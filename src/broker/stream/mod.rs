//! Streams: every message that matches, in one order, kept by age and size.
//!
//! A stream is a recipient in the trie, and its entries are in the record that stores a message for sessions. The store
//! keeps them. Here are only its definition, its end, and the cursors that read it.

mod followers;
mod registry;
mod sinks;

pub use self::followers::Stream;
pub use self::registry::Streams;
pub use self::sinks::SinkCursor;

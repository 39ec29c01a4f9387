//! The history: every event that the recorder has been told of, in a folder of its own. It does not depend on the store,
//! so each node of a cluster has one, and nothing waits for it.
//!
//! Events are JSON lines. A file that is full is compressed behind a Bloom filter of its client ids.

mod files;
mod reading;
mod writer;

#[cfg(feature = "internals")]
pub use self::files::HistoryFile;
pub use self::reading::{HistoryView, Span};
pub use self::writer::History;

//! The durable store: a log of the journal's records, a checkpoint of what they add up to, and indexed segments that
//! hold the queues, and compressed files that hold the streams. `docs/storage.md` describes the format.
//!
//! Sessions hold no references into the files. A queue is a range of positions, and its entries are found through the
//! files' indexes, so a file can be rewritten without anyone's being told.
//!
//! The [`Writer`] owns the open log and the [`Archive`] owns every other file. Both work in synchronous steps that are
//! handed the time, and each has a thread that does nothing but call them.

mod archive;
mod backend;
mod backup;
mod bulk_loader;
mod checkpoint;
mod directory;
mod disk;
mod durable_state;
mod error;
#[cfg(feature = "internals")]
pub mod fake;
mod file_set;
mod folder;
mod frame;
mod index;
mod layout;
mod liveness;
mod log;
mod message_reader;
mod outline;
mod queue_reader;
mod recovery;
mod repair;
mod segment;
mod shared_state;
mod space;
mod store;
mod streams;
#[cfg(test)]
mod tests;
mod threads;
mod writer;

pub use self::archive::Archive;
pub use self::backend::LocalBackend;
#[cfg(feature = "internals")]
pub use self::backend::Requests;
pub use self::backup::Snapshot;
pub use self::bulk_loader::BulkLoader;
pub use self::directory::DirectoryFile;
pub use self::disk::{Access, Disk, DiskFile};
pub use self::durable_state::DurableState;
pub use self::error::StoreError;
#[cfg(any(test, feature = "internals"))]
pub use self::log::Moment;
pub use self::recovery::Summary;
#[cfg(feature = "internals")]
pub use self::repair::repair_on;
pub use self::repair::{Repair, repair};
#[cfg(feature = "internals")]
pub use self::store::verify_on;
pub use self::store::{lock_folder, open, open_on, verify};
pub use self::streams::{Streams, StreamsReader};
pub use self::threads::{Event, Snapshots, Threads};
#[cfg(any(test, feature = "internals"))]
pub use self::writer::Writer;

//! A partition's folder in JetStream, on which its store runs as on any disk.
//!
//! All that the store syncs of its logs, and each change to the names, is a message in one `chain`. Such a message is stored
//! only if the one before is still the last, so a new owner shuts the old one out by adding one. Every other file is
//! written once, as `blocks`, and counts from when the chain names it.
//!
//! The logs, and the files that are being written, are also in files without a name on this machine.

mod blocks;
mod chain;
mod file;
mod folder;
mod opening;
mod site;

pub use self::folder::JetStreamDisk;
pub use self::opening::Purpose;
pub use self::site::{Medium, Site};

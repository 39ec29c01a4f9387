//! The audit trail: who changed what, in a folder of its own. Like the history, it does not depend on the store, and each
//! node of a cluster has one.
//!
//! Entries are JSON lines. Each [`Series`] has its own files and its own limit, so a flood of one flushes no other.

mod entry;
mod reading;
mod series;
mod trail;

pub use self::entry::{AuditEntry, Outcome};
pub use self::series::Series;
pub use self::trail::Audit;

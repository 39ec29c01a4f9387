//! Format 1, which the first release wrote. It is only read, to be imported.
//!
//! All nodes appended their commits to the log, and each read all of it into the same state. Messages were in bundles in the
//! stream of data, and queues were lists of pointers into those. What the nodes recorded rests on every rule here, so none
//! may change.

mod groups;
mod nodes;
mod records;
mod state;
#[cfg(test)]
mod tests;
mod upgrade;

pub use self::upgrade::{delete_bundles, is_of_first_release, upgrade};

//! Bringing in sessions from elsewhere: the store of a single node, or what a cluster of the first release has stored.
//!
//! They are written as the store of a partition that is no node's home. Nothing counts until that is complete, so an import
//! that is interrupted is simply made again. The partition's first owner then spreads them over the nodes.

mod format_1;
mod importer;
mod single_node;
mod waiting;

pub use self::format_1::{delete_bundles, is_of_first_release, upgrade};
pub use self::single_node::{Migrated, migrate};

//! Several nodes as one broker. `docs/cluster.md` has the promise and the design.
//!
//! Each partition is a broker with a store of its own, on a `disk` in JetStream. This is what connects them: the control
//! log, the inboxes and the relay, and the opening and closing of the partitions that a node owns.

mod answers;
mod backup;
mod directory;
mod disk;
mod error;
mod follower;
mod format;
mod heartbeat;
mod host;
mod hosting;
mod import;
mod inbox;
mod joining;
mod log;
mod maintenance;
mod membership;
mod mirror;
mod monitor;
mod nats;
mod node;
mod node_folder;
mod partition;
mod questions;
mod relay;
mod remote_streams;
mod restore;
mod running;
mod sender;
mod snapshot;
mod space;
mod syncs;
#[cfg(test)]
mod tests;

pub use self::answers::AnswerSender;
pub use self::backup::BACKUP_FILE;
pub use self::directory::{DirectoryLog, DirectoryUpdate};
pub use self::error::ClusterError;
pub use self::host::Host;
pub use self::import::{Migrated, migrate};
pub use self::membership::{JoinedNode, Membership};
pub use self::nats::ClusterSetup;
pub use self::node::Node;
pub use self::node_folder::forget_migration;
pub use self::restore::restore;

/// The parts without I/O, of which a simulation builds a node.
#[cfg(feature = "internals")]
pub mod logic {
    pub use super::follower::Follower;
    pub use super::format::encode;
    pub use super::inbox::{deliver, open};
    pub use super::sender::{Items, Sender};
    pub use super::snapshot::{Replica, add_piece};
    pub use super::syncs::{LEASE, Report};
}

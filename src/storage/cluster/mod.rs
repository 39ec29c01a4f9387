//! Several nodes as one broker. `docs/cluster.md` has the promise and the design.
//!
//! The nodes share one log in NATS JetStream, which takes the place of the store: a node's journal goes into it, and
//! every node reads all of it into the same [`state`]. Messages are kept beside the log, for those who need them.

mod backend;
mod bundle_cache;
mod capacity;
mod compactor;
mod connection;
mod directory;
mod error;
mod fetch;
mod follower;
mod format;
mod heartbeat;
mod jetstream;
mod joining;
mod log;
mod log_writer;
mod manager;
mod membership;
mod migration;
mod node;
mod node_folder;
mod outgoing;
mod questions;
mod queue_maintenance;
mod relay;
mod replica;
mod setup;
#[cfg(feature = "internals")]
pub mod simulated;
mod sizes;
mod state;
mod stream;
mod stream_config;
mod update;

pub use self::directory::{DirectoryLog, DirectoryUpdate};
pub use self::error::ClusterError;
pub use self::membership::{JoinedNode, Membership};
pub use self::migration::{Migrated, migrate};
pub use self::node::Node;
pub use self::setup::ClusterSetup;

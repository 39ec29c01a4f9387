//! What operators see and do: the control socket, the HTTP port, and the broker's own topics.
//!
//! All of it runs on one thread apart from the workers, so a heavy question slows only other questions.

pub mod api;
mod auditing;
mod caller;
mod capacity;
mod dashboard;
mod diagnosis;
mod directory;
mod error;
mod guard;
mod history;
mod hosted;
mod incidents;
mod lines;
mod listener;
mod metrics;
mod nodes;
mod reload;
mod report;
mod search;
mod server;
mod state;
mod stream_pages;
mod subscribers;
mod sys_topics;
mod timeline;
mod topic_diagnosis;
mod topic_tree;

pub use self::hosted::{HostedPartition, HostedPartitions};
pub use self::listener::{AdminError, ControlSocket};
pub use self::reload::{Affected, InForce, Reload, ReloadError, ReloadReport};
pub use self::server::{AdminServer, RunningAdmin};
pub use self::state::{BrokerHandles, DirectoryStore};

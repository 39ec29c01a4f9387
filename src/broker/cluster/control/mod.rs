//! What the control log adds up to. It has no clock: every node that has read the same entries has the same state.

mod apply;
mod effects;
mod entry;
mod groups;
mod nodes;
mod owners;
mod snapshot;
mod state;

pub use self::effects::{Departure, Effects, SyncRequest};
pub use self::entry::{Beat, LogEntry, NodeId, NodeInfo};
pub use self::snapshot::{StatePiece, StateSnapshot};
pub use self::state::{ControlState, Stage};

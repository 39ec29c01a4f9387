//! What a broker that is one partition of a cluster knows of the others, and what it tells them. No I/O.
//!
//! `docs/cluster.md` has the design. An [`Item`] goes to the inboxes of partitions, and a [`Change`] to the control log,
//! which every node reads into the same [`ControlState`].

mod change;
mod control;
mod item;
mod keys;
mod load;
mod moved_session;
mod pieces;
mod relay;
mod role;
mod routes;
mod snapshot_map;
mod view;

pub use self::change::{Change, GroupMember, Overload, SyncKind, Update};
pub use self::control::{
    Beat, ControlState, Departure, Effects, LogEntry, NodeId, NodeInfo, Stage, StatePiece, StateSnapshot, SyncRequest,
};
pub use self::item::{Given, Item, Publish, SessionRequest, StreamTargets};
pub use self::keys::{ClientKey, Keys};
pub use self::load::{Load, QueueLengths};
pub use self::moved_session::MovedSession;
pub use self::pieces::{Assembler, Envelope, OpenEnvelope, Piece};
pub use self::relay::{RelayFrame, RelayItem};
pub use self::role::Role;
pub use self::routes::RouteKey;
pub use self::view::{Cluster, Contact, Partition, RemoteRoute, Signal};

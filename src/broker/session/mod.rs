//! Session State (section 4.1), and the rules for delivering to it.

mod access;
mod bridge;
mod bridge_output;
mod burst;
mod contents;
mod cursor;
mod inbound;
mod inflight;
mod lifecycle;
mod link;
mod member;
mod outbound;
mod outbox;
mod remote;
mod remote_group;
mod remote_member;
mod replay;
mod replay_cursor;
mod retained;
mod state;
mod transfer;
mod unsent;

pub use self::bridge_output::BridgeOutput;
pub use self::burst::Burst;
pub use self::link::{Eviction, LinkSettings, OUTBOX_LIMIT};
pub use self::member::GroupMessage;
pub use self::outbound::{AckOutcome, MessageSource};
pub use self::outbox::Outbox;
pub use self::state::{Lifetime, LockedSession, PeerKind, Session};
pub use self::transfer::Loaded;

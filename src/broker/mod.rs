//! The broker's logic. It does no I/O, and is handed the time.
//!
//! Locks are taken in this order: subscriptions, the journal's between commits, request ids, retained or delayed messages,
//! sinks, one group or stream, one session, the dead letters, and then the journal, the schedule of sweeps or the state of a cluster.
//!
//! Publishers run beside the manager, which locks them out only while it changes subscriptions or narrows a session's
//! rights. All else that it does to a session or a group must be safe under the lock of that alone.

pub mod backend;
pub mod cluster;
pub mod connection;
pub mod consumer;
pub mod dead_letters;
pub mod dedup;
pub mod delayed;
pub mod discarding;
pub mod dispatch;
pub mod environment;
pub mod journal;
pub mod manager;
pub mod publish;
pub mod queue;
pub mod recovered;
pub mod retained;
pub mod routing;
mod sending;
pub mod session;
pub mod shared;
pub mod state;
pub mod stream;
pub mod turn;

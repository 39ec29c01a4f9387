//! Starting, reloading and stopping a broker.

mod delayed;
mod digests;
pub mod error;
mod manager;
mod partitions;
pub mod processors;
pub mod recheck;
pub mod reload;
pub mod server;
pub mod setup;
mod tls_maintenance;

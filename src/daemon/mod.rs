//! Starting, reloading and stopping a broker.

mod digests;
pub mod error;
pub mod recheck;
pub mod reload;
pub mod server;
pub mod setup;
mod tls_maintenance;

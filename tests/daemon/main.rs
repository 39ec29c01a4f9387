//! The `darter` binary, tested from outside through its sockets, signals and log.
//!
//! A test's doc comment names the numbered statements that it proves, on lines that start with the version of the
//! specification. The `coverage` module holds those names against the full lists.

mod abuse;
mod access;
mod aliases;
mod backlog;
mod bridges;
mod clock;
mod cluster;
mod connect;
mod consumer;
mod coverage;
mod dedup;
mod delayed;
mod delivery;
mod durability;
mod expiry;
mod fanout;
mod fleet;
mod flow_control;
mod framing;
mod import;
mod keep_alive;
mod libraries;
mod lifecycle;
mod logging;
mod malformed;
mod mosquitto;
mod operating;
mod packet_size;
mod processing;
mod properties;
mod races;
mod reload;
mod restarts;
mod resume;
mod retained;
mod sessions;
mod shared;
mod sinks;
mod streams;
mod subscriptions;
mod support;
mod takeover;
mod topics;
mod transports;
mod version_3_1;
mod wills;
#[path = "../wire/mod.rs"]
mod wire;

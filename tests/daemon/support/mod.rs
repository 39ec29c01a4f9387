//! What every test needs: a real broker process, and an MQTT client that shares no code with it.
//!
//! Tests wait for events. That something does *not* arrive is proved by a later message that does
//! ([`Client::expect_no_more`]).

mod broker;
mod client;
mod engine;
mod link;
pub mod load;
mod log;
mod operator;
mod peer;
mod postgres;
mod server;
mod tool;

use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

pub use broker::{Broker, is_spread};
pub use client::Client;
pub use encode::{frame, spell};
pub use engine::{Engine, Tenancy};
pub use link::Link;
pub use operator::{ADMIN, assert_holds};
pub use packet::AckKind::{PubAck, PubComp, PubRec, PubRel};
pub use packet::Property::*;
pub use packet::Version::{V5, V31, V311};
pub use packet::{Connect, NO_LOCAL, Packet, Property, Publish, RETAIN_AS_PUBLISHED, Version};
pub use packet::{RETAINED_IF_NEW, RETAINED_NEVER};
pub use peer::Mosquitto;
pub use postgres::Postgres;
pub use rustix::process::Signal;
pub use server::{Server, free_port};
pub use tool::Tool;

use crate::wire::{decode, encode, packet};

/// Runs `test` once for each protocol version, each against a broker of its own.
pub fn each_version(test: impl Fn(&Broker, Version) + Sync) {
    each_version_with("", test);
}

/// Like [`each_version`], with `config` laid over the base configuration.
pub fn each_version_with(config: &str, test: impl Fn(&Broker, Version) + Sync) {
    each(VERSIONS, |version| test(&Broker::with(config), version));
}

/// Runs all cases at once, each on a thread named after it, so that every failure is reported with its case.
pub fn each<Case: Debug + Send>(cases: impl IntoIterator<Item = Case>, test: impl Fn(Case) + Sync) {
    thread::scope(|scope| {
        for case in cases {
            let test = &test;
            let name = format!("{} {case:?}", thread::current().name().unwrap_or_default());
            thread::Builder::new().name(name).spawn_scoped(scope, move || test(case)).unwrap();
        }
    });
}

/// Asserts that a protocol timer of `seconds`, which cannot have started before `since`, has just run out.
#[track_caller]
pub fn assert_elapsed(since: Instant, seconds: f64) {
    let (elapsed, due) = (since.elapsed(), Duration::from_secs_f64(seconds));
    assert!(elapsed + CLOCK_GRAIN >= due, "a timer of {due:?} ran out after only {elapsed:?}");
    assert!(elapsed <= due + LATENESS, "a timer of {due:?} took {elapsed:?}");
}

/// The program under test. `TESTED_DARTER` names another, such as one for ARM64 under an emulator.
pub fn darter() -> String {
    std::env::var("TESTED_DARTER").unwrap_or_else(|_| env!("CARGO_BIN_EXE_darter").into())
}

pub const VERSIONS: [Version; 3] = [V31, V311, V5];

/// With Paho, as `tests/run` installs it.
pub const PYTHON: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/python/bin/python");

/// How long any one event may take before its test fails.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// The broker reads its clock once for a batch of packets and rounds it.
const CLOCK_GRAIN: Duration = Duration::from_millis(50);

/// Room for a machine that is busy with other work.
const LATENESS: Duration = Duration::from_secs(5);

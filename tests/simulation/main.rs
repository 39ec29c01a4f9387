//! The real sessions, router, manager and store on one thread, with a fake clock and a fake disk, under seeded schedules.

mod budgets;
mod histories;
mod lagging;
mod power_cuts;
mod streams;
#[path = "../wire/mod.rs"]
mod wire;

use darter::Config;

/// Milliseconds on the wall clock at the first start.
const EPOCH: u64 = 1_800_000_000_000;

/// An anonymous listener, and then `tables`. Relative paths start at this folder.
fn config(tables: &str) -> Config {
    let text = format!("[[listener]]\nbind = '127.0.0.1:0'\nallow_anonymous = true\n{tables}");
    Config::parse(&text, concat!(env!("CARGO_MANIFEST_DIR"), "/tests/simulation")).unwrap()
}

//! The `[delayed]` table.

use std::time::Duration;

use bytesize::{KIB, MIB};

use super::table::Table;
use super::value::{MAX_COUNT, MAX_SIZE, count, duration, size};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Delayed {
    pub max_messages: usize,
    pub max_size: u64,
    pub max_delay: Duration,
}

impl Delayed {
    pub const UNLIMITED: Self = Self { max_messages: usize::MAX, max_size: u64::MAX, max_delay: Duration::MAX };

    pub(super) fn read(root: &mut Table) -> Option<Self> {
        let delays = Duration::from_secs(1)..=Duration::from_hours(10 * 8766);
        root.table("delayed", |table| Self {
            max_messages: table.get("max_messages", count(1..=MAX_COUNT)).unwrap_or(100_000),
            max_size: table.get("max_size", size(KIB..=MAX_SIZE)).unwrap_or(64 * MIB),
            max_delay: table.get("max_delay", duration(delays)).unwrap_or(Duration::from_hours(500 * 24)),
        })
    }
}

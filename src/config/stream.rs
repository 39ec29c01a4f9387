//! The `[[stream]]`, `[dead_letters]` and `[history]` tables, each of which keeps something by age and size.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::{GIB, KIB, MIB};
use toml::de::DeValue;

use super::problem::{BadValue, ConfigFault};
use super::storage::{Durability, Storage};
use super::table::Table;
use super::value::{MAX_SIZE, boolean, duration, label, one_or_more, plain_filter, size};
use crate::mqtt::{ReplayFilter, TopicFilter};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stream {
    pub name: String,
    /// The dead letters have none.
    pub filters: Vec<String>,
    pub retention: Retention,
}

/// The oldest data goes when either limit is passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Retention {
    pub keep: Duration,
    pub max_size: u64,
}

impl Stream {
    /// The name of the stream that `[dead_letters]` makes.
    pub const DEAD_LETTERS: &str = "dead-letters";

    pub(super) fn read_all(root: &mut Table, storage: &Storage) -> Vec<Self> {
        let mut streams = Vec::<Self>::new();
        root.tables("stream", |table| {
            let (name, filters) = (table.require("name", label), table.require("filter", one_or_more(filter)));
            let retention = Retention::read(table, 7, GIB);
            let Some((name, filters)) = name.zip(filters) else { return };
            if name == Self::DEAD_LETTERS || name.starts_with('.') {
                table.refuse("name", BadValue::Expected("a name that does not start with a dot, and not dead-letters"));
            } else if streams.iter().any(|earlier| earlier.name == name) {
                table.refuse("name", BadValue::Expected("a name that no other stream has"));
            } else if streams.len() == MAX_STREAMS {
                table.fault("name", ConfigFault::TooManyStreams(MAX_STREAMS));
            }
            streams.push(Self { name, filters, retention });
        });
        let dead_letters = root.table("dead_letters", |table| Retention::read(table, 7, 256 * MIB));
        streams.extend(dead_letters.map(|retention| Self {
            name: Self::DEAD_LETTERS.into(),
            filters: Vec::new(),
            retention,
        }));

        for key in ["stream", "dead_letters"].into_iter().filter(|key| root.has(key)) {
            if storage.durability == Durability::Memory && !root.has("cluster") {
                root.fault(key, ConfigFault::Needs(key, "a disk, and storage.durability is \"memory\""));
            }
        }
        streams
    }
}

impl Retention {
    pub(super) const OF_HISTORY: Self = Self { keep: Duration::from_hours(14 * 24), max_size: 256 * MIB };

    /// A broker that is told to write nothing keeps a history only if it is asked to.
    pub(super) fn read_history(root: &mut Table, storage: &Storage) -> Option<Self> {
        let read = |table: &mut Table| {
            let retention = Self::read_over(table, Self::OF_HISTORY);
            table.get("enabled", boolean).unwrap_or(true).then_some(retention)
        };
        let is_on_by_default = storage.durability != Durability::Memory || root.has("cluster");
        root.table("history", read).unwrap_or(is_on_by_default.then_some(Self::OF_HISTORY))
    }

    fn read(table: &mut Table, days: u64, max_size: u64) -> Self {
        Self::read_over(table, Self { keep: Duration::from_hours(days * 24), max_size })
    }

    fn read_over(table: &mut Table, default: Self) -> Self {
        Self {
            keep: table.get("keep", duration(KEEPS)).unwrap_or(default.keep),
            max_size: table.get("max_size", size(16 * KIB..=MAX_SIZE)).unwrap_or(default.max_size),
        }
    }
}

fn filter(value: &DeValue) -> Result<String, BadValue> {
    let filter = plain_filter(value)?;
    let parsed = TopicFilter::from_validated(&filter);
    if parsed.is_system() || ReplayFilter::parse(&filter).is_some() {
        Err(BadValue::Expected("a filter that is not under $SYS or $replay"))
    } else if parsed.depth() > MAX_DEPTH {
        Err(BadValue::Expected("a filter of at most 128 levels"))
    } else {
        Ok(filter)
    }
}

const KEEPS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(100 * 8766);
const MAX_STREAMS: usize = 100;
const MAX_DEPTH: usize = 128;

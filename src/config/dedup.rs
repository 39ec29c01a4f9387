//! The `[[dedup]]` tables.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use toml::de::DeValue;

use super::problem::{BadValue, ConfigFault};
use super::table::Table;
use super::value::{duration, field, plain_filter, text};
use crate::base::JsonPointer;
use crate::mqtt::{TopicName, overlap};

#[derive(Debug, PartialEq, Eq)]
pub struct DedupRule {
    pub filter: String,
    pub source: IdSource,
    pub window: Duration,
}

/// Where a message has its id.
#[derive(Debug, PartialEq, Eq)]
pub enum IdSource {
    UserProperty(String),
    Json(JsonPointer),
}

impl DedupRule {
    /// The first of `rules` that matches the topic.
    #[inline]
    pub fn find<'a>(rules: &'a [Arc<Self>], name: TopicName<'_>) -> Option<&'a Arc<Self>> {
        rules.iter().find(|rule| overlap(rule.filter.as_bytes(), name.as_bytes()))
    }
}

impl fmt::Display for IdSource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::UserProperty(name) => write!(f, "the user property {name}"),
            Self::Json(pointer) => write!(f, "{pointer} in the JSON payload"),
        }
    }
}

pub(super) fn read_all(root: &mut Table) -> Vec<Arc<DedupRule>> {
    let mut rules = Vec::new();
    root.tables("dedup", |table| rules.extend(read(table).map(Arc::new)));
    rules
}

fn read(table: &mut Table) -> Option<DedupRule> {
    let filter = table.require("filter", plain_filter);
    let property = table.get("user_property", field).map(IdSource::UserProperty);
    let pointer = table.get("json_pointer", pointer).map(IdSource::Json);
    let window = table.get("window", duration(Duration::from_secs(1)..=Duration::from_hours(365 * 24)));
    let window = window.unwrap_or(Duration::from_mins(10));
    table.require_any(&["user_property", "json_pointer"]);
    if property.is_some() && pointer.is_some() {
        table.fault("json_pointer", ConfigFault::Exclusive("user_property", "json_pointer"));
    }
    Some(DedupRule { filter: filter?, source: property.or(pointer)?, window })
}

fn pointer(value: &DeValue) -> Result<JsonPointer, BadValue> {
    JsonPointer::new(&text(value)?).ok_or(BadValue::Expected(r#"a JSON Pointer, such as "/request_id""#))
}

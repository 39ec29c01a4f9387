//! Text for people. Whatever a client chose passes through [`escaped`], so it cannot steer the terminal or break a row.

use std::fmt::{Display, Write as _};
use std::io::Write;

use tabwriter::TabWriter;

use super::logging::OneLine;
use crate::base::format_age;

/// Aligned columns.
#[derive(Default)]
pub(super) struct TextTable(String);

impl TextTable {
    pub fn headed(names: &str) -> Self {
        Self(names.replace(' ', "\t").replace('_', " ") + "\n")
    }

    pub fn row(&mut self, cells: &[&dyn Display]) {
        self.0 += &(Vec::from_iter(cells.iter().map(escaped)).join("\t") + "\n");
    }

    /// A row of a table of two columns, a name and its value.
    pub fn field(&mut self, name: &str, value: impl Display) {
        self.row(&[&name, &value]);
    }

    pub fn finish(self) -> String {
        let mut writer = TabWriter::new(Vec::new());
        writer.write_all(self.0.as_bytes()).expect("a Vec takes anything");
        String::from_utf8_lossy(&writer.into_inner().expect("a Vec takes anything")).into()
    }
}

pub(super) fn escaped(text: impl Display) -> String {
    let mut out = String::new();
    write!(OneLine(&mut out), "{text}").expect("a String takes anything");
    out
}

pub(super) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// What follows a count of messages, if there is an oldest.
pub(super) fn oldest_clause(age_seconds: Option<u64>) -> String {
    age_seconds.map(|age| format!(", the oldest for {}", format_age(age))).unwrap_or_default()
}

/// The counts that are not 0, such as `2 expired, 1 denied`.
pub(super) fn counts<'a>(all: impl IntoIterator<Item = (&'a String, &'a u64)>) -> String {
    let some =
        Vec::from_iter(all.into_iter().filter(|(_, count)| **count > 0).map(|(name, count)| format!("{count} {name}")));
    if some.is_empty() { "none".into() } else { some.join(", ") }
}

/// What follows the time of something that has happened on one node of a cluster.
pub fn on_node(node: Option<&str>) -> String {
    node.map(|node| format!(" on {node}")).unwrap_or_default()
}

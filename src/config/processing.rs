//! The `[[schema]]` and `[[rule]]` tables.

use std::path::PathBuf;
use std::sync::Arc;

use toml::de::DeValue;

use super::problem::{BadValue, ConfigFault, Warning};
use super::table::Table;
use super::value::{boolean, choice, count, field, label, one_or_more, path, text};
use crate::mqtt::QoS;
use crate::processing::{Expression, Names, Pattern, Rule, Selector, TopicTemplate};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Schema {
    /// By default, its filters.
    pub name: String,
    pub patterns: Vec<Pattern>,
    pub file: Option<PathBuf>,
    /// If not, a message that fails is reported and goes on.
    pub is_enforced: bool,
}

impl Schema {
    pub(super) fn read_all(root: &mut Table) -> Vec<Self> {
        let mut schemas = Vec::<Self>::new();
        root.tables("schema", |table| {
            let patterns = table.require("filter", one_or_more(pattern)).unwrap_or_default();
            let mut name = table.get("name", label).unwrap_or_else(|| Pattern::join(&patterns));
            if patterns.iter().any(Pattern::is_system) {
                table.refuse("filter", BadValue::Expected("a filter that is not under $SYS"));
            } else if schemas.iter().any(|earlier| earlier.name == name) {
                if table.has("name") {
                    table.refuse("name", BadValue::Expected("different for each schema"));
                }
                name = format!("{name} ({})", schemas.len() + 1);
            }
            let is_enforced = table.get("mode", choice(&[("enforce", true), ("report", false)])).unwrap_or(true);
            schemas.push(Self { name, patterns, file: table.get("file", path(table.folder())), is_enforced });
        });
        if schemas.len() > MAX_EACH {
            root.fault("schema", ConfigFault::TooMany("schemas", MAX_EACH));
        }
        schemas
    }
}

pub(super) fn read_rules(root: &mut Table) -> Vec<Arc<Rule>> {
    let mut rules = Vec::new();
    root.tables("rule", |table| rules.extend(read_rule(table, &rules).map(Arc::new)));
    if rules.len() > MAX_EACH {
        root.fault("rule", ConfigFault::TooMany("rules", MAX_EACH));
    }
    rules
}

fn read_rule(table: &mut Table, earlier: &[Arc<Rule>]) -> Option<Rule> {
    let name = table.require("name", label);
    table.require_any(&["filter"]);
    let (selector, names) = read_selector(table, false);
    let is_like_event = |filter: &str| filter.starts_with("$events/") || filter.starts_with("$SYS/broker/event/");
    if selector.patterns.iter().any(|pattern| is_like_event(&pattern.filter)) {
        table.warn("filter", Warning::NoSuchEvent);
    }
    let topic = table.require("topic", |value| Ok(TopicTemplate::new(&field(value)?, &names)?));
    let payload = table.get("payload", expression(&names));
    let (qos, retain) = (table.get("qos", count(0..=2)).and_then(QoS::from_bits), table.get("retain", boolean));
    let rule = Rule { name: name?, selector, topic: topic?, payload, qos, retain: retain.unwrap_or(false) };
    if earlier.iter().any(|other| other.name == rule.name) {
        table.refuse("name", BadValue::Expected("different for each rule"));
    } else if !table.has("when")
        && rule.selector.patterns.iter().any(|it| it.matches(&rule.topic.with_each_value("\u{1}")))
    {
        table.warn("topic", Warning::RuleLoop);
    }
    Some(rule)
}

/// Reads `filter` and `when`. Also returns the names that the table's other expressions may use.
pub(super) fn read_selector(table: &mut Table, has_offset: bool) -> (Selector, Names) {
    let patterns = table.get("filter", one_or_more(pattern)).unwrap_or_default();
    let names = Names { has_offset, ..Selector::names_of(&patterns) };
    let when = table.get("when", |value| Ok(Expression::condition(&text(value)?, &names)?));
    (Selector { patterns, when }, names)
}

pub(super) fn expression(names: &Names) -> impl Fn(&DeValue) -> Result<Expression, BadValue> {
    |value| Ok(Expression::new(&text(value)?, names)?)
}

fn pattern(value: &DeValue) -> Result<Pattern, BadValue> {
    let text = field(value)?;
    if text.starts_with("$delayed/") {
        return Err(BadValue::Expected("a filter for the topic itself, without $delayed"));
    }
    Pattern::new(&text).map_err(|cause| BadValue::Pattern(text, cause))
}

const MAX_EACH: usize = 10_000;

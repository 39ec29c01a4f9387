//! How the schemas and rules are doing.

use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::admin::state::{AdminState, WallClock};
use crate::processing::{Action, Processor};

/// A schema or a rule. Its counts are since the start.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RuleStatus {
    /// `schema` or `rule`.
    pub kind: String,
    pub name: String,
    pub filters: Vec<String>,
    /// Of a schema: `enforce` or `report`.
    pub mode: Option<String>,
    /// These three are a rule's settings.
    pub when: Option<String>,
    pub topic: Option<String>,
    pub payload: Option<String>,
    /// The messages on its topics.
    pub matched: u64,
    /// The messages that a rule has made.
    pub published: u64,
    /// The messages that failed a schema, or that a rule could not be applied to.
    pub failed: u64,
    pub last_failure: Option<String>,
    pub last_failure_at: Option<String>,
}

/// Of all schemas and rules together, since the start.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ProcessingCounts {
    /// The messages that schemas have looked at, and those that failed.
    pub checked: u64,
    pub invalid: u64,
    /// The messages that rules have made, and those that they could not be applied to.
    pub derived: u64,
    pub rule_failures: u64,
}

impl RuleStatus {
    pub fn all(admin: &AdminState) -> Vec<Self> {
        let (processors, clock) = (admin.broker().router.processors.load_full(), admin.wall_clock());
        processors.0.iter().map(|processor| Self::of(processor, clock)).collect()
    }

    fn of(Processor { name, patterns, action, counts, .. }: &Processor, clock: WallClock) -> Self {
        let (rule, mode) = match action {
            Action::Derive(rule, _) => (Some(rule), None),
            Action::Check { is_enforced, .. } => (None, Some(if *is_enforced { "enforce" } else { "report" }.into())),
        };
        let (at, cause) = counts.last_failure.lock().clone().unzip();
        Self {
            kind: if rule.is_some() { "rule" } else { "schema" }.into(),
            name: name.to_string(),
            filters: patterns.iter().map(|pattern| pattern.text.clone()).collect(),
            mode,
            when: rule.and_then(|rule| Some(rule.selector.when.as_ref()?.text.to_string())),
            topic: rule.map(|rule| rule.topic.text.clone()),
            payload: rule.and_then(|rule| Some(rule.payload.as_ref()?.text.to_string())),
            matched: counts.matched.load(Relaxed),
            published: counts.published.load(Relaxed),
            failed: counts.failed.load(Relaxed),
            last_failure: cause.map(Into::into),
            last_failure_at: at.map(|at| clock.time(at)),
        }
    }
}

impl ProcessingCounts {
    /// `None` if there are no schemas or rules.
    pub fn of(admin: &AdminState) -> Option<Self> {
        let (processors, mut sums) = (admin.broker().router.processors.load_full(), Self::default());
        for processor in &processors.0 {
            let (counts, is_rule) = (&processor.counts, processor.is_rule());
            *if is_rule { &mut sums.rule_failures } else { &mut sums.invalid } += counts.failed.load(Relaxed);
            sums.checked += if is_rule { 0 } else { counts.matched.load(Relaxed) };
            sums.derived += counts.published.load(Relaxed);
        }
        (!processors.0.is_empty()).then_some(sums)
    }
}

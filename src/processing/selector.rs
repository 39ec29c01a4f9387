//! Which messages a rule or a sink takes.

use super::expression::{EvaluationError, Expression};
use super::input::Input;
use super::pattern::Pattern;
use super::scope::{Names, Scope};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector {
    /// With none, every topic matches.
    pub patterns: Vec<Pattern>,
    pub when: Option<Expression>,
}

impl Selector {
    /// The names that all of `patterns` bind.
    pub fn names_of(patterns: &[Pattern]) -> Names {
        let is_in_all = |name: &&str| patterns.iter().all(|pattern| pattern.names().any(|other| other == *name));
        let first = patterns.first().into_iter().flat_map(Pattern::names);
        Names { bound: first.filter(is_in_all).map(Into::into).collect(), has_offset: false }
    }

    pub fn matches(&self, topic: &str) -> bool {
        self.patterns.is_empty() || self.patterns.iter().any(|pattern| pattern.matches(topic))
    }

    /// The variables for a message that it takes.
    pub fn select<'a>(&'a self, input: &'a Input<'a>) -> Result<Option<Scope<'a>>, EvaluationError> {
        let pattern = self.patterns.iter().find(|pattern| pattern.matches(input.topic));
        if pattern.is_none() && !self.patterns.is_empty() {
            return Ok(None);
        }
        let scope = Scope::new(input, pattern);
        Ok(self.when.as_ref().map_or(Ok(true), |when| when.holds(&scope))?.then_some(scope))
    }
}

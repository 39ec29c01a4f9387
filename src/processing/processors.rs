//! All schemas and rules, and taking a message through those that match it and what follows from it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::input::Input;
use super::pattern::Pattern;
use super::rule::{Output, Rule, RuleError};
use super::schema::{Schema, Violation};
use crate::base::Timestamp;

/// The schemas and then the rules, each in the order of the configuration.
#[derive(Clone, Default)]
pub struct Processors(pub Vec<Arc<Processor>>);

pub struct Processor {
    /// Its place among the [`Processors`].
    pub index: usize,
    pub name: Arc<str>,
    pub patterns: Vec<Pattern>,
    pub action: Action,
    pub counts: Arc<Counts>,
}

pub enum Action {
    /// If it is not enforced, a message that fails goes on.
    Check { schema: Schema, is_enforced: bool },
    /// With the client id under which its output is published.
    Derive(Arc<Rule>, Arc<str>),
}

/// Since the start. They go by the name, and so outlast a reload.
#[derive(Default)]
pub struct Counts {
    /// The messages on its topics.
    pub matched: AtomicU64,
    /// A rule's output.
    pub published: AtomicU64,
    pub failed: AtomicU64,
    /// The time on the time line, and the topic with the cause.
    pub last_failure: Mutex<Option<(Timestamp, Box<str>)>>,
}

/// What becomes of one message and of those that follow from it. Working it out changes nothing.
#[derive(Default)]
pub struct Plan<'p> {
    /// In the order in which it happens. A rule's output comes before what is derived from that.
    pub steps: Vec<Step<'p>>,
    outputs: usize,
    /// See [`Input::steps`].
    pub work: usize,
}

pub struct Step<'p> {
    pub processor: &'p Processor,
    /// The index of the step whose output this one looks at. `None` for the first message.
    pub cause: Option<usize>,
    pub outcome: Outcome,
}

pub enum Outcome {
    /// A schema has passed, or a rule's condition is false.
    Nothing,
    Violation(Violation),
    Output(Output),
    Failure(RuleError),
}

/// Where a [`Plan`] finds out about topics.
pub trait Surroundings<'p> {
    /// Those that match, in their order.
    fn processors_of(&self, topic: &str) -> Vec<&'p Processor>;

    /// The key in `[limits]` that a rule's output is over, if any.
    fn limit_exceeded_by(&self, output: &Output) -> Option<&'static str>;
}

impl Processors {
    /// `earlier` is the set that this one replaces.
    pub fn push(&mut self, name: &str, patterns: Vec<Pattern>, action: Action, earlier: &Self) {
        let is_same =
            |old: &&Arc<Processor>| *old.name == *name && old.is_rule() == matches!(action, Action::Derive(..));
        // It is mostly where it was.
        let same = earlier.0.get(self.0.len()).filter(is_same).or_else(|| earlier.0.iter().find(is_same));
        let counts = same.map(|old| old.counts.clone()).unwrap_or_default();
        self.0.push(Arc::new(Processor { index: self.0.len(), name: name.into(), patterns, action, counts }));
    }

    /// It looks at each, and so is not for the path of a message.
    pub fn matching(&self, topic: &str) -> Vec<&Processor> {
        self.0.iter().map(|it| &**it).filter(|it| it.patterns.iter().any(|pattern| pattern.matches(topic))).collect()
    }
}

impl Processor {
    pub fn is_rule(&self) -> bool {
        matches!(self.action, Action::Derive(..))
    }

    pub fn is_enforced_schema(&self) -> bool {
        matches!(self.action, Action::Check { is_enforced: true, .. })
    }
}

impl Counts {
    pub fn add_failure(&self, now: Timestamp, description: Box<str>) {
        self.failed.fetch_add(1, Relaxed);
        *self.last_failure.lock() = Some((now, description));
    }
}

impl<'p> Plan<'p> {
    /// `processors` are those that match the message, in their order.
    pub fn of(input: &Input<'_>, processors: &[&'p Processor], surroundings: &impl Surroundings<'p>) -> Self {
        let mut plan = Self { steps: Vec::with_capacity(processors.len()), ..Self::default() };
        plan.add(input, None, processors, surroundings);
        plan
    }

    fn add(&mut self, input: &Input<'_>, cause: Option<usize>, all: &[&'p Processor], around: &impl Surroundings<'p>) {
        for &processor in all {
            let outcome = match &processor.action {
                // This only removes a retained message.
                Action::Check { .. } if input.message.retain && input.message.payload.is_empty() => Outcome::Nothing,
                Action::Check { schema, .. } => {
                    schema.check(input).map_or_else(Outcome::Violation, |()| Outcome::Nothing)
                }
                Action::Derive(rule, _) => match rule.apply(input) {
                    Ok(None) => Outcome::Nothing,
                    Ok(Some(output)) => match self.check_output(&output, processor, cause, around) {
                        Ok(()) => Outcome::Output(output),
                        Err(error) => Outcome::Failure(error),
                    },
                    Err(error) => Outcome::Failure(error),
                },
            };
            self.steps.push(Step { processor, cause, outcome });
            let (index, step) = (self.steps.len() - 1, &self.steps[self.steps.len() - 1]);
            if step.refusal().is_some() {
                break;
            } else if let (Outcome::Output(output), Action::Derive(_, client)) = (&step.outcome, &processor.action) {
                self.outputs += 1;
                let further = around.processors_of(&output.topic);
                if !further.is_empty() {
                    let output = output.clone();
                    self.add(
                        &Input::new(output.message(), client, None, input.received),
                        Some(index),
                        &further,
                        around,
                    );
                }
            }
        }
        self.work += input.steps();
    }

    fn check_output(
        &self,
        output: &Output,
        rule: &Processor,
        cause: Option<usize>,
        surroundings: &impl Surroundings<'p>,
    ) -> Result<(), RuleError> {
        let chain = || std::iter::successors(cause, |&index| self.steps[index].cause);
        if chain().any(|index| self.steps[index].processor.index == rule.index) {
            Err(RuleError::Loop)
        } else if chain().count() >= MAX_DEPTH {
            Err(RuleError::TooDeep(MAX_DEPTH))
        } else if self.outputs >= MAX_OUTPUTS {
            Err(RuleError::TooMany(MAX_OUTPUTS))
        } else {
            surroundings.limit_exceeded_by(output).map_or(Ok(()), |key| Err(RuleError::OverLimit(key)))
        }
    }

    /// The step by which a schema stops the output of the step at `cause`, or else the first message.
    pub fn refusal_of(&self, cause: Option<usize>) -> Option<(&Step<'p>, &Violation)> {
        // A message's schemas come before all else that looks at it.
        let following = self.steps[cause.map_or(0, |index| index + 1)..].iter();
        let mut schemas = following.take_while(|step| step.cause == cause && !step.processor.is_rule());
        schemas.find_map(|step| Some((step, step.refusal()?)))
    }

    /// The output of the step at `index`, if it has any.
    pub fn output(&self, index: usize) -> Option<&Output> {
        if let Outcome::Output(output) = &self.steps[index].outcome { Some(output) } else { None }
    }
}

impl Step<'_> {
    /// Why it stops the message that it looks at, if it does.
    pub fn refusal(&self) -> Option<&Violation> {
        match &self.outcome {
            Outcome::Violation(violation) if self.processor.is_enforced_schema() => Some(violation),
            _ => None,
        }
    }
}

const MAX_DEPTH: usize = 8;
const MAX_OUTPUTS: usize = 256;

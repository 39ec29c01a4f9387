//! What schemas, rules, streams and sinks would make of one message. It needs no running broker.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Payload;
use crate::config::{Config, Limits};
use crate::mqtt::overlap;
use crate::processing::{Action, Input, Outcome, Output, Plan, Processor, Processors, Surroundings};
use crate::sink::preview;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Trial {
    /// The message that was tried, and then those that rules make.
    pub messages: Vec<TrialMessage>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TrialMessage {
    pub topic: String,
    #[serde(flatten)]
    pub payload: Payload,
    pub qos: u8,
    pub retain: bool,
    /// The rule that makes it. Null for the first.
    pub rule: Option<String>,
    /// False if a schema stops it.
    pub accepted: bool,
    pub steps: Vec<TrialStep>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TrialStep {
    /// `schema`, `rule`, `stream` or `sink`.
    pub kind: String,
    pub name: String,
    /// `passes`, `refuses` or `reports` for a schema. Otherwise `publishes`, `keeps`, `writes`, `skips` or `fails`.
    pub outcome: String,
    /// The cause, a rule's topic, or what a sink writes.
    pub detail: Option<String>,
}

impl Trial {
    pub fn of(input: &Input<'_>, config: &Config, processors: &Processors) -> Self {
        let everything = Everything { processors, limits: &config.limits };
        let plan = Plan::of(input, &processors.matching(input.topic), &everything);
        let mut messages = vec![TrialMessage::of(input, None, &plan, config)];
        for (index, step) in plan.steps.iter().enumerate() {
            if let (Outcome::Output(output), Action::Derive(_, client)) = (&step.outcome, &step.processor.action) {
                messages.push(TrialMessage::of(
                    &Input::new(output.message(), client, None, input.received),
                    Some(index),
                    &plan,
                    config,
                ));
            }
        }
        Self { messages }
    }

    pub fn has_failure(&self) -> bool {
        let mut steps = self.messages.iter().flat_map(|message| &message.steps);
        steps.any(|step| matches!(&*step.outcome, "refuses" | "fails"))
    }
}

impl TrialMessage {
    /// `cause` is the index of the step that makes it.
    fn of(input: &Input<'_>, cause: Option<usize>, plan: &Plan<'_>, config: &Config) -> Self {
        let (Input { message, topic, .. }, accepted, mut steps) = (input, plan.refusal_of(cause).is_none(), Vec::new());
        let mut add = |kind: &str, name: &str, (outcome, detail): (&str, _)| {
            steps.push(TrialStep { kind: kind.into(), name: name.into(), outcome: outcome.into(), detail });
        };
        for step in plan.steps.iter().filter(|step| step.cause == cause) {
            let is_rule = step.processor.is_rule();
            let outcome = match &step.outcome {
                Outcome::Nothing => (if is_rule { "skips" } else { "passes" }, None),
                Outcome::Violation(cause) => (step.refusal().map_or("reports", |_| "refuses"), Some(cause.to_string())),
                Outcome::Output(output) => ("publishes", Some(output.topic.clone())),
                Outcome::Failure(cause) => ("fails", Some(cause.to_string())),
            };
            add(if is_rule { "rule" } else { "schema" }, &step.processor.name, outcome);
        }
        let matches = |filter: &String| accepted && overlap(filter.as_bytes(), topic.as_bytes());
        for stream in config.streams.iter().filter(|stream| stream.filters.iter().any(matches)) {
            add("stream", &stream.name, ("keeps", None));
            for sink in config.sinks.iter().filter(|sink| sink.stream == stream.name && sink.selector.matches(topic)) {
                let outcome = match preview(sink, input) {
                    Ok(None) => ("skips", None),
                    Ok(row) => ("writes", row),
                    Err(cause) => ("fails", Some(cause.to_string())),
                };
                add("sink", &sink.name, outcome);
            }
        }
        Self {
            topic: (*topic).into(),
            payload: Payload::start_of(message.payload),
            qos: message.qos as u8,
            retain: message.retain,
            rule: cause.map(|index| plan.steps[index].processor.name.to_string()),
            accepted,
            steps,
        }
    }
}

struct Everything<'a> {
    processors: &'a Processors,
    limits: &'a Limits,
}

impl<'a> Surroundings<'a> for Everything<'a> {
    fn processors_of(&self, topic: &str) -> Vec<&'a Processor> {
        self.processors.matching(topic)
    }

    fn limit_exceeded_by(&self, output: &Output) -> Option<&'static str> {
        self.limits.exceeded_by(&output.message())
    }
}

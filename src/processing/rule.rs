//! A rule: a message that follows from another.

use std::fmt;

use super::expression::{EvaluationError, Expression};
use super::input::Input;
use super::pattern::Pattern;
use super::selector::Selector;
use super::template::{TemplateError, TopicTemplate};
use crate::mqtt::codec::{Properties, Property};
use crate::mqtt::{MessageRef, QoS};

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub name: String,
    pub selector: Selector,
    pub topic: TopicTemplate,
    /// Without these, the output has those of its cause.
    pub payload: Option<Expression>,
    pub qos: Option<QoS>,
    pub retain: bool,
}

/// A message that a rule has made.
#[derive(Clone, Debug)]
pub struct Output {
    pub topic: String,
    pub payload: Vec<u8>,
    properties: Vec<u8>,
    /// All that has no bytes.
    header: MessageRef<'static>,
}

#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    #[error("in when, {0}")]
    When(EvaluationError),
    #[error("in topic, {0}")]
    Topic(#[from] TemplateError),
    #[error("in payload, {0}")]
    Payload(EvaluationError),
    #[error("it would act on what follows from its own output")]
    Loop,
    #[error("at most {0} rules may follow from one another")]
    TooDeep(usize),
    #[error("one message may lead to {0} others at most")]
    TooMany(usize),
    #[error("its output is over limits.{0}")]
    OverLimit(&'static str),
}

impl Rule {
    pub fn apply(&self, input: &Input<'_>) -> Result<Option<Output>, RuleError> {
        let Some(scope) = self.selector.select(input).map_err(RuleError::When)? else { return Ok(None) };
        let (topic, cause, mut payload) = (self.topic.render(&scope)?, input.message, Vec::new());
        let properties = if let Some(expression) = &self.payload {
            payload.reserve(128);
            expression.evaluate(&scope, |datum| datum.write_payload(&mut payload)).map_err(RuleError::Payload)?;
            let describes_payload =
                |property| matches!(property, Property::ContentType | Property::PayloadFormatIndicator);
            let all = Properties::from_validated(cause.properties).iter();
            all.filter(|(property, ..)| !describes_payload(*property))
                .flat_map(|(.., encoded)| encoded)
                .copied()
                .collect()
        } else {
            payload.extend_from_slice(cause.payload);
            cause.properties.to_vec()
        };
        let (qos, retain) = (self.qos.unwrap_or(cause.qos), self.retain);
        let header = MessageRef { qos, retain, topic: &[], properties: &[], payload: &[], ..cause };
        Ok(Some(Output { topic, payload, properties, header }))
    }
}

/// All of its settings, in one line.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, selector: Selector { patterns, when }, topic, payload, qos, retain } = self;
        write!(f, "{name}: {}", Pattern::join(patterns))?;
        when.iter().try_for_each(|when| write!(f, ", when {}", when.text))?;
        write!(f, ", to {}", topic.text)?;
        payload.iter().try_for_each(|payload| write!(f, ", as {}", payload.text))?;
        qos.iter().try_for_each(|&qos| write!(f, ", at QoS {}", qos as u8))?;
        f.write_str(if *retain { ", retained" } else { "" })
    }
}

impl Output {
    pub fn message(&self) -> MessageRef<'_> {
        MessageRef { topic: self.topic.as_bytes(), properties: &self.properties, payload: &self.payload, ..self.header }
    }
}

//! The topic of a rule's output.

use std::fmt::Write;

use super::datum::Datum;
use super::expression::{BadExpression, EvaluationError, Expression};
use super::kind::ValueKind;
use super::scope::{Names, Scope};
use crate::mqtt::{TopicError, TopicName};

/// A Topic Name with expressions in braces. Each stays within its level, apart from `{topic}`.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicTemplate {
    pub text: String,
    /// The text before each expression.
    parts: Vec<(String, Expression)>,
    ending: String,
}

/// It is worded to follow the template's key.
#[derive(Debug, thiserror::Error)]
pub enum BadTemplate {
    #[error("has braces that do not pair up; a value is written {{name}}")]
    Braces,
    #[error("has a $ before braces; a value is written {{name}}")]
    Dollar,
    #[error(transparent)]
    Expression(#[from] BadExpression),
    #[error("is not valid: {0}")]
    Topic(#[from] TopicError),
    #[error("may not be under $SYS, $delayed, $replay or $share")]
    Reserved,
}

#[derive(Debug, thiserror::Error)]
pub enum TemplateError {
    #[error(transparent)]
    Evaluation(#[from] EvaluationError),
    #[error("{{{0}}} is not one level: it must be text, a number or a boolean, not empty, and without /, + or #")]
    NotLevel(String),
    #[error("a value may not make it start with $")]
    Reserved,
    #[error("it is longer than 65,535 bytes")]
    TooLong,
}

impl TopicTemplate {
    pub fn new(text: &str, names: &Names) -> Result<Self, BadTemplate> {
        let (mut parts, mut rest) = (Vec::new(), text);
        while let Some((before, after)) = rest.split_once('{') {
            let (inner, after) = after.split_once('}').filter(|_| !before.contains('}')).ok_or(BadTemplate::Braces)?;
            if before.ends_with('$') {
                return Err(BadTemplate::Dollar);
            }
            parts.push((before.into(), Expression::new(inner, names)?));
            rest = after;
        }
        let template = Self { text: text.into(), parts, ending: rest.into() };
        let sample = template.with_each_value("\u{1}");
        let first_level = sample.split('/').next().filter(|level| level.starts_with('$'));
        if rest.contains('}') {
            return Err(BadTemplate::Braces);
        } else if first_level.is_some_and(|level| RESERVED.contains(&level) || level.contains('\u{1}')) {
            return Err(BadTemplate::Reserved);
        }
        TopicName::new(sample.as_bytes())?;
        Ok(template)
    }

    /// The topic that it gives if each expression has this value.
    pub fn with_each_value(&self, value: &str) -> String {
        self.parts.iter().flat_map(|(before, _)| [before, value]).chain([&*self.ending]).collect()
    }

    pub fn render(&self, scope: &Scope<'_>) -> Result<String, TemplateError> {
        let mut topic = String::with_capacity(self.text.len() + 32);
        for (before, expression) in &self.parts {
            topic.push_str(before);
            let start = topic.len();
            let is_plain = expression.evaluate(scope, |datum| match datum {
                Datum::Text(_) | Datum::Integer(_) | Datum::Float(_) | Datum::Bool(_) => {
                    write!(topic, "{datum}").is_ok()
                }
                _ => false,
            })?;
            let is_level = topic.len() > start && !topic[start..].contains(['/', '+', '#', '\0']);
            if !is_plain || !(is_level || expression.kind == Some(ValueKind::Topic)) {
                return Err(TemplateError::NotLevel(expression.text.to_string()));
            } else if start == 0 && topic.starts_with('$') {
                return Err(TemplateError::Reserved);
            }
        }
        topic.push_str(&self.ending);
        if topic.len() > u16::MAX.into() { Err(TemplateError::TooLong) } else { Ok(topic) }
    }
}

const RESERVED: [&str; 4] = ["$SYS", "$delayed", "$replay", "$share"];

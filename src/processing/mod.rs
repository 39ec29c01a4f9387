//! What schemas, rules and sinks make of one message. No I/O, except that a schema's file is read once.

mod datum;
mod document;
mod expression;
mod functions;
mod input;
mod kind;
mod pattern;
mod processors;
mod rewrite;
mod rule;
mod schema;
mod scope;
mod selector;
mod template;
#[cfg(test)]
mod tests;

pub use self::datum::Datum;
pub use self::expression::{BadExpression, EvaluationError, Expression};
pub use self::input::Input;
pub use self::kind::ValueKind;
pub use self::pattern::{BadPattern, Pattern};
pub use self::processors::{Action, Outcome, Plan, Processor, Processors, Step, Surroundings};
pub use self::rule::{Output, Rule};
pub use self::schema::{Schema, SchemaError};
pub use self::scope::{Names, Scope};
pub use self::selector::Selector;
pub use self::template::{BadTemplate, TopicTemplate};

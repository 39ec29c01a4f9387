//! The values that every format takes from a message.

use crate::base::Timestamp;
use crate::processing::{Datum, EvaluationError, Expression, Scope};

/// Why a sink can make nothing of a message. It quotes no value.
#[derive(Debug, thiserror::Error)]
pub enum EncodeError {
    /// With the name of the key or the column.
    #[error("in {0}, {1}")]
    Expression(String, EvaluationError),
    #[error("{0}")]
    Unfit(&'static str),
}

/// Hands `take` the value of a column, which is null if a field is missing.
pub(super) fn evaluate<T>(
    (name, expression): &(String, Expression),
    scope: &Scope<'_>,
    take: impl FnMut(Datum<'_>) -> T,
) -> Result<T, EncodeError> {
    expression.evaluate_or_null(scope, take).map_err(|cause| EncodeError::Expression(name.clone(), cause))
}

/// It is the same each time that a message is written. The time tells apart two messages that a restored backup has given
/// one offset.
pub(super) fn message_id(stream: &str, offset: u64, received: Timestamp) -> String {
    format!("{stream}-{offset}-{}", received.0)
}

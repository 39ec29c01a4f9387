//! Turning a message into what its destination takes.

use std::sync::Arc;

use super::postgres::RowFormat;
use super::{influx, json};
use crate::base::Timestamp;
use crate::broker::journal::StreamEntry;
use crate::config::{self, HttpFormat};
use crate::processing::{Datum, EvaluationError, Expression, Input, Scope};

#[derive(Clone)]
pub(super) enum Encoder {
    Postgres(Arc<RowFormat>),
    Json,
    Influx,
    #[cfg(feature = "kafka")]
    Kafka,
}

/// Why a sink can make nothing of a message. It quotes no value.
#[derive(Debug, thiserror::Error)]
pub enum EncodeError {
    /// With the name of the key or the column.
    #[error("in {0}, {1}")]
    Expression(String, EvaluationError),
    #[error("{0}")]
    Unfit(&'static str),
}

impl Encoder {
    /// Appends the entry at `offset`, and returns whether the sink selects it. On an error `out` may have a part of it.
    pub fn encode(
        &self,
        settings: &config::Sink,
        (offset, entry): (u64, &StreamEntry<'_>),
        out: &mut Vec<u8>,
    ) -> Result<bool, EncodeError> {
        let mut input = Input::new(entry.message, entry.publisher, entry.user, entry.wall_time());
        input.offset = offset;
        let Some(scope) = select(settings, &input)? else { return Ok(false) };
        match self {
            Self::Postgres(format) => format.encode(&scope, out),
            Self::Json => json::encode_line(settings, &scope, out),
            Self::Influx => influx::encode(settings, &scope, out),
            #[cfg(feature = "kafka")]
            Self::Kafka => super::kafka::encode(settings, &scope, out),
        }
        .map(|()| true)
    }
}

/// What a sink makes of a message, if it selects it: a line for InfluxDB, or else its columns or the whole as JSON.
pub fn preview(settings: &config::Sink, input: &Input<'_>) -> Result<Option<String>, EncodeError> {
    let (Some(scope), mut out) = (select(settings, input)?, Vec::new()) else { return Ok(None) };
    if settings.format == Some(HttpFormat::Influx) {
        influx::encode(settings, &scope, &mut out)?;
    } else {
        json::encode_object(settings, &scope, None, &mut out)?;
    }
    Ok(Some(String::from_utf8_lossy(&out).trim_end().into()))
}

fn select<'a>(settings: &'a config::Sink, input: &'a Input<'a>) -> Result<Option<Scope<'a>>, EncodeError> {
    settings.selector.select(input).map_err(|cause| EncodeError::Expression("when".into(), cause))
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

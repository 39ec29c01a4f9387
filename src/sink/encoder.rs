//! Turning a message into what its destination takes.

use std::sync::Arc;

use super::fields::EncodeError;
use super::postgres::RowFormat;
use super::{influx, json};
use crate::broker::journal::StreamEntry;
use crate::config::{self, HttpFormat};
use crate::processing::{Input, Scope};

#[derive(Clone)]
pub(super) enum Encoder {
    Postgres(Arc<RowFormat>),
    Json,
    Influx,
    #[cfg(feature = "kafka")]
    Kafka,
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

//! A message as a JSON object.

use super::fields::{EncodeError, evaluate, message_id};
use crate::config;
use crate::processing::{Datum, Scope};

/// With its id first, unless a column has that name.
pub(super) fn encode_line(settings: &config::Sink, scope: &Scope<'_>, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    let id = settings
        .columns
        .iter()
        .all(|(name, _)| name != "id")
        .then(|| message_id(&settings.stream, scope.input.offset, scope.input.received));
    encode_object(settings, scope, id.as_deref(), out)?;
    out.push(b'\n');
    Ok(())
}

/// The sink's columns, or else the whole message.
pub(super) fn encode_object(
    settings: &config::Sink,
    scope: &Scope<'_>,
    id: Option<&str>,
    out: &mut Vec<u8>,
) -> Result<(), EncodeError> {
    let (start, input) = (out.len(), scope.input);
    let begin = |name: &str, out: &mut Vec<u8>| {
        out.push(if out.len() == start { b'{' } else { b',' });
        Datum::Text(name).write_json(out);
        out.push(b':');
    };
    let add = |name: &str, value: Datum<'_>, out: &mut Vec<u8>| {
        begin(name, out);
        value.write_json(out);
    };
    id.inspect(|id| add("id", Datum::Text(id), out));
    for column in &settings.columns {
        evaluate(column, scope, |value| add(&column.0, value, out))?;
    }
    if settings.columns.is_empty() {
        add("offset", Datum::Integer(input.offset.into()), out);
        add("received", Datum::time(input.received), out);
        add("topic", Datum::Text(input.topic), out);
        add("client", Datum::Text(input.client), out);
        input.user.inspect(|user| add("user", Datum::Text(user), out));
        match input.text() {
            Some(text) if input.json().is_ok() => {
                begin("payload", out);
                // Its own text keeps every digit. A line can end only between its tokens.
                out.extend(text.bytes().filter(|byte| !matches!(byte, b'\n' | b'\r')));
            }
            Some(text) => add("payload", Datum::Text(text), out),
            None => add("payload_base64", Datum::Bytes(input.message.payload), out),
        }
    }
    out.push(b'}');
    Ok(())
}

//! A message as a row in the text format of COPY. The server converts each value to its column's type.

use std::io::Write;

use crate::processing::{Datum, Expression, Input, Scope, ValueKind};
use crate::sink::fields::{EncodeError, evaluate};

pub struct RowFormat {
    pub(super) statement: String,
    pub(super) columns: Vec<(Source, ColumnKind)>,
}

/// Where a column's value comes from. All but the first are for a sink without `columns`.
pub(super) enum Source {
    Expression((String, Expression)),
    Received,
    Topic,
    Client,
    /// The one that this name is bound to.
    Level(String),
    /// The payload is in one of these two.
    Json,
    NotJson,
    Offset,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ColumnKind {
    Bool,
    Number,
    Time,
    Json,
    Bytes,
    Array,
    Other,
}

impl Source {
    pub fn kind(&self) -> Option<ValueKind> {
        match self {
            Self::Expression((_, expression)) => expression.kind,
            Self::Received => Some(ValueKind::Time),
            Self::Topic => Some(ValueKind::Topic),
            Self::Client | Self::Level(_) => Some(ValueKind::Text),
            Self::Json => None,
            Self::NotJson => Some(ValueKind::Bytes),
            Self::Offset => Some(ValueKind::Number),
        }
    }

    /// That of its column in a table that the sink makes.
    pub fn sql_type(&self) -> &'static str {
        match self {
            Self::Received => "timestamptz NOT NULL",
            Self::Topic | Self::Client | Self::Level(_) | Self::Expression(_) => "text NOT NULL",
            Self::Json => "jsonb",
            Self::NotJson => "bytea",
            Self::Offset => "bigint NOT NULL",
        }
    }
}

impl RowFormat {
    pub fn encode(&self, scope: &Scope<'_>, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        let input = scope.input;
        for (source, kind) in &self.columns {
            let mut add = |value: Datum<'_>| add_value(value, *kind, out);
            match source {
                Source::Expression(column) => evaluate(column, scope, add)?,
                Source::Received => add(Datum::time(input.received)),
                Source::Topic => add(Datum::Text(input.topic)),
                Source::Client => add(Datum::Text(input.client)),
                Source::Level(name) => add(scope.bound(name).map_or(Datum::Null, Datum::Text)),
                Source::Json => add_value(json_text(input).map_or(Datum::Null, Datum::Text), ColumnKind::Other, out),
                Source::NotJson => add(json_text(input).map_or(Datum::Bytes(input.message.payload), |_| Datum::Null)),
                Source::Offset => add(Datum::Integer(input.offset.into())),
            }
            out.push(b'\t');
        }
        out.pop();
        out.push(b'\n');
        Ok(())
    }
}

/// The payload if `jsonb` takes it, which has no U+0000.
fn json_text<'a>(input: &Input<'a>) -> Option<&'a str> {
    input.text().filter(|text| input.json().is_ok() && !text.contains("\\u0000"))
}

fn add_value(value: Datum<'_>, kind: ColumnKind, out: &mut Vec<u8>) {
    if let Datum::Null = value {
        return out.extend_from_slice(b"\\N");
    }
    let start = out.len();
    write_text(value, kind, out);
    if out[start..].iter().fold(false, |found, byte| found | matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')) {
        for byte in out.split_off(start) {
            match byte {
                b'\\' => out.extend_from_slice(b"\\\\"),
                b'\t' => out.extend_from_slice(b"\\t"),
                b'\n' => out.extend_from_slice(b"\\n"),
                b'\r' => out.extend_from_slice(b"\\r"),
                _ => out.push(byte),
            }
        }
    }
}

/// The value as the input function of the column's type reads it.
fn write_text(value: Datum<'_>, kind: ColumnKind, out: &mut Vec<u8>) {
    match (value, kind) {
        (_, ColumnKind::Json) => value.write_json(out),
        (_, ColumnKind::Bytes) => {
            let mut bytes = Vec::new();
            value.write_payload(&mut bytes);
            out.extend(b"\\x".iter().chain(hex::encode(bytes).as_bytes()));
        }
        (Datum::List(_), ColumnKind::Array) => write_array(value, out),
        (Datum::Text(text), _) => out.extend_from_slice(text.as_bytes()),
        // JSON lacks these, and PostgreSQL reads `inf` and `NaN`.
        (Datum::Float(number), _) if !number.is_finite() => out.extend(number.to_string().bytes()),
        (Datum::Bool(_) | Datum::Integer(_) | Datum::Float(_), _) => value.write_json(out),
        _ => write!(out, "{value}").expect("a Vec takes anything"),
    }
}

fn write_array(list: Datum<'_>, out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, item) in list.items().enumerate() {
        out.extend((index > 0).then_some(b','));
        match item {
            Datum::Null => out.extend_from_slice(b"NULL"),
            Datum::List(_) => write_array(item, out),
            _ => out.extend(format!("\"{}\"", item.to_string().replace('\\', "\\\\").replace('"', "\\\"")).bytes()),
        }
    }
    out.push(b'}');
}

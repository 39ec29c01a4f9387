//! A message as a line of InfluxDB's protocol.

use std::io::Write;

use serde_json::Value;

use super::fields::{EncodeError, evaluate};
use crate::config;
use crate::processing::{Datum, Scope};

/// A point with the same tags and time replaces an earlier one, so a message that is written again is there once. The
/// offset goes into the nanoseconds, to keep the messages of one millisecond apart.
pub(super) fn encode(settings: &config::Sink, scope: &Scope<'_>, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    let (input, mut line) = (scope.input, Line { out, fields: 0 });
    line.name(settings.measurement.as_ref().unwrap_or(&settings.name), b", ")?;
    match &settings.tags {
        Some(tags) => tags.iter().try_for_each(|tag| evaluate(tag, scope, |value| line.tag(&tag.0, value))?)?,
        None if settings.bound_names.is_empty() => line.tag("topic", Datum::Text(input.topic))?,
        None => settings
            .bound_names
            .iter()
            .try_for_each(|name| line.tag(name, scope.bound(name).map_or(Datum::Null, Datum::Text)))?,
    }
    let mut time = Some(input.received.0 as i64 * 1_000_000 + (input.offset % 1_000_000) as i64);
    for column in &settings.columns {
        match &*column.0 {
            "time" => {
                time = evaluate(column, scope, |value| match value {
                    Datum::Time(time) => time.timestamp_nanos_opt(),
                    Datum::Null => time,
                    _ => None,
                })?;
            }
            name => evaluate(column, scope, |value| line.field(name, value))??,
        }
    }
    if settings.columns.iter().all(|(name, _)| name == "time") {
        match (input.json(), input.text()) {
            (Ok(json), _) => line.fields_of(json, "")?,
            (_, Some(text)) if !text.is_empty() => line.field("value", Datum::Text(text))?,
            _ => {}
        }
    }
    if line.fields == 0 {
        return Err(EncodeError::Unfit("it has no value for any field"));
    }
    let time = time.ok_or(EncodeError::Unfit("time is not a timestamp between the years 1678 and 2261"))?;
    writeln!(line.out, " {time}").expect("a Vec takes anything");
    Ok(())
}

struct Line<'a> {
    out: &'a mut Vec<u8>,
    fields: usize,
}

impl Line<'_> {
    /// The versions of InfluxDB do not agree on backslashes in names, and none takes the end of a line.
    fn name(&mut self, name: &str, special: &[u8]) -> Result<(), EncodeError> {
        if name.contains(|character: char| character == '\\' || character.is_control()) {
            return Err(EncodeError::Unfit("a tag or the name of a field has a backslash or a control character"));
        }
        self.escaped(name, special);
        Ok(())
    }

    fn escaped(&mut self, text: &str, special: &[u8]) {
        for byte in text.bytes() {
            self.out.extend(special.contains(&byte).then_some(b'\\'));
            self.out.push(byte);
        }
    }

    /// InfluxDB has no empty tags.
    fn tag(&mut self, name: &str, value: Datum<'_>) -> Result<(), EncodeError> {
        if !matches!(value, Datum::Null | Datum::Text("")) {
            self.key(b',', name)?;
            self.name(&value.to_string(), b",= ")?;
        }
        Ok(())
    }

    fn key(&mut self, separator: u8, name: &str) -> Result<(), EncodeError> {
        self.out.push(separator);
        self.name(name, b",= ").map(|()| self.out.push(b'='))
    }

    /// Every number is a float, or a field that began with `12` would refuse `12.5`.
    fn field(&mut self, name: &str, value: Datum<'_>) -> Result<(), EncodeError> {
        if matches!(value, Datum::Null) || matches!(value, Datum::Float(number) if !number.is_finite()) {
            return Ok(());
        }
        self.key(if self.fields == 0 { b' ' } else { b',' }, name)?;
        self.fields += 1;
        if let Datum::Bool(_) | Datum::Integer(_) | Datum::Float(_) | Datum::Duration(_) = value {
            value.write_json(self.out);
        } else {
            self.out.push(b'"');
            // Some versions would take the end of a line for that of the point.
            self.escaped(&value.to_string().replace('\n', "\\n"), b"\"\\");
            self.out.push(b'"');
        }
        Ok(())
    }

    /// Nested fields are named by their paths, with `_` between the parts.
    fn fields_of(&mut self, json: &Value, path: &str) -> Result<(), EncodeError> {
        // InfluxDB keeps the name `time` for itself.
        let name = match path {
            "" => "value",
            "time" => "time_",
            _ if path.len() > MAX_PATH => return Err(EncodeError::Unfit("the name of a field is over 256 bytes long")),
            _ => path,
        };
        let join = |part: &str| if path.is_empty() { part.into() } else { format!("{path}_{part}") };
        match json {
            Value::Null => Ok(()),
            Value::Bool(value) => self.field(name, Datum::Bool(*value)),
            Value::Number(number) => self.field(name, number.as_f64().map_or(Datum::Null, Datum::Float)),
            Value::String(text) => self.field(name, Datum::Text(text)),
            Value::Array(_) => self.field(name, Datum::Text(&json.to_string())),
            Value::Object(fields) => fields.iter().try_for_each(|(part, value)| self.fields_of(value, &join(part))),
        }
    }
}

/// Each field repeats its path, so a long one could make a line far larger than its payload.
const MAX_PATH: usize = 256;

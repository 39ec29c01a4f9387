//! The variables of expressions.

use std::collections::HashMap;
use std::sync::OnceLock;

use cel::common::types::{CelBool, CelBytes, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString};
use cel::common::types::{CelTimestamp, CelUInt};
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use chrono::DateTime;
use serde_json::Value;

use super::datum::Datum;
use super::input::Input;
use super::pattern::Pattern;
use crate::mqtt::codec::{self, Properties, Property};

/// The names that an expression may use.
#[derive(Clone, Debug, Default)]
pub struct Names {
    /// Those of its filter. Each hides a variable of the same name.
    pub bound: Vec<String>,
    /// Whether its messages come from a stream, and so have an `offset`.
    pub has_offset: bool,
}

/// The values of the variables, for one message and one filter. Each is worked out when it is used.
pub struct Scope<'a> {
    pub input: &'a Input<'a>,
    pattern: Option<&'a Pattern>,
    payload: OnceLock<Box<dyn Val + 'a>>,
    properties: OnceLock<Box<dyn Val + 'a>>,
}

impl Names {
    pub(super) fn all(&self) -> impl Iterator<Item = &str> {
        let of_all =
            ["payload", "text", "binary", "topic", "client", "user", "received", "properties", "qos", "retain"];
        self.bound.iter().map(String::as_str).chain(of_all).chain(self.has_offset.then_some("offset"))
    }

    pub(super) fn is_bound(&self, name: &str) -> bool {
        self.bound.iter().any(|bound| bound == name)
    }
}

impl<'a> Scope<'a> {
    pub(super) fn new(input: &'a Input<'a>, pattern: Option<&'a Pattern>) -> Self {
        Self { input, pattern, payload: OnceLock::new(), properties: OnceLock::new() }
    }

    pub fn bound(&self, name: &str) -> Option<&'a str> {
        self.pattern?.bound(name, self.input.topic)
    }

    /// The value of a variable or of a field of the payload, if it is there and is a plain one of the commonest.
    pub(super) fn plain_value(&self, path: &[String]) -> Option<Datum<'a>> {
        let (variable, fields) = path.split_first()?;
        match (self.bound(variable), &**variable) {
            (None, "payload") => Datum::of_json(self.field(fields.iter().map(String::as_str))?),
            _ if !fields.is_empty() => None,
            (Some(level), _) => Some(Datum::Text(level)),
            (None, "topic") => Some(Datum::Text(self.input.topic)),
            (None, "client") => Some(Datum::Text(self.input.client)),
            (None, "received") => Some(Datum::time(self.input.received)),
            _ => None,
        }
    }

    fn field<'n>(&self, mut names: impl Iterator<Item = &'n str>) -> Option<&'a Value> {
        names.try_fold(self.input.json().ok()?, |value, name| value.as_object()?.get(name))
    }
}

/// It is asked for a whole path such as `payload.a.b` first, and then for ever shorter ones.
impl VariableResolver for Scope<'_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        let Input { message, topic, client, user, received, offset, .. } = self.input;
        if let Some(path) = name.strip_prefix("payload.") {
            // A field that holds no others is found without converting the whole payload.
            let field = self.field(path.split('.')).filter(|field| !field.is_object() && !field.is_array());
            return field.map(|field| CowVal::Owned(from_json(field)));
        } else if let Some(level) = self.bound(name) {
            return Some(CowVal::owned(CelString::from(level)));
        }
        Some(match name {
            "payload" => {
                let json = self.input.json().ok()?;
                CowVal::Borrowed(&**self.payload.get_or_init(|| from_json(json)))
            }
            "text" => CowVal::owned(CelString::from(self.input.text()?)),
            "binary" => CowVal::owned(CelBytes::from(message.payload)),
            "topic" => CowVal::owned(CelString::from(*topic)),
            "client" => CowVal::owned(CelString::from(*client)),
            "user" => user.map_or(CowVal::Borrowed(&CelNull), |user| CowVal::owned(CelString::from(user))),
            "received" => {
                CowVal::owned(CelTimestamp::from(DateTime::from_timestamp_millis(received.0 as i64)?.fixed_offset()))
            }
            "properties" => CowVal::Borrowed(&**self.properties.get_or_init(|| from_properties(message.properties))),
            "qos" => CowVal::owned(CelInt::from(message.qos as i64)),
            "retain" => CowVal::owned(CelBool::from(message.retain)),
            "offset" => CowVal::owned(CelInt::from(*offset as i64)),
            _ => return None,
        })
    }
}

fn from_json<'a>(value: &'a Value) -> Box<dyn Val + 'a> {
    match value {
        Value::Null => Box::new(CelNull),
        Value::Bool(value) => Box::new(CelBool::from(*value)),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(number), _) => Box::new(CelInt::from(number)),
            (_, Some(number)) => Box::new(CelUInt::from(number)),
            _ => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        Value::String(text) => Box::new(CelString::from(&**text)),
        Value::Array(items) => Box::new(CelList::from(Vec::from_iter(items.iter().map(from_json)))),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(name, value)| (CelMapKey::from(&**name), from_json(value)));
            Box::new(CelMap::from(HashMap::from_iter(fields)))
        }
    }
}

/// The User Properties by their names, of which the first counts, and the standard ones, which come before them.
fn from_properties<'a>(encoded: &'a [u8]) -> Box<dyn Val + 'a> {
    let mut all = HashMap::<CelMapKey<'a>, Box<dyn Val + 'a>>::new();
    for (property, value, _) in Properties::from_validated(encoded).iter() {
        let text = |text: &'a str| Box::new(CelString::from(text));
        match (property, value) {
            (_, codec::Value::Pair(name, value)) => _ = all.entry(name.into()).or_insert(text(value)),
            (Property::ContentType, codec::Value::Text(value)) => drop(all.insert("content_type".into(), text(value))),
            (Property::ResponseTopic, codec::Value::Text(value)) => {
                all.insert("response_topic".into(), text(value));
            }
            (Property::CorrelationData, codec::Value::Binary(bytes)) => {
                all.insert("correlation_data".into(), Box::new(CelBytes::from(bytes)));
            }
            _ => {}
        }
    }
    Box::new(CelMap::from(all))
}

//! Checking payloads against JSON Schemas.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::{fs, io};

use boon::{CompileError, Compiler, ErrorKind, Format, SchemaIndex, Schemas, UrlLoader, ValidationError};
use serde_json::Value;
use url::Url;

use super::functions::STEPS_LEFT;
use super::input::{Input, NotJson};

/// The default lets any JSON pass.
#[derive(Default)]
pub struct Schema(Option<(Schemas, SchemaIndex)>);

#[derive(Debug, thiserror::Error)]
pub enum SchemaError {
    #[error("cannot read the file: {0}")]
    Unreadable(#[from] io::Error),
    #[error("not valid JSON: {0}")]
    NotJson(#[from] serde_json::Error),
    #[error("not a valid JSON Schema: {0}")]
    NotSchema(String),
    #[error("it refers to {0}, and nothing is fetched from the network; put that beside it, and name it by its path")]
    Remote(String),
}

/// Where and why a payload fails. It names fields but quotes no value, since operators who may not read messages see it.
#[derive(Debug, thiserror::Error)]
pub enum Violation {
    #[error(transparent)]
    NotJson(NotJson),
    #[error("{0}")]
    Mismatch(String),
}

impl Schema {
    /// It blocks. Other files may be named by `$ref`.
    pub fn load(file: &Path) -> Result<Self, SchemaError> {
        let (mut schemas, mut compiler, json) = (Schemas::new(), Compiler::new(), read(file)?);
        let url = Url::from_file_path(file).map_err(|()| io::Error::from(io::ErrorKind::InvalidFilename))?;
        compiler.use_loader(Box::new(Files));
        compiler.register_format(Format { name: CHARGE, func: charge });
        compiler.enable_format_assertions();
        compiler.add_resource(url.as_str(), json)?;
        let index = compiler.compile(url.as_str(), &mut schemas)?;
        Ok(Self(Some((schemas, index))))
    }

    pub fn check(&self, input: &Input<'_>) -> Result<(), Violation> {
        let json = input.json().map_err(|cause| Violation::NotJson(cause.clone()))?;
        let Some((schemas, index)) = &self.0 else { return Ok(()) };
        // A value takes two bytes at least, so only a large payload is worth counting.
        let (length, is_large) = (input.message.payload.len(), input.message.payload.len() > MAX_STEPS / 10);
        STEPS_LEFT.set(MAX_STEPS);
        let validate = || {
            is_large.then(|| charge(json));
            schemas.validate(json, *index).map_err(|error| describe(&error))
        };
        // The library changes nothing that outlives this call.
        let outcome = catch_unwind(AssertUnwindSafe(validate));
        input.add_steps(length / 8 + MAX_STEPS - STEPS_LEFT.get());
        outcome
            .unwrap_or_else(|_| Err(format!("checking it takes more than {MAX_STEPS} steps")))
            .map_err(Violation::Mismatch)
    }
}

impl From<CompileError> for SchemaError {
    fn from(error: CompileError) -> Self {
        match error {
            CompileError::LoadUrlError { url, .. } if !url.starts_with("file:") => Self::Remote(url),
            CompileError::ValidationError { src, .. } => Self::NotSchema(describe(&src)),
            error => Self::NotSchema(Vec::from_iter(format!("{error:#}").split_whitespace()).join(" ")),
        }
    }
}

struct Files;

impl UrlLoader for Files {
    fn load(&self, url: &str) -> Result<Value, Box<dyn Error>> {
        let file = Some(Url::parse(url)?).filter(|url| url.scheme() == "file").and_then(|url| url.to_file_path().ok());
        Ok(read(&file.ok_or("it is not a file")?)?)
    }
}

fn read(file: &Path) -> Result<Value, SchemaError> {
    let mut schema = serde_json::from_str(fs::read_to_string(file)?.trim_start_matches('\u{feff}'))?;
    add_charges(&mut schema);
    Ok(schema)
}

/// Each alternative looks at the whole of a value, so in a schema that refers to itself the work doubles with each level
/// of a payload. A format is the one way to be called while the library is at work.
fn add_charges(part: &mut Value) {
    match part {
        Value::Object(keywords) => {
            let is_schema = |name: &&str| keywords.get(*name).is_some_and(Value::is_array);
            let has_alternatives = ["allOf", "anyOf", "oneOf"].iter().any(is_schema);
            let subschemas = keywords.iter_mut().filter(|(name, _)| !matches!(name.as_str(), "const" | "enum"));
            subschemas.for_each(|(_, value)| add_charges(value));
            if has_alternatives {
                keywords.entry("format").or_insert(CHARGE.into());
            }
        }
        Value::Array(items) => items.iter_mut().for_each(add_charges),
        _ => {}
    }
}

/// An error would only make the library try the next alternative, so this unwinds.
fn charge(value: &Value) -> Result<(), Box<dyn Error>> {
    match STEPS_LEFT.get().checked_sub(count_values(value)) {
        Some(left) => STEPS_LEFT.set(left),
        None => resume_unwind(Box::new(())),
    }
    Ok(())
}

fn count_values(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(count_values).sum(),
        Value::Object(fields) => fields.values().map(count_values).sum(),
        _ => 0,
    }
}

/// The first cause, with its place as a JSON Pointer.
fn describe(error: &ValidationError<'_, '_>) -> String {
    let has_alternatives = matches!(error.kind, ErrorKind::AnyOf | ErrorKind::OneOf(_) | ErrorKind::Contains);
    if let Some(first) = error.causes.first().filter(|_| !has_alternatives) {
        return describe(first);
    }
    let cause = match &error.kind {
        ErrorKind::Minimum { want, .. } => format!("must be at least {want}"),
        ErrorKind::Maximum { want, .. } => format!("must be at most {want}"),
        ErrorKind::ExclusiveMinimum { want, .. } => format!("must be more than {want}"),
        ErrorKind::ExclusiveMaximum { want, .. } => format!("must be less than {want}"),
        ErrorKind::MultipleOf { want, .. } => format!("must be a multiple of {want}"),
        ErrorKind::Pattern { want, .. } => format!("must match the pattern {want}"),
        ErrorKind::Format { want, .. } => format!("must have the format {want}"),
        ErrorKind::AnyOf | ErrorKind::OneOf(None) => "matches none of the alternatives".into(),
        ErrorKind::FalseSchema | ErrorKind::Not => "is not allowed".into(),
        kind => kind.to_string(),
    };
    let place = Some(error.instance_location.to_string()).filter(|place| !place.is_empty());
    let text = format!("at {:.150}, {cause:.200}", place.as_deref().unwrap_or("the top level"));
    // A client chooses the names of fields, and a Reason String may not have U+0000 [MQTT-1.5.4-2].
    text.replace(char::is_control, "\u{fffd}")
}

const CHARGE: &str = "darter-charge";
/// The values that may be looked at for one payload: each once, and again for each set of alternatives around it.
const MAX_STEPS: usize = 500_000;

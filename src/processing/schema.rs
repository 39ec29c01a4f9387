//! Checking payloads against JSON Schemas.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::{fs, io};

use boon::{CompileError, Compiler, ErrorKind, SchemaIndex, Schemas, UrlLoader, ValidationError};
use serde_json::Value;
use url::Url;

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
        compiler.enable_format_assertions();
        compiler.add_resource(url.as_str(), json)?;
        let index = compiler.compile(url.as_str(), &mut schemas)?;
        Ok(Self(Some((schemas, index))))
    }

    pub fn check(&self, input: &Input<'_>) -> Result<(), Violation> {
        let json = input.json().map_err(|cause| Violation::NotJson(cause.clone()))?;
        let Some((schemas, index)) = &self.0 else { return Ok(()) };
        input.add_steps(input.message.payload.len() / 8);
        // The library changes nothing that outlives this call, so a fault in it need not stop the broker.
        let outcome =
            catch_unwind(AssertUnwindSafe(|| schemas.validate(json, *index).map_err(|error| describe(&error))));
        outcome.unwrap_or_else(|_| Err("it could not be checked".into())).map_err(Violation::Mismatch)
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
    Ok(serde_json::from_str(fs::read_to_string(file)?.trim_start_matches('\u{feff}'))?)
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
    match error.instance_location.to_string() {
        place if place.is_empty() => format!("at the top level, {cause:.200}"),
        place => format!("at {place:.150}, {cause:.200}"),
    }
}

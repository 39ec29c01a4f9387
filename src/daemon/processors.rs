//! The schemas and rules of a configuration, with the schemas' files read.

use crate::config::{Config, Diagnostic, Problem};
use crate::processing::{Action, Processors, Schema, SchemaError};

/// They go on counting where those in `current` are. Adds whatever is wrong to `errors`.
pub(crate) fn load(config: &Config, current: &Processors, errors: &mut Vec<Problem<Diagnostic>>) -> Processors {
    let mut all = Processors::default();
    for settings in &config.schemas {
        match settings.file.as_deref().map_or(Ok(Schema::default()), Schema::load) {
            Ok(schema) => {
                let action = Action::Check { schema, is_enforced: settings.is_enforced };
                all.push(&settings.name, settings.patterns.clone(), action, current);
            }
            Err(cause) => {
                let line = if let SchemaError::NotJson(cause) = &cause { Some(cause.line()) } else { None };
                errors.push(Problem { file: settings.file.clone(), line, what: cause.into() });
            }
        }
    }
    for rule in &config.rules {
        let action = Action::Derive(rule.clone(), format!("$rule/{}", rule.name).into());
        all.push(&rule.name, rule.selector.patterns.clone(), action, current);
    }
    all
}

//! `darter check`: what the broker would say about its configuration at the start.

use std::path::{Path, PathBuf};
use std::{env, io};

use rustix::fs::{Access, access};
use serde_json::json;

use super::output::{Exit, misconfigured, print_labelled, print_result};
use crate::config::{Config, ConfigError, Diagnostic, Problem};
use crate::daemon::setup::Setup;

#[derive(clap::Args)]
pub(super) struct Options {
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
    /// Only warn of files and variables that are named and missing, as secrets are in CI
    #[arg(long)]
    allow_missing: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("this user cannot write to storage.dir, {}: {}", .0.display(), .1)]
struct UnwritableFolder(PathBuf, io::Error);

pub(super) fn check(file: Option<&Path>, options: &Options) -> Exit {
    let (setup, (config, faults)) = (Setup::read(file, None), Config::inspect(file));
    let is_of_missing = |problem: &Problem<Diagnostic>| problem.file.as_deref().is_some_and(is_missing);
    let warnings = match setup {
        Ok(setup) => setup.warnings,
        Err(ConfigError(errors)) if options.allow_missing && faults.is_empty() && errors.iter().all(is_of_missing) => {
            errors.into()
        }
        Err(error) if options.json => {
            return print_result(json!({ "valid": false, "errors": error.0, "warnings": [] }), Exit::Misconfigured);
        }
        Err(error) => return misconfigured(error),
    };
    let folder = config.as_ref().and_then(|config| check_folder(&config.storage.dir));
    let warnings = Vec::from_iter(warnings.iter().chain(&folder));
    if options.json {
        return print_result(json!({ "valid": true, "errors": [], "warnings": warnings }), Exit::Success);
    }
    warnings.iter().for_each(|warning| print_labelled("warning", warning));
    match file {
        Some(file) => print_result(format_args!("{} is valid", file.display()), Exit::Success),
        None if config.is_some_and(|config| !config.is_default) => {
            print_result("the DARTER__ variables are valid", Exit::Success)
        }
        None => print_result("no configuration file was given, so the defaults apply", Exit::Success),
    }
}

/// A problem names a variable as `$NAME`.
fn is_missing(source: &Path) -> bool {
    source.to_str().and_then(|text| text.strip_prefix('$')).map_or(!source.exists(), |name| env::var_os(name).is_none())
}

/// It is only a warning, since the broker may run as another user.
fn check_folder(dir: &Path) -> Option<Problem<Diagnostic>> {
    let cause = access(dir.ancestors().find(|path| path.exists())?, Access::WRITE_OK | Access::EXEC_OK).err()?;
    Some(Problem { file: None, line: None, what: UnwritableFolder(dir.into(), cause.into()).into() })
}

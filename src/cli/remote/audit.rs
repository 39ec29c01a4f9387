//! `darter audit`.

use super::client::ApiClient;
use super::format::{Outcome, Output};
use super::messages::print_line;
use super::times::Times;
use crate::cli::output::{Exit, print_labelled};
use crate::cli::table::{escaped, on_node};
use crate::storage::audit::AuditEntry;

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    #[command(flatten)]
    times: Times,
    #[command(flatten)]
    output: Output,
}

pub(super) fn audit(api: &ApiClient, Options { times, output }: &Options) -> Outcome {
    let mut is_empty = true;
    api.lines(&["audit"], &times.params()?, |line| {
        is_empty = false;
        if output.json { print_line(line.trim_end()) } else { print_line(&describe(serde_json::from_str(line)?)) }
    })?;
    if is_empty && !output.json {
        print_labelled("note", "there are no such entries");
    }
    Ok(Exit::Success)
}

fn describe(AuditEntry { at, who, from, action, details, outcome, error, node }: AuditEntry) -> String {
    let details = String::from_iter(details.iter().map(|(name, value)| format!(" {name}={value}")));
    let error = error.map(|error| format!(": {error}")).unwrap_or_default();
    escaped(format_args!("{at}{}  {who} from {from}  {action}{details}  {outcome}{error}", on_node(node.as_deref())))
}

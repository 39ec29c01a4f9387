//! `darter reload`.

use hyper::Method;

use super::client::{ApiClient, flag};
use super::format::{Outcome, Output};
use crate::admin::{Affected, ReloadReport};
use crate::cli::table::{TextTable, escaped};

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// Change nothing, and say which clients would be disconnected or lose rights
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
}

pub(super) fn reload(api: &ApiClient, &Options { dry_run, output }: &Options) -> Outcome {
    let report = api.call(Method::POST, &["reload"], &[("dry_run", flag(dry_run))])?;
    output.show(&report, |ReloadReport { warnings, needs_restart, disconnected, losing_rights, .. }| {
        let mut text = String::from_iter(warnings.iter().map(|warning| format!("warning: {}\n", escaped(warning))));
        text.extend(needs_restart.iter().map(|setting| format!("the change to {setting} takes a restart\n")));
        text += &table(if dry_run { "WOULD_BE_DISCONNECTED WHY" } else { "DISCONNECTED WHY" }, disconnected);
        text += &table("WOULD_LOSE_RIGHTS WHICH", losing_rights);
        text + match (dry_run, disconnected.len() + losing_rights.len()) {
            (false, _) => "reloaded",
            (true, 0) => "no connected client would be disconnected or lose rights; nothing was changed",
            (true, _) => "nothing was changed",
        }
    })
}

fn table(heading: &str, clients: &[Affected]) -> String {
    let mut table = TextTable::headed(heading);
    clients.iter().for_each(|client| table.row(&[&client.client_id, &client.effect]));
    if clients.is_empty() { String::new() } else { table.finish() }
}

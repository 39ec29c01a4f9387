//! `darter delayed`.

use hyper::Method;

use super::client::ApiClient;
use super::format::{Outcome, Output};
use super::retained::preview;
use crate::admin::api::{Cancelled, DelayedInfo};
use crate::base::format_age;
use crate::cli::table::TextTable;

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only messages whose topics match this filter
    #[arg(long, global = true, value_name = "FILTER")]
    topic: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List them in the order in which they are due. This is the default
    List,
    /// Cancel one by its id, or all that match --topic
    Cancel {
        #[arg(required_unless_present = "topic", conflicts_with = "topic")]
        id: Option<u64>,
    },
}

pub(super) fn delayed(api: &ApiClient, Options { action, topic, output }: &Options) -> Outcome {
    let query = [("topic", topic.as_deref())];
    let outcome: Cancelled = match action {
        None | Some(Action::List) => return output.show(&api.list("delayed", &query)?, |all| table(all)),
        Some(Action::Cancel { id: Some(id) }) => api.call(Method::DELETE, &["delayed", &id.to_string()], &[])?,
        Some(Action::Cancel { id: None }) => api.call(Method::DELETE, &["delayed"], &query)?,
    };
    output.report(&outcome, format_args!("{} cancelled", outcome.cancelled))
}

fn table(all: &[DelayedInfo]) -> String {
    let mut table = TextTable::headed("ID DUE IN TOPIC QOS CLIENT PAYLOAD");
    for DelayedInfo { id, due, due_in_seconds, topic, qos, client, payload, .. } in all {
        table.row(&[id, due, &format_age(*due_in_seconds), topic, qos, client, &preview(payload)]);
    }
    if all.is_empty() { "no such messages wait".into() } else { table.finish() }
}

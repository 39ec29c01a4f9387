//! `darter retained`.

use bytesize::ByteSize;
use hyper::Method;

use super::client::ApiClient;
use super::format::{Outcome, Output};
use crate::admin::api::{Deleted, Payload, RetainedMessage};
use crate::base::format_age;
use crate::cli::table::{TextTable, escaped};

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    #[command(subcommand)]
    action: Option<Action>,
    /// List those that match this filter
    #[arg(default_value = "#")]
    filter: String,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Delete those that match a filter. Subscribers are sent nothing
    Delete {
        filter: String,
        /// Only say what would be deleted
        #[arg(long)]
        dry_run: bool,
    },
}

pub(super) fn retained(api: &ApiClient, Options { action, filter, output }: &Options) -> Outcome {
    let Some(Action::Delete { filter, dry_run }) = action else {
        return output.show(&api.list("retained", &[("filter", Some(filter))])?, |all| table(all));
    };
    let query = [("filter", Some(&**filter)), ("dry_run", dry_run.then_some("true"))];
    output.show(&api.call(Method::DELETE, &["retained"], &query)?, |Deleted { deleted, topics }| {
        let more = if *deleted > topics.len() as u64 { "…\n" } else { "" };
        let topics = String::from_iter(topics.iter().map(|topic| escaped(topic) + "\n"));
        format!("{topics}{more}{deleted} {}deleted", if *dry_run { "would be " } else { "" })
    })
}

pub(super) fn table(messages: &[RetainedMessage]) -> String {
    let mut table = TextTable::headed("TOPIC QOS AGE PUBLISHER SIZE PAYLOAD");
    for RetainedMessage { topic, qos, age_seconds, publisher, payload, .. } in messages {
        let text = preview(payload);
        table.row(&[topic, qos, &format_age(*age_seconds), publisher, &ByteSize(payload.payload_bytes as u64), &text]);
    }
    table.finish()
}

pub(super) fn preview(payload: &Payload) -> String {
    let text = payload.payload.as_deref().unwrap_or("(binary)");
    if text.chars().nth(MAX_CHARS).is_some() { format!("{text:.MAX_CHARS$}…") } else { text.into() }
}

/// How much of a payload the table shows.
const MAX_CHARS: usize = 60;

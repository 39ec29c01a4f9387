//! Printing the messages of a stream or a queue as they come.

use std::io::{self, Write};

use super::client::{ApiClient, CommandError, Params};
use super::format::{Outcome, Output};
use crate::admin::api::{MessageLine, MissedLine};
use crate::cli::output::{Exit, print_labelled};
use crate::cli::table::{escaped, or_dash};

#[derive(Clone, Copy, clap::Args)]
pub(in crate::cli) struct MessageOutput {
    #[command(flatten)]
    pub(super) output: Output,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

impl MessageOutput {
    pub(super) fn print(self, api: &ApiClient, path: &[&str], query: Params<'_>) -> Outcome {
        let query = [query, &[("format", self.csv.then_some("csv"))]].concat();
        let mut is_empty = true;
        api.lines(path, &query, |line| {
            is_empty = false;
            let has_gap = !self.csv && line.contains("\"missed\":");
            if has_gap {
                let MissedLine { offset, missed } = serde_json::from_str(line)?;
                print_labelled(
                    "warning",
                    format!("{missed} messages before @{offset} have left the stream or cannot be read"),
                );
            }
            if self.csv || self.output.json {
                print_line(line.strip_suffix('\n').unwrap_or(line))
            } else if has_gap && !line.contains("\"topic\":") {
                Ok(true)
            } else {
                print_line(&describe(&serde_json::from_str(line)?))
            }
        })?;
        if is_empty && !self.output.json {
            print_labelled("note", "there are no such messages");
        }
        Ok(Exit::Success)
    }
}

/// Returns whether anybody still reads.
pub(super) fn print_line(line: &str) -> Result<bool, CommandError> {
    match writeln!(io::stdout(), "{line}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(CommandError::Standard("write to standard output", cause))
        }
        written => Ok(written.is_ok()),
    }
}

fn describe(message: &MessageLine) -> String {
    let MessageLine { offset, received, topic, qos, client, payload, payload_base64, .. } = message;
    let fields = [
        Some(format!("{}{offset} {received} {topic} qos={qos}", if message.in_flight.is_some() { "" } else { "@" })),
        message.retain.then(|| "retain".into()),
        client.as_ref().map(|client| format!("from={client}")),
        message.in_flight.filter(|&is_sent| is_sent).map(|_| "unacknowledged".into()),
        message.reason.as_ref().map(|reason| format!("reason={reason} for={}", or_dash(message.recipient.as_ref()))),
        message.detail.as_ref().map(|detail| format!("({detail})")),
        payload.clone().or_else(|| payload_base64.as_ref().map(|text| format!("(Base64) {text}"))),
    ];
    escaped(Vec::from_iter(fields.into_iter().flatten()).join(" "))
}

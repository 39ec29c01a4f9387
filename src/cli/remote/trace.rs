//! `darter trace`.

use std::io::{self, BufRead, BufReader, Write};

use hyper::Method;

use super::client::{ApiClient, CommandError};
use super::format::{Outcome, Output};
use crate::admin::api::TraceLine;
use crate::cli::output::{Exit, print_labelled};
use crate::cli::table::{escaped, on_node};
use crate::observe::Direction;

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// Only this client's packets
    #[arg(long, value_name = "ID")]
    client: Option<String>,
    /// Only messages that match this filter, and their acknowledgements
    #[arg(long, value_name = "FILTER")]
    topic: Option<String>,
    #[command(flatten)]
    output: Output,
}

pub(super) fn trace(api: &ApiClient, Options { client, topic, output }: &Options) -> Outcome {
    let response = api.open(Method::GET, &["trace"], &[("client", client.as_deref()), ("topic", topic.as_deref())])?;
    print_labelled("note", "tracing until interrupted; -> is from a client, and <- to one");
    for json in BufReader::new(response.into_body().without_timeout()).lines().map_while(Result::ok) {
        let text = if output.json { json } else { describe(&serde_json::from_str(&json)?) };
        if writeln!(io::stdout(), "{text}").is_err() {
            return Ok(Exit::Success);
        }
    }
    Err(CommandError::Stopped)
}

fn describe(TraceLine { at, client_id, direction, version, details, missed, node }: &TraceLine) -> String {
    let arrow = if *direction == Direction::In { "->" } else { "<-" };
    let fields = [
        Some(format!(
            "{at}{} {} (MQTT {version}) {arrow} {}",
            escaped(on_node(node.as_deref())),
            escaped(client_id),
            details.packet
        )),
        details.topic.as_ref().map(escaped),
        details.qos.map(|qos| format!("qos={qos}")),
        details.dup.map(|dup| format!("dup={}", u8::from(dup))),
        details.retain.map(|retain| format!("retain={}", u8::from(retain))),
        details.packet_id.map(|id| format!("id={id}")),
        details.code.map(|code| format!("code={code:#04x}")),
        details.payload_bytes.map(|bytes| format!("bytes={bytes}")),
        details.payload.as_ref().map(|payload| format!("{payload:?}")),
    ];
    let gap = if *missed > 0 {
        format!("({missed} packets left out: this trace was read too slowly)\n")
    } else {
        String::new()
    };
    gap + &Vec::from_iter(fields.into_iter().flatten()).join(" ")
}

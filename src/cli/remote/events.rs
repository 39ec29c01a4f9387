//! `darter events`.

use super::client::ApiClient;
use super::format::{Outcome, Output};
use super::messages::print_line;
use super::times::Times;
use crate::admin::api::EventLine;
use crate::cli::output::{Exit, print_labelled};
use crate::cli::table::{escaped, on_node, or_dash};

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    #[command(flatten)]
    times: Times,
    /// Only the events of this client id
    #[arg(long, value_name = "ID")]
    client: Option<String>,
    /// Only events of this kind, such as disconnected, connection_refused or disconnected_together
    #[arg(long)]
    kind: Option<String>,
    #[command(flatten)]
    output: Output,
}

/// For people, what concerns many clients comes last, where a long listing leaves it on the screen.
pub(super) fn events(api: &ApiClient, Options { times, client, kind, output }: &Options) -> Outcome {
    let query = [[("client", client.as_deref()), ("kind", kind.as_deref())], times.params()?].concat();
    let (mut summary, mut is_empty) = (Vec::new(), true);
    api.lines(&["events"], &query, |line| {
        if output.json {
            return print_line(line.trim_end());
        }
        let EventLine { at, client_id, kind, text, node, .. } = serde_json::from_str(line)?;
        let place = on_node(node.as_deref());
        match &*kind {
            "no_history" => summary.push(escaped(format_args!("There is {text}{place}."))),
            "disconnected_together" => summary.push(escaped(format_args!("At {at}{place}, {text}."))),
            _ => {
                is_empty = false;
                return print_line(&escaped(format_args!("{at}{place}  {}  {text}", or_dash(client_id))));
            }
        }
        Ok(true)
    })?;
    if !summary.is_empty() {
        print_line(&format!("{}{}", if is_empty { "" } else { "\n" }, summary.join("\n")))?;
    } else if is_empty && !output.json {
        print_labelled("note", "there are no such events");
    }
    Ok(Exit::Success)
}

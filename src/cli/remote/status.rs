//! `darter status` and `darter top`.

use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::Duration;

use bytesize::ByteSize;

use super::client::{ApiClient, CommandError};
use super::format::{Outcome, Output};
use super::{sessions, sinks, streams};
use crate::admin::api::{
    BridgeStatus, ClusterStatus, DeadLetterCounts, NodeStatus, Problem, ProcessingCounts, SinkStatus, Status,
    WaitingFor,
};
use crate::base::format_age;
use crate::cli::output::Exit;
use crate::cli::table::{TextTable, counts, oldest_clause, or_dash};

pub(super) fn fetch(api: &ApiClient) -> Result<Status, CommandError> {
    api.get(&["status"], &[])
}

/// With its shares of the cluster's connections and sessions.
fn describe_node(node: &NodeStatus, all: &Status) -> Option<String> {
    let share = |own: u64, all: u64, what| format!("{own} {what} ({}%)", own * 100 / all.max(1));
    let mut parts = vec![node.version.clone()?, format!("up {}", format_age(node.uptime_seconds?))];
    parts.extend([
        share(node.connections?, all.connections, "connected"),
        share(node.sessions?, all.sessions, "sessions"),
    ]);
    parts.extend(node.waiting_messages.map(|count| format!("{count} waiting")));
    parts.extend(node.resident_bytes.map(|bytes| format!("{} resident", ByteSize(bytes))));
    parts.extend((node.draining == Some(true)).then(|| "draining".into()));
    Some(parts.join(", "))
}

pub(super) fn status(api: &ApiClient, output: Output) -> Outcome {
    output.show(&fetch(api)?, summary)
}

/// Ends when it is interrupted, or nobody reads it any more.
pub(super) fn top(api: &ApiClient, output: Output) -> Outcome {
    loop {
        let status = fetch(api)?;
        let mut screen = if output.json { serde_json::to_string(&status)? } else { overview(&status, api)? };
        if let Some(window) =
            rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|_| !output.json && io::stdout().is_terminal())
        {
            let lines = screen.lines().take(usize::from(window.ws_row.max(10)) - 1);
            screen = format!("{CLEAR}{NO_WRAP}{}{WRAP}", Vec::from_iter(lines).join("\n"));
        }
        if writeln!(io::stdout(), "{screen}").is_err() {
            return Ok(Exit::Success);
        }
        thread::sleep(Duration::from_secs(1));
    }
}

fn summary(status: &Status) -> String {
    let Status { connections, sessions, subscriptions, rates, totals, queued, retained, memory, store, .. } = status;
    let mut table = TextTable::default();
    table.field("Darter", format!("{}, up {}", status.version, format_age(status.uptime_seconds)));
    let urls = Vec::from_iter(status.listeners.iter().chain(&status.dashboard).map(|url| &**url));
    table.field("Listening", urls.join(", "));
    if status.draining {
        table.field("Draining", "no client is admitted until a restart or `darter drain --cancel`");
    }
    if let Some(ClusterStatus { name, node, nodes }) = &status.cluster {
        table.field("Cluster", format!("{name}, asked at {node}"));
        for node in nodes {
            table.field(
                "Node",
                format!("{}: {}", node.name, describe_node(node, status).unwrap_or("does not answer".into())),
            );
        }
    }
    status.warnings.iter().for_each(|warning| table.field("Warning", warning));
    if let Some(directory) = &status.directory {
        table.field("Directory", format!("{} users, {} roles", directory.users, directory.roles));
    }
    table.field("Clients", format!("{connections} connected, {sessions} sessions, {subscriptions} subscriptions"));
    let flow =
        |rate: f64, bytes: f64, total| format!("{rate:.0} messages/s, {}/s, {total} in all", ByteSize(bytes as u64));
    table.field("Received", flow(rates.messages_received, rates.bytes_received, totals.messages_received));
    table.field("Sent", flow(rates.messages_sent, rates.bytes_sent, totals.messages_sent));
    table.field("Waiting", sessions::waiting(&status.waiting));
    let oldest = oldest_clause((queued.messages > 0).then_some(status.oldest_queued_seconds));
    let size = ByteSize(queued.bytes);
    table.field("Queued", format!("{} ({size}){oldest}; {} in flight", queued.messages, status.in_flight));
    table.field("Retained", format!("{} ({})", retained.messages, ByteSize(retained.bytes)));
    table.field("Discarded", counts(&status.discarded));
    table.field("Refused", counts(&status.refused));
    let [used, limit, resident] = [memory.used_bytes, memory.limit_bytes, memory.resident_bytes].map(ByteSize);
    table.field("Memory", format!("{resident} resident; messages take {used} of {limit}"));
    let [size, limit] = [store.size_bytes, store.limit_bytes].map(ByteSize);
    table.field("Store", format!("{}, {}, {size} of {limit}", store.health, store.durability));
    for stream in &status.streams {
        table.field("Stream", format!("{}: {} messages, {}", stream.name, stream.messages, streams::usage(stream)));
    }
    for sink @ SinkStatus { name, destination, state, written, .. } in &status.sinks {
        table.field("Sink", format!("{name} ({destination}): {state}; {written} written; lag: {}", sinks::lag(sink)));
        if let (Some(error), Some(at)) = (&sink.last_error, &sink.last_error_at) {
            table.field("", format!("last error, at {at}: {error}"));
        }
    }
    if let Some(ProcessingCounts { checked, invalid, derived, rule_failures }) = status.processing {
        table.field("Schemas", format!("{checked} messages checked, {invalid} failed"));
        table.field("Rules", format!("{derived} messages published, {rule_failures} failures"));
    }
    if let Some(delayed) = &status.delayed {
        table.field("Delayed", format!("{} ({})", delayed.messages, ByteSize(delayed.bytes)));
    }
    if let Some(DeadLetterCounts { kept, not_kept, .. }) = status.dead_letters {
        table.field("Dead letters", format!("{kept} kept since the start, and {not_kept} that there was no room for"));
    }
    for bridge @ BridgeStatus { name, state, url, queued_messages, .. } in &status.bridges {
        let (since, oldest) = (format_age(bridge.since_seconds), format_age(bridge.oldest_queued_seconds));
        let text = format!("{name} ({url}): {state} for {since}; {queued_messages} queued, the oldest for {oldest}");
        table.field("Bridge", text);
        if let (Some(error), Some(at)) = (&bridge.last_error, &bridge.last_error_at) {
            table.field("", format!("last error, at {at}: {error}"));
        }
    }
    table.finish()
}

fn overview(status: &Status, api: &ApiClient) -> Result<String, CommandError> {
    let mut queues = TextTable::headed("LONGEST_QUEUES MESSAGES UNACKNOWLEDGED SIZE OLDEST");
    let mut problems = TextTable::headed("PROBLEMS AGO WHAT");
    for WaitingFor { name, waiting } in &status.most_waiting {
        let oldest = or_dash(waiting.oldest_seconds.map(format_age));
        queues.row(&[name, &waiting.messages, &waiting.unacknowledged_messages, &ByteSize(waiting.bytes), &oldest]);
    }
    for Problem { client_id, entry } in api.get::<Vec<Problem>>(&["problems"], &[])?.iter().take(10) {
        problems.row(&[client_id, &format_age(entry.age_seconds), &entry.text]);
    }
    Ok([summary(status), queues.finish(), problems.finish()].join("\n"))
}

const CLEAR: &str = "\x1b[H\x1b[J";
const NO_WRAP: &str = "\x1b[?7l";
const WRAP: &str = "\x1b[?7h";

//! `darter streams` and `darter replay`.

use bytesize::ByteSize;
use hyper::Method;

use super::client::ApiClient;
use super::format::{Outcome, Output};
use super::messages::MessageOutput;
use super::times::Times;
use crate::admin::api::StreamStatus;
use crate::base::format_age;
use crate::cli::output::{Exit, print_result};
use crate::cli::table::{TextTable, escaped, or_dash};

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Delete all messages of a stream, whether it is still configured or not
    Delete { name: String },
}

#[derive(clap::Args)]
pub(in crate::cli) struct ReplayOptions {
    /// The stream's name
    stream: String,
    /// Only messages that match this filter
    #[arg(long, value_name = "FILTER")]
    topic: Option<String>,
    #[command(flatten)]
    times: Times,
    /// Go on with new messages until interrupted
    #[arg(long)]
    follow: bool,
    #[command(flatten)]
    output: MessageOutput,
}

pub(super) fn streams(api: &ApiClient, Options { action, output }: &Options) -> Outcome {
    let Some(Action::Delete { name }) = action else {
        return output.show(&api.get::<Vec<StreamStatus>>(&["streams"], &[])?, |all| tables(all));
    };
    api.open(Method::DELETE, &["streams", name], &[])?;
    Ok(print_result(format_args!("deleted the messages of {}", escaped(name)), Exit::Success))
}

pub(super) fn replay(
    api: &ApiClient,
    ReplayOptions { stream, topic, times, follow, output }: &ReplayOptions,
) -> Outcome {
    let query = [[("topic", topic.as_deref()), ("follow", follow.then_some("true"))], times.params()?].concat();
    output.print(api, &["streams", stream, "messages"], &query)
}

/// A stream's size beside its limits.
pub(super) fn usage(stream: &StreamStatus) -> String {
    let size = ByteSize(stream.size_bytes);
    match stream.max_size_bytes.zip(stream.keep_seconds) {
        Some((limit, keep)) => format!("{size} of {}, kept for {}", ByteSize(limit), format_age(keep)),
        None => format!("{size}, not configured, and kept until `darter streams delete`"),
    }
}

fn tables(all: &[StreamStatus]) -> String {
    let mut streams = TextTable::headed("STREAM FILTER MESSAGES OFFSETS OLDEST NEWEST READERS SIZE");
    let mut readers = TextTable::headed("READER SUBSCRIPTION STATE AT BEHIND");
    for stream @ StreamStatus { name, messages, first_offset, next_offset, oldest, newest, reader_count, .. } in all {
        let offsets = or_dash((*messages > 0).then(|| format!("@{first_offset} to @{}", next_offset - 1)));
        streams.row(&[
            name,
            &or_dash((!stream.filters.is_empty()).then(|| stream.filters.join(" "))),
            messages,
            &offsets,
            &or_dash(oldest.as_ref()),
            &or_dash(newest.as_ref()),
            reader_count,
            &usage(stream),
        ]);
        for reader in &stream.readers {
            let (state, at) =
                (if reader.online { "online" } else { "offline" }, reader.offset.map(|offset| format!("@{offset}")));
            readers.row(&[&reader.client_id, &reader.filter, &state, &or_dash(at), &or_dash(reader.behind)]);
        }
    }
    match all.iter().map(|stream| stream.reader_count).max() {
        None => "there are no streams; a [[stream]] table in the configuration makes one".into(),
        Some(0) => streams.finish(),
        Some(_) => [streams.finish(), readers.finish()].join("\n"),
    }
}

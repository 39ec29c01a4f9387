//! `darter queue` and `darter dead-letters`.

use hyper::Method;

use super::client::ApiClient;
use super::format::Outcome;
use super::messages::MessageOutput;
use super::times::Times;
use crate::admin::api::{Dropped, Requeued};
use crate::cli::output::Exit;
use crate::cli::table::escaped;

#[derive(clap::Args)]
pub(in crate::cli) struct QueueOptions {
    /// A client id, or the whole filter of a Shared Subscription
    id: String,
    /// Show only so many of the oldest
    #[arg(long, value_name = "N", conflicts_with = "drop")]
    limit: Option<u64>,
    /// Discard so many of the oldest, or all
    #[arg(long, value_name = "N|all", conflicts_with = "csv")]
    drop: Option<String>,
    #[command(flatten)]
    output: MessageOutput,
}

#[derive(clap::Args)]
pub(in crate::cli) struct DeadLetterOptions {
    /// Only those that were meant for this client id, Shared Subscription or $sink/NAME
    #[arg(long, value_name = "ID")]
    client: Option<String>,
    /// Only those that were discarded for this reason, such as expired or over_quota
    #[arg(long)]
    reason: Option<String>,
    /// Only those that match this filter
    #[arg(long, value_name = "FILTER")]
    topic: Option<String>,
    #[command(flatten)]
    times: Times,
    /// Queue them for their recipients again
    #[arg(long, conflicts_with = "csv")]
    requeue: bool,
    #[command(flatten)]
    output: MessageOutput,
}

pub(super) fn queue(api: &ApiClient, QueueOptions { id, limit, drop, output }: &QueueOptions) -> Outcome {
    let Some(count) = drop else {
        return output.print(api, &["queues", id], &[("limit", limit.map(|limit| limit.to_string()).as_deref())]);
    };
    let outcome = api.call(Method::DELETE, &["queues", id], &[("count", Some(count))])?;
    output.output.show(&outcome, |Dropped { dropped }| format!("{dropped} dropped"))
}

/// It fails if some that were to be requeued are not.
pub(super) fn dead_letters(api: &ApiClient, options: &DeadLetterOptions) -> Outcome {
    let DeadLetterOptions { client, reason, topic, times, requeue, output } = options;
    let selection = [("client", client.as_deref()), ("reason", reason.as_deref()), ("topic", topic.as_deref())];
    let query = [&selection[..], &times.params()?].concat();
    if !requeue {
        return output.print(api, &["dead-letters"], &query);
    }
    let outcome: Requeued = api.call(Method::POST, &["dead-letters", "requeue"], &query)?;
    let exit = output.output.show(&outcome, |Requeued { requeued, left }| {
        let left = left.iter().map(|(cause, count)| format!("\n{count} left: {}", escaped(cause)));
        match (requeued, String::from_iter(left)) {
            (0, left) if left.is_empty() && client.is_some() => {
                "0 requeued: no dead letter matches; those of a sink are under '$sink/NAME'".into()
            }
            (_, left) => format!("{requeued} requeued{left}"),
        }
    })?;
    Ok(if outcome.left.is_empty() { exit } else { Exit::Failure })
}

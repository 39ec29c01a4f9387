//! `darter clients`, `darter kick` and `darter sessions`.

use bytesize::ByteSize;
use hyper::Method;

use super::client::ApiClient;
use super::format::{Outcome, Output};
use crate::admin::api::{SessionDetail, SessionSummary, Waiting};
use crate::base::format_age;
use crate::cli::output::{Exit, print_result};
use crate::cli::table::{TextTable, counts, escaped, oldest_clause, or_dash};

#[derive(clap::Args)]
pub(in crate::cli) struct Selection {
    /// Show the one with this client id
    id: Option<String>,
    /// List only those whose client id, user name or address holds this text
    #[arg(long, value_name = "TEXT", conflicts_with = "id")]
    search: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// End a session, with its subscriptions and its queue
    Delete {
        /// The client id
        id: String,
    },
}

pub(super) fn sessions(api: &ApiClient, options: &Options) -> Outcome {
    match &options.action {
        Some(Action::Delete { id }) => remove(api, "sessions", id, "deleted the session of"),
        None => list_or_show(api, "sessions", &options.selection),
    }
}

pub(super) fn list_or_show(api: &ApiClient, list: &str, Selection { id, search, output }: &Selection) -> Outcome {
    match id {
        Some(id) => output.show(&api.get(&[list, id], &[])?, detail),
        None => output.show(&api.list(list, &[("search", search.as_deref())])?, |all| match list {
            "clients" => client_table(all),
            _ => session_table(all),
        }),
    }
}

pub(super) fn remove(api: &ApiClient, list: &str, id: &str, done: &str) -> Outcome {
    api.open(Method::DELETE, &[list, id], &[])?;
    Ok(print_result(format_args!("{done} {}", escaped(id)), Exit::Success))
}

fn client_table(clients: &[SessionSummary]) -> String {
    let mut table =
        TextTable::headed("CLIENT USER ADDRESS MQTT CONNECTED SUBSCRIPTIONS QUEUED IN_FLIGHT WAITING OLDEST");
    for one @ SessionSummary { client_id, address, subscription_count, queued_messages, in_flight, .. } in clients {
        let (user, version) = (or_dash(one.user.as_ref()), or_dash(one.version.as_ref()));
        let (waiting, oldest) = (&one.waiting.messages, or_dash(one.waiting.oldest_seconds.map(format_age)));
        table.row(&[
            client_id,
            &user,
            address,
            &version,
            &format_age(one.since_seconds),
            subscription_count,
            queued_messages,
            in_flight,
            waiting,
            &oldest,
        ]);
    }
    table.finish()
}

fn session_table(sessions: &[SessionSummary]) -> String {
    let mut table = TextTable::headed("CLIENT USER STATE SUBSCRIPTIONS QUEUED UNACKNOWLEDGED WAITING SIZE OLDEST");
    for one @ SessionSummary { client_id, subscription_count, queued_messages, waiting, .. } in sessions {
        let (user, oldest) = (or_dash(one.user.as_ref()), or_dash(waiting.oldest_seconds.map(format_age)));
        table.row(&[
            client_id,
            &user,
            &state(one),
            subscription_count,
            queued_messages,
            &waiting.unacknowledged_messages,
            &waiting.messages,
            &ByteSize(waiting.bytes),
            &oldest,
        ]);
    }
    table.finish()
}

fn detail(SessionDetail { summary, subscriptions, will, discarded }: &SessionDetail) -> String {
    let mut table = TextTable::default();
    table.field("Client", &summary.client_id);
    table.field("State", format!("{}, since {}", state(summary), summary.since));
    table.field("User", or_dash(summary.user.as_ref()));
    table.field("Address", format!("{}, through {}", summary.address, summary.listener));
    if let Some((version, keep_alive)) = summary.version.as_ref().zip(summary.keep_alive_seconds) {
        table.field("MQTT", format!("{version}, Keep Alive {keep_alive} s"));
    }
    let expiry = summary.expiry_seconds.map(|seconds| format!("{} after it goes offline", format_age(seconds.into())));
    table.field("Expiry", expiry.as_deref().unwrap_or("never"));
    table.field("Waiting", waiting(&summary.waiting));
    let (size, oldest) = (ByteSize(summary.queued_bytes), oldest_clause(summary.oldest_queued_seconds));
    table.field("Queued", format!("{} ({size}){oldest}; {} in flight", summary.queued_messages, summary.in_flight));
    table.field("Discarded", counts(discarded));
    let will = will.as_ref().map(|will| format!("{}, delayed {} s", will.topic, will.delay_seconds));
    table.field("Will", or_dash(will));
    subscriptions.iter().for_each(|one| table.field("Subscription", format!("{} at QoS {}", one.filter, one.qos)));
    if summary.subscription_count > subscriptions.len() {
        table.field("", format!("and {} more", summary.subscription_count - subscriptions.len()));
    }
    table.finish()
}

pub(super) fn waiting(&Waiting { messages, bytes, oldest_seconds, unacknowledged_messages }: &Waiting) -> String {
    if messages == 0 {
        return "none".into();
    }
    let oldest = oldest_clause(oldest_seconds);
    format!("{messages} ({}){oldest}; {unacknowledged_messages} of them sent and not acknowledged", ByteSize(bytes))
}

pub(super) fn state(session: &SessionSummary) -> String {
    format!("{} for {}", if session.online { "online" } else { "offline" }, format_age(session.since_seconds))
}

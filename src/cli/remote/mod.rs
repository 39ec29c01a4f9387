//! The commands that talk to a running broker.

mod audit;
mod backup;
mod bans;
mod certificates;
mod client;
mod delayed;
mod drain;
mod events;
mod format;
mod messages;
mod publish;
mod queues;
mod rebalance;
mod reload;
mod retained;
mod roles;
mod rules;
mod sessions;
mod sinks;
mod status;
mod streams;
mod times;
mod tokens;
mod trace;
mod user_import;
mod users;
mod why;

use std::path::PathBuf;
use std::time::Duration;

use self::client::{ApiClient, CommandError, LONG_TIMEOUT};
use self::format::{Outcome, Output};
pub(super) use self::roles::directory_for;
use super::output::{Exit, print_error, print_result};
use crate::auth::admin_token;
use crate::cli::table;
use crate::config::Config;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Summarise the running broker
    Status(Output),
    /// Show the summary live, with the longest queues and the latest problems
    Top(Output),
    /// List the connected clients, or show one
    Clients(sessions::Selection),
    /// Disconnect a client. Its session stays
    Kick {
        /// The client id
        id: String,
    },
    /// List the sessions with their queues, or show or delete one
    Sessions(sessions::Options),
    /// List or delete retained messages
    Retained(retained::Options),
    /// Show the messages that a session or a group holds, or drop some
    Queue(queues::QueueOptions),
    /// List the messages that were discarded, or queue them again
    DeadLetters(queues::DeadLetterOptions),
    /// List the streams with their readers, or delete the messages of one
    Streams(streams::Options),
    /// Show the messages of a stream
    Replay(streams::ReplayOptions),
    /// List the sinks with their lag, or rewind one
    Sinks(sinks::Options),
    /// List the schemas and rules with their counts, or try a message on them
    Rules(rules::Options),
    /// List or cancel the messages that wait until they are due
    Delayed(delayed::Options),
    /// Publish a message
    Publish(publish::Options),
    /// Show what happened to all clients
    Events(events::Options),
    /// Say what happened to a client, or who would get a topic
    Why(why::Options),
    /// Show packets as they pass
    Trace(trace::Options),
    /// Add, change, list, import and export the users of the directory
    Users(users::Options),
    /// Set, list and delete the roles that give users their topics
    Roles(roles::Options),
    /// Ban an address, a user or a client id, or list or lift bans
    Bans(bans::Options),
    /// Issue, list and revoke the certificates of devices, and renew the server's
    Certs(certificates::Options),
    /// Add, list and delete operators' tokens for the API and the dashboard
    Tokens(tokens::Options),
    /// Show who has changed what, and who has tried to
    Audit(audit::Options),
    /// Apply the configuration, all or nothing
    Reload(reload::Options),
    /// Exit with 0 if the broker is ready for clients
    Health,
    /// Turn new clients away and move the others off, without their Wills
    Drain(drain::Options),
    /// Even out the connections of a cluster's nodes, by disconnecting some clients without their Wills
    Rebalance(rebalance::Options),
    /// Copy the store of the running broker, or all that a cluster stores
    Backup {
        /// A new or empty folder. It can then serve as storage.dir, or for `darter store restore` if it is of a cluster
        dir: PathBuf,
        #[command(flatten)]
        output: Output,
    },
    /// Print a link that logs in to the dashboard
    Dashboard,
}

pub(super) fn run(config: &Config, command: Command, timeout: Option<Duration>) -> Exit {
    let timeout = timeout.or(match command {
        Command::Health => Some(Duration::from_secs(2)),
        Command::Backup { .. } => Some(LONG_TIMEOUT),
        Command::Users(ref options) if options.is_import() => Some(Duration::MAX),
        _ => None,
    });
    let outcome = ApiClient::of(config, timeout).and_then(|api| match command {
        Command::Status(output) => status::status(&api, output),
        Command::Top(output) => status::top(&api, output),
        Command::Clients(selection) => sessions::list_or_show(&api, "clients", &selection),
        Command::Kick { id } => sessions::remove(&api, "clients", &id, "disconnected"),
        Command::Sessions(options) => sessions::sessions(&api, &options),
        Command::Retained(options) => retained::retained(&api, &options),
        Command::Queue(options) => queues::queue(&api, &options),
        Command::DeadLetters(options) => queues::dead_letters(&api, &options),
        Command::Streams(options) => streams::streams(&api, &options),
        Command::Replay(options) => streams::replay(&api, &options),
        Command::Sinks(options) => sinks::sinks(&api, &options),
        Command::Rules(options) => rules::rules(&api, config, options),
        Command::Delayed(options) => delayed::delayed(&api, &options),
        Command::Publish(options) => publish::publish(&api, options),
        Command::Events(options) => events::events(&api, &options),
        Command::Why(options) => why::why(&api, &options),
        Command::Trace(options) => trace::trace(&api, &options),
        Command::Users(options) => users::users(&api, config, &options),
        Command::Roles(options) => roles::roles(&api, options),
        Command::Bans(options) => bans::bans(&api, &options),
        Command::Certs(options) => certificates::certificates(&api, config, &options),
        Command::Tokens(options) => tokens::tokens(&api, &options),
        Command::Audit(options) => audit::audit(&api, &options),
        Command::Reload(options) => reload::reload(&api, &options),
        Command::Health => api.check_ready().map(|()| print_result("ready", Exit::Success)),
        Command::Drain(options) => drain::drain(&api, &options),
        Command::Rebalance(options) => rebalance::rebalance(&api, &options),
        Command::Backup { dir, output } => backup::backup(&api, &dir, output),
        Command::Dashboard => dashboard(&api, config),
    });
    outcome.unwrap_or_else(|error| {
        error.to_string().lines().for_each(|line| print_error(table::escaped(line)));
        if error.is_misconfiguration() { Exit::Misconfigured } else { Exit::Failure }
    })
}

fn dashboard(api: &ApiClient, config: &Config) -> Outcome {
    let (url, admin) = status::fetch(api)?.dashboard.zip(config.admin.as_ref()).ok_or(CommandError::NoDashboard)?;
    Ok(print_result(admin_token::link(&url, &admin_token::read(&admin.token)?), Exit::Success))
}

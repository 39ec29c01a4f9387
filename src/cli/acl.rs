//! `darter acl`.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::output::{Exit, misconfigured, print_error, print_labelled, print_result};
use super::remote::directory_for;
use super::table::escaped;
use crate::auth::directory::Directory;
use crate::auth::{Access, AuthPolicy};
use crate::base::Timestamp;
use crate::config::{Config, Listener};
use crate::mqtt::{ReplayFilter, TopicFilter, TopicName};

#[derive(clap::Args)]
pub(super) struct Options {
    /// The user name. Without it, the question is about an anonymous client
    #[arg(long)]
    user: Option<String>,
    /// The client id. Without it, patterns with %c match nothing
    #[arg(long)]
    client_id: Option<String>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
    action: Action,
    /// A topic name, or for subscribe a filter
    topic: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    Publish,
    Subscribe,
}

/// Where listeners have different ACLs, each answers, and the whole is allowed only if all allow.
pub(super) fn acl(config: &Config, options: &Options, timeout: Option<Duration>) -> Exit {
    let topic = options.topic.as_bytes();
    let fault = match options.action {
        Action::Publish => TopicName::new(topic).err(),
        Action::Subscribe => TopicFilter::new(topic).err(),
    };
    if let Some(fault) = fault {
        print_error(fault);
        return Exit::Misconfigured;
    }
    if config.listeners.iter().any(has_other_authorizer) {
        print_labelled("note", "a token's claims or the HTTP hook may decide otherwise");
    }
    let directory =
        match config.uses_directory().then(|| directory_for(config, options.user.as_deref(), timeout)).transpose() {
            Ok(contents) => Arc::new(Directory::from(contents.unwrap_or_default())),
            Err(error) => {
                print_error(format_args!("cannot read the directory: {error}"));
                return Exit::Misconfigured;
            }
        };
    notes(options, &directory).for_each(|note| print_labelled("note", escaped(note)));

    let sources = Vec::from_iter(
        config.listeners.iter().map(|it| (&it.auth.acl_file, it.auth.directory, &it.auth.anonymous_roles)),
    );
    let differ = sources.windows(2).any(|pair| pair[0] != pair[1]);
    let (mut allowed, mut lines, mut objects) = (true, Vec::new(), Vec::new());
    for listener in &config.listeners {
        let rights = match AuthPolicy::load_rights(&listener.auth, &directory) {
            Ok(policy) => policy.rights_of(options.user.as_deref(), options.client_id.as_deref().unwrap_or_default()),
            Err(error) => return misconfigured(error),
        };
        let decision = match options.action {
            Action::Publish => rights.explain(Access::Write, topic),
            Action::Subscribe => {
                let needed = ReplayFilter::rights_needed(&options.topic, !config.streams.is_empty());
                let decisions = needed.map(|filter| rights.explain_subscription(filter));
                decisions.min_by_key(|decision| decision.is_allowed()).expect("a subscription needs a right")
            }
        };
        allowed &= decision.is_allowed();
        let place = if differ { format!(" (on {})", listener.bind) } else { String::new() };
        lines.push(escaped(format_args!("{decision}{place}")));
        objects.push(json!({
            "listener": listener.bind.to_string(),
            "allowed": decision.is_allowed(),
            "file": decision.location().map(|(file, _)| file.to_string_lossy()),
            "line": decision.location().map(|(_, line)| line),
            "role": decision.role(),
            "reason": decision.to_string(),
        }));
    }
    lines.dedup();
    if allowed && matches!(options.action, Action::Subscribe) && options.topic.contains(['+', '#']) {
        print_labelled(
            "note",
            "of the topics that this filter matches, only those that the client may read are delivered",
        );
    }
    let exit = if allowed { Exit::Success } else { Exit::Failure };
    if options.json {
        print_result(json!({ "allowed": allowed, "decisions": objects }), exit)
    } else {
        print_result(lines.join("\n"), exit)
    }
}

/// What the decision alone would not tell.
fn notes(options: &Options, directory: &Directory) -> impl Iterator<Item = String> {
    let listed = options.user.as_deref().and_then(|name| directory.user(name));
    let is_shut_out = listed.as_ref().is_some_and(|user| user.check(Timestamp::wall()).is_err());
    let has_odd_name = listed.as_ref().is_some_and(|user| user.name.contains(['/', '+', '#']));
    let roles = listed.into_iter().flat_map(|user| user.roles);
    let deleted = roles.filter(|role| !directory.read().roles.contains_key(role));
    let of_user = [
        is_shut_out.then_some("the user is disabled or has expired, and cannot log in"),
        has_odd_name.then_some("a name that holds /, + or # gets nothing from %u"),
    ];
    of_user
        .into_iter()
        .flatten()
        .map(String::from)
        .chain(deleted.map(|role| format!("its role {role} has been deleted")))
}

fn has_other_authorizer(listener: &Listener) -> bool {
    listener.auth.jwt.is_some() || listener.auth.http.as_ref().is_some_and(|http| http.topic_url.is_some())
}

//! `darter acl`.

use serde_json::json;

use super::output::{Exit, misconfigured, print_error, print_labelled, print_result};
use crate::auth::{Access, AuthPolicy};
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
pub(super) fn acl(config: &Config, options: &Options) -> Exit {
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
        print_labelled("note", "this is the ACL file's answer; a token's claims or the HTTP hook may decide otherwise");
    }

    let differ = config.listeners.windows(2).any(|pair| pair[0].auth.acl_file != pair[1].auth.acl_file);
    let (mut allowed, mut lines, mut objects) = (true, Vec::new(), Vec::new());
    for listener in &config.listeners {
        let rights = match AuthPolicy::load_acl(&listener.auth) {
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
        lines.push(if differ { format!("{decision} (on {})", listener.bind) } else { decision.to_string() });
        objects.push(json!({
            "listener": listener.bind.to_string(),
            "allowed": decision.is_allowed(),
            "file": decision.location().map(|(file, _)| file.to_string_lossy()),
            "line": decision.location().map(|(_, line)| line),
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

fn has_other_authorizer(listener: &Listener) -> bool {
    listener.auth.jwt.is_some() || listener.auth.http.as_ref().is_some_and(|http| http.topic_url.is_some())
}

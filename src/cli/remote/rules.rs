//! `darter rules`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::client::ApiClient;
use super::format::{Outcome, Output};
use crate::admin::api::{RuleStatus, Trial, TrialRequest};
use crate::cli::output::{Exit, misconfigured, print_error};
use crate::cli::table::{TextTable, escaped, or_dash};
use crate::config::{Config, ConfigError};
use crate::daemon::processors;
use crate::processing::Processors;

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show what the file's schemas, rules and sinks make of a message, without a broker. Exits with 1 if any fails
    Try(Message),
}

#[derive(clap::Args)]
struct Message {
    topic: String,
    #[arg(allow_negative_numbers = true)]
    payload: OsString,
    /// The publisher's client id
    #[arg(long, value_name = "ID")]
    client: Option<String>,
    /// The publisher's user name
    #[arg(long)]
    user: Option<String>,
    /// A User Property
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    property: Vec<[String; 2]>,
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(0..=2))]
    qos: u8,
    #[arg(long)]
    retain: bool,
}

impl Options {
    /// Whether it works from the configuration, which must then be valid.
    pub(in crate::cli) fn is_offline(&self) -> bool {
        self.action.is_some()
    }
}

pub(super) fn rules(api: &ApiClient, config: &Config, Options { action, output }: Options) -> Outcome {
    let Some(Action::Try(Message { topic, payload, client, user, property, qos, retain })) = action else {
        return output.show(&api.get::<Vec<RuleStatus>>(&["rules"], &[])?, |all| list(all));
    };
    let mut errors = Vec::new();
    let processors = processors::load(config, &Processors::default(), &mut errors);
    if !errors.is_empty() {
        return Ok(misconfigured(ConfigError(errors)));
    }
    let (payload_base64, qos) = (Some(BASE64_STANDARD.encode(payload.as_bytes())), Some(qos));
    let request = TrialRequest {
        topic,
        payload: None,
        payload_base64,
        client,
        user,
        qos,
        retain,
        content_type: None,
        user_properties: property,
    };
    match request.run(config, &processors) {
        Ok(trial) => output.show(&trial, describe).map(|exit| if trial.has_failure() { Exit::Failure } else { exit }),
        Err(cause) => {
            print_error(cause);
            Ok(Exit::Misconfigured)
        }
    }
}

fn pair(text: &str) -> Result<[String; 2], &'static str> {
    text.split_once('=').map(|(name, value)| [name.into(), value.into()]).ok_or("write NAME=VALUE")
}

fn list(all: &[RuleStatus]) -> String {
    let (mut table, mut failures) = (TextTable::headed("KIND NAME FILTER MATCHED PUBLISHED FAILED"), String::new());
    for RuleStatus { kind, name, filters, mode, matched, published, failed, last_failure, last_failure_at, .. } in all {
        let shown_kind = if mode.as_deref() == Some("report") { "schema (report)" } else { kind };
        table.row(&[
            &shown_kind,
            name,
            &filters.join(" "),
            matched,
            &or_dash(mode.is_none().then_some(published)),
            failed,
        ]);
        if let Some((cause, at)) = last_failure.as_ref().zip(last_failure_at.as_ref()) {
            failures += &format!("\n{}", escaped(format_args!("The {kind} {name} last failed at {at}, {cause}")));
        }
    }
    if all.is_empty() {
        "there are no [[schema]] or [[rule]] tables in the configuration".into()
    } else {
        table.finish() + &failures
    }
}

fn describe(trial: &Trial) -> String {
    let mut text = String::new();
    for message in &trial.messages {
        let base64 = message.payload.payload_base64.as_ref().map(|text| format!("(Base64) {text}"));
        let payload = message.payload.payload.clone().or(base64).unwrap_or_default();
        let origin = message.rule.as_ref().map(|rule| format!(", from the rule {rule}")).unwrap_or_default();
        let flags = format!("QoS {}{}{origin}", message.qos, if message.retain { ", retained" } else { "" });
        text += &format!("{}\n", escaped(format_args!("{} {payload} ({flags})", message.topic)));
        for step in &message.steps {
            let detail = step.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
            let outcome = if step.outcome == "skips" { "skips it, since when is false" } else { &step.outcome };
            text += &format!("  {}\n", escaped(format_args!("{} {} {outcome}{detail}", step.kind, step.name)));
        }
        if message.steps.is_empty() && message.rule.is_none() {
            text += "  no schema, rule or stream matches the topic\n";
        }
    }
    text
}

//! `darter why`.

use super::client::ApiClient;
use super::format::{Outcome, Output};
use super::times::Times;
use super::{retained, sessions};
use crate::admin::api::{ClientReport, Finding, TopicReport};
use crate::cli::table::{TextTable, counts, escaped};
use crate::mqtt::BRIDGE_ID_PREFIX;

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    #[command(subcommand)]
    subject: Subject,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Subject {
    /// Show a client's events, and say what they mean
    Client {
        /// The client id, or the IP address of a client that never stated one
        id: String,
        #[command(flatten)]
        times: Times,
    },
    /// Say who would receive a topic, who would not and by which rule, and what is retained
    Topic { topic: String },
}

pub(super) fn why(api: &ApiClient, Options { subject, output }: &Options) -> Outcome {
    match subject {
        Subject::Client { id, times } => {
            output.show(&api.get(&["why", "client"], &[&[("id", Some(&**id))], &times.params()?[..]].concat())?, client)
        }
        Subject::Topic { topic: name } => output.show(&api.get(&["why", "topic"], &[("topic", Some(name))])?, topic),
    }
}

fn client(report: &ClientReport) -> String {
    let state = report.session.as_ref().map_or("no session".into(), |session| sessions::state(&session.summary));
    let mut timeline = TextTable::default();
    for entry in &report.timeline {
        let again = if entry.times > 1 { format!(" ({} times)", entry.times) } else { String::new() };
        timeline.row(&[&entry.at, &format_args!("{}{again}", entry.text)]);
    }
    let waiting = report.session.iter().map(|session| &session.summary.waiting).find(|waiting| waiting.messages > 0);
    let waiting = waiting.map(|waiting| format!("Waiting: {}\n", sessions::waiting(waiting))).unwrap_or_default();
    let mut heading = format!("{}: {state}\n{waiting}", escaped(&report.client_id));
    heading.extend(report.last_address.as_ref().map(|address| format!("Last address: {}\n", escaped(address))));
    heading.extend((!report.discarded.is_empty()).then(|| format!("Discarded: {}\n", counts(&report.discarded))));
    heading.extend(
        (report.omitted > 0)
            .then(|| format!("{} earlier events are left out; `darter events` has all.\n", report.omitted)),
    );
    sections([heading, timeline.finish(), diagnosis(&report.diagnosis)])
}

fn topic(report: &TopicReport) -> String {
    let mut recipients = TextTable::headed("WOULD_RECEIVE FILTER QOS HOW");
    let mut excluded = TextTable::headed("WOULD_NOT FILTER WHY");
    for recipient in &report.recipients {
        let how = match (recipient.shared, recipient.online) {
            (true, true) => "in turn with its group",
            (true, false) => "in turn with its group, once it is back",
            (false, true) => "at once",
            (false, false) if recipient.client_id.starts_with(BRIDGE_ID_PREFIX) => "queued until its link is back",
            (false, false) => "queued until it is back, unless published at QoS 0",
        };
        let role = recipient.role.as_ref().map(|role| format!(", by the role {role}")).unwrap_or_default();
        recipients.row(&[&recipient.client_id, &recipient.filter, &recipient.qos, &format_args!("{how}{role}")]);
    }
    report.excluded.iter().for_each(|one| excluded.row(&[&one.client_id, &one.filter, &one.reason]));
    let unless = |is_empty: bool, text: String| if is_empty { String::new() } else { text };
    sections([
        unless(report.recipients.is_empty(), recipients.finish()),
        unless(report.excluded.is_empty(), excluded.finish()),
        unless(report.unlisted == 0, format!("{} more subscribers are not listed.\n", report.unlisted)),
        unless(report.retained.is_none(), retained::table(report.retained.as_slice())),
        unless(report.retained.is_some(), "Nothing is retained.\n".into()),
        diagnosis(&report.diagnosis),
    ])
}

fn diagnosis(findings: &[Finding]) -> String {
    let texts = String::from_iter(findings.iter().map(|finding| format!("- {}\n", escaped(&finding.text))));
    if texts.is_empty() { "Nothing looks wrong.".into() } else { format!("Diagnosis:\n{texts}") }
}

fn sections(all: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(all.into_iter().filter(|section| !section.is_empty())).join("\n")
}

//! What would become of a message on a topic, in words.

use std::collections::BTreeSet;

use super::diagnosis::finding;
use super::report::{Finding, Recipient, TopicReport};
use crate::base::format_age;
use crate::config::dedup::DedupRule;
use crate::mqtt::BRIDGE_ID_PREFIX;
use crate::processing::{Action, Processor};

/// `sinks` are those of the report, each with its state unless it is running.
pub(super) fn findings(
    report: &TopicReport,
    processors: &[&Processor],
    sinks: &[String],
    dedup: Option<&DedupRule>,
) -> Vec<Finding> {
    let (shared, plain): (Vec<&Recipient>, Vec<_>) = report.recipients.iter().partition(|recipient| recipient.shared);
    let groups = Vec::from_iter(BTreeSet::from_iter(shared.iter().map(|member| &*member.filter)));
    let mut findings = Vec::from_iter(processors.iter().take(MAX_PROCESSORS).map(|processor| describe(processor)));
    if !report.streams.is_empty() {
        findings.push(finding("streamed", format!("It is kept in these streams: {}.", report.streams.join(", "))));
        findings.extend((!report.sinks.is_empty()).then(|| {
            finding(
                "sinks",
                format!("These sinks write it from there, if it meets their conditions: {}.", sinks.join(", ")),
            )
        }));
    } else if report.recipients.is_empty() {
        let text = if report.excluded.is_empty() {
            "Nobody subscribes to it. Topics are case-sensitive, and a leading or trailing / makes another topic."
        } else {
            "Nobody would receive it: each subscriber is left out, for the reason that is listed."
        };
        findings.push(finding("no_recipients", text.into()));
    }
    if let Some(away) = plain.iter().find(|recipient| !recipient.online) {
        let id = &away.client_id;
        let text = if id.starts_with(BRIDGE_ID_PREFIX) {
            format!("{id} is not connected, so messages are queued for it.")
        } else {
            format!("{id} is offline. Messages at QoS 1 and 2 are queued for it, and those at QoS 0 are discarded.")
        };
        findings.push(finding("offline_recipient", text));
    }
    if groups.len() > 1 {
        let text = format!(
            "Each message goes to one worker in each of {} groups: {}. Workers share the work only if their whole \
             filters, with the share name, are the same.",
            groups.len(),
            groups.join(", ")
        );
        findings.push(finding("duplicate_work", text));
    }
    // A worker that also subscribes plainly is the likeliest culprit.
    let is_worker = |recipient: &&&Recipient| shared.iter().any(|member| member.client_id == recipient.client_id);
    if let Some((group, beside)) = groups.first().zip(plain.iter().find(is_worker).or(plain.first())) {
        let text = format!(
            "Beside the one worker of {group}, {} gets every message through its plain subscription to {}. If it is a \
             worker too, each job is done twice.",
            beside.client_id, beside.filter
        );
        findings.push(finding("duplicate_work", text));
    }
    findings.extend(dedup.map(|DedupRule { filter, source, window }| {
        let text = format!(
            "By the rule for {filter}, a message is not delivered if {source} repeats within {}.",
            format_age(window.as_secs())
        );
        finding("deduplicated", text)
    }));
    findings.extend(report.retained.as_ref().map(|retained| {
        let text = format!(
            "Each new subscriber first gets the retained message, which is {} old: {} published it at {}.",
            format_age(retained.age_seconds),
            retained.publisher,
            retained.published
        );
        finding("retained_value", text)
    }));
    findings
}

fn describe(Processor { name, action, counts, .. }: &Processor) -> Finding {
    let (kind, text) = match action {
        Action::Check { is_enforced: true, .. } => {
            ("schema", format!("It reaches nobody unless it passes the schema {name}."))
        }
        Action::Check { .. } => ("schema", format!("It is checked against the schema {name}, which only reports.")),
        Action::Derive(rule, _) => {
            let when = rule.selector.when.as_ref().map(|when| format!(" when {}", when.text)).unwrap_or_default();
            ("rule", format!("The rule {name} publishes to {}{when}.", rule.topic.text))
        }
    };
    let failure = counts.last_failure.lock().as_ref().map(|(_, cause)| format!(" Its last failure was {cause}."));
    finding(kind, text + &failure.unwrap_or_default())
}

/// The report names the rest.
const MAX_PROCESSORS: usize = 50;

//! Putting the answers of a cluster's nodes together. The first is that of the node which was asked.
//!
//! They are taken as plain JSON, since a node of another version may have other fields.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::admin::diagnosis::silent_node;
use crate::admin::report::StreamStatus;

pub fn statuses(all: &[Value]) -> Value {
    let mut status = all.first().cloned().unwrap_or_default();
    let sums = [
        "connections",
        "sessions",
        "subscriptions",
        "dead_letters",
        "delayed",
        "waiting",
        "queued",
        "in_flight",
        "rates",
        "totals",
        "discarded",
        "refused",
        "memory",
        "processing",
    ];
    for key in sums {
        all.iter().skip(1).for_each(|other| add(&mut status[key], &other[key]));
    }
    for age in ["/oldest_queued_seconds", "/waiting/oldest_seconds"] {
        if let Some(oldest) = status.pointer_mut(age) {
            *oldest = all.iter().filter_map(|one| one.pointer(age)?.as_u64()).max().into();
        }
    }
    for key in ["longest_queues", "most_waiting"] {
        let mut queues = items(all, &format!("/{key}"));
        queues.sort_by_key(|queue| Reverse(queue["messages"].as_u64()));
        status[key] = queues.into_iter().take(10).collect();
    }
    let each = |key| Vec::from_iter(all.iter().map(|one| one[key].clone()));
    (status["bridges"], status["streams"], status["sinks"]) =
        (bridges(&each("bridges")), streams(&each("streams"), 1), sinks(&each("sinks")));
    status
}

/// Those of each node, and one for each setting in whose files the nodes differ.
pub fn warnings(statuses: &[(String, Option<Value>)]) -> Value {
    let mut statuses = Vec::from_iter(statuses.iter().filter_map(|(name, status)| Some((&**name, status.as_ref()?))));
    statuses.sort_by_key(|(name, _)| *name);
    let mut warnings = Vec::new();
    for (name, status) in &statuses {
        let own = status["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str);
        warnings.extend(own.map(|warning| format!("on {name}, {warning}")));
    }
    let digests =
        Vec::from_iter(statuses.iter().filter_map(|(name, status)| Some((*name, status["digests"].as_object()?))));
    for setting in BTreeSet::from_iter(digests.iter().flat_map(|(_, digests)| digests.keys())) {
        let mut by_digest = BTreeMap::<_, Vec<_>>::new();
        for (name, digests) in &digests {
            by_digest.entry(digests.get(setting).and_then(Value::as_str)).or_default().push(*name);
        }
        let versions = BTreeSet::from_iter(by_digest.values().map(|names| names.join(", ")));
        if versions.len() > 1 {
            let versions = Vec::from_iter(versions).join(" against ");
            warnings.push(format!("the nodes differ in {setting}: {versions}; give all the same, and reload each"));
        }
    }
    warnings.into()
}

/// A line about one node, from its own status.
pub fn node(name: &str, status: Option<&Value>) -> Value {
    let field = |key| status.map(|status| status[key].clone());
    json!({
        "name": name,
        "answers": status.is_some(),
        "version": field("version"),
        "uptime_seconds": field("uptime_seconds"),
        "connections": field("connections"),
        "sessions": field("sessions"),
        "waiting_messages": status.map(|status| &status["waiting"]["messages"]),
        "resident_bytes": status.map(|status| &status["memory"]["resident_bytes"]),
        "draining": field("draining"),
    })
}

/// Each history ends with the present second.
pub fn histories(all: &[Value]) -> Value {
    let mut histories = Vec::from_iter(all.iter().filter_map(|history| history.as_array().cloned()));
    histories.sort_by_key(Vec::len);
    let mut longest = histories.pop().unwrap_or_default();
    for history in &histories {
        longest.iter_mut().rev().zip(history.iter().rev()).for_each(|(sum, second)| add(sum, second));
    }
    longest.into()
}

/// Each bridge as the node that runs it sees it.
pub fn bridges(all: &[Value]) -> Value {
    let mut bridges = items(all, "");
    bridges.sort_by_key(|bridge| (text(bridge, "name"), bridge["state"] == "standby"));
    bridges.dedup_by_key(|bridge| text(bridge, "name"));
    bridges.into()
}

pub fn streams(all: &[Value], most_readers: usize) -> Value {
    let streams = items(all, "").into_iter().filter_map(|stream| serde_json::from_value(stream).ok());
    json!(StreamStatus::joined(streams.collect(), most_readers))
}

/// Each runs on one node.
pub fn sinks(all: &[Value]) -> Value {
    let mut sinks = items(all, "");
    sinks.sort_by_key(|sink| text(sink, "name"));
    sinks.into()
}

/// Each schema and rule with the counts of all nodes.
pub fn rules(all: &[Value]) -> Value {
    let (mut merged, mut places) = (Vec::<Value>::new(), BTreeMap::new());
    for rule in items(all, "") {
        let place = *places.entry((text(&rule, "kind"), text(&rule, "name"))).or_insert(merged.len());
        let Some(sum) = merged.get_mut(place) else {
            merged.push(rule);
            continue;
        };
        ["matched", "published", "failed"].into_iter().for_each(|count| add(&mut sum[count], &rule[count]));
        if text(&rule, "last_failure_at") > text(sum, "last_failure_at") {
            ["last_failure", "last_failure_at"].into_iter().for_each(|key| sum[key] = rule[key].clone());
        }
    }
    merged.into()
}

pub fn pages(all: &[Value], size: usize) -> Value {
    join_pages(all, size, "client_id", |same| same[0].clone())
}

/// `join` makes one of the items that have the same `key`.
fn join_pages(all: &[Value], size: usize, key: &str, join: impl Fn(&[Value]) -> Value) -> Value {
    let mut items = items(all, "/items");
    items.sort_by_cached_key(|item| text(item, key));
    let mut items = Vec::from_iter(items.chunk_by(|a, b| a[key] == b[key]).map(join));
    // What follows the end of one node's page is not known.
    let cut = items.get(size - 1).filter(|_| items.len() > size).map(|last| text(last, key));
    let next = all.iter().filter_map(|page| page["next"].as_str().map(String::from)).chain(cut).min();
    items.retain(|item| next.as_ref().is_none_or(|next| text(item, key) <= *next));
    json!({ "items": items, "next": next })
}

/// The last problem of each client, the latest first.
pub fn problems(all: &[Value]) -> Value {
    let (mut problems, mut seen) = (items(all, ""), foldhash::HashSet::default());
    problems.sort_by_cached_key(|problem| Reverse(text(problem, "at")));
    problems.into_iter().filter(|problem| seen.insert(text(problem, "client_id"))).collect()
}

pub fn topics(all: &[Value]) -> Value {
    let (mut seen, mut topics) = (items(all, "/items"), BTreeMap::<String, Value>::new());
    seen.sort_by_key(|topic| topic["age_seconds"].as_u64());
    for topic in seen {
        topics
            .entry(text(&topic, "topic"))
            .and_modify(|latest| add(&mut latest["messages"], &topic["messages"]))
            .or_insert(topic);
    }
    json!({ "items": Vec::from_iter(topics.into_values()), "partial": all.iter().any(|one| one["partial"] == true) })
}

pub fn branches(all: &[Value], size: usize, silent: &[String]) -> Value {
    let mut branch = join_pages(all, size, "topic", |same| with_topic_counts(latest(same), same));
    branch["followed_since"] = all.iter().map(|one| text(one, "followed_since")).max().into();
    branch["left_out"] = all.iter().filter_map(|one| one["left_out"].as_u64()).sum::<u64>().into();
    branch["silent_nodes"] = silent.into();
    with_topic_counts(branch, all)
}

pub fn latest_of_topic(all: &[Value], silent: &[String]) -> Value {
    let mut merged = latest(all);
    merged["silent_nodes"] = silent.into();
    merged
}

/// Every node has the retained messages, and the live ones that were published to it.
fn latest(all: &[Value]) -> Value {
    let mut live = Vec::from_iter(all.iter().map(|one| &one["live"]).filter(|live| live.is_object()));
    live.sort_by_key(|message| text(message, "published"));
    let (mut merged, mut last) = (all.first().cloned().unwrap_or_default(), live.pop().cloned().unwrap_or_default());
    live.into_iter().for_each(|earlier| add(&mut last["messages"], &earlier["messages"]));
    merged["live"] = last;
    merged
}

/// A topic that is not retained counts once for each node that it has been published to.
fn with_topic_counts(mut merged: Value, all: &[Value]) -> Value {
    let counts = || all.iter().filter_map(|one| one["topics"].as_u64().zip(one["retained_topics"].as_u64()));
    let retained = counts().map(|(_, retained)| retained).max().unwrap_or(0);
    let only_live: u64 = counts().map(|(topics, retained)| topics.saturating_sub(retained)).sum();
    (merged["topics"], merged["retained_topics"]) = ((retained + only_live).into(), retained.into());
    merged
}

/// `silent` names the nodes that have not answered.
pub fn client_reports(all: &[Value], silent: &[String]) -> Value {
    let mut all = all.to_vec();
    all.sort_by_key(|report| report["session"].is_null());
    let (mut timeline, mut diagnosis, mut seen) =
        (items(&all, "/timeline"), items(&all, "/diagnosis"), foldhash::HashSet::default());
    let mut discarded = BTreeMap::<String, Value>::new();
    for (reason, count) in all.iter().filter_map(|report| report["discarded"].as_object()).flatten() {
        discarded.entry(reason.clone()).and_modify(|sum| add(sum, count)).or_insert(count.clone());
    }
    let last_seen = |report: &&Value| items(&[(*report).clone()], "/timeline").last().map(|entry| text(entry, "at"));
    let latest = all.iter().filter(|report| report["last_address"].is_string()).max_by_key(last_seen);
    let last_address = latest.map(|report| report["last_address"].clone());
    let mut report = all.into_iter().next().unwrap_or_default();
    (report["discarded"], report["last_address"]) = (json!(discarded), json!(last_address));
    timeline.sort_by_cached_key(|entry| text(entry, "at"));
    let is_known = timeline.iter().any(|entry| entry["kind"] != "no_history") || !report["session"].is_null();
    diagnosis.retain(|finding| !(is_known && finding["kind"] == "unknown") && seen.insert(text(finding, "text")));
    diagnosis.extend(silent.iter().map(|name| json!(silent_node(name))));
    (report["timeline"], report["diagnosis"]) = (timeline.into(), diagnosis.into());
    report
}

/// The lists that `pointer` finds, as one.
fn items(all: &[Value], pointer: &str) -> Vec<Value> {
    all.iter().filter_map(|one| one.pointer(pointer)?.as_array()).flatten().cloned().collect()
}

fn text(object: &Value, key: &str) -> String {
    object[key].as_str().unwrap_or_default().into()
}

/// Adds each number to its counterpart.
fn add(sum: &mut Value, more: &Value) {
    if let Some(fields) = sum.as_object_mut() {
        fields.iter_mut().for_each(|(key, field)| add(field, &more[key]));
    } else if let Some((a, b)) = sum.as_u64().zip(more.as_u64()) {
        *sum = a.saturating_add(b).into();
    } else if let Some((a, b)) = sum.as_f64().zip(more.as_f64()) {
        *sum = (((a + b) * 100.0).round() / 100.0).into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admin::report::Waiting;

    #[test]
    fn the_status_of_a_cluster_counts_a_node_of_the_first_release() {
        let waiting = json!({ "messages": 4, "bytes": 40, "oldest_seconds": 60, "unacknowledged_messages": 4 });
        let new = json!({ "in_flight": 4, "waiting": waiting, "most_waiting": [{ "name": "new", "messages": 4 }] });
        let old = json!({
            "queued": { "messages": 9, "bytes": 90 },
            "in_flight": 1,
            "oldest_queued_seconds": 7,
            "longest_queues": [{ "name": "old", "messages": 9, "bytes": 90, "oldest_seconds": 7 }],
        });
        let mut all = [new, old];
        all.iter_mut().for_each(Waiting::fill_in);
        let status = statuses(&all);
        let expected = json!({ "messages": 14, "bytes": 130, "oldest_seconds": 60, "unacknowledged_messages": 5 });
        assert_eq!(status["waiting"], expected);
        assert_eq!([0, 1].map(|index| &status["most_waiting"][index]["name"]), ["old", "new"]);
    }
}

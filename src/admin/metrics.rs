//! The metrics for Prometheus. Every label value comes from a fixed list or the configuration,
//! so no client can add a series.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram, Info};
use prometheus_client::registry::Registry;

use super::report::{BridgeStatus, RuleStatus, SinkStatus, Status, StreamStatus};
use crate::observe::{COMMIT_BUCKETS, Meters};

/// The figures of one scrape. Nothing is kept between scrapes.
#[derive(Debug)]
pub(super) struct Scrape {
    pub status: Status,
    pub meters: Arc<Meters>,
    pub rules: Vec<RuleStatus>,
    pub cluster_nodes: Option<usize>,
}

impl Scrape {
    pub fn into_text(self) -> String {
        let (mut registry, mut text) = (Registry::with_prefix("darter"), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).expect("writing to a String cannot fail");
        text
    }
}

/// The encoder adds `_total` to the name of a counter, and `_info` to `build`.
impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Self { status, meters, rules, cluster_nodes } = self;
        let version = [("version", &*status.version)];
        encoder.encode_descriptor("build", "The running version.", None, Info)?.encode_info(&version)?;
        encode_unlabelled(&mut encoder, status)?;
        for (name, help, label, counts) in [
            ("messages_discarded", "Messages that did not reach a recipient.", "reason", &status.discarded),
            ("refusals", "Requests of clients that were refused.", "request", &status.refused),
        ] {
            let mut family = encoder.encode_descriptor(name, help, None, Counter)?;
            for (value, &count) in counts {
                sample(family.encode_family(&[(label, &**value)])?, Counter, count)?;
            }
        }
        encode_each(&mut encoder, &BRIDGE_METRICS, "bridge", status.bridges.iter().map(|it| (&*it.name, it)))?;
        if !status.streams.is_empty() {
            encode_each(&mut encoder, &STREAM_METRICS, "stream", status.streams.iter().map(|it| (&*it.name, it)))?;
        }
        if !status.sinks.is_empty() {
            encode_each(&mut encoder, &SINK_METRICS, "sink", status.sinks.iter().map(|it| (&*it.name, it)))?;
        }
        for (kind, metrics) in [("schema", &SCHEMA_METRICS[..]), ("rule", &RULE_METRICS)] {
            let named = rules.iter().filter(|it| it.kind == kind).map(|it| (&*it.name, it));
            if named.clone().next().is_some() {
                encode_each(&mut encoder, metrics, kind, named)?;
            }
        }
        if let Some(delayed) = &status.delayed {
            for (name, help, value) in [
                ("delayed_messages", "Messages that wait until they are due.", delayed.messages),
                ("delayed_bytes", "What counts against delayed.max_size.", delayed.bytes),
            ] {
                sample(encoder.encode_descriptor(name, help, None, Gauge)?, Gauge, value)?;
            }
        }
        if let Some(counts) = &status.dead_letters {
            for (name, help, count) in [
                ("dead_letters", "Discarded messages that were kept.", counts.kept),
                ("dead_letters_not_kept", "Discarded messages that there was no room to keep.", counts.not_kept),
            ] {
                sample(encoder.encode_descriptor(name, help, None, Counter)?, Counter, count)?;
            }
        }
        if let Some(nodes) = cluster_nodes {
            let help = "The members of the cluster, as this node last knew them.";
            encoder.encode_descriptor("cluster_nodes", help, None, Gauge)?.encode_gauge(nodes)?;
        }
        let bounds = COMMIT_BUCKETS.into_iter().chain([f64::INFINITY]);
        let buckets = Vec::from_iter(bounds.zip(meters.commits.iter().map(|commits| commits.get())));
        let (sum, count) = (meters.commit_microseconds.get() as f64 / 1e6, buckets.iter().map(|(_, n)| n).sum());
        let help = "The time to write and sync one commit.";
        let mut commits = encoder.encode_descriptor("store_sync_seconds", help, None, Histogram)?;
        commits.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
    }
}

fn encode_unlabelled(encoder: &mut DescriptorEncoder, status: &Status) -> fmt::Result {
    let Status { totals, waiting, queued, retained, memory, store, .. } = status;
    let most_waiting = status.most_waiting.first().map_or(0, |most| most.waiting.messages);
    let longest_queue = status.longest_queues.first().map_or(0, |queue| queue.messages);
    let gauges = [
        ("uptime_seconds", "Time since the start.", status.uptime_seconds),
        ("connections", "Clients that are connected.", status.connections),
        ("sessions", "Sessions, online or not.", status.sessions),
        ("subscriptions", "Subscriptions of all sessions.", status.subscriptions),
        ("waiting_messages", "Messages that are queued, or sent and not yet acknowledged.", waiting.messages),
        ("waiting_bytes", "The size of the waiting messages.", waiting.bytes),
        ("waiting_oldest_age_seconds", "The age of the oldest waiting message.", waiting.oldest_seconds.unwrap_or(0)),
        ("waiting_longest_messages", "The most messages that wait for one session or group.", most_waiting),
        ("unacknowledged_messages", "Waiting messages that have been sent.", waiting.unacknowledged_messages),
        ("queued_messages", "Messages that wait in queues.", queued.messages),
        ("queued_bytes", "The size of the messages that wait in queues.", queued.bytes),
        ("queue_oldest_age_seconds", "How long the oldest queued message has waited.", status.oldest_queued_seconds),
        ("queue_longest_messages", "The length of the longest queue.", longest_queue),
        ("in_flight_messages", "Messages sent and not yet acknowledged.", status.in_flight),
        ("retained_messages", "Retained messages.", retained.messages),
        ("retained_bytes", "The size of the retained messages.", retained.bytes),
        ("request_ids", "Request ids that deduplication remembers.", status.request_ids),
        ("memory_used_bytes", "What counts against limits.memory.", memory.used_bytes),
        ("memory_limit_bytes", "limits.memory.", memory.limit_bytes),
        ("memory_resident_bytes", "The resident memory of the process.", memory.resident_bytes),
        ("store_size_bytes", "The size of the store's files.", store.size_bytes),
        ("store_limit_bytes", "storage.max_size.", store.limit_bytes),
        ("store_writable", "0 while the store refuses new messages.", u64::from(store.health == "ready")),
    ];
    let counters = [
        ("messages_received", "PUBLISH packets received.", totals.messages_received),
        ("messages_sent", "PUBLISH packets sent.", totals.messages_sent),
        ("received_bytes", "MQTT bytes received.", totals.bytes_received),
        ("sent_bytes", "MQTT bytes sent.", totals.bytes_sent),
        ("request_ids_displaced", "Request ids forgotten early, for lack of room.", totals.displaced_request_ids),
        ("connects", "Connections accepted.", totals.connects),
        ("takeovers", "Connections displaced by another with the same client id.", totals.takeovers),
    ];
    for (kind, figures) in [(Gauge, &gauges[..]), (Counter, &counters)] {
        for &(name, help, value) in figures {
            sample(encoder.encode_descriptor(name, help, None, kind)?, kind, value)?;
        }
    }
    Ok(())
}

/// One series of each metric for each of `all`, with its name under `label`.
fn encode_each<'a, T: 'a>(
    encoder: &mut DescriptorEncoder,
    metrics: &[Metric<T>],
    label: &str,
    all: impl Iterator<Item = (&'a str, &'a T)> + Clone,
) -> fmt::Result {
    for &(name, help, kind, figure) in metrics {
        let mut family = encoder.encode_descriptor(name, help, None, kind)?;
        all.clone().try_for_each(|(name, one)| sample(family.encode_family(&[(label, name)])?, kind, figure(one)))?;
    }
    Ok(())
}

fn sample(mut metric: MetricEncoder, kind: MetricType, value: u64) -> fmt::Result {
    if kind == Counter {
        metric.encode_counter::<NoLabelSet, _, f64>(&value, None)
    } else {
        metric.encode_gauge(&value)
    }
}

/// Its name, its help, its type and how to find its value.
type Metric<T> = (&'static str, &'static str, MetricType, fn(&T) -> u64);

const BRIDGE_METRICS: [Metric<BridgeStatus>; 4] = [
    ("bridge_connected", "1 while the link is up.", Gauge, |bridge| u64::from(bridge.state == "connected")),
    ("bridge_queued_messages", "What the remote end has yet to acknowledge.", Gauge, |bridge| bridge.queued_messages),
    ("bridge_oldest_age_seconds", "How long the oldest has waited.", Gauge, |bridge| bridge.oldest_queued_seconds),
    ("bridge_errors", "Failed attempts, lost connections and refusals.", Counter, |bridge| bridge.errors),
];

const STREAM_METRICS: [Metric<StreamStatus>; 6] = [
    ("stream_messages", "The messages that it holds.", Gauge, |stream| stream.messages),
    ("stream_received", "The messages that it has ever taken.", Counter, |stream| stream.next_offset),
    ("stream_size_bytes", "What counts against its max_size.", Gauge, |stream| stream.size_bytes),
    ("stream_limit_bytes", "Its max_size, and 0 once it is not configured.", Gauge, |stream| {
        stream.max_size_bytes.unwrap_or(0)
    }),
    ("stream_readers", "Its subscriptions, online or not.", Gauge, |stream| stream.reader_count as u64),
    ("stream_lag_messages", "How far its slowest reader is behind.", Gauge, |stream| {
        stream.readers.first().and_then(|reader| reader.behind).unwrap_or(0)
    }),
];

const SINK_METRICS: [Metric<SinkStatus>; 9] = [
    ("sink_up", "0 while it cannot write.", Gauge, |sink| u64::from(sink.state == "running")),
    ("sink_lag_messages", "The messages of its stream that it has yet to get to.", Gauge, |sink| sink.lag_messages),
    ("sink_lag_seconds", "The age of the oldest of them.", Gauge, |sink| sink.lag_seconds),
    ("sink_lag_bytes", "What they take of the stream's max_size.", Gauge, |sink| sink.lag_bytes),
    ("sink_limit_bytes", "Its stream's max_size.", Gauge, |sink| sink.max_size_bytes),
    ("sink_written", "The messages that it has written.", Counter, |sink| sink.written),
    ("sink_rejected", "The messages that it has given up.", Counter, |sink| sink.rejected),
    ("sink_missed", "The messages that left its stream unwritten.", Counter, |sink| sink.missed),
    ("sink_errors", "Attempts that failed for another cause than a message.", Counter, |sink| sink.errors),
];

const SCHEMA_METRICS: [Metric<RuleStatus>; 2] = [
    ("schema_checked", "The messages that it has looked at.", Counter, |schema| schema.matched),
    ("schema_failed", "The messages that have failed it.", Counter, |schema| schema.failed),
];

const RULE_METRICS: [Metric<RuleStatus>; 3] = [
    ("rule_matched", "The messages on its topics.", Counter, |rule| rule.matched),
    ("rule_published", "The messages that it has made.", Counter, |rule| rule.published),
    ("rule_failed", "The messages that it could not be applied to.", Counter, |rule| rule.failed),
];

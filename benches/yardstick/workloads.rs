//! The workloads. Payloads are 64 bytes and the protocol is 3.1.1, unless the arguments say otherwise.

use crate::args::Args;
use crate::broker::Broker;
use crate::figures::Figures;
use crate::kind::Kind;
use crate::traffic::{Shape, run};
use crate::{
    bridge, cluster, costs, directory, footprint, growth, hostile, logins, rules, scale, sinks, soak, store, streams,
};

pub struct Workload {
    pub name: &'static str,
    pub run: fn(&mut Broker) -> Figures,
    pub arguments: &'static str,
    /// The figure that is compared. More is better if it starts with `per_`, and less otherwise.
    pub figure: &'static str,
}

impl Workload {
    const fn new(name: &'static str, run: fn(&mut Broker) -> Figures, arguments: &'static str) -> Self {
        Self { name, run, arguments, figure: "per_cpu_second" }
    }

    const fn by(self, figure: &'static str) -> Self {
        Self { figure, ..self }
    }

    pub fn runs_on(&self, kind: Kind) -> bool {
        let args = Args::parse(self.arguments);
        match kind {
            Kind::Darter => true,
            // Its bridges are not set up here.
            Kind::FlashMq if args.has("bridged") => false,
            Kind::FlashMq | Kind::Mosquitto => !args.has("alone") && !args.has("cluster") && !args.has("stream"),
            Kind::Nats => !args.has("alone") && (args.has("cluster") || args.has("stream")),
            Kind::Relay => args.has("relayed"),
        }
    }
}

fn pairs(broker: &mut Broker) -> Figures {
    run(Shape::Pairs, broker)
}

fn fan_in(broker: &mut Broker) -> Figures {
    run(Shape::FanIn, broker)
}

fn fan_out(broker: &mut Broker) -> Figures {
    run(Shape::FanOut, broker)
}

fn shared(broker: &mut Broker) -> Figures {
    run(Shape::Shared, broker)
}

/// `relayed` gives the number of publishers to the relay, and `alone` leaves the peers out.
pub const WORKLOADS: [Workload; 107] = [
    Workload::new("pairs-q0", pairs, "clients=100 window=128 relayed=100"),
    Workload::new("pairs-q1", pairs, "clients=100 window=64 qos=1"),
    Workload::new("pairs-q2", pairs, "clients=100 window=64 qos=2"),
    Workload::new("pairs-v5", pairs, "clients=100 window=64 qos=1 version=5"),
    Workload::new("fanin", fan_in, "clients=200 window=16"),
    Workload::new("fanout", fan_out, "clients=500 window=128 relayed=1"),
    Workload::new("shared", shared, "clients=100 window=16 qos=1 version=5"),
    Workload::new("wide", |broker| run(Shape::Wide, broker), "clients=100 topics=1000 window=128"),
    Workload::new("large", pairs, "clients=20 window=8 size=16384 relayed=20"),
    Workload::new("devices", pairs, "clients=1000 window=1 relayed=1000"),
    Workload::new("devices-q1", pairs, "clients=1000 window=1 qos=1"),
    Workload::new("fleet", fan_in, "clients=5000 window=1 qos=1 persistent=1 ms=4000"),
    Workload::new("fleet-paced", fan_in, "clients=5000 window=1 qos=1 persistent=1 rate=5000 ms=5000"),
    Workload::new("fleet-shared", shared, "clients=5000 window=1 qos=1 version=5 persistent=1 ms=4000"),
    Workload::new("fleet-tls", fan_in, "clients=5000 window=1 qos=1 persistent=1 tls=1 ms=4000"),
    Workload::new("open-connections", footprint::paced, "clients=10000 rate=100").by("cpu_us_each"),
    Workload::new("open-fanout", fan_out, "clients=1000 rate=1 qos=1 size=16 ms=30000"),
    Workload::new("open-pairs", pairs, "clients=1000 rate=1000 qos=1 size=16 ms=30000"),
    Workload::new("open-shared", shared, "clients=1000 members=5 rate=1000 qos=1 size=16 version=5 ms=30000"),
    Workload::new("latency", pairs, "clients=100 rate=10000 relayed=100").by("p99_us"),
    Workload::new("durable", pairs, "clients=100 window=64 qos=1 persistent=1").by("per_second"),
    Workload::new("idle", footprint::idle, "clients=15000").by("bytes_each"),
    Workload::new("retained-memory", footprint::retained, "topics=200000").by("bytes_each"),
    Workload::new("retained-replay", footprint::retained, "topics=200000").by("per_second"),
    Workload::new("acl", pairs, "clients=100 window=64 qos=1 users=1000"),
    Workload::new("roles", pairs, "clients=100 window=64 qos=1 users=1000 roles=1 alone=1"),
    Workload::new("tls", pairs, "clients=100 window=64 qos=1 tls=1"),
    Workload::new("websocket", pairs, "clients=100 window=64 qos=1 websocket=1"),
    Workload::new("churn", pairs, "clients=100 window=64 qos=1 churn=2000"),
    Workload::new("reconnect", logins::reconnect, "clients=5000"),
    Workload::new("connect-storm", logins::steady_storm, "clients=11000 rate=2200").by("echo_p99_ms"),
    Workload::new("durable-fanout", fan_out, "clients=1000 window=64 qos=1 persistent=1").by("per_second"),
    Workload::new("two-cores", pairs, "clients=100 window=64 qos=1 unpinned=1"),
    Workload::new("bridge", bridge::drain, "bridged=1000000").by("per_second"),
    Workload::new("idle-after-burst", footprint::idle, "clients=15000 burst=50").by("bytes_each"),
    Workload::new("idle-tls", footprint::idle, "clients=5000 tls=1").by("bytes_each"),
    Workload::new("idle-websocket", footprint::idle, "clients=5000 websocket=1").by("bytes_each"),
    Workload::new("logins", logins::storm, "users=10001 strong=1 alone=1").by("seconds"),
    Workload::new("fleet-return", logins::return_after_restart, "users=10000 tls=1").by("seconds"),
    Workload::new("fleet-return-strong", logins::return_after_restart, "users=10000 tls=1 strong=1 alone=1")
        .by("seconds"),
    Workload::new("directory-100k", directory::large, "count=100000 users=2 roles=1 alone=1").by("change_ms"),
    Workload::new("directory-1m", directory::large, "count=1000000 users=2 roles=1 alone=1").by("change_ms"),
    Workload::new("user-files", directory::files, "users=200000 alone=1").by("reloaded_mib"),
    Workload::new("lockstep", pairs, "clients=1 window=1 qos=1 persistent=1 alone=1").by("per_second"),
    Workload::new("queue-600mb", store::queue, "messages=600000 size=1000 alone=1").by("peak_mib"),
    Workload::new("queue-6gb", store::queue, "messages=6000000 size=1000 quota_gib=8 alone=1").by("peak_mib"),
    Workload::new("restart", store::restart, "sessions=100000 messages=1000000 alone=1").by("seconds"),
    Workload::new("stream-publish", streams::publish, "stream=1 clients=100 window=64").by("per_second"),
    Workload::new("stream-replay", streams::replay, "stream=1 messages=3000000").by("per_second"),
    Workload::new("stream-replay-v5", streams::replay, "stream=1 messages=3000000 version=5 alone=1"),
    Workload::new("stream-5m", streams::large, "stream=1 messages=5000000 alone=1").by("peak_mib"),
    Workload::new("stream-50m", streams::large, "stream=1 messages=50000000 alone=1").by("peak_mib"),
    Workload::new("stream-readers", streams::beside_readers, "stream=1 messages=3000000 readers=10 alone=1")
        .by("p99_ratio"),
    Workload::new("rules", rules::matched, "messages=1500000 alone=1"),
    Workload::new("rules-unmatched", rules::unmatched, "rules=1000 clients=100 window=64 qos=1 alone=1"),
    Workload::new("sink-postgres", sinks::postgres, "stream=1 messages=1000000 alone=1").by("per_second"),
    Workload::new("sink-backlog-1m", sinks::backlog, "stream=1 messages=1000000 alone=1").by("peak_mib"),
    Workload::new("sink-backlog-10m", sinks::backlog, "stream=1 messages=10000000 alone=1").by("peak_mib"),
    Workload::new("subscriptions-100k", growth::subscriptions, "count=100000 alone=1").by("bytes_each"),
    Workload::new("subscriptions-1m", growth::subscriptions, "count=1000000 alone=1").by("bytes_each"),
    Workload::new("retained-100k", growth::retained, "count=100000 alone=1").by("bytes_each"),
    Workload::new("retained-1m", growth::retained, "count=1000000 alone=1").by("bytes_each"),
    Workload::new("sessions-100k", growth::sessions, "count=100000 alone=1").by("bytes_each"),
    Workload::new("sessions-1m", growth::sessions, "count=1000000 alone=1").by("bytes_each"),
    Workload::new("connections-1500", growth::connections, "count=1500 alone=1").by("bytes_each"),
    Workload::new("connections-15000", growth::connections, "count=15000 alone=1").by("bytes_each"),
    Workload::new("home-q0", store::home, "qos=0 seconds=185 sync_s=60 alone=1").by("mb_a_day"),
    Workload::new("home-q1", store::home, "qos=1 seconds=30 sync_s=60 alone=1").by("mb_a_day"),
    Workload::new("group-0", costs::group_message, "members=0 alone=1").by("cpu_us_each"),
    Workload::new("group-500", costs::group_message, "members=500 alone=1").by("cpu_us_each"),
    Workload::new("group-5000", costs::group_message, "members=5000 alone=1").by("cpu_us_each"),
    Workload::new("group-acl-0", costs::group_message, "members=0 users=5001 alone=1").by("cpu_us_each"),
    Workload::new("group-acl-500", costs::group_message, "members=500 users=5001 alone=1").by("cpu_us_each"),
    Workload::new("group-acl-5000", costs::group_message, "members=5000 users=5001 alone=1").by("cpu_us_each"),
    Workload::new("full-store-1mb", costs::full_store, "retained_mb=1 disk_mib=64 version=5 alone=1").by("written_kb"),
    Workload::new("full-store-10mb", costs::full_store, "retained_mb=10 disk_mib=64 version=5 alone=1")
        .by("written_kb"),
    Workload::new("returning-120mib", costs::returning_session, "queue_mib=120 sessions=1000 quota_gib=2 alone=1")
        .by("cpu_us_each"),
    Workload::new("returning-1200mib", costs::returning_session, "queue_mib=1200 sessions=1000 quota_gib=2 alone=1")
        .by("cpu_us_each"),
    Workload::new("retained-search-50k", costs::retained_search, "count=50000 alone=1").by("echo_max_ms"),
    Workload::new("retained-search-500k", costs::retained_search, "count=500000 alone=1").by("echo_max_ms"),
    Workload::new("hostile-handshakes", hostile::handshakes, "memory_mib=64 alone=1").by("peak_mib"),
    Workload::new("hostile-claims", hostile::claims, "memory_mib=64 alone=1").by("peak_mib"),
    Workload::new("hostile-frozen-tiny", hostile::frozen, "size=0 qos=0 memory_mib=64 alone=1").by("peak_mib"),
    Workload::new("hostile-frozen-q0", hostile::frozen, "size=1000 qos=0 memory_mib=64 alone=1").by("peak_mib"),
    Workload::new("hostile-frozen-q1", hostile::frozen, "size=0 qos=1 memory_mib=64 alone=1").by("peak_mib"),
    Workload::new("hostile-deaf", hostile::deaf, "memory_mib=64 alone=1").by("peak_mib"),
    Workload::new("hostile-passwords", hostile::passwords, "users=2 strong=1 memory_mib=64 alone=1").by("peak_mib"),
    Workload::new("hostile-exchanges", hostile::exchanges, "memory_mib=64 alone=1").by("peak_mib"),
    Workload::new("hostile-filters-dense", hostile::filters, "levels=18 memory_mib=64 alone=1").by("peak_mib"),
    Workload::new("hostile-filters-deep", hostile::filters, "levels=128 memory_mib=64 alone=1").by("peak_mib"),
    Workload::new("hostile-properties", hostile::properties, "version=5 memory_mib=64 alone=1").by("peak_mib"),
    Workload::new("hostile-hoards", hostile::hoards, "hoard_mib=16 memory_mib=64 alone=1").by("peak_mib"),
    Workload::new("hostile-exhaustion", hostile::exhaustion, "version=5 files=1024 disk_mib=64 memory_mib=64 alone=1")
        .by("peak_mib"),
    Workload::new("cluster-q0", pairs, "cluster=1 clients=30 window=128 ms=5000").by("per_second"),
    Workload::new("cluster-q1", pairs, "cluster=1 clients=30 window=64 qos=1 ms=5000").by("per_second"),
    Workload::new("cluster-durable", pairs, "cluster=1 clients=30 window=64 qos=1 persistent=1 ms=5000")
        .by("per_second"),
    Workload::new("cluster-latency-q0", pairs, "cluster=1 clients=30 rate=100 ms=5000").by("p50_us"),
    Workload::new("cluster-latency-q1", pairs, "cluster=1 clients=30 rate=100 qos=1 ms=5000").by("p50_us"),
    Workload::new("cluster-connects", cluster::connects, "cluster=1 clients=600").by("per_second"),
    Workload::new("cluster-sessions", cluster::sessions, "cluster=1 count=100000 alone=1").by("bytes_each"),
    Workload::new(
        "cluster-scale",
        scale::fleet,
        "cluster=1 nodes=6 count=60000 at_once=200 clients=14000 messages=60000 rate=5000 alone=1",
    )
    .by("cpu_seconds"),
    Workload::new("cluster-bystander", scale::bystander, "cluster=1 count=200000 queues=1000 messages=3000000 alone=1")
        .by("bytes_each"),
    Workload::new("cluster-groups-1k", costs::beside_groups, "cluster=1 groups=1000 alone=1").by("cpu_us_each"),
    Workload::new("cluster-groups-10k", costs::beside_groups, "cluster=1 groups=10000 alone=1").by("cpu_us_each"),
    Workload::new("cluster-node-failure", cluster::node_failure, "cluster=1 alone=1").by("seconds"),
    Workload::new("cluster-server-failure", cluster::server_failure, "cluster=1 alone=1").by("seconds"),
    Workload::new("soak", soak::run, "minutes=30 alone=1").by("late_mib"),
];

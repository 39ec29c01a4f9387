//! What goes out under `$SYS/broker`. The figures have the names that Mosquitto's dashboards and exporters read.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::report::Status;
use super::state::AdminState;
use crate::broker::publish::announce;

pub(super) async fn publish_figures(admin: Arc<AdminState>) {
    let broker = admin.broker();
    broker.router.sys_topics.until_stale().await;
    let mut announced: Vec<(String, String)> = Vec::new();
    while let Ok(status) = Status::for_monitoring(&admin).await {
        let (figures, mut turn) = (figures(&status, &admin), broker.turn(admin.now()));
        // The state of a bridge that has been removed goes too.
        let gone = announced.iter().filter(|(old, _)| figures.iter().all(|(topic, _)| topic != old));
        let current = figures.iter().map(|(topic, value)| (topic, &**value));
        for (topic, value) in gone.map(|(topic, _)| (topic, "")).chain(current) {
            announce(&broker.router, &format!("$SYS/broker/{topic}"), value, true, &mut turn);
        }
        announced = figures;
        drop(turn);
        tokio::time::timeout(INTERVAL, broker.router.sys_topics.until_stale()).await.ok();
    }
}

pub(super) async fn publish_events(admin: Arc<AdminState>) {
    let broker = admin.broker();
    loop {
        let (events, mut turn) = (broker.router.sys_topics.take_events().await, broker.turn(admin.now()));
        events.iter().for_each(|(topic, payload)| announce(&broker.router, topic, payload, false, &mut turn));
    }
}

fn figures(status: &Status, admin: &AdminState) -> Vec<(String, String)> {
    let Status { connections, sessions, totals, queued, .. } = status;
    let (history, offline) = (admin.history.lock(), sessions.saturating_sub(*connections));
    let counts = [
        ("clients/connected", *connections),
        ("clients/active", *connections),
        ("clients/disconnected", offline),
        ("clients/inactive", offline),
        ("clients/total", *sessions),
        ("clients/maximum", history.most_connections.max(*connections)),
        ("subscriptions/count", status.subscriptions),
        ("retained messages/count", status.retained.messages),
        ("messages/received", totals.messages_received),
        ("messages/sent", totals.messages_sent),
        ("messages/inflight", status.in_flight),
        ("messages/waiting/count", status.waiting.messages),
        ("messages/waiting/bytes", status.waiting.bytes),
        ("messages/waiting/age", status.waiting.oldest_seconds.unwrap_or(0)),
        ("messages/stored", queued.messages + status.retained.messages),
        ("store/messages/count", queued.messages + status.retained.messages),
        ("store/messages/bytes", queued.bytes + status.retained.bytes),
        ("publish/messages/received", totals.messages_received),
        ("publish/messages/sent", totals.messages_sent),
        ("publish/messages/dropped", status.discarded.values().sum()),
        ("bytes/received", totals.bytes_received),
        ("bytes/sent", totals.bytes_sent),
        ("heap/current", status.memory.resident_bytes),
    ];
    let mut figures = Vec::from_iter(counts.map(|(topic, count)| (topic.to_owned(), count.to_string())));
    figures.push(("version".into(), format!("darter version {}", status.version)));
    figures.push(("uptime".into(), format!("{} seconds", status.uptime_seconds)));
    figures.extend(status.bridges.iter().map(|one| (format!("bridges/{}", one.name), json!(one).to_string())));
    for minutes in [1, 5, 15] {
        let rates = history.rates(Duration::from_mins(minutes));
        let loads = [
            ("messages/received", rates.messages_received),
            ("messages/sent", rates.messages_sent),
            ("publish/received", rates.messages_received),
            ("publish/sent", rates.messages_sent),
            ("publish/dropped", rates.discarded),
            ("bytes/received", rates.bytes_received),
            ("bytes/sent", rates.bytes_sent),
            ("connections", rates.connects),
        ];
        let per_minute = |rate: f64| format!("{:.2}", rate * 60.0);
        figures.extend(loads.map(|(topic, rate)| (format!("load/{topic}/{minutes}min"), per_minute(rate))));
    }
    figures
}

const INTERVAL: Duration = Duration::from_secs(10);

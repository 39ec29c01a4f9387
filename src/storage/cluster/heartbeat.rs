//! Showing the other nodes that this one is alive, and telling them what it has confirmed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::error::Result;
use super::format;
use super::nats::Subscription;
use super::node::Node;
use super::syncs::{LEASE, Report};
use crate::base::Timestamp;
use crate::broker::cluster::{Beat, LogEntry};

impl Node {
    /// Sends heartbeats until the log turns out to be unsound.
    pub(super) async fn beat(self: Arc<Self>) -> Result {
        let (limit, mut beats) = (self.settings.node_timeout.div_duration_f64(BEAT) as u32, interval(BEAT));
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            beats.tick().await;
            // A node that cannot commit holds up the sessions that move, so it falls silent in the end and is given up.
            if self.stuck_since.lock().is_some_and(|since| since.elapsed() > self.settings.patience / 2) {
                continue;
            }
            self.send_report("all", self.follower.full_report()).await;
            let (sent, (seen, version)) = (self.clock.now(), self.follower.applied());
            match self.log.append(format::encode(&LogEntry::Beat(Beat { node: self.id, seen, version, limit }))).await {
                Err(cause) if cause.is_transient() => self.jetstream().report_failure(&cause),
                outcome => drop(tokio::spawn(self.clone().renew_lease(outcome?, sent))),
            }
        }
    }

    /// For the heartbeat at `position`.
    async fn renew_lease(self: Arc<Self>, position: u64, sent: Timestamp) {
        if timeout(self.settings.node_timeout, self.follower.until_position(position)).await.is_ok() {
            self.cluster.extend_lease(sent + LEASE);
            *self.heard.lock() = Instant::now();
        }
    }

    /// Answers the nodes that wait for this one. A report that is lost comes again with the next heartbeat.
    pub(super) async fn report(self: Arc<Self>) {
        loop {
            self.follower.has_reports.notified().await;
            let (report, askers) = self.follower.due_report();
            for node in askers {
                self.send_report(&node.to_string(), report.clone()).await;
            }
        }
    }

    async fn send_report(&self, to: &str, report: Report) {
        if let Ok(client) = self.jetstream().log.connection.client() {
            let subject = self.jetstream().subject(&format!("report.{to}"));
            timeout(BEAT, client.publish(subject, format::encode(&report))).await.ok();
        }
    }

    pub(super) async fn take_reports(self: Arc<Self>, mut reports: Subscription) {
        while let Some(message) = reports.next().await {
            match format::decode(&message.payload) {
                Ok(report) => self.follower.take_report(report),
                Err(cause) => self.jetstream().report_failure(&cause),
            }
        }
    }
}

const BEAT: Duration = Duration::from_millis(500);

//! Noticing when the node is cut off, when the cluster is full, and when NATS takes smaller messages.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::time::{MissedTickBehavior, interval};
use tracing::{error, info, warn};

use super::node::Node;
use crate::broker::cluster::Contact;
use crate::broker::journal::{CommitPoint, Health};
use crate::broker::manager::Unavailable;
use crate::broker::session::Eviction;
use crate::broker::state::BrokerState;
use crate::config::{self, Limits, Overflow};

impl Node {
    pub(super) async fn monitor(self: Arc<Self>) {
        let mut ticks = interval(Duration::from_secs(1) / TICKS);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut committed, mut is_full) = (CommitPoint(0), false);
        for tick in (0..TICKS).cycle() {
            ticks.tick().await;
            self.follower.tick();
            if tick == 0 {
                self.jetstream().failure_log.report();
            }
            let Some(home) = self.follower.broker(self.home) else { continue };
            let is_stuck = home
                .env
                .journal()
                .is_some_and(|it| std::mem::replace(&mut committed, it.committed()) == committed && it.has_backlog());
            let contact = self.update_contact(is_stuck, &home);
            is_full = self.is_full(is_full);
            let health = if contact == Contact::Abandoned {
                Health::Stalled
            } else if is_full {
                Health::Full
            } else {
                Health::Ready
            };
            self.follower
                .brokers()
                .iter()
                .filter_map(|(_, broker)| broker.env.journal())
                .for_each(|it| it.impose_health(health));
            self.follow_max_payload(&home);
        }
    }

    fn update_contact(&self, is_stuck: bool, home: &BrokerState) -> Contact {
        let (config::Cluster { patience, node_timeout, .. }, stuck_since) =
            (&self.settings, &mut *self.stuck_since.lock());
        *stuck_since = is_stuck.then(|| stuck_since.unwrap_or_else(Instant::now));
        let contact =
            match self.heard.lock().elapsed().max(stuck_since.map(|since| since.elapsed()).unwrap_or_default()) {
                wait if wait > *patience => Contact::Abandoned,
                wait if wait > *patience / 2 => Contact::Lost,
                wait if wait > *node_timeout / 2 => Contact::Doubtful,
                _ => Contact::Good,
            };
        let before = self.cluster.contact();
        self.cluster.set_contact(contact);
        match contact {
            Contact::Lost if before < contact => warn!("cut off from the engine: admitting no clients"),
            Contact::Abandoned if before < contact => {
                error!("cut off from the engine for cluster.patience: disconnecting all clients");
                home.run(|manager, cx| manager.disconnect_all(Unavailable::CutOff, &Eviction::CutOff, cx));
            }
            Contact::Good | Contact::Doubtful if before >= Contact::Lost => info!("in touch with the engine again"),
            _ => {}
        }
        contact
    }

    fn is_full(&self, was_full: bool) -> bool {
        let ((used, usable), queued) = (self.size(), self.cluster.queue_lengths().messages());
        self.cluster.stored.store(used, Relaxed);
        self.cluster.movable.store(self.medium.space.movable(), Relaxed);
        // Queues that shed their oldest come back below the limit by themselves.
        let slack = if self.storage.overflow == Overflow::DropOldest { QUEUED_SLACK } else { 0 };
        // A full store waits for some room, so that it does not change its mind with every message.
        let lacks_bytes = used + if was_full { usable / 64 } else { 0 } >= usable;
        let is_full = lacks_bytes || queued >= self.cluster.max_queued.saturating_add(slack);
        let limit = if lacks_bytes { "storage.max_size" } else { "cluster.max_queued" };
        match (was_full, is_full) {
            (false, true) => warn!(used, limit, "the store is full: refusing messages that need it"),
            (true, false) => info!(used, "the store has room again"),
            _ => {}
        }
        is_full
    }

    /// Lowers the limit on packets to what can be relayed now. A connection keeps the limit that its CONNACK stated.
    fn follow_max_payload(&self, home: &BrokerState) {
        let Ok(size) = self.jetstream().max_payload().map(max_packet_size) else { return };
        if self.cluster.lower_max_packet_size(size) {
            warn!(max_packet_size = size, "NATS has a smaller max_payload now: lowering the limit on packets");
        }
        let limits = &home.env.settings.limits;
        if limits.load().max_packet_size > size {
            limits.rcu(|old| Limits { max_packet_size: old.max_packet_size.min(size), ..Limits::clone(old) });
        }
    }
}

pub(super) fn max_packet_size(max_payload: usize) -> u32 {
    max_payload.saturating_sub(FRAMING).try_into().unwrap_or(u32::MAX)
}

/// What a frame holds beside the largest packet: an aliased topic, and the publisher's client id.
const FRAMING: usize = 127 * 1024;
/// The messages by which the queues may pass `cluster.max_queued` while the longest are being shortened.
const QUEUED_SLACK: u64 = 1_000_000;
/// How often in a second the node looks.
const TICKS: u32 = 10;

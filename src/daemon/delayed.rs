//! The task that publishes delayed messages when they are due.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout_at;

use crate::auth::{Access, Renewal};
use crate::base::{Timestamp, critical};
use crate::broker::delayed::DelayedMessage;
use crate::broker::publish::publish_due;
use crate::net::Network;
use crate::observe::short;

pub(super) async fn publish_when_due(network: Arc<Network>) {
    loop {
        let next = network.clock.instant(publish_all_due(&network).await);
        timeout_at(next.into(), network.broker.router.delayed.has_new_first.notified()).await.ok();
    }
}

/// Returns when to look again. A message that cannot go yet holds up only the later ones on its topic.
async fn publish_all_due(network: &Network) -> Timestamp {
    let Network { broker, clock, .. } = network;
    let (mut place, mut held_up, mut has_hook_failed) = (None, HashSet::<Box<[u8]>>::new(), false);
    loop {
        let next = broker.router.delayed.lock().after(place).next().map(|(id, delayed)| (id, delayed.clone()));
        let due = next.as_ref().map_or(Timestamp::NEVER, |(_, delayed)| delayed.due);
        let Some((id, delayed)) = next.filter(|_| due < clock.now()) else {
            return if held_up.is_empty() { due } else { due.min(clock.now() + RETRY_INTERVAL) };
        };
        place = Some((due, id));
        if !held_up.contains(delayed.message.topic())
            && let Err(cause) = publish(id, &delayed, &mut has_hook_failed, network).await
        {
            if held_up.is_empty() && broker.env.observers.fault_log.admits() {
                let topic = delayed.message.view().topic().text();
                tracing::warn!(id, topic = short(&topic), cause, "a delayed message is due, and has to wait");
            }
            held_up.insert(delayed.message.topic().into());
        }
        tokio::task::consume_budget().await;
    }
}

/// A hook that has failed is not waited for again until the next round.
async fn publish(
    id: u64,
    delayed: &DelayedMessage,
    has_hook_failed: &mut bool,
    network: &Network,
) -> Result<(), String> {
    let (Network { broker, clock, .. }, topic) = (network, delayed.message.topic());
    let policies = broker.env.settings.listener_policies.load_full();
    let Renewal { principal, mut revoked } = delayed.principal.renew(&delayed.publisher, topic, &policies);
    if revoked.is_none() {
        let answer = match principal.rights.cached_answer(Access::Write, topic) {
            Some(answer) => answer,
            None if *has_hook_failed => return Err("the HTTP hook does not answer".into()),
            None => principal.rights.ask(Access::Write, topic).await,
        };
        revoked = answer.err();
    }
    if let Some(cause) = revoked.as_ref().filter(|denial| denial.is_transient()) {
        *has_hook_failed = true;
        return Err(cause.to_string());
    }
    let congestion = critical(|| {
        let turn = &mut broker.turn(clock.now());
        publish_due(id, (principal, revoked), &broker.router, turn).map_err(|exceeded| exceeded.to_string())?;
        turn.take_commit_point();
        Ok::<_, String>(turn.congestion())
    })?;
    if let Some((point, journal)) = congestion.zip(broker.env.journal()) {
        journal.until_committed(point).await;
    }
    Ok(())
}

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

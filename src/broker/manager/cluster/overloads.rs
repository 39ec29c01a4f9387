//! Telling the other partitions what has no room, and keeping all queues together within `cluster.max_queued`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::state::Crowding;
use crate::broker::cluster::{Change, Cluster, Overload, QueueLengths};
use crate::broker::journal::Amount;
use crate::broker::manager::state::Manager;
use crate::broker::queue::SpaceNeeded;
use crate::broker::routing::{Route, Router};
use crate::broker::turn::Turn;
use crate::config::Overflow;
use crate::mqtt::{QoS, ReplayFilter, TopicFilter};
use crate::observe::short;

impl Manager {
    /// For the route of a message that has just been delivered.
    #[inline]
    pub(super) fn note_quotas(&mut self, route: &Route<'_>, turn: &mut Turn<'_>) {
        if turn.settings.storage.overflow == Overflow::Refuse {
            let sessions = route.sessions().map(|matched| &matched[0].session.client_id);
            for name in sessions.chain(route.groups().iter().map(|group| &group.filter)) {
                if self.is_at_quota(name, turn) && self.cluster.crowding.at_quota.insert(name.clone()) {
                    self.announce_overloads(None, turn);
                }
            }
        }
    }

    fn is_at_quota(&self, name: &str, turn: &mut Turn<'_>) -> bool {
        let need = SpaceNeeded { size: 1, fits_store: true };
        let of_group = self.subscriptions.groups.get(name).map(|group| group.lock().admits(need, turn));
        of_group
            .or_else(|| Some(self.sessions.get(name)?.session.lock().admits(need, turn)))
            .is_some_and(|it| it.is_err())
    }

    /// Without the `router`, only queues are looked at.
    pub(super) fn announce_overloads(&mut self, router: Option<&Router>, turn: &mut Turn<'_>) {
        let (cluster, mut at_quota) =
            (&turn.own_partition().cluster, std::mem::take(&mut self.cluster.crowding.at_quota));
        at_quota.retain(|name| self.is_at_quota(name, turn));
        let mut overloads = BTreeMap::new();
        for name in at_quota.union(&self.cluster.crowding.overlong) {
            let subscriptions =
                self.sessions.get(name).into_iter().flat_map(|registration| registration.filters.iter());
            let queued = subscriptions
                .filter(|(filter, it)| it.qos != QoS::AtMostOnce && !TopicFilter::from_validated(filter).is_shared());
            let filters =
                queued.map(|(filter, _)| filter).chain(self.subscriptions.groups.contains_key(name).then_some(&**name));
            overloads.extend(filters.map(|filter| (cluster.route_key(filter), Overload::Queue)));
        }
        let Crowding { announced, at_quota: kept, .. } = &mut self.cluster.crowding;
        match router {
            Some(router) => {
                overloads.extend(other_overloads(router, turn).map(|(name, it)| (cluster.route_key(&name), it)))
            }
            None => overloads.extend(announced.iter().filter(|(_, overload)| **overload != Overload::Queue)),
        }
        for &key in announced.keys().chain(overloads.keys()).filter(|key| announced.get(key) != overloads.get(key)) {
            turn.announce(&Change::Refuse(key, overloads.get(&key).copied()));
        }
        (*announced, *kept) = (overloads, at_quota);
    }

    /// Counts the queues, and has the longest give way if the cluster has too many messages.
    pub(super) fn limit_queues(&mut self, turn: &mut Turn<'_>) {
        let Cluster { stored, max_queued, .. } = &*turn.own_partition().cluster;
        if turn.now < self.cluster.crowding.next_count {
            return;
        }
        let refuses = turn.settings.storage.overflow == Overflow::Refuse;
        // Where nothing may be discarded, the longest stop growing early enough to leave the others room.
        let (threshold, total) =
            if refuses { (max_queued / 8 * 7, max_queued / 4 * 3) } else { (*max_queued, max_queued / 16 * 15) };
        let all = turn.own_partition().cluster.queue_lengths();
        let is_refusing = !self.cluster.crowding.overlong.is_empty();
        let level = if all.messages() >= threshold || (is_refusing && all.messages() > total) {
            all.level(total)
        } else {
            u64::MAX
        };
        let queues = if stored.load(Relaxed) / LEAST_BYTES < threshold { Vec::new() } else { self.queues() };
        let (mut lengths, mut overlong) = (QueueLengths::default(), BTreeSet::new());
        for (name, Amount { count, bytes }) in queues {
            if count > level && !self.cluster.crowding.overlong.contains(&name) {
                report(
                    &name,
                    count,
                    if refuses { "its publishers are refused" } else { "it loses its oldest messages" },
                    turn,
                );
            }
            lengths.add(if refuses { count } else { count.min(level) });
            match count > level {
                true if refuses => _ = overlong.insert(name),
                true => self.shorten(&name, (u128::from(bytes) * u128::from(level) / u128::from(count)) as u64, turn),
                false => {}
            }
        }
        let pause = COUNTING_INTERVAL * (1 + self.sessions.len() as u32 / SESSIONS_PER_INTERVAL);
        let crowding = &mut self.cluster.crowding;
        (crowding.lengths, crowding.overlong, crowding.next_count) = (lengths, overlong, turn.now + pause);
    }

    /// Those in which messages wait.
    fn queues(&self) -> Vec<(Arc<str>, Amount)> {
        let sessions = self.sessions.parts().flatten().map(|it| (&it.session.client_id, it.session.lock().queued()));
        let groups = self.subscriptions.groups.iter().map(|(filter, group)| (filter, group.lock().backlog().queued));
        sessions
            .chain(groups)
            .filter(|(_, queued)| queued.count > 0)
            .map(|(name, queued)| (name.clone(), queued))
            .collect()
    }

    fn shorten(&self, name: &str, bytes: u64, turn: &mut Turn<'_>) {
        self.subscriptions.groups.get(name).inspect(|group| group.lock().shorten_to(bytes, turn));
        self.sessions.get(name).inspect(|registration| registration.session.lock().shorten_to(bytes, turn));
    }
}

/// The streams and the delayed messages that are kept here and have no room, by the names that publishers look for.
fn other_overloads(router: &Router, turn: &Turn<'_>) -> impl Iterator<Item = (String, Overload)> + use<> {
    let full = Vec::from_iter(
        router.streams.all().values().filter(|it| it.is_full()).map(|it| ReplayFilter::topic_of(&it.name)),
    );
    let (count, bytes) = router.delayed.lock().amount();
    let is_full =
        turn.settings.delayed().is_some_and(|limits| count >= limits.max_messages || bytes >= limits.max_size);
    let of_delayed = is_full.then(|| (Overload::NAME_OF_DELAYED.into(), Overload::Delayed));
    full.into_iter().map(|name| (name, Overload::Stream)).chain(of_delayed)
}

fn report(name: &str, queued: u64, effect: &str, turn: &Turn<'_>) {
    if turn.observers.fault_log.admits() {
        tracing::warn!(
            client = short(name),
            queued,
            effect,
            "the queues have reached cluster.max_queued, and the longest gives way"
        );
    }
}

/// No entry of a queue takes less of the store.
const LEAST_BYTES: u64 = 4;
/// Counting takes time in proportion to the sessions, so more of them are counted less often.
const COUNTING_INTERVAL: Duration = Duration::from_millis(500);
const SESSIONS_PER_INTERVAL: u32 = 10_000;

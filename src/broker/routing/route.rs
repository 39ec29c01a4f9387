//! Who gets one topic.

use std::sync::Arc;

use smallvec::SmallVec;

use super::subscribers::{Subscriber, Subscribers, Subscriptions};
use crate::broker::cluster::RemoteRoute;
use crate::broker::journal::StreamId;
use crate::broker::shared::Group;
use crate::broker::turn::Turn;
use crate::config::dedup::DedupRule;
use crate::mqtt::{QoS, TopicName};
use crate::processing::Processor;

/// The recipients of one topic. It lasts as long as the lock on the subscriptions, so it is never stale.
#[derive(Default)]
pub struct Route<'t> {
    topic: SmallVec<[u8; 128]>,
    /// Ordered by session, so that a session's overlapping subscriptions are neighbours.
    subscribers: SmallVec<[&'t Subscriber; 8]>,
    groups: SmallVec<[&'t Arc<Group>; 2]>,
    streams: SmallVec<[StreamId; 4]>,
    /// Its schemas and then its rules.
    processors: Vec<&'t Processor>,
    /// Of each session that subscribes to the topic and may not read it, the subscription with the highest QoS.
    denied: Vec<&'t Subscriber>,
    /// Every recipient is a session that takes a QoS 0 message as it is.
    is_burstable: bool,
    pub dedup: Option<Arc<DedupRule>>,
    /// In a cluster.
    pub remote: RemoteRoute,
}

impl<'t> Route<'t> {
    /// With this, a run of messages on one topic is matched and authorized once.
    #[inline]
    pub fn is_for_topic(&self, topic: TopicName<'_>) -> bool {
        *self.topic == *topic.as_bytes()
    }

    /// Makes this the route of `topic`. Returns the work of finding it.
    #[inline]
    pub fn find(&mut self, topic: TopicName<'_>, subscriptions: &'t Subscriptions, rules: &[Arc<DedupRule>]) -> usize {
        self.dedup = DedupRule::find(rules, topic).cloned();
        self.topic.clear();
        self.topic.extend_from_slice(topic.as_bytes());
        self.subscribers.clear();
        self.groups.clear();
        self.streams.clear();
        self.processors.clear();
        let mut filters = 0;
        let visited = subscriptions.matches(topic, &mut |found| {
            filters += 1;
            match found {
                Subscribers::None => {}
                Subscribers::One(only) => self.subscribers.push(only),
                Subscribers::Many(many) => {
                    self.subscribers.extend(many.sessions.values());
                    self.groups.extend(many.groups.values());
                    found.add_processors_to(&mut self.processors);
                    for &stream in &many.streams {
                        self.streams.extend((!self.streams.contains(&stream)).then_some(stream));
                    }
                }
            }
        });
        if filters > 1 {
            self.subscribers.sort_by_key(|subscriber| subscriber.session.id);
        }
        self.denied.clear();
        self.is_burstable =
            self.groups.is_empty() && self.streams.is_empty() && self.processors.is_empty() && self.dedup.is_none();
        self.subscribers.retain(|&mut subscriber @ Subscriber { session, options }| {
            let allowed = session.may_read(topic);
            self.is_burstable &= allowed && options.min_qos == QoS::AtMostOnce;
            if !allowed {
                let earlier = self.denied.pop_if(|last| last.session.id == session.id);
                self.denied.push(earlier.filter(|earlier| earlier.options.qos > options.qos).unwrap_or(subscriber));
            }
            allowed
        });
        visited
    }

    /// In a cluster, adds the partitions that want the topic.
    #[inline]
    pub fn find_remote(&mut self, turn: &Turn<'_>) {
        if let Some(partition) = turn.partition {
            partition.cluster.find_route(TopicName::from_validated(&self.topic), &mut self.remote);
        }
    }

    /// Whether a burst is the cheaper way: for many recipients always, and for a few once the topic `repeats`.
    #[inline]
    pub fn takes_bursts(&self, repeats: bool) -> bool {
        self.is_burstable
            && self.subscribers.len() + self.remote.partitions.len() >= if repeats { 1 } else { MANY_RECIPIENTS }
    }

    /// Leaves only the recipients that are connected to this broker and may read the topic.
    pub fn keep_connected(&mut self) {
        self.subscribers.retain(|subscriber| subscriber.session.lock().is_online());
        self.groups.retain(|group| group.lock().has_member_here());
        self.streams.clear();
        self.denied.clear();
        self.remote.partitions.clear();
    }

    pub fn recipient_count(&self) -> usize {
        self.subscribers.len() + self.groups.len() + self.denied.len()
    }

    pub fn denied(&self) -> &[&'t Subscriber] {
        &self.denied
    }

    /// For each session, its subscriptions that match.
    #[inline]
    pub fn sessions(&self) -> impl Iterator<Item = &[&'t Subscriber]> {
        self.subscribers.chunk_by(|a, b| Arc::ptr_eq(&a.session, &b.session))
    }

    #[inline]
    pub fn streams(&self) -> &[StreamId] {
        &self.streams
    }

    #[inline]
    pub fn processors(&self) -> &[&'t Processor] {
        &self.processors
    }

    pub fn groups(&self) -> &[&'t Arc<Group>] {
        &self.groups
    }
}

/// From so many recipients on, even a single message is encoded once for all.
const MANY_RECIPIENTS: usize = 8;

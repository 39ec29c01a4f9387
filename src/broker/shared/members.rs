//! The members of a Shared Subscription. Those that are offline are kept apart, so that they cost a message nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::runs::Runs;
use crate::base::Timestamp;
use crate::broker::journal::SessionId;
use crate::broker::session::Session;
use crate::broker::turn::Turn;
use crate::mqtt::{QoS, SubscriptionOptions, TopicName};

#[derive(Default)]
pub(super) struct Members {
    /// The members that are connected, to whichever node.
    pub online: Vec<Member>,
    offline: BTreeMap<SessionId, Member>,
    /// Whose turn it is, among those that are online.
    pub next: usize,
    runs: Runs,
    /// How many subscribed above QoS 0, and how many of those are durable.
    pub above_qos_0: usize,
    pub durable: usize,
}

pub(super) struct Member {
    pub id: SessionId,
    pub session: Arc<Session>,
    pub options: SubscriptionOptions,
}

impl Members {
    pub fn is_empty(&self) -> bool {
        self.online.is_empty() && self.offline.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.online.iter().chain(self.offline.values())
    }

    /// Adds a session that is not a member yet.
    pub fn insert(&mut self, session: &Arc<Session>, options: SubscriptionOptions, is_online: bool) {
        let member = Member { id: session.id, session: session.clone(), options };
        self.above_qos_0 += usize::from(member.is_above_qos_0());
        self.durable += usize::from(member.is_above_qos_0() && session.is_durable());
        if is_online { self.online.push(member) } else { drop(self.offline.insert(session.id, member)) }
    }

    pub fn remove(&mut self, id: SessionId, turn: &mut Turn<'_>) -> Option<Member> {
        let member = self.offline.remove(&id).or_else(|| {
            let index = self.position(id, turn)?;
            self.next -= usize::from(index < self.next);
            Some(self.online.remove(index))
        })?;
        self.above_qos_0 -= usize::from(member.is_above_qos_0());
        self.durable -= usize::from(member.is_above_qos_0() && member.session.is_durable());
        Some(member)
    }

    /// The member's index among those that are online.
    pub fn position(&self, id: SessionId, turn: &mut Turn<'_>) -> Option<usize> {
        turn.work += self.online.len() / 32;
        self.online.iter().position(|member| member.id == id)
    }

    /// The index of each member that is online, starting with the one whose turn it is.
    #[inline]
    pub fn rotation(&self) -> impl Iterator<Item = usize> + use<> {
        let count = self.online.len();
        (self.next..count).chain(0..count.min(self.next))
    }

    /// Moves the turn on from the member at `index`, which has been given a message. One that was passed over for its
    /// rights changes places with it and so is next, or else topics that alternate could make it miss every turn.
    #[inline]
    pub fn note_given(&mut self, mut index: usize, all_could_read: bool, now: Timestamp) {
        if !all_could_read {
            self.runs.suspend();
            let first = self.rotation().next().unwrap_or(index);
            self.online.swap(first, index);
            index = first;
        }
        self.next = self.runs.next_after(index, self.online.len(), now);
    }

    pub fn is_offline(&self, id: SessionId) -> bool {
        self.offline.contains_key(&id)
    }

    pub fn offline_reader(&self, topic: TopicName<'_>, turn: &mut Turn<'_>) -> Option<SessionId> {
        let reader = self.offline.values().inspect(|_| turn.work += 1).find(|member| member.session.may_read(topic));
        reader.map(|member| member.id)
    }
}

impl Member {
    fn is_above_qos_0(&self) -> bool {
        self.options.qos != QoS::AtMostOnce
    }
}

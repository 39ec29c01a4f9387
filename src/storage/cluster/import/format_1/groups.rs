//! How Shared Subscriptions handed out their messages in format 1, which followed from the log.

use std::collections::VecDeque;
use std::sync::Arc;

use super::records::{GroupSource, Pointer};
use super::state::{GroupQueue, OldState};
use crate::broker::journal::SessionId;
use crate::mqtt::{QoS, SubscriptionOptions, TopicFilter};
use crate::storage::cluster::error::Result;

impl OldState {
    pub fn enter_group(&mut self, filter: &str, session: SessionId, options: SubscriptionOptions) {
        if self.queues.contains_key(&session) && TopicFilter::from_validated(filter).is_shared() {
            self.groups.entry(filter.into()).or_default().members.insert(session, options);
            self.dirty_groups.insert(filter.into());
        }
    }

    pub fn leave_group(&mut self, filter: &str, session: SessionId) {
        let Some(group) = self.groups.get_mut(filter) else { return };
        self.dirty_groups.extend(group.members.remove(&session).map(|_| filter.into()));
        if group.members.is_empty() {
            self.groups.remove(filter);
            self.backlogged.remove(filter);
        }
    }

    pub fn set_window(&mut self, session: SessionId, window: u16) {
        self.queues.entry(session).and_modify(|queue| queue.window = window);
        self.mark_groups_dirty(session);
    }

    /// For a member that may have gained room.
    pub fn mark_groups_dirty(&mut self, session: SessionId) {
        let has_it =
            |filter: &&Arc<str>| self.groups.get(*filter).is_some_and(|group| group.members.contains_key(&session));
        if self.is_online(session) {
            self.dirty_groups.extend(self.backlogged.iter().filter(has_it).cloned());
        }
    }

    fn is_online(&self, session: SessionId) -> bool {
        self.queues.get(&session).is_some_and(|queue| queue.window > 0)
    }

    /// `push` puts the message among those that wait in the group that it came from.
    pub fn wait_in_group(&mut self, pointer: Pointer, push: fn(&mut VecDeque<Pointer>, Pointer)) {
        if let Some(group) = pointer.source().and_then(|source| self.groups.get_mut(&source.filter)) {
            group.bytes = group.bytes.saturating_add(pointer.size.into());
            push(&mut group.waiting, pointer);
        }
    }

    /// What is over `quota` and cannot be handed out is discarded.
    pub fn hand_out(&mut self, filter: &Arc<str>, quota: u64) {
        while let Some((group, source)) =
            self.groups.get(filter).and_then(|group| Some((group, group.waiting.front()?.source()?.clone())))
        {
            let chosen = match self.choose(group, &source) {
                Ok(None) if group.bytes <= quota => return self.backlogged.extend([filter.clone()]),
                chosen => chosen.ok().flatten(),
            };
            let Some((first, group)) =
                self.groups.get_mut(filter).and_then(|group| Some((group.waiting.pop_front()?, group)))
            else {
                break;
            };
            group.bytes = group.bytes.saturating_sub(first.size.into());
            if let Some((member, options)) = chosen.and_then(|member| Some((member, *group.members.get(&member)?))) {
                group.last = Some(member);
                self.push(
                    member,
                    first.with_options(&options.delivery_options(source.qos, source.retain), Some(source)),
                );
            }
        }
        self.backlogged.remove(filter);
    }

    /// `Ok(None)` if the message waits, and an error if it is discarded.
    fn choose(&self, group: &GroupQueue, source: &GroupSource) -> Result<Option<SessionId>, ()> {
        let next = SessionId(group.last.map_or(0, |last| last.0.saturating_add(1)));
        let mut members = group.members.range(next..).chain(group.members.range(..next)).filter_map(|(&id, _)| {
            let queue = self.queues.get(&id)?;
            Some((
                id,
                queue.window > 0,
                queue.waiting.len() + queue.in_flight.len() < usize::from(queue.window.min(MAX_WINDOW)),
            ))
        });
        let readers = members.clone().filter(|(id, ..)| !source.denied.contains(id));
        let online = || readers.clone().find(|&(_, is_online, _)| is_online);
        let chosen = match readers.clone().find(|&(.., has_room)| has_room) {
            None if readers.clone().next().is_none() || (source.qos == QoS::AtMostOnce && online().is_none()) => {
                return Err(());
            }
            None if source.qos == QoS::AtMostOnce || members.any(|(.., has_room)| has_room) => {
                online().or(readers.clone().next())
            }
            chosen => chosen,
        };
        Ok(chosen.map(|(id, ..)| id))
    }

    /// Takes back what a session was given by groups and has not been sent. If it `ends`, or another member is online, that goes
    /// for unacknowledged QoS 1 too.
    pub fn take_back(&mut self, session: SessionId, ends: bool) {
        let Some(mut queue) = self.queues.remove(&session) else { return };
        let is_owed = |pointer: &Pointer, is_sent: bool| {
            let Some(group) = pointer.source().and_then(|source| self.groups.get(&source.filter)) else { return false };
            let mut others = group.members.keys().filter(|&&member| member != session);
            let may_go = !is_sent
                || (pointer.qos == QoS::AtLeastOnce && (ends || others.clone().any(|&other| self.is_online(other))));
            may_go && (!ends || others.next().is_some())
        };
        let sent =
            Vec::from_iter(queue.in_flight.iter().filter(|(_, pointer)| is_owed(pointer, true)).map(|(&id, _)| id));
        let (mut back, rest): (Vec<_>, Vec<_>) = queue.waiting.drain(..).partition(|pointer| is_owed(pointer, false));
        for id in sent {
            let exchange = self.durable.sessions.get_mut(&session).and_then(|stored| stored.inflight.remove(&id));
            back.extend(exchange.and(queue.in_flight.remove(&id)));
        }
        queue.waiting = rest.into();
        self.queues.insert(session, queue);
        back.sort_unstable_by_key(|pointer| pointer.number);
        for pointer in back.into_iter().rev() {
            self.dirty_groups.extend(pointer.source().map(|source| source.filter.clone()));
            self.wait_in_group(pointer, VecDeque::push_front);
        }
    }
}

const MAX_WINDOW: u16 = 1024;

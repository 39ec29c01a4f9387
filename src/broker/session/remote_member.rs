//! A session that stands for a member of a cluster's Shared Subscription, in the partition that has the group's queue.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::outbound::RESEND_LIMIT;
use super::remote::{Remote, RemoteMember};
use super::state::{Lifetime, LockedSession, PeerKind, Session};
use crate::auth::ListenerPolicies;
use crate::broker::cluster::{Given, GroupMember, Item};
use crate::broker::journal::{Amount, SessionId};
use crate::broker::turn::Turn;
use crate::mqtt::{DeliveryOptions, MessageRef, QoS};

impl Session {
    /// `since` is the version from which it counts what it is given.
    pub fn for_remote_member(
        (id, client_id): (SessionId, Arc<str>),
        (group, member): (SessionId, &GroupMember),
        since: u64,
        policies: &ListenerPolicies,
    ) -> Arc<Self> {
        let principal = member.principal.restore(&client_id, policies);
        let session = Self::new(id, client_id, PeerKind::Client, Lifetime::Durable, principal);
        session.lock().state.remote = Some(Box::new(Remote::Member(RemoteMember {
            group,
            at: (member.partition, member.session),
            is_online: member.room.is_some(),
            given: Given { since, amount: Amount::default() },
            limit: Amount { count: member.room.unwrap_or(0).into(), bytes: RESEND_LIMIT.into() },
            barred: BTreeSet::new(),
        })));
        session
    }
}

impl LockedSession<'_> {
    #[inline]
    pub(super) fn remote_member(&self) -> Option<&RemoteMember> {
        if let Remote::Member(member) = self.state.remote.as_deref()? { Some(member) } else { None }
    }

    fn remote_member_mut(&mut self) -> Option<&mut RemoteMember> {
        if let Remote::Member(member) = self.state.remote.as_deref_mut()? { Some(member) } else { None }
    }

    #[inline]
    pub fn is_remote_member(&self) -> bool {
        self.remote_member().is_some()
    }

    /// Whether its client is connected, to whichever node.
    pub fn is_present(&self) -> bool {
        self.is_online() || self.remote_member().is_some_and(|member| member.is_online)
    }

    /// Whether it stands for the member as that was set at this version.
    pub fn is_member_since(&self, since: u64) -> bool {
        self.remote_member().is_some_and(|member| member.given.since == since)
    }

    /// Takes the member's word that it has `room` beyond what it has `seen`.
    pub fn add_credit(&mut self, seen: Given, room: Amount) {
        if let Some(RemoteMember { given, limit, .. }) = self.remote_member_mut() {
            let mut new = if seen.since == given.since { seen.amount } else { Amount::default() };
            new.add(room);
            *limit = Amount { count: limit.count.max(new.count), bytes: limit.bytes.max(new.bytes) };
        }
    }

    pub fn bar(&mut self, topic: &[u8]) {
        self.session.restricted.store(true, Relaxed);
        if let Some(RemoteMember { barred, .. }) = self.remote_member_mut() {
            (barred.len() >= MAX_BARRED).then(|| barred.pop_first());
            barred.insert(topic.into());
        }
    }

    pub fn is_barred_from_any(&self) -> bool {
        self.remote_member().is_some_and(|member| !member.barred.is_empty())
    }

    /// For when rights may have changed.
    pub fn renew_remote_member(&mut self, policies: &ListenerPolicies) {
        if let Some(member) = self.remote_member_mut() {
            member.barred.clear();
            self.set_principal(self.principal().renew(&self.session.client_id, policies).principal);
        }
    }

    /// Sends a group's message to the real session.
    pub fn give_remotely(&mut self, message: &MessageRef<'_>, options: &DeliveryOptions, turn: &mut Turn<'_>) {
        let Some(RemoteMember { group, at, given, .. }) = self.remote_member_mut() else { return };
        if options.qos != QoS::AtMostOnce {
            given.amount.add(Amount::one(message.size()));
            let (group, (to, session), given, options) = (*group, *at, *given, options.clone());
            turn.send(to, &Item::Give { group, session, given, options, message: *message });
        } else if let Err(reason) = turn.relay_to_member(*at, options, message) {
            self.discard().count_on(reason, message.topic, turn);
        }
    }
}

impl RemoteMember {
    pub fn has_room(&self, qos: QoS) -> bool {
        let (given, limit) = (self.given.amount, self.limit);
        self.is_online && (qos == QoS::AtMostOnce || (given.count < limit.count && given.bytes < limit.bytes))
    }
}

/// Past this, one topic is forgotten for each that is added, and the member may have to decline it again.
const MAX_BARRED: usize = 4096;

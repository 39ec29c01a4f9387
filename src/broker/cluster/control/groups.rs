//! The members of Shared Subscriptions. A group has a route to its partition for as long as it has any.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::effects::Effects;
use super::state::{ControlState, GroupState};
use crate::broker::cluster::change::{GroupMember, Update};
use crate::broker::cluster::role::Role;
use crate::broker::cluster::routes::RouteKey;
use crate::broker::journal::{PartitionId, SessionId};
use crate::mqtt::TopicFilter;

impl ControlState {
    pub(super) fn set_member(
        &mut self,
        filter: TopicFilter<'_>,
        client_id: &str,
        member: GroupMember,
        effects: &mut Effects,
    ) {
        let (id, client_id) = (self.summary.keys.group(filter.as_str()), Arc::<str>::from(client_id));
        if !self.summary.groups.contains_key(&id) {
            self.create(PartitionId::of_group(id), effects);
            self.count_group_route(id, filter, true);
        }
        let new = || GroupState { filter: filter.as_str().into(), members: BTreeMap::new(), online: 0 };
        let (group, is_online) = (self.summary.groups.entry(id).or_insert_with(new), member.room.is_some());
        group.online += usize::from(is_online);
        let earlier = group.members.insert(client_id.clone(), (member, self.summary.version));
        group.note_removed(earlier);
        self.update(PartitionId::of_group(id), Update::Member { group: id, client_id }, effects);
        if let Some(here) = effects.here.filter(|_| is_online) {
            let of_sessions = self.owned_by(here).filter(|(partition, _)| partition.role() == Role::Sessions);
            effects.updates.extend(of_sessions.map(|(partition, _)| (partition, Update::MemberOnline(id))));
        }
    }

    pub(super) fn remove_member(
        &mut self,
        id: SessionId,
        client_id: &str,
        session: (PartitionId, SessionId),
        effects: &mut Effects,
    ) {
        let Some(group) = self.summary.groups.get_mut(&id) else { return };
        if group.members.get(client_id).is_some_and(|(member, _)| (member.partition, member.session) == session) {
            let removed = group.members.remove(client_id);
            group.note_removed(removed);
            if group.members.is_empty()
                && let Some(ended) = self.summary.groups.remove(&id)
            {
                self.count_group_route(id, TopicFilter::from_validated(&ended.filter), false);
            }
            self.update(PartitionId::of_group(id), Update::Member { group: id, client_id: client_id.into() }, effects);
        }
    }

    fn count_group_route(&mut self, group: SessionId, filter: TopicFilter<'_>, is_added: bool) {
        let route = (RouteKey::of(filter, self.summary.keys), PartitionId::of_group(group));
        let before = self.summary.group_routes.remove(&route).unwrap_or(0);
        let count = if is_added { before.saturating_add(1) } else { before.saturating_sub(1) };
        self.summary.group_routes.extend((count > 0).then_some((route, count)));
        self.routes.set(route.0, route.1, count > 0);
    }

    pub fn has_other_member(&self, group: SessionId, client_id: &str) -> bool {
        self.summary.groups.get(&group).is_some_and(|group| group.members.keys().any(|other| **other != *client_id))
    }

    /// Whether a member of the group with another client id is connected.
    pub fn has_other_member_online(&self, group: SessionId, client_id: &str) -> bool {
        self.summary.groups.get(&group).is_some_and(|group| {
            group.online > usize::from(group.members.get(client_id).is_some_and(|(own, _)| own.room.is_some()))
        })
    }
}

impl GroupState {
    fn note_removed(&mut self, member: Option<(GroupMember, u64)>) {
        self.online = self.online.saturating_sub(member.is_some_and(|(member, _)| member.room.is_some()).into());
    }
}

//! A partition that has the queues of Shared Subscriptions. Their members are as the control log has them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::broker::cluster::{Given, Item, Partition, Role};
use crate::broker::discarding::Addressee;
use crate::broker::journal::{Amount, Partitions, SessionId};
use crate::broker::manager::context::Context;
use crate::broker::manager::state::Manager;
use crate::broker::session::Session;
use crate::broker::shared::Group;
use crate::broker::turn::Turn;
use crate::mqtt::{MessageRef, RoutedMessage};
use crate::observe::Discard;

impl Manager {
    /// Brings one member of a group in line with the control log.
    pub(super) fn update_member(&mut self, id: SessionId, client_id: &Arc<str>, cx: &mut Context<'_, '_>) {
        let Partition { epoch, cluster, .. } = cx.turn.own_partition();
        let found = cluster
            .state()
            .summary
            .groups
            .get(&id)
            .and_then(|it| Some((it.filter.clone(), it.members.get(client_id)?.clone())));
        let Some((filter, (mut member, version))) = found else { return self.remove_member(id, client_id, cx) };
        let (group, members) = self.cluster.groups.entry(id).or_insert_with(|| {
            let group = self.subscriptions.groups.get(&filter).cloned().unwrap_or_else(|| {
                let group = Group::new(self.subscriptions.new_id(), &filter);
                self.subscriptions.add_group(group.clone(), cx);
                group
            });
            (group, BTreeMap::new())
        });
        let (since, earlier) = (version.max(*epoch), members.get(client_id));
        if earlier.is_some_and(|earlier| earlier.lock().is_member_since(since)) {
            return;
        } else if version < since {
            // What the last owner knew of its room is lost. It says so again once it has been given something.
            member.room = member.room.map(|room| room.max(1));
        }
        let own_id = earlier.map_or_else(|| self.subscriptions.new_id(), |earlier| earlier.id);
        let policies = cx.turn.settings.listener_policies.load();
        let session = Session::for_remote_member((own_id, client_id.clone()), (id, &member), since, &policies);
        let mut group = group.lock();
        group.join(&session, member.options, cx.turn);
        group.note_presence(own_id, cx.turn);
        if self.cluster.next_tick.is_some() {
            group.handle_room(&session, cx.turn);
        }
        members.insert(client_id.clone(), session);
    }

    fn remove_member(&mut self, id: SessionId, client_id: &str, cx: &mut Context<'_, '_>) {
        let Some((group, members)) = self.cluster.groups.get_mut(&id) else { return };
        cx.trie();
        members.remove(client_id).inspect(|session| group.lock().leave(session.id, cx.turn));
        if members.is_empty()
            && let Some((group, _)) = self.cluster.groups.remove(&id)
        {
            self.subscriptions.end_group_if_empty(&group.filter, cx);
        }
    }

    /// Takes a member's word that it has `room` beyond what it has `seen`.
    pub(super) fn handle_room(
        &self,
        (id, client_id): (SessionId, &str),
        (seen, room): (Given, Amount),
        turn: &mut Turn<'_>,
    ) {
        if let Some((group, session)) =
            self.cluster.groups.get(&id).and_then(|(group, members)| Some((group, members.get(client_id)?)))
        {
            session.lock().add_credit(seen, room);
            group.lock().handle_room(session, turn);
        }
    }

    /// Takes a message back, perhaps from a member that may not read it.
    pub(super) fn handle_return(
        &self,
        id: SessionId,
        declined_by: Option<&str>,
        message: MessageRef<'_>,
        turn: &mut Turn<'_>,
    ) {
        let options = message.as_published();
        let Some((group, members)) = self.cluster.groups.get(&id) else {
            let mut addressee = Addressee { name: &"(a group that has just ended)".into(), counts: &mut None };
            return addressee.message(Discard::SessionEnded, &message, &options, turn);
        };
        declined_by.and_then(|client_id| members.get(client_id)).inspect(|session| session.lock().bar(message.topic));
        group.lock().offer_and_record(&mut RoutedMessage::borrowed(message), options, turn);
    }

    /// Tells the partitions for groups that the rights of this one's sessions may have changed. It goes through their
    /// inboxes, so it arrives behind the messages that were declined under the old rights.
    pub fn report_changed_rights(&self, turn: &mut Turn<'_>) {
        let Some(own) = turn.partition.filter(|own| own.id.role() == Role::Sessions) else { return };
        let mut to = Partitions::from_iter(own.cluster.state().summary.partitions.keys().copied());
        to.retain(|id| id.role() == Role::Groups);
        if !to.is_empty() {
            turn.send_to_all(to, &Item::RightsChanged);
        }
    }

    pub(super) fn handle_rights_changed(&self, turn: &mut Turn<'_>) {
        for (group, members) in self.cluster.groups.values() {
            turn.work += members.len();
            if members.values().any(|session| session.lock().is_barred_from_any()) {
                group.lock().recheck_rights(turn);
            }
        }
    }
}

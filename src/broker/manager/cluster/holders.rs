//! Offline sessions that hold messages of a cluster's groups. They send those back once another member is connected.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::broker::journal::SessionId;
use crate::broker::session::Session;
use crate::broker::turn::Turn;

/// By the ids of the group and of the session.
#[derive(Default)]
pub struct OfflineHolders(BTreeMap<(SessionId, SessionId), Arc<Session>>);

impl OfflineHolders {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Looks at what a session holds, if it is offline.
    pub fn add(&mut self, session: &Arc<Session>, turn: &mut Turn<'_>) {
        let groups =
            Some(session.lock()).filter(|locked| !locked.is_online()).map(|locked| locked.remote_source_groups());
        groups.into_iter().flatten().for_each(|group| self.add_for(group, session, turn));
    }

    pub fn add_for(&mut self, group: SessionId, session: &Arc<Session>, turn: &mut Turn<'_>) {
        if turn.own_partition().cluster.state().has_other_member_online(group, &session.client_id) {
            session.lock().return_to_remote_group(group, false, turn);
        } else {
            self.0.insert((group, session.id), session.clone());
        }
    }

    pub fn handle_member_online(&mut self, group: SessionId, turn: &mut Turn<'_>) {
        let holders =
            Vec::from_iter(self.0.extract_if((group, SessionId(0))..=(group, SessionId(u64::MAX)), |_, _| true));
        holders
            .iter()
            .filter(|(_, session)| !session.lock().is_online())
            .for_each(|(_, session)| self.add_for(group, session, turn));
    }

    pub fn review(&mut self, turn: &mut Turn<'_>) {
        std::mem::take(&mut self.0).into_values().for_each(|session| self.add(&session, turn));
    }

    /// For a session that ends or leaves.
    pub fn forget(&mut self, session: &Session) {
        let mut next = self.0.keys().next().map(|(group, _)| *group);
        while let Some(group) = next {
            self.0.remove(&(group, session.id));
            next = self.0.range((group, SessionId(u64::MAX))..).next().map(|((group, _), _)| *group);
        }
    }
}

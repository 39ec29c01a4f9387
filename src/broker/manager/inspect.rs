//! What operators ask of the manager.

use std::sync::Arc;

use super::state::Manager;
use crate::auth::directory::Scope;
use crate::base::Timestamp;
use crate::broker::session::Session;
use crate::broker::shared::Group;
use crate::mqtt::{ReplayFilter, SubscriptionOptions};

/// What the manager knows of a session.
pub struct SessionInfo {
    pub session: Arc<Session>,
    /// The Session Expiry Interval in seconds.
    pub expiry: u32,
    pub offline_since: Option<Timestamp>,
    pub subscriptions: usize,
    /// The topic and the delay of its Will.
    pub will: Option<(String, u32)>,
}

/// A list of all sessions, which is taken in steps.
pub struct SessionList {
    pages: Vec<Vec<Arc<Session>>>,
    next: Option<usize>,
}

impl SessionList {
    pub const EMPTY: Self = Self { pages: Vec::new(), next: Some(0) };

    pub fn is_complete(&self) -> bool {
        self.next.is_none()
    }

    pub fn into_sessions(self) -> Vec<Arc<Session>> {
        self.pages.into_iter().flatten().collect()
    }
}

impl Manager {
    /// Adds the next few thousand sessions to a list.
    pub fn list_more(&self, mut list: SessionList) -> SessionList {
        let mut parts = self.sessions.parts().enumerate().skip(list.next.unwrap_or(usize::MAX)).peekable();
        let mut sessions = Vec::new();
        while let Some((_, part)) = parts.next_if(|_| sessions.len() < 4096) {
            sessions.extend(part.map(|registration| registration.session.clone()));
        }
        list.next = parts.next().map(|(index, _)| index);
        list.pages.push(sessions);
        list
    }

    /// From now on, [`Self::sessions_in`] can find a user's sessions.
    pub fn index_users(&mut self) {
        self.sessions.index_users();
    }

    /// At least the sessions that `scope` names, or `None` if all have to be looked at.
    pub fn sessions_in(&self, scope: &Scope) -> Option<Vec<Arc<Session>>> {
        let mut found = Vec::from_iter(scope.client_ids.iter().filter_map(|id| self.sessions.get(id)));
        for user in &scope.users {
            found.extend(self.sessions.of_user(user)?);
        }
        (!scope.is_everyone).then(|| found.into_iter().map(|registration| registration.session.clone()).collect())
    }

    /// What is left of the sessions that have moved to another partition, and still have their queues to forward.
    pub fn leaving_sessions(&self) -> Vec<Arc<Session>> {
        self.cluster.leaving.values().map(|leaving| leaving.registration.session.clone()).collect()
    }

    pub fn groups(&self) -> Vec<Arc<Group>> {
        self.subscriptions.groups.values().cloned().collect()
    }

    /// A sum of all that the manager keeps for sessions. It is zero once every session has ended.
    #[cfg(feature = "internals")]
    pub fn remaining_state(&self) -> u64 {
        let waiting = self.sessions.deadlines.len()
            + self.waiting_connections.len()
            + self.deletions.len()
            + self.cluster.len()
            + self.subscriptions.announcer.routes.len();
        self.sessions.size + self.subscriptions.total.bytes + (waiting + self.subscriptions.ended.len()) as u64
    }

    pub fn subscription_count(&self) -> u64 {
        self.subscriptions.total.count
    }

    pub fn session_info(&self, client_id: &str) -> Option<SessionInfo> {
        self.sessions.get(client_id).map(|registration| SessionInfo {
            session: registration.session.clone(),
            expiry: registration.expiry,
            offline_since: registration.offline_since,
            subscriptions: registration.filters.len(),
            will: registration.will.as_ref().map(|will| (will.message.view().topic().text().into(), will.delay)),
        })
    }

    pub fn group(&self, filter: &str) -> Option<Arc<Group>> {
        self.subscriptions.groups.get(filter).cloned()
    }

    /// The filters on which the hook has to decide for all of a session's subscriptions.
    pub fn filters(&self, client_id: &str) -> impl Iterator<Item = &str> {
        let may_be_replay = self.subscriptions.has_had_replays;
        self.subscriptions_of(client_id).flat_map(move |(filter, _)| ReplayFilter::rights_needed(filter, may_be_replay))
    }

    /// At most `most` of a session's subscriptions.
    pub fn subscriptions(&self, client_id: &str, most: usize) -> Vec<(Box<str>, SubscriptionOptions)> {
        self.subscriptions_of(client_id).take(most).map(|(filter, options)| (filter.into(), options)).collect()
    }

    fn subscriptions_of(&self, client_id: &str) -> impl Iterator<Item = (&str, SubscriptionOptions)> {
        self.sessions.get(client_id).into_iter().flat_map(|registration| registration.filters.iter())
    }
}

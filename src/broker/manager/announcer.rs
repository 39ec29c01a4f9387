//! Telling a cluster of this partition's subscriptions: a route for each filter, and the members of groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::broker::cluster::{Change, RouteKey};
use crate::broker::journal::SessionId;
use crate::broker::session::Session;
use crate::broker::turn::Turn;
use crate::mqtt::{SubscriptionOptions, TopicFilter};

#[derive(Default)]
pub(super) struct Announcer {
    /// Until the control log has been compared with the store, nothing is announced.
    pub is_open: bool,
    /// How many subscriptions need each route.
    pub routes: BTreeMap<RouteKey, u32>,
}

impl Announcer {
    /// For a subscription that has been made, or removed, and is in the trie.
    pub fn count_route(&mut self, filter: TopicFilter<'_>, is_added: bool, turn: &mut Turn<'_>) {
        let Some(key) = turn.partition.map(|partition| RouteKey::of(filter, partition.cluster.keys)) else { return };
        let before = self.routes.remove(&key).unwrap_or(0);
        let count = if is_added { before + 1 } else { before.saturating_sub(1) };
        self.routes.extend((count > 0).then_some((key, count)));
        if self.is_open && (before == 0 || count == 0) {
            turn.announce(&if is_added { Change::AddRoute(key) } else { Change::RemoveRoute(key) });
        }
    }

    /// For a member that has joined, connected or gone.
    pub fn set_member(&self, session: &Arc<Session>, filter: &str, options: SubscriptionOptions, turn: &mut Turn<'_>) {
        if let Some(group) = remote_group(filter, turn).filter(|_| self.is_open) {
            let member = session.lock().as_member(group, options, turn).into();
            turn.announce(&Change::SetMember { filter, client_id: &session.client_id, member });
        }
    }

    pub fn remove_member(&self, session: &Arc<Session>, group: SessionId, turn: &mut Turn<'_>) {
        session.lock().leave_remote_group(group);
        if self.is_open {
            turn.announce(&Change::RemoveMember { group, client_id: &session.client_id, session: session.id });
        }
    }
}

/// The id of the cluster's group that `filter` names, if it does. Each node has its own groups under `$SYS`.
pub(super) fn remote_group(filter: &str, turn: &Turn<'_>) -> Option<SessionId> {
    let (keys, parsed) = (turn.partition?.cluster.keys, TopicFilter::from_validated(filter));
    (parsed.is_shared() && !parsed.is_system()).then(|| keys.group(filter))
}

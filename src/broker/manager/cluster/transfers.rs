//! Sending a session to another partition, and taking one from there. `session::transfer` says what becomes of its messages.

use std::sync::Arc;

use super::state::{Leaving, PartitionWork};
use crate::broker::cluster::{Change, MovedSession, Partition, SyncKind};
use crate::broker::journal::{
    ClusterRecord, Description, PartitionId, Record, SessionId, Step, Transfer, TransferId, WillRef,
};
use crate::broker::manager::context::Context;
use crate::broker::manager::state::Manager;
use crate::broker::session::{Loaded, Session};
use crate::mqtt::TopicFilter;

impl Manager {
    /// Sends an offline session on. What is left of it here only forwards.
    pub(super) fn export(&mut self, client_id: &Arc<str>, to: PartitionId, loaded: &Loaded, cx: &mut Context<'_, '_>) {
        let Some(registration) = self.sessions.get_mut(client_id) else { return };
        let (session, streams) = (registration.session.clone(), cx.router.streams.all());
        let principal = session.principal();
        let moved = MovedSession {
            id: session.id,
            description: Description {
                client_id,
                user: principal.identity.owner(),
                listener: &principal.listener_policy.name,
                expiry: registration.expiry,
                offline_since: registration.offline_since,
                will: registration
                    .will
                    .as_ref()
                    .map(|will| WillRef { delay: will.delay, message: will.message.view() }),
            },
            login: principal.has_login_to_store().then(|| principal.identity.stored_login()),
            subscriptions: registration.filters.iter().collect(),
            inbound: Vec::new(),
            steps: Vec::new(),
            streams: streams.values().map(|stream| (stream.id, &*stream.name)).collect(),
        };
        self.cluster.offline_holders.forget(&session);
        session.lock().hand_over(to, moved, loaded, cx.turn);
        let is_cursor = |filter: &&str| session.lock().replays(filter);
        for filter in Vec::from_iter(
            registration.filters.iter().map(|(filter, _)| filter).filter(is_cursor).map(Box::<str>::from),
        ) {
            self.subscriptions.remove(registration, &filter, cx);
        }
        self.note_transfer(&session, Transfer::Leaving(to));
    }

    /// For a session that is registered.
    pub(in crate::broker::manager) fn note_transfer(&mut self, session: &Arc<Session>, transfer: Transfer) {
        self.cluster.may_advance = true;
        if let Transfer::Arriving(id) = transfer {
            self.cluster.arriving.insert(id, session.clone());
        } else if let Some(mut registration) = self.sessions.remove(&session.client_id) {
            registration.will = None;
            self.cluster.claims.forget(&session.client_id);
            self.cluster.untaken.insert(session.client_id.clone());
            self.cluster.leaving.insert(session.id, Leaving { registration, switched: None });
        }
    }

    pub(super) fn handle_taken(&mut self, id: SessionId, cx: &mut Context<'_, '_>) {
        let Some(client_id) = self.cluster.leaving.get(&id).map(|it| it.registration.session.client_id.clone()) else {
            return;
        };
        self.cluster.untaken.remove(&client_id);
        self.serve_waiting(&client_id, cx);
    }

    /// Forwards the queues of the sessions that are leaving, switches their routes, and ends those that are done.
    pub(super) fn advance_leaving(&mut self, cx: &mut Context<'_, '_>) {
        let Some(journal) = cx.turn.journal().filter(|_| !self.cluster.leaving.is_empty()) else { return };
        let (PartitionWork { leaving, movable, syncs, .. }, Partition { id, cluster, .. }) =
            (&mut *self.cluster, cx.turn.own_partition());
        // The new sessions would have to hold their messages until such a node is given up.
        let may_switch = !cluster.state().has_suspect_node();
        let finished = leaving.extract_if(.., |&session, Leaving { registration, switched }| {
            let (_together, mut locked) = (journal.keep_together(), registration.session.lock());
            let (is_empty, is_idle) = locked.forward_queue(movable, cx.turn);
            let is_taken = || cluster.state().summary.transfers.contains_key(&TransferId { from: *id, session });
            if switched.is_none() && is_empty && may_switch && is_taken() {
                cx.turn.announce(&Change::Switch(session));
                *switched = Some(syncs.request_with_marker(SyncKind::Flushed));
            }
            let is_finished = is_idle && switched.is_some_and(|sync| syncs.has_passed(SyncKind::Flushed, sync));
            is_finished.then(|| locked.finish_leaving(cx.turn)).is_some()
        });
        for (_, Leaving { mut registration, .. }) in Vec::from_iter(finished) {
            if self.subscriptions.remove_all(&mut registration, cx) {
                registration.session.lock().end(cx.turn);
            }
        }
    }

    /// Takes a session from the partition `from`. The caller holds the trie, and keeps the records together.
    pub(super) fn import(
        &mut self,
        from: PartitionId,
        mut moved: MovedSession<'_>,
        cx: &mut Context<'_, '_>,
    ) -> Arc<Session> {
        let (session, transfer) = (self.subscriptions.new_id(), TransferId { from, session: moved.id });
        moved.subscriptions.retain(|(filter, _)| TopicFilter::new(filter.as_bytes()).is_ok());
        for step in &mut moved.steps {
            if let Step::Replaying { stream, .. } | Step::SentReplayed { stream, .. } = step {
                let name = moved.streams.iter().find(|(theirs, _)| theirs == stream).map(|(_, name)| name);
                *stream = name.and_then(|name| cx.router.streams.id_for(name, cx.turn)).unwrap_or(*stream);
            }
        }
        moved.records(session, |record| cx.turn.stage(record));
        cx.turn
            .stage(&Record::Cluster(ClusterRecord::Transfer { session, transfer: Some(Transfer::Arriving(transfer)) }));
        let stored = moved.into_stored(session, Transfer::Arriving(transfer), &cx.turn.env.budget);
        let session = self.restore_session(stored, cx);
        cx.turn.announce(&Change::Take {
            client: cx.turn.own_partition().cluster.keys.client(&session.client_id),
            transfer,
        });
        session
    }
}

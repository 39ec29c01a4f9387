//! Applying one entry of the log.

use std::sync::Arc;

use super::data::ClusterState;
use super::effects::{Departure, Effects};
use crate::base::Budget;
use crate::broker::journal::{ClusterOp, Lsn, NodeId, Record, Request, SessionId};
use crate::mqtt::Message;
use crate::storage::cluster::error::Result;
use crate::storage::cluster::format::{self, Change, CommitHeader, EnqueueDetails, FIRST_VERSION, LogEntry, VERSION};
use crate::storage::cluster::update::Update;

impl ClusterState {
    /// Takes the next entry of the log.
    pub fn apply(&mut self, position: u64, entry: &[u8], here: Option<NodeId>) -> Result<Effects> {
        let mut effects = Effects { here, ..Effects::default() };
        self.position = position;
        let mut rest = format::contents(entry)?;
        match format::take(&mut rest)? {
            LogEntry::Upgrade => {
                effects.updates.extend(self.is_format_1().then_some(Update::Upgraded));
                self.version = VERSION;
            }
            LogEntry::Join(info) => self.join(info, &mut effects),
            LogEntry::Beat { node, seen, limit } => self.beat(node, seen, limit, &mut effects),
            LogEntry::Leave(node) => self.depart(node, Departure::Left, &mut effects),
            LogEntry::Piece { node, number, is_last, bytes } => {
                if let Some(commit) = self.add_piece(node, number, is_last, bytes, &mut effects) {
                    self.commit(node, &commit, &mut effects)?;
                }
            }
        }
        self.upgraded.extend(effects.author.or(effects.joined).filter(|_| rest.first() >= Some(&VERSION)));
        self.hand_out(&mut effects);
        effects.sent_retained = std::mem::take(&mut self.durable.unresolved);
        self.announce_grants(&mut effects);
        if effects.author.or(self.serving_members().next().map(|(oldest, _)| oldest)) != here {
            effects.discards.clear();
        }
        Ok(effects)
    }

    /// Whether [`LogEntry::Upgrade`] is due.
    pub fn can_upgrade(&self) -> bool {
        self.version < VERSION && self.members.keys().all(|member| self.upgraded.contains(member))
    }

    pub fn is_format_1(&self) -> bool {
        self.version == FIRST_VERSION
    }

    fn commit(&mut self, author: NodeId, mut commit: &[u8], effects: &mut Effects) -> Result {
        let header: CommitHeader = format::take(&mut commit)?;
        self.quota = header.quota;
        while !commit.is_empty() {
            match format::take(&mut commit)? {
                Change::Record(record) => self.record(author, &record, effects),
                Change::Enqueue(enqueue) => self.enqueue(&enqueue, &EnqueueDetails::default(), &header, effects),
                Change::EnqueueWith(enqueue, details) => self.enqueue(&enqueue, &details, &header, effects),
            }
        }
        effects.header = Some(header);
        Ok(())
    }

    fn record(&mut self, author: NodeId, record: &Record<'_>, effects: &mut Effects) {
        let is_remote = effects.is_remote();
        match *record {
            Record::Session { session, ref description } => {
                return self.describe(author, session, description, effects);
            }
            Record::End { session } => return self.end(session, effects),
            Record::ClusterOp(ref note) => return self.note(author, note, effects),
            Record::Subscribe { session, filter, options } => {
                let Some(client_id) = self.client_id(session) else { return };
                self.enter_group(filter, session, options);
                self.recall([filter], effects);
                effects.updates.extend(is_remote.then(|| Update::Subscribed(client_id, filter.into(), options)));
            }
            Record::Unsubscribe { session, filter } => {
                let Some(client_id) = self.client_id(session) else { return };
                self.leave_group(filter, session, effects);
                effects.updates.extend(is_remote.then(|| Update::Unsubscribed(client_id, filter.into())));
            }
            Record::Progress { session, steps } => self.progress(session, steps, effects),
            Record::Retain { publisher, ref message } => {
                effects.retained.push((publisher.into(), Message::new(message, Budget::unlimited())));
            }
            Record::Request(request) => effects.requests.extend(is_remote.then_some(request)),
            Record::RepeatGuard(_) | Record::InboundFreed { .. } => {}
            Record::Login { session, .. } => {
                self.durable.apply(Lsn(0), record);
                return effects.updates.extend(self.remote_update(session).filter(|_| is_remote));
            }
            Record::Group { .. } | Record::Publish { .. } | Record::Superseded(_) => return,
            Record::Delayed { .. } | Record::Sink { .. } | Record::SinkProgress { .. } => return,
            Record::Stream { .. } | Record::Streamed { .. } | Record::Discarded { .. } | Record::Requeued { .. } => {
                return;
            }
        }
        self.durable.apply(Lsn(0), record);
    }

    fn note(&mut self, author: NodeId, note: &ClusterOp<'_>, effects: &mut Effects) {
        match *note {
            ClusterOp::Claim { client_id, user, address } => self.claim(author, client_id, (user, address), effects),
            ClusterOp::Release { client_id } => self.release(author, client_id, effects),
            ClusterOp::Online { session, window } => {
                self.set_window(session, window);
                let stored = self.durable.sessions.get(&session).filter(|_| !self.groups.is_empty());
                let filters = stored.iter().flat_map(|stored| stored.subscriptions.keys());
                self.recall(filters.map(|filter| &**filter), effects);
            }
            ClusterOp::Sync(number) => effects.sync = Some(number),
            ClusterOp::Synced(position) => {
                if let Some(member) = self.members.get_mut(&author) {
                    member.synced = position;
                }
            }
            ClusterOp::Expire(now) => self.expire_in_groups(now, effects),
            ClusterOp::Shorten { filter, length } => self.shorten_group(filter, length, effects),
            ClusterOp::Shares(_) | ClusterOp::Check => {}
        }
    }

    fn client_id(&self, session: SessionId) -> Option<Arc<str>> {
        self.queues.get(&session).map(|queue| queue.client_id.clone())
    }

    /// The bytes that are held for a client id or a Shared Subscription.
    pub fn bytes_for(&self, name: &str) -> u64 {
        let session = self.claims.get(name).and_then(|claim| self.queues.get(&claim.session?));
        let of_group = self.groups.get(name).map_or(0, |group| group.bytes);
        session.map_or(0, |queue| queue.bytes + queue.bytes_in_flight).max(of_group)
    }

    pub fn requests(&self) -> impl Iterator<Item = Request> {
        self.durable.requests.iter()
    }
}

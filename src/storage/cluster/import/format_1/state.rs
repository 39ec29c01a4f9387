//! What a log in format 1 adds up to.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::Deserialize;

use super::records::{
    CommitHeader, Enqueue, GroupSource, NodeId, Note, OldChange, OldEntry, OldNodeInfo, Pointer, contents,
};
use crate::base::{Budget, Timestamp};
use crate::broker::journal::{Lsn, Recipient, Record, SessionId, Step};
use crate::broker::retained::Retained;
use crate::mqtt::{PacketId, QoS, SubscriptionOptions};
use crate::storage::cluster::error::Result;
use crate::storage::cluster::format;
use crate::storage::local::DurableState;

/// The order of the fields is the format of a snapshot, here and below.
#[derive(Deserialize)]
#[serde(default)]
pub(super) struct OldState {
    pub position: u64,
    pub members: BTreeMap<NodeId, OldMember>,
    pub claims: BTreeMap<Arc<str>, Claim>,
    pub queues: BTreeMap<SessionId, SessionQueue>,
    pub groups: BTreeMap<Arc<str>, GroupQueue>,
    /// The groups in which messages wait.
    pub backlogged: BTreeSet<Arc<str>>,
    pub last_node: NodeId,
    last_number: Lsn,
    _totals: (u64, u64),
    /// All about the sessions but their queues.
    #[serde(skip)]
    pub durable: DurableState,
    #[serde(skip)]
    pub retained: Retained,
    /// The groups that may be able to hand something out, because of the entry that is being applied.
    #[serde(skip)]
    pub dirty_groups: BTreeSet<Arc<str>>,
}

#[derive(Deserialize)]
pub(super) struct OldMember {
    pub info: OldNodeInfo,
    pub _positions: (u64, u64),
    /// The position of its last heartbeat that counted, and the heartbeats of each other node since it was last heard.
    pub beat: u64,
    pub missed: BTreeMap<NodeId, u32>,
    /// The number of its next piece, and those of a commit that is not whole yet.
    pub pieces: u64,
    pub partial: Vec<u8>,
}

#[derive(Deserialize)]
pub(super) struct Claim {
    pub holder: NodeId,
    pub waiting: Vec<NodeId>,
    pub session: Option<SessionId>,
}

#[derive(Default, Deserialize)]
pub(super) struct SessionQueue {
    pub client_id: Arc<str>,
    _holder: (NodeId, u32),
    /// How many messages its client takes at once; 0 while it is offline.
    pub window: u16,
    pub waiting: VecDeque<Pointer>,
    _extent: (u64, Timestamp),
    pub in_flight: BTreeMap<PacketId, Pointer>,
}

#[derive(Default, Deserialize)]
pub(super) struct GroupQueue {
    pub members: BTreeMap<SessionId, SubscriptionOptions>,
    /// The member whose turn was last.
    pub last: Option<SessionId>,
    pub waiting: VecDeque<Pointer>,
    pub bytes: u64,
}

impl Default for OldState {
    fn default() -> Self {
        let (members, claims, queues, groups, backlogged, retained, dirty_groups) = Default::default();
        let (durable, last_number) = (DurableState::new(Budget::unlimited()), Lsn(0));
        Self {
            position: 0,
            members,
            claims,
            queues,
            groups,
            backlogged,
            last_node: 0,
            last_number,
            _totals: (0, 0),
            durable,
            retained,
            dirty_groups,
        }
    }
}

impl OldState {
    /// A snapshot lists the bundles, then has the state, and then records for the sessions and the retained messages.
    pub fn from_snapshot(mut bytes: &[u8]) -> Result<Self> {
        format::take::<(Vec<((NodeId, u64), Vec<u64>)>, Vec<NodeId>)>(&mut bytes)?;
        let mut state: Self = format::take(&mut bytes)?;
        while !bytes.is_empty() {
            state.keep(&format::take(&mut bytes)?);
        }
        Ok(state)
    }

    pub fn apply(&mut self, position: u64, entry: &[u8]) -> Result {
        self.position = position;
        match format::take(&mut contents(entry)?)? {
            OldEntry::Join(info) => self.join(info),
            OldEntry::Beat { node, seen, limit } => self.beat(node, seen, limit),
            OldEntry::Leave(node) => self.depart(node),
            OldEntry::Piece { node, number, is_last, bytes } => {
                self.add_piece(node, (number, is_last), bytes).map(|commit| self.commit(node, &commit)).transpose()?;
            }
        }
        std::mem::take(&mut self.dirty_groups).iter().for_each(|filter| self.hand_out(filter, u64::MAX));
        Ok(())
    }

    fn commit(&mut self, author: NodeId, mut commit: &[u8]) -> Result {
        let header: CommitHeader = format::take(&mut commit)?;
        while !commit.is_empty() {
            match OldChange::take(&mut commit)? {
                OldChange::Record(record) => self.record(author, &record),
                OldChange::Enqueue(enqueue) => self.enqueue(&enqueue, &header),
                OldChange::Note(Note::Claim { client_id, .. }) => self.claim(author, client_id),
                OldChange::Note(Note::Release { client_id }) => self.release(author, client_id),
                OldChange::Note(Note::Online { session, window }) => self.set_window(session, window),
                OldChange::Note(_) => {}
            }
        }
        Ok(())
    }

    fn record(&mut self, author: NodeId, record: &Record<'_>) {
        match *record {
            Record::Session { session, ref description } => {
                let Some(claim) = self.claims.get(description.client_id).filter(|claim| claim.holder == author) else {
                    return;
                };
                claim.session.filter(|&earlier| earlier != session).inspect(|&earlier| self.end(earlier));
                self.claims.entry(description.client_id.into()).and_modify(|claim| claim.session = Some(session));
                self.queues.entry(session).or_default().client_id = description.client_id.into();
                self.set_window(session, description.offline_since.is_none().into());
            }
            Record::End { session } => return self.end(session),
            Record::Subscribe { session, filter, options } => self.enter_group(filter, session, options),
            Record::Unsubscribe { session, filter } if self.queues.contains_key(&session) => {
                self.leave_group(filter, session)
            }
            Record::Progress { session, steps } => self.progress(session, steps),
            Record::Request(_) | Record::RepeatGuard(_) | Record::InboundFreed { .. } | Record::Retain { .. } => {}
            _ => return,
        }
        self.keep(record);
    }

    fn keep(&mut self, record: &Record<'_>) {
        match record {
            Record::Retain { publisher, message } => _ = self.retained.store(message, &(*publisher).into()),
            record => self.durable.apply(Lsn(0), record),
        }
    }

    fn end(&mut self, session: SessionId) {
        let Some(filters) =
            self.durable.sessions.get(&session).map(|it| Vec::from_iter(it.subscriptions.keys().cloned()))
        else {
            return;
        };
        self.take_back(session, true);
        filters.iter().for_each(|filter| self.leave_group(filter, session));
        self.durable.sessions.remove(&session);
        if let Some(claim) = self.queues.remove(&session).and_then(|queue| self.claims.get_mut(&queue.client_id)) {
            claim.session = None;
        }
    }

    fn enqueue(&mut self, enqueue: &Enqueue<'_>, header: &CommitHeader) {
        let &Enqueue { repeat_guard, request, bundle, offset, size, received, .. } = enqueue;
        repeat_guard.inspect(|&repeat_guard| self.durable.apply(Lsn(0), &Record::RepeatGuard(repeat_guard)));
        if request.is_some_and(|request| self.durable.requests.holds(&request, received)) {
            return;
        }
        request.inspect(|request| self.durable.requests.replay(request));
        let bundle = header.bundles.get(bundle as usize).map_or(0, |&(bundle, _)| bundle);
        let pointer =
            Pointer { number: Lsn(0), bundle, offset, size, qos: QoS::AtMostOnce, retain: false, extras: None };
        for Recipient { session, options } in &enqueue.recipients {
            if self.queues.get(session).is_some_and(|queue| options.qos != QoS::AtMostOnce || queue.window > 0) {
                self.push(*session, pointer.with_options(options, None));
            }
        }
        for ((filter, denied), published) in enqueue.shares.iter().zip(enqueue.published.iter().cycle()) {
            self.wait_in_group(
                pointer.with_options(published, Some(GroupSource::new(filter, published, denied))),
                VecDeque::push_back,
            );
            self.hand_out(&(*filter).into(), header.quota);
        }
    }

    pub fn push(&mut self, session: SessionId, pointer: Pointer) {
        if let Some(queue) = self.queues.get_mut(&session) {
            self.last_number.0 = self.last_number.0.saturating_add(1);
            queue.waiting.push_back(Pointer { number: self.last_number, ..pointer });
        }
    }

    fn progress(&mut self, session: SessionId, mut steps: &[u8]) {
        let Some(SessionQueue { waiting, in_flight, .. }) = self.queues.get_mut(&session) else { return };
        while let Ok(step) = format::take(&mut steps) {
            match step {
                Step::Sent { id, lsn } => {
                    let sent = waiting
                        .binary_search_by_key(&lsn, |pointer| pointer.number)
                        .map(|index| (id, waiting[index].clone()));
                    in_flight.extend(sent);
                }
                Step::Released { id } | Step::Done { id } => _ = in_flight.remove(&id),
                Step::Taken { through, .. } => while waiting.pop_front_if(|first| first.number <= through).is_some() {},
                _ => {}
            }
        }
        self.mark_groups_dirty(session);
    }
}

//! The queues of sessions, as pointers into bundles.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::groups::Origin;
use super::{Effects, State};
use crate::cluster::format::{self, Enqueue, Preface};
use crate::journal::record::{Extent, Recipient, Step, Tally};
use crate::journal::{Lsn, NodeId, Record, SessionId, Wanted};
use crate::message::{PacketId, QoS, Terms};
use crate::observe::Discard;
use crate::time::Timestamp;

#[derive(Serialize, Deserialize)]
pub(super) struct Queue {
    pub client_id: Arc<str>,
    pub holder: NodeId,
    /// Counts the times that the session has been granted.
    tenure: u32,
    /// How many messages its client takes at once; 0 while it is offline.
    pub window: u16,
    pub waiting: VecDeque<Pointer>,
    /// Of those that wait.
    pub bytes: u64,
    pub since: Timestamp,
    pub in_flight: BTreeMap<PacketId, Pointer>,
}

/// One entry of a queue. Every node has them all, so it is small.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pointer {
    pub lsn: Lsn,
    pub bundle: u64,
    pub offset: u32,
    pub size: u32,
    pub(super) qos: QoS,
    retain: bool,
    rare: Option<Box<Rare>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Rare {
    subscription_ids: Box<[u32]>,
    origin: Option<Origin>,
}

/// What one entry of the log has added to a queue.
#[derive(Default)]
pub struct Arrival {
    pub entries: Extent,
    /// What the queue's holder had put in transit itself, whether it was added or not.
    pub announced: Tally,
}

impl State {
    pub(super) fn enqueue(&mut self, enqueue: &Enqueue<'_>, preface: &Preface, effects: &mut Effects) {
        let &Enqueue { receipt, request, bundle, offset, size, received, .. } = enqueue;
        receipt.into_iter().for_each(|receipt| self.ledger.apply(Lsn(0), &Record::Receipt(receipt)));
        let is_duplicate = request.is_some_and(|request| self.ledger.requests.holds(&request, received));
        if let Some(request) = request.filter(|_| !is_duplicate) {
            self.ledger.requests.replay(&request);
            effects.requests.extend(effects.is_foreign().then_some(request));
        }
        // No bundle has the number 0, so the message will be counted as missing.
        let bundle = preface.bundles.get(bundle as usize).map_or(0, |&(bundle, _)| bundle);
        let pointer = Pointer { lsn: Lsn(0), bundle, offset, size, qos: QoS::AtMostOnce, retain: false, rare: None };
        for Recipient { session, terms } in &enqueue.recipients {
            let Some(queue) = self.queues.get(session) else {
                effects.discard(&ENDED.into(), Discard::SessionEnded, usize::from(!is_duplicate));
                continue;
            };
            if effects.author == Some(queue.holder) && !effects.is_foreign() {
                effects.arrivals.entry(*session).or_default().announced.add(Tally::one(size as usize));
            }
            if terms.qos == QoS::AtMostOnce && queue.window == 0 {
                effects.discard(&queue.client_id, Discard::Offline, usize::from(!is_duplicate));
            } else if !is_duplicate {
                self.queued += 1;
                self.push(*session, pointer.on(terms, None), received, effects);
            }
        }
        if is_duplicate {
            return effects.discard(&RACED.into(), Discard::Duplicate, 1);
        }
        for (share, published) in enqueue.shares.iter().zip(enqueue.published.iter().cycle()) {
            self.share(share, pointer.clone(), (published, received), preface.quota, effects);
        }
    }

    pub(super) fn push(&mut self, session: SessionId, pointer: Pointer, received: Timestamp, effects: &mut Effects) {
        let Some(queue) = self.queues.get_mut(&session) else { return };
        self.last_lsn.0 += 1;
        let (lsn, size) = (self.last_lsn, pointer.size as usize);
        queue.since = if queue.waiting.is_empty() { received } else { queue.since.min(received) };
        queue.waiting.push_back(Pointer { lsn, ..pointer });
        queue.bytes += size as u64;
        effects.touch(&queue.client_id);
        if effects.here == Some(queue.holder) {
            effects.arrivals.entry(session).or_default().entries.add(lsn, size, received);
        }
    }

    pub(super) fn progress(&mut self, session: SessionId, mut steps: &[u8], effects: &mut Effects) {
        let Some(queue) = self.queues.get_mut(&session) else { return };
        let (before, mut released) = (queue.len(), 0);
        while let Ok(step) = format::take(&mut steps) {
            match step {
                Step::Sent { id, lsn } => queue.in_flight.extend(queue.find(lsn).cloned().map(|sent| (id, sent))),
                Step::Released { id } | Step::Done { id } => {
                    released += queue.in_flight.remove(&id).map_or(0, |done| done.size.into())
                }
                Step::Taken { through, .. } => {
                    while let Some(taken) = queue.waiting.pop_front_if(|first| first.lsn <= through) {
                        queue.bytes -= u64::from(taken.size);
                        released += u64::from(taken.size);
                    }
                }
                Step::SentCopy { .. } | Step::Replaying { .. } | Step::Replayed { .. } => {}
            }
        }
        if queue.waiting.len() <= queue.waiting.capacity() / 8 {
            queue.waiting.shrink_to(2 * queue.waiting.len());
        }
        (self.queued, self.released) = (self.queued + queue.len() as u64 - before as u64, self.released + released);
        effects.touch(&queue.client_id);
    }

    /// Notes that a pointer is in no queue any more.
    pub(super) fn forget(&mut self, pointer: &Pointer) {
        (self.queued, self.released) = (self.queued - 1, self.released + u64::from(pointer.size));
    }

    /// The entries that a request is for, and how far that follows it. They are in at most `bundles` bundles.
    pub fn look_up(&self, session: SessionId, wanted: &Wanted, mut bundles: usize) -> (Vec<Pointer>, Lsn) {
        let queue = self.queues.get(&session);
        let (candidates, bytes, last): (Vec<_>, _, _) = match *wanted {
            Wanted::Next { after, last, bytes } | Wanted::Skip { after, last, bytes } => {
                let waiting = queue
                    .into_iter()
                    .flat_map(|queue| queue.waiting.range(queue.waiting.partition_point(|one| one.lsn <= after)..));
                (waiting.take_while(|one| one.lsn <= last).take(LOOKED_UP + 1).collect(), bytes, last)
            }
            Wanted::Resend { ref positions, bytes } => {
                let sent = BTreeMap::from_iter(
                    queue.iter().flat_map(|queue| queue.in_flight.values()).map(|one| (one.lsn, one)),
                );
                let found = positions.iter().filter_map(|lsn| sent.get(lsn).copied().or_else(|| queue?.find(*lsn)));
                (found.collect(), bytes, positions.last().copied().unwrap_or_default())
            }
        };
        let (mut found, mut size) = (Vec::<Pointer>::new(), 0);
        for pointer in candidates {
            if let Some(previous) = found.last() {
                bundles = bundles.saturating_sub((previous.bundle != pointer.bundle).into());
                if size >= bytes || bundles == 0 || found.len() == LOOKED_UP {
                    let through = previous.lsn;
                    return (found, through);
                }
            }
            size += u64::from(pointer.size);
            found.push(pointer.clone());
        }
        (found, last)
    }

    /// It changes whenever the session is granted, and an answer from before that is void.
    pub fn tenure(&self, session: SessionId) -> Option<u32> {
        self.queues.get(&session).map(|queue| queue.tenure)
    }

    /// The node that holds a session, and whether its client is connected.
    pub fn whereabouts(&self, session: SessionId) -> Option<(NodeId, bool)> {
        self.queues.get(&session).map(|queue| (queue.holder, queue.window > 0))
    }

    /// Of every queue, that of a group too.
    pub fn pointers(&self) -> impl Iterator<Item = &Pointer> {
        let of_groups = self.groups.values().flat_map(|group| &group.waiting);
        self.queues.values().flat_map(|queue| queue.pointers()).chain(of_groups)
    }
}

impl Queue {
    pub fn new(client_id: Arc<str>, holder: NodeId) -> Self {
        let (tenure, window, waiting, bytes, since, in_flight) = Default::default();
        Self { client_id, holder, tenure, window, waiting, bytes, since, in_flight }
    }

    pub fn change_hands(&mut self, holder: NodeId) {
        (self.holder, self.tenure, self.window) = (holder, self.tenure.wrapping_add(1), 0);
    }

    pub fn len(&self) -> usize {
        self.waiting.len() + self.in_flight.len()
    }

    pub fn pointers(&self) -> impl Iterator<Item = &Pointer> {
        self.waiting.iter().chain(self.in_flight.values())
    }

    pub fn extent(&self) -> Extent {
        let Some((first, last)) = self.waiting.front().zip(self.waiting.back()) else { return Extent::default() };
        let tally = Tally { count: self.waiting.len() as u64, bytes: self.bytes };
        Extent { after: Lsn(first.lsn.0.saturating_sub(1)), last: last.lsn, tally, since: self.since }
    }

    fn find(&self, lsn: Lsn) -> Option<&Pointer> {
        self.waiting.get(self.waiting.binary_search_by_key(&lsn, |one| one.lsn).ok()?)
    }
}

impl Pointer {
    pub fn terms(&self) -> Terms {
        let subscription_ids = self.rare.as_ref().map(|rare| rare.subscription_ids[..].into()).unwrap_or_default();
        Terms { qos: self.qos, retain: self.retain, subscription_ids }
    }

    /// The same message on other terms.
    pub(super) fn on(&self, terms: &Terms, origin: Option<Origin>) -> Self {
        let is_rare = origin.is_some() || !terms.subscription_ids.is_empty();
        let rare = is_rare.then(|| Rare { subscription_ids: terms.subscription_ids[..].into(), origin }.into());
        Self { qos: terms.qos, retain: terms.retain, rare, ..*self }
    }

    pub(super) fn origin(&self) -> Option<&Origin> {
        self.rare.as_ref()?.origin.as_ref()
    }
}

/// In place of a client id, for what is discarded with none at hand.
const ENDED: &str = "(a session that has just ended)";
const RACED: &str = "(a request that two nodes took at once)";

/// The most entries in one answer.
const LOOKED_UP: usize = 8192;

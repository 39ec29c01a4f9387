//! The queues of sessions, as pointers into bundles.

use std::collections::BTreeMap;

use super::data::ClusterState;
use super::effects::Effects;
use super::pointer::Pointer;
use crate::base::Timestamp;
use crate::broker::journal::{Amount, Fetch, Lsn, NodeId, Readers, Recipient, Record, SessionId, Step, Sweep, Wanted};
use crate::mqtt::{Metadata, QoS};
use crate::observe::Discard;
use crate::storage::cluster::format::{self, CommitHeader, Enqueue, EnqueueDetails};

impl ClusterState {
    pub(super) fn enqueue(
        &mut self,
        enqueue: &Enqueue<'_>,
        details: &EnqueueDetails,
        header: &CommitHeader,
        effects: &mut Effects,
    ) {
        let &Enqueue { repeat_guard, request, bundle, offset, size, received, .. } = enqueue;
        if let Some(repeat_guard) = repeat_guard {
            self.durable.apply(Lsn(0), &Record::RepeatGuard(repeat_guard));
        }
        let is_duplicate = request.is_some_and(|request| self.durable.requests.holds(&request, received));
        if let Some(request) = request.filter(|_| !is_duplicate) {
            self.durable.requests.replay(&request);
            effects.requests.extend(effects.is_remote().then_some(request));
        }
        // No bundle has the number 0, so the message will be counted as missing.
        let bundle = header.bundles.get(bundle as usize).map_or(0, |&(bundle, _)| bundle);
        let pointer = Pointer::new(bundle, offset, Metadata { size, received, expiry: details.expiry });
        for Recipient { session, options } in &enqueue.recipients {
            let Some(queue) = self.queues.get(session) else {
                effects.discard(&ENDED.into(), Discard::SessionEnded, usize::from(!is_duplicate));
                continue;
            };
            if effects.author == Some(queue.holder) && !effects.is_remote() {
                effects.arrivals.entry(*session).or_default().announced.add(Amount::one(size as usize));
            }
            if options.qos == QoS::AtMostOnce && queue.window == 0 {
                effects.discard(&queue.client_id, Discard::Offline, usize::from(!is_duplicate));
            } else if !is_duplicate {
                self.queued += 1;
                self.push(*session, pointer.with_options(options, None), received, effects);
            }
        }
        if is_duplicate {
            return effects.discard(&RACED.into(), Discard::Duplicate, 1);
        }
        for (index, (share, published)) in enqueue.shares.iter().zip(enqueue.published.iter().cycle()).enumerate() {
            let reader = details.readers.get(index).copied().flatten();
            self.share((share, reader), pointer.clone(), (published, received), effects);
        }
    }

    pub(super) fn push(&mut self, session: SessionId, pointer: Pointer, received: Timestamp, effects: &mut Effects) {
        let Some(queue) = self.queues.get_mut(&session) else { return };
        self.last_entry_number.0 += 1;
        let (number, size, expires) = (self.last_entry_number, pointer.size as usize, pointer.expires());
        queue.since = if queue.waiting.is_empty() { received } else { queue.since.min(received) };
        queue.waiting.push_back(Pointer { entry_number: number, ..pointer });
        queue.bytes += size as u64;
        effects.touch(&queue.client_id);
        if effects.here == Some(queue.holder) {
            let arrival = effects.arrivals.entry(session).or_default();
            arrival.entries.add(number, size, received);
            arrival.expires = arrival.expires.min(expires);
        }
    }

    pub(super) fn progress(&mut self, session: SessionId, mut steps: &[u8], effects: &mut Effects) {
        let Some(queue) = self.queues.get_mut(&session) else { return };
        let (before, mut freed, mut declined) = (queue.len(), 0, Vec::new());
        while let Ok(step) = format::take(&mut steps) {
            match step {
                Step::Sent { id, lsn } | Step::SentEntry { id, lsn, .. } => queue.send(id, lsn),
                Step::Released { id } | Step::Done { id } => {
                    freed += queue.finish(id).map_or(0, |done| done.size.into())
                }
                Step::Expired { expiry, .. } => freed += queue.remove_expired(expiry.swept),
                Step::Declined { lsn, readers } => declined.extend(queue.remove(lsn).map(|pointer| (pointer, readers))),
                Step::Taken { through, .. } => {
                    while let Some(taken) = queue.waiting.pop_front_if(|first| first.entry_number <= through) {
                        queue.bytes -= u64::from(taken.size);
                        freed += u64::from(taken.size);
                    }
                }
                Step::SentCopy { .. }
                | Step::SentShared { .. }
                | Step::SentRetained { .. }
                | Step::SetAside { .. }
                | Step::Removed { .. }
                | Step::SendingRetained { .. }
                | Step::SentAllRetained { .. }
                | Step::Replaying { .. }
                | Step::SentReplayed { .. } => {}
            }
        }
        if queue.waiting.len() <= queue.waiting.capacity() / 8 {
            queue.waiting.shrink_to(2 * queue.waiting.len());
        }
        self.queued = self.queued + (queue.len() + declined.len()) as u64 - before as u64;
        self.freed += freed;
        effects.touch(&queue.client_id);
        self.mark_groups_dirty(session);
        for (pointer, readers) in declined {
            self.take_declined(session, pointer, readers.map(|Readers { reader, .. }| reader), effects);
        }
    }

    /// Notes that a pointer is in no queue any more.
    pub(super) fn note_removed(&mut self, pointer: &Pointer) {
        (self.queued, self.freed) = (self.queued - 1, self.freed + u64::from(pointer.size));
    }

    /// Counts the entries above `after` that `sweep` covers, and says when the next of the others expires.
    pub fn count_expired(&self, fetch: &Fetch, after: Lsn, sweep: Sweep) -> (Amount, Timestamp) {
        let (mut amount, mut next) = (Amount::default(), Timestamp::NEVER);
        for pointer in self.waiting_for(fetch, after) {
            if sweep.covers(pointer.entry_number, pointer.expires()) {
                amount.add(Amount::one(pointer.size as usize));
            } else {
                next = next.min(pointer.expires());
            }
        }
        (amount, next)
    }

    /// The entries above `after`, less those that the queue has swept, which the log may not have heard of yet.
    fn waiting_for(&self, fetch: &Fetch, after: Lsn) -> impl Iterator<Item = &Pointer> {
        let (swept, queue) = (fetch.swept, self.queues.get(&fetch.queue));
        let later =
            queue.map(|queue| queue.waiting.range(queue.waiting.partition_point(|one| one.entry_number <= after)..));
        later.into_iter().flatten().filter(move |one| !swept.covers(one.entry_number, one.expires()))
    }

    /// The entries that a request is for, and how far that follows it. They are in at most `bundles` bundles.
    pub fn look_up(&self, fetch: &Fetch, mut bundles: usize) -> (Vec<Pointer>, Lsn) {
        let queue = self.queues.get(&fetch.queue);
        let (candidates, bytes, last): (Vec<_>, _, _) = match fetch.wanted {
            Wanted::Next { after, last, bytes } | Wanted::Skip { after, last, bytes } => {
                let waiting = self.waiting_for(fetch, after);
                (waiting.take_while(|one| one.entry_number <= last).take(LOOKED_UP + 1).collect(), bytes, last)
            }
            Wanted::Expired { sweep, .. } => return (Vec::new(), sweep.last),
            // These are for dead letters, which a cluster does not keep.
            Wanted::Discard { after, .. } | Wanted::NextExpired { after, .. } => return (Vec::new(), after),
            Wanted::Resend { ref positions, bytes } => {
                let sent = BTreeMap::from_iter(
                    queue.iter().flat_map(|queue| queue.in_flight.values()).map(|one| (one.entry_number, one)),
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
                    let through = previous.entry_number;
                    return (found, through);
                }
            }
            size += u64::from(pointer.size);
            found.push(pointer.clone());
        }
        (found, last)
    }

    /// A session's generation changes whenever the session is granted, and an answer from before that is void.
    pub fn generation(&self, session: SessionId) -> Option<u32> {
        self.queues.get(&session).map(|queue| queue.generation)
    }

    /// The node that holds a session, and whether its client is connected.
    pub fn location_of(&self, session: SessionId) -> Option<(NodeId, bool)> {
        self.queues.get(&session).map(|queue| (queue.holder, queue.window > 0))
    }

    /// The entries of every queue, those of groups too.
    pub fn pointers(&self) -> impl Iterator<Item = &Pointer> {
        let of_groups = self.groups.values().flat_map(|group| &group.waiting);
        self.queues.values().flat_map(|queue| queue.pointers()).chain(of_groups)
    }
}

/// In place of a client id, for what is discarded with none at hand.
const ENDED: &str = "(a session that has just ended)";
const RACED: &str = "(a request that two nodes took at once)";

/// The most entries in one answer.
const LOOKED_UP: usize = 8192;

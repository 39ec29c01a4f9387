//! What the records add up to: the one definition of the durable state of sessions and queues.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::auth::StoredLogin;
use crate::base::{Budget, Timestamp};
use crate::broker::dedup::Requests;
use crate::broker::delayed::{DelayedMessage, DelayedSet};
use crate::broker::journal::{
    Amount, ClusterRecord, Description, DiscardedEntries, Lsn, OffsetSet, PartitionId, QueueExpiry, Recipient, Record,
    RepeatGuard, Request, RetainedKey, SessionId, Start, Step, StoredRange, StoredSink, StreamId, Transfer, Unsent,
    WillRef, record,
};
use crate::broker::recovered::{
    StoredExchange, StoredGroup, StoredReplayedExchange, StoredRetainedExchange, StoredSession, StoredSharedExchange,
    StoredStream,
};
use crate::broker::retained::Retained;
use crate::mqtt::{Delivery, Message, MessageRef, Metadata, PacketId, SubscriptionOptions};

pub struct DurableState {
    pub sessions: HashMap<SessionId, Box<DurableSession>>,
    pub groups: HashMap<SessionId, StoredGroup>,
    pub requests: Requests,
    pub streams: BTreeMap<StreamId, StoredStream>,
    /// What is still to be copied to the dead letters, by its number.
    pub discarded: BTreeMap<u64, DiscardedEntries>,
    /// The dead letters that have been queued again.
    pub requeued: OffsetSet,
    pub delayed: DelayedSet,
    pub sinks: BTreeMap<String, StoredSink>,
    /// See [`Recovered::received`](crate::broker::recovered::Recovered::received).
    pub received: BTreeMap<PartitionId, Lsn>,
    pub unsent: Unsent,
    /// The highest session id ever seen, so that none is used twice.
    pub highest_id: SessionId,
    /// Bytes of messages that left their queues in the records applied here.
    pub freed: u64,
    /// Retained messages that have been sent, for whoever has the retained set to [`StoredRetainedExchange::resolve`].
    pub unresolved: Vec<Arc<StoredRetainedExchange>>,
    budget: Budget,
}

impl DurableState {
    /// Copies in flight count against `budget`.
    pub fn new(budget: &Budget) -> Self {
        Self {
            sessions: HashMap::default(),
            groups: HashMap::default(),
            requests: Requests::default(),
            streams: BTreeMap::new(),
            discarded: BTreeMap::new(),
            requeued: OffsetSet::default(),
            delayed: DelayedSet::default(),
            sinks: BTreeMap::new(),
            received: BTreeMap::new(),
            unsent: Unsent::default(),
            highest_id: SessionId(0),
            freed: 0,
            unresolved: Vec::new(),
            budget: budget.clone(),
        }
    }

    pub fn apply(&mut self, lsn: Lsn, record: &Record<'_>) {
        match *record {
            Record::Session { session, ref description } => {
                self.highest_id = self.highest_id.max(session);
                self.sessions.entry(session).or_default().describe(description);
            }
            Record::Group { group: id, filter } => {
                self.highest_id = self.highest_id.max(id);
                self.groups.entry(id).or_insert_with(|| StoredGroup::new(id, filter));
            }
            Record::End { session } => {
                self.highest_id = self.highest_id.max(session);
                self.freed += self.queue(session).map_or(0, |queue| queue.amount.bytes);
                self.sessions.remove(&session);
                self.groups.remove(&session);
            }
            Record::Subscribe { session, filter, options } => self.change(session, |stored| {
                stored.subscriptions.insert(filter.into(), options);
            }),
            Record::Unsubscribe { session, filter } => self.change(session, |stored| {
                stored.subscriptions.remove(filter);
                stored.retained_cursors.remove(filter);
                stored.replays.remove(filter);
            }),
            Record::Publish { repeat_guard, ref request, ref recipients, ref message } => {
                self.publish(lsn, (repeat_guard, request.as_ref()), recipients, message);
            }
            Record::Streamed { repeat_guard, ref request, ref recipients, ref streams, ref entry } => {
                self.publish(lsn, (repeat_guard, request.as_ref()), recipients, &entry.message);
                streams.iter().for_each(|&stream| self.streams.entry(stream).or_default().end += 1);
            }
            Record::Stream { stream, ref definition } => {
                self.streams.entry(stream).or_default().definition = definition.clone();
            }
            Record::Discarded { number, entries: Some(ref entries) } => {
                self.discarded.insert(number, DiscardedEntries::clone(entries));
            }
            Record::Discarded { number, entries: None } => drop(self.discarded.remove(&number)),
            Record::Requeued { ref offsets, first } => {
                self.requeued.insert(offsets.clone());
                self.requeued.forget_before(first);
            }
            Record::Delayed { repeat_guard, id, ref delayed } => {
                repeat_guard.inspect(|&repeat_guard| self.apply_receipt(repeat_guard));
                self.delayed.insert(id, DelayedMessage::new(delayed));
            }
            Record::Sink { name, ref state } => drop(self.sinks.insert(name.into(), StoredSink::clone(state))),
            Record::SinkProgress { name, next } => {
                self.sinks.get_mut(name).into_iter().for_each(|sink| sink.next = next)
            }
            Record::RepeatGuard(repeat_guard) => self.apply_receipt(repeat_guard),
            Record::Request(ref request) => self.requests.replay(request),
            Record::InboundFreed { session, id } => self.change(session, |stored| {
                stored.inbound.remove(&id);
            }),
            // The live retained set stands in for these records, so that its messages are never in memory twice.
            Record::Retain { .. } | Record::Superseded(_) => {}
            Record::Login { session, ref login } => {
                self.change(session, |stored| stored.login = Some(login.clone().into()))
            }
            Record::Cluster(ref record) => self.apply_of_cluster(lsn, record),
            Record::Progress { session, steps } => self.progress(session, steps),
        }
    }

    fn apply_of_cluster(&mut self, lsn: Lsn, record: &ClusterRecord<'_>) {
        match *record {
            ClusterRecord::Send(ref sending) => self.unsent.push(lsn, sending),
            ClusterRecord::Unsent(number, ref sending) => self.unsent.push(number, sending),
            ClusterRecord::Sent(through) => self.unsent.forget_through(through),
            ClusterRecord::Received { from, through } => _ = self.received.insert(from, through),
            ClusterRecord::Transfer { session, transfer } => {
                self.change(session, |stored| stored.set_transfer(transfer))
            }
            ClusterRecord::Check => {}
        }
    }

    #[inline]
    fn publish(
        &mut self,
        lsn: Lsn,
        (repeat_guard, request): (Option<RepeatGuard>, Option<&Request>),
        recipients: &[Recipient],
        message: &MessageRef<'_>,
    ) {
        if let Some(request) = request {
            self.requests.replay(request);
        }
        if let Some(repeat_guard) = repeat_guard {
            self.apply_receipt(repeat_guard);
        }
        for (recipient, position) in recipients.iter().zip(lsn.0..) {
            self.highest_id = self.highest_id.max(recipient.session);
            if let Some((queue, expiry)) = self.queue_with_expiry(recipient.session) {
                queue.push(Lsn(position), message);
                expiry.next = expiry.next.min(message.metadata().expires());
            }
        }
    }

    fn apply_receipt(&mut self, repeat_guard: RepeatGuard) {
        match repeat_guard {
            RepeatGuard::Inbound { session, id } => self.change(session, |stored| {
                stored.inbound.insert(id);
            }),
            RepeatGuard::Will { session } => self.change(session, |stored| stored.will = None),
            RepeatGuard::Delayed { id } => drop(self.delayed.remove(id)),
        }
    }

    fn progress(&mut self, session: SessionId, mut steps: &[u8]) {
        let mut stored = self.sessions.get_mut(&session);
        while let Ok((step, rest)) = postcard::take_from_bytes(steps) {
            steps = rest;
            match step {
                // The group may never have had a record of its own.
                Step::SentCopy { group: Some(group), .. } if !group.is_cluster_group() => {
                    self.highest_id = self.highest_id.max(group)
                }
                Step::SetAside { group, lsn, metadata } => {
                    self.groups.get_mut(&group).map(|group| group.set_aside.insert(lsn, metadata));
                }
                Step::Removed { group, lsn } => {
                    self.groups.get_mut(&group).map(|group| group.set_aside.remove(&lsn));
                }
                Step::Taken { queue, through, amount } => {
                    self.take(queue, through, amount, QueueExpiry::default());
                    stored = self.sessions.get_mut(&session);
                }
                Step::Expired { queue, expiry, amount } => {
                    self.take(queue, Lsn(0), amount, expiry);
                    stored = self.sessions.get_mut(&session);
                }
                _ => {}
            }
            if let Some(stored) = &mut stored {
                stored.step(step, &self.budget, &mut self.unresolved);
            }
        }
    }

    fn take(&mut self, queue: SessionId, through: Lsn, amount: Amount, QueueExpiry { swept, next }: QueueExpiry) {
        self.freed += amount.bytes;
        let Some((queue, expiry)) = self.queue_with_expiry(queue) else { return };
        queue.take(through, amount);
        if swept.last > Lsn(0) {
            expiry.swept = swept;
        }
        // Entries that the step's author had not seen yet may expire before `next`.
        expiry.next = expiry.next.min(next);
        if queue.is_empty() {
            *expiry = QueueExpiry::default();
        }
    }

    /// Finds the retained messages that the records since the last call have put in flight.
    pub fn resolve(&mut self, retained: &Retained) {
        self.unresolved.drain(..).for_each(|exchange| exchange.resolve(retained));
    }

    fn change(&mut self, session: SessionId, change: impl FnOnce(&mut DurableSession)) {
        if let Some(stored) = self.sessions.get_mut(&session) {
            change(stored);
        }
    }

    /// The queue of a session or a group.
    pub fn queue(&mut self, id: SessionId) -> Option<&mut StoredRange> {
        self.queue_with_expiry(id).map(|(queue, _)| queue)
    }

    fn queue_with_expiry(&mut self, id: SessionId) -> Option<(&mut StoredRange, &mut QueueExpiry)> {
        match self.sessions.get_mut(&id) {
            Some(stored) => Some((&mut stored.queue, &mut stored.queue_expiry)),
            None => self.groups.get_mut(&id).map(|group| (&mut group.queue, &mut group.queue_expiry)),
        }
    }

    /// The number of messages in all queues.
    pub fn queued(&self) -> u64 {
        let of_groups = self.groups.values().map(|group| group.queue.amount.count + group.set_aside.len() as u64);
        self.sessions.values().map(|stored| stored.queue.amount.count).chain(of_groups).sum()
    }

    /// The sessions and groups, each in the order of their ids.
    pub fn into_stored(self) -> (Vec<StoredSession>, Vec<StoredGroup>) {
        let sessions = sorted(self.sessions).into_iter().map(|(id, stored)| stored.to_stored(id));
        (sessions.collect(), sorted(self.groups).into_iter().map(|(_, group)| group).collect())
    }
}

/// One session's state, in a form that takes any change in constant time.
#[derive(Default)]
pub struct DurableSession {
    pub client_id: Box<str>,
    user: Option<Box<str>>,
    listener: Box<str>,
    expiry: u32,
    offline_since: Option<Timestamp>,
    will: Option<(u32, Message)>,
    pub login: Option<Box<StoredLogin>>,
    pub subscriptions: HashMap<Box<str>, SubscriptionOptions>,
    pub retained_cursors: HashMap<Box<str>, Vec<u8>>,
    replays: BTreeMap<Box<str>, (StreamId, Start)>,
    pub inbound: HashSet<PacketId>,
    /// The outbound exchanges, each with its rank in sending order.
    pub inflight: HashMap<PacketId, (u64, StoredExchange)>,
    sent: u64,
    pub queue: StoredRange,
    pub queue_expiry: QueueExpiry,
    transfer: Option<Box<(Transfer, Vec<Delivery>)>>,
}

impl DurableSession {
    fn describe(&mut self, description: &Description<'_>) {
        self.client_id = description.client_id.into();
        self.user = description.user.map(Box::from);
        self.listener = description.listener.into();
        self.expiry = description.expiry;
        self.offline_since = description.offline_since;
        self.will = description.will.map(|will| (will.delay, Message::new(&will.message, Budget::unlimited())));
    }

    fn set_transfer(&mut self, transfer: Option<Transfer>) {
        self.transfer = transfer.map(|transfer| Box::new((transfer, Vec::new())));
        if let Some(Transfer::Leaving(_)) = transfer {
            (self.will, self.inbound, self.inflight, self.retained_cursors, self.replays) = Default::default();
        }
    }

    pub fn description(&self) -> Description<'_> {
        Description {
            client_id: &self.client_id,
            user: self.user.as_deref(),
            listener: &self.listener,
            expiry: self.expiry,
            offline_since: self.offline_since,
            will: self.will.as_ref().map(|(delay, message)| WillRef { delay: *delay, message: message.view() }),
        }
    }

    fn step(&mut self, step: Step<'_>, budget: &Budget, unresolved: &mut Vec<Arc<StoredRetainedExchange>>) {
        match step {
            Step::Sent { id, lsn } => self.send(id, StoredExchange::Sent(lsn, Metadata::default())),
            Step::SentEntry { id, lsn, metadata } => self.send(id, StoredExchange::Sent(lsn, metadata)),
            Step::SentShared { id, options, group, lsn, metadata } => {
                self.send(id, StoredExchange::Shared(StoredSharedExchange { options, group, lsn, metadata }.into()));
            }
            Step::SentRetained { id, options, key: RetainedKey { topic, metadata, checksum } } => {
                let key = RetainedKey { topic: topic.into(), metadata, checksum };
                let exchange = Arc::new(StoredRetainedExchange::new(options, key));
                unresolved.push(exchange.clone());
                self.send(id, StoredExchange::Retained(exchange));
            }
            Step::SentReplayed { id, options, stream, offset, metadata } => {
                self.send(
                    id,
                    StoredExchange::Replayed(StoredReplayedExchange { options, stream, offset, metadata }.into()),
                );
            }
            Step::Replaying { filter, stream, from } => drop(self.replays.insert(filter.into(), (stream, from))),
            Step::SentCopy { id, options, group, message } => {
                let copy = Delivery { message: Message::new(&message, budget), options };
                self.send(id, StoredExchange::Copy(copy, group));
            }
            Step::Released { id } => match self.inflight.get_mut(&id) {
                Some((_, exchange)) => *exchange = StoredExchange::Released,
                None => self.send(id, StoredExchange::Released),
            },
            Step::Done { id } => drop(self.inflight.remove(&id)),
            Step::SendingRetained { filter, from } => drop(self.retained_cursors.insert(filter.into(), from.into())),
            Step::SentAllRetained { filter } => drop(self.retained_cursors.remove(filter)),
            Step::Held { options, message } => {
                if let Some((_, held)) = self.transfer.as_deref_mut() {
                    held.push(Delivery { message: Message::new(&message, budget), options });
                }
            }
            // These steps concern queues, and not always the session's own.
            Step::Taken { .. } | Step::SetAside { .. } | Step::Removed { .. } | Step::Expired { .. } => {}
        }
    }

    fn send(&mut self, id: PacketId, exchange: StoredExchange) {
        self.sent += 1;
        self.inflight.insert(id, (self.sent, exchange));
    }

    /// What is in flight, in sending order.
    pub fn exchanges(&self) -> impl Iterator<Item = (PacketId, &StoredExchange)> {
        let mut exchanges: Vec<_> = self.inflight.iter().collect();
        exchanges.sort_unstable_by_key(|(_, (rank, _))| rank);
        exchanges.into_iter().map(|(id, (_, exchange))| (*id, exchange))
    }

    /// Hands `write` the records that restore all but the description and the queue.
    pub fn dump<E>(&self, session: SessionId, mut write: impl FnMut(Record<'_>) -> Result<(), E>) -> Result<(), E> {
        if let Some(login) = self.login.as_deref().cloned() {
            write(Record::Login { session, login })?;
        }
        for (filter, &options) in &self.subscriptions {
            write(Record::Subscribe { session, filter, options })?;
        }
        for &id in &self.inbound {
            write(Record::RepeatGuard(RepeatGuard::Inbound { session, id }))?;
        }
        if let Some(&(transfer, _)) = self.transfer.as_deref() {
            write(Record::Cluster(ClusterRecord::Transfer { session, transfer: Some(transfer) }))?;
        }
        let held = self.transfer.iter().flat_map(|transfer| &transfer.1);
        let held =
            held.map(|Delivery { message, options }| Step::Held { options: options.clone(), message: message.view() });
        let retained_cursors =
            self.retained_cursors.iter().map(|(filter, from)| Step::SendingRetained { filter, from });
        let exchanges = self.exchanges().map(|(id, exchange)| match exchange {
            &StoredExchange::Sent(lsn, Metadata { size: 0, .. }) => Step::Sent { id, lsn },
            &StoredExchange::Sent(lsn, metadata) => Step::SentEntry { id, lsn, metadata },
            StoredExchange::Shared(shared) => {
                let StoredSharedExchange { ref options, group, lsn, metadata } = **shared;
                Step::SentShared { id, options: options.clone(), group, lsn, metadata }
            }
            StoredExchange::Retained(retained) => {
                Step::SentRetained { id, options: retained.options.clone(), key: retained.key() }
            }
            StoredExchange::Replayed(replayed) => {
                let StoredReplayedExchange { ref options, stream, offset, metadata } = **replayed;
                Step::SentReplayed { id, options: options.clone(), stream, offset, metadata }
            }
            StoredExchange::Copy(copy, group) => {
                Step::SentCopy { id, options: copy.options.clone(), group: *group, message: copy.message.view() }
            }
            StoredExchange::Released => Step::Released { id },
        });
        let replays = self.replays.iter().map(|(filter, &(stream, from))| Step::Replaying { filter, stream, from });
        write_steps(
            session,
            retained_cursors.chain(replays).chain(exchanges).chain(held).chain(expiry_step(session, self.queue_expiry)),
            write,
        )
    }

    pub fn to_stored(&self, id: SessionId) -> StoredSession {
        let mut inbound: Vec<_> = self.inbound.iter().copied().collect();
        inbound.sort_unstable();
        StoredSession {
            id,
            inflight: self.exchanges().map(|(id, exchange)| (id, exchange.clone())).collect(),
            client_id: (*self.client_id).into(),
            user: self.user.as_deref().map(Arc::from),
            listener: (*self.listener).into(),
            expiry: self.expiry,
            offline_since: self.offline_since,
            will: self.will.clone(),
            login: self.login.clone(),
            subscriptions: sorted(self.subscriptions.clone()),
            retained_cursors: sorted(self.retained_cursors.clone()),
            replays: self.replays.clone().into_iter().collect(),
            inbound,
            queue: self.queue,
            queue_expiry: self.queue_expiry,
            transfer: self.transfer.clone(),
        }
    }
}

fn expiry_step(queue: SessionId, expiry: QueueExpiry) -> Option<Step<'static>> {
    (expiry != QueueExpiry::default()).then_some(Step::Expired { queue, expiry, amount: Amount::default() })
}

/// Hands `write` the steps, a few to a record.
fn write_steps<'a, E>(
    session: SessionId,
    steps: impl Iterator<Item = Step<'a>>,
    mut write: impl FnMut(Record<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let (mut steps, mut encoded) = (steps.peekable(), Vec::new());
    while let Some(step) = steps.next() {
        record::encode(&step, &mut encoded);
        if encoded.len() >= STEP_BYTES || steps.peek().is_none() {
            write(Record::Progress { session, steps: &encoded })?;
            encoded.clear();
        }
    }
    Ok(())
}

impl StoredGroup {
    /// Hands `write` the records that restore all but the filter and the queue.
    pub fn dump<E>(&self, write: impl FnMut(Record<'_>) -> Result<(), E>) -> Result<(), E> {
        let set_aside = self.set_aside.iter().map(|(&lsn, &metadata)| Step::SetAside { group: self.id, lsn, metadata });
        write_steps(self.id, set_aside.chain(expiry_step(self.id, self.queue_expiry)), write)
    }
}

fn sorted<K: Ord, V>(map: HashMap<K, V>) -> Vec<(K, V)> {
    let mut pairs: Vec<_> = map.into_iter().collect();
    pairs.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    pairs
}

/// A record of a checkpoint takes no more steps once they are this long.
const STEP_BYTES: usize = 1024;

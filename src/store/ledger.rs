//! What the records add up to: the one definition of the durable state of sessions and queues.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::budget::Budget;
use crate::dedup::Requests;
use crate::journal::record::{self, Description, Extent, Receipt, Step, WillRef};
use crate::journal::{Lsn, Record, SessionId};
use crate::message::{Delivery, Message, PacketId, SubscriptionOptions};
use crate::time::Timestamp;

pub struct Ledger {
    pub sessions: HashMap<SessionId, Box<Account>>,
    pub groups: HashMap<SessionId, StoredGroup>,
    pub requests: Requests,
    /// The highest id ever seen, so that none is used twice.
    pub highest: SessionId,
    /// Bytes of messages that left their queues in the records applied here.
    pub released: u64,
    budget: Budget,
}

impl Ledger {
    /// Copies in flight count against `budget`.
    pub fn new(budget: &Budget) -> Self {
        let (sessions, groups, requests) = Default::default();
        Self { sessions, groups, requests, highest: SessionId(0), released: 0, budget: budget.clone() }
    }

    pub fn apply(&mut self, lsn: Lsn, record: &Record<'_>) {
        match *record {
            Record::Session { session, ref description } => {
                self.highest = self.highest.max(session);
                self.sessions.entry(session).or_default().describe(description);
            }
            Record::Group { group: id, filter } => {
                self.highest = self.highest.max(id);
                self.groups.entry(id).or_insert(StoredGroup { id, filter: filter.into(), queue: Extent::default() });
            }
            Record::End { session } => {
                self.highest = self.highest.max(session);
                self.released += self.queue(session).map_or(0, |queue| queue.tally.bytes);
                self.sessions.remove(&session);
                self.groups.remove(&session);
            }
            Record::Subscribe { session, filter, options } => self.change(session, |account| {
                account.subscriptions.insert(filter.into(), options);
            }),
            Record::Unsubscribe { session, filter } => self.change(session, |account| {
                account.subscriptions.remove(filter);
                account.replays.remove(filter);
            }),
            Record::Publish { receipt, ref request, ref recipients, ref message } => {
                request.iter().for_each(|request| self.requests.replay(request));
                receipt.into_iter().for_each(|receipt| self.note(receipt));
                for (recipient, position) in recipients.iter().zip(lsn.0..) {
                    self.highest = self.highest.max(recipient.session);
                    if let Some(queue) = self.queue(recipient.session) {
                        queue.push(Lsn(position), message);
                    }
                }
            }
            Record::Receipt(receipt) => self.note(receipt),
            Record::Request(ref request) => self.requests.replay(request),
            Record::InboundFreed { session, id } => self.change(session, |account| {
                account.inbound.remove(&id);
            }),
            // The live set stands in for these, so that the retained messages are never in memory twice.
            Record::Retain { .. } => {}
            Record::Note(_) => {}
            Record::Progress { session, steps } => self.progress(session, steps),
        }
    }

    fn note(&mut self, receipt: Receipt) {
        match receipt {
            Receipt::Inbound { session, id } => self.change(session, |account| {
                account.inbound.insert(id);
            }),
            Receipt::Will { session } => self.change(session, |account| account.will = None),
        }
    }

    fn progress(&mut self, session: SessionId, mut steps: &[u8]) {
        let mut account = self.sessions.get_mut(&session);
        while let Ok((step, rest)) = postcard::take_from_bytes(steps) {
            steps = rest;
            // The group may never have had a record of its own.
            if let Step::SentCopy { group: Some(group), .. } = step {
                self.highest = self.highest.max(group);
            }
            if let Step::Taken { queue, through, tally } = step {
                self.released += tally.bytes;
                self.queue(queue).into_iter().for_each(|queue| queue.take(through, tally));
                account = self.sessions.get_mut(&session);
            } else if let Some(account) = &mut account {
                account.step(step, &self.budget);
            }
        }
    }

    fn change(&mut self, session: SessionId, change: impl FnOnce(&mut Account)) {
        if let Some(account) = self.sessions.get_mut(&session) {
            change(account);
        }
    }

    /// The queue of a session or a group.
    pub fn queue(&mut self, id: SessionId) -> Option<&mut Extent> {
        match self.sessions.get_mut(&id) {
            Some(account) => Some(&mut account.queue),
            None => self.groups.get_mut(&id).map(|group| &mut group.queue),
        }
    }

    /// The number of messages in all queues.
    pub fn queued(&self) -> u64 {
        let of_sessions = self.sessions.values().map(|account| account.queue);
        of_sessions.chain(self.groups.values().map(|group| group.queue)).map(|queue| queue.tally.count).sum()
    }

    /// The sessions and groups, each in the order of their ids.
    pub fn into_stored(self) -> (Vec<StoredSession>, Vec<StoredGroup>) {
        let sessions = sorted(self.sessions).into_iter().map(|(id, account)| account.to_stored(id));
        (sessions.collect(), sorted(self.groups).into_iter().map(|(_, group)| group).collect())
    }
}

/// One session's state, in a form that takes any change in constant time.
#[derive(Default)]
pub struct Account {
    pub client_id: Box<str>,
    user: Option<Box<str>>,
    listener: Box<str>,
    expiry: u32,
    offline_since: Option<Timestamp>,
    will: Option<(u32, Message)>,
    pub subscriptions: HashMap<Box<str>, SubscriptionOptions>,
    pub replays: HashMap<Box<str>, Vec<u8>>,
    pub inbound: HashSet<PacketId>,
    /// Each with its rank in sending order.
    pub inflight: HashMap<PacketId, (u64, Flight)>,
    sent: u64,
    pub queue: Extent,
}

impl Account {
    fn describe(&mut self, description: &Description<'_>) {
        self.client_id = description.client_id.into();
        self.user = description.user.map(Box::from);
        self.listener = description.listener.into();
        self.expiry = description.expiry;
        self.offline_since = description.offline_since;
        self.will = description.will.map(|will| (will.delay, Message::new(&will.message, Budget::unlimited())));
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

    fn step(&mut self, step: Step<'_>, budget: &Budget) {
        match step {
            Step::Sent { id, lsn } => self.send(id, Flight::Sent(lsn)),
            Step::SentCopy { id, terms, group, message } => {
                self.send(id, Flight::Copy(Delivery { message: Message::new(&message, budget), terms }, group));
            }
            Step::Released { id } => match self.inflight.get_mut(&id) {
                Some((_, flight)) => *flight = Flight::Released,
                None => self.send(id, Flight::Released),
            },
            Step::Done { id } => drop(self.inflight.remove(&id)),
            Step::Replaying { filter, from } => drop(self.replays.insert(filter.into(), from.into())),
            Step::Replayed { filter } => drop(self.replays.remove(filter)),
            // It may name another queue, so the ledger applies it.
            Step::Taken { .. } => {}
        }
    }

    fn send(&mut self, id: PacketId, flight: Flight) {
        self.sent += 1;
        self.inflight.insert(id, (self.sent, flight));
    }

    /// What is in flight, in sending order.
    pub fn flights(&self) -> impl Iterator<Item = (PacketId, &Flight)> {
        let mut flights: Vec<_> = self.inflight.iter().collect();
        flights.sort_unstable_by_key(|(_, (rank, _))| rank);
        flights.into_iter().map(|(id, (_, flight))| (*id, flight))
    }

    /// Hands `write` the records that restore all but the description and the queue.
    pub fn parts<E>(&self, session: SessionId, mut write: impl FnMut(Record<'_>) -> Result<(), E>) -> Result<(), E> {
        for (filter, &options) in &self.subscriptions {
            write(Record::Subscribe { session, filter, options })?;
        }
        for &id in &self.inbound {
            write(Record::Receipt(Receipt::Inbound { session, id }))?;
        }
        let replays = self.replays.iter().map(|(filter, from)| Step::Replaying { filter, from });
        let flights = self.flights().map(|(id, flight)| match flight {
            Flight::Sent(lsn) => Step::Sent { id, lsn: *lsn },
            Flight::Copy(copy, group) => {
                Step::SentCopy { id, terms: copy.terms.clone(), group: *group, message: copy.message.view() }
            }
            Flight::Released => Step::Released { id },
        });
        let mut steps = Vec::new();
        replays.chain(flights).try_for_each(|step| {
            steps.clear();
            record::encode(&step, &mut steps);
            write(Record::Progress { session, steps: &steps })
        })
    }

    pub fn to_stored(&self, id: SessionId) -> StoredSession {
        let mut inbound: Vec<_> = self.inbound.iter().copied().collect();
        inbound.sort_unstable();
        StoredSession {
            id,
            inflight: self.flights().map(|(id, flight)| (id, flight.clone())).collect(),
            client_id: (*self.client_id).into(),
            user: self.user.as_deref().map(Arc::from),
            listener: (*self.listener).into(),
            expiry: self.expiry,
            offline_since: self.offline_since,
            will: self.will.clone(),
            subscriptions: sorted(self.subscriptions.clone()),
            replays: sorted(self.replays.clone()),
            inbound,
            queue: self.queue,
        }
    }
}

#[derive(Debug)]
pub struct StoredSession {
    pub id: SessionId,
    pub client_id: Arc<str>,
    pub user: Option<Arc<str>>,
    pub listener: Arc<str>,
    pub expiry: u32,
    pub offline_since: Option<Timestamp>,
    /// The Will Delay Interval and the Will.
    pub will: Option<(u32, Message)>,
    pub subscriptions: Vec<(Box<str>, SubscriptionOptions)>,
    /// Filters whose retained messages are still owed, each with the topic to go on from.
    pub replays: Vec<(Box<str>, Vec<u8>)>,
    /// The client's open QoS 2 exchanges, ascending.
    pub inbound: Vec<PacketId>,
    /// In sending order.
    pub inflight: Vec<(PacketId, Flight)>,
    pub queue: Extent,
}

/// An outbound exchange that is not over.
#[derive(Clone, Debug)]
pub enum Flight {
    /// The entry at this position of the session's queue.
    Sent(Lsn),
    /// A message from elsewhere, with the Shared Subscription that it came from.
    Copy(Delivery, Option<SessionId>),
    /// Only PUBREL is owed.
    Released,
}

/// The queue of a Shared Subscription.
#[derive(Debug)]
pub struct StoredGroup {
    pub id: SessionId,
    pub filter: Box<str>,
    pub queue: Extent,
}

fn sorted<K: Ord, V>(map: HashMap<K, V>) -> Vec<(K, V)> {
    let mut pairs: Vec<_> = map.into_iter().collect();
    pairs.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    pairs
}

//! Shared Subscriptions (section 4.8.2).
//!
//! A message goes to the next member that is online and has room. If there is none it waits in the group's own queue,
//! not in a member's, so it goes to whichever member has room first and is never stranded with one that stays away.
//! In a cluster that queue is part of what the nodes share, and only QoS 0 is handed out here.

use std::sync::Arc;

use parking_lot::Mutex;

use super::outbound::Source;
use super::queue::Queue;
use super::{Backlog, Environment, Locked, Owner, Placement, Session, Shortage, Turn};
use crate::journal::record::{self, Extent, Recipient, Tally};
use crate::journal::{Fetched, Lsn, Record, SessionId, Urgency};
use crate::message::{Delivery, Parcel, QoS, SubscriptionOptions, Terms};
use crate::observe::{Discard, DiscardCounts};

pub struct Group {
    pub id: SessionId,
    /// The whole filter, with `$share/{ShareName}/`.
    pub filter: Arc<str>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    members: Vec<Member>,
    /// Whose turn it is.
    next: usize,
    /// How many members subscribed above QoS 0, and how many of those are durable.
    reliable: usize,
    durable: usize,
    /// Sessions that went offline with messages of this group unacknowledged.
    debtors: Vec<Arc<Session>>,
    queue: Queue,
    discards: Option<Arc<DiscardCounts>>,
    stored: bool,
}

struct Member {
    session: Arc<Session>,
    options: SubscriptionOptions,
}

/// A group under its lock.
pub struct LockedGroup<'a> {
    group: &'a Arc<Group>,
    state: parking_lot::MutexGuard<'a, State>,
}

impl Group {
    pub fn new(id: SessionId, filter: &str) -> Arc<Self> {
        Arc::new(Self { id, filter: filter.into(), state: Mutex::default() })
    }

    pub fn lock<'a>(self: &'a Arc<Self>) -> LockedGroup<'a> {
        LockedGroup { group: self, state: self.state.lock() }
    }
}

impl LockedGroup<'_> {
    pub fn restore(&mut self, queue: Extent, env: &Environment) {
        self.register(env);
        self.state.queue = Queue::restored(queue);
    }

    /// Adds a member, or replaces its options. It draws from the queue once its SUBACK has gone.
    pub fn join(&mut self, session: &Arc<Session>, options: SubscriptionOptions, turn: &mut Turn<'_>) {
        self.leave(session, turn);
        let reliable = options.qos != QoS::AtMostOnce;
        self.state.reliable += usize::from(reliable);
        self.state.durable += usize::from(reliable && session.is_durable());
        self.state.members.push(Member { session: session.clone(), options });
        if turn.is_clustered() {
            let mut state = session.lock().state;
            (state.journaled, state.is_member) = (state.journaled || reliable, true);
        } else {
            session.lock().invite(self.group);
        }
    }

    pub fn leave(&mut self, session: &Session, turn: &mut Turn<'_>) {
        turn.work += self.state.members.len() / 8;
        let state = &mut *self.state;
        for Member { session, options } in state.members.extract_if(.., |member| member.session.id == session.id) {
            let reliable = options.qos != QoS::AtMostOnce;
            state.reliable -= usize::from(reliable);
            state.durable -= usize::from(reliable && session.is_durable());
            session.lock().state.work.iter_mut().for_each(|work| drop(work.invitations.remove(&self.group.id)));
        }
    }

    pub fn members(&self) -> impl Iterator<Item = (&Arc<Session>, SubscriptionOptions)> {
        self.state.members.iter().map(|member| (&member.session, member.options))
    }

    pub fn backlog(&self) -> Backlog {
        self.state.queue.backlog()
    }

    pub fn is_deserted(&self) -> bool {
        self.state.members.is_empty()
    }

    /// Discards what a deserted group holds.
    pub fn end(&mut self, turn: &mut Turn<'_>) {
        let queued = std::mem::take(&mut self.state.queue).tally();
        self.state.debtors.clear();
        self.discard(Discard::SessionEnded, queued.count, turn);
        if let Some(store) = turn.env.store.as_ref().filter(|_| self.state.stored) {
            store.owners.remove(&self.group.id);
            store.journal.release(queued.bytes);
            turn.record(&Record::End { session: self.group.id }, Urgency::Now);
        }
    }

    /// Takes a message that matched the group's filter. `terms` has the message's QoS and RETAIN.
    pub fn offer(&mut self, parcel: &mut Parcel<'_>, terms: &Terms, turn: &mut Turn<'_>) -> Placement {
        if terms.qos == QoS::AtMostOnce || self.state.reliable == 0 {
            if !self.hand_out(parcel, terms, turn, |_| {}) {
                self.divert(parcel, terms, turn);
            }
            return Placement::Settled;
        }
        let durable = self.state.durable > 0;
        if !durable && self.state.queue.can_be_passed() && self.hand_out(parcel, terms, turn, |_| {}) {
            return Placement::Settled;
        }
        let placement = self.state.queue.push(parcel, terms, durable, turn);
        if placement == Placement::Settled {
            self.maintain(turn);
        } else if !self.state.stored {
            self.register(turn.env);
            turn.record(&Record::Group { group: self.group.id, filter: &self.group.filter }, Urgency::Now);
        }
        placement
    }

    /// Takes a message in a cluster. Returns the members that may not read it, if it is for the cluster to hand out.
    pub fn share(
        &mut self,
        parcel: &mut Parcel<'_>,
        terms: &Terms,
        must_wait: bool,
        turn: &mut Turn<'_>,
    ) -> Option<Vec<SessionId>> {
        let State { members, reliable, .. } = &*self.state;
        let is_reliable = terms.qos != QoS::AtMostOnce && *reliable > 0;
        if must_wait && !is_reliable && turn.admits_in_cluster(&self.group.filter).is_err() {
            self.discard(Discard::OverQuota, 1, turn);
            return None;
        } else if must_wait || is_reliable {
            turn.work += members.len();
            let barred = members.iter().filter(|member| !member.session.may_read(parcel.message.topic()));
            return Some(barred.map(|member| member.session.id).collect());
        }
        self.divert(parcel, terms, turn);
        None
    }

    /// Whether [`Self::offer`] can take a QoS 1 or 2 message of `size` without loss.
    pub fn admits(&self, size: usize, turn: &mut Turn<'_>) -> Result<(), Shortage> {
        let has_room = |member: &Member| member.session.lock().has_room_for_shared(QoS::AtLeastOnce);
        let State { queue, members, reliable, durable, .. } = &*self.state;
        turn.work += members.len();
        if *reliable > 0 && turn.is_clustered() {
            return turn.admits_in_cluster(&self.group.filter);
        } else if *reliable == 0 || (*durable == 0 && queue.can_be_passed() && members.iter().any(has_room)) {
            return Ok(());
        }
        queue.admits(*durable > 0, size, turn)
    }

    /// Takes a message that has come through the journal.
    pub fn arrive(&mut self, lsn: Lsn, parcel: &mut Parcel<'_>, terms: &Terms, turn: &mut Turn<'_>) {
        let size = parcel.message.size();
        self.state.queue.arrive(size);
        let leave = |queue: &mut Queue| queue.note_taken(lsn, Tally::one(size));
        if self.state.queue.is_empty() && parcel.message.is_expired(turn.now) {
            leave(&mut self.state.queue);
            self.discard(Discard::Expired, 1, turn);
        } else if !(self.state.queue.is_empty() && self.hand_out(parcel, terms, turn, leave)) {
            self.state.queue.keep(lsn, parcel, terms, true, turn);
        }
        self.maintain(turn);
    }

    /// Takes the store's answer to a request.
    pub fn absorb(&mut self, mut fetched: Fetched, turn: &mut Turn<'_>) {
        let losses = self.state.queue.absorb(&mut fetched, true, turn);
        self.discard(Discard::OverQuota, losses.over_quota, turn);
        self.discard(Discard::Missing, losses.missing, turn);
        self.drain(turn);
    }

    /// Hands out waiting messages while any member has room.
    pub fn drain(&mut self, turn: &mut Turn<'_>) {
        while let Some(entry) = self.state.queue.front() {
            let delivery = entry.delivery.clone();
            let mut parcel = Parcel::owned(&delivery.message);
            if parcel.message.is_expired(turn.now) {
                self.state.queue.pop();
                self.discard(Discard::Expired, 1, turn);
            } else if !self.hand_out(&mut parcel, &delivery.terms, turn, |queue| drop(queue.pop())) {
                break;
            }
        }
        self.maintain(turn);
    }

    /// Notes that `session`, which is offline, holds unacknowledged messages of this group.
    pub fn add_debtor(&mut self, session: &Arc<Session>) {
        if self.state.debtors.iter().all(|debtor| debtor.id != session.id) {
            self.state.debtors.push(session.clone());
        }
    }

    /// Takes back what offline sessions hold, if a member is there to be given it. Otherwise they keep it, to be
    /// resent under the same identifiers.
    pub fn collect_debts(&mut self, turn: &mut Turn<'_>) {
        if !self.state.debtors.is_empty() && self.state.members.iter().any(|member| member.session.lock().is_online()) {
            for debtor in std::mem::take(&mut self.state.debtors) {
                if !debtor.lock().is_online() {
                    self.take_back(&debtor, turn);
                }
            }
        }
    }

    /// Takes back the QoS 1 messages that `session` has not acknowledged.
    pub fn take_back(&mut self, session: &Arc<Session>, turn: &mut Turn<'_>) {
        self.state.debtors.retain(|debtor| debtor.id != session.id);
        if self.is_deserted() {
            return;
        }
        let mut index = 0;
        loop {
            let Some(delivery) = session.lock().give_back(self.group, &mut index) else { break };
            let mut parcel = Parcel::owned(&delivery.message);
            let terms = Terms { qos: QoS::AtLeastOnce, retain: parcel.message.retain, ..Terms::default() };
            if parcel.message.is_expired(turn.now) {
                self.discard(Discard::Expired, 1, turn);
            } else if self.offer(&mut parcel, &terms, turn) != Placement::Settled {
                let recipients = [Recipient { session: self.group.id, terms }].into_iter().collect();
                turn.stage(&Record::Publish { receipt: None, request: None, recipients, message: parcel.message });
            }
        }
        // Recorded behind the messages, so that a crash in between repeats them rather than loses them.
        session.lock().flush(turn);
    }

    /// Gives a message to the next member with room, and then calls `leave` on the queue. Members passed over are
    /// invited to come back when they have room. Returns false if the message is to wait.
    fn hand_out(
        &mut self,
        parcel: &mut Parcel<'_>,
        published: &Terms,
        turn: &mut Turn<'_>,
        leave: impl FnOnce(&mut Queue),
    ) -> bool {
        let State { members, next, queue, durable, .. } = &mut *self.state;
        let (mut has_reader, mut holds_up) = (false, false);
        for index in rotation(*next, members.len()) {
            let Member { session, options } = &members[index];
            turn.work += 1;
            let (terms, mut member) = (options.terms(published.qos, published.retain), session.lock());
            let may_read = member.may_read(parcel.message.topic());
            has_reader |= may_read;
            if !member.has_room_for_shared(terms.qos) {
                if published.qos != QoS::AtMostOnce {
                    member.invite(self.group);
                }
                continue;
            } else if !may_read {
                holds_up = true;
                continue;
            }
            *next = index + 1;
            leave(queue);
            // What a member with a clean session holds at a crash must return to the durable ones.
            if *durable > 0 && terms.qos == QoS::AtLeastOnce && !member.is_stored() {
                member.describe(0, None, None, turn);
            }
            member.send(parcel, &terms, Source::Shared(self.group), turn);
            // Leaving the group's queue and entering the member's window are one record, made under the group's lock.
            if member.is_stored()
                && let Some(taken) = queue.take_step(self.group.id, turn)
            {
                member.record_step(&taken);
                member.flush(turn);
            }
            return true;
        }
        let must_leave = holds_up || (!has_reader && !members.is_empty());
        if must_leave {
            leave(queue);
            self.divert(parcel, published, turn);
        }
        must_leave
    }

    /// Gives a message to the own queue of the next member that may read it, one that is online if there is any.
    ///
    /// That is for QoS 0, which never waits in the group's queue, and for a message that only some members may read,
    /// which would hold up another that has room.
    fn divert(&mut self, parcel: &mut Parcel<'_>, published: &Terms, turn: &mut Turn<'_>) {
        let State { members, next, .. } = &mut *self.state;
        turn.work += members.len();
        let may_read = |index: &usize| members[*index].session.may_read(parcel.message.topic());
        let lasts =
            |index: &usize| members[*index].session.is_durable() && members[*index].options.qos != QoS::AtMostOnce;
        // Its publisher has been told that it is safe.
        let must_last =
            published.qos != QoS::AtMostOnce && (0..members.len()).any(|index| lasts(&index) && may_read(&index));
        let mut readers =
            rotation(*next, members.len()).filter(|index| may_read(index) && (!must_last || lasts(index)));
        let online = readers.clone().find(|&index| members[index].session.lock().is_present());
        let Some(index) = online.or_else(|| readers.next()) else { return self.discard(Discard::Denied, 1, turn) };
        let Member { session, options } = &members[index];
        let terms = options.terms(published.qos, published.retain);
        if online.is_none() && terms.qos == QoS::AtMostOnce {
            return self.discard(Discard::Offline, 1, turn);
        }
        *next = index + 1;
        if session.lock().offer(parcel, &terms, turn) != Placement::Settled {
            let recipients = [Recipient { session: session.id, terms }].into_iter().collect();
            // Recorded before the group's queue is said to be without it.
            turn.record(
                &Record::Publish { receipt: None, request: None, recipients, message: parcel.message },
                Urgency::Now,
            );
        }
    }

    fn maintain(&mut self, turn: &mut Turn<'_>) {
        let id = self.group.id;
        let shed = self.state.queue.maintain(id, true, turn);
        self.discard(Discard::OverQuota, shed, turn);
        if let Some(taken) = self.state.queue.take_step(id, turn) {
            let mut steps = Vec::new();
            record::encode(&taken, &mut steps);
            turn.record(&Record::Progress { session: id, steps: &steps }, Urgency::Lazy);
        }
    }

    fn register(&mut self, env: &Environment) {
        if let Some(store) = &env.store {
            store.owners.insert(self.group.id, Owner::Group(self.group.clone()));
            self.state.stored = true;
        }
    }

    fn discard(&mut self, reason: Discard, messages: u64, turn: &Turn<'_>) {
        turn.env.discards.count(&mut self.state.discards, &self.group.filter, reason, messages);
    }
}

impl Locked<'_> {
    /// The groups that asked this session to come back when it has room, if it has.
    pub fn take_invitations(&mut self) -> Vec<Arc<Group>> {
        let has_room = self.has_room_for_shared(QoS::AtLeastOnce);
        self.state
            .work
            .as_mut()
            .filter(|_| has_room)
            .map(|work| std::mem::take(&mut work.invitations).into_values().collect())
            .unwrap_or_default()
    }

    /// The groups whose messages are in flight here.
    pub fn creditors(&self) -> Vec<Arc<Group>> {
        let mut groups: Vec<_> = self.state.inflight.iter().filter_map(|flight| flight.group().cloned()).collect();
        groups.sort_by_key(|group| group.id);
        groups.dedup_by_key(|group| group.id);
        groups
    }

    fn invite(&mut self, group: &Arc<Group>) {
        self.work().invitations.entry(group.id).or_insert_with(|| group.clone());
    }

    fn has_room_for_shared(&self, qos: QoS) -> bool {
        let keeps_up = self.state.link.as_ref().is_some_and(|link| !link.blocked && link.eviction.is_none());
        keeps_up && self.has_room(qos) && !self.has_overflow()
    }

    /// Ends the first flight from `index` on that came from `group`, and returns its message.
    fn give_back(&mut self, group: &Group, index: &mut usize) -> Option<Delivery> {
        while self.state.inflight.get(*index)?.group().is_none_or(|from| from.id != group.id) {
            *index += 1;
        }
        Some(self.finish(*index)?.kept?.delivery)
    }
}

/// Every index below `count`, starting at `first`.
fn rotation(first: usize, count: usize) -> impl Iterator<Item = usize> + Clone {
    (first..count).chain(0..count.min(first))
}

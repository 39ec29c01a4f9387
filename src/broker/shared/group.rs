//! One Shared Subscription: its members, and the messages that wait for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::members::Members;
use super::set_aside::{ReservedFor, SetAside};
use crate::broker::consumer::Consumer;
use crate::broker::discarding::Addressee;
use crate::broker::environment::Environment;
use crate::broker::journal::{Amount, Fetched, Lsn, Record, SessionId, Step, Urgency};
use crate::broker::queue::{
    Backlog, Discarded, Persistence, Queue, QuotaExceeded, SpaceNeeded, Steps, has_room_in_memory, is_short_of_memory,
};
use crate::broker::recovered::StoredGroup;
use crate::broker::session::{GroupMessage, Session};
use crate::broker::turn::Turn;
use crate::config::Overflow;
use crate::mqtt::{DeliveryOptions, MessageRef, QoS, RoutedMessage, SubscriptionOptions, TopicName};
use crate::observe::{Discard, DiscardCounts};

pub struct Group {
    pub id: SessionId,
    /// The whole filter, with `$share/{ShareName}/`.
    pub filter: Arc<str>,
    state: Mutex<GroupState>,
}

#[derive(Default)]
pub(super) struct GroupState {
    pub members: Members,
    /// Sessions that went offline with messages of this group unacknowledged.
    pub offline_holders: BTreeMap<SessionId, Arc<Session>>,
    pub waiting: WaitingMessages,
    discards: Option<Arc<DiscardCounts>>,
    stored: bool,
}

/// The messages that no member has yet. Those that were set aside are older than those in the queue.
#[derive(Default)]
pub(super) struct WaitingMessages {
    pub queue: Queue,
    pub set_aside: SetAside,
    pub steps: Steps,
}

/// A group under its lock.
pub struct LockedGroup<'a> {
    pub(super) group: &'a Arc<Group>,
    pub(super) state: parking_lot::MutexGuard<'a, GroupState>,
}

impl Group {
    pub fn new(id: SessionId, filter: &str) -> Arc<Self> {
        Arc::new(Self { id, filter: filter.into(), state: Mutex::default() })
    }

    pub fn lock<'a>(self: &'a Arc<Self>) -> LockedGroup<'a> {
        LockedGroup { group: self, state: self.state.lock() }
    }
}

impl Consumer for Group {
    fn handle_committed(
        self: Arc<Self>,
        lsn: Lsn,
        routed: &mut RoutedMessage<'_>,
        options: &DeliveryOptions,
        turn: &mut Turn<'_>,
    ) {
        let mut group = self.lock();
        let (size, waiting) = (routed.message.size(), &mut group.state.waiting);
        waiting.queue.end_transit(size);
        let is_next = waiting.queue.is_empty() && waiting.set_aside.front(None).is_none();
        let leave = |waiting: &mut WaitingMessages| waiting.queue.note_taken(lsn, Amount::one(size));
        if !(is_next && group.hand_out(routed, options, Some(lsn), turn, leave)) {
            let has_online_member = !group.state.members.online.is_empty();
            group.state.waiting.queue.push_stored(lsn, routed, options, has_online_member, turn);
        }
        group.maintain(turn);
    }

    fn handle_fetched(self: Arc<Self>, mut fetched: Fetched, turn: &mut Turn<'_>) {
        let mut group = self.lock();
        let has_online_member = !group.state.members.online.is_empty();
        let discarded = group.state.waiting.queue.handle_fetched(&mut fetched, has_online_member, turn);
        group.count_discarded(discarded, turn);
        for missing in group.state.waiting.set_aside.handle_fetched(fetched) {
            group.state.waiting.note_removed(self.id, &missing);
            group.discard().count(Discard::Missing, 1, turn);
        }
        group.hand_out_waiting(turn);
        group.unload_if_all_offline();
    }

    fn sweep(self: Arc<Self>, turn: &mut Turn<'_>) {
        let mut group = self.lock();
        let waiting = &mut group.state.waiting;
        let (expired, next) = waiting.set_aside.take_expired(turn.now);
        waiting.queue.begin_sweep();
        waiting.queue.note_expiry(next);
        expired.iter().for_each(|aside| group.discard_set_aside(aside, Discard::Expired, turn));
        group.hand_out_waiting(turn);
    }
}

impl LockedGroup<'_> {
    /// Which members may read the messages that were set aside is found out anew.
    pub fn restore(&mut self, stored: StoredGroup, turn: &mut Turn<'_>) {
        self.register(turn.env);
        self.state.waiting.queue = Queue::restored(stored.queue, stored.queue_expiry);
        for (lsn, metadata) in stored.set_aside {
            self.state.waiting.add_set_aside(None, GroupMessage { lsn: Some(lsn), metadata, message: None }, turn);
        }
        self.schedule_sweep(turn);
    }

    /// Adds a member, or replaces its options. It is given waiting messages once its SUBACK has gone.
    pub fn join(&mut self, session: &Arc<Session>, options: SubscriptionOptions, turn: &mut Turn<'_>) {
        self.state.members.remove(session.id, turn);
        let mut member = session.lock();
        self.state.members.insert(session, options, member.is_present());
        if member.is_present() {
            member.call_back(self.group.id);
            // What waits for a member that is away must not be withheld from one that is here.
            let GroupState { members, waiting, .. } = &mut *self.state;
            waiting.set_aside.reopen_if(|reader, topics| {
                turn.work += topics.len();
                members.is_offline(reader)
                    && topics.iter().any(|topic| member.may_read(TopicName::from_validated(topic)))
            });
        }
    }

    /// For a member whose client has connected or gone.
    pub fn note_presence(&mut self, id: SessionId, turn: &mut Turn<'_>) {
        let Some(member) = self.state.members.remove(id, turn) else { return };
        self.join(&member.session, member.options, turn);
        let GroupState { members, waiting, .. } = &mut *self.state;
        waiting.set_aside.unload(Some(id));
        let mut has_other_reader = |topic: &[u8]| {
            turn.work += members.online.len();
            members.online.iter().any(|other| other.session.may_read(TopicName::from_validated(topic)))
        };
        if members.is_offline(id) && waiting.set_aside.topics_for(id).any(&mut has_other_reader) {
            waiting.set_aside.reopen(Some(id)..=Some(id));
            self.hand_out_waiting(turn);
        }
        self.unload_if_all_offline();
    }

    pub fn leave(&mut self, id: SessionId, turn: &mut Turn<'_>) {
        let Some(member) = self.state.members.remove(id, turn) else { return };
        member.session.lock().cancel_call_back(self.group.id);
        self.unload_if_all_offline();
        if self.state.waiting.set_aside.front(Some(id)).is_some() && !self.has_no_members() {
            self.state.waiting.set_aside.reopen(Some(id)..=Some(id));
            self.hand_out_waiting(turn);
        }
    }

    /// For when the members' rights may have changed.
    pub fn recheck_rights(&mut self, turn: &mut Turn<'_>) {
        if turn.partition.is_some() {
            let policies = turn.settings.listener_policies.load();
            self.state.members.iter().for_each(|member| member.session.lock().renew_remote_member(&policies));
        }
        self.state.waiting.set_aside.reopen(..);
        self.hand_out_waiting(turn);
    }

    pub fn members(&self) -> impl Iterator<Item = (&Arc<Session>, SubscriptionOptions)> {
        self.state.members.iter().map(|member| (&member.session, member.options))
    }

    /// Whether a member is connected to this node.
    pub fn has_member_here(&self) -> bool {
        self.state.members.online.iter().any(|member| member.session.lock().is_online())
    }

    pub fn backlog(&self) -> Backlog {
        let WaitingMessages { queue, set_aside, .. } = &self.state.waiting;
        let mut backlog = queue.backlog();
        backlog.queued.add(set_aside.amount());
        Backlog { since: set_aside.since().or(backlog.since), ..backlog }
    }

    /// Discards the oldest entries of the queue until at most `bytes` are left.
    pub fn shorten_to(&mut self, bytes: u64, turn: &mut Turn<'_>) {
        self.state.waiting.queue.shorten_to(bytes);
        self.maintain(turn);
    }

    pub fn has_no_members(&self) -> bool {
        self.state.members.is_empty()
    }

    /// Discards what a group without members holds.
    pub fn end(&mut self, turn: &mut Turn<'_>) {
        let queued = self.backlog().queued;
        let (id, mut all) = (self.group.id, Vec::new());
        let WaitingMessages { queue, set_aside, .. } = std::mem::take(&mut self.state.waiting);
        set_aside.iter().for_each(|aside| aside.lost(id).add_to(&mut all));
        self.state.offline_holders.clear();
        all.into_iter()
            .chain(queue.into_lost(id))
            .for_each(|lost| self.discard().lost(Discard::SessionEnded, lost, turn));
        turn.env.sweeps.cancel(self.group.id);
        if let Some(store) = turn.env.store.as_ref().filter(|_| self.state.stored) {
            store.consumers.remove(&self.group.id);
            turn.record(&Record::End { session: self.group.id }, Urgency::Now);
            store.journal.note_freed(queued.bytes);
        }
    }

    /// Takes a message that matched the group's filter. `options` has the message's QoS and RETAIN.
    pub fn offer(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        options: &DeliveryOptions,
        turn: &mut Turn<'_>,
    ) -> Persistence {
        if options.qos == QoS::AtMostOnce || self.state.members.above_qos_0 == 0 {
            self.hand_out_at_qos_0(routed, options, turn);
            return Persistence::Unneeded;
        } else if self.can_hand_out_at_once(turn) && self.hand_out(routed, options, None, turn, |_| {}) {
            if self.state.waiting.set_aside.amount().count > 0 {
                self.maintain(turn);
            }
            return Persistence::Unneeded;
        }
        let at_least = self.min_persistence(turn);
        let persistence = self.state.waiting.queue.push(routed, options, at_least, turn);
        if persistence == Persistence::Unneeded {
            self.maintain(turn);
        } else if !self.state.stored {
            self.register(turn.env);
            turn.record(&Record::Group { group: self.group.id, filter: &self.group.filter }, Urgency::Now);
        }
        persistence
    }

    #[inline]
    fn can_hand_out_at_once(&self, turn: &Turn<'_>) -> bool {
        let WaitingMessages { queue, set_aside, .. } = &self.state.waiting;
        // What a partition sends to a member is stored on its way.
        (self.min_persistence(turn) == Persistence::Unneeded || turn.partition.is_some())
            && queue.can_be_bypassed()
            && set_aside.front(None).is_none()
    }

    #[inline]
    fn min_persistence(&self, turn: &Turn<'_>) -> Persistence {
        match self.state.waiting.set_aside.unstored() {
            _ if self.state.members.durable > 0 => Persistence::Durable,
            unstored @ 1.. if turn.env.store.is_some() && !has_room_in_memory(unstored, turn) => Persistence::Spilled,
            _ => Persistence::Unneeded,
        }
    }

    /// Whether [`Self::offer`] can take a QoS 1 or 2 message without loss.
    pub fn admits(&self, need: SpaceNeeded, turn: &mut Turn<'_>) -> Result<(), QuotaExceeded> {
        let GroupState { members, waiting: WaitingMessages { queue, set_aside, .. }, .. } = &*self.state;
        if members.above_qos_0 == 0
            || (self.can_hand_out_at_once(turn) && set_aside.amount().count == 0 && self.has_room(turn))
        {
            return Ok(());
        }
        queue.admits(self.min_persistence(turn), need, set_aside.amount().bytes, turn)
    }

    /// Discards a message that `exceeded` kept out of the queue, and whose publisher cannot be refused.
    #[cold]
    pub fn discard_over_quota(&mut self, exceeded: QuotaExceeded, message: &MessageRef<'_>, turn: &mut Turn<'_>) {
        self.discard().message(Discard::OverQuota, message, &message.as_published(), turn);
        self.discard().set_example(Discard::OverQuota, || exceeded.example(message));
    }

    /// Keeps the group within its quota, fetches what is needed next, and records what has changed.
    pub(super) fn maintain(&mut self, turn: &mut Turn<'_>) {
        self.limit_set_aside(turn);
        // While memory is short, nothing is read ahead for members that cannot take it.
        let prefetches = !self.state.members.online.is_empty() && (!turn.env.budget.is_tight() || self.has_room(turn));
        let (id, WaitingMessages { queue, set_aside, .. }) = (self.group.id, &mut self.state.waiting);
        if prefetches
            && !queue.is_fetching()
            && let Some(wanted) = set_aside.wanted(Queue::fetch_size(turn))
        {
            queue.fetch((id, id), wanted, turn);
        }
        let discarded = queue.maintain(id, prefetches, set_aside.amount().bytes, turn);
        self.count_discarded(discarded, turn);
        self.schedule_sweep(turn);
        let WaitingMessages { queue, steps, .. } = &mut self.state.waiting;
        queue.add_progress(id, steps);
        if !steps.is_empty() {
            steps.record(id, Urgency::Lazy, turn);
        }
        if turn.partition.is_some() {
            // What has been given must be in the journal before another thread gives more.
            turn.submit();
        }
    }

    fn limit_set_aside(&mut self, turn: &mut Turn<'_>) {
        let storage = &turn.settings.storage;
        if storage.overflow != Overflow::DropOldest {
            return;
        }
        loop {
            let WaitingMessages { queue, set_aside, .. } = &mut self.state.waiting;
            let is_over = queue.arrived_bytes() + set_aside.amount().bytes > storage.session_quota
                || is_short_of_memory(set_aside.unstored(), turn);
            let Some(oldest) = is_over.then(|| set_aside.pop_from_longest()).flatten() else { break };
            self.discard_set_aside(&oldest, Discard::OverQuota, turn);
        }
    }

    fn unload_if_all_offline(&mut self) {
        if self.state.members.online.is_empty() {
            self.state.waiting.queue.unload();
            self.state.waiting.set_aside.unload(None);
        }
    }

    fn schedule_sweep(&mut self, turn: &Turn<'_>) {
        if let Some(due) = self.state.waiting.queue.take_sweep_time() {
            turn.env.sweeps.schedule(self.group.id, due, self.group.clone());
        }
    }

    fn register(&mut self, env: &Environment) {
        if let Some(store) = &env.store {
            store.consumers.insert(self.group.id, self.group.clone());
            self.state.stored = true;
        }
    }

    /// Discards a message that has been taken from those that were set aside.
    fn discard_set_aside(&mut self, aside: &GroupMessage, reason: Discard, turn: &mut Turn<'_>) {
        let lost = aside.lost(self.group.id);
        self.discard().lost(reason, lost, turn);
        self.state.waiting.note_removed(self.group.id, aside);
    }

    fn count_discarded(&mut self, discarded: Discarded, turn: &mut Turn<'_>) {
        discarded.into_iter().for_each(|(reason, lost)| self.discard().lost(reason, lost, turn));
    }

    pub(super) fn discard(&mut self) -> Addressee<'_> {
        Addressee { name: &self.group.filter, counts: &mut self.state.discards }
    }
}

impl WaitingMessages {
    /// Adds to the messages that were set aside. The caller tells the journal.
    pub(super) fn add_set_aside(&mut self, reserved_for: ReservedFor, aside: GroupMessage, turn: &Turn<'_>) {
        self.queue.note_expiry(aside.metadata.expires());
        self.set_aside.push(reserved_for, aside, &turn.env.budget);
    }

    /// Removes the first of the messages that were set aside for `reserved_for`.
    pub(super) fn pop_set_aside(&mut self, group: SessionId, reserved_for: ReservedFor) {
        if let Some(aside) = self.set_aside.pop(reserved_for) {
            self.note_removed(group, &aside);
        }
    }

    pub(super) fn note_removed(&mut self, group: SessionId, aside: &GroupMessage) {
        if let Some(lsn) = aside.lsn {
            self.steps.push(&Step::Removed { group, lsn });
            self.steps.note_freed(aside.metadata.size);
        }
    }
}

//! A group's messages that have left its queue and still wait: those that a member has returned, and those that had to
//! let later ones pass because only some members may read them.
//!
//! They stay where the store has them. Writing them again would take space, which a full store does not have.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::base::{Budget, Charge, Timestamp};
use crate::broker::journal::{Amount, Fetched, Lsn, SessionId, Wanted};
use crate::broker::session::GroupMessage;

#[derive(Default)]
pub(super) struct SetAside {
    /// None is empty, and each is in the order of its positions.
    lists: BTreeMap<ReservedFor, VecDeque<GroupMessage>>,
    /// For each member's list, the topics that it has held. They tell without the store whether another may read any.
    topics: BTreeMap<SessionId, BTreeSet<Box<[u8]>>>,
    topic_bytes: u64,
    /// The members that have messages here, and may have room for them.
    pub ready: BTreeSet<SessionId>,
    /// The list that the store has been asked for.
    loading: ReservedFor,
    /// The list that loses messages when the quota is passed.
    longest: ReservedFor,
    amount: Amount,
    /// The size of the messages that only memory has.
    unstored: u64,
    charge: Option<Charge>,
}

/// The member that messages wait for, or `None` for whichever member may read them.
pub(super) type ReservedFor = Option<SessionId>;

impl SetAside {
    pub fn amount(&self) -> Amount {
        self.amount
    }

    pub fn unstored(&self) -> u64 {
        self.unstored
    }

    /// The memory that it takes beside the messages themselves.
    pub fn overhead(&self) -> u64 {
        self.amount.count * size_of::<GroupMessage>() as u64 + self.topic_bytes
    }

    /// When the oldest message was received.
    pub fn since(&self) -> Option<Timestamp> {
        self.lists.values().filter_map(VecDeque::front).map(|aside| aside.metadata.received).min()
    }

    #[inline]
    pub fn front(&self, reserved_for: ReservedFor) -> Option<&GroupMessage> {
        self.lists.get(&reserved_for)?.front()
    }

    pub fn iter(&self) -> impl Iterator<Item = &GroupMessage> {
        self.lists.values().flatten()
    }

    /// Removes the first of [`Self::iter`].
    pub fn pop_first(&mut self) -> Option<GroupMessage> {
        self.pop(*self.lists.keys().next()?)
    }

    /// For a message that is about to be pushed for `member`.
    pub fn note_topic(&mut self, member: SessionId, topic: &[u8]) {
        let topics = self.topics.entry(member).or_default();
        if !topics.contains(topic) {
            topics.insert(topic.into());
            self.topic_bytes += topic_overhead(topic);
        }
    }

    pub fn topics_for(&self, member: SessionId) -> impl Iterator<Item = &[u8]> {
        self.topics.get(&member).into_iter().flatten().map(|topic| &**topic)
    }

    pub fn push(&mut self, reserved_for: ReservedFor, aside: GroupMessage, budget: &Budget) {
        self.amount.add(Amount::one(aside.metadata.size as usize));
        self.unstored += unstored_size(&aside);
        let list = self.lists.entry(reserved_for).or_default();
        list.insert(list.partition_point(|other| other.lsn <= aside.lsn), aside);
        let overhead = self.overhead() as usize;
        self.charge.get_or_insert_with(|| budget.charge(0)).resize(overhead);
    }

    pub fn pop(&mut self, reserved_for: ReservedFor) -> Option<GroupMessage> {
        let list = self.lists.get_mut(&reserved_for)?;
        let aside = list.pop_front()?;
        if list.is_empty() {
            self.lists.remove(&reserved_for);
            self.forget_topics(reserved_for);
        } else if list.len() < list.capacity() / 4 {
            list.shrink_to(2 * list.len());
        }
        self.forget(&aside);
        Some(aside)
    }

    /// Removes the oldest message of about the longest list.
    pub fn pop_from_longest(&mut self) -> Option<GroupMessage> {
        // Looking for the longest takes time, so one list gives up several messages in a row.
        if self.lists.get(&self.longest).is_none_or(|list| list.len() % POPPED_IN_A_ROW == 0) {
            self.longest = *self.lists.iter().max_by_key(|(_, list)| list.len())?.0;
        }
        self.pop(self.longest)
    }

    /// Removes and returns the messages that have expired, and says when the next does.
    pub fn take_expired(&mut self, now: Timestamp) -> (Vec<GroupMessage>, Timestamp) {
        let keys = Vec::from_iter(self.lists.keys().copied());
        let is_expired = |aside: &GroupMessage| aside.metadata.expires() < now;
        let expired = keys.into_iter().flat_map(|reserved_for| self.extract(reserved_for, is_expired)).collect();
        let next = self.lists.values().flatten().map(|aside| aside.metadata.expires()).min();
        (expired, next.unwrap_or(Timestamp::NEVER))
    }

    /// Lets any member have what waits for the members that are `chosen`.
    pub fn reopen(&mut self, chosen: impl std::ops::RangeBounds<ReservedFor>) {
        let lists = Vec::from_iter(self.lists.extract_if(chosen, |reserved_for, _| reserved_for.is_some()));
        self.merge_into_open(lists);
    }

    /// Like [`Self::reopen`], for the members that are chosen by their id and the topics of their messages.
    pub fn reopen_if(&mut self, mut is_chosen: impl FnMut(SessionId, &BTreeSet<Box<[u8]>>) -> bool) {
        let chosen = self.topics.iter().filter(|(member, topics)| is_chosen(**member, topics));
        let lists = chosen.filter_map(|(&member, _)| self.lists.remove_entry(&Some(member))).collect();
        self.merge_into_open(lists);
    }

    fn merge_into_open(&mut self, lists: Vec<(ReservedFor, VecDeque<GroupMessage>)>) {
        lists.iter().for_each(|(reserved_for, _)| self.forget_topics(*reserved_for));
        if !lists.is_empty() {
            let open = self.lists.entry(None).or_default();
            open.extend(lists.into_iter().flat_map(|(_, list)| list));
            open.make_contiguous().sort_by_key(|aside| aside.lsn);
            self.unload(None);
        }
    }

    /// Gives up the memory of messages that the store has.
    pub fn unload(&mut self, reserved_for: ReservedFor) {
        let stored = self.lists.get_mut(&reserved_for).into_iter().flatten().filter(|aside| aside.lsn.is_some());
        stored.for_each(|aside| aside.message = None);
    }

    /// What to ask the store for, if a message that is next is not in memory. [`Self::handle_fetched`] takes the answer.
    pub fn wanted(&mut self, bytes: u64) -> Option<Wanted> {
        let is_unloaded =
            |reserved_for: &ReservedFor| self.front(*reserved_for).is_some_and(|aside| aside.message.is_none());
        self.loading = self.ready.iter().map(|&member| Some(member)).chain([None]).find(is_unloaded)?;
        let unloaded =
            self.lists.get(&self.loading)?.iter().take(LOADED_AT_ONCE).filter(|aside| aside.message.is_none());
        Some(Wanted::Resend { positions: unloaded.filter_map(|aside| aside.lsn).collect(), bytes })
    }

    /// Takes the store's answer. Removes and returns the messages that the store does not have.
    pub fn handle_fetched(&mut self, fetched: Fetched) -> Vec<GroupMessage> {
        let Wanted::Resend { positions, .. } = fetched.fetch.wanted else { return Vec::new() };
        let is_answered = |lsn: &Lsn| *lsn <= fetched.through && positions.binary_search(lsn).is_ok();
        let mut is_any_missing = false;
        let list = self.lists.get_mut(&self.loading).into_iter().flatten();
        for aside in list.take_while(|aside| aside.lsn <= Some(fetched.through)) {
            let Some(lsn) = aside.lsn.filter(is_answered) else { continue };
            let found = fetched.entries.binary_search_by_key(&lsn, |(lsn, _)| *lsn).ok();
            aside.message = found.map(|found| fetched.entries[found].1.message.clone());
            is_any_missing |= found.is_none();
        }
        let is_missing = |aside: &GroupMessage| aside.message.is_none() && aside.lsn.as_ref().is_some_and(is_answered);
        if is_any_missing { self.extract(self.loading, is_missing) } else { Vec::new() }
    }

    fn extract(&mut self, reserved_for: ReservedFor, goes: impl Fn(&GroupMessage) -> bool) -> Vec<GroupMessage> {
        let (gone, rest): (Vec<_>, Vec<_>) = self.lists.remove(&reserved_for).into_iter().flatten().partition(goes);
        if rest.is_empty() {
            self.forget_topics(reserved_for);
        } else {
            self.lists.insert(reserved_for, rest.into());
        }
        gone.iter().for_each(|aside| self.forget(aside));
        gone
    }

    fn forget_topics(&mut self, reserved_for: ReservedFor) {
        let topics = reserved_for.and_then(|member| self.topics.remove(&member)).unwrap_or_default();
        self.topic_bytes -= topics.iter().map(|topic| topic_overhead(topic)).sum::<u64>();
    }

    fn forget(&mut self, aside: &GroupMessage) {
        self.amount.subtract(Amount::one(aside.metadata.size as usize));
        self.unstored -= unstored_size(aside);
        let overhead = self.overhead() as usize;
        if let Some(charge) = &mut self.charge {
            charge.resize(overhead);
        }
    }
}

/// The size of a message that only memory has, and otherwise 0.
fn unstored_size(aside: &GroupMessage) -> u64 {
    if aside.lsn.is_none() { aside.metadata.size.into() } else { 0 }
}

/// The memory that noting a topic takes.
fn topic_overhead(topic: &[u8]) -> u64 {
    topic.len() as u64 + 32
}

/// The messages that one list loses before the longest is looked for again.
const POPPED_IN_A_ROW: usize = 64;
/// The most messages that one request to the store names.
const LOADED_AT_ONCE: usize = 1024;

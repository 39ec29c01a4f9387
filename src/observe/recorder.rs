//! The recent events of each client id, in bounded memory.
//!
//! Whoever is noisy pays. Within a timeline the most frequent kind of event gives way, and among timelines the oldest
//! of the source that holds the most. So a client flushes only its own past, even if it takes a new id each time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{ConnectionInfo, Event, Examples, Happening, Refused, Unwritten, UserAndAddress};
use crate::base::Timestamp;
use crate::mqtt::topic;
use crate::mqtt::{TopicFilter, TopicName};

pub struct Recorder {
    serial: AtomicU64,
    state: Mutex<State>,
    /// Present if there is a history on disk.
    unwritten: Option<Mutex<Unwritten>>,
}

/// An event, or a run of equal ones.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Of the last in the run.
    pub at: Timestamp,
    pub serial: u64,
    pub times: u64,
    pub event: Event,
}

#[derive(Default)]
struct State {
    timelines: HashMap<Arc<str>, Timeline>,
    usages: HashMap<Source, Usage>,
    by_size: BTreeSet<(usize, Source)>,
    bytes: usize,
    /// The clients that last had a problem, the latest at the back.
    with_problems: VecDeque<Arc<str>>,
    /// Likewise, the clients that were last refused a subscription.
    with_refused_filters: VecDeque<Arc<str>>,
}

#[derive(Default)]
struct Timeline {
    source: Source,
    /// In order.
    entries: Vec<Entry>,
    /// Its key in its source's usage.
    touched: u64,
    bytes: usize,
    /// When a fight for the id was last reported.
    contested: Option<Timestamp>,
}

/// Who a timeline counts against: the address that began it, and the user if it was admitted.
type Source = (Option<IpAddr>, Option<Option<Box<str>>>);

#[derive(Default)]
struct Usage {
    bytes: usize,
    timelines: BTreeMap<u64, Arc<str>>,
}

impl Recorder {
    pub fn new(has_history: bool) -> Self {
        Self { serial: AtomicU64::new(0), state: Mutex::default(), unwritten: has_history.then(Mutex::default) }
    }

    pub fn has_history(&self) -> bool {
        self.unwritten.is_some()
    }

    /// Gives an event to the history alone.
    pub fn add_to_history(&self, client: &Arc<str>, at: Timestamp, event: impl FnOnce() -> Event) {
        if let Some(unwritten) = &self.unwritten {
            let happening = Happening { at, client: client.clone(), event: event() };
            unwritten.lock().push(happening);
        }
    }

    pub fn take_unwritten(&self) -> Unwritten {
        self.unwritten.as_ref().map(|unwritten| std::mem::take(&mut *unwritten.lock())).unwrap_or_default()
    }

    /// A place in the order of events.
    pub fn serial(&self) -> u64 {
        self.serial.fetch_add(1, Relaxed)
    }

    pub fn record(&self, client: &Arc<str>, at: Timestamp, event: Event) {
        self.record_after(None, client, at, event);
    }

    /// A connection is recorded here only with the event that ends it. The history was told when it began.
    pub fn record_after(
        &self,
        connection: Option<(UserAndAddress, ConnectionInfo)>,
        client: &Arc<str>,
        at: Timestamp,
        event: Event,
    ) {
        self.add_to_history(client, at, || event.clone());
        let (serial, mut state) = (self.serial(), self.state.lock());
        if event.is_problem() {
            move_to_back(&mut state.with_problems, client);
        }
        if matches!(event, Event::Refused { what: Refused::Subscription, .. }) {
            move_to_back(&mut state.with_refused_filters, client);
        }
        let entries = connection.map(Entry::connected).into_iter().chain([Entry { at, serial, times: 1, event }]);
        state.add(client, entries, self.serial());
    }

    /// Whether the client id has been changing hands so often that two devices must share it. True once in a while.
    pub fn is_newly_contested(&self, client: &Arc<str>, now: Timestamp) -> bool {
        let mut state = self.state.lock();
        let timeline = state.timelines.get_mut(client).filter(|timeline| Entry::are_contested(&timeline.entries, now));
        let Some(timeline) = timeline else { return false };
        let is_due = timeline.contested.is_none_or(|reported| now.since(reported) >= REMINDER_INTERVAL);
        if is_due {
            timeline.contested = Some(now);
        }
        move_to_back(&mut state.with_problems, client);
        is_due
    }

    /// The client's events in order, with the start of its current connection if it has one.
    pub fn timeline(&self, client: &str, current: Option<(UserAndAddress, ConnectionInfo)>) -> Vec<Entry> {
        let mut entries =
            self.state.lock().timelines.get(client).map(|timeline| timeline.entries.clone()).unwrap_or_default();
        if let Some(current) = current.filter(|(_, info)| entries.iter().all(|entry| entry.serial != info.serial)) {
            entries.push(Entry::connected(current));
            entries.sort_by_key(|entry| entry.serial);
        }
        entries
    }

    /// Each client that was lately refused a subscription that would match `name`, with the filter and the cause.
    pub fn refused_subscriptions(&self, name: TopicName<'_>) -> Vec<(Arc<str>, Box<str>, Box<str>)> {
        let matches =
            |filter: &str| topic::overlap(TopicFilter::from_validated(filter).pattern().as_bytes(), name.as_bytes());
        let state = self.state.lock();
        let refusals = state.with_refused_filters.iter().filter_map(|client| {
            state.timelines.get(client)?.entries.iter().rev().find_map(|entry| match &entry.event {
                Event::Refused { what: Refused::Subscription, topic, cause } if matches(topic) => {
                    Some((client.clone(), topic.clone(), cause.clone()))
                }
                _ => None,
            })
        });
        refusals.collect()
    }

    /// The last problem of each client that has had one lately, the latest first.
    pub fn problems(&self, now: Timestamp) -> Vec<(Arc<str>, Entry)> {
        let state = self.state.lock();
        let problem = |client: &Arc<str>| {
            let Timeline { entries, contested, .. } = state.timelines.get(client)?;
            let is_problem =
                |event: &Event| event.is_problem() || (contested.is_some() && matches!(event, Event::Displaced { .. }));
            let entry = entries.iter().rfind(|entry| is_problem(&entry.event))?;
            (now.since(entry.at) < MAX_PROBLEM_AGE).then(|| (client.clone(), entry.clone()))
        };
        state.with_problems.iter().rev().filter_map(problem).collect()
    }
}

impl Entry {
    fn connected((party, info): (UserAndAddress, ConnectionInfo)) -> Self {
        Self { at: info.since, serial: info.serial, times: 1, event: Event::Connected(party, info) }
    }

    /// Makes `next` a part of this entry if it continues its run, and returns whether it does.
    pub fn absorb(&mut self, next: &Self) -> bool {
        match (&mut self.event, &next.event) {
            (
                Event::Discarded { reason, count, topics, .. },
                Event::Discarded { reason: again, count: more, topics: others, .. },
            ) => {
                if reason != again || next.at.since(self.at) >= RUN_GAP {
                    return false;
                }
                *count = count.saturating_add(*more);
                others.iter().for_each(|topic| Examples::add_topic(topics, topic));
            }
            (event, other) if event == other => self.times += next.times,
            _ => return false,
        }
        self.at = next.at;
        true
    }

    /// One device that reconnects displaces its own dead connection now and then, but not this often.
    pub fn are_contested(entries: &[Self], until: Timestamp) -> bool {
        let is_recent = |entry: &&Self| until.since(entry.at) < CONTEST_WINDOW;
        let takeovers = entries.iter().filter(is_recent).filter(|entry| matches!(entry.event, Event::Displaced { .. }));
        takeovers.map(|entry| entry.times).sum::<u64>() >= 3
    }
}

impl State {
    fn add(&mut self, client: &Arc<str>, entries: impl Iterator<Item = Entry>, touched: u64) {
        let mut timeline = self.take(client).unwrap_or_default();
        for entry in entries {
            if timeline.source == (None, None) {
                timeline.source = source(&entry.event);
            }
            timeline.insert(entry);
        }
        let texts: usize = timeline.entries.iter().map(|entry| entry.event.text_bytes()).sum();
        timeline.bytes = OVERHEAD + client.len() + texts + timeline.entries.capacity() * size_of::<Entry>();
        timeline.touched = touched;
        self.account(&timeline.source, |usage| {
            usage.bytes += timeline.bytes;
            usage.timelines.insert(touched, client.clone());
        });
        self.timelines.insert(client.clone(), timeline);
        while self.bytes > MAX_BYTES
            && let Some(oldest) =
                self.by_size.last().and_then(|(_, source)| self.usages[source].timelines.values().next().cloned())
        {
            self.take(&oldest);
        }
    }

    fn take(&mut self, client: &str) -> Option<Timeline> {
        let timeline = self.timelines.remove(client)?;
        self.account(&timeline.source, |usage| {
            usage.bytes -= timeline.bytes;
            usage.timelines.remove(&timeline.touched);
        });
        Some(timeline)
    }

    fn account(&mut self, source: &Source, change: impl FnOnce(&mut Usage)) {
        let mut usage = self.usages.remove(source).unwrap_or_default();
        let mut rank = (usage.bytes, source.clone());
        self.by_size.remove(&rank);
        change(&mut usage);
        self.bytes = self.bytes + usage.bytes - std::mem::replace(&mut rank.0, usage.bytes);
        if usage.bytes > 0 {
            self.by_size.insert(rank);
            self.usages.insert(source.clone(), usage);
        }
    }
}

impl Timeline {
    fn insert(&mut self, entry: Entry) {
        let entries = &mut self.entries;
        if entries.last_mut().is_some_and(|last| last.absorb(&entry)) {
            return;
        }
        if entries.len() == MAX_ENTRIES {
            let frequency = |kind| entries.iter().filter(|entry| entry.event.kind() == kind).count();
            let commonest = (0..entries.len()).rev().max_by_key(|&index| frequency(entries[index].event.kind()));
            entries.remove(commonest.unwrap_or(0));
        }
        entries.insert(entries.partition_point(|other| other.serial < entry.serial), entry);
    }
}

fn move_to_back(latest: &mut VecDeque<Arc<str>>, client: &Arc<str>) {
    if latest.back() != Some(client) {
        latest.retain(|other| other != client);
        latest.push_back(client.clone());
        latest.drain(..latest.len().saturating_sub(MAX_LISTED));
    }
}

fn source(event: &Event) -> Source {
    match event {
        Event::ConnectionRefused(party, _) => (party.address.ip(), None),
        Event::Connected(party, _) | Event::Displaced { holder: party, .. } => {
            (party.address.ip(), Some(party.user.clone()))
        }
        Event::BridgeUp { .. } | Event::BridgeTrouble { .. } => (None, Some(Some("$bridge".into()))),
        _ => (None, None),
    }
}

const MAX_BYTES: usize = 16 << 20;
const MAX_ENTRIES: usize = 32;
const MAX_LISTED: usize = 100;

/// What a timeline takes in the tables, with a usage of its own.
const OVERHEAD: usize = 640;

/// Discards that follow each other this closely are one event.
const RUN_GAP: Duration = Duration::from_secs(5);
const CONTEST_WINDOW: Duration = Duration::from_mins(5);
const REMINDER_INTERVAL: Duration = Duration::from_hours(1);
const MAX_PROBLEM_AGE: Duration = Duration::from_mins(15);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auth::Address;

    #[test]
    fn a_client_that_takes_a_new_id_each_time_flushes_only_its_own_past() {
        let recorder = Recorder::new(false);
        recorder.record(&"quiet".into(), Timestamp(1), refusal(1, 0));
        for attempt in 0..30_000 {
            recorder.record(&format!("noisy-{attempt}").into(), Timestamp(2), refusal(2, attempt));
        }
        assert!((MAX_BYTES - 2000..=MAX_BYTES).contains(&recorder.state.lock().bytes));
        assert_eq!(["quiet", "noisy-0", "noisy-29999"].map(|client| recorder.timeline(client, None).len()), [1, 0, 1]);
    }

    #[test]
    fn a_flood_of_one_kind_of_event_leaves_the_others_and_equal_ones_are_counted() {
        let (recorder, client) = (Recorder::new(false), "c".into());
        let denial = || Event::Refused { what: Refused::Publish, topic: "t".into(), cause: "no".into() };
        (0..5).for_each(|at| recorder.record(&client, Timestamp(at), denial()));
        (0..100).for_each(|port| recorder.record(&client, Timestamp(9), refusal(1, port)));
        let timeline = recorder.timeline("c", None);
        assert_eq!((timeline.len(), timeline[0].at, timeline[0].times), (MAX_ENTRIES, Timestamp(4), 5));
        assert_eq!((&timeline[1].event, &timeline[31].event), (&refusal(1, 69), &refusal(1, 99)));
    }

    fn refusal(host: u8, port: u16) -> Event {
        Event::ConnectionRefused(
            UserAndAddress { user: None, address: Address::Ip(([192, 0, 2, host], port).into()) },
            "no".into(),
        )
    }
}

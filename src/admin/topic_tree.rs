//! The topics that have a retained message or have just had a live one, as a tree.
//!
//! No tree is kept. Both sets are in the order of their names, so a branch is a range of each. Their locks are held for a
//! batch at a time, and every method blocks.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use super::search::Search;
use crate::base::Timestamp;
use crate::broker::retained::Retained;
use crate::mqtt::split_level;
use crate::observe::Taps;

pub(super) struct TopicTree<'a> {
    pub retained: &'a RwLock<Retained>,
    pub taps: &'a Taps,
    pub counts: &'a RecentCounts,
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Count {
    pub topics: u64,
    /// Of those.
    pub retained: u64,
}

/// Large counts, which are used again for a few seconds.
#[derive(Default)]
pub(super) struct RecentCounts(Mutex<HashMap<PrefixAndSearch, (Timestamp, Count)>>);

type PrefixAndSearch = (Vec<u8>, Search);

/// No topic is in both.
#[derive(Clone, Copy)]
enum Source {
    Retained,
    OnlyLive,
}

impl TopicTree<'_> {
    /// The first `most` names that are `prefix` and one more level, and sort after `after`. Each is a topic, a branch or both.
    pub fn children(&self, prefix: &[u8], after: Option<&[u8]>, most: usize) -> Vec<Vec<u8>> {
        let mut names = BTreeSet::new();
        SOURCES.into_iter().for_each(|source| names.append(&mut self.children_in(source, prefix, after, most)));
        names.into_iter().take(most).collect()
    }

    /// The first `most` topics that match and sort after `after`.
    pub fn find(&self, prefix: &[u8], search: &Search, after: Option<&[u8]>, most: usize) -> Vec<Vec<u8>> {
        let mut names = BTreeSet::new();
        for source in SOURCES {
            let enough = names.len() + most;
            self.scan(source, prefix, following(after), |topic| {
                names.extend(search.matches_topic(topic).then(|| topic.to_vec()));
                if names.len() < enough { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
        }
        names.into_iter().take(most).collect()
    }

    /// Of the topics that start with `prefix` and match.
    pub fn count(&self, prefix: &[u8], search: &Search) -> Count {
        let key = (prefix.to_vec(), search.clone());
        if let Some(&(_, count)) = self.counts.0.lock().get(&key) {
            return count;
        }
        let [retained, only_live] = SOURCES.map(|source| {
            let mut count = 0;
            self.scan(source, prefix, Vec::new(), |topic| {
                count += u64::from(search.matches_topic(topic));
                ControlFlow::Continue(())
            });
            count
        });
        let (count, mut recent) = (Count { topics: retained + only_live, retained }, self.counts.0.lock());
        if count.topics > LARGE && recent.len() < MAX_COUNTS && prefix.len() <= MAX_KEPT_PREFIX {
            recent.insert(key, (self.now, count));
        }
        count
    }

    fn children_in(&self, source: Source, prefix: &[u8], after: Option<&[u8]>, most: usize) -> BTreeSet<Vec<u8>> {
        let (mut names, mut from, mut last) = (BTreeSet::new(), following(after), Vec::new());
        let is_wanted = |name: &[u8]| Some(name) > after;
        while names.len() < most {
            let Some(topic) = self.first(source, prefix, from) else { return names };
            let (level, below) = split_level(&topic[prefix.len()..]);
            last = [prefix, level].concat();
            // `0` follows `/`, so that leaves out the rest of the branch.
            from = [&last[..], if below.is_some() { b"0" } else { b"\0" }].concat();
            names.extend(is_wanted(&last).then(|| last.clone()));
        }
        // `a.b` sorts before `a/b`, so the branch `a` may still be to come although its name sorts first.
        let shorter = (prefix.len()..last.len()).filter(|&end| last[end] < b'/').map(|end| &last[..end]);
        let is_branch = |name: &&[u8]| self.first(source, &[name, &b"/"[..]].concat(), Vec::new()).is_some();
        names.extend(shorter.filter(|name| is_wanted(name)).filter(is_branch).take(most).map(<[u8]>::to_vec));
        names
    }

    fn first(&self, source: Source, prefix: &[u8], from: Vec<u8>) -> Option<Vec<u8>> {
        let mut first = None;
        self.scan(source, prefix, from, |topic| {
            first = Some(topic.to_vec());
            ControlFlow::Break(())
        });
        first
    }

    /// Hands `visit` the topics that start with `prefix` and do not sort before `from`, in their order.
    fn scan(&self, source: Source, prefix: &[u8], from: Vec<u8>, mut visit: impl FnMut(&[u8]) -> ControlFlow<()>) {
        let mut next = Some(from.max(prefix.to_vec()));
        while let Some(from) = next {
            next = match source {
                Source::Retained => self.scan_retained(prefix, &from, &mut visit),
                Source::OnlyLive => self.scan_live(prefix, &from, &mut visit),
            };
        }
    }

    /// One batch. Returns where the next starts, if there is to be one.
    fn scan_retained(
        &self,
        prefix: &[u8],
        from: &[u8],
        visit: &mut impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> Option<Vec<u8>> {
        let retained = self.retained.read();
        let messages = retained.starting_at(from).map(|entry| entry.message.view());
        let mut messages = messages.take_while(|message| message.topic.starts_with(prefix));
        let current = messages.by_ref().take(BATCH).filter(|message| !message.is_expired(self.now));
        // In a loop of its own, the processor fetches many messages from memory at once.
        Vec::from_iter(current.map(|message| message.topic)).into_iter().try_for_each(visit).continue_value()?;
        messages.next().map(|message| message.topic.to_vec())
    }

    /// A message that was published to be retained stands for its topic only while it is, so that deleting it ends the topic.
    fn scan_live(
        &self,
        prefix: &[u8],
        from: &[u8],
        visit: &mut impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> Option<Vec<u8>> {
        let (batch, next) = self.taps.live_topics(self.now, |live| {
            let mut entries = live.starting_at(from).take_while(|(topic, _)| topic.starts_with(prefix));
            let plain = entries.by_ref().take(BATCH).filter(|(_, last)| !last.retain);
            (Vec::from_iter(plain.map(|(topic, _)| topic.clone())), entries.next().map(|(topic, _)| topic.to_vec()))
        });
        let is_retained = |topic: &[u8]| {
            self.retained.read().get(topic).is_some_and(|entry| !entry.message.view().is_expired(self.now))
        };
        batch.iter().filter(|topic| !is_retained(topic)).try_for_each(|topic| visit(topic)).continue_value()?;
        next
    }
}

impl RecentCounts {
    pub fn forget_old(&self, now: Timestamp) {
        let mut recent = self.0.lock();
        recent.retain(|_, (at, _)| now.since(*at) < MAX_COUNT_AGE);
        recent.shrink_to_fit();
    }

    /// For when an operator has deleted topics, and expects to see that.
    pub fn forget_all(&self) {
        self.0.lock().clear();
    }
}

/// The first name after another. No topic holds U+0000.
fn following(name: Option<&[u8]>) -> Vec<u8> {
    name.map(|name| [name, b"\0"].concat()).unwrap_or_default()
}

const SOURCES: [Source; 2] = [Source::Retained, Source::OnlyLive];
const BATCH: usize = 256;

/// A count above this is used again until it is so old. Past the last two limits, one is made anew each time.
const LARGE: u64 = 5000;
const MAX_COUNT_AGE: Duration = Duration::from_secs(5);
const MAX_COUNTS: usize = 1024;
const MAX_KEPT_PREFIX: usize = 1024;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::mqtt::topic::naive::{filters, matches, names, seeded};
    use crate::mqtt::{MessageRef, QoS};

    /// Follows the pages of a listing to their end.
    fn all_pages(size: usize, page: impl Fn(Option<&[u8]>) -> Vec<Vec<u8>>) -> Vec<String> {
        let mut all = page(None);
        while let more @ [_, ..] = &page(all.last().map(Vec::as_slice))[..] {
            assert!(more.len() <= size);
            all.extend_from_slice(more);
        }
        all.into_iter().map(|name| String::from_utf8(name).unwrap()).collect()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn pages_and_counts_are_those_of_the_plain_list(
            published in prop::collection::vec((names(), any::<bool>()), 0..60),
            prefix in prop::sample::select(&["", "a/", "/", "a./"][..]),
            filter in filters().prop_filter("a wildcard", |filter| filter.contains(['+', '#'])),
            size in 1..5_usize,
        ) {
            let (retained, taps, now) = (RwLock::new(Retained::default()), Taps::default(), Timestamp(0));
            taps.live_topics(now, |_| ());
            for (topic, retain) in &published {
                let (topic, qos, retain) = (topic.as_bytes(), QoS::AtMostOnce, *retain);
                let message = MessageRef { qos, retain, received: now, expiry: None, topic, properties: &[], payload: b"1" };
                taps.record_message(&message, &"device".into());
                if retain {
                    retained.write().store(&message, &"device".into());
                }
            }
            let tree = TopicTree { retained: &retained, taps: &taps, counts: &RecentCounts::default(), now };
            let topics = BTreeSet::from_iter(published.iter().map(|(topic, _)| topic.clone()));
            let below = Vec::from_iter(topics.iter().filter_map(|topic| topic.strip_prefix(prefix)));
            let children = BTreeSet::from_iter(below.iter().map(|rest| format!("{prefix}{}", rest.split('/').next().unwrap())));
            prop_assert_eq!(all_pages(size, |after| tree.children(prefix.as_bytes(), after, size)), Vec::from_iter(children));
            prop_assert_eq!(tree.count(prefix.as_bytes(), &Search::default()).topics, below.len() as u64);

            let (search, matching) = (Search::new(&filter), topics.iter().filter(|topic| matches(&filter, topic)));
            prop_assert_eq!(all_pages(size, |after| tree.find(b"", &search, after, size)), Vec::from_iter(matching.cloned()));
        }
    }
}

//! The retained messages: one ordered set, searched by skipping over what a filter cannot match.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use super::journal::RetainedKey;
use crate::base::{Budget, Charge, Timestamp};
use crate::mqtt::{Message, MessageRef, split_level};

#[derive(Default)]
pub struct Retained {
    entries: BTreeSet<RetainedEntry>,
    /// The messages that expire, by deadline and version.
    expiring: BTreeMap<(Timestamp, u64), Message>,
    /// Counts changes, so that a cursor can tell what was stored after it began.
    version: u64,
    bytes: u64,
    superseded: Superseded,
}

/// Messages that were replaced or removed while they were in flight, which they may have to be sent again from.
///
/// A session refers to a retained message in flight without holding it, so that it is stored once for all of them.
#[derive(Default)]
struct Superseded {
    /// By when they were received, and their version.
    messages: BTreeMap<(Timestamp, u64), Message>,
    bytes: u64,
    charge: Option<Charge>,
}

#[derive(Clone, Debug)]
pub struct RetainedEntry {
    pub message: Message,
    /// The publisher's client id.
    pub publisher: Arc<str>,
    pub version: u64,
}

/// An entry keeps its publisher's client id, which counts as far as it is unusually long.
fn size(message: &MessageRef<'_>, publisher: &str) -> u64 {
    (message.size() + publisher.len().saturating_sub(128)) as u64
}

impl Retained {
    /// Replaces the topic's message [MQTT-3.3.1-5], or removes it if the payload is empty [MQTT-3.3.1-6].
    /// Returns whether anything changed.
    pub fn store(&mut self, message: &MessageRef<'_>, publisher: &Arc<str>) -> bool {
        if message.payload.is_empty() {
            return self.remove(message.topic);
        }
        self.version += 1;
        self.bytes += size(message, publisher);
        let message = Message::new(message, Budget::unlimited());
        let entry = RetainedEntry { message, publisher: publisher.clone(), version: self.version };
        self.expiring.extend(entry.deadline().map(|deadline| (deadline, entry.message.clone())));
        let replaced = self.entries.replace(entry);
        self.forget(replaced);
        true
    }

    pub fn remove(&mut self, topic: &[u8]) -> bool {
        let removed = self.entries.take(topic);
        self.forget(removed)
    }

    fn forget(&mut self, entry: Option<RetainedEntry>) -> bool {
        let Some(entry) = entry else { return false };
        self.bytes -= size(&entry.message.view(), &entry.publisher);
        if let Some(deadline) = entry.deadline() {
            self.expiring.remove(&deadline);
        }
        if entry.message.has_weak_refs() {
            self.superseded.insert(entry.message, entry.version);
        }
        true
    }

    /// Removes and returns up to `most` messages that have expired. Until then, readers pass over them.
    pub fn sweep(&mut self, now: Timestamp, most: usize) -> Vec<Message> {
        let mut expired = Vec::new();
        while expired.len() < most
            && let Some(first) = self.expiring.first_entry().filter(|first| first.key().0 < now)
        {
            let message = first.remove();
            self.remove(message.topic());
            expired.push(message);
        }
        expired
    }

    /// The message that a session had in flight, whether it is still its topic's or not.
    pub fn find(&self, key: &RetainedKey<&[u8]>) -> Option<&Message> {
        let received = key.metadata.received;
        let superseded = self.superseded.messages.range((received, 0)..=(received, u64::MAX)).map(|(_, old)| old);
        let mut candidates = self.get(key.topic).map(|entry| &entry.message).into_iter().chain(superseded);
        candidates.find(|message| message.topic() == key.topic && RetainedKey::of(&message.view()) == *key)
    }

    /// The superseded messages that are still in flight.
    pub fn superseded(&self) -> impl Iterator<Item = &Message> {
        self.superseded.messages.values().filter(|message| message.has_weak_refs())
    }

    pub fn restore_superseded(&mut self, message: &MessageRef<'_>) {
        self.version += 1;
        self.superseded.insert(Message::new(message, Budget::unlimited()), self.version);
    }

    pub fn has_room_for_superseded(&self, message: &MessageRef<'_>, budget: &Budget) -> bool {
        self.superseded.bytes + message.size() as u64 <= budget.limit() / SUPERSEDED_SHARE
    }

    /// Frees the superseded messages that are no longer in flight, and returns their size.
    pub fn free_superseded(&mut self, budget: &Budget) -> u64 {
        let acknowledged = self.superseded.messages.extract_if(.., |_, message| !message.has_weak_refs());
        let freed = acknowledged.map(|(_, message)| message.view().size() as u64).sum();
        self.superseded.bytes -= freed;
        self.limit_superseded(budget);
        freed
    }

    /// Counts the superseded messages against `budget`. Past their share of it the oldest go, and their sessions count
    /// that when they come to resend them.
    pub fn limit_superseded(&mut self, budget: &Budget) {
        let Superseded { messages, bytes, charge } = &mut self.superseded;
        while *bytes > budget.limit() / SUPERSEDED_SHARE
            && let Some((_, oldest)) = messages.pop_first()
        {
            *bytes -= oldest.view().size() as u64;
        }
        *charge = (*bytes > 0).then(|| budget.charge(*bytes as usize));
    }

    /// Whether storing `message` keeps the set within these limits, or at least does not grow it.
    pub fn admits(&self, message: &MessageRef<'_>, publisher: &str, max_count: usize, max_bytes: u64) -> bool {
        let new = size(message, publisher);
        if message.payload.is_empty() || (self.entries.len() < max_count && self.bytes + new <= max_bytes) {
            return true;
        }
        let old = self.entries.get(message.topic).map(|old| size(&old.message.view(), &old.publisher));
        old.is_some_and(|old| new <= old || self.bytes - old + new <= max_bytes)
    }

    pub fn get(&self, topic: &[u8]) -> Option<&RetainedEntry> {
        self.entries.get(topic)
    }

    /// Whether the message for the same topic was received no earlier than `message`.
    pub fn has_one_as_new_as(&self, message: &MessageRef<'_>) -> bool {
        self.get(message.topic).is_some_and(|entry| entry.message.view().received >= message.received)
    }

    /// The number of messages, and their size.
    pub fn size(&self) -> (usize, u64) {
        (self.entries.len(), self.bytes)
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    /// Every entry whose topic is `from` or sorts after it, in byte order.
    pub fn starting_at(&self, from: &[u8]) -> impl Iterator<Item = &RetainedEntry> + use<'_> {
        self.entries.range::<[u8], _>((Bound::Included(from), Bound::Unbounded))
    }

    /// Hands `visit` the entries that match `pattern`, starting at the topic `cursor`, until it declines one by
    /// returning false or `steps` entries have been looked at. Leaves `cursor` where to go on, and returns whether the
    /// search is over.
    pub fn scan(
        &self,
        pattern: &str,
        cursor: &mut Vec<u8>,
        steps: usize,
        mut visit: impl FnMut(&RetainedEntry) -> bool,
    ) -> bool {
        let (mut entries, mut target) = (self.starting_at(cursor).peekable(), Vec::new());
        for step in 0.. {
            let Some(entry) = entries.next() else { break };
            let topic = entry.message.topic();
            match compare(pattern.as_bytes(), topic) {
                Comparison::NoMore => break,
                Comparison::Match if step < steps && visit(entry) => {}
                Comparison::Miss if step < steps => {}
                Comparison::SkipTo(parts) if step < steps => {
                    target.clear();
                    parts.iter().for_each(|part| target.extend_from_slice(part));
                    // Often few entries or none lie before the target, and looking at those is quicker than a search.
                    let is_before = |entry: &&RetainedEntry| entry.message.topic() < &target[..];
                    if (0..SHORT_SKIP).all(|_| entries.next_if(is_before).is_some()) {
                        entries = self.starting_at(&target).peekable();
                    }
                }
                _ => {
                    topic.clone_into(cursor);
                    return false;
                }
            }
        }
        true
    }
}

impl Superseded {
    fn insert(&mut self, message: Message, version: u64) {
        self.bytes += message.view().size() as u64;
        self.messages.insert((message.view().received, version), message);
    }
}

impl RetainedEntry {
    fn deadline(&self) -> Option<(Timestamp, u64)> {
        let message = self.message.view();
        message.expiry.map(|seconds| (message.received.plus_seconds(seconds), self.version))
    }
}

enum Comparison<'a> {
    Match,
    Miss,
    /// Nothing matches before the concatenation of these, which sorts after the topic.
    SkipTo([&'a [u8]; 3]),
    NoMore,
}

fn compare<'a>(pattern: &'a [u8], topic: &'a [u8]) -> Comparison<'a> {
    if topic.starts_with(b"$") && matches!(pattern.first(), Some(b'+' | b'#')) {
        return Comparison::SkipTo([b"%", b"", b""]); // [MQTT-4.7.2-1]; `%` follows `$`.
    }
    let (mut wanted, mut rest) = (Some(pattern), Some(topic));
    loop {
        let (levels, remainder) = match (wanted, rest) {
            (Some(b"#"), _) | (None, None) => return Comparison::Match,
            (Some(_), None) => return Comparison::Miss,
            (levels, Some(remainder)) => (levels, remainder),
        };
        // The levels that have matched, with the separator after them.
        let parent = &topic[..topic.len() - remainder.len()];
        let past_parent = || match parent.strip_suffix(b"/") {
            Some(name) => Comparison::SkipTo([name, b"0", b""]), // `0` follows `/`.
            None => Comparison::NoMore,
        };
        let Some(levels) = levels else { return past_parent() };
        let ((want, more_wanted), (have, more)) = (split_level(levels), split_level(remainder));
        if want != b"+" && want != have {
            // A level and its children are not neighbours: `a.b` sorts between `a` and `a/b`.
            return match remainder.strip_prefix(want) {
                None if remainder < want => Comparison::SkipTo([parent, want, b""]),
                Some([next, ..]) if *next < b'/' => Comparison::SkipTo([parent, want, b"/"]),
                _ => past_parent(),
            };
        }
        (wanted, rest) = (more_wanted, more);
    }
}

impl Borrow<[u8]> for RetainedEntry {
    fn borrow(&self) -> &[u8] {
        self.message.topic()
    }
}

impl Ord for RetainedEntry {
    fn cmp(&self, other: &Self) -> Ordering {
        self.message.topic().cmp(other.message.topic())
    }
}

impl PartialOrd for RetainedEntry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for RetainedEntry {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for RetainedEntry {}

/// Superseded messages may take this fraction of `limits.memory`.
const SUPERSEDED_SHARE: u64 = 4;

/// A skip past fewer messages than this steps over them instead of searching.
const SHORT_SKIP: usize = 4;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::mqtt::message::QoS;
    use crate::mqtt::topic::naive;

    fn message<'a>(topic: &'a str, payload: &'a [u8]) -> MessageRef<'a> {
        let (qos, received) = (QoS::AtMostOnce, Timestamp(0));
        MessageRef { qos, retain: true, received, expiry: None, topic: topic.as_bytes(), properties: &[], payload }
    }

    proptest! {
        #![proptest_config(naive::seeded())]

        #[test]
        fn a_scan_in_pieces_finds_what_the_naive_matcher_does(
            changes in prop::collection::vec((naive::names(), prop::bool::weighted(0.9)), 0..200),
            filters in prop::collection::vec(naive::filters(), 20),
            steps in 1..40_usize,
        ) {
            let (mut retained, mut names) = (Retained::default(), BTreeSet::new());
            for (name, keep) in &changes {
                retained.store(&message(name, if *keep { b"x" } else { b"" }), &"p".into());
                if *keep { names.insert(name.as_str()) } else { names.remove(name.as_str()) };
            }
            for filter in &filters {
                let (mut found, mut cursor, mut offers) = (Vec::new(), Vec::new(), 0);
                while !retained.scan(filter, &mut cursor, steps, |entry| {
                    offers += 1;
                    let takes = offers % 3 != 0;
                    found.extend(takes.then(|| entry.message.view().topic().text().into_owned()));
                    takes
                }) {}
                let expected: Vec<_> = names.iter().copied().filter(|name| naive::matches(filter, name)).collect();
                prop_assert_eq!(found, expected, "filter {}", filter);
            }
        }
    }

    #[test]
    fn a_sweep_frees_what_has_expired_and_not_what_replaced_it() {
        let mut retained = Retained::default();
        for topic in ["a", "b"] {
            retained.store(&MessageRef { expiry: Some(1), ..message(topic, b"old") }, &"p".into());
        }
        retained.store(&message("b", b"new"), &"p".into());
        retained.sweep(Timestamp(1000), 9);
        assert_eq!(retained.starting_at(b"").count(), 2);
        retained.sweep(Timestamp(1001), 9);
        assert_eq!(Vec::from_iter(retained.starting_at(b"").map(|entry| entry.message.topic())), [b"b"]);
    }

    #[test]
    fn a_full_set_still_takes_replacements_and_removals() {
        let mut retained = Retained::default();
        retained.store(&message("a", b"12"), &"p".into());
        let size = message("a", b"12").size() as u64;
        assert!(!retained.admits(&message("b", b"1"), "", 1, u64::MAX));
        assert!(!retained.admits(&message("a", b"123"), "", 9, size));
        assert!(retained.admits(&message("a", b"34"), "", 1, size));
        assert!(retained.admits(&message("b", b""), "", 1, size));
    }
}

//! The last message on each topic, kept for as long as somebody keeps asking, and within a fixed amount of memory.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use crate::base::Timestamp;
use crate::mqtt::{MessageRef, QoS};

pub struct LiveTopics {
    latest: BTreeMap<Arc<[u8]>, LastMessage>,
    /// The topics that somebody has opened, each with the end of its lease. They have room where others have none.
    opened: BTreeMap<Box<[u8]>, Timestamp>,
    used: Size,
    pub since: Timestamp,
    pub until: Timestamp,
    /// Messages on further topics, which there was no room for.
    pub left_out: u64,
}

#[derive(Clone)]
pub struct LastMessage {
    pub at: Timestamp,
    pub publisher: Arc<str>,
    pub qos: QoS,
    pub retain: bool,
    pub size: usize,
    /// All of it, or only its start if there was no room.
    pub payload: Arc<[u8]>,
    /// Empty if there was no room for the whole payload and for these.
    pub properties: Box<[u8]>,
    pub expiry: Option<u32>,
    pub messages: u64,
}

/// Counted apart, so that a few large payloads cannot take the room of many topics.
#[derive(Clone, Copy, Default)]
struct Size {
    /// Of names, and of payloads up to [`PREVIEW`].
    entries: usize,
    /// Of the payloads beyond that, and of properties.
    payloads: usize,
}

impl LiveTopics {
    /// So much of a payload is always kept.
    pub const PREVIEW: usize = 256;

    /// Longer than the minute to which browsers slow the timers of a hidden tab.
    pub(super) const LEASE_SECONDS: u32 = 90;

    pub(super) fn new(now: Timestamp) -> Self {
        let (latest, opened, used) = Default::default();
        Self { latest, opened, used, since: now, until: now, left_out: 0 }
    }

    pub fn get(&self, topic: &[u8]) -> Option<&LastMessage> {
        self.latest.get(topic)
    }

    /// Every topic that is `from` or sorts after it, in byte order.
    pub fn starting_at(&self, from: &[u8]) -> impl Iterator<Item = (&Arc<[u8]>, &LastMessage)> + use<'_> {
        self.latest.range::<[u8], _>((Bound::Included(from), Bound::Unbounded))
    }

    /// With too many open, the one that was asked for the longest ago gives way.
    pub fn open(&mut self, topic: &[u8], now: Timestamp) {
        self.opened.insert(topic.into(), now.plus_seconds(Self::LEASE_SECONDS));
        let oldest = self.opened.iter().min_by_key(|(_, until)| **until).map(|(topic, _)| topic.clone());
        if let Some(oldest) = oldest.filter(|_| self.opened.len() > MAX_OPENED) {
            self.close(&oldest);
        }
    }

    pub(super) fn close_unread(&mut self, now: Timestamp) {
        let unread = self.opened.iter().filter(|(_, until)| **until < now).map(|(topic, _)| topic.clone());
        Vec::from_iter(unread).iter().for_each(|topic| self.close(topic));
    }

    /// Takes back the room that only an opened topic may have.
    fn close(&mut self, topic: &[u8]) {
        self.opened.remove(topic);
        let Some((name, mut last)) = self.latest.remove_entry(topic) else { return };
        self.used.subtract(last.kept_size(topic));
        if self.used.payloads + last.kept_size(topic).payloads > MAX_PAYLOADS / 2 {
            last.properties = Box::default();
            last.payload = last.payload[..last.payload.len().min(Self::PREVIEW)].into();
        }
        if self.used.entries < MAX_ENTRIES {
            self.used.add(last.kept_size(topic));
            self.latest.insert(name, last);
        }
    }

    pub(super) fn record(&mut self, message: &MessageRef<'_>, publisher: &Arc<str>) {
        let (&MessageRef { topic, payload, properties, qos, retain, received, expiry }, used) =
            (message, &mut self.used);
        let (known, is_opened) = (self.latest.get_mut(topic), self.opened.contains_key(topic));
        match &known {
            Some(last) => used.subtract(last.kept_size(topic)),
            None if used.entries >= MAX_ENTRIES && !is_opened => return self.left_out += 1,
            None => {}
        }
        let (limit, largest) = if is_opened { (MAX_PAYLOADS, usize::MAX) } else { (MAX_PAYLOADS / 2, MAX_UNOPENED) };
        let size = payload.len() + properties.len();
        let fits = size <= largest && used.payloads + size <= limit;
        let last = LastMessage {
            at: received,
            // A client id may have 64 KiB, and replacing a message must not outgrow the limit.
            publisher: if publisher.len() > MAX_PUBLISHER {
                format!("{}…", start_of(publisher)).into()
            } else {
                publisher.clone()
            },
            qos,
            retain,
            size: payload.len(),
            payload: payload[..if fits { payload.len() } else { payload.len().min(Self::PREVIEW) }].into(),
            properties: if fits { properties.into() } else { Box::default() },
            expiry,
            messages: known.as_ref().map_or(0, |last| last.messages) + 1,
        };
        used.add(last.kept_size(topic));
        match known {
            Some(earlier) => *earlier = last,
            None => drop(self.latest.insert(topic.into(), last)),
        }
    }
}

fn start_of(id: &str) -> &str {
    &id[..id.floor_char_boundary(MAX_PUBLISHER)]
}

impl LastMessage {
    /// An entry counts the same whatever its message, so that it can always be replaced.
    fn kept_size(&self, topic: &[u8]) -> Size {
        Size {
            entries: topic.len() + ENTRY,
            payloads: self.payload.len().saturating_sub(LiveTopics::PREVIEW) + self.properties.len(),
        }
    }
}

impl Size {
    fn add(&mut self, other: Self) {
        (self.entries, self.payloads) = (self.entries + other.entries, self.payloads + other.payloads);
    }

    fn subtract(&mut self, other: Self) {
        (self.entries, self.payloads) = (self.entries - other.entries, self.payloads - other.payloads);
    }
}

/// About 100,000 topics. Messages on further ones are counted as left out.
const MAX_ENTRIES: usize = 64 << 20;
/// A payload's start, the publisher's id, and a place in the map.
const ENTRY: usize = LiveTopics::PREVIEW + MAX_PUBLISHER + 192;
const MAX_PUBLISHER: usize = 128;

/// Topics that nobody has opened may take half. Past it, only the start of a payload is kept.
const MAX_PAYLOADS: usize = 32 << 20;
/// Copying more would slow publishers for a payload that nobody may look at.
const MAX_UNOPENED: usize = 1 << 20;
const MAX_OPENED: usize = 64;

#[cfg(test)]
mod tests {
    use super::*;

    fn publish(live: &mut LiveTopics, topic: &str, size: usize) {
        let (topic, payload, received) = (topic.as_bytes(), &vec![b'x'; size][..], Timestamp(0));
        let qos = QoS::AtMostOnce;
        let message = MessageRef { qos, retain: false, received, expiry: None, topic, properties: &[], payload };
        live.record(&message, &"device".into());
    }

    fn kept(live: &LiveTopics, topic: &str) -> Option<usize> {
        live.get(topic.as_bytes()).map(|last| last.payload.len())
    }

    #[test]
    fn past_the_limit_known_and_opened_topics_stay_current_and_the_rest_are_counted() {
        let mut live = LiveTopics::new(Timestamp(0));
        (0..200_000).for_each(|number| publish(&mut live, &format!("meters/{number}"), 1));
        assert!(live.latest.len() > 100_000 && live.used.entries < MAX_ENTRIES + 1024);
        assert_eq!(live.left_out as usize, 200_000 - live.latest.len());
        live.open(b"late", Timestamp(0));
        ["meters/0", "late", "later"].into_iter().for_each(|topic| publish(&mut live, topic, 292));
        assert_eq!(["meters/0", "late", "later"].map(|topic| kept(&live, topic)), [Some(292), Some(292), None]);
        live.close_unread(Timestamp(0).plus_seconds(LiveTopics::LEASE_SECONDS + 1));
        assert_eq!(kept(&live, "late"), None);
    }

    #[test]
    fn large_payloads_leave_room_for_those_of_opened_topics() {
        let mut live = LiveTopics::new(Timestamp(0));
        (0..40).for_each(|number| publish(&mut live, &format!("cameras/{number}"), MAX_UNOPENED));
        assert_eq!(["cameras/0", "cameras/39"].map(|topic| kept(&live, topic)), [Some(MAX_UNOPENED), Some(256)]);
        live.open(b"firmware", Timestamp(0));
        publish(&mut live, "firmware", 16 << 20);
        assert_eq!(kept(&live, "firmware"), Some(16 << 20));
        (0..MAX_OPENED).for_each(|number| live.open(number.to_string().as_bytes(), Timestamp(1)));
        assert_eq!((kept(&live, "firmware"), live.opened.len()), (Some(256), MAX_OPENED));
        assert!(live.used.payloads <= MAX_PAYLOADS / 2);
    }
}

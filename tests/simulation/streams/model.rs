//! What was published, and what the stream has been seen to hold. It shares no code with the broker.

use std::ops::Range;

#[derive(Default)]
pub struct Model {
    pub now: u64,
    /// `keep` in milliseconds, and `max_size`.
    pub limits: (u64, u64),
    /// The lowest that each has been.
    lowest_limits: (u64, u64),
    /// The entries before this offset may lie in files that were made for a larger `max_size`.
    coarse_until: u64,
    /// By their serial numbers.
    pub messages: Vec<Message>,
    /// The serial number at each offset, and when it was seen there.
    entries: Vec<(usize, u64)>,
    /// The stream's first offset now, and the highest that it has been.
    first: u64,
    pub highest_first: u64,
    pub deliveries: u64,
    pub gaps: u64,
}

pub struct Message {
    pub publisher: usize,
    pub topic: &'static str,
    pub qos: u8,
    pub size: usize,
    /// When it was first sent.
    pub sent: u64,
    /// How often the stream has it.
    pub copies: u32,
}

impl Model {
    pub fn new(now: u64, limits: (u64, u64)) -> Self {
        Self { now, limits, lowest_limits: limits, ..Self::default() }
    }

    pub fn set_limits(&mut self, (keep, max_size): (u64, u64)) {
        if max_size < self.limits.1 {
            self.coarse_until = self.messages.len() as u64 + self.end();
        }
        self.limits = (keep, max_size);
        self.lowest_limits = (keep.min(self.lowest_limits.0), max_size.min(self.lowest_limits.1));
    }

    pub fn end(&self) -> u64 {
        self.entries.len() as u64
    }

    pub fn serial_at(&self, offset: u64) -> usize {
        self.entries.get(offset as usize).unwrap_or_else(|| panic!("@{offset} is not committed")).0
    }

    pub fn message_at(&self, offset: u64) -> &Message {
        &self.messages[self.serial_at(offset)]
    }

    /// The latest that the entry can have been received.
    pub fn seen_at(&self, offset: u64) -> u64 {
        self.entries[offset as usize].1
    }

    /// Offsets are dense and stand for one message for ever, each publisher's order holds, and nothing goes before its time.
    pub fn observe_stream(&mut self, offsets: Range<u64>, entries: Vec<(u64, Vec<u8>)>) {
        for (offset, payload) in entries {
            let serial = serial_of(&payload);
            assert!(offset <= self.end(), "@{offset} follows a hole");
            if offset == self.end() {
                let Message { publisher, qos, copies, .. } = self.messages[serial];
                assert!(copies == 0 || qos == 1, "{serial} is in the stream twice");
                let mut later = self.messages[serial + 1..].iter().filter(|other| other.publisher == publisher);
                assert!(copies > 0 || later.all(|other| other.copies == 0), "{serial} has been overtaken");
                self.messages[serial].copies += 1;
                self.entries.push((serial, self.now));
            }
            assert_eq!(self.serial_at(offset), serial, "@{offset} has changed");
        }
        assert_eq!(offsets.end, self.end(), "the stream has lost its end");
        if offsets.start > self.highest_first {
            let (keep, max_size) = self.lowest_limits;
            let is_old = self.message_at(offsets.start - 1).sent + keep < self.now;
            // It goes a file at a time, and a record is larger than its payload.
            let first = if self.highest_first < self.coarse_until { self.highest_first } else { offsets.start };
            let size: usize = (first..offsets.end).map(|offset| self.message_at(offset).size + 100).sum();
            assert!(is_old || size as u64 > max_size / 2, "@{} has gone too early", offsets.start - 1);
        }
        (self.first, self.highest_first) = (offsets.start, self.highest_first.max(offsets.start));
    }

    pub fn check_limits(&self) {
        let is_within = self.first == self.end() || self.seen_at(self.first) + self.limits.0 + 1000 >= self.now;
        assert!(is_within, "@{} has outstayed its time", self.first);
    }
}

pub fn serial_of(payload: &[u8]) -> usize {
    str::from_utf8(payload).unwrap().split(' ').next().unwrap().parse().unwrap()
}

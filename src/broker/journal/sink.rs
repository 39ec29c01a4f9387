//! What the log says of sinks. The order of fields is the disk format.

use serde::{Deserialize, Serialize};

use super::StreamId;

/// A sink's place in its stream. It outlasts the sink's removal from the configuration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSink {
    /// It is random, and a rewind changes it. A database keeps the sink's offset under it.
    pub id: u128,
    pub stream: StreamId,
    /// A checksum of where it writes to, and the offset from which it has done so under this id.
    pub destination: u32,
    pub first: u64,
    /// The destination has all before this offset, and perhaps more.
    pub next: u64,
    /// The latest starts of the broker, the oldest first.
    pub starts: Vec<BrokerStart>,
}

/// A restored backup gives new messages the offsets that others had before. Comparing the starts that a store and a
/// database know shows from which offset on they may mean different messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerStart {
    /// It is random.
    pub id: u64,
    /// The offset that the stream's next entry was to get then.
    pub end: u64,
}

impl StoredSink {
    pub const MAX_STARTS: usize = 32;

    /// Where to go on, if a database has all before the offset `next`, and last heard of these `starts`.
    pub fn resume_at(&self, next: u64, starts: &[BrokerStart]) -> u64 {
        let last_shared = self.starts.iter().rfind(|start| starts.contains(start));
        let following =
            |all: &[BrokerStart]| all.iter().skip_while(|start| Some(*start) != last_shared).nth(1).copied();
        let parted = match last_shared {
            Some(_) => [following(&self.starts), following(starts)],
            None => [self.starts.first().copied(), None],
        };
        let agreed = parted.iter().flatten().map(|start| start.end).min().unwrap_or(u64::MAX);
        next.min(agreed.max(self.next))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sink_goes_on_where_the_store_and_the_database_last_agreed() {
        let starts = |all: &[(u64, u64)]| Vec::from_iter(all.iter().map(|&(id, end)| BrokerStart { id, end }));
        let resume = |(own_next, own): (u64, &[_]), (next, known): (u64, &[_])| {
            StoredSink { id: 0, stream: StreamId(0), destination: 0, first: 0, next: own_next, starts: starts(own) }
                .resume_at(next, &starts(known))
        };
        assert_eq!(resume((90, &[(1, 0)]), (140, &[(1, 0)])), 140, "a lost connection");
        assert_eq!(resume((90, &[(1, 0), (2, 150)]), (140, &[(1, 0)])), 140, "a crash");
        assert_eq!(resume((140, &[(1, 0), (2, 100)]), (60, &[(1, 0)])), 60, "a restored database");
        assert_eq!(resume((90, &[(1, 0), (3, 100)]), (150, &[(1, 0), (2, 120)])), 100, "a restored store");
        assert_eq!(resume((90, &[(1, 0), (4, 150)]), (130, &[(1, 0), (3, 100)])), 100, "a later backup after that");
        assert_eq!(resume((90, &[(40, 300), (41, 400)]), (140, &[(1, 0)])), 140, "many starts in an outage");
        assert_eq!(resume((90, &[(1, 0), (80, 100)]), (900, &[(40, 300)])), 90, "a backup from many starts ago");
    }
}

//! What a partition holds, as its node tells the others with each heartbeat. The order of the fields is a format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Load {
    pub sessions: u64,
    pub subscriptions: u64,
    /// Empty while the cluster stores too little to be near `cluster.max_queued`.
    pub queues: QueueLengths,
}

/// Queues of about the same length: how many there are, and how many messages they hold together.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QueueLengths(BTreeMap<u16, (u64, u64)>);

impl QueueLengths {
    pub fn add(&mut self, length: u64) {
        if length > 0 {
            self.add_class(((length as f64).log2() * CLASSES_PER_DOUBLING) as u16, (1, length));
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(&class, &sums)| self.add_class(class, sums));
    }

    fn add_class(&mut self, class: u16, (queues, messages): (u64, u64)) {
        let sums = self.0.entry(class).or_default();
        *sums = (sums.0.saturating_add(queues), sums.1.saturating_add(messages));
    }

    pub fn messages(&self) -> u64 {
        self.0.values().fold(0, |sum, (_, messages)| sum.saturating_add(*messages))
    }

    /// The length to which the longest queues have to be cut for all together to hold at most `total` messages.
    pub fn level(&self, total: u64) -> u64 {
        let (excess, mut cut) = (self.messages().saturating_sub(total), (0_u64, 0_u64));
        let mut classes = self.0.values().rev().filter(|(queues, _)| *queues > 0).peekable();
        while let Some((queues, messages)) = classes.next() {
            cut = (cut.0.saturating_add(*queues), cut.1.saturating_add(*messages));
            let next = classes.peek().map_or(0, |(queues, messages)| messages / queues);
            if let Some(level) = cut.1.checked_sub(excess).map(|rest| rest / cut.0).filter(|&level| level >= next) {
                return level;
            }
        }
        0
    }
}

const CLASSES_PER_DOUBLING: f64 = 8.0;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_longest_queues_are_cut() {
        let mut lengths = QueueLengths::default();
        [400, 100, 10, 10, 0].into_iter().for_each(|length| lengths.add(length));
        assert_eq!([420, 160, 20].map(|total| lengths.level(total)), [300, 70, 5]);
    }
}

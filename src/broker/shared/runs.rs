//! How many messages in a row one member of a group is given.
//!
//! A run reaches its member in one write. But a few heavy jobs must not all go to one worker, so a run is only as long as
//! a member's share of a few milliseconds at the group's present rate. In a group that is not busy, it is one message.

use std::time::Duration;

use crate::base::Timestamp;

#[derive(Default)]
pub(super) struct Runs {
    /// The start of the period in which the rate is being measured, and the messages so far.
    period: (Timestamp, u32),
    /// By the rate of the period before.
    length: u32,
    /// The member that the current run is for, and how many messages it has had.
    current: (usize, u32),
}

impl Runs {
    /// Counts a message for the member at `index`, and returns the index of the one whose turn it is then.
    #[inline]
    pub fn next_after(&mut self, index: usize, members: usize, now: Timestamp) -> usize {
        let (start, messages) = self.period;
        if now.since(start) >= PERIOD {
            let share = u64::from(messages) * RUN_MILLISECONDS / now.since(start).as_millis() as u64 / members as u64;
            let is_recent = now.since(start) < 2 * PERIOD;
            (self.period, self.length) = ((now, 0), if is_recent { share.min(MAX_LENGTH) as u32 } else { 1 });
        }
        self.period.1 = self.period.1.saturating_add(1);
        let given = if self.current.0 == index { self.current.1 + 1 } else { 1 };
        self.current = if given < self.length { (index, given) } else { (index + 1, 0) };
        self.current.0
    }

    /// For a member that may not read a message. That would cut its run short, and it would get far less than its share.
    #[cold]
    pub fn suspend(&mut self) {
        (self.period.1, self.length) = (0, 1);
    }
}

const PERIOD: Duration = Duration::from_millis(100);
const RUN_MILLISECONDS: u64 = 4;
const MAX_LENGTH: u64 = 64;

#[cfg(test)]
mod tests {
    use super::*;

    /// The longest run among eight members, if so many messages come in each millisecond of a time.
    fn longest(runs: &mut Runs, each: usize, times: std::ops::Range<u64>) -> usize {
        let ends =
            Vec::from_iter(times.flat_map(|at| vec![at; each]).map(|at| runs.next_after(0, 8, Timestamp(at)) == 1));
        ends.split_inclusive(|&is_complete| is_complete).map(<[bool]>::len).max().unwrap()
    }

    #[test]
    fn only_a_group_that_is_busy_for_some_time_gives_runs() {
        let runs = &mut Runs::default();
        assert_eq!(longest(runs, 1, 1000..2000), 1);
        assert_eq!(longest(runs, 10_000, 3000..3001), 1, "a burst of jobs");
        assert_eq!(longest(runs, 40, 4000..5000), 20);
        assert_eq!(longest(runs, 1000, 5000..5300), 64);
        assert_eq!(longest(runs, 100, 6000..6001), 1, "after a pause");
    }

    #[test]
    fn a_member_that_may_read_only_some_of_the_messages_keeps_its_share() {
        let (mut runs, mut next, mut counts) = (Runs::default(), 0, [0; 2]);
        for number in 0..100_000 {
            let mut index = next % 2;
            if index == 1 && number % 3 == 0 {
                runs.suspend();
                index = 0;
            }
            counts[index] += 1;
            next = runs.next_after(index, 2, Timestamp(1000 + number / 100));
        }
        assert!(counts[1] > 33_000, "{counts:?}");
    }
}

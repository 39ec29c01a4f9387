//! Whether commits follow each other so closely that it pays to gather more for each.

use std::time::{Duration, Instant};

use super::commits::Urgency;

#[derive(Default)]
pub(super) struct Cadence {
    /// The start of the last commit that somebody waited for, and its urgency.
    last: Option<(Instant, Urgency)>,
    /// How many such commits in a row have followed closely on the one before.
    close_commits: u32,
}

impl Cadence {
    pub fn note_commit(&mut self, now: Instant, urgency: Urgency) {
        if urgency > Urgency::Lazy {
            let is_close = self.last.is_some_and(|(start, _)| now < start + CLOSE);
            self.close_commits = if is_close { self.close_commits.saturating_add(1) } else { 0 };
            self.last = Some((now, urgency));
        }
    }

    /// Until when the next commit gathers, if the load is steady.
    pub fn gathers_until(&self, delay: Duration) -> Option<Instant> {
        self.last.filter(|_| self.close_commits >= STEADY).map(|(start, _)| start + delay)
    }

    /// Whether the last commit had nothing of [`Urgency::Now`].
    pub fn was_gathered(&self) -> bool {
        matches!(self.last, Some((_, Urgency::Soon)))
    }
}

/// It must be longer than a commit gathers.
const CLOSE: Duration = Duration::from_millis(10);

/// More than a request and its response take at QoS 2.
const STEADY: u32 = 10;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_many_close_commits_that_are_waited_for_make_the_next_one_gather() {
        let (start, delay, mut cadence) = (Instant::now(), Duration::from_millis(5), Cadence::default());
        let mut commit = |at: u64, urgency| {
            cadence.note_commit(start + Duration::from_millis(at), urgency);
            cadence.gathers_until(delay).map(|until| (until - start).as_millis())
        };
        assert!((0..100).all(|n| commit(n * 100, Urgency::Soon).is_none()), "a publisher that is alone");
        assert!((10_000..10_100).all(|at| commit(at, Urgency::Lazy).is_none()));
        assert!((10_100..10_110).all(|at| commit(at, Urgency::Soon).is_none()), "a request and its response");
        assert_eq!((commit(10_110, Urgency::Soon), commit(10_116, Urgency::Soon)), (Some(10_115), Some(10_121)));
        assert_eq!(commit(10_200, Urgency::Soon), None);
    }
}

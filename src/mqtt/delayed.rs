//! The topics `$delayed/SECONDS/TOPIC`, which no specification defines. They are spelt as EMQX has them.

use std::time::Duration;

use super::topic::{TopicName, split_level};
use crate::base::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DelayedTopic<'a> {
    seconds: u64,
    /// The topic on which the message is published when it is due.
    pub topic: TopicName<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadDelay {
    #[error("a delayed message needs the topic $delayed/SECONDS/TOPIC, with a whole number of seconds")]
    Malformed,
    #[error("a delayed message cannot be for a topic under $SYS or $delayed")]
    Reserved,
    #[error("the delay is longer than delayed.max_delay")]
    TooLong,
}

impl<'a> DelayedTopic<'a> {
    pub const PREFIX: &'static str = "$delayed/";

    /// `None` if `name` is not under `$delayed/`.
    #[inline]
    pub fn parse(name: TopicName<'a>) -> Option<Result<Self, BadDelay>> {
        name.as_bytes().strip_prefix(Self::PREFIX.as_bytes()).map(Self::split)
    }

    /// The topic to whose rights and mount point `name` is held, while delayed messages `are_on`.
    pub fn real_topic(name: TopicName<'a>, are_on: bool) -> TopicName<'a> {
        Self::parse(name).and_then(Result::ok).filter(|_| are_on).map_or(name, |delayed| delayed.topic)
    }

    /// How long it is to wait, if the wall clock shows `wall`.
    pub fn delay(self, wall: Timestamp) -> Duration {
        let seconds = Duration::from_secs(self.seconds);
        if self.seconds < FIRST_UNIX_TIME { seconds } else { (Timestamp(0) + seconds).since(wall) }
    }

    #[cold]
    fn split(rest: &'a [u8]) -> Result<Self, BadDelay> {
        let (digits, topic) = split_level(rest);
        let digits =
            str::from_utf8(digits).ok().filter(|it| !it.is_empty() && it.bytes().all(|it| it.is_ascii_digit()));
        let (digits, topic) = digits.zip(topic.filter(|topic| !topic.is_empty())).ok_or(BadDelay::Malformed)?;
        let (seconds, topic) = (digits.parse().map_err(|_| BadDelay::TooLong)?, TopicName::from_validated(topic));
        if topic.is_system() || topic.as_bytes().starts_with(Self::PREFIX.as_bytes()) {
            return Err(BadDelay::Reserved);
        }
        Ok(Self { seconds, topic })
    }
}

/// From so many seconds on, the number is a time and not a length of time.
const FIRST_UNIX_TIME: u64 = 1_000_000_000;

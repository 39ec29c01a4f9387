//! `$replay/STREAM/FROM/FILTER`, the filter by which a client reads a stream.

use std::str::FromStr;
use std::time::Duration;

use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::topic::TopicFilter;
use crate::base::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplayFilter<'a> {
    /// `$replay/STREAM`, which a client must have the right to read.
    pub stream_topic: &'a str,
    pub from: Bound,
    /// The filter that messages must match.
    pub pattern: &'a str,
}

/// Where reading begins or ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Earliest,
    Now,
    Age(Duration),
    /// On the wall clock.
    Time(Timestamp),
    Offset(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadReplay {
    #[error("a replay must read $replay/STREAM/FROM/FILTER, with no wildcard before FILTER")]
    Malformed,
    #[error("a replay cannot be a Shared Subscription")]
    Shared,
    #[error(
        "{0:.100} is not earliest, now, an age such as 1h, a time such as 2026-03-01T08:00:00Z or an offset such as @1500"
    )]
    Bound(String),
    #[error("there is no stream named {0:.100}")]
    NoStream(String),
    #[error("the offset is beyond the stream's end, which is @{0}")]
    BeyondEnd(u64),
    #[error("the time is in the future")]
    Future,
}

impl<'a> ReplayFilter<'a> {
    /// `None` if the valid `filter` is not under `$replay/`.
    pub fn parse(filter: &'a str) -> Option<Result<Self, BadReplay>> {
        let parsed = TopicFilter::from_validated(filter);
        let rest = parsed.pattern().strip_prefix(PREFIX)?;
        Some(if parsed.is_shared() { Err(BadReplay::Shared) } else { Self::split(filter, rest) })
    }

    /// `None` unless it is a replay, and well formed.
    pub fn of(filter: &'a str) -> Option<Self> {
        Self::parse(filter)?.ok()
    }

    fn split(filter: &'a str, rest: &'a str) -> Result<Self, BadReplay> {
        let (stream, rest) = rest.split_once('/').ok_or(BadReplay::Malformed)?;
        let (from, pattern) = rest.split_once('/').ok_or(BadReplay::Malformed)?;
        if matches!(stream, "" | "+") || matches!(from, "" | "+") || pattern.is_empty() {
            return Err(BadReplay::Malformed);
        } else if TopicFilter::from_validated(pattern).is_shared() {
            return Err(BadReplay::Shared);
        }
        Ok(Self { stream_topic: &filter[..PREFIX.len() + stream.len()], from: from.parse()?, pattern })
    }

    pub fn stream(self) -> &'a str {
        &self.stream_topic[PREFIX.len()..]
    }

    /// The topic that stands for a stream, in rights and in counts of discards.
    pub fn topic_of(stream: &str) -> String {
        format!("{PREFIX}{stream}")
    }

    /// The filters that a client must have the right to subscribe to, for a subscription that `may_be_replay`.
    pub fn rights_needed(filter: &'a str, may_be_replay: bool) -> impl Iterator<Item = &'a str> + Clone {
        let replay = may_be_replay.then(|| Self::of(filter)).flatten();
        replay.map_or([Some(filter), None], |it| [Some(it.stream_topic), Some(it.pattern)]).into_iter().flatten()
    }
}

impl FromStr for Bound {
    type Err = BadReplay;

    fn from_str(text: &str) -> Result<Self, BadReplay> {
        let time = |time: OffsetDateTime| Timestamp((time.unix_timestamp_nanos() / 1_000_000).max(0) as u64);
        let bound = match text {
            "earliest" => Some(Self::Earliest),
            "now" => Some(Self::Now),
            _ if text.starts_with('@') => text[1..].parse().ok().map(Self::Offset),
            // The library takes a bare 0 for a duration, where whoever wrote it meant the first offset.
            "0" => None,
            _ if text.contains(':') => OffsetDateTime::parse(text, &Rfc3339).ok().map(time).map(Self::Time),
            _ => humantime::parse_duration(text).ok().map(Self::Age),
        };
        bound.ok_or_else(|| BadReplay::Bound(text.into()))
    }
}

const PREFIX: &str = "$replay/";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_has_a_stream_a_start_and_a_pattern() {
        for (from, bound) in [
            ("earliest", Bound::Earliest),
            ("now", Bound::Now),
            ("1h30m", Bound::Age(Duration::from_mins(90))),
            ("2026-03-01T08:00:00Z", Bound::Time(Timestamp(1_772_352_000_000))),
            ("2026-03-01T03:00:00.25-05:00", Bound::Time(Timestamp(1_772_352_000_250))),
            ("1960-01-01T00:00:00Z", Bound::Time(Timestamp(0))),
            ("@1500", Bound::Offset(1500)),
        ] {
            let filter = format!("$replay/meters/{from}/a/+/#");
            let expected = ReplayFilter { stream_topic: "$replay/meters", from: bound, pattern: "a/+/#" };
            assert_eq!(ReplayFilter::parse(&filter), Some(Ok(expected)));
        }
    }

    #[test]
    fn anything_else_under_the_prefix_is_refused() {
        for filter in ["$replay/#", "$replay/m", "$replay/m/1h", "$replay/m/1h/", "$replay/+/1h/#", "$replay/m/+/#"] {
            assert_eq!(ReplayFilter::parse(filter), Some(Err(BadReplay::Malformed)), "{filter}");
        }
        for filter in ["$share/g/$replay/m/1h/#", "$replay/m/1h/$share/g/#"] {
            assert_eq!(ReplayFilter::parse(filter), Some(Err(BadReplay::Shared)), "{filter}");
        }
        for from in ["0", "15", "@", "@-1", "-1h", "yesterday", "2026-03-01", "2026-03-01T08:00:00", "@1e3"] {
            assert_eq!(from.parse::<Bound>(), Err(BadReplay::Bound(from.into())));
        }
        assert_eq!(ReplayFilter::parse("$replays/m/1h/#"), None);
    }
}

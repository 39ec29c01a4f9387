//! The broker's time line.

use std::fmt::Display;
use std::ops::{Add, Sub};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

/// Milliseconds on the broker's time line, which starts as Unix time and then never steps.
///
/// The store carries the line across restarts, so setting the wall clock moves no deadline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub u64);

impl Timestamp {
    pub const NEVER: Self = Self(u64::MAX);

    /// What the wall clock shows.
    pub fn wall() -> Self {
        Self(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    pub fn plus_seconds(self, seconds: u32) -> Self {
        Self(self.0.saturating_add(u64::from(seconds) * 1000))
    }

    pub fn shifted(self, milliseconds: i64) -> Self {
        Self(self.0.saturating_add_signed(milliseconds))
    }

    /// RFC 3339 in UTC, for a time on the wall clock.
    pub fn text(self) -> impl Display {
        humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_millis(self.0.min(END_OF_YEAR_9999)))
    }

    /// A time on the wall clock from RFC 3339, or from a date alone, which stands for its start in UTC.
    pub fn parse(text: &str) -> Option<Self> {
        let time = OffsetDateTime::parse(text, &Rfc3339)
            .or_else(|_| OffsetDateTime::parse(&format!("{text}T00:00:00Z"), &Rfc3339));
        u64::try_from(time.ok()?.unix_timestamp_nanos() / 1_000_000).ok().map(Self)
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let millis = duration.as_secs().saturating_mul(1000).saturating_add(duration.subsec_millis().into());
        Self(self.0.saturating_add(millis))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

/// How many milliseconds the wall clock is ahead of the time line. What is kept as a record of the past stores this with
/// each time, so that it shows what the wall clock did then.
#[derive(Debug, Default)]
pub struct WallOffset(AtomicI64);

impl WallOffset {
    #[inline]
    pub fn get(&self) -> i64 {
        self.0.load(Relaxed)
    }

    /// Takes a reading of both clocks. What only comes of their rounding changes nothing.
    pub fn update(&self, now: Timestamp, wall: Timestamp) {
        let offset = wall.0.wrapping_sub(now.0) as i64;
        if offset.abs_diff(self.get()) > 1 {
            self.0.store(offset, Relaxed);
        }
    }
}

/// A length of time for people, in its two largest units.
pub fn format_age(seconds: u64) -> String {
    let text = humantime::format_duration(Duration::from_secs(seconds)).to_string();
    Vec::from_iter(text.split(' ').take(2)).join(" ")
}

/// Reads the time line from the monotonic clock.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    origin: Instant,
    at_origin: Timestamp,
}

impl Clock {
    pub fn starting_at(now: Timestamp) -> Self {
        Self { origin: Instant::now(), at_origin: now }
    }

    pub fn start(&self) -> Timestamp {
        self.at_origin
    }

    pub fn now(&self) -> Timestamp {
        self.at_origin + self.origin.elapsed()
    }

    /// When `deadline` has passed in full, although timestamps are rounded down.
    /// One that is more than a day away is brought forward, so its timer must check and re-arm.
    pub fn instant(&self, deadline: Timestamp) -> Instant {
        const DAY: Duration = Duration::from_secs(86_400);
        self.origin + deadline.min(self.now() + DAY).since(self.at_origin) + Duration::from_millis(1)
    }
}

const END_OF_YEAR_9999: u64 = 253_402_300_799_999;

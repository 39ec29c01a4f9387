//! `--since` and `--until`.

use time::macros::format_description;
use time::{Date, OffsetDateTime, PrimitiveDateTime, Time, UtcOffset};

use super::client::CommandError;
use crate::base::Timestamp;
use crate::mqtt::Bound;

#[derive(clap::Args)]
pub(in crate::cli) struct Times {
    /// From this time on: an age such as 1h, a local time such as "2026-03-01 08:00" or 08:00, a time with its zone such
    /// as 2026-03-01T08:00:00Z, earliest or now. For a stream, also an offset such as @1500
    #[arg(long, value_name = "TIME", value_parser = parse)]
    since: Option<GivenTime>,
    /// Up to this time, which is not included
    #[arg(long, value_name = "TIME", value_parser = parse)]
    until: Option<GivenTime>,
}

/// In a form that the API takes.
#[derive(Clone)]
pub(super) struct GivenTime {
    pub text: String,
    /// It differs only for a time of day alone.
    day_before: String,
}

impl Times {
    /// So `--since 22:00 --until 06:00` is last night, even when it is asked at 23:00.
    pub(super) fn params(&self) -> Result<[(&'static str, Option<&str>); 2], CommandError> {
        let until = self.until.as_ref().map(|until| &*until.text);
        let since = self.since.as_ref().map(|GivenTime { text, day_before }| {
            let is_in_order = |since: &&String| until.is_none_or(|until| !is_after(since, until));
            [text, day_before].into_iter().find(is_in_order).map(String::as_str).ok_or(CommandError::ReversedTimes)
        });
        Ok([("since", since.transpose()?), ("until", until)])
    }
}

/// Forms that only the broker can compare count as being in order.
fn is_after(since: &str, until: &str) -> bool {
    match (since.parse(), until.parse()) {
        (Ok(Bound::Time(since)), Ok(Bound::Time(until))) => since > until,
        (Ok(Bound::Age(since)), Ok(Bound::Age(until))) => since < until,
        (Ok(Bound::Offset(since)), Ok(Bound::Offset(until))) => since > until,
        _ => false,
    }
}

pub(super) fn parse(text: &str) -> Result<GivenTime, &'static str> {
    let text = text.trim();
    let for_api = |is_day_before| -> Result<String, &'static str> {
        if text.parse::<Bound>().is_ok() {
            return Ok(text.into());
        }
        let time = local_time(text, is_day_before)
            .ok_or("give an age such as 1h, a time such as \"2026-03-01 08:00\", earliest, now or @OFFSET")?;
        Ok(Timestamp((time.unix_timestamp_nanos() / 1_000_000).max(0) as u64).text().to_string())
    };
    Ok(GivenTime { text: for_api(false)?, day_before: for_api(true)? })
}

/// A date alone stands for its start, and a time alone for the last time that the clock showed it, or else a day before that.
fn local_time(text: &str, is_day_before: bool) -> Option<OffsetDateTime> {
    let date = |text| Date::parse(text, format_description!("[year]-[month]-[day]")).ok();
    let time = |text| {
        Time::parse(
            text,
            format_description!("[hour padding:none]:[minute][optional [:[second][optional [.[subsecond]]]]]"),
        )
        .ok()
    };
    let local = if let Some((day, clock)) = text.split_once([' ', 'T']) {
        PrimitiveDateTime::new(date(day)?, time(clock)?)
    } else if let Some(day) = date(text) {
        day.midnight()
    } else {
        let (now, clock) = (OffsetDateTime::now_local().ok()?, time(text)?);
        let day = if clock <= now.time() { now.date() } else { now.date().previous_day()? };
        PrimitiveDateTime::new(if is_day_before { day.previous_day()? } else { day }, clock)
    };
    // The offset at a first guess may be that of the other side of a change to summer time.
    let guess = local.assume_offset(UtcOffset::local_offset_at(local.assume_utc()).ok()?);
    Some(local.assume_offset(UtcOffset::local_offset_at(guess).ok()?))
}

//! `--since` and `--until`.

use time::macros::format_description;
use time::{Date, OffsetDateTime, PrimitiveDateTime, Time, UtcOffset};

use crate::base::Timestamp;
use crate::mqtt::Bound;

/// Each is in a form that the API takes.
#[derive(clap::Args)]
pub(in crate::cli) struct Times {
    /// From this time on: an age such as 1h, a local time such as "2026-03-01 08:00" or 08:00, a time with its zone such
    /// as 2026-03-01T08:00:00Z, earliest or now. For a stream, also an offset such as @1500
    #[arg(long, value_name = "TIME", value_parser = parse)]
    since: Option<String>,
    /// Up to this time, which is not included
    #[arg(long, value_name = "TIME", value_parser = parse)]
    until: Option<String>,
}

impl Times {
    pub(super) fn params(&self) -> [(&'static str, Option<&str>); 2] {
        [("since", self.since.as_deref()), ("until", self.until.as_deref())]
    }
}

fn parse(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    if text.parse::<Bound>().is_ok() {
        return Ok(text.into());
    }
    let time = local_time(text)
        .ok_or("give an age such as 1h, a time such as \"2026-03-01 08:00\", earliest, now or @OFFSET")?;
    Ok(Timestamp((time.unix_timestamp_nanos() / 1_000_000).max(0) as u64).text().to_string())
}

/// A date alone stands for its start, and a time alone for the last time that the clock showed it.
fn local_time(text: &str) -> Option<OffsetDateTime> {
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
        PrimitiveDateTime::new(if clock <= now.time() { now.date() } else { now.date().previous_day()? }, clock)
    };
    // The offset at a first guess may be that of the other side of a change to summer time.
    let guess = local.assume_offset(UtcOffset::local_offset_at(local.assume_utc()).ok()?);
    Some(local.assume_offset(UtcOffset::local_offset_at(guess).ok()?))
}

//! The times at which users, bans and tokens end.

use crate::admin::error::ApiError;
use crate::base::Timestamp;

/// A time, a date, or a length of time from now, as a time on the wall clock. `field` names it in the refusal.
pub(super) fn parse_end(field: &'static str, text: &str) -> Result<Timestamp, ApiError> {
    let from_now = || Some(Timestamp::wall() + humantime::parse_duration(text).ok()?);
    Timestamp::parse(text).or_else(from_now).ok_or(ApiError::BadTime(field))
}

pub(super) fn text(time: Timestamp) -> String {
    time.text().to_string()
}

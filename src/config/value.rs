//! The kinds of value that a key can hold.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use humantime::{format_duration, parse_duration};
use hyper::Uri;
use ipnet::IpNet;
use toml::de::DeValue;

use super::problem::BadValue;
use crate::mqtt::TopicFilter;

pub(super) fn boolean(value: &DeValue) -> Result<bool, BadValue> {
    value.as_bool().ok_or(BadValue::Expected("true or false, without quotes"))
}

pub(super) fn text(value: &DeValue) -> Result<String, BadValue> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned).ok_or(BadValue::Expected("some text in quotes"))
}

/// Text that fits a field of an MQTT packet.
pub(super) fn field(value: &DeValue) -> Result<String, BadValue> {
    let fits = |text: &String| text.len() <= u16::MAX.into() && !text.contains('\0');
    Some(text(value)?).filter(fits).ok_or(BadValue::Expected("at most 65,535 bytes long, with no U+0000"))
}

/// A name that is safe as a topic level and as a metric's label.
pub(super) fn label(value: &DeValue) -> Result<String, BadValue> {
    identifier(value, b"-_.").ok_or(BadValue::Expected("up to 64 ASCII letters, digits, -, _ and ., in quotes"))
}

pub(super) fn identifier(value: &DeValue, punctuation: &[u8]) -> Option<String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || punctuation.contains(&byte);
    text(value).ok().filter(|name| name.len() <= 64 && name.bytes().all(is_allowed))
}

pub(super) fn list<T>(item: impl Fn(&DeValue) -> Result<T, BadValue>) -> impl Fn(&DeValue) -> Result<Vec<T>, BadValue> {
    move |value| {
        let items = value.as_array().ok_or(BadValue::Expected("a list in brackets"))?;
        items.iter().map(|one| item(one.get_ref())).collect()
    }
}

pub(super) fn count<T>(range: RangeInclusive<T>) -> impl Fn(&DeValue) -> Result<T, BadValue>
where
    T: Copy + Display + PartialOrd + TryFrom<i128>,
{
    move |value| {
        let number = integer(value).ok_or(BadValue::Expected("a whole number, without quotes"))?;
        within(number.try_into().ok(), &range, |bound| bound)
    }
}

/// A number of bytes, bare or with a unit.
pub(super) fn size<T>(range: RangeInclusive<T>) -> impl Fn(&DeValue) -> Result<T, BadValue>
where
    T: Copy + Into<u64> + PartialOrd + TryFrom<i128>,
{
    move |value| {
        let with_unit = || Some(value.as_str()?.parse::<ByteSize>().ok()?.as_u64().into());
        let bytes = integer(value).or_else(with_unit).ok_or(BadValue::Expected(r#"a size, such as "16MiB""#))?;
        within(bytes.try_into().ok(), &range, |bound| ByteSize(bound.into()))
    }
}

pub(super) fn duration(range: RangeInclusive<Duration>) -> impl Fn(&DeValue) -> Result<Duration, BadValue> {
    move |value| {
        let duration = value.as_str().and_then(|text| parse_duration(text).ok());
        let duration = duration.ok_or(BadValue::Expected(r#"a duration with its unit, such as "90s" or "10m""#))?;
        within(Some(duration), &range, format_duration)
    }
}

pub(super) fn choice<T: Copy>(choices: &[(&'static str, T)]) -> impl Fn(&DeValue) -> Result<T, BadValue> {
    move |value| match choices.iter().find(|(name, _)| value.as_str() == Some(name)) {
        Some(&(_, chosen)) => Ok(chosen),
        None => Err(BadValue::Choice(choices.iter().map(|&(name, _)| name).collect())),
    }
}

pub(super) fn url(value: &DeValue) -> Result<Uri, BadValue> {
    let url = value.as_str().and_then(|text| text.parse::<Uri>().ok());
    url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
        .filter(|url| url.authority().is_some_and(|part| !part.host().is_empty() && !part.as_str().contains('@')))
        .ok_or(BadValue::Expected("an http:// or https:// URL with no user name or password in it"))
}

pub(super) fn socket_address(value: &DeValue) -> Result<SocketAddr, BadValue> {
    let expected = BadValue::Expected(r#"an IP address and a port, such as "127.0.0.1:1880""#);
    value.as_str().and_then(|text| text.parse().ok()).ok_or(expected)
}

pub(super) fn address_range(value: &DeValue) -> Result<IpNet, BadValue> {
    let range = value.as_str().and_then(|text| text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok());
    range.ok_or(BadValue::Expected(r#"a list of IP addresses or ranges, such as ["127.0.0.1", "10.0.0.0/8"]"#))
}

pub(super) fn path(folder: &Path) -> impl Fn(&DeValue) -> Result<PathBuf, BadValue> {
    move |value| match value.as_str() {
        None | Some("") => Err(BadValue::Expected("a path in quotes")),
        Some(text) if Path::new(text).starts_with("~") => Err(BadValue::Tilde),
        Some(text) => Ok(folder.join(text)),
    }
}

/// One path, or a list of at least one.
pub(super) fn paths(folder: &Path) -> impl Fn(&DeValue) -> Result<Vec<PathBuf>, BadValue> {
    one_or_more(path(folder))
}

pub(super) fn one_or_more<T>(
    item: impl Fn(&DeValue) -> Result<T, BadValue>,
) -> impl Fn(&DeValue) -> Result<Vec<T>, BadValue> {
    move |value| match value.as_array() {
        Some(items) if !items.is_empty() => list(&item)(value),
        _ => item(value).map(|one| vec![one]),
    }
}

/// A Topic Filter that is not shared.
pub(super) fn plain_filter(value: &DeValue) -> Result<String, BadValue> {
    let text = field(value)?;
    let is_shared =
        TopicFilter::new(text.as_bytes()).map_err(|cause| BadValue::Topic(text.clone(), cause))?.is_shared();
    if is_shared { Err(BadValue::Expected("a filter that is not shared")) } else { Ok(text) }
}

fn integer(value: &DeValue) -> Option<i128> {
    value.as_integer().and_then(|integer| i128::from_str_radix(integer.as_str(), integer.radix()).ok())
}

fn within<T, S>(value: Option<T>, range: &RangeInclusive<T>, show: impl Fn(T) -> S) -> Result<T, BadValue>
where
    T: Copy + PartialOrd,
    S: Display,
{
    value
        .filter(|value| range.contains(value))
        .ok_or_else(|| BadValue::Range { min: show(*range.start()).to_string(), max: show(*range.end()).to_string() })
}

/// Far above any disk, and low enough that sums of sizes cannot overflow.
pub(super) const MAX_SIZE: u64 = bytesize::EIB;

pub(super) const MAX_COUNT: usize = u32::MAX as usize;

/// Bounded so that adding a timeout to the clock cannot overflow.
pub(super) const TIMEOUTS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(24 * 60 * 60);

//! Mount points: a listener's clients live under a prefix that they do not see.

use super::delayed::DelayedTopic;
use super::replay::ReplayFilter;
use super::topic::{TopicFilter, TopicName};

/// A client's Topic Name as the broker knows it. `None` if that is too long for a packet.
///
/// If it `may_be_delayed` and is so, the mount point goes before the topic within it.
pub fn mount_name(mount_point: &str, name: TopicName<'_>, may_be_delayed: bool) -> Option<Vec<u8>> {
    let real = DelayedTopic::real_topic(name, may_be_delayed).as_bytes();
    let prefix = &name.as_bytes()[..name.as_bytes().len() - real.len()];
    Some([prefix, mount_point.as_bytes(), real].concat()).filter(|name| name.len() <= u16::MAX.into())
}

/// A client's Topic Filter as the broker knows it. It is not valid if it is too long, or if a wildcard follows a mount
/// point that does not end in a slash.
///
/// If it `may_be_replay` and is one, the mount point goes before the filter within it.
pub fn mount_filter(mount_point: Option<&str>, filter: TopicFilter<'_>, may_be_replay: bool) -> Box<str> {
    let (text, replay) = (filter.as_str(), may_be_replay.then(|| ReplayFilter::parse(filter.as_str())).flatten());
    let pattern = match replay {
        None => filter.pattern(),
        Some(Ok(replay)) => replay.pattern,
        Some(Err(_)) => return text.into(),
    };
    [&text[..text.len() - pattern.len()], mount_point.unwrap_or_default(), pattern].concat().into()
}

/// A Topic Name as the client knows it. `None` if it is not under the mount point.
pub fn unmount_name<'a>(mount_point: &str, name: &'a [u8]) -> Option<&'a [u8]> {
    name.strip_prefix(mount_point.as_bytes()).filter(|rest| !rest.is_empty())
}

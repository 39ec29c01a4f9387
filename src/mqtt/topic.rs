//! Checked Topic Names and Topic Filters (section 4.7 of both specifications).

use std::borrow::Cow;

/// A Topic Name: UTF-8, not empty, with no wildcard and no U+0000.
///
/// It is held as bytes, since matching compares bytes and nothing on the path of a message needs characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicName<'a>(&'a [u8]);

impl<'a> TopicName<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Result<Self, TopicError> {
        if !is_plain_ascii(bytes) {
            let text = check_text(bytes)?;
            if text.contains(['+', '#']) {
                return Err(TopicError::WildcardInName); // [MQTT-4.7.0-1]
            }
        }
        Ok(Self(bytes))
    }

    /// For bytes that came from [`Self::as_bytes`].
    pub fn from_validated(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn text(self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.0)
    }

    /// A filter that starts with a wildcard does not match such a name [MQTT-4.7.2-1].
    pub fn is_reserved(self) -> bool {
        self.0.starts_with(b"$")
    }

    #[inline]
    pub fn is_deeper_than(self, levels: usize) -> bool {
        self.0.len() >= levels && memchr::memchr_iter(b'/', self.0).count() >= levels
    }

    /// Whether it is where a Mosquitto bridge says that it is up: the one place under `$SYS` that clients may write.
    pub fn is_bridge_state(self) -> bool {
        overlap(b"$SYS/broker/connection/+/state", self.0)
    }

    /// Whether the name belongs to the broker's own tree.
    pub fn is_system(self) -> bool {
        matches!(self.0.strip_prefix(b"$SYS"), Some([] | [b'/', ..]))
    }
}

/// A Topic Filter, which may be that of a Shared Subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicFilter<'a> {
    text: &'a str,
    /// Where the part after `$share/{ShareName}/` starts; 0 if not shared.
    pattern_start: usize,
}

impl<'a> TopicFilter<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self, TopicError> {
        let filter = Self::from_validated(check_text(bytes)?);
        if let Some(shared) = filter.text.strip_prefix(SHARE_PREFIX) {
            let (name, pattern) = shared.split_once('/').ok_or(TopicError::ShareName)?;
            if name.is_empty() || name.contains(['+', '#']) || pattern.is_empty() {
                return Err(TopicError::ShareName); // [MQTT-4.8.2-1] [MQTT-4.8.2-2]
            }
        }
        let pattern = filter.pattern().as_bytes();
        let is_misplaced = |(at, &byte): (usize, &u8)| {
            let (starts, next) = (at == 0 || pattern[at - 1] == b'/', pattern.get(at + 1));
            matches!(byte, b'+' | b'#') && !(starts && next.is_none_or(|&next| next == b'/' && byte == b'+'))
        };
        if pattern.iter().enumerate().any(is_misplaced) {
            return Err(TopicError::MisplacedWildcard); // [MQTT-4.7.1-1] [MQTT-4.7.1-2]
        }
        Ok(filter)
    }

    /// For text that came from [`Self::as_str`].
    pub fn from_validated(text: &'a str) -> Self {
        let shared = text.strip_prefix(SHARE_PREFIX).and_then(|rest| rest.split_once('/'));
        Self { text, pattern_start: shared.map_or(0, |(_, pattern)| text.len() - pattern.len()) }
    }

    /// The filter as the client wrote it, which identifies the subscription.
    pub fn as_str(self) -> &'a str {
        self.text
    }

    /// The part that is matched against names.
    pub fn pattern(self) -> &'a str {
        &self.text[self.pattern_start..]
    }

    /// The `$share/{ShareName}/` before the pattern, or nothing.
    pub fn share_prefix(self) -> &'a str {
        &self.text[..self.pattern_start]
    }

    /// Whether it asks for the broker's own messages.
    pub fn is_system(self) -> bool {
        TopicName::from_validated(self.pattern().as_bytes()).is_system()
    }

    pub fn is_shared(self) -> bool {
        self.pattern_start > 0
    }

    pub fn has_wildcard(self) -> bool {
        self.pattern().contains(['+', '#'])
    }

    pub fn depth(self) -> usize {
        1 + memchr::memchr_iter(b'/', self.pattern().as_bytes()).count()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicError {
    #[error("the topic is empty")]
    Empty,
    #[error("the topic is not UTF-8 text without U+0000")]
    NotText,
    #[error("the topic name contains a wildcard")]
    WildcardInName,
    #[error("a wildcard must fill its level, and # must come last")]
    MisplacedWildcard,
    #[error("a shared subscription must read $share/NAME/FILTER, with no wildcard in NAME")]
    ShareName,
}

/// Splits off the first level. The rest is `None` after the last level, and empty before an empty one.
#[inline]
pub fn split_level(levels: &[u8]) -> (&[u8], Option<&[u8]>) {
    match levels.iter().position(|&byte| byte == b'/') {
        Some(slash) => (&levels[..slash], Some(&levels[slash + 1..])),
        None => (levels, None),
    }
}

/// Whether a name is ASCII with no wildcard or U+0000, as nearly all are. Blocks of a fixed size become a few vector
/// instructions, and the last overlaps the one before so that no bytes are left over.
#[inline]
fn is_plain_ascii(name: &[u8]) -> bool {
    fn all(bytes: &[u8]) -> bool {
        !bytes.iter().fold(false, |found, &byte| found | (byte as i8 <= 0) | (byte == b'+') | (byte == b'#'))
    }
    match name.last_chunk::<16>() {
        Some(last) => all(last) && name.as_chunks::<16>().0.iter().all(|block| all(block)),
        None => !name.is_empty() && all(name),
    }
}

fn check_text(bytes: &[u8]) -> Result<&str, TopicError> {
    match str::from_utf8(bytes) {
        Ok("") => Err(TopicError::Empty), // [MQTT-4.7.3-1]
        Ok(text) if !bytes.contains(&0) => Ok(text),
        _ => Err(TopicError::NotText), // [MQTT-4.7.3-2]
    }
}

const SHARE_PREFIX: &str = "$share/";

/// Whether some Topic Name matches both valid filters. Given a name and a filter, it says whether they match.
pub fn overlap(a: &[u8], b: &[u8]) -> bool {
    let hides = |wild: &[u8], other: &[u8]| matches!((wild, other), ([b'+' | b'#', ..], [b'$', ..])); // [MQTT-4.7.2-1]
    let (mut ours, mut theirs) = (a.split(|&byte| byte == b'/'), b.split(|&byte| byte == b'/'));
    loop {
        match (ours.next(), theirs.next()) {
            (Some(b"#"), _) | (_, Some(b"#")) | (None, None) => return !hides(a, b) && !hides(b, a),
            (Some(one), Some(other)) if one == other || one == b"+" || other == b"+" => {}
            _ => return false,
        }
    }
}

/// The plainest reading of section 4.7 and inputs that collide often, to check the real matchers against.
#[cfg(test)]
pub mod naive {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    pub fn matches(filter: &str, name: &str) -> bool {
        fn levels_match(filter: &[&str], name: &[&str]) -> bool {
            match (filter, name) {
                (["#"], _) | ([], []) => true,
                ([want, filter @ ..], [have, name @ ..]) => {
                    (*want == "+" || want == have) && levels_match(filter, name)
                }
                _ => false,
            }
        }
        let hidden = name.starts_with('$') && filter.starts_with(['+', '#']);
        !hidden && levels_match(&Vec::from_iter(filter.split('/')), &Vec::from_iter(name.split('/')))
    }

    pub fn names() -> impl Strategy<Value = String> {
        joined(LEVELS.to_vec()).prop_filter("not empty", |name| !name.is_empty())
    }

    pub fn filters() -> impl Strategy<Value = String> {
        (joined([&LEVELS[..], &["+"; 6]].concat()), 0..8).prop_map(|(levels, ending)| match ending {
            _ if levels.is_empty() => "#".into(),
            0..3 => levels + "/#",
            _ => levels,
        })
    }

    pub fn seeded() -> ProptestConfig {
        ProptestConfig { rng_seed: RngSeed::Fixed(1883), failure_persistence: None, ..ProptestConfig::default() }
    }

    fn joined(levels: Vec<&'static str>) -> impl Strategy<Value = String> {
        prop::collection::vec(prop::sample::select(levels), 1..5).prop_map(|levels| levels.join("/"))
    }

    /// Neighbours of `/` in byte order are here on purpose.
    const LEVELS: [&str; 9] = ["a", "a", "b", "", "a.", "a0", "$s", "é", "a-level-longer-than-the-inline-key"];
}

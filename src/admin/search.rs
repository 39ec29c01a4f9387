//! What an operator types to narrow a list: part of a name in any case, or a Topic Filter.

use serde::{Deserialize, Deserializer};

use crate::mqtt::{TopicError, TopicFilter, overlap};

/// An empty one matches everything. Spaces around it are ignored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Search {
    typed: String,
    lowercase: String,
    /// Present if it is a valid filter, and has a wildcard or several levels.
    pattern: Option<String>,
    has_wildcard: bool,
}

impl Search {
    pub fn new(text: &str) -> Self {
        let typed = text.trim();
        let filter = TopicFilter::new(typed.as_bytes()).ok().filter(|_| typed.contains(['+', '#', '/']));
        let (pattern, has_wildcard) =
            (filter.map(|it| it.pattern().into()), filter.is_some_and(TopicFilter::has_wildcard));
        Self { typed: typed.into(), lowercase: typed.to_lowercase(), pattern, has_wildcard }
    }

    pub fn is_empty(&self) -> bool {
        self.typed.is_empty()
    }

    pub fn as_typed(&self) -> Option<&str> {
        Some(&*self.typed).filter(|typed| !typed.is_empty())
    }

    /// For a search among topics alone. Those hold no wildcard, so text with one is meant as a filter.
    pub fn wildcard_filter(&self) -> Result<Option<TopicFilter<'_>>, TopicError> {
        self.typed.contains(['+', '#']).then(|| TopicFilter::new(self.typed.as_bytes())).transpose()
    }

    pub fn matches(&self, name: &str) -> bool {
        self.overlaps(name) || self.is_in(name)
    }

    /// For a Topic Name. It is quick enough for millions.
    pub fn matches_topic(&self, topic: &[u8]) -> bool {
        match &self.pattern {
            _ if self.is_empty() => true,
            Some(pattern) if self.has_wildcard => overlap(pattern.as_bytes(), topic),
            _ if topic.is_ascii() => {
                topic.windows(self.lowercase.len()).any(|part| part.eq_ignore_ascii_case(self.lowercase.as_bytes()))
            }
            _ => self.is_in(&String::from_utf8_lossy(topic)),
        }
    }

    pub fn matches_any<'a>(&self, names: impl IntoIterator<Item = Option<&'a str>>) -> bool {
        self.is_empty() || names.into_iter().flatten().any(|name| self.matches(name))
    }

    /// For a sentence, which a filter such as `#` is not meant to match.
    pub fn is_in(&self, text: &str) -> bool {
        self.is_empty() || text.to_lowercase().contains(&self.lowercase)
    }

    /// Whether it is a filter, and some topic matches both it and `other`.
    pub fn overlaps(&self, other: &str) -> bool {
        let other = || TopicFilter::from_validated(other).pattern().as_bytes();
        self.pattern.as_ref().is_some_and(|pattern| overlap(pattern.as_bytes(), other()))
    }
}

impl<'de> Deserialize<'de> for Search {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|text| Self::new(&text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_part_of_a_name_or_a_filter_and_ignores_spaces_around_it() {
        let found = |text| {
            let names = ["home/Küche/lamp", "home/hall", "c++", "$share/workers/home/+"];
            Vec::from_iter(names.into_iter().filter(|name| Search::new(text).matches(name)))
        };
        assert_eq!(found(" KÜCHE\t"), ["home/Küche/lamp"]);
        assert_eq!(found(" +/+/lamp "), ["home/Küche/lamp"]);
        assert_eq!(found("home/hall"), ["home/hall", "$share/workers/home/+"]);
        assert_eq!(found("c+"), ["c++"]);
        assert_eq!(found("  ").len(), 4);
        assert_eq!(Search::new("a/#/b").wildcard_filter(), Err(TopicError::MisplacedWildcard));
    }
}

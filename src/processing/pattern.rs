//! Topic Filters whose levels can have names.

use crate::mqtt::{TopicError, TopicFilter, overlap};

/// A level `{name}` matches like `+`, and binds that name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    /// As it was written.
    pub text: String,
    /// With `+` for each name.
    pub filter: String,
    /// Each with the index of its level.
    names: Vec<(String, usize)>,
}

#[derive(Debug, thiserror::Error)]
pub enum BadPattern {
    #[error(transparent)]
    Topic(#[from] TopicError),
    #[error("a name in braces must fill its level, start with a letter, and have only letters, digits and _")]
    Name,
    #[error("it binds the name {0} twice")]
    Repeat(String),
    #[error("it may not be a Shared Subscription's")]
    Shared,
    #[error("it has more than {MAX_LEVELS} levels")]
    TooDeep,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, BadPattern> {
        let (mut names, mut levels) = (Vec::<(String, usize)>::new(), Vec::from_iter(text.split('/')));
        for (index, level) in levels.iter_mut().enumerate().filter(|(_, level)| level.contains(['{', '}'])) {
            let name = level.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
            let name = name.filter(|name| is_identifier(name)).ok_or(BadPattern::Name)?;
            if names.iter().any(|(earlier, _)| earlier == name) {
                return Err(BadPattern::Repeat(name.into()));
            }
            names.push((name.into(), index));
            *level = "+";
        }
        let filter = levels.join("/");
        if TopicFilter::new(filter.as_bytes())?.is_shared() {
            return Err(BadPattern::Shared);
        } else if levels.len() > MAX_LEVELS {
            return Err(BadPattern::TooDeep);
        }
        Ok(Self { text: text.into(), filter, names })
    }

    /// As they were written, with spaces between them.
    pub fn join(patterns: &[Self]) -> String {
        Vec::from_iter(patterns.iter().map(|pattern| &*pattern.text)).join(" ")
    }

    pub fn matches(&self, topic: &str) -> bool {
        overlap(self.filter.as_bytes(), topic.as_bytes())
    }

    pub fn is_system(&self) -> bool {
        TopicFilter::from_validated(&self.filter).is_system()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(|(name, _)| &**name)
    }

    /// What `name` stands for in a `topic` that matches.
    pub fn bound<'t>(&self, name: &str, topic: &'t str) -> Option<&'t str> {
        let (_, index) = self.names.iter().find(|(known, _)| known == name)?;
        topic.split(['/']).nth(*index)
    }
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

const MAX_LEVELS: usize = 128;

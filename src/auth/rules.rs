//! A set of topic rules as a trie, so that a decision costs the topic's depth and not the number of rules.

use std::cmp::Ordering;

use crate::mqtt::{TopicError, TopicFilter, split_level};

#[derive(Debug, Default)]
pub(crate) struct Rules {
    list: Vec<Rule>,
    root: Node,
    /// The levels of the longest filter.
    depth: usize,
}

#[derive(Debug)]
pub(crate) struct Rule {
    pub effect: Effect,
    pub filter: Box<str>,
    /// Whether `%u` and `%c` in the filter are placeholders.
    pub is_pattern: bool,
    /// `None` for a rule from a token or a role.
    pub line: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Read,
    Write,
    ReadWrite,
    Deny,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// What the placeholders stand for. An empty name matches nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Names<'a> {
    pub user: &'a str,
    pub client_id: &'a str,
}

impl Rules {
    pub fn add(&mut self, rule: Rule) -> Result<(), FilterError> {
        self.depth = self.depth.max(rule.check()?.depth());
        let levels = rule.filter.split('/').filter(|&level| level != "#");
        let node = levels.fold(&mut self.root, |node, level| node.child(level, rule.is_pattern));
        let first = if rule.filter.ends_with('#') { &mut node.here_and_below } else { &mut node.here };
        first.merge(FirstRules::of(rule.effect, self.list.len()));
        self.list.push(rule);
        Ok(())
    }

    /// The first rule that denies the topic, or else the first that grants the access.
    #[inline]
    pub fn decide(&self, access: Access, topic: &[u8], names: Names) -> Option<&Rule> {
        let mut found = FirstRules::NONE;
        self.root.collect(Some(topic), topic.starts_with(b"$"), &names, &mut found);
        let grant = if access == Access::Read { found.read } else { found.write };
        self.list.get(if found.deny == NO_RULE { grant } else { found.deny } as usize)
    }

    pub fn list(&self) -> &[Rule] {
        &self.list
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn denies_by(&self, placeholder: &str) -> bool {
        self.list.iter().any(|rule| rule.effect == Effect::Deny && rule.filter.contains(placeholder))
    }
}

impl Rule {
    pub fn check(&self) -> Result<TopicFilter<'_>, FilterError> {
        match TopicFilter::new(self.filter.as_bytes())? {
            filter if filter.is_shared() => Err(FilterError::Shared),
            filter if filter.depth() > MAX_DEPTH => Err(FilterError::TooDeep),
            filter => Ok(filter),
        }
    }

    /// The filter with its placeholders replaced.
    pub fn filter_for(&self, names: Names) -> String {
        if self.is_pattern {
            Piece::split(&self.filter).iter().map(|piece| piece.text(&names)).collect()
        } else {
            self.filter.to_string()
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum FilterError {
    #[error(transparent)]
    Invalid(#[from] TopicError),
    #[error("rules apply to the topics of messages, so leave out $share/NAME/")]
    Shared,
    #[error("the filter has more than {MAX_DEPTH} levels")]
    TooDeep,
}

#[derive(Debug, Default)]
struct Node {
    /// Rules whose filter ends here.
    here: FirstRules,
    /// Rules whose filter goes on with `#`.
    here_and_below: FirstRules,
    /// In the order of [`compare`].
    literals: Vec<(Box<[u8]>, Node)>,
    /// Levels with placeholders.
    templates: Vec<(Vec<Piece>, Node)>,
    any: Option<Box<Node>>,
}

impl Node {
    /// `reserved` holds at the first level of a topic that starts with `$`, which only a `$` written in the rule may
    /// match: neither a wildcard [MQTT-4.7.2-1] nor a client's own name.
    fn collect(&self, levels: Option<&[u8]>, reserved: bool, names: &Names, found: &mut FirstRules) {
        if !reserved {
            found.merge(self.here_and_below);
        }
        let Some(levels) = levels else { return found.merge(self.here) };
        if self.literals.is_empty() && self.templates.is_empty() && self.any.is_none() {
            return;
        }
        let (level, rest) = split_level(levels);
        if let Ok(index) = self.literals.binary_search_by(|(literal, _)| compare(literal, level)) {
            self.literals[index].1.collect(rest, false, names, found);
        }
        // A name is compared with one level as plain text, so a `/`, `+` or `#` in it widens nothing.
        for (pieces, child) in &self.templates {
            let unmatched = pieces.iter().try_fold(level, |unmatched, piece| match piece.text(names) {
                "" => None,
                text => unmatched.strip_prefix(text.as_bytes()),
            });
            if unmatched.is_some_and(<[u8]>::is_empty) && (!reserved || matches!(pieces[..], [Piece::Text(_), ..])) {
                child.collect(rest, false, names, found);
            }
        }
        if let Some(child) = self.any.as_ref().filter(|_| !reserved) {
            child.collect(rest, false, names, found);
        }
    }

    fn child(&mut self, level: &str, is_pattern: bool) -> &mut Self {
        if level == "+" {
            return self.any.get_or_insert_default();
        }
        if is_pattern && has_placeholder(level) {
            let pieces = Piece::split(level);
            let index = self.templates.iter().position(|(known, _)| *known == pieces).unwrap_or_else(|| {
                self.templates.push((pieces, Self::default()));
                self.templates.len() - 1
            });
            return &mut self.templates[index].1;
        }
        let place = self.literals.binary_search_by(|(literal, _)| compare(literal, level.as_bytes()));
        let index = place.unwrap_or_else(|index| {
            // Most nodes have one child, and a vector would start with room for four.
            self.literals.reserve_exact(usize::from(self.literals.is_empty()));
            self.literals.insert(index, (level.as_bytes().into(), Self::default()));
            index
        });
        &mut self.literals[index].1
    }
}

/// Length first, which settles most comparisons without reading the bytes.
#[inline]
fn compare(a: &[u8], b: &[u8]) -> Ordering {
    a.len().cmp(&b.len()).then_with(|| a.cmp(b))
}

/// The index of the first rule of each kind.
#[derive(Clone, Copy, Debug)]
struct FirstRules {
    read: u32,
    write: u32,
    deny: u32,
}

impl FirstRules {
    const NONE: Self = Self { read: NO_RULE, write: NO_RULE, deny: NO_RULE };

    fn of(effect: Effect, index: usize) -> Self {
        let index = u32::try_from(index).expect("four billion rules do not fit in memory");
        match effect {
            Effect::Read => Self { read: index, ..Self::NONE },
            Effect::Write => Self { write: index, ..Self::NONE },
            Effect::ReadWrite => Self { read: index, write: index, ..Self::NONE },
            Effect::Deny => Self { deny: index, ..Self::NONE },
        }
    }

    #[inline]
    fn merge(&mut self, other: Self) {
        *self = Self {
            read: self.read.min(other.read),
            write: self.write.min(other.write),
            deny: self.deny.min(other.deny),
        };
    }
}

impl Default for FirstRules {
    fn default() -> Self {
        Self::NONE
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Piece {
    /// Never empty.
    Text(String),
    User,
    ClientId,
}

impl Piece {
    fn split(text: &str) -> Vec<Self> {
        let mut pieces = Vec::new();
        let mut characters = text.chars().peekable();
        while let Some(character) = characters.next() {
            match (characters.next_if(|next| character == '%' && matches!(next, 'u' | 'c')), pieces.last_mut()) {
                (Some('u'), _) => pieces.push(Self::User),
                (Some(_), _) => pieces.push(Self::ClientId),
                (None, Some(Self::Text(text))) => text.push(character),
                (None, _) => pieces.push(Self::Text(character.into())),
            }
        }
        pieces
    }

    #[inline]
    fn text<'a>(&'a self, names: &Names<'a>) -> &'a str {
        match self {
            Self::Text(text) => text,
            Self::User => names.user,
            Self::ClientId => names.client_id,
        }
    }
}

pub(crate) fn has_placeholder(text: &str) -> bool {
    text.contains("%u") || text.contains("%c")
}

const NO_RULE: u32 = u32::MAX;

/// Bounds the recursion of a walk.
const MAX_DEPTH: usize = 128;

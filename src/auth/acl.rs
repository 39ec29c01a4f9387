//! ACL files in Mosquitto's format.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::loader::{LineResult, LoadFault, LoadWarning, Loader, content, offset_in};
use super::rules::{Effect, Names, Rule, Rules, has_placeholder};

/// A user's rules take many times the memory of their text, so they are built only when the user needs them.
#[derive(Debug)]
pub(crate) struct Acl {
    pub file: PathBuf,
    text: String,
    /// In the order of their users, and then of their lines. Those of clients with no user name have the empty name.
    blocks: Vec<Block>,
    pub patterns: Rules,
    denies_by_user: bool,
    denies_by_client_id: bool,
}

/// The text from the first to the last `topic` line below one `user` line.
#[derive(Debug)]
struct Block {
    user: Range<usize>,
    lines: Range<usize>,
    first_line: usize,
    /// A user's first block holds the rules of them all.
    rules: OnceLock<Arc<Rules>>,
}

impl Acl {
    pub(super) fn load(file: &Path, loader: &mut Loader) -> Option<Self> {
        let text = loader.text(file)?;
        let mut reader = Reader { text: &text, user: 0..0, blocks: Vec::new(), patterns: Rules::default() };
        loader.read_lines(file, &text, |line, number| reader.read(line, number));
        let Reader { mut blocks, patterns, .. } = reader;
        if blocks.is_empty() && patterns.list().is_empty() {
            loader.warn(file, None, LoadWarning::NoRules);
        }
        blocks.sort_unstable_by_key(|block| (&text[block.user.clone()], block.first_line));
        let (denies_by_user, denies_by_client_id) = (patterns.denies_by("%u"), patterns.denies_by("%c"));
        let acl = Self { file: file.into(), text, blocks, patterns, denies_by_user, denies_by_client_id };
        for blocks in acl.blocks.chunk_by(|a, b| acl.user_of(a) == acl.user_of(b)) {
            if blocks.iter().map(|block| block.lines.len()).sum::<usize>() > MAX_UNBUILT {
                acl.own(acl.user_of(&blocks[0]));
            }
        }
        Some(acl)
    }

    /// The user's `topic` lines.
    pub fn own(&self, user: &str) -> Option<Arc<Rules>> {
        let from_first = &self.blocks[self.blocks.partition_point(|block| self.user_of(block) < user)..];
        let blocks = || from_first.iter().take_while(|block| self.user_of(block) == user);
        let build = || {
            let mut rules = Rules::default();
            for (line, number) in
                blocks().flat_map(|block| self.text[block.lines.clone()].lines().zip(block.first_line..))
            {
                if let Some(("topic", rest)) = content(line).map(first_word) {
                    // A file with a faulty line is never put in force.
                    rule(rest, false, number).and_then(|rule| Ok(rules.add(rule)?)).ok();
                }
            }
            Arc::new(rules)
        };
        Some(blocks().next()?.rules.get_or_init(build).clone())
    }

    /// Mosquitto gives no pattern to a name with a wildcard. A name with a `/` matches no placeholder, which is safe
    /// for a grant, but would let it slip past a deny.
    pub fn patterns_apply_to(&self, names: Names) -> bool {
        let is_safe = |name: &str, denied_by: bool| !(name.contains(['+', '#']) || (denied_by && name.contains('/')));
        is_safe(names.user, self.denies_by_user) && is_safe(names.client_id, self.denies_by_client_id)
    }

    pub fn uses_names(&self) -> bool {
        self.blocks.iter().any(|block| !block.user.is_empty())
            || self.patterns.list().iter().any(|rule| rule.filter.contains("%u"))
    }

    fn user_of(&self, block: &Block) -> &str {
        &self.text[block.user.clone()]
    }
}

struct Reader<'a> {
    text: &'a str,
    /// The name on the nearest `user` line above.
    user: Range<usize>,
    blocks: Vec<Block>,
    patterns: Rules,
}

impl Reader<'_> {
    fn read(&mut self, line: &str, number: usize) -> LineResult {
        let (keyword, rest) = first_word(line);
        let is_pattern = match keyword {
            "user" | "topic" | "pattern" if rest.is_empty() => return Err(LoadFault::IncompleteRule),
            "user" => {
                self.user = self.range_of(rest);
                return Ok((is_quoted(rest) || rest.contains(" #")).then_some(LoadWarning::LiteralPunctuation));
            }
            "topic" => false,
            "pattern" => true,
            _ => return Err(LoadFault::UnknownKeyword),
        };
        let rule = rule(rest, is_pattern, number)?;
        let warning = match &*rule.filter {
            filter if !is_pattern && has_placeholder(filter) => Some(LoadWarning::LiteralPlaceholder),
            _ if effect_named(rest).is_some() => Some(LoadWarning::AccessAsFilter),
            filter if is_quoted(filter) => Some(LoadWarning::LiteralPunctuation),
            _ => None,
        };
        if is_pattern {
            self.patterns.add(rule)?;
        } else {
            self.add_topic_line(self.range_of(line), number);
            rule.check()?;
        }
        Ok(warning)
    }

    fn add_topic_line(&mut self, line: Range<usize>, first_line: usize) {
        match self.blocks.last_mut().filter(|block| block.user == self.user) {
            Some(block) => block.lines.end = line.end,
            None => {
                self.blocks.push(Block { user: self.user.clone(), lines: line, first_line, rules: OnceLock::new() })
            }
        }
    }

    fn range_of(&self, part: &str) -> Range<usize> {
        let start = offset_in(self.text, part);
        start..start + part.len()
    }
}

/// `text` follows the line's keyword.
fn rule(text: &str, is_pattern: bool, line: usize) -> Result<Rule, LoadFault> {
    let (effect, filter) = match first_word(text) {
        (filter, "") => (Effect::ReadWrite, filter),
        (word, filter) => (effect_named(word).ok_or(LoadFault::UnknownAccess)?, filter),
    };
    Ok(Rule { effect, filter: filter.into(), is_pattern, line: Some(line) })
}

/// A rule as it would be written in a file.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let keyword = if self.is_pattern { "pattern" } else { "topic" };
        let (word, _) = EFFECTS.iter().find(|(_, effect)| *effect == self.effect).expect("each effect has a word");
        write!(f, "{keyword} {word} {}", self.filter)
    }
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

fn effect_named(word: &str) -> Option<Effect> {
    EFFECTS.iter().find(|(name, _)| *name == word).map(|&(_, effect)| effect)
}

fn is_quoted(text: &str) -> bool {
    text.starts_with(['"', '\''])
}

const EFFECTS: [(&str, Effect); 4] =
    [("read", Effect::Read), ("write", Effect::Write), ("readwrite", Effect::ReadWrite), ("deny", Effect::Deny)];

/// The rules of a user with more bytes of them are built at once, so that no login holds up a worker.
const MAX_UNBUILT: usize = 2048;

//! Lists of rules in which the first match decides, and the priorities that give the same decisions in roles.

use std::collections::BTreeSet;

#[derive(Clone, Debug)]
pub struct Rule<'a> {
    /// The role that it comes from, or `None` for what holds by default.
    pub role: Option<&'a str>,
    pub filter: String,
    pub allows: bool,
}

impl Rule<'_> {
    /// The rule, and its likes for the `reserved` first levels, which a wildcard does not match.
    pub fn with_reserved(self, reserved: &BTreeSet<String>) -> Vec<Self> {
        let rest = if self.filter == "#" { Some("/#") } else { self.filter.strip_prefix('+') };
        // The plugin's defaults never grant its own topics.
        let levels = reserved.iter().filter(|&level| self.role.is_some() || level != "$CONTROL");
        let likes = levels.filter_map(|level| Some(Self { filter: format!("{level}{}", rest?), ..self }));
        likes.chain([self.clone()]).collect()
    }
}

/// The list that allows just what both of these do.
pub fn both<'a>(first: &[Rule<'a>], second: &[Rule<'a>], is_narrowed: &mut bool) -> Vec<Rule<'a>> {
    let mut rules = Vec::new();
    for rule in first {
        if !rule.allows {
            rules.push(rule.clone());
            continue;
        }
        for other in second {
            let Some((filter, is_exact)) = intersection(&rule.filter, &other.filter) else { continue };
            *is_narrowed |= !is_exact;
            let is_covered = is_exact && filter == rule.filter;
            if is_exact || !other.allows {
                rules.push(Rule {
                    role: if other.allows { rule.role } else { other.role },
                    filter,
                    allows: other.allows,
                });
            }
            if is_covered {
                break;
            }
        }
    }
    rules
}

/// The lowest priority for each rule with which it wins over all later ones, given that a deny wins among equals.
pub fn priorities(rules: &[Rule<'_>]) -> Vec<i32> {
    let (mut priorities, mut later) = (vec![0; rules.len()], [Vec::new(), Vec::new()]);
    for (index, rule) in rules.iter().enumerate().rev() {
        let rivals = later[usize::from(!rule.allows)]
            .iter()
            .filter(|&&other: &&usize| may_overlap(&rule.filter, &rules[other].filter));
        priorities[index] = rivals.map(|&other| priorities[other] + i32::from(rule.allows)).max().unwrap_or(0);
        later[usize::from(rule.allows)].push(index);
    }
    priorities
}

pub fn may_overlap(a: &str, b: &str) -> bool {
    intersection(a, b).is_some()
}

/// Whether every topic of `inner` is one of `outer`.
pub fn covers(outer: &str, inner: &str) -> bool {
    intersection(outer, inner).is_some_and(|(filter, is_exact)| is_exact && filter == inner)
}

/// The filter for the topics that match both. Where a placeholder meets another name, no filter says that, and this
/// gives a wider one and says that it is not exact.
fn intersection(a: &str, b: &str) -> Option<(String, bool)> {
    let hides = |wild: &str, other: &str| wild.starts_with(['+', '#']) && other.starts_with('$');
    if hides(a, b) || hides(b, a) {
        return None;
    }
    let (mut ours, mut theirs, mut levels, mut is_exact) = (a.split('/'), b.split('/'), Vec::new(), true);
    loop {
        match (ours.next(), theirs.next()) {
            (None, None) => break,
            (Some("#"), level) => break levels.extend(level.into_iter().chain(theirs)),
            (level, Some("#")) => break levels.extend(level.into_iter().chain(ours)),
            (Some("+"), Some(level)) | (Some(level), Some("+")) => levels.push(level),
            (Some(level), Some(other)) if level == other => levels.push(level),
            (Some("%u" | "%c"), Some(level)) | (Some(level), Some("%u" | "%c")) => {
                is_exact = false;
                levels.push(level);
            }
            _ => return None,
        }
    }
    Some((levels.join("/"), is_exact))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::mqtt::topic::naive::{filters, matches, names, seeded};

    fn lists() -> impl Strategy<Value = Vec<Rule<'static>>> {
        vec((filters(), any::<bool>()).prop_map(|(filter, allows)| Rule { role: None, filter, allows }), 0..6)
    }

    fn first_match(rules: &[Rule<'_>], topic: &str) -> bool {
        rules.iter().find(|rule| matches(&rule.filter, topic)).is_some_and(|rule| rule.allows)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn priorities_decide_as_two_lists_do_together(first in lists(), second in lists(), topics in vec(names(), 20)) {
            let rules = both(&first, &second, &mut false);
            let ranked = Vec::from_iter(priorities(&rules).into_iter().zip(&rules));
            for topic in &topics {
                let matching = ranked.iter().filter(|(_, rule)| matches(&rule.filter, topic));
                let winner = matching.max_by_key(|(priority, rule)| (*priority, !rule.allows));
                let expected = first_match(&first, topic) && first_match(&second, topic);
                prop_assert_eq!(winner.is_some_and(|(_, rule)| rule.allows), expected, "{}", topic);
            }
        }
    }
}

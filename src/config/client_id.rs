//! Which client ids a user may have.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Text in which `%u` stands for the user name, and a `*` at the end for anything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ClientIdPattern(String);

#[derive(Debug, thiserror::Error)]
#[error("must be {}", ClientIdPattern::FORM)]
pub(crate) struct BadPattern;

impl ClientIdPattern {
    pub(super) const FORM: &str =
        r#"a pattern such as "%u" or "%u-*", of up to 1,024 bytes, with * only at its end and no %c"#;

    pub fn matches(&self, user: &str, client_id: &str) -> bool {
        self.prefix_for(user).map_or_else(|| client_id == self.text_for(user), |prefix| client_id.starts_with(&prefix))
    }

    /// What the user's client ids start with, if it may have several.
    pub fn prefix_for(&self, user: &str) -> Option<String> {
        Some(self.0.strip_suffix('*')?.replace("%u", user))
    }

    /// A client id that the user may have: its own name, if that is one.
    pub fn example_for(&self, user: &str) -> String {
        match self.prefix_for(user) {
            _ if self.matches(user, user) => user.into(),
            Some(prefix) => prefix + "1",
            None => self.text_for(user),
        }
    }

    pub fn text_for(&self, user: &str) -> String {
        self.0.replace("%u", user)
    }
}

impl FromStr for ClientIdPattern {
    type Err = BadPattern;

    fn from_str(text: &str) -> Result<Self, BadPattern> {
        let fixed = text.strip_suffix('*').unwrap_or(text);
        let has_fault = fixed.contains(|one: char| one == '*' || one.is_control()) || fixed.contains("%c");
        if has_fault || !(1..=1024).contains(&text.len()) { Err(BadPattern) } else { Ok(Self(text.into())) }
    }
}

impl fmt::Display for ClientIdPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_in_a_user_name_is_no_wildcard() {
        let allows = |pattern: &str, user, id| pattern.parse::<ClientIdPattern>().unwrap().matches(user, id);
        assert!(allows("%u", "m1", "m1") && allows("%u-*", "m1", "m1-a") && allows("*", "m1", "other"));
        assert!(!allows("%u", "m1", "m10") && !allows("%u-*", "m1", "m1") && !allows("%u", "m*", "m1"));
        assert!(["", "*-%u", "%c", "a**"].iter().all(|text| text.parse::<ClientIdPattern>().is_err()));
    }
}

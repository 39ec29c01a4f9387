//! Password files in Mosquitto's format: one `name:hash` a line.

use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::hash::{Hash, HashError};
use super::loader::{BOM, LoadFault, LoadWarning, Loader, content, has_control_character, offset_in};
use super::verification::Decoy;

/// The file's text with an index. A few large allocations take the least memory, and all of it returns when a reload
/// replaces them.
#[derive(Default)]
pub(super) struct Passwords {
    file: PathBuf,
    text: String,
    /// Where each user's line starts.
    lines: Vec<usize>,
    by_name: HashTable<usize>,
    hasher: RandomState,
}

impl Passwords {
    pub fn load(file: &Path, loader: &mut Loader) -> Option<Self> {
        let text = loader.text(file)?;
        let (mut lines, mut by_name, hasher) = (Vec::new(), HashTable::new(), RandomState::default());
        let name_at = |start: &usize| entry_at(&text, *start).0;
        loader.read_lines(file, &text, |line, _| {
            let Some((user, hash)) = entry(line) else { return Ok(Some(LoadWarning::NoColon)) };
            let start = offset_in(&text, line);
            lines.push(start);
            if user.is_empty() {
                return Err(LoadFault::NoUserName);
            }
            Hash::parse(hash)?;
            let rehash = |other: &usize| hasher.hash_one(name_at(other));
            match by_name.entry(hasher.hash_one(user), |other| name_at(other) == user, rehash) {
                Entry::Occupied(_) => return Err(LoadFault::DuplicateUser),
                Entry::Vacant(place) => place.insert(start),
            };
            Ok(None)
        });
        if lines.is_empty() {
            loader.warn(file, None, LoadWarning::NoUsers);
        }
        Some(Self { file: file.into(), text, lines, by_name, hasher })
    }

    pub fn get(&self, user: &str) -> Option<Hash> {
        Hash::parse(self.hash_text(user)?).ok()
    }

    pub fn lists(&self, user: &str) -> bool {
        self.hash_text(user).is_some()
    }

    fn hash_text(&self, user: &str) -> Option<&str> {
        let start = self.by_name.find(self.hasher.hash_one(user), |&start| entry_at(&self.text, start).0 == user)?;
        Some(entry_at(&self.text, *start).1)
    }

    /// The file, if it has an entry for the user now that it did not have when it was loaded. It blocks.
    pub fn file_if_changed_for(&self, user: &str) -> Option<&Path> {
        let text = Loader::default().text(&self.file)?;
        let (_, hash) = text.lines().filter_map(entry).find(|(name, _)| *name == user)?;
        (self.hash_text(user) != Some(hash)).then_some(&*self.file)
    }

    pub fn decoy(&self, user: &str) -> Option<Decoy> {
        let hash_at = |index| Some(entry_at(&self.text, *self.lines.get(index)?).1);
        Decoy::choose(user, hash_at(0)?.as_bytes(), self.lines.len(), |index| Hash::parse(hash_at(index)?).ok())
    }
}

fn entry_at(text: &str, start: usize) -> (&str, &str) {
    text[start..].lines().next().and_then(entry).unwrap_or_default()
}

/// The text of a password file with the user's hash set, or with the user removed, and whether the user was there.
/// Every other line stays as it is, even a faulty one.
pub(crate) fn with_entry(text: &str, user: &str, hash: Option<&str>) -> (String, bool) {
    let ending = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let mut new_line = hash.map(|hash| format!("{user}:{hash}{ending}"));
    let lines = text.trim_start_matches(BOM);
    let mut edited = text[..text.len() - lines.len()].to_owned();
    let mut found = false;
    for line in lines.split_inclusive('\n') {
        // A lone CR may hide other users in the line.
        if entry(line).is_some_and(|(name, _)| name == user) && !has_control_character(line) {
            found = true;
            edited.extend(new_line.take());
        } else {
            edited.push_str(line);
        }
    }
    if new_line.is_some() && !edited.trim_start_matches(BOM).is_empty() && !edited.ends_with('\n') {
        edited.push_str(ending);
    }
    edited.extend(new_line);
    (edited, found)
}

pub(crate) fn check_hash(text: &str) -> Result<(), HashError> {
    Hash::parse(text).map(drop)
}

/// Accepts a name that would be read back from a password file unchanged.
pub(crate) fn check_user_name(user: &str) -> Result<String, BadUserName> {
    let survives = content(user) == Some(user) && !user.contains(|c: char| c == ':' || c == BOM || c.is_control());
    survives.then(|| user.to_owned()).ok_or(BadUserName)
}

#[derive(Debug, thiserror::Error)]
#[error("a user name cannot be empty, start with #, start or end with a space, or hold a colon or control character")]
pub(crate) struct BadUserName;

/// The name and the hash. As in Mosquitto, a second colon ends the hash.
pub(super) fn entry(line: &str) -> Option<(&str, &str)> {
    let mut fields = content(line)?.split(':').map(str::trim);
    fields.next().zip(fields.next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_touches_only_its_own_user() {
        let text = "\u{feff}ann:1\r\n# ann: note\r\nfaulty\r\n ann :2\r\nanna:3";
        let edit = |user, hash| with_entry(text, user, hash);
        assert_eq!(edit("ann", Some("H")), ("\u{feff}ann:H\r\n# ann: note\r\nfaulty\r\nanna:3".into(), true));
        assert_eq!(edit("ann", None), ("\u{feff}# ann: note\r\nfaulty\r\nanna:3".into(), true));
        assert_eq!(edit("bo", Some("H")), (format!("{text}\r\nbo:H\r\n"), false));
        assert_eq!(edit("bo", None), (text.into(), false));
        assert_eq!(with_entry("", "bo", Some("H")), ("bo:H\n".into(), false));
        assert_eq!(with_entry("ann:1\rbo:2\r", "ann", None), ("ann:1\rbo:2\r".into(), false));
    }

    #[test]
    fn names_that_the_file_cannot_hold_are_refused() {
        assert!(["", "a:b", "#a", " a", "a ", "a\nb", "\u{feff}a"].iter().all(|user| check_user_name(user).is_err()));
        assert!(["old oak", "grün", "a#/+"].iter().all(|user| check_user_name(user).is_ok()));
    }
}

//! Password files in Mosquitto's format: one `name:hash` a line.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use subtle::ConstantTimeEq;

use super::denial::Denial;
use super::hash::{Fingerprint, Hash, HashError, hmac_sha256};
use super::loader::{BOM, LoadFault, LoadWarning, Loader, content, has_control_character};
use super::pool::POOL;

#[derive(Default)]
pub(super) struct Passwords {
    file: PathBuf,
    accounts: Vec<Arc<Account>>,
    by_name: HashMap<Box<str>, usize>,
}

pub(super) struct Account {
    pub hash: Hash,
    pub fingerprint: Fingerprint,
    /// A quick digest of the password, once it has been seen to match, which makes a reconnect nearly free.
    /// A wrong password always costs the whole hash.
    accepted: OnceLock<[u8; 32]>,
}

impl Passwords {
    pub fn load(file: &Path, loader: &mut Loader) -> Option<Self> {
        let text = loader.text(file)?;
        let mut passwords = Self { file: file.into(), ..Self::default() };
        let mut entries = 0;
        loader.read_lines(file, &text, |line, _| {
            let Some((user, hash)) = entry(line) else { return Ok(Some(LoadWarning::NoColon)) };
            entries += 1;
            passwords.add(user, hash).map(|()| None)
        });
        if entries == 0 {
            loader.warn(file, None, LoadWarning::NoUsers);
        }
        Some(passwords)
    }

    fn add(&mut self, user: &str, hash: &str) -> Result<(), LoadFault> {
        if user.is_empty() {
            return Err(LoadFault::NoUserName);
        }
        let account = Account {
            hash: Hash::parse(hash)?,
            fingerprint: Fingerprint::of(&[hash.as_bytes()]),
            accepted: OnceLock::new(),
        };
        let earlier = self.by_name.insert(user.into(), self.accounts.len());
        self.accounts.push(Arc::new(account));
        earlier.map_or(Ok(()), |_| Err(LoadFault::DuplicateUser))
    }

    pub fn get(&self, user: &str) -> Option<&Arc<Account>> {
        self.by_name.get(user).map(|&index| &self.accounts[index])
    }

    /// The file, if it has an entry for the user now that it did not have when it was loaded. It blocks.
    pub fn file_if_changed_for(&self, user: &str) -> Option<&Path> {
        let text = Loader::default().text(&self.file)?;
        let (_, hash) = text.lines().filter_map(entry).find(|(name, _)| *name == user)?;
        let is_loaded =
            self.get(user).is_some_and(|account| account.fingerprint == Fingerprint::of(&[hash.as_bytes()]));
        (!is_loaded).then_some(&*self.file)
    }

    /// Gives the fingerprint of the entry that matched.
    pub async fn verify(&self, user: &str, password: &[u8]) -> Result<Fingerprint, Denial> {
        let (known, decoy) = (self.get(user), self.decoy(user));
        let account = known.or(decoy).ok_or(Denial::UnknownUser)?;
        let genuine = known.is_some();
        let job = || {
            let (account, password) = (Arc::clone(account), password.to_vec());
            // Asking again spares the devices that queued up behind the first one to use a shared account.
            move || (account.remembers(&password) & genuine) || account.check(&password, genuine)
        };
        if (account.remembers(password) & genuine) || POOL.run(job).await? {
            Ok(account.fingerprint)
        } else {
            Err(if genuine { Denial::WrongPassword } else { Denial::UnknownUser })
        }
    }

    /// The account whose cost an unknown name is given. It is always the same one, so that even in a file of mixed
    /// hashes an unknown name behaves like some known one.
    pub fn decoy(&self, user: &str) -> Option<&Arc<Account>> {
        let [.., a, b, c, d] = self.keyed_hash(user);
        self.accounts.get((u32::from_le_bytes([a, b, c, d]) as usize).checked_rem(self.accounts.len())?)
    }

    /// Bytes that look random to a client, but stay the same for a name across restarts, as a real salt does.
    pub fn keyed_hash(&self, user: &str) -> [u8; 32] {
        hmac_sha256(self.accounts.first().map_or(&[], |account| &account.fingerprint.0), user.as_bytes())
    }
}

impl Account {
    fn remembers(&self, password: &[u8]) -> bool {
        let digest = hmac_sha256(&self.fingerprint.0, password);
        self.accepted.get().is_some_and(|accepted| accepted.ct_eq(&digest).into())
    }

    fn check(&self, password: &[u8], genuine: bool) -> bool {
        let accepted = std::hint::black_box(self.hash.matches(password)) && genuine;
        if accepted {
            self.accepted.get_or_init(|| hmac_sha256(&self.fingerprint.0, password));
        }
        accepted
    }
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
fn entry(line: &str) -> Option<(&str, &str)> {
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

//! Opens the files and secrets of a policy, collecting every fault with its line.

use std::path::Path;
use std::{env, fs, io};

use super::hash::HashError;
use super::jwt::KeyError;
use super::rules::FilterError;
use crate::config::{Bind, ConfigError, Problem, Secret};

pub(crate) type LoadError = ConfigError<LoadFault>;
pub(super) type LineResult = Result<Option<LoadWarning>, LoadFault>;

#[derive(Default)]
pub(super) struct Loader {
    faults: Vec<Problem<LoadFault>>,
    warnings: Vec<Problem<LoadWarning>>,
}

impl Loader {
    /// The text of a file, without its byte-order mark.
    pub fn text(&mut self, file: &Path) -> Option<String> {
        let mut text =
            fs::read_to_string(file).map_err(|cause| self.fail(file, None, LoadFault::Unreadable(cause))).ok()?;
        text.drain(..text.len() - text.trim_start_matches(BOM).len());
        Some(text)
    }

    /// Gives `read` the [`content`] and the number of each line of a file's `text`, and keeps what it reports.
    pub fn read_lines<'a>(&mut self, file: &Path, text: &'a str, mut read: impl FnMut(&'a str, usize) -> LineResult) {
        for (line, number) in text.lines().zip(1..) {
            let line = if has_control_character(line) { Err(LoadFault::ControlCharacter) } else { Ok(content(line)) };
            match line.and_then(|line| line.map_or(Ok(None), |line| read(line, number))) {
                Ok(None) => {}
                Ok(Some(warning)) => self.warn(file, Some(number), warning),
                Err(fault) => self.fail(file, Some(number), fault),
            }
        }
    }

    /// A secret as `parse` understands it. The end of the line that editors and `echo` add is not part of it.
    pub fn secret<T>(&mut self, secret: &Secret, parse: impl FnOnce(&str) -> Result<T, LoadFault>) -> Option<T> {
        let (text, source) = match secret {
            Secret::File(file) => (Ok(self.text(file)?), file.clone()),
            Secret::Environment(name) => (env::var(name).map_err(|_| LoadFault::Unset), format!("${name}").into()),
        };
        let parsed = text.and_then(|text| parse(text.trim_end_matches(['\r', '\n'])));
        parsed.map_err(|fault| self.fail(&source, None, fault)).ok()
    }

    pub fn fail(&mut self, file: &Path, line: Option<usize>, fault: impl Into<LoadFault>) {
        self.faults.push(Problem { file: Some(file.into()), line, what: fault.into() });
    }

    pub fn fail_in_general(&mut self, what: LoadFault) {
        self.faults.push(Problem { file: None, line: None, what });
    }

    pub fn warn(&mut self, file: &Path, line: Option<usize>, what: LoadWarning) {
        self.warnings.push(Problem { file: Some(file.into()), line, what });
    }

    pub fn finish(self) -> Result<Vec<Problem<LoadWarning>>, LoadError> {
        if self.faults.is_empty() { Ok(self.warnings) } else { Err(ConfigError(self.faults)) }
    }
}

/// The password with which a bridge logs in.
pub(crate) fn read_password(secret: &Secret) -> Result<String, LoadError> {
    read_secret(secret, |text| (text.len() <= u16::MAX.into()).then(|| text.to_owned()).ok_or(LoadFault::LongPassword))
}

/// One secret, as `parse` understands it.
pub(crate) fn read_secret(
    secret: &Secret,
    parse: impl FnOnce(&str) -> Result<String, LoadFault>,
) -> Result<String, LoadError> {
    let mut loader = Loader::default();
    loader.secret(secret, parse).ok_or(ConfigError(loader.faults))
}

/// No text here quotes a secret or a file's line: even an ACL file may be a password file named by mistake.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadFault {
    #[error("cannot read the file: {0}")]
    Unreadable(io::Error),
    #[error("these are not NATS credentials: {0}")]
    NatsCredentials(io::Error),
    #[error("the environment variable is not set to text")]
    Unset,
    #[error("the line holds a control character; save the file as UTF-8 with LF or CRLF line ends")]
    ControlCharacter,
    #[error("a line must start with user, topic, pattern or #")]
    UnknownKeyword,
    #[error("the access must be read, write, readwrite or deny")]
    UnknownAccess,
    #[error("the name or filter is missing")]
    IncompleteRule,
    #[error("the filter, which runs to the end of the line, is not valid: {0}")]
    Filter(#[from] FilterError),
    #[error(transparent)]
    Hash(#[from] HashError),
    #[error("the user name is missing")]
    NoUserName,
    #[error("this user is already on an earlier line; darter passwd leaves one entry when it sets a password")]
    DuplicateUser,
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error("a password may have 65,535 bytes at most")]
    LongPassword,
    #[error("a bearer token must be one line of visible characters")]
    BearerToken,
    #[error("the file holds no usable PEM certificate, or a damaged one")]
    NoCertificate,
    #[error("the system has no certificate authorities to check an https URL against; set ca_file beside it")]
    NoSystemRoots,
}

/// What is legal but probably not meant.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum LoadWarning {
    #[error("the ACL relies on user names, but {0} accepts any name unchecked; give it a password_file")]
    UncheckedNames(Bind),
    #[error("the ACL has no rules, so it denies everything")]
    NoRules,
    #[error("%u and %c are plain text in a topic line; write pattern to have them replaced")]
    LiteralPlaceholder,
    #[error("the only word is taken as the filter, with readwrite access")]
    AccessAsFilter,
    #[error("quotes, and a # after the start of the line, are part of the name or filter")]
    LiteralPunctuation,
    #[error("the password file lists no users")]
    NoUsers,
    #[error("the line has no colon and is skipped")]
    NoColon,
    #[error("entry {0} of the key set is skipped: {1}")]
    SkippedKey(usize, KeyError),
}

/// A line without its surrounding blanks, unless it is empty or a comment.
pub(super) fn content(line: &str) -> Option<&str> {
    Some(line.trim()).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// Where `part`, which is a slice of `text`, starts in it.
pub(super) fn offset_in(text: &str, part: &str) -> usize {
    part.as_ptr().addr() - text.as_ptr().addr()
}

/// Whether a line holds what no text editor shows, such as the lone CR that would hide the lines behind it.
pub(super) fn has_control_character(line: &str) -> bool {
    line.trim_end().contains(|character: char| character.is_control() && character != '\t')
}

pub(super) const BOM: char = '\u{feff}';

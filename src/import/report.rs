//! What an import has to tell.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::lines::Line;
use super::release::Release;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub release: Release,
    pub findings: Vec<Finding>,
    pub listeners: Vec<ImportedListener>,
    pub database: Option<DatabaseCounts>,
    pub directory: Option<DirectoryCounts>,
    /// Warnings about the database, and what `darter check` says of the result.
    pub warnings: Vec<String>,
}

/// What is in force on one listener.
#[derive(Clone, Debug, Serialize)]
pub struct ImportedListener {
    pub bind: String,
    pub websocket: bool,
    pub tls: Option<ImportedTls>,
    pub allow_anonymous: bool,
    pub password_file: Option<String>,
    pub acl_file: Option<String>,
    /// Present if it uses the directory, which the dynamic security plugin has become.
    pub anonymous_roles: Option<Vec<String>>,
}

#[derive(Debug, Serialize)]
pub struct DirectoryCounts {
    pub users: usize,
    pub roles: usize,
}

impl ImportedListener {
    pub(super) fn checks_names(&self) -> bool {
        self.password_file.is_some()
            || self.anonymous_roles.is_some()
            || self.tls.as_ref().is_some_and(|tls| tls.identity)
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct ImportedTls {
    /// Absent if only pre-shared keys are accepted.
    pub cert: Option<String>,
    pub key: Option<String>,
    pub chain: Option<String>,
    pub client_ca: Option<toml::Value>,
    pub crl: Option<String>,
    pub psk_file: Option<String>,
    /// The common name, or the identity of a pre-shared key, is the user name.
    pub identity: bool,
    pub legacy: bool,
}

/// What was found in the database.
#[derive(Debug, Default, Serialize)]
pub struct DatabaseCounts {
    /// Mosquitto wrote the file as it stopped.
    pub is_final: bool,
    pub retained: u64,
    pub sessions: u64,
    pub subscriptions: u64,
    pub queued: u64,
    pub in_flight: u64,
    /// Sessions and messages whose time had passed.
    pub expired: u64,
    /// Entries that name a message which the file lacks, and subscriptions that are not valid.
    pub broken: u64,
    /// Messages that nothing in the file refers to.
    pub unreferenced: u64,
    #[serde(skip)]
    pub(super) bytes: u64,
    #[serde(skip)]
    pub(super) largest_queue_bytes: u64,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Finding {
    #[serde(rename = "verdict")]
    pub severity: Severity,
    pub file: Option<String>,
    pub line: Option<usize>,
    pub text: String,
    /// The place of its directive among all.
    #[serde(skip)]
    pub(super) order: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Note,
    Unnecessary,
    Unsupported,
    /// Unsupported, and without it the broker would be more open. It stops the import.
    Unsafe,
    /// A line or a file that is not valid. It stops the import too.
    Faulty,
}

impl Report {
    pub fn has(&self, severity: Severity) -> bool {
        self.findings.iter().any(|finding| finding.severity == severity)
    }

    pub(super) fn stops(&self) -> bool {
        self.has(Severity::Unsafe) || self.has(Severity::Faulty)
    }

    pub(super) fn add(&mut self, line: &Line, severity: Severity, text: impl fmt::Display) {
        self.push(severity, Some(&line.file), Some(line.number), format!("{}: {text}", line.name), line.order);
    }

    /// Adds a finding for a line of a password or ACL file, or for a file as a whole.
    pub(super) fn add_at(&mut self, file: &Path, line: Option<usize>, severity: Severity, text: impl fmt::Display) {
        self.push(severity, Some(&file.into()), line, text.to_string(), usize::MAX);
    }

    /// Adds a note on a choice that depends on Mosquitto's release.
    pub(super) fn add_release_note(&mut self, text: &str) {
        self.push(Severity::Note, None, None, format!("{text}; --from names another release"), usize::MAX);
    }

    fn push(&mut self, severity: Severity, file: Option<&PathBuf>, line: Option<usize>, text: String, order: usize) {
        let finding = Finding { severity, file: file.map(|file| file.display().to_string()), line, text, order };
        if !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.severity {
            Severity::Note => "note: ",
            Severity::Unnecessary => "unnecessary: ",
            Severity::Unsupported => "unsupported: ",
            Severity::Unsafe => "error: unsupported, and bears on access: ",
            Severity::Faulty => "error: ",
        })?;
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}:{line}: {}", self.text),
            (Some(file), None) => write!(f, "{file}: {}", self.text),
            (None, _) => self.text.fmt(f),
        }
    }
}

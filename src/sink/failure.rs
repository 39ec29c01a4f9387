//! Why a write has not succeeded.

use std::time::Duration;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// The destination will never take one of the messages. Its words may quote that.
    #[error("{0}")]
    Refused(String),
    /// It may pass by itself. The destination may have said how long to wait.
    #[error("{0}")]
    Outage(String, Option<Duration>),
    /// No message can be written until an operator acts.
    #[error("{0}")]
    Fault(String),
}

impl Failure {
    pub(super) fn outage(cause: impl ToString) -> Self {
        Self::Outage(cause.to_string(), None)
    }

    pub(super) fn timeout(limit: Duration) -> Self {
        Self::outage(format!("no answer within the sink's timeout of {}", humantime::format_duration(limit)))
    }

    /// Its text for those who may not read messages.
    pub fn without_quote(&self) -> String {
        self.to_string().split(QUOTE).next().unwrap_or_default().into()
    }

    /// Has a fault say what it was found by.
    pub(super) fn while_doing(self, what: &str) -> Self {
        if let Self::Fault(cause) = self { Self::Fault(format!("{what}: {cause}")) } else { self }
    }

    /// For an answer to something other than messages.
    pub(super) fn not_of_messages(self) -> Self {
        if let Self::Refused(cause) = self { Self::Fault(cause) } else { self }
    }
}

/// Adds the words of a destination, which may have parts of a message in them.
pub(super) fn quoting(own: &str, words: &str) -> String {
    if words.is_empty() { own.into() } else { format!("{own}{QUOTE}{words}") }
}

const QUOTE: &str = ", with: ";

/// A failure, and how many of the messages were written before it.
pub(super) struct WriteError(pub Failure, pub usize);

impl From<Failure> for WriteError {
    fn from(failure: Failure) -> Self {
        Self(failure, 0)
    }
}

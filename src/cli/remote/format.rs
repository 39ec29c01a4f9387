//! The choice between JSON and text for people.

use std::fmt::Display;

use serde::Serialize;

use super::client::CommandError;
use crate::cli::output::{Exit, print_labelled, print_result};
use crate::cli::table::escaped;

#[derive(Clone, Copy, clap::Args)]
pub(in crate::cli) struct Output {
    /// Print JSON
    #[arg(long, global = true)]
    pub(super) json: bool,
}

pub(super) type Outcome = Result<Exit, CommandError>;

impl Output {
    pub(super) fn show<T: Serialize>(self, result: &T, for_people: impl FnOnce(&T) -> String) -> Outcome {
        let text = if self.json { serde_json::to_string(result)? } else { for_people(result) };
        Ok(print_result(text.trim_end(), Exit::Success))
    }

    /// Says in one line what was done.
    pub(super) fn report<T: Serialize>(self, result: &T, done: impl Display) -> Outcome {
        self.show(result, |_| escaped(done))
    }

    /// Leaves standard output to a secret that is shown once, so that a script can take it.
    pub(super) fn show_secret<T: Serialize>(self, result: &T, secret: &str, done: impl Display) -> Outcome {
        if !self.json {
            print_labelled("note", escaped(done));
        }
        self.show(result, |_| secret.into())
    }
}

//! Getting a password from the person or the script that runs a command.

use std::io::{self, BufRead, Read};
use std::num::NonZeroU32;

use clap::builder::TypedValueParser;

use crate::auth::{MAX_PASSWORD, ROUNDS};

#[derive(Debug, thiserror::Error)]
pub(super) enum PasswordError {
    #[error("cannot read the password: {0}")]
    Input(io::Error),
    #[error("cannot ask for the password: {0}; without a terminal, use --stdin")]
    Terminal(io::Error),
    #[error("the two passwords differ")]
    Mismatch,
    #[error("a password must be from 1 to {MAX_PASSWORD} bytes long")]
    Length,
}

/// Takes the first line of standard input, or else asks twice on the terminal.
pub(super) fn read_password(from_stdin: bool) -> Result<Vec<u8>, PasswordError> {
    let password = if from_stdin {
        let mut line = Vec::new();
        io::stdin().lock().take(MAX_PASSWORD as u64 + 3).read_until(b'\n', &mut line).map_err(PasswordError::Input)?;
        line.pop_if(|last| *last == b'\n');
        line.pop_if(|last| *last == b'\r');
        line
    } else {
        let ask = |prompt| rpassword::prompt_password(prompt).map_err(PasswordError::Terminal);
        let password = ask("Password: ")?;
        if ask("Again: ")? != password {
            return Err(PasswordError::Mismatch);
        }
        password.into_bytes()
    };
    if (1..=MAX_PASSWORD).contains(&password.len()) { Ok(password) } else { Err(PasswordError::Length) }
}

pub(super) fn rounds() -> impl TypedValueParser<Value = NonZeroU32> {
    clap::value_parser!(u32).range(i64::from(*ROUNDS.start())..=i64::from(*ROUNDS.end())).try_map(NonZeroU32::try_from)
}

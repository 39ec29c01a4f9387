//! `darter passwd`.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::num::NonZeroU32;
use std::path::{self, PathBuf};

use super::output::{Exit, fail, print_result};
use super::password_input::{PasswordError, read_password, rounds};
use crate::auth::{DEFAULT_ROUNDS, check_user_name, new_hash, with_entry};
use crate::base::replace_file;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The password file, which is created if it is missing
    file: PathBuf,
    /// The user name
    #[arg(value_parser = check_user_name)]
    user: String,
    /// Take the password from the first line of standard input, instead of asking for it
    #[arg(long)]
    stdin: bool,
    /// Remove the user
    #[arg(long, conflicts_with_all = ["stdin", "rounds"])]
    delete: bool,
    /// PBKDF2 rounds. More make a stolen file harder to crack, and logins slower
    #[arg(long, default_value_t = DEFAULT_ROUNDS, value_parser = rounds())]
    rounds: NonZeroU32,
}

pub(super) fn passwd(options: &Options) -> Exit {
    let (user, file) = (&options.user, options.file.display());
    match edit(options) {
        Ok(_) if options.delete => print_result(format_args!("removed {user} from {file}"), Exit::Success),
        Ok(true) => print_result(format_args!("changed the password of {user} in {file}"), Exit::Success),
        Ok(false) => print_result(format_args!("added {user} to {file}"), Exit::Success),
        Err(error) => fail(format_args!("{file}: {error}")),
    }
}

/// Gives whether the user was there before.
fn edit(options: &Options) -> Result<bool, PasswdError> {
    let hash = if options.delete { None } else { Some(new_hash(&read_password(options.stdin)?, options.rounds)) };
    // A symbolic link stays one: its target is what is replaced.
    let file = match fs::canonicalize(&options.file) {
        Err(error) if error.kind() == ErrorKind::NotFound && !options.file.is_symlink() => {
            path::absolute(&options.file)?
        }
        resolved => resolved?,
    };
    // The lock is on the folder because the file is replaced. It keeps two commands from undoing each other.
    let folder = File::open(file.parent().unwrap_or(&file))?;
    folder.lock()?;

    let text = match fs::read_to_string(&file) {
        Err(error) if error.kind() == ErrorKind::NotFound && !options.delete => String::new(),
        text => text?,
    };
    let (edited, existed) = with_entry(&text, &options.user, hash.as_deref());
    if options.delete && !existed {
        return Err(PasswdError::NoSuchUser(options.user.clone()));
    }
    replace_file(&file, &edited)?;
    Ok(existed)
}

#[derive(Debug, thiserror::Error)]
enum PasswdError {
    #[error("cannot update the file: {0}")]
    File(#[from] io::Error),
    #[error("there is no user {0:?}")]
    NoSuchUser(String),
    #[error(transparent)]
    Password(#[from] PasswordError),
}

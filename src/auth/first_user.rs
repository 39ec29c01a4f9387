//! The user whom a first start makes, for a broker that must be reachable and safe before anybody has set it up.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tracing::info;

use super::hash::{DEFAULT_ROUNDS, new_hash, random};
use super::loader::Loader;
use super::passwords::{Passwords, with_entry};
use crate::base::write_secret;
use crate::config::Config;

#[derive(Debug, thiserror::Error)]
#[error("auth.first_user: cannot use {}: {}", .0.display(), .1)]
pub struct FirstUserError(PathBuf, io::Error);

/// Makes each password file that has a `first_user` and is missing, and says whether there was any.
pub fn create(config: &Config) -> Result<bool, FirstUserError> {
    let mut missing = Vec::from_iter(wanted(config).filter(|(_, file)| is_missing(file)));
    missing.dedup();
    if missing.is_empty() {
        return Ok(false);
    }
    let write = |file: &Path, text| write_secret(file, text).map_err(|cause| FirstUserError(file.into(), cause));
    // The password comes first, so that a crash cannot leave a user whose password nobody knows.
    let password = hex::encode(random::<16>());
    write(&password_path(config), format!("{password}\n"))?;
    for (user, file) in missing {
        write(file, with_entry("", user, Some(&new_hash(password.as_bytes(), DEFAULT_ROUNDS))).0)?;
        info!(user, "made a first user; to see its password and the admin token, run `darter credentials` here");
    }
    Ok(true)
}

/// The first user's name and password, for as long as the password file still accepts them.
pub fn login(config: &Config) -> Result<Option<(&str, String)>, FirstUserError> {
    let password = match fs::read_to_string(password_path(config)) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|cause| FirstUserError(password_path(config), cause))?.trim().to_owned(),
    };
    let accepts = |&(user, file): &(&str, &Path)| {
        let passwords = Passwords::load(file, &mut Loader::default()).unwrap_or_default();
        passwords.get(user).is_some_and(|hash| hash.matches(password.as_bytes()))
    };
    Ok(wanted(config).find(accepts).map(|(user, _)| (user, password)))
}

pub(super) fn is_missing(file: &Path) -> bool {
    file.symlink_metadata().is_err_and(|cause| cause.kind() == ErrorKind::NotFound)
}

/// Each first user with its password file.
fn wanted(config: &Config) -> impl Iterator<Item = (&str, &Path)> {
    config.listeners.iter().filter_map(|one| one.auth.first_user.as_deref().zip(one.auth.password_file.as_deref()))
}

fn password_path(config: &Config) -> PathBuf {
    config.storage.dir.join("first-user.password")
}

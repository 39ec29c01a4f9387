//! Policies built from real files, as a listener uses them.

mod acl;
mod hook;
mod jwt;
mod login;

use std::fs;
use std::net::Ipv4Addr;

use super::policy::Policies;
use super::*;
use crate::config::{Config, Problem};

/// `auth` is the body of an `[auth]` table, and `files` are names with their text.
pub(super) fn policy(auth: &str, files: &[(&str, &str)]) -> AuthPolicy {
    load(false, auth, files).unwrap().0
}

pub(super) fn entry(user: &str, password: &str) -> String {
    format!("{user}:{}\n", new_hash(password.as_bytes(), 16.try_into().unwrap()))
}

/// The policy with its warnings, or its faults, as lines of text.
fn load(anonymous: bool, auth: &str, files: &[(&str, &str)]) -> Result<(AuthPolicy, Vec<String>), Vec<String>> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let text = format!("[[listener]]\nbind = '127.0.0.1:0'\nallow_anonymous = {anonymous}\n[auth]\n{auth}");
    let short = |line: String| line.replace(&format!("{}/", folder.path().display()), "");
    match AuthPolicy::load(&Config::parse(&text, &folder).unwrap().listeners, &Default::default(), &[]) {
        Ok(Policies { mut policies, warnings }) => {
            Ok((policies.remove(0), warnings.iter().map(Problem::to_string).map(short).collect()))
        }
        Err(error) => Err(error.0.iter().map(Problem::to_string).map(short).collect()),
    }
}

fn login<'a>(user: &'a str, password: &'a str) -> Login<'a> {
    let address = Some(Ipv4Addr::LOCALHOST.into());
    Login { client_id: "c", user: Some(user), password: Some(password.as_bytes()), certificate_user: None, address }
}

#[track_caller]
fn assert_starts(lines: &[String], starts: &[&str]) {
    let all_start = lines.iter().zip(starts).all(|(line, start)| line.starts_with(start));
    assert!(all_start && lines.len() == starts.len(), "{lines:#?}");
}

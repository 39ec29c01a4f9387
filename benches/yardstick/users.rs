//! The password file and the ACL file of the workloads that have users.

use std::fs;
use std::path::Path;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::args::Args;

/// User `uN` has the topics of device N. Hashes are of Mosquitto 2.0's cost, or with `strong` of `darter passwd`'s.
pub fn write(folder: &Path, args: &Args) {
    let (users, hash) = (|| 0..args.need("users"), if args.has("strong") { darter_hash } else { mosquitto_hash });
    // Each has a salt of its own, because Darter checks a password only once for all who share a hash.
    let passwords = users().map(|n| format!("u{n}:{}\n", hash(format!("{n:012}").as_bytes())));
    fs::write(folder.join("passwd"), String::from_iter(passwords)).unwrap();
    let rules =
        users().map(|n| format!("user u{n}\ntopic read site/7/config/#\ntopic readwrite site/7/device/{n}/#\n"));
    let jobs = if args.has("members") { "pattern readwrite jobs\n" } else { "" };
    fs::write(folder.join("acl"), String::from_iter(rules) + "pattern readwrite users/%u/#\n" + jobs).unwrap();
}

fn mosquitto_hash(salt: &[u8]) -> String {
    let mut digest = [0; 64];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA512, 101.try_into().unwrap(), salt, PASSWORD.as_bytes(), &mut digest);
    format!("$7$101${}", fields(&[salt, &digest]))
}

fn darter_hash(salt: &[u8]) -> String {
    let mut salted = [0; 32];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, 10_000.try_into().unwrap(), salt, PASSWORD.as_bytes(), &mut salted);
    let key = |name: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &salted), name);
    let stored_key = digest::digest(&digest::SHA256, key(b"Client Key").as_ref());
    format!("$scram-sha-256$10000${}", fields(&[salt, stored_key.as_ref(), key(b"Server Key").as_ref()]))
}

fn fields(parts: &[&[u8]]) -> String {
    Vec::from_iter(parts.iter().map(|part| BASE64_STANDARD.encode(part))).join("$")
}

pub const PASSWORD: &str = "benchmark";

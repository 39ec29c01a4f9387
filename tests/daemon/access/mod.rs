//! Who may log in, and what each may then do.

mod groups;
pub mod hook;
mod key_sets;
mod listeners;
mod ownership;
mod passwords;
mod policies;
mod rights;
pub mod scram;
pub mod tokens;

use aws_lc_rs::digest::{SHA512, digest};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::*;

/// A running broker that admits only [`USERS`], under `acl`.
pub fn guarded(acl: &str) -> Broker {
    guarded_with(acl, "")
}

/// `more` continues the `[auth]` table.
pub fn guarded_with(acl: &str, more: &str) -> Broker {
    let mut broker = Broker::prepare(&format!("{GUARDED}{more}"));
    broker.write("passwd", password_file(&USERS));
    broker.write("acl", acl);
    broker.run();
    broker
}

/// In Mosquitto's oldest form, which is the quickest to check.
pub fn password_file(users: &[&str]) -> String {
    let line = |user: &&str| {
        let hash = digest(&SHA512, format!("{}salt", password(user)).as_bytes());
        format!("{user}:$6${}${}\n", BASE64_STANDARD.encode("salt"), BASE64_STANDARD.encode(hash))
    };
    users.iter().map(line).collect()
}

pub fn password(user: &str) -> String {
    format!("secret-of-{user}")
}

pub fn login(connect: Connect, user: &str) -> Connect {
    connect.user(user).password(password(user))
}

/// A connected client with a clean session, whose id is its user name.
#[track_caller]
pub fn user(broker: &Broker, version: Version, name: &str) -> Client {
    broker.connect(&login(Connect::new(version, name), name))
}

pub const GUARDED: &str = "[[listener]]\nallow_anonymous = false\n[auth]\npassword_file = 'passwd'\nacl_file = 'acl'\n";

pub const USERS: [&str; 6] = ["42", "43", "backend", "+", "42/telemetry", "42/#"];

/// Every grant includes the sentinels of [`Client::drain`].
pub const FLEET: &str = "\
pattern write devices/%u/telemetry/#
pattern read  devices/%u/commands/#
pattern readwrite $end/#
user backend
topic read  devices/+/telemetry/#
topic write devices/+/commands/#
";

pub const OPEN: &str = "pattern readwrite #\npattern readwrite $end/#\n";

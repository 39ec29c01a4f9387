//! The named tokens of operators.

use std::fmt;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::auth::hash::{random, sha256};
use crate::base::Timestamp;

/// Its times are on the wall clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    pub role: OperatorRole,
    /// The token is random and long, so a quick hash is as safe as a slow one.
    pub digest: [u8; 32],
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
}

/// Each may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum OperatorRole {
    /// Changes nothing, and sees no payloads or secrets
    Viewer,
    /// Also reads payloads, kicks, publishes and bans
    Operator,
    /// Does everything
    Admin,
}

impl Token {
    /// Also gives the text of the token, which is kept nowhere.
    pub fn new(name: String, role: OperatorRole, created: Timestamp, expires: Option<Timestamp>) -> (Self, String) {
        // The prefix lets scanners find a token that has leaked.
        let text = format!("darter_{}", BASE64_URL_SAFE_NO_PAD.encode(random::<24>()));
        (Self { name, role, digest: Self::digest_of(&text), created, expires }, text)
    }

    pub fn digest_of(text: &str) -> [u8; 32] {
        sha256(text.as_bytes())
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }
}

impl fmt::Display for OperatorRole {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

//! One entry. The names of its fields are the format on disk, and that of the API.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::base::Timestamp;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub at: String,
    /// A token's name, `admin token`, the user who ran a command, or what set a reload off.
    pub who: String,
    /// An address, `control socket`, or `the broker`.
    pub from: String,
    /// A method and a route, such as `DELETE users/m1`, or `reload`.
    pub action: String,
    /// The request's fields that cannot be secret, and what came of it. Other fields show as `(hidden)`.
    #[schema(value_type = Object)]
    pub details: Map<String, Value>,
    pub outcome: Outcome,
    pub error: Option<String>,
    /// Only in a cluster: the node where it happened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    /// The token or its role did not allow it.
    Refused,
    Failed,
    /// The broker ended before the outcome was recorded.
    Unknown,
}

impl AuditEntry {
    /// Its outcome is not known yet.
    pub fn new(who: &str, from: &str, action: String) -> Self {
        let (at, details) = (Timestamp::wall().text().to_string(), Map::new());
        Self {
            at,
            who: who.into(),
            from: from.into(),
            action,
            details,
            outcome: Outcome::Unknown,
            error: None,
            node: None,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

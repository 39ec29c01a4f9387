//! What the API needs of reloading, which the daemon does.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::broker::session::Session;
use crate::config::{Config, ConfigError, Diagnostic};
use crate::net::ListenError;

/// Both methods read files and block.
pub trait Reload: Send + Sync {
    /// Applies the configuration file, all or nothing, and logs how that went.
    fn reload(&self) -> Result<ReloadReport, ReloadError>;

    /// Says what a reload would do to the clients that are connected, and changes nothing.
    fn dry_run(&self) -> Result<ReloadReport, ReloadError>;
}

/// The configuration as of the last start or reload.
pub struct InForce {
    pub config: Config,
    /// A short digest of each thing that the nodes of a cluster should agree on, by the name of its setting.
    pub digests: BTreeMap<String, String>,
}

/// What a reload does, or would do.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Consequences)]
pub struct ReloadReport {
    pub warnings: Vec<String>,
    /// The tables of the configuration, and the files that it names, which differ from those in force.
    #[serde(default)]
    pub changed: Vec<String>,
    /// Settings that differ, and that only a restart changes.
    pub needs_restart: Vec<String>,
    pub disconnected: Vec<Affected>,
    /// Only a dry run works this out.
    pub losing_rights: Vec<Affected>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Affected {
    pub client_id: String,
    pub effect: String,
}

impl Affected {
    pub fn of(session: &Session, effect: impl ToString) -> Self {
        Self { client_id: session.client_id.to_string(), effect: effect.to_string() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ReloadError {
    #[error("the broker was started without a configuration file")]
    NoFile,
    #[error(transparent)]
    Setup(#[from] ConfigError<Diagnostic>),
    #[error(transparent)]
    Listen(#[from] ListenError),
}

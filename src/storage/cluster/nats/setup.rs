//! A cluster's settings with their files read, and the options of a connection that follow from them.

use std::time::Duration;

use async_nats::ConnectOptions;

use crate::auth::{LoadFault, read_password, read_secret};
use crate::config::{self, Diagnostic, Problem, diagnostics};
use crate::net::connector;
use crate::storage::cluster::error::Result;

#[derive(Clone)]
pub struct ClusterSetup {
    pub settings: config::Cluster,
    credentials: Option<String>,
    password: Option<String>,
    tls: Option<rustls::ClientConfig>,
}

impl ClusterSetup {
    /// Adds whatever is wrong to `errors`.
    pub fn load(settings: &config::Cluster, errors: &mut Vec<Problem<Diagnostic>>) -> Self {
        let password = settings.password.as_ref().map(read_password);
        let password = password.and_then(|read| read.map_err(|error| errors.extend(diagnostics(error.0))).ok());
        let tls = settings.tls.as_ref().map(connector);
        let tls = tls.and_then(|read| read.map_err(|error| errors.extend(diagnostics(error.0))).ok());
        let checked = |text: &str| {
            // A secret is read without its last line end, which a .creds file has.
            let text = format!("{text}\n");
            ConnectOptions::with_credentials(&text).map(|_| text).map_err(LoadFault::NatsCredentials)
        };
        let credentials = settings.credentials.as_ref().map(|secret| read_secret(secret, checked));
        let credentials = credentials.and_then(|read| read.map_err(|error| errors.extend(diagnostics(error.0))).ok());
        Self { settings: settings.clone(), credentials, password, tls: tls.map(|tls| (**tls.config()).clone()) }
    }

    pub(super) fn options(&self, purpose: &'static str) -> Result<ConnectOptions> {
        let config::Cluster { name, node, username, tls, .. } = &self.settings;
        let mut options = ConnectOptions::new()
            .name(format!("{name} {node} {purpose}"))
            .ignore_discovered_servers()
            .connection_timeout(Duration::from_secs(2));
        if let Some(config) = &self.tls {
            options = options.require_tls(true).tls_client_config(config.clone());
        }
        if let Some(name) = tls.as_ref().and_then(|tls| tls.server_name.as_ref()) {
            options = options.tls_server_name(name.to_str());
        }
        Ok(match (&self.credentials, username.clone(), self.password.clone()) {
            (Some(credentials), ..) => options.credentials(credentials)?,
            (None, Some(user), Some(password)) => options.user_and_password(user, password),
            (None, None, Some(token)) => options.token(token),
            (None, _, None) => options,
        })
    }
}

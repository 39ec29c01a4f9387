//! A cluster's settings with their files read, and the connections that they describe.

use std::fs;
use std::time::Duration;

use async_nats::{Client, ConnectOptions, Event};
use tracing::{info, warn};

use super::{ClusterError, Result};
use crate::auth::read_password;
use crate::config::{self, Problem, Remark, remarks};
use crate::net::connector;

#[derive(Clone)]
pub struct Plan {
    pub settings: config::Cluster,
    credentials: Option<String>,
    password: Option<String>,
    tls: Option<rustls::ClientConfig>,
}

impl Plan {
    /// Adds whatever is wrong to `errors`.
    pub fn load(settings: &config::Cluster, errors: &mut Vec<Problem<Remark>>) -> Self {
        let password = settings.password.as_ref().map(read_password);
        let password = password.and_then(|read| read.map_err(|error| errors.extend(remarks(error.0))).ok());
        let tls = settings.tls.as_ref().map(connector);
        let tls = tls.and_then(|read| read.map_err(|error| errors.extend(remarks(error.0))).ok());
        let credentials = settings.credentials_file.as_ref().and_then(|file| {
            let read = fs::read_to_string(file).and_then(|text| ConnectOptions::with_credentials(&text).map(|_| text));
            read.map_err(|cause| errors.push(Problem { file: Some(file.clone()), line: None, what: cause.into() })).ok()
        });
        Self { settings: settings.clone(), credentials, password, tls: tls.map(|tls| (**tls.config()).clone()) }
    }

    /// The client finds another server by itself when it loses one. Past `waiting` messages for one subscription, it drops them.
    pub(super) async fn connect(&self, purpose: &'static str, waiting: usize) -> Result<Client> {
        let client = self.options(purpose)?.subscription_capacity(waiting).connect(&self.settings.nats[..]).await?;
        if !client.is_server_compatible(2, 11, 0) {
            Err(ClusterError::OldServer(client.server_info().version))
        } else if client.max_payload() < 1 << 20 {
            Err(ClusterError::SmallPayload(client.max_payload()))
        } else {
            Ok(client)
        }
    }

    fn options(&self, purpose: &'static str) -> Result<ConnectOptions> {
        let config::Cluster { name, node, username, tls, .. } = &self.settings;
        let mut options = ConnectOptions::new()
            .name(format!("{name} {node} {purpose}"))
            .ignore_discovered_servers()
            .ping_interval(Duration::from_secs(1))
            .connection_timeout(Duration::from_secs(2))
            .reconnect_delay_callback(|attempts| Duration::from_millis(50 * attempts.saturating_sub(1).min(5) as u64))
            .event_callback(reporter(purpose));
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

fn reporter(connection: &'static str) -> impl Fn(Event) -> std::future::Ready<()> {
    move |event| {
        match event {
            Event::Connected => info!(connection, "connected to NATS"),
            Event::Disconnected => warn!(connection, "lost the connection to NATS"),
            Event::ServerError(cause) => warn!(connection, %cause, "NATS reports an error"),
            _ => {}
        }
        std::future::ready(())
    }
}

//! What a client needs in order to connect.

use std::iter;
use std::path::PathBuf;

use axum::Json;
use axum::extract::{Query, State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::admin::error::Answer;
use crate::admin::state::{Admin, AdminState, blocking};
use crate::auth::AuthPolicy;
use crate::auth::authority::{Authority, ServerCertificate};
use crate::config::{Config, Listener, Tls};

#[derive(Serialize, ToSchema)]
pub struct ListenerInfo {
    /// As in the status.
    url: String,
    /// The first name in its certificate. Null without one.
    host: Option<String>,
    /// The file on the broker's machine with the certificate that clients must trust. Null if none is known, as for a public authority.
    ca_file: Option<String>,
    /// What a client must bring: `nothing`, `password`, `certificate`, `certificate_and_password` or `key` for a pre-shared one.
    login: &'static str,
    /// Whether the users of the directory may log in.
    directory: bool,
    /// Whether its password file has the user.
    in_password_file: bool,
    /// Only a proxy can connect to it.
    proxy_protocol: bool,
    /// A client id that the user may have. Null without a user.
    client_id: Option<String>,
    /// A topic that the user, or else an anonymous client, may publish to. Null if there is none.
    topic: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Asking {
    user: Option<String>,
}

/// This node's listeners, with what it takes to connect to each.
#[utoipa::path(get, path = "/listeners", security(("token" = ["viewer"])), params(Asking), responses((status = OK, body = [ListenerInfo])))]
pub async fn listeners(State(admin): Admin, Query(Asking { user }): Query<Asking>) -> Answer<Vec<ListenerInfo>> {
    blocking(move || Json(ListenerInfo::all(&admin, user.as_deref()))).await
}

impl ListenerInfo {
    /// It reads the certificates, so it blocks.
    fn all(admin: &AdminState, user: Option<&str>) -> Vec<Self> {
        let (config, urls) = (&admin.handles.in_force.load().config, admin.handles.network.urls.lock().clone());
        let policies = admin.broker().env.settings.listener_policies.load();
        let listeners = iter::zip(urls, iter::zip(&config.listeners, &policies.0));
        listeners.map(|(url, (listener, policy))| Self::of(url, listener, &policy.auth, user, config)).collect()
    }

    fn of(url: String, listener: &Listener, policy: &AuthPolicy, user: Option<&str>, config: &Config) -> Self {
        let certificate = listener.tls.as_ref().and_then(|tls| certificate_of(tls, config));
        let (host, ca_file) = certificate.map(|it| (it.host, it.ca_file)).unwrap_or_default();
        let client_id = user.map(|user| policy.client_id_pattern(user).map_or(user.into(), |it| it.example_for(user)));
        let mount_point = listener.mount_point.as_deref().unwrap_or_default();
        let topic = policy.rights_of(user, client_id.as_deref().unwrap_or_default()).writable_topic(mount_point);
        Self {
            url,
            host,
            ca_file: ca_file.map(|file| file.components().collect::<PathBuf>().display().to_string()),
            login: login_of(listener),
            directory: listener.auth.directory,
            in_password_file: user.is_some_and(|user| policy.lists(user)),
            proxy_protocol: listener.proxy_protocol,
            client_id,
            topic,
        }
    }
}

fn certificate_of(tls: &Tls, config: &Config) -> Option<ServerCertificate> {
    let (file, _) = tls.certificates.first()?;
    let folders = config.admin.iter().filter_map(|admin| admin.ca_dir.as_deref()).chain(file.parent());
    let own_authorities = folders.map(|folder| folder.join(Authority::CERTIFICATE));
    ServerCertificate::read(file, own_authorities.chain(tls.client_ca.iter().chain([file]).cloned()))
}

fn login_of(Listener { tls, allow_anonymous, .. }: &Listener) -> &'static str {
    match tls.as_ref().filter(|tls| tls.restricts_clients()) {
        Some(tls) if tls.certificates.is_empty() => "key",
        Some(tls) if tls.names_users() || *allow_anonymous => "certificate",
        Some(_) => "certificate_and_password",
        None if *allow_anonymous => "nothing",
        None => "password",
    }
}

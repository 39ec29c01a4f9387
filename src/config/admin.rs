//! The `[admin]` table.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use super::acme::Acme;
use super::auth::Secret;
use super::bind::Bind;
use super::listener::Listener;
use super::problem::{ConfigFault, Warning};
use super::table::Table;
use super::tls::Tls;
use super::value::{boolean, path, socket_address};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Admin {
    pub bind: SocketAddr,
    pub token: Secret,
    /// `/metrics` needs no token.
    pub open_metrics: bool,
    pub tls: Option<Tls>,
    /// Where `ca.pem` and `ca.key` are, if the API may sign certificates.
    pub ca_dir: Option<PathBuf>,
}

impl Admin {
    /// The default: reachable from this machine alone, with the token beside the store.
    pub(super) fn local(store: &Path) -> Self {
        let bind = (Ipv4Addr::LOCALHOST, 1880).into();
        Self { bind, token: Secret::File(store.join("admin.token")), open_metrics: false, tls: None, ca_dir: None }
    }

    pub(super) fn read(table: &mut Table, store: &Path, listeners: &[Listener], acme: Option<&Acme>) -> Self {
        let default = Self::local(store);
        let admin = Self {
            bind: table.get("bind", socket_address).unwrap_or(default.bind),
            token: Secret::read(table, "token_file", "token_env").unwrap_or(default.token),
            open_metrics: table.get("open_metrics", boolean).unwrap_or(default.open_metrics),
            tls: table.table("tls", |table| Tls::read(table, acme)).flatten(),
            ca_dir: table.get("ca_dir", path(table.folder())),
        };
        let bind = Bind::Tcp(admin.bind);
        if let Some(listener) = listeners.iter().find(|listener| listener.bind.overlaps(&bind)) {
            table.fault("bind", ConfigFault::AddressTaken(bind, listener.bind.clone()));
        } else if !admin.bind.ip().to_canonical().is_loopback() && !table.has("tls") {
            table.warn("bind", Warning::TokenInClear);
        }
        admin
    }

    /// Where a browser on this machine finds the dashboard, given the address that was bound.
    pub fn url(&self, mut address: SocketAddr) -> String {
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        format!("{}://{address}/", if self.tls.is_some() { "https" } else { "http" })
    }
}

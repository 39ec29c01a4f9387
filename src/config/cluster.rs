//! The `[cluster]` table.

use std::time::Duration;

use async_nats::ServerAddr;
use toml::de::DeValue;

use super::auth::Secret;
use super::bridge::ClientTls;
use super::problem::{BadValue, ConfigFault};
use super::table::Table;
use super::value::{MAX_COUNT, count, duration, identifier, label, list, text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cluster {
    pub nats: Vec<ServerAddr>,
    /// The start of its streams' names and of its subjects.
    pub name: String,
    /// What operators call this node.
    pub node: String,
    pub replicas: u8,
    /// How many JetStream streams a new cluster spreads its partitions over.
    pub shards: u32,
    /// How long a node may be silent before this one gives it up.
    pub node_timeout: Duration,
    /// How long this node keeps its clients while it cannot reach NATS.
    pub patience: Duration,
    /// The most messages in all queues together.
    pub max_queued: usize,
    /// What a NATS `.creds` file holds.
    pub credentials: Option<Secret>,
    pub username: Option<String>,
    /// Without a user name, it is a token.
    pub password: Option<Secret>,
    pub tls: Option<ClientTls>,
}

impl Cluster {
    pub(super) fn read(table: &mut Table) -> Self {
        let servers = |value: &DeValue| {
            let all = list(server)(value)?;
            if all.is_empty() { Err(BadValue::Expected("a list of one server or more")) } else { Ok(all) }
        };
        let times = || duration(Duration::from_secs(2)..=Duration::from_hours(1));
        let nats = table.require("nats", servers).unwrap_or_default();
        let is_secure = table.has("tls") || nats.iter().any(ServerAddr::tls_required);
        let cluster = Self {
            nats,
            name: table.get("name", name).unwrap_or_else(|| "darter".into()),
            node: table.get("node", label).unwrap_or_else(host_name),
            replicas: table.get("replicas", count(1..=5)).unwrap_or(3),
            shards: table.get("shards", count(1..=64)).unwrap_or(6),
            node_timeout: table.get("node_timeout", times()).unwrap_or(Duration::from_secs(8)),
            patience: table.get("patience", times()).unwrap_or(Duration::from_secs(30)),
            max_queued: table.get("max_queued", count(1..=MAX_COUNT)).unwrap_or(10_000_000),
            credentials: Secret::read(table, "credentials_file", "credentials_env"),
            username: table.get("username", text),
            password: Secret::read(table, "password_file", "password_env"),
            tls: Some(table.table_or_empty("tls", ClientTls::read)).filter(|_| is_secure),
        };
        if cluster.username.is_some() && cluster.password.is_none() {
            table.fault("username", ConfigFault::Needs("username", "password_file or password_env"));
        } else if cluster.credentials.is_some() && cluster.password.is_some() {
            let key = if table.has("credentials_file") { "credentials_file" } else { "credentials_env" };
            table.fault(key, ConfigFault::Exclusive(key, "a password"));
        }
        cluster
    }
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn server(value: &DeValue) -> Result<ServerAddr, BadValue> {
    let is_plain =
        |text: &&str| ["nats://", "tls://"].iter().any(|scheme| text.starts_with(scheme)) && !text.contains('@');
    let address = value.as_str().filter(is_plain).and_then(|text| text.parse::<ServerAddr>().ok());
    let address = address.filter(|address| address.clone().into_inner().has_host());
    address.ok_or(BadValue::Expected("a list of nats:// or tls:// URLs with no user name or password in them"))
}

/// A cluster's name becomes a token of NATS subjects, and part of the streams' names.
fn name(value: &DeValue) -> Result<String, BadValue> {
    identifier(value, b"-_").ok_or(BadValue::Expected("up to 64 ASCII letters, digits, - and _, in quotes"))
}

//! The `[[bridge]]` tables.

use std::path::PathBuf;
use std::time::Duration;

use hyper::Uri;
use rustls::pki_types::ServerName;
use toml::de::DeValue;

use super::auth::Secret;
use super::cluster::{Cluster, host_name};
use super::limits::keep_alive;
use super::problem::{BadValue, ConfigFault};
use super::table::{Table, defaults};
use super::value::{TIMEOUTS, boolean, choice, count, duration, field, label, list, path, paths, size, text};
use crate::mqtt::codec::{MAX_PACKET_SIZE, Version};
use crate::mqtt::{BridgeRule, QoS, TopicFilter, TopicName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Bridge {
    pub name: String,
    /// `url`, and then `fallback_urls`.
    pub urls: Vec<Uri>,
    /// `None` is 5.0, or 3.1.1 if that is refused.
    pub version: Option<Version>,
    pub client_id: String,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub clean_start: bool,
    /// The Keep Alive in seconds. Never 0.
    pub keep_alive: u16,
    /// Whether to set Mosquitto's flag in the protocol level, before 5.0.
    pub bridge_flag: bool,
    /// Whether to recognise the bridge's own messages when they return, instead of asking the remote end to withhold them.
    pub echo_filter: bool,
    pub max_backoff: Duration,
    pub max_in_flight: Option<u16>,
    /// The most queued messages that it sends in a second.
    pub max_rate: Option<u32>,
    pub max_refusals: u32,
    pub max_packet_size: u32,
    pub retain: bool,
    /// The topic that holds 1 while the link is up, and 0 while it is down.
    pub notification_topic: Option<String>,
    pub notify_remote: bool,
    pub tls: ClientTls,
    pub rules: Vec<BridgeRule>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClientTls {
    /// Files and folders that replace the system's certificate authorities.
    pub ca_file: Vec<PathBuf>,
    /// The certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub server_name: Option<ServerName<'static>>,
    pub verify_name: bool,
    pub alpn: Vec<String>,
}

impl Bridge {
    /// A bridge's client id must be the same on every node of a `cluster`.
    pub(super) fn read_all(root: &mut Table, cluster: Option<&Cluster>) -> Vec<Self> {
        let host = cluster.map_or_else(host_name, |cluster| cluster.name.clone());
        let mut bridges = Vec::new();
        root.tables("bridge", |table| bridges.extend(Self::read(table, &host, &bridges)));
        bridges
    }

    fn read(table: &mut Table, host: &str, earlier: &[Self]) -> Option<Self> {
        let (name, first) = (table.require("name", label), table.require("url", url));
        let mut rules = Vec::new();
        table.tables("topic", |table| rules.extend(rule(table)));
        table.require_any(&["topic"]);
        let bridge = Self {
            urls: first.iter().cloned().chain(table.get("fallback_urls", list(url)).unwrap_or_default()).collect(),
            version: table.get("protocol", choice(VERSIONS)),
            client_id: table
                .get("client_id", field)
                .unwrap_or_else(|| format!("{host}.{}", name.as_deref().unwrap_or(""))),
            username: table.get("username", field),
            password: Secret::read(table, "password_file", "password_env"),
            clean_start: table.get("clean_start", boolean).unwrap_or(false),
            keep_alive: table.get("keep_alive", keep_alive).unwrap_or(60),
            bridge_flag: table.get("bridge_flag", boolean).unwrap_or(true),
            echo_filter: table.get("echo_filter", boolean).unwrap_or(false),
            max_backoff: table.get("max_backoff", duration(TIMEOUTS)).unwrap_or(Duration::from_secs(10)),
            max_in_flight: table.get("max_in_flight", count(1..=u16::MAX)),
            max_rate: table.get("max_rate", count(1..=1_000_000)),
            max_refusals: table.get("max_refusals", count(1..=u32::MAX)).unwrap_or(5),
            max_packet_size: table.get("max_packet_size", size(16..=MAX_PACKET_SIZE)).unwrap_or(MAX_PACKET_SIZE),
            retain: table.get("retain", boolean).unwrap_or(true),
            notification_topic: table.get("notification_topic", topic),
            notify_remote: table.get("notify_remote", boolean).unwrap_or(false),
            tls: table.table_or_empty("tls", ClientTls::read),
            name: name?,
            rules,
        };
        first?;
        if earlier.iter().any(|other| other.name == bridge.name) {
            table.refuse("name", BadValue::Expected("different for each bridge"));
        }
        let needs = [
            ("notify_remote", bridge.notify_remote && !table.has("notification_topic"), "notification_topic"),
            ("tls", table.has("tls") && !bridge.urls.iter().any(is_secure), "an mqtts:// or wss:// URL"),
            ("password_file", table.has("password_file") && bridge.needs_username(), "username"),
            ("password_env", table.has("password_env") && bridge.needs_username(), "username"),
        ];
        for (key, _, needed) in needs.into_iter().filter(|(_, is_unmet, _)| *is_unmet) {
            table.fault(key, ConfigFault::Needs(key, needed));
        }
        Some(bridge)
    }

    /// Only 5.0 takes a password alone.
    fn needs_username(&self) -> bool {
        self.username.is_none() && self.version != Some(Version::V5)
    }
}

impl Default for ClientTls {
    fn default() -> Self {
        defaults(Self::read)
    }
}

impl ClientTls {
    pub(super) fn read(table: &mut Table) -> Self {
        let (cert, key) = (table.get("cert", path(table.folder())), table.get("key", path(table.folder())));
        for (one, other) in [("cert", "key"), ("key", "cert")] {
            if table.has(one) && !table.has(other) {
                table.fault(one, ConfigFault::Needs(one, other));
            }
        }
        let host =
            |value: &DeValue| text(value)?.try_into().map_err(|_| BadValue::Expected("a host name or an IP address"));
        let protocol =
            |value: &DeValue| Some(text(value)?).filter(|name| name.len() < 256).ok_or(BadValue::Expected("short"));
        Self {
            ca_file: table.get("ca_file", paths(table.folder())).unwrap_or_default(),
            identity: cert.zip(key),
            server_name: table.get("server_name", host),
            verify_name: table.get("verify_name", boolean).unwrap_or(true),
            alpn: table.get("alpn", list(protocol)).unwrap_or_default(),
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.ca_file.iter().chain(self.identity.iter().flat_map(|(cert, key)| [cert, key]))
    }
}

pub(crate) fn is_secure(url: &Uri) -> bool {
    matches!(url.scheme_str(), Some("mqtts" | "wss"))
}

fn rule(table: &mut Table) -> Option<BridgeRule> {
    let part = |value: &DeValue| value.as_str().map(String::from).ok_or(BadValue::Expected("text in quotes"));
    let prefix = |value: &DeValue| {
        Some(part(value)?).filter(|text| !text.contains(['+', '#'])).ok_or(BadValue::Expected("free of wildcards"))
    };
    let filter = table.require("filter", part);
    let (outward, inward) = table.get("direction", choice(DIRECTIONS)).unwrap_or((true, false));
    let qos = table.get("qos", count(0..=2)).and_then(QoS::from_bits).unwrap_or(QoS::AtLeastOnce);
    let [local_prefix, mut remote_prefix] =
        ["local_prefix", "remote_prefix"].map(|key| table.get(key, prefix).unwrap_or_default());
    let (mut filter, mut share_prefix) = (filter?, String::new());
    // The name of a group may stand before the filter or before the remote prefix.
    for text in [&mut filter, &mut remote_prefix].into_iter().filter(|_| !outward) {
        if share_prefix.is_empty() {
            share_prefix = text.drain(..TopicFilter::from_validated(text).share_prefix().len()).collect();
        }
    }
    let fault = [("", &local_prefix), (&*share_prefix, &remote_prefix)].into_iter().find_map(|(group, prefix)| {
        let whole = format!("{group}{prefix}{filter}");
        match TopicFilter::new(whole.as_bytes()) {
            Ok(filter) if filter.share_prefix() == group && whole.len() <= u16::MAX.into() => None,
            Ok(_) => Some(BadValue::Expected(
                "a filter of at most 65,535 bytes that is not shared, unless the direction is \"in\"",
            )),
            Err(cause) => Some(BadValue::Topic(whole, cause)),
        }
    });
    if let Some(fault) = fault {
        table.refuse("filter", fault);
    }
    Some(BridgeRule { filter, share_prefix, outward, inward, qos, local_prefix, remote_prefix })
}

fn url(value: &DeValue) -> Result<Uri, BadValue> {
    let is_valid = |url: &Uri| {
        let rest = url.authority().and_then(|authority| authority.as_str().strip_prefix(authority.host()));
        let has_address = url.host().is_some_and(|host| !host.is_empty()) && (rest == Some("") || url.port().is_some());
        match url.scheme_str() {
            _ if !has_address || url.authority().is_some_and(|authority| authority.as_str().contains('@')) => false,
            Some("mqtt" | "mqtts") => url.path_and_query().is_none_or(|rest| rest == "/"),
            scheme => matches!(scheme, Some("ws" | "wss")),
        }
    };
    let url = value.as_str().and_then(|text| text.parse().ok()).filter(is_valid);
    url.ok_or(BadValue::Expected("an mqtt://, mqtts://, ws:// or wss:// URL with no user name or password in it"))
}

fn topic(value: &DeValue) -> Result<String, BadValue> {
    let name = field(value)?;
    TopicName::new(name.as_bytes()).map_err(|cause| BadValue::Topic(name.clone(), cause))?;
    Ok(name)
}

const VERSIONS: &[(&str, Version)] = &[("5.0", Version::V5), ("3.1.1", Version::V311), ("3.1", Version::V31)];

/// Whether messages go outward, and whether inward.
const DIRECTIONS: &[(&str, (bool, bool))] = &[("out", (true, false)), ("in", (false, true)), ("both", (true, true))];

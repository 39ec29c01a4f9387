//! The `[[listener]]` tables.

use std::net::Ipv4Addr;
use std::os::unix::net::SocketAddr as UnixAddr;
use std::path::Path;
use std::sync::Arc;

use ipnet::IpNet;
use toml::de::DeValue;

use super::acme::Acme;
use super::auth::Auth;
use super::bind::Bind;
use super::problem::{BadValue, ConfigFault, Warning};
use super::table::Table;
use super::tls::Tls;
use super::value::{MAX_COUNT, address_range, boolean, count, field, list, path};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Listener {
    pub bind: Bind,
    /// Who may open a Unix socket.
    pub socket_mode: u32,
    pub allow_anonymous: bool,
    pub max_connections: Option<usize>,
    pub proxy_protocol: bool,
    /// Whose X-Forwarded-For header is believed.
    pub trusted_proxies: Vec<IpNet>,
    /// What the broker puts before each topic of the listener's clients.
    pub mount_point: Option<Arc<str>>,
    pub use_username_as_clientid: bool,
    pub tls: Option<Tls>,
    /// Present if the listener speaks WebSocket.
    pub websocket: Option<Origins>,
    /// The listener's own `[listener.auth]`, or else `[auth]`.
    pub auth: Auth,
}

/// The web pages that may open a WebSocket. Only browsers state an origin, so other clients are not affected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Origins {
    Any,
    /// Pages of the browser's own machine.
    Local,
    /// Origins that have been through [`Self::normalize`].
    Listed(Vec<String>),
}

impl Listener {
    /// The listener of a broker that has no configuration.
    pub(super) fn local() -> Self {
        Self {
            bind: Bind::Tcp((Ipv4Addr::LOCALHOST, 1883).into()),
            socket_mode: SOCKET_MODE,
            allow_anonymous: true,
            max_connections: None,
            proxy_protocol: false,
            trusted_proxies: Vec::new(),
            mount_point: None,
            use_username_as_clientid: false,
            tls: None,
            websocket: None,
            auth: Auth::default(),
        }
    }

    pub(super) fn read_all(root: &mut Table, shared: &Auth, acme: Option<&Acme>) -> Vec<Self> {
        let mut listeners = Vec::new();
        root.tables("listener", |table| listeners.extend(Self::read(table, shared, acme, &listeners)));
        if !root.has("listener") {
            root.fault("listener", ConfigFault::NoListener);
        }
        listeners
    }

    fn read(table: &mut Table, shared: &Auth, acme: Option<&Acme>, earlier: &[Self]) -> Option<Self> {
        let allow_anonymous = table.get("allow_anonymous", boolean).unwrap_or(false);
        let websocket = table.get("websocket", boolean).unwrap_or(false);
        let origins = table.get("allowed_origins", Origins::read);
        let socket_mode = table.get("socket_mode", mode);
        let max_connections = table.get("max_connections", count(1..=MAX_COUNT));
        let proxy_protocol = table.get("proxy_protocol", boolean).unwrap_or(false);
        let trusted_proxies = table.get("trusted_proxies", list(address_range)).unwrap_or_default();
        let mount_point = table.get("mount_point", mount_point);
        let use_username_as_clientid = table.get("use_username_as_clientid", boolean).unwrap_or(false);
        let tls = table.table("tls", |table| Tls::read(table, acme)).flatten();
        let auth = table.table("auth", Auth::read).unwrap_or_else(|| shared.clone());
        let bind = table.require("bind", bind(table.folder()))?;

        if let Some(other) = earlier.iter().find(|other| bind.overlaps(&other.bind)) {
            table.fault("bind", ConfigFault::AddressTaken(bind.clone(), other.bind.clone()));
        }
        for key in ["allowed_origins", "trusted_proxies"] {
            if table.has(key) && !websocket {
                table.fault(key, ConfigFault::Needs(key, "websocket = true"));
            }
        }
        if socket_mode.is_some() && bind.tcp().is_some() {
            table.fault("socket_mode", ConfigFault::Needs("socket_mode", "bind = \"unix:PATH\""));
        }
        // Being on this machine is all that such a listener asks of a client, and any site's script is on it.
        let unguarded = allow_anonymous && bind.tcp().is_some_and(|address| address.ip().to_canonical().is_loopback());
        let websocket = websocket.then(|| origins.unwrap_or(if unguarded { Origins::Local } else { Origins::Any }));
        let socket_mode = socket_mode.unwrap_or(SOCKET_MODE);
        let listener = Self {
            bind,
            socket_mode,
            allow_anonymous,
            max_connections,
            proxy_protocol,
            trusted_proxies,
            mount_point,
            use_username_as_clientid,
            tls,
            websocket,
            auth,
        };
        listener.warn(table, shared);
        Some(listener)
    }

    fn warn(&self, table: &Table, shared: &Auth) {
        let (bind, tls) = (|| self.bind.clone(), self.tls.as_ref());
        let is_remote = self.bind.tcp().is_some_and(|address| !address.ip().to_canonical().is_loopback());
        if !self.allow_anonymous && !self.auth.checks_passwords() && !tls.is_some_and(Tls::names_users) {
            table.warn("allow_anonymous", Warning::AdmitsNobody(bind()));
        } else if self.allow_anonymous && is_remote && !tls.is_some_and(Tls::restricts_clients) {
            table.warn("allow_anonymous", Warning::OpenToNetwork(bind()));
        }
        if shared.acl_file.is_some() && self.auth.acl_file.is_none() {
            table.warn("auth", Warning::AclNotInherited(bind()));
        }
        let Auth { directory, acl_file, anonymous_roles, password_file, .. } = &self.auth;
        if *directory && acl_file.is_none() && self.allow_anonymous && anonymous_roles.is_empty() {
            table.warn("allow_anonymous", Warning::AnonymousBesideRoles(bind()));
        }
        if *directory && acl_file.is_none() && password_file.is_some() {
            table.warn("bind", Warning::PasswordFileBesideRoles(bind()));
        }
    }

    /// What a client's URL for this listener starts with.
    pub fn scheme(&self) -> &'static str {
        match (&self.websocket, &self.tls) {
            (None, None) => "mqtt",
            (None, Some(_)) => "mqtts",
            (Some(_), None) => "ws",
            (Some(_), Some(_)) => "wss",
        }
    }
}

impl Origins {
    fn read(value: &DeValue) -> Result<Self, BadValue> {
        let expected = || BadValue::Expected(r#"a list of origins such as ["https://app.example.com"], or ["*"]"#);
        let items = value.as_array().ok_or_else(expected)?.iter().map(|item| item.get_ref().as_str());
        match items.collect::<Option<Vec<_>>>().ok_or_else(expected)?[..] {
            ["*"] => Ok(Self::Any),
            ref list => {
                let origins = list.iter().map(|&text| Self::normalize(text));
                origins.collect::<Option<_>>().map(Self::Listed).ok_or_else(expected)
            }
        }
    }

    /// An origin as a browser sends it (RFC 6454, section 6.2), from one as a person may write it.
    pub fn normalize(text: &str) -> Option<String> {
        let text = text.to_ascii_lowercase();
        let Some((scheme, rest)) = text.split_once("://") else { return (text == "null").then_some(text) };
        let host = rest.strip_suffix('/').unwrap_or(rest);
        let host = match scheme {
            "http" => host.strip_suffix(":80").unwrap_or(host),
            "https" => host.strip_suffix(":443").unwrap_or(host),
            _ => host,
        };
        let is_plain = host.bytes().all(|byte| byte.is_ascii_graphic() && !b"/*?#@".contains(&byte));
        is_plain.then(|| format!("{scheme}://{host}"))
    }
}

fn bind(folder: &Path) -> impl Fn(&DeValue) -> Result<Bind, BadValue> {
    move |value| {
        let text = value.as_str().unwrap_or_default();
        let Some(name) = text.strip_prefix("unix:") else {
            let expected = r#"an IP address and a port, such as "127.0.0.1:1883" or "[::]:1883", or "unix:PATH""#;
            return text.parse().map(Bind::Tcp).map_err(|_| BadValue::Expected(expected));
        };
        let file = path(folder)(&DeValue::String(name.into()))?;
        UnixAddr::from_pathname(&file).map_err(|_| BadValue::SocketPath(file.clone()))?;
        Ok(Bind::Unix(file))
    }
}

fn mount_point(value: &DeValue) -> Result<Arc<str>, BadValue> {
    let is_valid = |text: &String| !text.contains(['+', '#']) && !text.starts_with('$');
    let expected =
        BadValue::Expected(r#"the start of a topic, such as "tenant/", with no wildcard and no $ before it"#);
    Some(field(value)?).filter(is_valid).map(Arc::from).ok_or(expected)
}

/// A file mode. A bare 660 would be decimal, so the digits come in quotes.
fn mode(value: &DeValue) -> Result<u32, BadValue> {
    let mode = value.as_str().and_then(|digits| u32::from_str_radix(digits, 8).ok()).filter(|&mode| mode <= 0o777);
    mode.ok_or(BadValue::Expected(r#"octal digits in quotes, such as "660""#))
}

const SOCKET_MODE: u32 = 0o660;

//! The listeners, and who may do what on each.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::path::Path;

use super::conversion::Conversion;
use super::document::{ConfigText, Section};
use super::lines::{Line, Scope};
use super::release::Release;
use super::report::{ImportedListener, Severity};
use super::scopes::{DYNAMIC_SECURITY, Scopes};

impl Conversion {
    pub(super) fn convert_listeners(&mut self, scopes: &Scopes, document: &mut ConfigText) {
        let (default, named) = (&scopes.listeners[0], &scopes.listeners[1..]);
        let has_no_listener = named.is_empty() && default.last("port").or(default.last("bind_address")).is_none();
        let is_local = has_no_listener && self.report.release > Release::V16;
        if has_no_listener {
            self.report
                .add_release_note("with no listener, 1.6 serves the network, and later releases only this machine");
        }
        let opened = (named.is_empty() || self.opens_default(default)).then_some(default);
        let mut all = Vec::new();
        for scope in opened.into_iter().chain(named) {
            all.extend(self.convert_listener(scope, scopes, is_local).into_iter().map(|listener| (scope, listener)));
        }
        let files = |listener: &ImportedListener| {
            (listener.password_file.clone(), listener.acl_file.clone(), listener.anonymous_roles.clone())
        };
        let is_uniform = all.windows(2).all(|pair| files(&pair[0].1) == files(&pair[1].1));
        for (scope, listener) in &all {
            self.write_listener(scope, listener, &mut document.listeners);
            if !is_uniform {
                write_auth("[listener.auth]", listener, &mut document.listeners);
            }
        }
        if let Some((_, listener)) = all.first().filter(|_| is_uniform) {
            write_auth("[auth]", listener, &mut document.listeners);
        }
        self.report.listeners = all.into_iter().map(|(_, listener)| listener).collect();
        self.check_ipv6_only(&scopes.listeners);
    }

    /// Whether the options above the first `listener` line open port 1883 beside it.
    fn opens_default(&mut self, default: &Scope) -> bool {
        let release = self.report.release;
        let opens_nothing = |line: &Line| {
            let is_default = matches!(
                (&*line.name, line.word()),
                ("protocol", "mqtt") | ("max_connections", "-1") | ("max_qos" | "maximum_qos", "2")
            );
            let is_off = if line.name == "allow_anonymous" { release > Release::V16 } else { line.word() == "false" };
            is_default || is_off || matches!(&*line.name, "acl_file" | "max_topic_alias" | "tls_version" | "http_dir")
        };
        let (has_lines, is_used) = (!default.lines().is_empty(), !default.lines().iter().all(opens_nothing));
        if has_lines && !is_used {
            self.report.add_release_note("the options above the first listener open port 1883 in 2.1, and not before");
        }
        is_used || (has_lines && self.report.release == Release::V21)
    }

    /// Mosquitto's listener becomes one for each of its addresses.
    fn convert_listener(&mut self, scope: &Scope, scopes: &Scopes, is_local: bool) -> Vec<ImportedListener> {
        let protocols = [("mqtt", Some(false)), ("websockets", Some(true)), ("http_api", None), ("mqttsn", None)];
        let Some(websocket) = self.choice(scope, "protocol", &protocols).unwrap_or(Some(false)) else {
            if let Some(line) = scope.last("protocol") {
                self.report.add(line, Severity::Unsupported, "this listener is left out");
            }
            return Vec::new();
        };
        let [password_file, acl_file, plugin] = ["password_file", "acl_file", DYNAMIC_SECURITY].map(|name| {
            let (own, shared) = (scope.last(name), scopes.global.last(name));
            if let Some((own, _)) = own.zip(shared) {
                self.report.add(own, Severity::Unsafe, "a listener can have only one such file; merge them");
            }
            own.or(shared)
        });
        if let Some(line) = plugin.and(password_file.or(acl_file)) {
            let text = "beside the dynamic security plugin, the two would be asked in another order; use one of them";
            self.report.add(line, Severity::Unsafe, text);
        }
        let has_users = password_file.or(plugin).is_some();
        let security = if scopes.is_per_listener { scope } else { &scopes.global };
        let stated = self.flag(scope, "listener_allow_anonymous").or(self.flag(security, "allow_anonymous"));
        if stated.is_none() && !has_users && !is_local {
            self.report.add_release_note(
                "without allow_anonymous, 1.6 admits anyone, and later releases nobody who does not log in",
            );
        }
        let by_default = if self.report.release == Release::V16 { !has_users } else { is_local };
        let listener = ImportedListener {
            bind: String::new(),
            websocket,
            tls: self.server_tls(scope, security),
            allow_anonymous: stated.unwrap_or(by_default),
            password_file: password_file.and_then(|line| self.copy_passwords(&self.path(line))),
            acl_file: acl_file.and_then(|line| self.copy_acl(&self.path(line))),
            anonymous_roles: plugin.map(|line| self.import_directory(line)),
        };
        self.binds(scope, is_local).into_iter().map(|bind| ImportedListener { bind, ..listener.clone() }).collect()
    }

    fn binds(&mut self, scope: &Scope, is_local: bool) -> Vec<String> {
        let line = scope.last("listener").or(scope.last("port"));
        let Ok(port) = line.map_or(Ok(1883), |line| line.word().parse::<u16>()) else {
            line.inspect(|line| self.report.add(line, Severity::Faulty, "the port must be a number up to 65535"));
            return Vec::new();
        };
        let named = scope.last("listener").and_then(|line| Some((line, *line.words().get(1)?)));
        let host = named.or_else(|| scope.last("bind_address").map(|line| (line, line.word())));
        let only_ipv4 = self.choice(scope, "socket_domain", &[("ipv4", true), ("ipv6", false)]);
        let mut addresses: Vec<SocketAddr> = match (host, line) {
            (Some((_, file)), _) if port == 0 => {
                return vec![format!("unix:{}", self.locate(Path::new(file)).display())];
            }
            (None, Some(line)) if port == 0 => {
                self.report.add(line, Severity::Faulty, "port 0 needs the path of a Unix socket");
                Vec::new()
            }
            (Some((line, host)), _) => (host, port).to_socket_addrs().map(Vec::from_iter).unwrap_or_else(|cause| {
                self.report.add(line, Severity::Faulty, format!("cannot resolve {host}: {cause}"));
                Vec::new()
            }),
            _ if is_local => vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()],
            _ if only_ipv4 == Some(true) => vec![(Ipv4Addr::UNSPECIFIED, port).into()],
            _ => vec![(Ipv6Addr::UNSPECIFIED, port).into()],
        };
        addresses.sort();
        addresses.dedup();
        // Mosquitto passes over an IPv6 address that the machine lacks, if it has another. Darter would not start.
        let has_ipv4 = addresses.iter().any(SocketAddr::is_ipv4);
        addresses.retain(|address| address.is_ipv4() || !has_ipv4 || TcpListener::bind((address.ip(), 0)).is_ok());
        addresses.retain(|address| only_ipv4.is_none_or(|only_ipv4| address.is_ipv4() == only_ipv4));
        addresses.iter().map(SocketAddr::to_string).collect()
    }

    /// Darter's `[::]` takes IPv4 clients too, unless another listener has their port.
    fn check_ipv6_only(&mut self, scopes: &[Scope]) {
        for scope in scopes {
            let line = scope.last("listener").or(scope.last("port"));
            let (port, host) = (line.map_or("1883", Line::word), line.and_then(|line| line.words().get(1).copied()));
            let host = host.or(scope.last("bind_address").map(Line::word));
            let narrowed = scope.last("socket_domain").filter(|line| line.word() == "ipv6" && host.is_none());
            let mut binds = self.report.listeners.iter().map(|other| &other.bind);
            let is_shared = binds.any(|bind| bind.ends_with(&format!(":{port}")) && !bind.starts_with('['));
            let wildcard = scope.lines().first().filter(|_| matches!(host, Some("::" | "::0")));
            if let Some(line) = narrowed.or(wildcard).filter(|_| !is_shared) {
                let text = "a listener on every IPv6 address would take IPv4 clients too; name one address";
                self.report.add(line, Severity::Unsafe, text);
            }
        }
    }

    fn write_listener(&mut self, scope: &Scope, listener: &ImportedListener, text: &mut Section) {
        text.table("[[listener]]");
        text.set("bind", &*listener.bind);
        text.set("allow_anonymous", listener.allow_anonymous);
        if listener.websocket {
            let origins = Vec::from_iter(scope.all("websockets_origin").map(Line::word));
            text.set("websocket", true);
            text.set("allowed_origins", if origins.is_empty() { vec!["*"] } else { origins });
        }
        text.set_some("proxy_protocol", self.limit(scope, "enable_proxy_protocol").map(|_| true));
        text.set_some("max_connections", self.limit(scope, "max_connections"));
        text.set_some("mount_point", scope.last("mount_point").map(|line| &*line.value));
        text.set_some("use_username_as_clientid", self.flag(scope, "use_username_as_clientid").filter(|&is_on| is_on));
        if let Some(tls) = &listener.tls {
            tls.write(text);
        }
    }
}

fn write_auth(header: &str, listener: &ImportedListener, text: &mut Section) {
    text.table(header);
    text.set_some("directory", listener.anonymous_roles.as_ref().map(|_| true));
    text.set_some("anonymous_roles", listener.anonymous_roles.clone());
    text.set_some("password_file", listener.password_file.as_deref());
    text.set_some("acl_file", listener.acl_file.as_deref());
    text.comment(
        "As in Mosquitto, whoever has a client id takes its session. \"user\" keeps it for the user who opened it.",
    );
    text.set("session_owner", "any");
    // The plugin refuses subscriptions, and an ACL file does not.
    if listener.anonymous_roles.is_none() {
        text.comment("As in Mosquitto, any subscription is granted. true refuses one that can match nothing readable.");
        text.set("refuse_subscriptions", false);
    }
}

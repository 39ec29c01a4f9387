//! The `[auth]` and `[listener.auth]` tables. They only name files and secrets; `crate::auth` opens them.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use hyper::Uri;
use toml::de::DeValue;

use super::client_id::ClientIdPattern;
use super::problem::{BadValue, ConfigFault, Warning};
use super::table::{Table, defaults};
use super::value::{TIMEOUTS, boolean, choice, duration, label, list, path, text, url};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Auth {
    /// Whether the users and roles that the broker keeps apply.
    pub directory: bool,
    pub anonymous_roles: Vec<String>,
    pub client_id: Option<ClientIdPattern>,
    pub password_file: Option<PathBuf>,
    /// Who is put into the password file if that is missing at the start.
    pub first_user: Option<String>,
    pub acl_file: Option<PathBuf>,
    pub session_owner: SessionOwner,
    /// Whether to refuse a filter that can match nothing readable.
    pub refuse_subscriptions: bool,
    /// Whether a change to a file is picked up without a reload.
    pub watch_files: bool,
    pub jwt: Option<Jwt>,
    pub http: Option<Http>,
}

/// Who may take a session over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SessionOwner {
    /// Only the user who opened it.
    User,
    Any,
}

impl Auth {
    pub(super) fn read(table: &mut Table) -> Self {
        if table.has("first_user") && !table.has("password_file") {
            table.fault("first_user", ConfigFault::Needs("first_user", "password_file"));
        }
        let directory = table.get("directory", boolean).unwrap_or(false);
        if table.has("anonymous_roles") && !directory {
            table.fault("anonymous_roles", ConfigFault::Needs("anonymous_roles", "directory = true"));
        }
        Self {
            directory,
            anonymous_roles: table.get("anonymous_roles", list(text)).unwrap_or_default(),
            client_id: table.get("client_id", client_id),
            password_file: table.get("password_file", path(table.folder())),
            first_user: table.get("first_user", label),
            acl_file: table.get("acl_file", path(table.folder())),
            session_owner: table.get("session_owner", choice(OWNERS)).unwrap_or(SessionOwner::User),
            refuse_subscriptions: table.get("refuse_subscriptions", boolean).unwrap_or(true),
            watch_files: table.get("watch_files", boolean).unwrap_or(false),
            jwt: table.table("jwt", |table| Jwt::read(table, directory)),
            http: table.table("http", Http::read),
        }
    }

    pub fn watched_files(&self) -> impl Iterator<Item = &PathBuf> {
        let keys = self.jwt.iter().flat_map(|jwt| jwt.public_key_file.iter().chain(&jwt.jwks_file));
        let secrets = self.jwt.iter().flat_map(|jwt| &jwt.secret).chain(self.http.iter().flat_map(|http| &http.token));
        let secrets = secrets.filter_map(|secret| if let Secret::File(file) = secret { Some(file) } else { None });
        self.password_file.iter().chain(&self.acl_file).chain(keys).chain(secrets).filter(|_| self.watch_files)
    }

    pub fn checks_passwords(&self) -> bool {
        let hook = self.http.as_ref().is_some_and(|http| http.login_url.is_some());
        self.directory || self.password_file.is_some() || self.jwt.is_some() || hook
    }
}

impl Default for Auth {
    fn default() -> Self {
        defaults(Self::read)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Jwt {
    pub secret: Option<Secret>,
    pub public_key_file: Option<PathBuf>,
    pub jwks_file: Option<PathBuf>,
    pub jwks_url: Option<JwksUrl>,
    pub claims: Claims,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct JwksUrl {
    pub url: Uri,
    pub refresh: Duration,
    /// Replaces the system's certificate authorities.
    pub ca_file: Option<PathBuf>,
}

/// What a token's claims must say, and which of them to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Claims {
    pub issuer: Option<String>,
    pub audience: Option<String>,
    pub user: String,
    pub publish: String,
    pub subscribe: String,
    /// A name, or a JSON Pointer. Without the directory it is not read.
    pub roles: Option<String>,
}

impl Jwt {
    fn read(table: &mut Table, has_directory: bool) -> Self {
        if table.has("roles_claim") && !has_directory {
            table.fault("roles_claim", ConfigFault::Needs("roles_claim", "directory = true"));
        }
        table.require_any(&["secret_file", "secret_env", "public_key_file", "jwks_file", "jwks_url"]);
        Self {
            secret: Secret::read(table, "secret_file", "secret_env"),
            public_key_file: table.get("public_key_file", path(table.folder())),
            jwks_file: table.get("jwks_file", path(table.folder())),
            jwks_url: JwksUrl::read(table),
            claims: Claims {
                issuer: table.get("issuer", text),
                audience: table.get("audience", text),
                user: table.get("user_claim", text).unwrap_or_else(|| "sub".into()),
                publish: table.get("publish_claim", text).unwrap_or_else(|| "publish".into()),
                subscribe: table.get("subscribe_claim", text).unwrap_or_else(|| "subscribe".into()),
                roles: table.get("roles_claim", text).or_else(|| has_directory.then(|| "roles".into())),
            },
        }
    }
}

impl JwksUrl {
    fn read(table: &mut Table) -> Option<Self> {
        let (url, ca_file) = (table.get("jwks_url", url), table.get("ca_file", path(table.folder())));
        let refresh = table.get("jwks_refresh", duration(Duration::from_secs(1)..=*TIMEOUTS.end()));
        for key in ["jwks_refresh", "ca_file"] {
            if table.has(key) && !table.has("jwks_url") {
                table.fault(key, ConfigFault::Needs(key, "jwks_url"));
            }
        }
        if url.as_ref().is_some_and(is_unprotected) {
            table.warn("jwks_url", Warning::KeysInClear);
        }
        Some(Self { url: url?, refresh: refresh.unwrap_or(Duration::from_mins(5)), ca_file })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Http {
    pub login_url: Option<Uri>,
    pub topic_url: Option<Uri>,
    /// The bearer token that the hook is sent.
    pub token: Option<Secret>,
    /// Replaces the system's certificate authorities.
    pub ca_file: Option<PathBuf>,
    pub timeout: Duration,
    /// How long an answer is remembered.
    pub cache: Duration,
}

impl Http {
    fn read(table: &mut Table) -> Self {
        table.require_any(&["login_url", "topic_url"]);
        let login_url = table.get("login_url", url);
        if login_url.as_ref().is_some_and(is_unprotected) {
            table.warn("login_url", Warning::PasswordsInClear);
        }
        Self {
            login_url,
            topic_url: table.get("topic_url", url),
            token: Secret::read(table, "token_file", "token_env"),
            ca_file: table.get("ca_file", path(table.folder())),
            timeout: table.get("timeout", duration(TIMEOUTS)).unwrap_or(Duration::from_secs(5)),
            cache: table.get("cache", duration(Duration::ZERO..=*TIMEOUTS.end())).unwrap_or(Duration::from_secs(60)),
        }
    }
}

/// Where a secret is kept. The configuration never holds the secret itself, so it is safe to print and to share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Secret {
    File(PathBuf),
    Environment(String),
}

impl Secret {
    pub(super) fn read(table: &mut Table, file_key: &'static str, variable_key: &'static str) -> Option<Self> {
        let file = table.get(file_key, path(table.folder())).map(Self::File);
        let variable = table.get(variable_key, text).map(Self::Environment);
        if file.is_some() && variable.is_some() {
            table.fault(variable_key, ConfigFault::Exclusive(file_key, variable_key));
        }
        file.or(variable)
    }
}

fn client_id(value: &DeValue) -> Result<ClientIdPattern, BadValue> {
    value.as_str().and_then(|text| text.parse().ok()).ok_or(BadValue::Expected(ClientIdPattern::FORM))
}

/// Whether requests cross the network without TLS.
fn is_unprotected(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default();
    let is_loopback = host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback());
    url.scheme_str() == Some("http") && host != "localhost" && !is_loopback
}

const OWNERS: &[(&str, SessionOwner)] = &[("user", SessionOwner::User), ("any", SessionOwner::Any)];

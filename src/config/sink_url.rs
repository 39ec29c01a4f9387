//! Where a sink writes. A URL may hold a secret, so neither its errors nor its printed form quote it.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use tokio_postgres::config::{Host, SslMode};
use url::Url;

#[derive(Clone, PartialEq)]
pub(crate) enum SinkUrl {
    Postgres {
        config: Box<tokio_postgres::Config>,
        /// `sslmode`, if the URL has it, and whether that checks the server's name.
        ssl_mode: Option<(SslMode, bool)>,
        /// `sslrootcert`.
        ca_file: Option<PathBuf>,
    },
    Http(Url),
    Kafka {
        /// With commas between them.
        servers: String,
        topic: Option<String>,
    },
}

/// It is worded to follow the key.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BadUrl {
    #[error("must start with postgres://, http://, https:// or kafka://")]
    Scheme,
    #[error("is not a valid URL: {0}")]
    Invalid(String),
    #[error("is for Kafka, and this build lacks the cargo feature \"kafka\"")]
    NoKafka,
}

impl FromStr for SinkUrl {
    type Err = BadUrl;

    fn from_str(text: &str) -> Result<Self, BadUrl> {
        let invalid = |cause: &dyn fmt::Display| BadUrl::Invalid(cause.to_string());
        match text.trim().split_once("://").ok_or(BadUrl::Scheme)? {
            _ if text.trim().contains(char::is_whitespace) => Err(invalid(&"it has a space or more than one line")),
            ("postgres" | "postgresql", rest) => postgres(rest).map_err(BadUrl::Invalid),
            ("http" | "https", _) => text.parse().map(Self::Http).map_err(|cause| invalid(&cause)),
            ("kafka", _) if !cfg!(feature = "kafka") => Err(BadUrl::NoKafka),
            ("kafka", rest) => match rest.split_once('/').unwrap_or((rest, "")) {
                (servers, topic) if !servers.is_empty() && !rest.contains(['@', '?']) && !topic.contains('/') => {
                    Ok(Self::Kafka { servers: servers.into(), topic: (!topic.is_empty()).then(|| topic.into()) })
                }
                _ => Err(invalid(&"it must read kafka://HOST:PORT,HOST:PORT/TOPIC")),
            },
            _ => Err(BadUrl::Scheme),
        }
    }
}

/// The client library knows neither libpq's modes that verify, nor `sslrootcert`.
fn postgres(rest: &str) -> Result<SinkUrl, String> {
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (mut ssl_mode, mut ca_file, mut others) = (None, None, Vec::new());
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        match parameter.split_once('=') {
            Some(("sslmode", "disable")) => ssl_mode = Some((SslMode::Disable, true)),
            Some(("sslmode", "prefer")) => ssl_mode = Some((SslMode::Prefer, true)),
            Some(("sslmode", "require" | "verify-full")) => ssl_mode = Some((SslMode::Require, true)),
            Some(("sslmode", "verify-ca")) => ssl_mode = Some((SslMode::Require, false)),
            Some(("sslrootcert", "system")) => ssl_mode = ssl_mode.or(Some((SslMode::Require, true))),
            Some(("sslrootcert", file)) => ca_file = Some(percent_decode_str(file).decode_utf8_lossy().as_ref().into()),
            _ => others.push(parameter),
        }
    }
    let config = tokio_postgres::Config::from_str(&format!("postgres://{address}?{}", others.join("&")));
    let config = config.map_err(|error| std::error::Error::source(&error).unwrap_or(&error).to_string())?;
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        return Err("it names no host; for a Unix socket, end it with ?host=/run/postgresql".into());
    }
    Ok(SinkUrl::Postgres { config: config.into(), ssl_mode, ca_file })
}

impl SinkUrl {
    pub(super) fn allows_tls(&self) -> bool {
        match self {
            Self::Postgres { ssl_mode, .. } => !matches!(ssl_mode, Some((SslMode::Disable, _))),
            Self::Http(url) => url.scheme() == "https",
            Self::Kafka { .. } => true,
        }
    }

    /// Whether it leads to a database on another machine, and leaves open whether that is to be by TLS.
    pub(super) fn is_unprotected(&self) -> bool {
        let Self::Postgres { config, ssl_mode: None, ca_file: None } = self else { return false };
        let is_local =
            |name: &str| name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        config.get_hosts().iter().any(|host| matches!(host, Host::Tcp(name) if !is_local(name)))
    }

    pub(super) fn takes_nanoseconds(&self) -> bool {
        let Self::Http(url) = self else { return true };
        url.query_pairs().all(|(name, value)| name != "precision" || value.starts_with('n'))
    }
}

/// Without a password, and without an HTTP URL's path, which is the secret of many webhooks.
impl fmt::Display for SinkUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Postgres { config, .. } => {
                let hosts = config.get_hosts().iter().enumerate().map(|(index, host)| match host {
                    Host::Tcp(name) => format!("{name}:{}", config.get_ports().get(index).unwrap_or(&5432)),
                    Host::Unix(_) => String::new(),
                });
                let database = config.get_dbname().or(config.get_user()).unwrap_or_default();
                write!(f, "postgres://{}/{database}", Vec::from_iter(hosts).join(","))
            }
            Self::Http(url) => f.write_str(&url.origin().ascii_serialization()),
            Self::Kafka { servers, .. } => write!(f, "kafka://{servers}"),
        }
    }
}

impl fmt::Debug for SinkUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

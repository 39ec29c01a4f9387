//! A sink's settings with their files and secrets read.

use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres::config::SslMode;

use crate::auth::read_password;
use crate::config::{self, ClientTls, ConfigError, Diagnostic, Problem, Secret, SinkUrl, UrlSource, diagnostics};
use crate::net::{Revision, connector};

pub struct SinkSetup {
    pub settings: config::Sink,
    pub url: SinkUrl,
    pub(super) password: Option<String>,
    /// With the secret ones, and the login.
    pub(super) headers: HeaderMap,
    /// Present if TLS is to be used.
    pub(super) tls: Option<(ClientTls, Arc<ClientConfig>)>,
    revision: Revision,
}

type Problems = Vec<Problem<Diagnostic>>;

impl SinkSetup {
    /// Adds whatever is wrong to `errors`.
    pub fn load(settings: &config::Sink, errors: &mut Problems) -> Option<Arc<Self>> {
        let password = settings.password.as_ref().and_then(|secret| keep(read_password(secret), errors));
        let mut headers = HeaderMap::from_iter(settings.headers.iter().cloned());
        headers.extend(
            settings.secret_headers.as_ref().and_then(|secret| read_headers(secret, errors)).unwrap_or_default(),
        );
        let url = match &settings.url {
            UrlSource::Given(url) => url.clone(),
            UrlSource::Secret(secret) => read_url(secret, settings, errors)?,
        };
        headers
            .extend(basic_login(&url, settings.username.as_deref(), password.as_deref()).map(|it| (AUTHORIZATION, it)));
        let tls = tls_settings(&url, settings.tls.clone());
        let revision = Revision::of_files(tls.iter().flat_map(ClientTls::files));
        let tls = tls.and_then(|tls| keep(connector(&tls), errors).map(|connector| (tls, connector.config().clone())));
        Some(Arc::new(Self { settings: settings.clone(), url, password, headers, tls, revision }))
    }

    /// Without TLS it trusts nobody, and is never used.
    pub(super) fn tls_config(&self) -> ClientConfig {
        self.tls.as_ref().map(|(_, config)| ClientConfig::clone(config)).unwrap_or_else(|| {
            ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
                .with_safe_default_protocol_versions()
                .expect("aws-lc supports the default versions")
                .with_root_certificates(RootCertStore::empty())
                .with_no_client_auth()
        })
    }
}

impl PartialEq for SinkSetup {
    fn eq(&self, other: &Self) -> bool {
        (&self.settings, &self.url, &self.password) == (&other.settings, &other.url, &other.password)
            && (&self.headers, &self.revision) == (&other.headers, &other.revision)
    }
}

fn keep<T>(read: Result<T, ConfigError<impl Into<Diagnostic>>>, errors: &mut Problems) -> Option<T> {
    read.map_err(|error| errors.extend(diagnostics(error.0))).ok()
}

fn problem(secret: &Secret, line: Option<usize>, what: String) -> Problem<Diagnostic> {
    let file = match secret {
        Secret::File(file) => file.clone(),
        Secret::Environment(name) => PathBuf::from(format!("${name}")),
    };
    Problem { file: Some(file), line, what: what.into() }
}

fn read_url(secret: &Secret, settings: &config::Sink, errors: &mut Problems) -> Option<SinkUrl> {
    let parsed = keep(read_password(secret), errors)?.parse::<SinkUrl>();
    let url = parsed.map_err(|cause| errors.push(problem(secret, None, format!("a sink's URL {cause}")))).ok()?;
    let describe = |(_, fault)| problem(secret, None, format!("in the sink {}, {fault}", settings.name));
    errors.extend(settings.faults_with(&url).map(describe));
    Some(url)
}

fn read_headers(secret: &Secret, errors: &mut Problems) -> Option<HeaderMap> {
    let (text, mut headers) = (keep(read_password(secret), errors)?, HeaderMap::new());
    for (line, number) in
        text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
    {
        let parse = |(name, value): (&str, &str)| name.trim().parse::<HeaderName>().ok().zip(value.trim().parse().ok());
        match line.split_once(':').and_then(parse) {
            Some((name, value)) => _ = headers.append(name, value),
            None => errors.push(problem(secret, Some(number), "each line must read NAME: VALUE".into())),
        }
    }
    Some(headers)
}

/// The settings come before what the URL says.
fn basic_login(url: &SinkUrl, username: Option<&str>, password: Option<&str>) -> Option<HeaderValue> {
    let SinkUrl::Http(url) = url else { return None };
    let choose = |given: Option<&str>, in_url| given.map_or_else(|| percent_decode_str(in_url).collect(), Vec::from);
    let login = [choose(username, url.username()), choose(password, url.password().unwrap_or_default())].join(&b':');
    (login.len() > 1).then(|| format!("Basic {}", BASE64_STANDARD.encode(login)).parse().ok())?
}

/// Whenever TLS is used, the server's certificate is verified.
fn tls_settings(url: &SinkUrl, table: Option<ClientTls>) -> Option<ClientTls> {
    match url {
        SinkUrl::Postgres { ssl_mode: Some((SslMode::Disable, _)), .. } => None,
        SinkUrl::Postgres { ssl_mode, ca_file, .. } if ssl_mode.is_some() || ca_file.is_some() => {
            let mut tls = table.unwrap_or_default();
            tls.ca_file.extend(ca_file.clone());
            tls.verify_name &= ssl_mode.is_none_or(|(_, checks_name)| checks_name);
            Some(tls)
        }
        SinkUrl::Http(url) if url.scheme() == "https" => Some(table.unwrap_or_default()),
        _ => table,
    }
}

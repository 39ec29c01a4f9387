//! The HTTP client for the hook, `jwks_url`, ACME and sinks.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Request, Response, StatusCode, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};

use super::denial::HttpError;
use super::loader::{LoadError, LoadFault, Loader};

/// It follows no redirects.
#[derive(Clone)]
pub(crate) struct HttpClient(Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

impl HttpClient {
    pub fn for_url(url: &Uri, ca_file: Option<&Path>, connect_timeout: Duration) -> Result<Self, LoadError> {
        let mut loader = Loader::default();
        let client = Self::load(&[url], ca_file, connect_timeout, &mut loader);
        loader.finish().map(|_| client)
    }

    /// `ca_file` replaces the system's certificate authorities, which are read only if one of `urls` needs them.
    pub(super) fn load(urls: &[&Uri], ca_file: Option<&Path>, connect_timeout: Duration, loader: &mut Loader) -> Self {
        let tls = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .expect("aws-lc supports the default versions")
            .with_root_certificates(roots(urls, ca_file, loader))
            .with_no_client_auth();
        Self::with_tls(tls, None, connect_timeout)
    }

    /// `server_name` replaces the URL's host in TLS.
    pub fn with_tls(tls: ClientConfig, server_name: Option<ServerName<'static>>, connect_timeout: Duration) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // The timeout is divided among the addresses, so that a dead one leaves time for the next.
        tcp.set_connect_timeout(Some(connect_timeout));
        let mut connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        if let Some(name) = server_name {
            connector = connector.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let connector = connector.enable_http1().wrap_connector(tcp);
        let mut builder = Client::builder(TokioExecutor::new());
        Self(builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT).build(connector))
    }

    /// An answer of more than `max_body` bytes is a failure.
    pub async fn exchange(&self, request: Request<Full<Bytes>>, max_body: usize) -> Result<Response<Bytes>, HttpError> {
        let (head, body) = self.0.request(request).await.map_err(|error| HttpError::of(&error))?.into_parts();
        let body = Limited::new(body, max_body).collect().await.map_err(|error| HttpError::of(&*error))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }

    /// Gives only the start of a long answer, and of one that breaks off.
    pub async fn exchange_in_part(
        &self,
        request: Request<Full<Bytes>>,
        max_body: usize,
    ) -> Result<Response<Vec<u8>>, HttpError> {
        let (head, mut body) = self.0.request(request).await.map_err(|error| HttpError::of(&error))?.into_parts();
        let mut start = Vec::new();
        while start.len() < max_body
            && let Some(Ok(frame)) = body.frame().await
        {
            start.extend(frame.into_data().unwrap_or_default());
        }
        Ok(Response::from_parts(head, start))
    }

    /// Like [`Self::exchange`], without the answer's headers.
    pub async fn send(&self, request: Request<Full<Bytes>>, max_body: usize) -> Result<(StatusCode, Bytes), HttpError> {
        self.exchange(request, max_body).await.map(|response| (response.status(), response.into_body()))
    }
}

fn roots(urls: &[&Uri], ca_file: Option<&Path>, loader: &mut Loader) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    if let Some(file) = ca_file {
        let Some(text) = loader.text(file) else { return roots };
        let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
        roots.add_parsable_certificates(certificates.unwrap_or_default());
        if roots.is_empty() {
            loader.fail(file, None, LoadFault::NoCertificate);
        }
    } else if urls.iter().any(|url| url.scheme_str() == Some("https")) {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if roots.is_empty() {
            loader.fail_in_general(LoadFault::NoSystemRoots);
        }
    }
    roots
}

/// Shorter than web servers keep a connection open, so that a request does not cross their close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

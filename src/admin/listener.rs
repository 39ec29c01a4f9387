//! The two listeners, which serve the same routes. The socket is guarded by its file's mode, and the port by tokens.

use std::fs::File;
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::Uri;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

use super::caller::Origin;
use super::capacity::CloseSignal;
use super::state::AdminState;
use super::{api, dashboard};
use crate::auth::admin_token::{self, TokenFileError};
use crate::base::{create_folder, release_memory};
use crate::config::{self, Bind, ConfigError};
use crate::net::{ListenError, Port, PortSettings, Revision, Rewind, TlsFileError, TlsServer};

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error("the system refused a descriptor: {0}")]
    Runtime(io::Error),
    #[error("[admin]: {0}")]
    Port(#[from] ListenError),
    #[error(transparent)]
    Token(#[from] TokenFileError),
    #[error(transparent)]
    Tls(#[from] ConfigError<TlsFileError>),
    #[error("cannot open {}: {}", .0.display(), .1)]
    Control(PathBuf, io::Error),
}

/// The socket in the store's folder. It is named through a descriptor, as a socket's path may have only 107 bytes.
pub struct ControlSocket(File);

impl ControlSocket {
    pub const NAME: &str = "control.sock";

    pub fn within(dir: &Path) -> io::Result<Self> {
        File::open(dir).map(Self)
    }

    /// Good for as long as `self` lives.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}/{}", self.0.as_raw_fd(), Self::NAME).into()
    }
}

pub(super) struct ControlListener {
    port: Port,
    /// Dropped after the port, which removes its file through it.
    _socket: ControlSocket,
}

impl ControlListener {
    pub fn open(dir: &Path) -> Result<Self, AdminError> {
        let failed = |cause| AdminError::Control(dir.join(ControlSocket::NAME), cause);
        create_folder(dir, 0o700).map_err(failed)?;
        let socket = ControlSocket::within(dir).map_err(failed)?;
        let port = Port::open(PortSettings::plain(Bind::Unix(socket.path())), 0o600, &[]);
        Ok(Self { port: port.map_err(|error| failed(error.source))?, _socket: socket })
    }

    pub async fn serve(self, admin: Arc<AdminState>) {
        let routes = on_first_use(|| api::router(admin, None));
        let serve_socket = |socket: OwnedFd| {
            let routes = routes.clone();
            async move {
                let stream = UnixStream::from_std(socket.into())?;
                serve_http(Origin::ControlSocket(stream.peer_cred()?), stream, routes).await
            }
        };
        accept(&self.port, serve_socket).await;
    }
}

pub(super) struct HttpListener {
    port: Port,
    settings: config::Admin,
    token: String,
    tls: Option<(Arc<TlsServer>, Revision)>,
}

impl HttpListener {
    pub fn open(settings: &config::Admin) -> Result<Self, AdminError> {
        let port = Port::open(PortSettings::plain(Bind::Tcp(settings.bind)), 0, &[])?;
        let tls = settings.tls.as_ref().map(|files| (Revision::of(files), files));
        let tls = tls.map(|(revision, files)| TlsServer::load(files, None).map(|tls| (tls.into(), revision)));
        let token = admin_token::read_or_make(&settings.token)?;
        Ok(Self { port, settings: settings.clone(), token, tls: tls.transpose()? })
    }

    pub fn url(&self) -> String {
        self.settings.url(self.port.address.tcp().unwrap_or(self.settings.bind))
    }

    /// A service's log is read by more people than its token file, so only a trial run prints the token.
    pub fn announce(&self, with_token: bool) {
        let url = if with_token { admin_token::link(&self.url(), &self.token) } else { self.url() };
        info!(%url, "serving the dashboard and the API");
    }

    pub async fn serve(self, admin: Arc<AdminState>) {
        let Self { port, settings, mut tls, .. } = self;
        let routes = on_first_use(|| dashboard::router().fallback_service(api::router(admin, Some(settings.clone()))));
        let serve_socket = |socket: OwnedFd| {
            let tls = tls.as_mut().zip(settings.tls.as_ref()).map(|(current, files)| renewed(current, files));
            let routes = routes.clone();
            async move {
                let stream = TcpStream::from_std(socket.into())?;
                // Otherwise a peer that never reads its answers would keep its permit.
                SockRef::from(&stream).set_tcp_user_timeout(Some(Duration::from_mins(1)))?;
                let origin = Origin::Port(stream.peer_addr()?);
                let Some(tls) = tls else { return serve_http(origin, stream, routes).await };
                serve_http(
                    origin,
                    timeout(READ_TIMEOUT, tls.accept(Rewind::new(stream))).await?.map_err(io::Error::other)?.0,
                    routes,
                )
                .await
            }
        };
        accept(&port, serve_socket).await;
    }
}

/// Making the routes and their description takes megabytes, which a broker that nobody asks is spared.
fn on_first_use(make: impl FnOnce() -> Router) -> LazyLock<Router, impl FnOnce() -> Router> {
    LazyLock::new(|| {
        let routes = make();
        release_memory();
        routes
    })
}

/// Each change to the files is tried once.
fn renewed((tls, tried): &mut (Arc<TlsServer>, Revision), files: &config::Tls) -> Arc<TlsServer> {
    if std::mem::replace(tried, Revision::of(files)) != *tried {
        match TlsServer::load(files, Some(tls)) {
            Ok(new) => *tls = new.into(),
            Err(cause) => warn!(listener = "admin", %cause, "the old certificates stay in use"),
        }
    }
    tls.clone()
}

async fn accept<F>(port: &Port, mut serve_socket: impl FnMut(OwnedFd) -> F)
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    // Connections come out of the descriptors that clients cannot take, which the store needs too.
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let permits = Arc::new(Semaphore::new((files / 32).clamp(4, MAX_CONNECTIONS) as usize));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((socket, _)) = poll_fn(|cx| port.poll_accept(cx)).await else {
            // The MQTT listeners say so if descriptors have run out.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let connection = serve_socket(socket);
        tokio::spawn(async move {
            connection.await.unwrap_or_else(|cause| debug!(%cause, "an HTTP connection failed"));
            drop(permit);
        });
    }
}

async fn serve_http(
    origin: Origin,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    routes: Router,
) -> io::Result<()> {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT).max_buf_size(MAX_BUFFER);
    let (routes, close) = (TowerToHyperService::new(routes), CloseSignal::default());
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(close.clone());
        request.extensions_mut().insert(origin);
        unescape_dots(request.uri_mut());
        routes.call(request)
    });
    tokio::select! {
        outcome = http.serve_connection(TokioIo::new(stream), service) => outcome.map_err(io::Error::other),
        () = close.0.notified() => Err(io::ErrorKind::TimedOut.into()),
    }
}

/// A browser drops `.` and `..` from a path, however they are encoded. So such a name comes after `%FF`, which no text holds.
fn unescape_dots(uri: &mut Uri) {
    if uri.path().contains("/%FF.")
        && let Ok(plain) = uri.to_string().replacen("/%FF.", "/.", 1).parse()
    {
        *uri = plain;
    }
}

/// At each listener. More wait in the kernel's queue.
const MAX_CONNECTIONS: u64 = 256;

/// Of a connection, in each direction. A request's head must fit, and its URL alone can have 64 KiB.
const MAX_BUFFER: usize = 128 << 10;

/// For a TLS handshake, and for each request's headers.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

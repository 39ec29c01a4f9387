//! HTTP over the broker's control socket, for callers that block.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::PathBuf;
use std::time::Duration;

use bytes::{Buf, Bytes};
use http_body_util::{BodyExt, Full};
use humantime::format_duration;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::UnixStream;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use crate::admin::ControlSocket;
use crate::admin::api::{Failure, Page, Waiting};
use crate::auth::admin_token::TokenFileError;
use crate::auth::authority::AuthorityError;
use crate::cli::password_input::PasswordError;
use crate::config::Config;
use crate::storage::local::StoreError;

pub(super) struct ApiClient {
    dir: PathBuf,
    has_file: bool,
    /// For each answer, and for each part of its body.
    timeout: Option<Duration>,
    runtime: Runtime,
}

type Result<T> = std::result::Result<T, CommandError>;

/// The names and values of a query. Those without a value are left out.
pub(super) type Params<'a> = &'a [(&'a str, Option<&'a str>)];

#[derive(Debug, thiserror::Error)]
pub(super) enum CommandError {
    #[error("no broker is running with its data in {}{}", .dir.display(), if *.has_file { ", where storage.dir now points" } else { CONFIG_HINT })]
    NotRunning { dir: PathBuf, has_file: bool },
    #[error("only the broker's user and root may open {}", .0.display())]
    Forbidden(PathBuf),
    #[error("the connection to the broker failed: {0}")]
    Connection(#[from] io::Error),
    #[error("{1}")]
    Refused(StatusCode, String),
    #[error("the broker's answer is not understood; is it another version of Darter? ({0})")]
    Answer(#[from] serde_json::Error),
    #[error("the broker gave no answer within {}; it may be frozen or very busy, and --timeout waits longer", format_duration(*.0))]
    Timeout(Duration),
    #[error("the answer was broken off, so it is not whole; the broker's log says why ({0})")]
    BrokenOff(io::Error),
    #[error("cannot {0}: {1}")]
    Standard(&'static str, io::Error),
    #[error("--since is after --until")]
    ReversedTimes,
    #[error("the drain was cancelled")]
    DrainCancelled,
    #[error("the broker has stopped")]
    Stopped,
    #[error("the broker serves no dashboard; add an [admin] table to its configuration, and restart it")]
    NoDashboard,
    #[error(transparent)]
    Token(#[from] TokenFileError),
    #[error(transparent)]
    Password(#[from] PasswordError),
    #[error(transparent)]
    Authority(#[from] AuthorityError),
    #[error(
        "found no ca.pem with its ca.key beside the configuration or its certificates; name their folder with --ca"
    )]
    NoAuthority,
    #[error("cannot use {}: {}", .0.display(), .1)]
    File(PathBuf, io::Error),
    /// A refusal that concerns a file's contents, and not the command line.
    #[error("{0}")]
    BadFile(String),
    #[error("{} exists; remove it, or choose another folder", .0.display())]
    Exists(PathBuf),
    #[error("{} is not empty", .0.display())]
    NotEmpty(PathBuf),
    #[error("cannot copy the store to {}: {}", .0.display(), .1)]
    Copy(PathBuf, io::Error),
    #[error("the copy is not sound: {0}")]
    DamagedCopy(#[from] StoreError),
}

const SHORT_TIMEOUT: Duration = Duration::from_secs(10);

/// For work that grows with the store or the number of clients.
pub(super) const LONG_TIMEOUT: Duration = Duration::from_mins(10);

const CONFIG_HINT: &str = "; if it has a configuration file, name that with -c, such as -c /etc/darter/darter.toml";

impl ApiClient {
    pub fn of(config: &Config, timeout: Option<Duration>) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        Ok(Self { dir: config.storage.dir.clone(), has_file: !config.is_default, timeout, runtime })
    }

    pub fn get<T: DeserializeOwned>(&self, path: &[&str], query: Params<'_>) -> Result<T> {
        self.call(Method::GET, path, query)
    }

    pub fn call<T: DeserializeOwned>(&self, method: Method, path: &[&str], query: Params<'_>) -> Result<T> {
        self.open(method, path, query)?.into_body().json()
    }

    pub fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: Params<'_>,
        body: &Value,
    ) -> Result<T> {
        self.upload(method, path, query, body.to_string().into())
    }

    pub fn upload<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: Params<'_>,
        body: Bytes,
    ) -> Result<T> {
        self.request(method, &uri(path, query), body)?.into_body().json()
    }

    /// Hands `take` each line of an answer that may be silent for long, until it returns false.
    pub fn lines(&self, path: &[&str], query: Params<'_>, mut take: impl FnMut(&str) -> Result<bool>) -> Result<()> {
        let body = self.open(Method::GET, path, query)?.into_body();
        let mut reader =
            BufReader::with_capacity(64 * 1024, if self.timeout.is_some() { body } else { body.without_timeout() });
        let mut line = String::new();
        while reader.read_line(&mut line).map_err(CommandError::BrokenOff)? > 0 && take(&line)? {
            line.clear();
        }
        Ok(())
    }

    /// Every item of a list, asked for a page at a time.
    pub fn list<T: DeserializeOwned>(&self, name: &str, filters: Params<'_>) -> Result<Vec<T>> {
        let (mut all, mut after) = (Vec::new(), None);
        loop {
            let Page { items, next } =
                self.get(&[name], &[filters, &[("limit", Some("1000")), ("after", after.as_deref())]].concat())?;
            all.extend::<Vec<T>>(items);
            after = next;
            if after.is_none() {
                return Ok(all);
            }
        }
    }

    pub fn open(&self, method: Method, path: &[&str], query: Params<'_>) -> Result<Response<BodyReader<'_>>> {
        self.request(method, &uri(path, query), Bytes::new())
    }

    pub fn check_ready(&self) -> Result<()> {
        self.request(Method::GET, "/readyz", Bytes::new()).map(drop)
    }

    fn request(&self, method: Method, uri: &str, body: Bytes) -> Result<Response<BodyReader<'_>>> {
        let limit = self.timeout.unwrap_or(if method == Method::GET { SHORT_TIMEOUT } else { LONG_TIMEOUT });
        let request = Request::builder().method(method).uri(uri).header("content-type", "application/json");
        let request = request.header("host", "localhost").body(Full::new(body)).map_err(io::Error::other)?;
        let exchange = async {
            let stream = self.connect().await.map_err(|error| self.explain(error))?;
            let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
            tokio::spawn(connection);
            Ok::<_, CommandError>(sender.send_request(request).await.map_err(io::Error::other)?)
        };
        let response = self
            .runtime
            .block_on(async { timeout(limit, exchange).await })
            .map_err(|_| CommandError::Timeout(limit))??;
        let response = response.map(|incoming| BodyReader {
            incoming,
            unread: Bytes::new(),
            timeout: limit,
            runtime: &self.runtime,
        });
        match response.status() {
            status if status.is_success() => Ok(response),
            status => Err(CommandError::Refused(status, response.into_body().json::<Failure>()?.error)),
        }
    }

    async fn connect(&self) -> io::Result<UnixStream> {
        let socket = ControlSocket::within(&self.dir)?;
        UnixStream::connect(socket.path()).await
    }

    fn explain(&self, error: io::Error) -> CommandError {
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                CommandError::NotRunning { dir: self.dir.clone(), has_file: self.has_file }
            }
            ErrorKind::PermissionDenied => CommandError::Forbidden(self.dir.join(ControlSocket::NAME)),
            _ => error.into(),
        }
    }
}

fn uri(path: &[&str], query: Params<'_>) -> String {
    let encode = |text| utf8_percent_encode(text, RESERVED).to_string();
    let path = Vec::from_iter(path.iter().copied().map(encode)).join("/");
    let query = Vec::from_iter(query.iter().filter_map(|&(name, value)| Some(format!("{name}={}", encode(value?)))));
    format!("/api/v1/{path}?{}", query.join("&"))
}

/// The value of a query's parameter that is sent only if it is set.
pub(super) fn flag(is_set: bool) -> Option<&'static str> {
    is_set.then_some("true")
}

impl CommandError {
    /// Whether the fault is in the command line or the configuration.
    pub fn is_misconfiguration(&self) -> bool {
        matches!(
            self,
            Self::ReversedTimes | Self::Refused(StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY, _)
        )
    }
}

pub(super) struct BodyReader<'a> {
    incoming: Incoming,
    unread: Bytes,
    timeout: Duration,
    runtime: &'a Runtime,
}

impl BodyReader<'_> {
    /// For a body that is silent while nothing happens.
    pub fn without_timeout(self) -> Self {
        Self { timeout: Duration::MAX, ..self }
    }

    fn json<T: DeserializeOwned>(mut self) -> Result<T> {
        let mut bytes = Vec::new();
        self.read_to_end(&mut bytes)?;
        let mut answer = serde_json::from_slice(&bytes)?;
        Waiting::fill_in(&mut answer);
        Ok(serde_json::from_value(answer)?)
    }
}

impl Read for BodyReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let timed_out = |_| io::Error::other(CommandError::Timeout(self.timeout));
        while self.unread.is_empty()
            && let Some(frame) = self
                .runtime
                .block_on(async { timeout(self.timeout, self.incoming.frame()).await })
                .map_err(timed_out)?
        {
            self.unread = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
        }
        (&mut self.unread).reader().read(buffer)
    }
}

/// A route is matched before it is decoded, and one has a hyphen.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');

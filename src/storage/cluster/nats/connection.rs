//! A connection to NATS that is made anew whenever it is lost.
//!
//! The client library could reconnect by itself, but only with the credentials that it started with, without checking
//! the server that it finds, and without saying why an attempt failed.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_nats::{Client, Event, Message, Request, RequestErrorKind, ServerAddr, ServerError, Subject};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::setup::ClusterSetup;
use super::sizes::MIN_PAYLOAD;
use crate::base::Budget;
use crate::storage::cluster::error::{ClusterError, Result, no_answer};

pub struct NatsConnection {
    state: watch::Receiver<Status>,
    /// The bytes of the requests that are under way, with those of their answers.
    in_flight: Budget,
    /// It stands still while requests get nowhere.
    answers: AtomicU64,
}

/// A subscription lasts through reconnections, and misses what is published during them.
pub type Subscription = BoxStream<'static, Message>;

#[derive(Clone)]
enum Status {
    Up(Arc<Client>, Arc<Failures>),
    /// With the cause of the loss.
    Down(Arc<str>),
}

/// What has gone wrong with one client.
#[derive(Default)]
struct Failures {
    lost: Notify,
    /// The server's last word on a subject that the user may not use.
    denial: Mutex<Option<String>>,
}

struct Connector {
    setup: ClusterSetup,
    purpose: &'static str,
    /// Past so many messages for one subscription, the client drops them.
    waiting: usize,
    /// The server in use is first, and the one that failed last is last.
    servers: Vec<ServerAddr>,
    /// Why the files with the credentials could not be read the last time.
    file_problem: Option<String>,
}

impl NatsConnection {
    /// The connection is kept up, by a task of the present runtime, until it and its subscriptions are dropped.
    pub async fn open(setup: &ClusterSetup, purpose: &'static str, waiting: usize) -> Result<Self> {
        let mut servers = setup.settings.nats.clone();
        fastrand::shuffle(&mut servers);
        let mut connector = Connector { setup: setup.clone(), purpose, waiting, servers, file_problem: None };
        let (sender, state) = watch::channel(connector.connect().await?);
        tokio::spawn(async move {
            tokio::select! {
                () = sender.closed() => {}
                () = connector.keep_up(&sender) => {}
            }
        });
        Ok(Self { state, in_flight: Budget::new(u64::MAX), answers: 0.into() })
    }

    /// The present client, which is not to be kept. Without a server this fails at once, so that no retries pile up.
    pub fn client(&self) -> Result<Arc<Client>> {
        Ok(self.state.borrow().parts()?.0)
    }

    pub async fn subscribe(&self, subject: String) -> Result<Subscription> {
        let mut state = self.state.clone();
        let (client, _) = state.borrow_and_update().parts()?;
        let first = client.subscribe(subject.clone()).await.map_err(no_answer)?;
        let messages = stream::unfold((Some(first), state, subject), async |(mut current, mut state, subject)| {
            loop {
                tokio::select! {
                    biased;
                    Some(message) = async { current.as_mut()?.next().await } => {
                        return Some((message, (current, state, subject)));
                    }
                    changed = state.changed() => changed.ok()?,
                }
                let parts = state.borrow_and_update().parts();
                current = match parts {
                    Ok((client, _)) => client.subscribe(subject.clone()).await.ok(),
                    Err(_) => None,
                };
            }
        });
        Ok(messages.fuse().boxed())
    }

    /// `size` is about how many bytes the request and its answer have. The answer may take `max_wait`, and the time of
    /// those bytes on a slow link, counted from when the connection last made progress. Other requests make progress
    /// too, so the bytes that were ahead of this one set a last deadline.
    pub async fn request(
        &self,
        subject: Subject,
        request: Request,
        size: usize,
        max_wait: Duration,
    ) -> Result<Message> {
        let (client, failures) = self.state.borrow().parts()?;
        let sent = request.payload.as_ref().map_or(0, |payload| payload.len());
        let _charge = self.in_flight.charge(size);
        let (mut progress, mut since) = (self.answers.load(Relaxed), Instant::now());
        let latest = since + max_wait + transfer_time(self.in_flight.used() as usize);
        let mut answer = pin!(client.send_request(subject.clone(), request.timeout(None)));
        let outcome = loop {
            let deadline = latest.min(since + max_wait + transfer_time(size));
            if let Ok(outcome) = timeout(CHECK.min(deadline - Instant::now()), &mut answer).await {
                break outcome.map_err(|cause| cause.kind());
            } else if !Arc::ptr_eq(&client, &self.client()?) {
                return Err(ClusterError::Disconnected(LOST.into()));
            } else if progress != self.answers.load(Relaxed) && Instant::now() < latest {
                (progress, since) = (self.answers.load(Relaxed), Instant::now());
            } else if Instant::now() >= deadline {
                break Err(RequestErrorKind::TimedOut);
            }
        };
        match outcome {
            Ok(message) => {
                self.answers.fetch_add(1, Relaxed);
                Ok(message)
            }
            Err(RequestErrorKind::MaxPayloadExceeded) => Err(oversized(sent, client.max_payload())),
            Err(RequestErrorKind::TimedOut) => {
                Err(failures.denial_of(&subject).unwrap_or_else(|| no_answer(RequestErrorKind::TimedOut)))
            }
            Err(kind) => Err(no_answer(kind)),
        }
    }
}

impl Status {
    fn parts(&self) -> Result<(Arc<Client>, Arc<Failures>)> {
        match self {
            Self::Up(client, failures) => Ok((client.clone(), failures.clone())),
            Self::Down(cause) => Err(ClusterError::Disconnected(cause.clone())),
        }
    }
}

impl Failures {
    fn note(&self, connection: &'static str, event: Event) {
        match event {
            Event::Disconnected => self.lost.notify_one(),
            Event::ServerError(cause) => {
                warn!(connection, %cause, "NATS reports an error");
                if let ServerError::Other(text) = cause
                    && text.starts_with("Permissions Violation")
                {
                    *self.denial.lock() = Some(text);
                }
            }
            _ => {}
        }
    }

    /// A request that is denied gets no answer. Nor does any, if the subscription to answers is.
    fn denial_of(&self, subject: &str) -> Option<ClusterError> {
        let concerns_it = |text: &String| text.contains(&format!("\"{subject}\"")) || text.contains("\"_INBOX.");
        self.denial.lock().clone().filter(concerns_it).map(ClusterError::Denied)
    }
}

impl Connector {
    async fn keep_up(&mut self, state: &watch::Sender<Status>) {
        loop {
            let (present, started) = (state.borrow().clone(), Instant::now());
            match present {
                Status::Down(_) => sleep(RECONNECT).await,
                Status::Up(client, failures) => {
                    let cause = until_unusable(&client, &failures).await;
                    warn!(connection = self.purpose, "lost the connection to NATS");
                    self.servers.rotate_left(1);
                    state.send_replace(Status::Down(cause));
                    // A server that drops each connection at once is not to be tried without a pause.
                    sleep(RECONNECT.saturating_sub(started.elapsed())).await;
                }
            }
            state.send_replace(self.connect().await.unwrap_or_else(|cause| Status::Down(cause.to_string().into())));
        }
    }

    /// Tries each server once. If none will do, a server that refuses says more than one that is away.
    async fn connect(&mut self) -> Result<Status> {
        self.read_files();
        let mut causes = Vec::new();
        for _ in 0..self.servers.len() {
            match self.connect_to_first().await {
                Ok(state) => return Ok(state),
                Err(cause) => causes.push(cause),
            }
            self.servers.rotate_left(1);
        }
        Err(causes.into_iter().min_by_key(ClusterError::is_unreachable).expect("cluster.nats has a server"))
    }

    /// A file may be half written, so what was read last stays in use until all can be read.
    fn read_files(&mut self) {
        let mut problems = Vec::new();
        let (setup, problem) = (ClusterSetup::load(&self.setup.settings, &mut problems), problems.first());
        let before = std::mem::replace(&mut self.file_problem, problem.map(ToString::to_string));
        match &self.file_problem {
            None => self.setup = setup,
            Some(cause) if before.as_ref() != Some(cause) => warn!(%cause, "keeping the earlier credentials for NATS"),
            Some(_) => {}
        }
    }

    async fn connect_to_first(&self) -> Result<Status> {
        let (connection, failures) = (self.purpose, Arc::new(Failures::default()));
        let noted = failures.clone();
        // The library cannot be told not to reconnect at all. What it makes of its one attempt is dropped unused.
        let options = self.setup.options(connection)?.max_reconnects(1).event_callback(move |event| {
            noted.note(connection, event);
            std::future::ready(())
        });
        let options = options.ping_interval(PING).subscription_capacity(self.waiting);
        let client = options.connect(&self.servers[..1]).await?;
        let version = client.server_info().version;
        let mut numbers = version.trim_start_matches('v').split('.').map(|number| number.parse().unwrap_or(0u32));
        if (numbers.next(), numbers.next()) < (Some(2), Some(11)) {
            return Err(ClusterError::OldServer(version));
        }
        check_payload(client.max_payload())?;
        info!(connection, "connected to NATS");
        Ok(Status::Up(client.into(), failures))
    }
}

/// Returns why the client is unusable. An account's own `max_payload` can come at any time, and no event tells of it.
async fn until_unusable(client: &Client, failures: &Failures) -> Arc<str> {
    let mut lost = pin!(failures.lost.notified());
    while timeout(CHECK, &mut lost).await.is_err() {
        if let Err(cause) = check_payload(client.max_payload()) {
            return cause.to_string().into();
        } else if client.connection_state() != async_nats::connection::State::Connected {
            // The client drops events that it has no room for.
            break;
        }
    }
    LOST.into()
}

pub fn check_payload(max_payload: usize) -> Result {
    if max_payload < MIN_PAYLOAD { Err(ClusterError::SmallPayload(max_payload)) } else { Ok(()) }
}

/// A server that is of no use at all is about to be left, so then the message may yet fit.
pub fn oversized(size: usize, max_payload: usize) -> ClusterError {
    check_payload(max_payload).err().unwrap_or(ClusterError::Oversized(size))
}

fn transfer_time(bytes: usize) -> Duration {
    Duration::from_secs_f64(bytes as f64 / SLOW_LINK)
}

/// Bytes a second. Times are allowed for this rate.
const SLOW_LINK: f64 = 1e6;

const LOST: &str = "the connection to NATS is lost";

const PING: Duration = Duration::from_secs(1);
const CHECK: Duration = Duration::from_millis(250);
const RECONNECT: Duration = Duration::from_millis(250);

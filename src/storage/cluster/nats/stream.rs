//! The little that is asked of a stream: append, read by sequence number, and delete.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::{HeaderMap, Message, Request};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::connection::NatsConnection;
use super::setup::ClusterSetup;
use super::sizes::PIECE;
use super::stream_config::{Role, StreamConfig};
use crate::storage::cluster::error::{ClusterError, Result, no_answer};

pub struct NatsStream {
    pub name: String,
    pub role: Role,
    /// The configuration as it was when the node joined.
    pub config: StreamConfig,
    pub connection: Arc<NatsConnection>,
    /// The bytes that may be asked for at once on the connection. Further reads wait.
    reads: Arc<Semaphore>,
    /// The start of each of its subjects.
    prefix: String,
    /// How long an answer may take, beside the time for its bytes.
    max_wait: Duration,
    /// Until then, only the leader is asked for messages.
    direct_paused_until: Mutex<Instant>,
}

#[derive(Debug, Default, Deserialize)]
pub struct StreamState {
    pub bytes: u64,
    pub last_seq: u64,
    #[serde(default)]
    subjects: BTreeMap<String, u64>,
}

/// What is of use in JetStream's answers.
#[derive(Deserialize)]
pub struct ApiReply {
    error: Option<Refusal>,
    #[serde(default)]
    seq: u64,
    #[serde(default)]
    pub state: StreamState,
    #[serde(default)]
    pub config: StreamConfig,
    message: Option<StoredMessage>,
    /// Absent unless the stream has replicas.
    pub(super) cluster: Option<Placement>,
}

#[derive(Deserialize)]
pub(super) struct Placement {
    #[serde(default)]
    pub leader: String,
    #[serde(default)]
    pub replicas: Vec<Replica>,
}

#[derive(Deserialize)]
pub(super) struct Replica {
    pub name: String,
    #[serde(default)]
    pub current: bool,
}

#[derive(Deserialize)]
struct Refusal {
    #[serde(default)]
    err_code: u64,
    description: String,
}

#[derive(Deserialize)]
struct StoredMessage {
    seq: u64,
    #[serde(default)]
    data: String,
}

impl NatsStream {
    /// The stream need not exist yet.
    pub async fn connect(setup: &ClusterSetup, role: Role) -> Result<Self> {
        // An entry of the log that is dropped is read again, but a frame of QoS 0 messages is lost.
        let (purpose, waiting) = if role == Role::Log { ("log", 256) } else { ("data", 65_536) };
        let connection = NatsConnection::open(setup, purpose, waiting).await?;
        Ok(Self::new(&setup.settings.name, role, (connection.into(), Semaphore::new(READ_AT_ONCE).into())))
    }

    /// Another stream, on the same connection.
    pub(super) fn beside(&self, cluster: &str, role: Role) -> Self {
        Self::new(cluster, role, (self.connection.clone(), self.reads.clone()))
    }

    fn new(cluster: &str, role: Role, (connection, reads): (Arc<NatsConnection>, Arc<Semaphore>)) -> Self {
        Self {
            name: role.stream_name(cluster),
            role,
            config: StreamConfig::default(),
            connection,
            reads,
            prefix: role.prefix(cluster),
            max_wait: Duration::from_secs(if role == Role::Log { 1 } else { 2 }),
            direct_paused_until: Instant::now().into(),
        }
    }

    /// Returns the message's sequence number once most replicas have it. After an error, they may have it all the same.
    /// A message with the `id` of a recent one is not stored, and gets that one's number.
    pub async fn append(&self, subject: &str, id: Option<&str>, payload: Bytes) -> Result<u64> {
        self.write(subject, id.map(|id| ("Nats-Msg-Id", id)), payload).await
    }

    /// Appends only if the last message on `subject` is still the one at `expected`, or there is none and that is 0.
    pub async fn replace(&self, subject: &str, expected: u64, payload: Bytes) -> Result<u64> {
        self.write(subject, Some(("Nats-Expected-Last-Subject-Sequence", &expected.to_string())), payload).await
    }

    async fn write(&self, subject: &str, header: Option<(&'static str, &str)>, payload: Bytes) -> Result<u64> {
        let (size, mut request) = (payload.len(), Request::new().payload(payload));
        if let Some((name, value)) = header {
            let mut headers = HeaderMap::new();
            headers.insert(name, value);
            request = request.headers(headers);
        }
        match reply(&self.connection.request(self.subject(subject).into(), request, size, self.max_wait).await?) {
            Err(ClusterError::Refused(MESSAGE_TOO_LARGE, _)) => Err(ClusterError::Oversized(size)),
            Ok(ApiReply { seq: 0, .. }) => Err(no_answer("a write was answered without a sequence number")),
            outcome => Ok(outcome?.seq),
        }
    }

    /// Reads a message of up to about `size` bytes. `None` if it has been deleted.
    pub async fn get(&self, sequence: u64, size: usize) -> Result<Option<Bytes>> {
        let _permit = self.reads.acquire_many(size.min(READ_AT_ONCE) as u32).await;
        let question = json!({ "seq": sequence });
        let found = self.get_directly(&question, size).await;
        if let Some(found) = found.filter(|found| sequence_of(found) == Some(sequence)) {
            return Ok(Some(found.payload));
        } else if let Some((_, payload)) = self.read(&question, size).await? {
            return Ok(Some(payload));
        } else if self.contents().await?.last_seq < sequence {
            // A leader that has been deposed goes on answering for a while.
            return Err(ClusterError::NoAnswer(format!("the leader of {} is behind", self.name)));
        }
        Ok(self.read(&question, size).await?.map(|(_, payload)| payload))
    }

    /// A direct read is cheaper than asking the leader, but goes to any replica. The servers take minutes to pass
    /// over one that is frozen, so a single silence is reason enough to do without for a while.
    async fn get_directly(&self, question: &Value, size: usize) -> Option<Message> {
        if Instant::now() < *self.direct_paused_until.lock() {
            return None;
        }
        let subject = format!("$JS.API.DIRECT.GET.{}", self.name);
        let started = Instant::now();
        let answer = self.connection.request(subject.into(), json_request(question), size, DIRECT_TIMEOUT).await;
        if answer.is_err() && started.elapsed() >= DIRECT_TIMEOUT {
            *self.direct_paused_until.lock() = Instant::now() + DIRECT_PAUSE;
        }
        answer.ok()
    }

    /// Some of the messages on `subject` that follow the sequence number `after`, with none left out. If it returns none,
    /// the leader has none.
    pub async fn following(&self, subject: &str, after: u64) -> Result<Vec<(u64, Bytes)>> {
        let (permit, mut found) = (self.reads.acquire_many((BATCH + PIECE) as u32).await, Vec::new());
        // Even if one replica in three is silent, batches are far quicker for a backlog than the leader's single messages.
        let tries_batch = Instant::now() >= *self.direct_paused_until.lock() || fastrand::u8(..16) == 0;
        if tries_batch && self.get_batch(subject, after, &mut found).await.is_none() {
            *self.direct_paused_until.lock() = Instant::now() + DIRECT_PAUSE;
        }
        drop(permit);
        if found.is_empty() { Ok(Vec::from_iter(self.next(subject, after).await?)) } else { Ok(found) }
    }

    /// A replica answers, which may be behind. `None` if it falls silent.
    async fn get_batch(&self, subject: &str, after: u64, found: &mut Vec<(u64, Bytes)>) -> Option<()> {
        let client = self.connection.client().ok()?;
        let question =
            json!({ "seq": after + 1, "next_by_subj": self.subject(subject), "batch": 1000, "max_bytes": BATCH });
        let (inbox, api) = (client.new_inbox(), format!("$JS.API.DIRECT.GET.{}", self.name));
        let mut answers = client.subscribe(inbox.clone()).await.ok()?;
        client.publish_with_reply(api, inbox, question.to_string().into()).await.ok()?;
        loop {
            let message = timeout(2 * DIRECT_TIMEOUT, answers.next()).await.ok()??;
            let follows = number_in(&message, "Nats-Last-Sequence") == Some(found.last().map_or(0, |(last, _)| *last));
            let Some(sequence) = sequence_of(&message).filter(|_| follows && message.status.is_none()) else {
                return Some(());
            };
            found.push((sequence, message.payload));
        }
    }

    /// The first message on `subject` behind the sequence number `after`, as the leader has it.
    pub async fn next(&self, subject: &str, after: u64) -> Result<Option<(u64, Bytes)>> {
        self.read(&json!({ "seq": after + 1, "next_by_subj": self.subject(subject) }), PIECE).await
    }

    /// The ends of the subjects under `parent` that have messages.
    pub async fn subjects_under(&self, parent: &str) -> Result<Vec<String>> {
        let prefix = self.subject(&format!("{parent}."));
        let found = self.call("INFO", &json!({ "subjects_filter": format!("{prefix}>") })).await?.state.subjects;
        Ok(found.into_keys().filter_map(|subject| Some(subject.strip_prefix(&prefix)?.to_owned())).collect())
    }

    /// The last message on a subject, with its sequence number.
    pub async fn last(&self, subject: &str) -> Result<Option<(u64, Bytes)>> {
        self.read(&json!({ "last_by_subj": self.subject(subject) }), PIECE).await
    }

    async fn read(&self, question: &Value, size: usize) -> Result<Option<(u64, Bytes)>> {
        // The leader answers in base64.
        let answer = call(&self.connection, "MSG.GET", &self.name, question, size / 3 * 4).await;
        let decode = |StoredMessage { seq, data }| {
            Ok((seq, BASE64_STANDARD.decode(data).map_err(|_| ClusterError::Damaged)?.into()))
        };
        none_if_refused(NO_MESSAGE, answer)?.and_then(|reply| reply.message).map(decode).transpose()
    }

    /// Deletes the messages on `subjects` up to and including `last`.
    pub async fn purge(&self, subjects: &str, last: u64) -> Result {
        // To the server, a bound of 1 is no bound.
        if last > 0 {
            self.call("PURGE", &json!({ "filter": self.subject(subjects), "seq": last + 1 })).await?;
        }
        Ok(())
    }

    pub async fn purge_all(&self, subjects: &str) -> Result {
        self.call("PURGE", &json!({ "filter": self.subject(subjects) })).await.map(drop)
    }

    pub async fn contents(&self) -> Result<StreamState> {
        let found = self.find().await?.map(|reply| reply.state);
        found.ok_or_else(|| ClusterError::NoAnswer(format!("the stream {} is not found", self.name)))
    }

    pub async fn find(&self) -> Result<Option<ApiReply>> {
        none_if_refused(NO_STREAM, self.call("INFO", &json!({})).await)
    }

    fn subject(&self, rest: &str) -> String {
        format!("{}.{rest}", self.prefix)
    }

    pub async fn call(&self, verb: &str, body: &Value) -> Result<ApiReply> {
        call(&self.connection, verb, &self.name, body, 0).await
    }
}

/// A request to JetStream's API about a stream, whose answer has up to about `size` bytes.
pub async fn call(
    connection: &NatsConnection,
    verb: &str,
    stream: &str,
    body: &Value,
    size: usize,
) -> Result<ApiReply> {
    let subject = format!("$JS.API.STREAM.{verb}.{stream}");
    reply(&connection.request(subject.into(), json_request(body), size, CALL_TIMEOUT).await?)
}

/// The sequence number of a message that was republished or read directly.
pub fn sequence_of(message: &Message) -> Option<u64> {
    number_in(message, "Nats-Sequence")
}

pub fn number_in(message: &Message, header: &str) -> Option<u64> {
    message.headers.as_ref()?.get(header)?.as_str().parse().ok()
}

/// Null stands for no body, which some requests require.
fn json_request(body: &Value) -> Request {
    if body.is_null() { Request::new() } else { Request::new().payload(body.to_string().into()) }
}

fn reply(message: &Message) -> Result<ApiReply> {
    let mut reply: ApiReply = serde_json::from_slice(&message.payload).map_err(no_answer)?;
    let Some(Refusal { err_code, description }) = reply.error.take() else { return Ok(reply) };
    let is_full = match err_code {
        ACCOUNT_FULL | SERVER_FULL | NO_STORAGE | STREAM_LIMIT_EXCEEDED => true,
        // These two codes stand for several causes.
        NO_PEERS => description.contains("insufficient storage"),
        STORE_FAILED => description.starts_with("maximum") || description.contains("no space left"),
        _ => false,
    };
    Err(if is_full { ClusterError::Full(description) } else { ClusterError::Refused(err_code, description) })
}

/// Turns a refusal with this error code into `None`.
pub fn none_if_refused(code: u64, outcome: Result<ApiReply>) -> Result<Option<ApiReply>> {
    match outcome {
        Err(ClusterError::Refused(refused, _)) if refused == code => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// JetStream's error codes.
const ACCOUNT_FULL: u64 = 10002;
const NO_PEERS: u64 = 10005;
const SERVER_FULL: u64 = 10023;
const NO_MESSAGE: u64 = 10037;
const NO_STORAGE: u64 = 10047;
const MESSAGE_TOO_LARGE: u64 = 10054;
pub const NO_STREAM: u64 = 10059;
pub const WRONG_LAST_SEQUENCE: u64 = 10071;
const STORE_FAILED: u64 = 10077;
pub const MAX_BYTES_REQUIRED: u64 = 10113;
const STREAM_LIMIT_EXCEEDED: u64 = 10122;
pub const ID_IN_PROCESS: u64 = 10158;

/// About the bytes of the messages that are read with one request.
const BATCH: usize = 1024 * 1024;

/// A server drops a connection for which 64 MiB wait, or whose waiting bytes it cannot write within 10 s. This leaves
/// room for base64, and for stored pieces that are twice as large as their readers expect.
const READ_AT_ONCE: usize = 8 * 1024 * 1024;

pub const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const DIRECT_TIMEOUT: Duration = Duration::from_millis(300);
const DIRECT_PAUSE: Duration = Duration::from_secs(10);

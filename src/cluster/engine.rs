//! The little that is asked of JetStream: append to a stream, read by sequence number, and delete.
//!
//! There are no consumers. The log's leader republishes each entry, and one that is missed is read by its number.

use std::time::{Duration, Instant};

use async_nats::{Client, HeaderMap, Message, Request, Subscriber};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{ClusterError, Plan, Result};
use crate::throttle::Throttle;

pub struct Engine {
    name: String,
    /// The log has a connection of its own, so that no flood of messages can make the node look dead.
    pub log: Stream,
    /// Bundles of messages, and snapshots.
    pub data: Stream,
    troubles: Throttle,
}

pub struct Stream {
    pub name: String,
    pub client: Client,
    /// The start of each of its subjects.
    prefix: String,
    /// How long an answer may take.
    patience: Duration,
    /// Until then, only the leader is asked for messages.
    shunned_until: Mutex<Instant>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Contents {
    pub bytes: u64,
    pub last_seq: u64,
}

/// What is of use in JetStream's answers.
#[derive(Deserialize)]
struct Reply {
    error: Option<Refusal>,
    #[serde(default)]
    seq: u64,
    #[serde(default)]
    state: Contents,
    message: Option<Stored>,
}

#[derive(Deserialize)]
struct Refusal {
    #[serde(default)]
    err_code: u64,
    description: String,
}

#[derive(Deserialize)]
struct Stored {
    seq: u64,
    #[serde(default)]
    data: String,
}

impl Engine {
    /// Creates the streams of a cluster that has never run.
    pub async fn open(plan: &Plan) -> Result<Self> {
        let name = plan.settings.name.clone();
        let stream = async |purpose, seconds, waiting| {
            let (client, patience) = (plan.connect(purpose, waiting).await?, Duration::from_secs(seconds));
            Result::Ok(Stream {
                name: format!("{name}-{purpose}"),
                prefix: format!("{name}.{purpose}"),
                client,
                patience,
                shunned_until: Instant::now().into(),
            })
        };
        // An entry of the log that is dropped is read again, but a frame of QoS 0 messages is lost.
        let (log, data) = (stream("log", 1, 256).await?, stream("data", 2, 65_536).await?);
        let engine = Self { name, log, data, troubles: Throttle::new("trouble with the engine", 1) };
        let [log, data] = [engine.log.find().await?, engine.data.find().await?];
        for (stream, own, other) in [(&engine.data, data, log), (&engine.log, log, data)] {
            if own.is_none() && other.is_some_and(|other| other.last_seq > 0) && stream.find().await?.is_none() {
                return Err(ClusterError::Vanished(stream.name.clone()));
            } else if own.is_none() {
                let created = engine.create(stream, plan.settings.replicas).await;
                created.map_err(|cause| ClusterError::Create(stream.name.clone(), cause.into()))?;
            }
        }
        Ok(engine)
    }

    async fn create(&self, stream: &Stream, replicas: u8) -> Result {
        let mut config = json!({
            "name": stream.name,
            "subjects": [stream.subject(">")],
            "storage": "file",
            "retention": "limits",
            "discard": "new",
            "num_replicas": replicas,
            "allow_direct": true,
        });
        if stream.name == self.log.name {
            config["republish"] = json!({ "src": stream.subject(">"), "dest": self.subject("news.>") });
        }
        stream.call("CREATE", &config).await.map(drop)
    }

    /// One of the cluster's own that no stream stores.
    pub fn subject(&self, rest: &str) -> String {
        format!("{}.{rest}", self.name)
    }

    /// The largest message that the servers take, less some room for headers.
    pub fn max_payload(&self) -> usize {
        self.log.client.max_payload().min(self.data.client.max_payload()) - 1024
    }

    /// The entries of the log, as they are committed. Some may be left out.
    pub async fn news(&self) -> Result<Subscriber> {
        self.log.client.subscribe(self.subject("news.>")).await.map_err(silent)
    }

    /// Tries until the engine gives an answer.
    pub async fn insist<T, F: Future<Output = Result<T>>>(&self, mut attempt: impl FnMut() -> F) -> Result<T> {
        loop {
            match attempt().await {
                Err(cause) if cause.is_transient() => self.complain(&cause),
                outcome => return outcome,
            }
            sleep(RETRY).await;
        }
    }

    pub fn complain(&self, cause: &ClusterError) {
        if self.troubles.admits() {
            tracing::warn!(%cause, "waiting for the engine");
        }
    }

    /// To be called each second.
    pub fn keep_house(&self) {
        self.troubles.report();
    }
}

impl Stream {
    /// Returns the message's sequence number once most replicas have it. After an error, they may have it all the same.
    pub async fn append(&self, subject: &str, payload: Bytes) -> Result<u64> {
        Ok(reply(&self.request(self.subject(subject), Request::new().payload(payload)).await?)?.seq)
    }

    /// Appends only if the last message on `subject` is still the one at `expected`, or there is none and that is 0.
    pub async fn replace(&self, subject: &str, expected: u64, payload: Bytes) -> Result<u64> {
        let mut headers = HeaderMap::new();
        headers.insert("Nats-Expected-Last-Subject-Sequence", expected.to_string());
        Ok(reply(&self.request(self.subject(subject), Request::new().payload(payload).headers(headers)).await?)?.seq)
    }

    /// `None` if it has been deleted.
    pub async fn get(&self, sequence: u64) -> Result<Option<Bytes>> {
        let question = json!({ "seq": sequence });
        if let Some(found) = self.get_directly(&question).await.filter(|found| sequence_of(found) == Some(sequence)) {
            return Ok(Some(found.payload));
        } else if let Some((_, payload)) = self.read(&question).await? {
            return Ok(Some(payload));
        } else if self.contents().await?.last_seq < sequence {
            // A leader that has been deposed goes on answering for a while.
            return Err(ClusterError::Silent(format!("the leader of {} is behind", self.name)));
        }
        Ok(self.read(&question).await?.map(|(_, payload)| payload))
    }

    /// This is cheaper than asking the leader, but goes to any replica. The servers take minutes to pass over one that
    /// is frozen, so a single silence is reason enough to do without for a while.
    async fn get_directly(&self, question: &Value) -> Option<Message> {
        if Instant::now() < *self.shunned_until.lock() {
            return None;
        }
        let request = self
            .request(format!("$JS.API.DIRECT.GET.{}", self.name), Request::new().payload(question.to_string().into()));
        timeout(DIRECT_PATIENCE, request)
            .await
            .inspect_err(|_| *self.shunned_until.lock() = Instant::now() + SHUNNED)
            .ok()?
            .ok()
    }

    /// The last message on a subject, with its sequence number.
    pub async fn last(&self, subject: &str) -> Result<Option<(u64, Bytes)>> {
        self.read(&json!({ "last_by_subj": self.subject(subject) })).await
    }

    async fn read(&self, question: &Value) -> Result<Option<(u64, Bytes)>> {
        let found = unless(NO_MESSAGE, self.call("MSG.GET", question).await)?.and_then(|reply| reply.message);
        let decode =
            |Stored { seq, data }| Ok((seq, BASE64_STANDARD.decode(data).map_err(|_| ClusterError::Damaged)?.into()));
        found.map(decode).transpose()
    }

    /// Deletes the messages on `subjects` up to and including `last`.
    pub async fn purge(&self, subjects: &str, last: u64) -> Result {
        // To the server, a bound of 1 is no bound.
        if last > 0 {
            self.call("PURGE", &json!({ "filter": self.subject(subjects), "seq": last + 1 })).await?;
        }
        Ok(())
    }

    /// One that is gone already is no error.
    pub async fn delete(&self, sequence: u64) -> Result {
        match self.call("MSG.DELETE", &json!({ "seq": sequence, "no_erase": true })).await {
            Err(ClusterError::Refused(NO_MESSAGE | SEQUENCE_NOT_FOUND | DELETE_FAILED, _)) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    pub async fn contents(&self) -> Result<Contents> {
        self.find().await?.ok_or_else(|| ClusterError::Silent(format!("the stream {} is not found", self.name)))
    }

    async fn find(&self) -> Result<Option<Contents>> {
        Ok(unless(NO_STREAM, self.call("INFO", &json!({})).await)?.map(|reply| reply.state))
    }

    fn subject(&self, rest: &str) -> String {
        format!("{}.{rest}", self.prefix)
    }

    async fn call(&self, verb: &str, body: &Value) -> Result<Reply> {
        let request = Request::new().payload(body.to_string().into()).timeout(Some(CALL_PATIENCE));
        let answer = self.client.send_request(format!("$JS.API.STREAM.{verb}.{}", self.name), request).await;
        reply(&answer.map_err(|cause| silent(cause.kind()))?)
    }

    async fn request(&self, subject: String, request: Request) -> Result<Message> {
        // The client would keep it, and every retry, until it has a server again.
        if self.client.connection_state() != async_nats::connection::State::Connected {
            return Err(silent("no server is connected"));
        }
        self.client
            .send_request(subject, request.timeout(Some(self.patience)))
            .await
            .map_err(|cause| silent(cause.kind()))
    }
}

/// Of a message that was republished or read directly.
pub fn sequence_of(message: &Message) -> Option<u64> {
    message.headers.as_ref()?.get("Nats-Sequence")?.as_str().parse().ok()
}

pub fn silent(cause: impl ToString) -> ClusterError {
    ClusterError::Silent(cause.to_string())
}

fn reply(message: &Message) -> Result<Reply> {
    let mut reply: Reply = serde_json::from_slice(&message.payload).map_err(silent)?;
    reply
        .error
        .take()
        .map_or(Ok(reply), |Refusal { err_code, description }| Err(ClusterError::Refused(err_code, description)))
}

/// Takes one kind of refusal for an answer.
fn unless(code: u64, outcome: Result<Reply>) -> Result<Option<Reply>> {
    match outcome {
        Err(ClusterError::Refused(refused, _)) if refused == code => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// JetStream's error codes.
const NO_MESSAGE: u64 = 10037;
const SEQUENCE_NOT_FOUND: u64 = 10043;
const DELETE_FAILED: u64 = 10057;
const NO_STREAM: u64 = 10059;

const CALL_PATIENCE: Duration = Duration::from_secs(3);
const DIRECT_PATIENCE: Duration = Duration::from_millis(300);
const SHUNNED: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(200);

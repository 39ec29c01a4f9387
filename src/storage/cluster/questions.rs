//! Putting a question to another node. The answer may be of any length, and comes as fast as it is read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::Request;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout_at};
use uuid::Uuid;

use super::answers::{MAX_OPEN, OpenAnswer, OperatorQuestion};
use super::error::{Result, no_answer};
use super::format;
use super::nats::{PIECE, Subscription};
use super::node::Node;
use super::remote_streams::RemoteRead;
use crate::broker::cluster::NodeId;

/// The order of variants and fields is a format.
#[derive(Serialize, Deserialize)]
pub(super) enum Question {
    /// A request to the API, which means nothing here.
    Operator(#[serde(with = "serde_bytes")] Vec<u8>),
    ReadStream(RemoteRead),
    /// See [`Space::hold`](super::space::Space::hold).
    Hold {
        backup: u128,
        keep: Duration,
        pause: Duration,
    },
}

#[derive(Serialize, Deserialize)]
enum Pull {
    Open(Question),
    More,
    Close,
}

#[derive(Serialize, Deserialize)]
struct Chunk<'a> {
    #[serde(with = "serde_bytes")]
    bytes: &'a [u8],
    /// Present in the last, with the cause if the answer was broken off.
    end: Option<Result<(), String>>,
}

/// An answer that is being read. Dropping it tells the node that gives it.
pub struct Answering {
    node: Arc<Node>,
    subject: String,
    id: u128,
    /// `None` after the end.
    next: Option<Pull>,
}

impl Node {
    pub fn ask_for_operator(self: &Arc<Self>, node: NodeId, question: Vec<u8>) -> Answering {
        self.ask(node, Question::Operator(question))
    }

    /// The questions that other nodes ask for their operators. Only the first call gets them.
    pub fn operator_questions(&self) -> Option<mpsc::Receiver<OperatorQuestion>> {
        self.answers.unclaimed.lock().take()
    }

    pub(super) fn ask(self: &Arc<Self>, node: NodeId, question: Question) -> Answering {
        let subject = self.jetstream().subject(&format!("ask.{node}"));
        Answering { node: self.clone(), subject, id: Uuid::new_v4().as_u128(), next: Some(Pull::Open(question)) }
    }

    pub(super) async fn answer_questions(self: Arc<Self>, pulls: Subscription) {
        let answer = async |message: async_nats::Message| {
            let ((id, pull), inbox) = format::decode(&message.payload).ok().zip(message.reply)?;
            let chunk = self.next_chunk(id, pull).await;
            self.jetstream().data.connection.client().ok()?.publish(inbox, chunk).await.ok()
        };
        pulls.for_each_concurrent(2 * MAX_OPEN, |message| answer(message).map(drop)).await;
    }

    async fn next_chunk(self: &Arc<Self>, id: u128, pull: Pull) -> Bytes {
        let known = self.answers.open.lock().remove(&id);
        let found = match pull {
            Pull::Open(question) => self.open_answer(question),
            Pull::More => known.ok_or("the answer was not read in time"),
            Pull::Close => Err("the answer is closed"),
        };
        let mut answer = match found {
            Ok(answer) => answer,
            Err(cause) => return format::encode(&Chunk { bytes: &[], end: Some(Err(cause.into())) }),
        };
        let (mut bytes, mut end, mut deadline) = (Vec::new(), None, Instant::now() + QUIET);
        while bytes.len() < PIECE && end.is_none() {
            if answer.rest.is_empty() {
                match timeout_at(deadline.into(), answer.parts.recv()).await {
                    Ok(Some(Ok(part))) => answer.rest = part,
                    Ok(last) => end = Some(last.transpose().map(drop)),
                    Err(_) => break,
                }
            }
            deadline = deadline.min(Instant::now() + GATHERING);
            bytes.extend(answer.rest.split_to(answer.rest.len().min(PIECE - bytes.len())));
        }
        if end.is_none() {
            self.answers.open.lock().insert(id, OpenAnswer { asked: Instant::now(), ..answer });
        }
        format::encode(&Chunk { bytes: &bytes, end })
    }

    fn open_answer(self: &Arc<Self>, question: Question) -> Result<OpenAnswer, &'static str> {
        const BUSY: &str = "it has too many questions to answer";
        let (sender, parts) = mpsc::channel(1);
        match question {
            _ if self.answers.open.lock().len() >= MAX_OPEN => return Err(BUSY),
            // An empty answer says that the node is not ready.
            Question::Operator(_) if self.answers.unclaimed.lock().is_some() => {}
            Question::Operator(question) => self.answers.operator.try_send((question, sender)).map_err(|_| BUSY)?,
            Question::ReadStream(read) => drop(tokio::spawn(self.clone().answer_read(read, sender))),
            Question::Hold { backup, keep, pause } => self.medium.space.hold(backup, keep, pause),
        }
        Ok(OpenAnswer { parts, rest: Bytes::new(), asked: Instant::now() })
    }

    /// Gives up the answers whose readers have gone without a word.
    pub(super) fn close_unread_answers(&self) {
        self.answers.open.lock().retain(|_, answer| answer.asked.elapsed() < MAX_IDLE);
    }
}

impl Answering {
    /// The next bytes, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        while let Some(pull) = self.next.replace(Pull::More) {
            let (request, connection) =
                (Request::new().payload(format::encode(&(self.id, pull))), &self.node.jetstream().data.connection);
            let message = connection.request(self.subject.clone().into(), request, 0, ANSWER_TIMEOUT).await?.payload;
            let Chunk { bytes, end } = format::decode(&message)?;
            self.next.take_if(|_| end.is_some());
            end.transpose().map_err(no_answer)?;
            if !bytes.is_empty() {
                return Ok(Some(message.slice_ref(bytes)));
            }
        }
        self.next = None;
        Ok(None)
    }

    pub async fn whole(mut self) -> Result<Vec<u8>> {
        let mut whole = Vec::new();
        while let Some(bytes) = self.next().await? {
            whole.extend(bytes);
        }
        Ok(whole)
    }
}

impl Drop for Answering {
    fn drop(&mut self) {
        if let (Some(Pull::More), Ok(client)) = (&self.next, self.node.jetstream().data.connection.client()) {
            let (subject, pull) = (self.subject.clone(), format::encode(&(self.id, Pull::Close)));
            // A pull that is under way has to end first.
            self.node.runtime.spawn(async move { sleep(QUIET).then(|()| client.request(subject, pull)).await });
        }
    }
}

/// A node that has nothing to say for this long says that, so that it does not pass for dead.
const QUIET: Duration = Duration::from_secs(1);
/// How long a chunk waits for more.
const GATHERING: Duration = Duration::from_millis(2);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_IDLE: Duration = Duration::from_mins(1);

//! Putting an operator's question to another node.

use std::time::Duration;

use async_nats::{HeaderMap, Subject};
use bytes::Bytes;
use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::error::{ClusterError, Result, no_answer};
use super::format;
use super::node::Node;
use super::sizes::PIECE;
use crate::broker::journal::NodeId;

impl Node {
    pub async fn ask<A: DeserializeOwned>(&self, node: NodeId, question: &impl Serialize) -> Result<A> {
        let (jetstream, client) = (&self.log.jetstream, self.log.jetstream.data.connection.client()?);
        let (subject, inbox) = (jetstream.subject(&format!("ask.{node}")), client.new_inbox());
        let exchange = async {
            let mut pieces = client.subscribe(inbox.clone()).await.map_err(no_answer)?;
            client.publish_with_reply(subject, inbox, format::encode(question)).await.map_err(no_answer)?;
            let (mut answer, mut expected) = (Vec::new(), None);
            while expected != Some(0) {
                let piece = pieces.next().await.ok_or_else(|| no_answer("the connection is closed"))?;
                let header = piece.headers.as_ref().and_then(|headers| headers.get(REMAINING));
                let remaining: usize = header.and_then(|value| value.as_str().parse().ok()).unwrap_or(0);
                let from_here = remaining.saturating_add(piece.payload.len());
                if expected.replace(remaining).map_or(from_here > MAX_ANSWER, |expected| expected != from_here) {
                    return Err(ClusterError::Damaged);
                }
                answer.extend_from_slice(&piece.payload);
            }
            format::decode(&answer)
        };
        timeout(ANSWER_TIMEOUT, exchange).await.map_err(no_answer)?
    }

    /// Answers the other nodes' questions, for as long as it is polled.
    pub async fn answer<Q: DeserializeOwned, A: Serialize, F: Future<Output = A>>(&self, answer: impl Fn(Q) -> F) {
        let Some(questions) = self.questions.lock().take() else { return };
        let (jetstream, answer) = (&self.log.jetstream, &answer);
        let respond = |message: async_nats::Message| async move {
            if let Some((question, inbox)) = format::decode(&message.payload).ok().zip(message.reply) {
                let bytes = format::encode(&answer(question).await);
                self.send_answer(inbox, bytes).await.unwrap_or_else(|cause| jetstream.report_failure(&cause));
            }
        };
        questions.for_each_concurrent(AT_ONCE, respond).await;
    }

    /// Sends an answer whole if it fits, which a node of any release understands, and otherwise in pieces.
    async fn send_answer(&self, inbox: Subject, mut rest: Bytes) -> Result {
        let (jetstream, client) = (&self.log.jetstream, self.log.jetstream.data.connection.client()?);
        let most = if rest.len() <= jetstream.max_payload()? { rest.len() } else { PIECE };
        while !rest.is_empty() {
            let (piece, mut headers) = (rest.split_to(most.min(rest.len())), HeaderMap::new());
            headers.insert(REMAINING, rest.len().to_string());
            client.publish_with_headers(inbox.clone(), headers, piece).await.map_err(no_answer)?;
        }
        Ok(())
    }
}

/// The header that says how many bytes of an answer follow this piece.
const REMAINING: &str = "Darter-Remaining";

/// A node whose answer has more bytes counts as silent.
const MAX_ANSWER: usize = 32 * 1024 * 1024;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
const AT_ONCE: usize = 16;

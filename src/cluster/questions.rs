//! Putting an operator's question to another node.

use std::time::Duration;

use async_nats::Request;
use bytes::Bytes;
use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::engine::silent;
use super::{Node, Result, format};
use crate::journal::NodeId;

impl Node {
    pub async fn ask<A: DeserializeOwned>(&self, node: NodeId, question: &impl Serialize) -> Result<A> {
        let (engine, request) =
            (&self.log.engine, Request::new().payload(format::seal(question)).timeout(Some(PATIENCE)));
        let answer = engine.data.client.send_request(engine.subject(&format!("ask.{node}")), request).await;
        format::open(&answer.map_err(silent)?.payload)
    }

    /// Answers the other nodes' questions, for as long as it is polled.
    pub async fn answer<Q: DeserializeOwned, A: Serialize, F: Future<Output = A>>(
        &self,
        answer: impl Fn(Q) -> F,
    ) -> Result {
        let (engine, answer) = (&self.log.engine, &answer);
        let questions =
            engine.data.client.subscribe(engine.subject(&format!("ask.{}", self.id))).await.map_err(silent)?;
        let respond = |message: async_nats::Message| async move {
            if let Some((question, inbox)) = format::open(&message.payload).ok().zip(message.reply) {
                let bytes: Bytes = format::seal(&answer(question).await);
                engine.data.client.publish(inbox, bytes).await.unwrap_or_else(|cause| engine.complain(&silent(cause)));
            }
        };
        questions.for_each_concurrent(AT_ONCE, respond).await;
        Ok(())
    }
}

const PATIENCE: Duration = Duration::from_secs(3);
const AT_ONCE: usize = 16;

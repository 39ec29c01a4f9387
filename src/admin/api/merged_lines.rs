//! Joining the answers of a cluster's nodes that come a line at a time. Each line is given the name of its node.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::body::{Body, BodyDataStream};
use axum::http::HeaderValue;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::json;

use crate::admin::error::ApiError;
use crate::admin::lines::{Excerpt, Format, Lines};
use crate::admin::nodes::{NodeAnswer, Question};
use crate::admin::state::AdminState;
use crate::storage::cluster::Node;

/// One node's answer.
struct NodeLines {
    name: String,
    body: BodyDataStream,
    /// The lines that have come whole, each with its time, and the start of the next.
    lines: VecDeque<(String, Vec<u8>)>,
    partial: Vec<u8>,
}

#[derive(Default, Deserialize)]
struct Time {
    at: String,
}

/// For the events and the audit trail, with those of the nodes that have gone. The oldest line comes first.
pub(super) async fn in_order(
    admin: &Arc<AdminState>,
    (route, question, last): (&str, &Question, Option<usize>),
    (node, own): (&Node, Response),
) -> Result<Response, ApiError> {
    let mut answers = ask_nodes(admin, question, (node, own)).await;
    match admin.of_departed_nodes().await {
        Ok(all) => {
            for (name, departed) in all {
                answers.push((name, Some(question.put_to(departed).await)));
            }
        }
        Err(_) if route == "events" => answers.push(("(any that has left)".into(), None)),
        Err(cause) => return Err(cause),
    }
    let count_of = |answer: &Response| answer.headers().get(TOTAL)?.to_str().ok()?.parse::<u64>().ok();
    let total: u64 = answers.iter().filter_map(|(_, answer)| count_of(answer.as_ref()?)).sum();
    let mut sources = Vec::new();
    for (name, answer) in answers {
        let body = match answer.filter(|answer| answer.status().is_success()) {
            Some(answer) => answer.into_body(),
            None if route == "events" => {
                let (at, text) = (
                    admin.wall_clock().time(admin.now()),
                    format!("no history of the node {name}, which did not answer"),
                );
                format!("{}\n", json!({ "at": at, "client_id": null, "kind": "no_history", "text": text, "user": null, "address": null })).into()
            }
            None => return Err(ApiError::Silent(name)),
        };
        sources.push(NodeLines::new(name, body));
    }
    let write = async move |lines: Lines| {
        let mut text = Vec::new();
        loop {
            for source in sources.iter_mut().filter(|source| source.lines.is_empty()) {
                lines.send(std::mem::take(&mut text)).await;
                source.fill().await?;
            }
            sources.retain(|source| !source.lines.is_empty());
            let oldest = sources.iter_mut().min_by(|a, b| a.lines[0].0.cmp(&b.lines[0].0));
            let Some((_, line)) = oldest.and_then(|source| source.lines.pop_front()) else { return Ok(()) };
            text.extend(line);
        }
    };
    let mut response = Lines::answer_with(admin, (Format::Json, Excerpt { last, sample: None }), write).await?;
    last.map(|_| response.headers_mut().insert(TOTAL, HeaderValue::from(total)));
    Ok(response)
}

/// For a trace. It goes on without a node that fails.
pub(super) async fn as_they_come(
    admin: &Arc<AdminState>,
    question: &Question,
    (node, own): (&Node, Response),
) -> Result<Response, ApiError> {
    let mut sources = Vec::new();
    for (name, answer) in ask_nodes(admin, question, (node, own)).await {
        match answer.ok_or_else(|| ApiError::Silent(name.clone()))? {
            answer if answer.status().is_success() => sources.push(NodeLines::new(name, answer.into_body())),
            refusal => return Ok(refusal),
        }
    }
    let next = async |mut source: NodeLines| {
        source.fill().await.ok()?;
        let text = Vec::from_iter(source.lines.drain(..).flat_map(|(_, line)| line));
        (!text.is_empty()).then_some((text, source))
    };
    let mut all = stream::select_all(sources.into_iter().map(|source| stream::unfold(source, next).boxed()));
    Lines::answer(admin, Format::Json, async move |lines| {
        while let Some(text) = all.next().await {
            lines.send(text).await;
        }
        Ok(())
    })
}

async fn ask_nodes(admin: &Arc<AdminState>, question: &Question, (node, own): (&Node, Response)) -> Vec<NodeAnswer> {
    let mut answers = admin.ask_each(&admin.other_homes(), question).await;
    answers.push((node.settings.node.clone(), Some(own)));
    answers
}

impl NodeLines {
    fn new(name: String, body: Body) -> Self {
        Self { name, body: body.into_data_stream(), lines: VecDeque::new(), partial: Vec::new() }
    }

    /// Reads until there is a whole line, or the answer ends.
    async fn fill(&mut self) -> Result<(), ApiError> {
        let ending = format!(",\"node\":{}}}\n", json!(self.name));
        while self.lines.is_empty()
            && let Some(part) = self.body.next().await
        {
            for piece in part.map_err(|_| ApiError::Silent(self.name.clone()))?.split_inclusive(|&byte| byte == b'\n') {
                self.partial.extend(piece);
                if let Some(fields) = self.partial.strip_suffix(b"}\n") {
                    let Time { at } = serde_json::from_slice(&self.partial).unwrap_or_default();
                    self.lines.push_back((at, [fields, ending.as_bytes()].concat()));
                    self.partial.clear();
                }
            }
        }
        Ok(())
    }
}

const TOTAL: &str = "x-total-count";

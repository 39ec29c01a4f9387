//! Making the routes cover a cluster: a question goes to every node, and the answers are put together.
//!
//! Metrics, traces, reloads, the audit trail and health checks stay with the node that is asked.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::merge;
use super::page::page_size;
use crate::admin::error::ApiError;
use crate::admin::nodes::{NodeReply, Question, Reply, ask_others};
use crate::admin::report::Waiting;
use crate::storage::cluster::Node;

#[derive(Deserialize)]
struct Paging {
    limit: Option<usize>,
}

pub(super) async fn ask_all_nodes(
    State(node): State<Arc<Node>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let (uri, is_delete) = (request.uri().clone(), request.method() == Method::DELETE);
    let route = uri.path().strip_prefix("/api/v1/").unwrap_or_default();
    let is_of_one = route.starts_with("clients/") || route.starts_with("sessions/");
    if !(request.method() == Method::GET && CLUSTER_WIDE.contains(&route)
        || is_of_one && (is_delete || request.method() == Method::GET))
    {
        return Ok(next.run(request).await);
    }
    let caller = request.extensions().get().cloned();
    let own = Reply::of(next.run(request).await).await;
    if own.status != if is_of_one { StatusCode::NOT_FOUND } else { StatusCode::OK } {
        return Ok(own.into_response());
    }
    let mut replies: Vec<NodeReply> = vec![(node.settings.node.clone(), Some(own))];
    replies.extend(ask_others(&node, &Question { is_delete, uri: uri.to_string(), caller }).await);
    if is_of_one {
        return find(replies);
    }
    let value = |reply: Option<Reply>| reply.filter(|reply| reply.status == StatusCode::OK)?.json();
    let answers = Vec::from_iter(replies.into_iter().map(|(name, reply)| (name, value(reply))));
    let silent = Vec::from_iter(answers.iter().filter(|(_, answer)| answer.is_none()).map(|(name, _)| name.clone()));
    let all = Vec::<Value>::from_iter(answers.iter().filter_map(|(_, answer)| answer.clone()));
    let size = page_size(Query::<Paging>::try_from_uri(&uri).ok().and_then(|paging| paging.limit));
    let merged = match route {
        "clients" | "sessions" => {
            // A list with some left out would pass for the whole.
            silent.into_iter().next().map_or(Ok(()), |name| Err(ApiError::Silent(name)))?;
            merge::pages(&all, size)
        }
        "status" => {
            let mut status = merge::statuses(&all);
            let mut nodes = Vec::from_iter(answers.iter().map(|(name, status)| merge::node(name, status.as_ref())));
            nodes.sort_by(|a, b| a["name"].as_str().cmp(&b["name"].as_str()));
            status["cluster"] = json!({ "name": node.settings.name, "node": node.settings.node, "nodes": nodes });
            status["warnings"] = merge::warnings(&answers);
            status
        }
        "history" => merge::histories(&all),
        "bridges" => merge::bridges(&all),
        "problems" => merge::problems(&all),
        "rules" => merge::rules(&all),
        "topics" => merge::topics(&all),
        "topics/tree" => merge::branches(&all, size, &silent),
        "topics/latest" => merge::latest_of_topic(&all, &silent),
        _ => merge::client_reports(&all, &silent),
    };
    Ok(Json(merged).into_response())
}

/// The answer of the node that has the session. The first is this node's own refusal.
fn find(mut replies: Vec<NodeReply>) -> Result<Response, ApiError> {
    let has_it = |(_, reply): &NodeReply| reply.as_ref().is_some_and(|reply| reply.status != StatusCode::NOT_FOUND);
    let chosen = replies.iter().position(has_it).or_else(|| replies.iter().position(|(_, reply)| reply.is_none()));
    let (name, reply) = replies.swap_remove(chosen.unwrap_or(0));
    reply.map(Reply::into_response).ok_or(ApiError::Silent(name))
}

impl Reply {
    fn json(&self) -> Option<Value> {
        let mut answer = serde_json::from_slice(&self.body).ok()?;
        Waiting::fill_in(&mut answer);
        Some(answer)
    }

    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_GATEWAY);
        self.json().map_or(status.into_response(), |body| (status, Json(body)).into_response())
    }
}

const CLUSTER_WIDE: [&str; 11] = [
    "status",
    "history",
    "bridges",
    "clients",
    "sessions",
    "why/client",
    "problems",
    "topics",
    "topics/tree",
    "topics/latest",
    "rules",
];

//! Making the routes cover a cluster: a request goes to the partition that it concerns, or to all, whose answers are joined.
//!
//! Metrics, reloads, drains and health checks stay with the node that is asked.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::to_bytes;
use axum::extract::{Query, Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};

use super::page::page_size;
use super::{merge, merged_lines};
use crate::admin::capacity::MAX_BODY;
use crate::admin::error::ApiError;
use crate::admin::nodes::{Question, json_of, require_all};
use crate::admin::state::AdminState;
use crate::broker::cluster::Role;
use crate::broker::journal::PartitionId;
use crate::config;
use crate::mqtt::DelayedTopic;
use crate::storage::cluster::Node;

#[derive(Deserialize)]
struct Paging {
    limit: Option<usize>,
    last: Option<usize>,
}

#[derive(Deserialize)]
struct Destination {
    topic: String,
    delay_seconds: Option<u32>,
}

pub(super) async fn cover_cluster(
    State((admin, node)): State<(Arc<AdminState>, Arc<Node>)>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let (uri, is_get) = (request.uri().clone(), request.method() == Method::GET);
    let mut question = Question::new(request.method(), &uri, request.extensions().get());
    let route = uri.path().strip_prefix("/api/v1/").unwrap_or_default();
    let mut parts = route.split('/');
    let (first, name) =
        (parts.next().unwrap_or_default(), parts.next().map(|name| percent_decode_str(name).decode_utf8_lossy()));
    let paging = Query::<Paging>::try_from_uri(&uri).map_or(Paging { limit: None, last: None }, |paging| paging.0);

    let partition = match (first, name.as_deref()) {
        ("clients" | "sessions" | "queues", Some(id)) => {
            return match ask_holder(&admin, &node, id, (&question, first != "clients")).await {
                Some(answer) => answer,
                None => Ok(next.run(request).await),
            };
        }
        ("streams", Some(name)) => Some(PartitionId::of_stream(name)),
        ("sinks", Some(name)) => {
            admin.handles.sinks.setup_of(name).map(|sink| PartitionId::of_stream(&sink.settings.stream))
        }
        ("dead-letters", _) => Some(PartitionId::of_stream(config::Stream::DEAD_LETTERS)),
        ("delayed", _) => Some(PartitionId::DELAYED),
        // Only that partition can say which id a delayed message has.
        ("publish", None) if admin.broker().env.settings.delayed().is_some() => {
            question.body =
                to_bytes(std::mem::take(request.body_mut()), MAX_BODY).await.map_err(|_| ApiError::TooLarge)?.into();
            *request.body_mut() = question.body.clone().into();
            let is_delayed = |it: Destination| it.delay_seconds.is_some() || it.topic.starts_with(DelayedTopic::PREFIX);
            serde_json::from_slice(&question.body).is_ok_and(is_delayed).then_some(PartitionId::DELAYED)
        }
        _ => None,
    };
    if let Some(partition) = partition {
        node.catch_up().await;
        if let Some((name, answer)) = admin.ask(partition, &question).await {
            return answer.ok_or(ApiError::Silent(name));
        }
    }

    // This node's own answer shows whether the request is valid.
    let own = next.run(request).await;
    match route {
        _ if !is_get || own.status() != StatusCode::OK => Ok(own),
        "events" | "audit" => merged_lines::in_order(&admin, (route, &question, paging.last), (&node, own)).await,
        "trace" => merged_lines::as_they_come(&admin, &question, (&node, own)).await,
        _ if !JOINED.contains(&route) => Ok(own),
        _ => {
            let own = json_of(Some(own)).await.unwrap_or_default();
            join(&admin, (route, &question, page_size(paging.limit)), (&node, own))
                .await
                .map(|all| Json(all).into_response())
        }
    }
}

/// Asks the partition with a client id or a Shared Subscription, if there is one. A session that `must_exist` is
/// waited for while it moves.
async fn ask_holder(
    admin: &Arc<AdminState>,
    node: &Node,
    id: &str,
    (question, must_exist): (&Question, bool),
) -> Option<Result<Response, ApiError>> {
    node.catch_up().await;
    let mut attempts = 1..;
    loop {
        let (name, answer) = admin.ask(node.cluster.partition_of(id)?, question).await?;
        let is_moving = must_exist && answer.as_ref().is_some_and(|answer| answer.status() == StatusCode::NOT_FOUND);
        if !is_moving || attempts.next() > Some(20) {
            return Some(answer.ok_or(ApiError::Silent(name)));
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

async fn join(
    admin: &Arc<AdminState>,
    (route, question, size): (&str, &Question, usize),
    (node, own): (&Node, Value),
) -> Result<Value, ApiError> {
    let is_list = matches!(route, "clients" | "sessions");
    let others = if is_list { admin.other_partitions(&[Role::Sessions]) } else { admin.other_homes() };
    let mut answers = vec![(node.settings.node.clone(), Some(own))];
    for (name, answer) in admin.ask_each(&others, question).await {
        answers.push((name, json_of(answer).await));
    }
    if route == "why/client" {
        for (name, departed) in admin.of_departed_nodes().await.unwrap_or_default() {
            answers.push((name, json_of(Some(question.put_to(departed).await)).await));
        }
    }
    let silent = Vec::from_iter(answers.iter().filter(|(_, answer)| answer.is_none()).map(|(name, _)| name.clone()));
    let all = Vec::<Value>::from_iter(answers.iter().filter_map(|(_, answer)| answer.clone()));
    Ok(match route {
        "clients" | "sessions" => require_all(silent).map(|()| merge::pages(&all, size))?,
        "streams" => require_all(silent).map(|()| merge::streams(&all, super::streams::MAX_READERS))?,
        "sinks" => require_all(silent).map(|()| merge::sinks(&all))?,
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
    })
}

const JOINED: [&str; 13] = [
    "status",
    "history",
    "bridges",
    "clients",
    "sessions",
    "streams",
    "sinks",
    "why/client",
    "problems",
    "topics",
    "topics/tree",
    "topics/latest",
    "rules",
];

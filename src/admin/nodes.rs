//! Putting a request to a partition of a cluster, on whichever node, and answering those of the other nodes.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::api;
use super::caller::Caller;
use super::error::ApiError;
use super::state::AdminState;
use crate::broker::cluster::{NodeId, Role};
use crate::broker::journal::PartitionId;
use crate::storage::cluster::{AnswerSender, ClusterError, Node};

/// The node that asks has checked the caller's role. The order of the fields is a format.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Question {
    method: String,
    uri: String,
    caller: Option<Caller>,
    /// JSON, or nothing.
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
}

/// It precedes the body of an answer. The order of the fields is a format.
#[derive(Serialize, Deserialize)]
struct Head {
    status: u16,
    headers: Vec<(String, Vec<u8>)>,
}

/// The name of the node that was asked, and its answer unless it has given none in time.
pub(super) type NodeAnswer = (String, Option<Response>);

impl Question {
    pub fn new(method: &Method, uri: impl ToString, caller: Option<&Caller>) -> Self {
        Self { method: method.to_string(), uri: uri.to_string(), caller: caller.cloned(), body: Vec::new() }
    }

    /// Has the routes answer it from this state, and from no other.
    pub async fn put_to(&self, admin: Arc<AdminState>) -> Response {
        static ROUTES: LazyLock<Router<Arc<AdminState>>> = LazyLock::new(api::routes_for_nodes);
        let Ok(mut request) = Request::builder()
            .method(&*self.method)
            .uri(&self.uri)
            .header(CONTENT_TYPE, "application/json")
            .body(Body::from(self.body.clone()))
        else {
            return StatusCode::BAD_REQUEST.into_response();
        };
        self.caller.clone().map(|caller| request.extensions_mut().insert(caller));
        let Ok(response) = TowerToHyperService::new(ROUTES.clone().with_state(admin)).call(request).await;
        response
    }
}

impl AdminState {
    /// `None` if the partition has ended, or never existed.
    pub(super) async fn ask(self: &Arc<Self>, partition: PartitionId, question: &Question) -> Option<NodeAnswer> {
        let (node, start) = (self.handles.cluster.as_ref()?, Instant::now());
        loop {
            let (owner, name) = node.owner(partition)?;
            let answer = match self.of_partition(partition) {
                Some(admin) => Ok(Some(question.put_to(admin).await)),
                None if owner == node.id => Ok(None),
                None => ask_remotely(node, owner, (partition, question)).await,
            };
            match answer {
                // It is on its way from one node to another.
                Ok(None) if start.elapsed() < MAX_OPENING => sleep(MAX_OPENING / 40).await,
                answer => return Some((name, answer.ok().flatten())),
            }
        }
    }

    pub(super) async fn ask_each(self: &Arc<Self>, partitions: &[PartitionId], question: &Question) -> Vec<NodeAnswer> {
        join_all(partitions.iter().map(|&id| self.ask(id, question))).await.into_iter().flatten().collect()
    }

    /// Returns the answers, and the names of the nodes that have given none.
    pub(super) async fn gather<T: DeserializeOwned>(
        self: &Arc<Self>,
        partitions: &[PartitionId],
        question: &Question,
    ) -> (Vec<T>, Vec<String>) {
        let (mut all, mut silent) = (Vec::new(), Vec::new());
        for (name, answer) in self.ask_each(partitions, question).await {
            match json_of(answer).await {
                Some(answer) => all.push(answer),
                None => silent.extend((!silent.contains(&name)).then_some(name)),
            }
        }
        (all, silent)
    }

    /// The partitions of the other nodes' clients. Each answers for its node as a whole.
    pub(super) fn other_homes(&self) -> Vec<PartitionId> {
        self.handles.cluster.iter().flat_map(|node| node.homes().into_iter().filter(|id| *id != node.home)).collect()
    }

    /// All with one of the `roles`, but this node's home.
    pub(super) fn other_partitions(&self, roles: &[Role]) -> Vec<PartitionId> {
        let all =
            self.handles.cluster.iter().flat_map(|node| node.partitions().into_iter().filter(|id| *id != node.home));
        all.filter(|id| roles.contains(&id.role())).collect()
    }

    pub(super) async fn answer_nodes(self: Arc<Self>) {
        let Some(mut questions) = self.handles.cluster.as_ref().and_then(|node| node.operator_questions()) else {
            return;
        };
        while let Some((question, sender)) = questions.recv().await {
            let admin = self.clone();
            tokio::spawn(async move {
                tokio::select! { _ = admin.answer(&question, &sender) => {}, () = sender.closed() => {} }
            });
        }
    }

    /// The answer is empty if the partition is not open here.
    async fn answer(self: Arc<Self>, question: &[u8], sender: &AnswerSender) -> Option<()> {
        let (partition, question): (_, Question) = postcard::from_bytes(question).ok()?;
        let (head, body) = question.put_to(self.of_partition(partition)?).await.into_parts();
        let headers = head.headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().into())).collect();
        let head = postcard::to_stdvec(&Head { status: head.status.as_u16(), headers }).ok()?;
        let mut parts = stream::iter([Ok(head.into())]).chain(body.into_data_stream());
        while let Some(part) = parts.next().await {
            sender.send(part.map_err(|cause| cause.to_string())).await.ok()?;
        }
        Some(())
    }
}

/// `None` if the partition is not open there.
async fn ask_remotely(
    node: &Arc<Node>,
    owner: NodeId,
    question: (PartitionId, &Question),
) -> Result<Option<Response>, ClusterError> {
    let mut answering =
        node.ask_for_operator(owner, postcard::to_stdvec(&question).map_err(|_| ClusterError::Damaged)?);
    let Some(first) = answering.next().await? else { return Ok(None) };
    let (Head { status, headers }, rest) = postcard::take_from_bytes(&first).map_err(|_| ClusterError::Damaged)?;
    let later =
        stream::try_unfold(answering, async |mut answering| Ok(answering.next().await?.map(|part| (part, answering))));
    let body = Body::from_stream(stream::iter([Ok::<Bytes, ClusterError>(first.slice_ref(rest))]).chain(later));
    let head =
        headers.into_iter().fold(Response::builder().status(status), |head, (name, value)| head.header(name, value));
    head.body(body).map(Some).map_err(|_| ClusterError::Damaged)
}

/// `None` for a refusal too.
pub(super) async fn json_of<T: DeserializeOwned>(answer: Option<Response>) -> Option<T> {
    let body = answer.filter(|answer| answer.status().is_success())?.into_body();
    serde_json::from_slice(&to_bytes(body, usize::MAX).await.ok()?).ok()
}

/// For an answer that would pass for the whole with a node left out.
pub(super) fn require_all(silent: Vec<String>) -> Result<(), ApiError> {
    silent.into_iter().next().map_or(Ok(()), |name| Err(ApiError::Silent(name)))
}

/// How long a question waits for its partition to open.
const MAX_OPENING: Duration = Duration::from_secs(2);

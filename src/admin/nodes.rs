//! Putting a request to the other nodes of a cluster, and answering theirs.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::future::join_all;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde::{Deserialize, Deserializer, Serialize};

use super::caller::Caller;
use crate::auth::directory::OperatorRole;
use crate::storage::cluster::Node;

/// The order of the fields is a format.
#[derive(Serialize, Deserialize)]
pub(super) struct Question {
    pub is_delete: bool,
    pub uri: String,
    /// The first release sends none, and passes over it.
    #[serde(deserialize_with = "if_present")]
    pub caller: Option<Caller>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Reply {
    pub status: u16,
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
}

/// What a node said, or `None` if it said nothing in time.
pub(super) type NodeReply = (String, Option<Reply>);

pub(super) async fn ask_others(node: &Node, question: &Question) -> Vec<NodeReply> {
    let ask = |(id, name)| async move { (name, node.ask(id, question).await.ok()) };
    join_all(node.members().into_iter().filter(|(id, _)| *id != node.id).map(ask)).await
}

/// Answers the other nodes from `routes`, which are this node's alone. The node that asks has checked the caller's role.
pub(super) async fn answer(node: Arc<Node>, routes: Router) {
    let service = TowerToHyperService::new(routes);
    let respond = |Question { is_delete, uri, caller }| {
        let unnamed = || Caller { who: "an operator".into(), from: "another node".into(), role: OperatorRole::Admin };
        let request = Request::builder().method(if is_delete { Method::DELETE } else { Method::GET }).uri(uri);
        let request = request.extension(caller.unwrap_or_else(unnamed)).body(Body::empty());
        let response = request.map(|request| service.call(request));
        async move {
            let Ok(response) = response else { return Reply::of(StatusCode::BAD_REQUEST.into_response()).await };
            let Ok(response) = response.await;
            Reply::of(response).await
        }
    };
    node.answer(respond).await;
}

impl Reply {
    pub async fn of(response: Response) -> Self {
        let status = response.status().as_u16();
        Self { status, body: to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default().into() }
    }
}

fn if_present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Caller>, D::Error> {
    Ok(Option::deserialize(deserializer).ok().flatten())
}

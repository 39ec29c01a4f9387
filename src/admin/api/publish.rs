//! Publishing over HTTP.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Query, State};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::{OptionFuture, join_all};
use hyper::Method;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use utoipa::ToSchema;

use crate::admin::error::{Answer, ApiError, Failure};
use crate::admin::nodes::{Question, json_of};
use crate::admin::state::{Admin, AdminState};
use crate::admin::subscribers::{Audience, RecipientCounts, streams};
use crate::broker::cluster::RemoteRoute;
use crate::broker::journal::CommitPoint;
use crate::broker::publish::{self, Origin, Refusal, publish_one};
use crate::broker::session::Session;
use crate::mqtt::codec::{Property, PropertyList, Value};
use crate::mqtt::{DelayedTopic, MessageRef, QoS, TopicName};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Publication {
    topic: String,
    /// Text. For other bytes, give `payload_base64` instead.
    payload: Option<String>,
    payload_base64: Option<String>,
    #[serde(default)]
    qos: u8,
    #[serde(default)]
    retain: bool,
    expiry_seconds: Option<u32>,
    /// Publish it only after so long. It needs `[delayed]`.
    delay_seconds: Option<u32>,
    content_type: Option<String>,
    /// Pairs of a name and a value.
    #[serde(default)]
    user_properties: Vec<[String; 2]>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Published {
    /// Whether any subscription, stream or rule took it.
    pub matched: bool,
    /// Whether it repeats a request id, and so went nowhere.
    pub duplicate: bool,
    /// Present if it waits until it is due.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delayed_id: Option<u64>,
    /// The rest is empty for a message that is a duplicate or waits.
    #[serde(default)]
    pub recipients: RecipientCounts,
    /// Those that keep it.
    #[serde(default)]
    pub streams: Vec<String>,
    /// What has become of the topic's retained message. Null if it is as it was.
    pub retained: Option<Retention>,
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Retention {
    Stored,
    Replaced,
    /// By a message with an empty payload.
    Removed,
}

/// Publishes a message under the client id `$admin`.
///
/// At QoS 1 and 2, the answer promises what PUBACK does.
#[utoipa::path(post, path = "/publish", security(("token" = ["operator"])), responses((status = OK, body = Published), (status = 400, body = Failure), (status = 409, body = Failure), (status = 422, body = Failure), (status = 507, body = Failure)))]
pub async fn publish(State(admin): Admin, Json(mut publication): Json<Publication>) -> Answer<Published> {
    let payload = payload_of(publication.payload.take(), publication.payload_base64.as_deref())?;
    let properties = properties_of(publication.content_type.as_deref(), &publication.user_properties)?;
    let topic = match publication.delay_seconds {
        None => std::mem::take(&mut publication.topic),
        Some(_) if admin.broker().env.settings.delayed().is_none() => return Err(ApiError::NoDelayed),
        Some(seconds) => format!("{}{seconds}/{}", DelayedTopic::PREFIX, publication.topic),
    };
    let message = MessageRef {
        qos: QoS::from_bits(publication.qos).ok_or(ApiError::Invalid("qos must be 0, 1 or 2"))?,
        retain: publication.retain,
        received: admin.now(),
        expiry: publication.expiry_seconds,
        topic: TopicName::new(field(&topic)?.as_bytes())?.as_bytes(),
        properties: properties.properties().as_bytes(),
        payload: &payload,
    };
    let (audience, retained) = (Audience::of(&message, &admin), Retention::by(&message, &admin));
    let (mut published, commit_point) = route(&admin, message)?;
    if !published.duplicate && published.delayed_id.is_none() {
        published = Published {
            recipients: audience.outcome(),
            streams: streams(&admin, message.topic()),
            retained,
            ..published
        };
    }
    let elsewhere =
        (!published.duplicate && published.delayed_id.is_none()).then(|| audience_elsewhere(&admin, &message));
    // The wait for the disk can be long, and parsed properties are several times their size in the request.
    drop((publication, properties, payload));
    let (committed, others) = tokio::join!(admin.commit(commit_point), OptionFuture::from(elsewhere));
    others.into_iter().flatten().for_each(|counts| published.recipients.add(counts));
    committed.map(|()| Json(published))
}

#[derive(Deserialize)]
pub(super) struct AboutMessage {
    topic: String,
    qos: u8,
    retain: bool,
}

/// The route on which a partition of a cluster says whom a message reaches there.
pub(super) const AUDIENCE_ROUTE: &str = "/audience";

pub(super) async fn own_audience(
    State(admin): Admin,
    Query(AboutMessage { topic, qos, retain }): Query<AboutMessage>,
) -> Answer<RecipientCounts> {
    let (qos, topic) = (QoS::from_bits(qos).unwrap_or(QoS::AtMostOnce), TopicName::new(topic.as_bytes())?.as_bytes());
    let message = MessageRef { qos, retain, received: admin.now(), expiry: None, topic, properties: &[], payload: &[] };
    Ok(Json(Audience::of(&message, &admin).outcome()))
}

/// Those of a cluster's other partitions. One that is slow to answer is left out, since no publisher is to wait for it.
fn audience_elsewhere(
    admin: &Arc<AdminState>,
    message: &MessageRef<'_>,
) -> impl Future<Output = Vec<RecipientCounts>> + use<> {
    let (admin, mut route) = (admin.clone(), RemoteRoute::default());
    let question = admin.handles.cluster.as_ref().map(|node| {
        node.cluster.find_route(message.topic(), &mut route);
        route.partitions.retain(|id| *id != node.home);
        let (topic, qos) = (percent_encode(message.topic, NON_ALPHANUMERIC), message.qos as u8);
        Question::new(&Method::GET, format!("{AUDIENCE_ROUTE}?topic={topic}&qos={qos}&retain={}", message.retain), None)
    });
    async move {
        let ask = async |&id| json_of(timeout(MAX_WAIT, admin.ask(id, question.as_ref()?)).await.ok()??.1).await;
        join_all(route.partitions.iter().map(ask)).await.into_iter().flatten().collect()
    }
}

impl Retention {
    /// What `message` will do if it is accepted.
    fn by(message: &MessageRef<'_>, admin: &AdminState) -> Option<Self> {
        let retained = admin.broker().router.retained.read();
        let has_one = retained.get(message.topic).is_some_and(|old| !old.message.view().is_expired(message.received));
        match (message.retain, message.payload.is_empty(), has_one) {
            (false, ..) | (_, true, false) => None,
            (_, true, true) => Some(Self::Removed),
            (_, false, true) => Some(Self::Replaced),
            (_, false, false) => Some(Self::Stored),
        }
    }
}

fn route(admin: &AdminState, message: MessageRef<'_>) -> Result<(Published, CommitPoint), ApiError> {
    let turn = &mut admin.broker().turn(message.received);
    if message.size() > turn.limits.max_packet_size as usize {
        return Err(ApiError::TooLarge);
    }
    let (router, publisher) = (&admin.broker().router, Session::internal("$admin"));
    let published = publish_one(router, &publisher, &message, (Origin::Acknowledged, None), turn);
    let commit_point = turn.take_commit_point();
    let publish::Published { matched, duplicate } = published.map_err(|refusal| match refusal {
        Refusal::Denied(denial) => ApiError::from(*denial),
        Refusal::QuotaExceeded(exceeded) => exceeded.into(),
        Refusal::Invalid(_) | Refusal::BadDelay(_) => ApiError::Unpublishable(refusal),
        Refusal::TooDeep | Refusal::HookUnasked => {
            ApiError::Invalid("the topic has more levels than limits.max_topic_levels")
        }
    })?;
    turn.traffic.messages_received += 1;
    Ok((Published { matched, duplicate, delayed_id: turn.delayed_id, ..Published::default() }, commit_point))
}

pub(super) fn payload_of(text: Option<String>, base64: Option<&str>) -> Result<Vec<u8>, ApiError> {
    match (text, base64) {
        (text, None) => Ok(text.unwrap_or_default().into_bytes()),
        (None, Some(text)) => {
            BASE64_STANDARD.decode(text).map_err(|_| ApiError::Invalid("payload_base64 is not Base64"))
        }
        _ => Err(ApiError::Invalid("give either payload or payload_base64, not both")),
    }
}

pub(super) fn properties_of(
    content_type: Option<&str>,
    user_properties: &[[String; 2]],
) -> Result<PropertyList, ApiError> {
    let mut list = PropertyList::default();
    if let Some(content_type) = content_type {
        list.push(Property::ContentType, Value::Text(field(content_type)?));
    }
    for [name, value] in user_properties {
        list.push(Property::UserProperty, Value::Pair(field(name)?, field(value)?));
    }
    Ok(list)
}

/// Text that fits a UTF-8 Encoded String (section 1.5.4).
pub(super) fn field(text: &str) -> Result<&str, ApiError> {
    let fits = text.len() <= u16::MAX.into() && !text.contains('\0');
    fits.then_some(text).ok_or(ApiError::Invalid("a topic or a property may have 65,535 bytes at most, and no U+0000"))
}

const MAX_WAIT: Duration = Duration::from_millis(500);

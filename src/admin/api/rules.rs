//! Schemas and rules, and trying a message on them.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::ToSchema;

use super::publish::{field, payload_of, properties_of};
use crate::admin::error::{Answer, ApiError, Failure};
use crate::admin::report::{RuleStatus, Trial};
use crate::admin::state::{Admin, blocking};
use crate::base::Timestamp;
use crate::config::Config;
use crate::mqtt::{DelayedTopic, MessageRef, QoS, TopicName};
use crate::processing::{Input, Processors};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TrialRequest {
    pub topic: String,
    /// Text. For other bytes, give `payload_base64` instead.
    pub payload: Option<String>,
    pub payload_base64: Option<String>,
    /// The publisher's client id, which is `client` unless given.
    pub client: Option<String>,
    pub user: Option<String>,
    /// 1 unless given.
    pub qos: Option<u8>,
    #[serde(default)]
    pub retain: bool,
    pub content_type: Option<String>,
    /// Pairs of a name and a value.
    #[serde(default)]
    pub user_properties: Vec<[String; 2]>,
}

/// The schemas and then the rules, each with its counts and its last failure.
#[utoipa::path(get, path = "/rules", security(("token" = ["viewer"])), responses((status = OK, body = [RuleStatus])))]
pub async fn list_rules(State(admin): Admin) -> Json<Vec<RuleStatus>> {
    Json(RuleStatus::all(&admin))
}

/// What the schemas, rules, streams and sinks in force would make of a message. Nothing is published or counted.
#[utoipa::path(post, path = "/rules/try", security(("token" = ["operator"])), responses((status = OK, body = Trial), (status = 400, body = Failure)))]
pub async fn try_message(State(admin): Admin, Json(request): Json<TrialRequest>) -> Answer<Trial> {
    let (in_force, processors) = (admin.handles.in_force.load_full(), admin.broker().router.processors.load_full());
    blocking(move || request.run(&in_force.config, &processors)).await?.map(Json)
}

impl TrialRequest {
    pub fn run(self, config: &Config, processors: &Processors) -> Result<Trial, ApiError> {
        let payload = payload_of(self.payload, self.payload_base64.as_deref())?;
        let properties = properties_of(self.content_type.as_deref(), &self.user_properties)?;
        let topic = DelayedTopic::real_topic(TopicName::new(field(&self.topic)?.as_bytes())?, config.delayed.is_some());
        let message = MessageRef {
            qos: QoS::from_bits(self.qos.unwrap_or(1)).ok_or(ApiError::Invalid("qos must be 0, 1 or 2"))?,
            retain: self.retain,
            received: Timestamp::wall(),
            expiry: None,
            topic: topic.as_bytes(),
            properties: properties.properties().as_bytes(),
            payload: &payload,
        };
        let subject = topic.is_system().then(|| Input::subject_of_event(&payload)).flatten();
        let (client, user) = subject.unwrap_or_else(|| (self.client.unwrap_or_else(|| "client".into()), self.user));
        let input = Input::new(message, &client, user.as_deref(), message.received);
        Ok(Trial::of(&input, config, processors))
    }
}

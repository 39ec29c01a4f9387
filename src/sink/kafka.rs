//! Producing records for Kafka.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, ClientContext};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};

use super::batch::Rows;
use super::failure::{Failure, WriteError};
use super::fields::{EncodeError, message_id};
use super::json;
use super::setup::SinkSetup;
use crate::broker::journal::record;
use crate::config;
use crate::mqtt::codec::{Properties, Value};
use crate::processing::{Datum, Scope};

pub(super) struct Kafka {
    producer: FutureProducer<LastError>,
    topic: String,
    last_error: LastError,
}

/// A row, as a batch holds it.
#[derive(Serialize, Deserialize)]
struct Record<'a> {
    #[serde(with = "serde_bytes")]
    key: &'a [u8],
    #[serde(with = "serde_bytes")]
    value: &'a [u8],
    #[serde(borrow)]
    headers: Vec<(&'a str, &'a str)>,
}

/// The library tries again by itself, and says only here what is wrong.
#[derive(Clone, Default)]
struct LastError(Arc<Mutex<Option<Failure>>>);

pub(super) fn encode(settings: &config::Sink, scope: &Scope<'_>, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    let (input, mut key, mut columns) = (scope.input, Vec::new(), Vec::new());
    match &settings.key {
        None => Datum::Text(input.topic).write_payload(&mut key),
        Some(expression) => expression
            .evaluate(scope, |value| value.write_payload(&mut key))
            .map_err(|cause| EncodeError::Expression("key".into(), cause))?,
    }
    if !settings.columns.is_empty() {
        json::encode_object(settings, scope, None, &mut columns)?;
    }
    let id = message_id(&settings.stream, input.offset, input.received);
    let mut headers = vec![("darter-id", &*id), ("darter-topic", input.topic), ("darter-client", input.client)];
    // A client may not pass itself off as another.
    headers.extend(Properties::from_validated(input.message.properties).iter().filter_map(
        |(_, value, _)| match value {
            Value::Pair(name, value) if !name.starts_with("darter-") => Some((name, value)),
            _ => None,
        },
    ));
    let value = if columns.is_empty() { input.message.payload } else { &columns };
    record::encode(&Record { key: &key, value, headers }, out);
    Ok(())
}

impl Kafka {
    pub async fn open(servers: &str, topic: Option<&str>, setup: &SinkSetup) -> Result<Self, Failure> {
        let (settings, last_error) = (&setup.settings, LastError::default());
        let topic = settings.topic.as_deref().or(topic).unwrap_or(&settings.name).to_owned();
        let producer = client_config(servers, setup).create_with_context(last_error.clone());
        // A refused setting is quoted with its value, which may be the password.
        let producer = producer.map_err(|error| match error {
            KafkaError::ClientConfig(_, _, key, _) => {
                Failure::Fault(format!("the Kafka client does not take its {key}"))
            }
            error => Failure::Fault(error.to_string()),
        })?;
        let (kafka, wait) = (Self { producer, topic, last_error }, settings.timeout.min(METADATA_TIMEOUT));
        spawn_blocking(move || kafka.check_topic(wait).map(|()| kafka)).await.map_err(Failure::outage)?
    }

    /// It blocks.
    fn check_topic(&self, wait: Duration) -> Result<(), Failure> {
        let metadata = self.producer.client().fetch_metadata(Some(&self.topic), wait);
        let metadata = metadata.map_err(|error| self.last_error.or(Failure::outage(error)))?;
        match metadata.topics().first().and_then(|topic| topic.error()) {
            Some(code) => Err(self.failure(code.into()).not_of_messages()),
            None => Ok(()),
        }
    }

    pub async fn write(&self, rows: Rows<'_>, limit: Duration) -> Result<(), WriteError> {
        let (mut deliveries, mut unsent, deadline) = (Vec::new(), None, Instant::now() + limit);
        self.last_error.0.lock().take();
        for row in rows.rows {
            let Record { key, value, headers } =
                postcard::from_bytes(&rows.bytes[row.bytes.clone()]).expect("this process encoded the record");
            let add = |all: OwnedHeaders, (key, value)| all.insert(Header { key, value: Some::<&str>(value) });
            let record = FutureRecord::to(&self.topic).key(key).payload(value).timestamp(row.received.0 as i64);
            match self.producer.send_result(record.headers(headers.into_iter().fold(OwnedHeaders::new(), add))) {
                Ok(delivery) => deliveries.push(delivery),
                Err((error, _)) => {
                    unsent = Some(WriteError(self.failure_of(&error), deliveries.len()));
                    break;
                }
            }
        }
        let mut first_failure = None;
        // Those behind a failure are waited for too, or they could arrive after what is written next.
        for (index, delivery) in deliveries.into_iter().enumerate() {
            match timeout_at(deadline, delivery).await {
                Ok(Ok(Ok(_))) => {}
                Ok(Ok(Err((error, _)))) => {
                    _ = first_failure.get_or_insert_with(|| WriteError(self.failure_of(&error), index))
                }
                _ => {
                    let written = first_failure.map_or(index, |WriteError(_, written)| written);
                    return Err(WriteError(self.last_error.or(Failure::timeout(limit)), written));
                }
            }
        }
        first_failure.or(unsent).map_or(Ok(()), Err)
    }

    fn failure_of(&self, error: &KafkaError) -> Failure {
        error.rdkafka_error_code().map_or_else(|| Failure::outage(error), |code| self.failure(code))
    }

    fn failure(&self, code: RDKafkaErrorCode) -> Failure {
        use RDKafkaErrorCode as Code;
        let cause = format!("for the topic {}, {code}", self.topic);
        match code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidRecord | Code::InvalidTimestamp => {
                Failure::Refused(cause)
            }
            Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::InvalidTopic => Failure::Fault(cause),
            Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => Failure::Fault(cause),
            _ => self.last_error.or(Failure::outage(cause)),
        }
    }
}

/// The end of a producer blocks, so it is left to another thread.
impl Drop for Kafka {
    fn drop(&mut self) {
        let (producer, runtime) = (self.producer.clone(), tokio::runtime::Handle::try_current());
        if let Ok(runtime) = runtime {
            runtime.spawn(async { spawn_blocking(move || drop(producer)).await });
        }
    }
}

fn client_config(servers: &str, setup: &SinkSetup) -> ClientConfig {
    let (settings, mut config) = (&setup.settings, ClientConfig::new());
    let protocol = match (settings.sasl, &setup.tls) {
        (None, None) => "plaintext",
        (None, Some(_)) => "ssl",
        (Some(_), None) => "sasl_plaintext",
        (Some(_), Some(_)) => "sasl_ssl",
    };
    config.set("bootstrap.servers", servers).set("client.id", "darter").set("security.protocol", protocol);
    // With no timeout of its own, the library gives up on no record, and so sends none past one that is missing.
    config
        .set("enable.idempotence", "true")
        .set("message.timeout.ms", "0")
        .set("queue.buffering.max.messages", "1000000");
    // After a refusal it stops, and does not send the records behind that one either.
    config.set("enable.gapless.guarantee", "true");
    // A key goes to the partition that Java's producers would choose.
    config.set("partitioner", "murmur2_random").set("compression.type", "lz4");
    if let Some((mechanism, (username, password))) =
        settings.sasl.zip(settings.username.as_ref().zip(setup.password.as_ref()))
    {
        config.set("sasl.mechanism", mechanism).set("sasl.username", username).set("sasl.password", password);
    }
    if let Some((tls, _)) = &setup.tls {
        let (cert, key) = tls.identity.as_ref().map(|(cert, key)| (cert, key)).unzip();
        let files =
            [("ssl.ca.location", tls.ca_file.first()), ("ssl.certificate.location", cert), ("ssl.key.location", key)];
        for (name, file) in files.into_iter().filter_map(|(name, file)| Some((name, file?))) {
            config.set(name, file.to_string_lossy());
        }
        config.set("ssl.endpoint.identification.algorithm", if tls.verify_name { "https" } else { "none" });
    }
    config
}

impl LastError {
    fn or(&self, other: Failure) -> Failure {
        self.0.lock().clone().unwrap_or(other)
    }
}

impl ClientContext for LastError {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, message, "from the Kafka client");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // It ends with how long the attempt took, which would make each seem new.
        let reason = reason.split(" (after ").next().unwrap_or_default().to_owned();
        *self.0.lock() = Some(match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::AllBrokersDown) => return,
            Some(RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SSL) => Failure::Fault(reason),
            _ => Failure::outage(reason),
        });
    }
}

const METADATA_TIMEOUT: Duration = Duration::from_secs(3);

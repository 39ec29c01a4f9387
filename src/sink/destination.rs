//! A connection to where a sink writes.

use std::sync::Arc;

use tokio::time::timeout;

use super::batch::Rows;
use super::encoder::Encoder;
use super::failure::{Failure, WriteError};
use super::http::Http;
use super::postgres::Postgres;
use super::setup::SinkSetup;
use crate::broker::journal::StoredSink;
use crate::config::{HttpFormat, SinkUrl};

/// After any failure but a refusal, it has to be opened anew.
pub(super) struct Destination {
    setup: Arc<SinkSetup>,
    connection: Connection,
    pub encoder: Encoder,
    /// The most rows in one write, and about the bytes in one batch.
    pub max_rows: usize,
    pub batch_bytes: usize,
}

enum Connection {
    Postgres(Box<Postgres>),
    Http(Box<Http>),
    #[cfg(feature = "kafka")]
    Kafka(super::kafka::Kafka),
}

impl Destination {
    pub async fn open(setup: &Arc<SinkSetup>) -> Result<Self, Failure> {
        let (connection, encoder, max_rows, batch_bytes) = match (&setup.url, setup.settings.format) {
            (SinkUrl::Postgres { config, ssl_mode, .. }, _) => {
                let postgres = in_time(setup, Postgres::open(config, ssl_mode.map(|(mode, _)| mode), setup)).await?;
                let encoder = Encoder::Postgres(postgres.format.clone());
                (Connection::Postgres(postgres.into()), encoder, 20_000, 2 << 20)
            }
            (SinkUrl::Http(url), format) => {
                let encoder = if format == Some(HttpFormat::Influx) { Encoder::Influx } else { Encoder::Json };
                let http = Http::new(url, setup)?;
                let max_rows = if http.format == HttpFormat::Json { 1 } else { 5000 };
                // Many web servers take a megabyte at most.
                (Connection::Http(http.into()), encoder, max_rows, 512 << 10)
            }
            #[cfg(feature = "kafka")]
            (SinkUrl::Kafka { servers, topic }, _) => {
                let kafka = super::kafka::Kafka::open(servers, topic.as_deref(), setup).await?;
                (Connection::Kafka(kafka), Encoder::Kafka, 20_000, 2 << 20)
            }
            #[cfg(not(feature = "kafka"))]
            (SinkUrl::Kafka { .. }, _) => unreachable!("this build reads no such URL"),
        };
        let max_rows = setup.settings.batch_size.unwrap_or(max_rows);
        Ok(Self { setup: setup.clone(), connection, encoder, max_rows, batch_bytes })
    }

    /// The offset to go on from. `has_resumed` says whether this has succeeded before, since the broker started.
    pub async fn resume(
        &mut self,
        stored: &StoredSink,
        has_resumed: bool,
        is_owner: impl Future<Output = ()>,
    ) -> Result<u64, Failure> {
        match &mut self.connection {
            Connection::Postgres(postgres) => {
                in_time(&self.setup, postgres.resume(stored, has_resumed, is_owner)).await
            }
            _ => Ok(stored.next),
        }
    }

    /// If it has been resumed, a destination that keeps the sink's offset makes that `next`, together with the rows.
    pub async fn write(&mut self, rows: Rows<'_>, next: u64) -> Result<(), WriteError> {
        match &mut self.connection {
            Connection::Postgres(postgres) => Ok(in_time(&self.setup, postgres.write(rows, next)).await?),
            _ if rows.rows.is_empty() => Ok(()),
            Connection::Http(http) => Ok(in_time(&self.setup, http.write(rows)).await?),
            #[cfg(feature = "kafka")]
            Connection::Kafka(kafka) => kafka.write(rows, self.setup.settings.timeout).await,
        }
    }
}

async fn in_time<T>(setup: &SinkSetup, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let limit = setup.settings.timeout;
    timeout(limit, work).await.unwrap_or_else(|_| Err(Failure::timeout(limit)))
}

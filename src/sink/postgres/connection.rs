//! One connection, and the transaction that writes a batch.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::SinkExt;
use tokio::task::JoinSet;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, Transaction};
use tokio_postgres_rustls::MakeRustlsConnect;
use tracing::{info, warn};

use super::abandoned;
use super::offsets::Offset;
use super::rows::RowFormat;
use super::table::Table;
use crate::broker::journal::StoredSink;
use crate::config;
use crate::sink::batch::Rows;
use crate::sink::failure::Failure;
use crate::sink::setup::SinkSetup;

pub struct Postgres {
    client: Client,
    setup: Arc<SinkSetup>,
    table: Table,
    pub format: Arc<RowFormat>,
    /// Present once it has been resumed.
    offset: Option<Offset>,
    /// It has the task that drives the socket, and ends that when it is dropped.
    _driver: JoinSet<Result<(), tokio_postgres::Error>>,
}

impl Postgres {
    /// Connects, and checks the table or creates it.
    pub async fn open(config: &Config, ssl_mode: Option<SslMode>, setup: &Arc<SinkSetup>) -> Result<Self, Failure> {
        let (settings, mut config) = (&setup.settings, config.clone());
        config.ssl_mode(ssl_mode.unwrap_or(if setup.tls.is_some() { SslMode::Require } else { SslMode::Disable }));
        settings.username.as_ref().map(|user| config.user(user));
        setup.password.as_ref().map(|password| config.password(password));
        if config.get_application_name().is_none() {
            config.application_name(format!("darter {}", settings.name));
        }
        if config.get_connect_timeout().is_none() {
            // An address that never answers must leave time for the next.
            config.connect_timeout(settings.timeout / 3);
        }
        let open = async {
            let (mut client, socket) = config.connect(MakeRustlsConnect::new(setup.tls_config())).await?;
            let mut driver = JoinSet::new();
            driver.spawn(socket);
            let transaction = begin(&mut client, settings.timeout, None).await?;
            let table = Table::find_or_create(&transaction, settings).await?;
            let format = Arc::new(table.row_format(settings)?);
            // This finds what the catalog does not show, such as a missing privilege.
            copy(&transaction, &format.statement, &[]).await?;
            transaction.commit().await?;
            Ok(Self { client, setup: setup.clone(), table, format, offset: None, _driver: driver })
        };
        open.await.map_err(Failure::not_of_messages)
    }

    /// `is_owner` is awaited while the row is locked, so that no owner can take it from a later one.
    pub async fn resume(
        &mut self,
        stored: &StoredSink,
        has_resumed: bool,
        is_owner: impl Future<Output = ()>,
    ) -> Result<u64, Failure> {
        self.end_abandoned(stored, has_resumed).await;
        let settings = &self.setup.settings;
        let resume = async {
            let transaction = begin(&mut self.client, settings.timeout, Some(stored.id)).await?;
            let offset = Offset::take_over(&transaction, &self.table.schema, settings, stored, has_resumed).await?;
            is_owner.await;
            transaction.commit().await?;
            Ok(offset)
        };
        Ok(self.offset.insert(resume.await.map_err(Failure::not_of_messages)?).next)
    }

    /// A run that has resumed before may have been superseded, so it ends only what is overdue.
    async fn end_abandoned(&self, stored: &StoredSink, has_resumed: bool) {
        let config::Sink { name: sink, timeout, .. } = &self.setup.settings;
        match abandoned::end(&self.client, stored.id, if has_resumed { *timeout } else { Duration::ZERO }).await {
            Ok(false) => {}
            Ok(true) => info!(sink, "ended a transaction that the sink had left open"),
            // There is seldom one, so the sink goes on without the right to end it.
            Err(error) => {
                warn!(sink, cause = %Failure::from(error), "cannot end transactions that the sink has left open")
            }
        }
    }

    pub async fn write(&mut self, rows: Rows<'_>, next: u64) -> Result<(), Failure> {
        let outcome = self.commit(rows.joined(), next).await;
        // Before a row is given up, it must be certain that the fault is its own.
        if let (Err(Failure::Refused(_)), [_]) = (&outcome, rows.rows) {
            let table = Table::find(&self.client, &self.setup.settings).await.map_err(Failure::not_of_messages)?;
            if table.as_ref() != Some(&self.table) {
                return Err(Failure::outage("the table has been altered"));
            }
        }
        outcome
    }

    /// The offset comes last, so that a connection which is lost during COPY holds no lock on it.
    async fn commit(&mut self, rows: &[u8], next: u64) -> Result<(), Failure> {
        let sink_id = self.offset.as_ref().map(|offset| offset.sink_id);
        let transaction = begin(&mut self.client, self.setup.settings.timeout, sink_id).await?;
        if !rows.is_empty() {
            copy(&transaction, &self.format.statement, rows).await?;
        }
        if let Some(offset) = &self.offset {
            offset.update(&transaction, next).await.map_err(Failure::not_of_messages)?;
        }
        transaction.commit().await?;
        self.offset.iter_mut().for_each(|offset| offset.next = next);
        Ok(())
    }
}

/// Its settings last only as long as it does, so that a connection pool can be in between.
///
/// The server gives it up when the sink does, and with it its locks. Its commit is flushed, since the stream lets go of
/// what has been committed.
async fn begin(client: &mut Client, timeout: Duration, sink_id: Option<u128>) -> Result<Transaction<'_>, Failure> {
    let (transaction, limit) = (client.transaction().await?, timeout.as_millis());
    let mark = sink_id.map(abandoned::mark).unwrap_or_default();
    let settings = format!(
        "SET LOCAL statement_timeout = {limit}; SET LOCAL idle_in_transaction_session_timeout = {limit}; \
         SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'; {mark}"
    );
    transaction.batch_execute(&settings).await?;
    Ok(transaction)
}

async fn copy(transaction: &Transaction<'_>, statement: &str, rows: &[u8]) -> Result<(), Failure> {
    let mut sink = pin!(transaction.copy_in::<_, Bytes>(statement).await?);
    for piece in rows.chunks(PIECE) {
        sink.feed(Bytes::copy_from_slice(piece)).await?;
    }
    Ok(sink.finish().await.map(drop)?)
}

/// The server starts on a piece once it has all of it.
const PIECE: usize = 64 * 1024;

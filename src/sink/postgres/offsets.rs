//! The table `darter_offsets`, which has a row for each sink.

use tokio_postgres::Transaction;
use tokio_postgres::types::Type;

use super::table::lock_for_creation;
use crate::broker::journal::{BrokerStart, StoredSink};
use crate::config;
use crate::sink::failure::Failure;

/// A sink's row, as this connection has last written it.
pub(super) struct Offset {
    table: String,
    pub sink_id: u128,
    /// The id and the end of each [`BrokerStart`].
    starts: Vec<i64>,
    pub next: u64,
}

impl Offset {
    /// Finds out how far the database has got, and makes this run of the broker the one that may go on.
    ///
    /// The row's lock makes this wait for a commit that an earlier connection has under way.
    pub async fn take_over(
        transaction: &Transaction<'_>,
        schema: &str,
        settings: &config::Sink,
        stored: &StoredSink,
        has_resumed: bool,
    ) -> Result<Self, Failure> {
        let (table, id) = (format!("{schema}.darter_offsets"), row_id(stored.id));
        create_if_missing(transaction, &table).await?;
        let select = format!("SELECT next_offset, starts FROM {table} WHERE id = $1 FOR UPDATE");
        let next = match transaction.query_typed_opt(&select, &[(&id, Type::TEXT)]).await? {
            // Unless the sink is new here, the database has been restored to a time before that.
            None => stored.first.min(stored.next),
            Some(row) => {
                let (next, starts): (i64, Vec<i64>) = (row.try_get(0)?, row.try_get(1)?);
                let start = |&[id, end]: &[i64; 2]| BrokerStart { id: id as u64, end: end as u64 };
                let starts = Vec::from_iter(starts.as_chunks().0.iter().map(start));
                if has_resumed && starts.last().is_some_and(|last| !stored.starts.contains(last)) {
                    return Err(Failure::Fault(TAKEN_OVER.into()));
                }
                stored.resume_at(next as u64, &starts)
            }
        };
        let starts = Vec::from_iter(stored.starts.iter().flat_map(|start| [start.id as i64, start.end as i64]));
        let upsert = format!(
            "INSERT INTO {table} (id, sink, stream, next_offset, starts) VALUES ($1, $2, $3, $4, $5) \
             ON CONFLICT (id) DO UPDATE SET next_offset = $4, starts = $5, updated = now()"
        );
        let (name, stream, offset) = (&settings.name, &settings.stream, next as i64);
        let values = [
            (&id as _, Type::TEXT),
            (name as _, Type::TEXT),
            (stream as _, Type::TEXT),
            (&offset as _, Type::INT8),
            (&starts as _, Type::INT8_ARRAY),
        ];
        transaction.execute_typed(&upsert, &values).await?;
        Ok(Self { table, sink_id: stored.id, starts, next })
    }

    /// It fails unless the row is still as this connection left it. So of two that write the same rows, only one commits.
    pub async fn update(&self, transaction: &Transaction<'_>, next: u64) -> Result<(), Failure> {
        let update = format!(
            "UPDATE {} SET next_offset = $4, updated = now() WHERE id = $1 AND next_offset = $2 AND starts = $3",
            self.table
        );
        let (id, old, new) = (row_id(self.sink_id), self.next as i64, next as i64);
        let values = [
            (&id as _, Type::TEXT),
            (&old as _, Type::INT8),
            (&self.starts as _, Type::INT8_ARRAY),
            (&new as _, Type::INT8),
        ];
        match transaction.execute_typed(&update, &values).await? {
            1 => Ok(()),
            _ => Err(Failure::outage("the sink's row in darter_offsets was changed by another connection")),
        }
    }
}

fn row_id(sink_id: u128) -> String {
    format!("{sink_id:032x}")
}

/// `CREATE TABLE IF NOT EXISTS` needs the privilege to create even if the table is there.
async fn create_if_missing(transaction: &Transaction<'_>, table: &str) -> Result<(), Failure> {
    let found = transaction.query_typed_one("SELECT to_regclass($1) IS NOT NULL", &[(&table, Type::TEXT)]).await?;
    if found.try_get(0)? {
        return Ok(());
    }
    lock_for_creation(transaction).await?;
    let create = format!(
        "CREATE TABLE IF NOT EXISTS {table} (id text PRIMARY KEY, sink text NOT NULL, stream text NOT NULL, \
         next_offset bigint NOT NULL, starts bigint[] NOT NULL, updated timestamptz NOT NULL DEFAULT now())"
    );
    transaction
        .batch_execute(&create)
        .await
        .map_err(|error| Failure::from(error).while_doing(&format!("creating {table}")))
}

const TAKEN_OVER: &str =
    "another broker, which runs on a copy of this store, has taken the sink over; stop that one, and restart this one";

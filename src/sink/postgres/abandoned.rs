//! Ending a transaction that a sink has left open, because its broker froze or lost power, or its network failed.
//!
//! It holds the lock on the sink's offset, or the unique keys of the rows that have to be written again. During COPY, no
//! timeout of the server ends it.

use std::time::Duration;

use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error};

/// The statement by which [`end`] finds a transaction of the sink with this id. Its lock holds nobody up.
pub(super) fn mark(sink_id: u128) -> String {
    format!("SELECT pg_advisory_xact_lock_shared({})", sink_id as i64)
}

/// Ends the sink's transactions that are at least so old and wait for their client. Returns whether there was one.
pub(super) async fn end(client: &Client, sink_id: u128, age: Duration) -> Result<bool, Error> {
    let (key, seconds) = (sink_id as i64, age.as_secs_f64());
    Ok(!client.query_typed(END, &[(&key, Type::INT8), (&seconds, Type::FLOAT8)]).await?.is_empty())
}

/// `pg_locks` shows a key of 64 bits as two halves, with an `objsubid` of 1.
const END: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = $1
        AND datname = current_database() AND wait_event_type = 'Client'
        AND xact_start <= now() - make_interval(secs => $2)";

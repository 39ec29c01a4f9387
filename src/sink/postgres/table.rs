//! The table that a sink writes to, and whether its columns suit the sink's.

use tokio_postgres::types::Type;
use tokio_postgres::{GenericClient, Row, Transaction};

use super::rows::{ColumnKind, RowFormat, Source};
use crate::config;
use crate::processing::ValueKind;
use crate::sink::failure::Failure;

/// As the catalog has it.
#[derive(PartialEq)]
pub(super) struct Table {
    /// Quoted.
    pub schema: String,
    columns: Vec<Column>,
}

#[derive(PartialEq)]
struct Column {
    name: String,
    type_name: String,
    kind: ColumnKind,
    /// It is NOT NULL, and nothing fills it.
    is_required: bool,
    is_generated: bool,
}

impl Table {
    pub async fn find(client: &impl GenericClient, settings: &config::Sink) -> Result<Option<Self>, Failure> {
        let rows = client.query_typed(DESCRIBE, &[(&quoted_name(settings), Type::TEXT)]).await?;
        let Some(first) = rows.first() else { return Ok(None) };
        Ok(Some(Self {
            schema: first.try_get("schema")?,
            columns: rows.iter().map(Column::of).collect::<Result<_, _>>()?,
        }))
    }

    /// Only a sink without `columns` creates its table.
    pub async fn find_or_create(transaction: &Transaction<'_>, settings: &config::Sink) -> Result<Self, Failure> {
        let (name, mut table) = (quoted_name(settings), Self::find(transaction, settings).await?);
        if table.is_none() && settings.columns.is_empty() {
            lock_for_creation(transaction).await?;
            if Self::find(transaction, settings).await?.is_none() {
                let columns = sources(settings)
                    .into_iter()
                    .map(|(name, source)| format!("{} {}", quote(&name), source.sql_type()));
                let create = format!(
                    "CREATE TABLE {name} ({}); CREATE INDEX ON {name} USING brin (received) WITH (autosummarize = on)",
                    Vec::from_iter(columns).join(", ")
                );
                let created = transaction.batch_execute(&create).await;
                created.map_err(|error| Failure::from(error).while_doing(&format!("creating the table {name}")))?;
            }
            table = Self::find(transaction, settings).await?;
        }
        table.ok_or_else(|| Failure::Fault(format!("there is no table {name}; create it, or leave columns out")))
    }

    /// It names everything that is wrong.
    pub fn row_format(&self, settings: &config::Sink) -> Result<RowFormat, Failure> {
        let (sources, mut faults, mut columns) = (sources(settings), Vec::new(), Vec::new());
        for Column { name, .. } in
            self.columns.iter().filter(|it| it.is_required && sources.iter().all(|(name, _)| *name != it.name))
        {
            faults.push(format!("its column {} is NOT NULL, and the sink gives it no value", quote(name)));
        }
        let names = Vec::from_iter(sources.iter().map(|(name, _)| quote(name))).join(", ");
        for (name, source) in sources {
            match self.columns.iter().find(|column| column.name == name) {
                None => faults.push(format!("it has no column {}", quote(&name))),
                Some(column) => {
                    faults.extend(column.fault_with(&source));
                    columns.push((source, column.kind));
                }
            }
        }
        let table = quoted_name(settings);
        if faults.is_empty() {
            return Ok(RowFormat { statement: format!("COPY {table} ({names}) FROM STDIN"), columns });
        }
        let actual = Vec::from_iter(self.columns.iter().map(|column| format!("{} {}", column.name, column.type_name)));
        Err(Failure::Fault(format!(
            "the table {table} does not fit: {}; it has {}",
            faults.join("; "),
            actual.join(", ")
        )))
    }
}

impl Column {
    fn of(row: &Row) -> Result<Self, Failure> {
        let kind = match (row.try_get("base_type")?, row.try_get("category")?) {
            ("json" | "jsonb", _) => ColumnKind::Json,
            ("bytea", _) => ColumnKind::Bytes,
            (_, "A") => ColumnKind::Array,
            (_, "B") => ColumnKind::Bool,
            (_, "D") => ColumnKind::Time,
            (_, "N") => ColumnKind::Number,
            _ => ColumnKind::Other,
        };
        let (name, type_name) = (row.try_get("name")?, row.try_get("type")?);
        Ok(Self {
            name,
            type_name,
            kind,
            is_required: row.try_get("required")?,
            is_generated: row.try_get("generated")?,
        })
    }

    fn fault_with(&self, source: &Source) -> Option<String> {
        use {ColumnKind as To, ValueKind as From};
        let name = quote(&self.name);
        let given = match (source.kind(), self.kind) {
            _ if self.is_generated => return Some(format!("its column {name} is generated")),
            (None | Some(From::Text), _) | (_, To::Json | To::Bytes | To::Other) => return None,
            (Some(From::Bool), To::Bool) | (Some(From::Time), To::Time) | (Some(From::List), To::Array) => return None,
            (Some(From::Number), To::Number | To::Bool) => return None,
            (Some(From::Number), To::Time) => "a number; use timestampSeconds() or timestampMillis()",
            (Some(From::Number), _) => "a number",
            (Some(From::Bool), _) => "true or false",
            (Some(From::Topic), _) => "a topic",
            (Some(From::Bytes), _) => "bytes",
            (Some(From::Time), _) => "a time",
            (Some(From::Map), _) => "a map",
            (Some(From::List), _) => "a list",
        };
        Some(format!("its column {name} has the type {}, and the sink gives it {given}", self.type_name))
    }
}

/// The sink's columns, or else those of the table that it makes.
fn sources(settings: &config::Sink) -> Vec<(String, Source)> {
    if !settings.columns.is_empty() {
        return settings.columns.iter().map(|column| (column.0.clone(), Source::Expression(column.clone()))).collect();
    }
    let first = [("received", Source::Received), ("topic", Source::Topic), ("client", Source::Client)];
    let last = [("payload", Source::Json), ("raw_payload", Source::NotJson), ("stream_offset", Source::Offset)];
    let is_taken = |name: &str| first.iter().chain(&last).any(|(fixed, _)| *fixed == name);
    let bound = settings
        .bound_names
        .iter()
        .map(|name| (if is_taken(name) { format!("{name}_level") } else { name.clone() }, Source::Level(name.clone())));
    let (bound, named) = (Vec::from_iter(bound), |(name, source): (&str, Source)| (name.to_owned(), source));
    first.map(named).into_iter().chain(bound).chain(last.map(named)).collect()
}

/// Two sinks that create one table at the same time would otherwise clash in the catalog.
pub(super) async fn lock_for_creation(transaction: &Transaction<'_>) -> Result<(), Failure> {
    Ok(transaction.batch_execute("SELECT pg_advisory_xact_lock(hashtext('darter creates a table'))").await?)
}

/// What stands before a dot is the schema.
fn quoted_name(settings: &config::Sink) -> String {
    let qualified = |table: &String| Vec::from_iter(table.splitn(2, '.').map(quote)).join(".");
    settings.table.as_ref().map_or_else(|| quote(&settings.name), qualified)
}

fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The three lowest bits of `tgtype` stand for a trigger that runs before each row is inserted, and so may fill it.
const DESCRIBE: &str = "
    SELECT c.relnamespace::regnamespace::text AS schema, a.attname::text AS name,
        format_type(a.atttypid, a.atttypmod) AS type, coalesce(b.typname, t.typname)::text AS base_type,
        t.typcategory::text AS category, a.attgenerated <> '' AS generated,
        a.attnotnull AND NOT a.atthasdef AND a.attidentity = '' AND t.typdefault IS NULL
            AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgtype & 7 = 7) AS required
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid JOIN pg_type t ON t.oid = a.atttypid
        LEFT JOIN pg_type b ON b.oid = t.typbasetype
    WHERE c.oid = to_regclass($1) AND a.attnum > 0 AND NOT a.attisdropped
    ORDER BY a.attnum";

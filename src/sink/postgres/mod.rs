//! PostgreSQL. Rows go by COPY, in one transaction with the offset that follows them, so each is written exactly once.

mod abandoned;
mod connection;
mod errors;
mod offsets;
mod rows;
mod table;

pub(super) use self::connection::Postgres;
pub(super) use self::rows::RowFormat;

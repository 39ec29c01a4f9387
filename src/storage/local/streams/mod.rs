//! Streams on disk. An entry is first a record in a log, like any message. Once that log is sealed, the entry is copied
//! into a compressed file of its stream, and no checkpoint passes the log before.
//!
//! The writer tells the [`Catalog`] where entries lie, the [`Sealer`] makes and removes the files, and any number of
//! [`StreamsReader`]s find entries in both places.

mod catalog;
mod checks;
mod file;
mod handle;
mod reader;
mod requests;
mod salvage;
mod sealer;

pub use self::catalog::Catalog;
pub use self::checks::{check_end, check_start};
pub use self::handle::Streams;
pub use self::reader::StreamsReader;
pub use self::requests::ReadRequests;
pub use self::salvage::StreamSalvage;
pub use self::sealer::Sealer;

//! Sinks: each reads a stream, and writes its messages to a database, a web server or Kafka.
//!
//! A sink is a [cursor](crate::broker::stream::SinkCursor) with a task. It has no queue of its own, and no publisher
//! waits for it.

mod batch;
mod destination;
mod encoder;
mod failure;
mod fields;
mod http;
mod influx;
mod json;
#[cfg(feature = "kafka")]
mod kafka;
mod postgres;
mod progress;
mod registry;
mod requeue;
mod setup;
mod task;

pub use self::encoder::preview;
pub use self::failure::Failure;
pub use self::progress::{Sink, State};
pub use self::registry::Sinks;
pub use self::requeue::Requeuer;
pub use self::setup::SinkSetup;

//! What is asked of NATS and of JetStream. Nothing here knows what the messages mean.

mod capacity;
mod connection;
mod jetstream;
mod leaders;
mod setup;
mod sizes;
mod stream;
mod stream_config;

pub use self::connection::{Subscription, oversized};
pub use self::jetstream::JetStream;
pub use self::setup::ClusterSetup;
pub use self::sizes::{MIN_PAYLOAD, PIECE};
pub use self::stream::{NatsStream, WRONG_LAST_SEQUENCE, number_in, sequence_of};
pub use self::stream_config::{inbox_subject, republish_subject};

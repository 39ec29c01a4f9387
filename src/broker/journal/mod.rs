//! How the broker's changes reach its back end: records go in, and word of their commit comes out.
//!
//! Nothing here touches a disk. The back end's writer takes what has gathered, and announces it once it is safe.

mod batch;
mod cadence;
mod cluster;
mod commits;
mod fetch;
pub mod record;
mod sink;
mod space;
mod stream;

pub use self::batch::{Batch, FRAME_HEADER, parse_header};
pub use self::cluster::{ClusterRecord, PartitionId, Partitions, Sending, Transfer, TransferId, Unsent};
pub use self::commits::{Commit, CommitPoint, Delays, Health, Journal, SHORT_LAZY_DELAY, Urgency};
pub use self::fetch::{Fetch, Fetched, Wanted};
pub use self::record::{
    Amount, DelayedRef, Description, DiscardedEntries, Lsn, QueueExpiry, Recipient, Record, RepeatGuard, Request,
    RetainedKey, Selection, SessionId, Step, StoredRange, Sweep, WillRef,
};
pub use self::sink::{BrokerStart, StoredSink};
pub use self::space::FreeSpace;
pub use self::stream::{
    DeadLetter, Gap, Hold, OffsetSet, Page, PageItem, Start, StreamDefinition, StreamEntry, StreamId, StreamLimits,
    StreamQuery, StreamRead, StreamReader,
};

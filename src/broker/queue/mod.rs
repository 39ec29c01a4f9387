//! QoS 1 and 2 messages that wait for a [consumer](super::consumer), in memory or in the back end.
//!
//! A queue does not know who that is. Its consumer says how soon it needs messages, and takes them from the front.

mod admission;
mod contents;
mod entries;
mod memory;
mod steps;

pub use self::admission::{Persistence, QuotaExceeded, SpaceNeeded, has_room_in_memory, is_short_of_memory};
pub use self::contents::{Held, Place, TailCut};
pub use self::entries::{Backlog, Discarded, Queue};
pub use self::memory::{MemoryQueue, QueueEntry};
pub use self::steps::Steps;

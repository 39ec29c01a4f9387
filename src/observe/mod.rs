//! What the broker notes about itself, so that an operator can ask afterwards. No I/O.

mod discard;
mod event;
mod history;
mod live_topics;
mod meters;
mod observers;
mod packet;
mod recorder;
mod taps;

pub use self::discard::{Discard, DiscardCounts, Examples};
pub use self::event::{Absence, ConnectionInfo, Ending, Event, Refused, UserAndAddress, clip, short};
pub use self::history::{Happening, Unwritten};
pub use self::live_topics::{LastMessage, LiveTopics};
pub use self::meters::{COMMIT_BUCKETS, Meters, Traffic};
pub use self::observers::Observers;
pub use self::packet::{Direction, PacketDetails};
pub use self::recorder::Entry;
pub use self::taps::{PacketContext, Taps, TraceFilter, TracedPacket};

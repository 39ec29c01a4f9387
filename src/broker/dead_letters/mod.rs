//! Dead letters: the stream that keeps what [is discarded](super::discarding) above QoS 0.

mod copying;
mod keeping;
mod state;

pub use self::copying::{COPIER, add_stored, handle_fetched, resume};
pub use self::keeping::{Letter, keep, note_requeued, try_keep, write_entry};
pub use self::state::{DeadLetterState, DeadLetters};

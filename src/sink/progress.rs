//! A sink, and how it is doing.

use std::sync::Arc;

use parking_lot::Mutex;

use super::failure::Failure;
use super::setup::SinkSetup;
use crate::base::Timestamp;
use crate::broker::stream::SinkCursor;

#[derive(Clone)]
pub struct Sink {
    pub setup: Arc<SinkSetup>,
    pub cursor: Arc<SinkCursor>,
    /// It outlasts a change to the sink's settings.
    pub progress: Arc<Mutex<Progress>>,
}

#[derive(Clone, Default)]
pub struct Progress {
    pub state: State,
    /// All before this offset has been written, given up or not selected.
    pub position: u64,
    /// Since the start of the broker: messages, and attempts that failed for another cause than a message.
    pub written: u64,
    pub errors: u64,
    pub last_failure: Option<(Timestamp, Failure)>,
    /// See [`Destination::resume`](super::destination::Destination::resume).
    pub(super) has_resumed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Starting,
    Running,
    /// Its destination is away.
    Retrying,
    /// It needs an operator. It goes on by itself once the fault is mended.
    Stopped,
}

impl State {
    pub fn name(self) -> &'static str {
        ["starting", "running", "retrying", "stopped"][self as usize]
    }
}

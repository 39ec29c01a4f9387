//! All the ways in which the broker takes note of what happens.

use std::sync::Arc;

use super::discard::Discards;
use super::meters::Meters;
use super::recorder::Recorder;
use super::taps::Taps;
use crate::base::{Throttle, WallOffset};

pub struct Observers {
    pub discards: Discards,
    pub recorder: Recorder,
    pub meters: Arc<Meters>,
    pub taps: Taps,
    pub wall_offset: WallOffset,
    /// These bound the log's lines about clients that are refused or misbehave, that come and go, that must wait to
    /// be accepted, whose dead letters there is no room for, and whose messages a rule, a schema or a sink fails on.
    pub fault_log: Throttle,
    pub connection_log: Throttle,
    pub delay_log: Throttle,
    pub dead_letter_log: Throttle,
    pub processing_log: Throttle,
}

impl Observers {
    pub fn new(has_history: bool) -> Self {
        Self {
            discards: Discards::default(),
            recorder: Recorder::new(has_history),
            meters: Arc::default(),
            taps: Taps::default(),
            wall_offset: WallOffset::default(),
            fault_log: Throttle::new("refusals and faults", LINES_PER_SECOND),
            connection_log: Throttle::new("connections", LINES_PER_SECOND),
            delay_log: Throttle::new("waiting connections", 1),
            dead_letter_log: Throttle::new("dead letters", 1),
            processing_log: Throttle::new("failures of rules, schemas and sinks", 5),
        }
    }
}

const LINES_PER_SECOND: u64 = 200;

//! Events on their way to the history on disk. Whoever records one only adds it to a list.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Event;
use crate::base::Timestamp;

/// An event, with its time and its client. On disk, times are those of the wall clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Happening {
    pub at: Timestamp,
    /// It is empty for an event of the broker's own.
    pub client: Arc<str>,
    pub event: Event,
}

/// The events since the last were taken.
#[derive(Default)]
pub struct Unwritten {
    pub happenings: Vec<Happening>,
    bytes: usize,
    /// The time of the first event that there was no room for, and the number of such events.
    pub lost: Option<(Timestamp, u64)>,
}

impl Happening {
    pub fn of_broker(at: Timestamp, event: Event) -> Self {
        Self { at, client: "".into(), event }
    }

    pub fn shifted(mut self, milliseconds: i64) -> Self {
        self.at = self.at.shifted(milliseconds);
        self.event.shift(milliseconds);
        self
    }
}

impl Unwritten {
    pub(super) fn push(&mut self, happening: Happening) {
        self.bytes += size_of::<Happening>() + happening.client.len() + happening.event.text_bytes();
        if self.bytes <= MAX_BYTES {
            self.happenings.push(happening);
        } else {
            self.lost.get_or_insert((happening.at, 0)).1 += 1;
        }
    }
}

/// Enough for a few hundred thousand clients that are lost in one instant.
const MAX_BYTES: usize = 64 << 20;

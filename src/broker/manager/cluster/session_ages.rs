//! Since which version of the control log each recent session has been in this partition.
//!
//! A client id that comes here gets a new session id, and those ascend, so the sessions need not keep this themselves.

use std::collections::VecDeque;

use crate::broker::journal::SessionId;

#[derive(Default)]
pub struct SessionAges {
    /// The last id that had been given at each version, ascending.
    recent: VecDeque<(SessionId, u64)>,
    /// The sessions up to this one count as having always been here.
    forgotten: SessionId,
}

impl SessionAges {
    /// The sessions up to `last` that have not been noted yet are here since `version`.
    pub fn note(&mut self, last: SessionId, version: impl FnOnce() -> u64) {
        if self.recent.back().is_some_and(|(noted, _)| *noted == last) {
            return;
        }
        let version = version();
        self.recent.pop_back_if(|(_, noted)| *noted == version);
        if self.recent.len() >= MAX_RECENT {
            self.forgotten = self.recent.pop_front().map_or(self.forgotten, |(id, _)| id);
        }
        self.recent.push_back((last, version));
    }

    pub fn has_come_after(&self, session: SessionId, version: u64) -> bool {
        let entry = self.recent.get(self.recent.partition_point(|(last, _)| *last < session));
        session > self.forgotten && entry.is_some_and(|(_, since)| *since > version)
    }
}

/// Each takes a commit of the control log, so these cover seconds at the least.
const MAX_RECENT: usize = 16_384;

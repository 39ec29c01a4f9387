//! What a partition is for, which its id says. These numbers are a format.

use std::fmt;
use std::ops::Range;

use crate::broker::journal::{PartitionId, SessionId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The sessions of one node.
    Sessions,
    /// The queues of some Shared Subscriptions.
    Groups,
    /// Some streams, with their sinks.
    Streams,
    Delayed,
}

impl PartitionId {
    /// Stands for the control log, where an item is sent to.
    pub const CONTROL: Self = Self(0);
    pub const DELAYED: Self = Self(1);
    /// The ids from here on are given out in turn.
    pub const FIRST_FOR_SESSIONS: Self = Self(100);

    pub fn of_group(group: SessionId) -> Self {
        Self(GROUPS.start + (group.0 % GROUPS.len() as u64) as u32)
    }

    /// It is the same in every cluster.
    pub fn of_stream(name: &str) -> Self {
        Self(STREAMS.start + crc32c::crc32c(name.as_bytes()) % STREAMS.len() as u32)
    }

    pub fn role(self) -> Role {
        match self.0 {
            id if GROUPS.contains(&id) => Role::Groups,
            id if STREAMS.contains(&id) => Role::Streams,
            _ if self == Self::DELAYED => Role::Delayed,
            _ => Role::Sessions,
        }
    }
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Role {
    pub fn name(self) -> &'static str {
        ["sessions", "groups", "streams", "delayed"][self as usize]
    }
}

const GROUPS: Range<u32> = 10..18;
const STREAMS: Range<u32> = 20..84;

//! QoS 0 messages that wait to go to other partitions. They are not stored. The order of variants and fields is a format.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::broker::journal::{PartitionId, SessionId};
use crate::mqtt::{DeliveryOptions, MessageRef};
use crate::observe::Discard;

#[derive(Default)]
pub struct Relay {
    frames: Mutex<BTreeMap<PartitionId, Vec<RelayFrame>>>,
    has_frames: Notify,
}

/// Encoded [`RelayItem`]s for one partition.
#[derive(Default)]
pub struct RelayFrame {
    pub bytes: Vec<u8>,
    pub messages: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RelayItem<'a> {
    /// So many encoded messages on one topic follow. They were routed by this version of the routes.
    Run { version: u64, publisher: &'a str, is_v5: bool, count: usize },
    /// A group's message for one of its members.
    Give {
        session: SessionId,
        options: DeliveryOptions,
        #[serde(borrow)]
        message: MessageRef<'a>,
    },
}

impl Relay {
    /// `encode` appends an item with so many `messages`, which have about `size` bytes.
    pub fn push(
        &self,
        to: PartitionId,
        (messages, size): (u64, usize),
        encode: impl FnOnce(&mut Vec<u8>),
    ) -> Result<(), Discard> {
        let mut all = self.frames.lock();
        let frames = all.entry(to).or_default();
        let was_idle = frames.is_empty();
        if frames.last().is_none_or(|last| last.bytes.len() + size > FRAME) {
            if frames.iter().map(|frame| frame.bytes.len()).sum::<usize>() >= MAX_WAITING {
                return Err(Discard::InTransit);
            }
            frames.push(RelayFrame::default());
        }
        let frame = frames.last_mut().ok_or(Discard::InTransit)?;
        encode(&mut frame.bytes);
        frame.messages += messages;
        drop(all);
        if was_idle {
            self.has_frames.notify_one();
        }
        Ok(())
    }

    /// For when a partition whose frames [`Self::take`] has left may have become ready for them.
    pub fn notify_if_waiting(&self) {
        if !self.frames.lock().is_empty() {
            self.has_frames.notify_one();
        }
    }

    /// Resolves when there may be something to [`Self::take`].
    pub async fn until_filled(&self) {
        self.has_frames.notified().await;
    }

    /// Takes the frames for each partition that `is_ready`, and leaves the others.
    pub fn take(&self, is_ready: impl Fn(PartitionId) -> bool) -> Vec<(PartitionId, Vec<RelayFrame>)> {
        self.frames.lock().extract_if(.., |&to, _| is_ready(to)).collect()
    }
}

/// Only a frame with a single item is larger.
const FRAME: usize = 96 * 1024;
/// The bytes that may wait for one partition. Further messages are discarded.
const MAX_WAITING: usize = 32 * 1024 * 1024;

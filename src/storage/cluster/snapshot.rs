//! The control log's state as JetStream has it: the latest snapshot, and the log since then.

use std::time::Duration;

use bytes::Bytes;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::error::{ClusterError, Result};
use super::log::{Log, LogReader};
use super::nats::{JetStream, PIECE};
use super::{follower, format};
use crate::broker::cluster::{ControlState, StatePiece, StateSnapshot};
use crate::broker::retained::Retained;

#[derive(Default)]
pub struct Replica {
    pub state: ControlState,
    pub retained: Retained,
    /// Bytes of a snapshot that are not a whole piece of the state yet.
    partial: Vec<u8>,
}

/// Names the latest snapshot. The order of the fields is a format.
#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    /// The sequence numbers of the messages that together are the snapshot.
    pub messages: Vec<u64>,
    /// A backup is being restored, and there is no snapshot yet.
    pub is_restoring: bool,
    /// What the first release has stored may not have been deleted yet.
    pub has_format_1: bool,
}

impl Replica {
    /// Reads to the present end of the log, and returns the reader that goes on from there.
    pub async fn load(log: &Log, manifest: &Manifest, max_wait: Duration) -> Result<(Self, LogReader)> {
        let mut replica = Self::default();
        for &sequence in &manifest.messages {
            // If one is gone, a newer snapshot has just replaced this one.
            let message = log.jetstream.data.get(sequence, PIECE).await?.ok_or(ClusterError::Behind)?;
            replica.add_bytes(format::contents(&message)?)?;
        }
        let mut reader = log.reader(replica.state.summary.position).await?;
        while !reader.is_at_end() {
            let (position, entry) = reader.next_within(max_wait).await?;
            replica.apply(position, &entry)?;
        }
        Ok((replica, reader))
    }

    /// Takes the next bytes of a snapshot.
    pub fn add_bytes(&mut self, bytes: &[u8]) -> Result {
        self.partial.extend_from_slice(bytes);
        let mut rest = &self.partial[..];
        while let Some((piece, after)) = rest
            .split_first_chunk()
            .and_then(|(length, rest)| rest.split_at_checked(u32::from_le_bytes(*length) as usize))
        {
            format::take::<StatePiece<'_>>(&mut &*piece)?.restore(&mut self.state, &mut self.retained);
            rest = after;
        }
        self.partial = rest.to_vec();
        Ok(())
    }

    pub fn apply(&mut self, position: u64, entry: &[u8]) -> Result {
        let effects = follower::apply(&mut self.state, (position, follower::decode_entry(entry)?), None)?;
        effects.retained.iter().for_each(|new| new.store_in(&mut self.retained));
        Ok(())
    }

    /// Makes it the latest snapshot. See [`Manifest::save`].
    pub async fn save(self, jetstream: &JetStream, earlier: u64, manifest: Manifest) -> Result {
        let (state, retained) = (RwLock::new(self.state), RwLock::new(self.retained));
        manifest.save(StateSnapshot::begin(&state, &retained), earlier, jetstream).await.map(drop)
    }
}

impl Manifest {
    /// The latest, still encoded, with its sequence number.
    pub async fn find(jetstream: &JetStream) -> Result<Option<(u64, Bytes)>> {
        jetstream.data.last(MANIFEST).await
    }

    /// Replaces the one with the sequence number `earlier`, unless somebody else has. Returns its own.
    pub async fn replace(&self, earlier: u64, jetstream: &JetStream) -> Result<u64> {
        jetstream.data.replace(MANIFEST, earlier, format::encode(self)).await
    }

    /// Stores a snapshot, and makes this its manifest. Returns its length.
    pub async fn save(mut self, mut snapshot: StateSnapshot<'_>, earlier: u64, jetstream: &JetStream) -> Result<u64> {
        let (data, mut bytes, mut length) = (&jetstream.data, Vec::new(), 0);
        loop {
            while bytes.len() < PIECE && add_piece(&mut snapshot, &mut bytes) {}
            if bytes.is_empty() {
                break;
            }
            let message = Bytes::from_iter(format::begin().into_iter().chain(bytes.drain(..bytes.len().min(PIECE))));
            length += message.len() as u64;
            self.messages.push(data.append(SNAPSHOT, None, message).await?);
        }
        let own = self.replace(earlier, jetstream).await?;
        data.purge(SNAPSHOT, self.messages.first().map_or(0, |first| first - 1)).await?;
        data.purge(MANIFEST, own - 1).await.map(|()| length)
    }
}

/// Appends the next piece behind its length, if there is one, and returns whether there was.
pub fn add_piece(snapshot: &mut StateSnapshot<'_>, out: &mut Vec<u8>) -> bool {
    let mut piece = Vec::new();
    snapshot
        .add_piece(&mut piece)
        .then(|| out.extend([&(piece.len() as u32).to_le_bytes(), &piece[..]].concat()))
        .is_some()
}

/// The subjects of a snapshot's messages, and of its manifest. They are those of the first release, which must find it.
pub const SNAPSHOT: &str = "snapshot";
pub const MANIFEST: &str = "bookmark";

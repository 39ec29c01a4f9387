//! The directory of a cluster: a chain of commits in the stream of data, and a snapshot that replaces the older ones.
//!
//! It is apart from the log, so that no snapshot of the sessions has to copy a million users. A commit is appended only
//! if the one that it names as its predecessor is still the last, so each is made in sight of all earlier ones.
//!
//! A snapshot is taken while changes go on, and may hold parts of later commits. That does no harm, since whoever reads
//! it goes on to the end of the chain.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::error::{ClusterError, Result};
use super::format;
use super::nats::{JetStream, PIECE};
use crate::auth::directory::{Change, Contents, Directory, decode_piece, encode_pieces};

/// How far one node has read the chain.
#[derive(Clone)]
pub struct DirectoryLog {
    jetstream: Arc<JetStream>,
    position: Position,
    /// That of the latest snapshot that is known here.
    snapshot: Position,
    /// The id of the commit that this node is trying to make, and whether it has turned up in the chain.
    attempt: (u128, bool),
}

/// What other nodes have done.
#[derive(Default)]
pub struct DirectoryUpdate {
    /// Replaces everything, before the `changes`.
    pub snapshot: Option<Contents>,
    pub changes: Vec<Change>,
}

/// A commit's sequence number, with totals from the start of the chain.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Position {
    sequence: u64,
    commits: u64,
    changes: u64,
}

#[derive(Serialize, Deserialize)]
struct Commit {
    id: u128,
    previous: Position,
    change_count: u64,
    /// The sequence numbers of its pieces, unless it has only a small one, which is `inline`.
    pieces: Vec<u64>,
    #[serde(with = "serde_bytes")]
    inline: Vec<u8>,
}

#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    position: Position,
    pieces: Vec<u64>,
}

impl DirectoryLog {
    pub(super) fn new(jetstream: Arc<JetStream>) -> Self {
        Self { jetstream, position: Position::default(), snapshot: Position::default(), attempt: (0, false) }
    }

    /// Reads everything, and tries until JetStream answers.
    pub(super) async fn load(&mut self) -> Result<Contents> {
        let read = || async {
            let mut log = self.clone();
            log.catch_up(0).await.map(|update| (log, update))
        };
        let (log, DirectoryUpdate { snapshot, changes }) = self.jetstream.retry(read).await?;
        let mut contents = snapshot.unwrap_or_default();
        changes.into_iter().for_each(|change| contents.apply(change));
        *self = log;
        Ok(contents)
    }

    /// The sequence number of the last commit that has been read or written.
    pub fn sequence(&self) -> u64 {
        self.position.sequence
    }

    /// Reads to the end of the chain, which is at `known` or later. The update must then be applied.
    pub async fn catch_up(&mut self, known: u64) -> Result<DirectoryUpdate> {
        if let Some(changes) = self.read_after(self.position, known).await? {
            return Ok(DirectoryUpdate { snapshot: None, changes });
        }
        let replaced = || ClusterError::NoAnswer("the directory's snapshot was replaced while it was read".into());
        let ((_, Manifest { position, pieces }), mut contents) = (self.manifest().await?, Contents::default());
        for piece in pieces {
            self.piece(piece).await?.ok_or_else(replaced)?.into_iter().for_each(|change| contents.apply(change));
        }
        self.snapshot = position;
        let changes = self.read_after(position, known).await?.ok_or_else(replaced)?;
        Ok(DirectoryUpdate { snapshot: Some(contents), changes })
    }

    /// `None` if a snapshot has replaced some of the commits.
    async fn read_after(&mut self, start: Position, known: u64) -> Result<Option<Vec<Change>>> {
        let data = &self.jetstream.data;
        let mut next = data.last(COMMITS).await?.map_or(0, |(last, _)| last).max(known);
        let (mut chain, mut end) = (Vec::new(), None);
        while next > start.sequence {
            let Some(bytes) = data.get(next, MAX_INLINE).await? else { return Ok(None) };
            let commit = Some(format::decode::<Commit>(&bytes)?).filter(|commit| commit.previous.sequence < next);
            let commit = commit.ok_or(ClusterError::Damaged)?;
            end = end.or(Some(commit.position(next)));
            next = commit.previous.sequence;
            chain.push(commit);
        }
        let mut changes = Vec::new();
        for commit in chain.iter().rev() {
            changes.extend(decode_piece(&commit.inline).ok_or(ClusterError::Damaged)?);
            for &piece in &commit.pieces {
                let Some(more) = self.piece(piece).await? else { return Ok(None) };
                changes.extend(more);
            }
        }
        self.position = end.unwrap_or(start);
        self.attempt.1 |= chain.iter().any(|commit| commit.id == self.attempt.0);
        Ok(Some(changes))
    }

    async fn piece(&self, sequence: u64) -> Result<Option<Vec<Change>>> {
        let piece = self.jetstream.data.get(sequence, PIECE).await?;
        piece.map(|piece| decode_piece(format::contents(&piece)?).ok_or(ClusterError::Damaged)).transpose()
    }

    /// The calls of [`Self::commit`] that follow are attempts at one change.
    pub fn begin(&mut self) {
        self.attempt = (Uuid::new_v4().as_u128(), false);
    }

    /// Whether catching up has brought an attempt that had seemed to fail.
    pub fn has_committed(&self) -> bool {
        self.attempt.1
    }

    /// Fails if another node has committed first. After any error, the commit may have been made all the same.
    pub async fn commit(&mut self, changes: &[Change]) -> Result {
        let mut pieces = encode_pieces(changes.iter().cloned()).peekable();
        let inline = pieces.next_if(|piece| piece.len() <= MAX_INLINE).unwrap_or_default();
        let (id, previous, change_count) = (self.attempt.0, self.position, changes.len() as u64);
        let commit = Commit { id, previous, change_count, pieces: self.store(PIECES, pieces).await?, inline };
        let sequence = self.jetstream.data.replace(COMMITS, previous.sequence, format::encode(&commit)).await?;
        self.position = commit.position(sequence);
        Ok(())
    }

    /// Whether a snapshot would pay for itself, given how many entries the directory has. A start reads the commits one
    /// by one, so their number counts as well as their size.
    pub fn is_mostly_outdated(&self, entries: usize) -> bool {
        let (Self { position, snapshot, .. }, entries) = (self, entries as u64);
        position.commits.saturating_sub(snapshot.commits) > entries / 256 + MIN_OUTDATED
            || position.changes.saturating_sub(snapshot.changes) > 2 * entries + MIN_OUTDATED
    }

    /// Makes a snapshot, unless another node has. `directory` must have all that has been read.
    pub async fn compact(&mut self, directory: &Directory) -> Result {
        let ((earlier, manifest), entries) = (self.manifest().await?, directory.read().count());
        self.snapshot = manifest.position;
        if !self.is_mostly_outdated(entries) {
            return Ok(());
        }
        let (data, position) = (&self.jetstream.data, self.position);
        let pieces = self.store(SNAPSHOT, encode_pieces(directory.as_changes())).await?;
        let first = pieces.first().copied();
        let manifest = data.replace(MANIFEST, earlier, format::encode(&Manifest { position, pieces })).await?;
        self.snapshot = position;
        // The last commit stays, for the next to follow.
        for (subject, first_kept) in [(COMMITS, position.sequence), (PIECES, position.sequence), (MANIFEST, manifest)] {
            data.purge(subject, first_kept.saturating_sub(1)).await?;
        }
        data.purge(SNAPSHOT, first.unwrap_or(manifest).saturating_sub(1)).await
    }

    /// Takes over what a clone has learnt of snapshots.
    pub fn note_snapshot_of(&mut self, other: &Self) {
        self.snapshot = other.snapshot;
    }

    async fn manifest(&self) -> Result<(u64, Manifest)> {
        let Some((sequence, bytes)) = self.jetstream.data.last(MANIFEST).await? else { return Ok(Default::default()) };
        Ok((sequence, format::decode(&bytes)?))
    }

    async fn store(&self, subject: &str, pieces: impl Iterator<Item = Vec<u8>>) -> Result<Vec<u64>> {
        let mut sequences = Vec::new();
        for piece in pieces {
            sequences.push(self.jetstream.data.append(subject, None, [format::begin(), piece].concat().into()).await?);
        }
        Ok(sequences)
    }
}

impl Commit {
    fn position(&self, sequence: u64) -> Position {
        let Position { commits, changes, .. } = self.previous;
        Position { sequence, commits: commits.saturating_add(1), changes: changes.saturating_add(self.change_count) }
    }
}

/// Subjects in the stream of data.
const COMMITS: &str = "directory";
const PIECES: &str = "directory-piece";
const SNAPSHOT: &str = "directory-snapshot";
const MANIFEST: &str = "directory-manifest";

/// Each node reads the last commit every second, so that is kept small.
const MAX_INLINE: usize = 2048;

const MIN_OUTDATED: u64 = 1000;

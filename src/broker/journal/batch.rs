//! Encoded records on their way to the disk.

use super::cluster::ClusterRecord;
use super::record::{self, Lsn, Record};

/// Records in frames. A frame is a header of [`FRAME_HEADER`] bytes and then the record.
///
/// The header holds, little-endian, the record's length (4 bytes), room for the store's checksum (4) and the record's
/// position (8). Positions count from 0 until the batch joins the journal.
#[derive(Debug, Default)]
pub struct Batch {
    pub bytes: Vec<u8>,
    /// How many positions the records take.
    pub span: u64,
    /// How many entries the records add to each stream, by its number. It is empty if none concerns a stream.
    pub streamed: Vec<u64>,
    /// Some of its records belong together, so a crash must keep all of it or none.
    pub is_atomic: bool,
    /// It has items that others must not overtake. See [`Journal::last_ordered`](super::Journal::last_ordered).
    pub has_ordered: bool,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn push(&mut self, record: &Record<'_>) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(&[0; 8]);
        self.bytes.extend_from_slice(&self.span.to_le_bytes());
        record::encode(record, &mut self.bytes);
        let length = (self.bytes.len() - start - FRAME_HEADER) as u32;
        self.bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
        self.span += record.span();
        match record {
            Record::Stream { .. } => add_counts(&mut self.streamed, [(0, 0)]),
            Record::Streamed { streams, .. } => {
                add_counts(&mut self.streamed, streams.iter().map(|id| (id.0.into(), 1)))
            }
            Record::Cluster(_) => self.is_atomic = true,
            _ => {}
        }
    }

    /// Moves the records of `other` to the end of this batch.
    pub fn append(&mut self, other: &mut Self) {
        other.add_to_positions(self.span);
        self.bytes.append(&mut other.bytes);
        self.span += std::mem::take(&mut other.span);
        self.is_atomic |= std::mem::take(&mut other.is_atomic);
        self.has_ordered |= std::mem::take(&mut other.has_ordered);
        add_counts(&mut self.streamed, other.streamed.drain(..).enumerate());
    }

    /// Adds `distance` to every position.
    pub fn add_to_positions(&mut self, distance: u64) {
        let mut rest = &mut self.bytes[..];
        while let Some((header, after)) = rest.split_first_chunk_mut::<FRAME_HEADER>() {
            let (length, lsn) = parse_header(header);
            header[8..].copy_from_slice(&(lsn.0 + distance).to_le_bytes());
            rest = &mut after[length..];
        }
    }

    /// The position and record of the frame at `offset`, which is advanced past it.
    pub fn next_record(&self, offset: &mut usize) -> Option<(Lsn, Record<'_>)> {
        let (header, rest) = self.bytes[*offset..].split_first_chunk()?;
        let (length, lsn) = parse_header(header);
        *offset += FRAME_HEADER + length;
        Some((lsn, postcard::from_bytes(&rest[..length]).expect("this process encoded the record")))
    }

    /// With their positions.
    pub fn cluster_records(&self) -> impl Iterator<Item = (Lsn, ClusterRecord<'_>)> {
        let mut rest = &self.bytes[..];
        let frames = std::iter::from_fn(move || {
            let (header, after) = rest.split_first_chunk()?;
            let (length, lsn) = parse_header(header);
            rest = &after[length..];
            Some((lsn, &after[..length]))
        });
        let of_cluster = frames.filter(|(_, body)| Record::concerns_cluster(body));
        of_cluster.map(|(lsn, body)| (lsn, postcard::from_bytes(&body[1..]).expect("this process encoded the record")))
    }
}

/// Adds each number to the count at its index.
#[inline]
pub(super) fn add_counts(counts: &mut Vec<u64>, more: impl IntoIterator<Item = (usize, u64)>) {
    for (index, count) in more {
        counts.resize(counts.len().max(index + 1), 0);
        counts[index] += count;
    }
}

/// The length of the record and its position.
pub fn parse_header(header: &[u8; FRAME_HEADER]) -> (usize, Lsn) {
    let fields = u128::from_le_bytes(*header);
    (fields as u32 as usize, Lsn((fields >> 64) as u64))
}

pub const FRAME_HEADER: usize = 16;

//! Bytes that are stored once, in blocks, and read in any order. The order of the fields is a format.

use std::collections::VecDeque;
use std::io;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::site::Site;
use crate::broker::journal::PartitionId;
use crate::storage::cluster::error::{ClusterError, Result};
use crate::storage::cluster::format;

/// The message that follows the blocks, and by whose sequence number they are found.
#[derive(Serialize, Deserialize)]
struct BlockIndex {
    length: u64,
    /// By how much the sequence number of each exceeds that of the one before, in the order of their offsets.
    steps: Vec<i64>,
}

/// The blocks that were read last, the newest last, by their partitions and their sequence numbers.
#[derive(Default)]
pub(super) struct BlockCache(VecDeque<((PartitionId, u64), Bytes)>);

/// The sequence numbers of a file's blocks.
pub(super) struct Blocks {
    pub length: u64,
    sequences: Vec<u64>,
}

impl Blocks {
    /// Stores the `length` bytes that `read` gives. Returns the sequence number of their index too.
    pub async fn store(
        site: &Site,
        subject: &str,
        length: u64,
        read: impl Fn(u64, &mut [u8]) -> io::Result<()>,
    ) -> Result<(u64, Self)> {
        let (subject, medium) = (&site.subject(subject), &site.medium);
        let store = async |message: Bytes| {
            medium.space.count(message.len());
            let stored = medium.jetstream.store_unless_full(site.stream(), subject, message).await?;
            stored.ok_or_else(|| ClusterError::Full("a file finds no room".into()))
        };
        let blocks = (0..length).step_by(BLOCK).map(|offset| {
            let mut message = format::begin();
            message.resize(1 + (length - offset).min(BLOCK as u64) as usize, 0);
            read(offset, &mut message[1..]).map(|()| message)
        });
        let sequences: Vec<u64> =
            stream::iter(blocks).map(async |block| store(block?.into()).await).buffered(AT_ONCE).try_collect().await?;
        let steps = sequences
            .iter()
            .scan(0, |last, &sequence| Some(sequence.wrapping_sub(std::mem::replace(last, sequence)) as i64));
        let index = store(format::encode(&BlockIndex { length, steps: steps.collect() })).await?;
        Ok((index, Self { length, sequences }))
    }

    /// `index` is the sequence number of their index.
    pub async fn find(site: &Site, index: u64) -> Result<Self> {
        let BlockIndex { length, steps } = format::decode(&get(site, index).await?)?;
        let sequences = Vec::from_iter(steps.into_iter().scan(0_u64, |last, step| {
            *last = last.wrapping_add_signed(step);
            Some(*last)
        }));
        if sequences.len() as u64 == length.div_ceil(BLOCK as u64) {
            Ok(Self { length, sequences })
        } else {
            Err(ClusterError::Damaged)
        }
    }

    /// The bytes must lie within the length.
    pub async fn read(&self, site: &Site, offset: u64, mut buffer: &mut [u8]) -> Result {
        let (first, mut skipped) = (offset as usize / BLOCK, offset as usize % BLOCK);
        let wanted = &self.sequences[first..(offset as usize + buffer.len()).div_ceil(BLOCK)];
        let mut blocks =
            stream::iter(wanted.iter().copied()).map(|sequence| get_cached(site, sequence)).buffered(AT_ONCE);
        while let Some(block) = blocks.try_next().await? {
            let count = buffer.len().min(BLOCK - skipped);
            let bytes = format::contents(&block)?.get(skipped..skipped + count).ok_or(ClusterError::Damaged)?;
            buffer[..count].copy_from_slice(bytes);
            (buffer, skipped) = (&mut buffer[count..], 0);
        }
        Ok(())
    }
}

async fn get_cached(site: &Site, sequence: u64) -> Result<Bytes> {
    let key = (site.partition, sequence);
    if let Some((_, block)) = site.medium.cache.lock().0.iter().rfind(|(known, _)| *known == key) {
        return Ok(block.clone());
    }
    // A copy does not keep the connection's whole buffer alive.
    let block = Bytes::copy_from_slice(&get(site, sequence).await?);
    let BlockCache(cache) = &mut *site.medium.cache.lock();
    cache.drain(..cache.len().saturating_sub(CACHED - 1));
    cache.push_back((key, block.clone()));
    Ok(block)
}

/// What is gone has been deleted by a later owner.
async fn get(site: &Site, sequence: u64) -> Result<Bytes> {
    let found = site.medium.jetstream.retry(|| site.stream().get(sequence, BLOCK)).await?;
    found.ok_or(ClusterError::Superseded(site.partition))
}

const BLOCK: usize = 64 * 1024;
/// In blocks.
const AT_ONCE: usize = 16;
const CACHED: usize = 64;

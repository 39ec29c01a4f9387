//! How the streams are doing.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::admin::error::ApiError;
use crate::admin::state::{AdminState, blocking};
use crate::broker::journal::PartitionId;
use crate::broker::stream::Stream;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct StreamStatus {
    pub name: String,
    /// If not, it takes no more messages, and keeps those that it has.
    pub configured: bool,
    pub filters: Vec<String>,
    /// Null unless it is configured, as is `max_size_bytes`.
    pub keep_seconds: Option<u64>,
    pub max_size_bytes: Option<u64>,
    pub messages: u64,
    pub size_bytes: u64,
    pub first_offset: u64,
    /// The offset that its next message gets.
    pub next_offset: u64,
    /// When its first and last messages were received. Null if it has none, and in a status.
    pub oldest: Option<String>,
    pub newest: Option<String>,
    pub reader_count: usize,
    /// Up to 100, those that are furthest behind first. A status has only the first.
    pub readers: Vec<StreamReader>,
}

/// A subscription to `$replay/`.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct StreamReader {
    pub client_id: String,
    pub filter: String,
    pub online: bool,
    /// The offset that it goes on from. Null while it is looking for its time, as is `behind`.
    pub offset: Option<u64>,
    /// The messages that it has yet to get to, whether they match its filter or not.
    pub behind: Option<u64>,
}

/// Since the start.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct DeadLetterCounts {
    pub kept: u64,
    /// Those that there was no room for, in their recipient's share or in the store.
    pub not_kept: u64,
    /// Those that are still to be copied from their queues.
    pub pending: u64,
}

impl StreamStatus {
    /// It reads no file. A stream that is neither configured nor holds anything is left out.
    pub fn all(admin: &Arc<AdminState>, most_readers: usize) -> Vec<Self> {
        let of_partition = |admin: Arc<AdminState>| {
            Vec::from_iter(
                admin.broker().router.streams.all().values().filter_map(|it| Self::of(it, &admin, most_readers)),
            )
        };
        Self::joined(admin.of_each_partition().into_iter().flat_map(of_partition).collect(), most_readers)
    }

    /// One for each name, in their order. In a cluster, one partition has a stream's messages, and others its readers.
    pub fn joined(mut all: Vec<Self>, most_readers: usize) -> Vec<Self> {
        all.sort_by(|a, b| (&a.name, b.next_offset).cmp(&(&b.name, a.next_offset)));
        all.dedup_by(|other, first| {
            (other.name == first.name)
                .then(|| {
                    first.reader_count += other.reader_count;
                    first.readers.append(&mut other.readers);
                })
                .is_some()
        });
        for Self { readers, next_offset, .. } in &mut all {
            readers.sort_by_key(|reader| reader.offset.unwrap_or(u64::MAX));
            readers.truncate(most_readers);
            for StreamReader { offset, behind, .. } in readers {
                *behind = offset.map(|offset| next_offset.saturating_sub(offset)).max(*behind);
            }
        }
        all
    }

    fn of(stream: &Stream, admin: &AdminState, most_readers: usize) -> Option<Self> {
        let catalog = &admin.handles.streams.as_ref()?.catalog;
        let (offsets, limits, mut readers) = (catalog.offsets(stream.id), stream.definition().limits, stream.readers());
        readers.sort_by_key(|(_, offset)| offset.unwrap_or(u64::MAX));
        let listed = readers.iter().take(most_readers).map(|(reader, offset)| StreamReader {
            client_id: reader.session.client_id.to_string(),
            filter: reader.filter.to_string(),
            online: reader.session.lock().is_online(),
            offset: *offset,
            behind: offset.map(|offset| offsets.end.max(stream.remote_end()).saturating_sub(offset)),
        });
        (limits.is_some() || !offsets.is_empty()).then(|| Self {
            name: stream.name.to_string(),
            configured: limits.is_some(),
            filters: stream.filters(),
            keep_seconds: limits.map(|limits| limits.keep / 1000),
            max_size_bytes: limits.map(|limits| limits.max_size),
            messages: offsets.end - offsets.start,
            size_bytes: catalog.size(stream.id),
            first_offset: offsets.start,
            next_offset: offsets.end,
            oldest: None,
            newest: None,
            reader_count: readers.len(),
            readers: admin.capacity.list_space().fill(listed),
        })
    }

    pub async fn add_times(&mut self, admin: &Arc<AdminState>) -> Result<(), ApiError> {
        let admin = admin.of_partition(PartitionId::of_stream(&self.name)).unwrap_or_else(|| admin.clone());
        let found = admin.broker().router.streams.named(&self.name).zip(admin.handles.streams.as_ref());
        if let Some((stream, mut reader)) =
            found.filter(|_| self.messages > 0).map(|(it, streams)| (it.id, streams.reader()))
        {
            let offsets = [self.first_offset, self.next_offset - 1];
            let times = blocking(move || offsets.map(|offset| reader.time_at(stream, offset))).await?;
            [self.oldest, self.newest] = times.map(|time| time.ok().flatten().map(|(_, wall)| wall.text().to_string()));
        }
        Ok(())
    }
}

impl DeadLetterCounts {
    /// `None` if dead letters are off.
    pub fn of(admin: &Arc<AdminState>) -> Option<Self> {
        let mut sum = admin.broker().env.dead_letters.are_on().then(Self::default)?;
        for partition in admin.of_each_partition() {
            let state = partition.broker().env.dead_letters.lock();
            sum = Self {
                kept: sum.kept + state.kept,
                not_kept: sum.not_kept + state.not_kept,
                pending: sum.pending + state.pending(),
            };
        }
        Some(sum)
    }
}

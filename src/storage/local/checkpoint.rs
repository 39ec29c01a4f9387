//! The checkpoint: the durable state as of one position, and then the retained messages.
//!
//! The retained messages are copied from the live set while it changes, so some are newer than that position. No harm
//! comes of it: a Retain record is appended under the set's write lock, so the copy reflects at least every record up
//! to the position, and recovery replays all later ones over it.

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::durable_state::{DurableSession, DurableState};
use super::error::Result;
use super::folder::{Appender, File, Folder, HEADER};
use super::frame::Frames;
use super::layout::FileName;
use crate::broker::journal::{ClusterRecord, Lsn, Record, RepeatGuard, SessionId, StoredRange, StreamId};
use crate::broker::retained::Retained;

/// One frame of a checkpoint. Frames are labelled with their number, from 1.
#[derive(Serialize, Deserialize)]
pub enum Item<'a> {
    Start {
        position: Lsn,
        highest_id: SessionId,
    },
    /// The record that creates a session or a group, and its queue.
    Owner(#[serde(borrow)] Record<'a>, StoredRange),
    /// A record that restores some other part of the state.
    Part(#[serde(borrow)] Record<'a>),
    End,
    /// The offset that a stream's next entry gets. Format 3 adds this.
    StreamEnd(StreamId, u64),
}

impl Item<'_> {
    pub fn restore(&self, durable: &mut DurableState) {
        match self {
            Self::Start { highest_id, .. } => durable.highest_id = *highest_id,
            Self::Owner(record, extent) => {
                durable.apply(Lsn::default(), record);
                if let Record::Session { session: id, .. } | Record::Group { group: id, .. } = record
                    && let Some(queue) = durable.queue(*id)
                {
                    *queue = *extent;
                }
            }
            Self::Part(record) => durable.apply(Lsn::default(), record),
            Self::StreamEnd(stream, end) => durable.streams.entry(*stream).or_default().end = (*end).min(1 << 62),
            Self::End => {}
        }
    }
}

/// Fills an empty `durable`, and `retained` if it is wanted. Returns the checkpoint's position.
pub fn load(file: &File, durable: &mut DurableState, mut retained: Option<&mut Retained>) -> Result<Lsn> {
    let (mut frames, mut number, mut start) = (Frames::new(file, HEADER, file.length()?), 0, None);
    loop {
        number += 1;
        let frame = frames.next()?.filter(|frame| frame.label == number);
        let item: Item<'_> = frame.and_then(|frame| frame.decode()).ok_or_else(|| file.damaged())?;
        item.restore(durable);
        match (&item, &mut retained) {
            (Item::Start { position, .. }, _) => start = Some(*position),
            (Item::End, Some(retained)) => {
                durable.resolve(retained);
                break;
            }
            (Item::End | Item::Part(Record::Retain { .. } | Record::Superseded(_)), None) => break,
            (Item::Part(record), Some(retained)) => retain(retained, record),
            _ => {}
        }
    }
    start.ok_or_else(|| file.damaged())
}

/// Applies a record of a log.
pub fn replay(durable: &mut DurableState, retained: &mut Retained, lsn: Lsn, record: &Record<'_>) {
    durable.apply(lsn, record);
    durable.resolve(retained);
    retain(retained, record);
}

/// Applies a record to the retained messages, if it concerns them.
pub fn retain(retained: &mut Retained, record: &Record<'_>) {
    match record {
        Record::Retain { publisher, message } => _ = retained.store(message, &(*publisher).into()),
        Record::Superseded(message) => retained.restore_superseded(message),
        _ => {}
    }
}

/// A checkpoint that is being written.
pub struct CheckpointWriter {
    out: Appender,
    items: u64,
    /// The topic from which retained messages are still to be copied.
    cursor: Vec<u8>,
}

impl CheckpointWriter {
    /// Writes `durable`, which is the state at `position`.
    pub fn begin(folder: &Folder, position: Lsn, durable: &DurableState) -> Result<Self> {
        let mut writer = Self { out: folder.create_temporary(FileName::ArchiveTemp)?, items: 0, cursor: Vec::new() };
        writer.write(&Item::Start { position, highest_id: durable.highest_id })?;
        for (&stream, stored) in &durable.streams {
            writer.write(&Item::Part(Record::Stream { stream, definition: stored.definition.clone() }))?;
            writer.write(&Item::StreamEnd(stream, stored.end))?;
        }
        for (&number, entries) in &durable.discarded {
            writer.write(&Item::Part(Record::Discarded { number, entries: Some(entries.clone().into()) }))?;
        }
        durable
            .requeued
            .ranges()
            .try_for_each(|offsets| writer.write(&Item::Part(Record::Requeued { offsets, first: 0 })))?;
        for (name, state) in &durable.sinks {
            writer.write(&Item::Part(Record::Sink { name, state: state.clone().into() }))?;
        }
        for (&from, &through) in &durable.received {
            writer.write(&Item::Part(Record::Cluster(ClusterRecord::Received { from, through })))?;
        }
        for (number, sending) in durable.unsent.iter() {
            writer.write(&Item::Part(Record::Cluster(ClusterRecord::Unsent(number, sending))))?;
        }
        // This keeps the last id from being used again.
        if let id @ 1.. = durable.delayed.last_id() {
            writer.write(&Item::Part(Record::RepeatGuard(RepeatGuard::Delayed { id })))?;
        }
        for (id, delayed) in durable.delayed.iter() {
            writer.write(&Item::Part(Record::Delayed { repeat_guard: None, id, delayed: delayed.view().into() }))?;
        }
        for group in durable.groups.values() {
            writer.write(&Item::Owner(Record::Group { group: group.id, filter: &group.filter }, group.queue))?;
            group.dump(|record| writer.write(&Item::Part(record)))?;
        }
        durable.requests.iter().try_for_each(|request| writer.write(&Item::Part(Record::Request(request))))?;
        durable.sessions.iter().try_for_each(|(session, stored)| writer.write_session(*session, stored))?;
        Ok(writer)
    }

    fn write_session(&mut self, session: SessionId, stored: &DurableSession) -> Result<()> {
        self.write(&Item::Owner(Record::Session { session, description: stored.description() }, stored.queue))?;
        stored.dump(session, |record| self.write(&Item::Part(record)))
    }

    /// Copies some more retained messages, and says whether that was all of them.
    pub fn copy_retained(&mut self, retained: &RwLock<Retained>) -> Result<bool> {
        let chunk: Vec<_> = retained.read().starting_at(&self.cursor).take(CHUNK).cloned().collect();
        let limit = self.out.offset() + CHUNK_BYTES;
        for (count, entry) in (1..).zip(&chunk) {
            if count == CHUNK || self.out.offset() > limit {
                entry.message.topic().clone_into(&mut self.cursor);
                return Ok(false);
            }
            self.write(&Item::Part(Record::Retain { publisher: &entry.publisher, message: entry.message.view() }))?;
        }
        // Superseded messages come last, so that they include what was replaced before the copying reached it.
        let superseded = Vec::from_iter(retained.read().superseded().cloned());
        superseded.iter().try_for_each(|message| self.write(&Item::Part(Record::Superseded(message.view()))))?;
        Ok(true)
    }

    /// Replaces the previous checkpoint, and returns this one's length.
    pub fn install(mut self, folder: &Folder) -> Result<u64> {
        self.write(&Item::End)?;
        folder.install(self.out, FileName::Checkpoint)?.length()
    }

    fn write(&mut self, item: &Item<'_>) -> Result<()> {
        self.items += 1;
        self.out.frame(self.items, item)
    }
}

/// How many retained messages are taken under one hold of the lock, and how many bytes are written in one step.
const CHUNK: usize = 2048;
const CHUNK_BYTES: u64 = 4 << 20;

//! Offering a sink's dead letters to its destination again.

use std::collections::BTreeSet;

use super::batch::Batch;
use super::destination::Destination;
use super::failure::{Failure, WriteError};
use super::progress::Sink;
use crate::base::Timestamp;
use crate::broker::journal::{PageItem, StreamEntry, record};

/// It has a connection of its own, and leaves the sink's offset alone.
pub struct Requeuer {
    sink: Sink,
    destination: Destination,
    /// A crash can keep a letter twice, and its message must still be written once.
    written: BTreeSet<(u64, Timestamp)>,
}

impl Requeuer {
    pub async fn open(sink: Sink) -> Result<Self, Failure> {
        Ok(Self { destination: Destination::open(&sink.setup).await?, sink, written: BTreeSet::new() })
    }

    /// Writes a dead letter as the message that it was, at `offset` of the sink's stream.
    pub async fn write(&mut self, offset: u64, letter: &StreamEntry<'_>) -> Result<(), Failure> {
        let entry = letter.as_first_received();
        let id = (offset, entry.wall_time());
        if self.written.contains(&id) {
            return Ok(());
        }
        let (mut item, mut batch) = (Vec::new(), Batch::default());
        record::encode(&PageItem::entry(offset, &entry), &mut item);
        batch.add(&item, &self.sink.setup.settings, &self.destination.encoder);
        if batch.rows.is_empty() {
            let cause = batch.unfit.pop().map_or("the sink no longer selects it".into(), |(_, cause)| cause);
            return Err(Failure::Refused(cause));
        }
        self.destination.write(batch.slice(0..1), 0).await.map_err(|WriteError(failure, _)| failure)?;
        self.written.insert(id);
        self.sink.progress.lock().written += 1;
        Ok(())
    }
}

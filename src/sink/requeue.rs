//! Offering a sink's dead letters to its destination again.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::batch::Batch;
use super::destination::Destination;
use super::failure::{Failure, WriteError};
use super::setup::SinkSetup;
use crate::base::Timestamp;
use crate::broker::journal::{PageItem, StreamEntry, record};

/// It has a connection of its own, and leaves the sink's offset alone.
pub struct Requeuer {
    setup: Arc<SinkSetup>,
    destination: Destination,
    /// A crash can keep a letter twice, and its message must still be written once.
    written: BTreeSet<(u64, Timestamp)>,
}

impl Requeuer {
    pub async fn open(setup: Arc<SinkSetup>) -> Result<Self, Failure> {
        Ok(Self { destination: Destination::open(&setup).await?, setup, written: BTreeSet::new() })
    }

    /// Writes a dead letter as the message that it was, at `offset` of the sink's stream. Returns false if it had already.
    pub async fn write(&mut self, offset: u64, letter: &StreamEntry<'_>) -> Result<bool, Failure> {
        let entry = letter.as_first_received();
        let id = (offset, entry.wall_time());
        if self.written.contains(&id) {
            return Ok(false);
        }
        let (mut item, mut batch) = (Vec::new(), Batch::default());
        record::encode(&PageItem::entry(offset, &entry), &mut item);
        batch.add(&item, &self.setup.settings, &self.destination.encoder);
        if batch.rows.is_empty() {
            let cause = batch.unfit.pop().map_or("the sink no longer selects it".into(), |(_, cause)| cause);
            return Err(Failure::Refused(cause));
        }
        self.destination.write(batch.slice(0..1), 0).await.map_err(|WriteError(failure, _)| failure)?;
        Ok(self.written.insert(id))
    }
}

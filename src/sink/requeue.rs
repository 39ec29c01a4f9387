//! Offering a sink's dead letters to its destination again.

use super::batch::Batch;
use super::destination::Destination;
use super::failure::{Failure, WriteError};
use super::progress::Sink;
use crate::broker::journal::{PageItem, StreamEntry, record};
use crate::mqtt::MessageRef;

/// It has a connection of its own, and leaves the sink's offset alone.
pub struct Requeuer {
    sink: Sink,
    destination: Destination,
}

impl Requeuer {
    pub async fn open(sink: Sink) -> Result<Self, Failure> {
        Ok(Self { destination: Destination::open(&sink.setup).await?, sink })
    }

    /// Writes a dead letter as the message that it was, at `offset` of the sink's stream.
    pub async fn write(&mut self, offset: u64, letter: &StreamEntry<'_>) -> Result<(), Failure> {
        let received = letter.dead_letter.as_ref().map_or(letter.message.received, |letter| letter.received);
        let entry = StreamEntry { dead_letter: None, message: MessageRef { received, ..letter.message }, ..*letter };
        let (mut item, mut batch) = (Vec::new(), Batch::default());
        record::encode(&PageItem::entry(offset, &entry), &mut item);
        batch.add(&item, &self.sink.setup.settings, &self.destination.encoder);
        if batch.rows.is_empty() {
            let cause = batch.unfit.pop().map_or("the sink no longer selects it".into(), |(_, cause)| cause);
            return Err(Failure::Refused(cause));
        }
        self.destination.write(batch.slice(0..1), 0).await.map_err(|WriteError(failure, _)| failure)?;
        self.sink.progress.lock().written += 1;
        Ok(())
    }
}

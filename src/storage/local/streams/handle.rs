//! The streams of an open store, for whoever wants to read them.

use std::path::Path;
use std::sync::Arc;

use super::catalog::Catalog;
use super::reader::StreamsReader;
use crate::base::{Budget, Timestamp};
use crate::broker::dead_letters::DeadLetterState;
use crate::broker::journal::{PageItem, Start, StreamQuery};
use crate::config;
use crate::storage::local::durable_state::DurableState;
use crate::storage::local::error::Result;
use crate::storage::local::folder::{Folder, IO_SIZE};

#[derive(Clone)]
pub struct Streams {
    pub(super) folder: Folder,
    pub catalog: Arc<Catalog>,
    pub(super) budget: Budget,
}

impl Streams {
    pub(in crate::storage::local) fn new(folder: Folder, catalog: Catalog, budget: &Budget) -> Self {
        Self { folder, catalog: catalog.into(), budget: budget.clone() }
    }

    pub fn dir(&self) -> &Path {
        self.folder.dir()
    }

    pub fn reader(&self) -> StreamsReader {
        StreamsReader::new(self.folder.clone(), self.catalog.clone(), self.budget.clone())
    }

    /// Reads all dead letters, to find out how much of their space each recipient has.
    pub(in crate::storage::local) fn dead_letter_state(&self, durable: &mut DurableState) -> Result<DeadLetterState> {
        let mut state =
            DeadLetterState::restored(std::mem::take(&mut durable.discarded), std::mem::take(&mut durable.requeued));
        let found = durable.streams.iter().find(|(_, stored)| stored.definition.name == config::Stream::DEAD_LETTERS);
        let Some((&stream, stored)) = found else { return Ok(state) };
        let (mut reader, mut query) = (self.reader(), StreamQuery::new(stream, Start::Time(Timestamp(0)), IO_SIZE));
        loop {
            let page = reader.read(&query)?;
            for item in page.iter() {
                if let PageItem::Entry(offset, entry) = item {
                    state.shares.add(offset, &entry);
                }
            }
            query.from = Start::Offset(page.next);
            if page.is_last {
                state.shares.end = stored.end;
                return Ok(state);
            }
        }
    }
}

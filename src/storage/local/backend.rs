//! This machine's store as the broker sees it.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use super::streams::Catalog;
use crate::broker::backend::Backend;
use crate::broker::journal::{Fetch, Hold, StreamId, StreamRead};

/// Only passes requests on. Those of a broker without a store go nowhere.
pub struct LocalBackend {
    fetches: Sender<Fetch>,
    reads: Sender<StreamRead>,
    catalog: Arc<Catalog>,
}

/// Where the requests of a [`LocalBackend`] arrive.
pub struct Requests {
    pub fetches: Receiver<Fetch>,
    pub reads: Receiver<StreamRead>,
}

impl LocalBackend {
    pub fn new(catalog: Arc<Catalog>) -> (Arc<Self>, Requests) {
        let ((fetch_sender, fetches), (read_sender, reads)) = (channel(), channel());
        (Arc::new(Self { fetches: fetch_sender, reads: read_sender, catalog }), Requests { fetches, reads })
    }
}

impl Backend for LocalBackend {
    fn fetch(&self, fetch: Fetch) -> bool {
        self.fetches.send(fetch).is_ok()
    }

    fn read_stream(&self, read: StreamRead) -> bool {
        self.reads.send(read).is_ok()
    }

    fn first_offset(&self, stream: StreamId) -> u64 {
        self.catalog.offsets(stream).start
    }

    fn hold_stream(&self, stream: StreamId, hold: Option<Hold>) {
        self.catalog.hold(stream, hold);
    }

    fn is_stream_full(&self, stream: StreamId) -> bool {
        self.catalog.is_full(stream)
    }
}

//! Reading a stream that another partition keeps.
//!
//! A cursor that is behind asks that partition's node for pages. For all that have caught up, one task asks for each new entry.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::answers::AnswerSender;
use super::error::Result;
use super::format;
use super::node::Node;
use super::questions::Question;
use super::running::RunningPartition;
use crate::base::critical;
use crate::broker::journal::{Page, PartitionId, Start, StreamId, StreamQuery, StreamRead};

/// The order of the fields is a format, as is that of the answer.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RemoteRead {
    stream: String,
    from: Start,
    end: u64,
    pattern: Option<Arc<str>>,
    bytes: usize,
    wait: Wait,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Wait {
    No,
    /// Until the stream has all that has been acknowledged.
    ForInbox,
    /// For a while, until there is an entry to read.
    ForEntry,
}

#[derive(Default, Serialize, Deserialize)]
struct RemotePage {
    /// Those that the stream has.
    offsets: Range<u64>,
    first: u64,
    next: u64,
    is_last: bool,
    #[serde(with = "serde_bytes")]
    items: Vec<u8>,
}

impl Node {
    /// Answers the cursors and the sessions of a partition.
    pub(super) async fn serve_reads(
        self: &Arc<Self>,
        partition: &RunningPartition,
        reads: UnboundedReceiver<StreamRead>,
    ) {
        let broker = &partition.broker;
        let serve = async |read: StreamRead| {
            let page = self.read_remotely(partition, &read.query, Wait::No).await;
            critical(|| broker.router.streams.handle_page(&read, page, &mut broker.turn(self.clock.now())));
        };
        UnboundedReceiverStream::new(reads).for_each_concurrent(AT_ONCE, serve).await;
    }

    /// Ends once the stream has no followers in the partition.
    pub(super) async fn follow_stream(self: &Arc<Self>, partition: &RunningPartition, id: StreamId) {
        let Some(stream) = partition.broker.router.streams.get(id) else { return };
        while let Some(from) = stream.followed_from() {
            let page = self
                .read_remotely(partition, &StreamQuery::new(id, Start::Offset(from), FOLLOWED), Wait::ForEntry)
                .await;
            critical(|| stream.handle_followed(from, &page, &mut partition.broker.turn(self.clock.now())));
        }
    }

    pub(super) async fn find_ends(self: &Arc<Self>, partition: &RunningPartition, streams: BTreeSet<StreamId>) {
        for id in streams {
            self.read_remotely(
                partition,
                &StreamQuery { end: 0, ..StreamQuery::new(id, Start::Offset(0), 1) },
                Wait::ForInbox,
            )
            .await;
        }
    }

    /// Tries until the stream's partition answers, on whichever node.
    async fn read_remotely(self: &Arc<Self>, partition: &RunningPartition, query: &StreamQuery, wait: Wait) -> Page {
        let Some(stream) = partition.broker.router.streams.get(query.stream) else {
            return Page { is_last: true, ..Page::default() };
        };
        let (&StreamQuery { from, end, ref pattern, bytes, .. }, budget) = (query, &self.budget);
        let bytes = if budget.is_tight() { bytes.min(Page::SMALL) } else { bytes };
        let read = RemoteRead { stream: stream.name.to_string(), from, end, pattern: pattern.clone(), bytes, wait };
        let attempt = async || {
            let owner = self.cluster.state().owner(PartitionId::of_stream(&read.stream))?;
            format::decode::<RemotePage>(&self.ask(owner, Question::ReadStream(read.clone())).whole().await.ok()?).ok()
        };
        loop {
            if let Some(RemotePage { offsets, first, next, is_last, items }) = attempt().await {
                stream.note_remote_end(offsets.end);
                partition.backend.first_offsets.lock().insert(stream.id, offsets.start);
                return Page { charge: Some(budget.charge(items.capacity())), items, first, next, is_last };
            }
            sleep(RETRY).await;
        }
    }

    pub(super) async fn answer_read(self: Arc<Self>, read: RemoteRead, answer: AnswerSender) {
        let page = tokio::select! { page = self.read_here(read) => page, () = answer.closed() => return };
        answer.send(page.map(|page| format::encode(&page))).await.ok();
    }

    async fn read_here(
        &self,
        RemoteRead { stream, from, end, pattern, bytes, wait }: RemoteRead,
    ) -> Result<RemotePage, String> {
        let found = self.partitions.lock().get(&PartitionId::of_stream(&stream)).cloned();
        let partition = found.ok_or("the partition is not open here")?;
        let stream = partition.broker.router.streams.named(&stream).ok_or("this node has no such stream")?;
        match (wait, from) {
            (Wait::ForInbox, _) => {
                timeout(MAX_WAIT, partition.broker.catch_up()).await.map_err(|cause| cause.to_string())?
            }
            (Wait::ForEntry, Start::Offset(offset)) => _ = timeout(MAX_WAIT, stream.until_committed(offset)).await,
            _ => {}
        }
        let query = StreamQuery { stream: stream.id, from, end, pattern, bytes: bytes.min(FOLLOWED) };
        let _permit = partition.readers.acquire().await;
        let mut reader = partition.streams.reader();
        let page = spawn_blocking(move || reader.read(&query)).await.map_err(|cause| cause.to_string())?;
        let Page { items, first, next, is_last, .. } = page.map_err(|cause| cause.to_string())?;
        Ok(RemotePage { offsets: partition.streams.catalog.offsets(stream.id), first, next, is_last, items })
    }
}

/// How many pages a partition asks for at once.
const AT_ONCE: usize = 16;
/// The bytes of a page for the followers, which no other exceeds.
const FOLLOWED: usize = 192 * 1024;
const MAX_WAIT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(200);

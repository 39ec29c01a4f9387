//! Turning a partition's committed items into messages for the control log and the inboxes. No I/O.
//!
//! Those for the log go first, and are in force on this node before any goes to an inbox. So whoever reads an item knows of
//! all changes that were committed with it, and the log has said which request ids are repeats.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::format;
use crate::broker::cluster::{Envelope, LogEntry, Partition, Piece};
use crate::broker::journal::{ClusterRecord, Commit, Lsn, PartitionId, Record, Sending, Urgency, record};
use crate::broker::state::BrokerState;
use crate::observe::Discard;

pub struct Sender {
    broker: Arc<BrokerState>,
    /// The store has the note that its items up to this one have been sent.
    settled: Lsn,
    /// The most bytes of an envelope in one message.
    piece: usize,
}

/// With their numbers, ascending.
pub type Items<'a> = Vec<(Lsn, Sending<'a>)>;

impl Sender {
    pub fn new(broker: Arc<BrokerState>, piece: usize) -> Self {
        Self { broker, settled: Lsn(0), piece }
    }

    pub fn items_of<'a>(&mut self, commits: &'a [Arc<Commit>]) -> Items<'a> {
        let mut items = Items::new();
        for (number, record) in commits.iter().flat_map(|commit| commit.batch.cluster_records()) {
            match record {
                ClusterRecord::Send(sending) => items.push((number, sending)),
                ClusterRecord::Sent(through) => self.settled = through,
                _ => {}
            }
        }
        items
    }

    pub fn for_log(&self, items: &[(Lsn, Sending<'_>)]) -> Vec<Bytes> {
        let (mut encoded, mut last) = (Vec::new(), Lsn(0));
        for (number, Sending { item, .. }) in
            items.iter().filter(|(_, sending)| sending.to.contains(&PartitionId::CONTROL))
        {
            Envelope::add_item(&mut encoded, &mut last, *number, item);
        }
        self.pieces((&encoded, last), 0, |piece| format::encode(&LogEntry::Piece(piece)))
    }

    /// The messages for each inbox are to be appended one after the other.
    pub fn for_inboxes(&self, items: &[(Lsn, Sending<'_>)]) -> Vec<(PartitionId, Vec<Bytes>)> {
        let (Partition { id, cluster, .. }, mut all) = (self.partition(), BTreeMap::<_, (Vec<u8>, Lsn)>::new());
        let duplicates =
            cluster.state().summary.partitions.get(id).map(|own| own.duplicates.clone()).unwrap_or_default();
        for (number, Sending { to, item }) in
            items.iter().filter(|(_, sending)| !sending.to.contains(&PartitionId::CONTROL))
        {
            if duplicates.contains(&Lsn(number.0 - 1)) {
                self.broker.env.observers.discards.count(&mut None, &RACED.into(), Discard::Duplicate, 1);
                continue;
            }
            for &partition in to {
                let (encoded, last) = all.entry(partition).or_default();
                Envelope::add_item(encoded, last, *number, item);
            }
        }
        let state = cluster.state();
        // A partition ends only once it has no sessions.
        all.retain(|&to, _| !state.has_removed(to));
        let version = state.summary.version;
        drop(state);
        all.into_iter()
            .map(|(to, (encoded, last))| (to, self.pieces((&encoded, last), version, |piece| format::encode(&piece))))
            .collect()
    }

    /// For items that have all arrived, and the commits that they are from.
    pub fn finish(&self, items: &[(Lsn, Sending<'_>)], commits: &[Arc<Commit>]) {
        let turn = &mut self.broker.turn(self.partition().cluster.now());
        if let Some(&(last, _)) = items.last() {
            turn.record(&Record::Cluster(ClusterRecord::Sent(last)), Urgency::Lazy);
        }
        if let Some(journal) = turn.journal() {
            commits.iter().for_each(|commit| journal.complete(commit, &mut turn.wakes));
        }
        self.broker.run(|manager, _| manager.note_progress());
    }

    fn pieces(&self, (items, last): (&[u8], Lsn), version: u64, encode: impl Fn(Piece<'_>) -> Bytes) -> Vec<Bytes> {
        if items.is_empty() {
            return Vec::new();
        }
        let (mut whole, &Partition { id: from, epoch, .. }) = (Vec::with_capacity(items.len() + 32), self.partition());
        record::encode(&Envelope { version, settled: self.settled, items }, &mut whole);
        let piece = |(bytes, offset): (&[u8], usize)| {
            encode(Piece {
                from,
                envelope: (epoch, last),
                offset: offset as u64,
                is_last: offset + bytes.len() == whole.len(),
                bytes,
            })
        };
        whole.chunks(self.piece).zip((0..).step_by(self.piece)).map(piece).collect()
    }

    fn partition(&self) -> &Partition {
        self.broker.env.partition.as_ref().expect("only a partition has a sender")
    }
}

/// In place of a client id.
const RACED: &str = "(a request that two nodes took at once)";

//! Waiting until the other partitions have acted on this one's changes, and until this one has read what they sent before.

use std::collections::VecDeque;

use tokio::sync::oneshot;

use crate::broker::cluster::{Change, Item, Partition, SyncKind};
use crate::broker::turn::Turn;

#[derive(Default)]
pub struct Syncs {
    /// The number of the last sync or marker.
    last: u64,
    /// For each kind, the number of the one that is to be announced at the end of this turn.
    unannounced: [Option<u64>; 2],
    /// For each kind: the last whose marker is needed, and the last whose marker has come.
    needed: [u64; 2],
    passed: [u64; 2],
    markers: VecDeque<(u64, Purpose)>,
}

enum Purpose {
    Sync(SyncKind, u64),
    Reply(oneshot::Sender<()>),
}

impl Syncs {
    /// Returns the number of a sync that covers all changes of this turn.
    pub fn request(&mut self, kind: SyncKind) -> u64 {
        *self.unannounced[kind as usize].get_or_insert_with(|| {
            self.last += 1;
            self.last
        })
    }

    /// The same, for whoever then waits for [`Self::has_passed`].
    pub fn request_with_marker(&mut self, kind: SyncKind) -> u64 {
        self.needed[kind as usize] = self.request(kind);
        self.needed[kind as usize]
    }

    /// Whether the partition has read all that the others sent it before they confirmed this sync.
    pub fn has_passed(&self, kind: SyncKind, number: u64) -> bool {
        self.passed[kind as usize] >= number
    }

    pub fn announce(&mut self, turn: &mut Turn<'_>) {
        for kind in [SyncKind::Routed, SyncKind::Flushed] {
            self.unannounced[kind as usize].take().inspect(|&number| turn.announce(&Change::Sync { number, kind }));
        }
    }

    pub fn handle_synced(&mut self, kind: SyncKind, number: u64, turn: &mut Turn<'_>) {
        if !self.has_passed(kind, self.needed[kind as usize]) {
            self.send_marker(Purpose::Sync(kind, number), turn);
        }
    }

    /// Answers once the partition has read all that is in its inbox now.
    pub fn catch_up(&mut self, reply: oneshot::Sender<()>, turn: &mut Turn<'_>) {
        self.send_marker(Purpose::Reply(reply), turn);
    }

    fn send_marker(&mut self, purpose: Purpose, turn: &mut Turn<'_>) {
        let &Partition { id, epoch, .. } = turn.own_partition();
        self.last += 1;
        self.markers.push_back((self.last, purpose));
        turn.send(id, &Item::Marker { epoch, number: self.last });
    }

    pub fn handle_marker(&mut self, number: u64) {
        while let Some((_, purpose)) = self.markers.pop_front_if(|(first, _)| *first <= number) {
            match purpose {
                Purpose::Sync(kind, number) => self.passed[kind as usize] = number,
                Purpose::Reply(reply) => _ = reply.send(()),
            }
        }
    }
}

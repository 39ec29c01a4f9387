//! What JetStream and NATS hold for a simulated cluster.

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use bytes::Bytes;
use fastrand::Rng;
use parking_lot::RwLock;

use super::FakeDisk;
use crate::broker::cluster::{NodeId, StateSnapshot};
use crate::broker::journal::PartitionId;
use crate::storage::cluster::logic::{Replica, Report, add_piece};

/// They lose and delete nothing. Clones are the same streams.
#[derive(Clone, Default)]
pub struct SimulatedStreams(Rc<RefCell<StreamContents>>);

/// Positions start at 1.
#[derive(Default)]
pub(super) struct StreamContents {
    pub log: Vec<Bytes>,
    pub inboxes: BTreeMap<PartitionId, Vec<Bytes>>,
    /// Each with the epoch of its owner.
    disks: BTreeMap<PartitionId, (u64, FakeDisk)>,
    /// By the node that they are on their way to. A frame is for a partition, and has the version of its sender's routes.
    pub frames: BTreeMap<NodeId, VecDeque<(PartitionId, u64, Vec<u8>)>>,
    pub reports: BTreeMap<NodeId, VecDeque<Report>>,
}

impl SimulatedStreams {
    pub(super) fn contents(&self) -> RefMut<'_, StreamContents> {
        self.0.borrow_mut()
    }

    /// Returns its position.
    pub(super) fn append(&self, entry: Bytes) -> u64 {
        let log = &mut self.contents().log;
        log.push(entry);
        log.len() as u64
    }

    /// The state at the end of the log, after it has been through a snapshot.
    pub(super) fn replica(&self) -> Replica {
        let (mut first, mut second, mut bytes) = (Replica::default(), Replica::default(), Vec::new());
        for (entry, position) in self.contents().log.iter().zip(1..) {
            first.apply(position, entry).expect("the log is sound");
        }
        let (state, retained) = (RwLock::new(first.state), RwLock::new(first.retained));
        let mut snapshot = StateSnapshot::begin(&state, &retained);
        while add_piece(&mut snapshot, &mut bytes) {}
        bytes.chunks(100).try_for_each(|some| second.add_bytes(some)).expect("the snapshot is sound");
        second
    }

    /// Shuts the last owner out, and gives what it had synced. `None` if a later owner has been quicker.
    pub(super) fn take_over(&self, id: PartitionId, epoch: u64) -> Option<FakeDisk> {
        let disks = &mut self.contents().disks;
        let (earlier, disk) = disks.entry(id).or_default();
        (*earlier <= epoch).then(|| {
            disk.crash_at(0);
            (*earlier, *disk) = (epoch, disk.after_power_cut(&mut Rng::with_seed(epoch)));
            disk.clone()
        })
    }
}

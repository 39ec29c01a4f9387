//! How a turn in a cluster's partition speaks to the others.

use serde::Serialize;
use smallvec::smallvec;

use super::cluster::{Change, Item, Partition, RelayItem};
use super::journal::{
    ClusterRecord, CommitPoint, Journal, PartitionId, Partitions, Record, Sending, SessionId, record,
};
use super::turn::Turn;
use crate::mqtt::{DeliveryOptions, MessageRef};
use crate::observe::Discard;

impl<'a> Turn<'a> {
    /// For code that only a partition runs.
    pub fn own_partition(&self) -> &'a Partition {
        self.partition.expect("only a partition of a cluster gets here")
    }

    /// Stages an item, which is sent once it is committed.
    pub fn send(&mut self, to: PartitionId, item: &Item<'_>) {
        self.send_to_all(smallvec![to], item);
    }

    pub fn send_to_all(&mut self, to: Partitions, item: &Item<'_>) {
        self.stage_item(to, item);
        self.staged.has_ordered = true;
    }

    /// The same for the control log.
    pub fn announce(&mut self, change: &Change<'_>) {
        self.stage_item(smallvec![PartitionId::CONTROL], change);
        self.staged.has_ordered |= matches!(change, Change::Retain { .. });
    }

    fn stage_item(&mut self, to: Partitions, item: &impl Serialize) {
        let mut encoded = Vec::with_capacity(256);
        record::encode(item, &mut encoded);
        self.stage(&Record::Cluster(ClusterRecord::Send(Sending { to, item: &encoded })));
    }

    /// The commit after which all messages so far are in their inboxes, so that nothing later can overtake them.
    pub fn until_sent(&mut self) -> CommitPoint {
        self.submit();
        self.journal().map(Journal::last_ordered).unwrap_or_default()
    }

    /// Sends a group's message at QoS 0 to a member, without storing it.
    pub fn relay_to_member(
        &self,
        (partition, session): (PartitionId, SessionId),
        options: &DeliveryOptions,
        message: &MessageRef<'_>,
    ) -> Result<(), Discard> {
        let item = RelayItem::Give { session, options: options.clone(), message: *message };
        self.own_partition().cluster.relay.push(partition, (1, message.size()), |out| record::encode(&item, out))
    }
}

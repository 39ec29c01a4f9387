//! QoS 0 between nodes. It is not stored, and what is lost on the way is counted by the node that misses it.
//!
//! It waits for a partition that is being opened, and follows one with groups that has moved. All of this runs on one thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_nats::client::PublishErrorKind;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::task::coop::unconstrained;
use tokio::time::timeout;

use super::error::Result;
use super::format;
use super::nats::{Subscription, oversized};
use super::node::Node;
use super::running::RunningPartition;
use crate::base::critical;
use crate::broker::cluster::{NodeId, RelayFrame, Role};
use crate::broker::journal::PartitionId;
use crate::broker::publish::take_relayed;
use crate::broker::state::BrokerState;
use crate::observe::Discard;

/// Precedes the items of a frame. The order of the fields is a format.
#[derive(Serialize, Deserialize)]
struct FrameHeader {
    from: NodeId,
    to: PartitionId,
    /// That of the sender's routes.
    version: u64,
    /// How many messages the earlier frames between the two nodes had, and how many this one has.
    before: u64,
    messages: u64,
}

#[derive(Default)]
struct FrameReader {
    /// For each node, how many messages it has sent here.
    received: BTreeMap<NodeId, u64>,
    /// The position at which the control log was last waited for in vain. Until it goes on, no frame waits again.
    stalled_at: Option<u64>,
}

impl Node {
    /// Sends what waits. `sent` has, for each node, how many messages it has been sent.
    pub(super) async fn relay(&self, sent: &mut BTreeMap<NodeId, u64>) {
        for (to, frames) in self.cluster.relay.take(|to| !self.is_being_opened(to)) {
            let Some(node) = self.cluster.state().owner(to) else { continue };
            let (before, version) = (sent.entry(node).or_default(), self.follower.applied().1);
            for RelayFrame { bytes: items, messages } in frames {
                let header = FrameHeader { from: self.id, to, version, before: *before, messages };
                if node == self.id {
                    self.deliver_frame(to, messages, &items);
                } else if self.send_frame(node, [&format::encode(&header), &items[..]].concat()).await {
                    *before += messages;
                } else {
                    self.count_lost(messages);
                }
            }
        }
        // The client's queue is bounded in messages alone.
        if let Ok(client) = self.jetstream().data.connection.client() {
            timeout(self.settings.node_timeout, client.flush()).await.ok();
        }
    }

    async fn send_frame(&self, to: NodeId, frame: Vec<u8>) -> bool {
        let (Ok(client), size) = (self.jetstream().data.connection.client(), frame.len()) else { return false };
        let sent = client.publish(self.jetstream().subject(&format!("relay.{to}")), frame.into()).await;
        if sent.as_ref().is_err_and(|cause| cause.kind() == PublishErrorKind::MaxPayloadExceeded) {
            self.jetstream().report_failure(&oversized(size, client.max_payload()));
        }
        sent.is_ok()
    }

    /// Takes every frame that has been read before the connection reads more, so a backlog stays with the server. Only
    /// while a frame waits for the control log do others gather here.
    pub(super) async fn take_frames(self: Arc<Self>, mut frames: Subscription) {
        let mut reader = FrameReader::default();
        while let Some(frame) = unconstrained(frames.next()).await {
            self.take_frame(&frame.payload, &mut reader)
                .await
                .unwrap_or_else(|cause| self.jetstream().report_failure(&cause));
        }
    }

    async fn take_frame(&self, frame: &[u8], reader: &mut FrameReader) -> Result {
        let mut items = format::contents(frame)?;
        let FrameHeader { from, to, version, before, messages } = format::take(&mut items)?;
        let received = reader.received.entry(from).or_default();
        // A frame that has been overtaken is counted already.
        if before < *received {
            return Ok(());
        }
        self.count_lost(before - std::mem::replace(received, before.saturating_add(messages)));
        // The partition may have just been given to this node. And a session that moves has to know on which side of its
        // switch a message is.
        let is_behind = || version > self.follower.applied().1;
        if is_behind()
            && reader.stalled_at != Some(self.follower.applied().0)
            && (!self.owns(to) || !self.cluster.state().summary.transfers.is_empty())
            && timeout(MAX_WAIT, self.follower.until_version(version)).await.is_err()
        {
            reader.stalled_at = Some(self.follower.applied().0);
        }
        // A frame that is passed on to a new owner can be overtaken, which only a Shared Subscription allows [MQTT-4.6.0-6].
        let can_be_passed_on = to.role() == Role::Groups && !is_behind();
        // The Wills of a node that was given up have been published by another.
        if (self.owns(to) || can_be_passed_on) && !self.follower.was_given_up(from) {
            self.deliver_frame(to, messages, items)
        } else {
            self.count_lost(messages)
        }
        Ok(())
    }

    /// For a partition that has just been opened. It gets first what has waited for it.
    pub(super) fn begin_taking_frames(&self, partition: &RunningPartition) {
        partition.takes_frames.store(true, Relaxed);
        for (to, frames) in self.cluster.relay.take(|to| to == partition.site.partition) {
            frames.iter().for_each(|frame| self.deliver_frame(to, frame.messages, &frame.bytes));
        }
    }

    /// If the partition is not open here, the frame joins those that wait for it.
    fn deliver_frame(&self, to: PartitionId, messages: u64, items: &[u8]) {
        let is_taken = match self.broker_if_open(to) {
            Some(broker) => {
                critical(|| take_relayed(items, &broker.router, &mut broker.turn(self.clock.now()))).is_some()
            }
            None => self.cluster.relay.push(to, (messages, items.len()), |out| out.extend_from_slice(items)).is_ok(),
        };
        if !is_taken {
            self.count_lost(messages);
        }
    }

    /// For a partition of another node, this says only whether that node is still joining. Afterwards the frames wait there.
    fn is_being_opened(&self, id: PartitionId) -> bool {
        if self.owns(id) {
            return self.broker_if_open(id).is_none();
        }
        let state = self.cluster.state();
        state.owner(id).and_then(|owner| state.summary.nodes.get(&owner)).is_some_and(|node| !node.is_listening())
    }

    fn owns(&self, id: PartitionId) -> bool {
        self.cluster.state().owner(id) == Some(self.id)
    }

    fn broker_if_open(&self, id: PartitionId) -> Option<Arc<BrokerState>> {
        self.partitions.lock().get(&id).filter(|it| it.takes_frames.load(Relaxed)).map(|it| it.broker.clone())
    }

    fn count_lost(&self, messages: u64) {
        if messages > 0 {
            self.observers.discards.count(
                &mut self.lost.lock(),
                &"(between nodes)".into(),
                Discard::InTransit,
                messages,
            );
        }
    }
}

/// For the control log. Past this, a session that is moving can miss a message, or get it twice.
const MAX_WAIT: Duration = Duration::from_secs(2);

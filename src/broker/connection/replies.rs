//! The broker's answers to one client's packets.

use std::fmt::Display;

use super::close::Close;
use crate::broker::journal::CommitPoint;
use crate::broker::publish::Refusal;
use crate::mqtt::codec::{
    Ack, DecodeError, Flow, Frame, Framer, PINGRESP, PacketType, Properties, Property, PropertyList, Publish,
    ReasonCode, ReasonFields, Value, Version,
};
use crate::mqtt::{PacketId, QoS};

/// Encoded answers in the order of their requests. One that needs no disk waits behind one that does.
pub(super) struct Replies {
    pub bytes: Vec<u8>,
    /// From each offset on, the bytes wait for that commit.
    holds: Vec<(usize, CommitPoint)>,
    /// The commit that the latest SUBACK waits for.
    pub last_suback: CommitPoint,
    pub capabilities: Capabilities,
    /// Until CONNACK has gone, nothing else may [MQTT-3.2.0-1].
    pub has_sent_first: bool,
}

impl Replies {
    /// `first` is CONNACK, or a bridge's opening packets, and waits for `commit_point`.
    pub fn new(first: Vec<u8>, commit_point: CommitPoint, capabilities: Capabilities) -> Self {
        let (holds, last_suback) = (Vec::new(), CommitPoint(0));
        let mut replies = Self { bytes: first, holds, last_suback, capabilities, has_sent_first: false };
        replies.hold(0, commit_point);
        replies
    }

    #[inline]
    pub fn acknowledge(&mut self, kind: PacketType, id: PacketId, reason: ReasonCode) {
        if self.bytes.capacity() == 0 {
            self.bytes = Vec::with_capacity(FIRST_CAPACITY);
        }
        Ack::new(kind, id, reason).encode(&mut self.bytes, self.capabilities.version);
    }

    /// Adds PUBACK or PUBREC, unless the message is of QoS 0.
    #[inline]
    pub fn acknowledge_publish(&mut self, publish: &Publish<'_>, reason: ReasonCode) {
        if let Some(id) = publish.id {
            self.acknowledge(answer_to(publish.qos), id, reason);
        }
    }

    /// Fails if the only way to refuse is to close the connection.
    pub fn refuse_publish(&mut self, publish: &Publish<'_>, refusal: Refusal) -> Result<(), Close> {
        let (Some(id), kind, capabilities) = (publish.id, answer_to(publish.qos), self.capabilities) else {
            return Ok(());
        };
        let (reason, text): (_, &dyn Display) = match refusal {
            // An acknowledgement would say that the message is kept, so the client has to try again.
            Refusal::QuotaExceeded(exceeded) if !capabilities.version.is_v5() => return Err(Close::Refused(exceeded)),
            Refusal::Denied(denial) if denial.is_transient() && !capabilities.version.is_v5() => {
                return Err(Close::Denied(*denial));
            }
            Refusal::QuotaExceeded(ref exceeded) => (ReasonCode::QUOTA_EXCEEDED, exceeded),
            Refusal::Denied(denial) if denial.is_transient() => {
                (ReasonCode::UNSPECIFIED_ERROR, &"the right to publish could not be checked; try again")
            }
            // Trying again would never help, so before 5.0 these are plain acknowledgements.
            Refusal::Invalid(ref cause) => (ReasonCode::PAYLOAD_FORMAT_INVALID, cause),
            Refusal::BadDelay(ref cause) => (ReasonCode::TOPIC_NAME_INVALID, cause),
            _ => (ReasonCode::NOT_AUTHORIZED, &"the client may not publish to this topic"),
        };
        capabilities.explain(&mut self.bytes, capabilities.problem_information.then_some(text), |out, properties| {
            Ack { id, fields: ReasonFields { kind, reason, properties } }.encode(out, capabilities.version);
        });
        Ok(())
    }

    /// Holds what was added after offset `from` until `commit_point` is committed.
    pub fn hold(&mut self, from: usize, commit_point: CommitPoint) {
        if from < self.bytes.len() && commit_point > self.last_hold().unwrap_or_default() {
            self.holds.push((from, commit_point));
        }
    }

    pub fn first_hold(&self) -> Option<CommitPoint> {
        self.holds.first().map(|&(_, point)| point)
    }

    pub fn last_hold(&self) -> Option<CommitPoint> {
        self.holds.last().map(|&(_, point)| point)
    }

    /// Removes the holds up to `committed`, and returns how many bytes are free to go.
    pub fn remove_holds(&mut self, committed: CommitPoint) -> usize {
        self.holds.drain(..self.holds.partition_point(|&(_, point)| point <= committed));
        self.holds.first().map_or(self.bytes.len(), |&(offset, _)| offset)
    }

    /// Moves every PINGRESP that is held to just before the first hold.
    pub fn advance_pings(&mut self) {
        let Some(&(start, _)) = self.holds.first() else { return };
        let (mut pings, mut offset, held) = (Vec::new(), start, self.bytes.split_off(start));
        let mut others = Vec::with_capacity(held.len());
        let sort = |frame: Frame<'_>| {
            let packet = &held[offset - start..][..frame.size()];
            if packet == PINGRESP {
                pings.push(offset)
            } else {
                others.extend_from_slice(packet)
            }
            offset += packet.len();
            Ok::<_, DecodeError>(Flow::Next)
        };
        Framer::default().feed(&held, u32::MAX, sort).expect("the answers are whole packets");
        for (from, _) in &mut self.holds {
            *from += PINGRESP.len() * (pings.len() - pings.partition_point(|ping| ping < from));
        }
        self.bytes.extend(PINGRESP.repeat(pings.len()).into_iter().chain(others));
    }

    /// Moves the first `count` bytes, which must be free to go, to the end of `out`.
    pub fn move_to(&mut self, count: usize, out: &mut Vec<u8>) {
        if count < self.bytes.len() {
            out.extend(self.bytes.drain(..count));
            self.holds.iter_mut().for_each(|(offset, _)| *offset -= count);
            return;
        }
        // An idle connection keeps no memory here.
        let bytes = std::mem::take(&mut self.bytes);
        self.holds = Vec::new();
        if out.is_empty() { *out = bytes } else { out.extend_from_slice(&bytes) }
    }
}

/// What a client's CONNECT says about the packets that it may be sent.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub version: Version,
    pub max_packet_size: u32,
    /// Whether it wants Reason Strings in acknowledgements [MQTT-3.1.2-29].
    pub problem_information: bool,
    /// It is another broker's bridge, and said so by Mosquitto's flag.
    pub has_bridge_flag: bool,
}

impl Capabilities {
    /// For a peer that has sent no CONNECT to say more.
    pub(super) fn new(version: Version, max_packet_size: u32) -> Self {
        Self { version, max_packet_size, problem_information: true, has_bridge_flag: false }
    }

    /// Appends the packet that `encode` makes: with `text` as its Reason String if the client can take that
    /// [MQTT-3.2.2-19], and otherwise without. Returns false, having appended nothing, if even that is too large.
    pub(super) fn explain(
        self,
        out: &mut Vec<u8>,
        text: Option<&dyn Display>,
        encode: impl Fn(&mut Vec<u8>, Properties<'_>),
    ) -> bool {
        let mut explained = PropertyList::default();
        if let Some(text) = text.filter(|_| self.version.is_v5()) {
            explained.push(Property::ReasonString, Value::Text(&text.to_string()));
        }
        let start = out.len();
        [explained.properties(), Properties::default()].into_iter().any(|properties| {
            encode(out, properties);
            let fits = out.len() - start <= self.max_packet_size as usize;
            if !fits {
                out.truncate(start);
            }
            fits
        })
    }
}

fn answer_to(qos: QoS) -> PacketType {
    if qos == QoS::ExactlyOnce { PacketType::PubRec } else { PacketType::PubAck }
}

/// Spares a run of acknowledgements the first steps of growth.
const FIRST_CAPACITY: usize = 256;

/// The bytes of answers that may wait for a client: enough for all 65,535 identifiers twice over. If it is the disk that
/// they wait for, input pauses. If it is the client, it is disconnected.
pub(super) const MAX_REPLIES: usize = 1024 * 1024;

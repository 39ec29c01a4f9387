//! The part of a session that belongs to its current connection, and dies with it.

use std::sync::Arc;

use foldhash::HashMap;

use super::bridge_output::BridgeOutput;
use super::burst::Burst;
use super::outbox::{Outbox, Splice};
use crate::auth::Denial;
use crate::base::Waiter;
use crate::broker::queue::MemoryQueue;
use crate::broker::turn::Turn;
use crate::mqtt::codec::{PublishHeader, Version};
use crate::mqtt::{Delivery, DeliveryOptions, PacketId, RoutedMessage, unmount_name};
use crate::observe::{ConnectionInfo, Discard};

/// What a connection agreed to receive.
#[derive(Clone, Copy, Debug)]
pub struct LinkSettings {
    pub version: Version,
    /// The most QoS 1 and 2 messages in flight.
    pub window: u16,
    pub max_packet_size: u32,
    /// How many Topic Aliases the broker may set.
    pub aliases: u16,
}

/// Why the broker wants a connection to close.
#[derive(Clone, Debug)]
pub enum Eviction {
    TakenOver,
    ShuttingDown,
    Draining,
    Kicked,
    CutOff,
    Revoked(Arc<Denial>),
}

pub(super) struct Link {
    pub settings: LinkSettings,
    /// While more bytes than this are held for messages in flight, no more are sent. The rest of the quota is the queue's.
    pub max_quota_bytes: u32,
    pub connection_info: ConnectionInfo,
    pub outbox: Outbox,
    /// The size of the last outbox that was taken, to which the outbox grows in one step once it holds more than one message.
    batch_size: u32,
    /// The socket is full, so new messages are no reason to wake the connection.
    pub blocked: bool,
    pub is_publisher: bool,
    pub eviction: Option<Eviction>,
    /// The connection's task, and whether that has to be woken to see what is new.
    pub waiter: Option<Waiter>,
    pub is_asleep: bool,
    /// QoS 0 messages that found the outbox full. They never wait for the window or for the disk.
    overflow: Option<Box<MemoryQueue>>,
    pub rewrite: Option<Box<TopicRewrite>>,
}

/// How topics change on their way out, if they do.
pub(super) enum TopicRewrite {
    Aliases(HashMap<Box<[u8]>, u16>),
    Bridge(BridgeOutput),
    /// A client under a mount point is sent no Topic Aliases.
    Unmount(Arc<str>),
}

impl Link {
    pub fn new(
        settings: LinkSettings,
        connection_info: ConnectionInfo,
        rewrite: Option<TopicRewrite>,
        quota: u64,
    ) -> Self {
        let max_quota_bytes = (quota / 2).min(1 << 31) as u32;
        let aliases = || (settings.aliases > 0).then(|| TopicRewrite::Aliases(HashMap::default()));
        Self {
            settings,
            max_quota_bytes,
            connection_info,
            outbox: Outbox::default(),
            batch_size: 0,
            blocked: false,
            is_publisher: false,
            eviction: None,
            waiter: None,
            is_asleep: false,
            overflow: None,
            rewrite: rewrite.or_else(aliases).map(Box::new),
        }
    }

    /// The options that a bridge's remote end takes in place of `options`. `None` if this is no bridge.
    #[inline]
    pub fn limit(&self, options: &DeliveryOptions) -> Option<DeliveryOptions> {
        let TopicRewrite::Bridge(bridge_output) = self.rewrite.as_deref()? else { return None };
        Some(bridge_output.limit(options))
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.outbox.len() < OUTBOX_LIMIT
    }

    #[inline]
    pub fn overflow_count(&self) -> usize {
        self.overflow.as_ref().map_or(0, |overflow| overflow.len())
    }

    #[inline]
    pub fn wake(&mut self, turn: &mut Turn<'_>) {
        if self.is_asleep
            && (!self.blocked || self.eviction.is_some())
            && let Some(waiter) = &self.waiter
        {
            self.is_asleep = false;
            turn.wakes.push(waiter.clone());
        }
    }

    pub fn take_outbox(&mut self) -> Outbox {
        if !self.outbox.is_empty() {
            self.batch_size = self.outbox.bytes.len().min(OUTBOX_LIMIT) as u32;
        }
        std::mem::take(&mut self.outbox)
    }

    /// Sends a QoS 0 message, or keeps it if the overflow is within its limit.
    #[inline]
    pub fn offer(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        options: &DeliveryOptions,
        turn: &mut Turn<'_>,
    ) -> Result<(), Discard> {
        if self.has_room() && self.overflow.is_none() {
            self.write(routed, options, None, false, turn)
        } else {
            self.overflow(routed, options, turn)
        }
    }

    /// Sends a burst in its common encoding, if that is right for this client and there is room.
    pub fn try_send_burst(&mut self, burst: &mut Burst, options: &DeliveryOptions, turn: &mut Turn<'_>) -> bool {
        if !self.has_room() || self.overflow.is_some() || self.rewrite.is_some() || !options.subscription_ids.is_empty()
        {
            return false;
        }
        let packets = burst.encoding(self.settings.version);
        if packets.largest > self.settings.max_packet_size as usize {
            return false;
        } else if packets.bytes().len() < SHARE_FROM {
            self.outbox.bytes.extend_from_slice(packets.bytes());
        } else {
            self.outbox.splice(Splice::Packets(packets.share(&turn.env.budget)));
        }
        turn.traffic.messages_sent += burst.len() as u64;
        self.wake(turn);
        true
    }

    #[cold]
    fn overflow(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        options: &DeliveryOptions,
        turn: &Turn<'_>,
    ) -> Result<(), Discard> {
        let budget = &turn.env.budget;
        let waiting = self.overflow.as_ref().map_or(0, |overflow| overflow.bytes());
        if waiting >= budget.limit() / OVERFLOW_SHARE || budget.is_spent() || (self.blocked && budget.is_tight()) {
            return Err(Discard::Slow);
        }
        let delivery = Delivery { message: routed.keep(budget), options: options.clone() };
        self.overflow.get_or_insert_default().push(delivery, None, budget);
        Ok(())
    }

    /// The oldest QoS 0 message that waits, if the outbox has room for it.
    pub fn pop_overflow(&mut self) -> Option<Delivery> {
        let has_room = self.has_room();
        let entry = self.overflow.as_mut().filter(|_| has_room)?.pop_front()?;
        self.overflow.take_if(|overflow| overflow.is_empty());
        Some(entry.delivery)
    }

    /// Encodes a PUBLISH for this connection. Every message takes this path, whatever its source.
    #[inline]
    pub fn write(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        options: &DeliveryOptions,
        id: Option<PacketId>,
        dup: bool,
        turn: &mut Turn<'_>,
    ) -> Result<(), Discard> {
        let message = &routed.message;
        let mut header =
            PublishHeader { dup, id, ..PublishHeader::of(message, options, self.settings.version, turn.now) };
        let renamed;
        match self.rewrite.as_deref_mut() {
            None => {}
            Some(TopicRewrite::Aliases(aliases)) => use_alias(aliases, self.settings, &mut header),
            Some(TopicRewrite::Unmount(mount_point)) => {
                header.topic = unmount_name(mount_point, message.topic).ok_or(Discard::Unmapped)?;
            }
            Some(TopicRewrite::Bridge(bridge_output)) => {
                renamed = bridge_output.rename(message.topic)?;
                (header.topic, header.retain) = (&renamed, bridge_output.limit(options).retain);
                bridge_output.note_sent(id, &renamed, message.payload, header.retain);
            }
        }
        let size = header.packet_size();
        if size > self.settings.max_packet_size as usize {
            return Err(Discard::TooLarge); // [MQTT-3.1.2-25]
        }
        let (payload, bytes) = (message.payload, &mut self.outbox.bytes);
        if payload.len() < SHARE_FROM {
            if bytes.capacity() - bytes.len() < size {
                bytes.reserve(if bytes.is_empty() { size } else { size.max(self.batch_size as usize) });
            }
            header.encode(bytes);
            bytes.extend_from_slice(payload);
        } else {
            header.encode(bytes);
            self.outbox.splice(Splice::Payload(routed.keep(&turn.env.budget)));
        }
        turn.traffic.messages_sent += 1;
        self.wake(turn);
        Ok(())
    }

    pub fn topic_of(&self, alias: u16) -> Option<Box<[u8]>> {
        let TopicRewrite::Aliases(aliases) = self.rewrite.as_deref()? else { return None };
        aliases.iter().find(|(_, its)| **its == alias).map(|(topic, _)| topic.clone())
    }
}

/// The first topics get an alias each and keep it [MQTT-3.3.2-11]. None is used if that makes the packet too large.
fn use_alias(aliases: &mut HashMap<Box<[u8]>, u16>, settings: LinkSettings, header: &mut PublishHeader<'_>) {
    let (topic, known) = (header.topic, aliases.get(header.topic).copied());
    if known.is_some() {
        (header.topic, header.alias) = (&[], known);
    } else if aliases.len() < usize::from(settings.aliases) {
        header.alias = Some(aliases.len() as u16 + 1);
    }
    if header.packet_size() > settings.max_packet_size as usize {
        (header.topic, header.alias) = (topic, None);
    } else if let (None, Some(alias)) = (known, header.alias) {
        aliases.insert(topic.into(), alias);
    }
}

/// An outbox this full takes no more messages: QoS 1 and 2 wait in the queue, and QoS 0 in the overflow.
pub const OUTBOX_LIMIT: usize = 256 * 1024;

/// One client's overflow may take this fraction of `limits.memory`. Past that, its QoS 0 messages are discarded.
const OVERFLOW_SHARE: u64 = 8;

/// Payloads from this size on are shared between outboxes instead of copied into each.
const SHARE_FROM: usize = 2048;

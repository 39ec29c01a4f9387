//! Watching live traffic. With no tap open, a turn pays for one look at a flag.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::ArcSwap;
use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::{Direction, LiveTopics, PacketDetails};
use crate::base::{Timestamp, release_memory};
use crate::mqtt::codec::{Frame, PacketSummary, PacketType, Version};
use crate::mqtt::{MessageRef, topic};

#[derive(Default)]
pub struct Taps {
    open: AtomicBool,
    traces: ArcSwap<Vec<Arc<Trace>>>,
    /// Held to change `traces` or `open`.
    topics: Mutex<Option<LiveTopics>>,
}

/// What a trace is to show. A packet must meet both conditions.
#[derive(Clone, Debug, Default)]
pub struct TraceFilter {
    pub client: Option<String>,
    /// A valid filter. It selects messages and their acknowledgements.
    pub topic: Option<String>,
}

pub struct Trace {
    filter: TraceFilter,
    sender: Sender<TracedPacket>,
    /// Packets that found the reader too far behind.
    pub missed: AtomicU64,
    /// The messages on the watched topics that are still to be acknowledged, by client, direction and id.
    exchanges: Mutex<HashSet<(Arc<str>, Direction, u16)>>,
}

pub struct TracedPacket {
    pub at: Timestamp,
    pub client: Arc<str>,
    pub version: Version,
    pub direction: Direction,
    pub details: PacketDetails,
}

/// One direction of one connection, at one instant.
#[derive(Clone, Copy)]
pub struct PacketContext<'a> {
    pub at: Timestamp,
    pub client: &'a Arc<str>,
    pub version: Version,
    pub direction: Direction,
}

impl Taps {
    #[inline]
    pub fn are_open(&self) -> bool {
        self.open.load(Relaxed)
    }

    /// The trace ends when its receiver is dropped. `None` if too many are open.
    pub fn open_trace(&self, filter: TraceFilter, now: Timestamp) -> Option<(Arc<Trace>, Receiver<TracedPacket>)> {
        self.close_unread(now);
        let _changing = self.topics.lock();
        let (sender, receiver) = mpsc::channel(TRACE_BUFFER);
        let trace = Arc::new(Trace { filter, sender, missed: AtomicU64::new(0), exchanges: Mutex::default() });
        let traces = Some(self.traces.load()).filter(|traces| traces.len() < MAX_TRACES)?;
        self.traces.store(Arc::new(traces.iter().chain([&trace]).cloned().collect()));
        self.open.store(true, Relaxed);
        Some((trace, receiver))
    }

    /// Shows `look` the last message on each topic since the first call. Publishers wait meanwhile, so it must be brief.
    pub fn live_topics<T>(&self, now: Timestamp, look: impl FnOnce(&mut LiveTopics) -> T) -> T {
        let mut topics = self.topics.lock();
        let topics = topics.get_or_insert_with(|| LiveTopics::new(now));
        topics.until = topics.until.max(now.plus_seconds(LiveTopics::LEASE_SECONDS));
        self.open.store(true, Relaxed);
        look(topics)
    }

    /// Closes the taps that nobody is reading.
    pub fn close_unread(&self, now: Timestamp) {
        let mut topics = self.topics.lock();
        let unread = topics.take_if(|topics| topics.until < now);
        topics.iter_mut().for_each(|topics| topics.close_unread(now));
        let traces = Vec::from_iter(self.traces.load().iter().filter(|trace| !trace.sender.is_closed()).cloned());
        self.open.store(topics.is_some() || !traces.is_empty(), Relaxed);
        self.traces.store(traces.into());
        // Freeing it takes a while, and publishers must not wait for that.
        drop(topics);
        if unread.map(drop).is_some() {
            release_memory();
        }
    }

    /// Whether any trace could show a packet of this client.
    pub fn is_tracing(&self, client: &str) -> bool {
        self.traces.load().iter().any(|trace| trace.is_open_to(client))
    }

    /// `aliased` gives the topic that a Topic Alias stands for.
    #[cold]
    pub fn trace_packet(
        &self,
        context: PacketContext<'_>,
        frame: Frame<'_>,
        aliased: impl Fn(u16) -> Option<Box<[u8]>>,
    ) {
        let PacketContext { at, client, version, direction } = context;
        for trace in self.traces.load().iter().filter(|trace| trace.is_open_to(client)) {
            let summary = PacketSummary::of(frame, version);
            let known = summary.alias.filter(|_| summary.topic.is_some_and(<[u8]>::is_empty)).and_then(&aliased);
            let topic = known.as_deref().or(summary.topic);
            if !trace.wants(context, &summary, topic) {
                continue;
            }
            let Ok(permit) = trace.sender.try_reserve() else {
                trace.missed.fetch_add(1, Relaxed);
                continue;
            };
            let details = PacketDetails::of(frame, &summary, topic);
            permit.send(TracedPacket { at, client: client.clone(), version, direction, details });
        }
    }

    /// Records a message that its publisher was allowed to send.
    #[cold]
    pub fn record_message(&self, message: &MessageRef<'_>, publisher: &Arc<str>) {
        if let Some(topics) = &mut *self.topics.lock() {
            topics.record(message, publisher);
        }
    }
}

impl Trace {
    fn is_open_to(&self, client: &str) -> bool {
        self.filter.client.as_ref().is_none_or(|wanted| wanted == client)
    }

    fn wants(&self, context: PacketContext<'_>, summary: &PacketSummary<'_>, topic: Option<&[u8]>) -> bool {
        let Some(filter) = &self.filter.topic else { return true };
        let back = if context.direction == Direction::In { Direction::Out } else { Direction::In };
        let exchange = |direction| (context.client.clone(), direction, summary.id.unwrap_or(0));
        match summary.kind {
            Some(PacketType::Publish) if topic.is_some_and(|topic| topic::overlap(filter.as_bytes(), topic)) => {
                let mut exchanges = self.exchanges.lock();
                if exchanges.len() >= TRACE_BUFFER {
                    exchanges.clear();
                }
                exchanges.extend(summary.id.map(|_| exchange(context.direction)));
                true
            }
            Some(PacketType::PubAck | PacketType::PubComp) => self.exchanges.lock().remove(&exchange(back)),
            Some(PacketType::PubRec) => self.exchanges.lock().contains(&exchange(back)),
            Some(PacketType::PubRel) => self.exchanges.lock().contains(&exchange(context.direction)),
            _ => false,
        }
    }
}

/// The packets that may wait for the reader of one trace.
const TRACE_BUFFER: usize = 8192;
const MAX_TRACES: usize = 16;

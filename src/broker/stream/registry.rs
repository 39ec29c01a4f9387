//! All streams and their sinks, and bringing them in line with the configuration.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::followers::Stream;
use super::sinks::{SinkCursor, SinkCursors};
use crate::broker::journal::{
    Hold, Page, Record, SessionId, StoredSink, StreamDefinition, StreamId, StreamLimits, StreamRead, StreamReader,
    Urgency,
};
use crate::broker::recovered::StoredStream;
use crate::broker::routing::Subscriptions;
use crate::broker::session::Session;
use crate::broker::turn::Turn;
use crate::config::{self, Overflow, Retention};
use crate::mqtt::{ReplayFilter, TopicFilter};

/// Those that have left the configuration are here too.
#[derive(Default)]
pub struct Streams {
    streams: ArcSwap<BTreeMap<StreamId, Arc<Stream>>>,
    adding: Mutex<()>,
    sinks: Mutex<SinkCursors>,
    /// Held while `is_any_full` is worked out.
    fullness: Mutex<()>,
    is_any_full: AtomicBool,
}

impl Streams {
    /// How long what a lowered limit hides stays on disk.
    pub const GRACE: Duration = Duration::from_mins(15);

    pub fn restored(stored: BTreeMap<StreamId, StoredStream>, sinks: BTreeMap<String, StoredSink>) -> Self {
        let streams = stored.into_iter().map(|(id, stored)| (id, Stream::new(id, stored))).collect();
        let sinks = sinks.into_iter().map(|(name, stored)| ((*name).into(), SinkCursor::new(&name, stored))).collect();
        Self { streams: ArcSwap::from_pointee(streams), sinks: Mutex::new(sinks), ..Self::default() }
    }

    pub fn all(&self) -> Arc<BTreeMap<StreamId, Arc<Stream>>> {
        self.streams.load_full()
    }

    pub fn get(&self, id: StreamId) -> Option<Arc<Stream>> {
        self.streams.load().get(&id).cloned()
    }

    pub fn named(&self, name: &str) -> Option<Arc<Stream>> {
        self.streams.load().values().find(|stream| *stream.name == *name).cloned()
    }

    fn add(&self, name: &str) -> Option<Arc<Stream>> {
        let (_alone, mut all) = (self.adding.lock(), BTreeMap::clone(&self.all()));
        let Some(id) = all.last_key_value().map_or(Some(0), |(last, _)| last.0.checked_add(1)).map(StreamId) else {
            tracing::error!(stream = name, "the store has had 65,536 streams, and takes no more; use the name of one");
            return None;
        };
        if self.named(name).is_none() {
            let definition = StreamDefinition { name: name.into(), ..StreamDefinition::default() };
            all.insert(id, Stream::new(id, StoredStream { definition, end: 0 }));
            self.streams.store(all.into());
        }
        self.named(name)
    }

    /// For a stream that another node of a cluster has named. It is added if this one has not been configured with it yet.
    pub fn id_for(&self, name: &str, turn: &mut Turn<'_>) -> Option<StreamId> {
        let stream = self.named(name).or_else(|| {
            let new = self.add(name)?;
            turn.record(&Record::Stream { stream: new.id, definition: new.definition() }, Urgency::Now);
            Some(new)
        });
        Some(stream?.id)
    }

    /// Adds and changes streams. One that is not `configured` takes no more messages, and keeps those that it has.
    /// Holding the trie keeps publishers from a stream until the journal has its definition.
    pub fn configure(&self, configured: &[config::Stream], trie: &mut Subscriptions, turn: &mut Turn<'_>) {
        configured.iter().for_each(|settings| _ = self.named(&settings.name).or_else(|| self.add(&settings.name)));
        let mut dead_letters = None;
        for stream in self.all().values() {
            let (settings, state) = (configured.iter().find(|it| *it.name == *stream.name), &mut *stream.lock());
            let filters = settings.map(|settings| settings.filters.clone()).unwrap_or_default();
            for filter in std::mem::replace(&mut state.filters, filters) {
                trie.update(TopicFilter::from_validated(&filter), |slot| slot.remove_stream(stream.id));
            }
            for filter in &state.filters {
                trie.update(TopicFilter::from_validated(filter), |slot| slot.insert_stream(stream.id));
            }
            let limits = settings.map(|settings| limits_of(settings.retention));
            if limits != state.definition.limits {
                let is_new = stream.next_offset(turn) == state.definition.deleted_before;
                change_limits(&mut state.definition, limits, is_new, turn);
                turn.record(&Record::Stream { stream: stream.id, definition: state.definition.clone() }, Urgency::Now);
            }
            if *stream.name == *config::Stream::DEAD_LETTERS {
                dead_letters = limits.map(|limits| (stream.id, limits.max_size));
            }
        }
        turn.env.dead_letters.configure(dead_letters);
        turn.settings.has_streams.store(!configured.is_empty(), Relaxed);
    }

    /// To be called once, before any entry is added.
    pub fn note_start(&self, turn: &mut Turn<'_>) {
        for sink in self.sinks.lock().values() {
            self.get(sink.stored().0.stream).inspect(|stream| sink.note_start(stream, turn));
        }
    }

    /// Adds sinks, whose streams must be there. One that is not `configured` keeps its place, and holds nothing back.
    pub fn configure_sinks(&self, configured: &[config::Sink], turn: &mut Turn<'_>) {
        let mut sinks = self.sinks.lock();
        let partition = turn.partition;
        let is_here = |sink: &&config::Sink| partition.is_none_or(|partition| partition.has_stream(&sink.stream));
        let configured = Vec::from_iter(configured.iter().filter(is_here));
        for (settings, stream) in configured.iter().filter_map(|it| Some((it, self.named(&it.stream)?))) {
            if sinks.get(&*settings.name).is_none_or(|sink| sink.stored().0.stream != stream.id) {
                sinks.insert(settings.name.as_str().into(), SinkCursor::begin(settings, &stream, turn));
            }
        }
        for (name, sink) in &*sinks {
            sink.lock().is_configured = configured.iter().any(|settings| *settings.name == **name);
        }
        drop(sinks);
        self.update_holds(turn);
    }

    pub fn sink(&self, name: &str) -> Option<Arc<SinkCursor>> {
        self.sinks.lock().get(name).cloned()
    }

    /// Has a sink go on from the offset `next`, whatever its destination knows of it.
    pub fn rewind(&self, sink: &SinkCursor, next: u64, turn: &mut Turn<'_>) {
        sink.rewind(next, turn);
        self.update_holds(turn);
    }

    /// Tells the store what the sinks still need.
    pub fn update_holds(&self, turn: &Turn<'_>) {
        let (sinks, mut held) = (self.sinks.lock(), BTreeMap::<StreamId, u64>::new());
        if sinks.is_empty() {
            return;
        }
        for mut state in sinks.values().map(|sink| sink.lock()).filter(|state| state.is_configured) {
            state.release(turn.committed());
            held.entry(state.stored.stream).and_modify(|from| *from = state.held.min(*from)).or_insert(state.held);
        }
        let is_firm = turn.settings.storage.overflow == Overflow::Refuse;
        for (id, stream) in &*self.all() {
            turn.backend.hold_stream(*id, held.get(id).map(|&from| Hold { from, is_firm }));
            stream.is_held_firmly.store(is_firm && held.contains_key(id), Relaxed);
        }
        self.update_fullness(turn);
    }

    /// To be called whenever streams have grown.
    pub fn update_fullness(&self, turn: &Turn<'_>) {
        if turn.settings.storage.overflow != Overflow::Refuse {
            return;
        }
        let (_alone, mut is_any_full) = (self.fullness.lock(), false);
        for stream in self.streams.load().values() {
            let is_full = stream.is_held_firmly.load(Relaxed) && turn.backend.is_stream_full(stream.id);
            stream.is_full.store(is_full, Relaxed);
            is_any_full |= is_full;
        }
        self.is_any_full.store(is_any_full, Relaxed);
    }

    #[inline]
    pub fn is_any_full(&self) -> bool {
        self.is_any_full.load(Relaxed)
    }

    /// Deletes all that a stream holds.
    pub fn clear(&self, stream: &Stream, turn: &mut Turn<'_>) {
        let definition = &mut stream.lock().definition;
        definition.deleted_before = stream.next_offset(turn);
        turn.record(&Record::Stream { stream: stream.id, definition: definition.clone() }, Urgency::Now);
        turn.require_commit();
    }

    /// Takes the store's answer to a cursor or a session.
    pub fn handle_page(&self, StreamRead { reader, query }: &StreamRead, page: Page, turn: &mut Turn<'_>) {
        let Some(stream) = self.get(query.stream) else { return };
        match *reader {
            StreamReader::Cursor(number) => stream.handle_page(number, query, page, turn),
            StreamReader::Resend(id) => {
                if let Some(session) = Session::find(SessionId(id), turn.env) {
                    session.lock().take_resends(&ReplayFilter::topic_of(&stream.name), query, &page, turn);
                }
            }
        }
    }

    /// For when rights may have changed, since a cursor waits while its client may not read the stream.
    pub fn wake_readers(&self, turn: &mut Turn<'_>) {
        let readers = Vec::from_iter(self.all().values().flat_map(|stream| stream.readers()));
        readers.iter().for_each(|(reader, _)| reader.session.lock().wake(turn));
    }

    /// To be called each second.
    pub fn run_maintenance(&self, turn: &mut Turn<'_>) {
        self.update_holds(turn);
        for stream in self.all().values() {
            let first = turn.backend.first_offset(stream.id);
            stream.record_followers(first, turn);
            if *stream.name == *config::Stream::DEAD_LETTERS {
                let state = &mut *turn.env.dead_letters.lock();
                state.shares.forget_before(first);
                state.requeued.forget_before(first);
            }
        }
    }
}

fn limits_of(Retention { keep, max_size }: Retention) -> StreamLimits {
    StreamLimits { keep: keep.as_millis() as u64, max_size }
}

/// A lower limit may be a typo. What it hides stays on disk for a while, and returns if the limit is raised again.
fn change_limits(definition: &mut StreamDefinition, limits: Option<StreamLimits>, is_empty: bool, turn: &Turn<'_>) {
    let former = definition.former_limits.filter(|(_, until)| *until > turn.now).map(|(former, _)| former);
    let unlimited = StreamLimits { keep: u64::MAX, max_size: u64::MAX };
    let old = std::mem::replace(&mut definition.limits, limits).unwrap_or(unlimited);
    let widest = former.map_or(old, |former| StreamLimits {
        keep: old.keep.max(former.keep),
        max_size: old.max_size.max(former.max_size),
    });
    let is_lowered = limits.is_some_and(|new| !is_empty && (new.keep < widest.keep || new.max_size < widest.max_size));
    definition.former_limits = is_lowered.then_some((widest, turn.now + Streams::GRACE));
}

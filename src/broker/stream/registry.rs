//! All streams, and bringing them in line with the configuration.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;

use super::followers::Stream;
use crate::broker::journal::{
    Page, Record, SessionId, StreamDefinition, StreamId, StreamLimits, StreamRead, StreamReader, Urgency,
};
use crate::broker::recovered::StoredStream;
use crate::broker::routing::Subscriptions;
use crate::broker::session::Session;
use crate::broker::turn::Turn;
use crate::config::{self, Retention};
use crate::mqtt::{ReplayFilter, TopicFilter};

/// Those that have left the configuration are here too.
#[derive(Default)]
pub struct Streams(ArcSwap<BTreeMap<StreamId, Arc<Stream>>>);

impl Streams {
    /// How long what a lowered limit hides stays on disk.
    pub const GRACE: Duration = Duration::from_mins(15);

    pub fn restored(stored: BTreeMap<StreamId, StoredStream>) -> Self {
        Self(ArcSwap::from_pointee(stored.into_iter().map(|(id, stored)| (id, Stream::new(id, stored))).collect()))
    }

    pub fn all(&self) -> Arc<BTreeMap<StreamId, Arc<Stream>>> {
        self.0.load_full()
    }

    pub fn get(&self, id: StreamId) -> Option<Arc<Stream>> {
        self.0.load().get(&id).cloned()
    }

    pub fn named(&self, name: &str) -> Option<Arc<Stream>> {
        self.0.load().values().find(|stream| *stream.name == *name).cloned()
    }

    /// Adds and changes streams. One that is not `configured` takes no more messages, and keeps those that it has.
    /// Holding the trie keeps publishers from a stream until the journal has its definition.
    pub fn configure(&self, configured: &[config::Stream], trie: &mut Subscriptions, turn: &mut Turn<'_>) {
        let mut all = BTreeMap::clone(&self.all());
        for config::Stream { name, .. } in configured.iter().filter(|it| self.named(&it.name).is_none()) {
            let Some(id) = all.last_key_value().map_or(Some(0), |(last, _)| last.0.checked_add(1)).map(StreamId) else {
                tracing::error!(
                    stream = name,
                    "the store has had 65,536 streams, and takes no more; use the name of one"
                );
                continue;
            };
            let definition = StreamDefinition { name: name.clone(), ..StreamDefinition::default() };
            all.insert(id, Stream::new(id, StoredStream { definition, end: 0 }));
        }
        self.0.store(all.into());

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

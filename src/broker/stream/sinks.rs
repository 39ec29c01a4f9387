//! The places of sinks in their streams. What a sink writes, and where, is not known here.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::followers::Stream;
use crate::broker::dead_letters::{self, Letter};
use crate::broker::discarding::Addressee;
use crate::broker::journal::{BrokerStart, CommitPoint, Gap, Record, StoredSink, StreamEntry, Urgency};
use crate::broker::turn::Turn;
use crate::config;
use crate::mqtt::MessageRef;
use crate::observe::{Discard, DiscardCounts, Event};

pub struct SinkCursor {
    pub name: Arc<str>,
    /// `$sink/NAME`, under which its discards are counted and its dead letters kept.
    pub recipient: Arc<str>,
    state: Mutex<CursorState>,
}

pub(super) struct CursorState {
    pub stored: StoredSink,
    pub is_configured: bool,
    /// The offset from which its stream keeps entries. It follows `stored.next` only once a crash cannot undo that.
    pub held: u64,
    /// A later value for `held`, and the commit that it waits for.
    pending: Option<(u64, CommitPoint)>,
    /// The record with `stored.next`.
    recorded: CommitPoint,
    discards: Option<Arc<DiscardCounts>>,
}

pub type SinkCursors = BTreeMap<Arc<str>, Arc<SinkCursor>>;

impl SinkCursor {
    pub const PREFIX: &str = "$sink/";

    pub(super) fn new(name: &str, stored: StoredSink) -> Arc<Self> {
        let (held, recorded) = (stored.next, CommitPoint(0));
        let state = CursorState { stored, is_configured: false, held, pending: None, recorded, discards: None };
        Arc::new(Self { name: name.into(), recipient: format!("{}{name}", Self::PREFIX).into(), state: state.into() })
    }

    /// For a sink that is new, or has another stream than before. It begins with the oldest entry.
    pub(super) fn begin(settings: &config::Sink, stream: &Stream, turn: &mut Turn<'_>) -> Arc<Self> {
        let next = turn.backend.first_offset(stream.id);
        let cursor = Self::new(
            &settings.name,
            StoredSink { id: new_id(), stream: stream.id, destination: 0, first: next, next, starts: Vec::new() },
        );
        cursor.note_start(stream, turn);
        cursor
    }

    /// It must be recorded before any entry of this run of the broker is.
    pub(super) fn note_start(&self, stream: &Stream, turn: &mut Turn<'_>) {
        let state = &mut *self.lock();
        let starts = &mut state.stored.starts;
        starts.drain(..starts.len().saturating_sub(StoredSink::MAX_STARTS - 1));
        starts.push(BrokerStart { id: new_id() as u64 >> 1, end: stream.recovered_end });
        // A repair may have shortened the stream.
        state.stored.next = state.stored.next.min(stream.next_offset(turn));
        self.record(state, turn);
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, CursorState> {
        self.state.lock()
    }

    pub fn is_configured(&self) -> bool {
        self.lock().is_configured
    }

    /// With the commit that makes it last.
    pub fn stored(&self) -> (StoredSink, CommitPoint) {
        let state = self.lock();
        (state.stored.clone(), state.recorded)
    }

    /// The destination has all before `next`. That is less than before if it has been restored from a backup.
    pub fn advance(&self, next: u64, turn: &mut Turn<'_>) {
        let state = &mut *self.lock();
        if std::mem::replace(&mut state.stored.next, next) != next {
            state.recorded = turn.record(&Record::SinkProgress { name: &self.name, next }, Urgency::Lazy);
            if next < state.pending.map_or(state.held, |(pending, _)| pending) {
                (state.held, state.pending) = (state.held.min(next), None);
            }
        }
    }

    /// A new destination is owed nothing from before now.
    pub fn set_destination(&self, checksum: u32, turn: &mut Turn<'_>) {
        let state = &mut *self.lock();
        if std::mem::replace(&mut state.stored.destination, checksum) != checksum {
            state.stored.first = state.stored.next;
            self.record(state, turn);
        }
    }

    /// Has it go on from `next`, whatever its destination knows of it.
    pub(super) fn rewind(&self, next: u64, turn: &mut Turn<'_>) {
        let state = &mut *self.lock();
        (state.stored.id, state.stored.first, state.stored.next) = (new_id(), next, next);
        self.record(state, turn);
        turn.require_commit();
    }

    fn record(&self, state: &mut CursorState, turn: &mut Turn<'_>) {
        (state.held, state.pending) = (state.held.min(state.stored.next), None);
        state.recorded =
            turn.record(&Record::Sink { name: &self.name, state: state.stored.clone().into() }, Urgency::Now);
    }

    /// Gives up a message that cannot be written. It becomes a dead letter at any QoS. Returns false, and does not, if there
    /// is no room for that.
    pub fn reject(&self, offset: u64, entry: &StreamEntry<'_>, cause: &str, turn: &mut Turn<'_>) -> bool {
        let (reason, &StreamEntry { publisher, user, .. }) = (Discard::Rejected, entry);
        // The letter is to show the time of arrival that the entry does, whatever the wall clock has done since.
        let received = entry.wall_time().shifted(-turn.observers.wall_offset.get());
        let (message, options) = (&MessageRef { received, ..entry.message }, &entry.message.as_published());
        let (detail, recipient) = (&format!("@{offset}: {cause}"), Some(&*self.recipient));
        let letter = Letter { reason: reason.name(), detail, recipient, publisher, user, message, options };
        // A letter about a letter could be rejected in turn, for ever.
        let is_given_up = entry.dead_letter.is_some() || dead_letters::try_keep(letter, turn);
        if is_given_up {
            self.discard(|addressee| addressee.count_on(reason, entry.message.topic, turn));
        }
        is_given_up
    }

    /// The sink that has rejected this dead letter, and the message's offset in that one's stream.
    pub fn of_letter<'a>(entry: &StreamEntry<'a>) -> Option<(&'a str, u64)> {
        let letter = entry.dead_letter.as_ref()?;
        let (offset, _) = letter.detail.strip_prefix('@')?.split_once(':')?;
        Some((letter.recipient?.strip_prefix(Self::PREFIX)?, offset.parse().ok()?))
    }

    /// Counts entries that were gone before the sink had written them.
    pub fn miss(&self, Gap { offsets, is_damage }: &Gap, turn: &Turn<'_>) {
        let (reason, count) =
            (if *is_damage { Discard::Missing } else { Discard::Overtaken }, offsets.end - offsets.start);
        self.discard(|addressee| addressee.count(reason, count, turn));
        let event = Event::Overtaken { filter: (*self.recipient).into(), from: offsets.start, count };
        turn.observers.recorder.record(&self.recipient, turn.now, event);
    }

    pub fn discarded(&self, reason: Discard) -> u64 {
        self.lock().discards.as_ref().map_or(0, |counts| counts.total(reason))
    }

    fn discard(&self, count: impl FnOnce(&mut Addressee<'_>)) {
        count(&mut Addressee { name: &self.recipient, counts: &mut self.lock().discards });
    }
}

impl CursorState {
    /// Lets go of the entries whose writing is on record for good.
    pub fn release(&mut self, committed: CommitPoint) {
        if self.recorded <= committed {
            (self.held, self.pending) = (self.stored.next, None);
        } else if let Some((next, _)) = self.pending.take_if(|(_, point)| *point <= committed) {
            self.held = next;
        }
        if self.held < self.stored.next {
            self.pending.get_or_insert((self.stored.next, self.recorded));
        }
    }
}

fn new_id() -> u128 {
    uuid::Uuid::new_v4().as_u128()
}

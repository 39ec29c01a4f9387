//! Writing a dead letter.

use smallvec::{SmallVec, smallvec};

use super::state::DeadLetterState;
use crate::broker::cluster::Item;
use crate::broker::journal::{DeadLetter, PartitionId, Record, StreamEntry, Urgency};
use crate::broker::turn::Turn;
use crate::config;
use crate::mqtt::{DeliveryOptions, MessageRef};
use crate::observe::short;

/// A message that has been discarded.
#[derive(Clone, Copy)]
pub struct Letter<'a> {
    pub reason: &'a str,
    pub detail: &'a str,
    pub recipient: Option<&'a str>,
    /// It is empty if it is not known. Queues do not keep it.
    pub publisher: &'a str,
    pub user: Option<&'a str>,
    pub message: &'a MessageRef<'a>,
    pub options: &'a DeliveryOptions,
}

/// Keeps a message if dead letters are on and there is room for it. It is in the journal before any later record of the
/// caller's, so a crash cannot keep the discard and lose the letter.
#[inline]
pub fn keep(letter: Letter<'_>, turn: &mut Turn<'_>) {
    if turn.env.dead_letters.are_on() {
        write(letter, &mut turn.env.dead_letters.lock(), turn);
    }
}

/// Like [`keep`], for a caller who can hold on to the message. Returns false if dead letters are on and have no room for it.
pub fn try_keep(letter: Letter<'_>, turn: &mut Turn<'_>) -> bool {
    let (entry, state) = (entry_of(letter, turn), &mut *turn.env.dead_letters.lock());
    state.stream.is_none() || (fits(&entry, state, turn) && write(letter, state, turn))
}

/// Returns whether there was room.
pub(super) fn write(letter: Letter<'_>, state: &mut DeadLetterState, turn: &mut Turn<'_>) -> bool {
    write_entry(entry_of(letter, turn), state, turn)
}

/// In a cluster, it goes on to the partition that has the dead letters, unless that is this one.
pub fn write_entry(entry: StreamEntry<'_>, state: &mut DeadLetterState, turn: &mut Turn<'_>) -> bool {
    let Some((stream, _)) = state.stream.filter(|_| fits(&entry, state, turn)) else {
        note_not_kept(entry.owner(), 1, state, turn);
        return false;
    };
    if turn.partition.is_some_and(|partition| !partition.has_stream(config::Stream::DEAD_LETTERS)) {
        turn.send(PartitionId::of_stream(config::Stream::DEAD_LETTERS), &Item::DeadLetter(entry.into()));
        return true;
    }
    // The lock keeps these offsets in the order of the log.
    state.shares.add(state.shares.end, &entry);
    state.kept += 1;
    let record = Record::Streamed {
        repeat_guard: None,
        request: None,
        recipients: SmallVec::new(),
        streams: smallvec![stream],
        entry,
    };
    turn.record(&record, if turn.has_followers() { Urgency::Now } else { Urgency::Lazy });
    true
}

fn entry_of<'a>(letter: Letter<'a>, turn: &Turn<'_>) -> StreamEntry<'a> {
    let Letter { reason, detail, recipient, publisher, user, message, options } = letter;
    StreamEntry {
        wall_offset: turn.observers.wall_offset.get(),
        publisher,
        user,
        dead_letter: Some(
            DeadLetter { reason, detail, recipient, options: options.clone(), received: message.received }.into(),
        ),
        message: MessageRef { received: turn.now, ..*message },
    }
}

fn fits(entry: &StreamEntry<'_>, state: &DeadLetterState, turn: &Turn<'_>) -> bool {
    state.has_room(entry.owner(), entry.size()) && turn.store_has_room(entry.size() as usize)
}

/// For the letter at `offset`, in a stream that begins at `first`. It must follow the message, so that a crash in between
/// repeats that rather than loses it.
pub fn note_requeued(offset: u64, first: u64, turn: &mut Turn<'_>) {
    turn.stage(&Record::Requeued { offsets: offset..offset + 1, first });
    turn.env.dead_letters.lock().requeued.insert(offset..offset + 1);
    turn.require_commit();
}

pub(super) fn note_not_kept(owner: &str, count: u64, state: &mut DeadLetterState, turn: &Turn<'_>) {
    state.not_kept += count;
    if count > 0 && turn.observers.dead_letter_log.admits() {
        let why =
            if turn.store_has_room(0) { "it has its share of dead_letters.max_size" } else { "the store is full" };
        tracing::warn!(client = short(owner), why, "discarded messages are not kept as dead letters");
    }
}

//! Discarded entries that only the store has. They are read afterwards, a request at a time, and the store keeps them
//! until then. So a session with a long queue ends at once, and a crash loses none of its letters.

use std::sync::Arc;

use super::keeping::{Letter, note_not_kept, write};
use super::state::{DeadLetterState, Unread};
use crate::broker::journal::{DiscardedEntries, Fetched, Record, SessionId, Urgency};
use crate::broker::turn::Turn;
use crate::observe::{Discard, DiscardCounts};

/// The owner of the requests to the store.
pub const COPIER: SessionId = SessionId(u64::MAX);

/// Takes entries that are about to leave their queue. It must come before the record that says so. If they do not become
/// dead letters, the first is read all the same, to give `counts` its topic.
pub fn add_stored(entries: DiscardedEntries, counts: Option<Arc<DiscardCounts>>, turn: &mut Turn<'_>) {
    let state = &mut *turn.env.dead_letters.lock();
    let has_room = state.has_room(&entries.recipient, 0) && turn.store_has_room(0) && state.unread.len() < MAX_UNREAD;
    let number = has_room.then_some(state.next_number);
    if let Some(number) = number {
        state.next_number += 1;
        turn.record(&Record::Discarded { number, entries: Some(entries.clone().into()) }, Urgency::Lazy);
    } else if state.stream.is_some() {
        note_not_kept(&entries.recipient, entries.count, state, turn);
    }
    if number.is_some() || (counts.is_some() && state.unread.len() < MAX_SAMPLES) {
        state.unread.push_back(Unread { number, entries, counts });
        fetch(state, turn);
    }
}

/// Goes on after a start, and after a pause for the disk.
pub fn resume(turn: &Turn<'_>) {
    fetch(&mut turn.env.dead_letters.lock(), turn);
}

pub fn handle_fetched(fetched: Fetched, turn: &mut Turn<'_>) {
    let state = &mut *turn.env.dead_letters.lock();
    state.is_fetching = false;
    let Some(mut unread) = state.unread.pop_front() else { return };
    let DiscardedEntries { reason, recipient, count, selection, .. } = &mut unread.entries;
    if let Some((counts, reason)) = unread.counts.take().zip(Discard::named(reason)) {
        fetched.entries.iter().take(16).for_each(|(_, delivery)| counts.add_topic(reason, delivery.message.topic()));
    }
    if let Some(number) = unread.number {
        let mut has_room = false;
        for (_, delivery) in &fetched.entries {
            let (message, options) = (&delivery.message.view(), &delivery.options);
            has_room |= write(
                Letter { reason, detail: "", recipient: Some(recipient), publisher: "", user: None, message, options },
                state,
                turn,
            );
            turn.note_freed(message.size() as u64);
        }
        // Later letters may be smaller.
        has_room |= state.has_room(recipient, SMALL_LETTER) && turn.store_has_room(0);
        *count = count.saturating_sub(fetched.entries.len() as u64);
        let has_more = selection.advance(fetched.through) && *count > 0;
        if has_more && !has_room {
            note_not_kept(recipient, *count, state, turn);
        }
        let entries = (has_more && has_room).then(|| Box::new(unread.entries.clone()));
        if entries.is_some() {
            state.unread.push_front(unread);
        }
        turn.record(&Record::Discarded { number, entries }, Urgency::Lazy);
    }
    fetch(state, turn);
}

fn fetch(state: &mut DeadLetterState, turn: &Turn<'_>) {
    let is_congested = || turn.journal().is_some_and(|journal| journal.is_congested());
    if let Some(Unread { number, entries, .. }) = state.unread.front().filter(|_| !state.is_fetching && !is_congested())
    {
        let bytes = if number.is_some() { FETCH_SIZE } else { 1 };
        state.is_fetching = turn.backend.fetch(entries.selection.fetch(COPIER, entries.queue, bytes));
    }
}

const FETCH_SIZE: u64 = 512 * 1024;
const SMALL_LETTER: u64 = 1024;
/// With so many sets of entries waiting, further ones are not kept.
const MAX_UNREAD: usize = 250_000;
/// With so many waiting, further discards are reported without a topic.
const MAX_SAMPLES: usize = 1000;

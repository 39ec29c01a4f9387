//! The stage that makes a message an entry of the streams on its route.

use super::origin::Publication;
use crate::auth::Principal;
use crate::broker::journal::{StreamEntry, StreamId};
use crate::broker::queue::QuotaExceeded;
use crate::broker::routing::{Route, Router};
use crate::broker::turn::Turn;

/// If the store or a stream is full, the publisher is refused. If it cannot be, the streams that miss the message count
/// it, and this returns the others.
#[inline(always)]
pub(super) fn check_streams(
    publication: Publication<'_>,
    route: &Route<'_>,
    router: &Router,
    turn: &mut Turn<'_>,
) -> Result<Option<Vec<StreamId>>, QuotaExceeded> {
    if route.streams().is_empty() {
        return Ok(None);
    }
    let Publication { message, publisher, .. } = publication;
    let size = message.size() * (1 + usize::from(message.retain)) + publisher.client_id.len();
    match publication.fits_store(size, turn) {
        true if !router.streams.is_any_full() => Ok(None),
        fits_store => check_each(publication, route.streams(), fits_store, router, turn).map(Some),
    }
}

#[cold]
fn check_each(
    publication: Publication<'_>,
    ids: &[StreamId],
    fits_store: bool,
    router: &Router,
    turn: &mut Turn<'_>,
) -> Result<Vec<StreamId>, QuotaExceeded> {
    let (Publication { message, origin, .. }, mut open) = (publication, Vec::new());
    let exceeded = if fits_store { QuotaExceeded::Stream } else { QuotaExceeded::Store };
    for stream in ids.iter().filter_map(|&id| router.streams.get(id)) {
        if fits_store && (!stream.is_full() || origin.is_beyond_stream_limits()) {
            open.push(stream.id);
        } else if origin.can_be_refused() {
            return Err(exceeded);
        } else {
            stream.discard_over_quota(message, || exceeded.example(message), turn);
        }
    }
    Ok(open)
}

#[inline]
pub(super) fn entry<'a>(publication: Publication<'a>, principal: &'a Principal, turn: &Turn<'_>) -> StreamEntry<'a> {
    StreamEntry {
        wall_offset: turn.observers.wall_offset.get(),
        publisher: &publication.publisher.client_id,
        user: principal.identity.user(),
        dead_letter: None,
        message: *publication.message,
    }
}

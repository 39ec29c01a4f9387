//! The stage that makes a message an entry of the streams on its route.

use super::origin::Publication;
use crate::auth::Principal;
use crate::broker::journal::{StreamEntry, StreamId};
use crate::broker::queue::QuotaExceeded;
use crate::broker::routing::{Route, Router};
use crate::broker::turn::Turn;

/// The streams that get the message. If the store is full, its publisher is refused, or else the streams count it.
#[inline(always)]
pub(super) fn check_streams<'a>(
    publication: Publication<'_>,
    route: &'a Route<'_>,
    router: &Router,
    turn: &Turn<'_>,
) -> Result<&'a [StreamId], QuotaExceeded> {
    let Publication { message, publisher, origin, .. } = publication;
    let size = || message.size() * (1 + usize::from(message.retain)) + publisher.client_id.len();
    if route.streams().is_empty() || publication.fits_store(size(), turn) {
        return Ok(route.streams());
    } else if origin.can_be_refused() {
        return Err(QuotaExceeded::Store);
    }
    for stream in route.streams().iter().filter_map(|&id| router.streams.get(id)) {
        stream.discard_over_quota(message, || QuotaExceeded::Store.example(message), turn);
    }
    Ok(&[])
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

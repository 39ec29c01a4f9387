//! Subscriptions that are cursors in streams. They count among a session's filters, and are not in the trie.

use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use crate::broker::journal::{Health, Start};
use crate::broker::session::Session;
use crate::broker::stream::Stream;
use crate::mqtt::{BadReplay, Bound, ReplayFilter, SubscriptionOptions};

/// The stream that a new subscription reads, and where it begins.
pub(super) fn locate(filter: &str, cx: &mut Context<'_, '_>) -> Result<(Arc<Stream>, Start), BadReplay> {
    let replay = ReplayFilter::parse(filter).unwrap_or(Err(BadReplay::Malformed))?;
    let stream = cx.router.streams.named(replay.stream()).filter(|stream| stream.definition().limits.is_some());
    let stream = stream.ok_or_else(|| BadReplay::NoStream(replay.stream().into()))?;
    let (end, now) = (stream.next_offset(cx.turn), cx.turn.now);
    match replay.from {
        Bound::Offset(offset) if offset > end => return Err(BadReplay::BeyondEnd(end)),
        Bound::Time(time) if time > now.shifted(cx.turn.observers.wall_offset.get()) + CLOCK_ERROR => {
            return Err(BadReplay::Future);
        }
        _ => {}
    }
    // A time is looked for among the entries that are committed, and reading begins behind the SUBACK.
    if cx.turn.health() != Health::Stalled {
        cx.turn.require_commit();
    }
    Ok((stream, Start::of(replay.from, end, now)))
}

/// `number` is for the cursor. The start is the cursor's position, and whether the store has that.
pub(super) fn start(
    session: &Arc<Session>,
    (filter, options): (&str, SubscriptionOptions),
    (number, stream): (u64, &Stream),
    start: (Start, bool),
) {
    if let Some(replay) = ReplayFilter::of(filter) {
        stream.add_reader(number, session, filter);
        session.lock().start_replay((number, stream.id), (filter, replay), options, start);
    }
}

/// Returns whether the subscription was a cursor.
pub(super) fn stop(session: &Arc<Session>, filter: &str, cx: &Context<'_, '_>) -> bool {
    let Some((number, id)) = ReplayFilter::of(filter).and_then(|_| session.lock().cancel_replay(filter)) else {
        return false;
    };
    if let Some(stream) = cx.router.streams.get(id) {
        stream.remove_reader(number, cx.turn);
    }
    true
}

/// How far a client's clock may be ahead. A time within this stands for the present.
const CLOCK_ERROR: Duration = Duration::from_mins(5);
pub(super) const MAX_REPLAYS: usize = 1000;

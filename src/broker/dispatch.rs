//! Handing queues and streams what the store has committed or fetched.
//!
//! Stored messages reach their queues only here, after the commit and in log order. So queue order is recovery order,
//! and nobody sees a message that a crash could undo.

use std::sync::Arc;

use super::consumer::Consumer;
use super::dead_letters;
use super::discarding::discard_late;
use super::journal::{Commit, Fetched, Lsn, Recipient, Record, SessionId};
use super::stream::Streams;
use super::turn::Turn;
use crate::mqtt::RoutedMessage;

/// A commit that is being handed out, a piece at a time so that other tasks run in between.
pub struct Dispatch {
    commit: Arc<Commit>,
    offset: usize,
}

impl Dispatch {
    pub fn new(commit: Arc<Commit>) -> Self {
        Self { commit, offset: 0 }
    }

    /// Hands out the next piece. Returns true after the last, and the commit is then to be announced.
    pub fn advance(&mut self, streams: &Streams, turn: &mut Turn<'_>) -> bool {
        // Neighbouring records are often for the same queue.
        let mut last: Option<(SessionId, Arc<dyn Consumer>)> = None;
        let all_streams = (!self.commit.batch.streamed.is_empty()).then(|| streams.all());
        while turn.work < WORK_PER_TURN {
            let Some((first, record)) = self.commit.batch.next_record(&mut self.offset) else {
                all_streams.inspect(|_| streams.update_fullness(turn));
                return true;
            };
            if let (Record::Streamed { streams: ids, entry, .. }, Some(streams)) = (&record, &all_streams) {
                ids.iter().filter_map(|id| streams.get(id)).for_each(|stream| stream.handle_committed(entry, turn));
            }
            let Some((recipients, message)) = record.queued() else { continue };
            let mut routed = RoutedMessage::borrowed(*message);
            for (lsn, Recipient { session, options }) in (first.0..).map(Lsn).zip(recipients) {
                turn.work += 1;
                if last.as_ref().is_none_or(|(id, _)| id != session) {
                    last = turn.env.consumer(*session).map(|consumer| (*session, consumer));
                }
                match &last {
                    Some((_, consumer)) => consumer.clone().handle_committed(lsn, &mut routed, options, turn),
                    None => discard_late(*session, message, options, turn),
                }
            }
        }
        false
    }
}

pub fn deliver_fetched(fetched: Fetched, turn: &mut Turn<'_>) {
    if fetched.fetch.owner == dead_letters::COPIER {
        dead_letters::handle_fetched(fetched, turn);
    } else if let Some(consumer) = turn.env.consumer(fetched.fetch.owner) {
        consumer.handle_fetched(fetched, turn);
    }
}

const WORK_PER_TURN: usize = 16_384;

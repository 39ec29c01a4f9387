//! The state in pieces, which are taken while the log goes on. The order of variants and fields is a format.
//!
//! The pieces show the state as it was at the start, but for the retained messages. Some of those may be newer, which does
//! no harm, since a reader goes on with the log.

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::state::{ControlState, Summary};
use crate::broker::cluster::keys::ClientKey;
use crate::broker::cluster::routes::RouteKey;
use crate::broker::journal::{PartitionId, Request, record};
use crate::broker::retained::Retained;
use crate::mqtt::MessageRef;

#[derive(Serialize, Deserialize)]
pub enum StatePiece<'a> {
    Summary(Box<Summary>),
    Requests(Vec<Request>),
    Claims(Vec<(ClientKey, PartitionId)>),
    Routes(Vec<((RouteKey, PartitionId), ())>),
    /// Each with its publisher.
    Retained(#[serde(borrow)] Vec<(&'a str, MessageRef<'a>)>),
}

/// A state has one at a time.
pub struct StateSnapshot<'a> {
    state: &'a RwLock<ControlState>,
    retained: &'a RwLock<Retained>,
    /// That of the last entry that it covers.
    pub position: u64,
    next: Option<Next>,
}

enum Next {
    Summary(Box<Summary>, Vec<Request>),
    Requests(Vec<Request>),
    Claims(Option<ClientKey>),
    Routes(Option<(RouteKey, PartitionId)>),
    /// From this topic on.
    Retained(Vec<u8>),
}

impl<'a> StateSnapshot<'a> {
    /// `retained` must have all that the entries which `state` has applied say.
    pub fn begin(state: &'a RwLock<ControlState>, retained: &'a RwLock<Retained>) -> Self {
        let locked = &mut *state.write();
        locked.claims.begin_snapshot();
        locked.routes.all.begin_snapshot();
        let next = Some(Next::Summary(locked.summary.clone().into(), locked.requests.iter().collect()));
        Self { state, retained, position: locked.summary.position, next }
    }

    /// Appends the next piece, if there is one, and returns whether there was.
    pub fn add_piece(&mut self, out: &mut Vec<u8>) -> bool {
        let Some(next) = self.next.take() else { return false };
        let piece;
        (piece, self.next) = match next {
            Next::Summary(summary, requests) => (StatePiece::Summary(summary), Some(Next::Requests(requests))),
            Next::Requests(mut rest) => {
                let some = rest.split_off(rest.len().saturating_sub(ENTRIES));
                (
                    StatePiece::Requests(some),
                    Some(if rest.is_empty() { Next::Claims(None) } else { Next::Requests(rest) }),
                )
            }
            Next::Claims(after) => {
                let (some, last) = self.state.read().claims.snapshot_piece(after, ENTRIES);
                (StatePiece::Claims(some), Some(last.map_or(Next::Routes(None), |_| Next::Claims(last))))
            }
            Next::Routes(after) => {
                let (some, last) = self.state.read().routes.all.snapshot_piece(after, ENTRIES);
                (StatePiece::Routes(some), Some(last.map_or(Next::Retained(Vec::new()), |_| Next::Routes(last))))
            }
            Next::Retained(from) => {
                self.add_retained(&from, out);
                return true;
            }
        };
        record::encode(&piece, out);
        true
    }

    fn add_retained(&mut self, from: &[u8], out: &mut Vec<u8>) {
        let (retained, mut some, mut bytes) = (self.retained.read(), Vec::new(), 0);
        let mut entries = retained.starting_at(from).peekable();
        while let Some(entry) = entries.next_if(|_| bytes < RETAINED_BYTES) {
            bytes += entry.message.view().size();
            some.push((&*entry.publisher, entry.message.view()));
        }
        self.next = entries.next().map(|entry| Next::Retained(entry.message.topic().into()));
        record::encode(&StatePiece::Retained(some), out);
    }
}

impl Drop for StateSnapshot<'_> {
    fn drop(&mut self) {
        let state = &mut *self.state.write();
        state.claims.end_snapshot();
        state.routes.all.end_snapshot();
    }
}

impl StatePiece<'_> {
    pub fn restore(self, state: &mut ControlState, retained: &mut Retained) {
        match self {
            Self::Summary(summary) => state.summary = *summary,
            Self::Requests(requests) => requests.iter().for_each(|request| state.requests.replay(request)),
            Self::Claims(claims) => {
                claims.into_iter().for_each(|(client, holder)| _ = state.claims.set(client, Some(holder)))
            }
            Self::Routes(routes) => {
                routes.into_iter().for_each(|((key, partition), ())| state.routes.set(key, partition, true))
            }
            Self::Retained(all) => {
                all.iter().for_each(|(publisher, message)| _ = retained.store(message, &(*publisher).into()))
            }
        }
    }
}

const ENTRIES: usize = 8192;
const RETAINED_BYTES: usize = 128 * 1024;

//! Reading from the store the messages that a session has in flight, so that they can move with it.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::broker::consumer::Consumer;
use crate::broker::journal::{Fetch, Fetched, SessionId, Wanted};
use crate::broker::queue::Queue;
use crate::broker::session::{Loaded, Session};
use crate::broker::turn::Turn;

pub struct Loader {
    /// The owner of its requests to the store.
    id: SessionId,
    answers: Arc<Answers>,
}

/// What has been read, and whether a request is out.
#[derive(Default)]
struct Answers(Mutex<(Loaded, bool)>);

impl Loader {
    pub fn new(id: SessionId) -> Self {
        Self { id, answers: Arc::default() }
    }

    /// Asks for more if it has to. Returns whether it has all.
    pub fn load(&self, session: &Arc<Session>, turn: &Turn<'_>) -> bool {
        let (loaded, is_fetching) = &mut *self.answers.0.lock();
        let positions = session.lock().unloaded(loaded);
        let Some(store) = turn.env.store.as_ref().filter(|_| !positions.is_empty()) else { return true };
        if !*is_fetching {
            store.consumers.insert(self.id, self.answers.clone());
            let wanted = Wanted::Resend { positions, bytes: Queue::fetch_size(turn) };
            *is_fetching = turn.backend.fetch(Fetch { owner: self.id, ..Fetch::new(session.id, wanted) });
        }
        false
    }

    pub fn close(self, turn: &Turn<'_>) -> Loaded {
        turn.env.store.as_ref().and_then(|store| store.consumers.remove(&self.id));
        std::mem::take(&mut self.answers.0.lock().0)
    }
}

impl Consumer for Answers {
    fn handle_fetched(self: Arc<Self>, Fetched { fetch, through, entries, .. }: Fetched, _: &mut Turn<'_>) {
        let (loaded, is_fetching) = &mut *self.0.lock();
        if let Wanted::Resend { positions, .. } = fetch.wanted {
            loaded.extend(positions.into_iter().filter(|&lsn| lsn <= through).map(|lsn| (lsn, None)));
        }
        loaded.extend(entries.into_iter().map(|(lsn, delivery)| (lsn, Some(delivery))));
        *is_fetching = false;
    }
}

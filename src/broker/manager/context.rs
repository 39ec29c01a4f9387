//! What the manager works on, beside its own state.

use parking_lot::RwLockWriteGuard;

use crate::broker::routing::{Router, Subscriptions};
use crate::broker::turn::Turn;

pub struct Context<'a, 't> {
    pub router: &'a Router,
    pub turn: &'a mut Turn<'t>,
    trie: Option<RwLockWriteGuard<'a, Subscriptions>>,
}

impl<'a, 't> Context<'a, 't> {
    pub(super) fn new(router: &'a Router, turn: &'a mut Turn<'t>) -> Self {
        Self { router, turn, trie: None }
    }

    /// Locks publishers out until [`Self::unlock_trie`]. Taking the lock means waiting for them, so changes that follow
    /// each other share it.
    pub(super) fn trie(&mut self) -> &mut Subscriptions {
        self.trie.get_or_insert_with(|| self.router.subscriptions.write())
    }

    pub(super) fn unlock_trie(&mut self) {
        self.trie = None;
    }

    /// Whether the turn may go on. Its worker has connections to serve too.
    pub fn has_time(&self) -> bool {
        self.turn.work < WORK_PER_TURN
    }

    /// Uses up the turn, after work whose cost is not known.
    pub fn end_turn(&mut self) {
        self.turn.work += WORK_PER_TURN;
    }
}

const WORK_PER_TURN: usize = 8192;

//! The sessions by client id, with their deadlines.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::fast::RandomState;

use super::filters::Filters;
use crate::auth::Principal;
use crate::base::Timestamp;
use crate::broker::journal::WillRef;
use crate::broker::recovered::StoredSession;
use crate::broker::session::{PeerKind, Session};
use crate::broker::turn::Turn;
use crate::mqtt::Message;
use crate::observe::short;

pub(super) struct Registry {
    /// In parts, so that neither growing the table nor listing it holds up a worker.
    parts: Vec<HashMap<Arc<str>, Box<Registration>>>,
    hasher: RandomState,
    pub bridges: BTreeSet<Arc<str>>,
    /// Each client id that has a user, behind a hash of the user's name. Only a broker with the directory pays for it.
    by_user: Option<BTreeSet<(u64, Arc<str>)>>,
    /// For each offline session, when its Will is due or else when it ends.
    pub deadlines: BTreeSet<(Timestamp, Arc<str>)>,
    /// The sum of [`Registration::size`].
    pub size: u64,
}

/// What the manager knows of one session.
pub(super) struct Registration {
    pub session: Arc<Session>,
    pub filters: Filters,
    /// The Session Expiry Interval in seconds.
    pub expiry: u32,
    /// What it counts towards `limits.max_sessions_size`.
    pub size: u32,
    /// `None` while a client is connected. During `restart_grace` it is the end of that, which is stored with it.
    pub offline_since: Option<Timestamp>,
    pub will: Option<Box<Will>>,
}

#[derive(Clone)]
pub struct Will {
    pub message: Message,
    /// The Will Delay Interval in seconds.
    pub delay: u32,
}

impl Default for Registry {
    fn default() -> Self {
        let parts = (0..PARTS).map(|_| HashMap::default()).collect();
        let (hasher, bridges, deadlines) = Default::default();
        Self { parts, hasher, bridges, by_user: None, deadlines, size: 0 }
    }
}

impl Registry {
    pub fn get(&self, client_id: &str) -> Option<&Registration> {
        self.parts[self.part(client_id)].get(client_id).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, client_id: &str) -> Option<&mut Registration> {
        let part = self.part(client_id);
        self.parts[part].get_mut(client_id).map(Box::as_mut)
    }

    /// Gives the client id's registration this `size`, for a session that is about to get this `principal`. A new one
    /// is offline and never expires.
    pub fn get_or_insert(
        &mut self,
        client_id: &Arc<str>,
        principal: &Principal,
        size: u32,
        new: impl FnOnce() -> Arc<Session>,
    ) -> &mut Registration {
        self.move_in_index(client_id, Some(principal));
        let part = self.part(client_id);
        let registration = self.parts[part].entry(client_id.clone()).or_insert_with(|| {
            let (session, filters, offline_since) = (new(), Filters::default(), Some(Timestamp(0)));
            self.bridges.extend((session.kind == PeerKind::Bridge).then(|| client_id.clone()));
            Box::new(Registration { session, filters, expiry: u32::MAX, size: 0, offline_since, will: None })
        });
        self.size = self.size - u64::from(registration.size) + u64::from(size);
        registration.size = size;
        registration
    }

    pub fn remove(&mut self, client_id: &Arc<str>) -> Option<Box<Registration>> {
        self.cancel_deadline(client_id);
        self.move_in_index(client_id, None);
        let part = self.part(client_id);
        let registration = self.parts[part].remove(client_id)?;
        self.size -= u64::from(registration.size);
        self.bridges.remove(client_id);
        Some(registration)
    }

    pub fn index_users(&mut self) {
        let entry =
            |Registration { session, .. }: &Registration| self.index_entry(&session.principal(), &session.client_id);
        if self.by_user.is_none() {
            self.by_user = Some(self.parts().flatten().filter_map(entry).collect());
        }
    }

    /// The user's sessions, or `None` if there is no index. Rarely, another user's are among them.
    pub fn of_user(&self, user: &str) -> Option<impl Iterator<Item = &Registration> + use<'_>> {
        let key = self.hasher.hash_one(user);
        let entries = self.by_user.as_ref()?.range((key, Arc::default())..).take_while(move |(other, _)| *other == key);
        Some(entries.filter_map(|(_, client_id)| self.get(client_id)))
    }

    fn move_in_index(&mut self, client_id: &Arc<str>, new: Option<&Principal>) {
        let Some(mut index) = self.by_user.take() else { return };
        let session = self.get(client_id).map(|registration| &registration.session);
        if let Some(entry) = session.and_then(|session| self.index_entry(&session.principal(), client_id)) {
            index.remove(&entry);
        }
        let client_id = session.map_or(client_id, |session| &session.client_id);
        index.extend(new.and_then(|principal| self.index_entry(principal, client_id)));
        self.by_user = Some(index);
    }

    fn index_entry(&self, principal: &Principal, client_id: &Arc<str>) -> Option<(u64, Arc<str>)> {
        Some((self.hasher.hash_one(principal.identity.user()?), client_id.clone()))
    }

    /// Must precede any change to what the deadline rests on. Returns whether the client id has a session.
    pub fn cancel_deadline(&mut self, client_id: &Arc<str>) -> bool {
        let deadline = self.get(client_id).map(Registration::deadline);
        deadline.map(|deadline| self.deadlines.remove(&(deadline, client_id.clone()))).is_some()
    }

    pub fn next_deadline(&self) -> Timestamp {
        self.deadlines.first().map_or(Timestamp::NEVER, |(deadline, _)| *deadline)
    }

    /// A client id whose deadline has come.
    pub fn due(&self, now: Timestamp) -> Option<Arc<str>> {
        self.deadlines.first().filter(|(deadline, _)| *deadline <= now).map(|(_, client_id)| client_id.clone())
    }

    pub fn len(&self) -> usize {
        self.parts.iter().map(HashMap::len).sum()
    }

    pub fn parts(&self) -> impl Iterator<Item = impl Iterator<Item = &Registration>> {
        self.parts.iter().map(|part| part.values().map(Box::as_ref))
    }

    fn part(&self, client_id: &str) -> usize {
        self.hasher.hash_one(client_id) as usize % PARTS
    }
}

impl Registration {
    pub fn is_online(&self) -> bool {
        self.offline_since.is_none()
    }

    /// Takes back what the store kept, apart from subscriptions. If its client was connected, that is over now.
    pub fn restore(&mut self, stored: &mut StoredSession, turn: &mut Turn<'_>) {
        self.session.lock().restore(stored, turn);
        self.will = stored.will.take().map(|(delay, message)| Box::new(Will { message, delay }));
        let lost_at = self.end_of_grace(turn);
        (self.expiry, self.offline_since) = (stored.expiry, stored.offline_since.or(Some(lost_at)));
        if stored.offline_since.is_none() && (stored.expiry > 0 || lost_at > turn.now) {
            self.record_description(turn);
        }
    }

    /// When a connection counts as lost that a stop or a crash has ended. The grace is only for those with a Will.
    fn end_of_grace(&self, turn: &Turn<'_>) -> Timestamp {
        if self.will.is_some() { turn.now + turn.settings.sessions.restart_grace } else { turn.now }
    }

    /// For a connection that a stop has ended. If its Will is to wait, the store is left to say that it is connected, as
    /// after a crash, and this returns true.
    pub fn leave_for_next_start(&mut self, turn: &mut Turn<'_>) -> bool {
        let size = self.will.as_ref().map_or(0, |will| will.message.view().size());
        let fits = size <= SMALL_WILL || turn.reserve_has_room(size);
        let waits = self.end_of_grace(turn) > turn.now && fits && self.session.lock().is_stored();
        if waits && size > SMALL_WILL {
            // The store may have had no room for it when its client connected.
            self.offline_since = None;
            self.record_description(turn);
        }
        if waits {
            self.offline_since = Some(turn.now + LONGER_THAN_A_STOP);
        }
        waits
    }

    pub fn is_in_grace(&self, turn: &Turn<'_>) -> bool {
        !turn.settings.sessions.restart_grace.is_zero() && self.offline_since.is_some_and(|since| since > turn.now)
    }

    pub fn ends_at(&self) -> Timestamp {
        let since = self.offline_since.filter(|_| self.expiry != u32::MAX);
        since.map_or(Timestamp::NEVER, |since| since.plus_seconds(self.expiry))
    }

    /// When the Will is due, or else when the session ends.
    pub fn deadline(&self) -> Timestamp {
        let will_due = self.offline_since.zip(self.will.as_ref()).map(|(since, will)| since.plus_seconds(will.delay));
        will_due.unwrap_or(Timestamp::NEVER).min(self.ends_at())
    }

    /// Tells the store of the session as it is now.
    pub fn record_description(&self, turn: &mut Turn<'_>) {
        let will = self.will.as_ref().map(|will| WillRef { delay: will.delay, message: will.message.view() });
        let size = |will: &WillRef<'_>| will.message.size();
        let will =
            will.filter(|will| size(will) <= SMALL_WILL || is_stored_will(&self.session.client_id, size(will), turn));
        self.session.lock().record_description(self.expiry, self.offline_since, will, turn);
    }
}

/// Whether the store has room for a Will. If not, it is published all the same unless the broker is killed first.
pub fn is_stored_will(client_id: &str, size: usize, turn: &Turn<'_>) -> bool {
    let fits = turn.reserve_has_room(size);
    if !fits && turn.observers.fault_log.admits() {
        tracing::warn!(client = short(client_id), size, "the store is full: a Will is kept in memory alone");
    }
    fits
}

/// The memory that a session is estimated to take. One that ends with its connection counts only a large Will, since the
/// limits on connections bound the rest.
pub fn session_size(client_id: &str, principal: &Principal, expiry: u32, will: Option<&Will>) -> u32 {
    let names = client_id.len() + principal.identity.user().map_or(0, str::len);
    let will = will.map_or(0, |will| will.message.view().size());
    (if expiry > 0 { 1280 + 2 * names + will } else { will.saturating_sub(SMALL_WILL) }) as u32
}

const LONGER_THAN_A_STOP: Duration = Duration::from_hours(24);

const PARTS: usize = 256;

/// A Will of up to so many bytes is taken whatever the limits.
const SMALL_WILL: usize = 2048;

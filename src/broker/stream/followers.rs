//! One stream, and handing its new entries to the cursors that have caught up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::broker::cluster::Signal;
use crate::broker::discarding::Addressee;
use crate::broker::journal::{Page, PageItem, StreamDefinition, StreamEntry, StreamId, StreamQuery};
use crate::broker::recovered::StoredStream;
use crate::broker::routing::{Slot, Trie};
use crate::broker::session::Session;
use crate::broker::turn::Turn;
use crate::mqtt::{MessageRef, ReplayFilter, TopicFilter};
use crate::observe::{Discard, DiscardCounts};

pub struct Stream {
    pub id: StreamId,
    pub name: Arc<str>,
    /// Its end when the broker started.
    pub(super) recovered_end: u64,
    /// Its end as last heard, if another partition of a cluster keeps it.
    remote_end: AtomicU64,
    /// Whether it keeps what a sink has not written at any size, and whether it has no room beside that.
    pub(super) is_held_firmly: AtomicBool,
    pub(super) is_full: AtomicBool,
    has_grown: Notify,
    state: Mutex<StreamState>,
}

#[derive(Default)]
pub(super) struct StreamState {
    pub definition: StreamDefinition,
    pub filters: Vec<String>,
    /// The offset of the next entry to be committed.
    end: u64,
    /// A sink waits for the next entry.
    is_awaited: bool,
    /// By the numbers of their cursors.
    readers: BTreeMap<u64, Reader>,
    followers: Trie<Followers>,
    follower_count: usize,
    /// The end when the followers' positions were last recorded.
    recorded_end: u64,
    discards: Option<Arc<DiscardCounts>>,
}

/// A subscription that is a cursor in the stream.
#[derive(Clone)]
pub struct Reader {
    pub session: Arc<Session>,
    pub filter: Arc<str>,
    is_follower: bool,
}

/// The cursors that follow with one pattern, by their numbers.
#[derive(Default)]
struct Followers(BTreeMap<u64, Arc<Session>>);

impl Slot for Followers {
    fn is_vacant(&self) -> bool {
        self.0.is_empty()
    }
}

impl Stream {
    pub(super) fn new(id: StreamId, StoredStream { definition, end }: StoredStream) -> Arc<Self> {
        let (name, state) =
            (definition.name.as_str().into(), StreamState { definition, end, ..StreamState::default() });
        let (is_held_firmly, is_full, has_grown) = (false.into(), false.into(), Notify::new());
        Arc::new(Self {
            id,
            name,
            recovered_end: end,
            remote_end: 0.into(),
            is_held_firmly,
            is_full,
            has_grown,
            state: state.into(),
        })
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, StreamState> {
        self.state.lock()
    }

    pub fn definition(&self) -> StreamDefinition {
        self.lock().definition.clone()
    }

    pub fn filters(&self) -> Vec<String> {
        self.lock().filters.clone()
    }

    /// The offset that the next entry to reach the journal gets.
    pub fn next_offset(&self, turn: &Turn<'_>) -> u64 {
        let here = self.recovered_end + turn.journal().map_or(0, |journal| journal.streamed(self.id));
        here.max(self.remote_end.load(Relaxed))
    }

    /// For a stream that another partition of a cluster keeps.
    pub fn note_remote_end(&self, end: u64) {
        self.remote_end.fetch_max(end, Relaxed);
    }

    pub fn remote_end(&self) -> u64 {
        self.remote_end.load(Relaxed)
    }

    /// For such a stream, the offset of the next entry that its followers here need, if there are any.
    pub fn followed_from(&self) -> Option<u64> {
        let state = self.lock();
        (state.follower_count > 0).then_some(state.end)
    }

    /// Gives them the entries from that offset on.
    pub fn handle_followed(&self, from: u64, page: &Page, turn: &mut Turn<'_>) {
        for item in page.iter().zip(from..) {
            let state = &mut *self.lock();
            match item {
                (_, expected) if expected != state.end => return,
                (PageItem::Entry(offset, entry), _) if offset == state.end => {
                    self.hand_to_followers(state, &entry, turn)
                }
                // Each is told of the gap when it reads by itself.
                _ => {
                    for (number, reader) in state.readers.clone().into_iter().filter(|(_, reader)| reader.is_follower) {
                        reader.session.lock().stop_following(number, state.end, turn);
                        state.set_following(number, false, turn);
                    }
                    return;
                }
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.is_full.load(Relaxed)
    }

    /// Resolves once the entry at `offset` is committed.
    pub async fn until_committed(&self, offset: u64) {
        loop {
            let has_grown = self.has_grown.notified();
            {
                let state = &mut *self.lock();
                if state.end > offset {
                    return;
                }
                state.is_awaited = true;
            }
            has_grown.await;
        }
    }

    /// Each reader, with the offset that it has got to if that is known.
    pub fn readers(&self) -> Vec<(Reader, Option<u64>)> {
        let state = self.lock();
        let (readers, end) = (state.readers.clone(), state.end);
        drop(state);
        let with_offset = |(number, reader): (u64, Reader)| {
            let offset = reader.session.lock().replay_offset(number, end);
            (reader, offset)
        };
        readers.into_iter().map(with_offset).collect()
    }

    pub fn add_reader(&self, number: u64, session: &Arc<Session>, filter: &str) {
        self.lock()
            .readers
            .insert(number, Reader { session: session.clone(), filter: filter.into(), is_follower: false });
    }

    pub fn remove_reader(&self, number: u64, turn: &Turn<'_>) {
        let mut state = self.lock();
        state.set_following(number, false, turn);
        state.readers.remove(&number);
    }

    /// Takes its next entry, which has just been committed.
    #[inline]
    pub fn handle_committed(&self, entry: &StreamEntry<'_>, turn: &mut Turn<'_>) {
        self.hand_to_followers(&mut self.lock(), entry, turn);
    }

    #[inline]
    fn hand_to_followers(&self, state: &mut StreamState, entry: &StreamEntry<'_>, turn: &mut Turn<'_>) {
        let (offset, mut fallen_behind) = (state.end, Vec::new());
        state.end += 1;
        turn.work += 1;
        if std::mem::take(&mut state.is_awaited) {
            self.has_grown.notify_waiters();
        }
        state.followers.matches(entry.message.topic(), &mut |Followers(followers)| {
            turn.work += followers.len();
            let left = followers
                .iter()
                .filter(|&(&number, session)| !session.lock().take_stream_entry(number, offset, entry, turn));
            fallen_behind.extend(left.map(|(&number, _)| number));
        });
        fallen_behind.into_iter().for_each(|number| state.set_following(number, false, turn));
    }

    /// Takes the store's answer to a cursor. Commits come through the same task, so none falls between the page and
    /// the cursor's following.
    pub(super) fn handle_page(&self, number: u64, query: &StreamQuery, page: Page, turn: &mut Turn<'_>) {
        let state = &mut *self.lock();
        // The entries of a stream in another partition come only while it has followers here.
        let unfollowed =
            turn.partition.filter(|partition| !partition.has_stream(&self.name) && state.follower_count == 0);
        if unfollowed.is_some() {
            state.end = if page.is_last { page.next } else { u64::MAX };
        }
        let Some(reader) = state.readers.get(&number) else { return };
        let mut session = reader.session.lock();
        let follows = session.take_page(number, query, page, state.end, turn);
        session.read_streams(turn);
        drop(session);
        state.set_following(number, follows, turn);
        if let Some(partition) = unfollowed.filter(|_| follows) {
            partition.cluster.signal(Signal::Follow(partition.id, self.id));
        }
    }

    /// Records where followers stand, whenever the stream has moved on by half of what it holds. Otherwise, after a
    /// restart, one that nothing has matched for long would seem to have been overtaken.
    pub(super) fn record_followers(&self, first: u64, turn: &mut Turn<'_>) {
        let state = &mut *self.lock();
        if first > 0 && state.follower_count > 0 && state.recorded_end < first.midpoint(state.end) {
            state.recorded_end = state.end;
            for (&number, reader) in state.readers.iter().filter(|(_, reader)| reader.is_follower) {
                reader.session.lock().pass_replay_to(number, state.end, turn);
            }
        }
    }

    /// Counts a message that a full store or stream has no room for, and whose publisher cannot be told.
    #[cold]
    pub fn discard_over_quota(&self, message: &MessageRef<'_>, example: impl FnOnce() -> String, turn: &Turn<'_>) {
        let (name, state) = (ReplayFilter::topic_of(&self.name).into(), &mut *self.lock());
        let mut addressee = Addressee { name: &name, counts: &mut state.discards };
        addressee.count_on(Discard::OverQuota, message.topic, turn);
        addressee.set_example(Discard::OverQuota, example);
    }
}

impl StreamState {
    fn set_following(&mut self, number: u64, follows: bool, turn: &Turn<'_>) {
        let Some(reader) = self.readers.get_mut(&number).filter(|reader| reader.is_follower != follows) else { return };
        let Some((replay, journal)) = ReplayFilter::of(&reader.filter).zip(turn.journal()) else { return };
        reader.is_follower = follows;
        self.follower_count = if follows { self.follower_count + 1 } else { self.follower_count - 1 };
        self.followers.update(TopicFilter::from_validated(replay.pattern), |Followers(followers)| {
            if follows { followers.insert(number, reader.session.clone()) } else { followers.remove(&number) }
        });
        if follows {
            journal.followers.fetch_add(1, Relaxed);
            // What has been written lazily is waited for now.
            journal.commit_now();
        } else {
            journal.followers.fetch_sub(1, Relaxed);
        }
    }
}

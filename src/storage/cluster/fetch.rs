//! Serving queues their messages out of bundles.

use std::sync::Arc;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedReceiver;

use super::bundle_cache::CachedBundle;
use super::error::Result;
use super::node::Node;
use super::sizes::PIECE;
use super::state::{ClusterState, Pointer};
use crate::base::critical;
use crate::broker::dispatch::deliver_fetched;
use crate::broker::journal::{Amount, Fetch, Fetched, Readers, Wanted};
use crate::broker::routing::{Route, Router};
use crate::broker::session::Session;
use crate::broker::turn::Turn;
use crate::mqtt::{Delivery, Message, TopicName};

/// The answer to a queue's request, while its messages are being read.
pub struct Lookup {
    fetched: Fetched,
    /// The entries that a Shared Subscription has given the session, each with its index among those fetched.
    shared: Vec<(usize, Pointer)>,
    /// The answer holds only for as long as this is the session's generation.
    generation: Option<u32>,
}

impl Lookup {
    /// Also returns the pointers whose messages are to be read and added. They span at most `bundles` bundles.
    pub fn begin(fetch: Fetch, state: &ClusterState, bundles: usize) -> (Self, Vec<Pointer>) {
        let (generation, is_skip) = (state.generation(fetch.queue), matches!(fetch.wanted, Wanted::Skip { .. }));
        let (mut unread, through) = state.look_up(&fetch, if is_skip { usize::MAX } else { bundles });
        let mut fetched = Fetched::nothing(fetch, through);
        if let Wanted::Expired { after, sweep } = fetched.fetch.wanted {
            (fetched.amount, fetched.next_expiry) = state.count_expired(&fetched.fetch, after, sweep);
        } else if is_skip {
            unread.drain(..).for_each(|pointer| fetched.amount.add(Amount::one(pointer.size as usize)));
        }
        (Self { fetched, shared: Vec::new(), generation }, unread)
    }

    pub fn add(&mut self, pointer: &Pointer, message: Message) {
        let Fetched { amount, entries, .. } = &mut self.fetched;
        amount.add(Amount::one(pointer.size as usize));
        self.shared.extend(pointer.group().map(|_| (entries.len(), pointer.clone())));
        entries.push((pointer.entry_number, Delivery { message, options: pointer.delivery_options() }));
    }

    /// Gives the session its answer, unless the session has moved meanwhile.
    pub fn deliver(self, state: &Mutex<ClusterState>, router: &Router, turn: &mut Turn<'_>) {
        let Self { fetched, shared, generation } = self;
        let is_current = state.lock().generation(fetched.fetch.queue) == generation;
        // Otherwise the owner is an operator's look at the queue.
        let Some(session) = Session::find(fetched.fetch.owner, turn.env) else { return deliver_fetched(fetched, turn) };
        if !is_current {
            return;
        }
        // Nodes that read only format 1 would not understand that a message is returned.
        let shared = if turn.is_format_1() { Vec::new() } else { shared };
        // The log has no topics. So another reader is found here, before the session's lock rules that out.
        let returnable = Vec::from_iter(shared.iter().map(|(index, pointer)| {
            let topic = fetched.entries[*index].1.message.view().topic();
            (pointer.entry_number, (!session.may_read(topic)).then(|| other_reader(topic, pointer, router, turn)))
        }));
        let mut locked = session.lock();
        if !returnable.is_empty() {
            locked.note_returnable(returnable);
        }
        locked.handle_fetched(fetched, turn);
    }
}

fn other_reader(topic: TopicName<'_>, pointer: &Pointer, router: &Router, turn: &mut Turn<'_>) -> Readers {
    let subscriptions = router.subscriptions.read();
    let mut route = Route::default();
    route.find(topic, &subscriptions, &[]);
    let group = route.groups().iter().find(|group| Some(&group.filter) == pointer.group());
    let reader = group.and_then(|group| group.lock().other_reader(topic, pointer.denied(), turn));
    Readers { denied: Vec::new(), reader }
}

impl Node {
    pub(super) async fn serve_fetches(self: Arc<Self>, mut fetches: UnboundedReceiver<Fetch>) {
        let permits = Arc::new(Semaphore::new(FETCHES));
        while let Some(fetch) = fetches.recv().await
            && let Ok(permit) = permits.clone().acquire_owned().await
        {
            let node = self.clone();
            tokio::spawn(async move {
                node.serve(fetch).await.unwrap_or_else(|cause| (node.fail)(cause));
                drop(permit);
            });
        }
    }

    async fn serve(&self, fetch: Fetch) -> Result {
        let (mut lookup, unread) = Lookup::begin(fetch, &self.state.lock(), BUNDLES);
        let runs = unread.chunk_by(|a, b| a.bundle == b.bundle);
        for (run, bundle) in runs.clone().zip(try_join_all(runs.map(|run| self.bundle(&run[0]))).await?) {
            // The queue finds out by its count that a message was not there.
            for pointer in run {
                let Some(message) = bundle.message(pointer.offset, &self.broker.env.budget) else { continue };
                lookup.add(pointer, message);
            }
        }
        critical(|| lookup.deliver(&self.state, &self.broker.router, &mut self.turn()));
        Ok(())
    }

    async fn bundle(&self, pointer: &Pointer) -> Result<Arc<CachedBundle>> {
        let (sequence, size) = (pointer.bundle, (pointer.size as usize).max(PIECE));
        let (bundle, jetstream) = (self.cache.lock().bundles.entry(sequence).or_default().clone(), &self.log.jetstream);
        let read = || async {
            let bytes = jetstream.retry(|| jetstream.data.get(sequence, size)).await?.unwrap_or_default();
            self.cache.lock().count(sequence, bytes.len());
            Result::Ok(bytes)
        };
        bundle.bytes.get_or_try_init(read).await?;
        Ok(bundle)
    }
}

/// How many requests of queues are served at once, and how many bundles one of them spans.
const FETCHES: usize = 32;
const BUNDLES: usize = 16;

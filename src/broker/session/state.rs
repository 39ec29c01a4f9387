//! What a session holds, and what can be seen of it.

use std::any::Any;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::{Mutex, MutexGuard};

use super::bridge_output::BridgeOutput;
use super::cursor::RetainedCursors;
use super::inbound::InboundIds;
use super::inflight::Inflight;
use super::link::{Eviction, Link, TopicRewrite};
use super::outbox::Outbox;
use super::remote::{GroupCredit, Remote};
use super::replay_cursor::ReplayCursor;
use crate::auth::Principal;
use crate::base::Waiter;
use crate::broker::discarding::Addressee;
use crate::broker::environment::Environment;
use crate::broker::journal::{Amount, SessionId, Step, Urgency};
use crate::broker::queue::{Backlog, Queue, QuotaExceeded, Steps};
use crate::broker::turn::Turn;
use crate::mqtt::{BRIDGE_ID_PREFIX, DeliveryOptions, MessageRef, QoS};
use crate::observe::{ConnectionInfo, Discard, DiscardCounts};

/// The same object whether its client is online or not.
pub struct Session {
    pub id: SessionId,
    pub client_id: Arc<str>,
    pub kind: PeerKind,
    pub lifetime: Lifetime,
    /// Whether its principal may not use some topic. If not, no right has to be checked.
    pub(super) restricted: AtomicBool,
    /// Whether it may be in the schedule of sweeps.
    pub(super) is_swept: AtomicBool,
    state: Mutex<SessionState>,
}

/// Who is at the other end of a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerKind {
    Client,
    /// Another broker, to which this one connects.
    Bridge,
}

/// How long a session can last. It never changes: a session that ends with its connection cannot be resumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// It ends with its connection.
    Connection,
    /// It outlives its connection, and ends with the broker's process.
    Process,
    /// It outlives the broker's process too.
    Durable,
}

pub(super) struct SessionState {
    pub principal: Arc<Principal>,
    pub link: Option<Link>,
    pub inflight: Inflight,
    pub pending: Option<Box<PendingWork>>,
    pub discards: Option<Arc<DiscardCounts>>,
    /// Whether the back end knows of the session.
    pub stored: bool,
    /// Whether the back end is told of each message for the session.
    pub journaled: bool,
    /// In a cluster, present while it moves, and if it stands for a group's member.
    pub remote: Option<Box<Remote>>,
}

/// The part of the state that an idle session does not have, and so takes no memory for.
#[derive(Default)]
pub(super) struct PendingWork {
    pub queue: Queue,
    pub inbound: InboundIds,
    pub retained_cursors: RetainedCursors,
    /// Its subscriptions to streams. They take turns, and the first is next.
    pub replays: VecDeque<ReplayCursor>,
    /// A request for entries of a stream that are to be resent is with the store.
    pub is_reading_resends: bool,
    /// The Shared Subscriptions that had a message when this session had no room for it.
    pub waiting_groups: BTreeSet<SessionId>,
    /// There are messages in flight that the client may not read, for their groups to take back.
    pub has_declined: bool,
    /// In a cluster, for the groups that give it messages.
    pub credits: Vec<GroupCredit>,
    pub steps: Steps,
}

/// A session under its lock.
pub struct LockedSession<'a> {
    pub(super) session: &'a Arc<Session>,
    pub(super) state: MutexGuard<'a, SessionState>,
}

impl PeerKind {
    /// The lowest QoS at which such a peer is sent a retained message. A bridge must not lose one, whatever its rule
    /// says, or the two ends would keep different values.
    pub fn min_retained_qos(self) -> QoS {
        if self == Self::Bridge { QoS::AtLeastOnce } else { QoS::AtMostOnce }
    }

    /// The stored formats have no field for the kind. They keep a bridge under a client id that no client may use.
    pub fn of_stored(client_id: &str) -> Self {
        if client_id.starts_with(BRIDGE_ID_PREFIX) { Self::Bridge } else { Self::Client }
    }
}

impl Session {
    pub fn new(
        id: SessionId,
        client_id: Arc<str>,
        kind: PeerKind,
        lifetime: Lifetime,
        principal: Arc<Principal>,
    ) -> Arc<Self> {
        let restricted = principal.rights.are_restricted().into();
        let state = SessionState {
            principal,
            link: None,
            inflight: Inflight::default(),
            pending: None,
            discards: None,
            stored: false,
            journaled: lifetime == Lifetime::Durable,
            remote: None,
        };
        Arc::new(Self { id, client_id, kind, lifetime, restricted, is_swept: false.into(), state: state.into() })
    }

    /// For a part of the broker that publishes.
    pub fn internal(client_id: &str) -> Arc<Self> {
        Self::standing_for(client_id, Principal::internal(client_id))
    }

    /// The same, with a client's rights.
    pub fn standing_for(client_id: &str, principal: Arc<Principal>) -> Arc<Self> {
        Self::new(SessionId(0), client_id.into(), PeerKind::Client, Lifetime::Connection, principal)
    }

    /// The session that takes from the stored queue with this id, if that is not a group's.
    pub fn find(id: SessionId, env: &Environment) -> Option<Arc<Self>> {
        Arc::<dyn Any + Send + Sync>::downcast(env.consumer(id)?).ok()
    }

    #[inline]
    pub fn is_durable(&self) -> bool {
        self.lifetime == Lifetime::Durable
    }

    #[inline]
    pub fn lock<'a>(self: &'a Arc<Self>) -> LockedSession<'a> {
        LockedSession { session: self, state: self.state.lock() }
    }
}

impl LockedSession<'_> {
    /// What is in the outbox of a connection that is closing.
    pub fn last_outbox(&mut self) -> Outbox {
        self.state.link.as_mut().map(Link::take_outbox).unwrap_or_default()
    }

    /// Asks the connection to close, if there is one.
    pub fn evict(&mut self, eviction: Eviction, turn: &mut Turn<'_>) {
        if let Some(link) = &mut self.state.link {
            // Nothing more is handled for a client that is revoked, so that outranks the rest.
            link.eviction.take_if(|_| matches!(eviction, Eviction::Revoked(_)));
            link.eviction.get_or_insert(eviction);
            link.wake(turn);
        }
    }

    pub fn is_online(&self) -> bool {
        self.state.link.is_some()
    }

    /// How the current connection began, if there is one.
    pub fn connection_info(&self) -> Option<ConnectionInfo> {
        self.state.link.as_ref().map(|link| link.connection_info)
    }

    /// What waits and has not been sent.
    pub fn queued(&self) -> Amount {
        self.state.pending.as_ref().map(|pending| pending.queue.amount()).unwrap_or_default()
    }

    pub fn backlog(&self) -> Backlog {
        let queued = self.state.pending.as_ref().map(|pending| pending.queue.backlog()).unwrap_or_default();
        let mut backlog = Backlog { in_flight: self.state.inflight.len(), ..queued };
        for exchange in self.state.inflight.iter().filter(|exchange| exchange.is_owed()) {
            backlog.unacknowledged.add(Amount::one(exchange.size as usize));
            // The first release did not store when a message in flight was received.
            let received = Some(exchange.received).filter(|_| exchange.size > 0);
            backlog.unacknowledged_since = backlog.unacknowledged_since.into_iter().chain(received).min();
        }
        backlog
    }

    pub fn discarded(&self, reason: Discard) -> u64 {
        self.state.discards.as_ref().map_or(0, |counts| counts.total(reason))
    }

    /// The topic for which the client has been given a Topic Alias.
    pub fn topic_of(&self, alias: u16) -> Option<Box<[u8]>> {
        self.state.link.as_ref()?.topic_of(alias)
    }

    pub fn is_journaled(&self) -> bool {
        self.state.journaled
    }

    pub fn is_stored(&self) -> bool {
        self.state.stored
    }

    /// The client's QoS 2 messages that await PUBREL.
    #[inline]
    pub fn inbound(&mut self) -> &mut InboundIds {
        &mut self.pending().inbound
    }

    pub fn bridge_output(&mut self) -> Option<&mut BridgeOutput> {
        let TopicRewrite::Bridge(output) = self.state.link.as_mut()?.rewrite.as_deref_mut()? else { return None };
        Some(output)
    }

    /// Has `waiter` woken whenever the connection has something new to do.
    pub fn set_waiter(&mut self, waiter: Waiter) {
        if let Some(link) = &mut self.state.link {
            link.waiter = Some(waiter);
        }
    }

    /// Notes that the client is known to publish, and so may have no need to subscribe.
    pub fn note_publisher(&mut self) {
        if let Some(link) = &mut self.state.link {
            link.is_publisher = true;
        }
    }

    pub fn is_publisher(&self) -> bool {
        self.state.link.as_ref().is_some_and(|link| link.is_publisher)
    }

    /// Discards a message that `exceeded` kept out of the queue, and whose publisher cannot be refused.
    #[cold]
    pub fn discard_over_quota(
        &mut self,
        exceeded: QuotaExceeded,
        message: &MessageRef<'_>,
        options: &DeliveryOptions,
        turn: &mut Turn<'_>,
    ) {
        self.discard().message(Discard::OverQuota, message, options, turn);
        self.discard().set_example(Discard::OverQuota, || exceeded.example(message));
    }

    #[inline]
    pub fn discard(&mut self) -> Addressee<'_> {
        Addressee { name: &self.session.client_id, counts: &mut self.state.discards }
    }

    #[inline]
    pub(super) fn pending(&mut self) -> &mut PendingWork {
        self.state.pending.get_or_insert_default()
    }

    pub(super) fn has_overflow(&self) -> bool {
        self.state.link.as_ref().is_some_and(|link| link.overflow_count() > 0)
    }

    /// Notes a change that a durable session must find again after a crash.
    #[inline]
    pub(super) fn step(&mut self, step: &Step<'_>) {
        if self.state.journaled {
            self.pending().steps.push(step);
        }
    }

    /// Gives the journal the steps so far, in one record. The lock keeps a session's records in order.
    pub fn flush(&mut self, turn: &mut Turn<'_>) {
        if self.state.pending.as_ref().is_some_and(|pending| !pending.credits.is_empty()) {
            self.report_room(turn);
        }
        let Some(pending) = &mut self.state.pending else { return };
        let session = self.session.id;
        pending.queue.add_progress(session, &mut pending.steps);
        pending.replays.iter_mut().for_each(|cursor| cursor.add_progress(&mut pending.steps));
        if pending.steps.is_empty() {
            return;
        }
        let point = pending.steps.record(session, Urgency::Lazy, turn);
        if self.state.inflight.set_awaited_commits(point)
            && let Some(journal) = turn.journal()
        {
            journal.commit_now();
        }
    }

    /// Frees the memory of a session that has become idle.
    pub(super) fn shrink(&mut self) {
        self.state.pending.take_if(|pending| {
            let PendingWork {
                queue,
                inbound,
                retained_cursors,
                waiting_groups,
                replays,
                is_reading_resends,
                has_declined,
                credits,
                steps,
            } = &**pending;
            let reads_streams = !replays.is_empty() || *is_reading_resends;
            let owes_groups = !waiting_groups.is_empty() || *has_declined || !credits.is_empty();
            queue.is_idle()
                && inbound.is_empty()
                && retained_cursors.is_empty()
                && !reads_streams
                && !owes_groups
                && steps.is_empty()
        });
    }
}

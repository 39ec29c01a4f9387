//! A session that moves from one partition of a cluster to another.
//!
//! It is in both for a while, and both have its subscriptions. Each message carries the version of the routes that brought
//! it. Those from before the switch reach the old session, which forwards them behind its queue. The later ones reach the
//! new session, which holds them until the old one has finished.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::smallvec;

use super::inflight::Exchange;
use super::remote::Remote;
use super::state::LockedSession;
use crate::auth::Principal;
use crate::broker::cluster::{Item, MovedSession};
use crate::broker::journal::{ClusterRecord, Journal, Lsn, PartitionId, Recipient, Record, Step, Transfer, TransferId};
use crate::broker::queue::{MemoryQueue, Persistence, QueueEntry};
use crate::broker::turn::Turn;
use crate::mqtt::{Delivery, DeliveryOptions, Metadata, QoS, RoutedMessage};
use crate::observe::Discard;

/// What has to be read from the store before a session can be handed over, by its positions.
pub type Loaded = BTreeMap<Lsn, Option<Delivery>>;

impl LockedSession<'_> {
    #[inline]
    pub fn is_leaving(&self) -> bool {
        matches!(self.state.remote.as_deref(), Some(Remote::Leaving(_) | Remote::Left))
    }

    pub fn is_arriving(&self) -> bool {
        matches!(self.state.remote.as_deref(), Some(Remote::Arriving(..)))
    }

    /// Whether the message that is being delivered reaches the session in another partition instead.
    pub(super) fn is_reached_elsewhere(&self, turn: &Turn<'_>) -> bool {
        let is_switched = |transfer| turn.own_partition().cluster.is_switched(transfer, turn.routes_version);
        match self.state.remote.as_deref() {
            Some(Remote::Leaving(_)) => {
                is_switched(TransferId { from: turn.own_partition().id, session: self.session.id })
            }
            Some(Remote::Left) => true,
            Some(&Remote::Arriving(transfer, _)) => !is_switched(transfer),
            Some(Remote::Member(_)) | None => false,
        }
    }

    /// [`Self::offer`] for a session that is moving, or stands for a member. It tells the journal itself.
    #[cold]
    pub(super) fn offer_remotely(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        options: &DeliveryOptions,
        turn: &mut Turn<'_>,
    ) {
        let (is_unstored, can_bypass) =
            (options.qos == QoS::AtMostOnce, self.is_leaving() && self.pending().queue.can_be_bypassed());
        match self.state.remote.as_deref() {
            _ if self.is_reached_elsewhere(turn) => {}
            Some(Remote::Member(_)) => self.give_remotely(&routed.message, options, turn),
            _ if is_unstored && (turn.is_store_overloaded() || turn.env.budget.is_tight()) => {
                self.discard().count_on(Discard::InTransit, routed.message.topic, turn);
            }
            Some(&Remote::Leaving(to)) if can_bypass => {
                turn.send(
                    to,
                    &Item::Forward { session: self.session.id, options: options.clone(), message: routed.message },
                );
            }
            Some(Remote::Leaving(_)) => self.enqueue_and_record(routed, options, turn),
            _ => self.hold(routed, options, turn),
        }
    }

    /// Its publishers are refused early enough for what is on its way to fit the quota.
    #[inline]
    pub(super) fn held_bytes(&self) -> u64 {
        if let Some(Remote::Arriving(_, held)) = self.state.remote.as_deref() { held.bytes() } else { 0 }
    }

    fn hold(&mut self, routed: &mut RoutedMessage<'_>, options: &DeliveryOptions, turn: &mut Turn<'_>) {
        let (Some(Remote::Arriving(_, held)), budget) = (self.state.remote.as_deref_mut(), &turn.env.budget) else {
            return;
        };
        if held.bytes() >= turn.settings.storage.session_quota {
            return self.discard().message(Discard::OverQuota, &routed.message, options, turn);
        }
        held.push(Delivery { message: routed.keep(budget), options: options.clone() }, None, budget);
        if options.qos != QoS::AtMostOnce {
            self.step(&Step::Held { options: options.clone(), message: routed.message });
            self.flush(turn);
        }
    }

    fn enqueue_and_record(&mut self, routed: &mut RoutedMessage<'_>, options: &DeliveryOptions, turn: &mut Turn<'_>) {
        self.pending().queue.push(routed, options, Persistence::Durable, turn);
        let recipients = smallvec![Recipient { session: self.session.id, options: options.clone() }];
        turn.stage(&Record::Publish { repeat_guard: None, request: None, recipients, message: routed.message });
    }

    /// The positions of the messages in flight that only the store has, and that are not `loaded`.
    pub fn unloaded(&self, loaded: &Loaded) -> Vec<Lsn> {
        let positions = self.state.inflight.iter().filter_map(|exchange| exchange.lsn);
        BTreeSet::from_iter(positions.filter(|lsn| !loaded.contains_key(lsn))).into_iter().collect()
    }

    /// Sends all of an offline session but its queue to the partition `to`. `moved` has what the manager knows of it.
    pub fn hand_over(&mut self, to: PartitionId, moved: MovedSession<'_>, loaded: &Loaded, turn: &mut Turn<'_>) {
        let inflight = std::mem::take(&mut self.state.inflight);
        let pending = self.pending();
        let (inbound, cursors) = (std::mem::take(&mut pending.inbound), std::mem::take(&mut pending.retained_cursors));
        let replays = Vec::from_iter(pending.replays.iter().map(|it| (it.filter.clone(), it.stream, it.position)));
        let copies = Vec::from_iter(inflight.iter().map(|exchange| copy_of(exchange, loaded)));

        let mut steps =
            Vec::from_iter(cursors.0.iter().map(|(filter, it)| Step::SendingRetained { filter, from: &it.from }));
        steps.extend(replays.iter().map(|&(ref filter, stream, from)| Step::Replaying { filter, stream, from }));
        for (exchange, copy) in inflight.iter().zip(&copies) {
            let step = moving_step(exchange, copy.as_ref());
            if exchange.is_owed() && matches!(step, Step::Released { .. }) {
                self.discard().count(Discard::Missing, 1, turn);
            }
            steps.push(step);
        }
        turn.send(to, &Item::Session(MovedSession { inbound: inbound.0.into(), steps, ..moved }.into()));
        let (session, transfer) = (self.session.id, Transfer::Leaving(to));
        turn.stage(&Record::Cluster(ClusterRecord::Transfer { session, transfer: Some(transfer) }));
        self.resume_transfer(transfer, Vec::new(), turn);
    }

    pub fn resume_transfer(&mut self, transfer: Transfer, held: Vec<Delivery>, turn: &Turn<'_>) {
        self.state.remote = Some(Box::new(match transfer {
            Transfer::Leaving(to) => {
                // Its client may have other rights by now, which the new session applies.
                self.set_principal(Principal::internal("transfer"));
                Remote::Leaving(to)
            }
            Transfer::Arriving(id) => {
                let mut queue = MemoryQueue::default();
                held.into_iter().for_each(|delivery| queue.push(delivery, None, &turn.env.budget));
                Remote::Arriving(id, queue)
            }
        }));
    }

    /// Forwards about `movable` bytes at most of the queue of a session that is leaving. Returns whether no more
    /// waits, and whether nothing is on its way to the queue either. The caller keeps the records together.
    pub fn forward_queue(&mut self, movable: &mut u64, turn: &mut Turn<'_>) -> (bool, bool) {
        let (Some(&Remote::Leaving(to)), session) = (self.state.remote.as_deref(), self.session.id) else {
            return (true, true);
        };
        while *movable > 0
            && !turn.journal().is_some_and(Journal::is_congested)
            && let Some(QueueEntry { delivery: Delivery { message, options }, .. }) = self.pending().queue.pop()
        {
            *movable = movable.saturating_sub(message.view().size() as u64);
            turn.send(to, &Item::Forward { session, options, message: message.view() });
        }
        self.maintain(turn);
        self.flush(turn);
        turn.submit();
        let queue = &self.pending().queue;
        (queue.is_empty(), queue.can_be_bypassed())
    }

    /// For a session that has forwarded everything, and that nothing is routed to any more. The caller ends it.
    pub fn finish_leaving(&mut self, turn: &mut Turn<'_>) {
        if let (Some(&Remote::Leaving(to)), session) = (self.state.remote.as_deref(), self.session.id) {
            self.state.remote = Some(Remote::Left.into());
            turn.send(to, &Item::Finish(session));
            turn.stage(&Record::End { session });
        }
    }

    /// Takes a message that was routed to the session at its last partition, or that has been held.
    pub fn take_forwarded(&mut self, routed: &mut RoutedMessage<'_>, options: &DeliveryOptions, turn: &mut Turn<'_>) {
        if options.qos != QoS::AtMostOnce {
            self.enqueue_and_record(routed, options, turn);
        } else if routed.message.is_expired(turn.now) {
            self.discard().count_on(Discard::Expired, routed.message.topic, turn);
        } else if self.check_may_read(routed.message.topic(), turn) {
            self.offer_at_qos_0(routed, options, turn);
        }
    }

    /// Its last partition has forwarded everything. The caller keeps the records together.
    pub fn finish_arriving(&mut self, turn: &mut Turn<'_>) {
        for Delivery { message, options } in self.take_held() {
            self.take_forwarded(&mut RoutedMessage::owned(&message), &options, turn);
        }
        turn.stage(&Record::Cluster(ClusterRecord::Transfer { session: self.session.id, transfer: None }));
    }

    /// Ends the arrival, if there is one.
    pub(super) fn take_held(&mut self) -> Vec<Delivery> {
        let arriving = self.state.remote.take_if(|remote| matches!(**remote, Remote::Arriving(..)));
        let Some(Remote::Arriving(_, mut held)) = arriving.map(|remote| *remote) else { return Vec::new() };
        std::iter::from_fn(|| held.pop_front().map(|entry| entry.delivery)).collect()
    }
}

fn copy_of(exchange: &Exchange, loaded: &Loaded) -> Option<Delivery> {
    let resend = exchange.resend.as_ref();
    let in_memory =
        resend.and_then(|resend| Some(Delivery { message: resend.message()?, options: resend.options.clone() }));
    in_memory.or_else(|| loaded.get(&exchange.lsn?)?.clone())
}

/// An exchange whose message is missing ends with PUBREL, as the client may have it from an earlier connection.
fn moving_step<'a>(exchange: &Exchange, copy: Option<&'a Delivery>) -> Step<'a> {
    let &Exchange { id, size, received, ref resend, .. } = exchange;
    match (exchange.stream_entry().zip(resend.as_ref()), copy) {
        _ if !exchange.is_owed() => Step::Released { id },
        (Some(((stream, offset), resend)), _) => {
            let metadata = Metadata { size, received, expiry: None };
            Step::SentReplayed { id, options: resend.options.clone(), stream, offset, metadata }
        }
        (None, Some(Delivery { message, options })) => {
            let group = exchange.shared().map(|from| from.group);
            Step::SentCopy { id, options: options.clone(), group, message: message.view() }
        }
        (None, None) => Step::Released { id },
    }
}

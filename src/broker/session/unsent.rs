//! Messages in flight that the current connection has not been sent: resends, and those that wait for the disk.

use super::inflight::{Exchange, Phase, Resend, ResendFrom};
use super::state::LockedSession;
use crate::auth::{Access, Principal};
use crate::broker::journal::{CommitPoint, Fetched, Journal, Lsn, Wanted};
use crate::broker::queue::Queue;
use crate::broker::turn::Turn;
use crate::mqtt::codec::{Ack, PacketType, ReasonCode};
use crate::mqtt::{QoS, ReplayFilter, RoutedMessage, unmount_name};
use crate::observe::Discard;

impl LockedSession<'_> {
    /// Sends the exchanges that this connection has not been sent, in order and within its limits: those of an earlier
    /// connection, and those that had to wait for the disk.
    pub(super) fn send_unsent(&mut self, turn: &mut Turn<'_>) {
        let committed = turn.committed();
        let is_free = |resend: &Resend| resend.awaited_commit.is_some_and(|awaited_commit| awaited_commit <= committed);
        let (mut index, mut held_up) = (0, false);
        while self.state.inflight.unsent() > 0 && index < self.state.inflight.len() {
            let (has_room, state) = (self.may_send_unsent(), &mut *self.state);
            let Some(link) = &mut state.link else { return };
            let stays_in_flight = state.inflight.update(index, |exchange| {
                match (&exchange.resend, exchange.phase) {
                    _ if exchange.on_wire => return Ok(true),
                    // PUBREL never waits for the window [MQTT-3.3.4-10].
                    (resend, Phase::AwaitingPubComp) if resend.as_deref().is_none_or(is_free) => {
                        Ack::new(PacketType::PubRel, exchange.id, ReasonCode::SUCCESS)
                            .encode(&mut link.outbox.bytes, link.settings.version);
                        exchange.resend = None;
                    }
                    (Some(resend), _) if !held_up && has_room && is_free(resend) && !exchange.is_unloaded() => {
                        // A retained message that was superseded has made way for later ones.
                        let message = resend.message().ok_or(Discard::OverQuota)?;
                        if !may_be_sent(&state.principal, message.topic()) {
                            return Err(Discard::Denied);
                        }
                        let options = link.limit(&resend.options).unwrap_or_else(|| resend.options.clone());
                        let id = Some(exchange.id).filter(|_| options.qos != QoS::AtMostOnce);
                        let dup = exchange.dup && id.is_some();
                        link.write(&mut RoutedMessage::owned(&message), &options, id, dup, turn)?;
                        if id.is_none() {
                            return Ok(false);
                        }
                        exchange.phase = first_phase(options.qos);
                        exchange.unload();
                    }
                    _ => {
                        held_up = true;
                        return Ok(true);
                    }
                }
                (exchange.on_wire, exchange.dup) = (true, true);
                Ok(true)
            });
            match stays_in_flight {
                Ok(true) => index += 1,
                Ok(false) => drop(self.finish(index)),
                Err(Discard::Denied) if self.decline_exchange(index) => {}
                Err(reason) => self.abandon(index, reason, turn),
            }
        }
    }

    /// Leaves a message that the client may not read to the group that it came from, if there is one that may have it.
    fn decline_exchange(&mut self, index: usize) -> bool {
        let is_declined =
            self.state.inflight.get(index).is_some_and(|it| it.shared().is_some() && it.can_be_declined());
        if is_declined {
            // The group's lock comes before the session's, so the connection calls on the group later in its turn.
            self.state.inflight.update(index, |exchange| {
                exchange.on_wire = true;
                exchange.set_declined(true);
            });
            self.pending().has_declined = true;
        }
        is_declined
    }

    /// Discards an exchange that can no longer be sent. If it may be of QoS 2, the client may have it from an earlier
    /// connection, and would take the next message under its identifier for a repeat. So the client is sent PUBREL.
    pub(super) fn abandon(&mut self, index: usize, reason: Discard, turn: &mut Turn<'_>) {
        self.discard_exchange(index, reason, turn);
        self.end_unsent(index, turn);
    }

    pub(super) fn end_unsent(&mut self, index: usize, turn: &mut Turn<'_>) {
        let exchange = self.state.inflight.get(index);
        if exchange.is_none_or(|exchange| !exchange.dup || exchange.phase == Phase::AwaitingPubAck) {
            return drop(self.finish(index));
        }
        self.await_pubcomp(index);
        self.flush(turn);
        let awaited_commit = Some(turn.journal().map_or(CommitPoint(0), Journal::commit_now));
        let resend =
            Resend { message: None, options: Default::default(), resend_from: ResendFrom::Own, awaited_commit };
        self.state.inflight.update(index, |exchange| exchange.resend = Some(resend.into()));
    }

    /// The commit that the next unsent exchange waits for, if it does.
    pub(super) fn awaited_commit(&self, turn: &Turn<'_>) -> Option<CommitPoint> {
        let awaited_commit =
            self.unsent().next().filter(|exchange| !exchange.is_unloaded())?.resend.as_ref()?.awaited_commit?;
        // Even if it is committed by now, the caller must hear of it: the last attempt may have come just too early.
        turn.journal().filter(|_| self.may_send_unsent() && awaited_commit > CommitPoint(0)).map(|_| awaited_commit)
    }

    fn may_send_unsent(&self) -> bool {
        let on_wire = self.state.inflight.len() - self.state.inflight.unsent();
        self.state.link.as_ref().is_some_and(|link| link.has_room() && on_wire < link.settings.window.into())
    }

    /// Asks the store for the messages to resend next, if the first of them is not in memory.
    pub(super) fn fetch_resends(&mut self, turn: &Turn<'_>) {
        if self.state.pending.as_ref().is_some_and(|pending| pending.queue.is_fetching()) || !self.is_online() {
            return;
        }
        let in_stream = self.unsent().next().filter(|exchange| exchange.is_unloaded()).and_then(Exchange::stream_entry);
        if let Some((stream, offset)) = in_stream {
            return self.read_resends(stream, offset, turn);
        }
        let owner = self.session.id;
        let queue_of = |exchange: &Exchange| exchange.shared().map_or(owner, |shared| shared.group);
        let Some(queue) = self.unsent().next().filter(|exchange| exchange.is_unloaded()).map(queue_of) else { return };
        let wanted = self.unsent().filter(|exchange| exchange.is_unloaded() && queue_of(exchange) == queue);
        // A group may have sent a message that another member returned behind later ones.
        let mut last = Lsn(0);
        let positions =
            wanted.filter_map(|exchange| exchange.lsn).take_while(|&lsn| std::mem::replace(&mut last, lsn) < lsn);
        let wanted = Wanted::Resend { positions: positions.collect(), bytes: Queue::fetch_size(turn) };
        self.pending().queue.fetch((owner, queue), wanted, turn);
    }

    pub(super) fn handle_fetched_resends(&mut self, fetched: Fetched, turn: &mut Turn<'_>) {
        let Wanted::Resend { positions, .. } = &fetched.fetch.wanted else { return };
        let mut index = 0;
        while let Some(exchange) = self.state.inflight.get(index).filter(|_| self.is_online()) {
            let wanted = |lsn: &Lsn| *lsn <= fetched.through && positions.binary_search(lsn).is_ok();
            if let Some(lsn) = exchange.lsn.filter(wanted).filter(|_| !exchange.on_wire) {
                let Ok(found) = fetched.entries.binary_search_by_key(&lsn, |(lsn, _)| *lsn) else {
                    self.discard().count(Discard::Missing, 1, turn);
                    self.end_unsent(index, turn);
                    continue;
                };
                let delivery = &fetched.entries[found].1;
                self.state.inflight.update(index, |exchange| {
                    let new = || Resend::ready(None, delivery.options.clone(), ResendFrom::Own);
                    let resend = exchange.resend.get_or_insert_with(new);
                    resend.message = Some(delivery.message.clone());
                    exchange.phase = first_phase(resend.options.qos);
                    let message = delivery.message.view();
                    (exchange.size, exchange.received) = (message.size() as u32, message.received);
                });
            }
            index += 1;
        }
    }

    /// The exchanges whose PUBLISH this connection has not been sent, and the abandoned ones whose PUBREL awaits a commit.
    pub(super) fn unsent(&self) -> impl Iterator<Item = &Exchange> {
        let inflight = &self.state.inflight;
        let unsent = inflight.iter().filter(|exchange| !exchange.on_wire).take(inflight.unsent());
        unsent.filter(|exchange| exchange.phase != Phase::AwaitingPubComp || exchange.resend.is_some())
    }
}

/// The notice of a gap in a stream is under the client's mount point, while the right to the stream is not.
fn may_be_sent(principal: &Principal, topic: &[u8]) -> bool {
    let allows = |topic| principal.rights.allows(Access::Read, topic);
    let unmounted = || unmount_name(principal.listener_policy.auth.mount_point.as_deref()?, topic);
    allows(topic)
        || unmounted().is_some_and(|name| name.starts_with(ReplayFilter::topic_of("").as_bytes()) && allows(name))
}

pub(super) fn first_phase(qos: QoS) -> Phase {
    if qos == QoS::ExactlyOnce { Phase::AwaitingPubRec } else { Phase::AwaitingPubAck }
}

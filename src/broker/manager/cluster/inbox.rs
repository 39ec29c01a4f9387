//! Acting on what other partitions have sent. A crash keeps an item's effects and the note of its number, or neither.

use crate::broker::cluster::{Change, Given, Item, MovedSession, OpenEnvelope, Partition};
use crate::broker::dead_letters;
use crate::broker::discarding::Addressee;
use crate::broker::journal::{ClusterRecord, Journal, Lsn, PartitionId, Record, SessionId, TransferId};
use crate::broker::manager::context::Context;
use crate::broker::manager::requeue::NotRequeued;
use crate::broker::manager::state::Manager;
use crate::broker::publish::Arrivals;
use crate::broker::routing::Router;
use crate::broker::session::{PeerKind, Session};
use crate::broker::turn::Turn;
use crate::config;
use crate::mqtt::{DeliveryOptions, MessageRef, RoutedMessage};
use crate::observe::{Discard, Ending};

impl Manager {
    /// Acts on the items of an envelope while the turn has time. Returns whether that was all of them.
    pub fn receive(&mut self, envelope: &mut OpenEnvelope, cx: &mut Context<'_, '_>) -> bool {
        let (from, last) = (envelope.from, self.cluster.received.get(&envelope.from).copied().unwrap_or_default());
        let mut items =
            envelope.after(last).filter_map(|(number, item)| Some((number, decode(from, item)?))).peekable();
        while cx.has_time() {
            let Some((number, item)) = items.next() else { return true };
            cx.turn.work += WORK_PER_ITEM;
            match item {
                Item::Session(moved) => self.receive_session((from, number), *moved, cx),
                item if is_message(&item) => {
                    cx.unlock_trie();
                    let trie = cx.router.reader();
                    // The lock on the subscriptions comes first.
                    trie.subscriptions();
                    let (_together, mut arrivals) =
                        (cx.turn.journal().map(Journal::keep_together), Arrivals::new(&trie));
                    let (mut next, mut last) = (Some((number, item)), number);
                    while let Some((number, item)) = next {
                        self.receive_message(from, item, &mut arrivals, (cx.router, cx.turn));
                        (last, next) = (number, items.next_if(|(_, item)| cx.has_time() && is_message(item)));
                    }
                    self.note_received(from, last, cx.turn);
                }
                // These do no harm if a crash has them repeated.
                item => {
                    self.receive_notice(from, item, cx);
                    self.note_received(from, number, cx.turn);
                }
            }
        }
        items.peek().is_none()
    }

    fn note_received(&mut self, from: PartitionId, through: Lsn, turn: &mut Turn<'_>) {
        self.cluster.received.insert(from, through);
        turn.stage_lazily(&Record::Cluster(ClusterRecord::Received { from, through }));
        turn.submit();
    }

    fn receive_session(
        &mut self,
        (from, number): (PartitionId, Lsn),
        moved: MovedSession<'_>,
        cx: &mut Context<'_, '_>,
    ) {
        // Only damage can have left another, and ending one takes locks.
        self.end(&moved.description.client_id.into(), Ending::CleanStart, cx);
        cx.trie();
        let together = cx.turn.journal().map(Journal::keep_together);
        let session = self.import(from, moved, cx);
        self.note_received(from, number, cx.turn);
        drop(together);
        self.check_deadline(&session.client_id, cx);
        self.serve_waiting(&session.client_id, cx);
        self.report_unacknowledged(&session, cx);
    }

    fn receive_notice(&mut self, from: PartitionId, item: Item<'_>, cx: &mut Context<'_, '_>) {
        match item {
            Item::Request(request) => self.handle_request(from, &request, cx),
            Item::Retry { client_id } => self.serve_waiting(&client_id.into(), cx),
            Item::Refuse { client_id, contender, owner } => {
                self.handle_refusal(client_id, (contender, owner));
                self.serve_waiting(&client_id.into(), cx);
            }
            Item::Marker { epoch, number } if epoch == cx.turn.own_partition().epoch => {
                self.cluster.syncs.handle_marker(number);
                self.cluster.may_advance = true;
            }
            _ => {}
        }
    }

    fn receive_message(
        &mut self,
        from: PartitionId,
        item: Item<'_>,
        arrivals: &mut Arrivals<'_, '_>,
        (router, turn): (&Router, &mut Turn<'_>),
    ) {
        match item {
            Item::Publish(publish) => {
                let route = arrivals.deliver(&publish, turn);
                self.note_quotas(route, turn);
            }
            Item::DeadLetter(entry) => _ = dead_letters::write_entry(*entry, &mut turn.env.dead_letters.lock(), turn),
            // Its publisher has been answered, so no limit stops it.
            Item::Delay(delayed) => _ = router.delayed.add(*delayed, None, config::Delayed::UNLIMITED, turn),
            Item::Requeue { recipient, options, message } => self.receive_requeued(recipient, &options, &message, turn),
            Item::Forward { session, options, message } => {
                self.receive_forwarded(TransferId { from, session }, &options, message, turn)
            }
            Item::Finish(session) => {
                let transfer = TransferId { from, session };
                if let Some(session) = self.cluster.arriving.remove(&transfer) {
                    // It may have ended meanwhile.
                    if session.lock().is_arriving() {
                        session.lock().finish_arriving(turn);
                    }
                    if session.kind == PeerKind::Bridge {
                        self.cluster.arrived_bridges.push(session.client_id.clone());
                    }
                }
                self.cluster.may_advance = true;
                turn.announce(&Change::Finish(transfer));
            }
            Item::Give { group, session, given, options, message } => {
                self.receive_given((group, given), session, (&options, message), turn)
            }
            Item::Return { group, declined_by, message } => self.handle_return(group, declined_by, message, turn),
            Item::Room { group, client_id, seen, room } => self.handle_room((group, client_id), (seen, room), turn),
            Item::RightsChanged => self.handle_rights_changed(turn),
            Item::Session(_) | Item::Request(_) | Item::Retry { .. } | Item::Refuse { .. } | Item::Marker { .. } => {}
        }
    }

    fn receive_forwarded(
        &self,
        transfer: TransferId,
        options: &DeliveryOptions,
        message: MessageRef<'_>,
        turn: &mut Turn<'_>,
    ) {
        match self.cluster.arriving.get(&transfer).map(|session| session.lock()) {
            Some(mut session) if session.is_arriving() => {
                session.take_forwarded(&mut RoutedMessage::borrowed(message), options, turn)
            }
            Some(mut ended) => ended.discard().message(Discard::SessionEnded, &message, options, turn),
            None => {
                let mut addressee = Addressee { name: &ENDED.into(), counts: &mut None };
                addressee.message(Discard::SessionEnded, &message, options, turn);
            }
        }
    }

    fn receive_given(
        &mut self,
        (group, given): (SessionId, Given),
        id: SessionId,
        (options, message): (&DeliveryOptions, MessageRef<'_>),
        turn: &mut Turn<'_>,
    ) {
        turn.work += 1;
        let session = Session::find(id, turn.env);
        match session
            .as_ref()
            .filter(|session| session.lock().take_from_remote_group((group, given), &message, options, turn))
        {
            Some(session) if session.lock().is_online() => {}
            Some(session) => self.cluster.offline_holders.add_for(group, session, turn),
            None => {
                let declined_by = session.as_ref().filter(|it| !it.may_read(message.topic())).map(|it| &*it.client_id);
                turn.send(PartitionId::of_group(group), &Item::Return { group, declined_by, message });
            }
        }
    }

    /// One that its recipient cannot take becomes a dead letter again.
    fn receive_requeued(
        &self,
        recipient: &str,
        options: &DeliveryOptions,
        message: &MessageRef<'_>,
        turn: &mut Turn<'_>,
    ) {
        let Err(cause) = self.give_again(recipient, message, options, turn) else { return };
        let Partition { id, cluster, .. } = turn.own_partition();
        let reason = match (cause, cluster.partition_of(recipient).filter(|other| other != id)) {
            (NotRequeued::NoRecipient, Some(other)) => {
                return turn.send(other, &Item::Requeue { recipient, options: options.clone(), message: *message });
            }
            (NotRequeued::NoRecipient, None) => Discard::SessionEnded,
            (NotRequeued::Denied, _) => Discard::Denied,
            _ => Discard::OverQuota,
        };
        Addressee { name: &recipient.into(), counts: &mut None }.message(reason, message, options, turn);
    }
}

/// Whether it is acted on together with its neighbours, under the lock that publishers share.
fn is_message(item: &Item<'_>) -> bool {
    !matches!(
        item,
        Item::Session(_) | Item::Request(_) | Item::Retry { .. } | Item::Refuse { .. } | Item::Marker { .. }
    )
}

fn decode(from: PartitionId, item: &[u8]) -> Option<Item<'_>> {
    let cause = "only Darter may write to the cluster's streams";
    postcard::from_bytes(item).inspect_err(|_| tracing::error!(%from, cause, "an item in an inbox cannot be read")).ok()
}

/// In place of a client id that is no longer known.
const ENDED: &str = "(a session that has just ended)";
const WORK_PER_ITEM: usize = 16;

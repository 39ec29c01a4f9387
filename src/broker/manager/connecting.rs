//! How sessions begin, are taken over, and lose their connections.

use std::sync::Arc;

use super::command::{Attach, AttachError, Attached, Attachment, DisconnectOptions, Unavailable};
use super::confirmations::Deferred;
use super::context::Context;
use super::ending::return_to_groups;
use super::registry::{is_stored_will, session_size};
use super::state::Manager;
use crate::auth::Renewal;
use crate::broker::cluster::{Partition, SyncKind};
use crate::broker::journal::Health;
use crate::broker::session::{Eviction, Lifetime, PeerKind, Session};
use crate::broker::turn::Turn;
use crate::observe::{ConnectionInfo, Ending, Event, Observers, UserAndAddress, short};

impl Manager {
    pub(super) fn attach(&mut self, mut attach: Box<Attach>, cx: &mut Context<'_, '_>) {
        // A session that has expired belongs to nobody.
        self.check_deadline(&attach.client_id, cx);
        let (admitted, client_id) = (self.admit(&mut attach, cx.turn), attach.client_id.clone());
        if attach.reply.is_closed() {
            return;
        } else if let Err(refusal) = admitted {
            return drop(attach.reply.send(Err(refusal)));
        }
        if !self.owns(&client_id, cx.turn) {
            self.waiting_connections.entry(client_id.clone()).or_default().push_back(attach);
            return self.acquire(&client_id, cx);
        } else if let Some(holder) = self.sessions.get(&client_id).filter(|holder| holder.is_online()) {
            holder.session.lock().evict(Eviction::TakenOver, cx.turn); // [MQTT-3.1.4-3]
            note_takeover(&holder.session, UserAndAddress::of(&attach.principal), cx.turn);
        } else {
            return self.give_session(*attach, cx);
        }
        self.waiting_connections.entry(client_id).or_default().push_back(attach);
    }

    /// Decides whether a client may have its client id, before anyone is displaced.
    fn admit(&self, attach: &mut Attach, turn: &Turn<'_>) -> Result<(), AttachError> {
        let holder = self.sessions.get(&attach.client_id);
        let is_durable = holder.is_some_and(|holder| holder.session.is_durable());
        let needs_store = attach.expiry > 0 || is_durable;
        if self.is_closing {
            return Err(AttachError::Unavailable(Unavailable::ShuttingDown));
        } else if self.is_draining && attach.bridge_output.is_none() {
            return Err(AttachError::Unavailable(Unavailable::Draining));
        } else if turn.env.is_cut_off() {
            return Err(AttachError::Unavailable(Unavailable::CutOff));
        } else if needs_store && turn.health() == Health::Stalled {
            return Err(AttachError::Unavailable(Unavailable::StoreStalled));
        }
        let size = session_size(&attach.client_id, &attach.principal, attach.expiry, attach.will.as_deref());
        let growth = size.saturating_sub(holder.map_or(0, |holder| holder.size));
        if growth > 0 && self.sessions.size + u64::from(growth) > turn.limits.max_sessions_size {
            return Err(AttachError::Unavailable(Unavailable::NoRoom));
        }
        let is_elsewhere = |Partition { id, cluster, .. }: &Partition| {
            cluster.holder(cluster.keys.client(&attach.client_id)).is_some_and(|it| it != *id)
        };
        if attach.expiry > 0
            && !is_durable
            && !turn.reserve_has_room(attach.client_id.len())
            && !turn.partition.is_some_and(is_elsewhere)
        {
            return Err(AttachError::Unavailable(Unavailable::StoreFull));
        }
        // A reload or a change to the directory that came during the login has not seen this client.
        let listener_policies = turn.env.settings.listener_policies.load();
        if !attach.principal.is_current(&listener_policies) {
            let Renewal { principal, revoked } = attach.principal.renew(&attach.client_id, &listener_policies);
            attach.principal = revoked.map_or(Ok(principal), |denial| Err(AttachError::Denied(denial)))?;
        }
        let Some(holder) = holder else { return Ok(()) };
        let earlier = holder.session.principal();
        attach.clean_start |=
            !earlier.yields_to(attach.principal.as_contender(), &attach.client_id).map_err(AttachError::Denied)?;
        attach.clean_start |= !attach.principal.may_resume(&earlier);
        let (resumes, filters) = (!attach.clean_start && holder.expiry > 0, || self.filters(&attach.client_id));
        if resumes
            && !attach.principal.accepts_subscriptions_of(&earlier)
            && !attach.principal.has_hook_decided(filters())
        {
            return Err(AttachError::HookUnasked(attach.principal.clone(), filters().map(Box::from).collect()));
        }
        Ok(())
    }

    /// For a client that is admitted, and whose client id no connection holds.
    fn give_session(&mut self, attach: Attach, cx: &mut Context<'_, '_>) {
        let Attach { client_id, principal, clean_start, keep_alive, expiry, will, link, bridge_output, .. } = attach;
        let has_ended = self.cancel_will_in_grace(&client_id, cx.turn);
        if clean_start || has_ended {
            self.end(&client_id, Ending::CleanStart, cx); // [MQTT-3.1.2-4]
        }
        let session_present = self.sessions.cancel_deadline(&client_id);
        let lifetime = match (expiry, &cx.turn.env.store) {
            (0, _) => Lifetime::Connection,
            (_, None) => Lifetime::Process,
            (_, Some(_)) => Lifetime::Durable,
        };
        let kind = if bridge_output.is_some() { PeerKind::Bridge } else { PeerKind::Client };
        let new = || Session::new(self.subscriptions.new_id(), client_id.clone(), kind, lifetime, principal.clone());
        let size = session_size(&client_id, &principal, expiry, will.as_deref());
        let registration = self.sessions.get_or_insert(&client_id, &principal, size, new);
        // This cancels a Will whose delay is still running [MQTT-3.1.3-9].
        (registration.expiry, registration.offline_since, registration.will) = (expiry, None, will);

        let session = registration.session.clone();
        let earlier = session.principal();
        session.lock().set_principal(principal.clone().compacted());
        if session_present && principal.may_read_less_than(&earlier) {
            // Publishers that have just matched a topic go by the old rights until they let go of the trie.
            cx.trie();
            cx.unlock_trie();
        }
        let turn = &mut *cx.turn;
        let will_size = registration.will.as_ref().map(|will| will.message.view().size());
        let is_recorded = session.is_durable() || will_size.is_some_and(|size| is_stored_will(&client_id, size, turn));
        if is_recorded {
            registration.record_description(turn);
            if principal.has_login_to_store() || earlier.has_login_to_store() {
                session.lock().record_login(turn);
            }
        }
        // A node that has been given up must admit nobody. The grant of a client id shows that it has not, as a commit does.
        if session.is_durable() || (turn.partition.is_some() && (is_recorded || !self.cluster.is_granting)) {
            turn.require_commit();
        }

        let (since, serial, version) = (turn.now, turn.observers.recorder.serial(), link.version);
        let connection_info = ConnectionInfo { since, serial, version, keep_alive, clean_start, session_present };
        session.lock().attach(link, connection_info, bridge_output.map(|output| *output), turn);
        self.online += 1;
        if session_present {
            self.subscriptions.note_presence(registration, turn);
        }
        // Until they know better, the groups of a cluster give a member no QoS 0 message.
        let awaits_groups = turn.partition.is_some() && registration.filters.has_shared();
        let attachment = Attachment { session, disconnect: DisconnectOptions::default(), commands: attach.commands };
        let attached = Attached { attachment, session_present, commit_point: turn.take_commit_point() };
        let attached = Deferred::Attached(attach.reply, attached);
        if awaits_groups { self.answer_when_routed(attached, cx) } else { attached.send() }
    }

    /// A client that returns within `restart_grace` never went away. Returns whether only its Will had kept its session.
    pub(super) fn cancel_will_in_grace(&mut self, client_id: &Arc<str>, turn: &Turn<'_>) -> bool {
        if !self.sessions.get(client_id).is_some_and(|registration| registration.is_in_grace(turn)) {
            return false;
        }
        self.sessions.cancel_deadline(client_id);
        let Some(registration) = self.sessions.get_mut(client_id) else { return false };
        registration.will = None;
        registration.expiry == 0
    }

    pub(super) fn detach(&mut self, session: &Arc<Session>, disconnect: DisconnectOptions, cx: &mut Context<'_, '_>) {
        let client_id = &session.client_id;
        let Some(registration) = self.sessions.get_mut(client_id) else { return };
        self.online -= 1;
        session.lock().detach(cx.turn);
        registration.offline_since = Some(cx.turn.now);
        registration.expiry = disconnect.expiry.unwrap_or(registration.expiry);
        let discarded = registration.will.take_if(|_| disconnect.discards_will); // [MQTT-3.14.4-3]
        if disconnect.is_for_stop && registration.leave_for_next_start(cx.turn) {
            if !session.is_durable() {
                return_to_groups(session, cx);
            }
            session.lock().discard_unstored(cx.turn);
        } else if session.is_durable() || (discarded.is_some() && session.lock().is_stored()) {
            registration.record_description(cx.turn);
        }
        self.subscriptions.note_presence(registration, cx.turn);
        if let Some(reply) = self.deletions.remove(client_id) {
            self.delete(client_id, reply, cx);
        }
        self.check_deadline(client_id, cx);
        self.advance_handover(client_id, cx);
        self.attach_waiting(client_id, cx);
        self.report_unacknowledged(session, cx);
    }

    pub(super) fn attach_waiting(&mut self, client_id: &Arc<str>, cx: &mut Context<'_, '_>) {
        let mut waiting_connections = self.waiting_connections.remove(client_id).unwrap_or_default();
        while let Some(attach) = waiting_connections.pop_front() {
            self.attach(attach, cx);
            // One that has to wait has asked the new holder to go, and the rest need not ask again.
            if let Some(waiting) = self.waiting_connections.get_mut(client_id) {
                waiting.append(&mut waiting_connections);
            }
        }
    }

    /// Sends an answer once every publisher routes by the changes so far.
    pub(super) fn answer_when_routed(&mut self, answer: Deferred, cx: &mut Context<'_, '_>) {
        if cx.turn.partition.is_none() || self.is_closing {
            answer.send()
        } else {
            self.confirmations.defer(self.cluster.syncs.request(SyncKind::Routed), answer)
        }
    }
}

pub(super) fn note_takeover(session: &Arc<Session>, newcomer: UserAndAddress, turn: &Turn<'_>) {
    let Observers { recorder, meters, fault_log, .. } = turn.observers;
    let (client_id, holder) = (&session.client_id, UserAndAddress::of(&session.principal()));
    meters.takeovers.add(1);
    recorder.record(client_id, turn.now, Event::Displaced { holder: holder.clone(), newcomer: newcomer.clone() });
    if recorder.is_newly_contested(client_id, turn.now) && fault_log.admits() {
        let advice = "give each device a client id of its own";
        tracing::warn!(client = short(client_id), one = %holder, other = %newcomer, advice, "connections keep displacing each other");
    }
}

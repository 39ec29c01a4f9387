//! Telling the log, the meters, the recorder and `$SYS` of connections that come and go.

use serde_json::json;
use tracing::{info, warn};

use super::Network;
use crate::auth::Peer;
use crate::auth::directory::Ban;
use crate::broker::connection::{Close, ConnectRequest, Connection};
use crate::mqtt::codec::{Frame, PacketType};
use crate::observe::{Direction, Event, PacketContext, UserAndAddress, clip, short};

pub fn connected(connection: &Connection, Network { broker, clock, .. }: &Network) {
    let (observers, session, version) = (&broker.env.observers, connection.session(), connection.version());
    let (client, principal) = (&*session.client_id, session.principal());
    let (user, address) = (principal.identity.user(), principal.peer.address);
    let info = session.lock().connection_info();
    let resumed = info.is_some_and(|info| info.session_present);
    if let Some(info) = info {
        observers
            .recorder
            .add_to_history(&session.client_id, info.since, || Event::Connected(UserAndAddress::of(&principal), info));
    }
    observers.meters.connects.add(1);
    if observers.taps.are_open() {
        let context = PacketContext { at: clock.now(), client: &session.client_id, version, direction: Direction::In };
        observers.taps.trace_packet(context, Frame::empty(PacketType::Connect), |_| None);
    }
    let version = version.name();
    if observers.connection_log.admits() {
        info!(client = short(client), user = user.map(short), %address, version, resumed, "connected");
    }
    broker.router.sys_topics.queue_event("$SYS/broker/events/connected", || {
        json!({ "client": short(client), "user": user.map(short), "address": address.to_string(), "version": version, "session_present": resumed })
    });
}

pub fn disconnected(connection: &Connection, cause: &Close, network: &Network) {
    let Network { broker, clock, automatic_bans, .. } = network;
    let (observers, session, now) = (&broker.env.observers, connection.session(), clock.now());
    let (client, principal) = (&*session.client_id, session.principal());
    let connection_info = session.lock().connection_info();
    let (user, address, is_routine) = (principal.identity.user(), principal.peer.address, cause.is_routine());
    let silence = if let Close::KeepAlive(seconds) = *cause { Some((connection.last_packet(), seconds)) } else { None };
    let (party, listener) = (UserAndAddress::of(&principal), principal.listener_policy.name.clone());
    let began = connection_info.map(|info| (party.clone(), info));
    let ended = Event::Disconnected { party, cause: clip(cause), listener, is_routine, silence };
    observers.recorder.record_after(began, &session.client_id, now, ended);
    observers.meters.disconnects.add(1);
    if is_routine && observers.connection_log.admits() {
        info!(client = short(client), user = user.map(short), %address, cause = %clip(cause), "disconnected");
    } else if !is_routine && observers.fault_log.admits() {
        warn!(client = short(client), user = user.map(short), %address, cause = %clip(cause), "disconnected");
    }
    broker.router.sys_topics.queue_event(
        "$SYS/broker/events/disconnected",
        || json!({ "client": short(client), "user": user.map(short), "address": address.to_string(), "cause": clip(cause) }),
    );
    if cause.is_by_client() {
        log_ban(automatic_bans.note_disconnect(&principal, client), network);
    }
}

/// A client that did not get as far as stating its id is recorded under its IP address.
pub fn refused(peer: &Peer, request: Option<&ConnectRequest>, cause: &Close, network: &Network) {
    let Network { broker, clock, automatic_bans, .. } = network;
    let user = peer.certificate_user().or(request.and_then(|request| request.user.as_deref()));
    let (observers, address) = (&broker.env.observers, peer.address);
    let client = request.filter(|request| request.has_own_id()).map(|request| &request.client_id);
    let name = client.cloned().unwrap_or_else(|| address.ip().map_or(address.to_string(), |ip| ip.to_string()).into());
    let event = Event::ConnectionRefused(UserAndAddress { user: user.map(clip), address }, clip(cause));
    observers.recorder.record(&name, clock.now(), event);
    observers.meters.refused_connections.add(1);
    if observers.fault_log.admits() {
        warn!(client = client.map(|client| short(client)), user = user.map(short), %address, cause = %clip(cause), "connection refused");
    }
    if let Some(address) = address.ip().filter(|_| matches!(cause, Close::Denied(denial) if denial.is_failed_login())) {
        log_ban(automatic_bans.note_failed_login(address), network);
    }
}

fn log_ban(ban: Option<Ban>, network: &Network) {
    if let Some(ban) = ban.filter(|_| network.broker.env.observers.fault_log.admits()) {
        warn!(cause = %clip(ban), "banned");
    }
}

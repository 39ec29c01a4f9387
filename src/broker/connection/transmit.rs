//! What a connection sends, what it then waits for, and how it ends.

use std::io::IoSlice;
use std::sync::Arc;
use std::time::Duration;

use super::close::Close;
use super::input::Pause;
use super::replies::{MAX_REPLIES, Replies};
use super::state::{Connection, PeerState, SlowPath};
use super::wait::{NextTurn, Wait};
use crate::base::{Timestamp, critical};
use crate::broker::journal::{CommitPoint, Health, Journal};
use crate::broker::manager::Unavailable;
use crate::broker::routing::Router;
use crate::broker::session::{Eviction, Lifetime, Outbox, Session};
use crate::broker::turn::Turn;
use crate::mqtt::codec::{DecodeError, Flow, Frame, Framer, PacketType, ReasonFields};
use crate::observe::Direction;

impl Connection {
    /// What to write next, which is nothing while the socket is `blocked`, and what to wait for then.
    pub fn transmit(&mut self, blocked: bool, router: &Router, turn: &mut Turn<'_>) -> Result<(Outbox, Wait), Close> {
        self.check_time(turn.now)?;
        let (committed, session) = (turn.committed(), &self.attachment.session);
        let mut holds_messages = !self.replies.has_sent_first;
        if let PeerState::Bridge(bridge) = &mut self.peer {
            holds_messages |= bridge.ping_and_pace(session, &mut self.replies, turn.now)?;
        }
        if let Some(slow_path) = &mut self.slow_path {
            slow_path.pings_due.take_if(|_| self.replies.last_hold().is_none_or(|hold| hold <= committed));
            if slow_path.pings_due.take_if(|due| *due <= turn.now).is_some() && self.replies.has_sent_first {
                self.replies.advance_pings();
            }
        }
        let ready = self.replies.remove_holds(committed);
        let mut output = critical(|| session.lock().take_output(blocked || holds_messages, turn));
        let mut goes_on_at_once =
            output.eviction.take().map_or(Ok(false), |eviction| self.begin_closing(eviction, turn.now))?;
        if blocked && ready > MAX_REPLIES {
            return Err(Close::NotReading);
        } else if !blocked && ready > 0 {
            self.replies.move_to(ready, &mut output.outbox.bytes);
            goes_on_at_once |= !std::mem::replace(&mut self.replies.has_sent_first, true);
        }
        // Retained, shared and replayed messages follow their SUBACK.
        let is_subscribing =
            self.replies.last_suback > committed || self.input.pause == Pause::Manager || self.awaits_confirmation();
        let mut awaits_room = false;
        if output.has_other_sources && !blocked && !holds_messages && !is_subscribing {
            awaits_room = self.session().lock().retained_awaits_store(turn);
            output.has_more |= critical(|| fill_from_other_sources(self.session(), !awaits_room, router, turn));
        }
        // A bridge that is paced counts what it has sent in its next turn.
        goes_on_at_once |= self.bridge().is_some_and(|bridge| bridge.is_paced() && !output.outbox.is_empty());
        let next_turn = match (goes_on_at_once, output.has_more || self.input.pause == Pause::NextTurn) {
            (true, _) => NextTurn::AtOnce,
            (false, true) => NextTurn::AfterOthers,
            (false, false) => NextTurn::WhenWoken,
        };
        let wait = self.wait(output.awaited_commit.filter(|_| !blocked), awaits_room, next_turn, turn)?;
        self.note_sent(output.outbox.slices(0), output.outbox.len(), turn);
        Ok((output.outbox, wait))
    }

    /// `session_commit` is what the session waits for. If retained messages wait for the store, it `awaits_room`.
    fn wait(
        &mut self,
        session_commit: Option<CommitPoint>,
        awaits_room: bool,
        next_turn: NextTurn,
        turn: &Turn<'_>,
    ) -> Result<Wait, Close> {
        let paused = if let Pause::Commit(point) = self.input.pause { Some(point) } else { None };
        let relief = turn.journal().filter(|journal| awaits_room && journal.is_congested()).map(Journal::commit_now);
        let commit = [self.replies.first_hold(), paused, session_commit, relief].into_iter().flatten().min();
        if commit.is_some_and(|point| point > turn.committed()) && turn.health() == Health::Stalled {
            return Err(if turn.env.is_cut_off() { Close::CutOff } else { Close::StoreStalled });
        }
        let question = self.slow_path.as_mut().and_then(|slow_path| slow_path.question.take());
        self.slow_path.take_if(|slow_path| slow_path.is_empty());
        let deadline = match &self.peer {
            PeerState::Client(client) => client.token_expires(),
            PeerState::Bridge(bridge) => bridge.deadline(),
        };
        let deadline = deadline
            .min(self.input.deadline())
            .min(self.slow_path.as_deref().map_or(Timestamp::NEVER, SlowPath::deadline))
            // Nothing announces that a full store has room again.
            .min(if awaits_room { turn.now + RETRY } else { Timestamp::NEVER });
        Ok(Wait { question, commit, deadline, next_turn })
    }

    fn check_time(&self, now: Timestamp) -> Result<(), Close> {
        if matches!(&self.peer, PeerState::Client(client) if client.token_expires() < now) {
            Err(Close::TokenExpired)
        } else if self.is_silent_for_too_long(now) {
            Err(Close::KeepAlive(self.input.keep_alive))
        } else {
            Ok(())
        }
    }

    /// Closes the connection as the broker asks, unless it has input to handle first. Returns whether the request is new.
    fn begin_closing(&mut self, eviction: Eviction, now: Timestamp) -> Result<bool, Close> {
        let is_reading = matches!(self.input.pause, Pause::NextTurn | Pause::Manager);
        if matches!(eviction, Eviction::Revoked(_)) || !(is_reading || self.drains_for(&eviction)) {
            return Err(eviction.into());
        }
        match &mut self.slow_path.get_or_insert_default().closing {
            Some((_, deadline)) if *deadline < now => Err(Close::Unfinished(Box::new(eviction.into()))),
            Some(_) => Ok(false),
            closing => Ok(closing.replace((eviction, now + MAX_DRAINING)).is_none()),
        }
    }

    /// `parts` are whole packets together.
    #[inline]
    fn note_sent<'a>(&self, parts: impl Iterator<Item = IoSlice<'a>>, length: usize, turn: &mut Turn<'_>) {
        turn.traffic.bytes_sent += length as u64;
        let Some(taps) = turn.taps.filter(|taps| taps.is_tracing(&self.session().client_id)) else { return };
        let mut framer = Framer::default();
        for part in parts {
            let show = |frame: Frame<'_>| {
                taps.trace_packet(self.packet_context(Direction::Out, turn), frame, |alias| {
                    self.session().lock().topic_of(alias)
                });
                Ok::<_, DecodeError>(Flow::Next)
            };
            framer.feed(&part, u32::MAX, show).ok();
        }
    }

    /// Lets go of the session, and returns what is still to be sent.
    pub fn close(mut self, cause: &Close, turn: &mut Turn<'_>) -> LastPackets {
        self.attachment.disconnect.is_for_stop = cause.is_due_to(Unavailable::ShuttingDown);
        self.attachment.disconnect.discards_will |= cause.is_due_to(Unavailable::Draining);
        let gets_messages = self.replies.has_sent_first && !matches!(cause, Close::Revoked(_));
        let outbox = if gets_messages { self.session().lock().last_outbox() } else { Outbox::default() };
        let mut disconnect = Vec::new();
        let reason = if self.bridge().is_some() { cause.reason_as_client() } else { cause.reason() };
        if let Some(reason) = reason.filter(|_| self.version().is_v5()) {
            self.replies.capabilities.explain(&mut disconnect, cause.explanation(), |out, properties| {
                ReasonFields { kind: PacketType::Disconnect, reason, properties }.encode(out);
            });
        }
        self.note_sent(outbox.slices(0).chain([IoSlice::new(&disconnect)]), outbox.len() + disconnect.len(), turn);
        // The manager does this too, but perhaps only after the client has seen the socket close. What came in between
        // would count as sent.
        if self.session().lifetime != Lifetime::Connection && self.bridge().is_none() {
            self.session().lock().detach(turn);
        }
        turn.take_commit_point();
        LastPackets { outbox, replies: self.replies, disconnect }
    }
}

/// Fills the outbox with retained messages and from groups, and asks for pages of streams.
/// Returns whether there is more to do without waiting.
fn fill_from_other_sources(session: &Arc<Session>, with_retained: bool, router: &Router, turn: &mut Turn<'_>) -> bool {
    let (retained, system) = (router.retained.read(), router.sys_topics.retained.read());
    let mut locked = session.lock();
    let is_unfinished = with_retained && locked.send_retained(&retained, &system, turn);
    locked.read_streams(turn);
    locked.flush(turn);
    let (declined, waiting) = (locked.take_declined_groups(), locked.take_waiting_groups());
    drop((locked, system, retained));
    declined.iter().for_each(|&group| router.groups.take_declined(group, session, turn));
    for group in waiting.into_iter().filter_map(|id| router.groups.get(id)) {
        group.lock().handle_room(session, turn);
    }
    // What was declined has made room in the window.
    is_unfinished || !declined.is_empty()
}

/// The last bytes for a connection that is closing.
pub struct LastPackets {
    outbox: Outbox,
    replies: Replies,
    /// Empty if no DISCONNECT is to be sent.
    disconnect: Vec<u8>,
}

impl LastPackets {
    /// The commit that the last acknowledgements wait for.
    pub fn awaited(&self) -> Option<CommitPoint> {
        self.replies.last_hold()
    }

    /// Leaves out the acknowledgements that `committed` does not cover.
    pub fn finish(mut self, committed: CommitPoint) -> Outbox {
        let ready = self.replies.remove_holds(committed);
        self.replies.move_to(ready, &mut self.outbox.bytes);
        // [MQTT-3.14.0-1]
        if self.replies.has_sent_first || ready > 0 {
            self.outbox.bytes.append(&mut self.disconnect);
        }
        self.outbox
    }
}

/// How long a connection that has to close goes on handling input.
const MAX_DRAINING: Duration = Duration::from_secs(5);

/// How often retained messages that wait for a full store are tried again.
const RETRY: Duration = Duration::from_millis(100);

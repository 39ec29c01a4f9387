//! The parts of a connection, and what they wait for.

use std::sync::Arc;

use super::bridge::{BridgeOutcome, BridgeSettings, BridgeState};
use super::client::ClientState;
use super::close::Close;
use super::input::{Input, Pause};
use super::publishes::Publishes;
use super::replies::{Capabilities, Replies};
use super::subscribing::SubscriptionChanges;
use super::wait::Question;
use crate::auth::Denial;
use crate::base::Timestamp;
use crate::broker::manager::{Attached, Attachment};
use crate::broker::session::{Eviction, Session};
use crate::broker::turn::Turn;
use crate::config::Limits;
use crate::mqtt::codec::{Framer, MAX_PACKET_SIZE, Version};
use crate::observe::{Direction, PacketContext};

/// A connection that has its session. Each turn of its driver gives it the answers that have come, and calls
/// [`Self::resume`], then [`Self::receive`] while [`Self::wants_input`], then [`Self::transmit`].
pub struct Connection {
    pub(super) attachment: Attachment,
    pub(super) peer: PeerState,
    pub(super) input: Input,
    pub(super) publishes: Publishes,
    pub(super) replies: Replies,
    pub(super) slow_path: Option<Box<SlowPath>>,
}

/// Messages and their acknowledgements are the same in both directions, so this is all that differs between the kinds.
pub(super) enum PeerState {
    Client(ClientState),
    Bridge(Box<BridgeState>),
}

/// What a connection waits for only now and then, and otherwise takes no memory for.
#[derive(Default)]
pub(super) struct SlowPath {
    /// What the driver is to ask.
    pub question: Option<Box<Question>>,
    /// The hook's answer for each topic of the packet that was held.
    pub hook_answers: Option<Vec<Result<(), Denial>>>,
    pub changes: SubscriptionChanges,
    /// Why the broker wants the connection closed, and until when input is still handled.
    pub closing: Option<(Eviction, Timestamp)>,
    /// When PINGRESP stops waiting for the acknowledgements before it.
    pub pings_due: Option<Timestamp>,
}

impl Connection {
    /// `framer` has what followed the remote end's CONNACK.
    pub fn for_bridge(
        attached: Attached,
        mut settings: BridgeSettings,
        framer: Framer,
        limits: &Limits,
        now: Timestamp,
    ) -> Self {
        let BridgeSettings { version, keep_alive, max_packet_size, .. } = settings;
        let capabilities = Capabilities::new(version, max_packet_size);
        // Before 5.0 the remote end cannot know the limit, and would send the same message on every connection.
        let max_received = if version.is_v5() { limits.max_packet_size } else { MAX_PACKET_SIZE };
        Self {
            input: Input::new(framer, attached.commit_point, max_received, keep_alive, now),
            publishes: Publishes::new(limits.receive_maximum, 0),
            replies: Replies::new(std::mem::take(&mut settings.opening), attached.commit_point, capabilities),
            peer: PeerState::Bridge(BridgeState::new(settings, now).into()),
            attachment: attached.attachment,
            slow_path: None,
        }
    }

    pub fn session(&self) -> &Arc<Session> {
        &self.attachment.session
    }

    pub fn version(&self) -> Version {
        self.replies.capabilities.version
    }

    /// When the last packet came.
    pub fn last_packet(&self) -> Timestamp {
        self.input.last_packet
    }

    /// How a bridge's connection has gone.
    pub fn bridge_outcome(&self) -> Option<BridgeOutcome> {
        self.bridge().map(|bridge| bridge.outcome(self.session()))
    }

    pub fn wants_input(&self) -> bool {
        self.input.is_open() && (self.closing().is_none() || self.is_draining())
    }

    /// Whether the connection is to close once it has handled all input that has reached the broker. Its driver then
    /// calls [`Self::note_drained`] whenever there is no more.
    pub fn is_draining(&self) -> bool {
        self.closing().is_some_and(|eviction| self.drains_for(eviction))
    }

    /// Fails with the cause for closing, unless some of the input is still being handled.
    pub fn note_drained(&self) -> Result<(), Close> {
        self.closing().filter(|_| self.input.is_open()).map_or(Ok(()), |eviction| Err(eviction.clone().into()))
    }

    pub fn is_silent_for_too_long(&self, now: Timestamp) -> bool {
        self.input.silence_deadline() < now
    }

    /// The peer has sent something that a busy worker has yet to read.
    pub fn note_unread(&mut self, now: Timestamp) {
        self.input.last_packet = now;
    }

    pub(super) fn closing(&self) -> Option<&Eviction> {
        self.slow_path.as_ref()?.closing.as_ref().map(|(eviction, _)| eviction)
    }

    /// The client is not at fault, and cannot know that it is too late to send. Its last messages are routed, and a
    /// DISCONNECT among them withdraws its Will.
    pub(super) fn drains_for(&self, eviction: &Eviction) -> bool {
        matches!(eviction, Eviction::TakenOver | Eviction::ShuttingDown | Eviction::Draining) && self.bridge().is_none()
    }

    pub(super) fn bridge(&self) -> Option<&BridgeState> {
        if let PeerState::Bridge(bridge) = &self.peer { Some(bridge) } else { None }
    }

    pub(super) fn mount_point(&self) -> Option<&str> {
        if let PeerState::Client(client) = &self.peer { client.mount_point() } else { None }
    }

    pub(super) fn awaits_confirmation(&self) -> bool {
        self.slow_path.as_ref().is_some_and(|slow_path| slow_path.changes.awaits_confirmation())
    }

    /// Pauses input until the driver has brought the answer.
    pub(super) fn ask(&mut self, question: Question) {
        self.input.pause = if matches!(question, Question::Hook(..)) { Pause::Hook } else { Pause::Manager };
        self.slow_path.get_or_insert_default().question = Some(Box::new(question));
    }

    /// What a trace shows beside a packet of this connection.
    pub(super) fn packet_context(&self, direction: Direction, turn: &Turn<'_>) -> PacketContext<'_> {
        PacketContext { at: turn.now, client: &self.session().client_id, version: self.version(), direction }
    }
}

impl SlowPath {
    pub fn is_empty(&self) -> bool {
        let Self { question, hook_answers, changes, closing, pings_due } = self;
        question.is_none() && hook_answers.is_none() && changes.is_empty() && closing.is_none() && pings_due.is_none()
    }

    pub fn deadline(&self) -> Timestamp {
        let closing = self.closing.as_ref().map(|(_, deadline)| *deadline);
        closing.into_iter().chain(self.pings_due).min().unwrap_or(Timestamp::NEVER)
    }
}

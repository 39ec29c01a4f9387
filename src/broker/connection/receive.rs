//! Handling the peer's packets, and the answers that they have to wait for.

use std::collections::VecDeque;
use std::time::Duration;

use super::bridge::explanation;
use super::close::Close;
use super::input::Pause;
use super::replies::MAX_REPLIES;
use super::state::{Connection, PeerState};
use super::subscribing::reserve;
use super::wait::Question;
use crate::auth::{Access, Denial};
use crate::base::{Charge, critical};
use crate::broker::journal::{CommitPoint, Journal, Urgency};
use crate::broker::manager::{FilterOutcome, SubscriptionChange, SubscriptionRequest};
use crate::broker::publish::{Pipeline, Refusal};
use crate::broker::routing::Router;
use crate::broker::session::{AckOutcome, Burst, LockedSession};
use crate::broker::turn::Turn;
use crate::mqtt::codec::{
    Ack, DecodeError, Flow, Frame, PINGRESP, Packet, PacketType, Publish, ReasonCode, ReasonFields, Subscribe,
    Subscription, Unsubscribe,
};
use crate::mqtt::{
    DelayedTopic, PacketId, ReplayFilter, SubscriptionOptions, TopicFilter, TopicName, mount_filter, mount_name,
};
use crate::observe::{Direction, Refused};

impl Connection {
    /// Takes the hook's answers to a [`Question::Hook`].
    pub fn handle_hook_answers(&mut self, answers: Vec<Result<(), Denial>>) {
        (self.slow_path.get_or_insert_default().hook_answers, self.input.pause) = (Some(answers), Pause::NextTurn);
    }

    /// Takes the answer to a [`Question::Manager`]. Returns whether the connection now awaits its confirmation, which
    /// it does only for the last part of a request, and only if the change `needs_confirmation`.
    pub fn handle_answer(
        &mut self,
        outcomes: Vec<FilterOutcome>,
        commit_point: CommitPoint,
        needs_confirmation: bool,
        turn: &Turn<'_>,
    ) -> Result<bool, Close> {
        for (filter, cause) in outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
            self.session().report(Refused::Subscription, filter, cause, turn);
        }
        let changes = &mut self.slow_path.get_or_insert_default().changes;
        if let Some(next_part) = changes.add_answer(outcomes, commit_point) {
            self.ask(Question::Manager(next_part));
            return Ok(false);
        }
        self.input.pause = Pause::ManagerHasAnswered;
        changes.finish(needs_confirmation, &mut self.replies, turn.now).map(|()| needs_confirmation)
    }

    /// Every publisher now routes by the oldest request that awaited that.
    pub fn handle_confirmation(&mut self) -> Result<(), Close> {
        self.slow_path.get_or_insert_default().changes.confirm(&mut self.replies)
    }

    /// Carries on with packets that arrived earlier, if what they waited for has come.
    pub fn resume(&mut self, router: &Router, turn: &mut Turn<'_>) -> Result<(), Close> {
        let can_wait = self.closing().is_none();
        match self.input.pause {
            Pause::None | Pause::Manager | Pause::Hook => return Ok(()),
            Pause::Commit(point) if point > turn.committed() => return Ok(()),
            Pause::Rate(until) if until > turn.now && can_wait => return Ok(()),
            Pause::Confirmation(until) if until > turn.now && can_wait && self.awaits_confirmation() => return Ok(()),
            Pause::ManagerHasAnswered => {
                let confirmation =
                    self.slow_path.as_ref().and_then(|slow_path| slow_path.changes.input_waits_until(turn.now));
                // The manager has written for this client, which must not outrun the disk that way either.
                let commit = self.replies.last_hold().filter(|_| turn.journal().is_some_and(Journal::is_congested));
                if let Some(pause) =
                    confirmation.filter(|_| can_wait).map(Pause::Confirmation).or(commit.map(Pause::Commit))
                {
                    self.input.pause = pause;
                    return Ok(());
                }
            }
            _ => {}
        }
        (self.input.pause, self.input.last_packet) = (Pause::None, turn.now);
        if self.input.framer.kept().is_empty() { Ok(()) } else { self.receive(&[], router, turn) }
    }

    /// Handles the packets in `bytes`, or keeps them if it has to pause.
    pub fn receive(&mut self, bytes: &[u8], router: &Router, turn: &mut Turn<'_>) -> Result<(), Close> {
        let (mut framer, replied) = (std::mem::take(&mut self.input.framer), self.replies.bytes.len());
        let (trie, session) = (router.reader(), self.session().clone());
        let mut pipeline = Pipeline::new(&trie, &session, Burst::new(self.version(), turn.now, bytes.len()));
        let mut seen = Seen::default();
        turn.traffic.bytes_received += bytes.len() as u64;
        turn.urgency = if turn.now.since(self.input.last_packet) < QUIET { Urgency::Now } else { Urgency::Soon };
        let handled = framer.feed(
            bytes,
            self.input.max_packet_size,
            #[inline(always)]
            |frame| {
                self.handle(frame, &mut pipeline, &mut seen, turn)?;
                if turn.work >= WORK_PER_TURN && self.input.is_open() {
                    self.input.pause = Pause::NextTurn;
                }
                Ok::<_, Close>(match self.input.pause {
                    Pause::None => Flow::Next,
                    Pause::Hook => Flow::Hold,
                    _ => Flow::Pause,
                })
            },
        );
        let Seen { pubrec, ping, .. } = seen;
        drop(seen);
        pipeline.finish(turn);
        drop(pipeline);
        drop(trie);
        self.input.framer = framer;
        if !self.publishes.is_known && (turn.traffic.messages_received > 0 || self.replies.capabilities.has_bridge_flag)
        {
            self.publishes.is_known = true;
            session.lock().note_publisher();
        }

        if pubrec && session.lock().is_journaled() {
            // PUBREL may go only once a crash can no longer bring the PUBLISH back.
            critical(|| session.lock().flush(turn));
            turn.require_commit();
        }
        // An acknowledgement waits here for the commit of all that its packet has caused.
        self.replies.hold(replied, turn.take_commit_point());
        handled?;
        if ping && self.replies.last_hold().is_some_and(|hold| hold > turn.committed()) {
            self.slow_path.get_or_insert_default().pings_due.get_or_insert(turn.now + MAX_PING_DELAY);
        }
        let backed_up = self.replies.last_hold().filter(|_| self.replies.bytes.len() > MAX_REPLIES / 2);
        if let (Some(point), Pause::None | Pause::NextTurn) = (turn.congestion().or(backed_up), self.input.pause) {
            self.input.pause = Pause::Commit(point);
        }
        self.input.charge_kept(&turn.env.budget)
    }

    #[inline(always)]
    fn handle<'t>(
        &mut self,
        frame: Frame<'_>,
        pipeline: &mut Pipeline<'t, '_>,
        seen: &mut Seen<'t>,
        turn: &mut Turn<'_>,
    ) -> Result<(), Close> {
        self.input.last_packet = turn.now;
        let kind = PacketType::of(frame.first);
        let is_answer = matches!(kind, Some(PacketType::PubAck | PacketType::PubRec | PacketType::PubComp));
        if !is_answer || turn.taps.is_some() || self.bridge().is_some() {
            seen.acknowledging = None;
        }
        // A packet that was held for the hook has been shown already.
        if let Some(taps) =
            turn.taps.filter(|_| self.slow_path.as_ref().is_none_or(|slow_path| slow_path.hook_answers.is_none()))
        {
            taps.trace_packet(self.packet_context(Direction::In, turn), frame, |alias| self.publishes.topic_of(alias));
        }
        if let PeerState::Bridge(bridge) = &mut self.peer
            && bridge.handle_server_packet(frame, turn.now)?
        {
            return Ok(());
        }
        // Packets are used where they are decoded. Moving one stalls the processor for longer than decoding takes.
        if kind == Some(PacketType::Publish) {
            return match Publish::decode(frame, self.version()) {
                Ok(ref publish) => self.publish(publish, pipeline, turn),
                Err(error) => Err(error.into()),
            };
        }
        let decoded = Packet::decode(frame, self.version());
        if let Ok(Packet::Ack(ack)) = &decoded {
            if ack.fields.kind == PacketType::PubRel {
                critical(|| self.publishes.complete(ack.id, &self.attachment.session, &mut self.replies, turn));
            } else {
                critical(|| self.acknowledge(ack, pipeline, seen, turn))?;
            }
            return Ok(());
        }
        self.handle_other(decoded?, seen, turn)
    }

    #[inline(never)]
    fn handle_other(&mut self, packet: Packet<'_>, seen: &mut Seen<'_>, turn: &mut Turn<'_>) -> Result<(), Close> {
        match packet {
            // The caller has taken these.
            Packet::Publish(_) | Packet::Ack(_) => {}
            Packet::Subscribe(subscribe) => self.subscribe(subscribe, turn)?,
            Packet::Unsubscribe(Unsubscribe { id, filters, .. }) => {
                let charge = reserve(filters.iter().copied(), turn)?;
                let filters = filters
                    .iter()
                    .map(|&filter| mount_filter(self.mount_point(), filter, turn.settings.has_streams()))
                    .collect();
                self.begin_request(id, SubscriptionChange::Unsubscribe(filters), charge);
            }
            Packet::PingReq => {
                self.replies.bytes.extend(PINGRESP); // [MQTT-3.12.4-1]
                seen.ping = true;
            }
            Packet::Disconnect(fields) => {
                return Err(match &self.peer {
                    PeerState::Client(client) => client.disconnect(&fields, &mut self.attachment),
                    PeerState::Bridge(_) => Close::RemoteLeft(fields.reason, explanation(&fields)),
                });
            }
            Packet::Auth(auth) => match &mut self.peer {
                PeerState::Client(client) => {
                    client.reauthenticate(&auth, &self.attachment.session, &mut self.replies)?
                }
                PeerState::Bridge(_) => return Err(DecodeError::Unexpected(PacketType::Auth).into()),
            },
        }
        Ok(())
    }

    /// Takes PUBLISH, whose topic may be a Topic Alias or that of a bridge's remote end.
    #[inline(always)]
    fn publish(
        &mut self,
        publish: &Publish<'_>,
        pipeline: &mut Pipeline<'_, '_>,
        turn: &mut Turn<'_>,
    ) -> Result<(), Close> {
        match (publish.topic, publish.alias, &self.peer) {
            (Some(topic), None, PeerState::Client(client)) if client.mount_point().is_none() => {
                self.publish_to(topic, publish, pipeline, turn)
            }
            (Some(topic), None, PeerState::Client(_)) => self.mount_and_publish(topic, publish, pipeline, turn),
            (Some(_), None, PeerState::Bridge(bridge)) if bridge.is_over_quota() && publish.id.is_some() => Ok(()),
            (Some(topic), None, PeerState::Bridge(bridge)) => {
                match bridge.local_topic(topic, publish, self.session(), pipeline.router(), turn) {
                    Some(local) => {
                        return self.publish_renamed(TopicName::from_validated(&local), publish, pipeline, turn);
                    }
                    None => self.replies.acknowledge_publish(publish, ReasonCode::SUCCESS),
                }
                Ok(())
            }
            (topic, alias, _) => {
                // The aliases are taken out while the topic borrows from them.
                let mut aliases = self.publishes.aliases.take().unwrap_or_default();
                let topic = aliases.resolve(topic, alias.unwrap_or(0), self.publishes.topic_alias_maximum, turn)?;
                let outcome = self.mount_and_publish(topic, publish, pipeline, turn);
                self.publishes.aliases = Some(aliases);
                outcome
            }
        }
    }

    fn mount_and_publish(
        &mut self,
        topic: TopicName<'_>,
        publish: &Publish<'_>,
        pipeline: &mut Pipeline<'_, '_>,
        turn: &mut Turn<'_>,
    ) -> Result<(), Close> {
        let mount = |mount_point| {
            mount_name(mount_point, topic, turn.settings.delayed().is_some()).ok_or(Close::TooLongWhenMounted)
        };
        let mounted = self.mount_point().map(mount).transpose()?;
        self.publish_renamed(mounted.as_deref().map_or(topic, TopicName::from_validated), publish, pipeline, turn)
    }

    /// The one copy of [`Self::publish_to`] beside that for the usual case.
    #[inline(never)]
    fn publish_renamed(
        &mut self,
        topic: TopicName<'_>,
        publish: &Publish<'_>,
        pipeline: &mut Pipeline<'_, '_>,
        turn: &mut Turn<'_>,
    ) -> Result<(), Close> {
        self.publish_to(topic, publish, pipeline, turn)
    }

    #[inline(always)]
    fn publish_to(
        &mut self,
        topic: TopicName<'_>,
        publish: &Publish<'_>,
        pipeline: &mut Pipeline<'_, '_>,
        turn: &mut Turn<'_>,
    ) -> Result<(), Close> {
        if self.slow_path.is_some() {
            pipeline.hook_answer = self.take_hook_answers().and_then(|mut answers| answers.pop()).map(Box::new);
        }
        let refusal = self.publishes.accept(topic, publish, pipeline, &mut self.replies, turn)?;
        if let Some(Refusal::HookUnasked) = refusal.as_deref() {
            let topic = DelayedTopic::real_topic(topic, turn.settings.delayed().is_some());
            self.ask(Question::Hook(Access::Write, vec![topic.as_bytes().into()]));
            return Ok(());
        }
        turn.traffic.messages_received += 1;
        if let Some(until) = turn.limits.publish_rate.and_then(|rate| self.publishes.pace(rate, turn.now))
            && self.closing().is_none()
            // A bridge carries many publishers' messages, and the answers to its pings would wait behind them.
            && self.bridge().is_none()
        {
            self.input.pause = Pause::Rate(until);
        }
        refusal.map_or(Ok(()), |refusal| self.refuse(topic, publish, *refusal, turn))
    }

    #[cold]
    fn refuse(
        &mut self,
        topic: TopicName<'_>,
        publish: &Publish<'_>,
        refusal: Refusal,
        turn: &Turn<'_>,
    ) -> Result<(), Close> {
        if let Refusal::TooDeep = refusal {
            return Err(Close::TooDeep);
        }
        self.session().report(Refused::Publish, &topic.text(), &refusal, turn);
        match (&mut self.peer, refusal) {
            (PeerState::Bridge(bridge), Refusal::QuotaExceeded(exceeded)) => bridge.note_over_quota(exceeded, turn.now),
            (_, refusal) => self.replies.refuse_publish(publish, refusal)?,
        }
        Ok(())
    }

    /// Takes PUBACK, PUBREC or PUBCOMP.
    #[inline]
    fn acknowledge<'t>(
        &mut self,
        ack: &Ack<'_>,
        pipeline: &mut Pipeline<'t, '_>,
        seen: &mut Seen<'t>,
        turn: &mut Turn<'_>,
    ) -> Result<(), Close> {
        let (id, ReasonFields { kind, reason, .. }, session) = (ack.id, &ack.fields, pipeline.publisher);
        if let PeerState::Bridge(bridge) = &mut self.peer {
            bridge.handle_answer(ack, pipeline, turn)?;
        }
        let outcome = seen.acknowledging.get_or_insert_with(|| session.lock()).acknowledge(*kind, id, *reason, turn);
        match outcome {
            AckOutcome::Release => self.replies.acknowledge(PacketType::PubRel, id, ReasonCode::SUCCESS), // [MQTT-4.3.3-4]
            AckOutcome::Unknown if *kind == PacketType::PubRec && !reason.is_failure() => {
                self.replies.acknowledge(PacketType::PubRel, id, ReasonCode::PACKET_IDENTIFIER_NOT_FOUND);
            }
            AckOutcome::Done | AckOutcome::Unknown => {}
            AckOutcome::OutOfTurn => return Err(Close::OutOfTurn(*kind)),
        }
        seen.pubrec |= outcome == AckOutcome::Release;
        Ok(())
    }

    fn subscribe(&mut self, Subscribe { id, subscriptions, .. }: Subscribe<'_>, turn: &Turn<'_>) -> Result<(), Close> {
        let (stated, mount_point) = (subscriptions.iter().map(|it| it.filter), self.mount_point());
        let (charge, principal) = (reserve(stated.clone(), turn)?, self.session().principal());
        let (has_streams, is_mounted) = (turn.settings.has_streams(), mount_point.is_some());
        let filters = Vec::from_iter(stated.map(|it| mount_filter(mount_point, it, has_streams)));
        let needed = || filters.iter().flat_map(|filter| ReplayFilter::rights_needed(filter, has_streams));
        let cached = || needed().map(|filter| principal.rights.cached_answer(Access::Read, filter.as_bytes()));
        // A reload may have turned streams on or off since the hook was asked, and with that changed the questions.
        let answered = self.take_hook_answers().filter(|answers| answers.len() == needed().count());
        let Some(mut hook_answers) = answered.or_else(|| cached().collect()).map(Vec::into_iter) else {
            self.ask(Question::Hook(Access::Read, needed().map(|filter| filter.as_bytes().into()).collect()));
            return Ok(());
        };
        let (checks_acl, has_bridge_flag) =
            (principal.listener_policy.auth.refuse_subscriptions, self.replies.capabilities.has_bridge_flag);
        let mut requests = VecDeque::with_capacity(filters.len());
        for (subscription, filter) in subscriptions.into_iter().zip(filters) {
            let Subscription { mut options, retain_handling, .. } = subscription;
            if has_bridge_flag && !subscription.filter.is_shared() {
                options = SubscriptionOptions::bridging(options.qos);
            }
            let replay = has_streams.then(|| ReplayFilter::parse(&filter)).flatten();
            let answers = hook_answers.by_ref().take(ReplayFilter::rights_needed(&filter, has_streams).count());
            let hook_answer = answers.reduce(Result::and).unwrap_or(Ok(()));
            let permission =
                if is_mounted && (filter.len() > u16::MAX.into() || TopicFilter::new(filter.as_bytes()).is_err()) {
                    Err(Denial::InvalidWhenMounted)
                } else if matches!(replay, Some(Err(_))) {
                    // The manager says what is wrong with it.
                    Ok(())
                } else if checks_acl || replay.is_some() {
                    principal.rights.check_subscription(&filter, has_streams).and(hook_answer)
                } else {
                    hook_answer
                };
            let is_replay = replay.is_some();
            requests.push_back(SubscriptionRequest { filter, options, retain_handling, is_replay, permission });
        }
        self.begin_request(id, SubscriptionChange::Subscribe(requests), charge);
        Ok(())
    }

    fn begin_request(&mut self, id: PacketId, change: SubscriptionChange, charge: Charge) {
        let first_part = self.slow_path.get_or_insert_default().changes.begin(id, change, charge);
        self.ask(Question::Manager(first_part));
    }

    fn take_hook_answers(&mut self) -> Option<Vec<Result<(), Denial>>> {
        self.slow_path.as_mut()?.hook_answers.take()
    }
}

/// What came in one read that has to be followed up at its end.
#[derive(Default)]
struct Seen<'a> {
    /// The client's session stays locked through a run of acknowledgements.
    acknowledging: Option<LockedSession<'a>>,
    /// A PUBREL was queued.
    pubrec: bool,
    ping: bool,
}

/// A turn ends after this much work, so that a wide fan-out cannot keep its worker from other connections.
const WORK_PER_TURN: usize = 65_536;

/// A client that sends again within this time may have been waiting for its acknowledgement, so a commit that gathers would
/// slow it down. It is several times as long as a commit gathers.
const QUIET: Duration = Duration::from_millis(40);

/// After this, PINGRESP passes the acknowledgements before it, or the client would take the broker for dead.
const MAX_PING_DELAY: Duration = Duration::from_millis(500);

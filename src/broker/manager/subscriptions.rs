//! Making and removing subscriptions. Nothing else changes the trie.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::oneshot;

use super::announcer::{Announcer, remote_group};
use super::context::Context;
use super::registry::Registration;
use super::replays::{self, MAX_REPLAYS};
use crate::auth::Denial;
use crate::broker::journal::{Amount, CommitPoint, Record, SessionId, Start};
use crate::broker::routing::Subscriber;
use crate::broker::session::Session;
use crate::broker::shared::Group;
use crate::broker::stream::Stream;
use crate::broker::turn::Turn;
use crate::mqtt::codec::{ReasonCode, RetainHandling};
use crate::mqtt::{BadReplay, ReplayFilter, SubscriptionOptions, TopicFilter};

#[derive(Default)]
pub(super) struct SubscriptionTable {
    /// The Shared Subscriptions, by their whole filter.
    pub groups: HashMap<Arc<str>, Arc<Group>>,
    /// The number of all subscriptions, and the memory that they are estimated to take.
    pub total: Amount,
    /// Sessions that have ended, with the subscriptions that are still to be removed. They get messages until then.
    pub ended: VecDeque<(Arc<Session>, Vec<Box<str>>)>,
    /// The last id that was given to a session, a group or a cursor.
    pub last_id: u64,
    pub has_had_replays: bool,
    pub announcer: Announcer,
}

/// What SUBSCRIBE or UNSUBSCRIBE asks for.
pub enum SubscriptionChange {
    Subscribe(VecDeque<SubscriptionRequest>),
    Unsubscribe(VecDeque<Box<str>>),
}

/// A change, with who asks for it.
pub(super) struct ChangeRequest {
    pub session: Arc<Session>,
    pub change: SubscriptionChange,
    pub reply: oneshot::Sender<SubscriptionAnswer>,
}

/// One subscription of a SUBSCRIBE packet.
pub struct SubscriptionRequest {
    pub filter: Box<str>,
    pub options: SubscriptionOptions,
    pub retain_handling: RetainHandling,
    /// Streams are on, and the filter is under `$replay/`.
    pub is_replay: bool,
    pub permission: Result<(), Denial>,
}

/// The outcome of SUBSCRIBE or UNSUBSCRIBE.
#[derive(Default)]
pub struct SubscriptionAnswer {
    /// One for each filter, in order.
    pub outcomes: Vec<FilterOutcome>,
    /// The acknowledgement waits for this commit.
    pub commit_point: CommitPoint,
    /// If the change does not hold for every publisher yet, this comes once it does.
    pub confirmation: Option<oneshot::Receiver<()>>,
}

/// The Reason Code for a filter, or the filter and why it is rejected.
pub type FilterOutcome = Result<ReasonCode, (Box<str>, Rejection)>;

/// Why a subscription is not made.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error(transparent)]
    Denied(Denial),
    #[error("the filter has more levels than limits.max_topic_levels")]
    TooDeep,
    #[error("the session has as many subscriptions as limits.max_subscriptions allows")]
    TooMany,
    #[error("all subscriptions together are as large as limits.max_subscriptions_size allows")]
    NoRoom,
    #[error("the store is full, and takes no new subscription; see storage.max_size and the free space on its disk")]
    StoreFull,
    #[error(transparent)]
    Replay(#[from] BadReplay),
    #[error("a session may have {MAX_REPLAYS} subscriptions to streams at most")]
    TooManyReplays,
}

impl Rejection {
    pub fn reason(&self) -> ReasonCode {
        match self {
            Self::Denied(denial) if denial.is_transient() => ReasonCode::UNSPECIFIED_ERROR,
            Self::Denied(_) => ReasonCode::NOT_AUTHORIZED,
            Self::Replay(BadReplay::Shared) => ReasonCode::SHARED_SUBSCRIPTIONS_NOT_SUPPORTED,
            Self::TooDeep | Self::Replay(_) => ReasonCode::TOPIC_FILTER_INVALID,
            Self::TooMany | Self::TooManyReplays | Self::NoRoom | Self::StoreFull => ReasonCode::QUOTA_EXCEEDED,
        }
    }
}

impl SubscriptionChange {
    pub(super) fn requests(&self) -> impl Iterator<Item = &SubscriptionRequest> {
        if let Self::Subscribe(requests) = self { Some(requests) } else { None }.into_iter().flatten()
    }
}

impl SubscriptionTable {
    pub fn new_id(&mut self) -> SessionId {
        self.last_id += 1;
        SessionId(self.last_id)
    }

    pub fn change(
        &mut self,
        registration: &mut Registration,
        change: SubscriptionChange,
        cx: &mut Context<'_, '_>,
    ) -> SubscriptionAnswer {
        let outcomes = match change {
            SubscriptionChange::Subscribe(requests) => {
                let session = &registration.session;
                if session.is_restricted() && session.principal().has_hook_decisions() {
                    let allowed = requests.iter().filter(|request| request.permission.is_ok());
                    let allowed = allowed.flat_map(|it| ReplayFilter::rights_needed(&it.filter, it.is_replay));
                    let mut session = session.lock();
                    let principal = session.principal().with_allowed(allowed.map(Box::from).collect());
                    session.set_principal(principal);
                }
                requests.into_iter().map(|request| self.subscribe(registration, request, cx)).collect()
            }
            SubscriptionChange::Unsubscribe(filters) => {
                filters.iter().map(|filter| Ok(self.unsubscribe(registration, filter, cx))).collect()
            }
        };
        if registration.session.is_durable() {
            registration.session.lock().flush(cx.turn);
            cx.turn.require_commit();
        }
        SubscriptionAnswer { outcomes, commit_point: cx.turn.take_commit_point(), confirmation: None }
    }

    fn subscribe(
        &mut self,
        registration: &mut Registration,
        request: SubscriptionRequest,
        cx: &mut Context<'_, '_>,
    ) -> FilterOutcome {
        let SubscriptionRequest { filter, options, retain_handling, is_replay, permission } = request;
        let (session, existed) = (registration.session.clone(), registration.filters.contains(&filter));
        let admitted =
            permission.map_err(Rejection::Denied).and_then(|()| self.admit(registration, &filter, existed, cx.turn));
        // The same SUBSCRIBE again leaves a cursor where it is.
        let is_cursor = admitted.is_ok() && existed && session.lock().update_replay(&filter, options);
        let new_cursor = match admitted
            .and_then(|()| (is_replay && !is_cursor).then(|| admit_replay(&session, &filter, cx)).transpose())
        {
            Ok(new_cursor) => new_cursor,
            Err(rejection) => return Err((filter, rejection)),
        };
        if session.is_durable() {
            cx.turn.stage(&Record::Subscribe { session: session.id, filter: &filter, options });
        }
        if let Some((stream, from)) = new_cursor {
            // It may have been made while streams were off.
            self.remove(registration, &filter, cx);
            self.insert_replay(registration, (&filter, options), &stream, (from, false));
            return Ok(ReasonCode(options.qos as u8));
        } else if is_cursor {
            registration.filters.insert(filter, options);
            return Ok(ReasonCode(options.qos as u8));
        } else if let Some(group) = self.insert(registration, &filter, options, cx) {
            group.lock().reclaim_from_offline(cx.turn);
            return Ok(ReasonCode(options.qos as u8));
        } else if remote_group(&filter, cx.turn).is_some() {
            return Ok(ReasonCode(options.qos as u8));
        }
        // Publishers are locked out, so what is retained after this version reaches the subscription live. With
        // publishers elsewhere, the version is known only once they have heard of it.
        let retained = cx.router.retained_for(TopicFilter::from_validated(&filter));
        let version = if cx.turn.partition.is_none() { retained.read().version() } else { u64::MAX };
        let mut session = session.lock();
        let unfinished = if existed { session.cancel_retained(&filter) } else { None };
        // [MQTT-3.3.1-9] [MQTT-3.3.1-10] [MQTT-3.3.1-11]
        let starts_anew =
            retain_handling == RetainHandling::Always || (retain_handling == RetainHandling::IfNew && !existed);
        let cursor = if starts_anew && version > 0 { Some((Vec::new(), version)) } else { unfinished };
        if let Some((from, version)) = cursor {
            session.start_retained(&filter, options, from, version);
        }
        Ok(ReasonCode(options.qos as u8))
    }

    fn admit(
        &self,
        registration: &Registration,
        filter: &str,
        existed: bool,
        turn: &Turn<'_>,
    ) -> Result<(), Rejection> {
        if TopicFilter::from_validated(filter).depth() > turn.limits.max_topic_levels {
            Err(Rejection::TooDeep)
        } else if existed {
            Ok(())
        } else if registration.filters.len() >= turn.limits.max_subscriptions {
            Err(Rejection::TooMany)
        } else if self.total.bytes + subscription_size(filter).bytes > turn.limits.max_subscriptions_size {
            Err(Rejection::NoRoom)
        } else if registration.session.is_durable() && !turn.reserve_has_room(filter.len()) {
            Err(Rejection::StoreFull)
        } else {
            Ok(())
        }
    }

    fn unsubscribe(&mut self, registration: &mut Registration, filter: &str, cx: &mut Context<'_, '_>) -> ReasonCode {
        if !registration.filters.contains(filter) {
            return ReasonCode::NO_SUBSCRIPTION_EXISTED;
        } else if registration.session.is_durable() {
            cx.turn.stage(&Record::Unsubscribe { session: registration.session.id, filter });
        }
        self.remove(registration, filter, cx);
        registration.session.lock().cancel_retained(filter);
        ReasonCode::SUCCESS
    }

    /// Adds or replaces a subscription, and does not tell the store. Returns its group, if this broker has that.
    pub fn insert(
        &mut self,
        registration: &mut Registration,
        filter: &str,
        options: SubscriptionOptions,
        cx: &mut Context<'_, '_>,
    ) -> Option<Arc<Group>> {
        let is_new = !registration.filters.contains(filter);
        if is_new {
            self.total.add(subscription_size(filter));
        }
        registration.filters.insert(filter.into(), options);
        let (session, parsed) = (&registration.session, TopicFilter::from_validated(filter));
        cx.turn.work += parsed.depth();
        if parsed.is_system() {
            cx.router.sys_topics.activate();
        } else if remote_group(filter, cx.turn).is_some() {
            self.announcer.set_member(session, filter, options, cx.turn);
            return None;
        }
        // Joining a group takes the lock too: no publisher may find the member before the journal has its subscription.
        let trie = cx.trie();
        if !parsed.is_shared() {
            trie.update(parsed, |slot| slot.insert(Subscriber { session: session.clone(), options }));
            is_new.then(|| self.announcer.count_route(parsed, true, cx.turn));
            return None;
        }
        let group = self.groups.get(filter).cloned().unwrap_or_else(|| {
            let group = Group::new(self.new_id(), filter);
            self.add_group(group.clone(), cx);
            group
        });
        group.lock().join(session, options, cx.turn);
        Some(group)
    }

    /// Adds a subscription that is a cursor. The start is its position, and whether the store has that.
    pub fn insert_replay(
        &mut self,
        registration: &mut Registration,
        (filter, options): (&str, SubscriptionOptions),
        stream: &Stream,
        start: (Start, bool),
    ) {
        self.has_had_replays = true;
        self.total.add(subscription_size(filter));
        registration.filters.insert(filter.into(), options);
        replays::start(&registration.session, (filter, options), (self.new_id().0, stream), start);
    }

    /// Removes a subscription if it exists, and does not tell the store.
    pub fn remove(&mut self, registration: &mut Registration, filter: &str, cx: &mut Context<'_, '_>) {
        if registration.filters.remove(filter) {
            self.stop_routing(&registration.session, filter, cx);
        }
    }

    /// Removes as many subscriptions as one turn may, and returns whether that was all. Groups are left first, so that
    /// the next session with this client id does not find one with the queue that ends here.
    pub fn remove_all(&mut self, registration: &mut Registration, cx: &mut Context<'_, '_>) -> bool {
        let mut filters = std::mem::take(&mut registration.filters).into_list();
        for filter in filters.drain(filters.len().saturating_sub(REMOVED_AT_ONCE)..) {
            self.stop_routing(&registration.session, &filter, cx);
        }
        let is_done = filters.is_empty();
        self.ended.extend((!is_done).then(|| (registration.session.clone(), filters)));
        is_done
    }

    /// Goes on with what [`Self::remove_all`] has left, while the turn has time. Returns a session that has none left.
    pub fn remove_more(&mut self, cx: &mut Context<'_, '_>) -> Option<Arc<Session>> {
        while cx.has_time() {
            let (session, mut filters) = self.ended.pop_front()?;
            let Some(filter) = filters.pop() else { return Some(session) };
            self.stop_routing(&session, &filter, cx);
            self.ended.push_front((session, filters));
        }
        None
    }

    fn stop_routing(&mut self, session: &Arc<Session>, filter: &str, cx: &mut Context<'_, '_>) {
        let parsed = TopicFilter::from_validated(filter);
        cx.turn.work += parsed.depth();
        self.total.subtract(subscription_size(filter));
        if replays::stop(session, filter, cx) {
            return;
        } else if let Some(group) = remote_group(filter, cx.turn) {
            return self.announcer.remove_member(session, group, cx.turn);
        }
        // No publisher may find a group between its last member's leaving and its end.
        let trie = cx.trie();
        if !parsed.is_shared() {
            trie.update(parsed, |slot| slot.remove(session.id));
            self.announcer.count_route(parsed, false, cx.turn);
        } else if let Some(group) = self.groups.get(filter) {
            group.lock().leave(session.id, cx.turn);
            self.end_group_if_empty(filter, cx);
        }
    }

    pub fn add_group(&mut self, group: Arc<Group>, cx: &mut Context<'_, '_>) {
        cx.trie().update(TopicFilter::from_validated(&group.filter), |slot| slot.insert_group(group.clone()));
        cx.router.groups.0.insert(group.id, group.clone());
        self.groups.insert(group.filter.clone(), group);
    }

    pub fn end_group_if_empty(&mut self, filter: &str, cx: &mut Context<'_, '_>) {
        if let Some(group) = self.groups.get(filter).filter(|group| group.lock().has_no_members()).cloned() {
            cx.trie().update(TopicFilter::from_validated(filter), |slot| slot.remove_group(group.id));
            cx.router.groups.0.remove(&group.id);
            self.groups.remove(filter);
            group.lock().end(cx.turn);
        }
    }

    /// Tells the groups of a session that its client has come or gone. One that has come is given what other members
    /// left unacknowledged.
    pub fn note_presence(&self, registration: &Registration, turn: &mut Turn<'_>) {
        let may_have_groups = !self.groups.is_empty() || turn.partition.is_some();
        for (filter, options) in registration.filters.iter().take_while(|_| may_have_groups) {
            turn.work += 1;
            self.announcer.set_member(&registration.session, filter, options, turn);
            if let Some(group) = self.groups.get(filter) {
                let mut group = group.lock();
                group.note_presence(registration.session.id, turn);
                group.reclaim_from_offline(turn);
            }
        }
    }
}

fn admit_replay(
    session: &Arc<Session>,
    filter: &str,
    cx: &mut Context<'_, '_>,
) -> Result<(Arc<Stream>, Start), Rejection> {
    if session.lock().replay_count() >= MAX_REPLAYS {
        Err(Rejection::TooManyReplays)
    } else {
        Ok(replays::locate(filter, cx)?)
    }
}

/// The most that a subscription takes, which is when it shares no level with another. A deep filter with wildcards
/// counts for more still, since one topic can lead through every level of every such filter.
fn subscription_size(filter: &str) -> Amount {
    let (parsed, length) = (TopicFilter::from_validated(filter), filter.len());
    let depth = parsed.depth();
    Amount::one(2 * length + 128 * (1 + depth) + if parsed.has_wildcard() { 8 * depth * depth } else { 0 })
}

/// The subscriptions that are removed as soon as their session ends.
const REMOVED_AT_ONCE: usize = 256;

//! Saying in plain words what a client's events, or a topic's subscribers, amount to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::report::{Finding, SessionDetail, TimelineEntry, Waiting};
use super::state::WallClock;
use crate::auth::directory::{Ban, BanTarget};
use crate::base::{Timestamp, counted, format_age};
use crate::broker::stream::Streams;
use crate::mqtt::{BRIDGE_ID_PREFIX, ReplayFilter, TopicFilter, topic};
use crate::observe::{Discard, Entry, Event, Examples};

pub(super) struct ClientFacts<'a> {
    pub entries: &'a [Entry],
    pub session: Option<&'a SessionDetail>,
    pub discarded: &'a BTreeMap<String, u64>,
    /// The filter of every Shared Subscription.
    pub groups: &'a [Arc<str>],
    pub streams: &'a Streams,
    /// A bridge with this client id is configured.
    pub is_bridge: bool,
    /// On its current connection, the client has published or said that it is a bridge.
    pub is_publisher: bool,
    /// The entries are those of a time that was asked about.
    pub is_of_span: bool,
    /// What has become of the user or the password for which it was last refused.
    pub login: Option<String>,
    /// One that is in force, and concerns it.
    pub ban: Option<Ban>,
    pub clock: WallClock,
}

impl ClientFacts<'_> {
    pub fn findings(&self) -> Vec<Finding> {
        let findings = [
            self.login.clone().map(|text| finding("password_file_changed", text)),
            self.ban(),
            self.kick(),
            self.takeovers(),
            self.lost_subscriptions(),
            self.unreadable_subscription(),
            self.replay_outside_its_stream(),
            self.removed_bridge(),
            self.silence(),
            self.resends(),
            self.retained(),
            self.overlapping_subscription(),
            self.backlog(),
            self.nothing_recorded(),
        ];
        self.refusals().chain(findings.into_iter().flatten()).chain(self.discards()).chain(self.gaps()).collect()
    }

    fn nothing_recorded(&self) -> Option<Finding> {
        if self.session.is_some() || self.entries.iter().any(|entry| !matches!(entry.event, Event::NoHistory { .. })) {
            return None;
        }
        let start = if self.is_of_span {
            "Nothing is recorded under this client id for that time."
        } else {
            "No session has this client id, and nothing is recorded under it."
        };
        let text = format!(
            "{start} A client that failed before it stated an id is recorded under its IP address, and a bridge under \
             $bridge/NAME. `darter events` lists what happened to all."
        );
        Some(finding("unknown", text))
    }

    fn gaps(&self) -> impl Iterator<Item = Finding> {
        let gaps = self.entries.iter().filter(|entry| matches!(entry.event, Event::NoHistory { .. }));
        gaps.map(|gap| finding("no_history", format!("There is {}.", TimelineEntry::of(gap, self.clock).text)))
    }

    fn ban(&self) -> Option<Finding> {
        let ban = self.ban.as_ref()?;
        let option = match &ban.target {
            BanTarget::Address(range) => format!("--address {range}"),
            BanTarget::User(_) => "--user".into(),
            BanTarget::ClientId(_) => "--client-id".into(),
        };
        Some(finding("banned", format!("At present, {ban}. `darter bans delete {option}` lifts that.")))
    }

    fn kick(&self) -> Option<Finding> {
        let Entry { at, event: Event::Kicked { by, ends_session }, .. } = self.last("kicked")? else { return None };
        let what = if *ends_session { "Its session was deleted" } else { "It was kicked" };
        Some(finding("kicked", format!("{what} {} by {by}.", self.when(*at))))
    }

    fn takeovers(&self) -> Option<Finding> {
        let last = self.last("displaced")?;
        let Event::Displaced { holder, newcomer } = &last.event else { return None };
        let when = self.when(last.at);
        Some(if Entry::are_contested(self.entries, last.at) {
            let text = format!(
                "Two connections share this client id and keep displacing each other, last {when}: {holder} and \
                 {newcomer}. Give each device a client id of its own."
            );
            finding("shared_client_id", text)
        } else {
            let text = format!(
                "{newcomer} took the client id from {holder} {when}. That is normal for a device that reconnects \
                 before its old connection is known to be dead."
            );
            finding("taken_over", text)
        })
    }

    fn lost_subscriptions(&self) -> Option<Finding> {
        self.session.filter(|session| session.summary.online && session.summary.subscription_count == 0)?;
        let Event::Connected(_, connection) = &self.last("connected")?.event else { return None };
        let lost = self.entries.iter().rev().find_map(|entry| match entry.event {
            Event::SessionEnded { cause, subscriptions: count @ 1.. } => Some(format!(
                "An earlier session, with {}, ended {} because {cause}.",
                counted(count as u64, "subscription"),
                self.when(entry.at)
            )),
            _ => None,
        });
        // A client that publishes, and is not known ever to have subscribed, is working as it should.
        let may_need_subscriptions = !connection.clean_start && !self.is_publisher && !self.is_bridge;
        let lost =
            lost.or_else(|| may_need_subscriptions.then(|| "It asked to resume a session, and there was none.".into()));
        let text = format!(
            "It connected {}, got Session Present 0 and has not subscribed since, so it receives nothing. {} A client \
             must subscribe again whenever Session Present is 0.",
            self.when(connection.since),
            lost.filter(|_| !connection.session_present)?
        );
        Some(finding("not_resubscribed", text))
    }

    fn unreadable_subscription(&self) -> Option<Finding> {
        let mut subscriptions = self.session?.subscriptions.iter();
        let (filter, denial) = subscriptions.find_map(|one| Some((&one.filter, one.denial.as_ref()?)))?;
        let text = format!("Its subscription to {filter} can match nothing that it may read: {denial}.");
        Some(finding("unreadable_subscription", text))
    }

    fn replay_outside_its_stream(&self) -> Option<Finding> {
        self.session?.subscriptions.iter().find_map(|subscription| {
            let replay = ReplayFilter::of(&subscription.filter)?;
            let (pattern, filters) = (replay.pattern, self.streams.named(replay.stream())?.filters());
            let can_match = |filter: &String| topic::overlap(filter.as_bytes(), pattern.as_bytes());
            (!filters.is_empty() && !filters.iter().any(can_match)).then(|| {
                let text = format!(
                    "In its subscription to {}, {pattern} matches none of the topics that the stream takes: {}. The \
                     filter must cover the whole topic.",
                    subscription.filter,
                    filters.join(", ")
                );
                finding("replay_outside_stream", text)
            })
        })
    }

    fn removed_bridge(&self) -> Option<Finding> {
        let name = self.session?.summary.client_id.strip_prefix(BRIDGE_ID_PREFIX).filter(|_| !self.is_bridge)?;
        let text = format!(
            "No bridge is named {name} any more. Configure one to send what it holds, or run `darter sessions delete`."
        );
        Some(finding("removed_bridge", text))
    }

    /// Why the world learned late that the device was gone.
    fn silence(&self) -> Option<Finding> {
        let left = self.last("disconnected")?;
        let Event::Disconnected { silence, .. } = left.event else { return None };
        let mut parts = Vec::from_iter(silence.map(|(heard, keep_alive)| {
            format!(
                "Its last packet came {}. With a Keep Alive of {keep_alive} s the broker must wait {} s, so it closed \
                 the connection at {}.",
                self.when(heard),
                f64::from(keep_alive) * 1.5,
                self.clock.time(left.at)
            )
        }));
        let pending = self.session.filter(|session| !session.summary.online).and_then(|session| session.will.as_ref());
        match self.last("will_published").filter(|will| will.serial > left.serial) {
            Some(&Entry { at, event: Event::WillPublished { delay: delay @ 1.., offline_since, .. }, .. }) => parts
                .push(format!(
                    "It was offline from {}, and its Will Delay of {delay} s held the Will back until {}.",
                    self.clock.time(offline_since),
                    self.clock.time(at)
                )),
            Some(will) if silence.is_some() => {
                parts.push(format!("Its Will went out at {}.", self.clock.time(will.at)))
            }
            _ => parts.extend(pending.map(|will| {
                format!(
                    "It is offline since {}, and its Will waits for a Will Delay of {} s.",
                    self.clock.time(left.at),
                    will.delay_seconds
                )
            })),
        }
        let advice = "To learn sooner that it is gone, shorten its Keep Alive and Will Delay.";
        (!parts.is_empty()).then(|| finding("late_offline", format!("{} {advice}", parts.join(" "))))
    }

    fn resends(&self) -> Option<Finding> {
        let &Entry { at, event: Event::Resent { count }, .. } = self.last("resent")? else { return None };
        let text = format!(
            "When it resumed its session {}, it was sent {} again with DUP set, because the acknowledgement never came \
             on the connection before. At QoS 1 it may then have them twice: ignore repeats, or use QoS 2, where it does not.",
            self.when(at),
            counted(count as u64, "message")
        );
        Some(finding("duplicates", text))
    }

    fn retained(&self) -> Option<Finding> {
        let Entry { at, event: Event::SentRetained { filter, count, topic, publisher, published }, .. } =
            self.last("sent_retained")?
        else {
            return None;
        };
        let text = format!(
            "Subscribing to {filter} brought it {} {}. The oldest, on {topic}, was {} old then: {publisher} published it \
             at {}. `darter retained delete` removes a stale one.",
            counted(*count, "retained message"),
            self.when(*at),
            format_age(at.since(*published).as_secs()),
            self.clock.time(*published)
        );
        Some(finding("retained_value", text))
    }

    fn overlapping_subscription(&self) -> Option<Finding> {
        let own = || self.session.into_iter().flat_map(|session| &session.subscriptions).map(|one| &*one.filter);
        let pattern = |filter| TopicFilter::from_validated(filter).pattern().as_bytes();
        let all = || own().chain(self.groups.iter().map(|filter| &**filter));
        let overlap = |one| all().find(|&other| other != one && topic::overlap(pattern(one), pattern(other)));
        let mut shared = own().filter(|filter| TopicFilter::from_validated(filter).is_shared());
        let (shared, overlapping) = shared.find_map(|shared| Some((shared, overlap(shared)?)))?;
        let text = format!(
            "{shared} overlaps {overlapping}. Each gets its own copy of a message that matches both, so a job can be \
             done twice. `darter why topic` lists who gets one."
        );
        Some(finding("duplicate_work", text))
    }

    fn backlog(&self) -> Option<Finding> {
        let summary = &self.session?.summary;
        let Waiting { messages, oldest_seconds, unacknowledged_messages: sent, .. } = summary.waiting;
        if messages == 0 || (summary.online && oldest_seconds.unwrap_or(summary.since_seconds) < LAGGING_SECONDS) {
            return None;
        }
        let (offline, unacknowledged) = (format_age(summary.since_seconds), counted(sent, "message"));
        let cause = match (summary.online, sent) {
            (true, 0) => "It is online but behind.".into(),
            (true, _) => format!(
                "It is online, and has not acknowledged {unacknowledged} that it was sent. It is slow, or does not \
                 acknowledge, or has lost its network without closing the connection."
            ),
            (false, 0) => format!("It has been offline for {offline}."),
            (false, _) => format!(
                "It has been offline for {offline}. It left {unacknowledged} unacknowledged, to be sent again when it \
                 returns."
            ),
        };
        let oldest = oldest_seconds.map(|age| format!(", the oldest for {}", format_age(age))).unwrap_or_default();
        Some(finding("backlog", format!("Its session holds {}{oldest}. {cause}", counted(messages, "message"))))
    }

    /// The last refusal of each kind.
    fn refusals(&self) -> impl Iterator<Item = Finding> {
        let mut seen = BTreeSet::new();
        let refusals =
            self.entries.iter().rev().filter(|entry| entry.event.is_problem() && entry.event.kind() != "discarded");
        refusals.filter(move |entry| seen.insert(entry.event.kind())).map(|Entry { at, times, event, .. }| {
            let again = if *times > 1 { format!(", {times} times in a row") } else { String::new() };
            let mut text = format!("{event}. That was {}{again}.", self.when(*at));
            if let Some(initial) = text.get_mut(..1) {
                initial.make_ascii_uppercase();
            }
            finding(event.kind(), text)
        })
    }

    fn discards(&self) -> impl Iterator<Item = Finding> {
        Discard::all().into_iter().filter_map(|wanted| {
            let runs = Vec::from_iter(self.entries.iter().filter_map(|entry| match entry.event {
                Event::Discarded { reason, ref topics, .. } if reason == wanted => Some((entry.at, topics)),
                _ => None,
            }));
            let count = self.discarded.get(wanted.name()).copied().unwrap_or(0);
            let last = runs.last().map(|(at, _)| format!(", the last {}", self.when(*at))).unwrap_or_default();
            let ending = match self.last("session_ended").map(|entry| &entry.event) {
                Some(Event::SessionEnded { cause, .. }) if wanted == Discard::SessionEnded => {
                    format!(", because {cause}")
                }
                _ => String::new(),
            };
            let text = if let Discard::Duplicate | Discard::Invalid | Discard::Revoked = wanted {
                "It published, to no effect,"
            } else {
                "It missed"
            };
            let mut topics = Vec::new();
            runs.iter().rev().flat_map(|(_, topics)| *topics).for_each(|topic| Examples::add_topic(&mut topics, topic));
            let topics =
                if topics.is_empty() { String::new() } else { format!(" Their topics include {}.", topics.join(", ")) };
            let text = format!("{text} {}{last}: {}{ending}.{topics}", counted(count, "message"), wanted.meaning());
            (count > 0).then(|| finding(&format!("discarded_{}", wanted.name()), text))
        })
    }

    fn last(&self, kind: &str) -> Option<&Entry> {
        self.entries.iter().rfind(|entry| entry.event.kind() == kind)
    }

    fn when(&self, at: Timestamp) -> String {
        format!("at {} ({} ago)", self.clock.time(at), format_age(self.clock.age(at)))
    }
}

pub(super) fn silent_node(name: &str) -> Finding {
    finding("silent_node", format!("The node {name} did not answer, so what it knows is missing."))
}

pub(super) fn finding(kind: &str, text: String) -> Finding {
    Finding { kind: kind.into(), text }
}

/// A client that is online is said to be behind once a message has waited this long.
const LAGGING_SECONDS: u64 = 5;

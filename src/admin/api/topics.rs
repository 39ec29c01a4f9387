//! The topics that are in use, and their last messages. Live ones are followed from the first call until 90 seconds after the last.

use axum::Json;
use axum::extract::{Query, State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::page::page_size;
use crate::admin::error::{Answer, ApiError, Failure};
use crate::admin::report::{MessageProperties, Payload, RetainedMessage};
use crate::admin::search::Search;
use crate::admin::state::{Admin, AdminState, WallClock, blocking};
use crate::admin::topic_tree::{Count, TopicTree};
use crate::mqtt::{MessageRef, TopicFilter, TopicName};
use crate::observe::{LastMessage, LiveTopics};

#[derive(Serialize, ToSchema)]
pub struct Topics {
    items: Vec<Topic>,
    /// There are more topics than the first 5,000, or than fit in an answer.
    partial: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Topic {
    topic: String,
    /// How many have passed while the topics were followed. The other fields describe the last.
    messages: u64,
    published: String,
    age_seconds: u64,
    publisher: String,
    qos: u8,
    retain: bool,
    #[serde(flatten)]
    payload: Payload,
    /// Only beside the whole payload of one topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    properties: Option<MessageProperties>,
}

#[derive(Serialize, ToSchema)]
pub struct Branch {
    items: Vec<BranchItem>,
    /// Pass this as `after` for the rest. Null at the end.
    next: Option<String>,
    /// How many topics start with the prefix and match the search. A count above 5,000 can be five seconds old.
    topics: u64,
    /// How many of those have a retained message.
    retained_topics: u64,
    /// Live messages are known from this time on.
    followed_since: String,
    /// Live messages on topics that there was no room to follow.
    left_out: u64,
    /// The nodes of a cluster that did not answer, and whose live messages are missing.
    silent_nodes: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct BranchItem {
    /// The whole name.
    topic: String,
    /// How many topics are below it, and how many of those have a retained message. Both are 0 in a search.
    topics: u64,
    retained_topics: u64,
    #[serde(flatten)]
    latest: Latest,
}

#[derive(Serialize, ToSchema)]
pub struct Latest {
    /// The last message that a publisher was allowed to send since topics are followed. A schema or a quota may have refused it.
    live: Option<Topic>,
    retained: Option<RetainedMessage>,
}

#[derive(Serialize, ToSchema)]
pub struct LatestOfTopic {
    #[serde(flatten)]
    latest: Latest,
    /// As in a branch.
    silent_nodes: Vec<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct BranchQuery {
    /// The name of a branch with a `/` after it. Without it, the first levels are listed.
    #[serde(default)]
    prefix: String,
    /// Part of a topic, or a filter. It lists the topics that match, at any depth.
    #[serde(default)]
    #[param(value_type = String, required = false)]
    search: Search,
    /// The `next` of the page before.
    after: Option<String>,
    /// 100 unless given, and 1,000 at most.
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct LatestQuery {
    topic: String,
}

/// The last live message on each topic, with 256 bytes of its payload.
///
/// Topics are followed from the first call until 90 seconds after the last.
#[utoipa::path(get, path = "/topics", security(("token" = ["operator"])), responses((status = OK, body = Topics)))]
pub async fn topics(State(admin): Admin) -> Json<Topics> {
    let clock = admin.wall_clock();
    let (first, left_out) = admin.broker().env.observers.taps.live_topics(clock.now, |live| {
        let first = live.starting_at(b"").take(MAX_LISTED + 1).map(|(topic, last)| (topic.clone(), last.clone()));
        (Vec::from_iter(first), live.left_out)
    });
    let items = first.iter().take(MAX_LISTED).map(|(topic, last)| Topic::of(topic, last, LiveTopics::PREVIEW, clock));
    let items = admin.capacity.list_space().fill(items);
    Json(Topics { partial: left_out > 0 || items.len() < first.len(), items })
}

/// One level of the tree of retained and live topics, or the topics that match a search, with 256 bytes of each payload.
#[utoipa::path(get, path = "/topics/tree", security(("token" = ["operator"])), params(BranchQuery), responses((status = OK, body = Branch), (status = 400, body = Failure)))]
pub async fn tree(State(admin): Admin, Query(query): Query<BranchQuery>) -> Answer<Branch> {
    query.search.wildcard_filter()?;
    if !(query.prefix.is_empty() || query.prefix.ends_with('/')) {
        return Err(ApiError::Invalid("a prefix must end with /"));
    }
    blocking(move || Json(query.answer(&admin))).await
}

/// The retained message and the last live message of one topic, with their whole payloads.
///
/// The topic is then followed even if there is no room for others, and its next messages are kept whole.
#[utoipa::path(get, path = "/topics/latest", security(("token" = ["operator"])), params(LatestQuery), responses((status = OK, body = LatestOfTopic), (status = 400, body = Failure)))]
pub async fn latest(State(admin): Admin, Query(LatestQuery { topic }): Query<LatestQuery>) -> Answer<LatestOfTopic> {
    let (name, clock) = (TopicName::new(topic.as_bytes())?, admin.wall_clock());
    if name.is_system() {
        admin.broker().router.sys_topics.activate();
    }
    let topic = name.as_bytes();
    admin.broker().env.observers.taps.live_topics(clock.now, |live| live.open(topic, clock.now));
    Ok(Json(LatestOfTopic { latest: Latest::of(topic, WHOLE, &admin), silent_nodes: Vec::new() }))
}

impl BranchQuery {
    fn answer(&self, admin: &AdminState) -> Branch {
        let (broker, clock, size) = (admin.broker(), admin.wall_clock(), page_size(self.limit));
        let (retained, taps) = (&broker.router.retained, &broker.env.observers.taps);
        let tree = TopicTree { retained, taps, counts: &admin.topic_counts, now: clock.now };
        let (prefix, search, after) = (self.prefix.as_bytes(), &self.search, self.after.as_deref().map(str::as_bytes));
        let names = match search.is_empty() {
            true => tree.children(prefix, after, size + 1),
            false => tree.find(prefix, search, after, size + 1),
        };
        let item = |name: &Vec<u8>| {
            let below =
                if search.is_empty() { tree.count(&[name, &b"/"[..]].concat(), search) } else { Count::default() };
            let (topic, latest) = (String::from_utf8_lossy(name).into(), Latest::of(name, LiveTopics::PREVIEW, admin));
            BranchItem { topic, topics: below.topics, retained_topics: below.retained, latest }
        };
        let items = admin.capacity.list_space().fill(names.iter().take(size).map(item));
        let next = items.last().filter(|_| names.len() > items.len()).map(|last| last.topic.clone());
        let is_whole = after.is_none() && next.is_none();
        let count = if is_whole { BranchItem::sum(&items) } else { tree.count(prefix, search) };
        let (since, left_out) = taps.live_topics(clock.now, |live| (live.since, live.left_out));
        let followed_since = clock.time(since);
        let Count { topics, retained: retained_topics } = count;
        Branch { items, next, topics, retained_topics, followed_since, left_out, silent_nodes: Vec::new() }
    }
}

impl BranchItem {
    fn sum(items: &[Self]) -> Count {
        let mut sum = Count::default();
        for Self { topics, retained_topics, latest: Latest { live, retained }, .. } in items {
            sum.topics += topics + u64::from(retained.is_some() || live.as_ref().is_some_and(|live| !live.retain));
            sum.retained += retained_topics + u64::from(retained.is_some());
        }
        sum
    }
}

impl Latest {
    /// With at most `bytes` of each payload.
    fn of(topic: &[u8], bytes: usize, admin: &AdminState) -> Self {
        let (broker, clock, name) = (admin.broker(), admin.wall_clock(), String::from_utf8_lossy(topic));
        let live = broker.env.observers.taps.live_topics(clock.now, |live| live.get(topic).cloned());
        let retained = broker.router.retained_for(TopicFilter::from_validated(&name)).read().get(topic).cloned();
        let retained = retained.filter(|entry| !entry.message.view().is_expired(clock.now));
        Self {
            live: live.map(|last| Topic::of(topic, &last, bytes, clock)),
            retained: retained.map(|entry| {
                let MessageRef { expiry, properties, .. } = entry.message.view();
                let properties = MessageProperties::of(expiry, properties).filter(|_| bytes == WHOLE);
                RetainedMessage { properties, ..RetainedMessage::cut_at(bytes, &entry, clock) }
            }),
        }
    }
}

impl Topic {
    fn of(topic: &[u8], last: &LastMessage, bytes: usize, clock: WallClock) -> Self {
        Self {
            topic: String::from_utf8_lossy(topic).into(),
            messages: last.messages,
            published: clock.time(last.at),
            age_seconds: clock.age(last.at),
            publisher: last.publisher.to_string(),
            qos: last.qos as u8,
            retain: last.retain,
            payload: Payload::of(&last.payload[..last.payload.len().min(bytes)], last.size),
            properties: MessageProperties::of(last.expiry, &last.properties).filter(|_| bytes == WHOLE),
        }
    }
}

const WHOLE: usize = usize::MAX;
const MAX_LISTED: usize = 5000;

//! The answers of `darter why`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{RetainedMessage, SessionDetail};
use crate::admin::state::WallClock;
use crate::base::Timestamp;
use crate::observe::{Absence, Entry, Event, Happening};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = ClientStory)]
pub struct ClientReport {
    pub client_id: String,
    /// Null if there is none now.
    pub session: Option<SessionDetail>,
    /// The oldest first.
    pub timeline: Vec<TimelineEntry>,
    /// How many earlier entries of the time that was asked about are left out of it.
    #[serde(default)]
    pub omitted: u64,
    /// Where the client last connected from, or tried to.
    pub last_address: Option<String>,
    /// The messages that it missed during the time that is covered, by reason.
    #[serde(default)]
    pub discarded: BTreeMap<String, u64>,
    pub diagnosis: Vec<Finding>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Happening)]
pub struct TimelineEntry {
    pub at: String,
    pub age_seconds: u64,
    /// Such as `connected`, `displaced`, `publish_refused` or `discarded`.
    pub kind: String,
    pub text: String,
    /// How often it happened in a row. The time is that of the last.
    pub times: u64,
}

/// One event of the history. Fields that it lacks are null.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct EventLine {
    pub at: String,
    pub client_id: Option<String>,
    /// As in a timeline. Two more belong to no client: `no_history` and `disconnected_together`.
    pub kind: String,
    pub text: String,
    pub user: Option<String>,
    pub address: Option<String>,
    /// Only in a cluster: the node where it happened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    /// Such as `shared_client_id` or `not_resubscribed`.
    pub kind: String,
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub client_id: String,
    #[serde(flatten)]
    pub entry: TimelineEntry,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = TopicStory)]
pub struct TopicReport {
    pub topic: String,
    /// At most 200, as are `excluded`, and fewer if their names are very long.
    pub recipients: Vec<Recipient>,
    pub excluded: Vec<Exclusion>,
    /// Subscribers beyond those.
    pub unlisted: usize,
    pub retained: Option<RetainedMessage>,
    /// The streams that would keep the message.
    #[serde(default)]
    pub streams: Vec<String>,
    /// The names of those that would look at it.
    #[serde(default)]
    pub schemas: Vec<String>,
    #[serde(default)]
    pub rules: Vec<String>,
    #[serde(default)]
    pub sinks: Vec<String>,
    pub diagnosis: Vec<Finding>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Recipient {
    pub client_id: String,
    pub filter: String,
    /// Only one member of a Shared Subscription gets each message.
    pub shared: bool,
    pub qos: u8,
    /// If not, messages at QoS 1 and 2 are queued.
    pub online: bool,
    /// The role that lets it read the topic, if a role does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Exclusion {
    pub client_id: String,
    pub filter: String,
    pub reason: String,
}

impl TimelineEntry {
    pub fn of(Entry { at, times, event, .. }: &Entry, clock: WallClock) -> Self {
        let (kind, text) = (event.kind().into(), describe(event, *at, clock));
        Self { at: clock.time(*at), age_seconds: clock.age(*at), kind, text, times: *times }
    }
}

impl EventLine {
    pub fn of(Happening { at, client, event }: &Happening, clock: WallClock) -> Self {
        Self {
            at: clock.time(*at),
            client_id: Some(client.to_string()).filter(|client| !client.is_empty()),
            kind: event.kind().into(),
            text: describe(event, *at, clock),
            user: event.party().and_then(|party| party.user.as_deref()).map(Into::into),
            address: event.party().map(|party| party.address.to_string()),
            node: None,
        }
    }
}

fn describe(event: &Event, at: Timestamp, clock: WallClock) -> String {
    match *event {
        Event::NoHistory { cause: cause @ (Absence::TooOld | Absence::Off), .. } => {
            format!("no history before {}: {cause}", clock.time(at))
        }
        Event::NoHistory { since, cause } => {
            format!("no history from {} to {}: {cause}", clock.time(since), clock.time(at))
        }
        _ => event.to_string(),
    }
}

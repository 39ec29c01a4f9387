//! The messages that recipients have yet to acknowledge, whether they are still queued or have been sent.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::admin::state::WallClock;
use crate::broker::queue::Backlog;

/// Messages that are queued, or sent and not yet acknowledged.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Waiting {
    pub messages: u64,
    pub bytes: u64,
    /// Since the broker received the oldest. Null if nothing waits, or if that time was not stored.
    pub oldest_seconds: Option<u64>,
    /// Those of `messages` that have been sent. At QoS 2, PUBREC is the acknowledgement.
    pub unacknowledged_messages: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct WaitingFor {
    /// A client id, or the filter of a Shared Subscription.
    pub name: String,
    #[serde(flatten)]
    pub waiting: Waiting,
}

impl Waiting {
    pub fn of(backlog: &Backlog, clock: WallClock) -> Self {
        let oldest = backlog.since.into_iter().chain(backlog.unacknowledged_since).min();
        Self {
            messages: backlog.queued.count.saturating_add(backlog.unacknowledged.count),
            bytes: backlog.queued.bytes.saturating_add(backlog.unacknowledged.bytes),
            oldest_seconds: oldest.map(|since| clock.age(since)),
            unacknowledged_messages: backlog.unacknowledged.count,
        }
    }

    /// Gives an answer of the first release, which lacks `waiting` and `most_waiting`, the nearest that it allows.
    ///
    /// Commands meet such a broker between an upgrade and its restart.
    pub fn fill_in(answer: &mut Value) {
        let estimate = |queued: &Value, bytes: &Value, oldest: &Value, in_flight: &Value| {
            let [queued, bytes, in_flight] = [queued, bytes, in_flight].map(|number| number.as_u64().unwrap_or(0));
            let (messages, oldest_seconds) = (queued.saturating_add(in_flight), oldest.as_u64().filter(|_| queued > 0));
            Self { messages, bytes, oldest_seconds, unacknowledged_messages: in_flight }
        };
        if answer.get("in_flight").is_none() {
            if let Some(session) = answer.get_mut("session") {
                Self::fill_in(session);
            }
            answer.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten().for_each(Self::fill_in);
        } else if answer.get("waiting").is_none() {
            let (messages, bytes) = match answer.get("queued") {
                Some(queued) => (&queued["messages"], &queued["bytes"]),
                None => (&answer["queued_messages"], &answer["queued_bytes"]),
            };
            answer["waiting"] =
                json!(estimate(messages, bytes, &answer["oldest_queued_seconds"], &answer["in_flight"]));
            if let Some(queues) = answer["longest_queues"].as_array() {
                let named = queues.iter().map(|queue| WaitingFor {
                    name: queue["name"].as_str().unwrap_or_default().into(),
                    waiting: estimate(&queue["messages"], &queue["bytes"], &queue["oldest_seconds"], &Value::Null),
                });
                answer["most_waiting"] = json!(Vec::from_iter(named));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_of_the_first_release_counts_what_is_in_flight_wherever_it_is_in_an_answer() {
        let old = json!({ "queued_messages": 2, "queued_bytes": 90, "oldest_queued_seconds": 7, "in_flight": 3 });
        let expected = json!({ "messages": 5, "bytes": 90, "oldest_seconds": 7, "unacknowledged_messages": 3 });
        let answers = [(json!({ "items": [old] }), "/items/0"), (json!({ "session": old }), "/session"), (old, "")];
        for (mut answer, place) in answers {
            Waiting::fill_in(&mut answer);
            assert_eq!(answer.pointer(place).unwrap()["waiting"], expected);
        }
    }
}

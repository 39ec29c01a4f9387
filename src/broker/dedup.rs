//! Recognising a request that has been seen before, by an id that its producer gave it. No I/O.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest::{Context, SHA256};
use parking_lot::{Mutex, MutexGuard};

use super::journal::Request;
use crate::base::Timestamp;
use crate::config::dedup::{DedupRule, IdSource};
use crate::mqtt::MessageRef;
use crate::mqtt::codec::{Properties, Value};

/// The requests whose windows are open.
#[derive(Default)]
pub struct Requests {
    /// A tree, because doubling a hash table of this size would hold a worker up.
    until: BTreeMap<Digest, Timestamp>,
    in_order: BTreeSet<(Timestamp, Digest)>,
    /// How many were forgotten early, to make room.
    displaced: u64,
}

/// A hash of a topic and an id.
type Digest = [u8; 16];

/// What the remembered requests say about a message. The lock keeps a repeat waiting until this one is in the journal.
pub enum RequestId<'a> {
    Absent,
    New(Request, MutexGuard<'a, Requests>),
    /// It repeats the request with this id.
    Duplicate(Cow<'a, str>),
}

impl<'a> RequestId<'a> {
    #[inline(always)]
    pub fn check(message: &MessageRef<'a>, rule: Option<&DedupRule>, requests: &'a Mutex<Requests>) -> Self {
        let Some((id, request)) = rule.and_then(|rule| identify(rule, message)) else { return Self::Absent };
        let requests = requests.lock();
        if requests.holds(&request, message.received) { Self::Duplicate(id) } else { Self::New(request, requests) }
    }

    pub fn is_new(&self) -> bool {
        matches!(self, Self::New(..))
    }

    /// For a message that has been accepted. Returns what is to be stored with it.
    #[inline]
    pub fn remember(&mut self, most: usize) -> Option<Request> {
        let Self::New(request, requests) = self else { return None };
        requests.admit(request, most);
        Some(*request)
    }
}

/// The id that `rule` finds in the message, if any, and what is to be stored for it.
fn identify<'a>(rule: &DedupRule, message: &MessageRef<'a>) -> Option<(Cow<'a, str>, Request)> {
    let id = match &rule.source {
        IdSource::Json(pointer) => pointer.find(message.payload)?.into(),
        IdSource::UserProperty(wanted) => {
            Properties::from_validated(message.properties).iter().find_map(|property| match property {
                (_, Value::Pair(name, id), _) if name == wanted => Some(Cow::Borrowed(id)),
                _ => None,
            })?
        }
    };
    let mut context = Context::new(&SHA256);
    // No topic holds U+0000, so no two pairs run together.
    [message.topic, b"\0", id.as_bytes()].iter().for_each(|part| context.update(part));
    let digest = *context.finish().as_ref().first_chunk().expect("SHA-256 gives 32 bytes");
    let request = Request { digest, until: message.received + rule.window, forgets: message.received };
    (!id.is_empty()).then_some((id, request))
}

impl Requests {
    pub fn holds(&self, request: &Request, now: Timestamp) -> bool {
        self.until.get(&request.digest).is_some_and(|&until| now < until)
    }

    /// Adds a request. If there are `most` already, those nearest to their ends are forgotten, and the request says so.
    pub fn admit(&mut self, request: &mut Request, most: usize) {
        let now = request.forgets;
        // Two, so that a limit which was lowered is reached in time.
        for _ in 0..2 {
            let Some(&(until, _)) = self.in_order.first().filter(|_| self.until.len() >= most) else { break };
            self.displaced += u64::from(until > now);
            if until > now && self.displaced.is_power_of_two() {
                tracing::warn!(so_far = self.displaced, "request ids are forgotten early; see limits.max_request_ids");
            }
            request.forgets = request.forgets.max(until);
            self.forget(Timestamp::NEVER, 1);
        }
        self.insert(request);
    }

    /// Does what a stored request says.
    pub fn replay(&mut self, request: &Request) {
        self.forget(request.forgets, usize::MAX);
        self.insert(request);
    }

    /// Forgets up to `most` of those that end before `time`.
    pub fn forget(&mut self, time: Timestamp, most: usize) {
        for (_, digest) in self.in_order.extract_if(..(time, Digest::default()), |_| true).take(most) {
            self.until.remove(&digest);
        }
    }

    /// How many are held, and how many were forgotten early.
    pub fn counts(&self) -> (u64, u64) {
        (self.until.len() as u64, self.displaced)
    }

    pub fn iter(&self) -> impl Iterator<Item = Request> {
        self.in_order.iter().map(|&(until, digest)| Request { digest, until, forgets: Timestamp(0) })
    }

    fn insert(&mut self, &Request { digest, until, .. }: &Request) {
        if let Some(earlier) = self.until.insert(digest, until) {
            self.in_order.remove(&(earlier, digest));
        }
        self.in_order.insert((until, digest));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_are_forgotten_at_the_limit_and_a_replay_is_bounded_too() {
        let (mut live, mut replayed) = (Requests::default(), Requests::default());
        let request = |at: u8| Request {
            digest: [at; 16],
            until: Timestamp(1000 + u64::from(at)),
            forgets: Timestamp(at.into()),
        };
        for mut request in (0..100).map(request) {
            live.admit(&mut request, 10);
            replayed.replay(&request);
        }
        assert_eq!((live.counts(), replayed.counts()), ((10, 90), (11, 0)));
        assert!(live.iter().all(|request| replayed.holds(&request, Timestamp(100))));
        assert_eq!(
            [(89, 100), (90, 1089), (90, 1090)].map(|(at, now)| live.holds(&request(at), Timestamp(now))),
            [false, true, false]
        );
    }
}

//! Counting every message that does not reach a recipient, and reporting it at a bounded rate.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::{clip, short};

macro_rules! reasons {
    ($($name:ident $label:literal $advice:literal,)*) => {
        /// Why a message was not delivered.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Discard {
            $(#[doc = $advice] #[serde(rename = $label)] $name,)*
        }

        /// Each reason, with its name in logs and what it means.
        const REASONS: [(Discard, &str, &str); [$($label),*].len()] = [$((Discard::$name, $label, $advice)),*];
    };
}

reasons! {
    Expired "expired" "the Message Expiry Interval passed before delivery",
    TooLarge "too_large" "over the client's Maximum Packet Size",
    Offline "offline" "QoS 0 is not kept for a client that is offline",
    Slow "slow" "QoS 0 for a client that reads too slowly; see limits.memory",
    OverQuota "over_quota" "the oldest of a full queue; see storage.session_quota and limits.memory",
    SessionEnded "session_ended" "the session ended before they were acknowledged",
    Rejected "rejected" "the client, a bridge's remote end or a sink's destination refused them",
    Denied "denied" "the client may not read the topic; `darter acl` checks one",
    Duplicate "duplicate" "their request id had been seen on the same topic; see [[dedup]]",
    Unmapped "unmapped" "no rule of the bridge gives them a valid topic at the remote end, or they are not under the mount point",
    Missing "missing" "not found in the store; run `darter store verify`",
    InTransit "in_transit" "QoS 0 that was lost between two nodes of the cluster",
    Superseded "superseded" "retained values from a bridge's remote end, which a change here is on its way to replace",
    Dropped "dropped" "an operator dropped them from the queue",
    Overtaken "overtaken" "they left their stream before this reader got to them; see the stream's keep and max_size",
    Invalid "invalid" "their payloads failed the topic's schema; see [[schema]]",
    Revoked "revoked" "delayed messages whose publisher no longer had the right to the topic when they were due",
}

impl Discard {
    pub fn all() -> [Self; REASONS.len()] {
        REASONS.map(|(reason, ..)| reason)
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().into_iter().find(|reason| reason.name() == name)
    }

    pub fn name(self) -> &'static str {
        REASONS[self as usize].1
    }

    pub fn meaning(self) -> &'static str {
        REASONS[self as usize].2
    }
}

/// The discards of one session or Shared Subscription.
#[derive(Debug, Default)]
pub struct DiscardCounts {
    /// The client id, or the filter of a Shared Subscription.
    name: Arc<str>,
    total: [AtomicU64; REASONS.len()],
    reported: [AtomicU64; REASONS.len()],
    is_unreported: AtomicBool,
    /// Since the last report, for the reasons that have any.
    examples: Mutex<Vec<(Discard, Examples)>>,
}

/// What a report says of the messages beside their number.
#[derive(Debug, Default)]
pub struct Examples {
    /// A description of the first.
    pub example: Option<String>,
    /// The topics of the first few, each once.
    pub topics: Vec<Box<str>>,
}

/// Collects the counts that have changed, so that a discard itself never logs.
#[derive(Default)]
pub struct Discards {
    /// At most one entry for each session that has discarded something since the last report.
    unreported: Mutex<Vec<Arc<DiscardCounts>>>,
    /// Held through a report, so that whoever asks for one finds all that was counted before.
    totals: Mutex<[u64; REASONS.len()]>,
}

impl DiscardCounts {
    pub fn total(&self, reason: Discard) -> u64 {
        self.total[reason as usize].load(Relaxed)
    }

    /// Gives the next report an example for `reason`, unless it has one.
    pub fn set_example(&self, reason: Discard, describe: impl FnOnce() -> String) {
        self.with_examples(reason, |examples| _ = examples.example.get_or_insert_with(describe));
    }

    /// Whether so few have been discarded since the last report that their topics are still noted. A flood pays only for this.
    #[inline]
    pub fn wants_topics(&self, reason: Discard) -> bool {
        self.total(reason).wrapping_sub(self.reported[reason as usize].load(Relaxed)) <= SAMPLED
    }

    #[cold]
    pub fn add_topic(&self, reason: Discard, topic: &[u8]) {
        self.with_examples(reason, |examples| {
            Examples::add_topic(&mut examples.topics, &String::from_utf8_lossy(topic))
        });
    }

    fn with_examples(&self, reason: Discard, change: impl FnOnce(&mut Examples)) {
        let mut all = self.examples.lock();
        if all.iter().all(|(other, _)| *other != reason) {
            all.push((reason, Examples::default()));
        }
        if let Some((_, examples)) = all.iter_mut().find(|(other, _)| *other == reason) {
            change(examples);
        }
    }
}

impl Examples {
    /// Adds a topic to a list, unless that has it or is full.
    pub fn add_topic(topics: &mut Vec<Box<str>>, topic: &str) {
        if topics.len() < MAX_TOPICS && !topics.contains(&clip(topic)) {
            topics.push(clip(topic));
        }
    }
}

impl Discards {
    /// The one way by which a message is given up. `counts` is created on first use.
    pub fn count(&self, counts: &mut Option<Arc<DiscardCounts>>, name: &Arc<str>, reason: Discard, messages: u64) {
        if messages == 0 {
            return;
        }
        let counts =
            counts.get_or_insert_with(|| Arc::new(DiscardCounts { name: name.clone(), ..DiscardCounts::default() }));
        counts.total[reason as usize].fetch_add(messages, Relaxed);
        if !counts.is_unreported.swap(true, AcqRel) {
            self.unreported.lock().push(counts.clone());
        }
    }

    /// Of all sessions, up to the last report.
    pub fn total(&self, reason: Discard) -> u64 {
        self.totals.lock()[reason as usize]
    }

    /// Logs what has been discarded since the last call: a line for each session and reason, then sums for the rest.
    /// `on_report` is told of each, with an example if there is one.
    pub fn report(&self, mut on_report: impl FnMut(&Arc<str>, Discard, u64, Examples)) {
        let mut totals = self.totals.lock();
        let unreported = std::mem::take(&mut *self.unreported.lock());
        let (mut lines, mut others) = ([0; REASONS.len()], [(0_u64, 0_u64); REASONS.len()]);
        for counts in unreported {
            counts.is_unreported.store(false, Release);
            for (index, &(discard, reason, why)) in REASONS.iter().enumerate() {
                let total = counts.total[index].load(Relaxed);
                let (client, count) = (short(&counts.name), total - counts.reported[index].swap(total, Relaxed));
                if count == 0 {
                    continue;
                }
                let examples = counts.examples.lock().extract_if(.., |(of, _)| *of == discard).next();
                let examples = examples.map(|(_, examples)| examples).unwrap_or_default();
                let (first, topic) = (examples.example.clone(), examples.topics.first().map(ToString::to_string));
                totals[index] += count;
                on_report(&counts.name, discard, count, examples);
                lines[index] += 1;
                if lines[index] > LINES_PER_REASON {
                    others[index] = (others[index].0 + 1, others[index].1 + count);
                } else if let Discard::Expired | Discard::Offline | Discard::SessionEnded | Discard::Duplicate = discard
                {
                    info!(client, reason, count, total, why, topic, first, "messages discarded");
                } else {
                    warn!(client, reason, count, total, why, topic, first, "messages discarded");
                }
            }
        }
        for ((sessions, count), (_, reason, why)) in others.into_iter().zip(REASONS).filter(|((n, _), _)| *n > 0) {
            warn!(sessions, reason, count, why, "messages discarded for more sessions");
        }
    }
}

const LINES_PER_REASON: usize = 10;
/// Of each session and reason, the topics of so many discards are looked at between two reports, and so many are kept.
const SAMPLED: u64 = 16;
const MAX_TOPICS: usize = 5;

//! What simulations, benchmarks and fuzzers need. None of it is part of the API, and any of it may change.

mod member;
mod node;
mod partition;
mod socket;
mod stepped;
mod streams;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use indicatif::ProgressBar;

use crate::admin::api::TrialRequest;
use crate::auth::Principal;
use crate::auth::directory::{User, user_file};
use crate::base::Timestamp;
use crate::broker::journal::{Lsn, SessionId};
use crate::broker::routing::{Route, Subscriber, Subscriptions};
use crate::broker::session::{Lifetime, PeerKind, Session};
use crate::config::Config;
use crate::daemon::processors;
use crate::daemon::setup::Setup;
use crate::mqtt::codec::{DecodeError, Flow, Frame, Framer, Packet, PublishHeader, Version};
use crate::mqtt::{DeliveryOptions, MessageRef, QoS, ReplayFilter, SubscriptionOptions, TopicFilter, TopicName};
use crate::net::ConnectionTask;
use crate::observe::Happening;
use crate::processing::Processors;

pub use self::node::Node;
pub use self::socket::Socket;
pub use self::streams::SimulatedStreams;
pub use crate::storage::local::fake::FakeDisk;
pub use crate::storage::local::{StoreError, Summary};

/// How many packets of a stream from a client are whole and sound, up to the first that is not.
pub fn decode<'a>(pieces: impl IntoIterator<Item = &'a [u8]>, is_v5: bool) -> usize {
    let (mut framer, mut count) = (Framer::default(), 0);
    let mut handle = |frame: Frame<'_>| {
        std::hint::black_box(Packet::decode(frame, version(is_v5))?);
        count += 1;
        Ok::<_, DecodeError>(Flow::Next)
    };
    pieces.into_iter().try_for_each(|piece| framer.feed(piece, u32::MAX, &mut handle)).ok();
    count
}

/// Appends a PUBLISH at QoS 0.
pub fn encode(topic: &str, payload: &[u8], is_v5: bool, out: &mut Vec<u8>) {
    let (topic, received) = (topic.as_bytes(), Timestamp(0));
    let message =
        MessageRef { qos: QoS::AtMostOnce, retain: false, received, expiry: None, topic, properties: &[], payload };
    PublishHeader::of(&message, &DeliveryOptions::default(), version(is_v5), received).encode(out);
    out.extend_from_slice(payload);
}

/// Subscriptions, each of a session of its own.
pub struct Matcher(Subscriptions);

impl Matcher {
    pub fn new(filters: impl IntoIterator<Item = String>) -> Self {
        let (mut subscriptions, principal) = (Subscriptions::default(), Principal::internal("matcher"));
        for (filter, id) in filters.into_iter().zip(1..) {
            let session =
                Session::new(SessionId(id), "".into(), PeerKind::Client, Lifetime::Connection, principal.clone());
            let subscriber = Subscriber { session, options: SubscriptionOptions::default() };
            subscriptions.update(TopicFilter::from_validated(&filter), |slot| slot.insert(subscriber));
        }
        Self(subscriptions)
    }

    pub fn count(&self, topic: &str) -> usize {
        let mut route = Route::default();
        route.find(TopicName::from_validated(topic.as_bytes()), &self.0, &[]);
        route.recipient_count()
    }
}

pub fn verify(disk: &FakeDisk) -> Result<Summary, StoreError> {
    crate::storage::local::verify_on(Arc::new(disk.clone()))
}

pub fn repair(disk: &FakeDisk) -> Result<(), StoreError> {
    crate::storage::local::repair_on(Arc::new(disk.clone()), || Ok(Arc::new(FakeDisk::default())), Timestamp::wall())
        .map(drop)
}

/// Whether a filter is a replay that is well formed.
pub fn is_replay(filter: &[u8]) -> bool {
    TopicFilter::new(filter).is_ok_and(|filter| ReplayFilter::of(filter.as_str()).is_some())
}

/// How many events `darter events` would show of the history in this folder.
pub fn count_events(dir: &Path) -> std::io::Result<usize> {
    let files = crate::storage::history::HistoryFile::list(dir)?;
    let describe = |happening: Happening| happening.shifted(1).event.to_string();
    files
        .iter()
        .map(|file| Ok(file.read(None)?.into_iter().map(describe).filter(|text| !text.is_empty()).count()))
        .sum()
}

/// The names of the users that `darter users import` would read from a file, and the same users as an export has them.
pub fn export_users(file: &[u8]) -> (Vec<String>, Vec<u8>) {
    let (mut names, mut export) = (Vec::new(), Vec::new());
    user_file::write_header(&mut export);
    let add = |_, row: Result<user_file::Row, _>| {
        if let Some(user) = row.ok().and_then(|row| User::named(&row.name).ok()) {
            user_file::write_row(&user, &mut export);
            names.push(user.name);
        }
    };
    user_file::read(file, add).ok();
    (names, export)
}

/// What `darter rules try` says of a message, as JSON, if the configuration is valid.
pub fn try_rules(config: &str, topic: &str, payload: &[u8]) -> Option<String> {
    let config = Config::read_text(config, Path::new("/nonexistent")).ok()?;
    let processors = processors::load(&config, &Processors::default(), &mut Vec::new());
    let request = serde_json::json!({ "topic": topic, "payload_base64": BASE64_STANDARD.encode(payload) });
    serde_json::to_string(&serde_json::from_value::<TrialRequest>(request).ok()?.run(&config, &processors).ok()?).ok()
}

/// Whether the files that a configuration names pass `darter check`.
pub fn is_sound(config: &Config) -> bool {
    Setup::of(config.clone()).is_ok()
}

/// Whether `darter import mosquitto` succeeds.
pub fn import(conf: &Path, out: &Path, database: Option<&Path>) -> bool {
    crate::import::mosquitto(conf, out, None, database, &ProgressBar::hidden()).is_ok()
}

/// Has a node of a cluster read this as another partition's changes to the log, or as the items of its inbox, each behind a byte with its length.
pub fn feed_cluster(config: &Config, mut input: &[u8], is_for_log: bool) {
    let streams = SimulatedStreams::default();
    let mut node = Node::join(&streams, 0, config, 1_800_000_000_000);
    for number in 1.. {
        let Some((item, rest)) = input.split_first().and_then(|(&length, rest)| rest.split_at_checked(length.into()))
        else {
            break;
        };
        input = rest;
        node.member().expect("it has joined").feed(item, Lsn(number), is_for_log);
        node.advance_time(Duration::from_millis(250));
        for _ in 0..200 {
            let worked =
                node.manage() | node.write().unwrap_or(false) | node.fetch().unwrap_or(false) | node.dispatch();
            let member = node.member().expect("it has joined");
            if !(worked | member.send() | member.follow() | member.report() | member.receive() | member.relay()) {
                break;
            }
        }
    }
}

/// The bytes of a TCP connection's task, and of its session.
pub fn idle_sizes() -> (usize, usize) {
    fn size_of_result<A, R>(_: impl FnOnce(A) -> R) -> usize {
        size_of::<R>()
    }
    (size_of_result(ConnectionTask::<tokio::net::TcpStream>::run), size_of::<Session>())
}

fn version(is_v5: bool) -> Version {
    if is_v5 { Version::V5 } else { Version::V311 }
}

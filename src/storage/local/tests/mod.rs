//! The store by itself, on the fake disk and on one thread.

mod damage;
mod directory;
mod faults;
mod format;
mod format_2;
mod format_3;
mod queues;
mod space;
mod streams;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

use crate::base::{Budget, Timestamp};
use crate::broker::dead_letters::DeadLetterState;
use crate::broker::delayed::DelayedSet;
use crate::broker::journal::{
    Amount, Description, Fetch, Fetched, Journal, Lsn, Recipient, Record, SessionId, Step, StoredRange, StoredSink,
    StreamId, Urgency, Wanted, record,
};
use crate::broker::recovered::{Recovered, StoredGroup, StoredSession, StoredStream};
use crate::broker::retained::Retained;
use crate::config::Storage;
use crate::mqtt::{DeliveryOptions, MessageRef, QoS};
use crate::storage::local::error::Result;
use crate::storage::local::fake::FakeDisk;
use crate::storage::local::repair::repair_on;
use crate::storage::local::store::{open_on, verify_on};
use crate::storage::local::{Archive, Moment, Repair, StoreError, Streams, Summary, Writer};

/// An open store and what it recovered.
struct Rig {
    disk: FakeDisk,
    budget: Budget,
    journal: Arc<Journal>,
    retained: Arc<RwLock<Retained>>,
    writer: Writer,
    archive: Archive,
    at: Moment,
    next_session: SessionId,
    requests: crate::broker::dedup::Requests,
    sessions: Vec<StoredSession>,
    groups: Vec<StoredGroup>,
    streams: BTreeMap<StreamId, StoredStream>,
    dead_letters: DeadLetterState,
    delayed: DelayedSet,
    sinks: BTreeMap<String, StoredSink>,
    stream_files: Streams,
}

impl Rig {
    fn new() -> Self {
        Self::open(&FakeDisk::default()).unwrap()
    }

    /// A new store with the session 1, for which `count` messages have been published.
    fn with_queue(count: u32) -> Self {
        let rig = Self::new();
        rig.create(1);
        (0..count).for_each(|number| _ = rig.publish(&[1], number));
        rig
    }

    fn open(disk: &FakeDisk) -> Result<Self> {
        Self::open_with(disk, &Storage::default(), EPOCH, SEGMENT)
    }

    fn open_with(disk: &FakeDisk, settings: &Storage, wall: Timestamp, segment: u64) -> Result<Self> {
        let budget = Budget::new(MEMORY as u64);
        let (store, recovered) = open_on(Arc::new(disk.clone()), settings, &budget, wall, segment)?;
        let Recovered {
            last,
            now,
            next_session,
            retained,
            requests,
            sessions,
            groups,
            streams,
            dead_letters,
            delayed,
            sinks,
            ..
        } = recovered;
        let stream_files = store.streams.clone();
        let (journal, retained) = (Arc::new(Journal::new(last, u64::MAX)), Arc::new(RwLock::new(retained)));
        let (writer, archive) = store.start(journal.clone(), retained.clone(), now)?;
        let (disk, at) = (disk.clone(), Moment { now, wall });
        Ok(Self {
            disk,
            budget,
            journal,
            retained,
            writer,
            archive,
            at,
            next_session,
            requests,
            sessions,
            groups,
            streams,
            dead_letters,
            delayed,
            sinks,
            stream_files,
        })
    }

    fn close(self) -> FakeDisk {
        self.writer.close(self.at).unwrap();
        self.disk
    }

    fn append(&self, record: &Record<'_>) -> Lsn {
        super::checkpoint::retain(&mut self.retained.write(), record);
        Lsn(self.journal.append(record, Urgency::Now).0)
    }

    fn create(&self, session: u64) {
        let client_id = &format!("client {session}");
        let description =
            Description { client_id, user: None, listener: "test", expiry: 60, offline_since: None, will: None };
        self.append(&Record::Session { session: SessionId(session), description });
    }

    /// Returns the last recipient's position.
    fn publish(&self, queues: &[u64], number: u32) -> Lsn {
        let options = DeliveryOptions { qos: QoS::AtLeastOnce, ..DeliveryOptions::default() };
        let recipients = queues.iter().map(|&queue| Recipient { session: SessionId(queue), options: options.clone() });
        let payload = payload(number);
        let message = message("t", &payload);
        self.append(&Record::Publish { request: None, repeat_guard: None, recipients: recipients.collect(), message })
    }

    fn progress(&self, session: u64, steps: &[Step<'_>]) {
        let mut encoded = Vec::new();
        steps.iter().for_each(|step| record::encode(step, &mut encoded));
        self.append(&Record::Progress { session: SessionId(session), steps: &encoded });
    }

    /// Takes `count` messages, the last at `through`, from a queue.
    fn take(&self, queue: u64, through: Lsn, count: u64) {
        let amount = Amount { count, bytes: count * SIZE };
        self.progress(queue, &[Step::Taken { queue: SessionId(queue), through, amount }]);
        self.journal.note_freed(amount.bytes);
    }

    /// Whether anything was committed.
    fn commit(&mut self) -> bool {
        self.writer.commit(self.at).unwrap().is_some()
    }

    /// Lets time pass, with all the maintenance that falls due.
    fn wait(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.commit();
            self.skip(1);
            while self.archive.maintain(self.at.now).unwrap() {}
        }
        self.commit();
    }

    /// Lets time pass with the writer's maintenance alone, so that a log which it seals stays a log.
    fn skip(&mut self, seconds: u64) {
        self.at = self.at.resumed(self.at.wall + Duration::from_secs(seconds));
        self.writer.maintain(self.at).unwrap();
    }

    fn fetch(&mut self, queue: u64, wanted: Wanted) -> Result<Fetched> {
        self.archive.serve(Fetch::new(SessionId(queue), wanted), self.at.now)
    }

    /// All of a queue, which must agree with its tally.
    fn whole(&mut self, id: u64, queue: StoredRange) -> Result<Fetched> {
        let fetched = self.fetch(id, Wanted::Next { after: queue.after, last: queue.last, bytes: u64::MAX })?;
        assert_eq!(fetched.amount, queue.amount);
        Ok(fetched)
    }

    /// The numbers of a recovered session's queued messages.
    fn queued(&mut self, session: u64) -> Vec<u32> {
        let queue = self.sessions.iter().find(|stored| stored.id.0 == session).unwrap().queue;
        numbers(&self.whole(session, queue).unwrap())
    }

    /// How far the open log is written.
    fn log_end(&self) -> usize {
        self.disk.files()[&open_log(&self.disk)].len()
    }
}

fn verify(disk: &FakeDisk) -> Result<Summary> {
    verify_on(Arc::new(disk.clone()))
}

/// Also returns the folder with the originals.
fn repair(disk: &FakeDisk) -> Result<(Repair, FakeDisk)> {
    let originals = FakeDisk::default();
    Ok((repair_on(Arc::new(disk.clone()), || Ok(Arc::new(originals.clone())), EPOCH)?, originals))
}

#[track_caller]
fn assert_damaged(error: StoreError, name: &str) {
    let advice = "run `darter store repair` to save what can be saved";
    assert_eq!(error.to_string(), format!("store/{name} is damaged; {advice}"));
}

fn message<'a>(topic: &'a str, payload: &'a [u8]) -> MessageRef<'a> {
    let (qos, topic) = (QoS::AtLeastOnce, topic.as_bytes());
    MessageRef { qos, retain: false, received: EPOCH, expiry: None, topic, properties: &[], payload }
}

fn payload(number: u32) -> Vec<u8> {
    format!("{number:0100}").into_bytes()
}

fn numbers(fetched: &Fetched) -> Vec<u32> {
    let number = |payload| str::from_utf8(payload).unwrap().parse().unwrap();
    fetched.entries.iter().map(|(_, delivery)| number(delivery.message.view().payload)).collect()
}

/// A copy of the disk with some change to its files.
fn altered(disk: &FakeDisk, change: impl FnOnce(&mut BTreeMap<String, Vec<u8>>)) -> FakeDisk {
    let mut files = disk.files();
    change(&mut files);
    FakeDisk::with_files(files)
}

fn open_log(disk: &FakeDisk) -> String {
    disk.files().into_keys().rfind(|name| name.ends_with(".log")).unwrap()
}

const EPOCH: Timestamp = Timestamp(1_800_000_000_000);
const MEMORY: usize = 1 << 30;
const SEGMENT: u64 = 16 << 10;
/// What each numbered message counts for.
const SIZE: u64 = 133;

//! Format version 1. The files in `tests/fixtures/store-v1` are never written again, and must open for ever.

use std::collections::BTreeSet;
use std::fs;

use serde::de::IntoDeserializer;
use serde::de::value::Error;
use serde::{Deserialize, Serialize};

use super::*;
use crate::broker::journal::{ClusterRecord, RepeatGuard, Request, WillRef};
use crate::broker::recovered::StoredExchange;
use crate::mqtt::{PacketId, SubscriptionOptions};
use crate::storage::local::checkpoint::Item;
use crate::storage::local::disk::Access;
use crate::storage::local::folder::{Folder, HEADER, VERSION};
use crate::storage::local::frame::Frames;
use crate::storage::local::layout::FileName;
use crate::storage::local::log;

#[test]
fn version_1_opens_with_all_that_it_holds() {
    let disk = fixture();
    assert_eq!(verify(&disk).unwrap().queued, 19);
    let mut rig = Rig::open(&disk).unwrap();
    assert_holds_the_history(&mut rig);

    // Today's checkpoint and compaction carry all of it forward.
    (0..200).for_each(|number| _ = rig.publish(&[], number));
    rig.wait(15);
    assert_ne!(rig.disk.files()["checkpoint"], fixture().files()["checkpoint"]);
    assert_holds_the_history(&mut Rig::open(&rig.close()).unwrap());
}

#[test]
fn the_first_record_after_an_upgrade_goes_into_a_log_of_the_new_version() {
    // The open log is left with records, and without.
    for seconds in [0, 100_000] {
        let mut rig = Rig::open(&fixture()).unwrap();
        rig.skip(seconds);
        let disk = altered(&rig.close(), |files| {
            set_version(files.iter_mut().rfind(|(name, _)| name.ends_with(".log")).unwrap().1, 1);
        });
        let mut rig = Rig::open(&disk).unwrap();
        assert_eq!(verify(&disk).unwrap().version, 1);
        rig.publish(&[], 0);
        rig.commit();
        assert_eq!(verify(&disk).unwrap().version, VERSION);
        assert_holds_the_history(&mut Rig::open(&rig.close()).unwrap());
    }
}

#[test]
fn the_same_history_written_today_reads_the_same() {
    assert_holds_the_history(&mut Rig::open(&write_history()).unwrap());
}

#[test]
fn the_fixtures_hold_every_kind_of_file_record_step_and_item() {
    let mut files = BTreeSet::new();
    let [mut records, mut steps, mut receipts, mut items] = [(); 4].map(|()| BTreeSet::new());
    let mut note = |record: &Record<'_>| {
        records.insert(kind(record));
        match *record {
            Record::RepeatGuard(repeat_guard) => _ = receipts.insert(kind(&repeat_guard)),
            Record::Progress { steps: mut encoded, .. } => {
                while let Ok((step, rest)) = postcard::take_from_bytes::<Step<'_>>(encoded) {
                    steps.insert(kind(&step));
                    encoded = rest;
                }
            }
            _ => {}
        }
    };
    let names =
        |disk: FakeDisk| disk.names().into_iter().map(move |name| (disk.clone(), FileName::parse(&name).unwrap()));
    for (disk, name) in [fixture(), fixture_of("store-v2"), fixture_of("store-v3")].into_iter().flat_map(names) {
        let file = Folder(Arc::new(disk)).open_unchecked(name, Access::Read).unwrap().0;
        files.insert(match name {
            FileName::Checkpoint => {
                let mut frames = Frames::new(&file, HEADER, file.length().unwrap());
                while let Some(frame) = frames.next().unwrap() {
                    let item = frame.decode::<Item<'_>>().unwrap();
                    items.insert(kind(&item));
                    if let Item::Part(record) = &item {
                        note(record);
                    }
                }
                0
            }
            FileName::Log(range) => log::read_sealed(&file, range, |_, record, _| note(record)).map(|_| 1).unwrap(),
            FileName::Open(_) => 2,
            FileName::Segment(_) => 3,
            FileName::WriterTemp => 4,
            FileName::ArchiveTemp => 5,
            FileName::Stream(..) => 6,
            FileName::StreamStart(..) => 7,
            FileName::Directory | FileName::DirectoryTemp => unreachable!("they have a folder of their own"),
        });
    }
    assert_eq!(files, (0..=7).collect());
    // Only a cluster has these.
    let (qos, received) = (QoS::AtLeastOnce, Timestamp(0));
    let message = MessageRef { qos, retain: false, received, expiry: None, topic: b"t", properties: &[], payload: &[] };
    assert!(steps.insert(kind(&Step::Held { options: DeliveryOptions::default(), message })));
    assert!(records.insert(kind(&Record::Cluster(ClusterRecord::Check))));
    assert_eq!(records, kinds::<Record<'_>>());
    assert_eq!(steps, kinds::<Step<'_>>());
    assert_eq!(receipts, kinds::<RepeatGuard>());
    assert_eq!(items, kinds::<Item<'_>>());
}

#[test]
fn a_newer_version_of_any_file_is_refused_and_nothing_is_touched() {
    for name in fixture().files().into_keys().filter(|name| !name.ends_with(".tmp")) {
        let disk = altered(&fixture(), |files| set_version(files.get_mut(&name).unwrap(), VERSION + 1));
        for error in [Rig::open(&disk).err(), verify(&disk).err(), repair(&disk).err()].map(Option::unwrap) {
            assert!(
                matches!(&error, StoreError::Newer { path, version } if path.ends_with(&name) && *version == VERSION + 1),
                "{error}"
            );
        }
        assert_eq!(disk.operations(), 0);
    }
}

#[test]
fn files_of_others_are_left_alone() {
    let unrelated = ["notes.txt", "1.log", "checkpoint.bak", "lost+found", "0000000000000009-0000000000000001.segment"];
    let disk = altered(&fixture(), |files| files.extend(unrelated.map(|name| (name.into(), b"mine".into()))));
    let mut rig = Rig::open(&disk).unwrap();
    rig.wait(15);
    assert!(unrelated.iter().all(|&name| disk.files()[name] == b"mine"));
}

pub fn fixture() -> FakeDisk {
    fixture_of("store-v1")
}

pub fn fixture_of(name: &str) -> FakeDisk {
    let entries = fs::read_dir(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let read = |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
    FakeDisk::with_files(entries.map(|entry| read(entry.unwrap())))
}

fn set_version(file: &mut [u8], version: u32) {
    file[8..12].copy_from_slice(&version.to_le_bytes());
    let checksum = crc32c::crc32c(&file[..16]);
    file[16..HEADER as usize].copy_from_slice(&checksum.to_le_bytes());
}

/// How the fixture was made.
fn write_history() -> FakeDisk {
    let mut rig = Rig::open_with(&FakeDisk::default(), &Storage::default(), EPOCH, 8 << 10).unwrap();
    // This ends up in the checkpoint and a rewritten segment.
    write_every_kind(&rig, 10);
    rig.wait(15);
    // This in a log that is given an index where it lies.
    rig.create(1);
    (0..12).for_each(|number| _ = rig.publish(&[1], number));
    rig.wait(15);
    // This in a sealed log.
    write_every_kind(&rig, 20);
    rig.commit();
    rig.skip(15);
    // And this in the open log.
    rig.publish(&[1], 12);
    rig.commit();
    altered(&rig.close(), |files| {
        let unfinished = files["checkpoint"][..40].to_vec();
        files.extend(["writer.tmp", "archive.tmp"].map(|name| (name.into(), unfinished.clone())));
    })
}

/// Uses the ids from `base` to `base + 3`.
fn write_every_kind(rig: &Rig, base: u64) {
    let [session, group, ended, mourned] = [0, 1, 2, 3].map(|offset| SessionId(base + offset));
    let (name, filter) = (&format!("device {base}"), &format!("$share/{base}/jobs"));
    rig.append(&Record::Session { session, description: description(name) });
    rig.append(&Record::Group { group, filter });
    rig.create(ended.0);
    rig.append(&Record::End { session: ended });
    rig.append(&Record::Session { session: mourned, description: description(&format!("mourned {base}")) });
    rig.append(&Record::RepeatGuard(RepeatGuard::Will { session: mourned }));

    for filter in ["a/#", "b/+", filter, "dropped"] {
        rig.append(&Record::Subscribe { session, filter, options: OPTIONS });
    }
    rig.append(&Record::Unsubscribe { session, filter: "dropped" });
    rig.append(&Record::Retain { publisher: name, message: MessageRef { topic: name.as_bytes(), ..MESSAGE } });

    let publish = |inbound| {
        let recipients =
            [session, group].map(|session| Recipient { session, options: delivery_options() }).into_iter().collect();
        let repeat_guard = Some(RepeatGuard::Inbound { session, id: id(inbound) });
        let request = Some(request(base + u64::from(inbound)));
        Lsn(rig.append(&Record::Publish { repeat_guard, request, recipients, message: MESSAGE }).0 - 1)
    };
    let (sent, _) = (publish(7), publish(8));
    rig.append(&Record::RepeatGuard(RepeatGuard::Inbound { session, id: id(300) }));
    rig.append(&Record::Request(request(base)));
    rig.append(&Record::InboundFreed { session, id: id(8) });
    let copy = |id| Step::SentCopy { id, options: delivery_options(), group: Some(group), message: MESSAGE };
    let steps = [
        Step::Sent { id: id(65_535), lsn: sent },
        Step::Taken { queue: session, through: sent, amount: Amount::one(MESSAGE.size()) },
        copy(id(1)),
        copy(id(2)),
        copy(id(3)),
        Step::Released { id: id(2) },
        Step::Done { id: id(3) },
        Step::SendingRetained { filter: "a/#", from: b"a/m" },
        Step::SendingRetained { filter: "b/+", from: b"" },
        Step::SentAllRetained { filter: "b/+" },
    ];
    rig.progress(session.0, &steps);
}

pub fn assert_holds_the_history(rig: &mut Rig) {
    assert_eq!(Vec::from_iter(rig.sessions.iter().map(|stored| stored.id.0)), [1, 10, 13, 20, 23]);
    assert_eq!((rig.groups.len(), rig.next_session), (2, SessionId(24)));
    assert_eq!(Vec::from_iter(rig.requests.iter()), [10, 17, 18, 20, 27, 28].map(request));
    assert!(rig.at.now >= EPOCH + Duration::from_secs(45));
    assert_eq!(rig.queued(1), Vec::from_iter(0..13));
    let [_, first, first_mourned, second, second_mourned] = std::mem::take(&mut rig.sessions).try_into().unwrap();
    assert!(first_mourned.will.is_none() && second_mourned.will.is_none());

    for (stored, group) in [first, second].into_iter().zip(std::mem::take(&mut rig.groups)) {
        let (base, name) = (stored.id.0, &format!("device {}", stored.id.0));
        let restored = Description {
            client_id: &stored.client_id,
            user: stored.user.as_deref(),
            listener: &stored.listener,
            expiry: stored.expiry,
            offline_since: stored.offline_since,
            will: stored.will.as_ref().map(|(delay, message)| WillRef { delay: *delay, message: message.view() }),
        };
        assert_eq!(restored, description(name));
        assert_eq!((group.id.0, &*group.filter), (base + 1, &*format!("$share/{base}/jobs")));
        assert_eq!(stored.subscriptions, [&*group.filter, "a/#", "b/+"].map(|filter| (filter.into(), OPTIONS)));
        assert_eq!(stored.retained_cursors, [("a/#".into(), b"a/m".into())]);
        assert_eq!(stored.inbound, [id(7), id(300)]);

        assert_eq!(Vec::from_iter(stored.inflight.iter().map(|(id, _)| id.get())), [65_535, 1, 2]);
        let [(_, StoredExchange::Sent(sent, _)), (_, StoredExchange::Copy(copy, from)), (_, StoredExchange::Released)] =
            &stored.inflight[..]
        else {
            panic!("{:?}", stored.inflight);
        };
        assert_eq!(*from, Some(group.id));
        let resent = rig.fetch(base, Wanted::Resend { positions: vec![*sent], bytes: u64::MAX }).unwrap();
        let waiting = [rig.whole(base, stored.queue), rig.whole(base + 1, group.queue)].map(Result::unwrap);
        assert_eq!([&resent, &waiting[0], &waiting[1]].map(|fetched| fetched.entries.len()), [1, 1, 2]);
        let fetched = waiting.iter().chain([&resent]).flat_map(|fetched| &fetched.entries).map(|entry| &entry.1);
        for delivery in fetched.chain([copy]) {
            assert_eq!((delivery.message.view(), &delivery.options), (MESSAGE, &delivery_options()));
        }

        let retained = rig.retained.read().starting_at(name.as_bytes()).next().cloned().unwrap();
        assert_eq!(retained.message.view(), MessageRef { topic: name.as_bytes(), ..MESSAGE });
        assert_eq!(&*retained.publisher, name);
    }
}

/// A variant's number on disk.
fn kind(value: &impl Serialize) -> u8 {
    postcard::to_stdvec(value).unwrap()[0]
}

/// The numbers of all of an enum's variants: the lowest one that serde does not know is their count.
fn kinds<'a, T: Deserialize<'a>>() -> BTreeSet<u8> {
    let is_unknown = |error: Error| error.to_string().contains("variant index");
    (0..).take_while(|&index| !T::deserialize(u32::from(index).into_deserializer()).is_err_and(is_unknown)).collect()
}

fn description(client_id: &str) -> Description<'_> {
    let (user, will) = (Some("meter"), Some(WillRef { delay: 600, message: MESSAGE }));
    Description { client_id, user, listener: "0.0.0.0:8883", expiry: 86_400, offline_since: Some(EPOCH), will }
}

fn request(number: u64) -> Request {
    Request { digest: [number as u8; 16], until: Timestamp(EPOCH.0 + number), forgets: Timestamp(0) }
}

fn delivery_options() -> DeliveryOptions {
    DeliveryOptions { qos: QoS::ExactlyOnce, retain: true, subscription_ids: [5, 268_435_455].into() }
}

fn id(number: u16) -> PacketId {
    PacketId::new(number).unwrap()
}

const OPTIONS: SubscriptionOptions = SubscriptionOptions {
    qos: QoS::ExactlyOnce,
    no_local: true,
    retain_as_published: false,
    id: 5,
    min_qos: QoS::AtLeastOnce,
};

const MESSAGE: MessageRef<'static> = MessageRef {
    qos: QoS::ExactlyOnce,
    retain: true,
    received: EPOCH,
    expiry: Some(u32::MAX),
    topic: b"a/z",
    properties: b"\x01\x01",
    payload: b"21.5",
};

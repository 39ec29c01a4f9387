//! What format 3 adds. The files in `tests/fixtures/store-v3` must open for ever.

use fastrand::Rng;

use super::format::{assert_holds_the_history as assert_holds_the_first_release, fixture, fixture_of};
use super::streams::{STREAM, UNLIMITED, definition};
use super::*;
use crate::auth::{Principal, StoredPrincipal};
use crate::broker::journal::{
    Batch, BrokerStart, DeadLetter, DelayedRef, DiscardedEntries, Gap, PageItem, RepeatGuard, Selection, Start,
    StreamDefinition, StreamEntry, StreamQuery, Sweep,
};
use crate::broker::recovered::StoredExchange;
use crate::mqtt::{PacketId, SubscriptionOptions};

#[test]
fn version_3_opens_with_all_that_it_holds() {
    if let Some(folder) = std::env::var_os("WRITE_FIXTURE").map(std::path::PathBuf::from) {
        write_history().files().iter().for_each(|(name, bytes)| std::fs::write(folder.join(name), bytes).unwrap());
    }
    for disk in [fixture_of("store-v3"), write_history()] {
        let (mut rig, checkpoint) = (Rig::open(&disk).unwrap(), disk.files().remove("checkpoint"));
        assert_holds_the_history(&mut rig);
        (0..200).for_each(|number| _ = rig.publish(&[], number));
        rig.wait(15);
        assert!(disk.files().remove("checkpoint") != checkpoint);
        assert_holds_the_history(&mut Rig::open(&rig.close()).unwrap());
    }
}

#[test]
fn the_store_of_the_first_release_gets_a_stream_through_a_power_cut_at_any_point() {
    let upgrade = |disk: &FakeDisk, committed: &mut u64| {
        let mut rig = Rig::open(disk)?;
        rig.define(definition(UNLIMITED));
        for first in (0..200).step_by(50) {
            rig.stream(first..first + 50);
            rig.writer.commit(rig.at)?;
            *committed = first + 50;
            while rig.archive.maintain(rig.at.now)? {}
        }
        Ok::<_, StoreError>(())
    };
    for operation in 1.. {
        let (disk, mut committed) = (fixture(), 0);
        disk.crash_at(operation);
        let is_finished = upgrade(&disk, &mut committed).is_ok();
        let mut rig = Rig::open(&disk.after_power_cut(&mut Rng::with_seed(operation))).unwrap();
        assert_holds_the_first_release(&mut rig);
        let (offsets, gaps) = rig.read(Start::Offset(0), None);
        assert!(
            gaps.is_empty() && offsets.len() as u64 >= committed && offsets == Vec::from_iter(0..offsets.len() as u64)
        );
        if is_finished {
            return assert!(disk.names().iter().any(|name| name.ends_with(".blocks")), "the run is too short");
        }
    }
}

#[test]
fn an_atomic_write_that_is_cut_at_any_byte_leaves_nothing() {
    let mut rig = Rig::with_queue(1);
    rig.commit();
    let start = rig.log_end();
    (1..4).for_each(|number| _ = rig.publish(&[1], number));
    rig.journal.submit(&mut Batch { is_atomic: true, ..Batch::default() }, Urgency::Now);
    rig.commit();
    let (end, name) = (rig.log_end(), open_log(&rig.disk));
    for length in start..=end {
        let cut = altered(&rig.disk, |files| files.get_mut(&name).unwrap().truncate(length));
        assert_eq!(
            Rig::open(&cut).unwrap().queued(1),
            Vec::from_iter(0..if length == end { 4 } else { 1 }),
            "{length}"
        );
    }
}

fn write_history() -> FakeDisk {
    let mut rig = Rig::open_with(&FakeDisk::default(), &Storage::default(), EPOCH, 8 << 10).unwrap();
    rig.define(definition(UNLIMITED));
    rig.stream(0..20);
    rig.wait(15);
    rig.define(StreamDefinition { deleted_before: 20, ..definition(UNLIMITED) });
    let former_limits = Some((UNLIMITED, EPOCH));
    let letters = StreamDefinition { name: "dead-letters".into(), former_limits, ..definition(UNLIMITED) };
    rig.append(&Record::Stream { stream: LETTERS, definition: letters });
    // This ends up in the checkpoint, a segment and the files of the streams.
    write_every_kind(&rig, 1);
    rig.wait(15);
    // And this in a sealed log.
    write_every_kind(&rig, 2);
    rig.commit();
    rig.skip(15);
    rig.close()
}

/// The stream gets 20 entries. The session `number` reads it, and the three messages of its queue have been discarded.
fn write_every_kind(rig: &Rig, number: u64) {
    let (session, id) = (SessionId(number), PacketId::FIRST);
    rig.stream(20 * number..20 * (number + 1));
    rig.create(number);
    rig.append(&Record::Subscribe { session, filter: FILTER, options: SubscriptionOptions::default() });
    let [first, _, last] = [0, 1, 2].map(|index| rig.publish(&[number], index));
    let range = Selection::Range { after: first, last, swept: Sweep::default(), expired: None };
    for (index, selection, count) in [(0, Selection::Positions(vec![first]), 1), (1, range, 2)] {
        let entries =
            DiscardedEntries { queue: session, selection, count, reason: "dropped".into(), recipient: "r".into() };
        rig.append(&Record::Discarded { number: 2 * number + index, entries: Some(entries.into()) });
    }
    rig.take(number, last, 3);
    let (options, metadata) = (DeliveryOptions::default(), message("t", b"").metadata());
    let replaying = Step::Replaying { filter: FILTER, stream: STREAM, from: Start::Offset(26) };
    rig.progress(
        number,
        &[Step::SentReplayed { id, options: options.clone(), stream: STREAM, offset: 25, metadata }, replaying],
    );

    let letter = DeadLetter { reason: "expired", detail: "", recipient: Some("r"), options, received: Timestamp(7) };
    let entry = StreamEntry {
        wall_offset: 0,
        publisher: "",
        user: None,
        dead_letter: Some(letter.into()),
        message: message("t", b"lost"),
    };
    let (recipients, streams) = (Default::default(), [LETTERS].into_iter().collect());
    rig.append(&Record::Streamed { repeat_guard: None, request: None, recipients, streams, entry });
    rig.append(&Record::Requeued { offsets: number - 1..number, first: 0 });

    // One of two delayed messages has been dealt with, and these records are an atomic write.
    let mut batch = Batch { is_atomic: true, ..Batch::default() };
    for id in [2 * number - 1, 2 * number] {
        let principal = StoredPrincipal::of(&Principal::internal("listener"));
        let delayed =
            DelayedRef { due: Timestamp(100 - id), publisher: "p", principal, message: message("t", b"later") };
        batch.push(&Record::Delayed { repeat_guard: None, id, delayed: delayed.into() });
    }
    batch.push(&Record::RepeatGuard(RepeatGuard::Delayed { id: 2 * number }));
    let name = &format!("sink-{number}");
    batch.push(&Record::Sink { name, state: sink(20).into() });
    batch.push(&Record::SinkProgress { name, next: 30 });
    rig.journal.submit(&mut batch, Urgency::Now);
}

fn sink(next: u64) -> StoredSink {
    StoredSink {
        id: u128::MAX,
        stream: STREAM,
        destination: 9,
        first: 20,
        next,
        starts: vec![BrokerStart { id: 7, end: 20 }],
    }
}

fn assert_holds_the_history(rig: &mut Rig) {
    assert_eq!(
        rig.read(Start::Offset(0), None),
        (Vec::from_iter(20..60), vec![Gap { offsets: 0..20, is_damage: false }])
    );
    assert_eq!(rig.read(Start::Offset(20), Some("meters/25/#")).0, [25]);
    assert_eq!((rig.streams[&STREAM].definition.limits, rig.streams[&STREAM].end), (Some(UNLIMITED), 60));
    let delayed = rig.delayed.iter().map(|(id, delayed)| (id, delayed.due, delayed.message.view().payload));
    assert_eq!(Vec::from_iter(delayed), [(3, Timestamp(97), &b"later"[..]), (1, Timestamp(99), b"later")]);
    assert_eq!(rig.delayed.last_id(), 4);
    assert_eq!(rig.sinks, [("sink-1".into(), sink(30)), ("sink-2".into(), sink(30))].into());
    assert_eq!(rig.sessions.len(), 2);
    for session in &rig.sessions {
        assert_eq!(session.replays, [(FILTER.into(), (STREAM, Start::Offset(26)))]);
        assert!(matches!(&session.inflight[..], [(_, StoredExchange::Replayed(sent))] if sent.offset == 25));
    }
    let page = rig.stream_files.reader().read(&StreamQuery::new(LETTERS, Start::Offset(0), 9999)).unwrap();
    let is_letter =
        |item| matches!(item, PageItem::Entry(_, entry) if entry.owner() == "r" && entry.message.payload == b"lost");
    assert_eq!(Vec::from_iter(page.iter().map(is_letter)), [true; 2]);
    assert_eq!((Vec::from_iter(rig.dead_letters.requeued.ranges()).pop(), rig.dead_letters.pending()), (Some(0..2), 6));
    for queue in [1, 2] {
        let wanted = Wanted::Next { after: Lsn(0), last: Lsn(rig.journal.committed().0), bytes: u64::MAX };
        assert_eq!(
            numbers(&rig.fetch(queue, wanted).unwrap()),
            [0, 1, 2],
            "the discarded messages are still to be had"
        );
    }
}

const LETTERS: StreamId = StreamId(1);
const FILTER: &str = "$replay/meters/earliest/#";

//! Crashes, full disks and failing syncs.

use std::sync::mpsc;

use fastrand::Rng;
use tokio::sync::mpsc::unbounded_channel;

use super::*;
use crate::base::Clock;
use crate::broker::journal::Health;
use crate::config::Durability;
use crate::mqtt::PacketId;
use crate::storage::local::Event;
use crate::storage::local::backend::Requests;

#[test]
fn an_open_log_cut_at_any_byte_keeps_every_whole_record_and_carries_on() {
    let mut rig = Rig::new();
    let (name, first_marker) = (open_log(&rig.disk), rig.log_end());
    rig.create(1);
    rig.commit();
    let created = rig.log_end();
    let ends = Vec::from_iter((0..6).map(|number| {
        rig.publish(&[1], number);
        rig.commit();
        rig.log_end()
    }));
    let whole = rig.close();
    for cut in 0..whole.files()[&name].len() {
        let disk = altered(&whole, |files| files.get_mut(&name).unwrap().truncate(cut));
        if cut < first_marker {
            // No crash does this: a log is given its name after its first marker is synced.
            assert_damaged(Rig::open(&disk).err().unwrap(), &name);
            continue;
        }
        let mut rig = Rig::open(&disk).unwrap();
        assert_eq!(rig.sessions.len(), usize::from(cut >= created), "cut at {cut}");
        rig.create(1);
        rig.publish(&[1], 99);
        rig.commit();
        let kept = (0..).zip(&ends).filter(|&(_, &end)| end <= cut).map(|(number, _)| number);
        assert_eq!(Rig::open(&rig.close()).unwrap().queued(1), Vec::from_iter(kept.chain([99])), "cut at {cut}");
    }
}

#[test]
fn a_write_that_a_power_cut_tore_is_cut_off_and_no_commit_is() {
    let mut torn = 0;
    for seed in 0..200 {
        let (mut rng, mut rig) = (Rng::with_seed(seed), Rig::new());
        rig.create(1);
        (0..3).for_each(|number| _ = rig.publish(&[1], number));
        rig.commit();
        (3..9).for_each(|number| _ = rig.publish(&[1], number));
        rig.disk.crash_at(rig.disk.operations() + rng.u64(1..=2));
        rig.writer.commit(rig.at).unwrap_err();

        let disk = rig.disk.after_power_cut(&mut rng);
        torn += u32::from(verify(&disk).unwrap().torn_bytes > 0);
        let queued = Rig::open(&disk).unwrap().queued(1);
        assert_eq!(queued, Vec::from_iter(0..queued.len().max(3) as u32), "seed {seed}");
        assert_eq!(verify(&disk).unwrap().torn_bytes, 0);
    }
    assert!(torn > 50, "only {torn} tails were torn");
}

#[test]
fn buffered_durability_survives_a_kill_at_once_and_a_power_cut_after_a_second() {
    let settings = Storage { durability: Durability::Buffered, ..Storage::default() };
    let mut shortest = usize::MAX;
    for seed in 0..50 {
        let mut rig = Rig::open_with(&FakeDisk::default(), &settings, EPOCH, SEGMENT).unwrap();
        rig.create(1);
        (0..5).for_each(|number| _ = rig.publish(&[1], number));
        rig.wait(1);
        for number in 5..10 {
            rig.publish(&[1], number);
            assert!(rig.commit());
        }
        let queued = Rig::open(&rig.disk.after_power_cut(&mut Rng::with_seed(seed))).unwrap().queued(1);
        assert_eq!(queued, Vec::from_iter(0..queued.len() as u32), "seed {seed}");
        shortest = shortest.min(queued.len());
        assert_eq!(Rig::open(&rig.disk.after_kill()).unwrap().queued(1), Vec::from_iter(0..10));
    }
    assert_eq!(shortest, 5);
}

#[test]
fn a_failed_sync_is_never_followed_by_a_commit() {
    let disk = FakeDisk::default();
    let (store, _) = open_on(Arc::new(disk.clone()), &Storage::default(), &Budget::new(0), EPOCH, SEGMENT).unwrap();
    let journal = Arc::new(Journal::new(Lsn(0), u64::MAX));
    let ((_fetcher, fetches), (sender, mut events)) = (mpsc::channel(), unbounded_channel());
    let threads = store
        .spawn(
            (journal.clone(), Storage::default().sync_interval),
            Arc::default(),
            (Clock::starting_at(EPOCH), Arc::default()),
            Requests { fetches, reads: mpsc::channel().1 },
            sender,
        )
        .unwrap();
    let append = || journal.append(&Record::End { session: SessionId(1) }, Urgency::Now);
    append();
    assert!(matches!(events.blocking_recv(), Some(Event::Committed(_))));
    disk.fail_syncs(true);
    append();
    assert!(matches!(events.blocking_recv(), Some(Event::Failed(StoreError::Sync { .. }))));

    // A second sync may well succeed, though the system has dropped the pages that the first could not write.
    disk.fail_syncs(false);
    let before = disk.operations();
    append();
    journal.close();
    assert!(matches!(threads.join(), Err(StoreError::Sync { .. })));
    assert!(events.blocking_recv().is_none());
    assert_eq!(disk.operations(), before);
}

#[test]
fn a_failed_sync_of_a_checkpoint_removes_no_log() {
    let mut rig = Rig::new();
    rig.create(1);
    (0..300).for_each(|number| _ = rig.publish(&[], number));
    rig.commit();
    let before = rig.disk.files();
    rig.disk.fail_syncs(true);
    let error = (0..10).find_map(|_| rig.archive.maintain(rig.at.now).err());
    assert!(matches!(error, Some(StoreError::Sync { .. })));
    assert!(before.len() > 1 && before.iter().all(|(name, bytes)| rig.disk.files()[name] == *bytes));
}

#[test]
fn a_store_at_its_limit_says_so_and_recovers_once_its_queue_is_taken() {
    const LIMIT: u64 = 200_000;
    for disk_is_the_limit in [false, true] {
        let (disk, mut settings) = (FakeDisk::default(), Storage::default());
        if disk_is_the_limit {
            disk.set_capacity(LIMIT);
        } else {
            settings.max_size = LIMIT;
        }
        let mut rig = Rig::open_with(&disk, &settings, EPOCH, SEGMENT).unwrap();
        rig.create(1);
        for _ in 0..3 {
            let (mut count, mut last) = (0, Lsn(0));
            while rig.journal.health() == Health::Ready {
                (0..10).for_each(|number| last = rig.publish(&[1], number));
                count += 10;
                rig.wait(1);
            }
            rig.wait(15);
            assert_eq!(rig.journal.health(), Health::Full);
            assert!((LIMIT / 2..LIMIT + SEGMENT).contains(&disk.used()), "{} bytes", disk.used());
            rig.take(1, last, count);
            rig.wait(3);
            assert_eq!(rig.journal.health(), Health::Ready);
        }
    }
}

#[test]
fn a_disk_that_others_fill_commits_nothing_until_space_returns() {
    for room in (0..40_000).step_by(397) {
        let mut rig = Rig::with_queue(100);
        rig.commit();
        rig.disk.set_capacity(rig.disk.used() + room);
        (100..500).for_each(|number| _ = rig.publish(&[1], number));
        for _ in 0..3 {
            assert!(!rig.commit());
            rig.wait(1);
            assert_eq!(rig.journal.health(), Health::Stalled);
        }
        let queued = Rig::open(&rig.disk.after_power_cut(&mut Rng::with_seed(room))).unwrap().queued(1);
        assert_eq!(queued, Vec::from_iter(0..queued.len().max(100) as u32), "room for {room}");

        rig.disk.set_capacity(1 << 30);
        assert!(rig.commit());
        rig.wait(1);
        assert_eq!(rig.journal.health(), Health::Ready);
        assert_eq!(Rig::open(&rig.close()).unwrap().queued(1), Vec::from_iter(0..500), "room for {room}");
    }
}

#[test]
fn a_store_starts_on_a_full_disk_and_says_what_it_could_not_write_when_it_stops() {
    let mut rig = Rig::with_queue(1);
    rig.commit();
    let disk = rig.close();
    disk.set_capacity(disk.used());
    let mut rig = Rig::open(&disk).unwrap();
    assert_eq!((rig.journal.health(), rig.queued(1)), (Health::Full, vec![0]));
    (1..200).for_each(|number| _ = rig.publish(&[1], number));
    assert!(!rig.commit());
    assert!(matches!(rig.writer.close(rig.at), Err(StoreError::Stalled { .. })));
}

#[test]
fn the_time_line_runs_on_while_the_broker_is_down_but_never_backwards() {
    let mut rig = Rig::new();
    rig.wait(100);
    let (disk, hour) = (rig.close(), 3_600_000);
    let now_at = |wall| Rig::open_with(&disk, &Storage::default(), Timestamp(wall), SEGMENT).unwrap().at.now;
    assert_eq!(now_at(EPOCH.0 + hour), Timestamp(EPOCH.0 + hour));
    assert_eq!(now_at(EPOCH.0 - hour), Timestamp(EPOCH.0 + 100_000));
}

#[test]
fn an_id_that_only_a_copy_in_flight_names_is_not_used_again() {
    let mut rig = Rig::new();
    rig.create(1);
    let (id, group) = (PacketId::FIRST, Some(SessionId(2)));
    rig.progress(1, &[Step::SentCopy { id, options: DeliveryOptions::default(), group, message: message("t", b"x") }]);
    rig.commit();
    assert_eq!(Rig::open(&rig.close()).unwrap().next_session, SessionId(3));
}

//! Streams on disk: reading, limits, space and damage.

use std::ops::Range;

use super::*;
use crate::broker::journal::{Gap, Health, PageItem, Start, StreamDefinition, StreamEntry, StreamLimits, StreamQuery};
use crate::storage::local::layout::FileName;
use crate::storage::local::repair::Loss;

#[test]
fn a_time_or_a_filter_finds_the_same_entries_in_logs_and_in_files_that_were_merged() {
    let mut rig = Rig::with_stream(UNLIMITED);
    for round in 0..40 {
        rig.stream(round * 30..(round + 1) * 30);
        rig.wait(11);
    }
    let files = rig.disk.names().iter().filter(|name| name.ends_with(".blocks")).count();
    assert!((1..12).contains(&files), "{files} files");
    rig.stream(1200..1500);
    rig.commit();

    for mut rig in [Rig::open(&altered(&rig.disk, |_| {})).unwrap(), rig] {
        assert_eq!(rig.read(Start::Offset(0), None), (Vec::from_iter(0..1500), vec![]));
        for round in [0, 1, 17, 39, 40] {
            let (time, first) = (EPOCH.plus_seconds(11 * round), 30 * u64::from(round));
            assert_eq!(rig.read(Start::Time(time), None).0[0], first);
            assert_eq!(rig.read(Start::WallTime(time.shifted(WALL_OFFSET)), None).0[0], first);
            assert_eq!(
                rig.read(Start::Time(time.shifted(1)), None).0.first().copied(),
                (round < 40).then_some(first + 30)
            );
        }
        for (pattern, step) in [("meters/0/power", 100), ("+/0/#", 100), ("meters/+/power", 1), ("#", 1)] {
            assert_eq!(
                rig.read(Start::Offset(0), Some(pattern)).0,
                Vec::from_iter((0..1500).step_by(step)),
                "{pattern}"
            );
        }
        assert_eq!(rig.read(Start::Offset(0), Some("meters/0")).0, [0_u64; 0]);
    }
}

#[test]
fn entries_go_by_age_and_by_size_and_their_space_comes_back() {
    let mut rig = Rig::with_stream(StreamLimits { keep: 60_000, max_size: 16 << 10 });
    for round in 0..50 {
        rig.stream(round * 200..(round + 1) * 200);
        rig.wait(1);
        assert!(rig.stream_files.catalog.size(STREAM) <= 16 << 10);
    }
    let (offsets, gaps) = rig.read(Start::Offset(0), None);
    assert_eq!((offsets.last(), gaps), (Some(&9999), vec![Gap { offsets: 0..offsets[0], is_damage: false }]));
    assert!(offsets.len() > 100 && rig.disk.used() < 64 << 10, "{} entries in {}", offsets.len(), rig.disk.used());

    rig.wait(80);
    assert_eq!(rig.read(Start::Time(Timestamp(0)), None), (vec![], vec![]));
    assert!(rig.disk.used() < 2048, "{:?}", rig.disk.names());
    let mut rig = Rig::open(&rig.close()).unwrap();
    rig.stream(10_000..10_001);
    rig.commit();
    assert_eq!(rig.read(Start::Time(Timestamp(0)), None).0, [10_000], "offsets are never reused");
}

#[test]
fn what_a_lowered_limit_hides_returns_if_it_is_raised_in_time() {
    for (seconds, first) in [(59, 0), (62, 500)] {
        let mut rig = Rig::with_stream(UNLIMITED);
        rig.stream(0..500);
        rig.wait(20);
        let former_limits = Some((UNLIMITED, rig.at.now.plus_seconds(60)));
        rig.define(StreamDefinition { former_limits, ..definition(StreamLimits { keep: 1000, ..UNLIMITED }) });
        rig.wait(seconds);
        assert_eq!(rig.stream_files.catalog.offsets(STREAM), 500..500);
        assert_eq!(rig.read(Start::Offset(0), None).0, Vec::from_iter(first..500), "a reader among them goes on");
        rig.define(definition(UNLIMITED));
        rig.wait(1);
        assert_eq!(rig.stream_files.catalog.offsets(STREAM), first..500);
    }
}

#[test]
fn a_stream_that_is_larger_than_its_disk_leaves_the_store_its_room() {
    let mut rig = Rig::with_stream(UNLIMITED);
    rig.disk.set_capacity(512 << 10);
    for round in 0..400 {
        rig.stream(round * 100..(round + 1) * 100);
        rig.wait(1);
        assert_eq!(rig.journal.health(), Health::Ready, "round {round}");
    }
    let kept = rig.stream_files.catalog.offsets(STREAM);
    assert!(kept.start > 0 && kept.end - kept.start > 5000, "{kept:?}");

    // Something else takes the rest of the disk.
    rig.wait(30);
    let kept = rig.stream_files.catalog.offsets(STREAM);
    rig.disk.set_capacity(rig.disk.used() + 1000);
    rig.wait(30);
    assert_eq!(rig.stream_files.catalog.offsets(STREAM), kept);
}

#[test]
fn a_disk_that_gives_no_space_back_costs_a_stream_no_more_than_its_newest_log() {
    let mut rig = Rig::with_stream(StreamLimits { max_size: 256 << 10, ..UNLIMITED });
    for round in 0..50 {
        rig.stream(round * 200..(round + 1) * 200);
        rig.wait(11);
    }
    rig.stream(10_000..10_010);
    rig.commit();
    rig.skip(11);
    let kept = rig.stream_files.catalog.offsets(STREAM);
    rig.disk.set_capacity(0);
    rig.wait(60);
    let lost = rig.stream_files.catalog.offsets(STREAM).start - kept.start;
    assert!(lost > 0 && lost < (kept.end - kept.start) / 4, "{lost} of {kept:?}");
}

#[test]
fn damage_to_a_file_costs_only_its_blocks_and_a_repair_keeps_every_other_offset() {
    let mut rig = Rig::with_stream(UNLIMITED);
    (0..3).for_each(|round| {
        rig.stream(round * 100..(round + 1) * 100);
        rig.wait(11);
    });
    rig.stream(300..310);
    rig.commit();
    let sound = rig.close();
    let names = Vec::from_iter(sound.names().into_iter().filter(|name| name.ends_with(".blocks")));
    for name in &names {
        let FileName::Stream(_, first, end) = FileName::parse(name).unwrap() else { panic!("{name}") };
        let rest = (Vec::from_iter((0..first).chain(end..310)), vec![Gap { offsets: first..end, is_damage: true }]);

        let damaged = altered(&sound, |files| *files.get_mut(name).unwrap().last_mut().unwrap() ^= 1);
        assert_damaged(verify(&damaged).unwrap_err(), name);
        assert_eq!(Rig::open(&damaged).unwrap().read(Start::Offset(0), None), rest);
        let missing = altered(&sound, |files| drop(files.remove(name)));
        assert!(Rig::open(&missing).err().unwrap().to_string().contains(&format!("{name} is missing")));
        for disk in [damaged, missing] {
            let losses = repair(&disk).unwrap().0.losses;
            assert_eq!(losses[1], Loss::Streamed { stream: "meters".into(), count: end - first });
            assert_eq!(Rig::open(&disk).unwrap().read(Start::Offset(0), None), rest);
        }
    }
    for place in 0..sound.files()[&names[0]].len() {
        let disk = altered(&sound, |files| files.get_mut(&names[0]).unwrap()[place] ^= 1);
        assert_damaged(verify(&disk).unwrap_err(), &names[0]);
    }
}

#[test]
fn a_repair_finds_a_stream_whose_checkpoint_is_lost_and_reuses_no_offset_of_a_lost_record() {
    let mut rig = Rig::with_stream(UNLIMITED);
    rig.stream(0..200);
    rig.wait(11);
    let before = rig.log_end();
    for number in 200..203 {
        rig.stream(number..number + 1);
        rig.commit();
    }
    let sound = rig.close();

    let disk = altered(&sound, |files| drop(files.remove("checkpoint")));
    repair(&disk).unwrap();
    let mut rig = Rig::open(&disk).unwrap();
    assert_eq!(rig.streams[&STREAM].definition.name, "meters");
    assert_eq!(rig.read(Start::Offset(0), None).0, Vec::from_iter(0..203));

    let disk = altered(&sound, |files| files.get_mut(&open_log(&sound)).unwrap()[before + 100] ^= 1);
    repair(&disk).unwrap();
    let (offsets, gaps) = Rig::open(&disk).unwrap().read(Start::Offset(199), None);
    assert_eq!((offsets, gaps), (vec![199, 201, 202], vec![Gap { offsets: 200..201, is_damage: true }]));
}

impl Rig {
    pub fn with_stream(limits: StreamLimits) -> Self {
        let rig = Self::new();
        rig.define(definition(limits));
        rig
    }

    pub fn define(&self, definition: StreamDefinition) {
        self.append(&Record::Stream { stream: STREAM, definition });
    }

    /// Adds the entries that are to get these offsets.
    pub fn stream(&self, offsets: Range<u64>) {
        for offset in offsets {
            let (topic, payload) = (format!("meters/{}/power", offset % 100), entry_payload(offset));
            let message = MessageRef { received: self.at.now, ..message(&topic, payload.as_bytes()) };
            let entry =
                StreamEntry { wall_offset: WALL_OFFSET, publisher: "p", user: Some("ann"), dead_letter: None, message };
            let (recipients, streams) = (Default::default(), [STREAM].into_iter().collect());
            self.append(&Record::Streamed { repeat_guard: None, request: None, recipients, streams, entry });
        }
    }

    /// The offsets of all entries from `from` on, each checked against its message, and the gaps among them.
    pub fn read(&mut self, from: Start, pattern: Option<&str>) -> (Vec<u64>, Vec<Gap>) {
        let mut query = StreamQuery { pattern: pattern.map(Into::into), ..StreamQuery::new(STREAM, from, 3000) };
        let (mut reader, mut offsets, mut gaps) = (self.stream_files.reader(), Vec::new(), Vec::new());
        loop {
            let page = reader.read(&query).unwrap();
            for item in page.iter() {
                match item {
                    PageItem::Entry(offset, entry) => {
                        assert_eq!(
                            (entry.message.payload, entry.publisher, entry.user),
                            (entry_payload(offset).as_bytes(), "p", Some("ann"))
                        );
                        offsets.push(offset);
                    }
                    PageItem::Gap(gap) => gaps.push(gap),
                }
            }
            query.from = Start::Offset(page.next);
            if page.is_last {
                return (offsets, gaps);
            }
        }
    }
}

pub fn definition(limits: StreamLimits) -> StreamDefinition {
    StreamDefinition { name: "meters".into(), limits: Some(limits), ..StreamDefinition::default() }
}

fn entry_payload(offset: u64) -> String {
    format!("{offset:060} {}", offset.wrapping_mul(0x9E37_79B9_7F4A_7C15))
}

pub const STREAM: StreamId = StreamId(0);
pub const UNLIMITED: StreamLimits = StreamLimits { keep: 1 << 50, max_size: 1 << 40 };
const WALL_OFFSET: i64 = -3000;

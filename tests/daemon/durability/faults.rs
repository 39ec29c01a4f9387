//! Folders that a broker must mend or refuse.

use std::process::Command;

use super::*;

#[test]
fn a_torn_tail_is_cut_off_and_the_broker_starts() {
    let (mut broker, connect) = killed_with_a_queue();
    let (path, bytes) = log(&broker);
    fs::write(path, [&bytes[..], &bytes[30..60]].concat()).unwrap();
    broker.run();
    broker.log.wait(|line| line.is("cutting off an unfinished write"));
    broker.resume(&connect).expect_all((0..10).map(|number| sized(number, 64)));
}

#[test]
fn damage_stops_the_broker_until_it_is_repaired() {
    let (mut broker, connect) = killed_with_a_queue();
    let (path, mut bytes) = log(&broker);
    let fifth = memchr::memmem::find(&bytes, &sized(4, 64).payload).unwrap();
    bytes[fifth] ^= 1;
    fs::write(&path, bytes).unwrap();
    assert_refuses_to_start(&mut broker, &[path.to_str().unwrap(), "is damaged", "darter store repair"]);

    let mut repair = Command::new(darter());
    repair.args(["store", "repair", "-c"]).arg(broker.folder().join("darter.toml"));
    assert!(repair.output().unwrap().status.success());
    broker.run();
    let mut client = broker.resume(&connect);
    client.expect_all((0..4).chain(5..10).map(|number| sized(number, 64)));
    client.expect_no_more();
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let (mut broker, _) = killed_with_a_queue();
    let (path, mut bytes) = log(&broker);
    bytes[8] += 1;
    let checksum = crc32c::crc32c(&bytes[..16]);
    bytes[16..20].copy_from_slice(&checksum.to_le_bytes());
    fs::write(&path, bytes).unwrap();
    assert_refuses_to_start(&mut broker, &[path.to_str().unwrap(), "format version 4", "needs a newer darter"]);
}

#[test]
fn a_second_broker_on_the_same_folder_is_refused_and_harms_nothing() {
    let first = Broker::start();
    let (connect, dir) = (sleeper(&first, "c", "t", 1), first.folder().join("data"));
    let mut second = Broker::prepare(&format!("storage.dir = '{}'", dir.display()));
    assert_exits_saying(&mut second, &[dir.to_str().unwrap(), "in use by another darter process"]);
    first.client(V5, "publisher").publish(Publish::new("t", "x", 1));
    first.resume(&connect).expect("t", "x", 1);
}

fn killed_with_a_queue() -> (Broker, Connect) {
    let mut broker = Broker::start();
    let (connect, mut publisher) = (sleeper(&broker, "c", "t", 1), broker.client(V5, "publisher"));
    (0..10).for_each(|number| publisher.publish(sized(number, 64)));
    broker.stop(Signal::KILL);
    (broker, connect)
}

fn log(broker: &Broker) -> (PathBuf, Vec<u8>) {
    files(broker).into_iter().find(|(path, _)| path.extension().is_some_and(|extension| extension == "log")).unwrap()
}

#[track_caller]
fn assert_refuses_to_start(broker: &mut Broker, words: &[&str]) {
    let before = files(broker);
    assert_exits_saying(broker, words);
    assert!(files(broker) == before, "the folder was changed");
}

#[track_caller]
fn assert_exits_saying(broker: &mut Broker, words: &[&str]) {
    broker.spawn(&[]);
    assert_eq!(broker.wait_for_exit().code(), Some(1));
    broker.log.wait(|line| words.iter().all(|words| line.text.contains(words)));
}

//! What survives a restart, a crash and a full store.
//!
//! A killed process leaves its writes in the page cache. Power cuts are in `tests/simulation`, on a disk that loses them.

mod accounts;
mod faults;
mod kills;
mod limits;
mod restore;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use crate::support::*;

/// Runs `test` for each way to stop a broker that writes.
fn each_stop(test: impl Fn(&mut Broker, Signal) + Sync) {
    let cases = [("fsync", Signal::TERM), ("fsync", Signal::KILL), ("buffered", Signal::KILL)];
    each(cases, |(durability, signal)| {
        test(&mut Broker::with(&format!("storage.durability = '{durability}'")), signal)
    });
}

fn restart(broker: &mut Broker, signal: Signal) {
    assert_eq!(broker.stop(signal).success(), signal == Signal::TERM);
    broker.run();
}

/// Leaves an offline session with one subscription.
fn sleeper(broker: &Broker, id: &str, filter: &str, qos: u8) -> Connect {
    let connect = Connect::persistent(V5, id);
    let mut client = broker.connect(&connect);
    client.subscribe(filter, qos);
    client.disconnect();
    connect
}

/// The store's files. It starts again if a running broker renames or removes one meanwhile.
fn files(broker: &Broker) -> BTreeMap<PathBuf, Vec<u8>> {
    loop {
        let entries = fs::read_dir(broker.folder().join("data")).unwrap().map(Result::unwrap);
        let paths = entries.filter(|entry| entry.file_type().unwrap().is_file()).map(|entry| entry.path());
        match paths.map(|path| fs::read(&path).map(|bytes| (path, bytes))).collect::<io::Result<_>>() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            files => return files.unwrap(),
        }
    }
}

/// A QoS 1 message on `t` with `size` bytes of payload.
fn sized(number: usize, size: usize) -> Publish {
    Publish::new("t", format!("{number:08}").repeat(size / 8), 1)
}

/// Publishes until a message is refused, and returns how many were not.
fn fill(publisher: &mut Client, size: usize) -> usize {
    let mut codes = (0..1000).map(|number| publisher.try_publish(sized(number, size))).enumerate();
    let (accepted, code) = codes.find(|(_, code)| *code != 0).expect("a message is refused");
    assert_eq!(code, 0x97);
    accepted
}

fn used(broker: &Broker) -> usize {
    files(broker).values().map(Vec::len).sum()
}

/// For changes to the folder, which no packet or log line announces.
#[track_caller]
fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_so() {
        assert!(Instant::now() < deadline, "it never came true that {what}");
        thread::sleep(Duration::from_millis(50));
    }
}

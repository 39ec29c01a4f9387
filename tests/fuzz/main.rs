//! Each fuzz target on its seeds, on what the fuzzers have found, and on a few seeded mutations. `tests/fuzz/run` fuzzes.

mod targets;
#[path = "../wire/mod.rs"]
mod wire;

use std::fs;
use std::path::Path;

use fastrand::Rng;

use crate::wire::encode::spell;
use crate::wire::packet::Version::{V5, V311};

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");

#[test]
fn codec() {
    let streams = [V311, V5].map(|version| PACKETS.map(|words| spell(version, words)).concat());
    exercise("codec", targets::codec, streams.map(|stream| [&[3], &stream[..]].concat()));
}

#[test]
fn connection() {
    let step = |kind: u8, bytes: Vec<u8>| [vec![kind, bytes.len() as u8], bytes].concat();
    let connect = "10 MQTT ee 0010 (11 00000009 21 0002 22 0002) '1' (18 00000002) 'a/w' 'x' 'u' 'p'";
    let script = |(client, version)| {
        let opening = if client == 2 { step(2, spell(version, connect)) } else { Vec::new() };
        let packets = PACKETS.map(|words| step(client, spell(version, words)));
        [opening, packets.concat(), step(4, vec![0; 20])].concat()
    };
    let scripts = [(0, V5), (1, V311), (2, V5), (2, V311)].map(script);
    exercise("connection", targets::connection, scripts.iter().cloned().chain([scripts.concat()]));
}

#[test]
fn store() {
    let edit = |file| {
        [0, 2].map(|store| [vec![store, file, 0, 60, 1], vec![store + 1, file, 0, 60, 1, file, 0, 99, 2]]).concat()
    };
    exercise("store", targets::store, (0..9).flat_map(edit));
}

#[test]
fn cluster() {
    // Each kind of record, with fields that are all the same small number or letter.
    let item = |kind: u8, fill: u8| [&[60, kind][..], &[fill; 59]].concat();
    let items = |is_for_log: u8, fill| [vec![is_for_log], (0..15).flat_map(|kind| item(kind, fill)).collect()].concat();
    exercise(
        "cluster",
        targets::cluster,
        [0, 1].into_iter().flat_map(|is_for_log| [0, 1, 2].map(|fill| items(is_for_log, fill))),
    );
}

#[test]
fn replay() {
    let starts = ["earliest", "now", "1h 30m", "2026-03-01T08:00:00.5-05:00", "@1500"];
    exercise("replay", targets::replay, starts.map(|from| format!("meters/{from}/a/+/#").into_bytes()));
}

#[test]
fn history() {
    let files = fs::read_dir(format!("{TESTS}/fixtures/history-v1")).unwrap();
    let mut seeds = Vec::from_iter(files.map(|file| fs::read(file.unwrap().path()).unwrap()));
    seeds.sort();
    exercise("history", targets::history, seeds);
}

#[test]
fn acl() {
    exercise("acl", targets::acl, samples("acl"));
}

#[test]
fn passwords() {
    exercise("passwords", targets::passwords, samples("passwd"));
}

#[test]
fn users() {
    let sheet = "\u{feff}Name;Password;Roles;Expires;Disabled\r\n=m1;secret;a b;2030-01-31;no\r\n\"'-m;2\";;;;\r\n";
    exercise("users", targets::users, samples("passwd").into_iter().chain([sheet.into()]));
}

#[test]
fn dynamic_security() {
    let file = r#"{"defaultACLAccess": {"publishClientReceive": true}, "anonymousGroup": "g",
        "clients": [{"username": "u", "clientid": "c", "groups": [{"groupname": "g", "priority": 1}]}],
        "groups": [{"groupname": "g", "roles": [{"rolename": "r", "priority": 2}]}],
        "roles": [{"rolename": "r", "acls": [{"acltype": "publishClientSend", "topic": "a/+", "allow": true},
            {"acltype": "subscribePattern", "topic": "a/#", "priority": 3, "allow": true}]}]}"#;
    exercise("dynamic_security", targets::dynamic_security, [file.into()]);
}

#[test]
fn mosquitto_conf() {
    exercise(
        "mosquitto_conf",
        targets::mosquitto_conf,
        samples(".conf")
            .into_iter()
            .map(|text| String::from_utf8_lossy(&text).replace(" /", " ").replace("./", "").into_bytes()),
    );
}

#[test]
fn rules() {
    let seeds = [
        r#"{"a": payload.l.map(x, x * 2 / id.size()), "t": received + duration("1s"), "m": text.matches("^.a")}"#,
        r#"payload.?n.orValue(1) % 2 > 0 ? "%s".format([payload.to.substring(1)]) : string(timestampMillis(payload.n))"#,
    ];
    let payload = r#"{"to": "aé", "n": 9223372036854775807, "l": [1, 2.5e300], "o": {"a b": null}}"#;
    exercise("rules", targets::rules, seeds.map(|expression| format!("{expression}\n{payload}").into()));
}

#[test]
fn mosquitto_db() {
    let database = include_bytes!("../fixtures/mosquitto/stored-session/data/mosquitto.db");
    exercise("mosquitto_db", targets::mosquitto_db, [database.to_vec()]);
}

/// Leaves the seeds where the fuzzer starts from.
fn exercise(name: &str, target: fn(&[u8]), seeds: impl IntoIterator<Item = Vec<u8>>) {
    let (corpus, mut rng) = (Path::new(env!("CARGO_TARGET_TMPDIR")).join("corpus").join(name), Rng::with_seed(1));
    let findings = fs::read_dir(format!("{TESTS}/fuzz/findings")).unwrap().map(Result::unwrap);
    let findings = findings.filter(|file| file.file_name().to_string_lossy().starts_with(&format!("{name}-")));
    let inputs = Vec::from_iter(seeds.into_iter().chain(findings.map(|file| fs::read(file.path()).unwrap())));
    assert!(!inputs.is_empty());
    fs::create_dir_all(&corpus).unwrap();
    for (index, input) in inputs.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{index}")), input).unwrap();
        target(input);
    }
    for mut input in inputs.into_iter().cycle().take(100) {
        let place = rng.usize(..input.len());
        input[place] = rng.u8(..);
        target(&input);
    }
}

/// The files of the Mosquitto set-ups whose names hold `part`.
fn samples(part: &str) -> Vec<Vec<u8>> {
    let setups = fs::read_dir(format!("{TESTS}/fixtures/mosquitto")).unwrap();
    let mut files =
        Vec::from_iter(setups.flat_map(|setup| fs::read_dir(setup.unwrap().path()).unwrap()).map(Result::unwrap));
    files.retain(|file| file.file_name().to_string_lossy().contains(part));
    files.sort_by_key(fs::DirEntry::path);
    files.iter().map(|file| fs::read(file.path()).unwrap()).collect()
}

const PACKETS: [&str; 14] = [
    "82 0001 (0b 07) 'a/+' 02 '$share/g/#' 01 'j/#' 00",
    "30 'a/b' (01 01 02 00000005 03 'text' 08 'r' 09 'c' 26 'k' 'v') 78",
    "33 'a/b' 0002 (23 0001) 78",
    "34 'a/c' 0003 () 78",
    "32 'j/1' 0004 () 7b2261223a5b315d7d",
    "62 0003",
    "40 0001",
    "50 0002",
    "70 0002",
    "82 0005 () '#' 01",
    "82 0007 () '$replay/meters/earliest/a/#' 02 '$replay/dead-letters/@0/#' 01",
    "a2 0006 () 'a/+'",
    "c0",
    "e0",
];

//! A large fleet's users, in the directory and in files.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::thread::sleep;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::broker::Broker;
use crate::client::Client;
use crate::figures::Figures;
use crate::{probe, process};

/// Imports users with hashes, restarts, and changes one at a time beside a client that measures round trips.
pub fn large(broker: &mut Broker) -> Figures {
    let (count, empty) = (broker.args.need("count"), process::resident_bytes(broker.pid()));
    let bytes_each = |broker: &Broker| {
        sleep(SETTLE);
        (process::resident_bytes(broker.pid()) - empty) / count as f64
    };
    write_spreadsheet(broker, count);
    let import = probe::beside(broker, || {
        let start = Instant::now();
        assert!(broker.command("users import users.csv").contains(&format!("added: {count},")));
        vec![("import_seconds", start.elapsed().as_secs_f64())]
    });
    let mut figures = vec![import[0], ("bytes_each_imported", bytes_each(broker))];
    figures.extend(import.iter().filter(|(name, _)| *name == "echo_max_ms").map(|&(_, ms)| ("import_echo_max_ms", ms)));

    broker.kill();
    let start = Instant::now();
    broker.start_again();
    Client::connect(broker, "d1", false);
    figures.extend([("start_seconds", start.elapsed().as_secs_f64()), ("bytes_each", bytes_each(broker))]);

    let change = |number: usize| {
        let (route, start) = (format!("PATCH /api/v1/users/meter-{:07}", number * (count / CHANGES)), Instant::now());
        assert!(broker.request(&route, r#"{"disabled": true}"#).contains(r#""disabled":true"#));
        start.elapsed().as_secs_f64() * 1e3
    };
    figures.push(("sync_ms", median((0..CHANGES).map(|_| sync_ms(broker)).collect())));
    figures.extend(probe::beside(broker, || {
        let times = Vec::from_iter((0..CHANGES).map(change));
        vec![("change_max_ms", times.iter().copied().fold(0.0, f64::max)), ("change_ms", median(times))]
    }));
    figures
}

/// The memory of a password file and an ACL file, and of the same after reloads that each find both changed.
pub fn files(broker: &mut Broker) -> Figures {
    let resident_mib = || {
        Client::connect(broker, "d1", false);
        sleep(SETTLE);
        process::resident_bytes(broker.pid()) / f64::from(1 << 20)
    };
    let (first, start) = (resident_mib(), Instant::now());
    for round in 0..RELOADS {
        for name in ["passwd", "acl"] {
            writeln!(File::options().append(true).open(broker.path(name)).unwrap(), "# {round}").unwrap();
        }
        assert!(broker.command("reload").contains("reloaded"));
    }
    let reload_seconds = start.elapsed().as_secs_f64() / f64::from(RELOADS);
    vec![("mib", first), ("reloaded_mib", resident_mib()), ("reload_seconds", reload_seconds)]
}

/// Each user has a verifier of its own, which no password matches, and they are in no order.
fn write_spreadsheet(broker: &Broker, count: usize) {
    let (mut file, mut random) =
        (BufWriter::new(File::create(broker.path("users.csv")).unwrap()), fastrand::Rng::with_seed(1));
    let mut numbers = Vec::from_iter(0..count);
    random.shuffle(&mut numbers);
    writeln!(file, "name,hash,roles").unwrap();
    for number in numbers {
        let parts =
            [16, 32, 32].map(|length| BASE64_STANDARD.encode(Vec::from_iter((0..length).map(|_| random.u8(..)))));
        writeln!(file, "meter-{number:07},$scram-sha-256$10000${},device", parts.join("$")).unwrap();
    }
    file.into_inner().unwrap().sync_all().unwrap();
}

/// What the disk takes to append a line and sync it. A change does that twice: for the directory, and for the audit trail.
fn sync_ms(broker: &Broker) -> f64 {
    let (mut file, start) =
        (fs::OpenOptions::new().create(true).append(true).open(broker.path("synced")).unwrap(), Instant::now());
    file.write_all(&[b'x'; 200]).and_then(|()| file.sync_data()).unwrap();
    start.elapsed().as_secs_f64() * 1e3
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

const CHANGES: usize = 1000;
const RELOADS: u32 = 5;
const SETTLE: Duration = Duration::from_secs(3);

//! Schemas and rules.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use std::{fs, thread};

use crate::broker::Broker;
use crate::client::{Client, PUBLISH};
use crate::figures::Figures;
use crate::readings::Size;
use crate::streams::{publish_readings, rates};
use crate::traffic::{Shape, run};

/// Each message passes a schema of all its twelve fields. A rule turns over half of them into alarms, which a client reads.
pub fn matched(broker: &mut Broker) -> Figures {
    fs::write(broker.path("schema.json"), SCHEMA).unwrap();
    let file = broker.path("schema.json");
    broker.restart_with(|settings| format!("{settings}\n[[schema]]\nfilter = 'site/#'\nfile = {file:?}\n{RULE}"));
    let (count, broker, is_over) = (broker.args.need("messages"), &*broker, AtomicBool::new(false));
    let mut subscriber = Client::connect(broker, "s0", false);
    subscriber.subscribe(&["alarms/#".into()], 0);
    let read = || {
        let (mut scratch, mut alarms) = (vec![0; 256 * 1024], 0);
        while !is_over.load(Relaxed) {
            subscriber.read(&mut scratch, |_, first, _| alarms += usize::from(first == PUBLISH));
        }
        alarms
    };
    thread::scope(|scope| {
        let (reader, start, cpu_before) = (scope.spawn(read), Instant::now(), broker.cpu_seconds());
        publish_readings(broker, count, Size::Typical);
        let mut figures = rates(count, start, broker.cpu_seconds() - cpu_before);
        is_over.store(true, Relaxed);
        broker.command("publish alarms/end x");
        let (alarms, counts) = (reader.join().unwrap(), broker.command("status --json"));
        assert!(counts.contains(r#""invalid":0"#) && counts.contains(r#""rule_failures":0"#), "{counts}");
        figures.push(("alarms_each", alarms as f64 / count as f64));
        figures
    })
}

/// The same traffic before and after rules are added, for topics that share all but one level with its own.
pub fn unmatched(broker: &mut Broker) -> Figures {
    let rate =
        |broker: &Broker| run(Shape::Pairs, broker).into_iter().find(|(name, _)| *name == "per_cpu_second").unwrap().1;
    let rule = |n| {
        format!(
            "[[rule]]\nname = 'r{n}'\nfilter = 'site/7/device/{n}/alarm/{{kind}}'\nwhen = 'payload.on'\ntopic = 'out/{n}'\n"
        )
    };
    let (without, rules) = (rate(broker), String::from_iter((0..broker.args.need("rules")).map(rule)));
    broker.restart_with(|settings| format!("{settings}\n{rules}"));
    let with = rate(broker);
    vec![("per_cpu_second", with), ("without_rules", without), ("ratio", with / without)]
}

const RULE: &str = r#"
[[rule]]
name = "overload"
filter = "site/+/device/{meter}/#"
when = "payload.watts > 5000"
topic = "alarms/{meter}"
payload = '{"meter": meter, "watts": payload.watts}'
"#;

const SCHEMA: &str = r#"{
    "type": "object",
    "required": ["seq", "watts", "meter", "time"],
    "properties": {
        "seq": {"type": "integer"},
        "watts": {"type": "number", "minimum": 0, "maximum": 100000},
        "volts": {"type": "number", "minimum": 0},
        "meter": {"type": "string", "maxLength": 32},
        "time": {"type": "integer"},
        "energy_kwh": {"type": "number"},
        "amps": {"type": "number"},
        "hertz": {"type": "number"},
        "temperature": {"type": "number"},
        "rssi": {"type": "integer"},
        "firmware": {"type": "string"},
        "state": {"enum": ["ok", "fault"]}
    }
}"#;

//! Filling a stream and reading it, beside JetStream where that can do the same.

use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::{Duration, Instant, SystemTime};

use crate::broker::{Broker, SYNC_ALWAYS};
use crate::client::{Client, PUBACK, PUBLISH, split_publish};
use crate::figures::Figures;
use crate::jetstream::NatsClient;
use crate::kind::Kind;
use crate::process;
use crate::readings::{DEVICES, Readings, Size, number_of};

/// The publishers of `durable`, each with a window of messages that await their acknowledgement.
pub fn publish(broker: &mut Broker) -> Figures {
    let (count, window) = (broker.args.need("clients"), broker.args.need("window"));
    let mut publishers = Vec::from_iter((0..count).map(|index| Publisher::connect(broker, index)));
    let (mut readings, mut sent) = (Readings::new(Size::Small), 0);
    let mut send = |publisher: &mut Publisher, device: usize| {
        (0..window).for_each(|number| publisher.queue(device, number, readings.payload(sent + number)));
        sent += window;
        publisher.flush();
    };
    publishers.iter_mut().zip(0..).for_each(|(publisher, device)| send(publisher, device));
    let (start, cpu_before, mut acknowledged) = (Instant::now(), broker.cpu_seconds(), 0);
    // Long enough for many logs to be sealed and compressed meanwhile.
    for device in (0..count).cycle().take_while(|_| start.elapsed() < Duration::from_secs(5)) {
        publishers[device].await_acknowledgements(window);
        acknowledged += window;
        send(&mut publishers[device], device);
    }
    rates(acknowledged, start, broker.cpu_seconds() - cpu_before)
}

/// One client reads all of a stream of small messages, at QoS 0.
pub fn replay(broker: &mut Broker) -> Figures {
    let (count, is_nats) = (broker.args.need("messages"), broker.kind == Kind::Nats);
    // With a sync for each message, filling JetStream would take hours. Only reading is timed.
    if is_nats {
        broker.restart_with(|settings| settings.replace(SYNC_ALWAYS, "# later"));
    }
    fill(broker, count, Size::Small);
    broker.restart_with(|settings| settings.replace("# later", SYNC_ALWAYS));
    let mut nats = is_nats.then(|| NatsClient::connect(broker, "reader"));
    let (start, cpu_before, mut next) = (Instant::now(), broker.cpu_seconds(), 0);
    let check = |payload: &[u8]| assert_eq!(number_of(payload), std::mem::replace(&mut next, number_of(payload) + 1));
    match &mut nats {
        Some(nats) => nats.replay(count, check),
        None => read(broker, "earliest/#", count, check),
    }
    rates(count, start, broker.cpu_seconds() - cpu_before)
}

/// A day of telemetry from 10,000 devices: its size, finding times in it, reading one device's and all, and a start after `kill -9`.
pub fn large(broker: &mut Broker) -> Figures {
    let (count, began) = (broker.args.need("messages"), SystemTime::now());
    let (bytes, filling) = fill(broker, count, Size::Typical);
    let (payload_bytes, peak_while_filling) = (bytes as f64 / count as f64, process::peak_mib(broker.pid()));
    let (sealed_bytes, sealed) = broker.sealed();
    broker.kill();
    let start_seconds = seconds(|| {
        broker.start_again();
        Client::connect(broker, "first", false);
    });
    let find = |share: f64| {
        let time = humantime::format_rfc3339_millis(began + filling.mul_f64(share));
        seconds(|| read(broker, &format!("{time}/#"), 1, |_| {}))
    };
    let slowest_search = [0.1, 0.8, 0.3, 0.6, 0.5].map(find).into_iter().fold(0.0, f64::max);
    let one_device = seconds(|| {
        read(broker, "earliest/site/+/device/4711/#", count / DEVICES, |payload| {
            assert_eq!(number_of(payload) % DEVICES, 4711)
        });
    });
    let mut next = 0;
    let whole =
        seconds(|| read(broker, "earliest/#", count, |payload| assert_eq!(number_of(payload), (next, next += 1).0)));
    vec![
        ("peak_mib", process::peak_mib(broker.pid()).max(peak_while_filling)),
        ("payload_bytes", payload_bytes),
        ("disk_per_payload_byte", sealed_bytes / sealed as f64 / payload_bytes),
        ("start_ms", start_seconds * 1000.0),
        ("find_time_ms", slowest_search * 1000.0),
        ("one_device_seconds", one_device),
        ("whole_seconds", whole),
    ]
}

/// The time to PUBACK of a publisher with 500 messages a second, alone and while others read old data as fast as they can.
/// The two alternate, since a disk's slowest syncs come in spells.
pub fn beside_readers(broker: &mut Broker) -> Figures {
    let (count, broker) = (broker.args.need("messages"), &*broker);
    fill(broker, count, Size::Typical);
    let (mut alone, mut beside, mut read, mut reading) = (Vec::new(), Vec::new(), 0, 0.0);
    for _ in 0..20 {
        alone.extend(acknowledgement_microseconds(broker));
        let is_over = AtomicBool::new(false);
        let read_on = |index: usize| {
            let (mut client, mut scratch, mut read) =
                (Client::connect(broker, &format!("s{index}"), false), vec![0; 256 * 1024], 0);
            let body = client.subscribe_body(&[format!("$replay/all/@{}/#", index * count / 20)], 0);
            client.packet(0x82, &body);
            client.flush();
            while !is_over.load(Relaxed) {
                client.read(&mut scratch, |_, _, _| read += 1);
            }
            assert!(read < count / 2, "a reader has run out of old data");
            read
        };
        thread::scope(|scope| {
            let readers =
                Vec::from_iter((0..broker.args.need("readers")).map(|index| scope.spawn(move || read_on(index))));
            reading += seconds(|| beside.extend(acknowledgement_microseconds(broker)));
            is_over.store(true, Relaxed);
            read += readers.into_iter().map(|reader| reader.join().unwrap()).sum::<usize>();
        });
    }
    [&mut alone, &mut beside].into_iter().for_each(|times| times.sort_by(f64::total_cmp));
    let percentile = |times: &[f64], percent: usize| times[times.len() * percent / 100];
    vec![
        ("p99_ratio", percentile(&beside, 99) / percentile(&alone, 99)),
        ("alone_p50_us", percentile(&alone, 50)),
        ("beside_p50_us", percentile(&beside, 50)),
        ("alone_p99_us", percentile(&alone, 99)),
        ("beside_p99_us", percentile(&beside, 99)),
        ("read_per_second", read as f64 / reading),
    ]
}

fn acknowledgement_microseconds(broker: &Broker) -> Vec<f64> {
    let (mut publisher, mut readings) = (Publisher::connect(broker, 1), Readings::new(Size::Typical));
    Vec::from_iter((0..250).map(|number| {
        sleep(Duration::from_millis(2));
        publisher.queue(0, 0, readings.payload(number));
        1e6 * seconds(|| {
            publisher.flush();
            publisher.await_acknowledgements(1);
        })
    }))
}

/// Publishes numbered readings from the devices in turn, and waits until most are sealed. Returns the bytes of their payloads,
/// and how long publishing took.
pub fn fill(broker: &Broker, count: usize, size: Size) -> (usize, Duration) {
    let start = Instant::now();
    let (bytes, publishing) = (publish_readings(broker, count, size), start.elapsed());
    while broker.kind == Kind::Darter && broker.sealed().1 + OPEN_LOG < count {
        sleep(Duration::from_millis(100));
    }
    sleep(Duration::from_secs(2));
    (bytes, publishing)
}

/// At QoS 1, with up to 2,000 unacknowledged. Returns the bytes of their payloads.
pub fn publish_readings(broker: &Broker, count: usize, size: Size) -> usize {
    const BATCH: usize = 1000;
    let (mut publisher, mut readings, mut bytes) = (Publisher::connect(broker, 0), Readings::new(size), 0);
    for number in 0..count {
        let payload = readings.payload(number);
        bytes += payload.len();
        publisher.queue(number % DEVICES, number % (2 * BATCH), payload);
        if (number + 1).is_multiple_of(BATCH) {
            publisher.flush();
            publisher.await_acknowledgements(if number < BATCH { 0 } else { BATCH });
        }
    }
    publisher.await_acknowledgements(BATCH);
    bytes
}

/// Hands `each` the first `count` payloads of a replay with this `FROM/FILTER`.
fn read(broker: &Broker, rest: &str, count: usize, mut each: impl FnMut(&[u8])) {
    let (mut client, mut left) = (Client::connect(broker, "s0", false), count);
    let (body, v5) = (client.subscribe_body(&[format!("$replay/all/{rest}")], 0), client.v5);
    client.packet(0x82, &body);
    client.flush();
    client.await_packets(1 + count, |_, first, body| {
        if first == PUBLISH && left > 0 {
            left -= 1;
            each(split_publish(first, body, v5).1);
        }
    });
    assert_eq!(left, 0);
}

enum Publisher {
    Mqtt(Client, Vec<u8>),
    Nats(NatsClient),
}

impl Publisher {
    fn connect(broker: &Broker, index: usize) -> Self {
        if broker.kind != Kind::Nats {
            return Self::Mqtt(Client::connect(broker, &format!("p{index}"), false), Vec::new());
        }
        let mut client = NatsClient::connect(broker, &index.to_string());
        if index == 0 {
            client.create_stream();
        }
        Self::Nats(client)
    }

    /// `slot` tells it from the others that await their acknowledgement.
    fn queue(&mut self, device: usize, slot: usize, payload: &[u8]) {
        match self {
            Self::Mqtt(client, topic) => {
                topic.clear();
                write!(topic, "site/7/device/{device}/sensor/0/value").unwrap();
                client.publish(topic, 2, slot as u16 + 1, payload);
            }
            Self::Nats(client) => client.publish(&format!("site.7.device.{device}.sensor.0.value"), payload),
        }
    }

    fn flush(&mut self) {
        match self {
            Self::Mqtt(client, _) => client.flush(),
            Self::Nats(client) => client.flush(),
        }
    }

    fn await_acknowledgements(&mut self, count: usize) {
        match self {
            Self::Mqtt(client, _) => client.await_exactly(count, PUBACK),
            Self::Nats(client) => client.await_acknowledgements(count),
        }
    }
}

pub fn rates(count: usize, start: Instant, cpu_seconds: f64) -> Figures {
    vec![
        ("per_second", count as f64 / start.elapsed().as_secs_f64()),
        ("per_cpu_second", count as f64 / cpu_seconds.max(0.01)),
    ]
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// More messages than the open log holds.
const OPEN_LOG: usize = 140_000;

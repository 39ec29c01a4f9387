//! A cluster under many connections and sessions, and with a node or a NATS server that fails.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::broker::Broker;
use crate::client::{Client, PUBACK, split_publish};
use crate::figures::Figures;
use crate::{process, store};

/// Devices with persistent sessions connect to all nodes, 200 at a time, and subscribe.
pub fn connects(broker: &mut Broker) -> Figures {
    let (count, start) = (broker.args.need("clients"), Instant::now());
    let _all = Vec::from_iter((0..count).step_by(200).flat_map(|first| connect_batch(broker, first..first + 200)));
    vec![("per_second", count as f64 / start.elapsed().as_secs_f64())]
}

pub fn connect_batch(broker: &Broker, numbers: std::ops::Range<usize>) -> Vec<Client> {
    let mut clients = Vec::from_iter(numbers.clone().map(|n| Client::dial(broker, &format!("d{n}"), true)));
    for (n, client) in numbers.zip(&mut clients) {
        client.await_connack();
        client.packet(0x82, &client.subscribe_body(&[format!("devices/{n}/commands")], 1));
        client.flush();
    }
    clients.iter_mut().for_each(|client| client.await_packets(1, |_, _, suback| assert_eq!(suback.last(), Some(&1))));
    clients
}

/// What one node pays for each offline session with one subscription, whichever node its client came to.
pub fn sessions(broker: &mut Broker) -> Figures {
    let (count, before, start) = (broker.args.need("count"), process::resident_bytes(broker.pid()), Instant::now());
    store::create_sessions(broker, count);
    let rate = count as f64 / start.elapsed().as_secs_f64();
    sleep(Duration::from_secs(2));
    vec![("bytes_each", (process::resident_bytes(broker.pid()) - before) / count as f64), ("per_second", rate)]
}

/// From the death of a subscriber's node until it has resumed on another, and has a message that was published since.
pub fn node_failure(broker: &mut Broker) -> Figures {
    let (mut subscriber, mut publisher) = (Client::connect(broker, "s0", true), Client::connect(broker, "p0", false));
    subscriber.subscribe(&["t".into()], 1);
    let start = Instant::now();
    broker.signal(0, Signal::KILL);
    publish(&mut publisher);
    let acknowledged = start.elapsed().as_secs_f64();
    broker.ports.remove(0);
    let mut subscriber = Client::dial(broker, "s0", true);
    subscriber.await_packets(2, |_, first, body| assert!(first == 0x20 || split_publish(first, body, false).1 == b"x"));
    vec![("seconds", start.elapsed().as_secs_f64()), ("puback_seconds", acknowledged)]
}

/// One message at a time goes from one node to another, while each NATS server in turn is frozen. The others notice that
/// later than a death. Gives the longest wait, and the lowest rate of a freeze's last seconds.
pub fn server_failure(broker: &mut Broker) -> Figures {
    let (mut subscriber, mut publisher) = (Client::connect(broker, "s0", true), Client::connect(broker, "p0", false));
    subscriber.subscribe(&["t".into()], 1);
    let (mut longest, mut lowest) = (Duration::ZERO, f64::MAX);
    let mut rate = |seconds| {
        let (start, mut count) = (Instant::now(), 0.0);
        while start.elapsed() < Duration::from_secs(seconds) {
            let sent = Instant::now();
            publish(&mut publisher);
            subscriber.await_packets(1, |out, first, body| {
                out.extend([&[PUBACK, 2], split_publish(first, body, false).0].concat())
            });
            (longest, count) = (longest.max(sent.elapsed()), count + 1.0);
        }
        count / start.elapsed().as_secs_f64()
    };
    for server in 3..6 {
        broker.signal(server, Signal::STOP);
        rate(6);
        lowest = lowest.min(rate(3));
        broker.signal(server, Signal::CONT);
        rate(3);
    }
    vec![("seconds", longest.as_secs_f64()), ("frozen_per_second", lowest)]
}

fn publish(publisher: &mut Client) {
    publisher.publish(b"t", 2, 1, b"x");
    publisher.flush();
    publisher.await_packets(1, |_, first, _| assert_eq!(first, PUBACK));
}

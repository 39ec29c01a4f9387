//! A fleet that connects all at once.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use rustls::ClientConfig;
use rustls::client::Resumption;

use crate::broker::Broker;
use crate::client::Client;
use crate::figures::Figures;
use crate::transport::RESUMED;
use crate::{probe, process};

/// The first storm finds no password cached, as after a restart. The second is that of a network that came back.
pub fn storm(broker: &mut Broker) -> Figures {
    let log_in = || {
        let start = Instant::now();
        let mut fleet =
            Vec::from_iter((1..broker.args.need("users")).map(|n| Client::dial(broker, &format!("d{n}"), false)));
        fleet.iter_mut().for_each(|client| client.socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap());
        fleet.iter_mut().for_each(Client::await_connack);
        let seconds = start.elapsed().as_secs_f64();
        fleet.into_iter().for_each(Client::reset);
        seconds
    };
    probe::beside(broker, || {
        vec![("seconds", log_in()), ("again_seconds", log_in()), ("peak_mib", process::peak_mib(broker.pid()))]
    })
}

/// Times a restart, from the signal until every device is back. Each offers the TLS session that it had.
pub fn return_after_restart(broker: &mut Broker) -> Figures {
    let devices = Vec::from_iter((0..broker.args.need("users")).map(|number| {
        let mut tls = ClientConfig::clone(broker.tls.as_ref().unwrap());
        tls.resumption = Resumption::in_memory_sessions(32);
        (format!("d{number}"), Arc::new(tls))
    }));
    let connect_all = |broker: &Broker| {
        let connect = |(id, tls): &(String, Arc<ClientConfig>)| {
            let mut client = Client::dial_with_tls(broker, id, false, Some(tls));
            client.await_connack();
            client
        };
        thread::scope(|scope| {
            let shares = devices.chunks(devices.len().div_ceil(AT_ONCE));
            let threads =
                Vec::from_iter(shares.map(|share| scope.spawn(move || Vec::from_iter(share.iter().map(connect)))));
            Vec::from_iter(threads.into_iter().flat_map(|thread| thread.join().unwrap()))
        })
    };
    let (fleet, start) = (connect_all(broker), Instant::now());
    broker.signal(0, Signal::TERM);
    for client in fleet {
        // A device hangs up once the broker has, whether that was in order or by a reset.
        io::copy(&mut &*client.socket, &mut io::sink()).ok();
        client.reset();
    }
    broker.wait_for_exit();
    RESUMED.store(0, Relaxed);
    broker.start_again();
    let (fleet, seconds) = (connect_all(broker), start.elapsed().as_secs_f64());
    let figures =
        vec![("seconds", seconds), ("cpu_seconds", broker.cpu_seconds()), ("resumed", RESUMED.load(Relaxed) as f64)];
    fleet.into_iter().for_each(Client::reset);
    figures
}

/// Again and again, every device connects, subscribes and is cut off.
pub fn reconnect(broker: &mut Broker) -> Figures {
    let (count, rounds, before) = (broker.args.need("clients"), 4, process::cpu_seconds(broker.pid()));
    (0..rounds).for_each(|_| fleet(broker, 0..count, false).into_iter().for_each(Client::reset));
    Client::connect(broker, "last", false);
    vec![("per_cpu_second", (count * rounds) as f64 / (process::cpu_seconds(broker.pid()) - before))]
}

/// Devices connect, subscribe and are cut off at a `rate` a second, while another client sends itself messages.
pub fn steady_storm(broker: &mut Broker) -> Figures {
    let (count, rate, start) = (broker.args.need("clients"), broker.args.need("rate") as u32, Instant::now());
    probe::beside(broker, || {
        for first in (0..count).step_by(100) {
            thread::sleep((Duration::from_secs(first as u64) / rate).saturating_sub(start.elapsed()));
            fleet(broker, first..first + 100, false).into_iter().for_each(Client::reset);
        }
        vec![("connects_per_second", count as f64 / start.elapsed().as_secs_f64())]
    })
}

/// Connected devices, each subscribed to its own [`topic`] at QoS 1.
pub fn fleet(broker: &Broker, numbers: std::ops::Range<usize>, persistent: bool) -> Vec<Client> {
    fleet_with(broker, numbers, persistent, topic)
}

/// Connected devices, each subscribed to the filter that `filter` gives for each number.
pub fn fleet_with(
    broker: &Broker,
    numbers: std::ops::Range<usize>,
    persistent: bool,
    filter: impl Fn(usize) -> String,
) -> Vec<Client> {
    let mut all = Vec::new();
    // Mosquitto's queue of connections that wait to be accepted holds 100.
    for batch in Vec::from_iter(numbers).chunks(if persistent { 1000 } else { 100 }) {
        let mut clients = Vec::from_iter(batch.iter().map(|n| Client::dial(broker, &format!("s{n}"), persistent)));
        clients.iter_mut().for_each(Client::await_connack);
        for (client, n) in clients.iter_mut().zip(batch) {
            client.packet(0x82, &client.subscribe_body(&[filter(*n)], 1));
            client.flush();
        }
        clients.iter_mut().for_each(|client| client.await_packets(1, |_, _, body| assert_eq!(body.last(), Some(&1))));
        all.extend(clients);
    }
    all
}

pub fn topic(device: usize) -> String {
    format!("devices/{device}/commands")
}

/// Devices that are in their handshakes together. More would overflow Mosquitto's queue of connections.
const AT_ONCE: usize = 64;

//! Three NATS servers as `config/cluster` has them, with three Darter nodes or with their own MQTT listeners.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::broker::{Broker, Kind, free_ports};
use crate::client::{Client, PUBACK, split_publish};
use crate::{Figures, process, store};

/// The ports on which the nodes take clients, and the processes: the nodes, if they are Darter's, and then the servers.
pub fn start(program: &Path, folder: &Path) -> (Vec<u16>, Vec<Child>) {
    let is_darter = Kind::of(program) == Kind::Darter;
    let ports = free_ports::<9>();
    let [clients, servers, routes] = [0, 3, 6].map(|first| [0, 1, 2].map(|index| ports[first + index]));
    let mqtt = if is_darter { "" } else { "mqtt { listen: $NATS_MQTT, max_ack_pending: 10000, stream_replicas: 3 }" };
    fs::write(folder.join("nats.conf"), [include_str!("../../config/cluster/nats.conf"), mqtt].concat()).unwrap();
    let quiet = |program: &Path, file: &str| {
        let mut command = Command::new(program);
        command.args(["-c", file]).current_dir(folder).stdout(Stdio::null()).stderr(Stdio::null());
        command
    };
    let server = |index: usize| {
        let mut command = quiet(if is_darter { Path::new("nats-server") } else { program }, "nats.conf");
        command.envs([("NATS_NAME", format!("nats-{index}")), ("NATS_DIR", format!("nats-{index}"))]);
        let ports = [("NATS_MQTT", clients), ("NATS_LISTEN", servers), ("NATS_ROUTE", routes)];
        command.envs(ports.map(|(name, ports)| (name, format!("127.0.0.1:{}", ports[index]))));
        command.envs(
            (1..).zip(routes).map(|(peer, port)| (format!("NATS_PEER_{peer}"), format!("nats://127.0.0.1:{port}"))),
        );
        command.spawn().expect("nats-server is on PATH")
    };
    let node = |index: usize| {
        let (file, nats) = (format!("node-{index}.toml"), servers.map(|port| format!("nats://127.0.0.1:{port}")));
        let listener = format!("[[listener]]\nbind = '127.0.0.1:{}'\nallow_anonymous = true\n", clients[index]);
        fs::write(folder.join(&file), format!("{listener}[storage]\ndir = 'node-{index}'\n[cluster]\nnats = {nats:?}"))
            .unwrap();
        quiet(program, &file).spawn().unwrap()
    };
    let servers = Vec::from_iter((0..3).map(server));
    (clients.into(), (0..3).filter(|_| is_darter).map(node).chain(servers).collect())
}

/// Waits until a node accepts a client.
pub fn wait_for(port: u16) {
    let (start, address) = (Instant::now(), SocketAddr::from(([127, 0, 0, 1], port)));
    let accepts = || {
        let (mut socket, mut connack) = (TcpStream::connect(address)?, [0; 4]);
        socket.set_read_timeout(Some(Duration::from_secs(10)))?;
        socket.write_all(b"\x10\x0d\0\x04MQTT\x04\x02\0\0\0\x01w")?;
        socket.read_exact(&mut connack).map(|()| connack[3] == 0)
    };
    while !accepts().unwrap_or(false) {
        assert!(start.elapsed() < Duration::from_secs(60), "the cluster did not start");
        sleep(Duration::from_millis(100));
    }
}

/// Devices with persistent sessions connect to all nodes, 200 at a time, and subscribe.
pub fn connects(broker: &mut Broker) -> Figures {
    let (count, start, mut all) = (broker.args.need("clients"), Instant::now(), Vec::new());
    for first in (0..count).step_by(200) {
        let mut clients = Vec::from_iter((first..first + 200).map(|n| Client::dial(broker, &format!("d{n}"), true)));
        for (n, client) in (first..).zip(&mut clients) {
            client.await_connack();
            client.packet(0x82, &client.subscribe_body(&[format!("devices/{n}/commands")], 1));
            client.flush();
        }
        clients
            .iter_mut()
            .for_each(|client| client.await_packets(1, |_, _, suback| assert_eq!(suback.last(), Some(&1))));
        all.extend(clients);
    }
    vec![("per_second", count as f64 / start.elapsed().as_secs_f64())]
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

//! Starting three NATS servers as `config/cluster` has them, with Darter nodes or with their own MQTT listeners.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::kind::Kind;

/// The ports on which the nodes take clients, and the processes: the nodes, if they are Darter's, and then the servers.
pub fn start(program: &Path, count: usize, folder: &Path) -> (Vec<u16>, Vec<Child>) {
    let is_darter = Kind::of(program) == Kind::Darter;
    let ports = free_ports::<36>();
    let (servers, routes, clients) = (&ports[..3], &ports[3..6], &ports[6..6 + count]);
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
        let ports = [("NATS_MQTT", &ports[6..9]), ("NATS_LISTEN", servers), ("NATS_ROUTE", routes)];
        command.envs(ports.map(|(name, ports)| (name, format!("127.0.0.1:{}", ports[index]))));
        command.envs(
            (1..).zip(routes).map(|(peer, port)| (format!("NATS_PEER_{peer}"), format!("nats://127.0.0.1:{port}"))),
        );
        command.spawn().expect("nats-server is on PATH")
    };
    let node = |index: usize| {
        let (file, nats) = (
            format!("node-{index}.toml"),
            Vec::from_iter(servers.iter().map(|port| format!("nats://127.0.0.1:{port}"))),
        );
        let listener = format!("[[listener]]\nbind = '127.0.0.1:{}'\nallow_anonymous = true\n", clients[index]);
        fs::write(folder.join(&file), format!("{listener}[storage]\ndir = 'node-{index}'\n[cluster]\nnats = {nats:?}"))
            .unwrap();
        quiet(program, &file).spawn().unwrap()
    };
    let servers = Vec::from_iter((0..3).map(server));
    (clients.into(), (0..count).filter(|_| is_darter).map(node).chain(servers).collect())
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

pub fn free_ports<const COUNT: usize>() -> [u16; COUNT] {
    [(); COUNT].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|free| free.local_addr().unwrap().port())
}

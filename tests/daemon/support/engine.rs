//! Real NATS servers, set up as `config/cluster` does, on loopback addresses of their own.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::PATIENCE;

/// Killed when dropped.
pub struct Engine {
    pub addresses: Vec<SocketAddr>,
    servers: Mutex<Vec<Child>>,
    pub folder: TempDir,
}

impl Engine {
    /// Three servers for the tests that do them no harm. Each test has a cluster name of its own there.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Engine> = LazyLock::new(Engine::start);
        &SHARED
    }

    pub fn start() -> Self {
        let engine = Self::prepare(3);
        // Room for the largest packet of a single node.
        let sample = include_str!("../../../config/cluster/nats.conf").replace("max_payload: 8MB", "max_payload: 17MB");
        fs::write(engine.folder.path().join("nats.conf"), sample).unwrap();
        (0..3).for_each(|index| engine.run(index));
        engine
    }

    /// One server of a test's own. See [`Self::configure`].
    pub fn single(jetstream: &str, settings: &str) -> Self {
        let engine = Self::prepare(1);
        engine.configure(jetstream, settings);
        engine.run(0);
        engine
    }

    /// Writes `nats.conf` for a single server, with more settings inside its `jetstream` block and outside.
    pub fn configure(&self, jetstream: &str, settings: &str) {
        let text = format!("listen: $NATS_LISTEN\njetstream {{ store_dir: $NATS_DIR\n{jetstream} }}\n{settings}");
        fs::write(self.folder.path().join("nats.conf"), text).unwrap();
    }

    /// Stops a single server, and starts it with these settings.
    pub fn restart(&self, jetstream: &str, settings: &str) {
        self.signal(0, Signal::INT);
        self.servers.lock().unwrap()[0].wait().unwrap();
        self.configure(jetstream, settings);
        self.run(0);
    }

    /// Runs nothing until `nats.conf` has been written into its folder.
    pub fn prepare(count: u8) -> Self {
        let [a, b] = fastrand::u16(256..u16::MAX).to_be_bytes();
        let addresses = (1..=count).map(|host| (Ipv4Addr::new(127, a, b, host), 4222).into()).collect();
        Self { addresses, servers: Mutex::default(), folder: TempDir::new().unwrap() }
    }

    /// Starts one server, or starts it again, and waits until it takes connections.
    pub fn run(&self, index: usize) {
        let (address, mut command) = (self.addresses[index], Command::new("setpriv"));
        command
            .args(["--pdeathsig", "KILL", NATS_SERVER, "-c", "nats.conf"])
            .current_dir(&self.folder)
            .stderr(Stdio::null());
        command.env("NATS_NAME", format!("nats-{index}")).env("NATS_DIR", format!("nats-{index}"));
        command.env("NATS_LISTEN", format!("'{address}'")).env("NATS_ROUTE", format!("'{}:6222'", address.ip()));
        for (number, peer) in (1..).zip(&self.addresses) {
            command.env(format!("NATS_PEER_{number}"), format!("nats://{}:6222", peer.ip()));
        }
        // The server dies with the thread that starts it, which lasts as long as the tests do.
        let (started, child) = mpsc::channel();
        thread::spawn(move || {
            started.send(command.spawn().unwrap()).unwrap();
            loop {
                thread::park();
            }
        });
        let (mut servers, start) = (self.servers.lock().unwrap(), Instant::now());
        servers.insert(index, child.recv().unwrap());
        if index + 1 < servers.len() {
            servers.remove(index + 1).wait().unwrap();
        }
        while TcpStream::connect(address).is_err() {
            assert!(start.elapsed() < PATIENCE, "nats-server did not start; tests/run installs it");
            thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn signal(&self, index: usize, signal: Signal) {
        kill_process(Pid::from_child(&self.servers.lock().unwrap()[index]), signal).unwrap();
    }

    /// The `[cluster]` table of a node.
    pub fn table(&self, cluster: &str, node: &str) -> String {
        let urls = Vec::from_iter(self.addresses.iter().map(|address| format!("nats://{address}")));
        format!("[cluster]\nnats = {urls:?}\nname = '{cluster}'\nnode = '{node}'\n")
    }

    /// JetStream's answer to a request such as `STREAM.INFO.name`.
    pub fn ask(&self, request: &str) -> Value {
        self.ask_with(request, "")
    }

    /// The names of a cluster's streams.
    pub fn streams(&self, cluster: &str) -> Vec<String> {
        let names: Vec<String> = serde_json::from_value(self.ask("STREAM.NAMES")["streams"].take()).unwrap_or_default();
        names.into_iter().filter(|name| name.starts_with(&format!("{cluster}-"))).collect()
    }

    /// The bytes in all of them.
    pub fn stored(&self, cluster: &str) -> u64 {
        let size = |stream| self.ask(&format!("STREAM.INFO.{stream}"))["state"]["bytes"].as_u64().unwrap_or(0);
        self.streams(cluster).iter().map(size).sum()
    }

    /// Waits until the `state` of a stream satisfies `wanted`.
    #[track_caller]
    pub fn wait_for_state(&self, stream: &str, wanted: impl Fn(&Value) -> bool) {
        let start = Instant::now();
        while !wanted(&self.ask(&format!("STREAM.INFO.{stream}"))["state"]) {
            assert!(start.elapsed() < PATIENCE, "{stream} never came to the expected state");
            thread::sleep(Duration::from_millis(100));
        }
    }

    pub fn ask_with(&self, request: &str, body: &str) -> Value {
        self.publish(&format!("$JS.API.{request}"), body.as_bytes())
    }

    /// Gives the answer.
    pub fn publish(&self, subject: &str, body: &[u8]) -> Value {
        let mut socket = self.addresses.iter().find_map(|address| TcpStream::connect(address).ok()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let inbox = format!("answer.{}", fastrand::u64(..));
        let head =
            format!("CONNECT {{\"verbose\":false}}\r\nSUB {inbox} 1\r\nPUB {subject} {inbox} {}\r\n", body.len());
        socket.write_all(&[head.as_bytes(), body, b"\r\n"].concat()).unwrap();
        let answer =
            BufReader::new(socket).lines().map_while(Result::ok).skip_while(|line| !line.starts_with("MSG")).nth(1);
        answer.and_then(|line| serde_json::from_str(&line).ok()).unwrap_or_default()
    }

    /// The index of the server that leads a stream.
    pub fn leader(&self, stream: &str) -> usize {
        let info = self.ask(&format!("STREAM.INFO.{stream}"));
        info["cluster"]["leader"]
            .as_str()
            .and_then(|name| name.strip_prefix("nats-")?.parse().ok())
            .expect("it has one")
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        for server in self.servers.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner()) {
            server.kill().and_then(|()| server.wait()).unwrap();
        }
    }
}

/// A cluster's name on the shared servers. Its streams are deleted when it is dropped.
pub struct Tenancy(pub String);

impl Tenancy {
    pub fn new() -> Self {
        // Servers that cannot start must fail the test here: a second panic, in `drop`, would abort all the others.
        Engine::shared();
        Self(format!("test-{}", fastrand::u64(..)))
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        Engine::shared()
            .streams(&self.0)
            .iter()
            .for_each(|stream| drop(Engine::shared().ask(&format!("STREAM.DELETE.{stream}"))));
    }
}

/// As `tests/run` installs it.
pub const NATS_SERVER: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/nats/nats-server");

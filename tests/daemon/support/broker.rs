//! The real binary, running on a loopback port of its own in a temporary folder.
//!
//! With `SPREAD` in the environment, each is a cluster of three nodes instead, which get the test's clients in turn.

use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use toml::{Table, Value};

use super::log::{Line, Log};
use super::{Client, Connect, Engine, Tenancy, Version, darter};

/// Killed when dropped. If the test is failing, the end of its log is printed.
pub struct Broker {
    /// The log of the latest run.
    pub log: Arc<Log>,
    /// Where the latest run listens, in the order that it reported.
    pub addresses: Vec<SocketAddr>,
    /// Those of the other nodes follow the first's.
    processes: Vec<Child>,
    other_nodes: Vec<SocketAddr>,
    opened: AtomicUsize,
    tenancy: Option<Tenancy>,
    folder: TempDir,
}

impl Broker {
    pub fn start() -> Self {
        Self::with("")
    }

    /// Starts a broker with `config` laid over the base configuration.
    pub fn with(config: &str) -> Self {
        let mut broker = Self::prepare(config);
        broker.run();
        broker
    }

    /// Makes the folder and configuration but starts nothing, so that a test can add files first.
    pub fn prepare(config: &str) -> Self {
        let (log, addresses, processes, other_nodes, opened) = Default::default();
        let (tenancy, folder) = (is_spread().then(Tenancy::new), TempDir::new().unwrap());
        let broker = Self { log, addresses, processes, other_nodes, opened, tenancy, folder };
        broker.configure(config);
        broker
    }

    /// Writes `darter.toml`. Tables merge with the base key by key, and the first `[[listener]]` with the base's.
    pub fn configure(&self, config: &str) {
        let parse = |text: &str| Value::Table(toml::from_str::<Table>(text).unwrap());
        let mut merged = parse(BASE_CONFIG);
        overlay(&mut merged, parse(config));
        for (file, node) in self.files() {
            if let Some(Tenancy(name)) = &self.tenancy {
                overlay(&mut merged, parse(&format!("storage.dir = '{node}'\n{}", Engine::shared().table(name, node))));
            }
            self.write(file, toml::to_string(&merged).unwrap());
        }
    }

    /// The configuration of each node, and its name.
    fn files(&self) -> &'static [(&'static str, &'static str)] {
        &[("darter.toml", "data"), ("second.toml", "second"), ("third.toml", "third")]
            [..if self.tenancy.is_some() { 3 } else { 1 }]
    }

    /// Replaces a file in the broker's folder.
    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.folder().join(name), text).unwrap();
    }

    /// Sends SIGHUP and waits until the configuration is in force. Listeners that it opens join [`Self::addresses`].
    #[track_caller]
    pub fn reload(&mut self) {
        assert!(!self.processes.is_empty(), "the broker is running");
        // The first node has the first group, which would discard what it may give to a member whose node still refuses it.
        for process in self.processes.iter().rev() {
            kill_process(Pid::from_child(process), Signal::HUP).unwrap();
            let outcome =
                self.log.wait(|line| line.is("reloaded") || line.field("message").starts_with("reload failed"));
            assert!(outcome.is("reloaded"), "the reload failed");
        }
        self.addresses = self.listening();
    }

    /// Starts the process on whatever the folder holds, and waits until it is ready. Each run has new ports.
    pub fn run(&mut self) {
        self.spawn(&[]);
        self.wait_until_ready();
        self.other_nodes.clear();
        for (file, _) in &self.files()[1..] {
            self.spawn_node(&[], file, Stdio::null());
            self.log.wait(|line| announces(line, "ready"));
            self.other_nodes.extend(self.listening().last());
        }
    }

    /// Starts the process without waiting, through a `wrapper` command that must `exec` it.
    pub fn spawn(&mut self, wrapper: &[&str]) {
        self.spawn_with_input(wrapper, Stdio::null());
    }

    /// Starts the process without waiting, and passes it a listening socket as systemd does.
    pub fn spawn_with_socket(&mut self, socket: impl AsFd) {
        let script = "LISTEN_FDS=1 LISTEN_PID=$$ exec \"$@\" 3<&0 </dev/null";
        self.spawn_with_input(&["sh", "-c", script, "sh"], socket.as_fd().try_clone_to_owned().unwrap().into());
    }

    fn spawn_with_input(&mut self, wrapper: &[&str], input: Stdio) {
        assert!(self.processes.is_empty(), "the broker is already running");
        self.log = Arc::default();
        self.spawn_node(wrapper, "darter.toml", input);
    }

    fn spawn_node(&mut self, wrapper: &[&str], file: &str, input: Stdio) {
        let darter = darter();
        let words = [wrapper, &[&darter]].concat();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).arg("-c").arg(self.folder().join(file));
        let mut process = command.stdin(input).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        self.log.collect(process.stderr.take().unwrap());
        self.processes.push(process);
    }

    pub fn wait_until_ready(&mut self) {
        self.log.wait(|line| announces(line, "ready"));
        self.addresses = self.listening();
    }

    /// For a node that joins its cluster anew, and gets a new port then.
    pub fn wait_until_ready_again(&mut self) {
        self.wait_until_ready();
        self.addresses.reverse();
    }

    fn listening(&self) -> Vec<SocketAddr> {
        self.log.lines().iter().filter(|line| announces(line, "listening")).flat_map(address).collect()
    }

    /// Sends a signal, such as `Signal::TERM` or `Signal::KILL`, and waits for the process to end.
    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.wait_for_exit()
    }

    /// Kills the process, and starts another.
    pub fn crash(&mut self) {
        self.stop(Signal::KILL);
        self.run();
    }

    pub fn signal(&self, signal: Signal) {
        assert!(!self.processes.is_empty(), "the broker is running");
        self.processes.iter().for_each(|process| kill_process(Pid::from_child(process), signal).unwrap());
    }

    /// Afterwards the log is complete.
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        assert!(self.log.wait_for_end(), "the broker did not exit");
        Vec::from_iter(self.processes.drain(..).map(|mut process| process.wait().unwrap()))[0]
    }

    /// A connected client with a clean session.
    #[track_caller]
    pub fn client(&self, version: Version, id: &str) -> Client {
        self.connect(&Connect::new(version, id))
    }

    /// A connected client with a clean session and one subscription.
    #[track_caller]
    pub fn subscriber(&self, version: Version, id: &str, filter: &str, options: u8) -> Client {
        let mut client = self.client(version, id);
        client.subscribe(filter, options);
        client
    }

    /// A client whose CONNECT has been accepted.
    #[track_caller]
    pub fn connect(&self, connect: &Connect) -> Client {
        let mut client = self.open(connect.version);
        assert_eq!(client.handshake(connect), 0, "the CONNACK's code");
        client
    }

    /// A client that has found its session present.
    #[track_caller]
    pub fn resume(&self, connect: &Connect) -> Client {
        let client = self.connect(connect);
        assert!(client.connack.session_present, "the session is gone");
        client
    }

    /// Asserts that `connect` is refused and its connection closed, and gives the CONNACK's code.
    #[track_caller]
    pub fn refusal(&self, connect: &Connect) -> u8 {
        let mut client = self.open(connect.version);
        let code = client.handshake(connect);
        assert_ne!(code, 0, "the CONNECT was accepted");
        client.expect_end();
        code
    }

    /// A connection on which nothing has been sent.
    pub fn open(&self, version: Version) -> Client {
        let nodes = [&[self.address()], &self.other_nodes[..]].concat();
        let socket = TcpStream::connect(nodes[self.opened.fetch_add(1, Relaxed) % nodes.len()]).unwrap();
        Client::over(socket.try_clone().unwrap(), socket, version)
    }

    pub fn address(&self) -> SocketAddr {
        self.addresses[0]
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(self.processes.first().expect("the broker is running"))
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        for process in &mut self.processes {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
        self.log.wait_for_end();
        let lines = self.log.lines();
        let panicked = lines.iter().any(|line| line.text.contains("panicked at"));
        if thread::panicking() || panicked {
            let tail: Vec<_> =
                lines[lines.len().saturating_sub(LINES_SHOWN)..].iter().map(|line| &*line.text).collect();
            eprintln!("--- broker log, {} ---\n{}", thread::current().name().unwrap_or_default(), tail.join("\n"));
        }
        assert!(thread::panicking() || !panicked, "the broker panicked");
    }
}

pub fn is_spread() -> bool {
    env::var_os("SPREAD").is_some()
}

fn overlay(base: &mut Value, extra: Value) {
    match (base, extra) {
        (Value::Table(base), Value::Table(extra)) => {
            for (key, value) in extra {
                overlay(base.entry(key).or_insert(Value::Boolean(false)), value);
            }
        }
        (Value::Array(base), Value::Array(extra)) => {
            base.resize(extra.len(), Value::Boolean(false));
            base.iter_mut().zip(extra).for_each(|(base, extra)| overlay(base, extra));
        }
        (base, extra) => *base = extra,
    }
}

/// Whether a line in either log format carries this one-word message.
fn announces(line: &Line, message: &str) -> bool {
    line.is(message) || line.fields.is_null() && line.text.split_whitespace().any(|word| word == message)
}

fn address(line: &Line) -> Option<SocketAddr> {
    line.text.split([' ', '"', '=']).find_map(|word| word.parse().ok())
}

const BASE_CONFIG: &str = r#"
[[listener]]
bind = "127.0.0.1:0"
allow_anonymous = true

[storage]
dir = "data"

[log]
format = "json"
"#;

const LINES_SHOWN: usize = 40;

//! A fresh broker on a loopback port. Darter runs on its defaults; its peers have their queue limits lifted.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use rustls::ClientConfig;
use tempfile::TempDir;

use crate::args::Args;
use crate::kind::Kind;
use crate::nodes::{self, free_ports};
use crate::{process, transport, users};

/// The broker's processes, which are killed when this is dropped.
pub struct Broker {
    pub kind: Kind,
    pub args: Args,
    /// Its port, or those of a cluster's nodes.
    pub ports: Vec<u16>,
    /// Where its bridge connects to, if it has one.
    pub remote_port: u16,
    pub tls: Option<Arc<ClientConfig>>,
    command: Command,
    processes: Vec<Child>,
    folder: TempDir,
}

impl Broker {
    pub fn start(program: &Path, args: Args, pinned: bool) -> Self {
        // The system's folder for temporary files may be in memory, where a sync costs nothing.
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let [port, remote_port] = free_ports();
        if args.has("cluster") {
            let ((ports, processes), command) =
                (nodes::start(program, args.get("nodes", 3), folder.path()), Command::new(program));
            let broker =
                Self { kind: Kind::of(program), args, ports, remote_port, tls: None, command, processes, folder };
            broker.ports.iter().copied().for_each(nodes::wait_for);
            return broker;
        }
        let tls = args.has("tls").then(|| transport::write_certificate(folder.path()));
        if args.has("users") {
            users::write(folder.path(), &args);
        }
        let cores = if pinned { 1 } else { std::thread::available_parallelism().map_or(1, usize::from) };
        let log = args.has("memory_mib").then(|| File::create(folder.path().join("log")).unwrap());
        let mut command = Command::new("taskset");
        command.args(["-c", &format!("0-{}", cores - 1)]).current_dir(&folder);
        command.stdout(Stdio::null()).stderr(log.map_or_else(Stdio::null, Stdio::from));
        if args.has("files") {
            command.args(["prlimit", &format!("--nofile={}", args.need("files"))]);
        }
        match Kind::of(program) {
            Kind::Relay => command
                .arg(std::env::current_exe().unwrap())
                .arg(format!("--relay=port={port} publishers={}", args.need("relayed"))),
            kind => {
                let settings = settings(kind, &args, [port, remote_port], cores, folder.path());
                fs::write(folder.path().join("broker.conf"), settings).unwrap();
                command.arg(program).args(["-c", "broker.conf"])
            }
        };
        let processes = vec![command.spawn().unwrap()];
        let broker =
            Self { kind: Kind::of(program), args, ports: vec![port], remote_port, tls, command, processes, folder };
        broker.wait_for_port();
        if broker.args.has("roles") {
            // The port opens before the control socket does.
            assert!((0..1000).any(|_| broker.command("health").contains("ready")));
            broker
                .command("roles set everyone --subscribe site/7/config/# --publish users/%u/# --subscribe users/%u/#");
            broker.command("roles set device --publish site/7/device/+/# --subscribe site/7/device/+/# --deny site/7/device/+/keys/#");
            assert!(broker.command("users import passwd --role everyone --role device").contains("added"));
        }
        broker
    }

    /// A file in its folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn pid(&self) -> u32 {
        self.processes[0].id()
    }

    /// The CPU time of all its processes.
    pub fn cpu_seconds(&self) -> f64 {
        self.processes.iter().map(|one| process::cpu_seconds(one.id())).sum()
    }

    /// The CPU time of the nodes of a Darter cluster, without the NATS servers.
    pub fn node_cpu_seconds(&self) -> f64 {
        self.processes[..self.ports.len()].iter().map(|one| process::cpu_seconds(one.id())).sum()
    }

    /// Those of a Darter cluster's nodes.
    pub fn node_pids(&self) -> Vec<u32> {
        self.processes[..self.ports.len()].iter().map(Child::id).collect()
    }

    /// Clients go to the nodes by the numbers that end their ids, and a publisher to the one after its subscriber's.
    pub fn port(&self, client_id: &str) -> u16 {
        let number = client_id.trim_start_matches(char::is_alphabetic).parse().unwrap_or(0_usize);
        self.ports[(number + usize::from(client_id.starts_with('p'))) % self.ports.len()]
    }

    pub fn signal(&self, index: usize, signal: Signal) {
        kill_process(Pid::from_child(&self.processes[index]), signal).unwrap();
    }

    /// What one of Darter's commands prints. It runs on the load's core.
    pub fn command(&self, words: &str) -> String {
        let mut darter = Command::new(env!("CARGO_BIN_EXE_darter"));
        String::from_utf8(
            darter
                .args(["-c", if self.args.has("cluster") { "node-0.toml" } else { "broker.conf" }])
                .args(words.split(' '))
                .current_dir(&self.folder)
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    }

    /// The answer, with its head, to a method and a path on Darter's control socket.
    pub fn request(&self, route: &str, body: &str) -> String {
        let mut socket = UnixStream::connect(self.path("data/control.sock")).unwrap();
        let head = format!("{route} HTTP/1.0\r\ncontent-type: application/json\r\ncontent-length: {}", body.len());
        socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        io::read_to_string(socket).unwrap()
    }

    /// How many commits Darter has synced, by its metrics.
    pub fn syncs(&self) -> f64 {
        let page = self.request("GET /metrics", "");
        page.lines().find_map(|line| line.strip_prefix("darter_store_sync_seconds_count ")).unwrap().parse().unwrap()
    }

    /// The bytes in its log.
    pub fn logged(&self) -> f64 {
        fs::metadata(self.folder.path().join("log")).unwrap().len() as f64
    }

    /// The bytes in its store. A file may go while they are counted.
    pub fn stored(&self) -> f64 {
        let files = fs::read_dir(self.folder.path().join("data")).unwrap();
        files.flat_map(|file| file?.metadata()).map(|file| file.len() as f64).sum()
    }

    /// The bytes in the sealed files of its streams, and how many messages those hold.
    pub fn sealed(&self) -> (f64, usize) {
        let files = fs::read_dir(self.folder.path().join("data")).unwrap().flatten();
        let sealed = files.filter_map(|file| {
            let last: usize = file.file_name().to_str()?.strip_suffix(".blocks")?.rsplit('-').next()?.parse().ok()?;
            Some((file.metadata().ok()?.len() as f64, last + 1))
        });
        sealed.fold((0.0, 0), |(bytes, end), (length, its_end)| (bytes + length, its_end.max(end)))
    }

    /// Ends a run that takes too much memory or time.
    pub fn abort(&self) {
        self.signal(0, Signal::KILL);
        panic!("the broker took too much memory or time");
    }

    pub fn kill(&mut self) {
        self.processes.drain(..).for_each(|mut one| _ = one.kill().and_then(|()| one.wait()).unwrap());
    }

    pub fn wait_for_exit(&mut self) {
        self.processes.remove(0).wait().unwrap();
    }

    /// Starts it anew, with a change to its configuration.
    pub fn restart_with(&mut self, change: impl FnOnce(String) -> String) {
        self.signal(0, Signal::TERM);
        self.wait_for_exit();
        let file = self.folder.path().join("broker.conf");
        fs::write(&file, change(fs::read_to_string(&file).unwrap())).unwrap();
        self.start_again();
    }

    pub fn start_again(&mut self) {
        self.processes.push(self.command.spawn().unwrap());
        self.wait_for_port();
    }

    fn wait_for_port(&self) {
        let start = Instant::now();
        while TcpStream::connect(("127.0.0.1", self.ports[0])).is_err() {
            assert!(start.elapsed() < Duration::from_secs(20), "the broker did not start");
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
    }
}

fn settings(kind: Kind, args: &Args, [port, remote]: [u16; 2], cores: usize, folder: &Path) -> String {
    let (folder, anonymous) = (folder.display(), !args.has("users"));
    let with =
        |key, lines: &str| if args.has(key) { lines.replace("DIR", &folder.to_string()) + "\n" } else { String::new() };
    match kind {
        Kind::Nats => format!("listen: 127.0.0.1:{port}\njetstream {{ store_dir: data\n{SYNC_ALWAYS}\n}}\n"),
        Kind::Darter | Kind::Relay => [
            format!("[[listener]]\nbind = '127.0.0.1:{port}'\nallow_anonymous = {anonymous}\n"),
            with("websocket", "websocket = true"),
            with("tls", "[listener.tls]\ncert = 'server.pem'\nkey = 'server.key'"),
            with(
                "users",
                if args.has("roles") {
                    "[auth]\ndirectory = true"
                } else {
                    "[auth]\npassword_file = 'passwd'\nacl_file = 'acl'"
                },
            ),
            with(
                "bridged",
                &format!(
                    "[[bridge]]\nname = 'up'\nurl = 'mqtt://127.0.0.1:{remote}'\nprotocol = '3.1.1'\n{DARTER_BRIDGE}"
                ),
            ),
            with("memory_mib", &format!("[limits]\nmemory = '{}MiB'", args.get("memory_mib", 0))),
            with(
                "hoard_mib",
                &format!("max_retained_size = '{0}MiB'\nmax_sessions_size = '{0}MiB'", args.get("hoard_mib", 0)),
            ),
            with("disk_mib", &format!("[storage]\nmax_size = '{}MiB'", args.get("disk_mib", 0))),
            with("sync_s", &format!("[storage]\nsync_interval = '{}s'", args.get("sync_s", 0))),
            with("stream", "[[stream]]\nname = 'all'\nfilter = 'site/#'\nmax_size = '64GiB'"),
            with("quota_gib", &format!("[storage]\nsession_quota = '{}GiB'", args.get("quota_gib", 0))),
        ]
        .concat(),
        Kind::FlashMq => [
            format!("allow_anonymous {anonymous}\nthread_count {cores}\nlog_level error\nlog_file {folder}/log\n"),
            "rlimit_nofile 20000\nclient_max_write_buffer_size 67108864\n".into(),
            "max_qos_msg_pending_per_client 65000\nmax_qos_bytes_pending_per_client 100000000\n".into(),
            with("users", "mosquitto_password_file DIR/passwd\nmosquitto_acl_file DIR/acl"),
            format!("listen {{\nprotocol {}\n", if args.has("websocket") { "websockets" } else { "mqtt" }),
            with("tls", "fullchain DIR/server.pem\nprivkey DIR/server.key"),
            format!("inet_protocol ip4\ninet4_bind_address 127.0.0.1\nport {port}\ntcp_nodelay true\n}}\n"),
        ]
        .concat(),
        Kind::Mosquitto => [
            format!("listener {port} 127.0.0.1\nallow_anonymous {anonymous}\nlog_dest none\nset_tcp_nodelay true\n"),
            // As root it would otherwise become a user who cannot read the folder.
            "max_inflight_messages 10000\nmax_queued_messages 0\nuser root\n".into(),
            with("websocket", "protocol websockets"),
            with("tls", "certfile server.pem\nkeyfile server.key"),
            with("users", "password_file passwd\nacl_file acl"),
            with("bridged", &format!("connection up\naddress 127.0.0.1:{remote}\n{MOSQUITTO_BRIDGE}")),
        ]
        .concat(),
    }
}

/// Each has up to 10,000 messages in flight.
const DARTER_BRIDGE: &str = "max_backoff = '1s'\nmax_in_flight = 10000\ntopic = [{ filter = 'devices/#' }]";
const MOSQUITTO_BRIDGE: &str =
    "restart_timeout 1\nnotifications false\nbridge_attempt_unsubscribe false\ntopic devices/# out 1";

pub const SYNC_ALWAYS: &str = "sync_interval: always";

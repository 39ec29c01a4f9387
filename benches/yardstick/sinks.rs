//! Writing a stream into PostgreSQL, beside `psql` and a consumer in Python.
//!
//! The database shares its core with the load. Whoever feeds it has the other: Darter, `psql` or the consumer.

use std::fs;
use std::io::Write;
use std::os::unix::fs::chown;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use crate::broker::Broker;
use crate::figures::Figures;
use crate::process;
use crate::readings::Size;
use crate::streams::{fill, publish_readings, seconds};

/// A backlog by each of the three, and then messages on their whole way from a publisher to their rows.
pub fn postgres(broker: &mut Broker) -> Figures {
    let (count, database) = (broker.args.need("messages"), Database::start());
    let rate = |count: usize, seconds: f64| count as f64 / seconds;
    fill(broker, count, Size::Typical);
    let by_sink = rate(count, drain(broker, &database, count));

    let (file, columns) = (broker.path("rows"), "readings (meter, seq, watts, volts, amps, state, at)");
    database.run(&format!("\\copy {columns} to {}\nTRUNCATE readings; CHECKPOINT", file.display()));
    let by_copy = rate(count, seconds(|| drop(database.run(&format!("\\copy {columns} from {}", file.display())))));

    database.run("TRUNCATE readings; CHECKPOINT");
    let mut consumer = Command::new("taskset");
    consumer.args([
        "-c",
        "0",
        PYTHON,
        CONSUMER,
        &broker.port("paho").to_string(),
        &database.url(),
        &(count / 10).to_string(),
    ]);
    let output = consumer.stderr(Stdio::inherit()).output().unwrap();
    let by_paho = rate(count / 10, String::from_utf8(output.stdout).unwrap().trim().parse().unwrap());
    assert_eq!(database.run("SELECT count(*) FROM readings; TRUNCATE readings; CHECKPOINT"), (count / 10).to_string());

    let (start, cpu_before) = (Instant::now(), broker.cpu_seconds());
    publish_readings(broker, count, Size::Typical);
    database.wait_for(2 * count);
    let (wall, cpu) = (start.elapsed().as_secs_f64(), broker.cpu_seconds() - cpu_before);
    database.check(count);
    vec![
        ("per_second", by_sink),
        ("psql_per_second", by_copy),
        ("of_psql", by_sink / by_copy),
        ("paho_per_second", by_paho),
        ("times_paho", by_sink / by_paho),
        ("live_per_second", rate(count, wall)),
        ("live_per_cpu_second", rate(count, cpu)),
    ]
}

pub fn backlog(broker: &mut Broker) -> Figures {
    let (count, database) = (broker.args.need("messages"), Database::start());
    fill(broker, count, Size::Typical);
    broker.restart_with(|settings| settings);
    // The port is open before the store is.
    while broker.command("status").is_empty() {
        sleep(Duration::from_millis(10));
    }
    let seconds = drain(broker, &database, count);
    vec![("peak_mib", process::peak_mib(broker.pid())), ("per_second", count as f64 / seconds)]
}

/// Adds the sink, and returns the seconds until the database has the whole stream.
fn drain(broker: &Broker, database: &Database, count: usize) -> f64 {
    let mut settings = fs::OpenOptions::new().append(true).open(broker.path("broker.conf")).unwrap();
    writeln!(settings, "{SINK}url = '{}'", database.url()).unwrap();
    let seconds = seconds(|| {
        assert!(broker.command("reload").contains("reloaded"));
        database.wait_for(count);
    });
    database.check(count);
    seconds
}

/// With its default settings, so it syncs each commit.
struct Database {
    process: Child,
    port: u16,
    _folder: TempDir,
}

impl Database {
    fn start() -> Self {
        let (folder, port) =
            (TempDir::new().unwrap(), std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
        let command = |program: &str, arguments: &str| {
            // It refuses to run as root.
            let mut command = Command::new("setpriv");
            if geteuid().is_root() {
                chown(folder.path(), Some(65534), None).unwrap();
                command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
            }
            command
                .arg(server(program))
                .args(arguments.split(' '))
                .current_dir(&folder)
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            command
        };
        assert!(
            command("initdb", "-D data -U darter -E UTF8 --no-locale -A trust").status().unwrap().success(),
            "run tests/run first"
        );
        let process =
            command("postgres", &format!("-D data -h 127.0.0.1 -p {port} --unix_socket_directories=")).spawn().unwrap();
        let database = Self { process, port, _folder: folder };
        database.until(TABLE, "");
        database
    }

    fn url(&self) -> String {
        format!("postgres://darter@127.0.0.1:{}/postgres?sslmode=disable", self.port)
    }

    fn psql(&self, sql: &str) -> Option<String> {
        let mut command = Command::new("taskset");
        command.args(["-c", "0"]).arg(server("psql")).args(["-XqAt", "-v", "ON_ERROR_STOP=1", &self.url()]);
        let output = command.args(sql.lines().flat_map(|line| ["-c", line])).output().unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap().trim().into())
    }

    fn run(&self, sql: &str) -> String {
        self.psql(sql).expect(sql)
    }

    fn until(&self, sql: &str, answer: &str) {
        let start = Instant::now();
        while self.psql(sql).is_none_or(|given| given != answer) {
            assert!(start.elapsed() < Duration::from_mins(10), "{sql} never gives {answer}");
            sleep(Duration::from_millis(100));
        }
    }

    /// One session waits, since a new one for each look would take the cores from the work.
    fn wait_for(&self, offset: usize) {
        let condition = format!("(SELECT max(next_offset) FROM darter_offsets) = {offset}");
        self.until(&format!("SET statement_timeout = '10min'\nDO 'BEGIN WHILE NOT coalesce({condition}, false) LOOP PERFORM pg_sleep(0.005); END LOOP; END'"), "");
    }

    fn check(&self, count: usize) {
        let sums = self.run("SELECT count(*), sum(seq - (SELECT min(seq) FROM readings)) FROM readings");
        assert_eq!(sums, format!("{count}|{}", count * (count - 1) / 2), "rows are missing or repeated");
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        kill_process(Pid::from_child(&self.process), Signal::QUIT).ok();
        self.process.wait().ok();
    }
}

/// As `tests/run` installs them.
fn server(program: &str) -> PathBuf {
    [env!("CARGO_TARGET_TMPDIR"), "servers", program].iter().collect()
}

const PYTHON: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/python/bin/python");
const CONSUMER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/yardstick/consumer.py");

const TABLE: &str =
    "CREATE TABLE readings (meter text, seq bigint, watts integer, volts real, amps real, state text, at timestamptz)";

const SINK: &str = "
[[sink]]
name = 'readings'
stream = 'all'
filter = 'site/+/device/{meter}/#'
columns.meter = 'meter'
columns.seq = 'payload.seq'
columns.watts = 'payload.watts'
columns.volts = 'payload.volts'
columns.amps = 'payload.amps'
columns.state = 'payload.state'
columns.at = 'received'
";

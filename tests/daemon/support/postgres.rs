//! A PostgreSQL server of the test's own, on a loopback port.

use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use super::log::Log;
use super::{PATIENCE, Server, free_port};

/// It has the database `plant`, which belongs to the user `darter`. Over TCP that logs in by SCRAM, with [`Self::PASSWORD`].
pub struct Postgres {
    pub address: SocketAddr,
    process: Option<Child>,
    folder: TempDir,
}

impl Postgres {
    pub const PASSWORD: &str = "p@ss word";

    pub fn start() -> Self {
        let (folder, address) = (TempDir::new().unwrap(), ([127, 0, 0, 1], free_port()).into());
        give_away(folder.path());
        let mut postgres = Self { address, process: None, folder };
        let arguments = "-D data -U admin -E UTF8 --no-locale --no-sync --auth-local=trust --auth-host=scram-sha-256";
        let output = postgres.command("initdb").args(arguments.split(' ')).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        postgres.run("");
        postgres.query_as(
            "admin",
            "postgres",
            &format!("CREATE USER darter PASSWORD '{}'; CREATE DATABASE plant OWNER darter", Self::PASSWORD),
        );
        postgres
    }

    /// `options` are the server's, with spaces between them.
    pub fn run(&mut self, options: &str) {
        let (mut command, log) = (self.command("postgres"), Arc::<Log>::default());
        command
            .args(["-D", "data", "-h", "127.0.0.1", "-p", &self.address.port().to_string(), "-k"])
            .arg(self.folder.path());
        command.args(["-c", "shared_buffers=16MB", "-c", "timezone=UTC"]).args(options.split_whitespace());
        let process = self.process.insert(command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
        log.collect(process.stderr.take().unwrap());
        log.wait(|line| line.text.contains("ready to accept connections"));
    }

    /// Ends all its processes at once, so that the next run has to recover from its log.
    pub fn crash(&mut self) {
        if let Some(mut process) = self.process.take() {
            kill_process(Pid::from_child(&process), Signal::QUIT).unwrap();
            process.wait().unwrap();
        }
    }

    /// Copies a file into its data folder.
    pub fn add_file(&self, file: &Path) {
        let copy = self.folder.path().join("data").join(file.file_name().unwrap());
        fs::copy(file, &copy).unwrap();
        fs::set_permissions(&copy, fs::Permissions::from_mode(0o600)).unwrap();
        give_away(&copy);
    }

    /// The rows, one to a line and with `|` between their values.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        self.query_as("darter", "plant", sql)
    }

    #[track_caller]
    pub fn query_as(&self, user: &str, database: &str, sql: &str) -> String {
        let mut command = Command::new(Server::path("psql"));
        command.args([
            "-XqAt",
            "-v",
            "ON_ERROR_STOP=1",
            "-U",
            user,
            "-d",
            database,
            "-p",
            &self.address.port().to_string(),
            "-h",
        ]);
        command.arg(self.folder.path()).env("PGCLIENTENCODING", "UTF8");
        let mut psql = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        psql.stdin.take().unwrap().write_all(sql.as_bytes()).unwrap();
        let output = psql.wait_with_output().unwrap();
        assert!(output.status.success(), "{sql}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim_end().into()
    }

    /// Asks again and again until the answer is this.
    #[track_caller]
    pub fn wait_for(&self, sql: &str, answer: &str) {
        let start = Instant::now();
        while self.query(sql) != answer {
            assert!(start.elapsed() < PATIENCE, "{sql} still gives {}", self.query(sql));
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// It refuses to run as root, so it then runs as nobody, and keeps the right to reach its own files.
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new("setpriv");
        if geteuid().is_root() {
            command.args(["--reuid=65534", "--regid=65534", "--clear-groups", "--securebits=+no_setuid_fixup"]);
            command.args(["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]);
        }
        command.arg(Server::path(program)).current_dir(self.folder.path());
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

fn give_away(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(65534), Some(65534)).unwrap();
    }
}

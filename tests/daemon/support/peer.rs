//! A real Mosquitto, on a loopback port of its own in a temporary folder.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::log::Log;
use super::{Client, Connect, Version};

/// Killed when dropped.
pub struct Mosquitto {
    pub address: SocketAddr,
    pub log: Arc<Log>,
    process: Child,
    folder: TempDir,
}

impl Mosquitto {
    /// `config` follows a listener that admits anyone.
    pub fn with(config: &str) -> Self {
        Self::with_files(config, &[])
    }

    pub fn with_files(config: &str, files: &[(&str, &str)]) -> Self {
        loop {
            // It cannot pick a port itself, and another test may take this one first.
            let (address, folder) =
                (TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap(), TempDir::new().unwrap());
            let base = format!(
                "user root\nmax_queued_messages 1000000\nlistener {} 127.0.0.1\nallow_anonymous true",
                address.port()
            );
            fs::write(folder.path().join("mosquitto.conf"), format!("{base}\n{config}\n")).unwrap();
            files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
            let mut command = Command::new("mosquitto");
            command
                .env("PATH", format!("{}:/usr/sbin", env!("PATH")))
                .args(["-c", "mosquitto.conf"])
                .current_dir(&folder);
            let mut process =
                command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().expect("tests/run installs mosquitto");
            let log = Arc::<Log>::default();
            log.collect(process.stderr.take().unwrap());
            let peer = Self { address, log, process, folder };
            if peer
                .log
                .wait(|line| line.text.ends_with(" running") || line.text.contains("in use"))
                .text
                .ends_with(" running")
            {
                return peer;
            }
        }
    }

    #[track_caller]
    pub fn connect(&self, connect: &Connect) -> Client {
        let socket = TcpStream::connect(self.address).unwrap();
        let mut client = Client::over(socket.try_clone().unwrap(), socket, connect.version);
        assert_eq!(client.handshake(connect), 0, "the CONNACK's code");
        client
    }

    #[track_caller]
    pub fn subscriber(&self, version: Version, id: &str, filter: &str, options: u8) -> Client {
        let mut client = self.connect(&Connect::new(version, id));
        client.subscribe(filter, options);
        client
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Lets it write its database.
    pub fn stop(&mut self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        assert!(self.process.wait().unwrap().success());
    }
}

impl Drop for Mosquitto {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
        if std::thread::panicking() && self.log.wait_for_end() {
            self.log.lines().iter().rev().take(10).rev().for_each(|line| eprintln!("mosquitto: {}", line.text));
        }
    }
}

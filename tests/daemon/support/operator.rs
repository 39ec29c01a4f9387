//! What an operator does to a running broker: commands, and HTTP requests through curl.

use std::fs;
use std::process::{Command, Output};
use std::time::Instant;

use serde_json::{Value, json};

use super::{Broker, PATIENCE, Tool, darter};

/// Opens the HTTP port.
pub const ADMIN: &str = "[admin]\nbind = '127.0.0.1:0'\n";

impl Broker {
    /// Runs `darter` in the broker's folder, with its configuration.
    pub fn try_command(&self, arguments: &[&str]) -> Output {
        let mut command = Command::new("timeout");
        command
            .args(["20", &darter(), "-c", "darter.toml"])
            .args(arguments)
            .current_dir(self.folder())
            .output()
            .unwrap()
    }

    /// What a command that succeeds prints.
    #[track_caller]
    pub fn command(&self, arguments: &[&str]) -> String {
        let output = self.try_command(arguments);
        assert!(output.status.success(), "{arguments:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// What a command that ends with `status` complains of.
    #[track_caller]
    pub fn complaint(&self, arguments: &[&str], status: i32) -> String {
        let output = self.try_command(arguments);
        assert_eq!(output.status.code(), Some(status), "{arguments:?}: {output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.command(&[arguments, &["--json"]].concat())).unwrap()
    }

    /// What a command prints as one JSON object a line.
    #[track_caller]
    pub fn json_lines(&self, arguments: &[&str]) -> Vec<Value> {
        let text = self.command(&[arguments, &["--json"]].concat());
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Asks again and again until the answer is the one that is `wanted`.
    #[track_caller]
    pub fn json_when(&self, arguments: &[&str], mut wanted: impl FnMut(&Value) -> bool) -> Value {
        let start = Instant::now();
        loop {
            let answer = self.json(arguments);
            if wanted(&answer) {
                return answer;
            }
            assert!(start.elapsed() < PATIENCE, "{arguments:?} still says {answer:#}");
        }
    }

    /// A command that keeps running. Its standard error is read with its output.
    pub fn watch(&self, arguments: &str) -> Tool {
        self.write("watch", format!("exec {} -c darter.toml \"$@\" 2>&1", darter()));
        Tool::start(self, "sh", &format!("watch {arguments}"))
    }

    pub fn dashboard(&self) -> String {
        let line = self.log.lines().into_iter().find(|line| line.field("message").starts_with("serving the dashboard"));
        line.expect("the HTTP port is open").field("url").into()
    }

    /// Runs a script of `tests/node/dashboard` on this broker's dashboard. It is told of the `others` in its cluster too.
    #[track_caller]
    pub fn browse(&self, script: &str, others: &[Broker]) {
        let node = |node: &Broker| json!({ "address": node.address(), "pid": node.pid().as_raw_pid() });
        let brokers = Vec::from_iter([self].into_iter().chain(others).map(node));
        let settings = json!({ "link": self.command(&["dashboard"]).trim(), "program": darter(), "brokers": brokers });
        let script = format!("{}/tests/node/dashboard/{script}.js", env!("CARGO_MANIFEST_DIR"));
        let output = Command::new("node").args([script, settings.to_string()]).current_dir(self.folder()).output();
        let output = output.expect("tests/run installs Node.js");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn token(&self) -> String {
        fs::read_to_string(self.folder().join("data/admin.token")).unwrap().trim().into()
    }

    /// The status and the body of the answer. `options` are curl's.
    #[track_caller]
    pub fn http_without_token(&self, path: &str, options: &[&str]) -> (u16, String) {
        let mut curl = Command::new("curl");
        curl.args(["-q", "-sS", "--globoff", "--noproxy", "*", "-m", "20", "-w", "%{http_code}"]).args(options);
        let output =
            curl.arg(self.dashboard() + path).current_dir(self.folder()).output().expect("tests/run installs curl");
        let text = String::from_utf8_lossy(&output.stdout);
        let (body, status) = text.split_at(text.len() - 3);
        (status.parse().unwrap(), body.into())
    }

    #[track_caller]
    pub fn http(&self, path: &str, options: &[&str]) -> (u16, String) {
        self.http_without_token(path, &[options, &["--oauth2-bearer", &self.token()]].concat())
    }
}

#[track_caller]
pub fn assert_holds(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in:\n{text}"));
}

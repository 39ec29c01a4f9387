//! The command line, driven through the real binary.

mod acl;
mod check;
mod import;
mod passwd;
mod rules;
mod run;
mod store;
mod variables;

use std::fs;
use std::process::{Command, Output};

use tempfile::TempDir;

/// A folder to run `darter` in.
struct Folder(TempDir);

impl Folder {
    fn with_config(text: &str) -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("darter.toml", text);
        folder
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn darter(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_darter"));
        command.args(arguments).current_dir(&self.0).env_remove("DARTER_CONFIG");
        command
    }

    fn run(&self, arguments: &[&str]) -> Finished {
        self.darter(arguments).output().unwrap().into()
    }
}

#[derive(Debug)]
struct Finished {
    status: i32,
    stdout: String,
    stderr: String,
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

const LISTENER: &str = "[[listener]]\nbind = '127.0.0.1:0'\nallow_anonymous = true\n";

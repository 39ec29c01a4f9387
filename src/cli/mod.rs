//! The command line.

mod acl;
mod check;
mod credentials;
mod import;
mod init;
mod logging;
mod manual;
mod output;
mod passwd;
mod password_input;
mod remote;
mod run;
mod store;
mod systemd;
mod table;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};

use self::output::{Exit, misconfigured, print_error};
use crate::config::{Config, ConfigError};
use crate::daemon::setup::Setup;
use crate::import::looks_like_mosquitto;

/// The whole of the `darter` binary. Not part of the API.
#[doc(hidden)]
pub fn run_command_line() -> ExitCode {
    let arguments = Arguments::parse();
    let file = arguments.config.as_deref();
    let reads_it = !matches!(arguments.command, Some(Command::Import(_)));
    if let Some(conf) = file.filter(|file| reads_it && looks_like_mosquitto(file)).map(Path::display) {
        print_error(format!("{conf} is for Mosquitto; convert it with: darter import mosquitto {conf} --out DIR"));
        return ExitCode::from(Exit::Misconfigured as u8);
    }
    let exit = match arguments.command {
        None => Setup::read(file, None).map_or_else(misconfigured, run::run),
        Some(Command::Remote(command)) => {
            let is_offline = matches!(&command, remote::Command::Rules(options) if options.is_offline());
            let config = if is_offline { Config::read_with_variables(file) } else { load_leniently(file) };
            config.map_or_else(misconfigured, |config| remote::run(&config, command, arguments.timeout))
        }
        Some(Command::Completions { shell }) => manual::completions(Arguments::command(), shell),
        Some(Command::Man { dir }) => manual::man(Arguments::command(), &dir),
        Some(Command::Check(options)) => check::check(file, &options),
        Some(Command::Import(source)) => import::import(&source),
        Some(Command::Init(options)) => init::init(&options),
        Some(Command::Passwd(options)) => passwd::passwd(&options),
        Some(Command::Credentials(options)) => {
            load_leniently(file).map_or_else(misconfigured, |config| credentials::credentials(&config, &options))
        }
        Some(Command::Acl(options)) => Config::read_with_variables(file)
            .map_or_else(misconfigured, |config| acl::acl(&config, &options, arguments.timeout)),
        Some(Command::Store(options)) => {
            Config::read_with_variables(file).map_or_else(misconfigured, |config| store::store(&config, &options))
        }
    };
    ExitCode::from(exit as u8)
}

/// An MQTT 3.1.1 and 5.0 broker. With no command, runs the broker in the foreground.
#[derive(Parser)]
#[command(name = "darter", version)]
struct Arguments {
    /// The configuration file. Without one, anonymous clients are admitted on 127.0.0.1:1883
    #[arg(short, long, global = true, env = "DARTER_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// How long to wait for a running broker's answer. By default 10s, 2s for health, and 10m for a change or a backup
    #[arg(long, global = true, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Validate the configuration and every file it names
    Check(check::Options),
    /// Write a secure set-up: a configuration, a CA and server certificate, a first user and an ACL
    Init(init::Options),
    /// Convert another broker's installation
    #[command(subcommand)]
    Import(import::Source),
    /// Check, repair, migrate or restore the store while the broker is stopped
    Store(store::Options),
    /// Add, change or remove one user in a password file
    Passwd(passwd::Options),
    /// Show the first user's password and the admin token, which the broker has made up
    Credentials(credentials::Options),
    /// Say whether a client may use a topic, and by which role or line of the ACL
    Acl(acl::Options),
    #[command(flatten)]
    Remote(remote::Command),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder
    Man { dir: PathBuf },
}

/// The configuration in spite of its faults, so that they do not keep a command from finding the running broker.
fn load_leniently(file: Option<&Path>) -> Result<Config, ConfigError> {
    let (config, faults) = Config::inspect(file);
    config.ok_or(ConfigError(faults))
}

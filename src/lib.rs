//! Darter, an MQTT 3.1.1 and 5.0 broker that keeps what it acknowledges.
//!
//! Darter is mainly the `darter` daemon. This API runs the same broker inside another program:
//!
//! ```no_run
//! let broker = darter::start(darter::Config::load("darter.toml")?)?;
//! println!("listening on {:?}", broker.addresses());
//! broker.shutdown()?;
//! # Ok::<(), darter::Error>(())
//! ```

mod admin;
mod auth;
mod base;
mod bridge;
mod broker;
mod cli;
mod config;
mod daemon;
mod import;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod mqtt;
mod net;
mod observe;
mod processing;
mod sink;
mod storage;

use std::path::Path;

pub use self::cli::run_command_line;
pub use self::config::Config;
pub use self::daemon::error::Error;
pub use self::daemon::server::{Broker, start};

impl Config {
    /// Reads a TOML file. Relative paths in it start at the file's folder.
    ///
    /// # Errors
    ///
    /// If the file cannot be read or is not valid. The error lists every fault with its line.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self::read_file(path.as_ref())?)
    }

    /// Reads TOML text. Relative paths in it start at `folder`.
    ///
    /// # Errors
    ///
    /// If the text is not valid. The error lists every fault with its line.
    pub fn parse(text: &str, folder: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self::read_text(text, folder.as_ref())?)
    }
}

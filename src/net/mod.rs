//! Sockets, threads and timers: what drives the protocol.

mod accept;
mod acme;
mod connection;
mod connection_log;
mod detect;
mod dial;
mod driver;
mod handshake;
pub mod inherited;
mod limiter;
mod listener;
mod port;
mod proxy;
mod rewind;
mod socket;
mod tls;
mod transport;
mod websocket;
mod worker;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::auth::AutomaticBans;
use crate::base::Clock;
use crate::broker::state::BrokerState;

pub use self::accept::ListenerSetup;
pub use self::acme::{AcmeSetup, Renewer};
pub use self::connection::ConnectionTask;
pub use self::dial::dial;
pub use self::listener::{Listeners, PreparedListeners};
pub use self::port::{ListenError, Port, PortSettings};
pub use self::rewind::Rewind;
pub use self::tls::{Revision, TicketFile, TlsFileError, TlsServer, connector, files_at};
pub use self::transport::Transport;
pub use self::worker::{WorkerPool, Workers};
#[cfg(feature = "internals")]
pub use self::{driver::Driver, transport::Unread};

/// What the tasks of all connections share.
pub struct Network {
    pub broker: Arc<BrokerState>,
    pub clock: Clock,
    /// The URLs of the listeners that are open.
    pub urls: Mutex<Vec<String>>,
    /// A connection that is sending its last packets holds a receiver, so that a shutdown can wait for it.
    pub closing: watch::Sender<()>,
    pub automatic_bans: AutomaticBans,
}

impl Network {
    pub fn new(broker: Arc<BrokerState>, clock: Clock) -> Arc<Self> {
        let (urls, closing, automatic_bans) = Default::default();
        Arc::new(Self { broker, clock, urls, closing, automatic_bans })
    }
}

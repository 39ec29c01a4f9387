//! The open ports, and the loops that hand their connections to the workers.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::task::JoinHandle;
use tracing::{info, warn};

use super::limiter::{ConnectionLimiter, ListenerCount};
use super::port::{ListenError, Port, PortSettings};
use super::socket::Socket;
use super::worker::WorkerPool;
use super::{ListenerSetup, Network};
use crate::config::Bind;

/// Dropping this closes the ports. Connections stay.
pub struct Listeners {
    open: Vec<(Arc<Listener>, JoinHandle<()>)>,
    limiter: Arc<ConnectionLimiter>,
    workers: Arc<WorkerPool>,
}

/// The ports for a new configuration, all open. Dropping it leaves the running listeners as they were.
pub struct PreparedListeners(Vec<(Arc<Listener>, Arc<ListenerSetup>)>);

struct Listener {
    port: Port,
    setup: ArcSwap<ListenerSetup>,
    count: Arc<ListenerCount>,
}

impl Listeners {
    pub fn workers(&self) -> &WorkerPool {
        &self.workers
    }

    pub fn new(workers: Arc<WorkerPool>) -> Self {
        Self { open: Vec::new(), limiter: Arc::default(), workers }
    }

    /// Opens the ports that are not open yet. Their clients wait in the kernel's queue until [`Self::apply`].
    pub fn prepare(&self, setups: &[Arc<ListenerSetup>]) -> Result<PreparedListeners, ListenError> {
        let _entered = self.workers.last().enter();
        let all = Vec::from_iter(setups.iter().map(|setup| setup.settings.clone()));
        let serves = |listener: &Listener, setup: &ListenerSetup| {
            listener.setup.load().listener_policy.name == setup.listener_policy.name
                && listener.port.settings == PortSettings::of(&setup.settings, &all)
        };
        let leaving = self.listeners().filter(|listener| !setups.iter().any(|setup| serves(listener, setup)));
        let leaving = Vec::from_iter(leaving.map(|listener| &listener.port));
        let open = |setup: &Arc<ListenerSetup>| {
            let port = Port::open(PortSettings::of(&setup.settings, &all), setup.settings.socket_mode, &leaving)?;
            let count = ListenerCount::new(self.limiter.clone());
            Ok(Arc::new(Listener { port, setup: setup.clone().into(), count }))
        };
        let prepared = setups.iter().map(|setup| {
            let kept = self.listeners().find(|listener| serves(listener, setup)).cloned();
            Ok((kept.map_or_else(|| open(setup), Ok)?, setup.clone()))
        });
        prepared.collect::<Result<_, _>>().map(PreparedListeners)
    }

    pub fn apply(&mut self, prepared: PreparedListeners, network: &Arc<Network>) {
        self.limiter.set_limits(&network.broker.env.settings.limits.load());
        let mut leaving = std::mem::take(&mut self.open);
        for (listener, setup) in prepared.0 {
            let (address, scheme) = (&listener.port.address, setup.settings.scheme());
            if let Err(cause) = listener.port.set_mode(setup.settings.socket_mode) {
                warn!(%address, %cause, "cannot change the socket's mode");
            }
            listener.setup.store(setup);
            let kept = leaving.extract_if(.., |(old, _)| Arc::ptr_eq(old, &listener)).next();
            self.open.push(kept.unwrap_or_else(|| {
                info!(%address, scheme, "listening");
                let accept = listener.clone().accept(network.clone(), self.workers.clone());
                (listener.clone(), self.workers.last().spawn(accept))
            }));
        }
        for (listener, task) in leaving {
            listener.close(&task);
            info!(address = %listener.port.address, "stopped listening");
            if listener.port.is_inherited() && self.addresses().all(|address| *address != listener.port.address) {
                warn!(address = %listener.port.address, "systemd keeps this socket open, so its clients get no answer");
            }
        }
        let url = |one: &Arc<Listener>| format!("{}://{}", one.setup.load().settings.scheme(), one.port.address);
        *network.urls.lock() = self.listeners().map(url).collect();
    }

    /// The listeners' addresses, with the numbers that the system picked for port 0.
    pub fn addresses(&self) -> impl Iterator<Item = &Bind> {
        self.listeners().map(|listener| &listener.port.address)
    }

    fn listeners(&self) -> impl Iterator<Item = &Arc<Listener>> {
        self.open.iter().map(|(listener, _)| listener)
    }
}

impl Drop for Listeners {
    fn drop(&mut self) {
        self.open.iter().for_each(|(listener, task)| listener.close(task));
    }
}

impl Listener {
    async fn accept(self: Arc<Self>, network: Arc<Network>, workers: Arc<WorkerPool>) {
        loop {
            // Past a limit, clients wait in the kernel's queue until there is room.
            let accepted = poll_fn(|cx| match self.count.check_capacity() {
                Ok(()) => self.port.poll_accept(cx).map_ok(Ok),
                Err(full) => Poll::Ready(Ok(Err(full))),
            });
            match accepted.await {
                Ok(Ok((socket, from))) => self.spawn_handshake(socket, from, &network, &workers),
                Ok(Err(full)) => {
                    let changed = pin!(self.count.limiter.changed.notified());
                    if self.count.check_capacity().is_err() {
                        self.log_cannot_accept(&full, &network);
                        changed.await;
                    }
                }
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                // The port has been closed.
                Err(error) if error.kind() == ErrorKind::InvalidInput => return,
                Err(error) => {
                    let advice = "if files have run out, raise the hard limit (ulimit -Hn, or LimitNOFILE)";
                    self.log_cannot_accept(&format_args!("{error}; {advice}"), &network);
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }

    fn spawn_handshake(&self, socket: OwnedFd, from: Option<SocketAddr>, network: &Arc<Network>, workers: &WorkerPool) {
        let (permit, handshake_permit) = self.count.take_permits();
        let (setup, network) = (self.setup.load_full(), network.clone());
        workers.next().spawn(async move {
            match Socket::register(socket, permit) {
                Ok(socket) => setup.accept(socket, from, handshake_permit, network).await,
                Err(cause) if network.broker.env.observers.fault_log.admits() => warn!(%cause, "connection refused"),
                Err(_) => {}
            }
        });
    }

    fn log_cannot_accept(&self, cause: &dyn std::fmt::Display, network: &Network) {
        if network.broker.env.observers.delay_log.admits() {
            warn!(listener = %self.port.address, %cause, "cannot accept connections");
        }
    }

    fn close(&self, task: &JoinHandle<()>) {
        task.abort();
        self.port.close();
    }
}

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(250);

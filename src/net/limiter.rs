//! Counting connections and handshakes against their limits.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::sync::Notify;

use crate::broker::connection::ConnectionLimit;
use crate::config::Limits;

/// Counts the sockets, handshakes and connections of a whole broker.
#[derive(Default)]
pub struct ConnectionLimiter {
    totals: Mutex<Totals>,
    /// Notified whenever a socket or a handshake ends, or the limits change.
    pub changed: Notify,
}

#[derive(Default)]
struct Totals {
    sockets: usize,
    handshakes: usize,
    /// The sockets that were found to be within the limits.
    connections: usize,
    by_address: AddressCounts,
    handshakes_by_address: AddressCounts,
    limits: Limits,
    /// The open-file limit.
    files: usize,
}

#[derive(Default)]
struct AddressCounts(HashMap<AddressKey, u32>);

/// One listener's part in a [`ConnectionLimiter`].
pub struct ListenerCount {
    pub limiter: Arc<ConnectionLimiter>,
    /// Changed only under the limiter's lock.
    connections: AtomicUsize,
}

/// Counts as a socket, and after [`Self::admit`] as a connection, until it is dropped.
pub struct ConnectionPermit {
    count: Arc<ListenerCount>,
    is_admitted: bool,
    address: Option<AddressKey>,
}

/// Counts as a handshake until it is dropped.
pub struct HandshakePermit {
    limiter: Arc<ConnectionLimiter>,
    address: Option<AddressKey>,
}

impl ConnectionLimiter {
    /// Lower limits refuse new clients, and end no connection.
    pub fn set_limits(&self, limits: &Limits) {
        let files = getrlimit(Resource::Nofile).current.and_then(|files| files.try_into().ok());
        let mut totals = self.totals.lock();
        (totals.limits, totals.files) = (limits.clone(), files.unwrap_or(usize::MAX));
        drop(totals);
        self.changed.notify_waiters();
    }
}

impl ListenerCount {
    pub fn new(limiter: Arc<ConnectionLimiter>) -> Arc<Self> {
        Arc::new(Self { limiter, connections: AtomicUsize::new(0) })
    }

    /// Whether another socket may be accepted. Only one task may run between this and [`Self::take_permits`].
    pub fn check_capacity(&self) -> Result<(), ConnectionLimit> {
        let totals = self.limiter.totals.lock();
        if totals.handshakes >= totals.limits.max_handshakes {
            Err(ConnectionLimit::Handshakes)
        } else if totals.sockets >= totals.files - totals.reserved_files() {
            Err(ConnectionLimit::Files)
        } else {
            Ok(())
        }
    }

    pub fn take_permits(self: &Arc<Self>) -> (ConnectionPermit, HandshakePermit) {
        let mut totals = self.limiter.totals.lock();
        totals.sockets += 1;
        totals.handshakes += 1;
        let connection = ConnectionPermit { count: self.clone(), is_admitted: false, address: None };
        (connection, HandshakePermit { limiter: self.limiter.clone(), address: None })
    }
}

impl Totals {
    /// Descriptors that clients cannot take, so that the store, the HTTP hook and operators always have theirs.
    fn reserved_files(&self) -> usize {
        (self.files / 4).min(1024)
    }
}

impl ConnectionPermit {
    /// Call it once, when the client's true address is known.
    pub fn admit(&mut self, address: Option<IpAddr>, listener_limit: Option<usize>) -> Result<(), ConnectionLimit> {
        let (ListenerCount { limiter, connections }, address) = (&*self.count, address.map(AddressKey::of));
        let mut totals = limiter.totals.lock();
        if totals.by_address.get(address) >= totals.limits.max_connections_per_address {
            return Err(ConnectionLimit::Address);
        } else if listener_limit.is_some_and(|limit| connections.load(Relaxed) >= limit) {
            return Err(ConnectionLimit::Listener);
        } else if totals.connections >= totals.limits.max_connections {
            return Err(ConnectionLimit::Broker);
        } else if totals.connections >= totals.files - totals.reserved_files() * 9 / 8 {
            // The descriptors above this are for accepting clients only to refuse them with a CONNACK.
            return Err(ConnectionLimit::Files);
        }
        totals.connections += 1;
        connections.fetch_add(1, Relaxed);
        totals.by_address.add(address);
        (self.is_admitted, self.address) = (true, address);
        Ok(())
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let ListenerCount { limiter, connections } = &*self.count;
        let mut totals = limiter.totals.lock();
        totals.sockets -= 1;
        if self.is_admitted {
            totals.connections -= 1;
            connections.fetch_sub(1, Relaxed);
        }
        totals.by_address.remove(self.address);
        drop(totals);
        limiter.changed.notify_waiters();
    }
}

impl HandshakePermit {
    /// Call it once, when the client's true address is known. No address may keep all others waiting.
    pub fn admit(&mut self, address: Option<IpAddr>) -> Result<(), ConnectionLimit> {
        let (mut totals, address) = (self.limiter.totals.lock(), address.map(AddressKey::of));
        let most = totals.limits.max_handshakes;
        if totals.handshakes_by_address.get(address) >= most - most / 4 {
            return Err(ConnectionLimit::AddressHandshakes);
        }
        totals.handshakes_by_address.add(address);
        self.address = address;
        Ok(())
    }
}

impl Drop for HandshakePermit {
    fn drop(&mut self) {
        let mut totals = self.limiter.totals.lock();
        totals.handshakes -= 1;
        totals.handshakes_by_address.remove(self.address);
        drop(totals);
        self.limiter.changed.notify_waiters();
    }
}

impl AddressCounts {
    fn get(&self, address: Option<AddressKey>) -> usize {
        address.and_then(|address| self.0.get(&address)).map_or(0, |&count| count as usize)
    }

    fn add(&mut self, address: Option<AddressKey>) {
        if let Some(address) = address {
            *self.0.entry(address).or_default() += 1;
        }
    }

    fn remove(&mut self, address: Option<AddressKey>) {
        if let Some(Entry::Occupied(mut count)) = address.map(|address| self.0.entry(address)) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

/// An IPv6 host can pick any address in its /64, so that counts as one, like an IPv4 address with NAT behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum AddressKey {
    V4([u8; 4]),
    V6([u8; 8]),
}

impl AddressKey {
    fn of(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) => Self::V4(address.octets()),
            IpAddr::V6(address) => Self::V6(((address.to_bits() >> 64) as u64).to_be_bytes()),
        }
    }
}

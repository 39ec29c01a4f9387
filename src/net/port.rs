//! Opening and closing the sockets that clients connect to.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use rustix::net::{SocketFlags, acceptfrom_with};
use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::inherited;
use crate::config::{self, Bind};

/// A listening socket. Clients can connect from now on, and wait in the kernel's queue until they are accepted.
pub struct Port {
    pub settings: PortSettings,
    /// The address, with the number that the system picked for port 0.
    pub address: Bind,
    /// Of either family. Tokio only says when it is ready, since its own listener would register each new socket with this
    /// thread's runtime, and take it out again for the worker that gets it.
    socket: TcpStream,
    file: Mutex<Option<SocketFile>>,
}

/// All that cannot be changed once a socket is open.
#[derive(Clone, PartialEq, Eq)]
pub struct PortSettings {
    bind: Bind,
    only_ipv6: bool,
}

/// A Unix socket's file. It is removed when this is dropped, unless another file has taken its place.
struct SocketFile {
    path: PathBuf,
    inode: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {bind}: {source}{}", advice(.bind, .source))]
pub struct ListenError {
    bind: Bind,
    pub source: io::Error,
}

impl PortSettings {
    pub fn plain(bind: Bind) -> Self {
        Self { bind, only_ipv6: false }
    }

    /// `[::]` takes IPv4 clients too, unless another listener has the same port for them.
    pub fn of(listener: &config::Listener, all: &[config::Listener]) -> Self {
        let mut others = all.iter().filter_map(|other| other.bind.tcp());
        let own = listener.bind.tcp().filter(|own| own.is_ipv6() && own.ip().is_unspecified() && own.port() != 0);
        let only_ipv6 = own.is_some_and(|own| others.any(|other| other.is_ipv4() && other.port() == own.port()));
        Self { bind: listener.bind.clone(), only_ipv6 }
    }
}

impl Port {
    /// Opens a port on the current runtime. The ports in `leaving` stay open until a reload is certain, but do not keep
    /// the new one from binding.
    pub fn open(settings: PortSettings, mode: u32, leaving: &[&Self]) -> Result<Self, ListenError> {
        let bind = settings.bind.clone();
        match (inherited::socket_at(&bind), &bind) {
            (Some(socket), _) => Self::inherit(settings, socket, mode),
            (None, Bind::Tcp(address)) => Self::open_tcp(settings, *address, leaving),
            (None, Bind::Unix(path)) => Self::open_unix(settings, path, mode),
        }
        .map_err(|source| ListenError { bind, source })
    }

    fn inherit(settings: PortSettings, socket: &Socket, mode: u32) -> io::Result<Self> {
        // It takes the right to write to connect.
        if let Bind::Unix(path) = &settings.bind
            && path.metadata()?.mode() & 0o222 & !mode != 0
        {
            return Err(io::Error::other(
                "it is open to more users than socket_mode allows; set the unit's SocketMode",
            ));
        }
        let socket = socket.try_clone()?;
        socket.set_nonblocking(true)?;
        socket.listen(BACKLOG)?;
        if settings.bind.tcp().is_some() {
            socket.set_tcp_nodelay(true)?;
        }
        let socket = TcpStream::from_std(socket.into())?;
        Ok(Self { address: settings.bind.clone(), settings, socket, file: Mutex::default() })
    }

    pub fn is_inherited(&self) -> bool {
        inherited::socket_at(&self.address).is_some()
    }

    fn open_tcp(settings: PortSettings, address: SocketAddr, leaving: &[&Self]) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        // Accepted sockets inherit this. Packets are batched before they are written, so nothing is gained by delay.
        socket.set_tcp_nodelay(true)?;
        socket.set_nonblocking(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(settings.only_ipv6)?;
        }
        // Going from 127.0.0.1 to 0.0.0.0, say, has two sockets on one port for a moment.
        let same_port = leaving.iter().filter(|old| old.address.tcp().is_some_and(|old| old.port() == address.port()));
        let same_port = Vec::from_iter(same_port.filter(|old| !old.is_inherited()).map(|old| old.socket()));
        let share = |on| same_port.iter().try_for_each(|old| old.set_reuse_port(on).and(socket.set_reuse_port(on)));
        let opened = share(true).and_then(|()| socket.bind(&address.into())).and_then(|()| socket.listen(BACKLOG));
        opened.and(share(false))?;
        let address = Bind::Tcp(socket.local_addr()?.as_socket().unwrap_or(address));
        let socket = TcpStream::from_std(socket.into())?;
        Ok(Self { settings, address, socket, file: Mutex::default() })
    }

    fn open_unix(settings: PortSettings, path: &Path, mode: u32) -> io::Result<Self> {
        let (socket, address) = (unix_socket()?, SockAddr::unix(path)?);
        // A broker that was killed leaves its file behind.
        if path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
            && unix_socket()?.connect(&address).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        {
            fs::remove_file(path)?;
        }
        socket.bind(&address)?;
        let file = SocketFile { path: path.into(), inode: path.symlink_metadata()?.ino() };
        // Nobody can connect before `listen`, so the mode is in time.
        fs::set_permissions(path, Permissions::from_mode(mode))?;
        socket.listen(BACKLOG)?;
        let socket = TcpStream::from_std(socket.into())?;
        Ok(Self { address: settings.bind.clone(), settings, socket, file: Mutex::new(Some(file)) })
    }

    /// Does nothing to a TCP port, or to a socket that is inherited.
    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        self.file.lock().as_ref().map_or(Ok(()), |file| fs::set_permissions(&file.path, Permissions::from_mode(mode)))
    }

    /// A non-blocking socket for any worker to register, with its peer's address if that is an IP address.
    pub fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<(OwnedFd, Option<SocketAddr>)>> {
        let accept = || Ok(acceptfrom_with(&self.socket, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)?);
        loop {
            ready!(self.socket.poll_read_ready(cx))?;
            match self.socket.try_io(Interest::READABLE, accept) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                accepted => {
                    return Poll::Ready(accepted.map(|(it, from)| (it, from.and_then(|from| from.try_into().ok()))));
                }
            }
        }
    }

    /// Refuses clients from now on, whoever still holds the port. At an inherited one they go on queueing.
    pub fn close(&self) {
        if !self.is_inherited() {
            // Where this is not supported, dropping the socket a moment later does the same.
            self.socket().shutdown(Shutdown::Both).ok();
        }
        self.file.lock().take();
    }

    fn socket(&self) -> SockRef<'_> {
        SockRef::from(&self.socket)
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.path.symlink_metadata().is_ok_and(|file| file.ino() == self.inode) {
            // A file that stays is removed at the next start.
            fs::remove_file(&self.path).ok();
        }
    }
}

fn unix_socket() -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true).map(|()| socket)
}

fn advice(bind: &Bind, error: &io::Error) -> String {
    let same_port = |other: &&Bind| other.tcp().zip(bind.tcp()).is_some_and(|(a, b)| a.port() == b.port());
    if let Some(passed) = inherited::addresses().find(same_port).filter(|_| error.kind() == ErrorKind::AddrInUse) {
        return format!(". systemd has passed {passed}; give `bind` and the unit's ListenStream the same address.");
    }
    match (bind, error.kind()) {
        (Bind::Tcp(address), ErrorKind::AddrInUse) => format!(
            ". Another program has that port, perhaps another broker; `ss -ltnp 'sport = :{}'` names it. \
             Stop it, or set another `bind` in a configuration file.",
            address.port()
        ),
        (Bind::Tcp(_), ErrorKind::PermissionDenied) => {
            ". Ports below 1024 need the capability CAP_NET_BIND_SERVICE.".into()
        }
        (Bind::Tcp(_), ErrorKind::AddrNotAvailable) => ". No interface of this machine has that address.".into(),
        (Bind::Unix(_), ErrorKind::AddrInUse) => ". Another program listens there, or the file is not a socket.".into(),
        (Bind::Unix(_), ErrorKind::NotFound) => ". The socket's folder does not exist.".into(),
        _ => String::new(),
    }
}

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

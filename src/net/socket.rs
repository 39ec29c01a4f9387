//! An accepted socket of either family.

use std::io;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::limiter::ConnectionPermit;
use super::transport::{Unread, forward_writes};

pub struct Socket {
    /// Dropped first, so that a client which sees the close can connect again within the limits.
    pub permit: ConnectionPermit,
    /// Tokio's streams only read and write, so one type serves both families.
    stream: TcpStream,
}

impl Socket {
    /// Registers a non-blocking socket with the current runtime.
    pub fn register(socket: OwnedFd, permit: ConnectionPermit) -> io::Result<Self> {
        Ok(Self { permit, stream: TcpStream::from_std(socket.into())? })
    }
}

/// Each layer of a stream leads to its socket this way.
impl AsMut<Self> for Socket {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

impl Unread for Socket {
    fn has_unread(&self) -> bool {
        self.stream.has_unread()
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    forward_writes!(Self { stream, .. } => stream);
}

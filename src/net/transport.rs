//! What a connection needs of its byte stream, whichever layers it goes through.

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub trait Transport: AsyncRead + AsyncWrite + Unread + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unread + Unpin + Send> Transport for S {}

/// A stream over a socket.
pub trait Unread {
    /// Whether the kernel has bytes for it. A read can be pending all the same, until the runtime has heard of them.
    fn has_unread(&self) -> bool;
}

impl Unread for TcpStream {
    fn has_unread(&self) -> bool {
        rustix::io::ioctl_fionread(self).is_ok_and(|count| count > 0)
    }
}

impl<S: Unread + ?Sized> Unread for Box<S> {
    fn has_unread(&self) -> bool {
        (**self).has_unread()
    }
}

impl<S: Unread> Unread for tokio_rustls::client::TlsStream<S> {
    fn has_unread(&self) -> bool {
        self.get_ref().0.has_unread()
    }
}

/// Writes the methods of `AsyncWrite` for a wrapper that leaves writing to a stream inside it. Each pattern matches the
/// wrapper and binds that stream.
macro_rules! forward_writes {
    ($($wrapper:pat => $stream:ident),+) => {
        fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
            match Pin::get_mut(self) { $($wrapper => Pin::new($stream).poll_write(cx, bytes)),+ }
        }

        fn poll_write_vectored(
            self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            slices: &[io::IoSlice<'_>],
        ) -> Poll<io::Result<usize>> {
            match Pin::get_mut(self) { $($wrapper => Pin::new($stream).poll_write_vectored(cx, slices)),+ }
        }

        fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            match Pin::get_mut(self) { $($wrapper => Pin::new($stream).poll_flush(cx)),+ }
        }

        fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            match Pin::get_mut(self) { $($wrapper => Pin::new($stream).poll_shutdown(cx)),+ }
        }
    };
}
pub(super) use forward_writes;

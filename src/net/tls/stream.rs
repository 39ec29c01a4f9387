//! An established TLS connection.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::records::RustlsStream;
use crate::base::tls_error;
use crate::net::socket::Socket;
use crate::net::transport::{Unread, forward_writes};

/// Boxed, as the library's state would be copied into every future that holds the stream.
pub enum TlsStream<S> {
    Rustls(Box<RustlsStream<S>>),
    #[cfg(feature = "openssl")]
    OpenSsl(Box<super::openssl::OpenSslStream<S>>),
}

impl<S: AsMut<Socket>> AsMut<Socket> for TlsStream<S> {
    fn as_mut(&mut self) -> &mut Socket {
        match self {
            Self::Rustls(stream) => stream.stream.as_mut(),
            #[cfg(feature = "openssl")]
            Self::OpenSsl(stream) => stream.stream.get_mut().as_mut(),
        }
    }
}

impl<S: Unread> Unread for TlsStream<S> {
    fn has_unread(&self) -> bool {
        match self {
            Self::Rustls(stream) => stream.stream.has_unread(),
            #[cfg(feature = "openssl")]
            Self::OpenSsl(stream) => stream.stream.get_ref().has_unread(),
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for TlsStream<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let outcome = match self.get_mut() {
            Self::Rustls(stream) => Pin::new(stream).poll_read(cx, buffer),
            #[cfg(feature = "openssl")]
            Self::OpenSsl(stream) => Pin::new(stream).poll_read(cx, buffer),
        };
        match outcome {
            // An end without `close_notify` is an ordinary end: MQTT's own framing and DISCONNECT show what was cut off.
            Poll::Ready(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            Poll::Ready(Err(error)) if is_about_renegotiation(&error) => Poll::Ready(Err(io::Error::other(
                "the client gave up after it was refused a TLS renegotiation; turn that off in the client",
            ))),
            other => other.map_err(|error| tls_error::in_plain_words(error, "the client")),
        }
    }
}

/// The first handshake is over by the time that a stream is read, so only a second one can fail.
fn is_about_renegotiation(error: &io::Error) -> bool {
    tls_error::find(error) == Some(&rustls::Error::AlertReceived(rustls::AlertDescription::HandshakeFailure))
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for TlsStream<S> {
    #[cfg(feature = "openssl")]
    forward_writes!(Self::Rustls(stream) => stream, Self::OpenSsl(stream) => stream);
    #[cfg(not(feature = "openssl"))]
    forward_writes!(Self::Rustls(stream) => stream);
}

//! A stream that takes back bytes which were read too early.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use super::socket::Socket;
use super::transport::{Unread, forward_writes};

pub struct Rewind<S> {
    stream: S,
    /// The bytes that were read early. Never empty, and never more than one read or one header.
    ahead: Option<Box<Bytes>>,
}

impl<S: AsyncRead + Unpin> Rewind<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, ahead: None }
    }

    /// The bytes that wait to be read, after waiting for some if there are none. Empty at the end of the stream.
    pub async fn peek(&mut self) -> io::Result<&[u8]> {
        if self.ahead.is_none() {
            self.read_more().await?;
        }
        Ok(self.ahead())
    }

    /// Takes a header off the stream. `parse` sees all bytes so far, and gives the header's length once it is whole.
    /// It must fail when the header grows too long.
    pub async fn header<T, E: From<io::Error>>(
        &mut self,
        parse: impl Fn(&[u8]) -> Result<Option<(usize, T)>, E>,
    ) -> Result<T, E> {
        loop {
            if let Some((length, header)) = parse(self.ahead())? {
                self.advance(length);
                return Ok(header);
            } else if self.read_more().await? == 0 {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
        }
    }

    async fn read_more(&mut self) -> io::Result<usize> {
        let mut bytes = self.ahead.take().map(|ahead| Vec::from(*ahead)).unwrap_or_default();
        bytes.reserve(HEADER_READ);
        let count = self.stream.read_buf(&mut bytes).await;
        self.keep(bytes);
        count
    }

    fn ahead(&self) -> &[u8] {
        self.ahead.as_deref().map_or(&[], |ahead| ahead)
    }

    fn keep(&mut self, bytes: Vec<u8>) {
        self.ahead = (!bytes.is_empty()).then(|| Box::new(bytes.into()));
    }

    fn advance(&mut self, count: usize) {
        self.ahead.take_if(|ahead| {
            ahead.advance(count);
            ahead.is_empty()
        });
    }
}

impl<S> Rewind<S> {
    /// Changes bytes that have been read early, from `offset` on.
    pub fn overwrite(&mut self, offset: usize, bytes: &[u8]) {
        if let Some(ahead) = &mut self.ahead {
            **ahead = [&ahead[..offset], bytes, &ahead[offset + bytes.len()..]].concat().into();
        }
    }
}

impl<S: AsMut<Socket>> AsMut<Socket> for Rewind<S> {
    fn as_mut(&mut self) -> &mut Socket {
        self.stream.as_mut()
    }
}

impl<S: Unread> Unread for Rewind<S> {
    fn has_unread(&self) -> bool {
        self.stream.has_unread()
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Rewind<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if let Some(ahead) = &self.ahead {
            let count = ahead.len().min(buffer.remaining());
            buffer.put_slice(&ahead[..count]);
            self.advance(count);
            Poll::Ready(Ok(()))
        } else {
            Pin::new(&mut self.stream).poll_read(cx, buffer)
        }
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Rewind<S> {
    forward_writes!(Self { stream, .. } => stream);
}

const HEADER_READ: usize = 512;

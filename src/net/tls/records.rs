//! rustls as a byte stream that keeps no buffer while it is idle. rustls's own would keep 4 KiB for each connection.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use rustls::ServerConfig;
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedStatus, WriteTraffic};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub struct RustlsStream<S> {
    pub stream: S,
    pub connection: UnbufferedServerConnection,
    /// Records that rustls has yet to use. After the handshake, only a part of one or of a message.
    received: Vec<u8>,
    /// What has been decrypted and did not fit the reader's buffer: one read from the socket at most.
    decrypted: BytesMut,
    /// Records that the socket has not taken: one write at most, or a flight of the handshake.
    pub unsent: BytesMut,
    /// The client has sent `close_notify`, or what rustls takes for a fault.
    end: Option<Result<(), Box<rustls::Error>>>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> RustlsStream<S> {
    pub fn new(stream: S, config: Arc<ServerConfig>) -> io::Result<Self> {
        let connection = UnbufferedServerConnection::new(config).map_err(io::Error::other)?;
        let (received, decrypted, unsent) = Default::default();
        Ok(Self { stream, connection, received, decrypted, unsent, end: None })
    }

    /// Waits for more of the client's handshake, for [`Self::process_received`].
    pub async fn receive_handshake(&mut self) -> io::Result<()> {
        let count = poll_fn(|cx| self.poll_receive(cx, |this, bytes| this.received.extend_from_slice(bytes))).await?;
        if count == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    pub fn process_received(&mut self, buffer: &mut ReadBuf<'_>) {
        let mut received = std::mem::take(&mut self.received);
        let used = self.process(&mut received, buffer);
        self.received = if used == 0 { received } else { received[used..].to_vec() };
    }

    /// Fails once rustls has.
    pub fn check(&self) -> io::Result<()> {
        match &self.end {
            Some(Err(fault)) => Err(io::Error::new(ErrorKind::InvalidData, (**fault).clone())),
            Some(Ok(())) if self.connection.is_handshaking() => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    /// Reads once, and returns how many bytes `take` was given.
    fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        take: impl FnOnce(&mut Self, &mut [u8]),
    ) -> Poll<io::Result<usize>> {
        READ_BUFFER.with_borrow_mut(|scratch| {
            let mut bytes = ReadBuf::new(scratch);
            ready!(Pin::new(&mut self.stream).poll_read(cx, &mut bytes))?;
            take(self, bytes.filled_mut());
            Poll::Ready(Ok(bytes.filled().len()))
        })
    }

    /// Decrypts `records` into `buffer`, and queues what rustls answers. Returns how many bytes it is done with.
    fn process(&mut self, records: &mut [u8], buffer: &mut ReadBuf<'_>) -> usize {
        let mut used = 0;
        // After a fault, rustls is asked only for its alert.
        while !matches!(self.end, Some(Err(_))) || self.connection.wants_write() {
            let UnbufferedStatus { discard, state } = self.connection.process_tls_records(&mut records[used..]);
            used += discard;
            match state {
                Ok(ConnectionState::ReadTraffic(mut traffic)) => {
                    while let Some(Ok(record)) = traffic.next_record() {
                        let (now, later) = record.payload.split_at(record.payload.len().min(buffer.remaining()));
                        buffer.put_slice(now);
                        self.decrypted.extend_from_slice(later);
                        used += record.discard;
                    }
                }
                Ok(ConnectionState::EncodeTlsData(data)) => queue_encoded(data, &mut self.unsent),
                Ok(ConnectionState::TransmitTlsData(data)) => data.done(),
                Ok(ConnectionState::PeerClosed) => self.end = Some(Ok(())),
                Ok(_) => break,
                Err(fault) => self.end = Some(Err(fault.into())),
            }
        }
        if self.end.is_none() && records.len() - used > MAX_UNFINISHED {
            self.end = Some(Err(rustls::Error::from(rustls::InvalidMessage::HandshakePayloadTooLarge).into()));
        }
        used
    }

    /// Queues the records that `encrypt` makes. It is called twice, since that is how rustls tells their size.
    fn queue_encrypted(
        &mut self,
        encrypt: impl Fn(&mut WriteTraffic<'_, ServerConnectionData>, &mut [u8]) -> Result<usize, EncryptError>,
    ) -> io::Result<()> {
        self.check()?;
        // All that could be processed has been, so this changes nothing.
        let Ok(ConnectionState::WriteTraffic(mut traffic)) =
            self.connection.process_tls_records(&mut self.received).state
        else {
            return Err(ErrorKind::BrokenPipe.into());
        };
        let start = self.unsent.len();
        if let Err(EncryptError::InsufficientSize(needed)) = encrypt(&mut traffic, &mut []) {
            self.unsent.resize(start + needed.required_size, 0);
        }
        let written = encrypt(&mut traffic, &mut self.unsent[start..]);
        self.unsent.truncate(start + written.as_ref().map_or(0, |&count| count));
        written.map(drop).map_err(io::Error::other)
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                count => discard(&mut self.unsent, count),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for RustlsStream<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (this, room) = (self.get_mut(), buffer.remaining());
        let count = this.decrypted.len().min(room);
        buffer.put_slice(&this.decrypted[..count]);
        discard(&mut this.decrypted, count);
        while room > 0 && buffer.remaining() == room {
            if this.end.is_some() {
                return Poll::Ready(this.check());
            }
            let decrypt = |this: &mut Self, records: &mut [u8]| {
                if this.received.is_empty() {
                    let used = this.process(records, buffer);
                    this.received = records[used..].to_vec();
                } else {
                    this.received.extend_from_slice(records);
                    this.process_received(buffer);
                }
            };
            // An end without `close_notify` is an ordinary end: MQTT's own framing and DISCONNECT show what was cut off.
            if ready!(this.poll_receive(cx, decrypt))? == 0 {
                break;
            }
            // Reading never waits for writing. A failure shows again at the next write.
            let _ = this.poll_send(cx);
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for RustlsStream<S> {
    /// The bytes that it takes have gone only once a flush is done.
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.poll_send(cx))?;
        let taken = &bytes[..bytes.len().min(MAX_WRITE)];
        let queued = self.queue_encrypted(|traffic, out| traffic.encrypt(taken, out));
        if queued.is_err() {
            // When the keys of TLS 1.2 are used up, rustls has `close_notify` to send.
            self.process_received(&mut ReadBuf::new(&mut []));
        }
        _ = self.poll_send(cx)?;
        queued?;
        Poll::Ready(Ok(taken.len()))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_send(cx))?;
        let mut joined = Vec::with_capacity(slices.iter().map(|slice| slice.len()).sum::<usize>().min(MAX_WRITE));
        for slice in slices {
            joined.extend_from_slice(&slice[..slice.len().min(MAX_WRITE - joined.len())]);
        }
        self.poll_write(cx, &joined)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // rustls makes `close_notify` only once. It fails if the connection has ended already.
        self.queue_encrypted(|traffic, out| traffic.queue_close_notify(out)).ok();
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

fn queue_encoded(mut data: EncodeTlsData<'_, ServerConnectionData>, unsent: &mut BytesMut) {
    if let Err(EncodeError::InsufficientSize(needed)) = data.encode(&mut []) {
        let start = unsent.len();
        unsent.resize(start + needed.required_size, 0);
        data.encode(&mut unsent[start..]).expect("it has the room that it asked for");
    }
}

/// Drops the first `count` bytes, and the memory with the last of them.
fn discard(bytes: &mut BytesMut, count: usize) {
    if count < bytes.len() { bytes.advance(count) } else { *bytes = BytesMut::new() }
}

thread_local! {
    /// What all TLS connections of a thread read into.
    static READ_BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; 64 * 1024].into());
}

const MAX_WRITE: usize = 64 * 1024;

/// The records of one message of the handshake. rustls limits the message itself to 64 KiB.
const MAX_UNFINISHED: usize = 128 * 1024;

#[cfg(test)]
mod tests {
    use rustls::pki_types::PrivateKeyDer;
    use rustls::version::{TLS12, TLS13};
    use rustls::{AlertDescription, ClientConfig, RootCertStore, SupportedProtocolVersion};
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
    use tokio_rustls::TlsConnector;
    use tokio_rustls::client::TlsStream;

    use super::*;
    use crate::base::tls_error;

    /// Both ends of a connection whose socket takes `room` bytes at a time.
    async fn connect(
        version: &'static SupportedProtocolVersion,
        room: usize,
    ) -> (TlsStream<DuplexStream>, RustlsStream<DuplexStream>) {
        let own = rcgen::generate_simple_self_signed(["broker".to_owned()]).unwrap();
        let (chain, key) = (vec![own.cert.der().clone()], PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into()));
        let mut roots = RootCertStore::empty();
        roots.add(chain[0].clone()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[version]).unwrap();
        let mut config = builder.with_no_client_auth().with_single_cert(chain, key).unwrap();
        config.send_tls13_tickets = 0;
        let client = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
        let (connector, (near, far)) = (TlsConnector::from(Arc::new(client.with_no_client_auth())), duplex(room));
        let mut server = RustlsStream::new(far, config.into()).unwrap();
        let accept = async {
            while server.connection.is_handshaking() {
                server.receive_handshake().await.unwrap();
                server.process_received(&mut ReadBuf::new(&mut []));
                server.flush().await.unwrap();
            }
        };
        let (client, ()) = tokio::join!(connector.connect("broker".try_into().unwrap(), near), accept);
        (client.unwrap(), server)
    }

    #[tokio::test]
    async fn bytes_pass_whole_however_records_are_cut_and_no_buffer_is_left() {
        let sent = Vec::from_iter((0..200_000_u32).map(|n| (n % 251) as u8));
        for (version, room) in [(&TLS12, 333), (&TLS13, 7), (&TLS13, 20_000), (&TLS13, 1 << 20)] {
            let (mut client, mut server) = connect(version, room).await;
            let ask = async {
                let mut echo = Vec::new();
                for part in sent.chunks(70_000) {
                    client.write_all(part).await.unwrap();
                    assert_eq!(client.get_mut().1.refresh_traffic_keys().is_ok(), version == &TLS13);
                }
                client.shutdown().await.unwrap();
                client.read_to_end(&mut echo).await.map(|_| echo).unwrap()
            };
            let answer = async {
                let (mut all, mut buffer) = (Vec::new(), [0; 1000]);
                while let count @ 1.. = server.read(&mut buffer).await.unwrap() {
                    all.extend_from_slice(&buffer[..count]);
                }
                let taken = server.write_vectored(&[IoSlice::new(&all[..5]), IoSlice::new(&all[5..])]).await.unwrap();
                server.write_all(&all[taken..]).await.unwrap();
                server.shutdown().await.unwrap();
            };
            assert!(tokio::join!(ask, answer).0 == sent);
            assert_eq!([server.received.capacity(), server.decrypted.capacity(), server.unsent.capacity()], [0; 3]);
        }
    }

    #[tokio::test]
    async fn what_precedes_a_damaged_record_is_read_and_the_client_gets_an_alert() {
        let (mut client, mut server) = connect(&TLS13, 1 << 16).await;
        client.write_all(b"whole").await.unwrap();
        client.get_mut().0.write_all(&[&[23, 3, 3, 0, 32][..], &[0; 32]].concat()).await.unwrap();
        let mut read = Vec::new();
        let fault = server.read_to_end(&mut read).await.unwrap_err();
        assert_eq!((&read[..], tls_error::find(&fault)), (&b"whole"[..], Some(&rustls::Error::DecryptError)));
        let alert = client.read(&mut [0]).await.unwrap_err();
        assert_eq!(tls_error::find(&alert), Some(&rustls::Error::AlertReceived(AlertDescription::BadRecordMac)));
        assert!(server.write(b"more").await.is_err());
    }
}

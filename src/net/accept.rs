//! Taking a new connection through its listener's layers: the PROXY header, TLS, then WebSocket.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::detect::WireProtocol;
use super::handshake::{self, PendingClient};
use super::limiter::HandshakePermit;
use super::rewind::Rewind;
use super::socket::Socket;
use super::tls::{TlsError, TlsServer};
use super::transport::Transport;
use super::websocket::{UpgradeError, WebSocket};
use super::{Network, connection_log, proxy, websocket};
use crate::auth::{Address, AuthPolicy, ListenerPolicy, Peer};
use crate::broker::connection::Close;
use crate::config;

/// One listener's settings with their files loaded. A reload replaces it.
pub struct ListenerSetup {
    pub settings: config::Listener,
    pub tls: Option<Arc<TlsServer>>,
    pub listener_policy: Arc<ListenerPolicy>,
}

impl ListenerSetup {
    pub fn new(name: &str, settings: config::Listener, policy: AuthPolicy, tls: Option<Arc<TlsServer>>) -> Arc<Self> {
        let current_tls = tls.clone();
        let trust = move |peer: &Peer| {
            TlsServer::recheck(current_tls.as_deref(), peer.certificate.as_deref()).map_err(|error| error.to_string())
        };
        Arc::new(Self { settings, tls, listener_policy: ListenerPolicy::new(name, policy, Box::new(trust)) })
    }

    /// Serves a new connection until its client is admitted or refused.
    pub(super) async fn accept(
        self: Arc<Self>,
        mut socket: Socket,
        from: Option<SocketAddr>,
        handshake_permit: HandshakePermit,
        network: Arc<Network>,
    ) {
        let deadline = Instant::now() + network.broker.env.settings.limits.load().connect_timeout;
        let peer = Peer::at(from.map_or(Address::Unix, Address::of));
        let listener_policy = self.listener_policy.clone();
        let mut client = PendingClient { peer, listener_policy, deadline, full: None, handshake_permit };
        let config::Listener { proxy_protocol, tls, websocket, .. } = &self.settings;
        if !proxy_protocol && tls.is_none() && websocket.is_none() {
            return match self.check_limits(&mut socket, &mut client) {
                Ok(()) => handshake::run(socket, client, network).await,
                Err(cause) => connection_log::refused(&client.peer, None, &cause, &network),
            };
        }
        // Boxed, so that a plain connection's task has no room for the state of TLS.
        let layers = Box::pin(timeout_at(deadline, self.open_layers(socket, &mut client, &network)));
        match layers.await.unwrap_or(Err(Close::ConnectTimeout)) {
            Ok(stream) => handshake::run(stream, client, network).await,
            Err(Close::Hangup) => client.log_silent_close(),
            Err(cause) => connection_log::refused(&client.peer, None, &cause, &network),
        }
    }

    async fn open_layers(
        &self,
        socket: Socket,
        client: &mut PendingClient,
        network: &Network,
    ) -> Result<Box<dyn Transport>, Close> {
        let mut socket = Rewind::new(socket);
        if self.settings.proxy_protocol {
            expect(&mut socket, WireProtocol::Proxy).await?;
            if let Some(source) = proxy::read_header(&mut socket).await.map_err(Close::transport)? {
                client.peer.address = Address::of(source);
            }
        }
        if !self.is_trusted_proxy(client.peer.address) {
            self.check_limits(socket.as_mut(), client)?;
        }
        let Some(tls) = &self.tls else { return self.upgrade(socket, client).await };
        // A CONNACK would cost a handshake, so a banned address gets none here.
        let address = client.peer.address.ip();
        self.listener_policy.auth.check_bans(address, None, None)?;
        network.automatic_bans.check_address(address, None)?;
        expect(&mut socket, WireProtocol::Tls).await?;
        let (stream, certificate) = tls.accept(socket).await.map_err(Close::transport)?;
        client.peer.certificate = certificate.map(Arc::new);
        self.upgrade(Rewind::new(stream), client).await
    }

    /// Adds the WebSocket layer, if the listener has one.
    async fn upgrade<S: Transport + AsMut<Socket> + 'static>(
        &self,
        mut stream: Rewind<S>,
        client: &mut PendingClient,
    ) -> Result<Box<dyn Transport>, Close> {
        let Some(origins) = &self.settings.websocket else { return Ok(Box::new(stream)) };
        expect(&mut stream, WireProtocol::Http).await?;
        let forwarded_for = match websocket::upgrade(&mut stream, origins).await {
            Err(UpgradeError::HealthCheck { .. }) => return Err(Close::Hangup),
            outcome => outcome.map_err(Close::transport)?,
        };
        if self.is_trusted_proxy(client.peer.address) {
            // Each proxy adds the address that it sees, so whatever precedes the last untrusted one may be forged.
            for address in forwarded_for.into_iter().rev().map_while(|address| address) {
                client.peer.address = Address::of(address);
                if !self.is_trusted_proxy(client.peer.address) {
                    break;
                }
            }
            self.check_limits(stream.as_mut(), client)?;
        }
        Ok(Box::new(WebSocket::accepted(stream)))
    }

    fn is_trusted_proxy(&self, address: Address) -> bool {
        address.ip().is_some_and(|address| self.settings.trusted_proxies.iter().any(|range| range.contains(&address)))
    }

    /// A client over a connection limit still has its CONNECT read, since only a CONNACK can tell it so.
    fn check_limits(&self, socket: &mut Socket, client: &mut PendingClient) -> Result<(), Close> {
        let address = client.peer.address.ip();
        client.full = socket.permit.admit(address, self.settings.max_connections).err();
        Ok(client.handshake_permit.admit(address)?)
    }
}

async fn expect<S: Transport>(stream: &mut Rewind<S>, protocol: WireProtocol) -> Result<(), Close> {
    match stream.peek().await {
        Ok([]) => Err(Close::Hangup),
        Ok(first_bytes) => protocol.expect(first_bytes).map_err(Close::transport),
        Err(error) if error.kind() == io::ErrorKind::ConnectionReset => Err(Close::Hangup),
        Err(error) => Err(Close::transport(TlsError::from(error))),
    }
}

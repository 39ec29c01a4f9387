//! The short-lived task that admits a client, so that the long-lived one can be small.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::debug;

use super::connection::{self, ConnectionTask};
use super::detect::WireProtocol;
use super::limiter::HandshakePermit;
use super::{Network, Transport, connection_log};
use crate::auth::{Access, Denial, Identity, ListenerPolicy, Peer, Principal};
use crate::broker::connection::{AuthProgress, Close, ConnectRequest, ConnectionLimit, Handshake};
use crate::broker::environment::Settings;
use crate::broker::manager::{AttachError, Attached, Unavailable};
use crate::mqtt::DelayedTopic;
use crate::observe::Refused;

/// What is known of a client that has not been admitted.
pub struct PendingClient {
    pub peer: Peer,
    pub listener_policy: Arc<ListenerPolicy>,
    /// When all that the client has to send is due. The time that a password check takes is bounded elsewhere.
    pub deadline: Instant,
    /// The connection limit that the client is over, if any.
    pub full: Option<ConnectionLimit>,
    pub handshake_permit: HandshakePermit,
}

impl PendingClient {
    /// For a client that made no attempt to connect, such as a health check or a port scan.
    pub fn log_silent_close(&self) {
        debug!(address = %self.peer.address, "closed without a word");
    }
}

/// Reads CONNECT, logs the client in, and then starts its long-lived task.
pub async fn run<S: Transport + 'static>(stream: S, client: PendingClient, network: Arc<Network>) {
    let broker = &network.broker;
    let mut pending = PendingConnection { stream, handshake: Handshake::default(), client };
    let mut charge = None;
    let receive = |handshake: &mut Handshake, input: &[u8]| {
        if handshake.kept() > UNCHARGED_CONNECT {
            // A client that is not admitted gets none of the memory that is kept for those which are.
            drop(charge.replace(broker.env.budget.charge(handshake.kept())));
            if broker.env.budget.is_tight() {
                return Err(Close::NoMemory);
            }
        }
        if !handshake.has_begun() {
            WireProtocol::Mqtt.expect(input).map_err(Close::transport)?;
        }
        handshake.receive(input, broker, network.clock.now())
    };
    let mut request = match pending.read(receive).await {
        Ok(request) => request,
        Err(cause) if cause.is_routine() && !pending.handshake.has_begun() => return pending.client.log_silent_close(),
        Err(cause) => return pending.refuse(None, &cause, &network).await,
    };
    match pending.admit(&mut request, &network).await {
        Ok(attached) => {
            let connection = pending.handshake.complete(request, attached, network.clock.now());
            connection_log::connected(&connection, &network);
            tokio::spawn(ConnectionTask::new(pending.stream, connection, network).run());
        }
        Err(cause) => pending.refuse(Some(&request), &cause, &network).await,
    }
}

/// A connection whose client has not been admitted.
struct PendingConnection<S> {
    stream: S,
    handshake: Handshake,
    client: PendingClient,
}

impl<S: AsyncRead + AsyncWrite + Unpin> PendingConnection<S> {
    async fn admit(&mut self, request: &mut ConnectRequest, network: &Network) -> Result<Attached, Close> {
        self.client.full.map_or(Ok(()), Err)?;
        let (peer, listener_policy) = (self.client.peer.clone(), self.client.listener_policy.clone());
        let (address, bans) = (peer.address.ip(), &network.automatic_bans);
        listener_policy.auth.check_bans(address, None, Some(&request.client_id))?;
        bans.check_address(address, Some(stated_name(request, &peer)))?;
        let identity = self.log_in(request, &peer, &listener_policy).await?;
        if let Some(expires) = identity.expires() {
            request.expires = network.clock.now() + expires.duration_since(SystemTime::now()).unwrap_or_default();
        }
        request.apply_policy(&listener_policy.auth, identity.user(), &network.broker.env.settings)?;
        let principal = Principal::admit(identity, &request.client_id, listener_policy, peer)?;
        bans.admit(&principal, stated_name(request, &principal.peer), &request.client_id)?;
        let refused_will = authorize_will(request, &principal, &network.broker.env.settings).await?;
        let mut answer = self.attach(request, principal, network).await?;
        // The session's last connection may subscribe meanwhile, or a reload may change the hook.
        for _ in 0..MAX_HOOK_ROUNDS {
            let Err(AttachError::HookUnasked(principal, filters)) = answer else { break };
            answer = self.attach(request, Box::pin(principal.ask_hook(filters)).await?, network).await?;
        }
        let attached = answer?;
        let (session, turn) = (&attached.attachment.session, || network.broker.turn(network.clock.now()));
        if session.is_restricted() {
            session.report_refused_filters(&turn());
        }
        if let Some((topic, cause)) = refused_will {
            session.report(Refused::Will, &topic, &cause, &turn());
        }
        Ok(attached)
    }

    async fn attach(
        &mut self,
        request: &ConnectRequest,
        principal: Arc<Principal>,
        network: &Network,
    ) -> Result<Result<Attached, AttachError>, Close> {
        tokio::select! {
            biased;
            answer = request.attach(principal, &network.broker) => Ok(answer.map_err(|_| Unavailable::ShuttingDown)?),
            cause = self.until_closed() => Err(cause),
        }
    }

    /// It can take seconds for a session to be released. A client that gives up meanwhile is not to get it, nor to have
    /// its Will published. One that has sent more than CONNECT is served whether it stays or not.
    async fn until_closed(&mut self) -> Close {
        sleep(Duration::from_millis(500)).await;
        let mut first = [0];
        if self.handshake.kept() == 0 {
            match self.stream.read(&mut first).await {
                Ok(0) => return Close::Hangup,
                Ok(_) => self.handshake.keep(&first),
                Err(cause) => return cause.into(),
            }
        }
        std::future::pending().await
    }

    async fn log_in(
        &mut self,
        request: &mut ConnectRequest,
        peer: &Peer,
        listener_policy: &ListenerPolicy,
    ) -> Result<Identity, Close> {
        let policy = &listener_policy.auth;
        let Some(mut progress) = request.challenge(peer, policy)? else {
            return Ok(policy.authenticate(request.login(peer)).await?);
        };
        loop {
            let question = match progress {
                AuthProgress::Asked(question) => question,
                AuthProgress::Proven(identity, properties) => {
                    return request.add_auth_properties(&properties).map(|()| identity);
                }
            };
            let send = async { self.stream.write_all(&question).await.and(self.stream.flush().await) };
            timeout_at(self.client.deadline, send).await.map_err(|_| Close::ConnectTimeout)??;
            progress = self.read(|handshake, input| handshake.receive_answer(input, request, policy)).await?;
        }
    }

    /// Feeds `take`, first with nothing for the sake of what it has kept, until it has a result.
    async fn read<T>(
        &mut self,
        mut take: impl FnMut(&mut Handshake, &[u8]) -> Result<Option<T>, Close>,
    ) -> Result<T, Close> {
        let (mut buffer, mut count) = ([0; 512], 0);
        loop {
            if let Some(result) = take(&mut self.handshake, &buffer[..count])? {
                return Ok(result);
            }
            let read = timeout_at(self.client.deadline, self.stream.read(&mut buffer));
            count = read.await.map_err(|_| Close::ConnectTimeout)??;
            if count == 0 {
                return Err(Close::Hangup);
            }
        }
    }

    async fn refuse(self, request: Option<&ConnectRequest>, cause: &Close, network: &Network) {
        connection_log::refused(&self.client.peer, request, cause, network);
        connection::write_and_close(self.stream, &self.handshake.refusal(cause)).await;
    }
}

/// What a client is known by before its login has been checked.
fn stated_name<'a>(request: &'a ConnectRequest, peer: &'a Peer) -> &'a str {
    peer.certificate_user().or(request.user.as_deref()).unwrap_or(&request.client_id)
}

/// Drops a Will that the client may not publish, and returns its topic and the cause. The client is admitted all the
/// same, as Mosquitto does. The check is made again when the Will is due, but by then a token or the hook may be gone.
async fn authorize_will(
    request: &mut ConnectRequest,
    principal: &Principal,
    settings: &Settings,
) -> Result<Option<(String, Denial)>, Denial> {
    let Some(topic) = request.will_topic() else { return Ok(None) };
    let topic = DelayedTopic::real_topic(topic, settings.delayed().is_some());
    let permission = match principal.rights.explain(Access::Write, topic.as_bytes()).check() {
        Ok(()) => principal.rights.ask(Access::Write, topic.as_bytes()).await,
        denied => denied,
    };
    match permission {
        Ok(()) => Ok(None),
        Err(cause) if cause.is_transient() => Err(cause),
        Err(cause) => {
            let refused = (topic.text().into_owned(), cause);
            request.drop_will();
            Ok(Some(refused))
        }
    }
}

/// How often the hook is asked about a session's subscriptions for one CONNECT.
const MAX_HOOK_ROUNDS: usize = 3;

/// A longer CONNECT counts against `limits.memory` while it arrives.
const UNCHARGED_CONNECT: usize = 8 * 1024;

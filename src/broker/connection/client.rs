//! What only a client does on its connection, and a bridge's remote end does not.

use std::sync::Arc;

use super::challenge::{AuthProgress, Challenge, auth_packet};
use super::close::Close;
use super::replies::Replies;
use crate::auth::Principal;
use crate::base::Timestamp;
use crate::broker::manager::Attachment;
use crate::broker::session::Session;
use crate::mqtt::codec::{DecodeError, PacketType, Property, ReasonCode, ReasonFields};

pub(super) struct ClientState {
    /// Whether CONNECT had a Session Expiry Interval above 0.
    is_resumable: bool,
    /// Absent if nothing of the login matters after CONNACK.
    login: Option<Box<Login>>,
}

struct Login {
    token_expires: Timestamp,
    /// Present if CONNECT had an Authentication Method.
    challenge: Option<Box<Challenge>>,
    mount_point: Option<Arc<str>>,
}

impl ClientState {
    pub fn new(
        is_resumable: bool,
        token_expires: Timestamp,
        challenge: Option<Box<Challenge>>,
        mount_point: Option<Arc<str>>,
    ) -> Self {
        let matters = token_expires != Timestamp::NEVER || challenge.is_some() || mount_point.is_some();
        Self { is_resumable, login: matters.then(|| Box::new(Login { token_expires, challenge, mount_point })) }
    }

    #[inline]
    pub fn mount_point(&self) -> Option<&str> {
        self.login.as_ref()?.mount_point.as_deref()
    }

    pub fn token_expires(&self) -> Timestamp {
        self.login.as_ref().map_or(Timestamp::NEVER, |login| login.token_expires)
    }

    pub fn disconnect(&self, fields: &ReasonFields<'_>, attachment: &mut Attachment) -> Close {
        let expiry = fields.properties.number(Property::SessionExpiryInterval);
        if expiry.is_some_and(|seconds| seconds > 0) && !self.is_resumable {
            return Close::LateExpiry;
        }
        attachment.disconnect.expiry = expiry;
        attachment.disconnect.discards_will = fields.reason == ReasonCode::SUCCESS;
        Close::Disconnect(fields.reason)
    }

    pub fn reauthenticate(
        &mut self,
        auth: &ReasonFields<'_>,
        session: &Arc<Session>,
        replies: &mut Replies,
    ) -> Result<(), Close> {
        // [MQTT-4.12.0-7]
        let challenge = self.login.as_mut().and_then(|login| login.challenge.as_mut());
        let challenge = challenge.ok_or(DecodeError::Unexpected(PacketType::Auth))?;
        // Under the lock, so that a reload comes wholly before or after the step.
        let mut locked = session.lock();
        let Principal { identity, listener_policy, peer, .. } = &**locked.principal();
        let reply = match challenge.answer(auth, identity.user(), &listener_policy.auth, replies.capabilities) {
            Ok(AuthProgress::Asked(packet)) => packet,
            Ok(AuthProgress::Proven(identity, properties)) => {
                let principal = Principal::admit(identity, &session.client_id, listener_policy.clone(), peer.clone());
                locked.set_principal(principal.map_err(|denial| Close::Revoked(denial.into()))?);
                auth_packet(ReasonCode::SUCCESS, &properties, replies.capabilities)?
            }
            // DISCONNECT lacks the codes with which CONNACK turns a login away [MQTT-4.12.1-2].
            Err(Close::Denied(denial)) => return Err(Close::Revoked(denial.into())),
            Err(cause) => return Err(cause),
        };
        replies.bytes.extend(reply);
        Ok(())
    }
}

//! What a client was admitted as. Its session keeps this, online or not.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::hook_decisions::HookDecisions;
use super::identity::Proof;
use super::{Access, Address, Denial, Identity, ListenerPolicies, ListenerPolicy, Peer, Rights, StoredLogin};
use crate::base::Timestamp;
use crate::config::SessionOwner;

#[derive(Clone)]
pub(crate) struct Principal {
    pub identity: Identity,
    pub rights: Rights,
    pub listener_policy: Arc<ListenerPolicy>,
    pub peer: Peer,
    /// The listener's hook, if it has one, has been asked about all of the session's subscriptions.
    is_hook_asked: bool,
    /// The rights are those of a user in the directory.
    is_listed: bool,
    /// That of the directory, before the rights were worked out.
    generation: u32,
}

/// What a reload, or a change to the directory, makes of a principal.
pub(crate) struct Renewal {
    pub principal: Arc<Principal>,
    /// Why the client would no longer be admitted. `principal` still decides what is queued and what its Will may do.
    pub revoked: Option<Denial>,
}

/// What it takes to check a client's rights when it has no session any more. The order of the fields is the disk format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredPrincipal {
    listener: Box<str>,
    owner: Option<Box<str>>,
    login: Option<Box<StoredLogin>>,
    /// The directory or the password file had its user, so that it has no rights once neither does.
    was_listed: bool,
}

/// What decides whether a client may have a session that another has opened. The order of the fields is a format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Contender<'a> {
    pub owner: Option<&'a str>,
    shares_sessions: bool,
    has_id_pattern: bool,
}

impl StoredPrincipal {
    pub(crate) fn of(principal: &Principal) -> Self {
        let Principal { identity, listener_policy, .. } = principal;
        let is_in_file = identity.owner().is_some_and(|user| listener_policy.auth.lists(user));
        Self {
            listener: listener_policy.name.clone(),
            owner: identity.owner().map(Into::into),
            login: principal.has_login_to_store().then(|| identity.stored_login().into()),
            was_listed: principal.is_listed || is_in_file,
        }
    }

    /// For a session that the store has with these.
    pub(crate) fn of_session(listener: &str, owner: Option<&str>, login: Option<Box<StoredLogin>>) -> Self {
        Self { listener: listener.into(), owner: owner.map(Into::into), login, was_listed: false }
    }

    pub fn user(&self) -> Option<&str> {
        self.owner.as_deref().or_else(|| self.login.as_ref()?.stated_user.as_deref())
    }

    /// About the bytes that it holds.
    pub fn size(&self) -> usize {
        postcard::experimental::serialized_size(self).unwrap_or(0)
    }

    /// As for a session from the store.
    pub(crate) fn restore(&self, client_id: &str, policies: &ListenerPolicies) -> Arc<Principal> {
        let identity = Identity::stored(self.owner.as_deref(), self.login.as_deref());
        Principal::restored(identity, client_id, &self.listener, policies)
    }

    /// The client's rights as they are now, with the cause if it has lost them all. If its listener is gone, they are those
    /// of one that does not let it write `topic`, if there is any.
    pub(crate) fn renew(&self, client_id: &str, topic: &[u8], policies: &ListenerPolicies) -> Renewal {
        let renew_for = |listener: &str| {
            let identity = Identity::stored(self.owner.as_deref(), self.login.as_deref());
            let principal = Principal::restored(identity, client_id, listener, policies);
            let is_gone = self.was_listed && !Self::of(&principal).was_listed;
            let revoked = if is_gone { Some(Denial::NotInEither) } else { principal.check_directory(client_id).err() };
            Renewal { principal, revoked }
        };
        // The name of a publisher within the broker starts with $, as no listener's does.
        let is_removed = policies.named(&self.listener).is_none() && !self.listener.starts_with('$');
        let all = policies.0.iter().filter(|_| is_removed).map(|policy| renew_for(&policy.name));
        let strictest = all.min_by_key(|it| it.revoked.is_none() && it.principal.rights.allows(Access::Write, topic));
        strictest.unwrap_or_else(|| renew_for(&self.listener))
    }
}

impl Principal {
    /// For a client that has proved its identity. It may still be banned, disabled, or use another's client id.
    pub fn admit(
        identity: Identity,
        client_id: &str,
        policy: Arc<ListenerPolicy>,
        peer: Peer,
    ) -> Result<Arc<Self>, Denial> {
        // The check comes second, so that it sees each change which the generation covers.
        let principal = Self::new(identity, client_id, policy, peer);
        principal.check_directory(client_id).map(|()| principal)
    }

    pub fn new(identity: Identity, client_id: &str, policy: Arc<ListenerPolicy>, peer: Peer) -> Arc<Self> {
        Arc::new(Self { is_hook_asked: true, ..Self::before_hook(identity, client_id, policy, peer) })
    }

    fn before_hook(identity: Identity, client_id: &str, listener_policy: Arc<ListenerPolicy>, peer: Peer) -> Self {
        let (policy, generation) = (&listener_policy.auth, listener_policy.generation());
        let listed = identity.owner().and_then(|user| policy.listed(user));
        let rights = policy.rights(&identity, listed.as_ref(), client_id);
        Self { identity, rights, listener_policy, peer, is_hook_asked: false, is_listed: listed.is_some(), generation }
    }

    /// All that a change to the directory can alter about a login.
    fn check_directory(&self, client_id: &str) -> Result<(), Denial> {
        let policy = &self.listener_policy.auth;
        if policy.uses_directory && matches!(self.identity.proof(), Some(Proof::Password(_) | Proof::Hook)) {
            policy.recheck(&self.identity)?;
        }
        policy.check_bans(self.peer.address.ip(), self.identity.user(), Some(client_id))?;
        if let Some((directory, certificate)) = policy.directory.as_ref().zip(self.peer.certificate.as_ref()) {
            directory.read().certificates.check(&certificate.chain)?;
        }
        if let Some(listed) = self.identity.owner().and_then(|user| policy.listed(user)) {
            listed.check(Timestamp::wall())?;
        }
        self.check_client_id(client_id)
    }

    fn check_client_id(&self, client_id: &str) -> Result<(), Denial> {
        let Some(user) = self.identity.user() else { return Ok(()) };
        let pattern = self.listener_policy.auth.client_id_pattern(user);
        let broken = pattern.filter(|pattern| !pattern.matches(user, client_id));
        broken.map_or(Ok(()), |pattern| Err(Denial::ForeignClientId(pattern.text_for(user).into())))
    }

    /// False once a reload has replaced its policy, or the directory has changed.
    pub fn is_current(&self, policies: &ListenerPolicies) -> bool {
        policies.is_current(&self.listener_policy) && self.generation == self.listener_policy.generation()
    }

    /// For a publisher within the broker.
    pub fn internal(name: &str) -> Arc<Self> {
        Self::new(Identity::ANONYMOUS, name, ListenerPolicy::unrestricted(name, true), Peer::at(Address::Unknown))
    }

    /// For a session from the store, which keeps its listener and who opened it.
    pub fn restored(identity: Identity, client_id: &str, listener: &str, policies: &ListenerPolicies) -> Arc<Self> {
        let policy = policies.named(listener).cloned().unwrap_or_else(|| ListenerPolicy::open(listener));
        Self::before_hook(identity, client_id, policy, Peer::at(Address::Unknown)).into()
    }

    /// Whether its owner alone would not give a stored session these rights, or the store has a login for it.
    pub fn has_login_to_store(&self) -> bool {
        let policy = &self.listener_policy.auth;
        match self.identity.proof() {
            Some(Proof::Token { .. } | Proof::Unchecked) => true,
            Some(Proof::Stored { login }) => login.is_some(),
            _ => (policy.acl.is_some() || policy.uses_directory) && policy.has_unstored_rights(self.identity.owner()),
        }
    }

    /// Whether this client may lack a right to read that `earlier` had.
    pub fn may_read_less_than(&self, earlier: &Self) -> bool {
        let (new, old) = (&self.identity, &earlier.identity);
        let is_same_login = || new.owner() == old.owner() && new.stored_login() == old.stored_login();
        let is_same_policy = Arc::ptr_eq(&self.listener_policy, &earlier.listener_policy);
        let is_same = || is_same_policy && self.generation == earlier.generation && is_same_login();
        self.rights.are_restricted() && (self.has_hook_decisions() || !is_same())
    }

    pub fn renew(self: &Arc<Self>, client_id: &str, policies: &ListenerPolicies) -> Renewal {
        let old = &self.listener_policy;
        let Some(new) = policies.named(&old.name) else {
            let revoked = (!old.is_internal).then_some(Denial::ListenerRemoved);
            return Renewal { principal: self.clone(), revoked };
        };
        let mut principal = Self::before_hook(self.identity.clone(), client_id, new.clone(), self.peer.clone());
        let revoked = if self.is_listed && !principal.is_listed && new.auth.uses_directory {
            // Until its session is ended, it has the roles that it had, as they are from time to time.
            let identity = self.identity.with_roles(self.rights.role_names());
            principal = Self::before_hook(identity, client_id, new.clone(), self.peer.clone());
            Some(Denial::UserDeleted)
        } else {
            self.check_policy(new).and_then(|()| principal.check_directory(client_id)).err()
        };
        match self.rights.decisions() {
            // What was withheld stays so until the hook has been asked again.
            Some(decisions) => principal.rights = principal.rights.with_decisions(Some(decisions.clone())),
            None => principal.is_hook_asked = self.is_hook_asked && new.auth.accepts_subscriptions_of(&old.auth),
        }
        Renewal { principal: principal.into(), revoked }
    }

    /// Whether a listener's `new` policy would have admitted the client.
    fn check_policy(&self, new: &Arc<ListenerPolicy>) -> Result<(), Denial> {
        if Arc::ptr_eq(new, &self.listener_policy) {
            return Ok(());
        } else if new.auth.mount_point != self.listener_policy.auth.mount_point {
            return Err(Denial::MountPointChanged);
        }
        new.auth.recheck(&self.identity)?;
        (new.check_peer)(&self.peer).map_err(Denial::Distrusted)
    }

    pub fn as_contender(&self) -> Contender<'_> {
        let (owner, policy) = (self.identity.owner(), &self.listener_policy);
        Contender {
            owner,
            // A listener that is gone has no say.
            shares_sessions: policy.has_no_listener || policy.auth.session_owner == SessionOwner::Any,
            has_id_pattern: owner.is_some_and(|owner| policy.auth.client_id_pattern(owner).is_some()),
        }
    }

    /// Whether `contender` may displace, resume or end the session that this client opened. It is `Ok(false)` if the
    /// session has to end, because the rule for client ids now gives `client_id` to the contender alone.
    pub fn yields_to(&self, contender: Contender<'_>, client_id: &str) -> Result<bool, Denial> {
        let Some(owner) = self.identity.owner().filter(|&owner| contender.owner != Some(owner)) else {
            return Ok(true);
        };
        if contender.shares_sessions && self.as_contender().shares_sessions {
            Ok(true)
        } else if contender.has_id_pattern && self.check_client_id(client_id).is_err() {
            Ok(false)
        } else {
            Err(Denial::SessionOwned(owner.into()))
        }
    }

    /// Whether the session that `holder` opened may serve this client. The hook decides for one user, so where there is
    /// a hook, another user starts anew.
    pub fn may_resume(&self, holder: &Self) -> bool {
        self.identity.owner() == holder.identity.owner() || !self.listener_policy.auth.hook_decides_topics()
    }

    /// Whether the subscriptions that served `holder` serve this client without asking its hook. The ACL is applied to
    /// each message, but the hook decides on a filter once.
    pub fn accepts_subscriptions_of(&self, holder: &Self) -> bool {
        let policy = &self.listener_policy.auth;
        let were_allowed = holder.is_hook_asked && holder.rights.decisions().is_none();
        !policy.hook_decides_topics() || (were_allowed && policy.accepts_subscriptions_of(&holder.listener_policy.auth))
    }

    /// Whether a reload has left the session with subscriptions that its hook has not been asked about.
    pub fn must_ask_hook(&self) -> bool {
        !self.is_hook_asked && self.listener_policy.auth.hook_decides_topics()
    }

    /// Asks the hook about the `filters` of a session's subscriptions. It fails if the hook gives no answer.
    pub async fn ask_hook(&self, filters: Vec<Box<str>>) -> Result<Arc<Self>, Denial> {
        let mut decisions = HashMap::default();
        for filter in filters {
            match self.rights.ask(Access::Read, filter.as_bytes()).await {
                Err(denial) if denial.is_transient() => return Err(denial),
                answer => decisions.insert(filter, answer.is_ok()),
            };
        }
        let rights = self.rights.with_decisions(Some(HookDecisions::new(decisions).into()));
        Ok(Arc::new(Self { rights, is_hook_asked: true, ..self.clone() }))
    }

    /// Whether [`Self::ask_hook`] has covered all these `filters`.
    pub fn has_hook_decided<'a>(&self, mut filters: impl Iterator<Item = &'a str>) -> bool {
        let decisions = self.rights.decisions().filter(|_| self.is_hook_asked);
        filters.all(|filter| decisions.is_some_and(|decisions| decisions.covers(filter)))
    }

    /// This principal without the hook's decisions, unless one of them withholds something.
    pub fn compacted(self: Arc<Self>) -> Arc<Self> {
        if self.has_hook_decisions() { self.with_allowed(Vec::new()) } else { self }
    }

    /// The filters of the subscriptions that the hook has refused.
    pub fn refused_filters(&self) -> impl Iterator<Item = &str> {
        self.rights.decisions().into_iter().flat_map(|decisions| decisions.refused())
    }

    pub fn has_hook_decisions(&self) -> bool {
        self.rights.decisions().is_some()
    }

    /// This principal with new subscriptions, which the hook has allowed.
    pub fn with_allowed(&self, filters: Vec<Box<str>>) -> Arc<Self> {
        let decisions = self.rights.decisions().map(|decisions| decisions.with(filters.into_iter()));
        let rights = self.rights.with_decisions(decisions.filter(HookDecisions::refuses_any).map(Arc::new));
        Arc::new(Self { rights, ..self.clone() })
    }
}

//! Which source checks a login, and which grants its rights.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use tokio::runtime::Handle;

use super::acl::Acl;
use super::denial::Denial;
use super::first_user;
use super::hash::Fingerprint;
use super::hook::Hook;
use super::identity::{Identity, Proof, RestoredLogin};
use super::jwt::{self, RemoteKeySet, Verifier};
use super::loader::{LoadError, LoadWarning, Loader};
use super::passwords::Passwords;
use super::rights::{Grants, Rights};
use crate::config::{Auth, Listener, Problem, SessionOwner};

/// One listener's authentication and authorization, with its files loaded. A reload builds a new one.
#[derive(Clone)]
pub(crate) struct AuthPolicy {
    pub session_owner: SessionOwner,
    pub refuse_subscriptions: bool,
    pub mount_point: Option<Arc<str>>,
    pub use_username_as_clientid: bool,
    allow_anonymous: bool,
    checks_passwords: bool,
    pub(super) passwords: Option<Arc<Passwords>>,
    tokens: Option<Arc<Verifier>>,
    hook: Option<Arc<Hook>>,
    pub(super) acl: Option<Arc<Acl>>,
}

/// The policies of a configuration, in the order of its listeners.
pub(crate) struct Policies {
    pub policies: Vec<AuthPolicy>,
    pub warnings: Vec<Problem<LoadWarning>>,
}

/// What a CONNECT offers. It holds a password, so it has no `Debug`.
#[derive(Clone, Copy)]
pub(crate) struct Login<'a> {
    pub client_id: &'a str,
    pub user: Option<&'a str>,
    pub password: Option<&'a [u8]>,
    /// The name in a verified client certificate, which replaces the user name and password.
    pub certificate_user: Option<&'a str>,
    pub address: Option<IpAddr>,
}

impl AuthPolicy {
    pub const OPEN: Self = Self {
        session_owner: SessionOwner::User,
        refuse_subscriptions: true,
        mount_point: None,
        use_username_as_clientid: false,
        allow_anonymous: true,
        checks_passwords: false,
        passwords: None,
        tokens: None,
        hook: None,
        acl: None,
    };

    /// Reads every file and secret that the listeners name, and blocks meanwhile. Listeners with equal settings share
    /// what was read, and its caches. The keys that the `current` policies have fetched are kept.
    pub fn load(listeners: &[Listener], current: &[&Self]) -> Result<Policies, LoadError> {
        let mut loader = Loader::default();
        let fetched = Vec::from_iter(current.iter().filter_map(|policy| policy.tokens.as_ref()?.key_set.clone()));
        let mut policies: Vec<Self> = Vec::new();
        for listener in listeners {
            let same = listeners.iter().zip(&policies).find(|(earlier, _)| earlier.auth == listener.auth);
            let open = || Self::open(&listener.auth, &fetched, current.is_empty(), &mut loader);
            let shared = same.map_or_else(open, |(_, policy)| policy.clone());
            let policy = {
                let &Listener { allow_anonymous, use_username_as_clientid, .. } = listener;
                Self { allow_anonymous, use_username_as_clientid, mount_point: listener.mount_point.clone(), ..shared }
            };
            if let Some(acl) = policy.acl.as_ref().filter(|acl| policy.accepts_any_name() && acl.uses_names()) {
                loader.warn(&acl.file, None, LoadWarning::UncheckedNames(listener.bind.clone()));
            }
            policies.push(policy);
        }
        Ok(Policies { policies, warnings: loader.finish()? })
    }

    /// A policy that knows only the ACL file, for questions asked without the broker's secrets.
    pub fn load_acl(auth: &Auth) -> Result<Self, LoadError> {
        let mut loader = Loader::default();
        let policy = Self::open(&Auth { acl_file: auth.acl_file.clone(), ..Auth::default() }, &[], false, &mut loader);
        loader.finish().map(|_| policy)
    }

    /// The result is incomplete, and must not be used, unless `loader` finishes without a fault.
    fn open(auth: &Auth, fetched: &[Arc<RemoteKeySet>], is_start: bool, loader: &mut Loader) -> Self {
        let passwords = auth.password_file.as_ref().and_then(|file| {
            let is_yet_to_be_made = is_start && auth.first_user.is_some() && first_user::is_missing(file);
            if is_yet_to_be_made { Some(Passwords::default()) } else { Passwords::load(file, loader) }
        });
        Self {
            session_owner: auth.session_owner,
            refuse_subscriptions: auth.refuse_subscriptions,
            checks_passwords: auth.checks_passwords(),
            passwords: passwords.map(Arc::new),
            tokens: auth.jwt.as_ref().map(|jwt| Verifier::load(jwt, fetched, loader)).map(Arc::new),
            hook: auth.http.as_ref().map(|http| Hook::load(http, loader)).map(Arc::new),
            acl: auth.acl_file.as_ref().and_then(|file| Acl::load(file, loader)).map(Arc::new),
            ..Self::OPEN
        }
    }

    /// Begins to fetch the keys at `jwks_url`, if there is one, for as long as the policy lives.
    pub fn start_fetching_keys(&self, worker: &Handle) {
        if let Some(key_set) = self.tokens.as_ref().and_then(|tokens| tokens.key_set.as_ref()) {
            key_set.start(worker);
        }
    }

    /// Never blocks its thread. Dropping the future withdraws any work that has not begun.
    pub async fn authenticate(&self, login: Login<'_>) -> Result<Identity, Denial> {
        if let Some(user) = login.certificate_user {
            return Ok(Identity::new(user, Proof::Certificate));
        }
        // As in Mosquitto, an empty name or password counts as none.
        let password = login.password.filter(|password| !password.is_empty());
        if let (Some(tokens), Some(token)) = (&self.tokens, password.filter(|password| jwt::is_token(password))) {
            // Boxed, so that the state of a request for keys does not add to the size of every login.
            return Box::pin(tokens.authenticate(token)).await;
        }
        let Some(user) = login.user.filter(|user| !user.is_empty()) else {
            return if self.allow_anonymous { Ok(Identity::ANONYMOUS) } else { Err(Denial::Anonymous) };
        };
        if !self.checks_passwords {
            let unchecked = self.allow_anonymous.then(|| Identity::new(user, Proof::Unchecked));
            return unchecked.ok_or(Denial::NoPasswordSource);
        }

        let password = password.ok_or(Denial::NoPassword)?;
        if let Some(hook) = self.hook_for(user) {
            hook.login(user, password, login.client_id, login.address).await?;
            return Ok(Identity::new(user, Proof::Hook));
        }
        let passwords = self.passwords.as_ref().ok_or(Denial::NotAToken)?;
        Ok(Identity::new(user, Proof::Password(passwords.verify(user, password).await?)))
    }

    /// A message that is not queued is lost. So a session that was stored without its login, and whose rights may have
    /// come from a token or an unchecked name, gets everything. Its queue is checked when its client returns.
    pub fn rights(&self, identity: &Identity, client_id: &str) -> Rights {
        let grants = match identity.proof() {
            Some(
                Proof::Token { rules: Some(rules), .. }
                | Proof::Stored { login: Some(RestoredLogin { rules: Some(rules), .. }) },
            ) => Grants::Token(Arc::clone(rules)),
            Some(Proof::Stored { login: None }) if self.has_unstored_rights(identity.user()) => Grants::Everything,
            _ => Grants::of(self.acl.as_ref(), identity.user(), client_id),
        };
        Rights::new(grants, self.hook.as_ref().filter(|hook| hook.decides_topics()), identity, client_id)
    }

    /// Whether this policy would have authenticated a client that an earlier one did.
    pub fn recheck(&self, identity: &Identity) -> Result<(), Denial> {
        let user = identity.user().unwrap_or_default();
        match identity.proof() {
            None if !self.allow_anonymous => return Err(Denial::Anonymous),
            Some(Proof::Unchecked) if !self.accepts_any_name() => return Err(Denial::LoginWithdrawn),
            Some(Proof::Hook) if self.hook_for(user).is_none() => return Err(Denial::LoginWithdrawn),
            Some(Proof::Password(fingerprint)) => self.check_account(user, *fingerprint)?,
            Some(Proof::Token { key, expires, .. }) => {
                self.tokens.as_ref().ok_or(Denial::LoginWithdrawn)?.recheck(*key, *expires, SystemTime::now())?;
            }
            None | Some(Proof::Unchecked | Proof::Hook | Proof::Certificate | Proof::Stored { .. }) => {}
        }
        Ok(())
    }

    /// The rights that the ACL gives to these names.
    pub fn rights_of(&self, user: Option<&str>, client_id: &str) -> Rights {
        self.rights(&user.map_or(Identity::ANONYMOUS, |user| Identity::new(user, Proof::Unchecked)), client_id)
    }

    pub(super) fn has_unstored_rights(&self, owner: Option<&str>) -> bool {
        owner.map_or(self.accepts_any_name(), |user| self.tokens.is_some() && !self.lists(user))
    }

    pub(super) fn hook_decides_topics(&self) -> bool {
        self.hook.as_ref().is_some_and(|hook| hook.decides_topics())
    }

    /// Whether a subscription that `other` has allowed need not be put to this policy's hook.
    pub(super) fn accepts_subscriptions_of(&self, other: &Self) -> bool {
        let ours = self.hook.as_deref().filter(|hook| hook.decides_topics());
        ours.is_none_or(|ours| other.hook.as_deref().is_some_and(|theirs| ours.decides_topics_like(theirs)))
    }

    pub(super) fn check_account(&self, user: &str, fingerprint: Fingerprint) -> Result<(), Denial> {
        let account = self.passwords.as_ref().and_then(|passwords| passwords.get(user)).ok_or(Denial::UserRemoved)?;
        if account.fingerprint == fingerprint { Ok(()) } else { Err(Denial::PasswordChanged) }
    }

    /// The password file has the last word on the users that it lists.
    fn hook_for(&self, user: &str) -> Option<&Hook> {
        self.hook.as_deref().filter(|hook| hook.decides_logins() && !self.lists(user))
    }

    /// The password file, if it has been given the user or the user's password since it was loaded. It blocks.
    pub fn file_awaiting_reload(&self, user: &str) -> Option<&Path> {
        self.passwords.as_ref()?.file_if_changed_for(user)
    }

    pub fn has_password_file(&self) -> bool {
        self.passwords.is_some()
    }

    pub fn lists(&self, user: &str) -> bool {
        self.passwords.as_ref().is_some_and(|passwords| passwords.get(user).is_some())
    }

    fn accepts_any_name(&self) -> bool {
        self.allow_anonymous && !self.checks_passwords
    }
}

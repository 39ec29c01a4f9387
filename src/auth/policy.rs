//! Which source checks a login, and which grants its rights.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use tokio::runtime::Handle;

use super::acl::Acl;
use super::denial::Denial;
use super::directory::{Directory, User};
use super::first_user;
use super::hash::{Fingerprint, Hash};
use super::hook::Hook;
use super::identity::{Identity, Proof};
use super::jwt::{self, RemoteKeySet, Verifier};
use super::loader::{LoadError, LoadWarning, Loader};
use super::passwords::Passwords;
use super::rights::{Grants, Rights};
use super::verification::{Decoy, verify};
use crate::config::{Auth, ClientIdPattern, Listener, Problem, SessionOwner};

/// One listener's authentication and authorization, with its files loaded. A reload builds a new one.
#[derive(Clone)]
pub(crate) struct AuthPolicy {
    pub session_owner: SessionOwner,
    pub refuse_subscriptions: bool,
    pub mount_point: Option<Arc<str>>,
    pub use_username_as_clientid: bool,
    allow_anonymous: bool,
    checks_passwords: bool,
    client_id: Option<ClientIdPattern>,
    /// Its bans and revocations hold for every listener, and its users and roles for those that use it.
    pub(super) directory: Option<Arc<Directory>>,
    pub(super) uses_directory: bool,
    anonymous_roles: Vec<String>,
    passwords: Option<Arc<Passwords>>,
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
        client_id: None,
        directory: None,
        uses_directory: false,
        anonymous_roles: Vec::new(),
        passwords: None,
        tokens: None,
        hook: None,
        acl: None,
    };

    /// Reads every file and secret that the listeners name, and blocks meanwhile. Listeners with equal settings share
    /// what was read, and its caches. The keys that the `current` policies have fetched are kept.
    pub fn load(listeners: &[Listener], directory: &Arc<Directory>, current: &[&Self]) -> Result<Policies, LoadError> {
        let mut loader = Loader::default();
        let fetched = Vec::from_iter(current.iter().filter_map(|policy| policy.tokens.as_ref()?.key_set.clone()));
        let mut policies: Vec<Self> = Vec::new();
        for listener in listeners {
            let same = listeners.iter().zip(&policies).find(|(earlier, _)| earlier.auth == listener.auth);
            let open = || Self::open(&listener.auth, directory, &fetched, current.is_empty(), &mut loader);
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

    /// A policy that knows only the ACL file and the `directory`, for questions asked without the broker's secrets.
    pub fn load_rights(auth: &Auth, directory: &Arc<Directory>) -> Result<Self, LoadError> {
        let mut loader = Loader::default();
        // Beside the directory and without an ACL, being in the password file is what gives a user its rights.
        let password_file = auth.password_file.clone().filter(|_| auth.directory && auth.acl_file.is_none());
        let auth = Auth { password_file, first_user: None, jwt: None, http: None, ..auth.clone() };
        let policy = Self::open(&auth, directory, &[], false, &mut loader);
        loader.finish().map(|_| policy)
    }

    /// The result is incomplete, and must not be used, unless `loader` finishes without a fault.
    fn open(
        auth: &Auth,
        directory: &Arc<Directory>,
        fetched: &[Arc<RemoteKeySet>],
        is_start: bool,
        loader: &mut Loader,
    ) -> Self {
        let passwords = auth.password_file.as_ref().and_then(|file| {
            let is_yet_to_be_made = is_start && auth.first_user.is_some() && first_user::is_missing(file);
            if is_yet_to_be_made { Some(Passwords::default()) } else { Passwords::load(file, loader) }
        });
        Self {
            session_owner: auth.session_owner,
            refuse_subscriptions: auth.refuse_subscriptions,
            checks_passwords: auth.checks_passwords(),
            client_id: auth.client_id.clone(),
            directory: Some(directory.clone()),
            uses_directory: auth.directory,
            anonymous_roles: auth.anonymous_roles.clone(),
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
        let verified = Box::pin(verify(self.hash_of(user), self.decoy(user), password));
        Ok(Identity::new(user, Proof::Password(verified.await?)))
    }

    /// `listed` is the directory's entry for the identity's user.
    ///
    /// A message that is not queued is lost. So a session that was stored without its login, and whose rights may have
    /// come from a token or an unchecked name, gets everything. Its queue is checked when its client returns.
    pub(super) fn rights(&self, identity: &Identity, listed: Option<&User>, client_id: &str) -> Rights {
        let is_unknown = matches!(identity.proof(), Some(Proof::Stored { login: None }));
        let may_have_any_right = is_unknown && self.has_unstored_rights(identity.user());
        let has_only_roles = |user| !may_have_any_right && !self.lists(user) && self.hook_for(user).is_none();
        let role_names = match (identity.claims(), listed, identity.proof()) {
            _ if !self.uses_directory => None,
            (Some(claims), ..) => Some(claims.roles.as_deref().unwrap_or_default()),
            (_, Some(user), _) => Some(&user.roles[..]),
            (.., Some(Proof::Certificate | Proof::Token { .. })) => Some(&[][..]),
            (.., Some(Proof::Stored { .. })) if identity.owner().is_some_and(has_only_roles) => Some(&[][..]),
            _ if identity.user().is_none() && !self.anonymous_roles.is_empty() => Some(&self.anonymous_roles[..]),
            _ => None,
        };
        let grants = match (identity.claims().and_then(|claims| claims.rules.clone()), &self.acl) {
            (Some(rules), _) => Grants::Token(rules),
            _ if may_have_any_right && role_names.is_none() => Grants::Everything,
            (_, Some(acl)) => Grants::of(acl, identity.user(), client_id),
            _ if role_names.is_some() => Grants::Nothing,
            _ => Grants::Everything,
        };
        let roles = role_names.zip(self.directory.as_ref()).map(|(names, directory)| {
            let contents = directory.read();
            names.iter().filter_map(|name| contents.roles.get(name).cloned()).collect()
        });
        let hook = self.hook.as_ref().filter(|hook| hook.decides_topics());
        Rights::new((roles.unwrap_or_default(), grants), hook, identity, client_id)
    }

    /// Refuses whom a ban names.
    pub fn check_bans(
        &self,
        address: Option<IpAddr>,
        user: Option<&str>,
        client_id: Option<&str>,
    ) -> Result<(), Denial> {
        let ban =
            self.directory.as_ref().and_then(|all| Some(all.read().bans.find(address, user, client_id)?.denial()));
        ban.map_or(Ok(()), Err)
    }

    /// The client ids that a user may have, if that is not all.
    pub fn client_id_pattern(&self, user: &str) -> Option<ClientIdPattern> {
        self.listed(user).and_then(|listed| listed.client_id).or_else(|| self.client_id.clone())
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

    /// The rights of a client with these names. A user whom nothing lists is taken to have a certificate.
    pub fn rights_of(&self, user: Option<&str>, client_id: &str) -> Rights {
        let proof = |user| if self.lists(user) { Proof::Unchecked } else { Proof::Certificate };
        let identity = user.map_or(Identity::ANONYMOUS, |user| Identity::new(user, proof(user)));
        self.rights(&identity, user.and_then(|user| self.listed(user)).as_ref(), client_id)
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
        match self.hash_of(user) {
            Ok(hash) if hash.fingerprint() == fingerprint => Ok(()),
            Ok(_) | Err(Denial::UserWithoutPassword) => Err(Denial::PasswordChanged),
            Err(Denial::NotInDirectory | Denial::NotAToken) => Err(Denial::LoginWithdrawn),
            Err(_) => Err(Denial::UserRemoved),
        }
    }

    /// The user's entry in the directory.
    pub fn listed(&self, user: &str) -> Option<User> {
        self.directory.as_ref().filter(|_| self.uses_directory)?.user(user)
    }

    /// The file has no say on the users of the directory, so that an old password never returns.
    pub(super) fn hash_of(&self, user: &str) -> Result<Hash, Denial> {
        if let Some(listed) = self.listed(user) {
            return listed.hash.ok_or(Denial::UserWithoutPassword);
        }
        let denial = match (self.uses_directory, &self.passwords) {
            (true, Some(_)) => Denial::NotInEither,
            (true, None) => Denial::NotInDirectory,
            (false, Some(_)) => Denial::UnknownUser,
            (false, None) => Denial::NotAToken,
        };
        self.passwords.as_ref().and_then(|passwords| passwords.get(user)).ok_or(denial)
    }

    /// Where both the directory and the file have users, half of all names get the decoy of each.
    pub(super) fn decoy(&self, user: &str) -> Option<Decoy> {
        let directory = self.directory.as_ref().filter(|_| self.uses_directory);
        let of_directory = directory.and_then(|directory| directory.read().users.decoy(user));
        let of_file = self.passwords.as_ref().and_then(|passwords| passwords.decoy(user));
        of_directory.into_iter().chain(of_file).min_by_key(|decoy| decoy.keyed_hash[20])
    }

    pub(super) fn has_hashes(&self) -> bool {
        self.uses_directory || self.passwords.is_some()
    }

    /// The directory and the password file have the last word on the users whose passwords they hold.
    fn hook_for(&self, user: &str) -> Option<&Hook> {
        self.hook.as_deref().filter(|hook| hook.decides_logins() && self.hash_of(user).is_err())
    }

    /// The password file, if it has been given the user or the user's password since it was loaded. It blocks.
    pub fn file_awaiting_reload(&self, user: &str) -> Option<&Path> {
        self.passwords.as_ref()?.file_if_changed_for(user)
    }

    pub fn has_password_file(&self) -> bool {
        self.passwords.is_some()
    }

    /// Whether the password file has the user.
    pub fn lists(&self, user: &str) -> bool {
        self.passwords.as_ref().is_some_and(|passwords| passwords.lists(user))
    }

    /// Whether the password file has this user of the directory too, with another password.
    pub fn has_other_password_for(&self, user: &User) -> bool {
        let in_file = self.passwords.as_ref().filter(|_| self.uses_directory).and_then(|all| all.get(&user.name));
        in_file.is_some_and(|hash| user.hash.as_ref().map(Hash::fingerprint) != Some(hash.fingerprint()))
    }

    fn accepts_any_name(&self) -> bool {
        self.allow_anonymous && !self.checks_passwords
    }
}

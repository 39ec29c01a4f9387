//! Who a client turned out to be, and how it proved that.

use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::hash::Fingerprint;
use super::rules::{Effect, Rule, Rules};

/// One pointer wide, and with no allocation for an anonymous client.
#[derive(Clone, Debug)]
pub(crate) struct Identity(Option<Arc<User>>);

#[derive(Debug)]
struct User {
    user: Box<str>,
    proof: Proof,
}

/// Enough to tell, after a reload and without the password, whether the login would still succeed.
#[derive(Debug)]
pub(super) enum Proof {
    /// The listener accepts any name.
    Unchecked,
    Certificate,
    /// The fingerprint is that of the user's hash.
    Password(Fingerprint),
    Token {
        key: Fingerprint,
        expires: SystemTime,
        claims: TokenRights,
    },
    Hook,
    /// The store says who opened the session, if anyone did. The name is empty if not.
    Stored {
        /// Absent if the store has no [`StoredLogin`], so that the rights may have rested on more than the name.
        login: Option<RestoredLogin>,
    },
}

#[derive(Debug)]
pub(super) struct RestoredLogin {
    pub is_name_stated: bool,
    pub claims: TokenRights,
}

/// What a token says about topics.
#[derive(Debug, Default)]
pub(super) struct TokenRights {
    /// In place of the ACL.
    pub rules: Option<Arc<Rules>>,
    pub roles: Option<Box<[String]>>,
}

/// What a session's rights rest on, beyond a proven user name. The order of the fields is a format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredLogin {
    /// A user name that the listener did not check.
    pub stated_user: Option<Box<str>>,
    pub claims: StoredClaims,
}

/// What a session's token grants.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum StoredClaims {
    #[default]
    None,
    Filters(TokenFilters),
    Roles(Box<[String]>, Option<TokenFilters>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenFilters {
    pub publish: Vec<Box<str>>,
    pub subscribe: Vec<Box<str>>,
}

impl Identity {
    pub const ANONYMOUS: Self = Self(None);

    pub(super) fn new(user: &str, proof: Proof) -> Self {
        Self(Some(Arc::new(User { user: user.into(), proof })))
    }

    pub fn stored(owner: Option<&str>, login: Option<&StoredLogin>) -> Self {
        let stated = login.and_then(|login| login.stated_user.as_deref());
        let restore = |login: &StoredLogin| {
            let (roles, filters) = match &login.claims {
                StoredClaims::None => (None, None),
                StoredClaims::Filters(filters) => (None, Some(filters)),
                StoredClaims::Roles(roles, filters) => (Some(roles.clone()), filters.as_ref()),
            };
            let claims = TokenRights { rules: filters.map(|filters| filters.rules().into()), roles };
            RestoredLogin { is_name_stated: owner.is_none(), claims }
        };
        Self::new(owner.or(stated).unwrap_or_default(), Proof::Stored { login: login.map(restore) })
    }

    /// The same user with these roles, unless its token has said what it may do.
    pub(super) fn with_roles(&self, roles: Box<[String]>) -> Self {
        let login = StoredLogin { stated_user: None, claims: StoredClaims::Roles(roles, None) };
        if self.claims().is_some() { self.clone() } else { Self::stored(self.owner(), Some(&login)) }
    }

    /// What the store needs, beside the owner, to give the session its rights again.
    pub fn stored_login(&self) -> StoredLogin {
        let filters = self.claims().and_then(|claims| claims.rules.as_deref()).map(TokenFilters::of);
        let claims = match self.claims().and_then(|claims| claims.roles.clone()) {
            Some(roles) => StoredClaims::Roles(roles, filters),
            None => filters.map_or(StoredClaims::None, StoredClaims::Filters),
        };
        StoredLogin { stated_user: self.user().filter(|_| self.owner().is_none()).map(Box::from), claims }
    }

    pub fn user(&self) -> Option<&str> {
        self.0.as_ref().map(|user| &*user.user).filter(|user| !user.is_empty())
    }

    /// The user name, if the client proved it rather than merely stating it.
    pub fn owner(&self) -> Option<&str> {
        let is_stated = match self.proof() {
            Some(Proof::Unchecked) => true,
            Some(Proof::Stored { login: Some(login) }) => login.is_name_stated,
            _ => false,
        };
        self.user().filter(|_| !is_stated)
    }

    /// When the connection must be closed.
    pub fn expires(&self) -> Option<SystemTime> {
        match self.proof() {
            Some(Proof::Token { expires, .. }) => Some(*expires),
            _ => None,
        }
    }

    /// What its token says about topics, if it says anything.
    pub(super) fn claims(&self) -> Option<&TokenRights> {
        match self.proof()? {
            Proof::Token { claims, .. } | Proof::Stored { login: Some(RestoredLogin { claims, .. }) } => {
                Some(claims).filter(|claims| claims.rules.is_some() || claims.roles.is_some())
            }
            _ => None,
        }
    }

    pub(super) fn proof(&self) -> Option<&Proof> {
        self.0.as_ref().map(|user| &user.proof)
    }
}

impl TokenFilters {
    fn of(rules: &Rules) -> Self {
        let filters =
            |effect| rules.list().iter().filter(|rule| rule.effect == effect).map(|rule| rule.filter.clone()).collect();
        Self { publish: filters(Effect::Write), subscribe: filters(Effect::Read) }
    }

    fn rules(&self) -> Rules {
        let mut rules = Rules::default();
        for (filters, effect) in [(&self.publish, Effect::Write), (&self.subscribe, Effect::Read)] {
            for filter in filters {
                // Each was valid when the token was checked, and one that is not grants nothing.
                rules.add(Rule { effect, filter: filter.clone(), is_pattern: false, line: None }).ok();
            }
        }
        rules
    }
}

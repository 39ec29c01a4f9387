//! The directory as logins read it and changes alter it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::{iter, mem};

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::ban::{BanTarget, Bans};
use super::certificate::{CertificateId, CertificateState, Certificates};
use super::change::Change;
use super::role::Role;
use super::token::Token;
use super::user::{StoredUser, User};
use super::users::Users;
use crate::base::Timestamp;

/// Workers read it at each login, so nobody holds its lock for more than a few hundred entries.
#[derive(Default)]
pub struct Directory {
    contents: RwLock<Contents>,
    /// Rises after each change. Rights that were worked out under an earlier one may be out of date.
    generation: AtomicU32,
}

#[derive(Default)]
pub struct Contents {
    pub users: Users,
    pub roles: BTreeMap<String, Arc<Role>>,
    pub bans: Bans,
    pub tokens: BTreeMap<String, Token>,
    pub certificates: Certificates,
}

/// The sessions that some changes may concern.
#[derive(Clone, Default)]
pub struct Scope {
    pub is_everyone: bool,
    pub users: Vec<String>,
    pub client_ids: Vec<String>,
}

impl Directory {
    pub fn read(&self) -> RwLockReadGuard<'_, Contents> {
        self.contents.read()
    }

    pub fn generation(&self) -> u32 {
        self.generation.load(SeqCst)
    }

    pub fn user(&self, name: &str) -> Option<User> {
        self.read().users.get(name).map(|user| user.decode())
    }

    pub fn apply(&self, changes: impl IntoIterator<Item = Change>, scope: &mut Scope) {
        let mut changes = changes.into_iter().peekable();
        while changes.peek().is_some() {
            let mut contents = self.contents.write();
            for change in changes.by_ref().take(STEP) {
                scope.add(&change);
                contents.apply(change);
            }
            RwLockWriteGuard::unlock_fair(contents);
            self.generation.fetch_add(1, SeqCst);
        }
    }

    pub fn replace(&self, contents: Contents, scope: &mut Scope) {
        let _earlier = mem::replace(&mut *self.contents.write(), contents);
        self.generation.fetch_add(1, SeqCst);
        scope.is_everyone = true;
    }

    /// Adds the users who have expired since the last call.
    pub fn take_expired(&self, now: Timestamp, scope: &mut Scope) {
        while self.has_expired(now) {
            let expired = self.contents.write().users.take_expired(now);
            expired.inspect(|user| scope.add_user(user.name()));
            self.generation.fetch_add(1, SeqCst);
        }
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.read().users.has_expired(now)
    }

    /// Everything, as the changes that would make it. What is changed meanwhile may come in either form.
    pub fn as_changes(&self) -> impl Iterator<Item = Change> + Send {
        let roles = Vec::from_iter(self.read().roles.values().cloned().map(Change::Role));
        let tokens = Vec::from_iter(self.read().tokens.values().map(|token| Change::Token(token.clone().into())));
        let bans = self.in_steps(|contents, last: Option<&Change>| {
            let last = if let Some(Change::Ban(ban)) = last { Some(&ban.target) } else { None };
            contents.bans.after(last).take(STEP).map(|ban| Change::Ban(ban.clone().into())).collect()
        });
        let certificates = self.certificates_after(CertificateId::default());
        let certificates = certificates.map(|(id, state)| Change::Certificate(id.into(), state));
        roles.into_iter().chain(tokens).chain(bans).chain(certificates).chain(self.users_after("").map(Change::User))
    }

    /// In order, and without holding the lock for long.
    pub fn users_after<'a>(&'a self, name: &'a str) -> impl Iterator<Item = StoredUser> + Send {
        self.in_steps(move |contents, last: Option<&StoredUser>| {
            contents.users.after(last.map_or(name, StoredUser::name)).take(STEP).cloned().collect()
        })
    }

    /// Likewise.
    pub fn certificates_after(
        &self,
        id: CertificateId,
    ) -> impl Iterator<Item = (CertificateId, CertificateState)> + Send {
        self.in_steps(move |contents, last: Option<&(CertificateId, _)>| {
            let next = contents.certificates.after(last.map_or(&id, |(last, _)| last));
            next.take(STEP).map(|(id, state)| (id.clone(), *state)).collect()
        })
    }

    /// `next` gives what follows the last of its previous step.
    fn in_steps<T: Send>(
        &self,
        next: impl Fn(&Contents, Option<&T>) -> Vec<T> + Send,
    ) -> impl Iterator<Item = T> + Send {
        let first = next(&self.read(), None);
        iter::successors(Some(first), move |step| Some(next(&self.read(), Some(step.last()?)))).flatten()
    }
}

impl From<Contents> for Directory {
    fn from(contents: Contents) -> Self {
        Self { contents: contents.into(), generation: AtomicU32::new(0) }
    }
}

impl Contents {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::User(user) => self.users.insert(user),
            Change::DeleteUser(name) => self.users.remove(&name),
            Change::Role(role) => _ = self.roles.insert(role.name.clone(), role),
            Change::DeleteRole(name) => _ = self.roles.remove(&name),
            Change::Ban(ban) => self.bans.insert(*ban),
            Change::DeleteBan(target) => self.bans.remove(&target),
            Change::Token(token) => _ = self.tokens.insert(token.name.clone(), *token),
            Change::DeleteToken(name) => _ = self.tokens.remove(&name),
            Change::Certificate(id, state) => self.certificates.insert(*id, state),
            Change::DeleteCertificate(id) => self.certificates.remove(&id),
        }
    }

    /// Of all kinds together.
    pub fn count(&self) -> usize {
        self.users.count() + self.roles.len() + self.bans.count() + self.tokens.len() + self.certificates.count()
    }
}

impl Scope {
    pub fn is_empty(&self) -> bool {
        !self.is_everyone && self.users.is_empty() && self.client_ids.is_empty()
    }

    fn add(&mut self, change: &Change) {
        match change {
            Change::User(user) => self.add_user(user.name()),
            Change::DeleteUser(name) => self.add_user(name),
            Change::Role(_) | Change::DeleteRole(_) => self.is_everyone = true,
            Change::Ban(ban) => match &ban.target {
                BanTarget::Address(_) => self.is_everyone = true,
                BanTarget::User(name) => self.add_user(name),
                BanTarget::ClientId(id) if self.client_ids.len() < MAX_NAMED => self.client_ids.push(id.clone()),
                BanTarget::ClientId(_) => self.is_everyone = true,
            },
            Change::Certificate(_, state) => self.is_everyone |= state.revoked.is_some(),
            Change::DeleteBan(_) | Change::Token(_) | Change::DeleteToken(_) | Change::DeleteCertificate(_) => {}
        }
    }

    fn add_user(&mut self, name: &str) {
        if self.users.len() < MAX_NAMED { self.users.push(name.into()) } else { self.is_everyone = true }
    }
}

/// The entries that are read or changed under one hold of the lock.
const STEP: usize = 256;

/// The manager looks up this many in one turn. With more, all sessions are checked.
const MAX_NAMED: usize = 1000;

//! All users. They are in a tree, which never pauses to grow and which lists them in order.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::user::{StoredUser, User};
use crate::auth::hash::Hash;
use crate::auth::verification::Decoy;
use crate::base::Timestamp;

#[derive(Default)]
pub struct Users {
    all: BTreeSet<StoredUser>,
    /// Those whose expiry has not been acted on.
    expiries: BTreeSet<(Timestamp, StoredUser)>,
    /// How many name each role.
    role_counts: BTreeMap<String, u64>,
    /// The hashes of the users whose names have the lowest checksums. That is a fair sample, and the same on every node.
    decoys: BTreeMap<u32, Hash>,
}

impl Users {
    pub fn get(&self, name: &str) -> Option<&StoredUser> {
        self.all.get(name.as_bytes())
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn count_with_role(&self, role: &str) -> u64 {
        self.role_counts.get(role).copied().unwrap_or(0)
    }

    /// Those whose names follow `name`, in order. No user has the empty name.
    pub fn after(&self, name: &str) -> impl Iterator<Item = &StoredUser> + use<'_> {
        self.all.range::<[u8], _>((Bound::Excluded(name.as_bytes()), Bound::Unbounded))
    }

    pub(in crate::auth) fn decoy(&self, user: &str) -> Option<Decoy> {
        let key = self.decoys.values().next()?.fingerprint();
        Decoy::choose(user, &key.0, self.decoys.len(), |index| self.decoys.values().nth(index).cloned())
    }

    pub(super) fn insert(&mut self, stored: StoredUser) {
        if let Some(earlier) = self.all.replace(stored.clone()) {
            self.forget(earlier);
        }
        let User { name, hash, roles, expires, .. } = stored.decode();
        roles.into_iter().for_each(|role| *self.role_counts.entry(role).or_default() += 1);
        self.expiries.extend(expires.map(|expires| (expires, stored)));
        self.decoys.extend(hash.map(|hash| (crc32c::crc32c(name.as_bytes()), hash)));
        if self.decoys.len() > DECOYS {
            self.decoys.pop_last();
        }
    }

    pub(super) fn remove(&mut self, name: &str) {
        if let Some(earlier) = self.all.take(name.as_bytes()) {
            self.forget(earlier);
        }
    }

    fn forget(&mut self, stored: StoredUser) {
        let User { roles, expires, .. } = stored.decode();
        for role in roles {
            if self.role_counts.entry(role.clone()).and_modify(|count| *count -= 1).or_default() == &0 {
                self.role_counts.remove(&role);
            }
        }
        if let Some(expires) = expires {
            self.expiries.remove(&(expires, stored));
        }
    }

    pub(super) fn has_expired(&self, now: Timestamp) -> bool {
        self.expiries.first().is_some_and(|(expires, _)| *expires <= now)
    }

    /// One who has expired since the last call.
    pub(super) fn take_expired(&mut self, now: Timestamp) -> Option<StoredUser> {
        self.has_expired(now).then(|| self.expiries.pop_first()).flatten().map(|(_, user)| user)
    }
}

const DECOYS: usize = 16;

//! One user.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::sync::Arc;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::auth::denial::Denial;
use crate::auth::hash::Hash;
use crate::base::Timestamp;
use crate::config::ClientIdPattern;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    /// Absent for a user who logs in by other means, such as a certificate.
    pub hash: Option<Hash>,
    /// A name that no role has grants nothing.
    pub roles: Vec<String>,
    /// On the wall clock.
    pub expires: Option<Timestamp>,
    pub is_disabled: bool,
    /// In place of the listener's.
    pub client_id: Option<ClientIdPattern>,
}

/// An encoded [`User`], which takes a third of the memory. It is compared by the name alone.
#[derive(Clone)]
pub struct StoredUser(Arc<[u8]>);

#[derive(Debug, thiserror::Error)]
pub enum BadUser {
    #[error("a user name must have 1 to {MAX_NAME} bytes, with no control character and no space at either end")]
    Name,
    #[error("a user may have {MAX_ROLES} roles at most")]
    TooManyRoles,
    #[error("the hash and the names of the roles are too long")]
    TooLarge,
}

impl User {
    pub fn named(name: &str) -> Result<Self, BadUser> {
        let has_hidden = name.contains(|one: char| one.is_control() || one == '\u{feff}') || name.trim() != name;
        let is_valid = (1..=MAX_NAME).contains(&name.len()) && !has_hidden;
        is_valid.then(|| Self { name: name.into(), ..Self::default() }).ok_or(BadUser::Name)
    }

    pub fn encode(mut self) -> Result<StoredUser, BadUser> {
        self.roles.sort_unstable();
        self.roles.dedup();
        match postcard::to_stdvec(&self).expect("a Vec takes anything") {
            _ if self.roles.len() > MAX_ROLES => Err(BadUser::TooManyRoles),
            bytes if bytes.len() > MAX_BYTES => Err(BadUser::TooLarge),
            bytes => Ok(StoredUser(bytes.into())),
        }
    }

    /// Whether the user may be connected at `now`, on the wall clock.
    pub fn check(&self, now: Timestamp) -> Result<(), Denial> {
        match self.expires {
            _ if self.is_disabled => Err(Denial::UserDisabled),
            Some(expires) if expires <= now => Err(Denial::UserExpired(expires)),
            _ => Ok(()),
        }
    }
}

impl StoredUser {
    pub fn decode(&self) -> User {
        postcard::from_bytes(&self.0).expect("it was encoded here, or checked when it was read")
    }

    pub fn name(&self) -> &str {
        postcard::from_bytes(&self.0).expect("a user starts with its name")
    }

    /// Whether everything is equal, and not only the name.
    pub fn is_same(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    #[inline]
    fn key(&self) -> &[u8] {
        postcard::from_bytes(&self.0).expect("a user starts with its name")
    }
}

impl Borrow<[u8]> for StoredUser {
    fn borrow(&self) -> &[u8] {
        self.key()
    }
}

impl Ord for StoredUser {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(other.key())
    }
}

impl PartialOrd for StoredUser {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for StoredUser {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for StoredUser {}

impl Serialize for StoredUser {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for StoredUser {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        postcard::from_bytes::<User>(bytes).map(|_| Self(bytes.into())).map_err(D::Error::custom)
    }
}

const MAX_NAME: usize = 1024;
const MAX_ROLES: usize = 256;
const MAX_BYTES: usize = 64 * 1024;

//! Who a client is, and which topics it may use. Enforcing the answers is the caller's job.

mod acl;
pub mod admin_token;
pub mod authority;
mod automatic_bans;
mod cache;
mod decision;
mod denial;
pub mod directory;
pub mod first_user;
mod hash;
mod hook;
mod hook_decisions;
mod http;
mod identity;
mod jwt;
mod listener_policy;
mod loader;
mod passwords;
mod peer;
mod policy;
mod pool;
mod principal;
mod rights;
mod rules;
mod scram;
#[cfg(test)]
mod tests;
mod verification;

pub(crate) use self::automatic_bans::AutomaticBans;
pub(crate) use self::denial::Denial;
pub(crate) use self::hash::{
    DEFAULT_ROUNDS, Hash, HashError, MAX_PASSWORD, ROUNDS, new_hash, new_password, random, sha256,
};
pub(crate) use self::http::HttpClient;
pub(crate) use self::identity::{Identity, StoredLogin};
pub(crate) use self::listener_policy::{ListenerPolicies, ListenerPolicy};
pub(crate) use self::loader::{LoadFault, read_password, read_secret};
pub(crate) use self::passwords::{check_hash, check_user_name, with_entry};
pub(crate) use self::peer::{Address, Certificate, Peer};
pub(crate) use self::policy::{AuthPolicy, Login};
pub(crate) use self::pool::hash_passwords;
pub(crate) use self::principal::{Contender, Principal, Renewal, StoredPrincipal};
pub(crate) use self::rights::Rights;
pub(crate) use self::rules::{Access, has_placeholder};
pub(crate) use self::scram::{Scram, ScramStep};

//! Checking a password against a hash, so that a reconnect is cheap and the time taken shows no user's existence.

use std::collections::BTreeSet;
use std::mem;

use parking_lot::RwLock;

use super::denial::Denial;
use super::hash::{Fingerprint, Hash, hmac_sha256};
use super::pool::POOL;

/// What a name that nobody has is checked against. It is always the same for a name, so that even among mixed hashes an
/// unknown name behaves like some known one.
pub(super) struct Decoy {
    /// Bytes that look random to a client, but stay the same across restarts, as a real salt does.
    pub keyed_hash: [u8; 32],
    pub hash: Hash,
}

impl Decoy {
    /// `key` is secret, and `hash_at` gives one of `count` hashes.
    pub fn choose(user: &str, key: &[u8], count: usize, hash_at: impl FnOnce(usize) -> Option<Hash>) -> Option<Self> {
        let keyed_hash @ [.., a, b, c, d] = hmac_sha256(key, user.as_bytes());
        let hash = hash_at((u32::from_le_bytes([a, b, c, d]) as usize).checked_rem(count)?)?;
        Some(Self { keyed_hash, hash })
    }
}

/// Gives the fingerprint of the user's hash, if the password matches that. A user without one costs as much.
pub(super) async fn verify(
    own: Result<Hash, Denial>,
    decoy: Option<Decoy>,
    password: &[u8],
) -> Result<Fingerprint, Denial> {
    let (hash, denial) = match (own, decoy) {
        (Ok(hash), _) => (hash, None),
        (Err(denial), Some(decoy)) => (decoy.hash, Some(denial)),
        (Err(denial), None) => return Err(denial),
    };
    let (fingerprint, is_own) = (hash.fingerprint(), denial.is_none());
    let digest = Fingerprint::of(&[&hmac_sha256(&fingerprint.0, password)]).0;
    let is_remembered = move || MATCHED.read().iter().any(|generation| generation.contains(&digest)) & is_own;
    let job = || {
        let password = password.to_vec();
        // Asking again spares the devices that queued up behind the first one to use a shared account.
        move || {
            let is_right = is_remembered() || (std::hint::black_box(hash.matches(&password)) && is_own);
            if is_right {
                remember(digest);
            }
            is_right
        }
    };
    if is_remembered() || POOL.run(job).await? { Ok(fingerprint) } else { Err(denial.unwrap_or(Denial::WrongPassword)) }
}

fn remember(digest: [u8; 16]) {
    let mut generations = MATCHED.write();
    let [younger, older] = &mut *generations;
    let forgotten = (younger.len() == GENERATION_SIZE).then(|| mem::replace(older, mem::take(younger)));
    younger.insert(digest);
    // Freeing takes a while, so the lock goes first.
    drop((generations, forgotten));
}

/// A quick digest of each password that has matched, keyed by its hash. A wrong password always costs the whole hash.
/// When the younger generation is full it replaces the older, whose passwords are then hashed afresh.
static MATCHED: RwLock<[BTreeSet<[u8; 16]>; 2]> = RwLock::new([BTreeSet::new(), BTreeSet::new()]);

const GENERATION_SIZE: usize = 2_000_000;

//! The forms of password hash: Mosquitto's three, and a SCRAM verifier that serves plain logins too.

use std::fmt;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use argon2::{Algorithm, Argon2, Params, Version};
use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

/// The directory stores it, so the order of variants and fields is a format.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Hash {
    /// `$6$salt$digest`, which is not the scheme of crypt(3).
    Sha512 {
        salt: Vec<u8>,
        #[serde(with = "serde_bytes")]
        digest: [u8; 64],
    },
    /// `$7$rounds$salt$digest`
    Pbkdf2 {
        rounds: NonZeroU32,
        salt: Vec<u8>,
        #[serde(with = "serde_bytes")]
        digest: [u8; 64],
    },
    /// `$argon2id$v=19$m=KiB,t=passes,p=lanes$salt$digest`
    Argon2 { costs: [u32; 3], salt: Vec<u8>, digest: Vec<u8> },
    /// `$scram-sha-256$rounds$salt$StoredKey$ServerKey`
    Scram(ScramKeys),
}

impl Hash {
    /// A verifier for plain and SCRAM logins, under a fresh salt. Slow on purpose.
    pub fn new(password: &[u8], rounds: NonZeroU32) -> Self {
        Self::Scram(ScramKeys::derive(&saslprep(password), &random::<SALT_LENGTH>(), rounds))
    }

    pub fn parse(text: &str) -> Result<Self, HashError> {
        Ok(match Vec::from_iter(text.split('$'))[..] {
            ["", "6", salt, digest] => Self::Sha512 { salt: decode(salt)?, digest: decode(digest)? },
            ["", "7", count, salt, digest] => {
                Self::Pbkdf2 { rounds: rounds(count)?, salt: decode(salt)?, digest: decode(digest)? }
            }
            ["", "argon2id", "v=19", costs, salt, digest] => {
                let (salt, digest): (Vec<u8>, Vec<u8>) = (decode(salt)?, decode(digest)?);
                if salt.len() < argon2::MIN_SALT_LEN || digest.len() < 16 {
                    return Err(HashError::Damaged);
                }
                Self::Argon2 { costs: argon2_costs(costs, digest.len())?, salt, digest }
            }
            ["", "scram-sha-256", count, salt, stored_key, server_key] => Self::Scram(ScramKeys {
                rounds: rounds(count)?,
                salt: decode(salt)?,
                stored_key: decode(stored_key)?,
                server_key: decode(server_key)?,
            }),
            ["", "6" | "7" | "argon2id" | "scram-sha-256", ..] => return Err(HashError::Damaged),
            _ => return Err(HashError::Unknown),
        })
    }

    /// Slow on purpose. The comparison takes constant time.
    pub fn matches(&self, password: &[u8]) -> bool {
        match self {
            Self::Sha512 { salt, digest } => {
                digest::digest(&digest::SHA512, &[password, salt].concat()).as_ref().ct_eq(digest).into()
            }
            Self::Pbkdf2 { rounds, salt, digest } => {
                pbkdf2::verify(pbkdf2::PBKDF2_HMAC_SHA512, *rounds, salt, password, digest).is_ok()
            }
            Self::Argon2 { costs: [memory, passes, lanes], salt, digest } => {
                let mut computed = vec![0; digest.len()];
                let outcome = Params::new(*memory, *passes, *lanes, Some(digest.len())).and_then(|params| {
                    Argon2::new(Algorithm::Argon2id, Version::V0x13, params).hash_password_into(
                        password,
                        salt,
                        &mut computed,
                    )
                });
                outcome.is_ok() && computed.ct_eq(digest).into()
            }
            Self::Scram(keys) => {
                let is_right = |form: &[u8]| {
                    ScramKeys::derive(form, &keys.salt, keys.rounds).stored_key.ct_eq(&keys.stored_key).into()
                };
                // The first release made its verifiers without SASLprep.
                let prepared = saslprep(password);
                is_right(&prepared) || (*prepared != *password && is_right(password))
            }
        }
    }

    pub fn serves_scram(&self) -> bool {
        matches!(self, Self::Scram(_))
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&[&postcard::to_stdvec(self).expect("a Vec takes anything")])
    }
}

/// As a password file has it.
impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let padded = |parts: &[&[u8]]| Vec::from_iter(parts.iter().map(|part| BASE64_STANDARD.encode(part))).join("$");
        match self {
            Self::Sha512 { salt, digest } => write!(f, "$6${}", padded(&[salt, digest])),
            Self::Pbkdf2 { rounds, salt, digest } => write!(f, "$7${rounds}${}", padded(&[salt, digest])),
            Self::Argon2 { costs: [memory, passes, lanes], salt, digest } => {
                write!(f, "$argon2id$v=19$m={memory},t={passes},p={lanes}${}", padded(&[salt, digest]).replace('=', ""))
            }
            Self::Scram(ScramKeys { rounds, salt, stored_key, server_key }) => {
                write!(f, "$scram-sha-256${rounds}${}", padded(&[salt, stored_key, server_key]))
            }
        }
    }
}

/// What a SCRAM server keeps (RFC 5802, section 3).
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ScramKeys {
    pub rounds: NonZeroU32,
    pub salt: Vec<u8>,
    pub stored_key: [u8; 32],
    pub server_key: [u8; 32],
}

impl ScramKeys {
    pub fn derive(password: &[u8], salt: &[u8], rounds: NonZeroU32) -> Self {
        let mut salted = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds, salt, password, &mut salted);
        let stored_key = sha256(&hmac_sha256(&salted, b"Client Key"));
        Self { rounds, salt: salt.into(), stored_key, server_key: hmac_sha256(&salted, b"Server Key") }
    }
}

/// The hash that `darter passwd` writes, under a fresh salt.
pub(crate) fn new_hash(password: &[u8], rounds: NonZeroU32) -> String {
    Hash::new(password, rounds).to_string()
}

/// 128 random bits. It starts with a letter, so that no spreadsheet takes it for a number.
pub(crate) fn new_password() -> String {
    format!("p{}", hex::encode(random::<16>()))
}

/// A password as a SCRAM client hashes it (RFC 4013). One that has no such form stays as it is.
fn saslprep(password: &[u8]) -> Vec<u8> {
    let prepared = str::from_utf8(password).ok().and_then(|text| stringprep::saslprep(text).ok());
    prepared.as_deref().filter(|text| !text.is_empty()).map_or(password, str::as_bytes).into()
}

/// Stands for a list of byte strings without revealing them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint(pub [u8; 16]);

impl Fingerprint {
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut context = digest::Context::new(&digest::SHA256);
        for part in parts {
            // With the lengths, no two lists run together into the same bytes.
            context.update(&(part.len() as u64).to_le_bytes());
            context.update(part);
        }
        Self(*context.finish().as_ref().first_chunk().expect("SHA-256 gives 32 bytes"))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum HashError {
    #[error("this is not a $6$, $7$, $argon2id$ or $scram-sha-256$ hash; set the password with darter passwd")]
    Unknown,
    #[error("the hash is damaged or cut short; set the password again with darter passwd")]
    Damaged,
    #[error("the hash is too costly: the limits are 10,000,000 rounds, or for Argon2 256 MiB and 64 passes")]
    TooCostly,
}

pub(crate) fn sha256(bytes: &[u8]) -> [u8; 32] {
    digest::digest(&digest::SHA256, bytes).as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

pub(super) fn hmac_sha256(key: &[u8], message: &[u8]) -> [u8; 32] {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message).as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

/// Straight from the kernel. AWS-LC's generator first spends tens of milliseconds on gathering entropy from CPU jitter.
pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the kernel supplies random bytes");
    bytes
}

fn decode<T: TryFrom<Vec<u8>>>(text: &str) -> Result<T, HashError> {
    let bytes = BASE64_STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok().filter(|bytes| !bytes.is_empty());
    bytes.and_then(|bytes| bytes.try_into().ok()).ok_or(HashError::Damaged)
}

fn rounds(text: &str) -> Result<NonZeroU32, HashError> {
    let rounds: NonZeroU32 = text.parse().map_err(|_| HashError::Damaged)?;
    if rounds.get() <= *ROUNDS.end() { Ok(rounds) } else { Err(HashError::TooCostly) }
}

fn argon2_costs(costs: &str, length: usize) -> Result<[u32; 3], HashError> {
    let cost = |name| {
        let value = costs.split(',').find_map(|part| part.strip_prefix(name));
        value.and_then(|value: &str| value.parse::<u32>().ok()).ok_or(HashError::Damaged)
    };
    let (memory, passes, lanes) = (cost("m=")?, cost("t=")?, cost("p=")?);
    if memory > 256 * 1024 || passes > 64 || lanes > Params::MAX_P_COST {
        return Err(HashError::TooCostly);
    }
    Params::new(memory, passes, lanes, Some(length)).map(|_| [memory, passes, lanes]).map_err(|_| HashError::Damaged)
}

/// A broker that restarts must hash once for each of its devices, all at the same moment. This keeps that to seconds
/// for 10,000 of them, where Argon2 would take minutes.
pub(crate) const DEFAULT_ROUNDS: NonZeroU32 = NonZeroU32::new(10_000).expect("not zero");

/// What may be written. RFC 7677 sets the floor.
pub(crate) const ROUNDS: RangeInclusive<u32> = 4096..=10_000_000;

/// The most that a CONNECT can carry.
pub(crate) const MAX_PASSWORD: usize = 65_535;

pub(super) const SALT_LENGTH: usize = 16;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_accepts_its_password_and_no_other() {
        let written = new_hash("grün: two".as_bytes(), DEFAULT_ROUNDS);
        for (password, hash) in VECTORS.into_iter().chain([("grün: two", &*written)]) {
            assert_eq!(Hash::parse(hash).unwrap().to_string(), hash);
            let hash = Hash::parse(hash).unwrap();
            assert!(hash.matches(password.as_bytes()), "{password}");
            assert!(!hash.matches(format!("{password}\0x").as_bytes()), "{password}");
        }
    }

    #[test]
    fn a_verifier_is_of_the_prepared_password_and_an_older_one_still_matches() {
        let Ok(Hash::Scram(keys)) = Hash::parse(&new_hash("m²x".as_bytes(), DEFAULT_ROUNDS)) else { panic!() };
        let derive = |password: &str| ScramKeys::derive(password.as_bytes(), &keys.salt, keys.rounds);
        assert_eq!(derive("m2x").stored_key, keys.stored_key);
        for keys in [derive("m2x"), derive("m²x")] {
            assert!(Hash::Scram(keys).matches("m²x".as_bytes()));
        }
    }

    #[test]
    fn a_hash_cut_anywhere_matches_nothing() {
        for (password, hash) in VECTORS {
            for end in 0..hash.trim_end_matches('=').len() {
                assert!(!Hash::parse(&hash[..end]).is_ok_and(|hash| hash.matches(password.as_bytes())));
            }
        }
    }

    #[test]
    fn faults_are_told_apart() {
        let fault = |text: &str| Hash::parse(text).err();
        assert_eq!(fault("hunter2"), Some(HashError::Unknown));
        assert_eq!(fault(&VECTORS[1].1.replace("$101$", "$0$")), Some(HashError::Damaged));
        assert_eq!(fault(&VECTORS[1].1.replace("$101$", "$4000000000$")), Some(HashError::TooCostly));
        assert_eq!(fault(&VECTORS[2].1.replace("m=64", "m=4000000")), Some(HashError::TooCostly));
    }

    /// Made with Python's hashlib and the reference implementation of Argon2.
    const VECTORS: [(&str, &str); 3] = [
        (
            "six",
            "$6$RFcb0OG17N3qc2jK$8OqWaeDDtcDcSFQ5owsX4CjMfmI/G7FfJttp4L3ar05r3/r4h51Gdt0JNNtJR32i7I5Ws1v9DoNYLevUx/tnUQ==",
        ),
        (
            "seven",
            "$7$101$p3FX8Z2KKmdWHMsn$tRLBrsbJmocDwlOgAcArS2yzRIXS1iHJ+YlaUFYTQpFATmQnQ0r8zPbNu8VAMRuNV9l/JNwBhygfnY6wvP+DNA==",
        ),
        ("argon", "$argon2id$v=19$m=64,t=2,p=2$2wzXW0pgLVjuk8G1fvvJyQ$yGA3XLZ/AkyVoY6zoVBcpgwBSMSd/gwJqXpvCgQ10Rk"),
    ];
}

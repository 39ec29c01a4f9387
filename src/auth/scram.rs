//! The server's side of SCRAM-SHA-256 (RFC 5802 and RFC 7677), for CONNECT and for re-authentication.

use std::mem;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use subtle::ConstantTimeEq;

use super::denial::{Denial, ScramError};
use super::hash::{DEFAULT_ROUNDS, Fingerprint, Hash, SALT_LENGTH, ScramKeys, hmac_sha256, random, sha256};
use super::identity::{Identity, Proof};
use super::policy::AuthPolicy;

/// One exchange. The client does the slow hashing, so each step takes microseconds.
pub(crate) struct Scram {
    required_user: Option<Box<str>>,
    server_nonce: String,
    state: State,
}

/// What to send after a step, as Authentication Data.
#[derive(Debug)]
pub(crate) enum ScramStep {
    /// In an AUTH with Continue authentication.
    Continue(Vec<u8>),
    /// In the CONNACK, or in an AUTH with Success.
    Done(Identity, Vec<u8>),
}

enum State {
    New,
    /// The client opened without data, and was asked for its first message.
    Prompted,
    Challenged(Box<Challenge>),
    Ended,
}

struct Challenge {
    user: String,
    /// The account's keys, or the denial that is held back until the end so that unknown users look like known ones.
    account: Result<(ScramKeys, Fingerprint), Denial>,
    /// How the client's final message must start: its header again, and both nonces.
    final_start: String,
    /// The two first messages, as they enter the signatures.
    transcript: String,
}

impl Scram {
    /// `required_user` is the name that the connection has already, from a certificate or an earlier login.
    pub fn new(policy: &AuthPolicy, method: &str, required_user: Option<&str>) -> Result<Self, Denial> {
        if method != "SCRAM-SHA-256" || !policy.has_hashes() {
            return Err(Denial::BadMethod);
        }
        let server_nonce = BASE64_STANDARD.encode(random::<18>());
        Ok(Self { required_user: required_user.map(Box::from), server_nonce, state: State::New })
    }

    /// Takes the client's next Authentication Data, which is empty if absent. A denial ends the exchange.
    pub fn step(&mut self, policy: &AuthPolicy, data: &[u8]) -> Result<ScramStep, Denial> {
        let state = mem::replace(&mut self.state, State::Ended);
        let message = str::from_utf8(data).ok().filter(|text| text.len() <= MAX_MESSAGE && !text.contains('\0'));
        let message = message.ok_or(ScramError::Malformed)?;
        match state {
            State::New if message.is_empty() => {
                self.state = State::Prompted;
                Ok(ScramStep::Continue(Vec::new()))
            }
            State::New | State::Prompted => self.challenge(policy, message),
            State::Challenged(challenge) => challenge.verify(policy, message),
            State::Ended => Err(ScramError::Malformed.into()),
        }
    }

    fn challenge(&mut self, policy: &AuthPolicy, message: &str) -> Result<ScramStep, Denial> {
        let first = ClientFirst::parse(message)?;
        if self.required_user.as_ref().is_some_and(|required| **required != first.user) {
            return Err(ScramError::OtherUser.into());
        }
        let account = policy.hash_of(&first.user).and_then(|hash| match (hash.fingerprint(), hash) {
            (fingerprint, Hash::Scram(keys)) => Ok((keys, fingerprint)),
            _ => Err(ScramError::NoVerifier.into()),
        });
        let decoy = policy.decoy(&first.user);
        let keyed_hash = decoy.as_ref().map_or_else(|| sha256(first.user.as_bytes()), |decoy| decoy.keyed_hash);
        let (salt, rounds) = match (&account, decoy.map(|decoy| decoy.hash)) {
            (Ok((keys, _)), _) => (&keys.salt[..], keys.rounds),
            (Err(_), Some(Hash::Scram(decoy))) => (&keyed_hash[..SALT_LENGTH], decoy.rounds),
            (Err(_), _) => (&keyed_hash[..SALT_LENGTH], DEFAULT_ROUNDS),
        };

        let nonce = format!("{}{}", first.nonce, self.server_nonce);
        let reply = format!("r={nonce},s={},i={rounds}", BASE64_STANDARD.encode(salt));
        self.state = State::Challenged(Box::new(Challenge {
            final_start: format!("c={},r={nonce},", BASE64_STANDARD.encode(first.header)),
            transcript: format!("{},{reply}", first.bare),
            user: first.user,
            account,
        }));
        Ok(ScramStep::Continue(reply.into_bytes()))
    }
}

impl Challenge {
    fn verify(self, policy: &AuthPolicy, message: &str) -> Result<ScramStep, Denial> {
        let (signed, proof) = message.rsplit_once(",p=").ok_or(ScramError::Malformed)?;
        let proof = BASE64_STANDARD.decode(proof).ok().and_then(|proof| <[u8; 32]>::try_from(proof).ok());
        let proof = proof.ok_or(ScramError::Malformed)?;
        if !message.starts_with(&self.final_start) {
            return Err(ScramError::OtherExchange.into());
        }

        let transcript = format!("{},{signed}", self.transcript);
        let stored_key = self.account.as_ref().map_or([0; 32], |(keys, _)| keys.stored_key);
        let signature = hmac_sha256(&stored_key, transcript.as_bytes());
        let client_key: [u8; 32] = std::array::from_fn(|index| proof[index] ^ signature[index]);
        let proven = sha256(&client_key).ct_eq(&stored_key);
        let (keys, fingerprint) = self.account?;
        if !bool::from(proven) {
            return Err(Denial::WrongPassword);
        }
        // A reload or a change to the directory may have come between the two steps.
        policy.check_account(&self.user, fingerprint)?;
        let reply = format!("v={}", BASE64_STANDARD.encode(hmac_sha256(&keys.server_key, transcript.as_bytes())));
        Ok(ScramStep::Done(Identity::new(&self.user, Proof::Password(fingerprint)), reply.into_bytes()))
    }
}

struct ClientFirst<'a> {
    /// The GS2 header, with its last comma.
    header: &'a str,
    bare: &'a str,
    user: String,
    nonce: &'a str,
}

impl<'a> ClientFirst<'a> {
    fn parse(message: &'a str) -> Result<Self, ScramError> {
        let (binding, rest) = message.split_once(',').ok_or(ScramError::Malformed)?;
        let (acting_as, bare) = rest.split_once(',').ok_or(ScramError::Malformed)?;
        match binding {
            "n" | "y" => {}
            _ if binding.starts_with("p=") => return Err(ScramError::ChannelBinding),
            _ => return Err(ScramError::Malformed),
        }
        let mut attributes = bare.split(',');
        let mut next = |name| attributes.next()?.strip_prefix(name).filter(|value: &&str| !value.is_empty());
        let (name, nonce) = next("n=").zip(next("r=")).ok_or(ScramError::Malformed)?;
        let escapes_are_valid = name.split('=').skip(1).all(|rest| rest.starts_with("2C") || rest.starts_with("3D"));
        if !escapes_are_valid || !nonce.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(ScramError::Malformed);
        }
        if !acting_as.is_empty() && acting_as.strip_prefix("a=") != Some(name) {
            return Err(ScramError::OtherUser);
        }
        let user = name.replace("=2C", ",").replace("=3D", "=");
        Ok(Self { header: &message[..message.len() - bare.len()], bare, user, nonce })
    }
}

/// Bounds what an exchange holds before the client has proved anything.
const MAX_MESSAGE: usize = 4096;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auth::tests::{entry, policy};

    #[test]
    fn the_example_of_rfc_7677_succeeds_with_or_without_initial_data() {
        for opening in [&[""][..], &[]] {
            let (policy, mut scram) = start(None);
            for message in opening {
                assert_eq!(reply(scram.step(&policy, message.as_bytes())), "");
            }
            assert_eq!(
                reply(scram.step(&policy, FIRST.as_bytes())),
                format!("r=rOprNGfwEbeRWgbNEkqO{NONCE},s={SALT},i=4096")
            );
            let Ok(ScramStep::Done(identity, data)) = scram.step(&policy, FINAL.as_bytes()) else { panic!("refused") };
            assert_eq!(data, b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
            assert!(identity.user() == Some("user") && identity.owner().is_some() && policy.recheck(&identity).is_ok());
            assert!(scram.step(&policy, FINAL.as_bytes()).is_err());
        }
    }

    #[test]
    fn changing_any_byte_of_either_message_fails() {
        let both = format!("{FIRST}{FINAL}").into_bytes();
        for index in 0..both.len() {
            let (policy, mut scram) = start(None);
            let mut changed = both.clone();
            changed[index] ^= 1;
            let (first, last) = changed.split_at(FIRST.len());
            assert!(scram.step(&policy, first).and_then(|_| scram.step(&policy, last)).is_err(), "{index}");
        }
    }

    #[test]
    fn a_recorded_exchange_cannot_be_replayed() {
        let (policy, _) = start(None);
        let mut scram = Scram::new(&policy, "SCRAM-SHA-256", None).unwrap();
        scram.step(&policy, FIRST.as_bytes()).unwrap();
        assert!(matches!(scram.step(&policy, FINAL.as_bytes()), Err(Denial::Scram(ScramError::OtherExchange))));
    }

    #[test]
    fn an_unknown_user_gets_a_steady_challenge_and_fails_only_at_the_end() {
        let challenges = [(); 2].map(|()| {
            let (policy, mut scram) = start(None);
            let challenge = reply(scram.step(&policy, FIRST.replace("user", "nobody").as_bytes()));
            assert!(matches!(scram.step(&policy, FINAL.as_bytes()), Err(Denial::UnknownUser)));
            challenge
        });
        assert_eq!(challenges[0], challenges[1]);
        assert!(challenges[0].ends_with("==,i=4096") && !challenges[0].contains(SALT));
    }

    #[test]
    fn the_user_and_the_password_must_stay_the_same() {
        let (before, mut scram) = start(Some("other"));
        assert!(matches!(scram.step(&before, FIRST.as_bytes()), Err(Denial::Scram(ScramError::OtherUser))));

        let (before, mut scram) = start(Some("user"));
        scram.step(&before, FIRST.as_bytes()).unwrap();
        let after = policy("password_file = 'p'", &[("p", &entry("user", "new"))]);
        assert!(matches!(scram.step(&after, FINAL.as_bytes()), Err(Denial::PasswordChanged)));
    }

    #[test]
    fn other_methods_and_listeners_without_a_password_file_give_0x8c() {
        let code =
            |policy: &AuthPolicy, method| Scram::new(policy, method, None).err().map(|denial| denial.reason_code());
        assert_eq!(code(&start(None).0, "SCRAM-SHA-1"), Some(0x8C));
        assert_eq!(code(&policy("", &[]), "SCRAM-SHA-256"), Some(0x8C));
    }

    #[test]
    fn the_first_message_is_read_by_its_grammar() {
        let user = |message| ClientFirst::parse(message).map(|first| first.user);
        assert_eq!(user("y,a=a=2Cb=3D2C,n=a=2Cb=3D2C,r=x,z=extension"), Ok("a,b=2C".into()));
        assert_eq!(user("p=tls-unique,,n=a,r=x"), Err(ScramError::ChannelBinding));
        assert_eq!(user("n,a=admin,n=a,r=x"), Err(ScramError::OtherUser));
        for message in ["n,,m=must,n=a,r=x", "n,,n=a=b,r=x", "n,,n=,r=x", "n,,n=a,r=", "n,,n=a"] {
            assert_eq!(user(message), Err(ScramError::Malformed), "{message}");
        }
    }

    fn start(required_user: Option<&str>) -> (AuthPolicy, Scram) {
        let keys = ScramKeys::derive(b"pencil", &BASE64_STANDARD.decode(SALT).unwrap(), 4096.try_into().unwrap());
        let [stored, server] = [keys.stored_key, keys.server_key].map(|key| BASE64_STANDARD.encode(key));
        let policy =
            policy("password_file = 'p'", &[("p", &format!("user:$scram-sha-256$4096${SALT}${stored}${server}"))]);
        let scram = Scram::new(&policy, "SCRAM-SHA-256", required_user).unwrap();
        (policy, Scram { server_nonce: NONCE.into(), ..scram })
    }

    fn reply(step: Result<ScramStep, Denial>) -> String {
        let Ok(ScramStep::Continue(data)) = step else { panic!("{step:?}") };
        String::from_utf8(data).unwrap()
    }

    const SALT: &str = "W22ZaJ0SNY7soEsUEjb6gQ==";
    const NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const FIRST: &str = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
    const FINAL: &str =
        "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
}

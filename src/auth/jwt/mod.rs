//! JSON Web Tokens as passwords (RFC 7519).
//!
//! `jsonwebtoken` checks signatures and parses key sets, but its `decode` is unfit: that reports an unknown algorithm
//! as bad JSON and a time out of range as missing, has one leeway for `exp` and `nbf`, and accepts a list as `iss`.

mod key;
mod remote;

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value};

use self::key::{Key, KeySet, usual_name};
use crate::auth::denial::{Denial, TokenError};
use crate::auth::hash::Fingerprint;
use crate::auth::identity::{Identity, Proof, TokenRights};
use crate::auth::loader::{LoadWarning, Loader};
use crate::auth::pool::POOL;
use crate::auth::rules::{Effect, Rule, Rules};
use crate::config::{Claims, Jwt};

pub(super) use self::key::KeyError;
pub(super) use self::remote::RemoteKeySet;

pub(super) struct Verifier {
    keys: Vec<Key>,
    pub key_set: Option<Arc<RemoteKeySet>>,
    claims: Claims,
    claims_text: String,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<IgnoredAny>,
}

impl Verifier {
    pub fn load(settings: &Jwt, fetched: &[Arc<RemoteKeySet>], loader: &mut Loader) -> Self {
        let mut keys = Vec::new();
        keys.extend(settings.secret.as_ref().and_then(|secret| loader.secret(secret, |text| Ok(Key::secret(text)?))));
        if let Some((file, text)) = settings.public_key_file.as_ref().and_then(|file| Some((file, loader.text(file)?)))
        {
            Key::from_pem(&text).map_or_else(|error| loader.fail(file, None, error), |parsed| keys.extend(parsed));
        }
        if let Some((file, text)) = settings.jwks_file.as_ref().and_then(|file| Some((file, loader.text(file)?))) {
            match KeySet::parse(&text, true) {
                Ok(set) => {
                    keys.extend(set.keys);
                    for (number, cause) in set.skipped {
                        loader.warn(file, None, LoadWarning::SkippedKey(number, cause));
                    }
                }
                Err(error) => loader.fail(file, None, error),
            }
        }
        let key_set = settings.jwks_url.as_ref().map(|url| RemoteKeySet::load(url, fetched, loader));
        Self { keys, key_set, claims: settings.claims.clone(), claims_text: format!("{:?}", settings.claims) }
    }

    pub async fn authenticate(self: &Arc<Self>, token: &[u8]) -> Result<Identity, Denial> {
        let check = |fetched: Arc<Vec<Key>>| {
            POOL.run(move || {
                let (verifier, token) = (self.clone(), token.to_vec());
                move || verifier.verify(&token, &fetched, SystemTime::now())
            })
        };
        let fetched = self.fetched();
        match (check(fetched.clone()).await?, &self.key_set) {
            (Err(TokenError::Signature), Some(key_set)) if !names_one_of(token, &fetched) => {
                if key_set.refresh(fetched.clone()).await {
                    Ok(check(self.fetched()).await??)
                } else {
                    Err(if fetched.is_empty() { Denial::NoKeysYet } else { TokenError::Signature.into() })
                }
            }
            (outcome, _) => Ok(outcome?),
        }
    }

    fn fetched(&self) -> Arc<Vec<Key>> {
        self.key_set.as_ref().map(|key_set| key_set.keys.load_full()).unwrap_or_default()
    }

    /// It also covers the settings for claims, so a change to either withdraws the logins that the key admitted.
    fn fingerprint(&self, key: &Key) -> Fingerprint {
        Fingerprint::of(&[&key.fingerprint().0, self.claims_text.as_bytes()])
    }

    fn verify(&self, token: &[u8], fetched: &[Key], now: SystemTime) -> Result<Identity, TokenError> {
        let token = str::from_utf8(token).map_err(|_| TokenError::Malformed)?;
        let (signed, signature) = token.rsplit_once('.').ok_or(TokenError::Malformed)?;
        let (header, claims) = signed.split_once('.').ok_or(TokenError::Malformed)?;
        let header: Header = decode(header)?;
        let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).map_err(|_| TokenError::Malformed)?;
        if header.crit.is_some() {
            return Err(TokenError::CriticalExtension); // RFC 7515, section 4.1.11
        }
        let algorithm = usual_name(&header.alg).parse().map_err(|_| TokenError::Signature)?;
        let signer =
            self.keys.iter().chain(fetched).find(|key| {
                key.may_be(header.kid.as_deref()) && key.verifies(algorithm, signed.as_bytes(), &signature)
            });
        let key = self.fingerprint(signer.ok_or(TokenError::Signature)?);

        let claims: Map<String, Value> = decode(claims)?;
        let expires = time(&claims, "exp")?.ok_or_else(|| TokenError::Claim("exp".into()))?;
        if now >= expires {
            return Err(TokenError::Expired);
        }
        if time(&claims, "nbf")?.is_some_and(|start| start > now + CLOCK_SKEW) {
            return Err(TokenError::NotYetValid);
        }
        self.check_issuer_and_audience(&claims)?;
        let user = claims.get(&self.claims.user).and_then(Value::as_str);
        let user = user.filter(|user| (1..=usize::from(u16::MAX)).contains(&user.len()) && !user.contains('\0'));
        let user = user.ok_or_else(|| TokenError::Claim(self.claims.user.clone()))?;
        let rights = TokenRights { rules: self.rules(&claims)?.map(Arc::new), roles: self.roles(&claims)? };
        Ok(Identity::new(user, Proof::Token { key, expires, claims: rights }))
    }

    pub fn recheck(&self, key: Fingerprint, expires: SystemTime, now: SystemTime) -> Result<(), Denial> {
        if now >= expires {
            return Err(TokenError::Expired.into());
        }
        let is_kept = self.keys.iter().chain(&*self.fetched()).any(|other| self.fingerprint(other) == key);
        is_kept.then_some(()).ok_or(Denial::LoginWithdrawn)
    }

    fn check_issuer_and_audience(&self, claims: &Map<String, Value>) -> Result<(), TokenError> {
        if self.claims.issuer.as_ref().is_some_and(|issuer| claims.get("iss").is_none_or(|named| named != issuer)) {
            return Err(TokenError::Issuer);
        }
        // A token that names an audience is for that audience alone (RFC 7519, section 4.1.3).
        let for_us = match (&self.claims.audience, claims.get("aud")) {
            (Some(audience), Some(Value::Array(named))) => named.iter().any(|named| named == audience),
            (Some(audience), Some(named)) => named == audience,
            (ours, named) => ours.is_none() && named.is_none(),
        };
        for_us.then_some(()).ok_or(TokenError::Audience)
    }

    /// The claim is a list of names, or one text with spaces between them, as `scope` is.
    fn roles(&self, claims: &Map<String, Value>) -> Result<Option<Box<[String]>>, TokenError> {
        let Some(name) = &self.claims.roles else { return Ok(None) };
        let nested = name.starts_with('/').then(|| Value::Object(claims.clone()));
        let Some(claim) = nested.as_ref().map_or_else(|| claims.get(name), |all| all.pointer(name)) else {
            return Ok(None);
        };
        let roles = match claim {
            Value::String(names) => Some(names.split_whitespace().map(String::from).collect()),
            list => list.as_array().and_then(|list| list.iter().map(|role| role.as_str().map(String::from)).collect()),
        };
        roles.map(Some).ok_or_else(|| TokenError::Claim(name.clone()))
    }

    /// `None` if the token has no list of filters.
    fn rules(&self, claims: &Map<String, Value>) -> Result<Option<Rules>, TokenError> {
        let mut rules = None;
        for (name, effect) in [(&self.claims.publish, Effect::Write), (&self.claims.subscribe, Effect::Read)] {
            let Some(filters) = claims.get(name) else { continue };
            let faulty = || TokenError::Claim(name.clone());
            let rules: &mut Rules = rules.get_or_insert_default();
            for filter in filters.as_array().ok_or_else(faulty)? {
                let filter = filter.as_str().ok_or_else(faulty)?.into();
                rules.add(Rule { effect, filter, is_pattern: false, line: None }).map_err(|_| faulty())?;
            }
        }
        Ok(rules)
    }
}

/// Whether a password has the shape of a token: three parts, of which the first encodes a JSON object.
pub(super) fn is_token(password: &[u8]) -> bool {
    let parts = Vec::from_iter(password.splitn(4, |&byte| byte == b'.'));
    matches!(parts[..], [header, _, _] if BASE64_URL_SAFE_NO_PAD.decode(header).is_ok_and(|json| json.starts_with(b"{")))
}

/// Whether the token's `kid` is that of one of `keys`.
fn names_one_of(token: &[u8], keys: &[Key]) -> bool {
    let header = str::from_utf8(token).ok().and_then(|token| decode::<Header>(token.split('.').next()?).ok());
    header.and_then(|header| header.kid).is_some_and(|id| keys.iter().any(|key| key.is_named(&id)))
}

fn decode<T: DeserializeOwned>(part: &str) -> Result<T, TokenError> {
    let json = BASE64_URL_SAFE_NO_PAD.decode(part).map_err(|_| TokenError::Malformed)?;
    serde_json::from_slice(&json).map_err(|_| TokenError::Malformed)
}

fn time(claims: &Map<String, Value>, name: &str) -> Result<Option<SystemTime>, TokenError> {
    let Some(claim) = claims.get(name) else { return Ok(None) };
    let seconds = claim.as_f64().ok_or_else(|| TokenError::Claim(name.into()))?;
    Ok(Some(UNIX_EPOCH + Duration::from_secs_f64(seconds.clamp(0.0, MAX_SECONDS))))
}

/// How far the issuer's clock may run ahead. It does not extend a token's life.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// The start of the year 2200, beyond which arithmetic on times could overflow.
const MAX_SECONDS: f64 = 7_258_118_400.0;

use std::time::{Duration, UNIX_EPOCH};

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use super::Access::{Read, Write};
use super::*;
use crate::auth::denial::TokenError;

#[tokio::test]
async fn every_algorithm_verifies_against_pem_and_jwks_and_only_its_own_content() {
    // Public keys, and tokens that PyJWT signed with them.
    let text = include_str!("signed.json");
    let fixture: Value = serde_json::from_str(text).unwrap();
    let pem = fixture["pem"].as_str().unwrap();
    for policy in [policy("jwt.public_key_file = 'k'", &[("k", pem)]), policy("jwt.jwks_file = 'k'", &[("k", text)])] {
        for (algorithm, token) in fixture["tokens"].as_object().unwrap() {
            let token = token.as_str().unwrap();
            assert_eq!(policy.authenticate(login("", token)).await.unwrap().user(), Some("ann"), "{algorithm}");
            let forged = token.replace(token.split('.').nth(1).unwrap(), &encode(&claims(json!({ "sub": "root" }))));
            assert_eq!(refusal(&policy, &forged).await, TokenError::Signature, "{algorithm}");
        }
        let keyed_with_the_public_key = sign(pem, json!({ "alg": "HS256" }), claims(json!({})));
        assert_eq!(refusal(&policy, &keyed_with_the_public_key).await, TokenError::Signature);
    }
}

#[tokio::test]
async fn a_jwk_may_be_padded_is_held_to_its_algorithm_and_must_be_complete() {
    let padded = BASE64_URL_SAFE_NO_PAD.encode(SECRET) + "==";
    let set = |key: Value| json!({ "keys": [{ "kty": "OKP", "crv": "Ed448", "x": "" }, key] }).to_string();
    let load = |key| load(false, "jwt.jwks_file = 'k'", &[("k", &set(key))]).map(|(policy, _)| policy);
    let only = |algorithm: &str| load(json!({ "kty": "oct", "k": padded, "alg": algorithm })).unwrap();
    assert!(only("HS256").authenticate(login("", &token(json!({})))).await.is_ok());
    assert_eq!(refusal(&only("HS512"), &token(json!({}))).await, TokenError::Signature);
    for incomplete in [json!({ "kty": "RSA", "e": "AQAB" }), json!({ "kty": "EC", "crv": "P-256", "x": "AQAB" })] {
        assert_starts(&load(incomplete).err().unwrap(), &["k: a key is damaged"]);
    }
}

#[tokio::test]
async fn each_claim_is_checked() {
    let policy = with_secret("jwt.issuer = 'us'\njwt.audience = 'mqtt'");
    let cases = [
        (json!({ "exp": 1 }), TokenError::Expired),
        (json!({ "exp": -1e300 }), TokenError::Expired),
        (json!({ "exp": null }), TokenError::Claim("exp".into())),
        (json!({ "nbf": 1e300 }), TokenError::NotYetValid),
        (json!({ "iss": "them" }), TokenError::Issuer),
        (json!({ "iss": null }), TokenError::Issuer),
        (json!({ "aud": ["web"] }), TokenError::Audience),
        (json!({ "aud": null }), TokenError::Audience),
        (json!({ "sub": "" }), TokenError::Claim("sub".into())),
        (json!({ "publish": "#" }), TokenError::Claim("publish".into())),
        (json!({ "subscribe": ["a#"] }), TokenError::Claim("subscribe".into())),
    ];
    let valid = json!({ "iss": "us", "aud": ["web", "mqtt"] });
    for (change, error) in cases {
        assert_eq!(refusal(&policy, &token(merged(valid.clone(), change))).await, error);
    }
    assert_eq!(refusal(&with_secret(""), &token(valid.clone())).await, TokenError::Audience);

    let identity = policy.authenticate(login("root", &token(valid))).await.unwrap();
    assert_eq!((identity.user(), identity.expires()), (Some("ann"), Some(UNIX_EPOCH + Duration::from_secs(EXPIRY))));
}

#[tokio::test]
async fn the_header_cannot_waive_the_signature() {
    let policy = with_secret("");
    let unsigned = format!("{}.{}.", encode(&json!({ "alg": "none" })), encode(&claims(json!({}))));
    assert_eq!(refusal(&policy, &unsigned).await, TokenError::Signature);
    let critical = sign(SECRET, json!({ "alg": "HS256", "crit": ["b64"] }), claims(json!({})));
    assert_eq!(refusal(&policy, &critical).await, TokenError::CriticalExtension);
    assert!(matches!(policy.authenticate(login("ann", "a.b.c")).await, Err(Denial::NotAToken)));
}

#[tokio::test]
async fn rights_in_a_token_replace_the_acl() {
    let policy = with_secret("acl_file = 'acl'");
    let rights =
        async |claims| policy.rights(&policy.authenticate(login("", &token(claims))).await.unwrap(), None, "c");
    let claimed = rights(json!({ "publish": ["up/#"] })).await;
    assert!(
        claimed.allows(Write, b"up/1")
            && !claimed.allows(Write, b"acl/ann")
            && !claimed.explain_subscription("#").is_allowed()
    );
    let unclaimed = rights(json!({})).await;
    assert!(unclaimed.allows(Write, b"acl/ann") && !unclaimed.allows(Write, b"up/1"));
    assert!(policy.rights(&Identity::stored(Some("ann"), None), None, "c").allows(Read, b"unknown/until/she/returns"));
}

#[tokio::test]
async fn a_reload_withdraws_tokens_with_their_key_or_claim_settings() {
    let identity = with_secret("").authenticate(login("", &token(json!({})))).await.unwrap();
    assert!(with_secret("acl_file = 'acl'").recheck(&identity).is_ok());
    let rotated = policy("jwt.secret_file = 's'", &[("s", &SECRET.to_uppercase())]);
    for policy in [rotated, with_secret("jwt.issuer = 'us'"), policy("", &[])] {
        assert!(matches!(policy.recheck(&identity), Err(Denial::LoginWithdrawn)));
    }
}

#[test]
fn unusable_keys_are_faults() {
    let auth = "jwt = { secret_file = 's', public_key_file = 's', jwks_file = 's' }";
    let faults = load(false, auth, &[("s", "short")]).err().unwrap();
    assert_starts(&faults, &["s: a JWT secret must be", "s: the file holds no BEGIN", "s: the file is not a JSON Web"]);
    let faults = load(false, "jwt.secret_env = 'DARTER_UNSET'", &[]).err().unwrap();
    assert_starts(&faults, &["$DARTER_UNSET: the environment variable is not set"]);
}

fn with_secret(more: &str) -> AuthPolicy {
    policy(&format!("jwt.secret_file = 's'\n{more}"), &[("s", &format!("{SECRET}\r\n")), ("acl", "pattern acl/%u")])
}

async fn refusal(policy: &AuthPolicy, token: &str) -> TokenError {
    match policy.authenticate(login("", token)).await {
        Err(Denial::Token(error)) => error,
        other => panic!("{other:?}"),
    }
}

fn token(changes: Value) -> String {
    sign(SECRET, json!({ "alg": "HS256" }), claims(changes))
}

/// A null removes the claim.
fn claims(changes: Value) -> Value {
    let mut claims = merged(json!({ "sub": "ann", "exp": EXPIRY }), changes);
    claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    claims
}

fn merged(mut object: Value, changes: Value) -> Value {
    object.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    object
}

fn sign(secret: &str, header: Value, claims: Value) -> String {
    let signed = format!("{}.{}", encode(&header), encode(&claims));
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), signed.as_bytes());
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(tag))
}

fn encode(value: &Value) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(value.to_string())
}

const SECRET: &str = "thirty-two bytes or a few more than that";
const EXPIRY: u64 = 7_000_000_000;

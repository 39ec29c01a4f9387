//! Who may use which route. The roles are read from the API's description, so the two cannot differ.

use std::collections::HashMap;
use std::future::pending;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, HttpBody};
use axum::extract::{MatchedPath, Request, State};
use axum::http::Method;
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::Response;
use futures_util::StreamExt;
use parking_lot::Mutex;
use serde_json::Value;
use subtle::ConstantTimeEq;
use tokio::time::sleep;
use tracing::{debug, warn};

use super::auditing::{entry_for, record_refusal};
use super::caller::{Caller, Origin};
use super::capacity::CloseSignal;
use super::error::ApiError;
use super::state::AdminState;
use crate::auth::directory::{OperatorRole, Token};
use crate::auth::{Address, admin_token};
use crate::base::Timestamp;
use crate::config;
use crate::storage::audit::Series;

pub(super) struct Guard {
    admin: Arc<AdminState>,
    /// Absent on the control socket.
    settings: Option<config::Admin>,
    /// By method and path. `None` is for a route that needs no token.
    roles: HashMap<(String, String), Option<OperatorRole>>,
    /// When each address last gave a wrong token, and how many it has given in a row.
    failures: Mutex<HashMap<IpAddr, (Instant, u32)>>,
}

/// Why a request has no caller. It is for the log and the audit trail, and the sender is not told.
#[derive(Debug, thiserror::Error)]
enum BadToken {
    #[error("the request has no token")]
    Missing,
    #[error("the token is wrong")]
    Wrong,
    #[error("the token {0} has expired")]
    Expired(String),
}

pub(super) async fn check(
    State(guard): State<Arc<Guard>>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let Some(needed) = guard.role_for(&request) else { return Ok(next.run(request).await) };
    let (caller, digest) = match *request.extensions().get().expect("the listeners add it") {
        Origin::ControlSocket(credentials) => (Caller::local(credentials), None),
        Origin::Port(address) => match guard.authenticate(&request, address) {
            Ok(known) => known,
            Err(cause) => return Err(guard.turn_away(request, address, cause).await),
        },
    };
    if caller.role < needed {
        let refusal = ApiError::Role { has: caller.role, needed };
        record_refusal(&guard.admin, Series::Refusals, entry_for(&request, &caller.who, &caller.from), &refusal).await;
        return Err(refusal);
    }
    let close = request.extensions().get::<CloseSignal>().cloned().unwrap_or_default();
    request.extensions_mut().insert(caller);
    let response = next.run(request).await;
    Ok(match digest.filter(|_| response.body().size_hint().exact().is_none()) {
        Some(digest) => response.map(|body| guard.while_valid(digest, body, close)),
        None => response,
    })
}

impl Guard {
    /// `paths` is that part of the OpenAPI description.
    pub fn new(admin: Arc<AdminState>, settings: Option<config::Admin>, paths: &Value) -> Arc<Self> {
        let mut roles = HashMap::new();
        for (path, operations) in paths.as_object().into_iter().flatten() {
            for (method, operation) in operations.as_object().into_iter().flatten() {
                let security = &operation["security"][0];
                let declared = serde_json::from_value(security["token"][0].clone()).unwrap_or(OperatorRole::Admin);
                let is_open = security.as_object().is_some_and(|schemes| schemes.is_empty())
                    || (path == "/metrics" && settings.as_ref().is_some_and(|settings| settings.open_metrics));
                roles.insert((method.to_uppercase(), path.clone()), (!is_open).then_some(declared));
            }
        }
        Arc::new(Self { admin, settings, roles, failures: Mutex::default() })
    }

    /// What is not described is the description itself, or does not exist.
    fn role_for(&self, request: &Request) -> Option<OperatorRole> {
        let method = if request.method() == Method::HEAD { &Method::GET } else { request.method() };
        let path = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
        self.roles.get(&(method.to_string(), path.into())).copied().unwrap_or(Some(OperatorRole::Viewer))
    }

    /// Also gives the digest of a named token.
    fn authenticate(&self, request: &Request, address: SocketAddr) -> Result<(Caller, Option<[u8; 32]>), BadToken> {
        let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let given = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, given)| given.trim());
        let given = given.filter(|given| !given.is_empty()).ok_or(BadToken::Missing)?;
        let own = self.settings.as_ref().map(|settings| admin_token::read(&settings.token));
        let own =
            own.and_then(|token| token.inspect_err(|cause| debug!(%cause, "the admin token is not accepted")).ok());
        let (who, role, digest) = if own.is_some_and(|own| own.as_bytes().ct_eq(given.as_bytes()).into()) {
            ("admin token".into(), OperatorRole::Admin, None)
        } else {
            let Token { name, role, digest, .. } = self.named(Token::digest_of(given))?;
            (name, role, Some(digest))
        };
        self.failures.lock().remove(&address.ip());
        Ok((Caller { who, from: Address::of(address).to_string(), role }, digest))
    }

    fn named(&self, digest: [u8; 32]) -> Result<Token, BadToken> {
        let token = self.admin.directory().read().tokens.values().find(|token| token.digest == digest).cloned();
        let token = token.ok_or(BadToken::Wrong)?;
        if token.has_expired(Timestamp::wall()) { Err(BadToken::Expired(token.name)) } else { Ok(token) }
    }

    /// A question without any token is only a browser that has not logged in yet.
    async fn turn_away(&self, request: Request, address: SocketAddr, cause: BadToken) -> ApiError {
        if !(matches!(cause, BadToken::Missing) && request.method().is_safe()) {
            let entry = entry_for(&request, "no valid token", &Address::of(address).to_string());
            if self.admin.broker().env.observers.fault_log.admits() {
                warn!(address = entry.from, request = entry.action, %cause, "request refused");
            }
            record_refusal(&self.admin, Series::Strangers, entry, &cause).await;
            sleep(self.next_delay(address.ip())).await;
        }
        ApiError::Token
    }

    /// It doubles with each failure in a row. A right token never waits, so a stranger cannot lock an operator out.
    fn next_delay(&self, address: IpAddr) -> Duration {
        let mut failures = self.failures.lock();
        if failures.len() >= MAX_ADDRESSES {
            failures.retain(|_, (last, _)| last.elapsed() < FORGET_AFTER);
        }
        if failures.len() >= MAX_ADDRESSES {
            return MAX_DELAY;
        }
        let earlier = failures.get(&address).filter(|(last, _)| last.elapsed() < FORGET_AFTER);
        let count = earlier.map_or(0, |(_, count)| count.saturating_add(1));
        failures.insert(address, (Instant::now(), count));
        MAX_DELAY.min(FIRST_DELAY * (1 << count.min(8)))
    }

    /// Cuts an answer that goes on, such as a trace, once its token has expired or been deleted.
    fn while_valid(self: Arc<Self>, digest: [u8; 32], body: Body, close: CloseSignal) -> Body {
        let withdrawn = async move {
            while self.named(digest).is_ok() {
                sleep(Duration::from_millis(250)).await;
            }
            // An orderly end would pass for a whole answer.
            close.0.notify_one();
            pending::<()>().await;
        };
        Body::from_stream(body.into_data_stream().take_until(withdrawn))
    }
}

const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(1);
const FORGET_AFTER: Duration = Duration::from_mins(1);

/// While more than these are failing, each waits the longest.
const MAX_ADDRESSES: usize = 1000;

//! The named tokens of operators.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::times;
use crate::admin::error::{ApiError, Failure};
use crate::admin::state::Admin;
use crate::auth::directory::{Change, Directory, OperatorRole, Token};
use crate::base::Timestamp;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TokenInfo {
    pub name: String,
    pub role: OperatorRole,
    pub created: String,
    pub expires: Option<String>,
    pub expired: bool,
    /// Only in the answer to the request that made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    name: String,
    role: OperatorRole,
    /// A time, a date, or a length of time such as `90d`. Never unless given.
    expires: Option<String>,
}

/// The named tokens, in the order of their names.
#[utoipa::path(get, path = "/tokens", security(("token" = ["admin"])), responses((status = OK, body = [TokenInfo])))]
pub async fn list_tokens(State(admin): Admin) -> Json<Vec<TokenInfo>> {
    let tokens = Vec::from_iter(admin.directory().read().tokens.values().cloned());
    Json(tokens.iter().map(TokenInfo::of).collect())
}

/// Makes a token, which the answer shows once.
#[utoipa::path(post, path = "/tokens", security(("token" = ["admin"])), responses(
    (status = CREATED, body = TokenInfo), (status = 400, body = Failure), (status = 409, body = Failure)))]
pub async fn add_token(
    State(admin): Admin,
    Json(NewToken { name, role, expires }): Json<NewToken>,
) -> Result<(StatusCode, Json<TokenInfo>), ApiError> {
    // The audit trail's other names have a space, so no token can pass for one of those.
    let is_allowed = |character: char| character.is_alphanumeric() || "-_.@".contains(character);
    if !name.starts_with(char::is_alphanumeric) || name.len() > 64 || !name.chars().all(is_allowed) {
        return Err(ApiError::Invalid(NAME_FORM));
    }
    let expires = expires.map(|text| times::parse_end("expires", &text)).transpose()?;
    let (token, text) = Token::new(name, role, Timestamp::wall(), expires);
    let info = TokenInfo { token: Some(text), ..TokenInfo::of(&token) };
    let add = move |directory: &Directory| match &directory.read().tokens {
        tokens if tokens.contains_key(&token.name) => Err(ApiError::EntryExists("token", token.name.clone())),
        tokens if tokens.len() >= MAX_TOKENS => Err(ApiError::TooManyEntries("tokens", MAX_TOKENS)),
        _ => Ok((vec![Change::Token(token.clone().into())], StatusCode::CREATED)),
    };
    Ok((admin.change_directory(add).await?, Json(info)))
}

/// Deletes a token. Answers that it is still being sent, such as a trace, are cut off.
#[utoipa::path(delete, path = "/tokens/{name}", security(("token" = ["admin"])), responses(
    (status = NO_CONTENT), (status = 404, body = Failure)))]
pub async fn delete_token(State(admin): Admin, Path(name): Path<String>) -> Result<StatusCode, ApiError> {
    let delete = move |directory: &Directory| {
        directory.read().tokens.get(&name).ok_or_else(|| ApiError::NoEntry("token", name.clone()))?;
        Ok((vec![Change::DeleteToken(name.clone())], StatusCode::NO_CONTENT))
    };
    admin.change_directory(delete).await
}

impl TokenInfo {
    fn of(token: &Token) -> Self {
        let (created, expires) = (times::text(token.created), token.expires.map(times::text));
        let expired = token.has_expired(Timestamp::wall());
        Self { name: token.name.clone(), role: token.role, created, expires, expired, token: None }
    }
}

const NAME_FORM: &str =
    "a token's name must be up to 64 bytes of letters, digits, -, _, . and @, and start with a letter or digit";
const MAX_TOKENS: usize = 10_000;

//! Why a client was turned away.

use std::error::Error;
use std::iter;
use std::time::Duration;

use hyper::StatusCode;

use crate::base::{Timestamp, tls_error};

/// Its text is for the log, and holds no secret. A client should be told only [`Self::reason_code`], since the text
/// shows which users exist.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Denial {
    #[error("the client gave no user name, and allow_anonymous is not true")]
    Anonymous,
    #[error("the listener has no way to check a password, and allow_anonymous is not true")]
    NoPasswordSource,
    #[error("the client gave no password")]
    NoPassword,
    #[error("the user is not in the password file")]
    UnknownUser,
    #[error("the user is not in the directory")]
    NotInDirectory,
    #[error("the user is neither in the directory nor in the password file")]
    NotInEither,
    #[error("the user has no password; `darter users passwd` sets one")]
    UserWithoutPassword,
    #[error("the user is disabled")]
    UserDisabled,
    #[error("the user expired at {}", .0.text())]
    UserExpired(Timestamp),
    #[error("the user was deleted from the directory")]
    UserDeleted,
    #[error("the client id does not belong to the user, whose client_id is {0:?}")]
    ForeignClientId(Box<str>),
    #[error("the certificate of {:?} was revoked at {}", .0, .1.text())]
    CertificateRevoked(Box<str>, Timestamp),
    /// The ban's own text.
    #[error("{0}")]
    Banned(Box<str>),
    #[error("the password is wrong")]
    WrongPassword,
    #[error("the password is not a JWT")]
    NotAToken,
    #[error("the token {0}")]
    Token(#[from] TokenError),
    #[error("the HTTP hook refused the login")]
    HookRefusedLogin,
    #[error("the HTTP hook refused the topic")]
    HookRefusedTopic,
    #[error("the HTTP hook {0}")]
    Hook(#[from] HookError),
    #[error("the HTTP hook had just failed, and was not asked")]
    HookSkipped,
    #[error("the session's subscriptions kept changing while the HTTP hook was asked about them")]
    SubscriptionsKeptChanging,
    #[error(
        "the authentication method is unknown; SCRAM-SHA-256 is offered where there is a password file or the directory"
    )]
    BadMethod,
    #[error("SCRAM: {0}")]
    Scram(#[from] ScramError),
    #[error("too many logins are waiting to be checked")]
    Busy,
    #[error("no thread is running to check passwords")]
    NoThread,
    #[error("the user was removed from the password file")]
    UserRemoved,
    #[error("the user's password was changed")]
    PasswordChanged,
    #[error("the way in which the client logged in is no longer accepted")]
    LoginWithdrawn,
    #[error("the listener was removed from the configuration")]
    ListenerRemoved,
    #[error("the listener's mount_point was changed")]
    MountPointChanged,
    #[error("the filter is not valid behind the listener's mount_point, which may lack a slash at its end")]
    InvalidWhenMounted,
    #[error("the client has no user name, which use_username_as_clientid needs")]
    NoUserForClientId,
    #[error("no keys have been fetched from jwks_url yet; the log says why")]
    NoKeysYet,
    #[error("the connection is no longer trusted: {0}")]
    Distrusted(String),
    #[error(
        "the session belongs to the user {0:?}; to release it, run `darter sessions delete`, or connect as that \
         user with a clean session"
    )]
    SessionOwned(Box<str>),
    /// The deciding rule.
    #[error("{0}")]
    Rule(String),
}

impl Denial {
    /// Whether no decision could be had, so that trying again may help.
    pub fn is_transient(&self) -> bool {
        matches!(self.reason_code(), 0x88 | 0x89)
    }

    /// Whether a name, a password or a token was wrong.
    pub fn is_failed_login(&self) -> bool {
        self.reason_code() == 0x86
    }

    /// The CONNACK Reason Code (section 3.2.2.2). DISCONNECT lacks most of them, and takes 0x87 instead.
    pub fn reason_code(&self) -> u8 {
        match self {
            Self::NoPassword
            | Self::UnknownUser
            | Self::NotInDirectory
            | Self::NotInEither
            | Self::UserWithoutPassword
            | Self::WrongPassword
            | Self::NotAToken
            | Self::Token(_)
            | Self::HookRefusedLogin
            | Self::Scram(_) => 0x86,
            Self::Anonymous
            | Self::NoPasswordSource
            | Self::HookRefusedTopic
            | Self::UserRemoved
            | Self::UserDisabled
            | Self::UserExpired(_)
            | Self::UserDeleted
            | Self::CertificateRevoked(..)
            | Self::PasswordChanged
            | Self::LoginWithdrawn
            | Self::ListenerRemoved
            | Self::MountPointChanged
            | Self::InvalidWhenMounted
            | Self::NoUserForClientId
            | Self::Distrusted(_)
            | Self::SessionOwned(_)
            | Self::Rule(_) => 0x87,
            Self::Hook(_) | Self::HookSkipped | Self::SubscriptionsKeptChanging | Self::NoThread | Self::NoKeysYet => {
                0x88
            }
            Self::Busy => 0x89,
            Self::ForeignClientId(_) => 0x85,
            Self::Banned(_) => 0x8A,
            Self::BadMethod => 0x8C,
        }
    }
}

/// Worded to follow "the token".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum TokenError {
    #[error("is malformed")]
    Malformed,
    #[error("needs an extension that Darter lacks")]
    CriticalExtension,
    #[error("is not signed by any configured key, with an algorithm that fits the key")]
    Signature,
    #[error("has expired")]
    Expired,
    #[error("is not valid yet")]
    NotYetValid,
    #[error("does not name the configured issuer")]
    Issuer,
    #[error("has an audience that does not match auth.jwt.audience")]
    Audience,
    #[error("has no valid {0:?} claim")]
    Claim(String),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ScramError {
    #[error("the message is malformed, out of turn or over 4 KiB")]
    Malformed,
    #[error("channel binding is not offered")]
    ChannelBinding,
    #[error("the client asked to become another user")]
    OtherUser,
    #[error("the final message does not repeat this exchange's header and nonce")]
    OtherExchange,
    #[error("the user's hash is of a kind that SCRAM cannot use; set the password again")]
    NoVerifier,
}

/// Worded to follow "the HTTP hook".
#[derive(Debug, thiserror::Error)]
pub(crate) enum HookError {
    #[error("gave no answer within {0:?}")]
    Timeout(Duration),
    #[error("failed: {0}")]
    Transport(#[from] HttpError),
    #[error("answered with status {0}")]
    Status(StatusCode),
    #[error(r#"answered 200 with neither {{"result": "allow"}} nor {{"result": "deny"}}"#)]
    Unclear,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct HttpError(String);

impl HttpError {
    /// hyper's outermost error says only at which stage a request failed.
    pub(super) fn of(error: &(dyn Error + 'static)) -> Self {
        let causes = || Vec::from_iter(iter::successors(Some(error), |&error| error.source()).map(ToString::to_string));
        Self(
            tls_error::find(error)
                .map_or_else(|| causes().join(": "), |cause| tls_error::describe(cause, "the server")),
        )
    }
}

//! Whether a client may use a topic, and by which rule.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::acl::Acl;
use super::denial::Denial;
use super::directory::Role;
use super::rules::{Effect, Rule};

/// An answer with its reason. Its text names the deciding rule, with its role or its file and line.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Decision<'a> {
    Unrestricted,
    Reserved,
    Hook,
    Acl(&'a Acl, Option<&'a Rule>),
    UnsafeName(&'a Acl),
    Token(Option<&'a Rule>),
    Role(&'a Role, &'a Rule),
    /// None of these roles names the topic, and nor does the ACL if there is one.
    NoRole(&'a [Arc<Role>], Option<&'a Acl>),
    Evaded(&'a Role),
}

impl<'a> Decision<'a> {
    #[inline]
    pub fn is_allowed(self) -> bool {
        match self {
            Self::Unrestricted => true,
            Self::Acl(_, rule) | Self::Token(rule) => rule.is_some_and(|rule| rule.effect != Effect::Deny),
            Self::Role(_, rule) => rule.effect != Effect::Deny,
            Self::Reserved | Self::Hook | Self::UnsafeName(_) | Self::NoRole(..) | Self::Evaded(_) => false,
        }
    }

    #[inline]
    pub fn check(self) -> Result<(), Denial> {
        if self.is_allowed() { Ok(()) } else { Err(Denial::Rule(self.to_string())) }
    }

    /// The name of the deciding role.
    pub fn role(self) -> Option<&'a str> {
        if let Self::Role(role, _) | Self::Evaded(role) = self { Some(&role.name) } else { None }
    }

    /// The file and line of the deciding rule.
    pub fn location(self) -> Option<(&'a Path, usize)> {
        let Self::Acl(acl, Some(rule)) = self else { return None };
        Some((&acl.file, rule.line?))
    }
}

impl fmt::Display for Decision<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.is_allowed() { "allowed" } else { "denied" })?;
        if let Some((file, line)) = self.location() {
            write!(f, " by {}:{line}", file.display())?;
        }
        match self {
            Self::Unrestricted => write!(f, ": there is no ACL"),
            Self::Reserved => write!(f, ": no client may publish to a topic that starts with $SYS or $share"),
            Self::Hook => {
                write!(f, ": the HTTP hook has refused the subscription, which was made under another policy")
            }
            Self::Acl(_, Some(rule)) => write!(f, ": {rule}"),
            Self::Acl(acl, None) => write!(f, ": no rule in {} grants it", acl.file.display()),
            Self::UnsafeName(acl) => write!(
                f,
                ": no topic line in {} grants it, and patterns are void because the user name or client id holds +, # or /",
                acl.file.display()
            ),
            Self::Role(role, Rule { effect, filter, .. }) => {
                let list = match effect {
                    Effect::Deny => "deny",
                    Effect::Write => "publish",
                    Effect::Read | Effect::ReadWrite => "subscribe",
                };
                write!(f, " by the role {}: {list} {filter}", role.name)
            }
            Self::NoRole([], _) => write!(f, ": the client has no role"),
            Self::NoRole(roles, acl) => {
                let names = Vec::from_iter(roles.iter().map(|role| &*role.name)).join(", ");
                write!(f, ": none of its roles ({names}) grants it")?;
                acl.map_or(Ok(()), |acl| write!(f, ", nor any rule in {}", acl.file.display()))
            }
            Self::Evaded(role) => write!(
                f,
                " by the role {}, which denies by %u or %c, since the user name or client id holds a /",
                role.name
            ),
            Self::Token(Some(rule)) => write!(f, " by the token: {}", rule.filter),
            Self::Token(None) => write!(f, ": no claim in the token grants it"),
        }
    }
}

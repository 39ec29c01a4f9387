//! The changes that a store keeps. Each sets or deletes one entry, so applying it twice does no harm.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ban::{Ban, BanTarget};
use super::certificate::{CertificateId, CertificateState};
use super::role::Role;
use super::token::Token;
use super::user::StoredUser;

#[derive(Clone, Serialize, Deserialize)]
pub enum Change {
    User(StoredUser),
    DeleteUser(String),
    Role(Arc<Role>),
    DeleteRole(String),
    Ban(Box<Ban>),
    DeleteBan(Box<BanTarget>),
    Token(Box<Token>),
    DeleteToken(String),
    Certificate(Box<CertificateId>, CertificateState),
    DeleteCertificate(Box<CertificateId>),
}

impl Change {
    /// Whether it can only take access away. The ends of bans and of certificates' records come along with such changes.
    pub fn shuts_out(&self) -> bool {
        match self {
            Self::User(user) => user.decode().is_disabled,
            Self::Certificate(_, state) => state.revoked.is_some(),
            Self::Role(_) | Self::Token(_) => false,
            Self::DeleteUser(_) | Self::DeleteRole(_) | Self::DeleteToken(_) | Self::DeleteCertificate(_) => true,
            Self::Ban(_) | Self::DeleteBan(_) => true,
        }
    }
}

/// Encodes changes one behind the other, in pieces of under 240 KiB. There are none if there are no changes.
pub fn encode_pieces(mut changes: impl Iterator<Item = Change>) -> impl Iterator<Item = Vec<u8>> {
    std::iter::from_fn(move || {
        let mut piece = Vec::new();
        while piece.len() < FULL_PIECE
            && let Some(change) = changes.next()
        {
            piece = postcard::to_extend(&change, piece).expect("a Vec takes anything");
        }
        Some(piece).filter(|piece| !piece.is_empty())
    })
}

/// `None` if the piece is not sound.
pub fn decode_piece(mut piece: &[u8]) -> Option<Vec<Change>> {
    let mut changes = Vec::new();
    while !piece.is_empty() {
        let (change, rest) = postcard::take_from_bytes(piece).ok()?;
        changes.push(change);
        piece = rest;
    }
    Some(changes)
}

/// The largest change, a role, may come on top of this.
const FULL_PIECE: usize = 112 * 1024;

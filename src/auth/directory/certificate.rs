//! The client certificates that the broker has been told of, and which of them are revoked.

use std::collections::BTreeMap;
use std::ops::Bound;

use serde::{Deserialize, Serialize};
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::auth::denial::Denial;
use crate::auth::hash::Fingerprint;
use crate::base::Timestamp;

/// What the signature covers. A digest of the whole would not do, since anyone can vary an ECDSA signature.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CertificateId {
    /// The common name, or else the whole subject.
    pub name: String,
    /// In hexadecimal digits.
    pub serial: String,
    /// A digest of the issuer's name.
    pub issuer: [u8; 16],
}

/// Its times are on the wall clock.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CertificateState {
    pub expires: Timestamp,
    pub revoked: Option<Timestamp>,
}

#[derive(Default)]
pub struct Certificates {
    all: BTreeMap<CertificateId, CertificateState>,
    has_revoked: bool,
}

impl CertificateId {
    /// `None` unless `der` is a certificate.
    pub fn read(der: &[u8]) -> Option<(Self, CertificateState)> {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        let subject = certificate.subject();
        let common_name = subject.iter_common_name().last().and_then(|name| name.as_str().ok());
        let mut name = common_name.map_or_else(|| subject.to_string(), Into::into);
        name.truncate(name.floor_char_boundary(MAX_TEXT));
        let mut serial = certificate.serial.to_str_radix(16);
        serial.truncate(MAX_TEXT);
        let id = Self { name, serial, issuer: Fingerprint::of(&[certificate.issuer().as_raw()]).0 };
        let expires = Timestamp((certificate.validity().not_after.timestamp().max(0) as u64).saturating_mul(1000));
        Some((id, CertificateState { expires, revoked: None }))
    }
}

impl CertificateState {
    pub fn revoked_at(self, now: Timestamp) -> Self {
        Self { revoked: self.revoked.or(Some(now)), ..self }
    }
}

impl Certificates {
    pub fn get(&self, id: &CertificateId) -> Option<CertificateState> {
        self.all.get(id).copied()
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// In order. No certificate has the default id.
    pub fn after(&self, id: &CertificateId) -> impl Iterator<Item = (&CertificateId, &CertificateState)> + use<'_> {
        self.all.range((Bound::Excluded(id), Bound::Unbounded))
    }

    pub fn named(&self, name: &str) -> impl Iterator<Item = (&CertificateId, &CertificateState)> {
        self.after(&CertificateId { name: name.into(), ..CertificateId::default() })
            .take_while(move |(id, _)| id.name == name)
    }

    /// Refuses a client's chain if any of it is revoked.
    pub fn check(&self, chain: &[impl AsRef<[u8]>]) -> Result<(), Denial> {
        let mut ids = chain.iter().filter(|_| self.has_revoked).filter_map(|der| CertificateId::read(der.as_ref()));
        ids.try_for_each(|(id, _)| match self.get(&id).and_then(|state| state.revoked) {
            Some(revoked) => Err(Denial::CertificateRevoked(id.name.into(), revoked)),
            None => Ok(()),
        })
    }

    pub(super) fn insert(&mut self, id: CertificateId, state: CertificateState) {
        self.has_revoked |= state.revoked.is_some();
        self.all.insert(id, state);
    }

    pub(super) fn remove(&mut self, id: &CertificateId) {
        self.all.remove(id);
    }
}

const MAX_TEXT: usize = 1024;

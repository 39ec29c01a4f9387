//! What the transport knows of a client before its first packet.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug)]
pub(crate) struct Peer {
    pub address: Address,
    pub certificate: Option<Arc<Certificate>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Address {
    Ip(SocketAddr),
    Unix,
    /// The client has not connected since the broker started.
    Unknown,
}

/// A client certificate or a pre-shared key that TLS has verified.
#[derive(Debug)]
pub(crate) struct Certificate {
    /// The user name, if the listener takes it from certificates.
    pub user: Option<Box<str>>,
    /// The client's own certificate comes first.
    pub chain: Box<[CertificateDer<'static>]>,
    /// Present in place of a chain, if the client has proven a pre-shared key.
    pub psk_identity: Option<Box<str>>,
    /// A digest of that key, or of the authorities that the chain was verified against.
    pub trust: [u8; 32],
}

impl Peer {
    pub fn at(address: Address) -> Self {
        Self { address, certificate: None }
    }

    pub fn certificate_user(&self) -> Option<&str> {
        self.certificate.as_ref()?.user.as_deref()
    }
}

impl Address {
    /// An IPv4 client of an IPv6 port is shown as what it is.
    pub fn of(address: SocketAddr) -> Self {
        Self::Ip(SocketAddr::new(address.ip().to_canonical(), address.port()))
    }

    pub fn ip(self) -> Option<IpAddr> {
        if let Self::Ip(address) = self { Some(address.ip()) } else { None }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Unix => f.write_str("unix"),
            Self::Unknown => f.write_str("unknown"),
        }
    }
}

//! The certificate authority of `darter init`, which signs the certificates of the server and of devices.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use rcgen::{
    CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
    PKCS_RSA_SHA256, PublicKeyData, SanType, SubjectPublicKeyInfo,
};
use rustls::pki_types::{DnsName, ServerName};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use x509_parser::pem::Pem;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate, X509CertificationRequest};
use x509_parser::public_key::PublicKey;

use super::hash::random;
use super::loader::BOM;
use crate::base::{Timestamp, replace_file};
use crate::config::Config;

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    der: Vec<u8>,
}

/// Where the key of a device's certificate comes from.
pub enum DeviceKey<'a> {
    NewEc,
    NewRsa,
    /// A certificate signing request, of which only the key is used.
    Requested(&'a str),
}

/// Both are PEM.
pub struct Issued {
    pub certificate: String,
    pub key: Option<String>,
}

/// A certificate of the server that has been replaced.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Renewed {
    pub file: String,
    pub names: Vec<String>,
    pub expires: String,
}

/// What a client must know of a server's certificate.
pub struct ServerCertificate {
    /// The first of its names that is no wildcard.
    pub host: Option<String>,
    pub ca_file: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum AuthorityError {
    #[error("cannot use {}: {}", .0.display(), .1)]
    File(PathBuf, io::Error),
    #[error("{} must hold the certificate and the unencrypted key of one authority, as ca.pem and ca.key", .0.display())]
    Mismatch(PathBuf),
    #[error(
        "a certificate's name must have 1 to 64 characters, none of them a control character, and no space at either end"
    )]
    Name,
    #[error("this is not a certificate signing request in PEM, or its signature is not valid")]
    Request,
    #[error("the request's RSA key must have 2,048 bits or more")]
    WeakKey,
    #[error("none of the certificates that the configuration names is signed by this authority")]
    NothingToRenew,
    #[error("cannot make the certificate: {0}")]
    Certificate(#[from] rcgen::Error),
}

impl Authority {
    pub const CERTIFICATE: &str = "ca.pem";
    pub const KEY: &str = "ca.key";

    /// The longest validity that Apple's systems accept of a server.
    pub const SERVER_DAYS: u32 = 825;
    pub const DEVICE_DAYS: u32 = 3650;
    /// A certificate's first day is yesterday.
    pub const DAYS: RangeInclusive<u32> = 2..=36_500;

    pub fn load(dir: &Path) -> Result<Self, AuthorityError> {
        let (certificate, key) = (read(&dir.join(Self::CERTIFICATE))?, read(&dir.join(Self::KEY))?);
        let parse = || {
            let (der, key) = (first_certificate(&certificate)?, KeyPair::from_pem(&key).ok()?);
            let (_, parsed) = X509Certificate::from_der(&der).ok()?;
            let is_its_key = *parsed.public_key().subject_public_key.data == *key.der_bytes();
            let issuer = Issuer::from_ca_cert_der(&der[..].into(), key).ok().filter(|_| is_its_key)?;
            Some(Self { issuer, der })
        };
        parse().ok_or_else(|| AuthorityError::Mismatch(dir.into()))
    }

    /// A certificate that can only be a client's.
    pub fn issue(&self, name: &str, days: u32, key: &DeviceKey<'_>) -> Result<Issued, AuthorityError> {
        if !(1..=64).contains(&name.chars().count()) || name.contains(char::is_control) || name.trim() != name {
            return Err(AuthorityError::Name);
        }
        let mut device = end_entity(parameters(name, days), ExtendedKeyUsagePurpose::ClientAuth);
        if DnsName::try_from(name).is_ok() {
            device.subject_alt_names.push(SanType::DnsName(name.try_into()?));
        }
        let key = match key {
            DeviceKey::NewEc => KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?,
            DeviceKey::NewRsa => KeyPair::generate_for(&PKCS_RSA_SHA256)?,
            DeviceKey::Requested(request) => {
                let certificate = device.signed_by(&requested_key(request)?, &self.issuer)?.pem();
                return Ok(Issued { certificate, key: None });
            }
        };
        Ok(Issued { certificate: device.signed_by(&key, &self.issuer)?.pem(), key: Some(key.serialize_pem()) })
    }

    /// Replaces each server certificate that this authority has signed with one for the same key, and for the same names
    /// and `more_names`. What else its file holds stays.
    pub fn renew(&self, config: &Config, more_names: &[String]) -> Result<Vec<Renewed>, AuthorityError> {
        let mut renewed = Vec::new();
        for file in server_certificates(config) {
            let text = read(file)?;
            let Some(der) = first_certificate(&text) else { continue };
            let Some((_, old)) = X509Certificate::from_der(&der).ok().filter(|(_, old)| self.has_signed(old)) else {
                continue;
            };
            let mut names = Vec::new();
            for name in alternative_names(&old).chain(more_names.iter().cloned()) {
                names.extend(Some(name).filter(|name| !names.contains(name)));
            }
            let new = server_parameters(&names, matches!(old.public_key().parsed(), Ok(PublicKey::RSA(_))))?;
            let pem = new.signed_by(&SubjectPublicKeyInfo::from_der(old.public_key().raw)?, &self.issuer)?.pem();
            let before = text.split_once(BEGIN).map_or("", |(before, _)| before);
            let after = text.split_once(END).map_or("", |(_, after)| after.trim_start());
            replace_file(file, &format!("{before}{pem}{after}"))
                .map_err(|cause| AuthorityError::File(file.into(), cause))?;
            let expires = Timestamp(new.not_after.unix_timestamp() as u64 * 1000).text().to_string();
            renewed.push(Renewed { file: file.display().to_string(), names, expires });
        }
        if renewed.is_empty() { Err(AuthorityError::NothingToRenew) } else { Ok(renewed) }
    }

    fn has_signed(&self, certificate: &X509Certificate<'_>) -> bool {
        X509Certificate::from_der(&self.der).is_ok_and(|(_, own)| {
            own.subject() != certificate.subject() && certificate.verify_signature(Some(own.public_key())).is_ok()
        })
    }
}

impl ServerCertificate {
    /// Its `ca_file` is the first of the `candidates` that holds a root which has signed it, or any of its chain.
    pub fn read(file: &Path, mut candidates: impl Iterator<Item = PathBuf>) -> Option<Self> {
        let chain = Vec::from_iter(certificates(&read(file).ok()?));
        let chain = Vec::from_iter(chain.iter().map_while(|der| Some(X509Certificate::from_der(der).ok()?.1)));
        let is_root = |der: Vec<u8>| {
            X509Certificate::from_der(&der).is_ok_and(|(_, root)| {
                let is_signed = |link: &X509Certificate<'_>| link.verify_signature(Some(root.public_key())).is_ok();
                root.subject() == root.issuer() && chain.iter().any(is_signed)
            })
        };
        let ca_file = candidates.find(|file| read(file).is_ok_and(|text| certificates(&text).any(is_root)));
        Some(Self { host: alternative_names(chain.first()?).find(|name| !name.starts_with('*')), ca_file })
    }
}

impl<'a> DeviceKey<'a> {
    pub fn of(request: Option<&'a str>, is_rsa: bool) -> Self {
        request.map_or(if is_rsa { Self::NewRsa } else { Self::NewEc }, Self::Requested)
    }
}

/// Valid from yesterday, for devices whose clocks are behind or in another zone.
pub fn parameters(common_name: &str, days: u32) -> CertificateParams {
    let (mut parameters, yesterday) = (CertificateParams::default(), SystemTime::now() - DAY);
    (parameters.not_before, parameters.not_after) = (yesterday.into(), (yesterday + DAY * days).into());
    parameters.distinguished_name.push(DnType::CommonName, format!("{common_name:.64}"));
    // By default it would be a digest of the key, which a renewal keeps.
    parameters.serial_number = Some(random::<16>().to_vec().into());
    parameters
}

/// The first of the `names`, which are DNS names and IP addresses, is also the common name.
pub fn server_parameters(names: &[String], is_rsa: bool) -> Result<CertificateParams, rcgen::Error> {
    let common_name = names.first().map_or("Darter", String::as_str);
    let mut server = end_entity(parameters(common_name, Authority::SERVER_DAYS), ExtendedKeyUsagePurpose::ServerAuth);
    server.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
    // mbedTLS before 3.5 and BearSSL compare the address that they are given with DNS names alone.
    for address in names.iter().filter(|name| name.parse::<Ipv4Addr>().is_ok()) {
        server.subject_alt_names.push(SanType::DnsName(address.as_str().try_into()?));
    }
    server.key_usages.extend(is_rsa.then_some(KeyUsagePurpose::KeyEncipherment));
    Ok(server)
}

/// A name as a server's certificate has it, from one as a person writes it.
pub fn host(text: &str) -> Result<String, &'static str> {
    let name = text.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    let is_valid = ServerName::try_from(&*name).is_ok() && !name.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
    is_valid.then_some(name).ok_or("give the DNS name or IP address that clients connect to, with no scheme or port")
}

/// The files with the broker's own certificates, each once. One that comes by ACME is left out.
fn server_certificates(config: &Config) -> Vec<&Path> {
    let pairs = config.all_tls().filter(|tls| !tls.acme).flat_map(|tls| &tls.certificates);
    let mut files = Vec::from_iter(pairs.map(|(certificate, _)| certificate.as_path()));
    files.sort();
    files.dedup();
    files
}

/// The certificates in a PEM text, in DER.
pub fn certificates(text: &str) -> impl Iterator<Item = Vec<u8>> {
    sections(text).filter(|section| section.label == "CERTIFICATE").map(|section| section.contents)
}

fn first_certificate(text: &str) -> Option<Vec<u8>> {
    certificates(text).next()
}

fn sections(text: &str) -> impl Iterator<Item = Pem> {
    Pem::iter_from_buffer(text.trim_start_matches(BOM).as_bytes()).map_while(Result::ok)
}

fn end_entity(mut parameters: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> CertificateParams {
    parameters.is_ca = IsCa::ExplicitNoCa;
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    parameters.extended_key_usages = vec![purpose];
    parameters.use_authority_key_identifier_extension = true;
    parameters
}

fn requested_key(text: &str) -> Result<SubjectPublicKeyInfo, AuthorityError> {
    let sections = Vec::from_iter(sections(text));
    let request = sections.iter().find_map(|section| X509CertificationRequest::from_der(&section.contents).ok());
    let (_, request) = request.ok_or(AuthorityError::Request)?;
    let key = &request.certification_request_info.subject_pki;
    if matches!(key.parsed(), Ok(PublicKey::RSA(rsa)) if rsa.key_size() < 2048) {
        return Err(AuthorityError::WeakKey);
    }
    request.verify_signature().map_err(|_| AuthorityError::Request)?;
    Ok(SubjectPublicKeyInfo::from_der(key.raw)?)
}

fn alternative_names(certificate: &X509Certificate<'_>) -> impl Iterator<Item = String> {
    let extension = certificate.subject_alternative_name().ok().flatten();
    extension.into_iter().flat_map(|extension| &extension.value.general_names).filter_map(|name| match *name {
        GeneralName::DNSName(name) => Some(name.into()),
        GeneralName::IPAddress(bytes) => {
            let ipv4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            Some(ipv4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_string())
        }
        _ => None,
    })
}

fn read(file: &Path) -> Result<String, AuthorityError> {
    fs::read_to_string(file).map_err(|cause| AuthorityError::File(file.into(), cause))
}

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";
const DAY: Duration = Duration::from_hours(24);

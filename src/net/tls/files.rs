//! Reading the PEM files of a listener or a bridge, and saying what is wrong with them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls_pemfile::Item;
use x509_parser::prelude::{ASN1Time, FromDer, X509Certificate};

use crate::base::tls_error;
use crate::config::{self, Problem};

/// Collects the faults and the dates of all files that it reads.
#[derive(Default)]
pub(super) struct PemReader {
    pub faults: Vec<Problem<TlsFileError>>,
    pub validities: Vec<Problem<Validity>>,
}

/// The sections of a PEM file, by kind. A key and its certificates may share a file.
#[derive(Default)]
struct Pem {
    certificates: Vec<CertificateDer<'static>>,
    crls: Vec<CertificateRevocationListDer<'static>>,
    key: Option<PrivateKeyDer<'static>>,
    encrypted: bool,
}

impl PemReader {
    /// The certificates in a file: at least one, and each of them parses.
    pub fn certificates(&mut self, file: &Path) -> Option<Vec<CertificateDer<'static>>> {
        let certificates = self.read(file, |pem| non_empty(pem.certificates, "CERTIFICATE"))?;
        for (index, der) in certificates.iter().enumerate() {
            let certificate = self.check(file, parse(der).ok_or(TlsFileError::Damaged(index + 1)))?;
            let (what, validity) = (format!("the certificate of {:?}", subject(&certificate)), certificate.validity());
            self.add_validity(file, what, validity.not_before, validity.not_after, CERTIFICATE_WARN_AHEAD);
        }
        Some(certificates)
    }

    /// The certificates in each of these files, and in those that `openssl rehash` has named in each of these folders.
    pub fn authorities(&mut self, paths: &[PathBuf]) -> Option<Vec<CertificateDer<'static>>> {
        let each = Vec::from_iter(paths.iter().flat_map(|path| files_at(path)).map(|file| self.certificates(&file)));
        Some(each.into_iter().collect::<Option<Vec<_>>>()?.concat())
    }

    /// Appends the issuers of `chain` that `file` has, up to a root, which clients must have anyway.
    pub fn complete_chain(&mut self, chain: &mut Vec<CertificateDer<'static>>, file: &Path) {
        // The file may be a whole system's authorities, whose dates are of no concern.
        let mut others = self.read(file, |pem| non_empty(pem.certificates, "CERTIFICATE")).unwrap_or_default();
        let issues = |issuer: &CertificateDer<'_>, below: &CertificateDer<'_>| {
            parse(issuer)
                .zip(parse(below))
                .is_some_and(|(it, below)| it.subject() == below.issuer() && it.subject() != it.issuer())
        };
        while let Some(index) = chain.last().and_then(|last| others.iter().position(|other| issues(other, last))) {
            chain.push(others.swap_remove(index));
        }
    }

    /// Loads a certificate chain and its key. It compares the keys itself, as rustls would refuse a version 1
    /// certificate that clients accept.
    pub fn certified_key(&mut self, cert: &Path, key_file: &Path, provider: &CryptoProvider) -> Option<CertifiedKey> {
        let chain = self.certificates(cert);
        let key = self.key(key_file).map(|key| provider.key_provider.load_private_key(key));
        let key = self.check(key_file, key?.map_err(|_| TlsFileError::KeyKind))?;
        let chain = chain?;
        let public = chain.first().and_then(parse).map(|own| own.tbs_certificate.subject_pki.raw);
        let matched = (key.public_key().as_deref() == public).then_some(()).ok_or(TlsFileError::KeyMismatch);
        self.check(cert, matched)?;
        Some(CertifiedKey::new(chain, key))
    }

    fn key(&mut self, file: &Path) -> Option<PrivateKeyDer<'static>> {
        self.read(file, |pem| {
            pem.key.ok_or(if pem.encrypted { TlsFileError::Encrypted } else { TlsFileError::Lacks("PRIVATE KEY") })
        })
    }

    pub fn crls(&mut self, file: &Path) -> Option<Vec<CertificateRevocationListDer<'static>>> {
        self.read(file, |pem| non_empty(pem.crls, "X509 CRL"))
    }

    pub fn add_validity(&mut self, file: &Path, what: String, from: ASN1Time, until: ASN1Time, warn_ahead: Duration) {
        let what = Validity { what, from: time(from), until: time(until), warn_ahead };
        self.validities.push(Problem { file: Some(file.into()), line: None, what });
    }

    pub fn check<T>(&mut self, file: &Path, result: Result<T, TlsFileError>) -> Option<T> {
        result.map_err(|what| self.faults.push(Problem { file: Some(file.into()), line: None, what })).ok()
    }

    fn read<T>(&mut self, file: &Path, pick: impl FnOnce(Pem) -> Result<T, TlsFileError>) -> Option<T> {
        self.check(file, Pem::read(file).and_then(pick))
    }
}

/// When the certificate in a file is valid, if the file holds a sound one with its key.
pub fn validity_of_pair(file: &Path) -> Option<Range<SystemTime>> {
    let mut reader = PemReader::default();
    reader.certified_key(file, file, &aws_lc_rs::default_provider())?;
    reader.validities.first().map(|own| own.what.from..own.what.until)
}

impl Pem {
    fn read(file: &Path) -> Result<Self, TlsFileError> {
        let bytes = fs::read(file).map_err(TlsFileError::Unreadable)?;
        let mut text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let holds = |words: &str| memchr::memmem::find(&bytes, words.as_bytes()).is_some();
        let mut pem =
            Self { encrypted: holds("BEGIN ENCRYPTED") || holds("Proc-Type: 4,ENCRYPTED"), ..Self::default() };
        for item in rustls_pemfile::read_all(&mut text) {
            match item.map_err(|_| if pem.encrypted { TlsFileError::Encrypted } else { TlsFileError::NotPem })? {
                Item::X509Certificate(certificate) => pem.certificates.push(certificate),
                Item::Crl(crl) => pem.crls.push(crl),
                Item::Pkcs1Key(key) => pem.key = pem.key.or(Some(key.into())),
                Item::Pkcs8Key(key) => pem.key = pem.key.or(Some(key.into())),
                Item::Sec1Key(key) => pem.key = pem.key.or(Some(key.into())),
                _ => {}
            }
        }
        Ok(pem)
    }
}

/// When a certificate or a CRL is valid.
#[derive(Clone, Debug)]
pub(super) struct Validity {
    what: String,
    from: SystemTime,
    until: SystemTime,
    warn_ahead: Duration,
}

impl Validity {
    pub fn warning(&self, now: SystemTime) -> Option<ValidityWarning> {
        let (what, date) = (self.what.clone(), humantime::format_rfc3339_seconds);
        if now > self.until {
            Some(ValidityWarning::Expired(what, date(self.until)))
        } else if now + self.warn_ahead > self.until {
            Some(ValidityWarning::Expiring(what, date(self.until)))
        } else {
            (now < self.from).then(|| ValidityWarning::NotYetValid(what, date(self.from)))
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ValidityWarning {
    #[error("{0} expired at {1}")]
    Expired(String, humantime::Rfc3339Timestamp),
    #[error("{0} expires soon, at {1}")]
    Expiring(String, humantime::Rfc3339Timestamp),
    #[error("{0} is not valid until {1}")]
    NotYetValid(String, humantime::Rfc3339Timestamp),
}

/// None of these messages quotes a key file.
#[derive(Debug, thiserror::Error)]
pub enum TlsFileError {
    #[error("cannot read the file: {0}")]
    Unreadable(io::Error),
    #[error("a PEM section is cut short or damaged")]
    NotPem,
    #[error("the file has no PEM section \"-----BEGIN {0}-----\"; openssl converts DER and PKCS #12 files")]
    Lacks(&'static str),
    #[error("entry {0} of the file is not valid X.509")]
    Damaged(usize),
    #[error("the key is encrypted; `openssl pkey -in FILE -out NEW` removes its passphrase")]
    Encrypted,
    #[error("the key is not RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519")]
    KeyKind,
    #[error("the first certificate does not belong to the key; the server's own must come before its issuers")]
    KeyMismatch,
    #[error("the CRL of {0:?} is not signed by a certificate in client_ca; add its issuer there")]
    UnknownCrlIssuer(String),
    #[error("there is no certificate authority to check the remote end against; set bridge.tls.ca_file")]
    NoRoots,
    #[error("cannot set up TLS: {0}")]
    Library(String),
    #[error("a line must be IDENTITY:KEY, with a key of up to 1,024 hexadecimal digits")]
    PskLine,
    #[error("the identity {0:?} has a key already")]
    PskRepeated(String),
}

impl From<rustls::Error> for TlsFileError {
    fn from(error: rustls::Error) -> Self {
        Self::Library(tls_error::describe(&error, "the peer"))
    }
}

/// Differs once any of a set of files has been written, replaced or removed. It follows symbolic links.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revision(Vec<Option<(u64, u64, i64, i64)>>);

impl Revision {
    pub fn of(settings: &config::Tls) -> Self {
        Self::of_files(settings.files())
    }

    pub fn of_files<'a>(files: impl Iterator<Item = &'a PathBuf>) -> Self {
        let version = |file: fs::Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        Self(files.flat_map(|path| files_at(path)).map(|file| fs::metadata(file).ok().map(version)).collect())
    }
}

/// A file itself, or the certificates in a folder. OpenSSL trusts only those there that are named by a hash.
pub fn files_at(path: &Path) -> Vec<PathBuf> {
    let is_hashed = |file: &PathBuf| {
        let name = file.file_name().and_then(|name| name.to_str()?.split_once('.'));
        name.is_some_and(|(hash, number)| {
            hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok() && number.parse::<u8>().is_ok()
        })
    };
    let Ok(entries) = fs::read_dir(path) else { return vec![path.into()] };
    BTreeSet::from_iter(entries.filter_map(|entry| Some(entry.ok()?.path())).filter(is_hashed)).into_iter().collect()
}

pub(super) fn parse<'a>(der: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
    X509Certificate::from_der(der).ok().filter(|(rest, _)| rest.is_empty()).map(|(_, certificate)| certificate)
}

/// A certificate's subject, short enough for a log line, whoever made the certificate.
pub(super) fn subject(certificate: &X509Certificate<'_>) -> String {
    certificate.subject().to_string().chars().take(200).collect()
}

/// A certificate's time, clamped to the years that can be printed.
pub(super) fn time(time: ASN1Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(time.timestamp().clamp(0, 253_402_300_799) as u64)
}

fn non_empty<T>(items: Vec<T>, label: &'static str) -> Result<Vec<T>, TlsFileError> {
    if items.is_empty() { Err(TlsFileError::Lacks(label)) } else { Ok(items) }
}

/// How long before its end a certificate draws a warning. Renewal is usually 30 days ahead, so it has failed by then.
const CERTIFICATE_WARN_AHEAD: Duration = Duration::from_hours(21 * 24);

pub(super) const CRL_WARN_AHEAD: Duration = Duration::from_hours(7 * 24);

//! A listener's side of TLS.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientHello, NoClientAuth, ResolvesServerCert, ServerSessionMemoryCache};
use rustls::sign::CertifiedKey;
use rustls::{HandshakeKind, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::sync::Semaphore;

use super::error::TlsError;
use super::files::{PemReader, Revision, TlsFileError, Validity, ValidityWarning, validity_of_pair};
use super::flight::with_whole_messages;
use super::hello::{Hello, LARGEST_RECORD, RECORD_HEADER};
#[cfg(feature = "openssl")]
use super::openssl::{self, OpenSslServer, Proof};
use super::psk::PreSharedKeys;
use super::records::RustlsStream;
use super::server_name;
use super::stream::TlsStream;
use super::tickets::{TicketSecret, Ticketer};
use super::verifier::{ClientCertError, ClientVerifier, RejectReason};
use crate::auth::Certificate;
use crate::config::{self, ConfigError, Problem};
use crate::net::rewind::Rewind;

/// One listener's certificates and keys, loaded.
pub struct TlsServer {
    /// The revision of the files just before they were read.
    pub revision: Revision,
    config: Arc<ServerConfig>,
    max_record_size: Option<usize>,
    keys: Arc<Keys>,
    /// ACME has yet to bring the certificate.
    awaits_certificate: bool,
    ticketer: Arc<Ticketer>,
    verifier: Option<Arc<ClientVerifier>>,
    psk: Option<Arc<PreSharedKeys>>,
    #[cfg(feature = "openssl")]
    openssl: Option<OpenSslServer>,
    validities: Vec<Problem<Validity>>,
    /// A permit is held from a handshake's signature until the worker has looked at its other sockets.
    signing: Semaphore,
}

/// The listener's certificates. A client gets the first that it can use.
#[derive(Debug)]
struct Keys(Vec<Arc<CertifiedKey>>);

type Accepted<S> = Result<(TlsStream<Rewind<S>>, Option<Certificate>), TlsError>;

impl TlsServer {
    /// Reads and checks every file, and blocks meanwhile. While ACME's is missing or damaged, the certificate is that of
    /// the `earlier` server that got one by ACME, if any.
    pub fn load(settings: &config::Tls, earlier: Option<&Self>) -> Result<Self, ConfigError<TlsFileError>> {
        let mut reader = PemReader::default();
        Self::read(settings, earlier, &mut reader)
            .filter(|_| reader.faults.is_empty())
            .ok_or(ConfigError(reader.faults))
    }

    fn read(settings: &config::Tls, earlier: Option<&Self>, reader: &mut PemReader) -> Option<Self> {
        let (revision, provider) = (Revision::of(settings), Arc::new(aws_lc_rs::default_provider()));
        let is_there = |(file, _): &&(PathBuf, PathBuf)| !settings.acme || validity_of_pair(file).is_some();
        let keys = Vec::from_iter(settings.certificates.iter().filter(is_there).map(|(cert, key)| {
            let mut key = reader.certified_key(cert, key, &provider)?;
            if let Some(file) = &settings.chain {
                reader.complete_chain(&mut key.cert, file);
            }
            Some(Arc::new(key))
        }));
        // ACME gives its own warning, if a renewal fails.
        reader.validities.retain(|_| !settings.acme);
        let psk =
            settings.psk_file.as_ref().and_then(|file| PreSharedKeys::load(file, settings.psk_names_user, reader));
        let (crl, algorithms) = (settings.crl.as_deref(), provider.signature_verification_algorithms);
        let verifier = match &settings.client_ca[..] {
            [] => None,
            files => Some(Arc::new(ClientVerifier::load(files, crl, settings.identity, algorithms, reader)?)),
        };
        let (keys, psk) = (Arc::new(Keys(keys.into_iter().collect::<Option<_>>()?)), psk.map(Arc::new));
        let keys = earlier.filter(|_| settings.acme && keys.0.is_empty()).map_or(keys, |earlier| earlier.keys.clone());
        let file = settings.files().next()?;
        let revocations = crl.and_then(|file| fs::read(file).ok());
        let own = keys.0.iter().flat_map(|key| &key.cert).map(|der| &der[..]);
        let trusted = own.chain(verifier.iter().map(|verifier| &verifier.trust[..])).chain(revocations.as_deref());
        let ticketer = Arc::new(reader.check(file, Ticketer::new(trusted).map_err(TlsFileError::from))?);
        let config = configure(provider, &keys, verifier.as_ref()).map(|mut config| {
            config.ticketer = ticketer.clone();
            config.session_storage = ServerSessionMemoryCache::new(REMEMBERED_SESSIONS);
            Arc::new(config)
        });
        Some(Self {
            revision,
            config: reader.check(file, config.map_err(TlsFileError::from))?,
            #[cfg(feature = "openssl")]
            openssl: {
                let server = settings.needs_openssl().then(|| OpenSslServer::new(settings, &keys.0, psk.clone()));
                reader.check(
                    file,
                    server.transpose().map_err(|cause| TlsFileError::Library(openssl::reason(&cause).into())),
                )?
            },
            max_record_size: settings.max_record_size.map(usize::from),
            awaits_certificate: settings.acme && keys.0.is_empty(),
            keys,
            ticketer,
            verifier,
            psk,
            validities: std::mem::take(&mut reader.validities),
            signing: Semaphore::new(MAX_SIGNATURES_AT_ONCE),
        })
    }

    /// The certificates and CRLs that are not valid at `now`, or soon will not be. They stay in use.
    pub fn warnings(&self, now: SystemTime) -> impl Iterator<Item = Problem<ValidityWarning>> {
        self.validities.iter().filter_map(move |validity| {
            validity.what.warning(now).map(|what| Problem { file: validity.file.clone(), line: None, what })
        })
    }

    /// With none, sessions resume only for as long as this server lives.
    pub fn set_ticket_secrets(&self, secrets: &[TicketSecret]) {
        self.ticketer.set_secrets(secrets);
    }

    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(&self, mut stream: Rewind<S>) -> Accepted<S> {
        if self.awaits_certificate {
            return Err(TlsError::NoCertificateYet);
        }
        let hello = stream.header(Hello::in_first_record).await?;
        let mismatch = hello.as_ref().and_then(|hello| hello.mismatch(self.config.crypto_provider(), &self.keys.0));
        // In TLS 1.3 a pre-shared key cannot be told from a session to resume, so OpenSSL gets all clients where one may be.
        #[cfg(feature = "openssl")]
        if let Some(server) = &self.openssl
            && (self.psk.is_some() || mismatch.is_some())
            && !matches!(mismatch, Some(super::hello::Mismatch::Version))
        {
            return self.accept_with_openssl(server, stream, hello.and_then(|hello| hello.max_record_size)).await;
        }
        let config = self.config_for(hello.as_ref(), &mut stream).map_err(std::io::Error::other)?;
        // rustls is let try even so, as it sends the client the right alert.
        self.accept_with_rustls(stream, config).await.map_err(|error| mismatch.map_or(error, TlsError::from))
    }

    /// The listener's configuration, or one for this connection alone if its client needs that.
    fn config_for<S>(&self, hello: Option<&Hello>, stream: &mut Rewind<S>) -> Result<Arc<ServerConfig>, rustls::Error> {
        let limits = hello.and_then(|hello| hello.max_record_size).into_iter().chain(self.max_record_size);
        let limit = limits.min().filter(|&size| size < LARGEST_RECORD);
        let provider = match hello.and_then(|hello| hello.invalid_server_name) {
            None if limit.is_none() => return Ok(self.config.clone()),
            None => self.config.crypto_provider().clone(),
            Some(offset) => {
                stream.overwrite(RECORD_HEADER + offset, &server_name::HIDDEN.to_be_bytes());
                server_name::PROVIDER.clone()
            }
        };
        let mut config = configure(provider, &self.keys, self.verifier.as_ref())?;
        // rustls counts a record's header with its content.
        config.max_fragment_size = limit.map(|size| size + RECORD_HEADER);
        config.session_storage = self.config.session_storage.clone();
        // A ticket holds the client's certificates, and so may not fit a small record.
        if limit.is_none() || self.verifier.is_none() {
            config.ticketer = self.config.ticketer.clone();
        }
        Ok(config.into())
    }

    async fn accept_with_rustls<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: Rewind<S>,
        config: Arc<ServerConfig>,
    ) -> Accepted<S> {
        let is_limited = config.max_fragment_size.is_some();
        let mut stream = Box::new(RustlsStream::new(stream, config)?);
        while stream.connection.is_handshaking() {
            stream.receive_handshake().await?;
            // The answer to ClientHello has the signature, unless it asks for another.
            let is_hello = stream.connection.protocol_version().is_none();
            let permit = if is_hello { Some(self.signing.acquire().await) } else { None };
            stream.process_received(&mut ReadBuf::new(&mut []));
            if is_hello && is_limited {
                stream.unsent = with_whole_messages(&stream.unsent)[..].into();
            }
            if is_hello {
                tokio::task::yield_now().await;
            }
            drop(permit);
            let sent = stream.flush().await;
            stream.check().and(sent)?;
        }
        let session = &stream.connection;
        let (chain, is_resumed) =
            (session.peer_certificates().unwrap_or_default(), session.handshake_kind() == Some(HandshakeKind::Resumed));
        let certificate = self.verifier.as_ref().map(|verifier| verifier.admit(chain, is_resumed)).transpose()?;
        Ok((TlsStream::Rustls(stream), certificate))
    }

    #[cfg(feature = "openssl")]
    async fn accept_with_openssl<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        server: &OpenSslServer,
        stream: Rewind<S>,
        asked_size: Option<usize>,
    ) -> Accepted<S> {
        let (stream, proof) = server.accept(stream, asked_size).await?;
        let certificate = match proof {
            Proof::PreSharedKey(identity) => self.psk.as_ref().and_then(|psk| psk.admit(&identity)),
            Proof::Certificates(chain) => {
                self.verifier.as_ref().map(|verifier| verifier.admit(&chain, true)).transpose()?
            }
        };
        Ok((TlsStream::OpenSsl(Box::new(stream)), certificate))
    }

    /// Whether a client that connected under earlier settings may stay.
    pub fn recheck(tls: Option<&Self>, certificate: Option<&Certificate>) -> Result<(), ClientCertError> {
        if let Some(Certificate { user, psk_identity: Some(identity), trust, .. }) = certificate {
            let now = tls.and_then(|tls| tls.psk.as_ref()?.admit(identity));
            let is_same = now.is_some_and(|now| now.trust == *trust && now.user == *user);
            return if is_same { Ok(()) } else { Err(ClientCertError::PreSharedKey(identity.to_string())) };
        }
        let user = certificate.and_then(|certificate| certificate.user.as_ref());
        match (tls.and_then(|tls| tls.verifier.as_ref()), user) {
            (Some(verifier), _) => verifier.recheck(certificate),
            (None, Some(user)) => Err(ClientCertError::Rejected(user.to_string(), RejectReason::UserNameChanged)),
            (None, None) => Ok(()),
        }
    }
}

impl ResolvesServerCert for Keys {
    /// rustls has left out the schemes that fit none of the client's cipher suites.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let usable = self.0.iter().find(|key| key.key.choose_scheme(hello.signature_schemes()).is_some());
        usable.or(self.0.first()).cloned()
    }
}

/// No ALPN name is set, since rustls then ignores whatever a client offers instead of refusing it.
fn configure(
    provider: Arc<CryptoProvider>,
    keys: &Arc<Keys>,
    verifier: Option<&Arc<ClientVerifier>>,
) -> Result<ServerConfig, rustls::Error> {
    let verifier =
        verifier.map_or::<Arc<dyn ClientCertVerifier>, _>(Arc::new(NoClientAuth), |verifier| verifier.clone());
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.with_client_cert_verifier(verifier).with_cert_resolver(keys.clone()))
}

/// A signature takes up to a millisecond, so a crowd of handshakes would otherwise hold up traffic for seconds.
const MAX_SIGNATURES_AT_ONCE: usize = 16;

/// Sessions of TLS 1.2 clients that take no tickets. The oldest is dropped, and its client makes a full handshake.
const REMEMBERED_SESSIONS: usize = 4096;

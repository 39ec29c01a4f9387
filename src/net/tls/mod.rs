//! TLS 1.2 and 1.3. rustls serves every listener, and OpenSSL the ciphers and pre-shared keys that one may ask for.

mod chain;
mod connector;
mod error;
mod files;
mod flight;
mod hello;
#[cfg(feature = "openssl")]
mod openssl;
mod psk;
mod records;
mod server;
mod server_name;
mod stream;
mod ticket_file;
mod tickets;
mod verifier;

pub use self::connector::connector;
pub use self::error::TlsError;
pub use self::files::{Revision, TlsFileError, files_at, validity_of_pair};
pub use self::server::TlsServer;
pub use self::ticket_file::TicketFile;

//! What operators change while the broker runs: users, roles, bans, certificates and their own tokens.
//!
//! It is all in memory. A store keeps the [`Change`]s that have made it, so the order of variants and fields in these
//! files is a format.

mod ban;
mod certificate;
mod change;
mod role;
mod state;
mod token;
mod user;
pub mod user_file;
mod users;

pub use self::ban::{Ban, BanTarget};
pub use self::certificate::{CertificateId, CertificateState};
pub use self::change::{Change, decode_piece, encode_pieces};
pub use self::role::{BadRole, Role, RoleDefinition};
pub use self::state::{Contents, Directory, Scope};
pub use self::token::{OperatorRole, Token};
pub use self::user::{BadUser, StoredUser, User};

//! The sizes of messages in NATS.

/// The smallest `max_payload` that will do, which NATS writes as `256K`.
pub const MIN_PAYLOAD: usize = 256_000;

/// The bytes of a message that are left for its headers.
pub const HEADERS: usize = 1024;

/// The bytes of a commit, an envelope, a snapshot or an answer in one message.
/// It fits every server that a node accepts, so a piece whose fate is unknown never has to be cut anew.
pub const PIECE: usize = 240 * 1024;
const _: () = assert!(PIECE + 2 * HEADERS <= MIN_PAYLOAD);

//! The hashes under which all nodes know client ids, filters and groups. The way they are made is a format.

use serde::{Deserialize, Serialize};
use siphasher::{sip, sip128};

use crate::broker::journal::SessionId;

/// They rest on a secret of the cluster, so no client can choose names that collide.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Keys(pub u64, pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClientKey([u8; 16]);

impl Keys {
    pub fn client(self, client_id: &str) -> ClientKey {
        ClientKey(sip128::SipHasher13::new_with_keys(self.0, self.1).hash(client_id.as_bytes()).as_bytes())
    }

    /// `filter` is the whole of it, with `$share/`.
    pub fn group(self, filter: &str) -> SessionId {
        SessionId::of_cluster_group(sip::SipHasher13::new_with_keys(self.0, !self.1).hash(filter.as_bytes()))
    }

    /// For the level of a topic or a filter that has `depth` levels before it.
    pub(super) fn level(self, depth: usize, level: &[u8]) -> u64 {
        sip::SipHasher13::new_with_keys(self.0.wrapping_add(depth as u64), self.1).hash(level)
    }
}

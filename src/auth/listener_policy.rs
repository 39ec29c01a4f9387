//! What each listener asks of the clients that it admits.

use std::sync::Arc;

use super::{AuthPolicy, Peer};

/// A reload replaces a listener's policy with one of the same name.
pub(crate) struct ListenerPolicy {
    /// Stored with each session, so it stays the same from one run to the next.
    pub name: Box<str>,
    pub auth: AuthPolicy,
    pub(super) check_peer: PeerCheck,
    /// The listener has been removed, or never existed, so what it asked of clients is not known.
    pub(super) has_no_listener: bool,
    /// The policy is for a part of the broker itself, which no reload concerns.
    pub(super) is_internal: bool,
}

/// Says why the transport would now refuse a peer that it once accepted, such as a revoked certificate.
pub(crate) type PeerCheck = Box<dyn Fn(&Peer) -> Result<(), String> + Send + Sync>;

/// The policies in force, in the order of the listeners.
#[derive(Clone, Default)]
pub(crate) struct ListenerPolicies(pub Vec<Arc<ListenerPolicy>>);

impl ListenerPolicy {
    pub fn new(name: &str, auth: AuthPolicy, check_peer: PeerCheck) -> Arc<Self> {
        Arc::new(Self { name: name.into(), auth, check_peer, has_no_listener: false, is_internal: false })
    }

    /// A policy that restricts nothing, as for a stored session whose listener has been removed.
    pub fn open(name: &str) -> Arc<Self> {
        Self::unrestricted(name, false)
    }

    /// That of the directory.
    pub(super) fn generation(&self) -> u32 {
        self.auth.directory.as_ref().map_or(0, |directory| directory.generation())
    }

    pub(super) fn unrestricted(name: &str, is_internal: bool) -> Arc<Self> {
        let check_peer = Box::new(|_: &Peer| Ok(()));
        Arc::new(Self { name: name.into(), auth: AuthPolicy::OPEN, check_peer, has_no_listener: true, is_internal })
    }
}

impl ListenerPolicies {
    pub fn named(&self, name: &str) -> Option<&Arc<ListenerPolicy>> {
        self.0.iter().find(|policy| *policy.name == *name)
    }

    /// False for a policy that a reload has replaced.
    pub(super) fn is_current(&self, policy: &Arc<ListenerPolicy>) -> bool {
        policy.is_internal || self.0.iter().any(|current| Arc::ptr_eq(current, policy))
    }
}

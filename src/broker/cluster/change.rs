//! What a partition writes to the control log, and what it hears from there. The order of variants and fields is a format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::keys::ClientKey;
use super::routes::RouteKey;
use crate::auth::StoredPrincipal;
use crate::base::Timestamp;
use crate::broker::journal::{PartitionId, Request, SessionId, TransferId};
use crate::mqtt::{MessageRef, SubscriptionOptions};

#[derive(Debug, Serialize, Deserialize)]
pub enum Change<'a> {
    /// Takes a client id, unless another partition holds it.
    Claim(ClientKey),
    Release(ClientKey),
    /// A session has arrived with its client id, and the routes for it have been added.
    Take {
        client: ClientKey,
        transfer: TransferId,
    },
    /// What is routed from now on reaches the session that is leaving at its new partition.
    Switch(SessionId),
    /// The session has all that was forwarded to it.
    Finish(TransferId),
    AddRoute(RouteKey),
    RemoveRoute(RouteKey),
    /// Has publishers refused whose topics take this route, or with `None` no longer.
    Refuse(RouteKey, Option<Overload>),
    /// Adds or replaces a member of the Shared Subscription with this whole filter.
    SetMember {
        filter: &'a str,
        client_id: &'a str,
        member: Box<GroupMember>,
    },
    /// Removes a member, unless it has become another session.
    RemoveMember {
        group: SessionId,
        client_id: &'a str,
        session: SessionId,
    },
    Retain {
        publisher: &'a str,
        #[serde(borrow)]
        message: MessageRef<'a>,
    },
    /// The request id of the next item, which is not sent if another has had the id before.
    Request(Request, Timestamp),
    /// Asks to be told with `number` when the others have acted on all changes so far.
    Sync {
        number: u64,
        kind: SyncKind,
    },
    /// The log agrees with the partition's store.
    Opened,
    /// Ends a partition that has been empty since this version.
    Remove {
        since: u64,
    },
    /// A retained message from an imported store. It does not replace a newer one.
    ImportRetained {
        publisher: &'a str,
        #[serde(borrow)]
        message: MessageRef<'a>,
    },
}

/// What has no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Overload {
    Queue,
    Stream,
    Delayed,
}

impl Overload {
    /// In place of a filter. A stream goes by its topic under `$replay/`.
    pub const NAME_OF_DELAYED: &str = "$delayed";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SyncKind {
    /// No publisher goes by older routes. This does not wait for a node that is silent.
    Routed,
    /// All that any partition has routed by older ones is in its inboxes.
    Flushed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupMember {
    /// Where its session is.
    pub partition: PartitionId,
    pub session: SessionId,
    pub options: SubscriptionOptions,
    pub principal: StoredPrincipal,
    /// If its client is connected, how many messages that has room for.
    pub room: Option<u16>,
}

/// What the control log means for one partition.
#[derive(Clone, Debug)]
pub enum Update {
    /// All that its store had left to send has been sent, and applied here.
    Recovered,
    Claimed {
        client: ClientKey,
        is_granted: bool,
    },
    /// A session that is leaving has been taken.
    Taken(SessionId),
    /// A member of one of its groups has come, changed or gone.
    Member {
        group: SessionId,
        client_id: Arc<str>,
    },
    /// A member of this group has connected, to whichever node.
    MemberOnline(SessionId),
    /// It is to say when all that it has routed before this version has been sent.
    Confirm(u64),
    /// The answer to [`Change::Sync`], which stands for all earlier ones of its kind too.
    Synced {
        number: u64,
        kind: SyncKind,
    },
}

//! The work that a partition has under way.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use tokio::sync::oneshot;

use super::claims::Claims;
use super::holders::OfflineHolders;
use super::loader::Loader;
use super::session_ages::SessionAges;
use super::syncs::Syncs;
use crate::base::Timestamp;
use crate::broker::cluster::{Overload, QueueLengths, RouteKey};
use crate::broker::journal::{CommitPoint, Lsn, PartitionId, SessionId, TransferId};
use crate::broker::manager::registry::Registration;
use crate::broker::manager::subscriptions::ChangeRequest;
use crate::broker::session::Session;
use crate::broker::shared::Group;

#[derive(Default)]
pub struct PartitionWork {
    /// All that the store had left to send has been sent.
    pub is_recovered: bool,
    /// Something may have come that the work waits for.
    pub may_advance: bool,
    /// Present once the partition is open.
    pub next_tick: Option<Timestamp>,
    /// The number of the last item that has been acted on from each partition.
    pub received: BTreeMap<PartitionId, Lsn>,
    pub claims: Claims,
    pub session_ages: SessionAges,
    /// The connections that are being attached have just been granted their client id.
    pub is_granting: bool,
    pub syncs: Syncs,
    /// The versions to confirm, each once a commit is complete.
    pub confirmations: VecDeque<(CommitPoint, u64)>,
    /// Those who wait for the partition to be open.
    pub awaiting_open: Vec<oneshot::Sender<()>>,
    pub handovers: BTreeMap<Arc<str>, Handover>,
    pub leaving: BTreeMap<SessionId, Leaving>,
    /// How many more bytes of their queues may be forwarded before the next tick.
    pub movable: u64,
    /// The client ids of the sessions that are leaving, until their new partitions have taken them.
    pub untaken: BTreeSet<Arc<str>>,
    pub arriving: BTreeMap<TransferId, Arc<Session>>,
    /// Their subscriptions have yet to be compared with the configuration.
    pub arrived_bridges: Vec<Arc<str>>,
    /// Each with the number of the question for the ends of the inbox and of streams that it waits for.
    pub postponed: Vec<(u64, ChangeRequest)>,
    /// The numbers of the last such question, and of the last that has been answered.
    pub ends: (u64, u64),
    pub offline_holders: OfflineHolders,
    /// In a partition for groups: each by its id in the cluster, with the sessions that stand for its members.
    pub groups: BTreeMap<SessionId, (Arc<Group>, RemoteMembers)>,
    pub crowding: Crowding,
    pub next_balancing: Timestamp,
    /// For a partition that is empty and is no node's home: since which version, and the sync that it waits for.
    pub emptied: Option<(u64, u64)>,
}

/// By their client ids.
type RemoteMembers = BTreeMap<Arc<str>, Arc<Session>>;

/// A client id that is to go to another partition.
pub struct Handover {
    pub to: PartitionId,
    /// The session is to end instead of moving.
    pub ends: bool,
    /// Present once the session is offline.
    pub awaited: Option<Awaited>,
}

/// What has to happen before a session is handed over.
pub struct Awaited {
    /// With it, nothing that the client publishes elsewhere can overtake what it has published here.
    pub commit: CommitPoint,
    /// With it, the session has all that its groups have given it. 0 if it has none.
    pub sync: u64,
    pub loader: Loader,
}

/// What is left of a session that has been handed over.
pub struct Leaving {
    pub registration: Box<Registration>,
    /// Present once messages are routed to its new partition: the sync after which no more come here.
    pub switched: Option<u64>,
}

/// The queues that refuse their publishers.
#[derive(Default)]
pub struct Crowding {
    /// By name: those that may be at their quota, and those that are longest at `cluster.max_queued`.
    pub at_quota: BTreeSet<Arc<str>>,
    pub overlong: BTreeSet<Arc<str>>,
    pub announced: BTreeMap<RouteKey, Overload>,
    pub lengths: QueueLengths,
    pub next_count: Timestamp,
}

impl PartitionWork {
    pub fn is_open(&self) -> bool {
        self.next_tick.is_some()
    }

    /// Whether the session is only waiting to be sent on, and must not change meanwhile.
    #[inline]
    pub fn is_handing_over(&self, client_id: &str) -> bool {
        self.handovers.get(client_id).is_some_and(|handover| handover.awaited.is_some())
    }

    /// How many things are under way for sessions.
    pub fn len(&self) -> usize {
        let moving = self.handovers.len() + self.leaving.len() + self.arriving.len();
        moving + self.claims.len() + self.postponed.len() + self.offline_holders.len() + self.groups.len()
    }
}

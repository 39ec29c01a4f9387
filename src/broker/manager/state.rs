//! What the manager keeps.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::oneshot;

use super::cluster::PartitionWork;
use super::command::{Attach, BridgeSubscriptions};
use super::confirmations::Confirmations;
use super::registry::Registry;
use super::subscriptions::SubscriptionTable;
use crate::broker::journal::CommitPoint;

#[derive(Default)]
pub struct Manager {
    pub(super) sessions: Registry,
    pub(super) subscriptions: SubscriptionTable,
    /// Connections that wait for their client id to be let go, in order of arrival.
    pub(super) waiting_connections: HashMap<Arc<str>, VecDeque<Box<Attach>>>,
    /// Sessions that an operator is deleting, whose connections have yet to let go.
    pub(super) deletions: HashMap<Arc<str>, oneshot::Sender<CommitPoint>>,
    pub(super) confirmations: Confirmations,
    /// It stays empty on a single node.
    pub(super) cluster: Box<PartitionWork>,
    /// `None` until the bridges that are configured are known.
    pub(super) bridges: Option<Vec<BridgeSubscriptions>>,
    /// How many sessions have a connection.
    pub(super) online: usize,
    pub(super) is_closing: bool,
    /// No clients are admitted, since an operator is moving them off.
    pub is_draining: bool,
    /// To be told when the last connection has gone.
    pub(super) closed: Option<oneshot::Sender<()>>,
}

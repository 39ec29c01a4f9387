//! The partitions that a node of a cluster has, and the nodes that have gone, as the routes see them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::error::ApiError;
use super::state::{AdminState, BrokerHandles, blocking};
use crate::broker::journal::PartitionId;
use crate::net::Network;
use crate::sink::Sinks;
use crate::storage::audit::Audit;
use crate::storage::history::HistoryView;
use crate::storage::local::Streams;

/// Empty on a single node.
#[derive(Default)]
pub struct HostedPartitions(Mutex<BTreeMap<PartitionId, HostedPartition>>);

#[derive(Clone)]
pub struct HostedPartition {
    pub network: Arc<Network>,
    pub streams: Streams,
    pub sinks: Arc<Sinks>,
    /// It has read its store, and the control log agrees with that.
    pub is_open: bool,
}

impl HostedPartitions {
    pub fn get(&self, id: PartitionId) -> Option<HostedPartition> {
        self.0.lock().get(&id).cloned()
    }

    pub fn set(&self, id: PartitionId, partition: Option<HostedPartition>) {
        let mut all = self.0.lock();
        all.remove(&id);
        all.extend(partition.map(|partition| (id, partition)));
    }

    pub fn all_but(&self, home: PartitionId) -> Vec<HostedPartition> {
        self.0.lock().iter().filter(|(id, _)| **id != home).map(|(_, partition)| partition.clone()).collect()
    }
}

impl AdminState {
    /// The state with another partition's broker in place of the home's, if that is open here.
    pub(super) fn of_partition(self: &Arc<Self>, id: PartitionId) -> Option<Arc<Self>> {
        if self.handles.cluster.as_ref()?.home == id {
            return Some(self.clone());
        }
        self.handles.hosted.get(id).filter(|partition| partition.is_open).map(|partition| self.of_hosted(partition))
    }

    /// Those of all partitions that are open here, the home first. A single node has only its own.
    pub(super) fn of_each_partition(self: &Arc<Self>) -> Vec<Arc<Self>> {
        let others = self.handles.cluster.iter().flat_map(|node| self.handles.hosted.all_but(node.home));
        [self.clone()].into_iter().chain(others.filter(|it| it.is_open).map(|it| self.of_hosted(it))).collect()
    }

    fn of_hosted(&self, HostedPartition { network, streams, sinks, .. }: HostedPartition) -> Arc<Self> {
        self.with_handles(BrokerHandles { network, streams: Some(streams), sinks, ..self.handles.clone() }).into()
    }

    /// For each node that has gone: its name, and the state with the copies of its history and its audit trail.
    pub(super) async fn of_departed_nodes(&self) -> Result<Vec<(String, Arc<Self>)>, ApiError> {
        let retention = self.handles.in_force.load().config.history;
        let Some((node, retention)) = self.handles.cluster.as_ref().zip(retention) else { return Ok(Vec::new()) };
        let of_folder = |(name, dir): (String, PathBuf)| {
            let handles = BrokerHandles { audit: Some(Audit::open(&dir, retention).into()), ..self.handles.clone() };
            let mut state = self.with_handles(handles);
            state.departed = Some((dir, retention.keep));
            (name, state.into())
        };
        Ok(node.departed_folders().await?.into_iter().map(of_folder).collect())
    }

    /// `None` if the history is off.
    pub(super) async fn history_view(&self) -> Result<Option<HistoryView>, ApiError> {
        let (own, departed) = (self.handles.history.clone(), self.departed.clone());
        let wall_offset = self.broker().env.observers.wall_offset.get();
        let view = move || match departed {
            Some((dir, keep)) => HistoryView::of_folder(&dir, keep, wall_offset).map(Some),
            None => Ok(own.map(|history| history.view())),
        };
        Ok(blocking(view).await??)
    }
}

//! Writing the store of an imported partition.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use smallvec::{SmallVec, smallvec};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::auth::StoredPrincipal;
use crate::base::Timestamp;
use crate::broker::cluster::{Change, GroupMember, Item, Keys, MovedSession};
use crate::broker::dedup::Requests;
use crate::broker::journal::{
    ClusterRecord, Description, PartitionId, Recipient, Record, Sending, SessionId, Step, WillRef, record,
};
use crate::broker::recovered::{StoredExchange, StoredSession};
use crate::broker::retained::RetainedEntry;
use crate::mqtt::{Delivery, MessageRef, PacketId, TopicFilter};
use crate::storage::cluster::disk::{JetStreamDisk, Medium, Purpose, Site};
use crate::storage::cluster::error::{ClusterError, Result};
use crate::storage::local::BulkLoader;

/// Its methods block.
pub(super) struct Importer {
    loader: BulkLoader,
    pub site: Site,
    keys: Keys,
}

/// Has `fill` write the partition's store, unless that has been done. If somebody else is at it, this waits for them.
pub(super) async fn import(
    medium: &Arc<Medium>,
    (partition, keys): (PartitionId, Keys),
    fill: Arc<dyn Fn(&mut Importer) -> Result + Send + Sync>,
) -> Result {
    loop {
        let site = Site::new(medium, partition);
        let before = JetStreamDisk::end_of(&site).await?;
        if JetStreamDisk::is_complete(&site).await? {
            return Ok(());
        } else if before != Default::default() {
            sleep(ABANDONED).await;
            if JetStreamDisk::end_of(&site).await? != before {
                continue;
            }
        }
        let disk = match JetStreamDisk::take_over(&site, Purpose::Import).await {
            Err(ClusterError::Superseded(_)) => continue,
            disk => disk?,
        };
        let (own_site, fill, segment) = (site.clone(), fill.clone(), medium.space.segment());
        let alive = disk.clone();
        let write = move || {
            let mut importer =
                Importer { loader: BulkLoader::open_on(Arc::new(disk.clone()), segment)?, site: own_site, keys };
            fill(&mut importer)?;
            importer.loader.finish()?;
            Ok(disk.complete()?)
        };
        let mut writing = spawn_blocking(write);
        let outcome =
            tokio::select! { outcome = &mut writing => outcome, () = alive.keep_alive(ABANDONED / 3) => writing.await };
        let outcome = outcome.map_err(io::Error::other)?;
        if !site.is_closed() {
            return outcome;
        }
    }
}

impl Importer {
    /// Writes all of a session but its queue. `find` gives the messages in flight that the session does not have itself,
    /// each with the filter of the group that it came from. Returns how many are in flight.
    pub fn session(
        &mut self,
        (session, stored): (SessionId, &StoredSession),
        mut find: impl FnMut(PacketId, &StoredExchange) -> Result<Option<(Delivery, Option<Arc<str>>)>>,
    ) -> Result<u64> {
        let &StoredSession { ref client_id, ref user, ref listener, expiry, offline_since, ref login, .. } = stored;
        let copy_of = |(id, exchange): &(PacketId, StoredExchange)| match exchange {
            StoredExchange::Copy(delivery, _) => Ok(Some((delivery.clone(), None))),
            StoredExchange::Released | StoredExchange::Replayed(_) => Ok(None),
            _ => find(*id, exchange),
        };
        let copies = stored.inflight.iter().map(copy_of).collect::<Result<Vec<_>>>()?;
        let mut steps =
            Vec::from_iter(stored.retained_cursors.iter().map(|(filter, from)| Step::SendingRetained { filter, from }));
        steps.extend(stored.inflight.iter().zip(&copies).map(|(&(id, _), copy)| match copy {
            Some((Delivery { message, options }, group)) => {
                let group = group.as_deref().map(|filter| self.keys.group(filter));
                Step::SentCopy { id, options: options.clone(), group, message: message.view() }
            }
            None => Step::Released { id },
        }));
        // Streams stay behind, and so do the cursors in them.
        let is_cursor = |filter| stored.replays.binary_search_by_key(&filter, |(replayed, _)| replayed).is_ok();
        let subscriptions = stored.subscriptions.iter().filter(|(filter, _)| !is_cursor(filter));
        let will = stored.will.as_ref().map(|(delay, message)| WillRef { delay: *delay, message: message.view() });
        let moved = MovedSession {
            id: session,
            description: Description { client_id, user: user.as_deref(), listener, expiry, offline_since, will },
            login: login.as_deref().cloned(),
            subscriptions: subscriptions.map(|(filter, options)| (&**filter, *options)).collect(),
            inbound: stored.inbound.clone(),
            steps,
            streams: Vec::new(),
        };
        let mut outcome = Ok(());
        moved.records(session, |record| outcome = outcome.clone().and_then(|()| self.loader.append(record)));
        outcome?;
        // The groups must have their members before they are sent their messages.
        let is_of_group = |filter: TopicFilter<'_>| filter.is_shared() && !filter.is_system();
        for &(filter, options) in
            moved.subscriptions.iter().filter(|(filter, _)| is_of_group(TopicFilter::from_validated(filter)))
        {
            let principal = StoredPrincipal::of_session(listener, user.as_deref(), login.clone());
            let member = GroupMember { partition: self.site.partition, session, options, principal, room: None }.into();
            self.send(PartitionId::CONTROL, &Change::SetMember { filter, client_id, member })?;
        }
        Ok(copies.iter().flatten().count() as u64)
    }

    pub fn enqueue(&mut self, recipients: SmallVec<[Recipient; 2]>, message: MessageRef<'_>) -> Result {
        Ok(self.loader.append(&Record::Publish { repeat_guard: None, request: None, recipients, message })?)
    }

    pub fn enqueue_for_group(&mut self, filter: &str, message: MessageRef<'_>) -> Result {
        let group = self.keys.group(filter);
        self.send(PartitionId::of_group(group), &Item::Return { group, declined_by: None, message })
    }

    pub fn retain(&mut self, entry: &RetainedEntry) -> Result {
        let change = Change::ImportRetained { publisher: &entry.publisher, message: entry.message.view() };
        self.send(PartitionId::CONTROL, &change)
    }

    /// No message may follow these, or it would be taken for the last one's.
    pub fn add_requests(&mut self, requests: &Requests) -> Result {
        requests
            .iter()
            .try_for_each(|request| self.send(PartitionId::CONTROL, &Change::Request(request, Timestamp(0))))?;
        Ok(self.loader.append(&Record::Cluster(ClusterRecord::Check))?)
    }

    /// The partition's first owner sends it.
    pub fn send(&mut self, to: PartitionId, item: &impl Serialize) -> Result {
        let mut encoded = Vec::new();
        record::encode(item, &mut encoded);
        Ok(self.loader.append(&Record::Cluster(ClusterRecord::Send(Sending { to: smallvec![to], item: &encoded })))?)
    }
}

/// An importer that has written nothing for this long has stopped.
const ABANDONED: Duration = Duration::from_secs(3);

//! Turning a cluster of the first release into one of today. Any number of nodes may try at once.
//!
//! The log's first entry in today's format ends the old one, and stops any old node that reads it. Until a snapshot in
//! today's format says that the import is complete, nothing old is changed or deleted.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::sleep;
use tracing::{info, warn};

use super::records::{Pointer, contents};
use super::state::OldState;
use crate::base::Budget;
use crate::broker::cluster::LogEntry;
use crate::broker::journal::{Recipient, SessionId};
use crate::config::{self, Storage};
use crate::mqtt::{Delivery, Message, MessageRef};
use crate::storage::cluster::disk::{Medium, Site};
use crate::storage::cluster::error::{ClusterError, Result};
use crate::storage::cluster::format;
use crate::storage::cluster::import::importer::{Importer, import};
use crate::storage::cluster::joining::start_entry;
use crate::storage::cluster::log::Log;
use crate::storage::cluster::nats::{ClusterSetup, JetStream, PIECE};
use crate::storage::cluster::snapshot::{Manifest, Replica};

pub async fn is_of_first_release(jetstream: &JetStream) -> Result<bool> {
    let first = match Manifest::find(jetstream).await? {
        Some(manifest) => Some(manifest),
        None => jetstream.log.next("entry", 0).await?,
    };
    Ok(first.is_some_and(|(_, message)| format::is_format_1(&message)))
}

pub async fn upgrade(log: &Log, setup: &ClusterSetup, storage: &Storage) -> Result {
    let (jetstream, config::Cluster { patience, replicas, shards, .. }) = (&log.jetstream, &setup.settings);
    let (earlier, mut old) = read_snapshot(jetstream).await?;
    let (mut reader, mut has_ended_log) = (log.reader(old.position).await?, false);
    reader.subscribe().await?;
    let (position, start) = loop {
        if reader.is_at_end() && !std::mem::replace(&mut has_ended_log, true) {
            check_stopped(&old, jetstream).await?;
            // The old release can go on for as long as its log has not been ended.
            check_room(jetstream).await?;
            jetstream.open_shards(*shards, false, (*replicas, storage.max_size)).await?;
            jetstream.within(*patience, "it takes no writes", log.append_retrying(&start_entry(*shards))).await?;
        }
        match reader.next_within(*patience).await? {
            (position, entry) if format::is_format_1(&entry) => old.apply(position, &entry)?,
            first_of_today => break first_of_today,
        }
    };
    let mut new = Replica::default();
    new.apply(position, &start)?;
    new.apply(position, &format::encode(&LogEntry::BeginImport { source: 0 }))?;
    let (partition, _) =
        new.state.import_of(0).filter(|_| new.state.summary.shards > 0).ok_or(ClusterError::Damaged)?;
    jetstream.open_shards(new.state.summary.shards, false, (*replicas, storage.max_size)).await?;
    if jetstream.shards().len() != new.state.summary.shards as usize {
        return Err(ClusterError::Behind);
    }
    // Nodes that were killed have not given their groups back what their members held.
    let ids = Vec::from_iter(old.queues.keys().copied());
    ids.iter().for_each(|&id| old.set_window(id, 0));
    ids.iter().for_each(|&id| old.take_back(id, false));
    let (medium, sessions) = (Medium::new(jetstream.clone(), u64::MAX / 2, &storage.dir), old.queues.len());
    info!(sessions, "upgrading what the first release has stored");
    import(&medium, (partition, new.state.summary.keys), Arc::new(move |importer| old.write_to(importer))).await?;
    new.apply(position, &format::encode(&LogEntry::EndImport(partition)))?;
    let saved = new.save(jetstream, earlier, Manifest { has_format_1: true, ..Manifest::default() }).await;
    // Another node may have been quicker.
    if is_of_first_release(jetstream).await? {
        saved?;
    }
    info!(sessions, "the cluster is upgraded");
    Ok(())
}

/// For a cluster whose upgrade is complete.
pub async fn delete_bundles(jetstream: &JetStream) -> Result {
    // No other subject of the data has two tokens.
    jetstream.data.purge_all("*.*").await
}

/// With the sequence number of its manifest, or 0 if there is none.
async fn read_snapshot(jetstream: &JetStream) -> Result<(u64, OldState)> {
    let Some((sequence, manifest)) = Manifest::find(jetstream).await? else { return Ok((0, OldState::default())) };
    // Another node has just finished the upgrade, or an old one has made a new snapshot.
    let (pieces, mut bytes) =
        (format::take::<Vec<u64>>(&mut contents(&manifest).map_err(|_| ClusterError::Behind)?)?, Vec::new());
    for piece in pieces {
        bytes.extend_from_slice(contents(&jetstream.data.get(piece, PIECE).await?.ok_or(ClusterError::Behind)?)?);
    }
    Ok((sequence, OldState::from_snapshot(&bytes)?))
}

async fn check_room(jetstream: &JetStream) -> Result {
    // A store of this size needs twice the room of what is there.
    let size = jetstream.stored(0).await? / 2 * 3;
    let is_short = jetstream.usable_size(size).await < size;
    if is_short {
        Err(ClusterError::Full("the upgrade needs room for a second copy of all that is stored".into()))
    } else {
        Ok(())
    }
}

/// Nodes that were killed are still members, so only their heartbeats tell.
async fn check_stopped(old: &OldState, jetstream: &JetStream) -> Result {
    if !old.members.is_empty() {
        sleep(LISTENING).await;
        if jetstream.log.next("entry", old.position).await?.is_some_and(|(_, entry)| format::is_format_1(&entry)) {
            return Err(ClusterError::OldNodes(
                Vec::from_iter(old.members.values().map(|member| &*member.info.name)).join(", "),
            ));
        }
    }
    Ok(())
}

impl OldState {
    fn write_to(&self, importer: &mut Importer) -> Result {
        let mut bundles = Bundles { site: importer.site.clone(), recent: VecDeque::new(), missing: 0 };
        let ids = BTreeMap::from_iter(self.queues.keys().copied().zip((1..).map(SessionId)));
        for (old_id, queue) in &self.queues {
            let Some(stored) = self.durable.sessions.get(old_id).map(|stored| stored.to_stored(*old_id)) else {
                continue;
            };
            importer.session((ids[old_id], &stored), |id, _| {
                let Some(pointer) = queue.in_flight.get(&id) else { return Ok(None) };
                let group = pointer.source().map(|source| source.filter.clone());
                Ok(bundles.message(pointer)?.map(|message| (Delivery { message, options: pointer.options() }, group)))
            })?;
        }
        // In the order of their arrival, so that each bundle is read once, and a message is stored once for all its recipients.
        let mut queued = Vec::from_iter(
            self.queues.iter().flat_map(|(id, queue)| queue.waiting.iter().map(|pointer| (pointer, ids[id]))),
        );
        queued.sort_unstable_by_key(|(pointer, _)| pointer.number);
        for same in queued.chunk_by(|(one, _), (other, _)| (one.bundle, one.offset) == (other.bundle, other.offset)) {
            let recipients = same.iter().map(|&(pointer, session)| Recipient { session, options: pointer.options() });
            bundles
                .message(same[0].0)?
                .map(|message| importer.enqueue(recipients.collect(), message.view()))
                .transpose()?;
        }
        for (filter, pointer) in
            self.groups.iter().flat_map(|(filter, group)| group.waiting.iter().map(move |it| (filter, it)))
        {
            bundles.message(pointer)?.map(|message| importer.enqueue_for_group(filter, message.view())).transpose()?;
        }
        if bundles.missing > 0 {
            warn!(
                count = bundles.missing,
                "queued messages of the first release are not in JetStream any more, and are lost"
            );
        }
        self.retained.starting_at(b"").try_for_each(|entry| importer.retain(entry))?;
        importer.add_requests(&self.durable.requests)
    }
}

struct Bundles {
    site: Site,
    /// By their sequence numbers, the latest last. One that is gone is empty.
    recent: VecDeque<(u64, Bytes)>,
    missing: u64,
}

impl Bundles {
    fn message(&mut self, pointer: &Pointer) -> Result<Option<Message>> {
        let (jetstream, known) =
            (&self.site.medium.jetstream, self.recent.iter().rfind(|(sequence, _)| *sequence == pointer.bundle));
        let bundle = match known {
            Some((_, bundle)) => bundle.clone(),
            None => {
                let read = jetstream.retry(|| jetstream.data.get(pointer.bundle, (pointer.size as usize).max(PIECE)));
                let bundle = if pointer.bundle == 0 { None } else { self.site.wait_for(read)? }.unwrap_or_default();
                self.recent.drain(..self.recent.len().saturating_sub(RECENT_BUNDLES));
                self.recent.push_back((pointer.bundle, bundle.clone()));
                bundle
            }
        };
        let message =
            bundle.get(pointer.offset as usize..).and_then(|mut rest| format::take::<MessageRef<'_>>(&mut rest).ok());
        self.missing += u64::from(message.is_none());
        Ok(message.map(|message| Message::new(&message, Budget::unlimited())))
    }
}

const RECENT_BUNDLES: usize = 128;
/// Four heartbeats of a node of the first release.
const LISTENING: Duration = Duration::from_secs(2);

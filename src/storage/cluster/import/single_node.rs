//! Copying a single node's store into a cluster, whose nodes may be running. The store is only read.

use std::fs;
use std::pin::pin;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use smallvec::smallvec;
use tokio::runtime::Builder;
use tokio::time::timeout;

use super::importer::{Importer, import};
use super::waiting::until_served;
use crate::auth::directory::{Change, Contents, Directory};
use crate::base::Budget;
use crate::broker::cluster::{Item, LogEntry, Stage};
use crate::broker::journal::{Fetch, Journal, Lsn, PartitionId, Recipient, StoredRange, Sweep, Wanted};
use crate::broker::recovered::{Recovered, StoredExchange, StoredSession};
use crate::broker::retained::RetainedEntry;
use crate::config::Storage;
use crate::mqtt::{Delivery, MessageRef};
use crate::storage::cluster::directory::DirectoryLog;
use crate::storage::cluster::error::{ClusterError, Result};
use crate::storage::cluster::joining::Connected;
use crate::storage::cluster::nats::{ClusterSetup, JetStream};
use crate::storage::cluster::node_folder::{MIGRATED, NodeFolder};
use crate::storage::local::{self, Archive, DirectoryFile};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Migrated {
    pub sessions: u64,
    /// The queued messages, with those in flight.
    pub queued: u64,
    pub retained: u64,
    /// Those of the directory, if the store has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub users: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delayed: Option<usize>,
    /// The streams, which stay behind.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub streams_left: Vec<String>,
}

struct Source {
    archive: Archive,
    recovered: Recovered,
    counts: Migrated,
}

/// Blocks until the cluster has everything, and the nodes that are running serve it.
/// `on_delay` is called if the copy is complete, and they take longer than `cluster.patience` for that.
pub fn migrate(setup: &ClusterSetup, storage: &Storage, on_delay: impl FnOnce()) -> Result<Migrated> {
    let mark = storage.dir.join(MIGRATED);
    if fs::read_to_string(&mark).is_ok_and(|cluster| cluster.trim() == setup.settings.name) {
        return Err(ClusterError::Migrated(mark));
    }
    local::verify(&storage.dir)?;
    let (store, recovered) = local::open(storage, &Budget::new(u64::MAX))?;
    let journal = Arc::new(Journal::new(recovered.last, u64::MAX));
    let (_writer, archive) = store.start(journal, Arc::default(), recovered.now)?;
    let runtime = Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let (cluster, partition, users) = Connected::with_retries(setup, || begin(setup, storage, &recovered)).await?;
        let source = Source { archive, recovered, counts: Migrated { users, ..Migrated::default() } };
        let counts = copy(&cluster, partition, source).await?;
        fs::write(&mark, format!("{}\n", setup.settings.name)).map_err(|cause| ClusterError::File(mark, cause))?;
        let mut served = pin!(until_served(cluster, partition, setup, storage));
        let outcome = match timeout(setup.settings.patience, &mut served).await {
            Ok(outcome) => outcome,
            Err(_) => {
                on_delay();
                served.await
            }
        };
        outcome.map(|()| counts).map_err(|cause| ClusterError::NotServedYet(cause.into()))
    })
}

/// Returns the partition that is set aside for the sessions, and how many users have been copied. It may be repeated.
async fn begin(
    setup: &ClusterSetup,
    storage: &Storage,
    recovered: &Recovered,
) -> Result<(Connected, PartitionId, Option<usize>)> {
    // It must differ from the identity with which the folder's node joins later, and from that of an earlier state of the store.
    let origin = !NodeFolder::identity_in(&storage.dir)? ^ u128::from(recovered.last.0);
    let mut cluster = Connected::open(setup, storage).await?;
    let state = &cluster.replica.state;
    // The log has the client ids of an import only a little after its end.
    let is_imported = state.import_of(origin).is_some_and(|(_, stage)| stage == Stage::Imported);
    let is_taken = |stored: &&StoredSession| {
        is_imported || state.claims.entries().contains_key(&state.summary.keys.client(&stored.client_id))
    };
    let mut taken = recovered.sessions.iter().filter(is_taken);
    if let Some(first) = taken.next() {
        return Err(ClusterError::Taken(1 + taken.count(), first.client_id.to_string()));
    }
    let users = copy_directory(&cluster.log.jetstream, setup, storage).await?;
    if recovered.delayed.amount().0 > 0 {
        cluster.append(&LogEntry::Create(PartitionId::DELAYED)).await?;
    }
    cluster.append(&LogEntry::BeginImport { source: origin }).await?;
    let (partition, _) = cluster.replica.state.import_of(origin).ok_or(ClusterError::Damaged)?;
    Ok((cluster, partition, users))
}

async fn copy(cluster: &Connected, partition: PartitionId, mut source: Source) -> Result<Migrated> {
    let Source { recovered, counts, .. } = &mut source;
    // The cluster would pass these over, so they are neither copied nor counted.
    let is_older = |ours: &&RetainedEntry| cluster.replica.retained.has_one_as_new_as(&ours.message.view());
    for older in Vec::from_iter(recovered.retained.starting_at(b"").filter(is_older).cloned()) {
        recovered.retained.remove(older.message.topic());
    }
    let streams = recovered.streams.values().filter(|stored| stored.end > stored.definition.deleted_before);
    *counts = Migrated {
        sessions: recovered.sessions.len() as u64,
        retained: recovered.retained.size().0 as u64,
        delayed: Some(recovered.delayed.amount().0).filter(|&count| count > 0),
        streams_left: streams.map(|stored| stored.definition.name.clone()).collect(),
        ..*counts
    };
    let source = Arc::new(Mutex::new(source));
    let (keys, filling) = (cluster.replica.state.summary.keys, source.clone());
    import(&cluster.medium, (partition, keys), Arc::new(move |importer| filling.lock().write_to(importer))).await?;
    cluster.log.append_retrying(&LogEntry::EndImport(partition)).await?;
    Ok(source.lock().counts.clone())
}

/// It comes before the sessions, whose rights rest on it. What the cluster has under the same name must be the same.
async fn copy_directory(jetstream: &Arc<JetStream>, setup: &ClusterSetup, storage: &Storage) -> Result<Option<usize>> {
    let ours = Directory::from(DirectoryFile::read(&storage.dir)?);
    if ours.read().count() == 0 {
        return Ok(None);
    }
    let attempt = || async {
        let mut chain = DirectoryLog::new(jetstream.clone());
        let missing = missing_from(&chain.load().await?, &ours)?;
        chain.commit(&missing).await
    };
    jetstream.within(setup.settings.patience, "the directory cannot be written", jetstream.retry(attempt)).await?;
    Ok(Some(ours.read().users.count()))
}

impl Source {
    fn write_to(&mut self, importer: &mut Importer) -> Result {
        let (Self { archive, recovered, counts }, mut queued) = (self, 0);
        let mut read = |queue, swept, wanted| {
            Ok::<_, ClusterError>(archive.serve(Fetch { swept, ..Fetch::new(queue, wanted) }, recovered.now)?)
        };
        for stored in &recovered.sessions {
            let mut read_entry = |queue, lsn| {
                let fetched = read(queue, Sweep::default(), Wanted::Resend { positions: vec![lsn], bytes: BATCH });
                fetched.map(|mut fetched| fetched.entries.pop().map(|(_, delivery)| delivery))
            };
            queued += importer.session((stored.id, stored), |_, exchange| {
                Ok(match exchange {
                    StoredExchange::Sent(lsn, _) => read_entry(stored.id, *lsn)?.map(|delivery| (delivery, None)),
                    StoredExchange::Shared(shared) => {
                        let filter = recovered
                            .groups
                            .iter()
                            .find(|group| group.id == shared.group)
                            .map(|it| (*it.filter).into());
                        read_entry(shared.group, shared.lsn)?
                            .map(|entry| (Delivery { options: shared.options.clone(), ..entry }, filter))
                    }
                    StoredExchange::Retained(retained) => retained
                        .message()
                        .upgrade()
                        .map(|message| (Delivery { message, options: retained.options.clone() }, None)),
                    _ => None,
                })
            })?;
        }
        let of_sessions =
            recovered.sessions.iter().map(|stored| (stored.id, stored.queue_expiry.swept, stored.queue, None));
        let of_groups = recovered.groups.iter().flat_map(|group| {
            let entry =
                |&lsn: &Lsn| StoredRange { after: Lsn(lsn.0.saturating_sub(1)), last: lsn, ..StoredRange::default() };
            let ranges = group
                .set_aside
                .keys()
                .map(entry)
                .map(|it| (Sweep::default(), it))
                .chain([(group.queue_expiry.swept, group.queue)]);
            ranges.map(|(swept, range)| (group.id, swept, range, Some(&group.filter)))
        });
        for (session, swept, mut rest, group) in of_sessions.chain(of_groups) {
            while !rest.is_empty() {
                let fetched = read(session, swept, Wanted::Next { after: rest.after, last: rest.last, bytes: BATCH })?;
                (rest.after, queued) = (fetched.through, queued + fetched.entries.len() as u64);
                for (_, Delivery { message, options }) in fetched.entries {
                    match group {
                        Some(filter) => {
                            importer.enqueue_for_group(filter, MessageRef { qos: options.qos, ..message.view() })?
                        }
                        None => importer.enqueue(smallvec![Recipient { session, options }], message.view())?,
                    }
                }
            }
        }
        for (_, delayed) in recovered.delayed.iter() {
            importer.send(PartitionId::DELAYED, &Item::Delay(delayed.view().into()))?;
        }
        counts.queued = queued;
        recovered.retained.starting_at(b"").try_for_each(|entry| importer.retain(entry))?;
        importer.add_requests(&recovered.requests)
    }
}

fn missing_from(theirs: &Contents, ours: &Directory) -> Result<Vec<Change>> {
    let is_missing = |change: &Change| {
        let (kind, name, is_same) = match change {
            Change::User(user) => ("user", user.name(), theirs.users.get(user.name()).map(|its| its.is_same(user))),
            Change::Role(role) => {
                ("role", &*role.name, theirs.roles.get(&role.name).map(|its| its.definition == role.definition))
            }
            Change::Token(token) => ("token", &*token.name, theirs.tokens.get(&token.name).map(|its| *its == **token)),
            // A revocation is never undone.
            Change::Certificate(id, state) => {
                return Ok(state.revoked.is_some() || theirs.certificates.get(id).is_none());
            }
            _ => return Ok(true),
        };
        if is_same == Some(false) {
            Err(ClusterError::Conflict(format!("the {kind} {name:?}")))
        } else {
            Ok(is_same.is_none())
        }
    };
    ours.as_changes().filter_map(|change| is_missing(&change).map(|is| is.then_some(change)).transpose()).collect()
}

/// The bytes of one fetch from the store.
const BATCH: u64 = 1 << 20;

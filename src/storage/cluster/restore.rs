//! Filling an empty cluster from a backup. No node can join until that is done, and it can be run again if it is not.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use tokio::runtime::{Builder, Runtime};

use super::backup::{CONTROL, DIRECTORY, END, INBOXES, STORES};
use super::directory::DirectoryLog;
use super::disk::{JetStreamDisk, Medium, Purpose, Site};
use super::error::{ClusterError, Result};
use super::format;
use super::joining::Connected;
use super::nats::{ClusterSetup, JetStream, PIECE};
use super::snapshot::{Manifest, Replica};
use crate::auth::directory::decode_piece;
use crate::base::RuntimeThread;
use crate::broker::journal::PartitionId;
use crate::config::Storage;
use crate::storage::local::{self, Access, Disk};

/// Blocks until the cluster has everything. Returns how many sessions that is.
pub fn restore(setup: &ClusterSetup, storage: &Storage, backup: impl Read) -> Result<usize> {
    let mut archive = tar::Archive::new(BufReader::new(backup));
    let mut entries = archive.entries().map_err(bad_backup)?.map(|entry| {
        let entry = entry.map_err(bad_backup)?;
        Ok::<_, ClusterError>((entry.path().map_err(bad_backup)?.to_string_lossy().into_owned(), entry))
    });
    let first = entries.next().transpose()?.filter(|(name, _)| name == CONTROL);
    let mut replica =
        read_control(first.ok_or_else(|| bad_backup("it is that of a single node, or no backup at all"))?.1)?;
    let (_lock, _) = local::lock_folder(&storage.dir)?;
    let thread = RuntimeThread::start(
        "cluster".into(),
        &mut Builder::new_current_thread(),
        || {},
        Runtime::shutdown_background,
    )?;
    let (runtime, shards) = (&thread.handle, replica.state.summary.shards);
    let (medium, manifest) = runtime.block_on(Connected::with_retries(setup, || begin(setup, storage, shards)))?;
    let (jetstream, mut disks) = (&medium.jetstream, BTreeMap::new());
    for entry in entries {
        let (name, mut file) = entry?;
        let partition = |id: &str| id.parse().map(PartitionId).map_err(|_| bad_backup(&name));
        let under = |folder| name.strip_prefix(folder)?.strip_prefix('/');
        if name == END {
            disks.values().try_for_each(JetStreamDisk::complete)?;
            let sessions = replica.state.claims.entries().len();
            replica.state.forget_nodes(runtime.block_on(jetstream.log.contents())?.last_seq);
            return runtime.block_on(replica.save(jetstream, manifest, Manifest::default())).map(|()| sessions);
        } else if name == DIRECTORY {
            let mut log = DirectoryLog::new(jetstream.clone());
            while let Some(piece) = read_framed(&mut file)? {
                runtime.block_on(log.commit(&decode_piece(&piece).ok_or_else(|| bad_backup(&name))?))?;
            }
        } else if let Some(id) = under(INBOXES).map(partition).transpose()? {
            while let Some(message) = read_framed(&mut file)? {
                runtime.block_on(jetstream.store(jetstream.shard(id), &Site::inbox_of(id), message.into()))?;
            }
        } else {
            let (id, own_name) =
                under(STORES).and_then(|rest| rest.split_once('/')).ok_or_else(|| bad_backup(&name))?;
            let disk = match disks.entry(partition(id)?) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let site = Site::new(&medium, *new.key());
                    new.insert(runtime.block_on(JetStreamDisk::take_over(&site, Purpose::Import))?)
                }
            };
            copy_file(&mut file, disk, own_name)?;
        }
    }
    Err(bad_backup("its end is missing"))
}

fn read_control(mut file: impl Read) -> Result<Replica> {
    let (mut replica, mut buffer) = (Replica::default(), vec![0; PIECE]);
    file.read_exact(&mut buffer[..1]).map_err(bad_backup)?;
    format::contents(&buffer[..1])?;
    while let count @ 1.. = file.read(&mut buffer).map_err(bad_backup)? {
        replica.add_bytes(&buffer[..count]).map_err(|_| bad_backup(CONTROL))?;
    }
    Some(replica).filter(|replica| (1..=64).contains(&replica.state.summary.shards)).ok_or_else(|| bad_backup(CONTROL))
}

/// Keeps nodes out, and clears what an earlier attempt has left. Returns the sequence number of the manifest that says so.
async fn begin(setup: &ClusterSetup, storage: &Storage, shards: u32) -> Result<(Arc<Medium>, u64)> {
    let jetstream = Arc::new(JetStream::open(setup, storage.max_size).await?);
    let is_restoring =
        |manifest: &Bytes| format::decode::<Manifest>(manifest).is_ok_and(|manifest| manifest.is_restoring);
    let earlier = match Manifest::find(&jetstream).await? {
        Some((sequence, manifest)) if is_restoring(&manifest) => sequence,
        None if jetstream.log.contents().await?.last_seq == 0 => 0,
        _ => return Err(ClusterError::NotEmpty(setup.settings.name.clone())),
    };
    let own = Manifest { is_restoring: true, ..Manifest::default() }.replace(earlier, &jetstream).await?;
    jetstream.data.purge(">", own - 1).await?;
    jetstream.open_shards(shards, false, (setup.settings.replicas, storage.max_size)).await?;
    try_join_all(jetstream.shards().iter().map(|shard| shard.purge_all(">"))).await?;
    Ok((Medium::new(jetstream, u64::MAX / 2, &storage.dir), own))
}

/// A log can be written to later, and any other file cannot.
fn copy_file(from: &mut impl Read, disk: &JetStreamDisk, name: &str) -> Result {
    let (file, mut buffer, mut length) = (disk.open(TEMPORARY, Access::Create)?, vec![0; PIECE], 0);
    while let count @ 1.. = from.read(&mut buffer).map_err(bad_backup)? {
        file.write(length, &buffer[..count])?;
        length += count as u64;
    }
    if Path::new(name).extension().is_some_and(|it| it == "log") { file.sync() } else { file.finish() }?;
    Ok(disk.rename(TEMPORARY, name)?)
}

fn read_framed(file: &mut impl Read) -> Result<Option<Vec<u8>>> {
    let (mut length, mut bytes) = ([0; 4], Vec::new());
    if file.read_exact(&mut length).is_err() {
        return Ok(None);
    }
    let length = u32::from_le_bytes(length);
    let count = file.take(length.into()).read_to_end(&mut bytes).map_err(bad_backup)?;
    if count == length as usize { Ok(Some(bytes)) } else { Err(bad_backup("a file in it is cut short")) }
}

fn bad_backup(cause: impl ToString) -> ClusterError {
    ClusterError::BadBackup(cause.to_string())
}

const TEMPORARY: &str = "restoring";

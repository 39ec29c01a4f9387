//! A copy in JetStream of each node's history and audit trail, from which the others answer once the node has gone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::debug;

use super::error::{ClusterError, Result};
use super::format;
use super::nats::PIECE;
use super::node::Node;
use crate::base::{Timestamp, create_folder};

/// Some bytes of one file. The order of the fields is a format.
#[derive(Serialize, Deserialize)]
struct Addition<'a> {
    node: &'a str,
    /// On the wall clock.
    at: Timestamp,
    file: &'a str,
    offset: u64,
    #[serde(with = "serde_bytes")]
    bytes: &'a [u8],
}

#[derive(Default)]
pub(super) struct Mirror {
    /// How much JetStream has of each file, by its path in the node's folder. `None` until it has been asked.
    copied: tokio::sync::Mutex<Option<BTreeMap<String, u64>>>,
    /// The sequence number up to which this node has the files of each departed one, by its identity.
    fetched: tokio::sync::Mutex<BTreeMap<String, u64>>,
}

impl Node {
    pub(super) async fn keep_mirror(self: Arc<Self>, keep: Duration) {
        for round in 0_u64.. {
            sleep(INTERVAL).await;
            let outcome = if round % 120 == 60 && self.is_oldest() {
                self.forget_departed(keep).await
            } else {
                self.update_mirror().await
            };
            outcome.unwrap_or_else(|cause| debug!(%cause, "cannot copy the history to JetStream"));
        }
    }

    pub(super) async fn update_mirror(&self) -> Result {
        let (data, own, mut copied) =
            (&self.jetstream().data, format!("{HISTORY}.{:032x}", self.identity), self.mirror.copied.lock().await);
        let copied = match &mut *copied {
            Some(copied) => copied,
            unknown => unknown.insert(self.find_copied(&own).await?),
        };
        let (dir, (used, usable)) = (self.storage.dir.clone(), self.size());
        let share = usable / SHARE / self.members().len().max(1) as u64;
        let files = spawn_blocking(move || newest_files(&dir, share)).await.map_err(io::Error::other)?;
        for file in Vec::from_iter(copied.keys().filter(|file| !files.contains_key(*file)).cloned()) {
            data.purge_all(&subject_of(&own, &file)).await?;
            copied.remove(&file);
        }
        for (file, &length) in files.iter().filter(|_| used < usable) {
            while let Some(offset) = Some(copied.get(file).copied().unwrap_or(0)).filter(|&offset| offset < length) {
                let mut bytes = vec![0; (length - offset).min(PIECE as u64) as usize];
                fs::File::open(self.storage.dir.join(file))?.read_exact_at(&mut bytes, offset)?;
                let addition =
                    Addition { node: &self.settings.node, at: Timestamp::wall(), file, offset, bytes: &bytes };
                data.append(&subject_of(&own, file), None, format::encode(&addition)).await?;
                copied.insert(file.clone(), offset + bytes.len() as u64);
            }
        }
        Ok(())
    }

    async fn find_copied(&self, own: &str) -> Result<BTreeMap<String, u64>> {
        let (data, mut copied) = (&self.jetstream().data, BTreeMap::new());
        for subject in data.subjects_under(own).await? {
            if let Some((_, message)) = data.last(&format!("{own}.{subject}")).await? {
                let Addition { file, offset, bytes, .. } = format::decode(&message)?;
                copied.insert(file.into(), offset.saturating_add(bytes.len() as u64));
            }
        }
        Ok(copied)
    }

    /// For each node that is no member and has a copy: its identity, and its last message with its sequence number.
    async fn departed(&self) -> Result<Vec<(String, u64, Bytes)>> {
        let data = &self.jetstream().data;
        let mut identities = BTreeSet::from_iter(
            data.subjects_under(HISTORY)
                .await?
                .iter()
                .filter_map(|it| u128::from_str_radix(it.split('.').next()?, 16).ok()),
        );
        self.cluster.state().summary.nodes.values().for_each(|node| _ = identities.remove(&node.info.identity));
        let mut all = Vec::new();
        for identity in identities.into_iter().map(|identity| format!("{identity:032x}")) {
            all.extend(
                data.last(&format!("{HISTORY}.{identity}.>")).await?.map(|(sequence, last)| (identity, sequence, last)),
            );
        }
        Ok(all)
    }

    async fn forget_departed(&self, keep: Duration) -> Result {
        let mut departed = self.departed().await?;
        departed.sort_by_key(|(_, sequence, _)| *sequence);
        for (identity, _, last) in departed {
            let is_crowded = self.jetstream().data.contents().await?.bytes > 2 * self.size().1 / SHARE;
            if is_crowded || format::decode::<Addition<'_>>(&last)?.at + keep < Timestamp::wall() {
                self.jetstream().data.purge_all(&format!("{HISTORY}.{identity}.>")).await?;
            }
        }
        Ok(())
    }

    /// The name of each node that has gone, and a folder like its own with its history and its audit trail.
    pub async fn departed_folders(&self) -> Result<Vec<(String, PathBuf)>> {
        let (mut fetched, parent, mut folders) =
            (self.mirror.fetched.lock().await, self.storage.dir.join("departed"), Vec::new());
        let departed = self.departed().await?;
        fetched
            .retain(|identity, position| departed.iter().any(|(other, last, _)| other == identity && last == position));
        for stale in fs::read_dir(&parent)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|it| !fetched.contains_key(&*it.file_name().to_string_lossy()))
        {
            fs::remove_dir_all(stale.path())?;
        }
        for (identity, last, message) in departed {
            if !fetched.contains_key(&identity) {
                self.fetch_files(&identity, last, &parent.join(&identity)).await?;
                fetched.insert(identity.clone(), last);
            }
            folders.push((format::decode::<Addition<'_>>(&message)?.node.to_owned(), parent.join(identity)));
        }
        Ok(folders)
    }

    async fn fetch_files(&self, identity: &str, last: u64, dir: &Path) -> Result {
        FOLDERS.into_iter().try_for_each(|folder| create_folder(&dir.join(folder), 0o700))?;
        let mut position = 0;
        while position < last {
            let messages = self.jetstream().data.following(&format!("{HISTORY}.{identity}.>"), position).await?;
            position = messages.last().map_or(last, |(sequence, _)| *sequence);
            for (_, message) in messages {
                let Addition { file, offset, bytes, .. } = format::decode(&message)?;
                let path = Some(dir.join(file)).filter(|_| is_mirrored(file)).ok_or(ClusterError::Damaged)?;
                OpenOptions::new()
                    .write(true)
                    .create(true)
                    .truncate(false)
                    .mode(0o600)
                    .open(path)?
                    .write_all_at(bytes, offset)?;
            }
        }
        Ok(())
    }
}

/// The files that were changed last and together have at most `size` bytes, with their lengths. It blocks.
fn newest_files(dir: &Path, size: u64) -> BTreeMap<String, u64> {
    let of_folder = |folder| {
        let entries = fs::read_dir(dir.join(folder)).into_iter().flatten().flatten();
        entries.filter_map(move |entry| {
            Some((format!("{folder}/{}", entry.file_name().to_str()?), entry.metadata().ok()?))
        })
    };
    let mut files = Vec::from_iter(FOLDERS.into_iter().flat_map(of_folder).filter(|(file, _)| is_mirrored(file)));
    files.sort_by_key(|(_, metadata)| Reverse(metadata.modified().ok()));
    let mut left = Some(size);
    files
        .into_iter()
        .map_while(|(file, it)| (left = left?.checked_sub(it.len()), left.map(|_| (file, it.len()))).1)
        .collect()
}

fn is_mirrored(file: &str) -> bool {
    let is_plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
    file.split_once('/')
        .is_some_and(|(folder, name)| FOLDERS.contains(&folder) && is_plain(name) && name.contains(".jsonl"))
}

fn subject_of(node: &str, file: &str) -> String {
    format!("{node}.{}", file.replace(['/', '.'], "_"))
}

const HISTORY: &str = "history";
const FOLDERS: [&str; 2] = ["history", "audit"];
/// The members' copies together take at most this fraction of the store. Past twice that, those of departed nodes go.
const SHARE: u64 = 8;
const INTERVAL: Duration = Duration::from_millis(500);

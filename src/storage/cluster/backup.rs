//! A consistent copy of a running cluster, as a tar archive.
//!
//! It is the cluster as it would be found if all nodes had died at one moment: every store up to the end of its chain, and the
//! control log and the inboxes as they were while none of those ends moved. The nodes hold their commits back for that
//! moment, and delete nothing until the copy is made.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use tokio::sync::oneshot;
use tokio::task::yield_now;
use tokio::time::timeout;
use uuid::Uuid;

use super::disk::{JetStreamDisk, Site};
use super::error::{ClusterError, Result};
use super::format;
use super::nats::NatsStream;
use super::node::Node;
use super::questions::Question;
use super::snapshot::add_piece;
use crate::auth::directory::{Directory, encode_pieces};
use crate::broker::cluster::{NodeId, StateSnapshot};
use crate::broker::journal::PartitionId;
use crate::storage::local::{Access, Disk, DiskFile};
use crate::storage::tar_writer::TarWriter;

pub struct Backup {
    node: Arc<Node>,
    /// By their names in the archive.
    files: Vec<(String, Box<dyn DiskFile>)>,
    /// A node with this id or a later one has not been asked to keep anything.
    next_node: NodeId,
    /// Dropping it lets the nodes delete again. It is closed once one of them may have.
    hold: oneshot::Sender<()>,
}

/// The end of each partition's chain.
type Ends = BTreeMap<PartitionId, (u64, u64)>;

impl Node {
    pub async fn backup(self: &Arc<Self>, directory: Arc<Directory>) -> Result<Backup> {
        let node = self.clone();
        let prepare = self.runtime.spawn(async move {
            let max_wait = node.settings.patience;
            let (control, ends, inbox_ends, mut backup) =
                node.jetstream().within(max_wait, "no moment can be fixed", node.fix_moment()).await?;
            let mut of_directory = node.medium.scratch_file()?;
            encode_pieces(directory.as_changes()).try_for_each(|piece| write_framed(&mut of_directory, &piece))?;
            backup
                .files
                .extend([(CONTROL.into(), Box::new(control) as _), (DIRECTORY.into(), Box::new(of_directory) as _)]);
            for (id, end) in ends.into_iter().filter(|(_, end)| *end != Default::default()) {
                let disk = JetStreamDisk::read_at(&Site::new(&node.medium, id), end).await?;
                for (name, _) in disk.list()? {
                    backup.files.push((format!("{STORES}/{id}/{name}"), disk.open(&name, Access::Read)?));
                }
            }
            for (id, end) in inbox_ends {
                backup.files.push((format!("{INBOXES}/{id}"), Box::new(node.copy_inbox(id, end).await?)));
            }
            Ok(backup)
        });
        prepare.await.map_err(io::Error::other)?
    }

    /// Returns the control log's state, and the ends of the chains and of the inboxes.
    async fn fix_moment(self: &Arc<Self>) -> Result<(fs::File, Ends, Vec<(PartitionId, u64)>, Backup)> {
        let (_alone, next_node) = (self.snapshots.lock().await, self.cluster.state().next_node());
        let (id, (hold, released), jetstream) = (Uuid::new_v4().as_u128(), oneshot::channel(), self.jetstream());
        tokio::spawn(self.clone().keep_holding(id, released));
        let backup = Backup { node: self.clone(), files: Vec::new(), next_node, hold };
        loop {
            self.hold_all(id, KEEP, PAUSE).await?;
            let ends = self.ends().await?;
            let shard_ends = try_join_all(jetstream.shards().iter().map(NatsStream::contents)).await?;
            self.follower.until_position(jetstream.log.contents().await?.last_seq).await;
            let mut snapshot = StateSnapshot::begin(&self.cluster.state, &self.cluster.retained);
            if self.ends().await? != ends {
                continue;
            }
            self.hold_all(id, KEEP, Duration::ZERO).await?;
            let (mut control, mut bytes) = (self.medium.scratch_file()?, format::begin());
            while add_piece(&mut snapshot, &mut bytes) {
                control.write_all(&std::mem::take(&mut bytes))?;
                yield_now().await;
            }
            let inbox_ends =
                ends.keys().map(|&id| (id, shard_ends[id.0 as usize % shard_ends.len()].last_seq)).collect();
            return Ok((control, ends, inbox_ends, backup));
        }
    }

    async fn ends(&self) -> Result<Ends> {
        // An import that is under way is left out, and is made anew.
        let ids = self.partitions();
        let find = async |id| JetStreamDisk::end_of(&Site::new(&self.medium, id)).await.map(|end| (id, end));
        Ok(try_join_all(ids.into_iter().map(find)).await?.into_iter().collect())
    }

    async fn hold_all(self: &Arc<Self>, backup: u128, keep: Duration, pause: Duration) -> Result {
        let ask = |(id, _)| self.ask(id, Question::Hold { backup, keep, pause }).whole();
        let answers = join_all(self.members().into_iter().map(ask)).await;
        answers.iter().all(Result::is_ok).then_some(()).ok_or(ClusterError::BackupDisturbed("a node does not answer"))
    }

    async fn keep_holding(self: Arc<Self>, id: u128, mut released: oneshot::Receiver<()>) {
        let mut held = Instant::now();
        while timeout(KEEP / 8, &mut released).await.is_err() && held.elapsed() < KEEP / 2 {
            let asked = Instant::now();
            if self.hold_all(id, KEEP, Duration::ZERO).await.is_ok() {
                held = asked;
            }
        }
        drop(released);
        self.hold_all(id, Duration::ZERO, Duration::ZERO).await.ok();
    }

    /// The messages up to the sequence number `end`.
    async fn copy_inbox(&self, id: PartitionId, end: u64) -> Result<fs::File> {
        let (jetstream, subject, mut position) = (self.jetstream(), Site::inbox_of(id), 0);
        let mut file = self.medium.scratch_file()?;
        while position < end {
            let messages = jetstream.retry(|| jetstream.shard(id).following(&subject, position)).await?;
            position = messages.last().map_or(end, |(last, _)| *last);
            messages
                .iter()
                .filter(|(sequence, _)| *sequence <= end)
                .try_for_each(|(_, message)| write_framed(&mut file, message))?;
        }
        Ok(file)
    }
}

impl Backup {
    pub fn length(&self) -> u64 {
        self.files.iter().filter_map(|(_, file)| file.length().ok()).sum()
    }

    /// It blocks.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut archive = TarWriter::new(out);
        for (name, file) in &self.files {
            archive.add(name, file.length()?, |offset, buffer| file.read(offset, buffer))?;
        }
        if self.node.cluster.state().next_node() != self.next_node {
            return Err(io::Error::other(ClusterError::BackupDisturbed("a node has joined meanwhile")));
        } else if self.hold.is_closed() {
            return Err(io::Error::other(ClusterError::BackupDisturbed("a node did not answer meanwhile")));
        }
        archive.add(END, 0, |_, _| Ok(()))?;
        archive.finish()
    }
}

fn write_framed(file: &mut fs::File, bytes: &[u8]) -> io::Result<()> {
    file.write_all(&[&(bytes.len() as u32).to_le_bytes(), bytes].concat())
}

/// What `darter backup` calls the archive.
pub const BACKUP_FILE: &str = "cluster.tar";
/// The names in the archive, in their order. The directory and an inbox are lists, each item behind its length.
pub(super) const CONTROL: &str = "cluster/control";
pub(super) const DIRECTORY: &str = "cluster/directory";
pub(super) const STORES: &str = "cluster/stores";
pub(super) const INBOXES: &str = "cluster/inboxes";
pub(super) const END: &str = "cluster/end";
/// The nodes go on by themselves after these times, in case the one that makes the backup dies.
const KEEP: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_secs(2);

//! Becoming a member.

use std::time::Instant;

use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::engine::{Engine, silent};
use super::format::{Applicant, Entry};
use super::log::{Log, Reader};
use super::replica::Replica;
use super::{Plan, Result};
use crate::journal::NodeId;

/// A node that has read the cluster's state, and is not in it yet.
pub struct Candidate {
    pub log: Log,
    pub replica: Replica,
    pub reader: Reader,
}

impl Candidate {
    /// Servers that have only just been started are waited for, up to `cluster.patience`.
    pub async fn approach(plan: &Plan) -> Result<Self> {
        let (started, patience) = (Instant::now(), plan.settings.patience);
        let mut has_complained = false;
        loop {
            match Self::attempt(plan).await {
                Err(cause) if (cause.is_transient() || cause.calls_for_rejoining()) && started.elapsed() < patience => {
                    if !std::mem::replace(&mut has_complained, true) {
                        tracing::warn!(%cause, "waiting for the engine");
                    }
                }
                outcome => return outcome,
            }
            sleep(patience / 60).await;
        }
    }

    async fn attempt(plan: &Plan) -> Result<Self> {
        let log = Log::new(Engine::open(plan).await?);
        let (replica, mut reader) = Replica::load(&log).await?;
        reader.follow().await?;
        Ok(Self { log, replica, reader })
    }

    /// Writes the entry that makes it a member, and reads the log up to just before that. Returns the node's id, and
    /// the entry with its position.
    pub async fn join(&mut self, plan: &Plan, identity: u128, serves: bool) -> Result<(NodeId, (u64, bytes::Bytes))> {
        let (name, run, seen) = (plan.settings.node.clone(), Uuid::new_v4().as_u128(), self.replica.state.position);
        let join = Entry::Join(Applicant { name, identity, run, seen, serves });
        let written = timeout(plan.settings.patience, self.log.insist(&join)).await;
        written.map_err(|_| silent("it takes no writes"))??;
        loop {
            let (position, entry) = self.reader.next().await?;
            if matches!(super::format::open(&entry)?, Entry::Join(applicant) if applicant.run == run) {
                return Ok((self.replica.state.next_node()?, (position, entry)));
            }
            self.replica.apply(position, &entry)?;
        }
    }
}
